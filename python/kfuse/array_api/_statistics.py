"""Reductions and scans."""

import builtins
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kfuse import _core
from kfuse._core import _apply
from kfuse.array_api._array import Array, UnsupportedError
from kfuse.array_api._convert import array_from, cast, inexact, operands, real_only
from kfuse.array_api._creation import full
from kfuse.array_api._shapes import along, broadcast_to, concat, diagonal
from kfuse.array_api._standing import When, mirror
from kfuse.array_api._ufuncs import root, where

WIDENED = {"b": np.dtype(np.int64), "i": np.dtype(np.int64), "u": np.dtype(np.uint64)}


def _summable(x: Array, dtype: Any) -> Array:
    """NumPy rounds a running float16 at each step, which changes far more than the last bits."""
    x = array_from(x, dtype)
    if x.dtype == np.float16 and not _core._is_remote(x):
        raise UnsupportedError
    return x


def _accumulated(op: Any, x: Array, axis: Any, dtype: Any, **keywords: Any) -> Array:
    x = _summable(x, dtype)
    wanted = WIDENED.get(x.dtype.kind, x.dtype) if dtype is None else x.dtype
    return cast(_apply(op, x, axis, **keywords), wanted)


def _of_selection(x: Array, axis: Any, keepdims: bool) -> Any:
    """The values and the mask of `x[mask]`, if it is pending and is all to be reduced."""
    return _core._selected(x) if axis is None and not keepdims else None


@mirror()
def sum(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    if parts := _of_selection(x, axis, keepdims):
        x = where(parts[1], parts[0], False)
    return _accumulated(_core.sum, x, axis, dtype, keepdims=bool(keepdims))


@mirror()
def prod(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = real_only(array_from(x, dtype))
    return _accumulated(_core.prod, x, axis, dtype, keepdims=bool(keepdims))


def _plain(when: When, name: str, *others: str) -> Any:
    op, is_logical = getattr(_core, name), name in ("any", "all")

    def reduce(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
        x = array_from(x) if is_logical else real_only(x)
        finds = name.startswith("arg")
        if finds and x.ndim == 1 and _core._is_in_memory(x):
            raise UnsupportedError  # NumPy's is quicker.
        parts = None if finds else _of_selection(x, axis, keepdims)
        if not parts:
            return _apply(op, x, axis, keepdims=bool(keepdims))
        idle = name == "all" if is_logical else _limits(x.dtype)[name == "min"]
        result = _apply(op, where(parts[1], parts[0], idle))
        # NumPy raises if nothing is selected.
        if not is_logical and (_core._is_capturing() or result == idle):
            raise UnsupportedError
        return result

    return mirror(when, name, *others)(reduce)


def _limits(dtype: Any) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


max, min = _plain(When.reduction, "max", "amax"), _plain(When.reduction, "min", "amin")
argmax, argmin = _plain(When.reduction, "argmax"), _plain(When.reduction, "argmin")
# On what is in memory, NumPy stops at the first element that decides.
any, all = _plain(When.pending, "any"), _plain(When.pending, "all")


def _averaged(x: Array, dtype: Any) -> Array:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise UnsupportedError
    return inexact(_summable(x, dtype))


@mirror()
def mean(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    parts = _of_selection(x, axis, keepdims)
    if not parts or dtype is not None:
        return _apply(_core.mean, _averaged(x, dtype), axis, keepdims=bool(keepdims))

    def average(values: _core.Tensor, mask: _core.Tensor) -> _core.Tensor:
        count = _core.astype(_core.sum(mask), values.dtype)
        return _core.sum(_core.where(mask, values, 0)) / count

    result = _apply(average, _averaged(parts[0], None), parts[1])
    # NumPy warns if nothing is selected.
    if not _core._is_remote(result) and result != result:
        raise UnsupportedError
    return result


@mirror()
def var(
    x: Array,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Array:
    if ddof and correction:
        raise UnsupportedError
    x = _averaged(x, dtype)
    options = {"correction": float(ddof or correction), "keepdims": bool(keepdims)}
    if x.dtype.kind == "c":
        return _apply(_core.var, x.real, axis, **options) + _apply(
            _core.var, x.imag, axis, **options
        )
    return _apply(_core.var, x, axis, **options)


@mirror()
def std(
    x: Array,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Array:
    if ddof and correction:
        raise UnsupportedError
    return root(var(array_from(x), axis, dtype, ddof=ddof or correction, keepdims=keepdims))


@mirror(When.pending)
def count_nonzero(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(array_from(x, np.bool_), axis, keepdims=keepdims)


@mirror(When.reduction)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    a = array_from(a)
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@mirror(When.remote)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def _without_nans(x: Array, instead: float) -> Array:
    x = real_only(x)
    return where(x == x, x, instead) if x.dtype.kind == "f" else x


@mirror()
def nansum(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return sum(_without_nans(a, 0), axis, dtype, keepdims=keepdims)


@mirror()
def nanmean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = _averaged(a, dtype)
    total = nansum(x, axis, keepdims=keepdims)
    return cast(total / sum(x == x, axis, keepdims=keepdims), x.dtype)


def _skipping(name: str, reduce: Any, worst: float) -> Any:
    def extreme(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        x = real_only(a)
        best = reduce(_without_nans(x, worst), axis, keepdims=keepdims)
        if x.dtype.kind != "f":
            return best
        result = where(any(x == x, axis, keepdims=keepdims), best, math.nan)
        return result if result.ndim > 0 else result[()]

    return mirror(When.pending, name)(extreme)


nanmax, nanmin = _skipping("nanmax", max, -math.inf), _skipping("nanmin", min, math.inf)


def _scan(op: Any, x: Array, axis: int | None, dtype: Any, initial: int | None) -> Array:
    result = _accumulated(op, x, axis, dtype)
    if initial is None:
        return result
    (place,) = normalize_axis_tuple(axis or 0, result.ndim)
    shape = (*result.shape[:place], 1, *result.shape[place + 1 :])
    return concat([full(shape, initial, result.dtype, device=result.device), result], place)


@mirror()
def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _scan(_core.cumulative_sum, x, axis, dtype, 0 if include_initial else None)


@mirror()
def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    x = real_only(array_from(x, dtype))
    return _scan(_core.cumulative_prod, x, axis, dtype, 1 if include_initial else None)


@mirror()
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    x = array_from(a)
    return cumulative_sum(x.reshape(-1) if axis is None else x, axis=axis, dtype=dtype)


@mirror()
def cumprod(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    x = array_from(a)
    return cumulative_prod(x.reshape(-1) if axis is None else x, axis=axis, dtype=dtype)


@mirror(When.huge, lays_out=False)
def diff(x: Array, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 1:
        raise UnsupportedError
    x = array_from(x)
    axis = normalize_axis_index(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = operands(*(part for part in (prepend, x, append) if part is not None))
    if len(parts) > 1:
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(builtins.min(n, builtins.max(x.shape[axis], 1))):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x
