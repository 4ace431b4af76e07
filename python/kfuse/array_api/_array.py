"""The array: what its native base class leaves to Python. _methods.py adds NumPy's methods."""

import operator
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kfuse import _arrays, _core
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


class ndarray(_core._Array):
    """A NumPy array whose ops are recorded, fused, and run when a value is needed.

    Make one with `asarray`, `zeros` and so on.
    """

    __module__ = "kfuse.array_api"
    __slots__ = ()
    __array_priority__ = 1

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __class_getitem__(cls, _item: Any) -> type["ndarray"]:
        return cls

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *VERSIONS):
            raise ValueError(f"the array API's version {api_version!r} is not one of {VERSIONS}")
        return sys.modules["kfuse.array_api"]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.device != "cpu":
            raise ValueError(f"an array on {self.device} cannot be NumPy's without a copy")
        return np.array(self._numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if self.device == "cpu":
            tensor = _arrays.from_dlpack(self._numpy(), engine=engine)
        else:
            tensor, _ = (self._copy() if self._is_view else self)._lend()
        return tensor.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return 1 if self.device == "cpu" else 2, self.device.index

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """A copy on another device, or on its own this array."""
        if stream is not None:
            raise ValueError("to_device: it takes no stream")
        if self.device == device:
            return self
        return _core._from_tensor(self._tensor().to_device(device))

    def _value(self) -> Any:
        """What NumPy would have in its place."""
        return self._number() if self._is_scalar else self._numpy()

    def _take_result(self, result: Array) -> None:
        """As a ufunc writes to `out`."""
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"a {result.dtype} result cannot be written to a {self.dtype} array")
        if np.broadcast_shapes(result.shape, self.shape) != self.shape:
            raise ValueError(f"a result of shape {result.shape} does not fit shape {self.shape}")
        self[...] = result

    def item(self, *position: Any) -> Any:
        """One element, as a Python number."""
        return (
            self._numpy().item(*position) if position or self.size != 1 else self._number().item()
        )

    def tolist(self) -> Any:
        """The elements as nested lists."""
        return self._numpy().tolist()

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """Those that NumPy would have, in bytes."""
        return tuple(step * self.itemsize for step in self._strides)

    def __bool__(self) -> bool:
        return bool(self._number() if self.size == 1 else self._numpy())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if self.ndim > 0 or self.dtype.kind not in "iu":
            raise TypeError("only an integer array with no axes can be an index")
        return operator.index(self._number())

    def __bytes__(self) -> bytes:
        return bytes(self._value())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._number(), ndigits)

    def __trunc__(self) -> int:
        return int(self._number())

    def __hash__(self) -> int:
        return hash(self._value())

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of an array with no axes")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Array]:
        positions = range(len(self))
        if not _core._is_capturing():
            _core.eval(self)  # type: ignore[arg-type]
        return map(self.__getitem__, positions)

    def __contains__(self, value: Any) -> bool:
        equal: Array = self == value
        return equal is not False and bool(equal.any())

    def __repr__(self) -> str:
        return repr(self._value())

    def __str__(self) -> str:
        return str(self._value())

    def __format__(self, spec: str) -> str:
        return format(self._value(), spec)

    def __sizeof__(self) -> int:
        return self.nbytes

    def __copy__(self) -> Array:
        return self._copy()

    def __deepcopy__(self, _memo: Any) -> Array:
        return self._copy()


_core._set_up_arrays(engine, ndarray)
