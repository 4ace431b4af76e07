"""The ops that ATen uses only for CUDA tensors, which fake ones show, and what needs a real GPU."""

import functools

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


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_a_graph_of_cuda_tensors_is_lowered_whole_and_is_right(name, dtype, monkeypatch):
    function, judge = CASES[name]
    torch.manual_seed(0)
    # The values are so small that eps matters.
    real = [x.to(dtype) for x in (torch.randn(3, 5, 16) / 2000, torch.randn(16))]
    real.append(torch.randn(3, 5, 16).to(dtype))
    with FakeTensorMode():
        fakes = [torch.empty(x.shape, dtype=dtype, device="cuda") for x in real]
        graph = make_fx(function)(*fakes)
    # A program keeps no device, so the CPU can run it.
    for factory in ("context_finder", "allocator"):
        on_the_cpu = getattr(kfuse.torch._host, factory)(torch.device("cpu"))
        monkeypatch.setattr(kfuse.torch._host, factory, lambda _, made=on_the_cpu: made)
    kfuse.torch.reset_report()
    fused = fuse(graph)
    assert not kfuse.torch.report().left
    for ours, theirs in zip(fused(*real), judge(*real), strict=True):
        tolerance = (1e-3 if dtype == torch.float16 else 1e-5) * theirs.abs().max().item()
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance)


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
