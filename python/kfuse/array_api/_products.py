"""Products. Each is a `matmul`, or a multiplication and a sum, of views."""

import math
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kfuse import _core
from kfuse._core import _apply
from kfuse._core import _Shortcut as Shortcut
from kfuse.array_api._array import MOST_AXES, Array, UnsupportedError
from kfuse.array_api._convert import array_from, cast, operands, promoted
from kfuse.array_api._shapes import diagonal, moveaxis, stack
from kfuse.array_api._standing import When, laid_out, mirror

Labelled = tuple[Array, str]  # With a letter for each axis.
LEAST_COMPLEX_EXTENT = 16


def _total(x: Array, axes: Any) -> Array:
    return cast(_apply(_core.sum, array_from(x), axes), x.dtype)


def _leave_to_blas(a: Array, b: Array, is_thin: bool) -> None:
    """It is quicker for a thin complex product, and for two vectors that leave nothing to fuse."""
    if _core._is_remote([a, b]):
        return
    are_vectors = a.ndim == b.ndim == 1 and _core._is_in_memory(a) and _core._is_in_memory(b)
    if are_vectors or (is_thin and "c" in (a.dtype.kind, b.dtype.kind)):
        raise UnsupportedError


@mirror(reads=2, shortcut=Shortcut.matmul)
def matmul(x1: Array, x2: Array, /) -> Array:
    a, b = promoted(*operands(x1, x2))
    _leave_to_blas(
        a,
        b,
        min(a.shape[-2:] + b.shape[-2:], default=0) < LEAST_COMPLEX_EXTENT or 1 in (a.ndim, b.ndim),
    )
    if a.dtype.kind == "b":
        return _apply(_core.matmul, cast(a, np.int64), cast(b, np.int64)) > 0
    return _apply(_core.matmul, a, b)


@mirror(reads=2)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(x, axis, -1) for x in operands(x1, x2))
    _leave_to_blas(a, b, False)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: vectors of {a.shape[-1]} and {b.shape[-1]} do not fit")
    return _total(a.conj() * b, -1)


@mirror(reads=2)
def tensordot(x1: Array, x2: Array, /, axes: Any = 2) -> Array:
    a, b = operands(x1, x2)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    inner = [a.shape[axis] for axis in left]
    if inner != [b.shape[axis] for axis in right]:
        raise ValueError(f"tensordot: shapes {a.shape} and {b.shape} do not fit on axes {axes}")
    a, b = moveaxis(a, left, range(-len(inner), 0)), moveaxis(b, right, range(len(inner)))
    rows, columns = a.shape[: a.ndim - len(inner)], b.shape[len(inner) :]
    if len(rows + columns) > MOST_AXES:
        raise UnsupportedError
    m, k, n = map(math.prod, (rows, inner, columns))
    return matmul(a.reshape((m, k)), b.reshape((k, n))).reshape(rows + columns)


def _or_scalar(x: Array) -> Array:
    return x if x.ndim > 0 else x[()]


@mirror(reads=2, shortcut=Shortcut.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = operands(a, b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@mirror(reads=2)
def inner(a: Array, b: Array, /) -> Array:
    a, b = operands(a, b)
    return a * b if a.ndim == 0 or b.ndim == 0 else _or_scalar(tensordot(a, b, (-1, -1)))


@mirror(reads=2)
def vdot(a: Array, b: Array, /) -> Array:
    return vecdot(*(x.reshape(-1) for x in operands(a, b)))


@mirror(When.product, reads=2)
def outer(a: Array, b: Array) -> Array:
    a, b = operands(a, b)
    return a.reshape((a.size, 1)) * b.reshape(-1)


@mirror(reads=2)
def cross(a: Array, b: Array, *, axis: int = -1) -> Array:
    a, b = (moveaxis(x, axis, -1) for x in operands(a, b))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise UnsupportedError
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axis)


def _parse(subscripts: str, arrays: list[Array]) -> tuple[list[Labelled], str]:
    """NumPy has found nothing wrong with them."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    terms, dotted = [], ""
    for x, term in zip(arrays, given.split(","), strict=True):
        dots = spare[: x.ndim - len(term) + 3][::-1] if "..." in term else ""
        dotted = max(dotted, dots, key=len)
        terms.append((x, term.replace("...", dots)))
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    return terms, result.replace("...", dotted)


def _reduced(x: Array, labels: str, wanted: str) -> Labelled:
    """With each label once, and only those that are wanted."""
    for label in labels:
        if labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            x = diagonal(x, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    gone = tuple(axis for axis, label in enumerate(labels) if label not in wanted)
    return _total(x, gone) if gone else x, "".join(c for c in labels if c in wanted)


def _spread(term: Labelled, order: str) -> Array:
    """With those axes, of which any that it lacks has extent 1."""
    x, labels = term
    x = array_from(x).transpose([labels.index(c) for c in order if c in labels])
    return x[(*(slice(None) if c in labels else None for c in order), ...)]


def _contracted(left: Labelled, right: Labelled, wanted: str) -> Labelled:
    left, right = _reduced(*left, wanted + right[1]), _reduced(*right, wanted + left[1])
    batch = "".join(c for c in left[1] if c in right[1] and c in wanted)
    depth = "".join(c for c in left[1] if c not in wanted)
    rows = "".join(c for c in left[1] if c not in right[1])
    columns = "".join(c for c in right[1] if c not in left[1])
    kept = batch + rows + columns
    if len(kept + depth) > MOST_AXES:
        raise UnsupportedError
    a, b = _spread(left, batch + rows + depth), _spread(right, batch + depth + columns)
    inner = a.shape[len(batch + rows) :]
    if not (depth and (rows or columns)) or inner != b.shape[len(batch) : len(batch + depth)]:
        product = _spread(left, kept + depth) * _spread(right, kept + depth)
        return _reduced(product, kept + depth, kept)
    down, across = a.shape[len(batch) : len(batch + rows)], b.shape[len(batch + depth) :]
    a = a.reshape((*a.shape[: len(batch)], math.prod(down), math.prod(inner)))
    b = b.reshape((*b.shape[: len(batch)], math.prod(inner), math.prod(across)))
    product = matmul(a, b)
    return product.reshape((*product.shape[:-2], *down, *across)), kept


@mirror(reads=32, lays_out=False)
def einsum(subscripts: Any, /, *given: Array, dtype: Any = None, optimize: Any = False) -> Array:
    """Its operands are always multiplied two at a time, in a cheap order."""
    if not isinstance(subscripts, str):
        raise UnsupportedError
    arrays = promoted(*operands(*given))
    if dtype is not None and dtype != arrays[0].dtype:
        raise UnsupportedError
    stand_ins = [np.broadcast_to(0.0, x.shape) for x in arrays]
    (_, *path), _ = np.einsum_path(subscripts, *stand_ins, optimize=("greedy", 2**62))
    terms, result = _parse(subscripts, arrays)
    if len(terms) == 1 and result and set(terms[0][1]) <= set(result):
        return _core._view(lambda phantom: np.einsum(subscripts, phantom), arrays[0])
    for places in path:
        chosen = [terms.pop(place) for place in sorted(places, reverse=True)]
        term = chosen.pop()
        while chosen:
            other = chosen.pop()
            term = _contracted(term, other, result + "".join(each for _, each in terms + chosen))
        terms.append(term)
    x, labels = _reduced(*terms[0], result)
    if not result:
        return _or_scalar(x)
    return laid_out(_spread((x, labels), result), np.einsum, (subscripts, *operands(*given)), {})
