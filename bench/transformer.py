"""Checks and times a small transformer with random weights: eager, and under torch.compile.

It prints a line of JSON for the forward pass and for a training step, and on a GPU for each of
those as a CUDA graph too. On the CPU the model is tiny, since that is only a rehearsal.

usage: transformer.py DEVICE CALLS_PER_TURN BACKEND...
"""

import contextlib
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

TURNS = 5
HEADS = 8
# Of the largest magnitude. Eager mode rounds to bfloat16 after each op, and Inductor does not.
TOLERANCES = {torch.bfloat16: 5e-2, torch.float32: 1e-4}

Tensors = list[torch.Tensor]
Step = Callable[[], Tensors]


def block(x: torch.Tensor, weights: Tensors) -> torch.Tensor:
    first_gain, second_gain, shift, qkv, out, up, down = weights
    heads = (functional.rms_norm(x, first_gain.shape, first_gain) @ qkv).unflatten(
        -1, (3, HEADS, -1)
    )
    q, k, v = heads.permute(2, 0, 3, 1, 4)
    future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
    scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(future, -torch.inf)
    x = x + (scores.softmax(-1) @ v).transpose(1, 2).flatten(2) @ out
    return (
        x + functional.gelu(functional.layer_norm(x, shift.shape, second_gain, shift) @ up) @ down
    )


def model(x: torch.Tensor, layers: list[Tensors]) -> torch.Tensor:
    return functools.reduce(block, layers, x)


def make_inputs(device: str) -> tuple[torch.Tensor, list[Tensors]]:
    depth, batch, length, width = (1, 2, 16, 32) if device == "cpu" else (4, 8, 512, 512)
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    draw = functools.partial(torch.randn, device=device, dtype=dtype)

    def layer() -> Tensors:
        vectors = [1 + draw(width) / 10, 1 + draw(width) / 10, draw(width) / 10]
        shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
        matrices = [draw(shape) * shape[0] ** -0.5 for shape in shapes]
        return [weight.requires_grad_() for weight in vectors + matrices]

    return draw(batch, length, width), [layer() for _ in range(depth)]


def run(function: Any, x: torch.Tensor, layers: list[Tensors], train: bool) -> Tensors:
    with torch.set_grad_enabled(train):
        y = function(x, layers)
        weights = [weight for layer in layers for weight in layer]
        return list(torch.autograd.grad(y.float().square().sum(), weights)) if train else [y]


@contextlib.contextmanager
def on_a_side_stream() -> Iterator[None]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


def captured(step: Step) -> Step:
    with on_a_side_stream():
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()

    def replay() -> Tensors:
        graph.replay()
        return results

    return replay


def microseconds(step: Step, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        results = step()
    if results[0].is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / calls


def in_turns(steps: dict[str, Step], calls: int) -> dict[str, float]:
    turns = [
        {name: microseconds(step, calls) for name, step in steps.items()} for _ in range(TURNS)
    ]
    return {f"{name}_us": statistics.median(turn[name] for turn in turns) for name in steps}


def race(steps: dict[str, Step], x: torch.Tensor, calls: int) -> dict[str, Any]:
    x.normal_()  # So that a graph which only repeats its first results is wrong.
    results = {name: step() for name, step in steps.items()}
    errors = {
        name: torch.stack(
            [
                (a - b).abs().max() / b.abs().max()
                for a, b in zip(ours, results["eager"], strict=True)
            ]
        )
        .max()
        .item()
        for name, ours in results.items()
    }
    times = in_turns(steps, calls)
    return {**times, "errors": errors, "accurate": errors.get("kfuse", 0) <= TOLERANCES[x.dtype]}


def main(device: str, calls: str, *backends: str) -> int:
    torch.manual_seed(0)
    x, layers = make_inputs(device)
    functions = {"eager": model} | {name: torch.compile(model, backend=name) for name in backends}
    accurate = True
    for as_graph in [False] if device == "cpu" else [False, True]:
        for name, train in (("forward", False), ("train", True)):
            steps: dict[str, Step] = {
                key: functools.partial(run, each, x, layers, train)
                for key, each in functions.items()
            }
            if as_graph:
                steps = {key: captured(step) for key, step in steps.items()}
            row = {"name": f"{name}_graph" if as_graph else name, **race(steps, x, int(calls))}
            accurate &= row["accurate"]
            print(json.dumps(row), flush=True)
    return int(not accurate)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
