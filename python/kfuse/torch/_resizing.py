"""Rules for the ops that give an image another size."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import kfuse as kf
from kfuse.torch._rules import Call, UnsupportedError, cast, fixed, prefer_pytorch, rule
from kfuse.torch._windows import avg_pool, check_floats, max_pool, spread_over

T = Any
Ints = Sequence[int]


def _factors(larger: Sequence[Any], smaller: Sequence[Any], scales: Sequence[T] = ()) -> list[int]:
    """Empty, in an export, if they are not whole."""
    pairs = list(zip(larger[-len(smaller) :], smaller, strict=True))
    if not all(isinstance(n, int) for pair in pairs for n in pair):
        prefer_pytorch("it needs sizes that do not vary")
    elif any(0 in (n, k) or n % k != 0 for n, k in pairs):
        prefer_pytorch("the one size is no multiple of the other")
    elif any(each not in (None, n // k) for each, (n, k) in zip(scales, pairs, strict=False)):
        prefer_pytorch("a scale is not whole")
    else:
        return [n // k for n, k in pairs]
    return []


def _adaptive_windows(call: Call, x: T, axis: int, count: T, outside: float) -> tuple[T, T]:
    """A masked copy of the axis for each window, and the windows' lengths."""
    old, later = x.shape[axis], [None] * (-1 - axis)
    counts = kf.arange(count, engine=call.engine)[:, None]
    first, end = counts * old // count, ((counts + 1) * old + (count - 1)) // count
    places = kf.arange(old, engine=call.engine)
    is_inside = ((places >= first) & (places < end))[..., *later]
    lengths = (end - first)[:, 0][..., *later]
    return kf.where(is_inside, kf.expand_dims(x, axis - 1), outside), lengths


def _adaptive_avg_pool(rank: int, call: Call, x: T, size: Ints) -> T:
    if factors := _factors(call.traced_shapes[0], size):
        return avg_pool(rank, call, x, factors)
    x = cast(x, call.wide)
    for axis, count in enumerate(size, -rank):
        windows, lengths = _adaptive_windows(call, x, axis, count, 0)
        x = kf.sum(windows, axis) / cast(lengths, call.wide)
    return x


def _adaptive_max_pool(rank: int, call: Call, x: T, size: Ints) -> T:
    if factors := _factors(call.traced_shapes[0], size):
        return max_pool(rank, call, x, factors)
    check_floats(x)
    if 1 in call.wanted:
        raise UnsupportedError("it gives positions, in windows of several sizes")
    for axis, count in enumerate(size, -rank):
        x = kf.max(_adaptive_windows(call, x, axis, count, -math.inf)[0], axis)
    return x, None


def _ratio(call: Call, a: T, b: T) -> T:
    """Of two sizes, with 1 for a `b` of 0."""
    if isinstance(a, int) and isinstance(b, int):
        return a / max(b, 1)
    a, b = (kf.full((), n, dtype=call.wide, engine=call.engine) for n in (a, b))
    return a / kf.maximum(b, 1)


def _axes(call: Call, x: T, size: Ints, scales: Sequence[T]) -> list[tuple[int, T, T, T]]:
    """Each that changes, with its extents before and after, and the step between its sources.

    The last goes first, when it has the fewest to gather.
    """
    found = []
    for i, new in enumerate(size):
        axis, scale = i - len(size), scales[i] if i < len(scales) else None
        old = call.traced_shapes[0][axis]
        if not (isinstance(old, int) and isinstance(new, int)):
            prefer_pytorch("it needs sizes that do not vary")
            old = x.shape[axis]
        elif old == new:
            continue
        found.append((axis, old, new, 1 / scale if scale else _ratio(call, old, new)))
    return found[::-1]


def _upsample(rank: int, call: Call, x: T, size: Ints, *scales: float | None) -> T:
    if counts := _factors(size, call.traced_shapes[0][-rank:], scales):
        return spread_over(x, counts)
    if len(scales) == rank and all(each and each == int(each) for each in scales):
        return spread_over(x, [int(each or 1) for each in scales])
    check_floats(x)
    for axis, old, new, step in _axes(call, x, size, scales):
        places = kf.astype(kf.arange(new, dtype=call.wide, engine=call.engine) * step, kf.int64)
        x = kf.take(x, kf.minimum(places, old - 1), axis)
    return x


def _upsample_backward(
    rank: int, call: Call, grad: T, size: Ints, input_size: Ints, *scales: float | None
) -> T:
    counts = _factors(fixed(size), fixed(input_size[-rank:]), scales)
    if not counts:
        raise UnsupportedError("a scale is not whole")
    return avg_pool(rank, call, grad, counts, divisor_override=1)


@rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", checks_indices=True)
def interpolate(call: Call, x: T, size: Ints, align_corners: bool, *scales: float | None) -> T:
    """Linearly, along one axis at a time."""
    check_floats(x)
    if call.order is not None:
        prefer_pytorch("in channels_last, its own kernel is quicker")
    x = cast(x, call.wide)
    for axis, old, new, step in _axes(call, x, size, scales):
        counts = kf.arange(new, dtype=call.wide, engine=call.engine)
        if align_corners:
            places = counts * _ratio(call, old - 1, new - 1)
        else:
            places = kf.maximum((counts + 0.5) * step - 0.5, 0)
        before = kf.minimum(kf.astype(places, kf.int64), old - 1)
        share = kf.reshape(kf.minimum(places - before, 1), [new] + [1] * (-1 - axis))
        after = kf.minimum(before + 1, old - 1)
        x = kf.take(x, before, axis) * (1 - share) + kf.take(x, after, axis) * share
    return x


def _by_size_or_scale(resize: Callable[..., T], call: Call, x: T, size: T, *rest: T) -> T:
    """The form that an export has. Its last argument is the scales, if there is no size."""
    *options, scales = rest
    if size is None:
        size = []
        for axis, scale in enumerate(scales, -len(scales)):
            old, (above, below) = call.traced_shapes[0][axis], float(scale).as_integer_ratio()
            if not isinstance(old, int) and below > 1 << 20:
                raise UnsupportedError("it scales a size that varies by a number that is rounded")
            size.append(
                int(old * scale) if isinstance(old, int) else x.shape[axis] * above // below
            )
    return resize(call, x, size, *options, *(scales or ()))


rule("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec", is_for_export=True)(
    functools.partial(_by_size_or_scale, interpolate)
)
for _rank in (1, 2, 3):
    _nearest = functools.partial(_upsample, _rank)
    rule(f"upsample_nearest{_rank}d")(_nearest)
    rule(f"upsample_nearest{_rank}d.vec", is_for_export=True)(
        functools.partial(_by_size_or_scale, _nearest)
    )
    rule(f"upsample_nearest{_rank}d_backward")(functools.partial(_upsample_backward, _rank))
for _rank in (2, 3):
    rule(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_avg_pool, _rank))
    rule(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max_pool, _rank))
