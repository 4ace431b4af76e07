"""Linear algebra. Products and norms are fused, and factorisations are NumPy's."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SlogdetResult, SVDResult

from kfuse import _core
from kfuse.array_api import _creation, _gradients, _products, _shapes, _statistics
from kfuse.array_api._array import Array, UnsupportedError
from kfuse.array_api._convert import array_from, inexact, operands, promoted
from kfuse.array_api._external import Result, external
from kfuse.array_api._standing import When, borrowed, mirror
from kfuse.array_api._ufuncs import root

# fmt: off
__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "inv", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm",
    "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]
# fmt: on

diagonal, matrix_transpose = borrowed("linalg.diagonal"), borrowed("linalg.matrix_transpose")
factorisation = mirror(When.remote, counts_all=True)


def __getattr__(name: str) -> Any:
    return borrowed(f"linalg.{name}")


class _Matrices:
    """An argument of a factorisation. NumPy gives the error for any that is no such thing."""

    def __init__(self, x: Array, *, square: bool = True) -> None:
        self.x = x = inexact(x)
        if x.ndim < 2 or x.dtype == np.float16 or (square and x.shape[-1] != x.shape[-2]):
            raise UnsupportedError
        *self.batch, self.rows, self.columns = x.shape
        self.least = min(self.rows, self.columns)
        self.real, self.complex = np.finfo(x.dtype).dtype, np.promote_types(x.dtype, np.complex64)

    def like(self, *extents: int, dtype: Any = None) -> Result:
        return (*self.batch, *extents), dtype or self.x.dtype

    def run(self, name: str, *results: Result, **options: Any) -> list[Array]:
        function = functools.partial(getattr(np.linalg, name), **options)
        known = _gradients.OF_MATRICES.get(name)
        rule = functools.partial(known, **options) if known else None
        return external(f"linalg.{name}", function, [self.x], results, gradient=rule)


@factorisation
def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    m = _Matrices(x)
    return m.run("cholesky", m.like(m.rows, m.rows), upper=upper)[0]


@factorisation
def inv(x: Array, /) -> Array:
    m = _Matrices(x)
    return m.run("inv", m.like(m.rows, m.rows))[0]


@factorisation
def det(x: Array, /) -> Array:
    m = _Matrices(x)
    return m.run("det", m.like())[0]


@factorisation
def slogdet(x: Array, /) -> SlogdetResult:
    m = _Matrices(x)
    return SlogdetResult(*m.run("slogdet", m.like(), m.like(dtype=m.real)))


def _complex(x: Array) -> _Matrices:
    """For a real matrix, the dtype of NumPy's results depends on their values."""
    if array_from(x).dtype.kind != "c":
        raise UnsupportedError
    return _Matrices(x)


@factorisation
def eig(x: Array, /) -> EigResult:
    m = _complex(x)
    values, vectors = m.like(m.rows, dtype=m.complex), m.like(m.rows, m.rows, dtype=m.complex)
    return EigResult(*m.run("eig", values, vectors))


@factorisation
def eigvals(x: Array, /) -> Array:
    m = _complex(x)
    return m.run("eigvals", m.like(m.rows, dtype=m.complex))[0]


@factorisation
def eigh(x: Array, /, UPLO: str = "L") -> EighResult:
    m = _Matrices(x)
    return EighResult(
        *m.run("eigh", m.like(m.rows, dtype=m.real), m.like(m.rows, m.rows), UPLO=UPLO)
    )


@factorisation
def eigvalsh(x: Array, /, UPLO: str = "L") -> Array:
    m = _Matrices(x)
    return m.run("eigvalsh", m.like(m.rows, dtype=m.real), UPLO=UPLO)[0]


@factorisation
def qr(x: Array, /, mode: str = "reduced") -> QRResult:
    if mode not in ("reduced", "complete"):
        raise UnsupportedError
    m = _Matrices(x, square=False)
    inner = m.least if mode == "reduced" else m.rows
    return QRResult(*m.run("qr", m.like(m.rows, inner), m.like(inner, m.columns), mode=mode))


@factorisation
def svd(x: Array, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return svdvals(x)
    m = _Matrices(x, square=False)
    left, right = (m.rows, m.columns) if full_matrices else (m.least, m.least)
    results = m.like(m.rows, left), m.like(m.least, dtype=m.real), m.like(right, m.columns)
    return SVDResult(*m.run("svd", *results, full_matrices=full_matrices))


@factorisation
def svdvals(x: Array, /) -> Array:
    m = _Matrices(x, square=False)
    return m.run("svdvals", m.like(m.least, dtype=m.real))[0]


def _tolerance(rtol: Any) -> dict[str, Any]:
    if not isinstance(rtol, float | int | None):
        raise UnsupportedError
    return {} if rtol is None else {"rtol": rtol}


@factorisation
def pinv(x: Array, /, *, rtol: Any = None) -> Array:
    m = _Matrices(x, square=False)
    return m.run("pinv", m.like(m.columns, m.rows), **_tolerance(rtol))[0]


@factorisation
def matrix_rank(x: Array, /, *, rtol: Any = None) -> Array:
    m = _Matrices(x, square=False)
    if m.least == 0:
        return _creation.zeros(m.batch, np.int64, device=m.x.device)
    return m.run("matrix_rank", m.like(dtype=np.int64), **_tolerance(rtol))[0]


@mirror(When.remote, reads=2, counts_all=True)
def solve(x1: Array, x2: Array, /) -> Array:
    a, b = promoted(*map(inexact, operands(x1, x2)))
    m = _Matrices(a)
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != m.rows:
        raise UnsupportedError
    shape = (*np.broadcast_shapes(m.batch, b.shape[:-2]), *b.shape[-2:])
    rule = _gradients.of_solve
    return external("linalg.solve", np.linalg.solve, [a, b], [(shape, a.dtype)], gradient=rule)[0]


@mirror(When.remote)
def matrix_power(x: Array, n: int, /) -> Array:
    x = array_from(x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise UnsupportedError
    if n == 0:
        one = _creation.eye(x.shape[-1], dtype=x.dtype, device=x.device)
        return _shapes.broadcast_to(one, x.shape).copy()
    factor = inv(x) if n < 0 else x
    result = factor.copy()
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ factor if digit == "1" else result @ result
    return result


@mirror(When.remote)
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    if any(x.shape[axis] != 3 for x in operands(x1, x2)):
        raise UnsupportedError
    return _products.cross(x1, x2, axis=axis)


@mirror(reads=2)
def matmul(x1: Array, x2: Array, /) -> Array:
    return _products.matmul(x1, x2)


@mirror(reads=2)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    return _products.vecdot(x1, x2, axis=axis)


@mirror(When.remote)
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return _statistics.trace(x, offset, -2, -1, dtype)


@mirror(reads=2)
def outer(x1: Array, x2: Array, /) -> Array:
    if any(x.ndim != 1 for x in operands(x1, x2)):
        raise UnsupportedError
    return _products.outer(x1, x2)


@mirror(reads=2)
def tensordot(x1: Array, x2: Array, /, *, axes: Any = 2) -> Array:
    return _products.tensordot(x1, x2, axes)


@mirror()
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Array:
    x = inexact(x)
    if x.size == 0 or isinstance(ord, str):
        raise UnsupportedError
    if ord == 2:
        squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
        return root(_statistics.sum(squares, axis, keepdims=keepdims))
    if math.isinf(ord):
        return (_statistics.max if ord > 0 else _statistics.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return _statistics.sum(x != 0, axis, x.real.dtype, keepdims=keepdims)
    return root(_statistics.sum(abs(x) ** ord, axis, keepdims=keepdims), ord)


@mirror(When.remote)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    x = inexact(x)
    if x.ndim < 2 or x.size == 0:
        raise UnsupportedError
    if ord == "fro":
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = _statistics.sum(svdvals(x), -1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        sizes = (
            svdvals(x) if abs(ord) == 2 else _statistics.sum(abs(x), -2 if abs(ord) == 1 else -1)
        )
        result = (_statistics.max if ord > 0 else _statistics.min)(sizes, -1)
    else:
        raise UnsupportedError
    return result[..., None, None] if keepdims else result


@mirror()
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    if ord is None and axis is None and _core._is_in_memory(x):
        raise UnsupportedError  # It is one call of BLAS.
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (ord is None and (axis is None or len(axes) == 2)):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise UnsupportedError
    result = matrix_norm(_shapes.moveaxis(x, axes, (-2, -1)), ord=ord)
    return borrowed("expand_dims")(result, axes) if keepdims else result
