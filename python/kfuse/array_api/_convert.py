"""From anything else to an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kfuse import _arrays, _core
from kfuse._core import DType, _apply
from kfuse.array_api._array import DTYPES, MOST_AXES, Array, UnsupportedError, engine, ndarray

WEAK = (bool, int, float, complex)
# From here it is quicker to keep NumPy's memory than to copy it.
LEAST_ADOPTED_BYTES = 1 << 16
# A longer list of arrays is evaluated, and put together by NumPy.
MOST_STACKED = 64


def engine_dtype(dtype: Any) -> DType:
    found = DTYPES.get(np.dtype(dtype).newbyteorder("="))
    if found is None:
        raise UnsupportedError
    return found


def placed(x: Array, device: Any) -> Array:
    return x if device is None else x.to_device(device)


def from_numpy(array: NDArray[Any], *, is_ours: bool = False) -> Array:
    """With `is_ours`, nothing else will write to it, and its memory may be kept."""
    dtype = DTYPES.get(array.dtype) or engine_dtype(array.dtype)
    if array.ndim == 0:
        return _core._from_number(array.astype(dtype.name)[()], False)
    if array.ndim > MOST_AXES:
        raise UnsupportedError
    if is_ours and array.nbytes >= LEAST_ADOPTED_BYTES:
        return _core._from_tensor(_arrays.from_dlpack(array, engine=engine))
    if not (array.flags.c_contiguous and array.dtype.isnative):
        return from_numpy(np.ascontiguousarray(array, dtype.name), is_ours=True)
    return _core._from_buffer(array, dtype)


def arrays_in(items: Any) -> list[Array]:
    """Those in some nested lists and tuples."""
    kinds = set(map(type, items))
    found = [item for item in items if type(item) is ndarray] if ndarray in kinds else []
    for item in items if list in kinds or tuple in kinds else ():
        if type(item) in (list, tuple):
            found += arrays_in(item)
    return found


def _values_of(items: Any) -> list[Any]:
    return [
        x._value() if type(x) is ndarray else _values_of(x) if type(x) in (list, tuple) else x
        for x in items
    ]


def cast(x: Array, dtype: Any) -> Array:
    """`x` itself, if it has that dtype."""
    if x.dtype == dtype:
        return x
    if x._is_number:
        return _core._from_number(x._number().astype(engine_dtype(dtype).name), x._is_scalar)
    return _apply(_core.astype, x, engine_dtype(dtype))


def joined(arrays: Sequence[Array], axis: int) -> Array:
    """They have one dtype."""
    device = device_of(arrays)
    return _apply(_core.concat, [placed(x, device)._tensor() for x in arrays], axis)


def device_of(arrays: Sequence[Any]) -> Any:
    """That of the first one that is not on the CPU, or None."""
    return next((x.device for x in arrays if type(x) is ndarray and x.device.kind != "cpu"), None)


def _from_sequence(items: Any, dtype: Any) -> Array:
    held = arrays_in(items)
    lazy = [x for x in held if not x._is_number]
    if not lazy:
        return from_numpy(np.asarray(_values_of(items) if held else items, dtype), is_ours=True)
    if len(lazy) > MOST_STACKED and not _core._is_capturing():
        _core.eval(lazy)
        return placed(
            from_numpy(np.asarray(_values_of(items), dtype), is_ours=True), device_of(lazy)
        )
    parts = [array_from(item, dtype) for item in items]
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError("asarray: the items of a list must have one shape")
    common = np.result_type(*{part.dtype for part in parts})
    return joined([cast(part, common)[None] for part in parts], 0)


def array_from(obj: Any, dtype: Any = None) -> Array:
    """An array as it is, if it has the dtype, and anything else as a copy."""
    if type(obj) is ndarray:
        return obj if dtype is None else cast(obj, dtype)
    if type(obj) in (list, tuple):
        return _from_sequence(obj, dtype)
    if not isinstance(obj, np.ndarray) and hasattr(obj, "__dlpack__"):
        return array_from(from_tensor(_arrays.asarray(obj, engine=engine), is_foreign=False), dtype)
    if type(obj) not in (np.ndarray, np.memmap) and hasattr(obj, "__array_ufunc__"):
        raise UnsupportedError  # It has rules of its own: a mask, labels or units.
    return from_numpy(np.asarray(obj, dtype))


def values_from(obj: Any, dtype: Any = None) -> Array:
    """The same, for where NumPy too takes only the numbers of such an object."""
    try:
        return array_from(obj, dtype)
    except UnsupportedError:
        return array_from(np.asarray(obj, dtype))


def from_tensor(tensor: _core.Tensor, *, is_foreign: bool) -> Array:
    if tensor.dtype is DType.bfloat16:
        raise TypeError("NumPy has no bfloat16, and nor have these arrays. Convert it to float32.")
    return _core._from_tensor(tensor, is_foreign)


def operands(*objects: Any) -> list[Array]:
    """Arrays on one device."""
    if all(type(each) is ndarray for each in objects):
        return list(objects)
    device = device_of(objects)
    return [x if type(x) is ndarray else placed(array_from(x), device) for x in objects]


def promoted(*objects: Any) -> list[Array]:
    """The same, with one dtype. Python's numbers are weak."""
    if all(type(each) is ndarray and each.dtype is objects[0].dtype for each in objects):
        return list(objects)
    arrays = iter(operands(*(x for x in objects if type(x) not in WEAK)))
    given = [x if type(x) in WEAK else next(arrays) for x in objects]
    dtype = np.result_type(*(x if type(x) in WEAK else x.dtype for x in given))
    return [array_from(x, dtype) for x in given]


def inexact(x: Array) -> Array:
    x = array_from(x)
    return x if x.dtype.kind in "fc" else cast(x, np.float64)


def real_only(x: Array) -> Array:
    x = array_from(x)
    if x.dtype.kind == "c":
        raise UnsupportedError
    return x
