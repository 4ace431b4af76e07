"""The measurements. Engines take turns, each in a process of its own that is stopped meanwhile."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .workloads import ALL

PEERS = ("eager", "inductor", "xla")
ARRAY_ENGINES = ("kfuse", "numpy", "xla")
OTHER_RUNTIMES = ("onnxruntime", "openvino")  # They are shown beside whole models.
ELEMENTS = {"tiny": 1 << 10, "cache": 1 << 20, "dram": 1 << 25}
TURNS = 9
TURN_SECONDS = 0.02
# Of the largest magnitude. A peer that sums 16-bit floats in their own precision needs this much.
TOLERANCES = {"bfloat16": 5e-2, "float16": 5e-3, "float32": 1e-5, "float64": 1e-12}
# It keeps page faults out of the peers' times.
KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}
RETURN_MEMORY = {
    "MALLOC_MMAP_MAX_": "65536",
    "MALLOC_MMAP_THRESHOLD_": "65536",
    "MALLOC_TRIM_THRESHOLD_": "65536",
}
FROZEN = {"TORCHINDUCTOR_FREEZING": "1"}

Figures = dict[str, Any]


class Process(contextlib.AbstractContextManager["Process"]):
    def __init__(self, name: str, command: Sequence[Any] = (), /, **variables: str) -> None:
        self.name = name
        self.child = subprocess.Popen(
            command or [sys.executable, "-W", "ignore", "-m", f"{__package__}.worker", name],
            cwd=Path(__file__).resolve().parents[1],
            env=os.environ | KEEP_MEMORY | {"KFUSE_CACHE_DIR": ""} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *request: Any) -> Any:
        assert self.child.stdin and self.child.stdout
        self.child.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # There is then no answer either.
            print(json.dumps(request), file=self.child.stdin, flush=True)
        answer = self.child.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.name} ended with {self.child.wait()} during {request}")
        self.child.send_signal(signal.SIGSTOP)  # Or its idle threads would spin.
        return json.loads(answer)

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()


def in_turns(timers: Mapping[str, Callable[[], float]], turns: int = TURNS) -> dict[str, float]:
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(turns)]
    return {name: statistics.median(each[name] for each in rounds) for name in timers}


def seconds_a_call(call: Callable[[], Any]) -> float:
    start, calls = time.perf_counter(), 0
    while (taken := time.perf_counter() - start) < TURN_SECONDS:
        call()
        calls += 1
    return taken / calls


def checked(who: str, what: str, first: Figures, tolerance: float) -> Figures:
    if not first["error"] <= tolerance:
        raise RuntimeError(f"{who} got {what} wrong, by {first['error']:.1e} of the largest value")
    return first


def relative_error(numbers: list[float], exact: list[float]) -> float:
    return max(abs(a - b) for a, b in zip(numbers, exact, strict=True)) / max(map(abs, exact))


def peak_growth(engine: str, *preparation: Any) -> int:
    """The most bytes that a call adds to what a new process has before it."""
    with Process(engine, **RETURN_MEMORY) as process:
        process(*preparation)
        return int(process("peak_growth"))


class Race(contextlib.ExitStack):
    def __init__(self, peers: list[str]) -> None:
        super().__init__()
        self.peers = peers
        self.processes: dict[str, Process] = {}

    def process(self, name: str) -> Process:
        if name not in self.processes:
            process = Process("inductor", **FROZEN) if name == "frozen" else Process(name)
            self.processes[name] = self.enter_context(process)
            self.callback(self.processes.pop, name)
        return self.processes[name]

    @contextlib.contextmanager
    def case(self, name: str, size: str) -> Iterator[tuple[str, int]]:
        rows = max(ELEMENTS[size] // ALL[name].columns, 1)
        with tempfile.TemporaryDirectory() as folder:
            yield folder, self.process("reference")("make_case", name, rows, folder)

    def prepare(self, process: Process, name: str, folder: str, *variants: Figures) -> Figures:
        first = process("prepare", name, folder, *variants)
        return checked(process.name, name, first, TOLERANCES[ALL[name].dtype])

    def steady(self, name: str, size: str, engines: tuple[str, ...] = ()) -> Figures:
        runners = [self.process(engine) for engine in engines or ("kfuse", *self.peers)]
        with self.case(name, size) as (folder, bytes_moved):
            for runner in runners:
                self.prepare(runner, name, folder)
        if size == "dram":
            runners.append(self.process("copy"))
            runners[-1]("prepare_copy", bytes_moved)
        return in_turns({each.name: partial(each, "time", TURN_SECONDS) for each in runners})

    def program(self) -> Figures:
        runners = [self.process(engine) for engine in ("kfuse", "xla")]
        for each in runners:
            first = each("prepare_program", each.name)
            checked(each.name, "the program", first, TOLERANCES["float32"])
        return in_turns({each.name: partial(each, "time", TURN_SECONDS) for each in runners})

    def torch_program(self, name: str, part: str) -> Figures:
        runners = {"kfuse": "backend", "eager": "eager", "inductor": "inductor"}
        if part.startswith(("products", "convolutions")):
            runners["frozen"] = "frozen"
        if part == "convolutions":
            del runners["inductor"]
        timers: dict[str, Callable[[], float]] = {}
        for who, engine in runners.items():
            process = self.process(engine)
            checked(who, name, process("prepare_torch", part, name), 1e-4)
            timers[who] = partial(process, "time", TURN_SECONDS)
        return in_turns(timers)

    def int8(self) -> Figures:
        with contextlib.ExitStack() as stack:
            timers: dict[str, Callable[[], float]] = {}
            for name in ("float32", "int8", "4-bit"):
                process = stack.enter_context(Process("backend"))
                checked("kfuse", name, process("prepare_torch", "int8", name), 1e-4)
                timers[name] = partial(process, "time", TURN_SECONDS)
            return in_turns(timers)

    def array_program(self, name: str, engines: tuple[str, ...] = ARRAY_ENGINES) -> Figures:
        timers: dict[str, Callable[[], float]] = {}
        for engine in engines:
            process = self.process(engine)
            checked(engine, name, process("prepare_arrays", name, engine), 1e-10)
            timers[engine] = partial(process, "time", TURN_SECONDS)
        return in_turns(timers)

    def array_memory(self, name: str) -> Figures:
        return {who: peak_growth(who, "prepare_arrays", name, who) for who in ("kfuse", "numpy")}

    def memory(self) -> Figures:
        return {
            name: {
                who: peak_growth("model", "prepare_step", name, backend)
                for who, backend in (("kfuse", "kfuse"), ("eager", None))
            }
            for name in ("attention_4096", "attention_8192", "smollm2")
        }

    def step(self, name: str) -> Figures:
        with contextlib.ExitStack() as stack:
            timers: dict[str, Callable[[], float]] = {}
            exact: list[float] = []
            for who in [peer for peer in self.peers if peer != "xla"] + ["kfuse"]:
                process = stack.enter_context(Process("model"))
                numbers = process("prepare_step", name, None if who == "eager" else who)
                exact = exact or numbers
                checked(who, name, {"error": relative_error(numbers, exact)}, 1e-4)
                timers[who] = partial(process, "time", TURN_SECONDS)
            return in_turns(timers, 3)

    def gradient_step(self, name: str) -> Figures:
        timers: dict[str, Callable[[], float]] = {}
        exact: list[float] = []
        for who in ("eager", "inductor", "xla", "kfuse"):
            gains = self.process(who)("prepare_gradient", name, who)
            exact = exact or gains
            checked(who, name, {"error": relative_error(gains, exact)}, 1e-2)
            timers[who] = partial(self.process(who), "time", TURN_SECONDS)
        return in_turns(timers)

    def gradient_memory(self, name: str) -> Figures:
        return {who: peak_growth(who, "prepare_gradient", name, who) for who in ("kfuse", "eager")}

    def on_and_off(self, name: str) -> Figures:
        ours = self.process("kfuse")
        checked("fusion", name, ours("prepare_on_and_off", name), 1e-3)
        timers = {
            key: partial(ours, "time", TURN_SECONDS / 4, i) for i, key in enumerate(["on", "off"])
        }
        return in_turns(timers)

    def training(self, pattern: str) -> Figures:
        """The steps are in C++, and are timed there."""
        run = subprocess.run(
            [os.environ["KFUSE_TRAINING_BENCH"], pattern], stdout=subprocess.PIPE, check=True
        )
        cases: Figures = json.loads(run.stdout)
        return {name: checked("fusion", name, figures, 1e-4) for name, figures in cases.items()}

    def first_run(self, name: str) -> Figures:
        def run() -> Figures:
            with Process("kfuse") as fresh:
                return checked("kfuse", name, fresh("first_run", name), 1e-10)

        rounds = [run() for _ in range(3)]
        return {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}

    def first_call(self, name: str) -> Figures:
        """XLA and a cold kfuse have each compiled other kernels before. The warm kfuse is new."""
        with self.case(name, "cache") as (folder, _):
            figures = {
                engine: self.prepare(self.process(engine), name, folder)["first_seconds"]
                for engine in ("kfuse", "xla")
            }
            for state in ("new_process", "warm_disk"):
                with Process("kfuse", KFUSE_CACHE_DIR=f"{folder}/cache") as fresh:
                    first = self.prepare(fresh, name, folder)
                figures[state] = first["first_seconds"]
        return figures | {"warm_compilations": first["compilations"]}

    def threads(self) -> Figures:
        ours = self.process("kfuse")
        with self.case("softmax", "cache") as (folder, _):
            self.prepare(ours, "softmax", folder, {"threads": 1}, {"threads": 2}, {"threads": 1})
        timers = {str(n): partial(ours, "time", TURN_SECONDS, n - 1) for n in (1, 2)}
        return in_turns(timers | {"apart": partial(ours, "time_apart", 0, 2)}, 3 * TURNS)

    def long_graphs(self) -> Figures:
        def run(ops: int) -> Figures:
            with Process("kfuse") as fresh:
                figures: Figures = fresh("long_graph", ops)
            return figures

        rounds = [{str(ops): run(ops) for ops in (1000, 10_000, 100_000)} for _ in range(5)]
        return {
            ops: {key: statistics.median(each[ops][key] for each in rounds) for key in figures}
            for ops, figures in rounds[0].items()
        }

    def network_memory(self, name: str) -> Figures:
        backends = {"kfuse": "kfuse_frozen", "eager": "eager"}
        return {
            who: peak_growth("model", "prepare_model", name, each, "")
            for who, each in backends.items()
        }

    def model(self, name: str, peers: tuple[str, ...] = ("eager", "inductor", "frozen")) -> Figures:
        figures: Figures = {}
        with contextlib.ExitStack() as stack:
            timers: dict[str, Callable[[], float]] = {}
            shared = stack.enter_context(tempfile.TemporaryDirectory())
            for who in ("kfuse", "kfuse_frozen", "kfuse_saved", *peers, *OTHER_RUNTIMES):
                empty = stack.enter_context(tempfile.TemporaryDirectory())
                backend, variables = ("inductor", FROZEN) if who == "frozen" else (who, {})
                process = stack.enter_context(
                    Process(
                        "model",
                        TORCHINDUCTOR_CACHE_DIR=empty,
                        ORT_DISABLE_TELEMETRY="1",
                        **variables,
                    )
                )
                figures[who] = checked(
                    who, name, process("prepare_model", name, backend, shared), 1e-4
                )
                timers[who] = partial(process, "time_model")
            totals = in_turns(timers, 2 * TURNS + 1)
        return {who: figures[who] | {"total": totals[who]} for who in figures}
