"""Rules for pools and their gradients, and for the ops that repeat elements."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import kfuse as kf
from kfuse.torch._indexing import full
from kfuse.torch._rules import (
    Call,
    UnsupportedError,
    cast,
    fixed,
    is_empty,
    is_float,
    prefer_pytorch,
    rule,
)

T = Any
Ints = Sequence[int]

LARGEST_WINDOW = 27  # That stays in registers. A larger one is reduced an axis at a time.
LONGEST_STEP = 4  # Between windows whose elements still load as vectors.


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

    def padded(self, call: Call, x: T, value: float) -> T:
        others = [(0, 0)] * (x.ndim - len(self.sizes))
        widths = [*others, *zip(self.before, self.after, strict=True)]
        if not any(self.before + self.after):
            return x
        if call.order is None or x.ndim != len(call.order):
            return kf.pad(x, widths, constant_values=value)
        turned = [widths[axis] for axis in call.order]
        return call.in_memory_order(lambda x: kf.pad(x, turned, constant_values=value), x)

    def along(self, i: int, x: T, axis: int) -> T:
        span = (self.sizes[i] - 1) * self.dilations[i] + 1
        return kf.sliding_window(x, span, axis, step=self.steps[i])[..., :: self.dilations[i]]

    def windows(self, padded: T) -> T:
        """With as many more axes, for the place in a window."""
        for i in range(len(self.sizes)):
            padded = self.along(i, padded, -len(self.sizes))
        return padded

    def reduce(self, op: Callable[..., T], padded: T) -> T:
        if math.prod(self.sizes) <= LARGEST_WINDOW:
            return op(self.windows(padded), self.axes)
        for i, axis in enumerate(self.axes):
            padded = op(self.along(i, padded, axis), -1)
        return padded


def _pool(rank: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,)) -> _Pool:
    sizes, steps, widths, dilations = (
        fixed(each) * (rank // len(each)) for each in (size, stride or size, padding, dilation)
    )
    return _Pool(sizes, steps, widths, list(widths), dilations)


def _round_up(pool: _Pool, extents: Sequence[Any]) -> None:
    """Pads for one more window wherever one would start inside the tensor, or before it."""
    for i, extent in enumerate(extents):
        span, step = (pool.sizes[i] - 1) * pool.dilations[i] + 1, pool.steps[i]
        more = min(step - 1, span - 1 - pool.before[i])
        if (
            not isinstance(extent, int)
            or (extent + 2 * pool.before[i] - span) % step + more >= step
        ):
            pool.after[i] += more


def check_floats(x: T) -> None:
    if not is_float(x.dtype) or is_empty(x):
        raise UnsupportedError("its tensor is empty, or is not of floats")


def max_pool(
    rank: int,
    call: Call,
    x: T,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> T:
    check_floats(x)
    pool = _pool(rank, kernel_size, stride, padding, dilation)
    if ceil_mode:
        _round_up(pool, call.traced_shapes[0][-rank:])
    padded = pool.padded(call, x, -math.inf)
    if 1 not in call.wanted:
        return pool.reduce(kf.max, padded), None
    if math.prod(pool.sizes) > LARGEST_WINDOW and pool.steps[-1] > LONGEST_STEP:
        prefer_pytorch("its own kernel is quicker at positions in large windows far apart")
    # The position is that of the last NaN, or else of the first of the largest.
    plane, nowhere = x.shape[-rank:], 2**31 - 1
    grid = kf.reshape(kf.arange(math.prod(plane), dtype=kf.int32, engine=call.engine), plane)
    windows, places = pool.windows(padded), pool.windows(pool.padded(call, grid, nowhere))
    top = kf.max(windows, pool.axes, keepdims=True)
    ranks = kf.where(kf.isnan(windows), ~places, kf.where(windows == top, places, nowhere))
    first = kf.min(ranks, pool.axes)
    return kf.squeeze(top, pool.axes), kf.maximum(first, ~first)


def avg_pool(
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
    check_floats(x)
    pool = _pool(rank, kernel_size, stride, padding)
    if ceil_mode:
        _round_up(pool, call.traced_shapes[0][-rank:])
    total = pool.reduce(kf.sum, pool.padded(call, cast(x, call.wide), 0))
    is_whole = pool.after == pool.before and (count_include_pad or not any(pool.before))
    if divisor_override is not None or is_whole:
        return total / (divisor_override or math.prod(pool.sizes))
    plane, extra = x.shape[-rank:], pool
    if count_include_pad:  # But not what ceil_mode has added.
        plane = [n + 2 * width for n, width in zip(plane, pool.before, strict=True)]
        added = [after - before for before, after in zip(pool.before, pool.after, strict=True)]
        prefer_pytorch("it counts some of its padding")
        extra = replace(pool, before=[0] * rank, after=[max(n, 0) for n in added])
    ones = kf.ones(plane, dtype=call.wide, engine=call.engine)
    return total / pool.reduce(kf.sum, extra.padded(call, ones, 0))


def spread_over(x: T, counts: Ints) -> T:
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
    count_include_pad: bool,
    divisor_override: int | None,
) -> T:
    check_floats(x)
    pool = _pool(rank, size, stride, padding)
    divisor = divisor_override or math.prod(pool.sizes)
    if set(pool.steps) == {1} and (count_include_pad or divisor_override or not any(pool.before)):
        margins = [k - 1 - n for k, n in zip(pool.sizes, pool.before, strict=True)]
        back = replace(pool, before=margins, after=margins)
        return back.reduce(kf.sum, back.padded(call, cast(grad, call.wide), 0)) / divisor
    if pool.sizes != pool.steps or any(pool.before) or ceil_mode:
        raise UnsupportedError("its windows neither lie end to end nor start at every element")
    spread = spread_over(cast(grad, call.wide) / divisor, pool.sizes)
    extents = call.traced_shapes[1][-rank:]
    if all(isinstance(n, int) and n % k == 0 for n, k in zip(extents, pool.sizes, strict=True)):
        return spread
    return kf.slice_update(full(call, x.shape, 0), tuple(map(slice, spread.shape)), spread)


def _max_pool_backward(rank: int, call: Call, grad: T, x: T, *rest: T) -> T:
    """The last argument has the position of each maximum in its plane."""
    check_floats(x)
    planes = (*x.shape[:-rank], -1)
    zeros = kf.reshape(cast(full(call, x.shape, 0), call.wide), planes)
    places, values = (kf.reshape(each, planes) for each in (rest[-1], cast(grad, call.wide)))
    return kf.reshape(kf.scatter_add(zeros, places, values), x.shape)


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(functools.partial(max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward", checks_indices=True)(
        functools.partial(_max_pool_backward, _rank)
    )
    rule(f"avg_pool{_rank}d")(functools.partial(avg_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(functools.partial(_avg_pool_backward, _rank))

rule("repeat")(lambda _call, x, repeats: kf.tile(x, fixed(repeats)))
rule("unfold", is_view=True)(
    lambda _call, x, dim, size, step: kf.sliding_window(x, size, dim, step=step)
)
rule("roll")(lambda _call, x, shifts, dims=(): kf.roll(x, fixed(shifts), dims or None))
