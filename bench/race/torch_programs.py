"""Ordinary PyTorch code, as its users write it. Each entry makes a function and its arguments."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import randint, randn
from torch.nn import functional as nn
from torch.utils._pytree import tree_leaves, tree_map_only

Case = tuple[Any, ...]  # The function, and then its arguments.
T = Any


def write_row(cache: T, x: T) -> None:
    cache[:, 5] = x * 2


def adam(params: T, grads: T, means: T, squares: T) -> None:
    torch._foreach_lerp_(means, grads, 0.1)
    torch._foreach_mul_(squares, 0.999)
    torch._foreach_addcmul_(squares, grads, grads, 0.001)
    roots = torch._foreach_sqrt(squares)
    torch._foreach_add_(roots, 1e-8)
    torch._foreach_addcdiv_(params, means, roots, -1e-3)


def layer_norm_gradients(grad: T, x: T, weight: T) -> T:
    centred = x - x.mean(-1, keepdim=True)
    scale = torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)
    unit, upstream = centred * scale, grad * weight
    along = unit * (upstream * unit).mean(-1, keepdim=True)
    for_x = (upstream - upstream.mean(-1, keepdim=True) - along) * scale
    return for_x, (grad * unit).sum(0), grad.sum(0)


def rotary(x: T, cos: T, sin: T) -> T:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


TUNED: dict[str, Callable[[], Case]] = {
    "leaky_relu": lambda: (nn.leaky_relu, randn(1024, 2048)),
    "elu": lambda: (nn.elu, randn(1024, 2048)),
    "batch_norm": lambda: (
        lambda x, *rest: nn.batch_norm(x, *rest, training=True).relu(),
        *(randn(16, 64, 48, 48), torch.zeros(64), torch.ones(64), randn(64), randn(64)),
    ),
    "instance_norm": lambda: (nn.instance_norm, randn(8, 64, 64, 64)),
    "normalize": lambda: (lambda x: nn.normalize(x, dim=1), randn(2048, 768)),
    "max_pool": lambda: (lambda x: nn.max_pool2d(x.relu(), 3, 2, 1), randn(8, 64, 56, 56)),
    "avg_pool": lambda: (lambda x: nn.avg_pool2d(x, 2), randn(8, 64, 56, 56)),
    "cumsum": lambda: (lambda x: torch.cumsum(x * x, -1), randn(1024, 2048)),
    "smooth_l1_loss": lambda: (nn.smooth_l1_loss, randn(1024, 2048), randn(1024, 2048)),
    "cross_entropy": lambda: (nn.cross_entropy, randn(256, 8000), randint(8000, (256,))),
    "cache_write": lambda: (write_row, randn(32, 1024, 128), randn(32, 128)),
    "foreach_adam": lambda: (adam, *([torch.rand(64, 64) for _ in range(100)] for _ in range(4))),
    "layer_norm_gradients": lambda: (
        layer_norm_gradients,
        *(randn(2048, 768), randn(2048, 768), randn(768)),
    ),
    "rotary": lambda: (rotary, randn(4, 16, 512, 64), randn(512, 64), randn(512, 64)),
    "softmax_7": lambda: (lambda x: x.softmax(-1), randn(200_000, 7)),
    "index_add": lambda: (
        lambda x, i, s: x.index_add(0, i, s * 0.5),
        *(randn(2000, 128), randint(2000, (12_000,)), randn(12_000, 128)),
    ),
}


def momentum_step(params: T, grads: T, speeds: T) -> None:
    scale = (1 / torch.stack(torch._foreach_norm(grads)).norm()).clamp(max=1)
    torch._foreach_mul_(speeds, 0.9)
    torch._foreach_add_(speeds, torch._foreach_mul(grads, scale))
    torch._foreach_add_(params, speeds, alpha=-0.01)


def lstm_gates(gates: T, cell: T) -> T:
    keep, take, new, show = gates.chunk(4, -1)
    cell = keep.sigmoid() * cell + take.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


def box_overlaps(a: T, b: T) -> T:
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    return sides.clamp(min=0).prod(-1)


def focal_loss(logits: T, targets: T) -> T:
    loss = nn.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return ((1 - torch.exp(-loss)) ** 2 * loss).mean()


def append_keys(cache: T, position: T, keys: T) -> None:
    cache.index_copy_(2, position, nn.normalize(keys, dim=-1))


def channels_last(*shape: int) -> T:
    return randn(*shape).contiguous(memory_format=torch.channels_last)


# These were written after the tuning, which did not look at them.
UNSEEN: dict[str, Callable[[], Case]] = {
    "hardswish": lambda: (lambda x, y: nn.hardswish(x + y), randn(1024, 1536), randn(1536)),
    "mish": lambda: (nn.mish, randn(1024, 1536)),
    "group_norm": lambda: (lambda x: nn.silu(nn.group_norm(x, 8)), randn(4, 128, 48, 48)),
    "batch_norm_channels_last": lambda: (
        lambda x: nn.batch_norm(x, None, None, training=True).relu(),
        channels_last(16, 64, 40, 40),
    ),
    "cosine_similarity": lambda: (nn.cosine_similarity, randn(4096, 384), randn(4096, 384)),
    "padded_avg_pool": lambda: (lambda x: nn.avg_pool2d(x, 3, 1, 1), randn(8, 48, 56, 56)),
    "max_pool_channels_last": lambda: (lambda x: nn.max_pool2d(x, 2), channels_last(8, 64, 56, 56)),
    "upsample_and_add": lambda: (
        lambda x, y: nn.interpolate(x, scale_factor=2) + y,
        randn(4, 64, 40, 40),
        randn(4, 64, 80, 80),
    ),
    "shifted_windows": lambda: (
        lambda x: torch.roll(x, (-3, -3), (1, 2)) * 2,
        randn(4, 56, 56, 96),
    ),
    "transmittance": lambda: (
        lambda x: (torch.cumprod(1 - x * 0.05, -1) * x).sum(-1),
        torch.rand(8192, 128),
    ),
    "column_cumsum": lambda: (lambda x: x.abs().cumsum(0), randn(2048, 768)),
    "focal_loss": lambda: (focal_loss, randn(16_384, 80), torch.rand(16_384, 80)),
    "kl_div": lambda: (
        lambda x, y: nn.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean"),
        *(randn(512, 2000), randn(512, 2000)),
    ),
    "logsumexp_10": lambda: (lambda x: x.logsumexp(-1), randn(100_000, 10)),
    "append_keys": lambda: (
        append_keys,
        randn(4, 8, 1024, 64),
        torch.tensor([77]),
        randn(4, 8, 1, 64),
    ),
    "momentum_step": lambda: (
        momentum_step,
        *([randn(96, 96) for _ in range(60)] for _ in range(3)),
    ),
    "lstm_gates": lambda: (lstm_gates, randn(512, 2048), randn(512, 512)),
    "box_overlaps": lambda: (box_overlaps, torch.rand(1000, 4), torch.rand(800, 4)),
    "positions": lambda: (
        lambda t, f: torch.cat([(t[:, None] * f).sin(), (t[:, None] * f).cos()], -1),
        *(torch.arange(4096.0), 0.5 ** torch.arange(128.0).remainder(16)),
    ),
    "scatter_add": lambda: (
        lambda x, i, s: x.scatter_add(0, i[:, None].expand_as(s), s.relu()),
        *(randn(5000, 64), randint(5000, (30_000,)), randn(30_000, 64)),
    ),
}


def prepare(case: Callable[[], Case], backend: str | None) -> tuple[Callable[[], Any], float]:
    """The call, and its error over the largest magnitude, of the results and of the arguments."""

    def widened(x: torch.Tensor) -> torch.Tensor:
        return x.double() if x.is_floating_point() else x.clone()

    torch.manual_seed(0)
    torch.compiler.reset()
    function, *arguments = case()
    wide = tree_map_only(torch.Tensor, widened, arguments)
    run = function
    if backend is not None:
        run = torch.compile(lambda *given: function(*given), backend=backend, dynamic=False)
    reference = (
        copy.deepcopy(function).double() if isinstance(function, torch.nn.Module) else function
    )
    ours, exact = tree_leaves((run(*arguments), arguments)), tree_leaves((reference(*wide), wide))
    errors = [
        ((x.double() - y.double()).abs().max() / y.double().abs().max().clamp(min=1e-30)).item()
        for x, y in zip(ours, exact, strict=True)
        if isinstance(x, torch.Tensor)
    ]
    return partial(run, *arguments), float(torch.tensor(errors).max())
