"""Sorting, searching and sets. Where a shape depends on the values, the function is NumPy's."""

import functools
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import _apply
from kfuse.array_api._array import Array, UnsupportedError
from kfuse.array_api._convert import array_from, operands, promoted, real_only
from kfuse.array_api._external import external
from kfuse.array_api._fallback import in_numpy, mirror


def _ordered(op: Any, x: Array, axis: int | None, descending: bool) -> Array:
    x = real_only(x)
    if axis is None or x.ndim == 0:
        x, axis = x._reshape(-1), 0
    return _apply(op, x, axis=axis, descending=descending)


@mirror
def sort(
    x: Array,
    /,
    axis: int | None = -1,
    kind: Any = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """It is always stable."""
    return _ordered(_core.sort, x, axis, descending)


@mirror
def argsort(
    x: Array,
    /,
    axis: int | None = -1,
    kind: Any = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """It is always stable."""
    return _ordered(_core.argsort, x, axis, descending)


@mirror
def searchsorted(x1: Array, x2: Any, /, side: Any = "left", sorter: Array = None) -> Array:
    inputs = promoted(x1, x2) + ([] if sorter is None else [array_from(sorter)])

    def search(ordered: Any, values: Any, *order: Any) -> Any:
        return np.searchsorted(ordered, values, side, *order)

    return external("searchsorted", search, inputs, [(inputs[1].shape, np.int64)], can_fail=True)[0]


@mirror
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    inputs = operands(x1, x2)
    search = functools.partial(np.isin, invert=invert)
    return external("isin", search, inputs, [(inputs[0].shape, np.bool_)])[0]


def _numpys(name: str) -> Any:
    def unique(x: Array, /) -> Any:
        raise UnsupportedError

    unique.__name__ = unique.__qualname__ = name
    return mirror(unique)


unique_all, unique_counts, unique_inverse = map(
    _numpys, ("unique_all", "unique_counts", "unique_inverse")
)


@mirror
def unique_values(x: Array, /) -> Array:
    """In order. NumPy's no longer are, and other libraries rest on that."""
    return in_numpy("unique_values", np.unique, x, equal_nan=False)
