"""The expressions that speed is judged on, for every engine. The build writes them in C++ too."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Array = Any


@dataclass(frozen=True)
class Ops:
    """An engine's own functions, fused ones where it has them. Reductions take (x, axis)."""

    exp: Callable[..., Array]
    log: Callable[..., Array]
    erf: Callable[..., Array]
    sqrt: Callable[..., Array]
    rsqrt: Callable[..., Array]
    relu: Callable[..., Array]
    silu: Callable[..., Array]
    gelu_tanh: Callable[..., Array]
    softmax: Callable[..., Array]
    layer_norm: Callable[..., Array]
    sum: Callable[..., Array]
    row_sum: Callable[..., Array]  # These three keep the last axis.
    row_mean: Callable[..., Array]
    row_max: Callable[..., Array]
    join_rows: Callable[..., Array]


@dataclass(frozen=True)
class Workload:
    inputs: str  # A letter each: matrix, positive, transposed, vector, 9 for -1e9 mask, i for -inf.
    function: Callable[..., Any]  # Of the Ops and the inputs.
    columns: int = 1024
    dtype: str = "float32"

    def shapes(self, rows: int) -> list[tuple[int, ...]]:
        matrix = (rows, self.columns)
        shapes = {"m": matrix, "p": matrix, "t": matrix[::-1]}
        return [shapes.get(kind, (self.columns,)) for kind in self.inputs]


def shaped(kind: str, x: Array) -> Array:
    """An input of that kind, from normal draws that it may overwrite."""
    if kind in "9i":
        x[:] = 0
        x[len(x) // 2 :] = -1e9 if kind == "9" else -math.inf
    return abs(x) + 0.5 if kind == "p" else x


def masked_softmax(o: Ops, x: Array, v: Array) -> Array:
    return o.softmax(x * 0.125 + v, -1)


def spelled_softmax(o: Ops, x: Array) -> Array:
    e = o.exp(x - o.row_max(x))
    return e / o.row_sum(e)


def spelled_layer_norm(o: Ops, x: Array, g: Array, h: Array) -> Array:
    centred = x - o.row_mean(x)
    return centred / o.sqrt(o.row_mean(centred * centred) + 1e-5) * g + h


def layer_norm_gradient(o: Ops, x: Array, dy: Array, g: Array) -> Array:
    centred = x - o.row_mean(x)
    scale = o.rsqrt(o.row_mean(centred * centred) + 1e-5)
    unit, upstream = centred * scale, dy * g
    return (upstream - o.row_mean(upstream) - unit * o.row_mean(upstream * unit)) * scale


def adam(o: Ops, p: Array, g: Array, m: Array, v: Array) -> tuple[Array, ...]:
    m, v = m * 0.9 + g * 0.1, v * 0.999 + g * g * 0.001
    return p - (m / 0.1) / (o.sqrt(v / 0.001) + 1e-8) * 1e-3, m, v


def rotary(o: Ops, x: Array, cos: Array, sin: Array) -> Array:
    half = x.shape[-1] // 2
    return x * cos + o.join_rows([-x[:, half:], x[:, :half]]) * sin


def black_scholes(o: Ops, price: Array, strike: Array, years: Array) -> Array:
    def normal(x: Array) -> Array:
        return (o.erf(x / math.sqrt(2)) + 1) * 0.5

    rate, volatility = 0.02, 0.3
    spread = o.sqrt(years) * volatility
    d1 = (o.log(price / strike) + years * (rate + volatility**2 / 2)) / spread
    return price * normal(d1) - strike * o.exp(years * -rate) * normal(d1 - spread)


CORE = {
    "chain": Workload("mmm", lambda o, a, b, c: o.relu(a * b + c) * 0.5 - a),
    "bias_gelu": Workload("mv", lambda o, x, v: o.gelu_tanh(x + v)),
    "swiglu": Workload("mm", lambda o, a, b: o.silu(a) * b),
    "softmax": Workload("m", lambda o, x: o.softmax(x, -1)),
    "masked_softmax": Workload("mv", masked_softmax),
    "add_layernorm": Workload("mmvv", lambda o, x, y, g, h: o.layer_norm(x + y, g, h)),
    "rmsnorm": Workload("mv", lambda o, x, g: x * o.rsqrt(o.row_mean(x * x) + 1e-6) * g),
    "col_sum": Workload("mm", lambda o, x, y: o.sum(x * y, 0)),
}
WIDER = {
    "softmax_axis0": Workload("m", lambda o, x: o.softmax(x, 0)),
    "softmax_half_1e9": Workload("m9", masked_softmax),
    "softmax_half_inf": Workload("mi", masked_softmax),
    "softmax_spelled": Workload("m", spelled_softmax),
    "layernorm_spelled": Workload("mvv", spelled_layer_norm),
    "layernorm_gradient": Workload("mmv", layer_norm_gradient),
    "adam": Workload("mmmp", adam),
    "rotary": Workload("mvv", rotary, 128),
    "add_transposed": Workload("mt", lambda _, x, y: x + y.T),
    "sum_all": Workload("m", lambda o, x: o.sum(x, None)),
    "black_scholes": Workload("ppp", black_scholes),
    **{f"softmax_{n}": replace(CORE["softmax"], columns=n) for n in (7, 49, 197, 50257)},
    **{
        f"{name}_{dtype}": replace(CORE[name], dtype=dtype)
        for name in ("bias_gelu", "softmax", "add_layernorm")
        for dtype in ("bfloat16", "float16", "float64")
    },
}
ALL = CORE | WIDER
