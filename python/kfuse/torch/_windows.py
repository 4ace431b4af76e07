"""Rules for pools and their gradients, and for the ops that repeat elements."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import kfuse as kf
from kfuse.torch._indexing import full, no_negatives
from kfuse.torch._rules import Call, UnsupportedError, cast, fixed, is_empty, is_float, rule

T = Any
Ints = Sequence[int]


@dataclass(frozen=True)
class _Pool:
    """A window over the last axes, with an entry for each in every list."""

    sizes: list[int]
    steps: list[int]
    before: list[int]
    after: list[int]
    dilations: list[int]

    @property
    def axes(self) -> range:
        return range(-len(self.sizes), 0)

    def padded(self, x: T, value: float) -> T:
        if not any(self.before + self.after):
            return x
        others = [(0, 0)] * (x.ndim - len(self.sizes))
        widths = [*others, *zip(self.before, self.after, strict=True)]
        return kf.pad(x, widths, constant_values=value)

    def windows(self, x: T, padding: float) -> T:
        """With as many more axes, for the place in a window."""
        x = self.padded(x, padding)
        for size, step, dilation in zip(self.sizes, self.steps, self.dilations, strict=True):
            span = (size - 1) * dilation + 1
            x = kf.sliding_window(x, span, -len(self.sizes), step=step)[..., ::dilation]
        return x


def _pool(rank: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,)) -> _Pool:
    sizes, steps, widths, dilations = (
        fixed(each) * (rank // len(each)) for each in (size, stride or size, padding, dilation)
    )
    return _Pool(sizes, steps, widths, list(widths), dilations)


def _round_up(pool: _Pool, extents: Sequence[Any]) -> None:
    """Pads for one more window wherever one would start inside the tensor, or before it."""
    for i, extent in enumerate(fixed(extents)):
        span, step = (pool.sizes[i] - 1) * pool.dilations[i] + 1, pool.steps[i]
        last_start = -(-(extent + 2 * pool.before[i] - span) // step) * step
        if last_start < extent + pool.before[i]:
            pool.after[i] = last_start + span - extent - pool.before[i]


def _check_floats(x: T) -> None:
    if not is_float(x.dtype) or is_empty(x):
        raise UnsupportedError("its tensor is empty, or is not of floats")


def _max_pool(
    rank: int,
    call: Call,
    x: T,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> T:
    _check_floats(x)
    pool = _pool(rank, kernel_size, stride, padding, dilation)
    if ceil_mode:
        _round_up(pool, call.traced_shapes[0][-rank:])
    windows = pool.windows(x, -math.inf)
    if 1 not in call.wanted:
        return kf.max(windows, pool.axes), None
    # The position is that of the last NaN, or else of the first of the largest.
    plane, nowhere = x.shape[-rank:], 2**31 - 1
    grid = kf.reshape(kf.arange(math.prod(plane), dtype=kf.int32, engine=call.engine), plane)
    places = pool.windows(grid, nowhere)
    top = kf.max(windows, pool.axes, keepdims=True)
    ranks = kf.where(kf.isnan(windows), ~places, kf.where(windows == top, places, nowhere))
    first = kf.min(ranks, pool.axes)
    return kf.squeeze(top, pool.axes), kf.maximum(first, ~first)


def _avg_pool(
    rank: int,
    call: Call,
    x: T,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> T:
    _check_floats(x)
    pool = _pool(rank, kernel_size, stride, padding)
    if ceil_mode:
        _round_up(pool, call.traced_shapes[0][-rank:])
    total = kf.sum(cast(pool.windows(x, 0), call.wide), pool.axes)
    is_whole = pool.after == pool.before and (count_include_pad or not any(pool.before))
    if divisor_override is not None or is_whole:
        return total / (divisor_override or math.prod(pool.sizes))
    if count_include_pad:
        raise UnsupportedError("it counts some of its padding")
    ones = kf.ones(x.shape[-rank:], dtype=call.wide, engine=call.engine)
    return total / kf.sum(pool.windows(ones, 0), pool.axes)


def _spread(x: T, counts: Ints) -> T:
    for axis, count in enumerate(counts, -len(counts)):
        x = kf.repeat(x, count, axis)
    return x


def _avg_pool_backward(
    rank: int,
    call: Call,
    grad: T,
    x: T,
    size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    _count_include_pad: bool,
    divisor_override: int | None,
) -> T:
    _check_floats(x)
    pool = _pool(rank, size, stride, padding)
    if pool.sizes != pool.steps or any(pool.before) or ceil_mode:
        raise UnsupportedError("its windows do not lie end to end")
    spread = _spread(
        cast(grad, call.wide) / (divisor_override or math.prod(pool.sizes)), pool.sizes
    )
    extents = call.traced_shapes[1][-rank:]
    if all(isinstance(n, int) and n % k == 0 for n, k in zip(extents, pool.sizes, strict=True)):
        return spread
    return kf.slice_update(full(call, x.shape, 0), tuple(map(slice, spread.shape)), spread)


def _max_pool_backward(rank: int, call: Call, grad: T, x: T, *rest: T) -> T:
    _check_floats(x)
    flat = (*x.shape[:-rank], -1)
    zeros = kf.reshape(full(call, x.shape, 0), flat)
    indices = kf.reshape(no_negatives(rest[-1]), flat)
    return kf.reshape(kf.scatter_add(zeros, indices, kf.reshape(grad, flat)), x.shape)


def _factors(larger: Sequence[Any], smaller: Sequence[Any]) -> list[int]:
    pairs = list(zip(fixed(larger[-len(smaller) :]), fixed(smaller), strict=True))
    if any(0 in (n, k) or n % k != 0 for n, k in pairs):
        raise UnsupportedError("the one size is no multiple of the other")
    return [n // k for n, k in pairs]


def _adaptive_avg_pool(rank: int, call: Call, x: T, size: Ints) -> T:
    return _avg_pool(rank, call, x, _factors(call.traced_shapes[0], size))


def _upsample(rank: int, call: Call, x: T, size: Ints, *scales: float | None) -> T:
    counts = _factors(size, call.traced_shapes[0][-rank:])
    if any(scale not in (None, count) for scale, count in zip(scales, counts, strict=False)):
        raise UnsupportedError("a scale is not whole")
    return _spread(x, counts)


def _upsample_backward(
    rank: int, call: Call, grad: T, size: Ints, input_size: Ints, *scales: float | None
) -> T:
    counts = _factors(size, input_size[-rank:])
    if any(scale not in (None, count) for scale, count in zip(scales, counts, strict=False)):
        raise UnsupportedError("a scale is not whole")
    return _avg_pool(rank, call, grad, counts, divisor_override=1)


for _rank in (1, 2, 3):
    rule(f"upsample_nearest{_rank}d")(functools.partial(_upsample, _rank))
    rule(f"upsample_nearest{_rank}d_backward")(functools.partial(_upsample_backward, _rank))
for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward", checks_indices=True)(
        functools.partial(_max_pool_backward, _rank)
    )
    rule(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(functools.partial(_avg_pool_backward, _rank))
    rule(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_avg_pool, _rank))

rule("repeat")(lambda _call, x, repeats: kf.tile(x, fixed(repeats)))
rule("unfold", is_view=True)(
    lambda _call, x, dim, size, step: kf.sliding_window(x, size, dim, step=step)
)
rule("roll")(lambda _call, x, shifts, dims=(): kf.roll(x, fixed(shifts), dims or None))
