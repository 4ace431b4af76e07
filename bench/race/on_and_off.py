"""Programs that careless fusion slows down, and random ones, to time with fusion on and off."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

import kfuse as kf

from .engines import Call

T = Any
Case = tuple[Callable[..., T], list[tuple[int, ...]]]  # The function, and its operands' shapes.


def repeated(count: int, step: Callable[[T], T]) -> Callable[[T], T]:
    def function(x: T) -> T:
        for _ in range(count):
            x = step(x)
        return x

    return function


def gated(gate: T, up: T, down: T, x: T) -> T:
    return kf.sum(down * (kf.silu(kf.sum(gate * x, 1)) * kf.sum(up * x, 1)), 1)


def heat(u: T) -> T:
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return kf.slice_update(u, np.s_[1:-1, 1:-1], u[1:-1, 1:-1] * 0.2 + around * 0.2)


CASES: dict[str, Case] = {
    "costly_rows": (lambda a, b: kf.sin(a) ** 1.5 * b, [(1 << 18, 1), (1 << 18, 4)]),
    "costly_planes": (lambda a, b: kf.exp(kf.sin(a)) * b, [(512, 1), (512, 512, 4)]),
    "column_softmaxes": (repeated(16, lambda x: kf.softmax(x, 0)), [(512, 512)]),
    "short_norms": (repeated(8, lambda x: kf.gelu(kf.layer_norm(x))), [(1 << 15, 16)]),
    "gated_products": (gated, [(2816, 1024), (2816, 1024), (1024, 2816), (1024,)]),
    "lazy_time_steps": (repeated(40, heat), [(512, 512)]),
}
RANDOM_COUNT = 200

SHAPES = [(512, 512), (2048, 96), (1 << 15, 8), (64, 64, 64), (8, 256, 128), (16, 16, 256, 3)]
# Each keeps values near 1, and is well behaved for any of them.
UNARY: list[Callable[[T], T]] = [
    *(kf.tanh, kf.sin, kf.gelu, kf.sigmoid, kf.relu, kf.erf, kf.softplus),
    *(lambda x: x * 0.5, lambda x: x + 0.5, lambda x: kf.sqrt(abs(x) + 1)),
]
BINARY: list[Callable[[T, T], T]] = [
    *(kf.add, kf.subtract, kf.multiply, kf.maximum),
    lambda a, b: kf.where(a > b, a, b * 0.5),
]
ALONG: list[Callable[[T, int], T]] = [
    *(kf.softmax, kf.flip),
    lambda x, axis: kf.mean(x, axis, keepdims=True),
    lambda x, axis: kf.max(x, axis, keepdims=True),
    lambda x, axis: x - kf.mean(x, axis, keepdims=True),
    lambda x, axis: kf.roll(x, 1, axis),
    lambda x, axis: kf.cumulative_sum(x, axis) / x.shape[axis],
]


def random_case(seed: int) -> Case:
    def function(*inputs: T) -> T:
        dice, values = random.Random(seed), list(inputs)
        for _ in range(dice.randint(4, 24)):
            x, lot = values[-1] if dice.random() < 0.7 else dice.choice(values), dice.random()
            if lot < 0.4:
                values.append(dice.choice(UNARY)(x))
            elif lot < 0.8:
                values.append(dice.choice(BINARY)(values[-1], dice.choice(values)))
            else:
                values.append(dice.choice(ALONG)(x, dice.randrange(x.ndim)))
        return values[-1] + inputs[0]

    dice = random.Random(~seed)
    shape = dice.choice(SHAPES)
    return function, [shape, *(tuple(dice.choice([n, n, 1]) for n in shape) for _ in range(2))]


def bind_both(name: str) -> tuple[list[Call], float]:
    """With fusion on and then off, and how far their results differ over the largest magnitude."""
    function, shapes = CASES[name] if name in CASES else random_case(int(name.split("_")[1]))
    arrays = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]

    def bind(config: kf.FusionConfig) -> Call:
        engine = kf.Engine(config)
        inputs = [kf.asarray(x, engine=engine) for x in arrays]

        def call() -> T:
            result = function(*inputs)
            kf.eval(result)
            return result

        return call

    calls = [bind(kf.FusionConfig()), bind(kf.FusionConfig.disabled())]
    on, off = (call().numpy() for call in calls)
    return calls, float(np.abs(on - off).max() / np.abs(off).max())
