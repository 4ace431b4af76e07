"""The array's class, which is native. _methods.py gives it NumPy's methods."""

from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import DType, Engine
from kfuse._engine import config, named_engine

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
MOST_AXES = 8
DTYPES = {np.dtype(each.name): each for each in DType if each is not DType.bfloat16}

Array = Any  # An ndarray, or where it is an argument, anything that `asarray` takes.

engine = named_engine("arrays", lambda: Engine(config()))


class UnsupportedError(TypeError):
    """The engine cannot do this, so NumPy is to."""

    def __str__(self) -> str:
        return f"kfuse's arrays hold numbers, with no mask, on at most {MOST_AXES} axes"


class ArrayType(type):
    """To a script, `np.ndarray` is NumPy's class too: for `isinstance`, and to derive from."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: Any, **options: Any) -> Any:
        bases = tuple(np.ndarray if base is ndarray else base for base in bases)
        return type(name, bases, members, **options)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, np.ndarray)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, np.ndarray)


ndarray = _core._set_up_arrays(engine, ArrayType)
ndarray.__doc__ = "A NumPy array whose large ops are recorded, fused, and run when they are needed."
