"""One call of a compiled function, as a program that serves the calls that are like it."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from kfuse._core import (
    Size,
    Tensor,
    _ArrayProgram,
    _empty,
    _find_unwritable,
    _is_exported,
    _Program,
    astype,
)
from kfuse._engine import default_engine
from kfuse._outcome import Outcome
from kfuse._reach import Reach
from kfuse._trees import describe, rebuild


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its own, or one that takes anything."""
    try:
        return inspect.signature(function)
    except ValueError:  # A native function, such as one of the ops.
        return inspect.signature(lambda *args, **kwargs: None)


class Capture:
    """A program, with what must stay as it was for that to be right."""

    _has_stale_data: Callable[[], bool]

    def __init__(self, function: Callable[..., Any], reach: Reach) -> None:
        self.reach = reach
        self.outcome = Outcome(function, reach)
        self.was_replayed = False
        self.may_miss_writes = False
        self.obstacle: str | None = None
        """Why it serves only the call that made it."""

    def why_stale(self) -> str | None:
        """None if it can be replayed."""
        if self.obstacle is not None:
            return self.obstacle
        if (name := self.reach.guards.first_change()) is not None:
            return f"{name} has changed"
        if self._has_stale_data():
            return "a tensor that it closes over was overwritten. Pass that in as an argument"
        return None

    def _find_obstacle(self) -> None:
        self.outcome.kept.clear()
        if self.outcome.side_effect is not None:
            self.obstacle = f"it changes {self.outcome.side_effect}"
        elif self.outcome.failure is not None:
            self.obstacle = f"it raised {type(self.outcome.failure).__name__}"
        elif self.outcome.caught is not None:
            self.obstacle = f"it catches this: {self.outcome.caught}"


class TensorCapture(Capture):
    """For tensors and Sizes."""

    def __init__(
        self,
        function: Callable[..., Any],
        reach: Reach,
        donate: tuple[str, ...],
        call: Any,
        leaves: list[Any],
        shared: tuple[int, ...],
    ) -> None:
        """`shared` has the positions of the tensors that `+=` writes to."""
        super().__init__(function, reach)
        self._has_sizes = any(type(leaf) is Size for leaf in leaves)
        self._reused: list[int] = []  # The positions of the tensors that results lie in.
        offered: list[int] = []

        def record(tensors: list[Tensor], sizes: list[Size]) -> list[Tensor]:
            supply: dict[type, Any] = {Tensor: iter(tensors), Size: iter(sizes)}
            args, kwargs = rebuild(call, (next(supply[type(leaf)]) for leaf in leaves))
            donated: list[Any] = []
            if donate:
                named = signature_of(function).bind(*args, **kwargs).arguments
                describe([named.get(name) for name in donate], donated)
            results = self.outcome.record(args, kwargs)
            kept: list[Any] = []
            describe(self.outcome.kept if donated else (), kept)
            spare = {id(x) for x in donated} - {id(x) for x in kept}
            offered.extend(i for i, x in enumerate(tensors) if id(x) in spare)
            return results

        tensors, sizes = self._split(leaves)
        engine = tensors[0].engine if tensors else default_engine()
        self._program = _Program(engine, tensors, sizes, record, False, shared)
        if offered and self.outcome.failure is None:
            self._program, self._reused = self._program.donate(offered)
        self._has_stale_data = self._program.has_overwritten_constant
        self.may_miss_writes = self._program.may_miss_writes
        self._find_obstacle()

    def _split(self, leaves: list[Any]) -> tuple[list[Tensor], list[Any]]:
        if not self._has_sizes:
            return leaves, []
        return [x for x in leaves if type(x) is Tensor], [x for x in leaves if type(x) is Size]

    def missed_writes(self, leaves: list[Any]) -> tuple[int, ...]:
        """The positions of the tensors that share an array's memory, and that it updates."""
        return tuple(self._program.missed_writes(self._split(leaves)[0]))

    def run(self, leaves: list[Any]) -> list[Any]:
        """Gives the values for its outcome."""
        tensors, sizes = self._split(leaves)
        if not self._reused:
            return self._program.run(tensors, sizes)
        spent = [tensors[i] for i in self._reused]
        # One that is read-only, or shares memory with a tensor or an array, gives way to a copy.
        seen = (i for i, x in enumerate(spent) if _is_exported(x))
        for i in {*_find_unwritable(spent), *seen}:
            tensors[self._reused[i]] = astype(spent[i], spent[i].dtype)
        results = self._program.run(tensors, sizes)
        for i, x in zip(self._reused, spent, strict=True):
            if tensors[i] is x:
                _empty(x)
        return results


class ArrayCapture(Capture):
    """For arrays, NumPy's or kfuse.array_api's. What it writes to them is written."""

    def __init__(
        self, function: Callable[..., Any], reach: Reach, call: Any, leaves: list[Any]
    ) -> None:
        super().__init__(function, reach)
        self.program = _ArrayProgram(
            leaves, lambda arrays: self.outcome.record(*rebuild(call, iter(arrays)))
        )
        self._has_stale_data = self.program.is_stale
        for x in reach.numpys:
            self.program.spare(*np.lib.array_utils.byte_bounds(x))
        self._find_obstacle()
        if self.program.copies_much():
            self.obstacle = "it writes a little of a large argument, which a replay would copy"
        self.arguments, kwargs = rebuild(call, itertools.repeat(...))
        nesting: Any = self.outcome.returned
        results = nesting if type(nesting) is tuple else [nesting]
        is_nested = any(isinstance(x, tuple | list | dict) for x in self.arguments)
        self.is_flat = not kwargs and not is_nested and all(x is ... for x in results)
