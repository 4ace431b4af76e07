"""From anything else to an array, for the functions that are recorded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import DType, _apply
from kfuse.array_api._array import DTYPES, Array, UnsupportedError, ndarray

WEAK = (bool, int, float, complex)


def engine_dtype(dtype: Any) -> DType:
    found = DTYPES.get(np.dtype(dtype))
    if found is None:
        raise UnsupportedError
    return found


def arrays_in(items: Any) -> Iterator[Array]:
    """Ours and NumPy's, in some nested lists and tuples."""
    for item in items:
        if type(item) in (list, tuple):
            yield from arrays_in(item)
        elif type(item) in (ndarray, np.ndarray):
            yield item


def device_of(items: Any) -> Any:
    """That of the first array that is not on the CPU, or None."""
    return next((x.device for x in arrays_in(items) if x.device != "cpu"), None)


def cast(x: Array, dtype: Any) -> Array:
    """`x` itself, if it has that dtype."""
    if x.dtype == dtype:
        return x
    if type(x) is not ndarray or (x.ndim == 0 and not _core._is_remote(x)):
        return x.astype(dtype)
    wanted = engine_dtype(dtype)
    if not (_core._casts_like_numpy(engine_dtype(x.dtype), wanted) or _core._is_remote(x)):
        raise UnsupportedError
    return _apply(_core._cast, x, wanted)


def _stacked(items: Any, dtype: Any) -> Array:
    parts = [array_from(item, dtype) for item in items]
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError("asarray: the items of a list must have one shape")
    common = np.result_type(*{part.dtype for part in parts})
    return _apply(_core.concat, [cast(part, common)[None] for part in parts], 0)


def values_from(obj: Any, dtype: Any = None) -> Array:
    """One of our arrays with the numbers of anything. It shares the memory if it can."""
    if type(obj) is ndarray:
        x = obj if dtype is None else cast(obj, dtype)
        return x if type(x) is ndarray else values_from(x)
    if type(obj) in (list, tuple) and any(map(_core._is_remote, arrays_in(obj))):
        return _stacked(obj, dtype)
    theirs = np.asarray(obj, dtype)
    x = _core._adopt(theirs)
    if x is theirs:
        x = _core._adopt(theirs.astype(engine_dtype(theirs.dtype.newbyteorder("=")).name))
    if type(x) is not ndarray:
        raise UnsupportedError
    return x


def array_from(obj: Any, dtype: Any = None) -> Array:
    """The same, but not of an array with rules of its own: a mask, labels or units."""
    if type(obj) not in (ndarray, np.ndarray) and hasattr(obj, "__array_ufunc__"):
        raise UnsupportedError
    x = values_from(obj, dtype)
    if dtype is None and type(obj) is np.ndarray and x.dtype != obj.dtype:
        raise UnsupportedError  # A result may keep its byte order.
    return x


def operands(*objects: Any) -> list[Array]:
    return [x if type(x) is ndarray else array_from(x) for x in objects]


def promoted(*objects: Any) -> list[Array]:
    """Arrays of one dtype. Python's numbers are weak."""
    if all(type(each) is ndarray and each.dtype is objects[0].dtype for each in objects):
        return list(objects)
    given = [x if type(x) in WEAK else array_from(x) for x in objects]
    dtype = np.result_type(*(x if type(x) in WEAK else x.dtype for x in given))
    return [array_from(x, dtype) for x in given]


def inexact(x: Array) -> Array:
    x = array_from(x)
    return x if x.dtype.kind in "fc" else array_from(x, np.float64)


def real_only(x: Array) -> Array:
    x = array_from(x)
    if x.dtype.kind == "c":
        raise UnsupportedError
    return x


def copy_of(x: Array) -> Array:
    """In row-major order. With no axes, it is no scalar."""
    return _core._from_tensor(_core._tensor_of(x)) if x.ndim == 0 else _apply(lambda same: same, x)


def memory_order(x: Array) -> list[int]:
    """Its axes from the slowest to the fastest. Those of extent 1 stay where they are."""
    shape, strides = x.shape, x.strides
    long = [axis for axis in range(x.ndim) if shape[axis] > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(strides[axis])))
    return [next(ranked) if shape[axis] > 1 else axis for axis in range(x.ndim)]


def in_order(x: Array, order: Sequence[int], copy: Any = copy_of) -> Array:
    """A copy whose memory has the axes in that order."""
    made = copy(x.transpose(order))
    _core._become(made, made.transpose(sorted(range(x.ndim), key=order.__getitem__)))
    return made


def moved(x: Array, device: Any) -> Array:
    """On that device. Anything but an array or one of NumPy's scalars stays as it is."""
    if not isinstance(x, np.ndarray | np.number | np.bool_) or device is None or x.device == device:
        return x
    is_scalar = not isinstance(x, np.ndarray) or (type(x) is ndarray and _core._is_scalar(x))
    x = array_from(x)
    made = in_order(
        x, memory_order(x), lambda y: _core._from_tensor(_core._tensor_of(y).to_device(device))
    )
    if is_scalar and device == "cpu":
        return made[()]
    _core._set_scalar(made, is_scalar)
    return made
