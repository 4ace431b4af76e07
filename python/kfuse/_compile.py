"""Runs a function's ops without calling it, for arguments like those that it has seen."""

import functools
import inspect
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

from kfuse._core import (
    Size,
    Tensor,
    _array_as_given,
    _ArrayProgram,
    _Dispatcher,
    _empty,
    _find_unwritable,
    _is_capturing,
    _is_exported,
    _is_update_of,
    _Program,
    astype,
)
from kfuse._engine import default_engine, eval_into
from kfuse._error import Error
from kfuse._trees import describe, is_array, rebuild, summary, with_scalars_as_arrays

P = ParamSpec("P")
R = TypeVar("R")

MOST_CAPTURES = 64  # That one function keeps.
CAPTURES_BEFORE_WARNING = 16

logger = logging.getLogger("kfuse")
logger.addHandler(logging.NullHandler())


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # A native function, such as one of the ops.
        return inspect.signature(lambda *args, **kwargs: None)


def _donate(results: list[Tensor], donated: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Writes results over the donated tensors that they fit, and gives those in their places."""
    results = list(results)
    taken: dict[int, Tensor] = {}

    def fits(result: Tensor, x: Tensor) -> bool:
        return (result.shape, result.dtype, result.device) == (x.shape, x.dtype, x.device)

    # An update of a tensor has first claim, since only its window then has to be written.
    for matches in (lambda result, x: result is x, _is_update_of, fits):
        for x in donated:
            free = (i for i, result in enumerate(results) if i not in taken and matches(result, x))
            if x.size and not any(x is other for other in taken.values()):
                taken.update(zip(free, [x], strict=False))
    for i, result in enumerate(results):
        if taken.get(i) is not result and any(result is x for x in inputs):
            results[i] = astype(result, result.dtype)  # A tensor of its own keeps the old value.
    eval_into([(x, results[i]) for i, x in taken.items() if results[i] is not x])
    return [taken.get(i, result) for i, result in enumerate(results)]


class _Capture:
    """One function, for arguments of one description."""

    def __init__(
        self,
        function: Callable[..., Any],
        donate: tuple[str, ...],
        call: Any,
        leaves: list[Any],
        shared: tuple[int, ...],
    ) -> None:
        """`shared` has the positions of the tensors that `+=` writes to."""
        self.has_sizes = any(type(leaf) is Size for leaf in leaves)
        self.results: Any = None
        self.reused: list[int] = []  # The positions of the tensors that results lie in.

        def record(tensors: list[Tensor], sizes: list[Size]) -> list[Tensor]:
            supply: dict[type, Any] = {Tensor: iter(tensors), Size: iter(sizes)}
            args, kwargs = rebuild(call, (next(supply[type(leaf)]) for leaf in leaves))
            donated: list[Any] = []
            if donate:
                named = _signature(function).bind(*args, **kwargs).arguments
                describe([named.get(name) for name in donate], donated)
            returned = function(*args, **kwargs)
            results: list[Any] = []
            describe(returned, results)
            if any(type(result) is Size for result in results):
                raise Error("compile: it cannot return a Size. Return full((), size) instead.")
            self.results = rebuild(returned, itertools.repeat(...))
            donated = [x for x in donated if type(x) is Tensor]
            if donated:
                results = _donate(results, donated, tensors)
                self.reused = [i for i, x in enumerate(tensors) if any(x is y for y in results)]
            return results

        tensors, sizes = self._split(leaves)
        engine = tensors[0].engine if tensors else default_engine()
        self.program = _Program(engine, tensors, sizes, record, False, shared)
        self.may_miss_writes = self.program.may_miss_writes

    def _split(self, leaves: list[Any]) -> tuple[list[Tensor], list[Any]]:
        if not self.has_sizes:
            return leaves, []
        return [x for x in leaves if type(x) is Tensor], [x for x in leaves if type(x) is Size]

    def missed_writes(self, leaves: list[Any]) -> tuple[int, ...]:
        return tuple(self.program.missed_writes(self._split(leaves)[0]))

    def is_stale(self) -> bool:
        return self.program.has_overwritten_constant()

    def run(self, leaves: list[Any]) -> Any:
        tensors, sizes = self._split(leaves)
        if not self.reused:
            return self._rebuild(self.program.run(tensors, sizes))
        spent = [tensors[i] for i in self.reused]
        # One that is read-only, or shares memory with a tensor or an array, gives way to a copy.
        seen = (i for i, x in enumerate(spent) if _is_exported(x))
        for i in {*_find_unwritable(spent), *seen}:
            tensors[self.reused[i]] = astype(spent[i], spent[i].dtype)
        results = self.program.run(tensors, sizes)
        for i, x in zip(self.reused, spent, strict=True):
            if tensors[i] is x:
                _empty(x)
        return self._rebuild(results)

    def _rebuild(self, results: list[Tensor]) -> Any:
        return results[0] if self.results is ... else rebuild(self.results, iter(results))


class _ArrayCapture:
    """The same for arrays, NumPy's or kfuse.array_api's. What it writes to them is written."""

    def __init__(self, function: Callable[..., Any], call: Any, leaves: list[Any]) -> None:
        self.function = function
        self.results: Any = None
        self.call = rebuild(call, itertools.repeat(...))

        def record(arrays: list[Any]) -> list[Any]:
            args, kwargs = rebuild(call, iter(arrays))
            returned = function(*args, **kwargs)
            results: list[Any] = []
            describe(returned, results)
            self.results = rebuild(returned, itertools.repeat(...))
            return results

        self.program = _ArrayProgram(leaves, record)
        self.is_stale = self.program.is_stale
        args, kwargs = self.call
        nesting: Any = self.results
        results = nesting if type(nesting) is tuple else [nesting]
        is_nested = any(isinstance(x, tuple | list | dict) for x in args)
        self.is_flat = not kwargs and not is_nested and all(x is ... for x in results)

    def run(self, leaves: list[Any]) -> Any:
        results = self.program.run(leaves)
        # Its arrays share memory in a way that a replay would lose, or `errstate` is to raise.
        if results is None:
            args, kwargs = rebuild(self.call, map(_array_as_given, leaves))
            return self.function(*args, **kwargs)
        return results[0] if self.results is ... else rebuild(self.results, iter(results))


class _Compiled(_Dispatcher):
    def __init__(self, function: Callable[..., Any], donate: tuple[str, ...]) -> None:
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self.captures: deque[str] = deque(maxlen=MOST_CAPTURES)
        self._function, self._donate = function, donate
        self._known: dict[Any, _Capture | _ArrayCapture] = {}
        self._last: dict[str, str] | None = None
        self._takes_scalars = True
        self._count = itertools.count(1)

    def _call(self, args: Any, kwargs: Any) -> Any:
        if _is_capturing():
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        key = describe(args, leaves), describe(kwargs, leaves) if kwargs else None
        capture = self._known.get(key)
        if capture is None and self._takes_scalars and any(map(is_array, leaves)):
            # Such a scalar is usually a result, as of `x.sum()`, and so is new in each call.
            given, named = with_scalars_as_arrays((args, kwargs))
            more: list[Any] = []
            other = describe(given, more), describe(named, more) if named else None
            if len(more) > len(leaves):
                capture = self._known.get(other)
                try:
                    if capture is None or capture.is_stale():
                        capture = self._capture(other, (given, named), more, ())
                    leaves = more
                except Error:  # The function needs their values.
                    capture, self._takes_scalars = None, False
        if capture is None or capture.is_stale():
            capture = self._capture(key, (args, kwargs), leaves, ())
        if isinstance(capture, _ArrayCapture):
            if capture.is_flat:
                self._remember(capture.program, capture.call[0], capture.results is ...)
        elif capture.may_miss_writes and (shared := capture.missed_writes(leaves)):
            capture = self._known.get((key, shared))
            if capture is None or capture.is_stale():
                capture = self._capture((key, shared), (args, kwargs), leaves, shared)
        return capture.run(leaves)

    def _capture(
        self, key: Any, call: Any, leaves: list[Any], shared: tuple[int, ...]
    ) -> _Capture | _ArrayCapture:
        capture: _Capture | _ArrayCapture
        if any(map(is_array, leaves)):
            capture = _ArrayCapture(self._function, call, leaves)
        else:
            capture = _Capture(self._function, self._donate, call, leaves, shared)
        self._say_why(call, key in self._known, bool(shared))
        self._known[key] = capture
        for oldest in list(self._known)[:-MOST_CAPTURES]:
            self._known.pop(oldest, None)
        return capture

    def _say_why(self, call: Any, is_stale: bool, writes: bool) -> None:
        args, kwargs = call
        parameters = _signature(self._function).bind(*args, **kwargs).arguments
        now = {name: summary(value) for name, value in parameters.items()}
        before, self._last = self._last, now
        if before is None:
            why = "it is the first call"
        elif is_stale:
            why = "a tensor that it closes over was overwritten. Pass that in as an argument"
        elif writes:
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

    Arguments are new if a tensor's shape or dtype is, or a plain number. The result's `captures`
    says why each capture was made. `donate` names parameters whose tensors' memory may be
    overwritten by results: use the results afterwards. A tensor that was overwritten raises.
    """
    names = (donate,) if isinstance(donate, str) else tuple(donate)
    if function is None:
        return functools.partial(compile, donate=names)
    if not callable(function):
        raise Error(f"compile: it takes a function, and was given a {type(function).__name__}")
    parameters = _signature(function).parameters
    for name in names:
        if name not in parameters:
            raise Error(
                f"compile: donate names {name!r}, and the parameters are {list(parameters)}"
            )
    return _Compiled(function, names)
