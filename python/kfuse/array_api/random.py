"""Random numbers. They are NumPy's own, so a seed gives what it gives there."""

import functools
from typing import Any

import numpy as np

from kfuse._error import Error
from kfuse.array_api._standing import When, stand_for

__all__ = list(np.random.__all__)


def _drawing(theirs: Any, name: str) -> Any:
    def refuse(*_args: Any, **_kwargs: Any) -> None:
        raise Error(f"compile: a replay would repeat what {name} draws. Pass the numbers in.")

    options = {"counts_all": True, "changes_lists": name == "shuffle"}
    return stand_for(theirs, f"random.{name}", refuse, when=When.capturing, **options)


class _Method:
    """That of a plain twin: NumPy's methods call one another, and need its own arrays then."""

    def __init__(self, theirs: Any) -> None:
        self._theirs = theirs

    def __get__(self, source: Any, _kind: type) -> Any:
        if source is None:
            return self._theirs
        name = self._theirs.__name__
        return vars(source).setdefault(name, _drawing(getattr(source._twin, name), name))


class _SourceType(type):
    def __init__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> None:
        super().__init__(name, bases, members)
        for each, member in vars(bases[0]).items() if members["__module__"] == __name__ else ():
            if callable(member) and not each.startswith("_") and each != "spawn":
                setattr(cls, each, _Method(member))

    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), cls.__base__ if cls.__module__ == __name__ else cls)  # type: ignore[arg-type]


class Generator(np.random.Generator, metaclass=_SourceType):
    """NumPy's, giving kfuse's arrays."""

    @functools.cached_property
    def _twin(self) -> Any:
        return np.random.Generator(self.bit_generator)

    def __reduce__(self) -> Any:
        return Generator, (self.bit_generator,)


class RandomState(np.random.RandomState, metaclass=_SourceType):
    """NumPy's, giving kfuse's arrays."""

    @functools.cached_property
    def _twin(self) -> Any:
        return np.random.RandomState(self._bit_generator)

    def __reduce__(self) -> Any:
        return RandomState, (self._bit_generator,), self.get_state(legacy=False)


def default_rng(seed: Any = None) -> Any:
    """As numpy.random.default_rng."""
    if isinstance(seed, np.random.Generator):
        return seed
    plain = np.asarray(seed) if isinstance(seed, np.ndarray) else seed
    return Generator(np.random.default_rng(plain).bit_generator)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    theirs = getattr(np.random, name)
    is_plain = not callable(theirs) or isinstance(theirs, type)
    return globals().setdefault(name, theirs if is_plain else _drawing(theirs, name))
