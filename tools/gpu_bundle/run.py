"""Tests kfuse on this host's first GPU, and times it against a device copy and PyTorch.

Run it with the Python that has PyTorch. It fails if a test or a result is wrong, or a step does not
finish. A missed speed target is reported, and is no failure.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TESTS = "*/cuda:*OnTheGpu*:Devices.AStaticTensor*"
# One of each schedule, and the edges. The rest would take too long under the sanitizer.
SANITIZED = ":".join(
    f"*.{name}*/cuda"
    for name in ("SoftmaxIsRight", "TransposedOperands", "NoLengthReads", "AnEmbedding")
)
SECONDS = {"tests": 170, "compute-sanitizer": 70, "benchmark": 110, "PyTorch": 110}

Row = dict[str, Any]


@dataclass
class Job:
    process: subprocess.Popen[bytes]
    log: Path

    def stop(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def text(self) -> str:
        return self.log.read_text(errors="replace")

    def rows(self) -> dict[str, Row]:
        lines = re.findall(r"^\{.*\}$", self.text(), re.MULTILINE)
        return {row["name"]: row for row in map(json.loads, lines)}


class Runner:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.outcomes: dict[str, str] = {}
        self.failed = False
        self.jobs: list[Job] = []
        search = [str(HERE / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        self.variables = {"KFUSE_TEST_GPU": "1", "LD_LIBRARY_PATH": ":".join(search)}
        # kfuse looks for pip's NVRTC there, and this Python need not be the first in PATH.
        self.variables["PYTHONPATH"] = ":".join(sys.path)
        self.sizes = [str(256 << 20), "20", options.workloads]
        if options.stand_in:
            library = str(options.stand_in.resolve())
            self.variables |= {"KFUSE_CUDA_DRIVER": library, "KFUSE_NVRTC": library}
            self.sizes = [str(64 << 10), "1", options.workloads]

    def start(self, name: str, command: list[str], variables: dict[str, str]) -> Job:
        log = self.options.logs / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env=os.environ | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.jobs.append(Job(process, log))
        return self.jobs[-1]

    def finish(self, step: str, jobs: list[Job]) -> bool:
        """Waits for the jobs, notes how the step went, and returns whether that was well."""
        print(f"{step}...", flush=True)
        start = time.monotonic()
        deadline = start + SECONDS[step] * (10 if self.options.stand_in else 1)
        problems = []
        for job in jobs:
            try:
                if job.process.wait(max(deadline - time.monotonic(), 0)) != 0:
                    problems.append(f"FAILED, see {job.log}")
                    print(job.text()[-1500:])
            except subprocess.TimeoutExpired:
                job.stop()
                problems.append(f"OUT OF TIME, see {job.log}")
        outcome = "; ".join(problems) or "ok"
        self.outcomes[step] = f"{outcome} ({time.monotonic() - start:.0f} s)"
        self.failed |= bool(problems)
        return not problems

    def count_tests(self, step: str, jobs: list[Job]) -> None:
        passed = sum(job.text().count("[       OK ]") for job in jobs)
        self.outcomes[step] += f", {passed} passed"
        self.failed |= passed == 0

    def test(self) -> None:
        shards = min(len(os.sched_getaffinity(0)), 8)
        command = [str(HERE / "bin/kfuse_tests"), f"--gtest_filter={self.options.tests}"]
        shared = self.variables | {"GTEST_TOTAL_SHARDS": str(shards)}
        jobs = [
            self.start(f"tests-{i}", command, shared | {"GTEST_SHARD_INDEX": str(i)})
            for i in range(shards)
        ]
        self.finish("tests", jobs)
        self.count_tests("tests", jobs)

    def sanitize(self) -> None:
        step = "compute-sanitizer"
        toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
        sanitizer = shutil.which(step) or shutil.which(step, path=f"{toolkit}/bin")
        if sanitizer is None:
            self.outcomes[step] = "skipped: it is not installed"
            return
        tests = [str(HERE / "bin/kfuse_tests"), f"--gtest_filter={self.options.sanitized}"]
        jobs = [
            self.start(
                tool, [sanitizer, "--tool", tool, "--error-exitcode", "1", *tests], self.variables
            )
            for tool in ("memcheck", "racecheck", "synccheck")
        ]
        failed_before = self.failed
        self.finish(step, jobs)
        self.count_tests(step, jobs)
        if "Device not supported" in jobs[0].text():
            self.outcomes[step] = "skipped: it does not support this device"
            self.failed = failed_before

    def start_peers(self, name: str) -> Job:
        device = "cpu" if self.options.stand_in else "cuda"
        return self.start(
            name, [sys.executable, str(HERE / "torch_peers.py"), device, *self.sizes], {}
        )

    def run(self) -> dict[str, Row]:
        has_torch = importlib.util.find_spec("torch") is not None
        # It fills torch.compile's cache while nothing is being timed.
        warming = [self.start_peers("pytorch-warming")] if has_torch else []
        warm_until = time.monotonic() + SECONDS["tests"] + SECONDS["compute-sanitizer"]
        self.test()
        self.sanitize()
        for job in warming:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.process.wait(max(warm_until - time.monotonic(), 0))
            job.stop()
        ours = self.start(
            "benchmark", [str(HERE / "bin/kfuse_gpu_bench"), *self.sizes], self.variables
        )
        self.finish("benchmark", [ours])
        self.outcomes["PyTorch"] = "skipped: this Python does not have it"
        theirs: dict[str, Row] = {}
        if has_torch:
            peers = self.start_peers("pytorch")
            self.finish("PyTorch", [peers])
            theirs = peers.rows()
        return {name: row | theirs.get(name, {}) for name, row in ours.rows().items()}


def table(rows: dict[str, Row]) -> list[str]:
    columns = ["kfuse_us", "copy_us", "eager_us", "compiled_us", "host_us"]
    lines = [
        f"{'workload':24}" + "".join(f"{name:>12}" for name in [*columns, "of_copy", "occupancy"])
    ]
    for name, row in rows.items():
        cells = [f"{row[column]:.1f}" if column in row else "-" for column in columns]
        cells += [f"{row['copy_us'] / row['kfuse_us']:.0%}", f"{row['achieved_occupancy']:.0%}"]
        verdict = "" if row["accurate"] else "  WRONG RESULT"
        lines.append(f"{name:24}" + "".join(f"{cell:>12}" for cell in cells) + verdict)
    return lines


def targets(rows: dict[str, Row]) -> list[str]:
    results = {
        "90% of the copy's bandwidth": [
            row["copy_us"] >= 0.9 * row["kfuse_us"] for row in rows.values()
        ],
        "no slower than torch.compile": [
            row["kfuse_us"] <= row["compiled_us"] for row in rows.values() if "compiled_us" in row
        ],
        "under 5 us of host time": [row["host_us"] < 5 for row in rows.values()],
    }
    return [f"{target}: {sum(met)} of {len(met)} measured" for target, met in results.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path("kfuse-gpu-logs"), help="a folder")
    parser.add_argument("--tests", default=TESTS, help="a GoogleTest filter")
    parser.add_argument("--sanitized", default=SANITIZED, help="the same, for compute-sanitizer")
    parser.add_argument("--workloads", default="", help="a regular expression for their names")
    parser.add_argument(
        "--stand-in", type=Path, help="rehearse on this stand-in driver, with no GPU"
    )
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    runner = Runner(options)
    try:
        rows = runner.run()
    finally:
        for job in runner.jobs:
            job.stop()
    lines = ["", *{f"on {row['device']}" for row in rows.values()}, *table(rows), ""]
    lines += (
        ["A rehearsal: no GPU ran, and the times mean nothing."]
        if options.stand_in
        else targets(rows)
    )
    lines += [f"{step}: {outcome}" for step, outcome in runner.outcomes.items()]
    print("\n".join(lines))
    (options.logs / "summary.txt").write_text("\n".join(lines) + "\n")
    return int(runner.failed)


if __name__ == "__main__":
    sys.exit(main())
