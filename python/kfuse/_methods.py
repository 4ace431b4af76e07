"""Those of Tensor's methods that are easier to write in Python."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kfuse import _core
from kfuse._arrays import asarray
from kfuse._core import DType, Size, Tensor, astype
from kfuse._error import Error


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
    try:
        shape = [extent.example if isinstance(extent, Size) else extent for extent in x.shape]
    except Error:
        return "<Tensor that was donated>"
    head = f"{x.dtype.name}{shape} on {x.device}"
    return f"<Tensor {head}\n{x._text()}>" if x.is_evaluated else f"<Tensor {head}, not evaluated>"


def rounded(x: Tensor, decimals: int | None) -> Tensor:
    """As NumPy's round. A float that is too large to scale has no such digits, and stays."""
    places = 0 if decimals is None else operator.index(decimals)
    if "complex" in x.dtype.name:
        return _core.make_complex(rounded(_core.real(x), places), rounded(_core.imag(x), places))
    if "float" not in x.dtype.name:
        return (
            _to_multiple(_core.round(x), 10 ** min(-places, 20)) if places < 0 else _core.round(x)
        )
    if places == 0:
        return _core.round(x)
    wide = x if x.dtype == DType.float32 else astype(x, DType.float64)
    scale = float(f"1e{abs(places)}")
    whole = _core.round(wide * scale if places > 0 else wide / scale)
    result = _core.where(whole == 0, whole, whole / scale if places > 0 else whole * scale)
    return astype(_core.where(_core.isfinite(whole), result, wide), x.dtype)


def _to_multiple(x: Tensor, step: int) -> Tensor:
    """In integers, since a float64 cannot hold every int64."""
    if step > np.iinfo(x.dtype.name).max:
        raise Error(f"round: multiples of {step} do not fit {x.dtype.name}")
    below, rest = x // step, x % step
    up = (rest > step // 2) | ((rest == step // 2) & (below % 2 == 1))
    return (below + up) * step
