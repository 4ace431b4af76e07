"""Runs a function's ops without calling it, for arguments like those that it has seen."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import logging
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

from kfuse._captures import ArrayCapture, Capture, TensorCapture, signature_of
from kfuse._core import _Dispatcher, _is_capturing
from kfuse._error import Error
from kfuse._reach import Reach
from kfuse._trees import describe, is_array, summary, with_scalars_as_arrays

P = ParamSpec("P")
R = TypeVar("R")

MOST_CAPTURES = 64  # That one function keeps.
MOST_INSTANCES = 64  # For which a method keeps its captures.
CAPTURES_BEFORE_WARNING = 16
MISSES_BEFORE_REST = 3
LONGEST_REST = 4096

logger = logging.getLogger("kfuse")
logger.addHandler(logging.NullHandler())


@dataclasses.dataclass(slots=True)
class _Slot:
    """What serves arguments of one description."""

    capture: Capture | None = None
    ready: Capture | None = None
    """The same, once it has been replayed, if it serves all such arguments."""
    misses: int = 0
    """How many captures in a row were never replayed."""
    rest: int = 0
    """For how many more calls the function is just called, since capturing it has not paid."""


def _keep_last(known: dict[Any, Any], most: int) -> None:
    for oldest in list(known)[:-most]:
        known.pop(oldest, None)


_keep_instances_alive: "weakref.WeakSet[_Compiled]" = weakref.WeakSet()


def _release_instances(phase: str, info: dict[str, int]) -> None:
    """Before a full collection, drops the captures whose guards lead back to their instance."""
    if phase == "start" and info["generation"] == 2:
        for method in list(_keep_instances_alive):
            method._known.clear()
            method._forget()
            method._last = None
            method._count = itertools.count(1)


class _Compiled(_Dispatcher):
    def __init__(self, function: Callable[..., Any], donate: tuple[str, ...]) -> None:
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self.captures: deque[str] = deque(maxlen=MOST_CAPTURES)
        self._function, self._donate = function, donate
        self._instance: Callable[[], Any] | None = None
        self._methods: dict[int, _Compiled] = {}
        self._known: dict[Any, _Slot] = {}
        self._last: dict[str, str] | None = None
        self._takes_scalars = True
        self._has_warned = False
        self._count = itertools.count(1)

    def __get__(self, instance: Any, _kind: type | None = None) -> Any:
        """As a method, it has captures for each instance, and does not keep that alive."""
        if instance is None or not isinstance(self._function, types.FunctionType):
            return self
        methods, key = self._methods, id(instance)
        method = methods.get(key)
        if method is None:
            method = _Compiled(self._function, self._donate)
            method._instance = lambda: instance
            with contextlib.suppress(TypeError):  # Its class has slots, and none for this.
                method._instance = weakref.ref(instance, lambda _: methods.pop(key, None))
            vars(method)["__signature__"] = signature_of(method._target())
            methods[key] = method
            _keep_last(methods, MOST_INSTANCES)
        bound = functools.partial(method)
        vars(bound).update(__self__=instance, captures=method.captures)
        return bound

    def __reduce__(self) -> Any:
        """By name if it has one, as a function is. A copy has no captures."""
        found: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (_Compiled, (self._target(), self._donate))

    def _target(self) -> Callable[..., Any]:
        if self._instance is None:
            return self._function
        return types.MethodType(self._function, self._instance())

    def _call(self, args: Any, kwargs: Any) -> Any:
        call = args, kwargs
        if not _is_capturing():
            leaves: list[Any] = []
            key = describe(args, leaves), describe(kwargs, leaves) if kwargs else None
            slot = self._known.get(key)
            capture = slot.ready if slot else None
            if capture is None or capture.why_stale():
                capture, leaves = self._choose(key, call, leaves)
            if capture is not None and (why := capture.outcome.why_wrong_for(call)):
                capture.outcome.refuse_another_call(why)
            elif isinstance(capture, TensorCapture):
                return capture.outcome.deliver(capture.run(leaves), call)
            elif isinstance(capture, ArrayCapture):
                if capture.is_flat and capture.was_replayed:
                    gives_one = capture.outcome.returned is ...
                    self._remember(
                        capture.program, capture.arguments, capture.reach.guards, gives_one
                    )
                if (values := capture.program.run(leaves)) is not None:
                    return capture.outcome.deliver(values, call)
                capture.outcome.refuse_another_call(
                    "its arrays share memory in a way that a replay would lose, or errstate is set"
                )
        return self._target()(*args, **kwargs)

    def _choose(self, key: Any, call: Any, leaves: list[Any]) -> tuple[Capture | None, list[Any]]:
        """The capture for a call, if any, and the data that it takes."""
        if key not in self._known and self._takes_scalars and any(map(is_array, leaves)):
            # Such a scalar is usually a result, as of `x.sum()`, and so is new in each call.
            given, named = with_scalars_as_arrays(call)
            more: list[Any] = []
            other = describe(given, more), describe(named, more) if named else None
            if len(more) > len(leaves):
                try:
                    return self._find(other, (given, named), more, ()), more
                except Error:  # The function needs their values.
                    self._takes_scalars = False
        capture = self._find(key, call, leaves, ())
        if (
            isinstance(capture, TensorCapture)
            and capture.may_miss_writes
            and (shared := capture.missed_writes(leaves))
        ):
            capture.outcome.refuse_another_call("it also updates an array's memory with +=")
            capture.was_replayed = True
            capture = self._find((key, shared), call, leaves, shared)
        return capture, leaves

    def _find(
        self, key: Any, call: Any, leaves: list[Any], shared: tuple[int, ...]
    ) -> Capture | None:
        slot = self._known.get(key) or _Slot()
        capture, stale = slot.capture, None
        if capture is not None:
            if (stale := capture.why_stale()) is None:
                capture.was_replayed = True
                slot.ready = None if capture.may_miss_writes else capture
                return capture
            self._forget()
            slot.capture = slot.ready = None
            slot.misses = 0 if capture.was_replayed else slot.misses + 1
            if slot.misses >= MISSES_BEFORE_REST:
                self._rest(slot, stale)
        if slot.rest > 0:
            slot.rest -= 1
            return None
        function, takes_arrays = self._target(), any(map(is_array, leaves))
        reach = Reach(function, leaves)
        capture = None
        if reach.obstacle is not None:
            slot.misses += 1
            self._rest(slot, reach.obstacle)
        elif takes_arrays:
            capture = ArrayCapture(function, reach, call, leaves)
        else:
            capture = TensorCapture(function, reach, self._donate, call, leaves, shared)
        if capture is not None:
            self._say_why(call, stale or ("it was tried again" if slot.misses else None), shared)
        if reach.leads_back and self._instance is not None:
            _keep_instances_alive.add(self)
            if _release_instances not in gc.callbacks:
                gc.callbacks.append(_release_instances)
        slot.capture = capture
        self._known[key] = slot
        _keep_last(self._known, MOST_CAPTURES)
        return capture

    def _rest(self, slot: _Slot, why: str) -> None:
        slot.rest = min(4**slot.misses, LONGEST_REST)
        self.captures.append(f"it is called, and not replayed, because {why}")
        level = logging.INFO if self._has_warned else logging.WARNING
        logger.log(
            level, "compile: %s: %s", getattr(self, "__name__", "a function"), self.captures[-1]
        )
        self._has_warned = True

    def _say_why(self, call: Any, stale: str | None, shared: tuple[int, ...]) -> None:
        args, kwargs = call
        parameters = signature_of(self._target()).bind(*args, **kwargs).arguments
        now = {name: summary(value) for name, value in parameters.items()}
        before, self._last = self._last, now
        if before is None:
            why = "it is the first call"
        elif stale is not None:
            why = stale
        elif shared:
            why = "an argument that it updates with += or the like shares an array's memory"
        else:
            changes = [
                f"{name} is {now.get(name, 'not given')}, and was {before.get(name, 'not given')}"
                for name in now | before
                if now.get(name) != before.get(name)
            ]
            why = (
                "; ".join(changes)
                or "the arguments are passed in another way, or are of another engine"
            )
        self.captures.append(why)
        name = getattr(self, "__name__", "a function")
        logger.info("compile: captured %s, because %s", name, why)
        if next(self._count) == CAPTURES_BEFORE_WARNING:
            logger.warning(
                "compile: %s has been captured %d times, last because %s. Pass a number that "
                "changes as a tensor or a Size, and use Program for shapes that change.",
                *(name, CAPTURES_BEFORE_WARNING, why),
            )


@overload
def compile(function: Callable[P, R], /, *, donate: str | Iterable[str] = ()) -> Callable[P, R]: ...
@overload
def compile(*, donate: str | Iterable[str] = ()) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def compile(function: Any = None, /, *, donate: str | Iterable[str] = ()) -> Any:
    """Gives a function that calls this one for new arguments, and otherwise replays its kernels.

    Arguments are new if a tensor's shape or dtype is, or a plain number. It is also called if
    something else that it reads has changed. The result's `captures` says why, each time.
    `donate` names parameters whose tensors' memory may be overwritten by results: use the results
    afterwards. A tensor that was overwritten raises.
    """
    names = (donate,) if isinstance(donate, str) else tuple(donate)
    if function is None:
        return functools.partial(compile, donate=names)
    if not callable(function):
        raise Error(f"compile: it takes a function, and was given a {type(function).__name__}")
    parameters = signature_of(function).parameters
    for name in names:
        if name not in parameters:
            raise Error(
                f"compile: donate names {name!r}, and the parameters are {list(parameters)}"
            )
    return _Compiled(function, names)
