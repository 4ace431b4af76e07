"""What the native half leaves to Python."""

import functools
import os
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import Device
from kfuse._core import _Caller as Caller
from kfuse._error import Error, like_numpys
from kfuse.array_api._array import DTYPES, Array, ndarray
from kfuse.array_api._convert import device_of, moved
from kfuse.array_api._convert import values_from as values_for
from kfuse.array_api._creation import zeros_like
from kfuse.array_api._picking import get_picked, set_picked
from kfuse.array_api._products import matmul
from kfuse.array_api._standing import OURS, Function, stand_for

__all__ = ["get_picked", "matmul", "set_picked", "values_for"]

# The first would keep one of our arrays as it is, inside a Series or an Index.
KNOWN_CALLERS = {"pandas.core.construction": Caller.converting, "abc": Caller.abstract}


def loop_types(ufunc: Any, *kinds: Any) -> tuple[int, int] | None:
    """The type that it converts all of these to, and that of its result."""
    try:
        first, *others, result = ufunc.resolve_dtypes((*kinds, None))
    except TypeError:
        return None  # NumPy's own call has the better message.
    if any(other.num != first.num for other in others) or not {first, result} <= DTYPES.keys():
        return None
    return first.num, result.num


def _map_leaves(change: Callable[[Any], Any], item: Any) -> Any:
    if type(item) is dict:
        return {name: _map_leaves(change, each) for name, each in item.items()}
    if not isinstance(item, list | tuple):
        return change(item)
    return getattr(type(item), "_make", type(item))([_map_leaves(change, x) for x in item])


def off_device(function: Function, args: Any, kwargs: dict[str, Any], reads: int) -> Any:
    """Runs one of NumPy's on copies of the arrays that are on a GPU."""
    copies: list[tuple[Array, Array, bytes | None]] = []

    def copy(item: Any, is_read: bool = False) -> Any:
        if type(item) is not ndarray or item.device == "cpu":
            return item
        made = moved(item[...], "cpu")
        made.setflags(write=item.flags.writeable)
        copies.append((item, made, None if is_read else made.tobytes()))
        return made

    def back(result: Any) -> Any:
        if not isinstance(result, np.ndarray | np.generic) or result.dtype not in DTYPES:
            return result
        for item, made, _ in copies:
            if result is made:
                return item
        if isinstance(result, np.ndarray) and type(result) is not ndarray:
            return result
        there = moved(result, device)
        # A write to what would be a view must not be lost.
        if any(np.may_share_memory(result, made) for _, made, _ in copies):
            there.setflags(write=False)
        return there

    device = device_of([*args, *kwargs.values()])
    given = (*_map_leaves(lambda x: copy(x, True), args[:reads]), *_map_leaves(copy, args[reads:]))
    result = _core._in_numpy(function, given, _map_leaves(copy, kwargs), reads)
    for item, made, before in copies:
        if before is not None and made.tobytes() != before:
            item[...] = made
    return _map_leaves(back, result)


def on_device(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call with `device`."""
    device = kwargs.pop("device")
    try:
        device = None if device is None else Device(device)
    except Error as error:
        raise like_numpys(str(error), error.code) from None
    record = function._record
    is_elsewhere = device not in (None, device_of(args) or "cpu")
    if is_elsewhere and getattr(record, "takes_device", False):
        made = record(*args, **kwargs, device=device)
        if made is not NotImplemented:
            return made
    made = function(*args, **kwargs)
    if (
        kwargs.get("copy") is False
        and function.__name__ != "astype"
        and device not in (None, made.device)
    ):
        raise ValueError(f"{function.__name__}: another device takes a copy, and copy is False")
    return moved(made, device)


def _is_known(kind: type) -> bool:
    """Any other library's array has to wrap ours, and so gets the call."""
    return kind is ndarray or issubclass(kind, np.ndarray)


def take_ufunc(theirs: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    for x in args + kwargs.get("out", ()):
        if hasattr(type(x), "__array_ufunc__") and not _is_known(type(x)):
            return NotImplemented
    if theirs not in OURS:
        return _core._in_numpy(getattr(theirs, method), args, kwargs, 0)
    return (OURS[theirs] if method == "__call__" else getattr(OURS[theirs], method))(
        *args, **kwargs
    )


def _hides_arrays(item: Any) -> bool:
    """NumPy would find ours in it again, as in a deque, and the call would go round for ever."""
    if type(item) in (list, tuple):
        return any(map(_hides_arrays, item))
    if isinstance(item, np.ndarray):
        return bool(item.dtype == object)
    return hasattr(type(item), "__iter__") and not isinstance(item, str)


@functools.cache
def _without_protocol(theirs: Any) -> Any:
    path = f"{theirs.__module__}.{theirs.__name__}".removeprefix("numpy.")
    return stand_for(getattr(theirs, "_implementation", theirs), path, counts_all=True)


def route_function(theirs: Any, kinds: Any, args: Any, kwargs: Any) -> Function | None:
    """What is to answer a call of one of NumPy's own functions."""
    if not all(map(_is_known, kinds)):
        return None
    if theirs in OURS and not any(map(_hides_arrays, (*args, *kwargs.values()))):
        return OURS[theirs]  # type: ignore[no-any-return]
    return _without_protocol(theirs)  # type: ignore[no-any-return]


def kind_of_caller(module: str) -> Caller:
    """It needs NumPy's arrays if its package has compiled parts, and it has not asked for ours."""
    if module in KNOWN_CALLERS:
        return KNOWN_CALLERS[module]
    package = module.partition(".")[0]
    ours = sys.modules["kfuse.array_api"]
    members = list(getattr(sys.modules.get(module), "__dict__", {}).values())
    is_asked = package in ("scipy", "sklearn") and os.environ.get("SCIPY_ARRAY_API") == "1"
    if is_asked or package in ("array_api_compat", "array_api_extra"):
        return Caller.standard
    if package == "kfuse" or any(each is ours for each in members):
        return Caller.plain
    parts = (x for name, x in list(sys.modules.items()) if name.startswith(f"{package}."))
    loaders = (getattr(x, "__dict__", {}).get("__loader__") for x in parts)
    is_compiled = any(isinstance(loader, ExtensionFileLoader) for loader in loaders)
    return Caller.compiled if is_compiled else Caller.plain


def no_imaginary_part(x: Array) -> Array:
    zeros = zeros_like(x, order="A")
    zeros.setflags(write=False)
    return zeros


def set_attribute(x: Array, name: str, value: Any) -> None:
    def change(theirs: Any) -> Any:
        setattr(theirs, name, value)
        return theirs.view()

    if name in ("shape", "dtype", "strides"):
        _core._become(x, _core._view(change, x))
    elif name == "real" or (name == "imag" and x.dtype.kind == "c"):
        getattr(x, name)[...] = value
    else:
        _core._in_numpy(setattr, (x, name, value), {}, 0)
