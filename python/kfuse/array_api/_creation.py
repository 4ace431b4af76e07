"""New arrays, and dtypes."""

import functools
import operator
from typing import Any

import numpy as np

from kfuse import _arrays, _core
from kfuse._arrays import making_on
from kfuse._core import Tensor, _apply
from kfuse._core import _Shortcut as Shortcut
from kfuse.array_api._array import Array, UnsupportedError, engine, ndarray
from kfuse.array_api._convert import (
    array_from,
    cast,
    copy_of,
    device_of,
    engine_dtype,
    in_order,
    memory_order,
    moved,
    operands,
    values_from,
)
from kfuse.array_api._shapes import as_tuple, ask, broadcast_arrays, broadcast_to
from kfuse.array_api._standing import Function, When, mirror

DLPACK_CPU = 1
creator = functools.partial(mirror, lays_out=False, creates=True, tally="")


def _layout(x: Array, order: Any) -> list[int]:
    """The order of memory that a copy has."""
    axes = list(range(x.ndim))
    if order not in ("K", "A", "C", "F", None):
        raise UnsupportedError
    flags = x.flags
    if order == "C" or (order != "F" and flags.c_contiguous):
        return axes
    if order == "F" or flags.f_contiguous:
        return axes[::-1]
    if order == "A" and not _core._is_remote(x):
        raise UnsupportedError  # NumPy's functions differ on it.
    return memory_order(x)


def _converted(obj: Any, dtype: Any, order: Any, copy: bool | None) -> Array:
    if type(obj) in (list, tuple):
        if not _core._is_remote(obj) or copy is False:
            raise UnsupportedError
        x, copy = values_from(obj, dtype), None
    elif type(obj) is ndarray:
        x = obj
    elif isinstance(obj, Tensor) or (not isinstance(obj, np.ndarray) and _is_on_a_gpu(obj)):
        x = from_dlpack(obj, copy=copy is not False)
        copy = None if copy else copy
    else:
        raise UnsupportedError
    fits = (dtype is None or x.dtype == dtype) and (
        order in (None, "K", "A") or (order in ("C", "F") and x.flags[order])
    )
    if fits and not copy:
        return x[...] if _core._is_scalar(x) else x
    if copy is False or (x.ndim == 0 and not _core._is_remote(x)):
        raise UnsupportedError
    wanted = x.dtype if dtype is None else np.dtype(dtype)
    made = in_order(
        x, _layout(x, order), lambda y: copy_of(y) if y.dtype == wanted else cast(y, wanted)
    )
    _core._set_scalar(made, False)
    return made


def _is_on_a_gpu(obj: Any) -> bool:
    return hasattr(obj, "__dlpack_device__") and obj.__dlpack_device__()[0] != DLPACK_CPU


def converter(*names: str, shortcut: Shortcut = Shortcut.none) -> Function:
    return creator(When.pending, *names, shortcut=shortcut)


@converter("asarray", "asanyarray", shortcut=Shortcut.asarray)
def asarray(obj: Any, /, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return _converted(obj, dtype, order, copy)


@converter(shortcut=Shortcut.array)
def array(
    obj: Any, /, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Array:
    x = _converted(obj, dtype, order, copy)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@converter()
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    x = _converted(a, dtype, "C", None)
    return x if x.ndim > 0 else x[None]


@converter(shortcut=Shortcut.copy)
def copy(a: Array, order: Any = "K") -> Array:
    return _converted(a, None, order, True)


@mirror(When.huge, lays_out=False)
def astype(x: Array, dtype: Any, /, *, copy: bool = True) -> Array:
    return as_type(x, dtype, copy=copy)


def as_type(
    x: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Array:
    if type(x) is not ndarray or not np.can_cast(x.dtype, dtype, casting):
        raise UnsupportedError
    made = _converted(x, np.dtype(dtype), order, bool(copy) or None)
    _core._set_scalar(made, _core._is_scalar(x))
    return made


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array on the memory of any that speaks DLPack."""
    if type(x) is ndarray:
        made = x[...]
    elif isinstance(x, Tensor) or _is_on_a_gpu(x):
        tensor: Any = _arrays.from_dlpack(x, copy=copy, engine=engine)
        if tensor.device == "cpu" and not copy:
            made = _core._adopt(np.from_dlpack(tensor))
        else:
            made, copy = _core._from_tensor(tensor, not copy), None
    else:
        made = _core._adopt(np.from_dlpack(x))
    if device is None or made.device == device:
        return made.copy("K") if copy else made
    if copy is False:
        raise BufferError(f"from_dlpack: moving from {made.device} to {device} takes a copy")
    return moved(made, device)


def _filled(shape: Any, value: Any, dtype: Any, order: Any, device: Any) -> Array:
    extents = as_tuple(shape)
    if order not in ("C", None):
        raise UnsupportedError
    if np.ndim(value) > 0 or _core._is_remote(value):
        return moved(copy_of(broadcast_to(array_from(value, dtype), extents)), device)
    one = np.full((), value, dtype)
    with making_on(engine, device):
        return _core._from_tensor(engine._full(extents, one.item(), engine_dtype(one.dtype)))


@creator(When.extents, reads=2)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Array:
    return _filled(shape, fill_value, dtype, order, device)


def _filled_like(x: Array, value: Any, dtype: Any, order: Any, shape: Any, device: Any) -> Array:
    x = array_from(x)
    dtype, device = x.dtype if dtype is None else dtype, device or device_of([x])
    if shape is not None or np.ndim(value) > 0:
        if _layout(x, order) != list(range(x.ndim)):
            raise UnsupportedError
        return _filled(x.shape if shape is None else shape, value, dtype, "C", device)
    return in_order(x, _layout(x, order), lambda y: _filled(y.shape, value, dtype, "C", device))


@creator(When.large, reads=2)
def full_like(
    x: Array,
    /,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    *,
    shape: Any = None,
    device: Any = None,
) -> Array:
    return _filled_like(x, fill_value, dtype, order, shape, device)


def _fillers(name: str, value: bool) -> Any:
    def new(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
        return _filled(shape, value, np.dtype(dtype), order, device)

    def like(
        x: Array, /, dtype: Any = None, order: Any = "K", *, shape: Any = None, device: Any = None
    ) -> Array:
        if name == "empty" and device is None and not _core._is_remote(x):
            return _core._adopt(ask(np.empty_like, array_from(x), dtype, order, shape=shape))
        return _filled_like(x, value, dtype, order, shape, device)

    # NumPy's zeros take no memory until they are written.
    when = (When.extents, When.large) if value else (When.remote, When.large)
    when = (When.remote, When.pending) if name == "empty" else when
    shortcut = Shortcut.none if value else Shortcut.zeros
    return (
        creator(when[0], name, shortcut=shortcut)(new),
        creator(when[1], f"{name}_like")(like),
    )


zeros, zeros_like = _fillers("zeros", False)
ones, ones_like = _fillers("ones", True)
empty, empty_like = _fillers("empty", False)


@mirror(When.extents, tally="")
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    ends = (0, start, step) if stop is None else (start, stop, step)
    wanted = np.dtype(np.int64 if dtype is None else dtype)
    if not all(type(each) is int and abs(each) < 2**30 for each in ends) or not step:
        raise UnsupportedError
    if wanted not in (np.int64, np.int32, np.float64):
        raise UnsupportedError
    with making_on(engine, device):
        counted = engine._arange(ends[0], ends[1], step, None)
        return _core._from_tensor(_core._cast(counted, engine_dtype(wanted)))


def _offsets(rows: int, columns: int, k: int, device: Any) -> tuple[Array, Array]:
    """They are equal on diagonal `k`."""
    if min(rows, columns) < 0:
        raise ValueError("negative dimensions are not allowed")
    k = max(-rows, min(operator.index(k), columns))
    down = arange(k, k + operator.index(rows), device=device)
    return down[:, None], arange(operator.index(columns), device=device)


@mirror(When.remote)
def eye(
    n_rows: int, n_cols: Any = None, /, k: int = 0, dtype: Any = float, *, device: Any = None
) -> Array:
    down, across = _offsets(n_rows, n_rows if n_cols is None else n_cols, k, device)
    return cast(down == across, np.dtype(dtype))


def _triangle(x: Array, k: int, keeps: Any) -> Array:
    x = array_from(x)
    if x.ndim < 2:
        raise UnsupportedError
    kept = keeps(*_offsets(x.shape[-2], x.shape[-1], k, x.device))
    return _apply(_core.where, kept, x, False)


@mirror()
def tril(x: Array, /, k: int = 0) -> Array:
    return _triangle(x, k, operator.ge)


@mirror()
def triu(x: Array, /, k: int = 0) -> Array:
    return _triangle(x, k, operator.le)


@mirror(When.product, reads=8, lays_out=False)
def meshgrid(*arrays: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij") or sparse:
        raise UnsupportedError
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    pairs = zip(operands(*arrays), axes, strict=True)
    grids = [x.reshape([-1 if i == axis else 1 for i in range(len(axes))]) for x, axis in pairs]
    return tuple(copy_of(x) if copy else x for x in broadcast_arrays(*grids))


def dtype_in(x: Any) -> Any:
    return x.dtype if isinstance(x, np.ndarray | np.generic) else x


@mirror(When.pending, reads=64, tally="")
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*map(dtype_in, arrays_and_dtypes))


@mirror(When.pending, tally="")
def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    return np.can_cast(dtype_in(from_), to, casting)


class _Limit(np.float32):
    """NumPy's scalar, which passes for the Python float that the standard asks for."""

    __class__ = float  # type: ignore[assignment]

    def __reduce__(self) -> Any:
        return np.float32, (float(self),)


class FloatInfo:
    """NumPy's finfo of float32."""

    def __init__(self, info: Any) -> None:
        self._info = info

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_info"), name)
        return _Limit(value) if isinstance(value, np.float32) else value

    def __repr__(self) -> str:
        return repr(self._info)

    def __str__(self) -> str:
        return str(self._info)


def finfo(dtype: Any, /) -> Any:
    """The limits of a float dtype."""
    info = np.finfo(dtype_in(dtype))
    return FloatInfo(info) if info.dtype == np.float32 else info


def iinfo(dtype: Any, /) -> Any:
    """The limits of an integer dtype."""
    return np.iinfo(dtype_in(dtype))
