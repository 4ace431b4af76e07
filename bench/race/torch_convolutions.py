"""A convolution or a product, with a few ops after it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as f

from .torch_programs import Case

T = Any


class Then(nn.Module):  # type: ignore[misc]
    """Calls `after(first(x), *others)`."""

    def __init__(self, first: T, after: Callable[..., T], *others: T) -> None:
        super().__init__()
        self.first, self.after, self.others = first, after, nn.ModuleList(others)

    def forward(self, x: T) -> T:
        return self.after(self.first(x), *self.others)


def case(shape: tuple[int, ...], make: Callable[[], Then]) -> Case:
    return make().eval().requires_grad_(False), torch.randn(shape)


CASES: dict[str, tuple[tuple[int, ...], Callable[[], Then]]] = {
    "few_channels_relu": (
        (64, 3, 32, 32),
        lambda: Then(nn.Conv2d(3, 16, 3), lambda y: f.relu(y) * 2 + 0.5),
    ),
    "mish_twice": (
        (8, 64, 64, 64),
        lambda: Then(nn.Conv2d(64, 128, 3), lambda y: f.mish(f.mish(y))),
    ),
    "hardswish_max_pool": (
        (32, 8, 64, 64),
        lambda: Then(nn.Conv2d(8, 64, 3), lambda y: f.max_pool2d(f.hardswish(y - 0.5), 2)),
    ),
    "group_norm_tanh": (
        (32, 8, 64, 64),
        lambda: Then(nn.Conv2d(8, 32, 3), lambda y, norm: norm(y).tanh(), nn.GroupNorm(8, 32)),
    ),
    "channel_min_tanh": (
        (16, 16, 64, 64),
        lambda: Then(nn.Conv2d(16, 64, 3), lambda y: y.amin(1, keepdim=True).tanh()),
    ),
    "strided_5x5_gelu_mean": (
        (16, 32, 56, 56),
        lambda: Then(nn.Conv2d(32, 64, 5, 2, 2), lambda y: f.gelu(y).mean((2, 3))),
    ),
    "depthwise_7x7": (
        (8, 96, 56, 56),
        lambda: Then(nn.Conv2d(96, 96, 7, padding=3, groups=96), lambda y: f.silu(y) * 0.5),
    ),
    "groups_of_8": (
        (8, 256, 28, 28),
        lambda: Then(
            nn.Conv2d(256, 256, 3, padding=1, groups=32),
            lambda y, norm: norm(y).relu(),
            nn.BatchNorm2d(256),
        ),
    ),
    "dilated_1d": (
        (8, 64, 4096),
        lambda: Then(nn.Conv1d(64, 64, 3, dilation=8), lambda y: y.tanh() * y.sigmoid()),
    ),
    "to_rgb": (
        (4, 64, 128, 128),
        lambda: Then(nn.Conv2d(64, 3, 3, padding=1), lambda y: y.tanh() * 0.5 + 0.5),
    ),
    "3d_softmax_pool": (
        (16, 3, 16, 32, 32),
        lambda: Then(nn.Conv3d(3, 16, 3), lambda y: f.max_pool3d(y.softmax(1), 2)),
    ),
    "3d_leaky_clamp": (
        (2, 32, 16, 32, 32),
        lambda: Then(nn.Conv3d(32, 64, 3, padding=1), lambda y: f.leaky_relu(y).clamp(-1, 1)),
    ),
    "transposed_clamp": (
        (8, 64, 32, 32),
        lambda: Then(nn.ConvTranspose2d(64, 64, 3, 2, 1, 1), lambda y: (y.clamp(0, 1) * 2).tanh()),
    ),
    "transposed_4x4_norm": (
        (16, 128, 16, 16),
        lambda: Then(
            nn.ConvTranspose2d(128, 64, 4, 2, 1), lambda y, norm: norm(y).relu(), nn.BatchNorm2d(64)
        ),
    ),
    "transposed_3d_avg_pool": (
        (8, 3, 16, 32, 32),
        lambda: Then(nn.ConvTranspose3d(3, 16, 3, 2, 1), lambda y: f.avg_pool3d(y, 2) * 0.5 + 1),
    ),
    "transposed_3d_swish": (
        (2, 32, 8, 16, 16),
        lambda: Then(nn.ConvTranspose3d(32, 64, 3, 2, 1, 1), lambda y: y * y.sigmoid() + y),
    ),
    "linear_scale_clamp": (
        (128, 1024),
        lambda: Then(nn.Linear(1024, 512), lambda y: f.gelu((y * 0.5).clamp(-2, 2))),
    ),
    "linear_logsumexp": (
        (512, 1024),
        lambda: Then(nn.Linear(1024, 2048), lambda y: f.leaky_relu(y.logsumexp(1))),
    ),
}
CONVOLUTIONS: dict[str, Callable[[], Case]] = {
    name: partial(case, *each) for name, each in CASES.items()
}
