"""A process that serves a model's file, without PyTorch. It answers as bench/built.c does."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def opener(runtime: str, folder: Path) -> Callable[[], Callable[[Any], Any]]:
    """What it gives opens the file. The imports are done by then."""
    if runtime == "loaded":
        import kfuse as kf

        def load() -> Callable[[Any], Any]:
            program = kf.load(folder / "model.kfuse")
            return program if len(program.results) > 1 else lambda x: [program(x)]

        return load
    import onnxruntime

    def start() -> Callable[[Any], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, providers=["CPUExecutionProvider"]
        )
        name = session.get_inputs()[0].name
        return lambda x: session.run(None, {name: x})

    return start


def main() -> None:
    folder = Path(sys.argv[2])
    open_file, given = opener(sys.argv[1], folder), np.load(folder / "input.npy")
    sys.stdin.readline()
    start = time.perf_counter()
    run = open_file()
    value = float(np.asarray(run(given)[0]).flat[0])
    print(json.dumps({"first_seconds": time.perf_counter() - start, "value": value}), flush=True)
    for _ in sys.stdin:
        run(given)
        start = time.perf_counter()
        run(given)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
