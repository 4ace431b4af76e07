"""Installs the build whose folder is the first argument, and uses it as a new project would."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def run(*command, cwd=None):
    result = subprocess.run(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if result.returncode != 0:
        raise AssertionError(f"{command} gave {result.returncode}:\n{result.stdout}")
    return result.stdout


def manual_programs():
    """Every C++ block in the manual that has a main function, by name."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for i, block in enumerate(re.findall(r"```cpp\n(.*?)```", page.read_text(), re.DOTALL)):
            if "int main(" in block:
                yield f"{page.stem}_{i}", block


class InstallTest(unittest.TestCase):
    build = None

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        run("cmake", "--install", cls.build, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")

    def test_programs_build_and_run_against_the_package(self):
        sources = [HERE / "first_program.cpp"]
        for name, text in manual_programs():
            sources.append(self.folder / f"{name}.cpp")
            sources[-1].write_text(text)
        self.assertIn("README_0", [source.stem for source in sources])
        binaries = self.folder / "build"
        definitions = [
            f"-DCMAKE_PREFIX_PATH={self.prefix}",
            f"-DSOURCES={';'.join(map(str, sources))}",
        ]
        run("cmake", "-G", "Ninja", "-S", HERE, "-B", binaries, *definitions)
        run("cmake", "--build", binaries)
        for source in sources:
            run(binaries / source.stem, cwd=self.folder)

    def test_the_c_example_builds_with_pkg_config(self):
        description = next(self.prefix.rglob("kfuse.pc"))
        self.assertRegex(run("pkg-config", "--modversion", description), r"^\d+\.\d+\.\d+$")
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", description))
        strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        program = self.folder / "softmax"
        rpath = f"-Wl,-rpath,{description.parents[1]}"
        run("cc", *strict, ROOT / "examples/softmax.c", *flags, rpath, "-o", program)
        self.assertIn("0.0321 0.0871 0.2369 0.6439", run(program))

    def test_a_binary_asks_for_the_library_of_its_own_headers(self):
        library = next(self.prefix.rglob("libkfuse.so"))
        soname = re.search(r"soname: \[(.+)\]", run("readelf", "--dynamic", library))[1]
        names = [path.name for path in library.parent.glob("libkfuse*")]
        self.assertCountEqual(names, ["libkfuse.so", "libkfuse_runtime.a", soname])

        include = shutil.copytree(self.prefix / "include", self.folder / "edited")
        script = self.folder / "soname.cmake"
        script.write_text(
            f'include("{ROOT}/cmake/soversion.cmake")\n'
            f'kfuse_soversion("{include}" version)\n'
            "message(libkfuse.so.${version})\n"
        )
        for header, changes in (("version.h", False), ("kfuse.h", True), ("stats.hpp", True)):
            with (include / "kfuse" / header).open("a") as file:
                file.write("struct added { int field; };\n")
            before, soname = soname, run("cmake", "-P", script).strip()
            self.assertEqual(soname != before, changes, header)

    def test_the_command_finds_the_rest_of_a_moved_installation(self):
        include, runtime, *_ = run(self.prefix / "bin/kfuse", "flags").split()
        self.assertEqual(include, f"-I{self.prefix.resolve()}/include")
        self.assertTrue(Path(runtime).is_file() and self.prefix.resolve() in Path(runtime).parents)

    def test_every_c_function_is_exported(self):
        headers = "".join(path.read_text() for path in (ROOT / "include/kfuse").glob("*.h"))
        declared = re.findall(r"KFUSE_C_API [\w\s*]+?(kfuse_\w+)\(", headers)
        symbols = run("nm", "--dynamic", "--defined-only", next(self.prefix.rglob("libkfuse.so")))
        self.assertCountEqual(re.findall(r" T (kfuse_\w+)", symbols), declared)

    def test_the_library_exports_only_its_own_api(self):
        library = next(self.prefix.rglob("libkfuse.so"))
        lines = run("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
        names = [line.split(maxsplit=2)[2] for line in lines]
        self.assertIn("kfuse::Engine::trim() const", names)
        public = re.compile(
            r"kfuse_[a-z0-9_]+$|([a-z ]+ for )?kfuse::(?!ir::|jit::|fusion::|cache::|runtime::)"
        )
        self.assertEqual([name for name in names if not public.match(name)], [])
        self.assertNotIn("LLVM", run("readelf", "--dynamic", library))


if __name__ == "__main__":
    InstallTest.build = sys.argv.pop(1)
    unittest.main()
