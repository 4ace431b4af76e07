"""`kf.compile` on arrays, kfuse's and NumPy's own."""

import functools

import numpy as np
import pytest
from array_support import LARGE, assert_same

import kfuse as kf
import kfuse.array_api as xp

libraries = pytest.mark.parametrize("library", [xp, np])


@libraries
@pytest.mark.parametrize("size", [50, 50_000])
def test_it_writes_its_arguments_and_sees_what_it_closes_over(library, size):
    gain = library.ones(size)

    @kf.compile
    def step(u, v, rate):
        u[1:] += rate * (v * gain)[:-1]
        u[0] = -u[1]
        return u, (u * u).sum()

    u, v = library.zeros(size), library.ones(size)
    for _ in range(3):
        same, total = step(u, v, 2.0)
    assert same is u and u[:3].tolist() == [-6, 6, 6]
    assert type(total) is np.float64 and total == 36 * size
    assert len(step.captures) == 1
    gain[1] = 0
    step(u, v, 2.0)
    assert u[:4].tolist() == [-8, 8, 6, 8]
    gain *= 2
    u[...] = 0
    step(u, v, 2.0)
    assert u[:4].tolist() == [-4, 4, 0, 4]
    u[...] = 1
    step(u, u, 2.0)
    assert u[:4].tolist() == [-5, 5, 1, 5]


def test_numpys_arrays_give_numpys_and_fuse():
    @kf.compile
    def smooth(x):
        return np.exp(-x * x).T / np.sum(x), x[1:]

    x = np.arange(12.0).reshape(3, 4)
    for _ in range(2):
        kf.reset_stats()
        result, rest = smooth(x)
    assert type(result) is type(rest) is np.ndarray and kf.stats().kernel_launches <= 2
    assert result.flags.writeable and result.flags.f_contiguous and np.shares_memory(rest, x)
    np.testing.assert_allclose(result, np.exp(-x * x).T / 66)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kf.compile(lambda x: x.fill(0))(x)
    with pytest.raises(kf.Error, match="byte order"):
        smooth(x.astype(">f8"))


@libraries
def test_a_scalar_is_data_unless_its_value_is_needed(library):
    scale, head = kf.compile(lambda x, by: x * by), kf.compile(lambda x, count: x[:count] + 1)
    x = library.arange(5)
    for count in x[1:4]:
        assert scale(x, count).tolist() == [0, count, 2 * count, 3 * count, 4 * count]
        assert type(head(x, count)) is type(x) and len(head(x, count)) == count
    assert (len(scale.captures), len(head.captures)) == (1, 3)


def test_a_value_that_it_has_read_is_guarded():
    limits = xp.array([2.0, 0.0])
    export = np.asarray(limits)
    clamp = kf.compile(lambda x: xp.minimum(x, float(limits[0])))
    assert clamp(xp.ones(3) * 5)[0] == 2
    export[0] = 3
    del export
    assert clamp(xp.ones(3) * 5)[0] == 3
    limits[0] = 4
    assert clamp(xp.ones(3) * 5)[0] == clamp(xp.ones(3) * 5)[0] == 4
    assert len(clamp.captures) == 3


def test_what_a_replay_could_not_do_is_refused():
    kept, x = xp.ones(3), xp.ones(3)
    for function, part in [
        (lambda x: kept.fill(0), "closes over"),
        (lambda x: kept.__iadd__(x), "closes over"),
        (lambda x: kept.__setitem__(0, 2), "closes over"),
        (lambda x: x + xp.random.default_rng(0).normal(), "would repeat"),
        (lambda x: x + xp.random.RandomState(0).rand(), "would repeat"),
        (lambda x: xp.percentile(x, 30), "no values"),
        (lambda x: x.max(initial=0), "only NumPy can"),
        (lambda x: x[x > 0].max(), "depends on values"),
        (lambda x: x[x > 0], "depends on values"),
    ]:
        with pytest.raises(kf.Error, match=part):
            kf.compile(function)(x)
    assert kept.tolist() == [1, 1, 1]


@pytest.mark.parametrize("size", [10, 10_000])
def test_it_writes_its_own_arrays_and_leaves_its_arguments_copies(size):
    table = xp.zeros(size)
    table[3] = 5

    def work(np, table, x):
        ramp, blank, grid = np.linspace(0, 1, size), np.zeros(size), np.zeros((size, 3))
        for i in range(6):
            ramp[i] = x[i] + table[i]
            blank[i] = x[i] = ramp[i] + x[np.argmax(x)]
            grid[i, 1:] = grid[i - 1, :2] + x[i]
        return ramp + blank + grid.sum(1) + np.fft.fft(x).real + np.linalg.det(grid[:3] + np.eye(3))

    compiled = kf.compile(lambda x: work(xp, table, x))
    ours, theirs = xp.arange(size) * 1.0, np.arange(size) * 1.0
    for _ in range(4):
        kept, before = ours.copy(), theirs.copy()
        expected = [work(np, np.array(table), theirs), theirs, before]
        assert_same([compiled(ours), ours, kept], expected, 1e-9)


@libraries
def test_arrays_share_memory_as_they_do_without_it(library):
    def doubled(x):
        flat = x.ravel()
        flat *= 2
        return flat.sum()

    def twice(x):
        y = x * 2
        return y, y[:1], x[1:]

    x = library.ones((4, 4))
    for part in (x[:, :2], x[:2], x[:, :2]):
        assert kf.compile(doubled)(part) in (16, 24)
    assert x.sum() == 24
    y, head, rest = kf.compile(twice)(x[:, 0])
    head[0], rest[0] = 7, 8
    assert (y[0], x[1, 0]) == (7, 8)


def test_it_follows_whatever_kind_of_array_it_closes_over():
    rate, row, wide = np.array(1.0), xp.ones(3), np.ones((2, LARGE))
    source = xp.arange(LARGE) * 1.0
    picked = source[source < 4]
    function = kf.compile(lambda x: (x * rate + picked.sum() + (x[0] * wide[0])[0]) * row)
    assert function(xp.ones(3)).tolist() == [8] * 3
    rate[...], wide[0, 0] = 2, 3
    picked *= 10
    assert function(xp.ones(3)).tolist() == [65] * 3
    row.shape = 3, 1
    assert function(xp.ones(3)).shape == (3, 3)


def test_it_refuses_to_change_numpys_array_that_it_closes_over():
    count = np.ones(3)

    def step(x):
        result = x * count
        count[:] += 1
        return result

    with pytest.raises(kf.Error, match="changes one of NumPy's"):
        kf.compile(step)(np.ones(3))


def test_a_constant_that_it_makes_can_be_kept():
    ramp = functools.cache(lambda: xp.arange(LARGE) * 2.0)
    function = kf.compile(lambda x: x.sum() + ramp())
    assert [function(xp.ones(size))[1] for size in (1, 2)] == [3, 4] and ramp()[1] == 2


@pytest.mark.parametrize("library", [np, xp])
def test_a_large_argument_is_not_copied_to_write_a_row_of_it(library):
    def write(u, row, rows):
        u[:rows] += row * 2

    u, row = library.zeros((1024, 512)), library.ones(512)
    for rows, is_replayed in ((1, False), (1000, True)):
        compiled = kf.compile(write)
        for _ in range(8):
            compiled(u, row, rows)
        assert (len(compiled.captures) == 1) is is_replayed
    assert [u[0, 0], u[1, 0], u[1000, 0]] == [32, 16, 0]


@pytest.mark.parametrize("name", ["inv", "cholesky", "pinv"])
def test_a_transposed_matrix_is_factorised(name):
    x = np.array([[2.0, 1.0], [1.0, 3.0]])

    def function(a):
        return getattr(np.linalg, name)(a.T) + np.linalg.solve(a.T, a)

    np.testing.assert_allclose(kf.compile(function)(x), function(x))


@libraries
def test_it_writes_an_element_through_a_view_of_a_large_argument(library):
    def write(u):
        u[1:-1][3, 4] = u[1:-1][3, 4] + 1
        return u.sum()

    u, compiled = library.zeros((100, 100)), kf.compile(write)
    assert [compiled(u) for _ in range(3)] == [1, 2, 3]
    assert u[4, 4] == 3
