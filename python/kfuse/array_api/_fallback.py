"""What the engine cannot do runs in NumPy, and is counted."""

import functools
import inspect
import operator
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kfuse import _core
from kfuse.array_api._array import Array, UnsupportedError, ndarray
from kfuse.array_api._convert import device_of, engine_dtype, from_numpy, placed

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

OURS: dict[Any, Any] = {}  # By NumPy's function.
# They change their first argument. A method of the first two names does, and a function does not.
WRITERS = ("copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "shuffle", "at")
# Values of NumPy's keywords that change nothing here.
IDLE_KEYWORDS = {
    "out": (None,),
    "like": (None,),
    "where": (True,),
    "order": (None, "C"),
    "subok": (True, False),
    "dtype": (None,),
}
NO_VALUE = np._NoValue


class Fallback(NamedTuple):
    """One of NumPy's functions, with how often it ran and for how long."""

    name: str
    calls: int
    seconds: float


class Fallbacks(list[Fallback]):
    def __repr__(self) -> str:
        rows = [f"{calls:>8} {seconds * 1e3:>11.3f}  {name}" for name, calls, seconds in self]
        return (
            "\n".join(["   calls          ms  in NumPy", *rows])
            if self
            else "Nothing ran in NumPy."
        )


_tallies: dict[str, Fallback] = {}
_lock = threading.Lock()


def fallbacks(*, reset: bool = False) -> list[Fallback]:
    """What has run in NumPy and not in kfuse, the longest first. It prints as a table."""
    with _lock:
        report = Fallbacks(sorted(_tallies.values(), key=operator.attrgetter("seconds"))[::-1])
        if reset:
            _tallies.clear()
    return report


def timed(name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    start = time.perf_counter()
    try:
        return function(*args, **kwargs)
    finally:
        seconds = time.perf_counter() - start
        with _lock:
            _, calls, before = _tallies.get(name) or (name, 0, 0.0)
            _tallies[name] = Fallback(name, calls + 1, before + seconds)


def _map_leaves(change: Function, item: Any) -> Any:
    kind = type(item)
    if kind is dict:
        return {name: _map_leaves(change, each) for name, each in item.items()}
    if kind is slice:
        return slice(*map(change, (item.start, item.stop, item.step)))
    if not isinstance(item, list | tuple):
        return change(item)
    if set(map(type, item)) <= {int, float, str}:
        return item
    return getattr(kind, "_make", kind)([_map_leaves(change, each) for each in item])


class _Crossing:
    """The arrays of one call, on their way to NumPy and back."""

    def __init__(self) -> None:
        self.ours: dict[int, tuple[Any, Array]] = {}  # By the id of what NumPy gets.
        self.written: list[tuple[Array, Any]] = []
        self.theirs: list[Any] = []
        self.has_wrappers = False  # Of memory that cannot be seen from here, as pandas' are.

    def to_read(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            self.theirs.append(item)
        if type(item) is not ndarray:
            is_numpys = isinstance(item, np.ndarray | np.generic)
            self.has_wrappers |= not is_numpys and hasattr(item, "__array__")
            return item
        value = item._value()
        self.ours[id(value)] = value, item
        return value

    def to_write(self, item: Any) -> Any:
        if type(item) is not ndarray:
            return self.to_read(item)
        value = item._numpy().copy()
        self.ours[id(value)] = value, item
        self.written.append((item, value))
        return value

    def back(self, result: Any) -> Any:
        is_scalar = isinstance(result, np.generic)
        if not (type(result) is np.ndarray or (is_scalar and self.ours)):
            return result
        if id(result) in self.ours:
            return self.ours[id(result)][1]
        if not is_scalar and isinstance(result.base, memoryview) and result.flags.writeable:
            return result  # It is a window on someone's buffer, as from frombuffer.
        try:
            if is_scalar:
                return _core._from_number(result.astype(engine_dtype(result.dtype).name), True)
            is_shared = any(np.may_share_memory(result, other) for other in self.theirs)
            array = from_numpy(result, is_ours=not (is_shared or self.has_wrappers))
        except UnsupportedError:
            return result
        array = placed(array, device_of([x for _, x in self.ours.values()]))
        # NumPy's view of an argument is a copy here, and a write to it would be lost.
        return array if result.flags.writeable else array._read_only()


@functools.cache
def _place_of_out(name: str) -> int | None:
    try:
        theirs = operator.attrgetter(name)(np)
        return list(inspect.signature(theirs).parameters).index("out")
    except (AttributeError, TypeError, ValueError):  # It has none, or does not say.
        return None


def _places_written(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[int | None, ...]:
    writes_first = (
        name.rpartition(".")[2] in WRITERS
        or name in ("ndarray.sort", "ndarray.partition")
        or kwargs.get("overwrite_input")
        or (name == "nan_to_num" and not kwargs.get("copy", args[1] if args[1:] else True))
    )
    return 0 if writes_first else None, _place_of_out(name)


def in_numpy(name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls it with NumPy's arrays for ours, and gives ours for those that it returns."""
    crossing = _Crossing()
    written = _places_written(name, args, kwargs)
    given = [
        _map_leaves(crossing.to_write if place in written else crossing.to_read, each)
        for place, each in enumerate(args)
    ]
    keywords = {
        key: _map_leaves(crossing.to_write if key == "out" else crossing.to_read, value)
        for key, value in kwargs.items()
    }
    result = timed(name, function, *given, **keywords)
    for array, value in crossing.written:
        array[...] = value
    if result is not None and any(result is x for x in crossing.theirs) and "out" in kwargs:
        return result
    return _map_leaves(crossing.back, result)


def write_out(out: Any, result: Array) -> Array:
    if type(out) is ndarray:
        out._take_result(result)
    else:
        np.copyto(out, np.asarray(result))
    return out


def without_idle(keywords: dict[str, Any], known: Any = ()) -> dict[str, Any]:
    def is_idle(name: str, value: Any) -> bool:
        usual = () if name in known else IDLE_KEYWORDS.get(name, ())
        return value is NO_VALUE or any(type(value) is type(x) and value == x for x in usual)

    return {name: value for name, value in keywords.items() if not is_idle(name, value)}


def mirror(function: F, name: str | None = None) -> F:
    """Makes it stand for NumPy's function of its name, with `out`. NumPy's gets any call with other
    arguments than it has, or for which it raises an UnsupportedError.
    """
    home = function.__module__.rpartition(".")[2]
    path = name or (function.__name__ if home.startswith("_") else f"{home}.{function.__name__}")
    theirs = operator.attrgetter(path)(np)
    parameters = inspect.signature(function).parameters.values()
    known = {each.name for each in parameters if each.kind != each.POSITIONAL_ONLY}
    most = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
    most = sys.maxsize if any(each.kind == each.VAR_POSITIONAL for each in parameters) else most

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        keywords = kwargs and without_idle(kwargs, known)
        if len(args) <= most and (not keywords or keywords.keys() - {"out"} <= known):
            out = keywords.pop("out", None)
            try:
                result = function(*args, **keywords)
                return result if out is None else write_out(out, result)
            except UnsupportedError:
                pass
        device = kwargs.pop("device", None)
        result = in_numpy(path, theirs, *args, **kwargs)
        return placed(result, device) if type(result) is ndarray else result

    call.__module__ = "kfuse.array_api" + ("" if home.startswith("_") else f".{home}")
    call.__doc__ = function.__doc__ or f"As numpy.{path}."
    OURS.setdefault(theirs, call)
    return call  # type: ignore[return-value]


class _Indexer:
    """Such as `mgrid` or `r_`."""

    def __init__(self, name: str, theirs: Any) -> None:
        self._name, self._theirs = name, theirs

    def __getitem__(self, key: Any) -> Any:
        return in_numpy(self._name, self._theirs.__getitem__, key)


def borrowed(path: str) -> Any:
    """What stands for one of NumPy's names that kfuse has nothing of its own for."""
    name = path.rpartition(".")[2]
    if name.startswith("_"):
        raise AttributeError(f"module 'kfuse.array_api' has no attribute {path!r}")
    theirs = operator.attrgetter(path)(np)
    if name in ("mgrid", "ogrid", "r_", "c_"):
        return _Indexer(path, theirs)
    if path in ("lib", "lib.stride_tricks", "emath", "testing"):
        module = types.ModuleType(f"kfuse.array_api.{path}")
        module.__getattr__ = lambda inner: borrowed(f"{path}.{inner}")  # type: ignore[method-assign]
        return module
    if not callable(theirs) or isinstance(theirs, type):
        return theirs
    return OURS.get(theirs) or functools.update_wrapper(
        functools.partial(in_numpy, path, theirs), theirs, ("__name__", "__doc__"), ()
    )
