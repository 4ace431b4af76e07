"""Gives the array NumPy's methods, and has it answer NumPy's protocols."""

import functools
from typing import Any

import numpy as np

from kfuse.array_api import _creation, _picking, _products, _shapes, _ufuncs
from kfuse.array_api._array import Array, ndarray
from kfuse.array_api._convert import values_from
from kfuse.array_api._fallback import OURS, in_numpy

# fmt: off
LIKE_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argsort", "clip", "copy", "cumprod", "cumsum", "diagonal",
    "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round", "searchsorted",
    "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)
# fmt: on
IN_NUMPY = (
    "argpartition",
    "byteswap",
    "choose",
    "compress",
    "partition",
    "put",
    "tobytes",
    "tofile",
)


def _is_known(kind: type) -> bool:
    """Any other library's array has to wrap ours, and so gets the call."""
    return kind is ndarray or issubclass(kind, np.ndarray)


def _in_numpy(name: str) -> Any:
    theirs = getattr(np.ndarray, name)

    def method(self: Array, /, *args: Any, **kwargs: Any) -> Any:
        return in_numpy(
            f"ndarray.{name}", theirs, self[...] if self._is_scalar else self, *args, **kwargs
        )

    return functools.update_wrapper(method, theirs, ("__name__", "__doc__"), ())


def _part(read: Any) -> property:
    def write(self: Array, value: Any) -> None:
        read(self)[...] = value

    return property(read, write)


class Flat:
    """As `numpy.flatiter`, for reading and writing by position."""

    def __init__(self, array: Array) -> None:
        self.base = array

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Any:
        return iter(self.base._reshape(-1))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.base._reshape(-1).__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Array:
        return self.base._reshape(-1)[key]._copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self.base._reshape(-1)
        flat[key] = value
        if flat._base_id != self.base._base_id:
            self.base[...] = flat._reshape(self.base.shape)


class Flags:
    """Those that NumPy's array would have."""

    def __init__(self, array: Array) -> None:
        view = np.lib.stride_tricks.as_strided
        one = np.empty(1, array.dtype)
        stand_in = view(one, array.shape, array.strides, writeable=not array._is_read_only)
        vars(self).update(_array=array, _theirs=stand_in.flags)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)

    def __getitem__(self, name: str) -> Any:
        return self._theirs[name]

    def __setitem__(self, name: str, value: bool) -> None:
        if name.upper() not in ("WRITEABLE", "W"):
            raise ValueError(f"the flag {name} cannot be set")
        self._array.setflags(write=value)
        vars(self).update(vars(self._array.flags))

    __setattr__ = __setitem__

    def __repr__(self) -> str:
        return repr(self._theirs)


class Methods:
    T = property(_shapes.permute_dims)
    mT = property(_shapes.matrix_transpose)
    real, imag = _part(_ufuncs.real), _part(_ufuncs.imag)
    flat, flags = property(Flat), property(Flags)
    _get_picked, _set_picked = _picking.get_picked, _picking.set_picked
    _from_other = staticmethod(values_from)

    def __setattr__(self: Array, name: str, value: Any) -> None:
        if name == "shape" and not self._is_scalar:
            self._take_view(_shapes.reshape(self, value, copy=False))
        elif name == "flat":
            self[...] = in_numpy("resize", np.resize, value, self.shape)
        else:
            object.__setattr__(self, name, value)

    def setflags(self: Array, write: bool | None = None) -> None:
        if write and self._is_read_only:
            raise ValueError("a read-only array stays so. Write to its copy().")
        if write is not None and not write and not self._is_scalar:
            self._take_view(self._read_only())

    def is_integer(self: Array) -> bool:
        return float(self).is_integer()

    def __array_ufunc__(self: Array, theirs: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        outs = kwargs.get("out", ())
        for x in args + outs:
            if type(x) is not ndarray and hasattr(x, "__array_ufunc__") and not _is_known(type(x)):
                return NotImplemented
        ours = _ufuncs.ufunc_for(theirs)
        if len(outs) == 1:
            (kwargs["out"],) = outs
        return (ours if method == "__call__" else getattr(ours, method))(*args, **kwargs)

    def __array_function__(self: Array, theirs: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if not all(map(_is_known, kinds)):
            return NotImplemented
        if theirs in OURS:
            return OURS[theirs](*args, **kwargs)
        name = f"{theirs.__module__}.{theirs.__name__}".removeprefix("numpy.")
        # Not through the protocol again: an array may lie where it is not looked for.
        return in_numpy(name, getattr(theirs, "_implementation", theirs), *args, **kwargs)

    def __reduce__(self: Array) -> Any:
        return functools.partial(_creation.asarray, device=str(self.device)), (self._numpy(),)

    def __pos__(self: Array) -> Array:
        return OURS[np.positive](self)

    def __matmul__(self: Array, other: Any) -> Any:
        return _products.matmul(self, other) if _ufuncs.is_operand(other) else NotImplemented

    def __rmatmul__(self: Array, other: Any) -> Any:
        return _products.matmul(other, self) if _ufuncs.is_operand(other) else NotImplemented

    def __imatmul__(self: Array, other: Any) -> Any:
        return _products.matmul(self, other, out=self)  # type: ignore[call-arg]

    def __divmod__(self: Array, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Array, other: Any) -> Any:
        return other // self, other % self

    def astype(
        self: Array,
        dtype: Any,
        order: Any = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"astype: {self.dtype} to {np.dtype(dtype)} is no {casting} cast")
        return _creation.astype(self, dtype, copy=copy)

    def reshape(self: Array, *shape: Any, **options: Any) -> Array:
        return _shapes.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Array, *axes: Any) -> Array:
        return _shapes.permute_dims(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Array, order: Any = "C") -> Array:
        return _shapes.ravel(self, order)._copy()

    def conjugate(self: Array) -> Array:
        return OURS[np.conj](self) if self.dtype.kind == "c" else self

    conj = conjugate

    def view(self: Array, *args: Any, **kwargs: Any) -> Array:
        if args or kwargs:
            return in_numpy("ndarray.view", np.ndarray.view, self[...], *args, **kwargs)
        return self[...]

    def fill(self: Array, value: Any) -> None:
        self[...] = value

    def sort(self: Array, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = OURS[np.sort](self, axis, *args, **kwargs)


def add_methods() -> None:
    members = {name: each for name, each in vars(Methods).items() if name not in vars(ndarray)}
    members |= {name: OURS[getattr(np, name)] for name in LIKE_FUNCTIONS}
    members |= {name: _in_numpy(name) for name in IN_NUMPY}
    for name in members.keys() - {"__dict__", "__weakref__"}:
        setattr(ndarray, name, members[name])
