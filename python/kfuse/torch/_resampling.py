"""Keeps upsampling whole. PyTorch's tracer would turn it into gathers, 2 to 8 times slower."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey

NAMES = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d
"""
OPS = [
    getattr(getattr(torch.ops.aten, name), kind)
    for name in NAMES.split()
    for kind in ("default", "vec")
]


@contextlib.contextmanager
def whole_upsampling(examples: list[Any]) -> Iterator[None]:
    """Only for fixed sizes, since PyTorch cannot trace the ops themselves with any others."""
    ops = [] if any(isinstance(x, torch.SymInt) for x in examples) else OPS
    saved = [(op, dict(op.py_kernels)) for op in ops]
    for op in ops:
        for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
            op.py_kernels.pop(key, None)
        op._dispatch_cache.clear()
    try:
        yield
    finally:
        for op, kernels in saved:
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()
