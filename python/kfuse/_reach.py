"""What a function could read besides its arguments, so that a replay can tell if it changed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kfuse._core import Tensor, _Check, _Guards
from kfuse._walk import Guard, Place, Walk, data_in

MOST_BYTES = 1 << 16  # Of an array that is compared before each replay.


class Reach:
    """What a function could read when this was made. It keeps the values, but not the function."""

    def __init__(self, function: Callable[..., Any], takes_arrays: bool) -> None:
        walk = Walk(function)
        self.obstacle = walk.obstacle
        """Why the guards cannot vouch for a replay."""
        self.large: list[tuple[Any, str]] = []
        """The arrays that have no guard here, with their names."""
        self.leads_back = walk.leads_back
        """Whether the guards of a method keep its instance alive."""
        self.containers = {id(x) for x in walk.seen.values() if isinstance(x, list | dict)}
        self.numpys = [x for x, _ in walk.data if type(x) is np.ndarray]
        self._data = {id(x): x for x, _ in walk.data}
        for x, name in walk.data:
            # A program follows its own kind of data by itself.
            if type(x) is Tensor or (takes_arrays and type(x) is not np.ndarray):
                continue
            if x.nbytes > MOST_BYTES:
                self.large.append((x, name))
            else:
                walk.guards.append(Guard(_Check.result, x.tobytes, None, x.tobytes(), name))
        self.guards = _Guards(tuple(walk.guards))

    def newly_stored(self, function: Callable[..., Any]) -> list[tuple[Place, Any]]:
        """The places that hold tensors, or kfuse's arrays, which it could not reach before."""
        places = Walk(function).places
        return [x for x in places if any(id(each) not in self._data for each in data_in(x[1]))]
