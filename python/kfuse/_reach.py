"""What a function could read besides its arguments, so that a replay can tell if it changed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kfuse._core import Tensor, _Check, _checksum, _Guards
from kfuse._trees import is_array
from kfuse._walk import Guard, Place, Walk, data_in

SMALL_BYTES = 1 << 16  # Of an array that is compared before each replay, whatever the arguments.
# Reading the larger ones must cost no more than fusion saves on the arguments.
CHECKED_BYTES_PER_ARGUMENT_BYTE = 4


def _checksum_of(x: Any) -> int:
    return _checksum(*byte_bounds(x))


class Reach:
    """What a function could read when this was made. It keeps the values, but not the function."""

    def __init__(self, function: Callable[..., Any], leaves: list[Any]) -> None:
        walk = Walk(function)
        takes_arrays = any(map(is_array, leaves))
        room = CHECKED_BYTES_PER_ARGUMENT_BYTE * sum(x.nbytes for x in leaves if is_array(x))
        self.obstacle = walk.obstacle
        """Why the guards cannot vouch for a replay."""
        self.leads_back = walk.leads_back
        """Whether the guards of a method keep its instance alive."""
        self.containers = {id(x) for x in walk.seen.values() if isinstance(x, list | dict)}
        self.numpys = [x for x, _ in walk.data if type(x) is np.ndarray]
        self._data = {id(x): x for x, _ in walk.data}
        for x, name in walk.data:
            # A program follows its own kind of data by itself.
            if type(x) is Tensor or (takes_arrays and type(x) is not np.ndarray):
                continue
            if x.nbytes <= SMALL_BYTES:
                walk.guards.append(Guard(_Check.result, x.tobytes, None, x.tobytes(), name))
                continue
            # NumPy may compute with it unseen, as in `x * w + w.sum()`.
            first, end = byte_bounds(x) if type(x) is np.ndarray else (0, room + 1)
            room -= end - first
            if room < 0:
                self.obstacle = f"{name} is too large to check for changes. Pass it in"
                break
            check = partial(_checksum_of, x)
            walk.guards.append(Guard(_Check.result, check, None, check(), name))
        self.guards = _Guards(tuple(walk.guards))

    def newly_stored(self, function: Callable[..., Any]) -> list[tuple[Place, Any]]:
        """The places that hold tensors, or kfuse's arrays, which it could not reach before."""
        places = Walk(function).places
        return [x for x in places if any(id(each) not in self._data for each in data_in(x[1]))]
