import numpy as np
import pytest
from conftest import run_python

import kfuse as kf
import kfuse.array_api as xp


def test_tune_calls_the_function_once_and_covers_what_it_leaves_pending():
    x, calls = kf.asarray(np.arange(40_000.0).reshape(200, 200)), []

    def work(tensor, *, axis):
        calls.append(axis)
        return kf.sum(tensor, axis=axis), xp.exp(xp.linspace(0, 1, 1_000_000) * 2)

    report = kf.tune(work, x, axis=0)
    assert calls == [0]
    assert {40_000, 1_000_000} <= {kernel.elements for kernel in report.kernels}
    assert all(kernel.candidates > 0 and kernel.rejected == 0 for kernel in report.kernels)
    assert "sum" in repr(report)
    np.testing.assert_array_equal(kf.sum(x, axis=0).numpy(), x.numpy().sum(0))


def test_a_function_that_was_compiled_before_is_tuned_and_then_replayed():
    engine = kf.Engine()
    x = kf.asarray(np.ones((300, 300), np.float32), engine=engine)
    double = kf.compile(lambda x: x * 2)
    for _ in range(3):
        double(x)
    assert [kernel.name for kernel in engine.tune(double, x).kernels] == ["multiply"]
    engine.reset_stats()
    for _ in range(4):
        assert kf.sum(double(x)).item() == 180_000
    assert engine.stats().replays >= 2


def test_an_error_in_the_function_comes_through_and_ends_the_tuning():
    for tune in (kf.tune, kf.Engine().tune):
        with pytest.raises(ZeroDivisionError):
            tune(lambda: 1 / 0)
        assert tune(lambda: None).kernels == []


def test_a_later_process_takes_the_winners_from_disk_only_if_it_asks(tmp_path, monkeypatch):
    monkeypatch.setenv("KFUSE_CACHE_DIR", str(tmp_path))
    code = """
        import numpy as np, kfuse as kf
        x = kf.asarray(np.ones((500, 500), np.float32))
        print(repr(str(kf.explain(x @ x))))
        (kernel,) = kf.tune(kf.matmul, x, x).kernels
        print(kernel.change, kernel.seconds)
        print(kernel.candidates)
    """
    first, second = (run_python(code).stdout.splitlines() for _ in range(2))
    assert first[:2] == second[:2]
    assert int(first[2]) > 0 == int(second[2])


def test_a_small_write_to_a_large_tensor_is_left_alone():
    cache = np.zeros((4, 1 << 20), np.float32)
    report = kf.tune(kf.eval_into, kf.from_dlpack(cache)[:, :8], kf.ones((4, 8)) * 2)
    assert (report.kernels, cache.sum()) == ([], 64)


def test_a_candidate_that_lacks_its_library_is_rejected(gpu, monkeypatch):
    monkeypatch.setenv("KFUSE_CUBLASLT", "/nowhere")
    engine = kf.Engine(device="cuda")
    x, w = (kf.asarray(np.ones(s, t), engine=engine) for s, t in [((4, 32), "f"), ((32, 32), "b")])
    (kernel,) = engine.tune(lambda: x @ kf.astype(w, "float32")).kernels
    assert kernel.rejected == 1


def test_tuning_nothing_says_so():
    assert "No kernel" in repr(kf.Engine().tune(lambda function: function, function=1))
    with pytest.raises(kf.Error, match="takes a function, and was given a Tensor"):
        kf.tune(kf.ones((2,)))
