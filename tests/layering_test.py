"""Each folder includes only what lies below it."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

MAY_INCLUDE = {
    "include": set(),
    "cache": {"cache"},
    "ir": {"ir", "cache"},
    "jit": {"jit", "ir", "cache"},
    "fusion": {"fusion", "ir", "cache"},
    "passes": {"passes", "ir"},
    "runtime": {"runtime", "passes", "fusion", "jit", "ir", "cache"},
    "capi": {"capi", "ir"},
    "standalone": {"capi", "runtime", "jit", "ir"},
    "bench": {"bench", "examples"},
    "examples": {"examples"},
    "tools": {"tools"},
    "python": {"python"},
}
# Within these, a part includes only those before it. A folder's own files come last.
PARTS = {
    "runtime": [
        "system",
        "profiling",
        "selection",
        "exec",
        "lazy",
        "inplace",
        "capture",
        "ops",
        "program",
        "ship",
        "api",
    ],
    "fusion": ["patterns", "lower", "group"],
    "jit/cuda": ["driver", "memory", "occupancy", "codegen", "product"],
}
USERS = {"bench", "examples", "python", "tools"}
HANDLES = {
    "kfuse/kfuse.hpp",
    "kfuse/engine.hpp",
    "kfuse/tensor.hpp",
    "kfuse/ops.hpp",
    "kfuse/program.hpp",
    "kfuse/profiler.hpp",
    "kfuse/monitor.hpp",
    "kfuse/selection.hpp",
    "kfuse/experimental.hpp",
    "kfuse/experimental.h",
    "kfuse/cuda.hpp",
    "kfuse/dlpack.hpp",
    "kfuse/kfuse.h",
    "kfuse/interface.hpp",
    "kfuse/program.h",
    "kfuse/cuda.h",
    "kfuse/detail/python.hpp",
}
DEVICE_LIBRARIES = re.compile(r"llvm|tbb/|oneapi/|sleef|hwy/|cuda|nvrtc")


def place_in(whole, path):
    part = path.removeprefix(f"{whole}/").split("/")[0]
    return len(PARTS[whole]) if "." in part else PARTS[whole].index(part)


def problem(path, header):
    folder, top = path.split("/")[0], header.split("/")[0]
    for whole in PARTS:
        both_inside = path.startswith(f"{whole}/") and header.startswith(f"{whole}/")
        if both_inside and place_in(whole, header) > place_in(whole, path):
            return "it is a later part"
    if top in MAY_INCLUDE or top in ("tests", ".."):
        return None if top in MAY_INCLUDE[folder] else "it is not below"
    if header in HANDLES and folder not in USERS | {"runtime", "capi", "standalone", "include"}:
        return "handles belong to the runtime"
    if DEVICE_LIBRARIES.match(header) and folder not in USERS | {"jit"}:
        return "device libraries stay in jit/"
    if folder == "include" and top != "kfuse" and "." in header:
        return "public headers include only the standard library"
    return None


class LayeringTest(unittest.TestCase):
    def test_the_sources_keep_to_it(self):
        for folder in MAY_INCLUDE:
            paths = list((ROOT / folder).rglob("*.[ch]pp"))
            self.assertTrue(paths, folder)
            for path in paths:
                for header in re.findall(r'^#include [<"](.+)[>"]', path.read_text(), re.MULTILINE):
                    why = problem(str(path.relative_to(ROOT)), header)
                    self.assertIsNone(why, f"{path} includes {header}")

    def test_breaches_are_seen(self):
        for folder, header in (
            ("fusion", "jit/backend.hpp"),
            ("jit", "fusion/plan.hpp"),
            ("ir", "kfuse/tensor.hpp"),
            ("runtime", "llvm/IR/Module.h"),
            ("examples", "runtime/lazy/node.hpp"),
            ("include", "fmt/format.h"),
            ("capi", "runtime/lazy/handles.hpp"),
            ("runtime/exec", "runtime/lazy/node.hpp"),
            ("fusion/lower", "fusion/plan.hpp"),
            ("jit/cuda/driver", "jit/cuda/memory/memory.hpp"),
        ):
            self.assertIsNotNone(
                problem(f"{folder}/a.cpp", header), f"{folder} may include {header}"
            )


if __name__ == "__main__":
    unittest.main()
