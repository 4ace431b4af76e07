"""Packs the GPU bundle and rehearses it elsewhere. Its arguments: the build, and the stand-in."""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# It notes its arguments, and runs the program that follows them.
SANITIZER = """#!/bin/sh
echo "sanitizer $1 $2"
shift 4
"$@" && [ "$SANITIZER_FINDS" != errors ]
"""


class BundleTest(unittest.TestCase):
    build = stand_in = None

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(suffix=" with spaces")))
        cls.archive = cls.folder / "bundle.tar.gz"
        pack = ROOT / "tools/gpu_bundle/pack.py"
        subprocess.run([sys.executable, pack, cls.build, cls.archive], check=True)
        with tarfile.open(cls.archive) as tar:
            tar.extractall(cls.folder)
        cls.bundle = cls.folder / "kfuse-gpu"

    def rehearse(self, tests="*.AProductIsRounded*/cuda", **variables):
        # -S leaves PyTorch out even where it is installed.
        command = [sys.executable, "-S", self.bundle / "run.py", "--stand-in", self.stand_in]
        command += ["--tests", tests, "--sanitized", tests, "--workloads", "^col_sum$"]
        variables = {"PATH": "/usr/bin:/bin", "CUDA_HOME": "/nowhere"} | variables
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, check=False
        )

    def test_it_needs_only_the_systems_c_and_cpp_libraries(self):
        self.assertLess(self.archive.stat().st_size, 60 << 20)
        variables = os.environ | {"LD_LIBRARY_PATH": str(self.bundle / "lib")}
        for program in (self.bundle / "bin").iterdir():
            listing = subprocess.check_output(["ldd", program], env=variables, text=True)
            outside = [
                line.split()[0] for line in listing.splitlines() if str(self.bundle) not in line
            ]
            for name in outside:
                self.assertRegex(name, r"linux-vdso|ld-linux|lib(c|m|gcc_s|stdc\+\+)\.so")

    def test_it_ends_with_a_table_and_says_what_it_skipped(self):
        result = self.rehearse()
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        for line in (
            "on stand-in sm_90",
            r"col_sum +[\d.]+ +[\d.]+ +- +- +[\d.]+ +\d+% +\d+%",
            "A rehearsal: no GPU ran.*",
            "tests: ok .*, 1 passed",
            "compute-sanitizer: skipped.*",
            "PyTorch: skipped.*",
        ):
            self.assertRegex(result.stdout, re.compile(f"^{line}$", re.MULTILINE))

    def test_it_fails_if_no_test_ran_or_the_sanitizer_objects(self):
        self.assertEqual(self.rehearse("NoSuchTest").returncode, 1)
        sanitizer = self.folder / "toolkit/bin/compute-sanitizer"
        sanitizer.parent.mkdir(parents=True)
        sanitizer.write_text(SANITIZER)
        sanitizer.chmod(0o755)
        toolkit = str(sanitizer.parents[1])
        self.assertRegex(
            self.rehearse(CUDA_HOME=toolkit).stdout, "compute-sanitizer: ok .*, 3 passed"
        )
        result = self.rehearse(CUDA_HOME=toolkit, SANITIZER_FINDS="errors")
        self.assertEqual(result.returncode, 1)
        self.assertIn("compute-sanitizer: FAILED", result.stdout)


if __name__ == "__main__":
    BundleTest.build, BundleTest.stand_in = sys.argv.pop(1), sys.argv.pop(1)
    unittest.main()
