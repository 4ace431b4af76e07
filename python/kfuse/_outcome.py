"""What a captured call leaves behind: its result, and what it stored along the way."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kfuse._core import Size
from kfuse._error import Error
from kfuse._reach import Place, Reach
from kfuse._trees import describe, rebuild

_KEPT = object()


def _containers_in(item: Any) -> Iterator[Any]:
    if isinstance(item, list | dict):
        yield item
    if isinstance(item, tuple | list | dict):
        for each in item.values() if isinstance(item, dict) else item:
            yield from _containers_in(each)


def _entries_of(container: Any) -> dict[Any, Any]:
    return dict(container.items() if isinstance(container, dict) else enumerate(container))


def _are_same(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    return list(a) == list(b) and all(map(operator.is_, a.values(), b.values()))


class Outcome:
    """Calls a function on stand-ins, and later puts real values wherever it put those."""

    def __init__(self, function: Callable[..., Any], reach: Reach) -> None:
        self._function: Any = function
        self._reach = reach
        self.returned: Any = None
        """With `...` for each tensor or array, as the others have."""
        self.side_effect: str | None = None
        """What it changed besides its arguments. If anything, it serves one call only."""
        self.edits: dict[int, dict[Any, Any]] = {}
        """The new entries of the arguments' lists and dicts, by their positions in the call."""
        self._stores: list[tuple[Place, Any]] = []
        self._order: list[int] = []  # For each `...` after the result's, which value it takes.

    def record(self, args: Any, kwargs: Any) -> list[Any]:
        """Gives all the values that `deliver` needs."""
        function, self._function = self._function, None
        containers = list(_containers_in((args, tuple(kwargs.values()))))
        before = list(map(_entries_of, containers))
        returned = function(*args, **kwargs)
        values: list[Any] = []
        describe(returned, values)
        self.returned = rebuild(returned, itertools.repeat(...))
        positions = {id(x): i for i, x in enumerate(values)}

        def outline(item: Any) -> Any:
            found: list[Any] = []
            describe(item, found)
            for x in found:
                self._order.append(positions.setdefault(id(x), len(values)))
                if self._order[-1] == len(values):
                    values.append(x)
            return rebuild(item, itertools.repeat(...))

        for i, (old, new) in enumerate(zip(before, map(_entries_of, containers), strict=True)):
            if not _are_same(old, new):
                self.edits[i] = {
                    key: _KEPT if old.get(key, _KEPT) is x else outline(x) for key, x in new.items()
                }
        self.side_effect = self._reach.guards.first_change()
        if self.side_effect is not None:
            self._stores = [(at, outline(x)) for at, x in self._reach.newly_stored(function)]
        if any(type(x) is Size for x in values):
            raise Error(
                "compile: it cannot return a Size, or store one. Use full((), size) instead."
            )
        return values

    def refuse_another_call(self, because: str) -> None:
        """For a caller that would have to call the function again, in place of `deliver`."""
        if self.side_effect is not None:
            raise Error(
                f"compile: the function changes {self.side_effect}, and cannot be captured because "
                f"{because}. Make that change outside it, or do not compile it."
            )

    def deliver(self, values: Sequence[Any], call: Any) -> Any:
        """Stores the values, and gives the result of the call."""
        if self.edits or self._stores:
            stored = (values[i] for i in self._order)
            self._edit(call, stored)
            for place, outline in self._stores:
                place.put(rebuild(outline, stored))
            self._stores = []
        return values[0] if self.returned is ... else rebuild(self.returned, iter(values))

    def _edit(self, call: Any, values: Iterator[Any]) -> None:
        args, kwargs = call
        containers = list(_containers_in((args, tuple(kwargs.values()))))
        for i, entries in self.edits.items():
            container = containers[i]
            if sum(other is container for other in containers) > 1:
                raise Error("compile: a list or a dict that the function changes is passed twice")
            new = {
                key: container[key] if x is _KEPT else rebuild(x, values)
                for key, x in entries.items()
            }
            if isinstance(container, list):
                container[:] = new.values()
                continue
            if list(container) != list(new):
                container.clear()
            for key, x in new.items():
                container[key] = x
