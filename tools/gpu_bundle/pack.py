"""Packs what a GPU host needs to test and time kfuse into one relocatable archive.

usage: pack.py BUILD_FOLDER ARCHIVE [PACKAGES]

PACKAGES is a folder with the kfuse package for the host's Python, and what its tests need.
"""

import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SOURCES = (
    "bench/gpu_schedules.py",
    "bench/race",
    "bench/torch_peers.py",
    "bench/transformer.py",
    "examples/ddp.py",
    "tests/python",
)
MAX_BYTES = 60 << 20
# The host's own, which its driver and NVRTC are built against.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def libraries_of(program: Path) -> dict[str, Path]:
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    found = re.findall(r"^\s*([^/\s]+) => (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARIES.match(name)}


def unless_cached(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name.endswith("__pycache__") else entry


def pack(build: Path, archive: Path, packages: Path | None) -> None:
    binaries: dict[str, Path] = {}
    for program in (
        build / "tests/kfuse_tests",
        build / "bench/kfuse_gpu_bench",
        build / "tools/kfuse_ulp_sweep",
    ):
        binaries[f"bin/{program.name}"] = program
        binaries |= {f"lib/{name}": path for name, path in libraries_of(program).items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, source in binaries.items():
            (folder / name).parent.mkdir(exist_ok=True)
            subprocess.run(["strip", "--strip-unneeded", "-o", folder / name, source], check=True)
        folder.chmod(0o755)
        parts = {"": folder} | {
            name: HERE / name for name in ("run.py", "steps.py", "jobs.py", "summary.py")
        }
        parts |= {name: ROOT / name for name in SOURCES} | (
            {"python": packages} if packages else {}
        )
        with tarfile.open(archive, "w:gz", compresslevel=6, dereference=True) as tar:
            for name, source in parts.items():
                tar.add(source, Path("kfuse-gpu", name), filter=unless_cached)


def main(build: str, archive: str, packages: str = "") -> str | None:
    pack(Path(build), Path(archive), Path(packages) if packages else None)
    size = Path(archive).stat().st_size
    print(f"{archive}: {size / 2**20:.1f} MiB. On the GPU host:")
    print(f"  tar xzf {Path(archive).name} && python3 kfuse-gpu/run.py")
    return None if size < MAX_BYTES else f"That is over the limit of {MAX_BYTES >> 20} MiB."


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
