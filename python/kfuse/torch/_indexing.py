"""Rules for views, ops that move elements, and tensors made from nothing."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import kfuse as kf
from kfuse._core import _larger_size
from kfuse.torch._rules import (
    Call,
    UnsupportedError,
    cast,
    has_no_fallback,
    is_float,
    prefer_pytorch,
    rule,
)

T = Any

MOST_LONE_ELEMENTS = 1 << 16


def along(x: T, dim: int, item: T) -> tuple[T, ...]:
    return (*[slice(None)] * (dim % max(x.ndim, 1)), item)


rule("view _unsafe_view", is_view=True)(lambda _call, x, size: kf.reshape(x, size))
rule("alias detach", is_view=True)(lambda _call, x: x)
rule("permute", is_view=True)(lambda _call, x, dims: kf.permute_dims(x, dims))
rule("t", is_view=True)(lambda _call, x: x.T if x.ndim == 2 else x)
rule("unsqueeze", is_view=True)(lambda _call, x, dim: kf.expand_dims(x, dim))
rule("select.int", is_view=True)(lambda _call, x, dim, index: x[along(x, dim, index)])


@rule("transpose.int", is_view=True)
def transpose(_call: Call, x: T, first: int, second: int) -> T:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return kf.permute_dims(x, order)


@rule("squeeze squeeze.dim squeeze.dims", is_view=True)
def squeeze(_call: Call, x: T, dim: int | Sequence[int] | None = None) -> T:
    dims = range(x.ndim) if dim is None or x.ndim == 0 else [dim] if isinstance(dim, int) else dim
    for d in dims if has_no_fallback.get() else ():  # An export is not traced again for a 1.
        if x.shape[d].example > 1:
            kf.require_size(
                x.shape[d], 2, sys.maxsize, f"axis {d}, which squeeze was traced to keep,"
            )
    return kf.squeeze(x, [d for d in dims if x.shape[d].example == 1])


@rule("expand", is_view=True)
def expand(_call: Call, x: T, size: Sequence[T], *, implicit: bool = False) -> T:
    keeps = [isinstance(n, int) and n == -1 for n in size]
    return kf.broadcast_to(
        x, [x.shape[i - len(size)] if keeps[i] else n for i, n in enumerate(size)]
    )


@rule("slice.Tensor", is_view=True)
def take_slice(_call: Call, x: T, dim: int = 0, start: T = None, end: T = None, step: T = 1) -> T:
    return x[along(x, dim, slice(start, end, step))]


@rule("split_with_sizes unsafe_split_with_sizes", is_view=True)
def split_with_sizes(_call: Call, x: T, sizes: Sequence[T], dim: int = 0) -> T:
    parts, start = [], 0
    for size in sizes:
        parts.append(x[along(x, dim, slice(start, start + size))])
        start += size
    return parts


@rule("split.Tensor unsafe_split.Tensor", is_view=True)
def split(call: Call, x: T, size: T, dim: int = 0) -> T:
    return {i: x[along(x, dim, slice(i * size, (i + 1) * size))] for i in call.wanted}


@rule("unbind.int", is_view=True)
def unbind(call: Call, x: T, dim: int = 0) -> T:
    return {i: x[along(x, dim, i)] for i in call.wanted}


rule("flip")(lambda _call, x, dims: kf.flip(x, dims if x.ndim else ()))
rule("select_scatter")(
    lambda _call, x, part, dim, index: kf.slice_update(x, along(x, dim, index), part)
)


@rule("slice_scatter")
def slice_scatter(
    _call: Call, x: T, part: T, dim: int = 0, start: T = None, end: T = None, step: T = 1
) -> T:
    return kf.slice_update(x, along(x, dim, slice(start, end, step)), part)


@rule("slice_backward")
def slice_backward(call: Call, grad: T, size: Sequence[T], *where: T) -> T:
    return slice_scatter(call, full(call, size, 0), grad, *where)


@rule("select_backward")
def select_backward(call: Call, grad: T, size: Sequence[T], dim: int, index: T) -> T:
    zeros = full(call, size, 0)
    return kf.slice_update(zeros, along(zeros, dim, index), grad)


@rule("cat")
def cat(call: Call, tensors: Sequence[T], dim: int = 0) -> T:
    # PyTorch lets an empty tensor of one axis join any.
    parts = [x for x in tensors if x.ndim != 1 or x.shape[0].example != 0] or tensors[:1]
    return kf.concat([cast(x, call.dtype) for x in parts], dim)


@rule("stack")
def stack(call: Call, tensors: Sequence[T], dim: int = 0) -> T:
    return kf.stack([cast(x, call.dtype) for x in tensors], dim)


@rule("constant_pad_nd")
def pad(call: Call, x: T, widths: Sequence[T], value: T = 0) -> T:
    if not all(isinstance(width, int) and width >= 0 for width in widths):
        prefer_pytorch("a width may be negative")
        kept = [_larger_size(width, 0) for width in widths]
        window = [
            slice(kept[i] - widths[i], x.shape[~(i // 2)] + widths[i + 1] - kept[i + 1])
            for i in range(0, len(widths), 2)
        ]
        x, widths = x[..., *reversed(window)], kept
    shape, window = list(x.shape), [slice(None)] * x.ndim
    for i in range(len(widths) // 2):
        before, after = widths[2 * i : 2 * i + 2]
        window[~i] = slice(before, before + shape[~i])
        shape[~i] += before + after
    return kf.slice_update(full(call, shape, value), tuple(window), x)


@rule("diagonal", is_view=True, is_for_export=True)
def diagonal(call: Call, x: T, offset: int = 0, dim1: int = 0, dim2: int = 1) -> T:
    prefer_pytorch("it is a view that kfuse would have to gather")
    pair = [dim1 % x.ndim, dim2 % x.ndim]
    x = kf.permute_dims(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = x.shape[-2:]
    count = rows + columns - _larger_size(rows, columns)
    flat = kf.reshape(x[..., :count, :count], [*x.shape[:-2], count * count])
    return flat[..., :: count + 1]


def _above_diagonal(call: Call, x: T) -> T:
    rows, columns = (kf.arange(n, engine=call.engine) for n in x.shape[-2:])
    return columns - rows[:, None]


rule("tril")(lambda call, x, diagonal=0: kf.where(_above_diagonal(call, x) <= diagonal, x, False))
rule("triu")(lambda call, x, diagonal=0: kf.where(_above_diagonal(call, x) >= diagonal, x, False))


def no_negatives(indices: T) -> T:
    """kfuse counts those from the end, and these ops refuse them."""
    return kf.where(indices < 0, 2**62, cast(indices, kf.int64))


def check_not_one_by_one(index: T) -> None:
    """For indices along the last axis, where no two elements move together."""
    if math.prod(n.example for n in index.shape) > MOST_LONE_ELEMENTS:
        prefer_pytorch("its own kernel moves so many single elements quicker")


@rule("embedding", checks_indices=True, gathers=True)
def embedding(_call: Call, weight: T, indices: T, *_for_gradients: T) -> T:
    return kf.take(weight, no_negatives(indices), 0)


@rule("index_select", checks_indices=True, gathers=True)
def index_select(_call: Call, x: T, dim: int, index: T) -> T:
    return kf.take(x, kf.reshape(no_negatives(index), -1), dim)


@rule("gather", checks_indices=True, gathers=True)
def gather(_call: Call, x: T, dim: int, index: T, *, sparse_grad: bool = False) -> T:
    if dim in (-1, x.ndim - 1):
        check_not_one_by_one(index)
    window = (slice(None if d == dim % x.ndim else n) for d, n in enumerate(index.shape[: x.ndim]))
    return kf.take_along_axis(x[tuple(window)], no_negatives(index), dim)


def one_index(indices: Sequence[T]) -> tuple[int, T]:
    """The axis that is indexed, and its indices."""
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) != 1 or given[0][1].dtype not in (kf.int32, kf.int64):
        raise UnsupportedError("it has a mask, or several tensors of indices")
    return given[0]


@rule("index.Tensor _unsafe_index.Tensor", checks_indices=True, gathers=True)
def index(call: Call, x: T, indices: Sequence[T]) -> T:
    axes = [axis for axis, each in enumerate(indices) if each is not None]
    if len(axes) < 2 or any(indices[axis].dtype not in (kf.int32, kf.int64) for axis in axes):
        axis, chosen = one_index(indices)
        return kf.take(x, chosen, axis)
    prefer_pytorch("it has several tensors of indices")
    # They become one axis, which goes first unless they are neighbours.
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    others = [axis for axis in range(x.ndim) if axis not in axes]
    flat = 0
    for axis in axes:
        # Taking from a range checks each index, and counts a negative one from the end.
        places = kf.take(kf.arange(x.shape[axis], engine=call.engine), indices[axis], 0)
        flat = flat * x.shape[axis] + places
    shape = [x.shape[axis] for axis in others]
    shape.insert(first, math.prod(x.shape[axis] for axis in axes))
    joined = kf.reshape(kf.permute_dims(x, [*others[:first], *axes, *others[first:]]), shape)
    return kf.take(joined, flat, first)


def _check_options(options: dict[str, T]) -> None:
    if options.get("pin_memory"):
        raise UnsupportedError("it pins memory")


@rule("full")
def full(call: Call, size: Sequence[T], value: T, **options: T) -> T:
    _check_options(options)
    if isinstance(value, float) and not is_float(call.dtype):
        return kf.astype(kf.full(size, value, dtype=kf.float64, engine=call.engine), call.dtype)
    return kf.full(size, value, dtype=call.dtype, engine=call.engine)


rule("zeros")(lambda call, size, **options: full(call, size, 0, **options))
rule("ones")(lambda call, size, **options: full(call, size, 1, **options))
rule("scalar_tensor")(lambda call, value, **options: full(call, (), value, **options))
rule("full_like fill.Scalar")(
    lambda call, x, value, **options: full(call, x.shape, value, **options)
)
rule("zeros_like")(lambda call, x, **options: full(call, x.shape, 0, **options))
rule("ones_like")(lambda call, x, **options: full(call, x.shape, 1, **options))
rule("new_full")(lambda call, _x, size, value, **options: full(call, size, value, **options))
rule("new_zeros")(lambda call, _x, size, **options: full(call, size, 0, **options))
rule("new_ones")(lambda call, _x, size, **options: full(call, size, 1, **options))


@rule("empty.memory_format", is_for_export=True)
def empty(call: Call, size: Sequence[T], **options: T) -> T:
    prefer_pytorch("nothing need be written to it")
    return full(call, size, 0, **options)


@rule("arange arange.start arange.start_step")
def arange(call: Call, *bounds: T, **options: T) -> T:
    _check_options(options)
    kinds = {type(bound) for bound in bounds}
    if float in kinds and (kf.Size in kinds or not is_float(call.dtype)):
        raise UnsupportedError("its bounds are floats, and its result or another bound is not")
    return kf.arange(*bounds, dtype=call.dtype, engine=call.engine)
