"""kf.compile: what it captures, when it captures again, and what it may overwrite."""

import collections
import logging
import threading

import numpy as np
import pytest
from conftest import EXHAUSTIVE
from hypothesis import given, settings
from hypothesis import strategies as st

import kfuse as kf


def tensor(values):
    return kf.asarray(np.array(values, np.float32))


def test_the_function_is_called_once_and_then_replayed():
    @kf.compile
    def step(x, scale, *, bias):
        """Its docstring stays."""
        assert type(x.shape[0]) is int
        return kf.softmax(x * scale + bias, -1) * x.shape[0]

    kf.reset_stats()
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=(2, 3)).astype(np.float32)
        e = np.exp(x * 0.5 + [1, 2, 3])
        result = step(kf.asarray(x), 0.5, bias=tensor([1, 2, 3]))
        np.testing.assert_allclose(result.numpy(), 2 * e / e.sum(-1, keepdims=True), rtol=1e-5)
    assert list(step.captures) == ["it is the first call"]
    assert kf.stats().replays == 3
    assert (step.__name__, step.__doc__) == ("step", "Its docstring stays.")


def test_it_takes_and_returns_nested_values():
    pair = collections.namedtuple("pair", "first second")

    def function(state, items):
        total = state["w"] + items[0] + items[1].first
        return {"total": total, "rest": pair([total, state["w"]], items[1].second), "none": None}

    compiled = kf.compile(function)
    for n in (1, 2):
        out = compiled({"w": tensor([n])}, [tensor([10]), pair(tensor([100]), 7)])
        assert out["total"].tolist() == out["rest"].first[0].tolist() == [110 + n]
        assert (out["rest"].first[1].tolist(), out["rest"].second, out["none"]) == ([n], 7, None)
    assert len(compiled.captures) == 1


def test_it_says_why_it_captures_again(caplog):
    scale = kf.compile(lambda x, by: 1 / (x * by))
    with caplog.at_level(logging.INFO, "kfuse"):
        results = [scale(tensor([1]), by).item() for by in (0.0, -0.0, 0.0)]
        scale(tensor([1, 2]), -0.0)
        scale(kf.astype(tensor([1, 2]), kf.float64), -0.0)
    assert results == [np.inf, -np.inf, np.inf]
    assert list(scale.captures) == [
        "it is the first call",
        "by is -0.0, and was 0.0",
        "x is float32[2], and was float32[1]",
        "x is float64[2], and was float32[2]",
    ]
    assert "because by is -0.0, and was 0.0" in caplog.text
    for by in range(100):
        scale(tensor([1]), by)
    assert [r.levelname for r in caplog.records].count("WARNING") == 1
    assert len(scale._known) == 64


def test_a_tensor_that_it_closes_over_is_followed_through_a_write():
    weight = tensor([1, 2])
    apply = kf.compile(lambda x: x * weight)
    assert apply(tensor([1, 1])).tolist() == [1, 2]
    kf.eval_into(weight, weight * 10)
    assert apply(tensor([1, 1])).tolist() == [10, 20]
    assert "closes over was overwritten" in apply.captures[-1]
    kf.eval_into(weight[:1], tensor([5]))
    assert apply(tensor([1, 1])).tolist() == [5, 20]


def test_a_donated_cache_is_updated_in_place_at_any_position():
    @kf.compile(donate="cache")
    def append(cache, entry, at):
        new = kf.slice_update(cache, slice(at, at + 1), entry)
        return new * 2, new

    memory = np.zeros((1000, 2), np.float32)
    cache = kf.asarray(memory, copy=False)
    for at in (0, 1, 1, 1, 2):
        doubled, cache = append(cache, tensor([at + 1, 5]), kf.Size(at))
        assert doubled[at].tolist() == [2 * at + 2, 10]
    assert memory[:4].tolist() == [[1, 5], [2, 5], [3, 5], [0, 0]]
    assert cache.tolist() == memory.tolist()
    assert len(append.captures) == 1


def test_a_tensor_that_has_given_up_its_memory_raises():
    step = kf.compile(lambda x, y: (x + y,), donate=("x", "y"))
    for _ in range(3):
        x, y = tensor([1, 2]), tensor([3, 4])
        doubled, head = x * 2, x[:1]
        assert step(x, y)[0].tolist() == [4, 6]
        for use in (x.tolist, x.numpy, x.copy, x.__neg__):
            with pytest.raises(kf.Error, match="donated"):
                use()
        assert "donated" in repr(x)
        assert (y.tolist(), doubled.tolist(), head.tolist()) == ([3, 4], [2, 4], [1])


@pytest.mark.parametrize("wrap", [lambda f: f, kf.compile], ids=["recorded", "replayed"])
def test_the_arrays_that_an_external_function_keeps_own_their_memory(wrap):
    kept = []

    def double(inputs, outputs):
        kept.append((inputs[0][1:], outputs[0], outputs[1]))
        outputs[0][:], outputs[1][:] = inputs[0] * 2, 7

    @wrap
    def function(x):
        y = kf.call("double", [x + 1], [(x.shape, x.dtype)] * 2, cpu=double)[0]
        return kf.sum(kf.sort(kf.sort(y * 3)[::-1] + 1))

    for size in (4, 1 << 18):
        engine = kf.Engine()
        for n in range(4):
            assert function(kf.full((size,), float(n), engine=engine).copy()).item() > 0
        engine.trim()
        del engine
    for n, arrays in enumerate(kept):
        assert [set(x.tolist()) for x in arrays] == [{n % 4 + 1}, {n % 4 * 2 + 2}, {7}]
        assert not arrays[1].flags.writeable


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: (b, a), [[3, 4], [1, 2]]),
        (lambda a, b: (a + b, a), [[4, 6], [1, 2]]),
        (lambda a, b: (b[::-1], a[::-1], a * b, a[:1]), [[4, 3], [2, 1], [3, 8], [1]]),
        (lambda a, b: (kf.slice_update(a, 0, 9), a, a), [[9, 2], [1, 2], [1, 2]]),
        (lambda a, b: ((c := a + 1), c, kf.sum(b)[None]), [[2, 3], [2, 3], [7]]),
    ],
)
def test_donation_changes_no_result(function, expected):
    compiled = kf.compile(function, donate=("a", "b"))
    for _ in range(3):
        assert [x.tolist() for x in compiled(tensor([1, 2]), tensor([3, 4]))] == expected


STEPS = (
    lambda a, b: a + b,
    lambda a, b: a * 2 - b,
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a - kf.max(b, axis=0),
    lambda a, b: kf.broadcast_to(a[1], b.shape),
    lambda a, b: kf.slice_update(a, np.s_[1:], b[:-1]),
    lambda a, b: kf.slice_update(a, np.s_[:, 0], b[1]),
)
PICKS = st.integers(0, 9)


@settings(deadline=None, derandomize=True, database=None, max_examples=3000 if EXHAUSTIVE else 150)
@given(
    steps=st.lists(st.tuples(st.sampled_from(STEPS), PICKS, PICKS), max_size=6),
    returned=st.lists(PICKS, min_size=1, max_size=4),
    donate=st.sets(st.sampled_from("abc")),
    calls=st.lists(
        st.sampled_from(["plain", "strided", "larger", "lazy", "frozen", "evicted"]),
        min_size=3,
        max_size=6,
    ),
    second=st.sampled_from(
        [None, lambda a: a, lambda a: a.T, lambda a: kf.broadcast_to(a[0], a.shape)]
    ),
)
def test_random_functions_give_the_same_with_donation(steps, returned, donate, calls, second):
    def function(a, b, c):
        values = [a, b, c]
        for step, i, j in steps:
            values.append(step(values[i % len(values)], values[j % len(values)]))
        return [values[-1 - i % len(values)] for i in returned]

    engine = kf.Engine() if "evicted" in calls else kf.default_engine()
    compiled = kf.compile(function, donate=donate)

    def arguments(form, turn):
        n = 3 + (form == "larger")
        made = [
            kf.asarray(np.float32(np.arange(n * n).reshape(n, n) * i + turn), engine=engine)
            for i in (1, -3, 5)
        ]
        made = [x.T if form == "strided" else x + 1 if form == "lazy" else x for x in made]
        if form == "frozen":
            made = [kf.from_dlpack(x.numpy(), engine=engine) for x in made]
        return [made[0], second(made[0]), made[2]] if second else made

    for turn, form in enumerate(calls):
        if form == "evicted":
            engine.config = engine.config
        expected = [x.tolist() for x in function(*arguments(form, turn))]
        passed = arguments(form, turn)
        assert [x.tolist() for x in compiled(*passed)] == expected
        if "c" not in donate:
            assert passed[2].tolist() == arguments(form, turn)[2].tolist()


def test_it_nests_and_runs_on_several_threads():
    def outer(x):
        return kf.compile(lambda y: y + x)(x * 2)

    compiled, wrong = kf.compile(outer), []

    def work(n):
        wrong.extend(i for i in range(200) if compiled(tensor([n + i])).item() != 3 * (n + i))

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: kf.compile(lambda x: x if x.item() > 0 else -x)(x), "no values.*with where"),
        (lambda x: kf.compile(lambda x: x)(np.ma.ones(2)), "MaskedArray.*asarray"),
        (lambda x: kf.compile(lambda x: object())(x), "met a object"),
        (lambda x: kf.compile(lambda x, n: n)(x, kf.Size(1)), "cannot return a Size"),
        (lambda x: kf.compile(lambda x: x, donate="y"), "'y', and the parameters are"),
        (lambda x: kf.compile(lambda y: kf.eval_into(x, y))(x), "Pass that in as an argument"),
        (lambda x: kf.compile(x), "takes a function"),
    ],
)
def test_what_cannot_be_captured_says_what_to_do(call, message):
    with pytest.raises(kf.Error, match=message):
        call(tensor([1]))


@pytest.mark.parametrize(("config", "launches"), [({}, 1), ({"max_fusion_ops": 20}, 5)])
def test_it_fuses_by_cost_unless_a_limit_has_been_set(config, launches):
    @kf.compile
    def chain(x):
        for _ in range(100):
            x = x + 1
        return x

    engine = kf.Engine(kf.FusionConfig(**config))
    assert chain(kf.asarray([0.0], engine=engine)).tolist() == [100]
    assert engine.stats().kernel_launches == launches


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:]])
def test_an_update_of_shared_memory_is_written_as_it_is_without_compiling(part):
    def step(x):
        view = x[part]
        view += 1
        x *= 2
        return x + 1

    compiled, ours, theirs = kf.compile(step), np.zeros(3), np.zeros(3)
    for _ in range(3):
        assert compiled(kf.from_dlpack(ours)).tolist() == step(kf.from_dlpack(theirs)).tolist()
        assert ours.tolist() == theirs.tolist()
    value = kf.asarray([1.0, 1, 1], dtype=kf.float64)
    assert (compiled(value).tolist(), value.tolist()) == ([3, 3, 3], [1, 1, 1])
    assert len(compiled.captures) == 2
    with pytest.raises(kf.Error, match="eval_into"):
        kf.Program(step, value)(kf.from_dlpack(ours))


def test_shared_memory_takes_items_and_its_positive_is_a_copy():
    array = np.zeros(4, np.float32)
    x = kf.from_dlpack(array)
    x[1:] += 1
    x[0] = 5
    copy = +x
    copy += 1
    assert (array.tolist(), copy.tolist()) == ([5, 1, 1, 1], [6, 2, 2, 2])
    with pytest.raises(TypeError, match="slice_update"):
        copy[0] = 1


def test_donating_spares_the_arrays_that_show_the_tensor():
    step = kf.compile(lambda count: count + 1, donate="count")
    count, history = kf.asarray([0.0]), []
    for _ in range(4):
        count = step(count)
        history.append(count.numpy())
    assert np.concatenate(history).tolist() == [1, 2, 3, 4]


def test_an_op_can_be_compiled_by_itself():
    softmax = kf.compile(kf.softmax)
    for length in (2, 2, 4):
        assert softmax(kf.ones(length) * 2).tolist() == [1 / length] * length
