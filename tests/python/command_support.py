"""The kfuse command, and the binaries that it builds."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

# ./run aarch64 --built sets these, to build for another processor and to run under QEMU.
COMPILER = shlex.split(os.environ.get("KFUSE_TEST_CC", "cc"))
EMULATOR = shlex.split(os.environ.get("KFUSE_TEST_EMULATOR", ""))
IS_ARM = bool(EMULATOR) or platform.machine() == "aarch64"
TARGETS = (
    ["aarch64", "aarch64-dot"] if IS_ARM else ["x86-64", "x86-64-v3", "x86-64-v4", "x86-64-v4-dot"]
)


def kfuse(*words, status=0):
    """What it prints, or if it is to fail, its complaint."""
    command = [sys.executable, "-m", "kfuse", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode != 0) == (status != 0) and done.returncode >= 0, done.stderr
    return done.stderr if status else done.stdout


class Built:
    def __init__(self, program, folder, *options, targets=TARGETS):
        self.folder, self.file = folder, folder / "model.kfuse"
        program.save(self.file)
        report = kfuse(
            "build", self.file, "-o", folder / "model.o", "--target", ",".join(targets), *options
        )
        flags = kfuse("flags").split()
        flags[1] = os.environ.get("KFUSE_TEST_RUNTIME", flags[1])
        flags += [word for word in report.split() if word.startswith("-l")]
        source = Path(__file__).with_name("run_built.c")
        subprocess.run(
            [*COMPILER, source, folder / "model.o", *flags, "-o", folder / "model"], check=True
        )

    def run(self, runs, *, threads=0, file=None, target=""):
        """Each run is its tensors, but for state, and then its integers."""
        paths = [self.folder / f"run{i}" for i in range(len(runs))]
        for path, run in zip(paths, runs, strict=True):
            parts = [part for x in map(np.asarray, run) for part in (np.int64(x.shape), x)]
            path.write_bytes(b"".join(part.tobytes() for part in parts))
        command = [*EMULATOR, self.folder / "model", file or self.file, str(threads), *paths]
        variables = os.environ | {"KFUSE_TARGET": target}
        done = subprocess.run(command, capture_output=True, env=variables, check=False)
        assert done.returncode >= 0
        return done.stdout if done.returncode == 0 else None, done.stderr.decode()

    def check(self, program, runs, tolerance=1e-5, **options):
        printed, log = self.run(runs, **options)
        assert printed is not None, log
        state = program.new_state()
        names = [name for name in program.arguments if name not in state]
        for run in runs:
            results = program(**dict(zip(names, run, strict=True)), **state)
            for expected in map(np.asarray, results if isinstance(results, tuple) else [results]):
                found = np.frombuffer(printed, expected.dtype, expected.size)
                allowed = (
                    tolerance * np.abs(expected).max(initial=0)
                    if expected.dtype.kind in "fc"
                    else 0
                )
                np.testing.assert_allclose(found, expected.ravel(), rtol=0, atol=allowed)
                printed = printed[expected.nbytes :]
        assert not printed
        return log
