"""An engine on PyTorch's threads, memory and streams."""

import ctypes
import os
import threading
from collections.abc import Callable
from pathlib import Path

import torch
from torch._C._dynamo import guards

from kfuse._core import Context, Engine
from kfuse._engine import config, named_engine

EXCHANGE = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.contexts: dict[tuple[str, int], Context] = {}


_this_thread = _ThisThread()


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


def allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    """It takes a shape, strides and a dtype. The CPU's bypasses PyTorch's dispatcher."""
    if device.type == "cpu":
        direct: Callable[..., torch.Tensor] = guards._empty_strided_cpu
        return direct
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


def scalar_on(device: torch.device, x: torch.Tensor) -> torch.Tensor:
    """Its value travels as a kernel's argument, as in eager mode. A copy would wait."""
    return torch.full((), x.item(), dtype=x.dtype, device=device)


def context_finder(device: torch.device) -> Callable[[], Context]:
    """For the calling thread's context on the device's current stream. PyTorch destroys none."""
    on_gpu = device.type == "cuda"
    name = str(device) if on_gpu else "cpu"

    def find() -> Context:
        key = name, torch._C._cuda_getCurrentRawStream(device.index) if on_gpu else 0
        contexts = _this_thread.contexts
        if key not in contexts:
            contexts[key] = engine().make_context(*key)
        return contexts[key]

    return find
