"""The default engine, and evaluating tensors of any."""

import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from kfuse._core import (
    Engine,
    FusionConfig,
    FusionStatsSnapshot,
    Monitor,
    Profiler,
    Tensor,
    TuningReport,
    _tune,
    tensors_in,
)
from kfuse._error import Error
from kfuse._plan import Plan

_lock = threading.RLock()
_engines: dict[str, Engine] = {}  # The default one, torch.compile's, and kfuse.array_api's.
_followers: weakref.WeakSet[Profiler | Monitor] = weakref.WeakSet()
_Follower = TypeVar("_Follower", Profiler, Monitor)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def named_engine(name: str, make: Callable[[], Engine]) -> Engine:
    """One of the engines that the module's `configure` and `stats` cover, made at its first use."""
    if name not in _engines:
        with _lock:
            if name not in _engines:
                engine = make()
                for follower in _followers:
                    follower.add_engine(engine)
                _engines[name] = engine
    return _engines[name]


def default_engine() -> Engine:
    """The engine of tensors that are made without one."""
    return named_engine("default", Engine)


def _all_engines() -> list[Engine]:
    default_engine()
    with _lock:
        return list(_engines.values())


def follow_all(follower: _Follower) -> _Follower:
    """Adds the named engines to a profiler or a monitor, and any that is made later."""
    with _lock:
        for engine in _all_engines():
            follower.add_engine(engine)
        _followers.add(follower)
    return follower


def configure(config: FusionConfig) -> None:
    """Sets the config of the default engine, of torch.compile's and of kfuse.array_api's."""
    with _lock:
        for engine in _all_engines():
            engine.config = config


def config() -> FusionConfig:
    """The default engine's config."""
    return default_engine().config


def stats() -> FusionStatsSnapshot:
    """The counters of the engines that `configure` sets, together."""
    return functools.reduce(operator.add, (engine.stats() for engine in _all_engines()))


def reset_stats() -> None:
    """Zeroes what `stats` gives."""
    for engine in _all_engines():
        engine.reset_stats()


def trim() -> None:
    """Returns the idle memory of the engines that `configure` sets to the system."""
    for engine in _all_engines():
        engine.trim()


def synchronize() -> None:
    """Runs this thread's pending ops in the default engine and kfuse.array_api's, waits, and
    reports any bad index.
    """
    default_engine().synchronize()
    if "arrays" in _engines:
        _engines["arrays"].synchronize()


def tune(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> TuningReport:
    """Calls the function once, and times a few schedules for each kernel that it runs.

    The best are used from then on, for those shapes. That can change the order of a sum.
    """
    if not callable(function):
        raise Error(f"tune: it takes a function, and was given a {type(function).__name__}")

    def workload() -> None:
        _held = function(*args, **kwargs)
        synchronize()

    synchronize()
    return _tune(workload)


def _pairs(
    caller: str, destination: Tensor | Iterable[tuple[Tensor, Tensor]], value: Tensor | None
) -> list[Any]:
    is_one = isinstance(destination, Tensor) or value is not None
    pairs: list[Any] = [(destination, value)] if is_one else list(destination)
    for pair in pairs:
        if not isinstance(pair, tuple | list) or [type(x) for x in pair] != [Tensor, Tensor]:
            raise Error(f"{caller}: it takes a destination and a value, or one list of such pairs")
    return pairs


def eval_into(
    destination: Tensor | Iterable[tuple[Tensor, Tensor]], value: Tensor | None = None, /
) -> None:
    """Writes a value into a destination's memory. Or give pairs of the two, as `zip` does: they are
    written as if all the values were computed first.

    A destination that is a view also changes the tensors that it was taken from. All others keep
    their old values. No other thread may use a destination meanwhile.
    """
    if pairs := _pairs("eval_into", destination, value):
        pairs[0][0].engine._eval_into(*zip(*pairs, strict=True))


def explain_into(
    destination: Tensor | Iterable[tuple[Tensor, Tensor]], value: Tensor | None = None, /
) -> Plan:
    """The kernels that `eval_into` would run, given the same. It runs and changes nothing."""
    pairs = _pairs("explain_into", destination, value)
    return (
        Plan(*pairs[0][0].engine._explain_into(*zip(*pairs, strict=True))) if pairs else explain()
    )


def explain(*tensors: Any) -> Plan:
    """The kernels that `eval` would run, and why fusion stopped where it did. It runs nothing.

    It also takes a Program, alone for a call on its examples, or followed by other arguments.
    """
    from kfuse._program import Program  # Which imports this module.

    if tensors and isinstance(tensors[0], Program):
        return tensors[0]._explain(tensors[1:])
    flat = tensors_in("explain", tensors)
    return Plan(*(flat[0].engine if flat else default_engine())._explain(flat))
