"""The standard's inspection API."""

from typing import Any

import numpy as np

from kfuse import cuda
from kfuse._core import Device
from kfuse._error import Error
from kfuse.array_api._array import DTYPES, MOST_AXES


class Info:
    """What the namespace can do, and its devices and dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MOST_AXES,
        }

    def default_device(self) -> Device:
        return Device("cpu")

    def devices(self) -> tuple[Device, ...]:
        try:
            count = len(cuda.devices())
        except Error as error:
            if error.code != "device_unavailable":
                raise
            count = 0
        return Device("cpu"), *(Device(f"cuda:{i}") for i in range(count))

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        Device(device or "cpu")
        names = {"real floating": "float64", "complex floating": "complex128"}
        names |= {"integral": "int64", "indexing": "int64"}
        return {kind: np.dtype(name) for kind, name in names.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        """Those of the standard, so float16 is left out."""
        Device(device or "cpu")
        listed = [dtype for dtype in DTYPES if dtype != np.float16]
        return {each.name: each for each in listed if kind is None or np.isdtype(each, kind)}


def __array_namespace_info__() -> Info:
    return Info()
