"""Lets the enums stand for their names, and gives the types the names that pickles keep."""

import copyreg
import enum
import pkgutil
import sys
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._arrays import asarray, to_dtype
from kfuse._error import Error


def _has_name(member: enum.Enum, other: Any) -> bool:
    return member is other or (isinstance(other, str) and member.name == other)


def _is_dtype(dtype: _core.DType, other: Any) -> bool:
    try:
        return dtype is to_dtype(other)
    except (Error, ValueError):
        return False


def _numpy_dtype(dtype: _core.DType) -> np.dtype[Any]:
    """NumPy takes anything with this attribute as a dtype."""
    if dtype is _core.DType.bfloat16:
        raise AttributeError("NumPy has no bfloat16")
    return np.dtype(dtype.name)


def _by_name(function: Any) -> tuple[Any, ...]:
    """The extension's functions are pickled under their public names."""
    name = function.__qualname__
    homes = ("kfuse", "kfuse.cuda", "kfuse.profiling", "kfuse.selection", function.__module__)
    home = next(each for each in homes if hasattr(sys.modules[each], name.partition(".")[0]))
    return pkgutil.resolve_name, (f"{home}:{name}",)


def publish() -> None:
    """Without this, `alert.severity == "warning"` would be quietly false."""
    for kind in vars(_core).values():
        if isinstance(kind, enum.EnumType):
            kind.__eq__ = _is_dtype if kind is _core.DType else _has_name  # type: ignore[assignment]
    _core.DType.dtype = property(_numpy_dtype)  # type: ignore[attr-defined]
    values = _core.DType, _core.Device, _core.FusionConfig, _core.FusionStatsSnapshot
    for pickled in (asarray, *values):
        pickled.__module__ = "kfuse"
    for function in (_core.add, _core.Tensor.copy):
        copyreg.pickle(type(function), _by_name)
