"""Rules for products of matrices."""

import math
from typing import Any

import torch

import kfuse as kf
from kfuse.torch._rules import (
    HALVES,
    Call,
    UnsupportedError,
    cast,
    fixed,
    is_float,
    prefer_pytorch,
    rule,
)

T = Any

MOST_STREAMED_ROWS = 4  # With more, arithmetic is the limit, and no longer the weights' memory.
# Measured against MKL on an AMD EPYC (Zen 3).
LEAST_TILED_SIDE = 8
MOST_UNSHARED_DEPTH = 1 << 14
MANY_SUMS = 1 << 16
INT4_BLOCKS = {"AVX512": 64, "AVX2": 32}


def has_own_instructions(dtype: kf.DType) -> bool:
    """Whether the processor multiplies such 16-bit floats quicker than float32."""
    names = ["avx512_bf16", "amx_tile"] if dtype == kf.bfloat16 else ["amx_fp16"]
    return any(getattr(torch.cpu, f"_is_{name}_supported", bool)() for name in names)


def _check_shapes(a: T, b: T) -> None:
    *batch, rows, depth = (n.example for n in a.shape)
    columns = b.shape[-1].example
    if min(rows, columns) < LEAST_TILED_SIDE:
        return
    sums = math.prod(batch) * rows * columns
    if depth > MOST_UNSHARED_DEPTH and sums <= MANY_SUMS // 4:
        prefer_pytorch("its own kernel shares a few long sums among threads")


@rule("mm bmm", is_product=True)
def product(call: Call, a: T, b: T) -> T:
    if a.dtype != b.dtype:
        raise UnsupportedError("its operands' dtypes differ")
    if call.dtype in (kf.float32, kf.float64):
        _check_shapes(a, b)
    if call.dtype in HALVES and has_own_instructions(call.dtype):
        rows = call.traced_shapes[-2][-2]
        if (rows if isinstance(rows, int) else math.inf) > MOST_STREAMED_ROWS:
            prefer_pytorch("its own kernel has instructions for 16-bit floats")
    return cast(a, call.wide) @ cast(b, call.wide)


@rule("_int_mm", is_product=True)
def integer_product(call: Call, a: T, b: T) -> T:
    return cast(a, call.dtype) @ cast(b, call.dtype)


@rule("_weight_int8pack_mm", is_product=True)
def int8_weights(call: Call, x: T, weight: T, scales: T) -> T:
    return (cast(x, call.wide) @ cast(weight, call.wide).mT) * cast(scales, call.wide)


@rule("_weight_int4pack_mm_for_cpu", is_product=True)
def int4_weights(call: Call, x: T, packed: T, group_size: int, scales_and_zeros: T) -> T:
    """PyTorch packs a block of outputs at a time, as [depth, half of the block]. A byte has an
    output from each half of a block as wide as its vectors, or else two neighbours."""
    outputs, depth = fixed([call.traced_shapes[1][0], call.traced_shapes[0][1]])
    block = INT4_BLOCKS.get(torch.backends.cpu.get_cpu_capability())
    whole = outputs // (block or 32) * (block or 32)

    def part(first: int, end: int, width: int, in_halves: bool) -> T:
        # The axes are blocks, groups, a group's depth, and two for a block's outputs.
        pair, which = ((1, width // 2), (2, 1)) if in_halves else ((width // 2, 1), (1, 2))
        data = kf.reshape(packed[first:end], (-1, depth // group_size, group_size, *pair))
        is_low = kf.reshape(kf.arange(2, engine=call.engine), which) == 0
        values = cast(kf.where(is_low, data & 15, data >> 4), call.wide) - 8
        by_output = cast(scales_and_zeros[:, first:end], call.wide)
        by_output = kf.reshape(by_output, (depth // group_size, -1, *values.shape[3:], 2))
        by_output = kf.permute_dims(by_output, (1, 0, 2, 3, 4))[:, :, None]
        weights = kf.reshape(values * by_output[..., 0] + by_output[..., 1], (-1, depth, width))
        sums = kf.permute_dims(cast(x, call.wide) @ weights, (1, 0, 2))
        return kf.reshape(sums, (x.shape[0], end - first))

    parts = [(0, whole, block or 32, block is not None), (whole, outputs, outputs - whole, False)]
    return kf.concat([part(*each) for each in parts if each[0] < each[1]], 1)


@rule("addmm baddbmm", is_product=True)
def add_product(call: Call, x: T, a: T, b: T, *, beta: T = 1, alpha: T = 1) -> T:
    if isinstance(alpha, kf.Size) or isinstance(beta, kf.Size):
        raise UnsupportedError("a scale varies")
    if not is_float(call.dtype):
        alpha, beta = int(alpha), int(beta)
    result = product(call, a, b)
    if alpha == 0:
        prefer_pytorch("whether it then passes a NaN on depends on its BLAS")
    if alpha != 1:
        result = result * alpha
    if beta == 0:
        return result
    return result + (cast(x, call.wide) if beta == 1 else cast(x, call.wide) * beta)
