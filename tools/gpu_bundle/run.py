"""Tests kfuse on this host's first GPU, and times it against a device copy and PyTorch.

Run it with the Python that has PyTorch. It fails if a test or a result is wrong, or a step does not
finish, and the later steps still run. A missed speed target is reported, and is no failure.
"""

import argparse
import contextlib
import re
import signal
import sys
import tarfile
import time
import traceback
from pathlib import Path

import summary
from jobs import Job
from steps import STEPS, Host, UnavailableError

# The two after the minus depend on timing, and the tests share the GPU with the other steps.
TESTS = "*cuda:*OnTheGpu*:Devices.AStaticTensor*-*AddUpToItsWallTime*:*ThreefoldSlowdown*"
# One of each schedule, and the edges. The rest would take too long under the sanitizer.
SANITIZED = (
    "*.SoftmaxIsRight*/cuda:*.TransposedOperands*/cuda:*.NoLengthReads*/cuda:*.AnEmbedding*/cuda:"
    "*.AScanAndTheWork*/cuda:*.ABadIndexInAScatter*/cuda:*.APoolIs*/cuda:"
    "OnTheGpu.ClustersOfEverySize*:OnTheGpu.PeelingIsRight*:OnTheGpu.PiecesAreRight*:"
    "OnTheGpu.CublasLtTakes*:OnTheGpu.AScanInParts*:OnTheGpu.ASortOfManyTiles*:"
    "OnTheGpu.AScatterBySorting*:OnTheGpu.CudnnTakes*"
)


class Runner:
    def __init__(self, options: argparse.Namespace) -> None:
        self.host = Host(options)
        self.patience = 10 if options.stand_in else 1
        self.end = time.monotonic() + options.seconds * self.patience
        self.outcomes = {name: "NOT RUN" for name in STEPS if name in options.steps}

    def start(self, name: str) -> list[Job]:
        try:
            return STEPS[name].start(self.host)
        except UnavailableError as why:
            self.outcomes[name] = f"skipped: {why}"
        except OSError as error:
            self.outcomes[name] = f"FAILED to start: {error}"
        return []

    def finish(self, name: str, jobs: list[Job], start: float, seconds: float) -> None:
        if not jobs:
            return
        print(f"{name}...", flush=True)
        step, deadline = STEPS[name], min(start + seconds * self.patience, self.end)
        problems = {job: problem for job in jobs if (problem := job.finish(deadline))}
        if step.unsupported and (why := re.search(step.unsupported, jobs[0].text())):
            self.outcomes[name] = f"skipped: it says {why[0]}"
            return
        for job in problems:
            print(job.text()[-1000:])
        try:
            count = step.read(self.host, jobs)
        except (ArithmeticError, LookupError, StopIteration, ValueError):
            traceback.print_exc()
            count = 0
        verdict = "; ".join(problems.values()) or ("ok" if count else "FAILED, with no results")
        what = "measured" if step.timed else "passed"
        self.outcomes[name] = f"{verdict} ({time.monotonic() - start:.0f} s), {count} {what}"

    def run(self) -> None:
        start = time.monotonic()
        together = {name: self.start(name) for name in self.outcomes if not STEPS[name].timed}
        # A rehearsal's host has no cores to spare, and no deadline to meet.
        warms = bool(together) and not self.host.options.stand_in
        compiling = [name for name in self.outcomes if warms and STEPS[name].compiles]
        warming = [job for name in compiling for job in self.start(name)]
        for name, jobs in together.items():
            self.finish(name, jobs, start, STEPS[name].seconds)
        for job in warming:
            job.finish(start + max(STEPS[name].seconds for name in together))
        timed = [name for name in self.outcomes if STEPS[name].timed]
        for i, name in enumerate(timed):
            # Each gets its share of the time left, so one that hangs leaves the rest theirs.
            start, claims = time.monotonic(), [STEPS[later].seconds for later in timed[i:]]
            share = (self.end - start) / self.patience * claims[0] / sum(claims)
            self.finish(name, self.start(name), start, share)

    def report(self) -> None:
        options, rows = (
            self.host.options,
            (self.host.workloads, self.host.transformer, self.host.schedules),
        )
        rehearsal = ["A rehearsal: no GPU ran, and the times mean nothing."]
        lines = [
            *summary.tables(*rows),
            *(rehearsal if options.stand_in else summary.targets(*rows)),
        ]
        lines += [f"{step}: {outcome}" for step, outcome in self.outcomes.items()]
        (options.logs / "summary.txt").write_text("\n".join(lines) + "\n")
        archive = options.archive or f"{options.logs.resolve()}.tar.gz"
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(options.logs, "kfuse-gpu-logs")
        print("", *lines, f"The logs are in {archive}", sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--steps", nargs="+", choices=STEPS, default=list(STEPS), help="run only these")
    add("--seconds", type=float, default=560, help="the most that all of them may take")
    add("--logs", type=Path, default=Path("kfuse-gpu-logs"), help="a folder")
    add("--archive", type=Path, help="the logs as one file; by default beside their folder")
    add("--tests", default=TESTS, help="a GoogleTest filter")
    add("--sanitized", default=SANITIZED, help="the same, for compute-sanitizer")
    add("--torch-tests", default="", help="an expression for pytest's -k")
    add("--workloads", default="", help="a regular expression for their names")
    add("--schedules", default="", help="the same, for that step")
    add("--stand-in", type=Path, help="rehearse on this stand-in driver, with no GPU")
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    runner = Runner(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):  # What has not run is then reported so.
            runner.run()
    finally:
        for job in runner.host.jobs:
            job.stop()
        runner.report()
    return int(not all(each.startswith(("ok", "skipped")) for each in runner.outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
