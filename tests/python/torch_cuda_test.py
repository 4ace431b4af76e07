"""The ops that ATen uses only for CUDA tensors, which fake ones show, and what needs a real GPU."""

import contextlib
import functools
import re

import pytest
from conftest import TORCH_DEVICE, need

import kfuse as kf

torch = need("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.nn import functional  # noqa: E402

import kfuse.torch  # noqa: E402
from kfuse.torch._partition import fuse  # noqa: E402

aten = torch.ops.aten
on_a_gpu = pytest.mark.skipif(TORCH_DEVICE != "cuda", reason="it needs a GPU, and KFUSE_TEST_GPU=1")


# Autograd needs a driver even for fake tensors, so these call the ops of the backward pass by name.
def rms_norm_and_gradients(x, w, grad):
    y, scale = aten._fused_rms_norm(x, [16], w, None)
    return y, *aten._fused_rms_norm_backward(grad, x, [16], scale, w, [True, True])


def layer_norm_and_gradients(x, w, grad):
    y, mean, scale = aten.native_layer_norm(x, [16], w, w, 1e-5)
    return y, *aten.native_layer_norm_backward(grad, x, [16], mean, scale, w, w, [True] * 3)


def softmax_and_gradient(function, backward, x, _w, grad):
    y = function(x, -1, dtype=torch.float32)
    return y, backward(grad.float(), y, -1, x.dtype)


def with_autograd(function, x, *parameters, grad):
    """In float64, on the CPU."""
    leaves = [each.double().requires_grad_() for each in (x, *parameters)]
    y = function(*leaves)
    return y, *torch.autograd.grad(y, leaves, grad.double())


EPS = torch.finfo(torch.float32).eps
CASES = {
    "rms_norm": (
        lambda x, w, grad: (functional.rms_norm(x, [16], w),),
        lambda x, w, grad: (functional.rms_norm(x.double(), [16], w.double(), EPS),),
    ),
    "rms_norm_backward": (
        rms_norm_and_gradients,
        lambda x, w, grad: with_autograd(
            lambda x, w: functional.rms_norm(x, [16], w, EPS), x, w, grad=grad
        ),
    ),
    "layer_norm_backward": (
        layer_norm_and_gradients,
        lambda x, w, grad: with_autograd(
            lambda x, w, b: functional.layer_norm(x, [16], w, b), x, w, w, grad=grad
        ),
    ),
    "softmax": (
        functools.partial(softmax_and_gradient, torch.softmax, aten._softmax_backward_data),
        lambda x, _, grad: with_autograd(lambda x: x.softmax(-1), x, grad=grad),
    ),
    "log_softmax": (
        functools.partial(softmax_and_gradient, torch.log_softmax, aten._log_softmax_backward_data),
        lambda x, _, grad: with_autograd(lambda x: x.log_softmax(-1), x, grad=grad),
    ),
}


@pytest.fixture
def run_on_the_cpu(monkeypatch):
    """A program keeps no device."""
    for factory in ("context_finder", "allocator"):
        on_the_cpu = getattr(kfuse.torch._host, factory)(torch.device("cpu"))
        monkeypatch.setattr(kfuse.torch._host, factory, lambda _, made=on_the_cpu: made)
    scalar_on = kfuse.torch._host.scalar_on
    monkeypatch.setattr(kfuse.torch._host, "scalar_on", lambda _, x: scalar_on(x.device, x))
    kfuse.torch.reset_report()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_a_graph_of_cuda_tensors_is_lowered_whole_and_is_right(name, dtype, run_on_the_cpu):
    function, judge = CASES[name]
    torch.manual_seed(0)
    # The values are so small that eps matters.
    real = [x.to(dtype) for x in (torch.randn(3, 5, 16) / 2000, torch.randn(16))]
    real.append(torch.randn(3, 5, 16).to(dtype))
    with FakeTensorMode():
        fakes = [torch.empty(x.shape, dtype=dtype, device="cuda") for x in real]
        graph = make_fx(function)(*fakes)
    fused, report = fuse(graph)
    assert not report.left
    for ours, theirs in zip(fused(*real), judge(*real), strict=True):
        tolerance = (1e-3 if dtype == torch.float16 else 1e-5) * theirs.abs().max().item()
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance)


def scheduler_step(sample, noise, alphas):
    now, before = alphas[7], alphas[5]
    clean = (sample - (1 - now) ** 0.5 * noise) / now**0.5
    return before**0.5 * clean.clamp(-1, 1) + (1 - before) ** 0.5 * noise


def test_the_cpus_scalars_do_not_part_a_gpus_ops(run_on_the_cpu):
    real = torch.randn(4, 8), torch.randn(4, 8), torch.rand(10)
    with FakeTensorMode():
        fakes = [torch.empty(x.shape, device="cuda" if x.ndim == 2 else "cpu") for x in real]
        graph = make_fx(scheduler_step)(*fakes)
    fused, report = fuse(graph)
    assert report.programs == 1
    torch.testing.assert_close(fused(*real), scheduler_step(*real))


def test_each_op_runs_on_the_stream_that_its_node_names(monkeypatch):
    def function(x):
        return (torch.linalg.inv((x + 1).exp()) * 2).sin()

    x, seen = torch.randn(3, 3), []
    graph = make_fx(function, tracing_mode="fake")(x)
    for node in graph.graph.nodes:
        if re.search("exp|inv|mul", node.name):
            node.meta["custom"] = {"stream": 5}

    @contextlib.contextmanager
    def stream(number):
        before = kf.stats().kernel_launches
        yield
        seen.append((number, kf.stats().kernel_launches - before))

    monkeypatch.setattr(kfuse.torch._streams, "_find", stream)
    kfuse.torch.reset_report()
    torch.testing.assert_close(kfuse.torch._compile(graph, set(), False, [])([x]), function(x))
    assert kfuse.torch.report().programs == 4
    assert seen[0] == seen[-1] == (5, 1)
    assert (5, 0) in seen


@pytest.mark.skipif(TORCH_DEVICE == "cuda", reason="the host may have only one")
def test_a_tensor_is_exported_with_its_own_gpu_current(gpu, monkeypatch):
    current, ours = [0], kf.asarray([1.0, 2.0], device="cuda:1", engine=gpu)

    class OnTheSecondGpu(torch.Tensor):
        is_cuda = True

        def __dlpack_device__(self):
            return ours.__dlpack_device__()

        def __dlpack__(self, **options):
            assert current[-1] == 1
            return ours.__dlpack__(**options)

    monkeypatch.setattr(torch.cuda, "device", lambda i: contextlib.nullcontext(current.append(i)))
    shared = kf.from_dlpack(torch.empty(2).as_subclass(OnTheSecondGpu), engine=gpu)
    assert shared.tolist() == [1, 2]


@on_a_gpu
def test_a_scalar_on_the_cpu_joins_a_gpus_kernel():
    inputs = torch.randn(4, 8, device="cuda"), torch.randn(4, 8, device="cuda"), torch.rand(10)
    fused = torch.compile(scheduler_step, backend="kfuse")
    torch.testing.assert_close(fused(*inputs), scheduler_step(*inputs))


@on_a_gpu
def test_a_function_may_fork_and_join_streams():
    side = torch.cuda.Stream()

    def function(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = (x @ x).tanh() * 2
        torch.cuda.current_stream().wait_stream(side)
        return y + 1

    fused = torch.compile(function, backend="kfuse")
    for _ in range(5):
        x = torch.randn(4096, 4096, device="cuda")
        torch.testing.assert_close(fused(x), function(x))


@on_a_gpu
def test_kernels_follow_the_current_stream():
    def function(x):
        return torch.softmax((x @ x).tanh() * 2, 1).sum(0)

    fused = torch.compile(function, backend="kfuse")
    fused(torch.randn(4096, 4096, device="cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(5):
            x = torch.randn(4096, 4096, device="cuda")
            torch.testing.assert_close(fused(x), function(x))


@on_a_gpu
def test_a_captured_graph_is_right_after_its_kernels_are_evicted():
    def function(x):
        return torch.softmax(x * 2, 0).sum(1).exp().sum()

    fused = torch.compile(function, backend="kfuse")
    x = torch.randn(4096, 512, device="cuda")
    fused(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fused(x)
    kf.configure(kf.FusionConfig(cache_enabled=False))
    for _ in range(3):
        fused(x.normal_() + 1)
        torch.cuda.empty_cache()
        graph.replay()
        torch.testing.assert_close(y, function(x))


@on_a_gpu
def test_dlpack_goes_both_ways_on_another_stream(gpu):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(1 << 22, device="cuda")
        totals = [torch.from_dlpack(kf.from_dlpack(x, engine=gpu) + i).sum() for i in range(20)]
        assert [total.item() for total in totals] == [(x + i).sum().item() for i in range(20)]
