"""Indexing by arrays of integers, and by masks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kfuse import _core
from kfuse._core import _apply
from kfuse.array_api._array import MOST_AXES, Array, UnsupportedError, ndarray
from kfuse.array_api._convert import array_from, cast, operands, values_from
from kfuse.array_api._shapes import broadcast_to
from kfuse.array_api._standing import When, borrowed, mirror


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or type(item) is slice


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _to_index(item: Any) -> Array:
    try:
        index = values_from(item)
        if index.size == 0 and isinstance(item, list | tuple):
            index = cast(index, np.int64)
    except UnsupportedError:
        index = None
    if index is None or index.dtype.kind not in "biu":
        raise IndexError(
            "an index is made of integers, slices, None, ... and arrays of integers or bools"
        )
    return index


def _moved(x: Array, axes: Sequence[int], position: int) -> Array:
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return x.transpose([*others[:position], *axes, *others[position:]])


def checked(index: Array, extent: int) -> Array:
    """One that is remote is checked by the kernel that uses it."""
    if index.size > 0 and (extent == 0 or not _core._is_remote(index)):
        for end in _core._in_numpy(lambda x: (x.min(), x.max()), (index,), {}, 1):
            if not -extent <= int(end) < extent:
                raise IndexError(f"index {end} is out of bounds for an axis with size {extent}")
    return index


class Picking:
    """A key, as a basic view and then arrays that pick along some of its axes."""

    def __init__(self, x: Array, key: Any) -> None:
        given = key if isinstance(key, tuple) else (key,)
        items = [i if _is_basic(i) or _is_integer(i) else _to_index(i) for i in given]
        places = [place for place, item in enumerate(items) if not _is_basic(item)]
        # If not, what they pick comes first in the result.
        self.are_adjacent = not places or places[-1] - places[0] == len(places) - 1
        self.arrays = [item for item in items if type(item) is ndarray]
        skipped = x.ndim - sum(map(self._axes_named, items))
        basic: list[Any] = []
        self.axes: list[int] = []
        axis = 0
        for item in items:
            if type(item) is ndarray:
                count = self._axes_named(item)
                basic += [slice(None)] * count or [None]  # A lone bool picks from a new axis.
                self.axes += range(axis, axis + max(count, 1))
                axis += max(count, 1)
            else:
                basic.append(item)
                axis += skipped if item is ... else not _is_integer(item)
        self.view = x[tuple(basic)] if any(i is ... for i in basic) else x[(*basic, ...)]
        extents = iter([self.view.shape[axis] for axis in self.axes])
        for index in self.arrays:
            found = tuple(next(extents) for _ in range(max(self._axes_named(index), 1)))
            is_mask = index.dtype.kind == "b" and index.ndim > 0
            if is_mask and any(n not in (m, 0) for n, m in zip(index.shape, found, strict=True)):
                raise IndexError(f"a mask of shape {index.shape} does not fit axes of {found}")

    @staticmethod
    def _axes_named(item: Any) -> int:
        if type(item) is ndarray:
            return item.ndim if item.dtype.kind == "b" else 1
        return 0 if item is None or item is ... else 1

    @property
    def is_one_mask(self) -> bool:
        return len(self.arrays) == 1 and self.arrays[0].dtype.kind == "b"

    @property
    def position(self) -> int:
        """Of the picked axes in the result."""
        return self.axes[0] if self.are_adjacent else 0

    def flattened(self, position: int) -> tuple[Array, Array, Array]:
        """The view with its picked axes side by side, the same with them as one, and indices."""
        moved = _moved(self.view, self.axes, position)
        extents = [self.view.shape[axis] for axis in self.axes]
        shape = moved.shape
        flat = moved.reshape(
            (*shape[:position], math.prod(extents), *shape[position + len(extents) :])
        )
        nonzero = borrowed("nonzero")
        if self.is_one_mask:
            return moved, flat, nonzero(self.arrays[0].reshape(-1))[0]
        indices = [
            index
            for each in self.arrays
            for index in (
                nonzero(each[None] if each.ndim == 0 else each)
                if each.dtype.kind == "b"
                else [each]
            )
        ]
        if len(indices) == 1:
            return moved, flat, checked(indices[0], extents[0])
        try:
            picked = np.broadcast_shapes(*(index.shape for index in indices))
        except ValueError as error:
            raise IndexError(f"the arrays of an index do not broadcast: {error}") from None
        if math.prod(picked) > 0:
            indices = list(map(checked, indices, extents))
        return moved, flat, _linear(indices, extents)


def _linear(indices: list[Array], extents: list[int]) -> Array:
    """One that is out of range on its own axis is so in the whole too."""
    total: Array = 0
    is_good: Array = True
    for given, extent in zip(indices, extents, strict=True):
        index = array_from(given, np.int64)
        is_good = is_good & (index >= -extent) & (index < extent)
        total = total * extent + index + (index < 0) * extent
    return array_from(borrowed("where")(is_good, total, math.prod(extents)))


def _take(x: Array, indices: Array, axis: int) -> Array:
    if x.ndim - 1 + indices.ndim > MOST_AXES:
        raise UnsupportedError
    return _apply(_core.take, x, indices, axis)


def get_picked(x: Array, key: Any) -> Array:
    if not _core._is_remote([x, key]):  # The key is one large array.
        is_plain = key.dtype.kind in "iu" and x.size and _core._are_plainly_ordered([x, key])
        return take(x, key, 0) if is_plain and x.ndim > 0 else NotImplemented
    picking = Picking(x, key)
    if not picking.arrays:
        return NotImplemented
    _, flat, indices = picking.flattened(0)
    try:
        picked = _take(flat, indices, 0)
    except UnsupportedError:
        return NotImplemented
    if picking.position == 0:
        return picked
    # As in NumPy, what is picked varies slowest in memory.
    return _moved(picked, range(indices.ndim), picking.position)


def _put(picking: Picking, values: Array, adds: bool) -> None:
    moved, flat, indices = picking.flattened(0)
    rest, at = flat.shape[1:], picking.position
    shape = (*rest[:at], *indices.shape, *rest[at:])
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0, ...]
    if values.ndim > 0:
        values = _moved(broadcast_to(values, shape), range(at, at + indices.ndim), 0)
    if flat.size == 0 or indices.size == 0:
        return
    result = _apply(_core.index_add if adds else _core.index_put, flat, indices, values, 0)
    moved[...] = result.reshape(moved.shape)


def set_picked(x: Array, key: Any, value: Any) -> None:
    if _core._is_scalar(x):  # A view of it would be a copy.
        whole = x[...]
        whole[key] = value
        x[...] = whole
        return
    picking, values = Picking(x, key), values_from(value, x.dtype)
    if not picking.arrays:
        raise IndexError(f"the index {key!r} does not fit shape {x.shape}")
    after = picking.view.ndim - 1 - picking.axes[-1]
    if picking.is_one_mask and values.ndim <= (after if picking.are_adjacent else 0):
        if picking.arrays[0].size > 0:
            mask = picking.arrays[0][(..., *[None] * after)]
            picking.view[...] = _apply(_core.where, mask, values, picking.view)
    else:
        _put(picking, values, False)


def add_at(x: Array, key: Any, value: Any) -> None:
    picking = Picking(x, key)
    if not picking.arrays:
        raise UnsupportedError
    _put(picking, values_from(value, x.dtype), True)


@mirror(reads=2, lays_out=False)
def take(x: Array, indices: Array, /, axis: int | None = None) -> Array:
    x = array_from(x)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    index = _to_index(indices)
    if index.dtype.kind == "b":
        raise UnsupportedError
    # A few elements of what is in memory are quicker picked at once.
    if not _core._is_remote([x, index]) and (x.size == 0 or index.size * 4 < x.shape[axis]):
        raise UnsupportedError
    return _take(x, checked(index, x.shape[axis]), axis)


@mirror(When.remote, reads=2)
def take_along_axis(x: Array, indices: Array, /, axis: int | None = -1) -> Array:
    x, index = operands(x, indices)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    return _apply(_core.take_along_axis, x, checked(index, x.shape[axis]), axis)
