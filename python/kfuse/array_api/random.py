"""Random numbers. They are NumPy's own, so a seed gives what it gives there."""

import functools
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._error import Error
from kfuse.array_api._fallback import in_numpy

__all__ = ["Generator", "default_rng"]


def _draw(name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _core._is_capturing():
        raise Error(f"compile: a replay would repeat what {name} draws. Pass the numbers in.")
    return in_numpy(name, function, *args, **kwargs)


class Generator(np.random.Generator):
    """NumPy's, giving kfuse's arrays."""

    def __reduce__(self) -> Any:
        return Generator, (self.bit_generator,)


def _method(name: str) -> Any:
    @functools.wraps(getattr(np.random.Generator, name))
    def draw(self: Generator, /, *args: Any, **kwargs: Any) -> Any:
        # NumPy's methods call one another, and must get its own arrays then.
        theirs = getattr(np.random.Generator(self.bit_generator), name)
        return _draw(f"random.{name}", theirs, *args, **kwargs)

    return draw


for _name, _member in vars(np.random.Generator).items():
    if callable(_member) and not _name.startswith("_") and _name != "spawn":
        setattr(Generator, _name, _method(_name))


def default_rng(seed: Any = None) -> Generator:
    """As numpy.random.default_rng."""
    if isinstance(seed, Generator):
        return seed
    return Generator(in_numpy("random.default_rng", np.random.default_rng, seed).bit_generator)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    theirs = getattr(np.random, name)
    if not callable(theirs) or isinstance(theirs, type):
        return theirs
    return functools.partial(_draw, f"random.{name}", theirs)
