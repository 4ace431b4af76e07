"""Between tensors and other people's arrays."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from kfuse._core import Device, DType, Engine, Size, Tensor, astype
from kfuse._engine import default_engine
from kfuse._error import Error

DLPACK_CUDA = (2, 13)


def to_dtype(dtype: Any) -> DType:
    """From kfuse's, NumPy's or PyTorch's dtypes, their names, or bool, int and float."""
    if isinstance(dtype, DType):
        return dtype
    name = "float32" if dtype is float else str(dtype).removeprefix("torch.")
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


def _copy_array(obj: Any, dtype: DType | None, engine: Engine) -> Tensor:
    if isinstance(obj, np.ma.MaskedArray) and np.ma.is_masked(obj):
        raise Error("asarray: the array has masked elements. Fill them first, with its filled().")
    try:
        array = np.asarray(obj)
    except ValueError as error:
        raise Error(f"asarray: {error}", "invalid_shape") from error
    if dtype is None and array.dtype == np.float64 and _is_plain(obj):
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    elif (
        dtype is not None and array.dtype.name not in DType.__members__ and array.dtype.kind in "iu"
    ):
        array = array.astype(np.float64 if "float" in dtype.name else np.int64)
    stored = to_dtype(array.dtype)
    array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS"])
    tensor = engine._copy(array.ctypes.data, stored, array.shape)
    return tensor if dtype in (None, stored) else astype(tensor, dtype)


def _is_plain(obj: Any) -> bool:
    """Whether it is Python's own numbers, which name no precision."""
    while isinstance(obj, list | tuple) and obj:
        obj = obj[0]
    return type(obj) in (float, int, bool, list, tuple)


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
    if isinstance(obj, Tensor) and engine is None:
        tensor = obj if device is None else obj.to_device(device)
        if copy is not False:  # Unless it must be made now, the copy is lazy.
            tensor = tensor.copy() if copy else astype(tensor, tensor.dtype)
    elif copy is False or (hasattr(obj, "__dlpack__") and not isinstance(obj, np.ndarray)):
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


def _share(x: Any, engine: Engine) -> Tensor:
    if type(x).__name__ == "PyCapsule":
        return engine._take_capsule(x)
    if not hasattr(x, "__dlpack__"):
        raise Error(f"from_dlpack: {type(x).__name__} has no memory to share. Use asarray.")
    kind, index = x.__dlpack_device__()
    # The array API writes the default stream as 1.
    options = {"stream": engine.context(f"cuda:{index}").stream or 1} if kind in DLPACK_CUDA else {}
    try:
        capsule = x.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # It is older than DLPack 1.0.
        capsule = x.__dlpack__(**options)
    return engine._take_capsule(capsule)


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
    is_numpy = type(x) is np.ndarray or isinstance(x, np.memmap)
    tensor = _share_array(x, copy, chosen) if is_numpy else _share(x, chosen)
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
        if isinstance(x, np.ndarray):
            low, high = byte_bounds(x)
            engine._settle_bytes(low, high - low)
        else:
            engine._settle(from_dlpack(x, copy=False, engine=engine))


def to_numpy(x: Tensor) -> NDArray[Any]:
    readable = astype(x, DType.float32) if x.dtype == DType.bfloat16 else x
    exporter: Any = readable.to_device("cpu")
    array = np.from_dlpack(exporter)
    array.flags.writeable = False
    return array


def to_array(x: Tensor, dtype: DTypeLike, copy: bool | None) -> NDArray[Any]:
    if copy is False and (x.dtype == DType.bfloat16 or x.device != "cpu"):
        raise ValueError(f"a {x.dtype.name} tensor on {x.device} cannot be an array without a copy")
    return np.array(to_numpy(x), dtype, copy=copy)


def item(x: Tensor) -> Any:
    if not isinstance(x.size, Size) and x.size != 1:
        raise Error(f"item: shape {list(x.shape)} is not one element", "invalid_shape")
    return to_numpy(x).item()


def index(x: Tensor) -> int:
    if x.ndim != 0 or "int" not in x.dtype.name:
        raise TypeError("only an integer tensor with no axes can be an index")
    return int(item(x))


def formatted(x: Tensor, spec: str) -> str:
    return format(item(x), spec) if spec else describe(x)


def pickled(x: Tensor) -> tuple[Any, ...]:
    """The value comes back on the same device, in the default engine."""
    return functools.partial(asarray, dtype=x.dtype, device=x.device), (to_numpy(x),)


def length(x: Tensor) -> int:
    if x.ndim == 0 or isinstance(x.shape[0], Size):
        raise TypeError("len() of a tensor with no axes, or in a capture, where shape[0] serves")
    return int(x.shape[0])


def rows(x: Tensor) -> Iterator[Tensor]:
    return (x[i] for i in range(length(x)))


def describe(x: Tensor) -> str:
    """It evaluates nothing, so that looking at a tensor does not change what is fused."""
    shape = [extent.example if isinstance(extent, Size) else extent for extent in x.shape]
    head = f"{x.dtype.name}{shape} on {x.device}"
    if not x.is_evaluated or x.device != "cpu" or x.dtype == DType.bfloat16:
        return f"<Tensor {head}{'' if x.is_evaluated else ', not evaluated'}>"
    return f"<Tensor {head}\n{to_numpy(x)}>"
