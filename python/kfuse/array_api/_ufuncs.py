"""The elementwise functions. Their usual calls are native, and the rest come here."""

import inspect
import math
import numbers
import operator
import pkgutil
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import _apply
from kfuse.array_api import _picking
from kfuse.array_api._array import DTYPES, Array, UnsupportedError, ndarray
from kfuse.array_api._convert import WEAK, array_from, cast, device_of, placed, promoted, real_only
from kfuse.array_api._fallback import OURS, in_numpy, mirror, without_idle, write_out

REDUCTIONS = {"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min}
REDUCTIONS |= {"logical_and": np.all, "logical_or": np.any}
SCANS = {"add": np.cumsum, "multiply": np.cumprod}
EQUALITIES = {"equal": operator.eq, "not_equal": operator.ne}
OPERANDS = (list, tuple, range, np.ndarray, np.generic, numbers.Number)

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


def is_operand(x: Any) -> bool:
    """Whether an operator takes it. Another library's array gets its own turn."""
    is_plain = isinstance(x, OPERANDS) and getattr(x, "__array_priority__", 0) <= 0
    return is_plain or type(x) is ndarray


def _repeats(items: Any, count: Any) -> bool:
    """As in `[0] * x.max()`, which is Python's to do."""
    is_scalar = type(count) is ndarray and count._is_scalar
    return is_scalar and count.dtype.kind in "iu" and isinstance(items, list | tuple)


class ufunc(_core._Elementwise):
    """Stands for one of NumPy's. It is an engine's op, a formula in those, or NumPy's own."""

    __module__ = "kfuse.array_api"

    def __init__(self, theirs: Any, op: str = "", formula: Any = None) -> None:
        super().__init__(op)
        self._numpy, self._has_op, self._formula = theirs, bool(op), formula
        self.__name__, self.__doc__ = theirs.__name__, theirs.__doc__
        names = ["x"] if theirs.nin == 1 else [f"x{i + 1}" for i in range(theirs.nin)]
        kinds = inspect.Parameter
        inputs = [kinds(name, kinds.POSITIONAL_ONLY) for name in names]
        out = kinds("out", kinds.POSITIONAL_OR_KEYWORD, default=None)
        self.__signature__ = inspect.Signature([*inputs, out, kinds("kwargs", kinds.VAR_KEYWORD)])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._numpy, name)

    def __repr__(self) -> str:
        return f"<kfuse ufunc {self.__name__!r}>"

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"kfuse.array_api:{self.__name__}",)

    def _resolve(self, *kinds: Any) -> Any:
        """The dtype that it computes these in, and that of its result."""
        try:
            first, *others, result = self._numpy.resolve_dtypes((*kinds, None))
        except TypeError:
            return None  # NumPy's own call has the better message.
        if any(other != first for other in others) or not {first, result} <= DTYPES.keys():
            return None
        return DTYPES[first], DTYPES[result]

    def _in_numpy(self, *args: Any, **kwargs: Any) -> Any:
        return in_numpy(self.__name__, self._numpy, *args, **kwargs)

    def _operate(self, a: Any, b: Any) -> Any:
        if self.__name__ in EQUALITIES and any(x is None or type(x) is str for x in (a, b)):
            return in_numpy(self.__name__, EQUALITIES[self.__name__], a, b)
        if self.__name__ == "multiply" and (_repeats(a, b) or _repeats(b, a)):
            return NotImplemented
        return self._call(a, b) if is_operand(a) and is_operand(b) else NotImplemented

    def _compute(self, inputs: Any) -> Array:
        device = device_of(inputs)
        given = [
            x if type(x) in (*WEAK, ndarray) else placed(array_from(x), device) for x in inputs
        ]
        if self._has_op:
            return self(*given)
        kinds = [type(x) if type(x) in WEAK[1:] else array_from(x).dtype for x in given]
        dtypes = self._formula and self._resolve(*kinds)
        if not dtypes or all(type(x) in WEAK for x in given):
            raise UnsupportedError
        return self._formula(*(array_from(x, dtypes[0].name) for x in given))

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        inputs, outs = args[: self.nin], args[self.nin :]
        kwargs = without_idle(kwargs | ({"out": outs} if outs else {}))
        out = kwargs.get("out")
        out = out[0] if isinstance(out, tuple) else out
        allowed = {"out"} if out is None else {"out", "where"}
        if len(inputs) == self.nin and self.nout == 1 and kwargs.keys() <= allowed:
            try:
                result = self._compute(inputs)
                if "where" in kwargs:
                    result = where(kwargs["where"], result, out)
                return result if out is None else write_out(out, array_from(result))
            except UnsupportedError:
                pass
        return self._in_numpy(*inputs, **kwargs)

    def _method(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return in_numpy(f"{self.__name__}.{name}", getattr(self._numpy, name), *args, **kwargs)

    def reduce(self, array: Array, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
        if self.__name__ not in REDUCTIONS or args:
            return self._method("reduce", array, axis, *args, **kwargs)
        return OURS[REDUCTIONS[self.__name__]](array, axis, **kwargs)

    def accumulate(self, array: Array, axis: int = 0, *args: Any, **kwargs: Any) -> Any:
        if self.__name__ not in SCANS:
            return self._method("accumulate", array, axis, *args, **kwargs)
        return OURS[SCANS[self.__name__]](array, axis, *args, **kwargs)

    def reduceat(self, *args: Any, **kwargs: Any) -> Any:
        return self._method("reduceat", *args, **kwargs)

    def outer(self, a: Array, b: Array, /, **kwargs: Any) -> Any:
        return self(array_from(a)[(..., *[None] * np.ndim(b))], array_from(b), **kwargs)

    def at(self, a: Array, indices: Any, /, *b: Array) -> None:
        adds = self.__name__ == "add" and type(a) is ndarray and a.dtype.kind != "b" and len(b) == 1
        if not (adds and promoted(a, b[0])[0] is a and _picking.add_at(a, indices, b[0])):
            self._method("at", a, indices, *b)


def ufunc_for(theirs: Any) -> ufunc:
    if theirs not in OURS:
        OURS[theirs] = ufunc(theirs)
    found: ufunc = OURS[theirs]
    return found


@mirror
def where(condition: Array, x1: Any = None, x2: Any = None, /) -> Any:
    if x1 is None or x2 is None:
        raise UnsupportedError
    x1, x2 = promoted(x1, x2)
    test = cast(array_from(condition), np.bool_)
    if device := device_of([test, x1, x2]):
        test, x1, x2 = (x if x._is_number else placed(x, device) for x in (test, x1, x2))
    return _apply(_core.where, test, x1, x2)


@mirror
def clip(
    x: Array, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Array:
    given = x = real_only(x)
    low, high = a_min if min is None else min, a_max if max is None else max
    if x.dtype.kind in "iu":  # A bound beyond the dtype's range is none.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    x = x if low is None else OURS[np.maximum](x, low)
    x = x if high is None else OURS[np.minimum](x, high)
    return x._copy() if x is given else x


@mirror
def round(x: Array, /, decimals: int = 0) -> Array:
    if isinstance(x, numbers.Number):
        return np.round(x, decimals)  # type: ignore[call-overload]
    x = array_from(x)
    if x.dtype.kind == "b" or (x.dtype.kind in "iu" and decimals < 0):
        raise UnsupportedError
    return _apply(_core.round, x, decimals) if decimals else _apply(_core.round, x)


@mirror
def real(x: Array, /) -> Array:
    x = array_from(x)
    return x._part(False) if x.dtype.kind == "c" else x


@mirror
def imag(x: Array, /) -> Array:
    x = array_from(x)
    return x._part(True) if x.dtype.kind == "c" else OURS[np.zeros_like](x)._read_only()


@mirror
def angle(z: Array) -> Array:
    return OURS[np.atan2](imag(z), real(z))


@mirror
def isclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    x, y, _ = promoted(a, b, 1.0)
    close = ((abs(x - y) <= abs(y) * rtol + atol) & OURS[np.isfinite](y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


@mirror
def allclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@mirror
def nan_to_num(x: Array, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    x = real_only(x)
    if x.dtype.kind != "f":
        return x._copy()
    most = float(np.finfo(x.dtype).max)
    x = where(x == math.inf, most if posinf is None else posinf, where(x != x, nan, x))
    return where(x == -math.inf, -most if neginf is None else neginf, x)


def _fmod(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        raise UnsupportedError
    return OURS[np.copysign](abs(a) % abs(b), a)


FORMULAS = {
    "positive": lambda x: x._copy(),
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

OURS.update({getattr(np, op): ufunc(getattr(np, op), op) for op in NATIVE})
OURS.update(
    {getattr(np, name): ufunc(getattr(np, name), "", how) for name, how in FORMULAS.items()}
)
