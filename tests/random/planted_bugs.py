"""Shows that the random programs find bugs: it plants each in a copy of one source file, links the
tests with that, and expects a failure of a few lines.

usage: planted_bugs.py BUILD_FOLDER
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUGS = {
    "a kernel's key leaves out how its operands are walked": (
        "jit/cpu/loops.cpp",
        "schedule_.walks.data()), schedule_.walks.size());",
        "schedule_.walks.data()), 1);",
    ),
    "a plan's key leaves out the wiring": (
        "ir/graph.cpp",
        "  append_bytes(key, edges);\n",
        "",
    ),
    "a reduction's vector tail takes in the lanes past its end": (
        "jit/cpu/codegen/rows.cpp",
        "lanes.mask ? select(lanes.mask, value, reducer.identity(value.type)) : value",
        "value",
    ),
    "the pattern matcher takes two tensors for one": (
        "fusion/patterns/matcher.cpp",
        "return state_.subject == id && solve(goal.next);",
        "return solve(goal.next);",
    ),
}


def run(command, build, **options):
    return subprocess.run(command, shell=True, cwd=build, text=True, capture_output=True, **options)


def failure_with(path, old, new, build, folder):
    source = (ROOT / path).read_text()
    assert source.count(old) == 1, f"{path} has changed, so plant this bug anew"
    (folder / "bug.cpp").write_text(source.replace(old, new))
    # The build compiles it within a list of its neighbours, unless it compiles each file alone.
    entries = json.loads((build / "compile_commands.json").read_text())
    lists = {each["file"]: Path(each["file"]).read_text() for each in entries}
    line = f'#include "{ROOT / path}"'
    entry = next(e for e in entries if e["file"] == str(ROOT / path) or line in lists[e["file"]])
    unit = lists[entry["file"]] if line in lists[entry["file"]] else line
    (folder / "unit.cpp").write_text(unit.replace(line, '#include "bug.cpp"'))
    flags, original = re.match(r"(.*) -o (\S+)", entry["command"]).groups()
    run(f"{flags} -w -O0 -o {folder}/bug.o -c {folder}/unit.cpp", build, check=True)
    link = run("ninja -t commands -s tests/kfuse_tests", build, check=True).stdout.split("&&")[1]
    link = link.replace(original, f"{folder}/bug.o")
    run(link.replace("-o tests/kfuse_tests", f"-o {folder}/tests"), build, check=True)
    variables = os.environ | {"KFUSE_TEST_PROGRAMS": "3000"}
    result = run(f"{folder}/tests --gtest_filter=RandomPrograms.*/host", build, env=variables)
    return result.stdout[result.stdout.find("seed ") :].split("[  FAILED")[0], result.returncode


def main():
    for name, (path, old, new) in BUGS.items():
        with tempfile.TemporaryDirectory() as folder:
            report, status = failure_with(path, old, new, Path(sys.argv[1]), Path(folder))
        crashed = status not in (0, 1)
        assert crashed or report.startswith("seed "), f"no program failed when {name}"
        print(f"When {name}, {'the run crashes' if crashed else report}", flush=True)


if __name__ == "__main__":
    main()
