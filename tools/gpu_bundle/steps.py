"""What the bundle does on a GPU host. To add a step, write a function and list it in STEPS."""

import argparse
import csv
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from jobs import Job, Rows

HERE = Path(__file__).resolve().parent
TESTS = HERE / "bin/kfuse_tests"
BENCH = HERE / "bin/kfuse_gpu_bench"
# Each of ncu's metrics with its column, and what makes it a share where it is one.
METRICS = {
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("ncu_occupancy", 100),
    "sm__inst_executed.avg.per_cycle_active": ("ipc", 1),
    "smsp__thread_inst_executed_per_inst_executed.ratio": ("warp_efficiency", 32),
}
DURATION = "gpu__time_duration.sum"


class UnavailableError(Exception):
    """This host lacks what the step needs, which is no failure."""


@dataclass
class Host:
    options: argparse.Namespace
    jobs: list[Job] = field(default_factory=list)
    workloads: Rows = field(default_factory=dict)
    transformer: Rows = field(default_factory=dict)
    schedules: Rows = field(default_factory=dict)

    @property
    def torch_device(self) -> str:
        return "cpu" if self.options.stand_in else "cuda"

    def sizes(self, calls: int = 20) -> list[str]:
        size, calls = (64 << 10, min(calls, 1)) if self.options.stand_in else (256 << 20, calls)
        return [str(size), str(calls), self.options.workloads]

    def start(self, name: str, command: list[str | Path], **variables: str) -> Job:
        # kfuse looks for pip's NVRTC in PYTHONPATH, and this Python need not be the first in PATH.
        variables["PYTHONPATH"] = ":".join([str(HERE / "python"), *sys.path])
        if stand_in := self.options.stand_in:
            names = (
                "KFUSE_CUDA_DRIVER",
                "KFUSE_NVRTC",
                "KFUSE_CUBLASLT",
                "KFUSE_CUDNN",
                "KFUSE_STAND_IN",
            )
            variables |= dict.fromkeys(names, str(stand_in.resolve()))
        self.jobs.append(Job(command, variables, self.options.logs / f"{name}.log"))
        return self.jobs[-1]

    def start_native(self, name: str, command: list[str | Path], **variables: str) -> Job:
        search = [str(HERE / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        return self.start(
            name, command, KFUSE_TEST_GPU="1", LD_LIBRARY_PATH=":".join(search), **variables
        )

    def start_python(self, name: str, *arguments: str | Path) -> Job:
        if importlib.util.find_spec("torch") is None:
            raise UnavailableError("this Python does not have PyTorch")
        on_gpu = "0" if self.options.stand_in else "1"
        return self.start(name, [sys.executable, *arguments], KFUSE_TEST_GPU=on_gpu)


def find_tool(name: str) -> str:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    if path := shutil.which(name) or shutil.which(name, path=f"{toolkit}/bin"):
        return path
    raise UnavailableError("it is not installed")


def start_tests(host: Host) -> list[Job]:
    shards = min(len(os.sched_getaffinity(0)), 8)
    command: list[str | Path] = [TESTS, f"--gtest_filter={host.options.tests}"]
    variables = {"GTEST_TOTAL_SHARDS": str(shards)}
    if not host.options.stand_in:
        variables["KFUSE_TEST_EXHAUSTIVE"] = "1"
    return [
        host.start_native(f"tests-{i}", command, GTEST_SHARD_INDEX=str(i), **variables)
        for i in range(shards)
    ]


def start_sanitizer(host: Host) -> list[Job]:
    sanitizer = find_tool("compute-sanitizer")
    tests = TESTS, f"--gtest_filter={host.options.sanitized}"
    return [
        host.start_native(tool, [sanitizer, "--tool", tool, "--error-exitcode", "1", *tests])
        for tool in ("memcheck", "racecheck", "synccheck")
    ]


def start_torch_tests(host: Host) -> list[Job]:
    pytest = "-m", "pytest", "-q", "-ra", "-p", "no:cacheprovider", "-k", host.options.torch_tests
    files = sorted((HERE / "tests/python").glob("torch_*_test.py"))
    if host.options.torch_tests:
        return [host.start_python("torch-tests", *pytest, *files)]
    return [host.start_python(file.stem, *pytest, file) for file in files]


def start_benchmark(host: Host) -> list[Job]:
    return [host.start_native("benchmark", [BENCH, *host.sizes()])]


def start_peers(host: Host) -> list[Job]:
    script = HERE / "bench/torch_peers.py"
    return [host.start_python("peers", script, host.torch_device, *host.sizes())]


def start_transformer(host: Host) -> list[Job]:
    arguments = host.torch_device, host.sizes()[1], "kfuse", "inductor"
    return [host.start_python("transformer", HERE / "bench/transformer.py", *arguments)]


def start_schedules(host: Host) -> list[Job]:
    arguments = host.torch_device, host.sizes(calls=5)[1], host.options.schedules, "inductor"
    return [host.start_python("schedules", HERE / "bench/gpu_schedules.py", *arguments)]


def start_accuracy(host: Host) -> list[Job]:
    sample = ["10000019", "exp"] if host.options.stand_in else ["251"]
    return [host.start_native("accuracy", [HERE / "bin/kfuse_ulp_sweep", "--cuda", *sample])]


def start_ncu(host: Host) -> list[Job]:
    options = "--csv --print-units base --clock-control none --profile-from-start off --metrics"
    command = [find_tool("ncu"), *options.split(), ",".join([*METRICS, DURATION])]
    return [host.start_native("ncu", [*command, BENCH, *host.sizes(calls=0)])]


def count_passed(_host: Host, jobs: list[Job]) -> int:
    text = "".join(job.text() for job in jobs)
    return text.count("[       OK ]") + sum(map(int, re.findall(r"(\d+) passed", text)))


def add_workloads(host: Host, rows: Rows) -> int:
    for name, row in rows.items():
        host.workloads.setdefault(name, {}).update(row)
    return len(rows)


def read_workloads(host: Host, jobs: list[Job]) -> int:
    return add_workloads(host, jobs[0].rows())


def read_transformer(host: Host, jobs: list[Job]) -> int:
    host.transformer = jobs[0].rows()
    return len(host.transformer)


def read_schedules(host: Host, jobs: list[Job]) -> int:
    host.schedules = jobs[0].rows()
    return len(host.schedules)


def count_functions(_host: Host, jobs: list[Job]) -> int:
    return jobs[0].text().count("\n| `")


def read_ncu(host: Host, jobs: list[Job]) -> int:
    """A workload of several launches gets their figures weighted by their times."""
    launches: Rows = {}
    for line in csv.DictReader(re.findall(r'^".*', jobs[0].text(), re.MULTILINE)):
        launch = launches.setdefault(line["ID"], {"kernel": line["Kernel Name"]})
        launch[line["Metric Name"]] = float(line["Metric Value"].replace(",", ""))
    names, rows, own = iter(jobs[0].rows()), {}, []
    for launch in launches.values():
        if "logical_xor" not in launch["kernel"]:
            own.append(launch)
            continue
        total = sum(each[DURATION] for each in own)
        rows[next(names)] = {
            column: sum(each[metric] * each[DURATION] for each in own) / total / whole
            for metric, (column, whole) in METRICS.items()
        }
        own = []
    return add_workloads(host, rows)


@dataclass(frozen=True)
class Step:
    start: Callable[[Host], list[Job]]
    read: Callable[[Host, list[Job]], int]  # How many tests passed, or how many rows it made.
    seconds: int  # A timed step has a share of the time that is left, in proportion to this.
    timed: bool = False  # It needs the GPU to itself. The others run side by side, before those.
    compiles: bool = False  # It also runs beside the others, to fill torch.compile's cache.
    unsupported: str | None = None  # How its tool says that it cannot work on this host.


STEPS = {
    "tests": Step(start_tests, count_passed, 220),
    "compute-sanitizer": Step(
        start_sanitizer, count_passed, 220, unsupported="Device not supported"
    ),
    "torch-tests": Step(start_torch_tests, count_passed, 220),
    "accuracy": Step(start_accuracy, count_functions, 220),
    "benchmark": Step(start_benchmark, read_workloads, 90, timed=True),
    "schedules": Step(start_schedules, read_schedules, 110, timed=True, compiles=True),
    "transformer": Step(start_transformer, read_transformer, 60, timed=True, compiles=True),
    "peers": Step(start_peers, read_workloads, 90, timed=True, compiles=True),
    "ncu": Step(
        start_ncu,
        read_ncu,
        50,
        timed=True,
        unsupported="ERR_NVGPUCTRPERM|Failed to initialize the profiler",
    ),
}
