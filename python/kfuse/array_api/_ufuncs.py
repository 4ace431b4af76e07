"""The elementwise functions. Their usual calls are native, and the rest come here."""

import functools
import inspect
import math
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import _apply
from kfuse.array_api import _picking
from kfuse.array_api._array import DTYPES, Array, UnsupportedError, ndarray
from kfuse.array_api._convert import WEAK, array_from, copy_of, operands, promoted, real_only
from kfuse.array_api._standing import OURS, Function, When, attempt, mirror, stand_for

REDUCTIONS = {"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min}
REDUCTIONS |= {"logical_and": np.all, "logical_or": np.any}
SCANS = {"add": np.cumsum, "multiply": np.cumprod}

# fmt: off
# The engine has these under the standard's names.
NATIVE = (
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "ceil", "conj", "copysign", "cos", "cosh", "divide", "equal", "exp", "expm1", "floor",
    "floor_divide", "greater", "greater_equal", "hypot", "isfinite", "isinf", "isnan", "less",
    "less_equal", "log", "log10", "log1p", "log2", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "maximum", "minimum", "multiply", "negative", "nextafter",
    "not_equal", "pow", "reciprocal", "remainder", "sign", "signbit", "sin", "sinh", "sqrt",
    "square", "subtract", "tan", "tanh", "trunc",
)
# fmt: on


@mirror(reads=3)
def where(condition: Array, x1: Any, x2: Any, /) -> Any:
    if any(type(x) is int for x in (x1, x2)):  # One that does not fit wraps.
        dtype = np.result_type(*(x if type(x) in WEAK else array_from(x).dtype for x in (x1, x2)))
        x1, x2 = (np.asarray(x).astype(dtype) if type(x) is int else x for x in (x1, x2))
    result = _apply(_core.where, array_from(condition, np.bool_), *promoted(x1, x2))
    return result if result.ndim > 0 or type(result) is ndarray else array_from(result)


@mirror()
def clip(
    x: Array, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Array:
    given = x = real_only(x)
    low, high = a_min if min is None else min, a_max if max is None else max
    if x.dtype.kind in "iu":  # A bound beyond the dtype's range is none.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    bounds = [
        each if type(each) in WEAK else array_from(each) for each in (low, high) if each is not None
    ]
    x = array_from(x, np.result_type(x.dtype, *(y if type(y) in WEAK else y.dtype for y in bounds)))
    if _core._is_differentiating() and x.dtype.kind == "f":  # Its bounds share no gradient.
        ends = (y if y is None or type(y) in WEAK else array_from(y, x.dtype) for y in (low, high))
        return _apply(_core.clip, x, *ends)
    x = x if low is None else OURS[np.maximum](x, low)
    x = x if high is None else OURS[np.minimum](x, high)
    return +x if x is given else x


# It takes the standard's names for the bounds too.
clip.__signature__ = inspect.signature(lambda x, /, min=None, max=None, out=None, **kwargs: x)


@mirror(When.large, "round", "around")
def round(x: Array, /, decimals: int = 0) -> Array:
    x = array_from(x)
    if (
        x.dtype.kind == "b"
        or (x.dtype.kind in "iu" and decimals < 0)
        or (decimals and x.dtype == "f2")
    ):
        raise UnsupportedError
    if x.dtype.kind in "iu":
        return +x
    return _apply(_core.round, x, decimals) if decimals else _apply(_core.round, x)


@mirror()
def angle(z: Array) -> Array:
    z = array_from(z)
    return OURS[np.atan2](z.imag if z.dtype.kind == "c" else 0, z.real)


@mirror(reads=2)
def isclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    x = a if type(a) in WEAK else array_from(a)
    y = b if type(b) in WEAK else promoted(b, 1.0)[0]
    close = ((abs(x - y) <= abs(y) * rtol + atol) & OURS[np.isfinite](y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


@mirror(reads=2)
def allclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@mirror(reads=0)
def nan_to_num(x: Array, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    x = real_only(x)
    if x.dtype.kind != "f":
        return x.copy("K")
    most = np.finfo(x.dtype).max
    instead = (nan, most if posinf is None else posinf, -most if neginf is None else neginf)
    for_nan, high, low = (np.asarray(each).astype(x.dtype, casting="same_kind") for each in instead)
    return where(x != x, for_nan, where(x == math.inf, high, where(x == -math.inf, low, x)))


def root(x: Array, degree: float = 2) -> Array:
    """Of a norm or a deviation, whose gradient at 0 is 0."""

    def plain(y: Array) -> Array:
        return OURS[np.sqrt](y) if degree == 2 else y ** (1 / degree)

    if degree < 0 or not _core._is_differentiating():
        return plain(x)
    return where(x == 0, 0, plain(where(x == 0, 1, x)))[()]


def _fmod(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        raise UnsupportedError
    return OURS[np.copysign](abs(a) % abs(b), a)


FORMULAS = {
    "positive": lambda x: copy_of(x) if x.ndim else _apply(lambda same: same, x),
    "rint": round,
    "fabs": abs,
    "fmod": _fmod,
    "fmax": lambda a, b: where((a > real_only(b)) | (b != b), a, b),
    "fmin": lambda a, b: where((a < real_only(b)) | (b != b), a, b),
    "exp2": lambda x: 2**x,
    "float_power": lambda a, b: a**b,
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, (OURS[np.sign](x) + 1) / 2),
    **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
}


def _call(theirs: Any, formula: Function | None, /, *args: Any, **kwargs: Any) -> Array:
    """A formula, or an op with `where`."""
    inputs, outs = args[: theirs.nin], args[theirs.nin :] or kwargs.pop("out", ())
    (out,) = (outs or (None,)) if isinstance(outs, tuple) else (outs,)
    mask = kwargs.pop("where", True)
    if kwargs or (formula is None and mask is True) or (out is None and mask is not True):
        raise UnsupportedError
    given = [x if type(x) in WEAK[1:] else array_from(x) for x in inputs]
    kinds = (type(x) if type(x) in WEAK else x.dtype for x in given)
    *dtypes, _ = theirs.resolve_dtypes((*kinds, None))
    if mask is not True and not (type(out) is ndarray and _core._is_remote([out, mask, given])):
        raise UnsupportedError  # It would write the other elements too.
    if len(set(dtypes)) > 1 or dtypes[0] not in DTYPES:
        raise UnsupportedError
    result = (formula or OURS[theirs])(*(array_from(x, dtypes[0]) for x in given))
    if out is None:
        return result[()] if result.ndim == 0 else result
    if type(out) is not ndarray or result.dtype != out.dtype or result.ndim > out.ndim:
        raise UnsupportedError
    out[...] = result if mask is True else where(mask, result, out)
    return out


def _recorder(theirs: Any, formula: Function | None) -> Function:
    call = functools.partial(_call, theirs, formula)
    plain = attempt(lambda *args: call(*args), theirs)
    other = attempt(
        lambda *args, out=(), **more: call(*args, out=out, **more), theirs, lays_out=False
    )
    return lambda *args, **more: (other if more or len(args) > theirs.nin else plain)(*args, **more)


def _methods(theirs: Any) -> dict[str, Any]:
    name = theirs.__name__

    def reduce(array: Array, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False) -> Any:
        options = {} if dtype is None else {"dtype": dtype}
        return OURS[REDUCTIONS[name]](array_from(array), axis, keepdims=keepdims, **options)

    def accumulate(array: Array, axis: int = 0, dtype: Any = None) -> Any:
        return OURS[SCANS[name]](array_from(array), axis + 0, dtype)

    def outer(a: Array, b: Array, /) -> Any:
        a, b = operands(a, b)
        return OURS[theirs](a[(..., *[None] * b.ndim)], b)

    def at(a: Array, indices: Any, b: Array, /) -> None:
        if type(a) is not ndarray or a.dtype.kind == "b" or promoted(a, b)[0] is not a:
            raise UnsupportedError
        _picking.add_at(a, indices, b)

    ways: dict[str, tuple[Function, dict[str, Any]]] = {}
    if name in REDUCTIONS:
        ways["reduce"] = reduce, {"reads": 1}
    if name in SCANS:
        ways["accumulate"] = accumulate, {"reads": 1}
    if theirs.nin == 2:
        ways["outer"] = outer, {"when": When.product, "reads": 2}
    if name == "add":
        ways["at"] = at, {"when": When.remote, "writes_first": True}
    methods = {method: getattr(theirs, method) for method in ways}
    return {
        method: stand_for(
            methods[method], f"{name}.{method}", attempt(way, methods[method]), **options
        )
        for method, (way, options) in ways.items()
    }


def _add(name: str, op: str, formula: Function | None) -> None:
    theirs = getattr(np, name)
    # As a power, it takes three times as long as NumPy's.
    when = When.remote if name == "exp2" else When.large
    record = _recorder(theirs, formula)
    ours = stand_for(theirs, theirs.__name__, record, when=when, reads=theirs.nin, op=op)
    vars(ours).update(_methods(theirs))
    OURS[theirs] = ours


for _name in NATIVE:
    _add(_name, _name, None)
for _name, _formula in FORMULAS.items():
    _add(_name, "", _formula)
