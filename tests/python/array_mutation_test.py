"""Views and writes, against NumPy's, and what they cost."""

import math
import pickle
import threading

import hypothesis.extra.numpy as hnp
import numpy as np
import pytest
from array_support import assert_same, examples
from hypothesis import given
from hypothesis import strategies as st

import kfuse as kf
import kfuse.array_api as xp


def keys(shape):
    basic = hnp.basic_indices(shape, allow_newaxis=len(shape) < 4)
    if 0 in shape or not shape:
        return basic

    def item(extent):
        position = st.integers(-extent, extent - 1)
        picks = st.lists(position, min_size=1, max_size=1) | st.lists(
            position, min_size=2, max_size=2
        )
        return position | st.slices(extent) | picks

    return st.one_of(
        basic,
        basic,
        st.tuples(*(st.integers(0, extent - 1) for extent in shape)),
        st.tuples(*map(item, shape)),
        hnp.arrays(bool, shape),
        st.tuples(st.just(...), hnp.arrays(bool, shape[-1:])),
    )


class Script:
    """Takes the same random steps on pairs of arrays: ours and NumPy's."""

    def __init__(self, data, dtype):
        self.draw = data.draw
        shape = self.draw(st.sampled_from([(24,), (6, 8), (4, 3, 4)]))
        first = np.arange(math.prod(shape)).reshape(shape).astype(dtype)
        self.pairs = [(xp.asarray(first), first)]
        self.exports = []

    def pick(self):
        return self.pairs[self.draw(st.integers(0, len(self.pairs) - 1))]

    def add(self, function, pair):
        theirs = function(pair[1])
        # The order of NumPy's new arrays follows its operands', and ours is always C.
        if isinstance(theirs, np.ndarray) and not np.may_share_memory(theirs, pair[1]):
            theirs = np.array(theirs, order="C") if theirs.flags.writeable else theirs
        self.pairs.append((function(pair[0]), theirs))

    def index(self, pair):
        key = self.draw(keys(pair[1].shape))
        self.add(lambda x: x[key], pair)

    def view(self, pair):
        size = pair[1].size
        rows = self.draw(st.sampled_from([n for n in range(1, 9) if size % n == 0]))
        views = [
            lambda x: x.T,
            lambda x: x.reshape(rows, size // rows),
            lambda x: x.reshape(-1),
            lambda x: x.ravel(),
            lambda x: x.real,
            lambda x: np.flip(x),
            lambda x: np.broadcast_to(x, (2, *x.shape)[: x.ndim + 1]) if x.ndim < 4 else x,
        ]
        self.add(self.draw(st.sampled_from(views)), pair)

    def derive(self, pair):
        self.add(self.draw(st.sampled_from([lambda x: x.copy(), lambda x: x + 1, np.sum])), pair)

    def write(self, pair):
        if not pair[1].flags.writeable:
            return
        key = self.draw(keys(pair[1].shape))
        shape = pair[1][key].shape
        other = self.pick()
        fits = other[1].dtype == pair[1].dtype and other[1].size >= math.prod(shape)
        how = self.draw(st.sampled_from(["number", "add", "double", "other"]))
        for x, y in zip(pair, other, strict=True):
            if how == "add":
                x[key] += 3
            elif how == "double":
                x[key] = x[key] * 2
            elif how == "other" and fits:
                # NumPy's own answer for an overlap can depend on its order of work.
                part = y.reshape(-1)[: math.prod(shape)].reshape(shape)
                x[key] = part.copy() if isinstance(part, np.ndarray) else part
            else:
                x[key] = 7

    def look(self, pair):
        self.exports.append((np.asarray(pair[0]), np.array(pair[1])))

    def run(self, steps):
        for _ in range(steps):
            pair = self.pick()
            step = self.draw(st.sampled_from(["index", "view", "derive", "look", *["write"] * 4]))
            getattr(self, step if isinstance(pair[1], np.ndarray) else "derive")(pair)


@examples(60)
@given(st.data(), st.sampled_from(["float64"] * 4 + ["int16", "complex64"]))
def test_random_views_and_writes_are_numpys(data, dtype):
    script = Script(data, dtype)
    script.run(24)
    for ours, theirs in script.pairs:
        assert_same(ours, theirs, 0)
    for exported, then in script.exports:
        np.testing.assert_array_equal(exported, then)


def launches():
    return kf.stats().kernel_launches


def test_an_index_in_a_list_stays_lazy():
    x = xp.asarray([1.0, 5.0, 3.0])
    picked = x[[0, x.argmax()]]
    assert launches() == 0
    assert picked.tolist() == [1, 5]


def test_writes_run_nothing_and_fuse():
    x = xp.asarray(np.arange(100_000.0))
    view = x[10:]
    x[3] = 1 + x[5:7].sum()
    x[1:-1] += 1
    x[x > 50] = 0
    y = np.exp(view * 0)
    assert launches() == 0
    assert float(y.sum()) == 99_990
    assert x[:5].tolist() == [0, 2, 3, 13, 5]


@pytest.mark.parametrize("key", [5, np.s_[5, 7], np.s_[:, 5], np.s_[[3, 9]], np.s_[[3, 9], [1, 2]]])
def test_a_write_costs_what_it_writes(key):
    x = xp.asarray(np.zeros((1000, 1000)))
    with kf.profile() as profile:
        for _ in range(40):
            x[key] = x[key] + 1
        assert np.all(np.asarray(x[key].copy()) == 40)
    assert sum(record.bytes or 0 for record in profile.records()) < x.nbytes / 2


def test_a_loop_holds_two_of_its_states_and_not_those_that_it_has_copied_from():
    u, rows = xp.asarray(np.ones((512, 512))), []
    kf.trim()
    for _ in range(12):
        u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 3 * u[1:-1, 1:-1]
        rows.append(u[5].copy())
    kf.eval(u, rows)
    assert kf.stats().pool_bytes < 1.1 * u.nbytes
    assert_same(xp.stack(rows), np.ones((12, 512)))


def test_a_scalar_is_a_value():
    x = xp.arange(4.0)
    total = before = x.sum()
    element = x[1]
    total += 1
    x[1] = 9
    assert (before, total, element) == (6, 7, 1)
    assert {element: "found"}[1.0] == "found"
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


def test_a_write_that_would_be_lost_is_refused():
    x = xp.ones((2, 3))
    for view in (xp.broadcast_to(x, (2, 2, 3)), x.diagonal(), xp.rollaxis(x, 1), np.asarray(x)):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 5
    with pytest.raises(TypeError, match="float64 result"):
        xp.arange(3).__iadd__(0.5)
    with pytest.raises(ValueError, match="does not fit shape"):
        x[0].__iadd__(x)
    with pytest.raises(OverflowError):
        xp.zeros(2, xp.uint8)[0] = 300
    assert_same(x, np.ones((2, 3)))


def test_a_bad_index_is_an_index_error():
    x = xp.ones((2, 3))
    for key in (2, (0, 0, 0), [0, 2], ([0], [-4]), 1.5, [0.5], [True], ([0, 1], [0, 1, 2])):
        with pytest.raises(IndexError):
            x[key]
    with pytest.raises(IndexError, match="out of range"):
        x[xp.arange(2), xp.arange(2) + 2].tolist()


def test_numpys_memory_is_copied_unless_it_is_asked_for():
    theirs = np.zeros(100)
    copied, shared = xp.asarray(theirs), xp.asarray(theirs, copy=False)
    earlier, kept = shared + 1, shared.copy()
    shared[2] = 5
    shared += 1
    assert theirs[:3].tolist() == [1, 1, 6]
    assert (copied[2], earlier[2], kept[2]) == (0, 1, 0)
    frozen = xp.from_dlpack(np.broadcast_to(theirs, 100))
    view = frozen[1:] + 0
    assert np.asarray(frozen)[2] == view[1] == 6
    with pytest.raises(ValueError, match="const memory"):
        frozen[0] = 1
    theirs += copied + 1
    assert type(theirs) is np.ndarray and theirs[2] == 7


def test_threads_write_to_one_array():
    x = xp.zeros((4, 300))

    def fill(row):
        for i in range(0, 300, 3):
            x[row, i : i + 3] = xp.arange(3.0) + i

    threads = [threading.Thread(target=fill, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(x, np.tile(np.arange(300.0), (4, 1)))


def test_a_compiled_function_writes_its_arguments_and_sees_what_it_closes_over():
    gain = xp.ones(5000)

    @kf.compile
    def step(u, v, rate):
        u[1:] += rate * (v * gain)[:-1]
        u[0] = -u[1]
        return u, (u * u).sum()

    u, v = xp.zeros(5000), xp.ones(5000)
    for _ in range(3):
        same, total = step(u, v, 2.0)
    assert same is u and u[:3].tolist() == [-6, 6, 6] and total == 36 * 5000
    assert len(step.captures) == 1
    gain[1] = 0
    step(u, v, 2.0)
    assert u[:4].tolist() == [-8, 8, 6, 8]
    u[...] = 1
    step(u, u, 2.0)
    assert u[:4].tolist() == [-3, 3, 1, 3]
    with pytest.raises(kf.Error, match="closes over"):
        kf.compile(lambda x: gain.fill(0))(u)
    with pytest.raises(kf.Error, match="would repeat"):
        kf.compile(lambda x: x + xp.random.default_rng(0).normal())(u)


@pytest.mark.parametrize("size", [10, 10_000])
def test_a_compiled_function_writes_its_own_arrays_and_leaves_its_arguments_copies(size):
    table = xp.zeros(size)
    table[3] = 5

    def work(np, table, x):
        ramp, blank = np.linspace(0, 1, size), np.zeros(size)
        for i in range(6):
            ramp[i] = x[i] + table[i]
            blank[i] = x[i] = ramp[i] + x[np.argmax(x)]
        return ramp + blank

    compiled = kf.compile(lambda x: work(xp, table, x))
    ours, theirs = xp.arange(size) * 1.0, np.arange(size) * 1.0
    for _ in range(4):
        kept, before = ours.copy(), theirs.copy()
        assert_same(
            [compiled(ours), ours, kept], [work(np, np.asarray(table), theirs), theirs, before]
        )


def test_pickles():
    x = pickle.loads(pickle.dumps(xp.arange(6.0)[::2] * 1j))
    x[0] = 1
    assert_same(x, np.array([1, 2j, 4j]))
    assert pickle.loads(pickle.dumps((xp.sum, xp.add, xp.linalg.inv))) == (
        xp.sum,
        xp.add,
        xp.linalg.inv,
    )


def test_on_a_gpu(gpu):
    x = xp.arange(12, device="cuda").reshape(3, 4).astype(float)
    x[1, 2] = xp.asarray(2.0) + 1
    x[[0, 2]] += [1, 2, 3, 4]
    y = xp.where(x > 3, x, 0) * x[0, 1]
    expected = np.array([[0, 0, 15, 21], [12, 15, 0, 21], [27, 33, 39, 45.0]])
    for result, wanted in (
        (y, expected),
        (y[y > 40], [45.0]),
        (xp.fft.fft(y), np.fft.fft(expected)),
    ):
        assert result.device == "cuda"
        assert_same(result, np.array(wanted))
    assert y.device in xp.__array_namespace_info__().devices()
