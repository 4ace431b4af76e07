"""NumPy's functions spelled out in others, so that they replay and have gradients.

They are used only where NumPy cannot read the arrays, and only for floats. NumPy hands each call of
its functions here back to us.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kfuse.array_api._array import Array, UnsupportedError
from kfuse.array_api._convert import promoted
from kfuse.array_api._standing import When, mirror

formula = functools.partial(mirror, When.remote, lays_out=False, counts_all=True)


def _floats(*objects: Any) -> list[Array]:
    arrays = promoted(*objects)
    if arrays[0].dtype not in (np.float32, np.float64) or any(x.size == 0 for x in arrays):
        raise UnsupportedError
    return arrays


def _vectors(*objects: Any) -> list[Array]:
    arrays = _floats(*objects)
    if any(x.ndim != 1 for x in arrays):
        raise UnsupportedError
    return arrays


@formula(reads=2)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    parts = _floats(*(np.float64(x) if type(x) is float else x for x in (arr, values)))
    return np.concatenate([x.ravel() for x in parts] if axis is None else parts, axis or 0)


@formula(reads=2)
def kron(a: Array, b: Array) -> Array:
    a, b = _floats(a, b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    spread = a.reshape([m for n in left for m in (n, 1)])
    product = spread * b.reshape([m for n in right for m in (1, n)])
    return product.reshape(list(map(operator.mul, left, right)))


@formula(reads=3)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Any = 0) -> Array:
    result, *choices = _floats(default, *choicelist)
    if not choices or any(np.result_type(x) != np.bool_ for x in condlist):
        raise UnsupportedError
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = np.where(condition, choice, result)
    return result


@formula(reads=2)
def polyval(p: Array, x: Array) -> Array:
    p, x = _floats(p, x)
    return functools.reduce(lambda total, coefficient: total * x + coefficient, p, np.zeros_like(x))


@formula()
def sinc(x: Array) -> Array:
    (x,) = _floats(x)
    angle = math.pi * np.where(x == 0, 1, x)
    return np.where(x == 0, 1 - (math.pi * x) ** 2 / 6, np.sin(angle) / angle)[()]


@formula(reads=2)
def trapezoid(y: Array, x: Array = None, dx: float = 1.0, axis: int = -1) -> Array:
    y, steps = _floats(y, dx if x is None else x)
    if steps.ndim != (x is not None):
        raise UnsupportedError
    y = np.moveaxis(y, axis, -1)
    return ((steps if x is None else np.diff(steps)) * (y[..., 1:] + y[..., :-1]) / 2).sum(-1)


@formula(reads=2)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = _vectors(a, v)
    if a.size < v.size:
        return correlate(v, a, mode)[::-1].copy()
    spare = v.size - 1
    ends = {"valid": (0, 0), "same": (v.size // 2, spare // 2), "full": (spare, spare)}
    if mode not in ends:
        raise UnsupportedError
    return np.lib.stride_tricks.sliding_window_view(np.pad(a, ends[mode]), v.size) @ v


@formula(reads=2)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    shorter, longer = sorted(_vectors(v, a), key=len)
    return correlate(longer, shorter[::-1], mode)


@formula("linalg.multi_dot")
def multi_dot(arrays: Sequence[Array]) -> Array:
    """The cheapest pair of neighbours goes first."""
    parts = _floats(*arrays)
    if len(parts) < 2 or any(x.ndim != 2 for x in parts[1:-1]) or any(x.ndim > 2 for x in parts):
        raise UnsupportedError
    while len(parts) > 1:
        i = min(range(len(parts) - 1), key=lambda j: parts[j].size * parts[j + 1][0].size)
        parts[i : i + 2] = [parts[i] @ parts[i + 1]]
    return parts[0]


@formula(reads=3)
def average(
    a: Array, axis: int | None = None, weights: Array = None, *, keepdims: bool = False
) -> Array:
    if weights is None:
        return _floats(a)[0].mean(axis, keepdims=keepdims)
    a, weights = _floats(a, weights)
    if weights.shape != a.shape:
        place = normalize_axis_index(operator.index(axis), a.ndim)  # type: ignore[arg-type]
        if weights.shape != (a.shape[place],):
            raise UnsupportedError
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - place))
    total = np.broadcast_to(weights, a.shape).sum(axis, keepdims=keepdims)
    return (a * weights).sum(axis, keepdims=keepdims) / total


@formula()
def median(a: Array, axis: int | None = None) -> Array:
    (a,) = _floats(a)
    rows = np.sort(a.ravel() if axis is None else np.moveaxis(a, operator.index(axis), -1))
    count, last = rows.shape[-1], rows[..., -1]
    return np.where(last != last, last, rows[..., (count - 1) // 2 : count // 2 + 1].mean(-1))[()]


@formula(reads=2)
def cov(
    m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Array:
    parts = [x.astype(np.float64) for x in _floats(*([m] if y is None else [m, y]))]
    if any(x.ndim not in (1, 2) or (x.ndim == 2 and 1 in x.shape) for x in parts):
        raise UnsupportedError
    rows = np.vstack([x if rowvar else x.T for x in parts])
    centred = rows - rows.mean(1, keepdims=True)
    freedom = max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return (centred @ centred.T / freedom).squeeze()


@formula(reads=2)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    spread = np.sqrt(covariance.diagonal())
    return np.clip(covariance / spread[:, None] / spread, -1, 1)
