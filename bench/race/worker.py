"""One engine's process. It answers a line of JSON, [method, arguments...], with another."""

import ctypes
import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .calls import bind_program
from .cliffs import first_run
from .engines import ENGINES, Call, torch_ops
from .workloads import ALL, Array, shaped


def as_list(results: Any) -> list[Array]:
    return list(results) if isinstance(results, tuple) else [results]


def load(folder: str, stem: str) -> list[Array]:
    return [np.load(path, mmap_mode="r") for path in sorted(Path(folder).glob(f"{stem}*.npy"))]


def memory_figure(name: str) -> int:
    found = re.findall(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[0])


def torch_cases(part: str) -> dict[str, Any]:
    from .torch_convolutions import CONVOLUTIONS
    from .torch_products import FUSED, PLAIN, QUANTISED
    from .torch_programs import TUNED, UNSEEN

    sets = {"torch": TUNED, "torch-unseen": UNSEEN, "products": PLAIN, "products-fused": FUSED}
    return (sets | {"int8": QUANTISED, "convolutions": CONVOLUTIONS})[part]


class Worker:
    def __init__(self, name: str) -> None:
        self.engine = ENGINES[name]() if name in ENGINES else None
        self.calls: list[Call] = []

    def make_case(self, name: str, rows: int, folder: str) -> int:
        """Saves the inputs and the float64 results, and returns the bytes that have to move."""
        import torch

        workload = ALL[name]
        dtype = getattr(torch, workload.dtype)
        torch.manual_seed(0)
        pairs = zip(workload.inputs, workload.shapes(rows), strict=True)
        inputs = [shaped(kind, torch.randn(shape)).to(dtype).float() for kind, shape in pairs]
        results = as_list(workload.function(torch_ops(), *(x.double() for x in inputs)))
        for stem, tensors in (("input", inputs), ("result", results)):
            for i, x in enumerate(tensors):
                np.save(f"{folder}/{stem}{i}.npy", x.numpy())
        return int(sum(x.numel() for x in inputs + results) * dtype.itemsize)

    def prepare(self, name: str, folder: str, *variants: dict[str, int]) -> dict[str, float]:
        """Makes the first call, and gives its time and its error over the largest magnitude."""
        assert self.engine is not None
        self.calls = []
        inputs = load(folder, "input")
        self.calls = [self.engine.bind(ALL[name], inputs, **each) for each in variants or [{}]]
        own = getattr(self.engine, "engine", None)
        compiled_before = own.stats().compilations if own else 0
        start = time.perf_counter()
        results = self.calls[0]()
        seconds = time.perf_counter() - start
        compilations = own.stats().compilations - compiled_before if own else 0
        errors = [
            np.abs(self.engine.to_numpy(ours).reshape(exact.shape) - exact).max()
            / np.abs(exact).max()
            for ours, exact in zip(as_list(results), load(folder, "result"), strict=True)
        ]
        return {
            "first_seconds": seconds,
            "error": float(np.max(errors)),
            "compilations": compilations,
        }

    def prepare_program(self, engine: str) -> dict[str, float]:
        call, error = bind_program(engine)
        self.calls = [call]
        return {"error": error}

    def list_cases(self, part: str) -> list[str]:
        if part == "fusion":
            from .on_and_off import CASES, RANDOM_COUNT

            return [*CASES, *(f"random_{seed}" for seed in range(RANDOM_COUNT))]
        return list(torch_cases(part))

    def prepare_arrays(self, name: str, engine: str) -> dict[str, float]:
        from .array_programs import STATEMENTS, bind, bind_loop, bind_statement

        self.calls = []
        binder = bind_statement if name in STATEMENTS else bind
        call, error = bind_loop(engine) if name == "loop" else binder(name, engine)
        self.calls = [call]
        return {"error": error}

    def prepare_torch(self, part: str, name: str) -> dict[str, float]:
        import torch

        from .torch_programs import prepare

        assert self.engine is not None
        self.calls = []
        # With gradients Inductor would not freeze.
        torch.set_grad_enabled(not part.startswith(("products", "convolutions")))
        call, error = prepare(torch_cases(part)[name], self.engine.backend)
        self.calls = [call]
        return {"error": error}

    def first_run(self, name: str) -> dict[str, float]:
        return first_run(name)

    def peak_growth(self) -> int:
        """Of the second call from now, over what the first leaves."""
        self.calls[0]()
        if "kfuse" in sys.modules:
            sys.modules["kfuse"].trim()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = memory_figure("VmRSS")
        self.calls[0]()
        return memory_figure("VmHWM") - before

    def prepare_step(self, name: str, backend: str | None) -> list[float]:
        """Gives some numbers of the first call's result."""
        import torch

        from .torch_steps import STEPS

        torch.manual_seed(0)
        self.calls = [STEPS[name](backend)]
        return list(self.calls[0]().flatten()[:64].tolist())

    def prepare_gradient(self, name: str, engine: str) -> list[float]:
        from .gradients import bind

        self.calls = []
        call, gains = bind(name, engine)
        self.calls = [call]
        return gains

    def prepare_on_and_off(self, name: str) -> dict[str, float]:
        from .on_and_off import bind_both

        self.calls, error = bind_both(name)
        return {"error": error}

    def prepare_copy(self, bytes_moved: int) -> None:
        threads = len(os.sched_getaffinity(0))
        pool = ThreadPoolExecutor(threads)
        parts = [np.ones((2, bytes_moved // 2 // threads), np.uint8) for _ in range(threads)]

        def copy(part: Array) -> None:
            ctypes.memmove(part[1].ctypes.data, part[0].ctypes.data, part.shape[1])

        self.calls = [lambda: list(pool.map(copy, parts))]

    def time(self, seconds: float, variant: int = 0) -> float:
        """Of one call, over about that long, after some that warm the threads and caches."""
        call, count = self.calls[variant], 0
        until = time.perf_counter() + seconds / 3
        while time.perf_counter() < until:
            call()
            count += 1
        start = time.perf_counter()
        for _ in range(3 * count):
            call()
        return (time.perf_counter() - start) / (3 * count)

    def time_apart(self, *variants: int) -> float:
        """Of one call, when engines that share nothing run side by side: the machine's limit."""
        with ThreadPoolExecutor(len(variants)) as pool:
            return 1 / sum(1 / each for each in pool.map(lambda v: self.time(0.02, v), variants))

    def long_graph(self, ops: int) -> dict[str, float]:
        """The time and the peak memory per op, of recording, planning and running them at once."""
        import kfuse as kf

        engine = kf.Engine(kf.FusionConfig(max_pending_ops=2 * ops))
        x = kf.asarray(np.ones(64, np.float32), engine=engine)

        def run(count: int) -> None:
            y = x
            for _ in range(count // 4):
                y = kf.relu(y * 0.5 + x) - 0.5
            assert y.tolist() == [1] * 64

        # It compiles all the kernels that the long one needs, and keeps its working space apart.
        warm_up = engine.make_context()
        with warm_up:
            run(512 + ops % 256)
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before, start = memory_figure("VmRSS"), time.perf_counter()
        run(ops)
        seconds = time.perf_counter() - start
        return {"seconds": seconds / ops, "bytes": (memory_figure("VmHWM") - before) / ops}

    def prepare_model(self, name: str, backend: str, folder: str) -> dict[str, float]:
        from .models import Model

        self.model = Model(name, backend, folder)
        self.calls = [partial(self.model.run, self.model.given)]
        return {"first_seconds": self.model.first_seconds, "error": self.model.error}

    def ship_model(self, folder: str) -> list[float]:
        return self.model.ship(folder)

    def backend_seconds(self) -> float:
        return self.model.backend_seconds

    def time_model(self) -> float:
        return self.model.time()


def main() -> None:
    # Whatever an engine prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    worker = Worker(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
