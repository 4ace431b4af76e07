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
    "runtime": {"runtime", "fusion", "jit", "ir", "cache"},
    "bench": {"bench"},
    "examples": set(),
    "tools": set(),
    "python": {"python"},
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
    "kfuse/detail/python.hpp",
}
DEVICE_LIBRARIES = re.compile(r"llvm|tbb/|oneapi/|sleef|cuda|nvrtc")


def problem(folder, header):
    top = header.split("/")[0]
    if top in MAY_INCLUDE or top in ("tests", ".."):
        return None if top in MAY_INCLUDE[folder] else "it is not below"
    if header in HANDLES and folder not in USERS | {"runtime", "include"}:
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
                    self.assertIsNone(problem(folder, header), f"{path} includes {header}")

    def test_breaches_are_seen(self):
        for folder, header in (
            ("fusion", "jit/backend.hpp"),
            ("jit", "fusion/plan.hpp"),
            ("ir", "kfuse/tensor.hpp"),
            ("runtime", "llvm/IR/Module.h"),
            ("examples", "runtime/node.hpp"),
            ("include", "fmt/format.h"),
        ):
            self.assertIsNotNone(problem(folder, header), f"{folder} may include {header}")


if __name__ == "__main__":
    unittest.main()
