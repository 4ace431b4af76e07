"""What the tests of the torch.compile back end share."""

import itertools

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


def peak_bytes(function, *arguments):
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*arguments)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes))
