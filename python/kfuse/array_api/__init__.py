"""NumPy's arrays and functions, and the array API standard, lazy and fused.

    import kfuse.array_api as np

Each of NumPy's names is here. One that kfuse has nothing of its own for runs in NumPy, and
`fallbacks()` lists those that have.
"""

from typing import Any

import numpy

from kfuse.array_api import _formulas, _statistics, _submodules, _ufuncs, fft, linalg, random  # noqa: F401
from kfuse.array_api._array import VERSIONS as _VERSIONS
from kfuse.array_api._array import ndarray
from kfuse.array_api._creation import finfo, from_dlpack, iinfo
from kfuse.array_api._info import __array_namespace_info__
from kfuse.array_api._searching import argsort, sort, unique_values
from kfuse.array_api._standing import borrowed as _borrowed
from kfuse.array_api._standing import fallbacks

from kfuse.array_api._methods import add_methods as _add_methods  # isort: skip

__array_api_version__ = _VERSIONS[-1]
__version__ = numpy.__version__  # A script asks for it to learn what it may call.
broadcast_shapes, isdtype = numpy.broadcast_shapes, numpy.isdtype

__all__ = ["__array_api_version__", "__array_namespace_info__", "argsort", "fallbacks", "fft"]
__all__ += ["finfo", "from_dlpack", "iinfo", "linalg", "ndarray", "random", "sort", "unique_values"]
__all__ += [name for name in numpy.__all__ if name not in __all__ and name[0] != "_"]


def __getattr__(name: str) -> Any:
    return globals().setdefault(name, _borrowed(name))


def __dir__() -> list[str]:
    return __all__


_add_methods()
