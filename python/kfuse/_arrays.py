"""From other people's arrays, and from lists, to tensors."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from kfuse._core import Device, DType, Engine, Tensor, _is_captured_array, _tensor_of, astype
from kfuse._engine import default_engine
from kfuse._error import DoesNotFitError, Error

DLPACK_CUDA = (2, 13)
WIDE = ("float64", "f8", "complex128", "c16")
NESTS = (list, tuple, range)
# Their arrays never change, and their exports do not say so.
IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "pyarrow", "tensorflow")


def to_dtype(dtype: Any) -> DType:
    """From kfuse's, NumPy's or PyTorch's dtypes, their names, or Python's types of numbers."""
    if isinstance(dtype, DType):
        return dtype
    name = "float32" if dtype is float else "complex64" if dtype is complex else str(dtype)
    name = name.removeprefix("torch.")
    if name not in DType.__members__ and dtype is not None:
        with contextlib.suppress(TypeError):
            name = np.dtype(dtype).name
    if name not in DType.__members__:
        known = ", ".join(DType.__members__)
        raise Error(f"the dtype {name} is not supported. The dtypes are {known}.", "invalid_dtype")
    return DType[name]


@contextlib.contextmanager
def making_on(engine: Engine | None, device: Device | str | None) -> Iterator[Engine]:
    chosen = engine or default_engine()
    with contextlib.nullcontext() if device is None else chosen.context(device):
        yield chosen


def is_torch_tensor(obj: Any) -> bool:
    return "torch" in sys.modules and isinstance(obj, sys.modules["torch"].Tensor)


def _is_numpys(obj: Any) -> bool:
    """`isinstance` would take in kfuse.array_api's arrays, which may be on a GPU."""
    return issubclass(type(obj), np.ndarray)


def _refuse_masked(caller: str, arrays: list[Any]) -> None:
    """NumPy drops the mask when it converts or exports such an array."""
    if any(isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x) for x in arrays):
        raise Error(f"{caller}: the array has masked elements. Fill them first, with its filled().")


def _leaf_types(obj: Any, depth: int) -> set[type]:
    """Of what some nested lists hold."""
    kinds: set[type] = set()
    level = [obj]
    for _ in range(depth + 1):
        here = set(map(type, level))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in here):
            _refuse_masked("asarray", level)
        nests = {kind for kind in here if issubclass(kind, NESTS)}
        kinds |= here - nests
        if not nests:
            break
        level = [item for each in level if type(each) in nests for item in each]
    return kinds


def _read(obj: Any, dtype: DType | None, floats: DType) -> NDArray[Any]:
    """`floats` is what Python's floats become where no dtype is given: they name no precision."""
    try:
        array = np.asarray(obj)
    except ValueError as error:
        raise Error(f"asarray: {error}", "invalid_shape") from error
    kinds = _leaf_types(obj, array.ndim)
    if kinds <= {bool, int, float}:
        # NumPy's own guess makes floats or objects of large integers, and a cast would wrap.
        if dtype is None:
            dtype = DType.bool if kinds == {bool} else DType.int64
            dtype = floats if float in kinds or not kinds else dtype
        through = "float64" if "float" in dtype.name else dtype.name
        try:
            array = array if array.dtype == through else np.asarray(obj, through)
        except (OverflowError, ValueError) as error:
            raise DoesNotFitError(
                f"asarray: a number does not fit {dtype.name}: {error}"
            ) from error
    elif dtype is None and array.dtype == np.float64 and _starts_plain(obj):
        dtype = floats
    elif dtype is None and floats == DType.float32 and kinds <= {bool, int, float, complex}:
        return array.astype(np.complex64)
    with np.errstate(over="ignore"):
        narrows = dtype == DType.float32 and array.dtype == np.float64
        return array.astype(np.float32) if narrows else array


def _starts_plain(obj: Any) -> bool:
    while isinstance(obj, list | tuple) and obj:
        obj = obj[0]
    return type(obj) in (float, int, bool)


def _copy_array(
    obj: Any, dtype: DType | None, engine: Engine, floats: DType = DType.float32
) -> Tensor:
    array = _read(obj, dtype, floats)
    stored = to_dtype(array.dtype)
    array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS"])
    tensor = engine._copy(array.ctypes.data, stored, array.shape)
    return tensor if dtype in (None, stored) else astype(tensor, dtype)


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | DTypeLike | None = None,
    device: Device | str | None = None,
    copy: bool | None = None,
    engine: Engine | None = None,
) -> Tensor:
    """A tensor with a copy of an array, a nested list or a number. Python's floats become float32.

    With copy=False it shares the memory, as from_dlpack does, or fails.
    """
    wanted = None if dtype is None else to_dtype(dtype)
    if _is_captured_array(obj):  # Its ops are being followed, so its values must not be read.
        obj, engine = _tensor_of(obj), None
    if isinstance(obj, Tensor) and engine is None:
        tensor = obj if device is None else obj.to_device(device)
        if copy is not False:  # Unless it must be made now, the copy is lazy.
            tensor = tensor.copy() if copy else astype(tensor, tensor.dtype)
    elif copy is False or (hasattr(obj, "__dlpack__") and not _is_numpys(obj)):
        # PyTorch will not export what needs a gradient, and a copy of the values is all this is.
        source = obj.detach() if getattr(obj, "requires_grad", False) and copy is not False else obj
        tensor = from_dlpack(source, device=device, copy=copy is not False, engine=engine)
    else:
        with making_on(engine, device) as chosen:
            return _copy_array(obj, wanted, chosen)
    if wanted is None or wanted == tensor.dtype:
        return tensor
    if copy is False:
        raise Error(f"asarray: making {tensor.dtype.name} into {wanted.name} takes a copy")
    return astype(tensor, wanted)


def _operand(obj: Any, beside: Tensor | None, floats: DType) -> Tensor:
    engine, device = (None, None) if beside is None else (beside.engine, beside.device)
    if hasattr(obj, "__dlpack__"):
        return asarray(obj, device=device, engine=engine)
    with making_on(engine, device) as chosen:
        return _copy_array(obj, None, chosen, floats)


def converter(*others: Any) -> Callable[[Any], Tensor]:
    """For those of an op's arguments that are not tensors, given all of them.

    They join the first tensor's engine and device. Python's floats stay exact if the op is float64.
    """
    beside = next((other for other in others if isinstance(other, Tensor)), None)
    arrays = (other for other in others if not isinstance(other, np.generic))  # Those are weak.
    is_wide = any(str(getattr(array, "dtype", "")).endswith(WIDE) for array in arrays)
    return functools.partial(
        _operand, beside=beside, floats=DType.float64 if is_wide else DType.float32
    )


def _share_array(array: NDArray[Any], copy: bool | None, engine: Engine) -> Tensor:
    """NumPy's own export refuses some of what can be shared, such as bfloat16."""
    dtype = to_dtype(array.dtype)
    with engine.context("cpu"):
        if array.dtype.isnative and all(step % array.itemsize == 0 for step in array.strides):
            strides = [step // array.itemsize for step in array.strides]
            read_only = not array.flags.writeable
            return engine._borrow(array.ctypes.data, dtype, array.shape, strides, read_only, array)
        if copy is False:
            raise BufferError("from_dlpack: the array's byte order or strides take a copy")
        return _copy_array(array, None, engine)


def _share(x: Any, copy: bool | None, engine: Engine) -> Tensor:
    if type(x).__name__ == "PyCapsule":
        return engine._take_capsule(x, read_only=False)
    if not hasattr(x, "__dlpack__"):
        raise Error(f"from_dlpack: {type(x).__name__} has no memory to share. Use asarray.")
    # PyTorch exports these as they are, though their memory does not hold their values.
    if is_torch_tensor(x) and (x.is_neg() or x._is_zerotensor()):
        if copy is False:
            raise BufferError("from_dlpack: a lazily negated or all-zero tensor takes a copy")
        x = x.clone()
    kind, index = x.__dlpack_device__()
    # The array API writes the default stream as 1.
    options = {"stream": engine.context(f"cuda:{index}").stream or 1} if kind in DLPACK_CUDA else {}
    # PyTorch exports only from the current GPU.
    is_torchs = is_torch_tensor(x) and kind in DLPACK_CUDA and x.is_cuda
    with sys.modules["torch"].cuda.device(index) if is_torchs else contextlib.nullcontext():
        try:
            capsule = x.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # It is older than DLPack 1.0.
            capsule = x.__dlpack__(**options)
    library = type(x).__module__.partition(".")[0]
    return engine._take_capsule(capsule, read_only=library in IMMUTABLE_LIBRARIES)


def from_dlpack(
    x: Any,
    /,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
    engine: Engine | None = None,
) -> Tensor:
    """A tensor on the memory of any array that speaks DLPack. Call `settle` before changing that.

    It copies only if asked to, or if it must: for another device, or another byte order.
    """
    chosen = engine or default_engine()
    _refuse_masked("from_dlpack", [x])
    is_numpy = type(x) is np.ndarray or isinstance(x, np.memmap)
    tensor = (_share_array if is_numpy else _share)(x, copy, chosen)
    if device is None or Device(device) == tensor.device:
        return tensor.copy() if copy else tensor
    if copy is False:
        raise BufferError(f"from_dlpack: moving from {tensor.device} to {device} takes a copy")
    return tensor.to_device(device)


def settle(x: Any, /) -> None:
    """Call before changing shared memory: finishes all work that reads the tensor's or array's.

    For an array, that is the work of every engine.
    """
    if isinstance(x, Tensor):
        x.engine._settle(x)
        return
    for engine in Engine._all():
        if _is_numpys(x):
            low, high = byte_bounds(x)
            engine._settle_bytes(low, high - low)
        else:
            engine._settle(from_dlpack(x, copy=False, engine=engine))
