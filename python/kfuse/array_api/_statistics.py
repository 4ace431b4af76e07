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
from kfuse.array_api._fallback import mirror
from kfuse.array_api._shapes import along, concat, diagonal
from kfuse.array_api._ufuncs import where

WIDENED = {"b": np.dtype(np.int64), "i": np.dtype(np.int64), "u": np.dtype(np.uint64)}


def _accumulated(op: Any, x: Array, axis: Any, dtype: Any, **keywords: Any) -> Array:
    x = array_from(x, dtype)
    wanted = WIDENED.get(x.dtype.kind, x.dtype) if dtype is None else x.dtype
    return cast(_apply(op, x, axis, **keywords), wanted)


@mirror
def sum(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return _accumulated(_core.sum, x, axis, dtype, keepdims=bool(keepdims))


@mirror
def prod(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = real_only(array_from(x, dtype))
    return _accumulated(_core.prod, x, axis, dtype, keepdims=bool(keepdims))


def _plain(name: str, prepare: Any) -> Any:
    op = getattr(_core, name)

    def reduce(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
        return _apply(op, prepare(x), axis, keepdims=bool(keepdims))

    reduce.__name__ = reduce.__qualname__ = name
    return mirror(reduce)


max, min, argmax, argmin = (_plain(name, real_only) for name in ("max", "min", "argmax", "argmin"))
any, all = (_plain(name, array_from) for name in ("any", "all"))
mirror(max.__wrapped__, "amax")
mirror(min.__wrapped__, "amin")


@mirror
def mean(x: Array, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    result = _apply(_core.mean, inexact(array_from(x, dtype)), axis, keepdims=bool(keepdims))
    return result if dtype is None else cast(result, dtype)


@mirror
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
    x = inexact(array_from(x, dtype))
    options = {"correction": float(ddof or correction), "keepdims": bool(keepdims)}
    if x.dtype.kind == "c":
        return _apply(_core.var, x.real, axis, **options) + _apply(
            _core.var, x.imag, axis, **options
        )
    return _apply(_core.var, x, axis, **options)


@mirror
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
    return _apply(_core.sqrt, var(x, axis, dtype, ddof=ddof or correction, keepdims=keepdims))


@mirror
def count_nonzero(x: Array, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(array_from(x, np.bool_), axis, keepdims=keepdims)


@mirror
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@mirror
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def _without_nans(x: Array, instead: float) -> Array:
    x = real_only(x)
    return where(x == x, x, instead) if x.dtype.kind == "f" else x


@mirror
def nansum(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return sum(_without_nans(a, 0), axis, dtype, keepdims=keepdims)


@mirror
def nanmean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = inexact(array_from(a, dtype))
    total = nansum(x, axis, keepdims=keepdims)
    return cast(total / sum(x == x, axis, keepdims=keepdims), x.dtype)


def _skipping(name: str, reduce: Any, worst: float) -> Any:
    def extreme(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        x = real_only(a)
        best = reduce(_without_nans(x, worst), axis, keepdims=keepdims)
        if x.dtype.kind != "f":
            return best
        return where(any(x == x, axis, keepdims=keepdims), best, math.nan)

    extreme.__name__ = extreme.__qualname__ = name
    return mirror(extreme)


nanmax, nanmin = _skipping("nanmax", max, -math.inf), _skipping("nanmin", min, math.inf)


def _scan(op: Any, x: Array, axis: int | None, dtype: Any, initial: int | None) -> Array:
    result = _accumulated(op, x, axis, dtype)
    if initial is None:
        return result
    (place,) = normalize_axis_tuple(axis or 0, result.ndim)
    shape = (*result.shape[:place], 1, *result.shape[place + 1 :])
    return concat([full(shape, initial, result.dtype, device=result.device), result], place)


@mirror
def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _scan(_core.cumulative_sum, x, axis, dtype, 0 if include_initial else None)


@mirror
def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    x = real_only(array_from(x, dtype))
    return _scan(_core.cumulative_prod, x, axis, dtype, 1 if include_initial else None)


@mirror
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return cumulative_sum(array_from(a)._reshape(-1) if axis is None else a, axis=axis, dtype=dtype)


@mirror
def cumprod(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return cumulative_prod(
        array_from(a)._reshape(-1) if axis is None else a, axis=axis, dtype=dtype
    )


@mirror
def diff(x: Array, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 1:
        raise UnsupportedError
    x = array_from(x)
    axis = normalize_axis_index(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = operands(*(part for part in (prepend, x, append) if part is not None))
    if len(parts) > 1:
        x = concat([part if part.ndim else part._broadcast(edge) for part in parts], axis)
    for _ in range(builtins.min(n, builtins.max(x.shape[axis], 1))):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x
