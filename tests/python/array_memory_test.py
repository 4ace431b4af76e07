"""The arrays' memory is NumPy's: to outsiders, to threads, and in what a write costs."""

import gc
import operator
import pickle
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_support import LARGE, assert_same
from conftest import need, run_python

import kfuse as kf
import kfuse.array_api as xp

sizes = pytest.mark.parametrize("size", [12, LARGE])


def launches():
    return kf.stats().kernel_launches


@sizes
def test_a_writer_outside_changes_no_copy_and_no_earlier_result(size):
    torch = need("torch")
    x = xp.ones(size) * 2
    saved, earlier, picked = x.copy(), x + 1, x[x > 0]
    torch.from_dlpack(x).add_(5)
    assert (x[0], saved[0], earlier[0], picked[0]) == (7, 2, 3, 2)


@sizes
def test_a_write_reaches_numpys_own_array_and_a_mapped_file(size, tmp_path):
    for theirs in (np.zeros(size), np.memmap(tmp_path / "mapped", float, "w+", shape=size)):
        xp.reshape(theirs, (2, -1))[0] = 1
        xp.asarray(theirs)[3] = 9
        ours = xp.asarray(theirs)
        ours += xp.ones(size) * 2
        assert (theirs[0], theirs[3], theirs[-1]) == (3, 11, 2)


@sizes
def test_a_read_of_shared_memory_is_taken_when_it_is_written_down(size):
    batch, total = np.zeros(size), 0
    x = xp.asarray(batch, copy=False)
    for step in range(4):
        batch[:] = step
        total = total + x
    assert total[0] == 6


@sizes
def test_views_and_exports_follow_later_writes(size):
    x = xp.zeros((size // 4, 4)) + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, 0)
    seen = [np.asarray(x), x.T.diagonal(), windows, x.view("c16").real, memoryview(x[0])]
    x += 1
    assert [np.asarray(each).flat[0] for each in seen] == [2] * 5


def test_an_array_is_lazy_again_once_the_outsider_lets_go():
    x = xp.array(np.ones(LARGE))
    export = np.asarray(x)
    assert (x * 2 + 1)[0] == 3 and launches() == 2
    del export
    kf.reset_stats()
    x += 1
    x *= 2
    y = x * 2 + 1
    assert launches() == 0
    assert y[0] == 9 and launches() == 1


@sizes
def test_orders_are_numpys(size):
    def script(np):
        x = np.arange(size * 1.0).reshape(4, -1) * 2
        columns = np.zeros((4, size // 4), order="F")
        columns.ravel("F")[1] = 5
        dense = np.ascontiguousarray(x.T)
        again = np.lib.stride_tricks.as_strided(dense, dense.shape, dense.strides)
        picked = x[:, x[0] % 4 == 0]
        picked[[1, 2], [0, 1]] = 1
        return x.T.ravel("K"), (x.T + 1).ravel("K"), columns, again, picked.ravel("K")

    assert_same(script(xp), script(np), 0)


def test_views_of_views_form_no_chain():
    u = first = xp.arange(200_000.0) + 1
    for _ in range(50_000):
        u = u.reshape(-1, 2)[1:].reshape(-1)
    assert u[0] == 100_001 and u.base is first


def test_threads_lose_no_masked_write():
    labels = xp.arange(200_000) % 4
    for _ in range(20):
        u = xp.zeros(200_000) + 0

        def write(label, u=u):
            u[labels == label] = 1
            u[label] += 1

        threads = [threading.Thread(target=write, args=(label,)) for label in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert u.sum() == 200_004


def test_threads_lose_no_write_to_their_own_parts():
    x = xp.zeros((4, LARGE))

    def work(row):
        for step in range(30):
            x[row] += xp.ones(LARGE) * 2
            x[row, step] += 1
            x[row][x[row] < 0] = 0

    threads = [threading.Thread(target=work, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert x.sum() == 4 * 30 * (2 * LARGE + 1)


def test_a_value_that_one_thread_assigns_is_not_changed_by_a_later_write():
    source = xp.ones(100_000)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(60):
            out = xp.zeros((8, source.size))

            def work(row, out=out):
                value = xp.sqrt(source) * 2
                out[(row, 0) if row % 2 else row] = 1 if row % 2 else value
                return value

            values = list(pool.map(work, range(8)))
            out[:, 0] = -1
            assert [value[0] for value in values] == [2] * 8


def test_a_selection_does_not_see_another_threads_later_write():
    for _ in range(5):
        x = xp.array(np.ones(2_000_000))
        picked, go = x[x > 0], threading.Event()
        thread = threading.Thread(target=lambda x=x, go=go: (go.wait(), x.__setitem__(-1, -1)))
        thread.start()
        kf.explain(picked)
        go.set()
        assert picked[-1] == 1
        thread.join()


@pytest.mark.parametrize("line", ["x[x > 0.9999]", "t = a * 2; x[: a.size] = t; t"])
def test_a_small_result_does_not_hold_a_large_array(line):
    *statements, result = line.split("; ")
    names, kept = {"a": xp.ones(20_000)}, []
    tracemalloc.start()
    for _ in range(40):
        names["x"] = xp.random.default_rng(0).random(1_000_000)
        exec("\n".join(statements), names)
        kept.append(eval(result, names))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * names["x"].nbytes


def test_a_child_that_is_forked_while_a_thread_evaluates_can_use_the_array():
    run_python("""
        import os, signal, threading
        import kfuse.array_api as np

        x, stop = np.ones(1 << 20), threading.Event()

        def work():
            while not stop.is_set():
                x[...] = np.cos(x * 0)
                x[0]

        thread = threading.Thread(target=work)
        thread.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                x[1] = 2
                os._exit(int(x.sum() != len(x) + 1))
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        thread.join()
    """)


def test_a_masked_update_is_one_kernel():
    x, y = xp.array(np.linspace(-1, 1, LARGE)), xp.array(np.full(LARGE, 2.0))
    expected = np.where(np.array(x) > 0, np.abs(np.array(x)) ** 0.5 * 2, np.array(x))
    mask = x > 0
    x[mask] = xp.sqrt(x[mask]) * y[mask]
    kf.eval(x)
    assert launches() == 1
    assert_same(x, expected)
    x[x > 1] = x[x > 1] - 1
    assert x[x > 0].max() <= 1 and launches() == 2


def test_a_selection_keeps_its_mask_and_its_values():
    x, mask = xp.arange(LARGE) * 1.0, xp.array(np.arange(LARGE) < LARGE // 2)
    picked = x[mask]
    mask[0], mask[-1], x[1] = False, True, 7
    x[mask] = picked
    assert (x[0], x[1], x[2], x[-1], len(picked)) == (0, 0, 1, LARGE // 2 - 1, LARGE // 2)


def test_small_work_records_nothing():
    a, k = xp.ones((30, 30)), xp.arange(30)
    a[3, :20] += 0.5 * a[5, :20]
    a[k > 3] = xp.exp(a[k[2:4], 0] @ a[0, :2]) + (a @ a).sum()
    assert kf.stats().operations_recorded == 0


@pytest.mark.parametrize("key", [5, np.s_[5, 7], np.s_[:, 5], np.s_[[3, 9]], np.s_[100:120]])
def test_a_write_costs_what_it_writes(key):
    x = xp.asarray(np.zeros((1000, 1000)))
    with kf.profile() as profile:
        for _ in range(10):
            x[key] = x[key] + 1
        assert np.all(x[key] == 10)
    assert sum(record.bytes or 0 for record in profile.records()) < x.nbytes / 2


def test_a_write_to_a_very_large_array_takes_no_second_buffer():
    x = xp.array(np.ones(5_000_000))
    kf.trim()
    x += 1
    x[...] = x * x
    x[x > 3] = 0
    assert x.max() == 0 and kf.stats().pool_bytes < x.nbytes / 4


def test_a_loop_holds_two_of_its_states_and_not_those_that_it_has_copied_from():
    u, rows = xp.asarray(np.ones((512, 512))), []
    kf.trim()
    for _ in range(12):
        u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 3 * u[1:-1, 1:-1]
        rows.append(u[5].copy())
    assert launches() == 12 and kf.stats().pool_bytes < 1.1 * u.nbytes
    assert_same(xp.stack(rows), np.ones((12, 512)))


def test_large_arrays_start_on_a_cache_line_and_can_grow():
    made = [xp.zeros(LARGE), xp.array(np.ones(LARGE)), xp.random.default_rng(0).random(LARGE)]
    assert [x.ctypes.data % 64 for x in made] == [0] * 3
    # `fromiter` grows its result as it goes.
    counted = np.arange(LARGE)
    assert_same(xp.apply_along_axis(lambda x: np.fromiter(iter(x), int), 0, counted), counted)


def test_nothing_leaks():
    def work():
        for size in (12, LARGE):
            x = xp.array(np.ones(size))
            y = x[1:] * 2
            x[x > 0] += 1
            np.asarray(x)[0] = (
                y.sum() + np.concatenate([x, y])[0] + xp.random.default_rng(0).random()
            )
            with pytest.raises(ValueError):
                x + y

    work()
    tracemalloc.start()
    for _ in range(100):
        work()
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20_000


@sizes
def test_a_scalar_is_numpys(size):
    x = xp.arange(size) * 1.0
    assert [type(each) for each in (x.sum(), x[1], x @ x, x.argmax())] == [np.float64] * 3 + [
        np.int64
    ]


@sizes
def test_errors_in_floats_raise_where_they_are_asked_to(size):
    x = xp.zeros(size) * 1
    for compute in (lambda x: 1 / x, kf.compile(lambda x: 1 / x), xp.log):
        with xp.errstate(divide="ignore"):
            assert xp.isinf(compute(x)).all()
        with xp.errstate(divide="raise"), pytest.raises(FloatingPointError):
            compute(x)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        1 / x
    with xp.errstate(all="raise"):
        x[x > 0] = 1 / x[x > 0]


@sizes
def test_casts_and_outs_are_numpys(size):
    halves = xp.full(size, 30_000, "f2")
    assert xp.sum(halves, out=xp.zeros(())) == 30_000 * size
    assert (xp.ones(size) * 65_540).astype("u2")[0] == 4
    with pytest.raises(ValueError, match="negative"):
        10 ** (xp.arange(size) - 2)
    with pytest.raises(IndexError, match="out of bounds"):
        xp.ones(4)[xp.arange(size) + 0]
    with pytest.raises(TypeError, match="Cannot cast"):
        xp.arange(size).__iadd__(0.5)


@sizes
def test_a_write_that_would_be_lost_is_refused(size):
    x = xp.ones((2, size)) + 0
    frozen = x[...]
    frozen.flags.writeable = False
    for view in (xp.broadcast_to(x, (2, 2, size)), x.diagonal(), x.imag, frozen, frozen[1:]):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 5
        with pytest.raises(ValueError, match="read-only"):
            view += 1
    assert_same(x, np.ones((2, size)))


def test_it_passes_for_numpys_class():
    class Tagged(xp.ndarray):
        def __new__(cls, values):
            return xp.asarray(values).view(cls)

    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return xp.array([1.0, 2.0], dtype)

    x = xp.ndarray((2, 3), "i4")
    assert type(x) is xp.ndarray and isinstance(x, np.ndarray) and x.dtype == "i4"
    assert isinstance(np.ones(2), xp.ndarray) and isinstance(xp.add, np.ufunc)
    assert type(Tagged([1, 2]) + x[0, :2]) is Tagged and xp.sum(Wrapper()) == 3
    assert x.__array_interface__["data"] == np.asarray(x).__array_interface__["data"]


def test_generators_shuffle_rows():
    def script(np):
        rows, items = np.arange(12).reshape(6, 2), [np.zeros(1), np.ones(1), np.ones(2)]
        for source in (np.random.RandomState(1), np.random.default_rng(1)):
            source.shuffle(rows)
            pickle.loads(pickle.dumps(source)).shuffle(items)
        return rows, *items

    assert_same(script(xp), script(np))


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_numpys_own_generators_lose_no_rows():
    def script(library):
        rows = library.arange(12).reshape(6, 2)
        for source in (np.random.RandomState(1), np.random.default_rng(1)):
            source.shuffle(rows)
        rows[0][:] = 0
        return rows

    assert_same(script(xp), script(np))


def test_pickles():
    x = pickle.loads(pickle.dumps(xp.arange(6.0)[::2] * 1j))
    x[0] = 1
    assert_same(x, np.array([1, 2j, 4j]))
    functions = (xp.sum, xp.add, xp.linalg.inv, xp.median, xp.add.reduce, xp.ndarray.sum, xp.sort)
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_joblib_maps_them_as_it_does_numpys(tmp_path):
    joblib, path = need("joblib"), tmp_path / "saved"
    joblib.dump(xp.zeros(1000), path)
    mapped = xp.asarray(joblib.load(path, mmap_mode="r+"))
    joblib.Parallel(2)(joblib.delayed(operator.setitem)(mapped, i, 1) for i in range(4))
    mapped[9] = 7
    assert joblib.load(path).sum() == 11


def test_an_array_that_was_unpickled_is_lazy():
    x = pickle.loads(pickle.dumps(xp.ones(LARGE), 4))
    kf.reset_stats()
    assert (x * 2 + 1)[0] == 3 and launches() == 1


def test_on_a_gpu(gpu):
    x = xp.arange(12, device="cuda").reshape(3, 4).astype(float)
    x[1, 2] = xp.asarray(2.0) + 1
    x[[0, 2]] += [1, 2, 3, 4]
    xp.putmask(x, x > 99, 0)
    y = xp.where(x > 3, x, 0) * x[0, 1]
    expected = np.array([[0, 0, 15, 21], [12, 15, 0, 21], [27, 33, 39, 45.0]])
    for result, wanted in (
        (y, expected),
        (y[y > 40], [45.0]),
        (xp.fft.fft(y), np.fft.fft(expected)),
        (pickle.loads(pickle.dumps(y.T)), expected.T),
    ):
        assert result.device == "cuda"
        assert_same(result, np.array(wanted))
    assert y.sum().device == "cuda" and float(y.sum()) == expected.sum()
    assert y.device in xp.__array_namespace_info__().devices()
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(y)[0] = 1


def test_memory_on_a_gpu_is_shared_both_ways(gpu):
    x = xp.ones(4, device="cuda") * 2
    earlier, theirs = x + 1, kf.from_dlpack(x, engine=gpu)
    x += 1
    assert theirs.tolist() == [3] * 4
    later, again = x + 1, xp.from_dlpack(theirs)
    again[1:] = 9
    assert (x.tolist(), earlier.tolist(), later.tolist()) == ([3, 9, 9, 9], [3] * 4, [4] * 4)
