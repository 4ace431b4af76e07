"""Rules for products of matrices."""

import math
from typing import Any

import torch

import kfuse as kf
from kfuse.torch._rules import HALVES, Call, UnsupportedError, cast, is_float, rule

T = Any

MOST_STREAMED_ROWS = 4  # With more, arithmetic is the limit, and no longer the weights' memory.
# Measured against MKL on an AMD EPYC (Zen 3).
LEAST_TILED_SIDE = 8
MOST_UNSHARED_DEPTH = 1 << 14
MANY_SUMS = 1 << 16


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
        raise UnsupportedError("its own kernel shares a few long sums among threads")


@rule("mm bmm", is_product=True)
def product(call: Call, a: T, b: T) -> T:
    if a.dtype != b.dtype:
        raise UnsupportedError("its operands' dtypes differ")
    if call.dtype in (kf.float32, kf.float64):
        _check_shapes(a, b)
    if call.dtype in HALVES and has_own_instructions(call.dtype):
        rows = call.traced_shapes[-2][-2]
        if (rows if isinstance(rows, int) else math.inf) > MOST_STREAMED_ROWS:
            raise UnsupportedError("its own kernel has instructions for 16-bit floats")
    return cast(a, call.wide) @ cast(b, call.wide)


@rule("_int_mm", is_product=True)
def integer_product(call: Call, a: T, b: T) -> T:
    return cast(a, call.dtype) @ cast(b, call.dtype)


@rule("_weight_int8pack_mm", is_product=True)
def int8_weights(call: Call, x: T, weight: T, scales: T) -> T:
    return (cast(x, call.wide) @ cast(weight, call.wide).mT) * cast(scales, call.wide)


@rule("addmm baddbmm", is_product=True)
def add_product(call: Call, x: T, a: T, b: T, *, beta: T = 1, alpha: T = 1) -> T:
    if isinstance(alpha, kf.Size) or isinstance(beta, kf.Size):
        raise UnsupportedError("a scale varies")
    if not is_float(call.dtype):
        alpha, beta = int(alpha), int(beta)
    result = product(call, a, b)
    if alpha == 0:
        raise UnsupportedError("whether it then passes a NaN on depends on its BLAS")
    if alpha != 1:
        result = result * alpha
    if beta == 0:
        return result
    return result + (cast(x, call.wide) if beta == 1 else cast(x, call.wide) * beta)
