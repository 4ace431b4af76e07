"""A program of many ops on tiny tensors, whose time is all in the cost of calling it."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from .engines import Call
from .workloads import Array


def two_hundred_ops(o: Any, x: Array, g: Array, h: Array) -> Array:
    """As in host_time.cpp."""
    for _ in range(20):
        y = o.layer_norm(x * g + 0.5, g, h)
        x = o.tanh(y - o.mean(y, axis=0, keepdims=True)) * 0.25 + o.relu(x) * 0.75
    return x


def spelled_out(xp: Any) -> SimpleNamespace:
    """The ops, for NumPy or JAX."""

    def layer_norm(x: Array, g: Array, h: Array) -> Array:
        return (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * g + h

    return SimpleNamespace(
        layer_norm=layer_norm, tanh=xp.tanh, mean=xp.mean, relu=lambda x: xp.maximum(x, 0)
    )


def bind_program(engine: str) -> tuple[Call, float]:
    """The call, through kf.compile or jax.jit, and its error over the largest magnitude."""
    draw = np.random.default_rng(0).standard_normal
    arrays = [draw(shape, np.float32) for shape in ((4, 16), (16,), (16,))]
    call: Call
    if engine == "kfuse":
        import kfuse as kf

        call = partial(kf.compile(partial(two_hundred_ops, kf)), *map(kf.asarray, arrays))
    else:
        import jax

        function = jax.jit(partial(two_hundred_ops, spelled_out(jax.numpy)))
        inputs = [jax.numpy.array(x) for x in arrays]

        def call() -> Array:
            return function(*inputs).block_until_ready()

    exact = two_hundred_ops(spelled_out(np), *(x.astype(np.float64) for x in arrays))
    return call, float(np.abs(np.asarray(call()) - exact).max() / np.abs(exact).max())
