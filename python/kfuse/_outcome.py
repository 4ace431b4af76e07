"""What a captured call leaves behind: its result, and what it stored along the way."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kfuse._core import Size
from kfuse._error import Error, raised
from kfuse._reach import Reach
from kfuse._trees import describe, rebuild, replace
from kfuse._walk import Place

_KEPT = object()


class _Given(int):
    """Stands for one of the arguments' lists and dicts, by its position."""


def _containers_of(call: Any) -> list[Any]:
    args, kwargs = call
    return list(_containers_in((args, tuple(kwargs.values()))))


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


def _refill(container: Any, entries: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = entries.values()
        return
    if list(container) != list(entries):
        container.clear()
    for key, x in entries.items():
        container[key] = x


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
        self.kept: list[Any] = []
        """During the capture, the containers that the caller will go on using."""
        self.failure: Exception | None = None
        """What it raised, after the effects above."""
        self.caught: str | None = None
        """An error that it caught, and that might not arise outside a capture."""
        self._uses_containers = False
        self._stores: list[tuple[Place, Any]] = []
        self._order: list[int] = []  # For each `...` after the result's, which value it takes.

    def _call(self, args: Any, kwargs: Any) -> Any:
        function, messages = self._function, list[str]()
        token = raised.set(messages)
        try:
            returned = function(*args, **kwargs)
        except Exception as failure:
            self.side_effect = self._reach.guards.first_change()
            if self.side_effect is None and isinstance(failure, Error):
                raise
            self.failure = failure
            return None
        finally:
            raised.reset(token)
        self.side_effect = self._reach.guards.first_change()
        self.caught = messages[0] if messages else None
        return returned

    def record(self, args: Any, kwargs: Any) -> list[Any]:
        """Gives all the values that `deliver` needs."""
        containers = _containers_of((args, kwargs))
        before = list(map(_entries_of, containers))
        returned = self._call(args, kwargs)
        function, self._function = self._function, None
        given = {id(x): _Given(i) for i, x in enumerate(containers)}

        def as_given(item: Any) -> Any:
            if id(item) in given:
                self.kept.append(item)
            return given.get(id(item))

        describe(returned, [])  # It refuses a list that holds itself.
        returned = replace(returned, as_given)
        values: list[Any] = []
        describe(returned, values)
        self.returned = rebuild(returned, itertools.repeat(...))
        positions = {id(x): i for i, x in enumerate(values)}

        def outline(item: Any) -> Any:
            found: list[Any] = []
            describe(item, [])
            item = replace(item, as_given)
            describe(item, found)
            for x in found:
                self._order.append(positions.setdefault(id(x), len(values)))
                if self._order[-1] == len(values):
                    values.append(x)
            return rebuild(item, itertools.repeat(...))

        for i, (old, new) in enumerate(zip(before, map(_entries_of, containers), strict=True)):
            if not _are_same(old, new):
                self.kept.append(containers[i])
                self.edits[i] = {
                    key: _KEPT if old.get(key, _KEPT) is x else outline(x) for key, x in new.items()
                }
        if self.side_effect is not None:
            self._stores = [(at, outline(x)) for at, x in self._reach.newly_stored(function)]
        self._uses_containers = bool(self.kept)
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

    def why_wrong_for(self, call: Any) -> str | None:
        """None if the program does what the function would."""
        if self.caught is not None:
            return f"it catches this: {self.caught}"
        if not self.edits:
            return None
        containers = list(map(id, _containers_of(call)))
        for i in self.edits:
            if containers.count(containers[i]) > 1 or containers[i] in self._reach.containers:
                return "it reaches a list or a dict that it changes in two ways"
        return None

    def deliver(self, values: Sequence[Any], call: Any) -> Any:
        """Stores the values, and gives the result of the call."""
        if self.returned is ... and not (self._uses_containers or self._stores):
            return values[0]
        containers = _containers_of(call) if self._uses_containers else []

        def fill(outline: Any, supply: Iterator[Any]) -> Any:
            made = rebuild(outline, supply)
            if not containers:
                return made
            return replace(made, lambda x: containers[x] if type(x) is _Given else None)

        stored = (values[i] for i in self._order)
        for i, entries in self.edits.items():
            old = containers[i]
            _refill(old, {k: old[k] if x is _KEPT else fill(x, stored) for k, x in entries.items()})
        stores, self._stores = self._stores, []
        for place, outline in stores:
            place.put(fill(outline, stored))
        if self.failure is not None:
            failure, self.failure = self.failure, None
            raise failure
        return fill(self.returned, iter(values))
