"""What the tests of the torch.compile back end share."""

import pytest
from conftest import TORCH_DEVICE, need

torch = need("torch")
import kfuse.torch  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    kfuse.torch.reset_report()
    torch.set_default_device(None if TORCH_DEVICE == "cpu" else TORCH_DEVICE)
    yield
    torch.set_default_device(None)


def compiled(function, **options):
    return torch.compile(function, backend="kfuse", **options)
