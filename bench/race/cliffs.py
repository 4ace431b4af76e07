"""Loops whose first run is nearly all compiling, unless that is counted as a cost."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .expressions import seawater
from .workloads import Array


def draw(xp: Any, *shape: int) -> Array:
    return xp.array(np.random.default_rng(shape).uniform(-1, 1, shape))


def permutations(xp: Any) -> Array:
    u, p = draw(xp, 101), xp.array(np.random.default_rng(0).permutation(101))
    for _ in range(100):
        u = u[p]
    return u


def history(xp: Any) -> Array:
    x, seen = draw(xp, 1000), []
    for _ in range(3000):
        x = x * 0.999 + 0.01
        seen.append(x[5])
    return xp.array([float(each) for each in seen])


def complex_sums(xp: Any) -> Array:
    x = draw(xp, 256, 256) + 1j * draw(xp, 256, 1)
    total = xp.zeros_like(x)
    for step in range(32):
        total += np.exp(0.1j * step) * x
    return total


def short_rows(xp: Any) -> Array:
    x, weights = draw(xp, 4096, 26), draw(xp, 26)
    for step in range(100):
        x = x * weights + step / 100 if step % 3 else xp.abs(x - weights) * 0.5
    return x


def short_row_sums(xp: Any) -> Array:
    x = draw(xp, 16384, 26)
    for _ in range(60):
        x = (x - xp.mean(x, axis=1, keepdims=True)) * 0.9 + xp.abs(x) * 0.05
    return x


def long_expression(xp: Any) -> Array:
    return seawater(xp, *(draw(xp, 1 << 16, i)[:, 0].copy() for i in (1, 2, 3)))


CLIFFS: dict[str, Callable[[Any], Array]] = {
    each.__name__: each
    for each in (permutations, history, complex_sums, short_rows, short_row_sums, long_expression)
}


def first_run(name: str) -> dict[str, float]:
    """In a process that has compiled nothing yet."""
    import kfuse as kf
    import kfuse.array_api as xp

    with kf.profile() as profile:
        start = time.perf_counter()
        result = np.asarray(CLIFFS[name](xp))
        seconds = time.perf_counter() - start
    compiled = [each for each in profile.kernels() if each.kind.name == "compilation"]
    exact = CLIFFS[name](np)
    return {
        "seconds": seconds,
        "longest_compilation": max((each.max_seconds for each in compiled), default=0),
        "compilations": sum(each.launches for each in compiled),
        "error": float(np.abs(result - exact).max() / np.abs(exact).max()),
    }
