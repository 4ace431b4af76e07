"""Times the workloads in PyTorch, eager and compiled, as gpu.cpp times kfuse.

usage: torch_peers.py DEVICE BYTES_PER_MATRIX CALLS_PER_TURN NAME_REGEX
"""

import json
import math
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from race.engines import torch_function
from race.workloads import ALL, Array, Workload, shaped

TURNS = 5


def make_inputs(workload: Workload, device: str, matrix_bytes: int) -> list[Array]:
    dtype = getattr(torch, workload.dtype)
    shapes = workload.shapes(math.ceil(matrix_bytes / (workload.columns * dtype.itemsize)))
    draws = (torch.randn(shape, device=device, dtype=dtype) for shape in shapes)
    return list(map(shaped, workload.inputs, draws))


def time_calls(function: Callable[..., Any], inputs: list[Array], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function(*inputs)
    if inputs[0].is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / calls


def main(device: str, matrix_bytes: str, calls: str, names: str) -> None:
    for name, workload in ALL.items():
        if not re.search(names, name):
            continue
        inputs = make_inputs(workload, device, int(matrix_bytes))
        peers = {
            "eager_us": torch_function(workload, None),
            "compiled_us": torch_function(workload, "inductor"),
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
