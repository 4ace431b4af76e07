"""What a program's guards cost, and what is left to compile after `prepare`."""

import time
from functools import partial
from typing import Any

import numpy as np

import kfuse as kf

from .measure import Figures, in_turns, seconds_a_call

WEIGHTS = 100
LONGEST = 512


def guards() -> Figures:
    """kf.compile checks all that the function closes over. It does not look into a Program."""
    weights = [kf.asarray(np.full(16, 1 + i / 1000, np.float32)) for i in range(WEIGHTS)]

    def function(x: kf.Tensor) -> kf.Tensor:
        for each in weights:
            x = x * each
        return x

    x = kf.asarray(np.ones(16, np.float32))
    program = kf.Program(function, x)
    calls = {"guarded": kf.compile(function), "unguarded": kf.compile(lambda x: program.record(x))}
    for call in calls.values():
        np.testing.assert_array_equal(call(x), function(x))
    return in_turns({who: partial(seconds_a_call, partial(f, x)) for who, f in calls.items()}, 21)


def prepared() -> Figures:
    """A transformer's layer, at every length."""
    engine = kf.Engine()
    width, heads = 128, 4

    def random(*shape: int) -> kf.Tensor:
        values = np.random.default_rng(0).standard_normal(shape, np.float32) / 8
        return kf.asarray(values, engine=engine)

    project, up, down = random(width, 3 * width), random(width, 512), random(512, width)

    def layer(x: Any) -> Any:
        split = kf.reshape(kf.layer_norm(x) @ project, (x.shape[0], 3, heads, width // heads))
        q, k, v = (kf.permute_dims(split[:, i], (1, 0, 2)) for i in range(3))
        mixed = kf.permute_dims(kf.attention(q, k, v, causal=True), (1, 0, 2))
        y = x + kf.reshape(mixed, x.shape)
        return y + kf.gelu(kf.layer_norm(y) @ up) @ down

    program = kf.Program(layer, random(8, width))
    lengths = range(1, LONGEST + 1)
    start = time.perf_counter()
    program.prepare(kf.zeros((length, width), engine=engine) for length in lengths)
    seconds, before = time.perf_counter() - start, engine.stats()
    for length in lengths:
        program(random(length, width))
    late = (engine.stats() - before).cache_misses
    return {"seconds": seconds, "kernels": before.cache_misses, "late": late}
