"""Checks and times the schedules beyond rows and columns, under kf.compile and in PyTorch.

It prints a line of JSON for each, with the most important first. On the CPU the sizes are tiny,
since that is only a rehearsal.

usage: gpu_schedules.py DEVICE CALLS_PER_TURN NAME_REGEX BACKEND...
"""

import functools
import json
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional
from transformer import TOLERANCES, in_turns

import kfuse as kf

Tensors = list[torch.Tensor]


@dataclass(frozen=True)
class Case:
    make: Callable[[], Tensors]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    writes: bool = False  # Then its results are its inputs.


def decoder(x: kf.Tensor, qkv: kf.Tensor, up: kf.Tensor, down: kf.Tensor) -> kf.Tensor:
    for _ in range(12):
        heads = kf.reshape(kf.layer_norm(x) @ qkv, (*x.shape[:2], 3, -1, 64))
        q, k, v = kf.permute_dims(heads, (2, 0, 3, 1, 4))
        x = x + kf.reshape(
            kf.permute_dims(kf.attention(q, k, v, causal=True), (0, 2, 1, 3)), x.shape
        )
        x = x + kf.gelu(kf.layer_norm(x) @ up) @ down
    return x


def torch_decoder(x: Any, qkv: Any, up: Any, down: Any) -> Any:
    for _ in range(12):
        heads = (functional.layer_norm(x, x.shape[2:]) @ qkv).unflatten(-1, (3, -1, 64))
        x = x + causal_attention(*heads.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
        x = x + functional.gelu(functional.layer_norm(x, x.shape[2:]) @ up) @ down
    return x


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def pool(x: kf.Tensor) -> kf.Tensor:
    padded = kf.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-math.inf)
    windows = kf.sliding_window(kf.sliding_window(padded, 3, axis=2, step=2), 3, axis=3, step=2)
    return kf.max(windows, axis=(4, 5))


def adamw(*state: kf.Tensor) -> None:
    writes = []
    for p, g, m, v, t in zip(*[iter(state)] * 5, strict=True):
        time, mean, square = t + 1, m * 0.9 + g * 0.1, v * 0.999 + g * g * 0.001
        change = mean / (1 - 0.9**time) / (kf.sqrt(square / (1 - 0.999**time)) + 1e-8)
        writes += [(t, time), (m, mean), (v, square), (p, p * (1 - 1e-5) - change * 1e-3)]
    kf.eval_into(writes)


def torch_adamw(*state: Any) -> None:
    p, g, m, v, t = (list(state[i::5]) for i in range(5))
    torch._foreach_add_(t, 1)
    options: dict[str, Any] = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    torch._fused_adamw_(
        p, g, m, v, [], t, **options, weight_decay=0.01, amsgrad=False, maximize=False
    )


def cases(device: str) -> dict[str, Case]:
    def n(size: int) -> int:
        return size if device != "cpu" else min(size, 64)

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(list(map(n, shape)), device=device)

    def half(*shape: int) -> torch.Tensor:
        return draw(*shape) if device == "cpu" else draw(*shape).bfloat16()

    def indices(bound: int, count: int) -> torch.Tensor:
        return torch.randint(n(bound), [n(count)], device=device)

    def make_decoder() -> Tensors:
        qkv = torch.cat([half(768, 768) for _ in range(3)], 1)
        return [half(8, 1024, 768), qkv / 32, half(768, 3072) / 32, half(3072, 768) / 64]

    def make_state() -> Tensors:
        drawn = [
            [draw(768, 1 + i % 64).abs() for _ in range(4)] + [draw() * 0] for i in range(n(200))
        ]
        return [x for five in drawn for x in five]

    def scan(axis: int, *shape: int) -> Case:
        return Case(
            lambda: [draw(*shape).abs()],
            lambda x: kf.cumulative_sum(x, axis=axis),
            lambda x: x.cumsum(axis),
        )

    def scatter(bound: int, count: int, *row: int) -> Case:
        return Case(
            lambda: [draw(bound, *row), indices(bound, count), draw(count, *row)],
            lambda x, at, values: kf.index_add(x, at, values, axis=0),
            lambda x, at, values: x.index_add(0, at, values),
        )

    return {
        "decoder": Case(make_decoder, decoder, torch_decoder),
        "linear_bias": Case(
            lambda: [half(8192, 4096), half(4096, 4096), half(4096)],
            lambda x, w, b: x @ w.mT + b,
            functional.linear,
        ),
        "attention": Case(
            lambda: [half(4, 32, 4096, 128) for _ in range(3)],
            functools.partial(kf.attention, causal=True),
            causal_attention,
        ),
        "three_rows": Case(
            lambda: [half(3, 8192), half(8192, 8192)], lambda x, w: x @ w.mT, functional.linear
        ),
        "adamw": Case(make_state, adamw, torch_adamw, writes=True),
        "scan": scan(0, 1 << 26),
        "embedding_gradient": scatter(50257, 8192, 768),
        "top_50": Case(
            lambda: [draw(64, 131072)], lambda x: kf.top_k(x, 50)[0], lambda x: x.topk(50)[0]
        ),
        "max_pool": Case(
            lambda: [draw(64, 64, 112, 112)], pool, lambda x: functional.max_pool2d(x, 3, 2, 1)
        ),
        "sort": Case(lambda: [draw(1 << 24)], kf.argsort, lambda x: x.argsort(stable=True)),
        "histogram": scatter(256, 1 << 24),
        "scan_columns": scan(0, 1 << 20, 64),
    }


def measure(case: Case, calls: int, backends: tuple[str, ...]) -> dict[str, Any]:
    inputs = case.make()
    lent = [x.clone() if case.writes else x for x in inputs]
    engine, tuned = kf.Engine(), kf.Engine()

    def step_on(engine: kf.Engine) -> Callable[[], Tensors]:
        function, own = kf.compile(case.ours), [kf.from_dlpack(x, engine=engine) for x in lent]

        def step() -> Tensors:
            results[:] = [function(*own)]
            return lent

        return step

    results: list[Any] = []
    steps = {"kfuse": step_on(engine), "tuned": step_on(tuned)}
    steps["kfuse"]()
    expected = case.theirs(*inputs)
    pairs = (
        zip(lent, inputs, strict=True)
        if case.writes
        else [(torch.from_dlpack(results[0]), expected)]
    )
    error = max(((a - b).abs().max() / b.abs().max()).item() for a, b in pairs)
    tuned.tune(steps["tuned"])
    peers = {"eager": case.theirs} | {
        name: torch.compile(case.theirs, backend=name) for name in backends
    }
    for name, peer in peers.items():
        steps[name] = functools.partial(lambda function: [lent[0], function(*inputs)], peer)
    for step in [*steps.values()] * 5:  # Until a program is a graph.
        step()
    return {
        **in_turns(steps, calls),
        "error": error,
        "accurate": error <= TOLERANCES[inputs[0].dtype],
    }


def main(device: str, calls: str, names: str, *backends: str) -> int:
    torch.manual_seed(0)
    accurate = True
    for name, case in cases(device).items():
        if re.search(names, name):
            row = {"name": name, **measure(case, int(calls), backends)}
            accurate &= row["accurate"]
            print(json.dumps(row), flush=True)
    return int(not accurate)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
