"""Takes the tensors out of nested lists, tuples and dicts, and puts others in their places."""

import enum
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kfuse._core import Device, Size, Tensor, _scalar_as_array, _signature_of, _signature_of_array
from kfuse._error import Error

DEEPEST = 64  # A list may hold itself.
FIXED = (int, str, bytes, type(None), enum.Enum, Device, np.dtype)


def is_array(item: Any) -> bool:
    """One of NumPy's own, or of kfuse.array_api's."""
    return getattr(item, "__class__", None) is np.ndarray


def describe(item: Any, leaves: list[Any], depth: int = 0) -> Any:
    """A key that is equal for items that one capture serves. Their data goes to `leaves`."""
    kind = type(item)
    if kind is Tensor:
        leaves.append(item)
        return _signature_of(item)
    if is_array(item):
        importlib.import_module("kfuse.array_api")
        leaves.append(item)
        return np.ndarray, _signature_of_array(item)
    if depth == DEEPEST:
        raise Error(f"compile: lists, tuples and dicts may be nested {DEEPEST} deep at most")
    if isinstance(item, tuple | list):
        return kind, *[describe(each, leaves, depth + 1) for each in item]
    if isinstance(item, dict):
        return (
            kind,
            describe(tuple(item), [], depth + 1),
            describe([*item.values()], leaves, depth + 1),
        )
    if kind is Size:
        leaves.append(item)
        return Size
    if isinstance(item, float | complex | np.generic):
        return kind, repr(item)  # 0.0 and -0.0 are equal, and NaN is not equal to itself.
    if isinstance(item, FIXED):
        return kind, item
    raise Error(
        f"compile: it takes and returns tensors, plain arrays, numbers, strings, and lists, tuples "
        f"and dicts of them, and met a {kind.__name__}. Convert another kind of array with "
        f"asarray, and pass an object's tensors themselves."
    )


def replace(item: Any, replacement: Callable[[Any], Any]) -> Any:
    """A copy of some lists, tuples and dicts, with any part for which there is another."""
    if (other := replacement(item)) is not None:
        return other
    if isinstance(item, tuple | list):
        return getattr(item, "_make", type(item))([replace(x, replacement) for x in item])
    if isinstance(item, dict):
        made = item.copy()
        for name, x in item.items():
            made[name] = replace(x, replacement)
        return made
    return item


def with_scalars_as_arrays(item: Any) -> Any:
    """Makes each of NumPy's scalars in some lists, tuples and dicts an array with no axes."""
    return replace(item, lambda x: _scalar_as_array(x) if isinstance(x, np.generic) else None)


def rebuild(like: Any, leaves: Iterator[Any]) -> Any:
    """The same nesting, with the next of `leaves` for each tensor, array, Size or Ellipsis."""
    if like is ... or isinstance(like, Tensor | Size) or is_array(like):
        return next(leaves)
    if isinstance(like, tuple | list):
        items = [rebuild(each, leaves) for each in like]
        return getattr(like, "_make", type(like))(items)
    if isinstance(like, dict):
        made = like.copy()
        for name, each in like.items():
            made[name] = rebuild(each, leaves)
        return made
    return like


def summary(item: Any) -> str:
    """Its shapes and dtypes, or its value."""
    if isinstance(item, Tensor) or is_array(item):
        return f"{item.dtype.name}{list(item.shape)}" + f" on {item.device}" * (
            str(item.device) != "cpu"
        )
    if isinstance(item, dict):
        return "{" + ", ".join(f"{name!r}: {summary(x)}" for name, x in item.items()) + "}"
    if isinstance(item, tuple | list):
        inside = ", ".join(map(summary, item))
        return f"({inside})" if isinstance(item, tuple) else f"[{inside}]"
    return "a Size" if isinstance(item, Size) else repr(item)
