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

# It prints what ncu would for a split of two launches, and for the launch that marks their end.
NCU = """#!/bin/sh
while [ "$1" != --metrics ]; do shift; done
metrics=$(echo "$2" | tr , ' ')
shift 2
echo "==PROF== Connected to process 1"
"$@" || exit 1
echo '"ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"'
launch() {
  id=$1 kernel=$2
  for metric in $metrics; do
    echo "\\"$id\\",\\"$kernel\\",\\"Command line\\",\\"$metric\\",\\"\\",\\"$3\\""
    shift
  done
}
launch 0 kfuse_multiply_sum_1 80 2 32 3,000
launch 1 kfuse_multiply_sum_1 40 1 16 1,000
launch 2 kfuse_multiply_add_logical_xor_2 1 1 1 1
"""


class BundleTest(unittest.TestCase):
    build = stand_in = None

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(suffix=" with spaces")))
        cls.archive = cls.folder / "bundle.tar.gz"
        pack = ROOT / "tools/gpu_bundle/pack.py"
        packages = Path(cls.build, "python")
        with_python = [packages] if packages.exists() else []
        subprocess.run([sys.executable, pack, cls.build, cls.archive, *with_python], check=True)
        with tarfile.open(cls.archive) as tar:
            tar.extractall(cls.folder)
        cls.bundle = cls.folder / "kfuse-gpu"

    def plant_tool(self, name, script):
        tool = Path(tempfile.mkdtemp(dir=self.folder), "bin", name)
        tool.parent.mkdir(parents=True)
        tool.write_text(script)
        tool.chmod(0o755)
        return str(tool.parents[1])

    def rehearse(self, *options, tests="*.AProductIsRounded*/cuda", **variables):
        # -S leaves PyTorch out even where it is installed.
        command = [sys.executable, "-S", self.bundle / "run.py", "--stand-in", self.stand_in]
        command += ["--tests", tests, "--sanitized", tests, "--workloads", "^col_sum$", *options]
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

    def assert_lines(self, text, *patterns):
        for pattern in patterns:
            self.assertRegex(text, re.compile(f"^{pattern}$", re.MULTILINE))

    def test_it_ends_with_a_table_and_says_what_it_skipped(self):
        result = self.rehearse(CUDA_HOME=self.plant_tool("ncu", NCU))
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assert_lines(
            result.stdout,
            "on stand-in sm_90",
            r"col_sum +[\d.]+ +[\d.]+ +- +- +[\d.]+ +\d+% +\d+% +70% +1.75 +88%",
            "A rehearsal: no GPU ran.*",
            "tests: ok .*, 1 passed",
            "compute-sanitizer: skipped.*",
            "accuracy: ok .*, 1 passed",
            "schedules: skipped.*PyTorch",
            "transformer: skipped.*PyTorch",
            "ncu: ok .*, 1 measured",
        )

    def test_a_step_that_fails_hides_no_other_and_the_logs_come_as_one_file(self):
        result = self.rehearse("--archive", "logs.tgz", "--logs", "failing", tests="NoSuchTest")
        self.assertEqual(result.returncode, 1)
        with tarfile.open(self.folder / "logs.tgz") as tar:
            self.assertIn("kfuse-gpu-logs/benchmark.log", tar.getnames())
            summary = tar.extractfile("kfuse-gpu-logs/summary.txt").read().decode()
        self.assert_lines(summary, "tests: FAILED, with no results.*", "benchmark: ok.*")

    def test_a_step_runs_alone_and_fails_if_the_sanitizer_objects(self):
        alone = "--steps", "compute-sanitizer"
        toolkit = self.plant_tool("compute-sanitizer", SANITIZER)
        result = self.rehearse(*alone, CUDA_HOME=toolkit)
        self.assert_lines(result.stdout, "compute-sanitizer: ok .*, 3 passed")
        self.assertNotIn("benchmark", result.stdout)
        result = self.rehearse(*alone, CUDA_HOME=toolkit, SANITIZER_FINDS="errors")
        self.assertEqual(result.returncode, 1)
        self.assertIn("compute-sanitizer: FAILED", result.stdout)

    def test_a_step_that_hangs_is_stopped(self):
        toolkit = self.plant_tool("ncu", "#!/bin/sh\nsleep 1000\n")
        result = self.rehearse("--steps", "ncu", "--seconds", "0.01", CUDA_HOME=toolkit)
        self.assertEqual(result.returncode, 1)
        self.assertIn("ncu: OUT OF TIME", result.stdout)


if __name__ == "__main__":
    BundleTest.build, BundleTest.stand_in = sys.argv.pop(1), sys.argv.pop(1)
    unittest.main()
