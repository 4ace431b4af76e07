"""Products and attention. Weights are parameters, so that a peer may pack them once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import randn
from torch.nn import functional as nn

from .torch_programs import Case

T = Any

ROTATED_BYTES = 96 << 20  # Three times a last cache, so that weights come from memory.


class Weighted(torch.nn.Module):  # type: ignore[misc]
    """Calls `function(*inputs, *weights)`."""

    def __init__(self, function: Callable[..., T], *weights: T) -> None:
        super().__init__()
        self.function = function
        self.weights = torch.nn.ParameterList(
            torch.nn.Parameter(each, requires_grad=False) for each in weights
        )

    def forward(self, *inputs: T) -> T:
        return self.function(*inputs, *(each.to(inputs[0].dtype) for each in self.weights))


def weight(outputs: int, inputs: int) -> T:
    return randn(outputs, inputs) / math.sqrt(inputs)


def linears(rows: int, inputs: int, outputs: int, dtype: T = torch.float32) -> Case:
    count = ROTATED_BYTES // (inputs * outputs * dtype.itemsize)

    def each_in_turn(*operands: T) -> T:
        return [nn.linear(x, w) for x, w in zip(operands[:count], operands[count:], strict=True)]

    weights = [weight(outputs, inputs).to(dtype) for _ in range(count)]
    return Weighted(each_in_turn, *weights), *(randn(rows, inputs) for _ in range(count))


SIZES = [(768, 768), (768, 3072), (3072, 768)]
PLAIN: dict[str, Callable[[], Case]] = {
    **{f"{m}x{k}x{n}": partial(linears, m, k, n) for m in (1, 4, 16, 128, 512) for k, n in SIZES},
    **{f"{m}x768x3072_bf16": partial(linears, m, 768, 3072, torch.bfloat16) for m in (1, 16, 128)},
    "1024_cubed": lambda: (torch.mm, randn(1024, 1024), randn(1024, 1024)),
    "batch_of_96": lambda: (torch.bmm, randn(96, 128, 64), randn(96, 64, 128)),
    "input_gradient": lambda: (torch.mm, randn(128, 3072), weight(3072, 768)),
    "weight_gradient": lambda: (lambda g, x: g.T @ x, randn(128, 3072), randn(128, 768)),
    "odd_sizes": lambda: (torch.mm, randn(197, 333), randn(333, 1001)),
    "100_rows_deep": partial(linears, 100, 8192, 1024),
    "long_weight_gradient": lambda: (lambda g, x: g.T @ x, randn(32768, 96), randn(32768, 64)),
    "short_sequences": lambda: (lambda q, k: q @ k.mT, randn(72, 50, 64), randn(72, 50, 64)),
    "many_of_16": lambda: (torch.bmm, randn(2048, 16, 16), randn(2048, 16, 16)),
    "many_of_32": lambda: (torch.bmm, randn(512, 32, 32), randn(512, 32, 32)),
    "experts": lambda: (torch.bmm, randn(16, 20, 768), randn(16, 768, 1024)),
}


def one_token(dtype: T) -> Case:
    """Through weights that hold small integers, with a scale for each row."""
    count = ROTATED_BYTES // (768 * 3072)

    def each_in_turn(x: T, scale: T, *weights: T) -> T:
        return [nn.linear(x, w) * scale for w in weights]

    weights = [torch.randint(-127, 128, (3072, 768), dtype=dtype) for _ in range(count)]
    return Weighted(each_in_turn, torch.rand(3072), *weights), randn(1, 768)


def one_token_of_nibbles() -> Case:
    """The same shapes, in groups of 32 as GGUF's Q4_0 has them, and unpacked by hand."""
    count = ROTATED_BYTES // (768 * 3072)
    weights = [torch.randint(256, (3072, 24, 1, 16), dtype=torch.uint8) for _ in range(count)]
    scales = [torch.rand(3072, 24, 1, 1).half() for _ in range(count)]

    def each_in_turn(x: T) -> T:
        shifts = torch.arange(0, 8, 4, dtype=torch.uint8)[:, None]
        return [
            nn.linear(x, (((w >> shifts & 15).to(x.dtype) - 8) * scale.to(x.dtype)).flatten(1))
            for w, scale in zip(weights, scales, strict=True)
        ]

    return each_in_turn, randn(1, 768)


QUANTISED: dict[str, Callable[[], Case]] = {
    **{name: partial(one_token, getattr(torch, name)) for name in ("float32", "int8")},
    "4-bit": one_token_of_nibbles,
}


def nearest(points: T, centres: T) -> T:
    squares = (points * points).sum(-1, keepdim=True) + (centres * centres).sum(-1)
    return (squares - 2 * points @ centres.T).min(-1)


def attention(tokens: int, is_causal: bool) -> Case:
    function = partial(nn.scaled_dot_product_attention, is_causal=is_causal)
    return function, *(randn(1, 12, tokens, 64) for _ in range(3))


def with_alibi(q: T, k: T, v: T, slopes: T) -> T:
    places = torch.arange(q.shape[-2])
    distances = places - places[:, None]
    scores = q @ k.mT / 8 + slopes[:, None, None] * distances
    return scores.masked_fill(distances > 0, -math.inf).softmax(-1) @ v


FUSED: dict[str, Callable[[], Case]] = {
    "linear_gelu": lambda: (
        Weighted(lambda x, w, b: nn.gelu(nn.linear(x, w, b)), weight(3072, 768), randn(3072)),
        randn(128, 768),
    ),
    "linear_layer_norm": lambda: (
        Weighted(
            lambda x, w, b, g, h: nn.layer_norm(nn.linear(x, w, b) + x, (768,), g, h),
            *(weight(768, 768), randn(768), randn(768), randn(768)),
        ),
        randn(128, 768),
    ),
    "swiglu_block": lambda: (
        Weighted(
            lambda x, g, u, d: nn.linear(nn.silu(nn.linear(x, g)) * nn.linear(x, u), d),
            *(weight(1536, 576), weight(1536, 576), weight(576, 1536)),
        ),
        randn(128, 576),
    ),
    "nearest_centre": lambda: (nearest, randn(8192, 64), randn(256, 64)),
    **{
        f"attention_{n}{'_causal' * is_causal}": partial(attention, n, is_causal)
        for n in (128, 512, 2048)
        for is_causal in (False, True)
    },
    "one_token": lambda: (
        partial(nn.scaled_dot_product_attention, enable_gqa=True),
        *(randn(1, 12, 1, 64), randn(1, 4, 2048, 64), randn(1, 4, 2048, 64)),
    ),
    "alibi": lambda: (
        with_alibi,
        *(randn(1, 12, 512, 64) for _ in range(3)),
        0.5 ** torch.arange(1.0, 13),
    ),
}
