"""New arrays, and dtypes."""

import operator
from typing import Any

import numpy as np

from kfuse import _arrays, _core
from kfuse._arrays import making_on
from kfuse._core import _apply
from kfuse.array_api._array import MOST_AXES, Array, UnsupportedError, engine, ndarray
from kfuse.array_api._convert import (
    array_from,
    cast,
    device_of,
    engine_dtype,
    from_tensor,
    operands,
    placed,
)
from kfuse.array_api._fallback import mirror

FEW = 64  # So many elements are quicker copied in than filled by a kernel.


@mirror
def asarray(
    obj: Any, /, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Array:
    """An array as it is, and a copy of anything else. copy=False shares memory, or fails."""
    if copy is not False:
        x = placed(array_from(obj, dtype), device)
        if x._is_scalar and x is not obj:
            return x[...]
        return x._copy() if copy and x is obj else x
    try:
        x = obj if type(obj) is ndarray else from_dlpack(_exporter(obj), copy=False)
    except BufferError as error:
        raise ValueError(f"asarray: {error}") from error
    if (dtype is not None and x.dtype != dtype) or (device is not None and x.device != device):
        raise ValueError("asarray: another dtype or device takes a copy, and copy is False")
    return x


def _exporter(obj: Any) -> Any:
    exporter = obj if hasattr(obj, "__dlpack__") else np.asarray(obj, copy=False)
    if isinstance(exporter, np.ndarray):
        engine_dtype(exporter.dtype)
    return exporter


@mirror
def array(
    obj: Any, /, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: int = 0
) -> Array:
    x = array_from(obj, dtype) if copy and type(obj) is list else asarray(obj, dtype, copy=copy)
    if type(x) is not ndarray:
        raise UnsupportedError
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim or x._is_scalar else x


@mirror
def asanyarray(a: Any, dtype: Any = None) -> Array:
    if isinstance(a, np.ndarray) and type(a) is not np.ndarray:
        raise UnsupportedError
    return array_from(a, dtype)


@mirror
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    x = array(a, dtype, copy=None, ndmin=1)
    return x if x.flags.c_contiguous else x.copy()


@mirror
def copy(a: Array, order: Any = None) -> Array:
    return array_from(a)._copy()


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array on the memory of any that speaks DLPack. Call `kf.settle(x)` before changing `x`."""
    if type(x) is not ndarray:
        tensor = _arrays.from_dlpack(x, device=device, copy=copy, engine=engine)
        return from_tensor(tensor, is_foreign=not copy)
    if device is None or x.device == device:
        return x._copy() if copy else x[...]
    if copy is False:
        raise BufferError(f"from_dlpack: moving from {x.device} to {device} takes a copy")
    return x.to_device(device)


@mirror
def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    given = array_from(x)
    result = placed(cast(given, dtype), device)
    if result._is_scalar and not given._is_scalar:
        return result[...]
    return result._copy() if copy and result is x else result


@mirror
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = None, *, device: Any = None
) -> Array:
    extents = tuple(shape) if np.iterable(shape) else (shape,)
    if len(extents) > MOST_AXES:
        raise UnsupportedError
    value = array_from(fill_value, dtype)
    if not value._is_number:
        return placed(value, device)._broadcast(extents)._copy()
    with making_on(engine, device):
        made = _apply(engine._full, extents, value.item(), engine_dtype(value.dtype))
    return made if extents else made[...]


def _filled(name: str, value: bool) -> Any:
    def like(
        x: Array, /, dtype: Any = None, order: Any = None, *, shape: Any = None, device: Any = None
    ) -> Array:
        return full_like(x, value, dtype, shape=shape, device=device)

    def new(shape: Any, dtype: Any = None, order: Any = None, *, device: Any = None) -> Array:
        if type(shape) is int and 0 < shape <= FEW and dtype is None and device is None:
            return _core._from_buffer(
                np.ones(shape) if value else np.zeros(shape), _core.DType.float64
            )
        engine_dtype(dtype)
        return full(shape, value, np.dtype(dtype), device=device)

    new.__name__ = new.__qualname__ = name
    like.__name__ = like.__qualname__ = f"{name}_like"
    return mirror(new), mirror(like)


zeros, zeros_like = _filled("zeros", False)
ones, ones_like = _filled("ones", True)
empty, empty_like = _filled("empty", False)


@mirror
def full_like(
    x: Array,
    /,
    fill_value: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    shape: Any = None,
    device: Any = None,
) -> Array:
    x = array_from(x)
    dtype = engine_dtype(x.dtype if dtype is None else dtype).name
    extents = x.shape if shape is None else shape
    return full(extents, fill_value, dtype, device=device or device_of([x]))


@mirror
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    """Of integers it takes no memory. Any other is NumPy's."""
    ends = (0, start, step) if stop is None else (start, stop, step)
    are_small = all(type(each) is int and abs(each) < 2**62 for each in ends)
    if not are_small or not step or np.dtype(dtype or int).kind not in "iu":
        raise UnsupportedError
    with making_on(engine, device):
        return cast(_apply(engine._arange, *ends, None), dtype or np.int64)


@mirror
def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    raise UnsupportedError


def _offsets(rows: int, columns: int, k: int, device: Any) -> tuple[Array, Array]:
    """They are equal on diagonal `k`."""
    if min(rows, columns) < 0:
        raise ValueError(f"a matrix cannot have {rows} rows and {columns} columns")
    k = max(-rows, min(operator.index(k), columns))
    down = arange(k, k + operator.index(rows), device=device)
    return down[:, None], arange(operator.index(columns), device=device)


@mirror
def eye(
    n_rows: int, n_cols: Any = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    down, across = _offsets(n_rows, n_rows if n_cols is None else n_cols, k, device)
    return cast(down == across, np.dtype(dtype))


@mirror
def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


def _triangle(x: Array, k: int, keeps: Any) -> Array:
    x = array_from(x)
    if x.ndim < 2:
        raise UnsupportedError
    kept = keeps(*_offsets(x.shape[-2], x.shape[-1], k, x.device))
    return _apply(_core.where, kept, x, False)


@mirror
def tril(x: Array, /, k: int = 0) -> Array:
    return _triangle(x, k, operator.ge)


@mirror
def triu(x: Array, /, k: int = 0) -> Array:
    return _triangle(x, k, operator.le)


@mirror
def meshgrid(
    *arrays: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij") or len(arrays) > MOST_AXES:
        raise UnsupportedError
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    pairs = zip(operands(*arrays), axes, strict=True)
    grids = [
        x._reshape([x.size if i == axis else 1 for i in range(len(axes))]) for x, axis in pairs
    ]
    shape = np.broadcast_shapes(*(x.shape for x in grids))
    grids = grids if sparse else [x._broadcast(shape) for x in grids]
    return tuple(x._copy() if copy else x for x in grids)


def dtype_in(x: Any) -> Any:
    return x.dtype if type(x) is ndarray else x


@mirror
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*map(dtype_in, arrays_and_dtypes))


@mirror
def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    return np.can_cast(dtype_in(from_), to, casting)


class FloatInfo:
    """NumPy's finfo, with Python's floats as the standard asks."""

    def __init__(self, info: Any) -> None:
        self._info = info

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_info"), name)
        return value.item() if isinstance(value, np.floating) else value

    def __repr__(self) -> str:
        return repr(self._info)


def finfo(type: Any, /) -> Any:
    """The limits of a float dtype."""
    return FloatInfo(np.finfo(dtype_in(type)))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype."""
    return np.iinfo(dtype_in(type))


def _about(name: str) -> Any:
    """NumPy answers from an array that has the shape and the dtype, and no memory."""

    def stand_in(x: Any) -> Any:
        if type(x) is not ndarray:
            return x
        return x.dtype.type(0) if x._is_scalar else np.broadcast_to(x.dtype.type(0), x.shape)

    def answer(*args: Any) -> Any:
        return getattr(np, name)(*map(stand_in, args))

    answer.__name__ = answer.__qualname__ = name
    return mirror(answer)


shape, ndim, size, isscalar, iscomplexobj, isrealobj = map(
    _about, ("shape", "ndim", "size", "isscalar", "iscomplexobj", "isrealobj")
)
