"""An engine on PyTorch's threads, memory and streams."""

import ctypes
import os
import threading
from pathlib import Path
from typing import Any

import torch

from kfuse._core import Context, Engine
from kfuse._engine import config, named_engine

_this_thread = threading.local()


def _address(library: str, symbol: str) -> int:
    """Of a function in one of PyTorch's libraries or what that links, or 0."""
    path = Path(torch.__file__).parent / "lib" / library
    function = getattr(ctypes.CDLL(str(path)), symbol, None) if path.exists() else None
    return ctypes.cast(function, ctypes.c_void_p).value or 0 if function else 0


def _make_engine() -> Engine:
    # Every OpenMP runtime has GCC's entry point. A build without one leaves kfuse its own threads.
    parallel = _address("libtorch_cpu.so", "GOMP_parallel")
    allocate = _address("libc10.so", "_ZN3c109alloc_cpuEm")
    free = _address("libc10.so", "_ZN3c108free_cpuEPv")
    on_cuda = (
        lambda size, _alignment, device, stream: torch.cuda.caching_allocator_alloc(
            size, device, stream
        ),
        lambda address, _size, _device, _stream: torch.cuda.caching_allocator_delete(address),
    )
    threads = max(len(os.sched_getaffinity(0)), torch.get_num_threads())
    return Engine._native(config(), threads, parallel, allocate if free else 0, free, on_cuda)


def engine() -> Engine:
    return named_engine("torch", _make_engine)


def context_for(device: torch.device) -> Context:
    """This thread's context on the device's current stream. PyTorch never destroys a stream."""
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    contexts: dict[Any, Context] = vars(_this_thread).setdefault("contexts", {})
    if (device, stream) not in contexts:
        name = str(device) if device.type == "cuda" else "cpu"
        contexts[device, stream] = engine().make_context(name, stream)
    return contexts[device, stream]
