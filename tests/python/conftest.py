import importlib
import os
import subprocess
import sys
import tempfile
import textwrap

import pytest

import kfuse as kf

# The tests count compilations.
os.environ["KFUSE_CACHE_DIR"] = ""
# PyTorch's cache is on, as users have it, but starts empty.
TORCH_CACHE = tempfile.TemporaryDirectory()
os.environ["TORCHINDUCTOR_CACHE_DIR"] = TORCH_CACHE.name

EXHAUSTIVE = "KFUSE_TEST_EXHAUSTIVE" in os.environ
slow = pytest.mark.skipif(not EXHAUSTIVE, reason="it is slow: ./run test --all")

# Where the tests of the torch.compile back end put their tensors.
TORCH_DEVICE = "cuda" if os.environ.get("KFUSE_TEST_GPU") == "1" else "cpu"

if "KFUSE_STAND_IN" in os.environ and TORCH_DEVICE == "cpu":
    for name in ("KFUSE_CUDA_DRIVER", "KFUSE_NVRTC", "KFUSE_CUBLASLT", "KFUSE_CUDNN"):
        os.environ[name] = os.environ["KFUSE_STAND_IN"]


def need(module):
    """A framework, which CI must have and others may lack."""
    if "CI" in os.environ:
        return importlib.import_module(module)
    return pytest.importorskip(module, reason=f"{module} is not installed: ./run frameworks")


def run_python(code, *options, cwd=None):
    command = [sys.executable, *options, "-c", textwrap.dedent(code)]
    result = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=600, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(autouse=True)
def fresh_engine():
    kf.configure(kf.FusionConfig())
    kf.reset_stats()


@pytest.fixture
def gpu():
    if "KFUSE_STAND_IN" not in os.environ and TORCH_DEVICE == "cpu":
        assert "CI" not in os.environ, "CI must test the CUDA back end"
        pytest.skip("the stand-in driver was not built")
    return kf.Engine(device="cuda")
