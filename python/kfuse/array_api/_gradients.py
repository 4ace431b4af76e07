"""The gradients of NumPy's functions that run as external ops. NumPy hands its calls back to us."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def _resized(x: Any, axes: Sequence[int], lengths: Sequence[int]) -> Any:
    """Cut short, or filled up with zeros."""
    for axis, length in zip(axes, lengths, strict=True):
        x = x[(slice(None),) * axis + (slice(length),)]
        if missing := length - x.shape[axis]:
            zeros = np.zeros((*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype)
            x = np.concatenate([x, zeros], axis)
    return x


def of_transform(
    name: str, lengths: list[int], axes: Sequence[int], norm: Any, x: Any, _y: Any, g: Any
) -> list[Any]:
    """A transform's matrix is its own transpose. The real ones keep half of it."""
    whole = np.fft.ifftn if name.startswith("i") else np.fft.fftn
    back = whole(_resized(g, axes, lengths), lengths, axes, norm)
    if name.startswith(("irfft", "hfft")):
        twice = np.arange(lengths[-1]) * 2
        counts = np.select([twice % lengths[-1] == 0, twice < lengths[-1]], [1, 2], 0)
        back = back * counts.astype(g.dtype).reshape(-1, *[1] * (x.ndim - 1 - axes[-1]))
    return [_resized(back, axes, [x.shape[axis] for axis in axes])]


def _summed_to(x: Any, shape: tuple[int, ...]) -> Any:
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(i for i, n in enumerate(shape) if n != x.shape[i]), keepdims=True)


def of_solve(a: Any, b: Any, x: Any, g: Any) -> list[Any]:
    if b.ndim == 1:
        x, g = x[..., None], g[..., None]
    back = np.linalg.solve(a.mT, g)
    return [
        _summed_to(-back @ x.mT, a.shape),
        _summed_to(back[..., 0] if b.ndim == 1 else back, b.shape),
    ]


def _of_inv(_x: Any, y: Any, g: Any) -> list[Any]:
    return [-y.mT @ g @ y.mT]


def _of_det(x: Any, y: Any, g: Any) -> list[Any]:
    return [(g * y)[..., None, None] * np.linalg.inv(x).mT]


def _of_slogdet(x: Any, sign: Any, _logarithm: Any, of_sign: Any, g: Any) -> list[Any]:
    if x.dtype.kind == "c":
        g = g + 1j * (of_sign * sign).imag
    return [g[..., None, None] * np.linalg.inv(x).mT]


def _onto_triangle(g: Any, upper: bool) -> Any:
    """From that of a whole Hermitian matrix, of which NumPy reads one triangle."""
    rows = np.arange(g.shape[-1])
    steps = np.sign(rows - rows[:, None] if upper else rows[:, None] - rows)
    return (g + g.mT.conj()) * ((steps + 1) / 2).astype(g.real.dtype)


def _of_cholesky(_x: Any, y: Any, g: Any, upper: bool) -> list[Any]:
    lower, g = (y.mT.conj(), g.mT.conj()) if upper else (y, g)
    rows = np.arange(y.shape[-1])
    halved = ((np.sign(rows[:, None] - rows) + 1) / 2).astype(y.real.dtype)
    inverse = np.linalg.inv(lower)
    return [_onto_triangle(inverse.mT @ ((lower.mT @ g) * halved) @ inverse.conj(), upper)]


def _of_eigh(_x: Any, w: Any, v: Any, of_w: Any, of_v: Any, UPLO: str) -> list[Any]:
    gaps = w[..., None, :] - w[..., None]
    turning = np.where(gaps == 0, 0, (v.mT @ of_v) / np.where(gaps == 0, 1, gaps))
    inner = turning + of_w[..., None] * np.eye(w.shape[-1], dtype=w.dtype)
    return [_onto_triangle(v.conj() @ inner @ v.mT, UPLO.upper() == "U")]


def _of_eigvalsh(x: Any, _w: Any, g: Any, UPLO: Any) -> list[Any]:
    v = np.linalg.eigh(x, UPLO).eigenvectors
    return [_onto_triangle(v.conj() * g[..., None, :] @ v.mT, UPLO.upper() == "U")]


def _of_svdvals(x: Any, _s: Any, g: Any) -> list[Any]:
    u, _, vh = np.linalg.svd(x, full_matrices=False)
    return [(u * g[..., None, :] @ vh).conj()]


OF_MATRICES: dict[str, Callable[..., list[Any]]] = {
    "inv": _of_inv,
    "det": _of_det,
    "slogdet": _of_slogdet,
    "cholesky": _of_cholesky,
    "eigh": _of_eigh,
    "eigvalsh": _of_eigvalsh,
    "svdvals": _of_svdvals,
}
