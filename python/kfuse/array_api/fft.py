"""Fourier transforms. They are NumPy's, and in a capture they are external ops."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kfuse.array_api import _gradients
from kfuse.array_api._array import Array, UnsupportedError
from kfuse.array_api._convert import array_from, inexact, moved
from kfuse.array_api._external import external
from kfuse.array_api._shapes import roll
from kfuse.array_api._standing import When, borrowed, mirror

# fmt: off
__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]
# fmt: on
NORMS = (None, "backward", "ortho", "forward")


def __getattr__(name: str) -> Any:
    return borrowed(f"fft.{name}")


def _transform(name: str, x: Array, sizes: list[int] | None, axes: Any, norm: Any) -> Array:
    x = inexact(x)
    from_real, to_real = name.startswith(("rfft", "ihfft")), name.startswith(("irfft", "hfft"))
    if axes is None:
        axes = range(-(x.ndim if sizes is None else len(sizes)), 0)
    axes = normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    is_plain = x.size > 0 and 0 < len(axes) == len(set(axes)) and x.dtype != np.float16
    if not is_plain or (from_real and x.dtype.kind == "c") or norm not in NORMS:
        raise UnsupportedError
    shape = list(x.shape)
    if to_real and sizes is None:
        shape[axes[-1]] = 2 * (shape[axes[-1]] - 1)
    for axis, size in zip(axes, sizes, strict=True) if sizes is not None else ():
        shape[axis] = size
    if min(shape) < 1:
        raise UnsupportedError
    lengths = [shape[axis] for axis in axes]
    options = (
        {"n": lengths[0], "axis": axes[0]} if name.endswith("t") else {"s": lengths, "axes": axes}
    )
    if from_real:
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    dtype = np.finfo(x.dtype).dtype if to_real else np.promote_types(x.dtype, np.complex64)
    function = functools.partial(getattr(np.fft, name), norm=norm, **options)
    # Over several axes, NumPy would put each pass's result there, whatever its shape.
    fills = name in ("fft", "ifft", "rfft", "irfft") or (name in ("fftn", "fft2") and not sizes)
    rule = functools.partial(_gradients.of_transform, name, lengths, axes, norm)
    return external(f"fft.{name}", function, [x], [(shape, dtype)], fills=fills, gradient=rule)[0]


def _along_one(name: str) -> Any:
    def transform(
        x: Array, /, n: int | None = None, axis: int = -1, norm: Any = "backward"
    ) -> Array:
        return _transform(name, x, None if n is None else [n], axis, norm)

    return mirror(When.remote, f"fft.{name}", counts_all=True)(transform)


def _along_several(name: str) -> Any:
    usual = (-2, -1) if name.endswith("2") else None

    def transform(x: Array, /, s: Any = None, axes: Any = usual, norm: Any = "backward") -> Array:
        return _transform(name, x, None if s is None else list(s), axes, norm)

    return mirror(When.remote, f"fft.{name}", counts_all=True)(transform)


fft, ifft, rfft, irfft, hfft, ihfft = map(
    _along_one, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
)
fftn, ifftn, rfftn, irfftn = map(_along_several, ("fftn", "ifftn", "rfftn", "irfftn"))
fft2, ifft2, rfft2, irfft2 = map(_along_several, ("fft2", "ifft2", "rfft2", "irfft2"))


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """As numpy.fft.fftfreq."""
    return moved(array_from(np.fft.fftfreq(n, d), dtype), device)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """As numpy.fft.rfftfreq."""
    return moved(array_from(np.fft.rfftfreq(n, d), dtype), device)


def _shifted(x: Array, axes: Any, direction: int) -> Array:
    x = array_from(x)
    chosen = tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], chosen)


@mirror(When.remote)
def fftshift(x: Array, /, axes: Any = None) -> Array:
    return _shifted(x, axes, 1)


@mirror(When.remote)
def ifftshift(x: Array, /, axes: Any = None) -> Array:
    return _shifted(x, axes, -1)
