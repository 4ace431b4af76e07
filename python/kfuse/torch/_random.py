"""With "fuse_random", a random op takes a key from PyTorch's generator, and kfuse does the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import kfuse as kf
from kfuse.torch._rules import rule

aten = torch.ops.aten
T = Any


def _draw(key: T, size: Sequence[T], dtype: torch.dtype, is_normal: bool) -> kf.Tensor:
    return (kf.random_normal if is_normal else kf.random_uniform)(key, size, dtype=dtype)


_library = torch.library.Library("kfuse", "DEF")
_library.define("draw(Tensor key, SymInt[] size, ScalarType dtype, bool is_normal) -> Tensor")
_library.impl(
    "draw",
    lambda key, *rest: torch.from_dlpack(_draw(kf.from_dlpack(key), *rest)),
    "CompositeExplicitAutograd",
)
torch.library.register_fake(
    "kfuse::draw", lambda key, size, dtype, _: key.new_empty(size, dtype=dtype), lib=_library
)
rule("kfuse::draw")(lambda _call, *args: _draw(*args))


def _source(is_normal: bool) -> Callable[..., T]:
    def decomposition(size: Sequence[T], dtype: T = None, device: T = None, **others: T) -> T:
        dtype = dtype or torch.get_default_dtype()
        if not dtype.is_floating_point or dtype.itemsize < 2 or others.get("pin_memory"):
            return NotImplemented
        key = torch.randint(-(2**63), 2**63 - 1, (2,), device=device)
        return torch.ops.kfuse.draw(key, size, dtype, is_normal)

    return decomposition


def _like(is_normal: bool) -> Callable[..., T]:
    def decomposition(x: torch.Tensor, **options: T) -> T:
        zeros = torch.zeros_like(x, **options)  # A sum is laid out as its first operand.
        drawn = _source(is_normal)(x.shape, zeros.dtype, zeros.device)
        return drawn if drawn is NotImplemented else zeros + drawn

    return decomposition


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> T:
    if train is False or not 0 < p < 1 or not x.is_floating_point():
        return NotImplemented
    kept = _like(is_normal=False)(x, dtype=torch.float32) >= p
    return x * kept * (1 / (1 - p)), kept


def _bernoulli(x: torch.Tensor, p: float, *, generator: T = None) -> T:
    if generator is not None or not x.is_floating_point():
        return NotImplemented
    return (_like(is_normal=False)(x, dtype=torch.float32) < p).to(x.dtype)


KEYED: dict[Any, Callable[..., Any]] = {
    aten.rand.default: _source(is_normal=False),
    aten.randn.default: _source(is_normal=True),
    aten.rand_like.default: _like(is_normal=False),
    aten.randn_like.default: _like(is_normal=True),
    aten.native_dropout.default: _dropout,
    aten.bernoulli.p: _bernoulli,
}
