"""Tensors that take no memory until they are evaluated."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from kfuse._arrays import making_on, to_dtype
from kfuse._core import Device, DType, Engine, Size, Tensor

Shape = int | Size | Sequence[int | Size]
Number = bool | int | float | Size
MaybeDType = DType | DTypeLike | None
MaybeDevice = Device | str | None


def full(
    shape: Shape,
    fill_value: Number,
    *,
    dtype: MaybeDType = None,
    device: MaybeDevice = None,
    engine: Engine | None = None,
) -> Tensor:
    """One value throughout. The dtype defaults to bool, int64 or float32, as the value is."""
    with making_on(engine, device) as chosen:
        return chosen._full(shape, fill_value, None if dtype is None else to_dtype(dtype))


def zeros(
    shape: Shape,
    *,
    dtype: MaybeDType = None,
    device: MaybeDevice = None,
    engine: Engine | None = None,
) -> Tensor:
    """Zeros, by default in float32."""
    return full(shape, 0.0 if dtype is None else False, dtype=dtype, device=device, engine=engine)


def ones(
    shape: Shape,
    *,
    dtype: MaybeDType = None,
    device: MaybeDevice = None,
    engine: Engine | None = None,
) -> Tensor:
    """Ones, by default in float32."""
    return full(shape, 1.0 if dtype is None else True, dtype=dtype, device=device, engine=engine)


def arange(
    start: Number,
    /,
    stop: Number | None = None,
    step: Number = 1,
    *,
    dtype: MaybeDType = None,
    device: MaybeDevice = None,
    engine: Engine | None = None,
) -> Tensor:
    """Evenly spaced values from start up to, but without, stop. With no stop, from 0 to start."""
    first, end = (0, start) if stop is None else (start, stop)
    with making_on(engine, device) as chosen:
        return chosen._arange(first, end, step, None if dtype is None else to_dtype(dtype))
