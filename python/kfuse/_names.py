"""Lets the enums stand for their names, and gives the types the names that pickles keep."""

import enum
from typing import Any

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


def publish() -> None:
    """Without this, `alert.severity == "warning"` would be quietly false."""
    for kind in vars(_core).values():
        if isinstance(kind, enum.EnumType):
            kind.__eq__ = _is_dtype if kind is _core.DType else _has_name  # type: ignore[assignment]
    for pickled in (asarray, _core.DType, _core.Device, _core.FusionConfig):
        pickled.__module__ = "kfuse"
