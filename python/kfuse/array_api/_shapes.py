"""Views, and the functions that only move elements.

NumPy works out a view of an array that is pending from a phantom, which has its strides and none
of its values.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kfuse import _core
from kfuse._core import _apply
from kfuse._core import _Shortcut as Shortcut
from kfuse.array_api._array import Array, UnsupportedError, ndarray
from kfuse.array_api._convert import array_from, copy_of, operands, promoted
from kfuse.array_api._standing import OURS, Function, When, mirror, stand_for

# fmt: off
# These make views of their first argument, or only ask what it is like.
VIEWS = (
    "array_split", "broadcast_to", "diagonal", "dsplit", "expand_dims", "flip", "fliplr", "flipud",
    "hsplit", "iscomplexobj", "isfortran", "isrealobj", "isscalar",
    "lib.stride_tricks.sliding_window_view", "linalg.diagonal", "linalg.matrix_transpose",
    "matrix_transpose", "moveaxis", "ndim", "real", "rollaxis", "rot90", "shape", "size", "split",
    "squeeze", "swapaxes", "transpose", "unstack", "vsplit",
)
# fmt: on
# Each part is a branch in the kernel.
MOST_JOINED = 16


def ask(question: Function, x: Array, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's own answer for the phantom."""
    return _core._view(lambda phantom: {0: question(phantom, *args, **kwargs)}, x)[0]


def viewing(theirs: Function) -> Function:
    def record(x: Array = None, /, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if type(x) is not ndarray or any(
            isinstance(k, type) and issubclass(k, ndarray) for k in given
        ):
            return NotImplemented
        # NumPy would hand the call back, with the phantom in it.
        others = [np.asarray(each) if type(each) is ndarray else each for each in args]
        named = {k: np.asarray(v) if type(v) is ndarray else v for k, v in kwargs.items()}
        return _core._view(theirs, x, *others, **named)

    return record


for _path in VIEWS:
    _theirs = operator.attrgetter(_path)(np)
    OURS[_theirs] = stand_for(
        _theirs, _path, viewing(_theirs), when=When.pending, reads=1, tally=""
    )

broadcast_to, diagonal, moveaxis = OURS[np.broadcast_to], OURS[np.diagonal], OURS[np.moveaxis]


def view(*names: str, **options: Any) -> Function:
    return mirror(When.pending, *names, lays_out=False, tally="", **options)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """An index that applies `key` to an axis, which is not negative."""
    return (*[slice(None)] * axis, key, ...)


def as_tuple(numbers: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, numbers if np.iterable(numbers) else [numbers]))


@view()
def reshape(x: Array, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    if type(x) is not ndarray or order not in ("C", "F", None):
        raise UnsupportedError
    extents = as_tuple(shape)
    if not copy:
        try:
            return _core._view(np.ndarray.reshape, x, extents, order=order, copy=False)
        except ValueError:
            if copy is False:
                raise
    dense = copy_of(x.T).T if order == "F" else copy_of(x)
    return _core._view(np.ndarray.reshape, dense, extents, order=order, copy=False)


@view(shortcut=Shortcut.ravel)
def ravel(a: Array, order: Any = "C") -> Array:
    x = array_from(a)
    if order == "K":
        x = x.transpose(_core._iteration_order(x))
    elif order == "F" or (order == "A" and x.flags.f_contiguous):
        x = x.T
    elif order not in ("C", "A", None):
        raise UnsupportedError
    return (x if x.flags.c_contiguous else copy_of(x)).reshape(-1)


@view()
def imag(x: Array, /) -> Array:
    return x.imag


@view(reads=64)
def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    given = operands(*arrays)
    shape = np.broadcast_shapes(*(x.shape for x in given))
    like = np.broadcast_to(False, shape)
    return tuple(
        _core._view(lambda phantom: np.broadcast_arrays(phantom, like)[0], x) for x in given
    )


def _at_least(theirs: Function) -> Any:
    def at_least(*arrays: Array) -> Any:
        results = tuple(_core._view(theirs, x) for x in operands(*arrays))
        return results[0] if len(results) == 1 else results

    return view(theirs.__name__, reads=64)(at_least)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (np.atleast_1d, np.atleast_2d, np.atleast_3d))


@view()
def diag(v: Array, k: int = 0) -> Array:
    v = array_from(v)
    if v.ndim == 1 and _core._is_remote(v) and v.size > 0:
        places = np.arange(v.size + abs(k))
        columns = pad(v, (max(k, 0), max(-k, 0)))
        return _apply(_core.where, array_from(places[:, None] + k == places), columns, False)
    if v.ndim != 2:
        raise UnsupportedError
    return diagonal(v, k)


def _sharing(theirs: Function) -> Any:
    def shares(a: Array, b: Array, /) -> bool:
        if not (type(a) is type(b) is ndarray and _core._have_one_storage(a, b)):
            return False  # One of them is pending, and so nothing else has its memory.
        return bool(ask(lambda first: ask(theirs, b, first), a))

    return view(theirs.__name__, reads=2)(shares)


shares_memory, may_share_memory = map(_sharing, (np.shares_memory, np.may_share_memory))


@mirror(When.pending, "concatenate")
def concat(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    if type(arrays) not in (list, tuple, ndarray) or len(arrays) == 0:
        raise UnsupportedError
    if len(arrays) > MOST_JOINED and not any(map(_core._is_remote, arrays)):
        raise UnsupportedError
    parts = promoted(*operands(*arrays))
    return _apply(
        _core.concat, [x.reshape(-1) for x in parts] if axis is None else parts, axis or 0
    )


@mirror(When.pending)
def stack(arrays: Sequence[Array], /, axis: int = 0) -> Array:
    parts = operands(*arrays)
    if len({x.shape for x in parts}) != 1:
        raise ValueError("all input arrays must have the same shape")
    key = along(normalize_axis_index(axis, parts[0].ndim + 1), None)
    return concat([x[key] for x in parts], axis)


@mirror(When.pending)
def vstack(tup: Sequence[Array]) -> Array:
    return concat([atleast_2d(x) for x in operands(*tup)])


@mirror(When.pending)
def hstack(tup: Sequence[Array]) -> Array:
    parts = [atleast_1d(x) for x in operands(*tup)]
    return concat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@mirror(When.pending)
def column_stack(tup: Sequence[Array]) -> Array:
    return concat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in operands(*tup)], 1)


@mirror()
def roll(x: Array, /, shift: Any, axis: Any = None) -> Array:
    x, shifts = array_from(x), as_tuple(shift)
    if axis is None:
        return roll(x.reshape(-1), sum(shifts), 0).reshape(x.shape)
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    return _apply(_core.roll, x, shifts, axes * len(shifts) if len(axes) == 1 else axes)


@mirror(When.pending)
def repeat(x: Array, repeats: Any, /, axis: int | None = None) -> Array:
    if np.ndim(repeats) > 0:
        raise UnsupportedError
    return _apply(_core.repeat, array_from(x), operator.index(repeats), axis)


@mirror(When.pending)
def tile(x: Array, repetitions: Any, /) -> Array:
    x, counts = array_from(x), as_tuple(repetitions)
    if x.ndim == 0 and not counts:
        raise UnsupportedError
    return _apply(_core.tile, x, counts)


@mirror()
def pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    x, widths = array_from(array), np.asarray(pad_width)
    value = options.pop("constant_values", 0) if mode == "constant" else 0
    if widths.dtype.kind != "i" or x.size == 0 or x.ndim == 0 or np.ndim(value) > 0 or options:
        raise UnsupportedError
    widths = np.broadcast_to(widths, (x.ndim, 2))
    copies = mode in ("edge", "reflect", "symmetric", "wrap")
    if mode != "constant" and not (copies and (x.shape > widths.T).all()):
        raise UnsupportedError
    edge = np.pad(np.zeros(0, x.dtype), (1, 0), constant_values=value).item()
    return _apply(_core.pad, x, widths, mode, constant_values=edge)


@mirror(When.remote, reads=0, writes_first=True)
def fill_diagonal(a: Array, val: Any) -> None:
    if type(a) is not ndarray or a.ndim != 2 or np.ndim(val) > 0:
        raise UnsupportedError
    _core._view(lambda phantom: np.einsum("ii->i", phantom), a[: a.shape[1], : len(a)])[...] = val


@mirror(When.pending, reads=0, writes_first=True)
def copyto(dst: Array, src: Any) -> None:
    if type(dst) is not ndarray:
        raise UnsupportedError
    weak = type(src) in (bool, int, float, complex)
    given = np.result_type(dst.dtype, src) if weak else array_from(src).dtype
    if not np.can_cast(given, dst.dtype, "same_kind"):
        raise UnsupportedError
    dst[...] = src
