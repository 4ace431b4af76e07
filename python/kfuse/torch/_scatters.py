"""Rules for the ops that put elements, or add them, where indices say."""

from collections.abc import Callable, Sequence
from typing import Any

import kfuse as kf
from kfuse.torch._indexing import check_not_one_by_one, no_negatives, one_index
from kfuse.torch._rules import Call, UnsupportedError, cast, is_float, rule

T = Any


def _number_for(x: T, value: T) -> T:
    if isinstance(value, float) and not is_float(x.dtype):
        return bool(value) if x.dtype == kf.bool else int(value)
    return value


def _by_element(op: Callable[..., kf.Tensor]) -> Callable[..., T]:
    def lower(call: Call, x: T, dim: int, index: T, source: T) -> T:
        if x.ndim == 0 or index.ndim != x.ndim:
            raise UnsupportedError("a tensor has no axes")
        if dim % x.ndim == x.ndim - 1:
            check_not_one_by_one(index)
        if isinstance(source, kf.Tensor):
            source = source[tuple(slice(n) for n in index.shape)]
        # PyTorch lets the indices cover only a corner of the other axes, which kfuse refuses.
        others = [d for d in range(x.ndim) if d != dim % x.ndim]
        if any(call.traced_shapes[0][d] != call.traced_shapes[1][d] for d in others):
            raise UnsupportedError("its indices cover only part of the other axes")
        return op(x, no_negatives(index), _number_for(x, source), dim)

    return lower


rule("scatter.src scatter.value", checks_indices=True)(_by_element(kf.scatter))
rule("scatter_add", checks_indices=True)(_by_element(kf.scatter_add))


@rule("index_add", checks_indices=True)
def index_add(call: Call, x: T, dim: int, index: T, source: T, alpha: T = 1) -> T:
    if isinstance(alpha, kf.Size) or alpha != 1:
        source = cast(source, call.wide) * _number_for(x, alpha)
    return kf.index_add(x, kf.reshape(no_negatives(index), -1), source, dim)


@rule("index_copy", checks_indices=True)
def index_copy(_call: Call, x: T, dim: int, index: T, source: T) -> T:
    return kf.index_put(x, kf.reshape(no_negatives(index), -1), source, dim)


@rule("index_fill.int_Scalar index_fill.int_Tensor", checks_indices=True)
def index_fill(call: Call, x: T, dim: int, index: T, value: T) -> T:
    """PyTorch spells it with index_copy, which would refuse a negative index."""
    line = kf.reshape(x, 1) if x.ndim == 0 else x
    filled = kf.index_put(line, kf.reshape(index, -1), cast(_number_for(x, value), call.dtype), dim)
    return kf.reshape(filled, x.shape)


@rule("index_put _unsafe_index_put", checks_indices=True)
def index_put(_call: Call, x: T, indices: Sequence[T], values: T, accumulate: bool = False) -> T:
    axis, index = one_index(indices)
    return (kf.index_add if accumulate else kf.index_put)(x, index, values, axis)
