"""What servers, data loaders and notebooks do to the library."""

import asyncio
import contextlib
import contextvars
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import run_python

import kfuse as kf


@pytest.mark.parametrize(
    "pieces",
    [
        ("[", "0,", "0]"),
        ('{"entries": [', "0,", "0]}"),
        ('{"entries": [{"seconds_per_byte": [', "0,", "0]}]}"),
        ('{"entries": [', "[],", "[]]}"),
    ],
)
def test_a_huge_bad_database_takes_little_memory(pieces, tmp_path):
    start, middle, end = pieces
    start = start.replace("{", '{"format":"kfuse performance database","version":1,"scores":[],', 1)
    (tmp_path / "bad").write_text(start + middle * ((60 << 20) // len(middle)) + end)
    code = """
    import re, pytest, kfuse as kf

    def peak_mib():
        return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

    database = kf.default_engine().performance_database()
    before = peak_mib()
    with pytest.raises(kf.Error, match="load: bad"):
        database.load("bad")
    print(peak_mib() - before)
    """
    assert int(run_python(code, cwd=tmp_path).stdout) < 250


@pytest.mark.parametrize(
    "text", ['"{}', '{{"format": "kfuse performance database", "version": 1, "{}": 0}}']
)
def test_a_refusal_quotes_little_of_a_file(text, tmp_path):
    (tmp_path / "bad").write_text(text.format("é" * 100_001))
    with pytest.raises(kf.Error) as error:
        kf.Engine().performance_database().load(str(tmp_path / "bad"))
    assert len(str(error.value)) < 1000


@pytest.mark.parametrize("variable", ["KFUSE_CACHE_DIR", "KFUSE_DUMP_DIR"])
def test_a_tilde_is_the_home_folder(variable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(variable, "~/kernels")
    (kf.ones(3, engine=kf.Engine()) * 2).numpy()
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert any((tmp_path / "home" / "kernels").iterdir())
    monkeypatch.setenv(variable, "~no-such-user/kernels")
    with pytest.raises(kf.Error, match=variable):
        kf.Engine()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")
def test_kernels_keep_their_cores_when_openmp_binds_the_main_thread(monkeypatch):
    code = """
    import ctypes, os, kfuse as kf
    ctypes.CDLL("libgomp.so.1")
    with kf.profile() as profile:
        kf.sum(kf.sin(kf.arange(3e7))).item()
    cores = set().union(*(os.sched_getaffinity(int(t)) for t in os.listdir("/proc/self/task")))
    print(min(max(record.threads or 0 for record in profile.records()), len(cores)))
    """
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Its threads would keep every core.
    monkeypatch.setenv("OMP_PROC_BIND", "false")
    unbound = run_python(code).stdout
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    assert run_python(code).stdout == unbound


def test_asyncio_tasks_keep_their_own_contexts_and_errors():
    engine = kf.Engine()
    own = engine.context()

    async def request(index):
        with engine.make_context() as context:
            await asyncio.sleep(0)
            y = kf.take(kf.asarray([5, 6], engine=engine), [index])
            assert (engine.context(), context.pending_ops) == (context, 1)
            await asyncio.sleep(0)
            kf.eval(y)
            assert await asyncio.to_thread(engine.context) == context
            return y.item()

    async def serve():
        return await asyncio.gather(request(9), request(1), return_exceptions=True)

    bad, good = asyncio.run(serve())
    assert (bad.code, good) == ("index_out_of_range", 6)
    assert engine.context() == own


def test_a_task_stays_in_the_context_that_it_was_started_in():
    engine = kf.Engine()
    own = engine.context()
    with contextlib.ExitStack() as stack:
        context = stack.enter_context(engine.make_context())
        task = contextvars.copy_context()
    assert (task.run(engine.context), engine.context()) == (context, own)


@pytest.mark.parametrize("copied", [False, True])
def test_a_generator_may_leave_its_context_on_another_thread(copied):
    engine = kf.Engine()
    own = engine.context()

    def stream():
        with engine.make_context():
            x = kf.ones(1, engine=engine) + 1
            yield 0
            yield (x + 1).item()

    replies = stream()
    next(replies)
    variables = contextvars.copy_context() if copied else contextvars.Context()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(variables.run, list, replies).result() == [3]
    assert engine.context() == own


INTERRUPTED = """
    import os, signal, threading, pytest, kfuse as kf

    def slow(rows):
        return kf.sum((kf.arange(rows)[:, None] ^ kf.arange(1 << 20)) & 1, axis=1)

    def press_soon(handler, seconds=0.2):  # A process in the background starts with none.
        signal.signal(signal.SIGINT, handler)
        threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
"""


def test_ctrl_c_stops_a_kernel_that_would_take_hours():
    code = """
    y = slow(1 << 26)
    with pytest.raises(KeyboardInterrupt):
        press_soon(signal.default_int_handler)
        kf.eval(y)
    assert not y.is_evaluated
    assert slow(3).tolist() == [1 << 19] * 3
    """
    run_python(INTERRUPTED + code)


def test_ctrl_c_stops_the_sort_of_one_long_row():
    code = """
    x = kf.random_uniform([1, 0], (1 << 25,))
    kf.eval(x, kf.argsort(x[: 1 << 20]))
    y = kf.argsort(x)
    with pytest.raises(KeyboardInterrupt):
        press_soon(signal.default_int_handler, 0.03)
        kf.eval(y)
    assert not y.is_evaluated
    """
    run_python(INTERRUPTED + code)


def test_running_out_of_memory_is_a_memory_error_and_leaves_none_idle():
    code = """
    import kfuse as kf, pytest

    spent = kf.cumulative_sum(kf.arange(float(1 << 20)))
    with pytest.raises(MemoryError) as raised:
        kf.eval(kf.broadcast_to(spent[::-1], (1 << 30, 1 << 20)) + 1)
    assert isinstance(raised.value, kf.Error)
    del spent, raised
    assert kf.stats().pool_bytes == 0
    """
    run_python(code)


def test_a_handler_of_ctrl_c_may_read_what_was_being_computed_and_return():
    code = """
    seen, y = [], slow(1 << 13)
    press_soon(lambda *_: seen.append(kf.min(y).item()))
    assert kf.max(y).item() == 1 << 19
    while not seen:
        pass
    assert seen == [1 << 19]
    """
    run_python(INTERRUPTED + code)
