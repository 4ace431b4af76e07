"""Gives the array NumPy's methods, and has it answer the protocols of NumPy and the standard."""

import functools
import operator
import sys
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._core import _Shortcut as Shortcut
from kfuse.array_api import _creation, _products, _shapes
from kfuse.array_api._array import VERSIONS, Array, UnsupportedError, ndarray
from kfuse.array_api._convert import copy_of, moved
from kfuse.array_api._shapes import ask, viewing
from kfuse.array_api._standing import OURS, Function, When, attempt, stand_for

# fmt: off
LIKE_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "dot", "max", "mean",
    "min", "prod", "ravel", "repeat", "round", "searchsorted", "std", "sum", "take", "trace", "var",
)
VIEWS = ("diagonal", "squeeze", "swapaxes", "transpose", "view")
READERS = (
    "__bool__", "__complex__", "__contains__", "__float__", "__format__", "__index__", "__int__",
    "__repr__", "__sizeof__", "__str__", "item", "nonzero", "tobytes", "tofile", "tolist",
)
# fmt: on
# What has no meaning for ours, or is Python's own.
LEFT_OUT = {"__array_finalize__", "__setstate__", "__getattribute__", "__doc__", "__hash__"}

_construct = stand_for(np.ndarray, "ndarray", creates=True, tally="")


def _method(name: str, record: Function | None = None, theirs: Any = None, **options: Any) -> Any:
    theirs = theirs or getattr(np.ndarray, name)
    return stand_for(theirs, f"ndarray.{name}", record, binds=True, **{"tally": ""} | options)


def _recorded(name: str, function: Function, when: When, theirs: Any = None, **options: Any) -> Any:
    record = attempt(function, theirs or getattr(np.ndarray, name), lays_out=False)
    return _method(name, record, theirs, when=when, **{"reads": 1} | options)


def _exported(name: str, *, pins: bool) -> property:
    """With `pins` it gives out an address, which nothing says when the taker has done with."""

    def get(self: Array) -> Any:
        if self.device != "cpu":
            raise AttributeError(f"an array on {self.device} has no {name}")
        return getattr(_core._export(self, pins), name)

    return property(get)


def _is_writable(base: Any) -> bool:
    return base.flags.writeable if isinstance(base, np.ndarray) else not memoryview(base).readonly


class Flags:
    """As NumPy's."""

    __slots__ = ("_array",)
    _array: Array

    def __init__(self, array: Array) -> None:
        object.__setattr__(self, "_array", array)

    def _theirs(self) -> Any:
        return _core._view(operator.attrgetter("flags"), self._array)

    def __getattr__(self, name: str) -> Any:
        return _core._owns_data(self._array) if name == "owndata" else getattr(self._theirs(), name)

    def __getitem__(self, name: str) -> Any:
        return self.owndata if name in ("O", "OWNDATA") else self._theirs()[name]

    def __setitem__(self, name: str, value: bool) -> None:
        if name not in ("writeable", "WRITEABLE", "W"):
            raise ValueError(f"the flag {name} cannot be set")
        self._array.setflags(write=value)

    __setattr__ = __setitem__

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __repr__(self) -> str:
        return repr(self._theirs()).replace("OWNDATA : False", f"OWNDATA : {self.owndata}")


class Methods:
    __array_priority__ = 0.0
    flags, mT = property(Flags), property(OURS[np.matrix_transpose])

    def __new__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if cls is ndarray:
            return _construct(*args, **kwargs)
        return np.ndarray.__new__(cls, *args, **kwargs)

    def __class_getitem__(cls, item: Any) -> Any:
        return np.ndarray[item]

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *VERSIONS):
            raise ValueError(f"the array API's version {api_version!r} is not one of {VERSIONS}")
        return sys.modules["kfuse.array_api"]

    def __array__(self: Array, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.device == "cpu":
            return np.array(_core._export(self), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"an array on {self.device} cannot be NumPy's without a copy")
        theirs = np.array(moved(self, "cpu"), dtype)
        theirs.flags.writeable = bool(copy)  # A write to it would be lost.
        return theirs

    def __dlpack__(
        self: Array,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        exporter = _core._export(self) if self.device == "cpu" else _core._tensor_of(self, True)
        return exporter.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self: Array, /) -> tuple[int, int]:
        return 1 if self.device == "cpu" else 2, self.device.index

    def to_device(self: Array, device: Any, /, *, stream: Any = None) -> Array:
        """A copy on another device, or on its own this array."""
        if stream is not None:
            raise ValueError("to_device: it takes no stream")
        return moved(self, _core.Device(device))

    def __reduce__(self: Array) -> Any:
        # A pickler such as joblib's sees one of NumPy's, and may give it back as a mapped file.
        theirs = _core._export(self, is_new=False) if self.device == "cpu" else np.array(self)
        return functools.partial(OURS[np.asanyarray], device=str(self.device)), (theirs,)

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return self.__reduce__()

    def __round__(self: Array, digits: int | None = None) -> Any:
        if not _core._is_scalar(self):
            raise TypeError("type numpy.ndarray doesn't define __round__ method")
        return round(self.dtype.type(self.item()), digits)

    def __copy__(self: Array) -> Array:
        return self.copy("K")

    def __deepcopy__(self: Array, _memo: Any) -> Array:
        return self.copy("K")

    def setflags(self: Array, write: Any = None, align: Any = None, uic: Any = None) -> None:
        ask(np.ndarray.setflags, self, None, align, uic)
        if write is None:
            return
        base = self.base if write and not self.flags.writeable else None
        if base is not None and not _is_writable(base):
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        _core._set_writable(self, bool(write))

    def resize(self: Array, *shape: Any, refcheck: bool = True) -> None:
        resized = np.array(self, order="K")
        resized.resize(*shape, refcheck=False)
        flags = self.flags
        if resized.size == self.size and flags.forc:
            order = "C" if resized.flags.c_contiguous else "F"
            _core._become(self, self.ravel("K").reshape(resized.shape, order=order))
        elif not (flags.owndata and flags.forc and _core._replace_memory(self, resized)):
            raise ValueError("cannot resize an array that references or is referenced by another")


def _reshape(x: Array, /, *shape: Any, order: Any = "C", copy: bool | None = None) -> Array:
    if not shape:
        raise UnsupportedError
    return _shapes.reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _copy(x: Array, /, order: Any = "C") -> Array:
    made = _creation.copy(x, order or "C")
    _core._set_scalar(made, _core._is_scalar(x))
    return made


def _flatten(x: Array, /, order: Any = "C") -> Array:
    return copy_of(x.ravel(order))


def _conjugate(x: Array, /) -> Array:
    return OURS[np.conjugate](x) if x.dtype.kind == "c" else x


def _fill(x: Array, value: Any, /) -> None:
    if np.ndim(value) > 0:
        raise UnsupportedError
    x[...] = value


def _sort(x: Array, /, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    x[...] = OURS[np.sort](x, operator.index(axis), kind, stable=stable)


def _multiply_in_place(x: Array, other: Any, /) -> Array:
    return _products.matmul(x, other, out=x)


def _members() -> dict[str, Any]:
    writer = {"reads": 0, "writes_first": True}
    members = {name: _method(name, reads=1) for name in READERS}
    for name in LIKE_FUNCTIONS:
        ours = OURS[getattr(np, name)]
        members[name] = _method(name, ours._record, **{"tally": name} | ours._options)
    for name in VIEWS:
        record = viewing(getattr(np.ndarray, name))
        shortcut = getattr(Shortcut, name, Shortcut.none)
        members[name] = _method(name, record, when=When.pending, reads=1, shortcut=shortcut)
    for name in ("conj", "conjugate"):
        members[name] = _recorded(name, _conjugate, When.large)
    for name in ("ctypes", "__array_interface__", "__array_struct__", "data", "flat"):
        members[name] = _exported(name, pins=name not in ("data", "flat"))
    pair: dict[str, Any] = {"when": When.pending, "reads": 2}
    members |= {
        "astype": _recorded("astype", _creation.as_type, When.huge),
        "copy": _recorded("copy", _copy, When.pending, creates=True, shortcut=Shortcut.copy),
        "fill": _recorded("fill", _fill, When.pending, **writer),
        "flatten": _recorded("flatten", _flatten, When.pending),
        "reshape": _recorded("reshape", _reshape, When.pending, shortcut=Shortcut.reshape),
        "sort": _recorded("sort", _sort, When.remote, **writer),
        "__pos__": _recorded("__pos__", OURS[np.positive].__call__, When.pending),
        "__divmod__": _recorded("__divmod__", lambda a, b: (a // b, a % b), **pair),
        "__rdivmod__": _recorded("__rdivmod__", lambda b, a: (a // b, a % b), **pair),
        "__imatmul__": _recorded("__imatmul__", _multiply_in_place, When.remote, **writer),
    }
    own = vars(Methods).items()
    return members | {
        k: v for k, v in own if k not in ("__dict__", "__weakref__", "__module__", "__doc__")
    }


def add_methods() -> None:
    for name, member in _members().items():
        setattr(ndarray, name, member)
    for name in vars(np.ndarray).keys() - vars(ndarray).keys() - LEFT_OUT:
        setattr(ndarray, name, _method(name, tally=f"ndarray.{name}", counts_all=True))
