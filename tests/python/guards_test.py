"""kf.compile gives what the function gives, whatever else that reads or changes."""

import collections
import contextvars
import copy
import dataclasses
import datetime
import functools
import gc
import itertools
import logging
import operator
import os
import pickle
import random
import threading
import time
import types
import uuid
import weakref

import numpy as np
import pytest
from conftest import EXHAUSTIVE, need
from hypothesis import given, settings
from hypothesis import strategies as st

import kfuse as kf
import kfuse.array_api as xp

MAKERS = {
    "tensor": lambda *values: kf.asarray(np.array(values, np.float64), dtype=kf.float64),
    "array": lambda *values: xp.array(values, np.float64),
    "numpy": lambda *values: np.array(values, np.float64),
}
GAIN = 1.0
index = 0


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


class Layer:
    scale = 1.0

    def __init__(self, w):
        self.w, self.unused = w, 0

    @property
    def weight(self):
        return self.w

    def __call__(self, x):
        return x * self.weight * self.scale

    @kf.compile
    def forward(self, x):
        return self(x)


@dataclasses.dataclass(slots=True)
class Slotted:
    w: object


def in_a_cell(w):
    def bind(new):
        nonlocal w
        w = new

    return lambda x: x * w, bind


def in_a_global(w):
    names = {"w": w}
    exec("def helper(x): return x * w\ndef function(x): return helper(x)", names)
    return names["function"], functools.partial(names.__setitem__, "w")


def in_a_module(w):
    module = types.ModuleType("settings")
    module.w = w
    return lambda x: x * module.w, functools.partial(setattr, module, "w")


def in_an_attribute(kind):
    def place(w):
        holder = kind()
        holder.w = w
        return lambda x: x * holder.w, functools.partial(setattr, holder, "w")

    return place


def in_an_unnamed_attribute(w):
    holder = types.SimpleNamespace(w0=w)
    return lambda x: x * getattr(holder, f"w{x.ndim - 1}"), functools.partial(setattr, holder, "w0")


def in_a_layer(wrap):
    def place(w):
        layer = Layer(w)
        return wrap(layer), functools.partial(setattr, layer, "w")

    return place


def in_an_item(container):
    def place(w):
        items = container(w)
        return lambda x: x * items[0], functools.partial(items.__setitem__, 0)

    return place


def in_a_default(w):
    items = [w]
    return lambda x, of=items: x * of[0], functools.partial(items.__setitem__, 0)


def in_a_context(w):
    variable = contextvars.ContextVar("w")
    variable.set(w)
    return lambda x: x * variable.get(), variable.set


PLACES = {
    "cell": in_a_cell,
    "global": in_a_global,
    "module": in_a_module,
    "namespace": in_an_attribute(types.SimpleNamespace),
    "slot": in_an_attribute(lambda: Slotted(None)),
    "class": in_an_attribute(lambda: type("Settings", (), {})),
    "thread": in_an_attribute(threading.local),
    "getattr": in_an_unnamed_attribute,
    "callable": in_a_layer(lambda layer: layer),
    "method": in_a_layer(lambda layer: layer.__call__),
    "partial": in_a_layer(lambda layer: functools.partial(Layer.__call__, layer)),
    "nested": in_a_layer(lambda layer: lambda x: next(iter([f(x) for f in {"a": [layer]}["a"]]))),
    "compiled": in_a_layer(lambda layer: lambda x: layer.forward(x)),
    "list": in_an_item(lambda w: [w]),
    "dict": in_an_item(lambda w: {0: w}),
    "deque": in_an_item(lambda w: collections.deque([w])),
    "mapping": in_an_item(lambda w: collections.UserDict({0: w})),
    "default": in_a_default,
    "context": in_a_context,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("is_number", [False, True])
def test_what_is_bound_anew_is_seen(make, place, is_number):
    value = float if is_number else make
    function, bind = PLACES[place](value(1))
    compiled = kf.compile(function)
    for n in (1, 2, 3):
        if n > 1:
            bind(value(n))
        assert [compiled(make(10)).tolist() for _ in range(3)] == [[10 * n]] * 3
    assert len(compiled.captures) == 3
    assert compiled.captures[-1].endswith("has changed")


def test_what_it_does_not_read_may_change(make):
    global index, GAIN
    layer = Layer(make(2))
    layer.index = 1.0
    compiled = kf.compile(lambda x: layer(x) * layer.index * GAIN)
    for index in range(5):
        layer.unused, GAIN = index, float("1")
        assert compiled(make(3)).tolist() == [6]
    assert len(compiled.captures) == 1


def test_an_assert_a_logger_or_a_context_manager_does_not_stop_a_replay(make):
    layer = Layer(2.0)

    @kf.compile
    @kf.label("step")
    def step(x):
        assert getattr(layer, "w", None) is not None
        logging.getLogger("user").debug("%s", x.shape)
        with np.errstate(all="ignore"):
            return layer(x)

    assert [step(make(n)).tolist() for n in range(4)] == [[0], [2], [4], [6]]
    assert list(step.captures) == ["it is the first call"]


def test_an_attribute_that_appears_is_seen(make):
    layer = Layer(make(2))
    compiled = kf.compile(layer)
    assert [compiled(make(3)).tolist() for _ in range(3)] == [[6]] * 3
    layer.scale = 10.0
    assert compiled(make(3)).tolist() == [60]


@pytest.mark.parametrize("get", [os.environ.get, os.getenv])
def test_the_environment_is_seen(make, get, monkeypatch):
    compiled = kf.compile(lambda x: x * float(get("GAIN", "1")))
    assert [compiled(make(3)).tolist() for _ in range(3)] == [[3]] * 3
    monkeypatch.setenv("GAIN", "2")
    assert compiled(make(3)).tolist() == [6]


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize(
    "use", [lambda x, w: x * w, lambda x, w: x * (w * 2), lambda x, w: x + w[0]]
)
def test_numpys_array_that_changes_is_seen(make, size, use):
    w = np.ones(size)
    compiled = kf.compile(lambda x: use(x, w))
    for _ in range(4):
        w += 1
        for _ in range(3):
            np.testing.assert_array_equal(np.asarray(compiled(make(3))), use(np.array([3.0]), w))


@pytest.mark.parametrize(("rows", "is_replayed"), [(1, True), (50, False)])
def test_a_large_array_is_seen_where_numpy_alone_reads_it(rows, is_replayed):
    w, x = np.ones((rows, 20_000)), np.ones(20_000)
    compiled = kf.compile(lambda x: x * w[0] + w.sum())
    for _ in range(3):
        w[-1, -1] += 1
        for _ in range(3):
            np.testing.assert_array_equal(compiled(x), x * w[0] + w.sum())
    assert (compiled.captures[-1] == "w has changed") is is_replayed


def test_the_state_of_another_librarys_compiled_object_is_never_stale(make):
    kiwisolver = need("kiwisolver")
    variable, solver = kiwisolver.Variable("v"), kiwisolver.Solver()
    solver.addEditVariable(variable, "strong")
    compiled = kf.compile(lambda x: x * variable.value())
    for n in (1, 2, 3):
        solver.suggestValue(variable, n)
        solver.updateVariables()
        assert compiled(make(1)).tolist() == [n]


def draws():
    state, generator, own = np.random.RandomState(0), np.random.default_rng(0), random.Random(0)
    counter, numbers = itertools.count(), (n * n for n in itertools.count())
    np.random.seed(0)
    random.seed(0)
    return [
        lambda x: x + state.rand(),
        lambda x: x + generator.normal(size=1),
        lambda x: x + own.random(),
        lambda x: x + np.random.rand(),
        lambda x: x + random.random(),
        lambda x: x + next(counter),
        lambda x: x + next(numbers),
    ]


@pytest.mark.parametrize("which", range(7))
def test_each_call_draws_anew(make, which):
    def run(wrap):
        function = wrap(draws()[which])
        return [function(make(1)).tolist() for _ in range(80)]

    assert run(kf.compile) == run(lambda function: function)


def test_a_clock_is_read_anew(make, caplog):
    compiled = kf.compile(lambda x: x * time.perf_counter_ns())
    with caplog.at_level(logging.WARNING, "kfuse"):
        assert len({compiled(make(1)).tolist()[0] for _ in range(20)}) == 20
    assert len(caplog.records) == 1 and "time.perf_counter_ns may give" in caplog.text


def test_what_it_stores_in_an_argument_is_stored_by_each_replay(make):
    @kf.compile
    def step(state, *, last):
        state["x"] = state["x"] + state["inner"][0]
        state["inner"][1] = state["x"] * 2
        last[:] = [last[1], state["x"]]
        state.pop("spare", None)

    inner, last = [make(1), make(0)], [make(0), make(0)]
    one, state = inner[0], {"x": make(0), "inner": inner}
    for n in range(1, 6):
        state["spare"] = 1
        assert step(state, last=last) is None
        assert (state["x"].tolist(), inner[1].tolist()) == ([n], [2 * n])
        assert [x.tolist() for x in last] == [[n - 1], [n]]
        assert list(state) == ["x", "inner"] and state["inner"] is inner and inner[0] is one
    assert len(step.captures) == 1
    step(state, last=inner)
    assert [x.tolist() for x in inner] == [[12], [6]]


def test_each_side_effect_happens_once_in_each_call(make):
    log, layer, total, calls = [], Layer(make(0)), make(0), 0

    @kf.compile
    def step(x):
        nonlocal total, calls
        calls += 1
        total = total + x
        layer.w = y = x * 2
        layer.kept = {"pair": (x + 1, y)}
        log.append(x * calls)
        return y

    for n in range(1, 100):
        assert step(make(n)).tolist() == layer.w.tolist() == [2 * n]
        assert [x.tolist() for x in layer.kept["pair"]] == [[n + 1], [2 * n]]
        assert (calls, len(log), log[-1].tolist()) == (n, n, [n * n])
        assert total.tolist() == [n * (n + 1) / 2]
    assert "not replayed, because it changes" in step.captures[-1]
    assert len(step.captures) < 10


def test_a_side_effect_that_is_undone_between_calls_still_happens(make):
    log = []
    compiled = kf.compile(lambda x: log.append(x * 2))
    for n in range(5):
        compiled(make(n))
        assert log.pop().tolist() == [2 * n]


def test_what_it_makes_on_its_first_call_is_replayed_afterwards(make):
    cache = {}

    @kf.compile
    def function(x):
        if "table" not in cache:
            cache["table"] = make(5) * 2
        return x * cache["table"]

    assert [function(make(n)).tolist() for n in range(10)] == [[10 * n] for n in range(10)]
    assert list(function.captures) == ["it is the first call", "it changes cache"]


def test_a_side_effect_is_refused_rather_than_repeated():
    log = []

    @kf.compile
    def function(x):
        log.append(1)
        y = x * 2
        return y, y[::-1]

    with pytest.raises(kf.Error, match="changes log, and cannot be captured"):
        function(np.ones(3))
    assert log == [1]


def test_a_reach_past_the_limit_is_not_replayed():
    table = [1.0] * 20_000
    compiled = kf.compile(lambda x: x * table[-1])
    for n in range(3):
        table[-1] = n
        assert compiled(np.ones(1)).tolist() == [n]
    assert "more than 16,384 values, as through table" in compiled.captures[0]


def test_a_method_has_captures_for_each_instance_and_lets_it_go(make):
    layers = [Layer(make(2)), Layer(make(3))]
    for _ in range(3):
        assert [layer.forward(make(10)).tolist() for layer in layers] == [[20], [30]]
    assert list(layers[0].forward.captures) == ["it is the first call"]
    assert Layer(make(4)).forward(x=make(10)).tolist() == [40]
    gone = weakref.ref(layers.pop())
    assert gone() is None


def test_a_function_whose_guards_lead_back_to_it_is_collected():
    names = {"kf": kf, "w": Layer(2.0)}
    exec("@kf.compile\ndef function(x): return w(x)", names)
    for _ in range(3):
        names["function"](np.ones(1))
    gone = weakref.ref(names["w"])
    del names
    gc.collect()
    assert gone() is None


@dataclasses.dataclass
class Settings:
    dt: float = 1.0


@pytest.mark.parametrize(
    "read",
    [
        lambda of: dataclasses.astuple(of)[0],
        operator.attrgetter("dt"),
        lambda of: float("{0.dt}".format(of)),  # noqa: UP030, UP032
        lambda of: sum(vars(of).values()),
    ],
)
def test_an_attribute_that_no_code_spells_out_is_seen(make, read):
    of = Settings()
    compiled = kf.compile(lambda x: x * read(of))
    assert [compiled(make(2)).tolist() for _ in range(3)] == [[2]] * 3
    of.dt = 3.0
    assert compiled(make(2)).tolist() == [6]


def test_views_polynomials_objects_in_arrays_and_new_overrides_are_seen(make):
    class Child(Layer):
        pass

    numbers, line, child = {"a": 1.0}, np.polynomial.Polynomial([1.0]), Child(1.0)
    view, objects = numbers.values(), np.array([Settings()])
    compiled = kf.compile(lambda x: child(x) * sum(view) * float(line(0.0)) * objects[0].dt)
    changes = [
        lambda: numbers.update(a=2.0),
        lambda: line.coef.fill(2),
        lambda: setattr(objects[0], "dt", 2.0),
        lambda: setattr(Child, "scale", 2.0),
    ]
    for n, change in enumerate(changes):
        assert [compiled(make(1)).tolist() for _ in range(3)] == [[2**n]] * 3
        change()
    assert compiled(make(1)).tolist() == [16]


@pytest.mark.parametrize(
    "new",
    [
        lambda: datetime.datetime.now().timestamp(),
        lambda: random.Random().random(),
        lambda: np.random.default_rng().random(),
        lambda: float(uuid.uuid4().int),
    ],
)
def test_what_is_never_the_same_is_not_replayed(new):
    compiled = kf.compile(lambda x: x * new())
    assert len({compiled(np.ones(1))[0] for _ in range(5)}) > 1


def test_an_argument_that_it_also_reaches_is_one_thing(make):
    state, w = {"w": make(8)}, np.array([8.0])

    @kf.compile
    def halve(given):
        given["w"] = given["w"] * 0.5
        return state["w"] * 1

    @kf.compile
    def halve_in_place(given):
        given *= 0.5
        return w * 1

    assert [halve({"w": make(2)}).tolist() for _ in range(2)] == [[8], [8]]
    assert [halve(state).tolist() for _ in range(3)] == [[4], [2], [1]]
    assert [halve_in_place(np.ones(1)).tolist() for _ in range(3)] == [[8]] * 3
    assert [halve_in_place(w).tolist() for _ in range(3)] == [[4], [2], [1]]


def test_an_argument_that_it_returns_is_the_same_object_and_keeps_its_tensors():
    @kf.compile(donate="state")
    def step(state):
        state["x"] = state["x"] + state["w"]
        return state, 0

    state = {"w": kf.asarray([1.0]), "x": kf.asarray([0.0])}
    for n in range(1, 4):
        assert step(state)[0] is state
        assert (state["w"].tolist(), state["x"].tolist()) == ([1], [n])
    assert len(step.captures) == 1


def test_what_it_stores_before_it_raises_is_kept(make):
    layer = Layer(None)

    @kf.compile
    def fail(state):
        layer.w = state["x"] = state["x"] + 1
        raise KeyError("late")

    state = {"x": make(0)}
    for n in range(1, 6):
        with pytest.raises(KeyError, match="late"):
            fail(state)
        assert state["x"].tolist() == layer.w.tolist() == [n]


def test_a_function_that_catches_the_lack_of_values_gets_them(make):
    @kf.compile
    def function(x):
        try:
            return x * float(x[0])
        except RuntimeError:
            return x

    assert [function(make(n)).tolist() for n in range(6)] == [[n * n] for n in range(6)]


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache])
def test_a_cache_is_left_with_real_values_and_is_seen_when_it_is_cleared(make, cache):
    of = Settings()
    table = cache(lambda n: make(n) * of.dt)
    compiled = kf.compile(lambda x: x * table(2))
    assert compiled(make(1)).tolist() == table(2).tolist() == [2]
    of.dt = 3.0
    assert [compiled(make(1)).tolist() for _ in range(3)] == [[2]] * 3
    table.cache_clear()
    assert compiled(make(1)).tolist() == [6]


@kf.compile
def doubled(x):
    return x * 2


def test_it_is_copied_and_pickled_as_its_function_is():
    assert pickle.loads(pickle.dumps(doubled)) is copy.deepcopy(doubled) is doubled
    layer = Layer(2.0)
    layer.fast = kf.compile(layer.__call__)
    assert layer.fast(np.ones(1)).tolist() == [2]
    assert pickle.loads(pickle.dumps(layer.forward))(np.ones(1)).tolist() == [2]
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        other.w = 3.0
        assert other.fast(np.ones(1)).tolist() == [3]


def test_an_instance_that_refers_to_itself_is_collected():
    class Net(Layer):
        @kf.compile
        def forward(self, x):
            return self.again(x)

    net = Net(2.0)
    net.again = net.__call__
    assert [net.forward(np.ones(1)).tolist() for _ in range(3)] == [[2]] * 3
    gone = weakref.ref(net)
    del net
    gc.collect()
    assert gone() is None


@settings(max_examples=400 if EXHAUSTIVE else 40, deadline=None)
@given(
    st.sampled_from(list(MAKERS)),
    st.lists(st.sampled_from([*PLACES]), min_size=1, max_size=3),
    st.sets(st.sampled_from(["argument", "closure", "count"])),
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 3), st.booleans()), max_size=12),
)
def test_random_closures_that_change_between_calls(kind, places, effects, script):
    make = MAKERS[kind]

    def run(wrap):
        functions, binders = zip(*(PLACES[place](make(1)) for place in places), strict=True)
        kept = types.SimpleNamespace(total=make(0), count=0)
        stores, adds, counts = (each in effects for each in ("argument", "closure", "count"))

        @wrap
        def step(x, state):
            for function in functions:
                x = function(x) + state["x"]
            if stores:
                state["x"] = state["x"] + 1
            if adds:
                kept.total = kept.total + x
            if counts:
                kept.count += 1
            return x + kept.count

        state, seen = {"x": make(0)}, []
        for which, value, is_number in script:
            if which < len(binders):
                binders[which](float(value) if is_number else make(value))
            seen.append([x.tolist() for x in (step(make(value), state), state["x"], kept.total)])
        return seen

    assert run(kf.compile) == run(lambda function: function)
