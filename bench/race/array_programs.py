"""NumPy programs in float64, written once for NumPy, kfuse.array_api and jax.numpy."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .engines import Call
from .expressions import EXPRESSIONS
from .workloads import Array

INSIDE = np.s_[1:-1, 1:-1]
COEFFICIENTS = np.random.default_rng(1).uniform(-1, 1, (8, 8, 8)).tolist()


@dataclass(frozen=True)
class Program:
    function: Callable[..., Any]  # Of the namespace and the inputs, which it may write.
    shapes: tuple[tuple[int, ...], ...]


def put(x: Array, key: Any, value: Array) -> Array:
    """JAX's arrays cannot be written."""
    if hasattr(x, "at"):
        return x.at[key].set(value)
    x[key] = value
    return x


def heat(_xp: Any, u: Array) -> Array:
    for _ in range(10):
        u = put(u, INSIDE, 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]))
    return u


def gravity(xp: Any, positions: Array, masses: Array) -> Array:
    d = positions[None, :, :] - positions[:, None, :]
    weights = masses * (xp.sum(d * d, axis=-1) + 0.01) ** -1.5
    return xp.sum(d * weights[:, :, None], axis=1)


def polynomial(_xp: Any, x: Array, y: Array, z: Array) -> Array:
    """All 120 terms of degree 7 or less."""

    def horner(t: Array, terms: Any) -> Array:
        return functools.reduce(lambda total, term: total * t + term, terms)

    def down(count: int) -> range:
        return range(count - 1, -1, -1)

    def in_y(i: int) -> Array:
        return horner(y, (horner(x, COEFFICIENTS[i][j][: 8 - i - j]) for j in down(8 - i)))

    return horner(z, map(in_y, down(8)))


def k_means(xp: Any, points: Array, centres: Array) -> Array:
    distances = xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1)
    one_hot = xp.astype(xp.argmin(distances, axis=1)[:, None] == xp.arange(16), xp.float64)
    return one_hot.T @ points / xp.maximum(xp.sum(one_hot, axis=0), 1)[:, None]


def haversine(xp: Any, lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Array:
    a = (
        xp.sin((lat2 - lat1) / 2) ** 2
        + xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * 6371.0 * xp.asin(xp.sqrt(a))


def asian_option(xp: Any, noise: Array) -> Array:
    paths = 100 * xp.exp(xp.cumulative_sum(0.0002 + 0.0126 * noise, axis=1))
    return xp.mean(xp.maximum(xp.mean(paths, axis=1) - 100, 0))


def wave(xp: Any, u: Array, v: Array) -> Array:
    for _ in range(10):
        around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
        v = v + 0.1 * (around - 4 * u)
        u = u + 0.1 * v
    return u


def small_plate(_xp: Any, u: Array) -> Array:
    """With edges that are set in each step."""
    for _ in range(50):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u = put(u, INSIDE, u[INSIDE] + 0.2 * (around - 4 * u[INSIDE]))
        u = put(put(u, 0, 1.0), np.s_[:, -1], u[:, -2])
    return u


def mandelbrot(xp: Any, x: Array, y: Array) -> Array:
    c = x + 1j * y
    z, counts = xp.zeros_like(c), xp.zeros_like(x)
    for _ in range(20):
        is_near = xp.abs(z) < 2
        z, counts = xp.where(is_near, z * z + c, z), counts + is_near
    return counts


def logistic_regression(xp: Any, x: Array, y: Array, w: Array) -> Array:
    for _ in range(5):
        w = w - 0.1 * x.T @ (1 / (1 + xp.exp(-(x @ w))) - y) / len(y)
    return w


def lennard_jones(xp: Any, positions: Array) -> Array:
    d = 10 * (positions[:, None] - positions[None])
    r = xp.sqrt(xp.sum((d - 10 * xp.round(d / 10)) ** 2, axis=-1)) + 1
    return xp.sum(xp.triu(4 * (r**-12 - r**-6), k=1))


def mixture(xp: Any, x: Array, means: Array) -> Array:
    scores = -0.5 * (x[:, None] - means) ** 2 / 0.1
    top = xp.max(scores, axis=1, keepdims=True)
    shares = xp.exp(scores - top - xp.log(xp.sum(xp.exp(scores - top), axis=1, keepdims=True)))
    return xp.sum(shares * x[:, None], axis=0) / xp.sum(shares, axis=0)


def standardise(xp: Any, x: Array) -> Array:
    z = xp.clip((x - xp.mean(x, axis=0)) / xp.std(x, axis=0), -1.5, 1.5)
    return z.T @ z / len(x)


def oscillators(xp: Any, x: Array, v: Array) -> tuple[Array, Array]:
    v = v + 0.01 * (-xp.sin(x) - 0.1 * v * xp.abs(v))
    return x + 0.01 * v, v


LARGE = (1 << 20,)
SETS = {
    "arrays": {
        "heat": Program(heat, ((1024, 1024),)),
        "gravity": Program(gravity, ((1024, 3), (1024,))),
        "polynomial": Program(polynomial, (LARGE,) * 3),
        "k_means": Program(k_means, ((50000, 8), (16, 8))),
        "haversine": Program(haversine, (LARGE,) * 4),
        "asian_option": Program(asian_option, ((8192, 252),)),
    },
    "arrays-more": {
        "wave": Program(wave, ((512, 512),) * 2),
        "small_plate": Program(small_plate, ((128, 128),)),
        "mandelbrot": Program(mandelbrot, ((512, 512),) * 2),
        "logistic_regression": Program(logistic_regression, ((100_000, 20), (100_000,), (20,))),
        "lennard_jones": Program(lennard_jones, ((512, 3),)),
        "mixture": Program(mixture, ((200_000,), (5,))),
        "standardise": Program(standardise, ((50_000, 32),)),
    },
    "expressions": {name: Program(f, (LARGE,) * count) for name, (f, count) in EXPRESSIONS.items()},
}
PROGRAMS = {name: program for programs in SETS.values() for name, program in programs.items()}
STATEMENTS = {
    "element": "A[3, 4] += 0.5 * A[5, 6]",
    "row": "A[3, :20] += 0.5 * A[5, :20]",
    "formula": "A[3] = np.exp(-v * v) / (1 + v)",
    "scalar_first": "A[3] = v[2] * v",
    "gather": "A[3, 4] = v[k[2:4]] @ v[:2]",
    "mask": "A[3][v > 0.5] = 0",
    "matrix_vector": "A[3] = A[4:] @ v @ A[4:]",
    "reduction": "A[3, 4] = v.max() - np.sum(v)",
    "creation": "A[3] = np.concatenate([np.zeros(10), np.array(v[:10])])",
    "mixed_types": "A[3] = np.where(k > 9, k * 0.5, v.astype(int))",
}
STATEMENT_NAMES = "A, v, k = np.ones((20, 20)), np.linspace(0, 1, 20), np.arange(20)"
STATEMENT_LOOP = "for _ in range(1000): %s\n return A"
NAMESPACES = {"numpy": "numpy", "kfuse": "kfuse.array_api", "xla": "jax.numpy"}


def bind(name: str, engine: str) -> tuple[Call, float]:
    """The call, and the error of the first one over the largest magnitude."""
    program = PROGRAMS[name]
    draw = np.random.default_rng(0).uniform
    given = [draw(-1, 1, shape) for shape in program.shapes]
    xp = importlib.import_module(NAMESPACES[engine])
    function = functools.partial(program.function, xp)
    if engine == "xla":
        function = importlib.import_module("jax").jit(function)
    inputs = [xp.array(x) for x in given]

    def call() -> Any:
        return np.asarray(function(*inputs))

    result, exact = call(), program.function(np, *given)
    return call, float(np.abs(result - exact).max() / np.abs(exact).max())


def bind_statement(name: str, engine: str) -> tuple[Call, float]:
    """A thousand times, on 20 elements or on one."""

    def prepare(xp: Any) -> Call:
        names = {"np": xp}
        exec(f"{STATEMENT_NAMES}\ndef run():\n {STATEMENT_LOOP % STATEMENTS[name]}", names)
        return names["run"]  # type: ignore[no-any-return]

    call = prepare(importlib.import_module(NAMESPACES[engine]))
    return call, float(np.abs(np.asarray(call()) - prepare(np)()).max())


def bind_loop(engine: str) -> tuple[Call, float]:
    """A thousand steps on ten elements. "compiled" has `kf.compile` on the step."""
    xp = importlib.import_module(NAMESPACES.get(engine, "kfuse.array_api"))
    step: Any = functools.partial(oscillators, xp)
    if engine == "compiled":
        step = importlib.import_module("kfuse").compile(step)

    def run(library: Any, function: Any) -> Any:
        x, v = library.linspace(0, 1, 10), library.linspace(1, 0, 10)
        for _ in range(1000):
            x, v = function(x, v)
        return np.asarray(x)

    exact = run(np, functools.partial(oscillators, np))
    return functools.partial(run, xp, step), float(np.abs(run(xp, step) - exact).max())
