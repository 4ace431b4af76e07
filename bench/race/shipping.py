"""Saved and built programs, and a second process under torch.compile."""

import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from .measure import TURNS, Figures, Process, checked, in_turns

SHIPPED = ["minilm@1x128", "resnet50@1"]
RECOMPILED = ["minilm@1x128", "bert@1x128", "smollm2@1x128", "resnet50@1"]
STARTS = 5
# A deployed process has malloc's own settings.
USUAL_MEMORY = {"MALLOC_MMAP_MAX_": "65536", "MALLOC_TRIM_THRESHOLD_": "131072"}


def build(folder: str) -> Path:
    def kfuse(*words: str) -> str:
        return subprocess.check_output([sys.executable, "-m", "kfuse", *words], text=True)

    kfuse("build", f"{folder}/model.kfuse", "--output", f"{folder}/model.o")
    source, program = Path(__file__).parents[1] / "built.c", Path(folder, "built")
    link = [source, f"{folder}/model.o", *kfuse("flags").split(), "-s", "-o", program]
    subprocess.run(["cc", "-O2", *map(str, link)], check=True)
    return program


def peak_bytes(process: Process) -> int:
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def race(name: str) -> Figures:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        compiled = stack.enter_context(Process("model", TORCHINDUCTOR_CACHE_DIR=folder))
        checked("torch.compile", name, compiled("prepare_model", name, "kfuse", folder), 1e-4)
        expected, largest = compiled("ship_model", folder)
        program = build(folder)
        serve = [sys.executable, "-m", f"{__package__}.shipped"]
        commands: dict[str, list[Any]] = {
            "loaded": [*serve, "loaded", folder],
            "built": [program, f"{folder}/model.kfuse", f"{folder}/input.bin"],
            "onnxruntime": [*serve, "onnxruntime", folder],
        }
        variables = USUAL_MEMORY | {"KFUSE_CACHE_DIR": folder, "ORT_DISABLE_TELEMETRY": "1"}
        firsts: dict[str, list[float]] = {who: [] for who in commands}
        processes = {}
        for turn in range(STARTS + 1):  # The first warms the kernel cache.
            for who, command in commands.items():
                with contextlib.ExitStack() as brief:
                    process = (stack if turn == STARTS else brief).enter_context(
                        Process(who, command, **variables)
                    )
                    first = process("open")
                checked(who, name, {"error": abs(first["value"] - expected) / largest}, 1e-4)
                firsts[who].append(first["first_seconds"])
                processes[who] = process
        timers = {who: partial(each, "time") for who, each in processes.items()}
        steady = in_turns(timers | {"compiled": partial(compiled, "time_model")}, 2 * TURNS + 1)
        return {
            "first": {who: statistics.median(times[1:]) for who, times in firsts.items()},
            "steady": steady,
            "peak": {who: peak_bytes(each) for who, each in processes.items()},
            "executable": program.stat().st_size,
        }


def second_process(name: str) -> Figures:
    """The seconds that the back end takes, with the caches that a first process has left."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for which in ("first", "second"):
            with Process(
                "model", TORCHINDUCTOR_CACHE_DIR=folder, KFUSE_CACHE_DIR=folder
            ) as process:
                checked(which, name, process("prepare_model", name, "kfuse_timed", folder), 1e-4)
                figures[which] = process("backend_seconds")
    return figures
