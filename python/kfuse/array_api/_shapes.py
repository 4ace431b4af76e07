"""Views, and the functions that only move elements."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kfuse import _core
from kfuse._core import _apply
from kfuse.array_api._array import MOST_AXES, Array, UnsupportedError, ndarray
from kfuse.array_api._convert import array_from, cast, joined, operands, promoted
from kfuse.array_api._fallback import mirror


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """An index that applies `key` to an axis, which is not negative."""
    return (*[slice(None)] * axis, key, ...)


def as_tuple(numbers: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, numbers if np.iterable(numbers) else [numbers]))


def with_room(x: Array, more_axes: int) -> Array:
    x = array_from(x)
    if x.ndim + more_axes > MOST_AXES:
        raise UnsupportedError
    return x


@mirror
def reshape(x: Array, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    x, extents = array_from(x), as_tuple(shape)
    if order == "F":
        return reshape(x.T, extents[::-1], copy=copy).T
    if order not in ("C", None) or len(extents) > MOST_AXES:
        raise UnsupportedError
    result = x._reshape(extents)
    if copy is False and result._base_id != x._base_id and not x._is_scalar:
        raise ValueError(f"reshape: making shape {x.shape} into {extents} takes a copy")
    return result._copy() if copy else result


@mirror
def ravel(a: Array, order: Any = "C") -> Array:
    flat = reshape(a, -1, "C" if order == "K" else order)
    return flat if flat._strides == (1,) or flat.size < 2 else flat._copy()


@mirror
def permute_dims(x: Array, /, axes: Any = None) -> Array:
    x = array_from(x)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"permute_dims: axes {axes} must name each axis of shape {x.shape}")
    return x._permute(order)


@mirror
def moveaxis(x: Array, source: Any, destination: Any, /) -> Array:
    x = array_from(x)
    moved, places = (normalize_axis_tuple(each, x.ndim) for each in (source, destination))
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return x._permute(order)


@mirror
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    a = array_from(a)
    first, second = (normalize_axis_index(each, a.ndim) for each in (axis1, axis2))
    return a._permute([{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@mirror
def matrix_transpose(x: Array, /) -> Array:
    return swapaxes(x, -1, -2)


@mirror
def expand_dims(x: Array, /, axis: Any = 0) -> Array:
    count = len(as_tuple(axis))
    x = with_room(x, count)
    new = normalize_axis_tuple(axis, x.ndim + count)
    return x[(*(None if i in new else slice(None) for i in range(x.ndim + count)), ...)]


@mirror
def squeeze(x: Array, /, axis: Any = None) -> Array:
    x = array_from(x)
    ones = [i for i, extent in enumerate(x.shape) if extent == 1]
    gone = ones if axis is None else normalize_axis_tuple(axis, x.ndim)
    if not set(gone) <= set(ones):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have extent 1")
    return x._permute([i for i in range(x.ndim) if i not in gone])


@mirror
def flip(x: Array, /, axis: Any = None) -> Array:
    x = array_from(x)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[(*(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim)), ...)]


@mirror
def fliplr(m: Array) -> Array:
    return flip(m, 1)


@mirror
def flipud(m: Array) -> Array:
    return flip(m, 0)


@mirror
def broadcast_to(x: Array, /, shape: Any) -> Array:
    extents = as_tuple(shape)
    if len(extents) > MOST_AXES:
        raise UnsupportedError
    return array_from(x)._broadcast(extents)


@mirror
def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    given = operands(*arrays)
    shape = np.broadcast_shapes(*(x.shape for x in given))
    return tuple(x if x.shape == shape else x._broadcast(shape) for x in given)


def _at_least(rank: int) -> Any:
    def widen(x: Array) -> Array:
        if x.ndim >= rank:
            return x
        return x._reshape(
            (1, *x.shape, 1)[-3:] if rank == 3 and x.ndim else (1, 1, 1, *x.shape)[-rank:]
        )

    def at_least(*arrays: Array) -> Any:
        results = tuple(map(widen, operands(*arrays)))
        return results[0] if len(results) == 1 else results

    at_least.__name__ = at_least.__qualname__ = f"atleast_{rank}d"
    return mirror(at_least)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


@mirror
def concat(arrays: Sequence[Array], /, axis: int | None = 0, *, dtype: Any = None) -> Array:
    parts = promoted(*operands(*arrays))
    if not parts:
        raise UnsupportedError
    result = joined([x._reshape(-1) for x in parts] if axis is None else parts, axis or 0)
    return result if dtype is None else cast(result, dtype)


@mirror
def stack(arrays: Sequence[Array], /, axis: int = 0, *, dtype: Any = None) -> Array:
    parts = [with_room(x, 1) for x in operands(*arrays)]
    if len({x.shape for x in parts}) != 1:
        raise ValueError("stack: it takes one or more arrays of one shape")
    key = along(normalize_axis_index(axis, parts[0].ndim + 1), None)
    return concat([x[key] for x in parts], axis, dtype=dtype)


@mirror
def vstack(tup: Sequence[Array]) -> Array:
    return concat([atleast_2d(x) for x in tup])


@mirror
def hstack(tup: Sequence[Array]) -> Array:
    parts = [atleast_1d(x) for x in tup]
    return concat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@mirror
def column_stack(tup: Sequence[Array]) -> Array:
    return concat([x if x.ndim > 1 else x._reshape((x.size, 1)) for x in operands(*tup)], 1)


@mirror
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    moved = moveaxis(x, axis, 0)
    return tuple(moved[i] for i in range(len(moved)))


@mirror
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x = array_from(ary)
    axis = normalize_axis_index(axis, x.ndim)
    if np.iterable(indices_or_sections):
        cuts = [0, *as_tuple(indices_or_sections), x.shape[axis]]
    elif (count := int(indices_or_sections)) > 0:
        each, longer = divmod(x.shape[axis], count)
        cuts = [i * each + min(i, longer) for i in range(count + 1)]
    else:
        raise UnsupportedError
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


@mirror
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"split: axis {axis} does not make {indices_or_sections} equal parts")
    return parts


def _split_along(name: str, axis: int) -> None:
    def split_along(ary: Array, indices_or_sections: Any) -> list[Array]:
        x = array_from(ary)
        if x.ndim < max(2, axis + 1):
            raise UnsupportedError
        return split(x, indices_or_sections, axis)

    mirror(split_along, name)


for _axis, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    _split_along(_name, _axis)


@mirror
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    x = array_from(m)[...]
    first, second = normalize_axis_tuple(axes, x.ndim)
    for _ in range(k % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


@mirror
def roll(x: Array, /, shift: Any, axis: Any = None) -> Array:
    x, shifts = array_from(x), as_tuple(shift)
    if axis is None:
        return roll(x._reshape(-1), sum(shifts), 0)._reshape(x.shape)
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    return _apply(_core.roll, x, shifts, axes * len(shifts) if len(axes) == 1 else axes)


@mirror
def repeat(x: Array, repeats: Any, /, axis: int | None = None) -> Array:
    if np.ndim(repeats) > 0 and type(repeats) is ndarray and repeats.dtype == np.uint64:
        return repeat(x, cast(repeats, np.int64), axis)
    if np.ndim(repeats) > 0:
        raise UnsupportedError
    return _apply(_core.repeat, with_room(x, 1), operator.index(repeats), axis)


@mirror
def tile(x: Array, repetitions: Any, /) -> Array:
    counts = as_tuple(repetitions)
    if len(counts) >= MOST_AXES:
        raise UnsupportedError
    return _apply(_core.tile, with_room(x, 1), counts)


@mirror
def pad(array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    x, widths = array_from(array), np.asarray(pad_width)
    copies = mode in ("edge", "reflect", "symmetric", "wrap")
    if widths.dtype.kind != "i" or x.size == 0 or np.ndim(constant_values) > 0:
        raise UnsupportedError
    widths = np.broadcast_to(widths, (x.ndim, 2))
    if mode != "constant" and not (copies and (x.shape > widths.T).all()):
        raise UnsupportedError
    value = np.asarray(constant_values).astype(x.dtype).item()
    return _apply(_core.pad, x, widths, mode, constant_values=value)


@mirror
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    *batch, rows, columns = x.shape
    count = max(0, min(rows, columns, rows + offset, columns - offset))
    first = max(offset, -offset * columns)
    flat = x._reshape((*batch, rows * columns))
    return flat[..., first :: columns + 1][..., :count]._read_only()


@mirror
def diag(v: Array, k: int = 0) -> Array:
    x = array_from(v)
    if x.ndim != 2:
        raise UnsupportedError
    return diagonal(x, k)


@mirror
def fill_diagonal(a: Array, val: Any) -> None:
    if type(a) is not ndarray or a.ndim != 2 or np.ndim(val) > 0 or not a.flags.c_contiguous:
        raise UnsupportedError
    a._reshape(-1)[:: a.shape[1] + 1][: min(a.shape)] = val


@mirror
def copyto(dst: Array, src: Any) -> None:
    if type(dst) is not ndarray:
        raise UnsupportedError
    dst._take_result(promoted(dst[..., None][..., :0], src)[1])


def _sharing(name: str) -> Any:
    """A copy lies on its source's memory until one of them is written."""

    def shares(a: Array, b: Array, /) -> bool:
        if type(a) is type(b) is ndarray and a._base_id != b._base_id:
            return False
        raise UnsupportedError

    shares.__name__ = shares.__qualname__ = name
    return mirror(shares)


shares_memory, may_share_memory = map(_sharing, ("shares_memory", "may_share_memory"))


def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    sizes = as_tuple(window_shape)
    x = with_room(x, len(sizes))
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if math.prod(sizes) == 0:
        raise UnsupportedError
    for size, each in zip(sizes, axes, strict=True):
        x = _apply(_core.sliding_window, x, size, each)
    return x._read_only()


mirror(sliding_window_view, "lib.stride_tricks.sliding_window_view")
