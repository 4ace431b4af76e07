"""NumPy's arrays and functions, and the array API standard, lazy and fused.

    import kfuse.array_api as np

Each of NumPy's names is here. One that kfuse has nothing of its own for runs in NumPy, and
`fallbacks()` lists those that have.
"""

from typing import Any

import numpy

from kfuse.array_api import _fallback, _methods, _searching, _ufuncs, fft, linalg, random  # noqa: F401
from kfuse.array_api._array import VERSIONS, ndarray
from kfuse.array_api._creation import finfo, from_dlpack, iinfo
from kfuse.array_api._fallback import fallbacks
from kfuse.array_api._info import __array_namespace_info__

__array_api_version__ = VERSIONS[-1]
broadcast_shapes, isdtype = numpy.broadcast_shapes, numpy.isdtype

# The standard's names, and kfuse's own.
# fmt: off
__all__ = [  # noqa: F822
    "__array_api_version__", "__array_namespace_info__", "abs", "acos", "acosh", "add", "all",
    "any", "arange", "argmax", "argmin", "argsort", "asarray", "asin", "asinh", "astype", "atan",
    "atan2", "atanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "can_cast", "ceil", "clip", "complex128", "complex64", "concat", "conj",
    "copysign", "cos", "cosh", "count_nonzero", "cumulative_prod", "cumulative_sum", "diff",
    "divide", "e", "empty", "empty_like", "equal", "exp", "expand_dims", "expm1", "eye",
    "fallbacks", "fft", "finfo", "flip", "float16", "float32", "float64", "floor", "floor_divide",
    "from_dlpack", "full", "full_like", "greater", "greater_equal", "hypot", "iinfo", "imag", "inf",
    "int16", "int32", "int64", "int8", "isdtype", "isfinite", "isin", "isinf", "isnan", "less",
    "less_equal", "linalg", "linspace", "log", "log10", "log1p", "log2", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "matrix_transpose", "max", "maximum",
    "mean", "meshgrid", "min", "minimum", "moveaxis", "multiply", "nan", "ndarray", "negative",
    "newaxis", "nextafter", "nonzero", "not_equal", "ones", "ones_like", "permute_dims", "pi",
    "positive", "pow", "prod", "random", "real", "reciprocal", "remainder", "repeat", "reshape",
    "result_type", "roll", "round", "searchsorted", "sign", "signbit", "sin", "sinh", "sort",
    "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "take", "take_along_axis",
    "tan", "tanh", "tensordot", "tile", "tril", "triu", "trunc", "uint16", "uint32", "uint64",
    "uint8", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack", "var",
    "vecdot", "where", "zeros", "zeros_like",
]
# fmt: on


def __getattr__(name: str) -> Any:
    if name == "__version__":  # Scripts ask for it to learn what they may call.
        return numpy.__version__
    found = _fallback.borrowed(name)
    theirs = getattr(numpy, name)
    globals()[name] = _ufuncs.ufunc_for(theirs) if isinstance(theirs, numpy.ufunc) else found
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *numpy.__all__})


_methods.add_methods()
