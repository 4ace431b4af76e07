"""The functions that stand for NumPy's. Each is NumPy's own, unless it has a way to be recorded.

That way is tried when its `When` holds, and hands NumPy whatever it cannot take. So NumPy has the
last word on arguments and errors.
"""

import contextlib
import functools
import inspect
import operator
import pkgutil
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kfuse import _core
from kfuse._error import LIKE_NUMPYS, Error, like_numpys
from kfuse.array_api._array import Array, UnsupportedError, ndarray
from kfuse.array_api._convert import in_order, memory_order

Function = Callable[..., Any]
When = _core._When

OURS: dict[Any, Any] = {}  # By NumPy's function.
# Values of NumPy's keywords that change nothing here.
IDLE_KEYWORDS = {
    "out": (None,),
    "like": (None,),
    "where": (True,),
    "order": (None, "C"),
    "subok": (True, False),
    "dtype": (None,),
}
BAD_ARGUMENTS = (ValueError, TypeError, IndexError, OverflowError)
MINIATURE_EXTENT = 3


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


def fallbacks(*, reset: bool = False) -> list[Fallback]:
    """What kfuse had no way to fuse, the longest first. It prints as a table."""
    rows = map(Fallback._make, _core._tallies(reset))
    return Fallbacks(sorted(rows, key=operator.attrgetter("seconds"), reverse=True))


def without_idle(keywords: dict[str, Any], known: Any = ()) -> dict[str, Any]:
    def is_idle(name: str, value: Any) -> bool:
        usual = () if name in known else IDLE_KEYWORDS.get(name, ())
        return value is np._NoValue or any(type(value) is type(x) and value == x for x in usual)

    return {name: value for name, value in keywords.items() if not is_idle(name, value)}


def _miniature(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_miniature, item))
    if not isinstance(item, np.ndarray):
        return item
    shape = [min(extent, MINIATURE_EXTENT) for extent in item.shape]
    order = memory_order(item)
    gaps = 1 if item.flags.forc else 2
    made = np.zeros([*(shape[axis] for axis in order), gaps], item.dtype)[..., 0]
    made = made.transpose(np.argsort(order))
    if made.ndim > 1 and made.dtype.kind in "fc":  # A solver would refuse zeros.
        made[...] = np.eye(shape[-2], shape[-1])
    strides = [own if step else 0 for own, step in zip(made.strides, item.strides, strict=True)]
    return np.lib.stride_tricks.as_strided(made, shape, strides)


def laid_out(result: Array, theirs: Function, args: Any, kwargs: dict[str, Any]) -> Array:
    """In the order of memory that NumPy's result has. Miniatures of the arguments show which."""
    order = list(range(result.ndim))
    if not _core._are_plainly_ordered([args, *kwargs.values()]):
        with np.errstate(all="ignore"):
            small = theirs(*_miniature(args), **{k: _miniature(v) for k, v in kwargs.items()})
        order = memory_order(small)
    return (
        result if _core._are_plainly_ordered(result.transpose(order)) else in_order(result, order)
    )


def _takes(signature: inspect.Signature, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def attempt(function: Function, theirs: Function, *, lays_out: bool = True) -> Function:
    """Gives it `out` and NumPy's layout. It returns NotImplemented where NumPy had better."""
    signature = inspect.signature(function)
    known = {name for name, x in signature.parameters.items() if x.kind != x.POSITIONAL_ONLY}

    def record(*args: Any, **kwargs: Any) -> Any:
        keywords = kwargs and without_idle(kwargs, known)
        out = None if "out" in known else keywords.pop("out", None)
        try:
            result = function(*args, **keywords)
            if out is None:
                is_free = not lays_out or type(result) is not ndarray or result.ndim < 2
                if is_free or _core._are_plainly_ordered((result, args, *keywords.values())):
                    return result
                return laid_out(result, theirs, args, keywords)
        except UnsupportedError:
            return NotImplemented
        except (*BAD_ARGUMENTS, Error) as error:
            if isinstance(error, Error) and not error.code.startswith("invalid"):
                raise
            if not _core._is_capturing() or not _takes(signature, args, keywords):
                return NotImplemented
            # NumPy could only say that it has no values.
            if isinstance(error, Error) and error.code in LIKE_NUMPYS:
                raise like_numpys(str(error), error.code) from None
            raise
        # NumPy may compute in the dtype of `out`.
        if type(out) is not ndarray or (out.shape, out.dtype) != (result.shape, result.dtype):
            return NotImplemented
        out[...] = result
        return out

    record.takes_device = "device" in known  # type: ignore[attr-defined]
    return record


def stand_for(theirs: Any, path: str, record: Function | None = None, **options: Any) -> Any:
    """`path` is where it lies in the namespace."""
    options.setdefault("tally", path)
    ours = _core._function(theirs, record, **options)
    vars(ours).update(__module__="kfuse.array_api", __qualname__=path, __doc__=theirs.__doc__)
    vars(ours).update(__name__=path.rpartition(".")[2], __wrapped__=theirs, _record=record)
    return ours


def mirror(when: When = When.large, *names: str, reads: int = 1, **options: Any) -> Function:
    """Makes it the way to record NumPy's function of its name, or those that are named.

    `reads` says how many of the first arguments that only reads.
    """
    lays_out = options.pop("lays_out", True)

    def decorate(function: Function) -> Any:
        home = function.__module__.rpartition(".")[2]
        own = function.__name__ if home.startswith("_") else f"{home}.{function.__name__}"
        for path in reversed(names or [own]):
            theirs = operator.attrgetter(path)(np)
            record = attempt(function, theirs, lays_out=lays_out)
            ours = stand_for(theirs, path, record, when=when, reads=reads, **options)
            # As a method, it is recorded in the same way.
            vars(ours)["_options"] = {"when": when, "reads": reads, **options}
            OURS.setdefault(theirs, ours)
        return ours

    return decorate


class _Indexer:
    """Such as `mgrid` or `r_`."""

    def __init__(self, path: str, theirs: Any) -> None:
        self._get = stand_for(theirs.__getitem__, path, counts_all=True)

    def __getitem__(self, key: Any) -> Any:
        return self._get(key)


@functools.cache
def borrowed(path: str) -> Any:
    """What stands for one of NumPy's names."""
    name = path.rpartition(".")[2]
    if name.startswith("_"):
        raise AttributeError(f"module 'kfuse.array_api' has no attribute {path!r}")
    theirs = operator.attrgetter(path)(np)
    if name in ("mgrid", "ogrid", "r_", "c_"):
        return _Indexer(path, theirs)
    if path in ("lib", "lib.stride_tricks", "emath", "testing"):
        module = types.ModuleType(f"kfuse.array_api.{path}")
        module.__path__ = []
        module.__getattr__ = lambda inner: borrowed(f"{path}.{inner}")  # type: ignore[method-assign]
        return module
    if not callable(theirs) or (isinstance(theirs, type) and name != "nditer"):
        return theirs
    return OURS.get(theirs) or stand_for(theirs, path, counts_all=True)


def _give_functions_the_rest() -> None:
    """A function is equal to its counterpart, so tables that are keyed by those find it."""
    theirs = _core._numpys_function

    def equals(self: Any, other: Any) -> bool:
        return bool(theirs(self) == (theirs(other) if type(other) is type(self) else other))

    def get(self: Any, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{self!r} has no attribute {name!r}")
        found = getattr(theirs(self), name)
        is_method = isinstance(found, types.BuiltinMethodType)
        path = f"{self.__name__}.{name}"
        return vars(self).setdefault(
            name, stand_for(found, path, counts_all=True) if is_method else found
        )

    def reduce(self: Any) -> Any:
        name = f"kfuse.array_api:{self.__qualname__}"
        with contextlib.suppress(AttributeError):
            if pkgutil.resolve_name(name) is self:
                return pkgutil.resolve_name, (name,)
        return operator.getitem, ([theirs(self)], 0)  # Such as a method of one generator.

    for binds in (False, True):
        kind = type(_core._function(len, binds=binds))
        members = {
            "__eq__": equals,
            "__hash__": lambda self: hash(theirs(self)),
            "__repr__": lambda self: repr(theirs(self)),
            "__reduce__": reduce,
            "__getattr__": get,
        }
        for name, member in members.items():
            setattr(kind, name, member)


_give_functions_the_rest()
