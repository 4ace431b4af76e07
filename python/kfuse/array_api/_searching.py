"""Sorting, searching and sets. On the CPU they are NumPy's, unless they are part of a capture."""

import functools
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import _apply
from kfuse.array_api._array import Array, UnsupportedError
from kfuse.array_api._convert import array_from, operands, promoted, real_only
from kfuse.array_api._external import external
from kfuse.array_api._standing import When, borrowed, mirror


def _ordering(name: str) -> Any:
    def record(
        x: Array, /, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
    ) -> Array:
        x = real_only(x)
        if order is not None or x.ndim == 0:
            raise UnsupportedError
        return _apply(getattr(_core, name), x.reshape(-1) if axis is None else x, axis=axis or 0)

    ascending = mirror(When.remote, name)(record)

    def either_way(
        a: Array,
        axis: Any = -1,
        kind: Any = None,
        order: Any = None,
        *,
        stable: bool | None = None,
        descending: bool = False,
    ) -> Array:
        if not descending:
            return (
                ascending(a, axis, kind, order)
                if stable is None
                else ascending(a, axis, kind, order, stable=stable)
            )
        # Equal elements keep their order.
        flip, place = borrowed("flip"), axis or 0
        x = borrowed("ravel")(a) if axis is None else a
        result = flip(ascending(flip(x, place), place, order=order, stable=True), place)
        return result.shape[place] - 1 - result if name == "argsort" else result.copy()

    either_way.__name__ = either_way.__qualname__ = name
    either_way.__module__, either_way.__doc__ = "kfuse.array_api", ascending.__doc__
    return either_way


sort, argsort = _ordering("sort"), _ordering("argsort")


@mirror(When.remote, reads=2)
def searchsorted(x1: Array, x2: Any, /, side: Any = "left", sorter: Array = None) -> Array:
    inputs = promoted(x1, x2) + ([] if sorter is None else [array_from(sorter)])

    def search(ordered: Any, values: Any, *order: Any) -> Any:
        return np.searchsorted(ordered, values, side, *order)

    return external("searchsorted", search, inputs, [(inputs[1].shape, np.int64)])[0]


@mirror(When.remote, reads=2)
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    inputs = operands(x1, x2)
    search = functools.partial(np.isin, invert=invert)
    return external("isin", search, inputs, [(inputs[0].shape, np.bool_)])[0]


def unique_values(x: Array, /) -> Array:
    """In order. NumPy leaves the order open, and other libraries rest on this one."""
    return borrowed("unique")(x, equal_nan=False)
