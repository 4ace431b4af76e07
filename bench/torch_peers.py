"""Times the workloads of workloads.cpp in PyTorch, eager and compiled, as gpu.cpp times kfuse.

usage: torch_peers.py DEVICE BYTES_PER_MATRIX CALLS_PER_TURN NAME_REGEX
"""

import json
import math
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn import functional

TURNS = 5
Tensor = Any


@dataclass(frozen=True)
class Workload:
    inputs: str  # A letter each: matrix, positive, transposed, vector, 9 for -1e9 mask, i for -inf.
    function: Callable[..., Any]
    columns: int = 1024
    dtype: str = "float32"


def row_mean(x: Tensor) -> Tensor:
    return x.mean(-1, keepdim=True)


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def masked_softmax(x: Tensor, v: Tensor) -> Tensor:
    return softmax(x * 0.125 + v)


def spelled_softmax(x: Tensor) -> Tensor:
    e = torch.exp(x - x.amax(-1, keepdim=True))
    return e / e.sum(-1, keepdim=True)


def spelled_layer_norm(x: Tensor, g: Tensor, h: Tensor) -> Tensor:
    centred = x - row_mean(x)
    return centred / torch.sqrt(row_mean(centred * centred) + 1e-5) * g + h


def layer_norm_gradient(x: Tensor, dy: Tensor, g: Tensor) -> Tensor:
    centred = x - row_mean(x)
    scale = torch.rsqrt(row_mean(centred * centred) + 1e-5)
    unit, upstream = centred * scale, dy * g
    return (upstream - row_mean(upstream) - unit * row_mean(upstream * unit)) * scale


def adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    m, v = m * 0.9 + g * 0.1, v * 0.999 + g * g * 0.001
    return p - (m / 0.1) / (torch.sqrt(v / 0.001) + 1e-8) * 1e-3, m, v


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def black_scholes(price: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    def normal(x: Tensor) -> Tensor:
        return (torch.erf(x / math.sqrt(2)) + 1) * 0.5

    rate, volatility = 0.02, 0.3
    spread = torch.sqrt(years) * volatility
    d1 = (torch.log(price / strike) + years * (rate + volatility**2 / 2)) / spread
    return price * normal(d1) - strike * torch.exp(years * -rate) * normal(d1 - spread)


def workloads() -> dict[str, Workload]:
    named = {
        "chain": Workload("mmm", lambda a, b, c: torch.relu(a * b + c) * 0.5 - a),
        "bias_gelu": Workload("mv", lambda x, v: functional.gelu(x + v, approximate="tanh")),
        "swiglu": Workload("mm", lambda a, b: functional.silu(a) * b),
        "softmax": Workload("m", softmax),
        "masked_softmax": Workload("mv", masked_softmax),
        "add_layernorm": Workload(
            "mmvv", lambda x, y, g, h: functional.layer_norm(x + y, g.shape, g, h)
        ),
        "rmsnorm": Workload("mv", lambda x, g: x * torch.rsqrt(row_mean(x * x) + 1e-6) * g),
        "col_sum": Workload("mm", lambda x, y: (x * y).sum(0)),
        "softmax_axis0": Workload("m", lambda x: torch.softmax(x, 0)),
        "softmax_half_1e9": Workload("m9", masked_softmax),
        "softmax_half_inf": Workload("mi", masked_softmax),
        "softmax_spelled": Workload("m", spelled_softmax),
        "layernorm_spelled": Workload("mvv", spelled_layer_norm),
        "layernorm_gradient": Workload("mmv", layer_norm_gradient),
        "adam": Workload("mmmp", adam),
        "rotary": Workload("mvv", rotary, 128),
        "add_transposed": Workload("mt", lambda x, y: x + y.T),
        "sum_all": Workload("m", lambda x: x.sum()),
        "black_scholes": Workload("ppp", black_scholes),
    }
    for columns in (7, 49, 197, 50257):
        named[f"softmax_{columns}"] = Workload("m", softmax, columns)
    for name in ("bias_gelu", "softmax", "add_layernorm"):
        for dtype in ("bfloat16", "float16", "float64"):
            named[f"{name}_{dtype}"] = replace(named[name], dtype=dtype)
    return named


def make_inputs(workload: Workload, device: str, matrix_bytes: int) -> list[Tensor]:
    dtype, columns = getattr(torch, workload.dtype), workload.columns
    rows = math.ceil(matrix_bytes / (columns * dtype.itemsize))
    shapes = {"m": (rows, columns), "p": (rows, columns), "t": (columns, rows)}
    inputs = []
    for kind in workload.inputs:
        x = torch.randn(shapes.get(kind, (columns,)), device=device, dtype=dtype)
        if kind in "9i":
            x.zero_()[columns // 2 :] = -1e9 if kind == "9" else -math.inf
        inputs.append(x.abs() + 0.5 if kind == "p" else x)
    return inputs


def time_calls(function: Callable[..., Any], inputs: list[Tensor], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function(*inputs)
    if inputs[0].is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / calls


def main(device: str, matrix_bytes: str, calls: str, names: str) -> None:
    for name, workload in workloads().items():
        if not re.search(names, name):
            continue
        inputs = make_inputs(workload, device, int(matrix_bytes))
        torch.compiler.reset()
        peers = {
            "eager_us": workload.function,
            "compiled_us": torch.compile(workload.function, dynamic=False, fullgraph=True),
        }
        # The first turn compiles, and is left out.
        turns = [
            {peer: time_calls(function, inputs, int(calls)) for peer, function in peers.items()}
            for _ in range(TURNS + 1)
        ][1:]
        medians = {peer: statistics.median(turn[peer] for turn in turns) for peer in peers}
        print(json.dumps({"name": name, **medians}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
