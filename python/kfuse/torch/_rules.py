"""The table of ATen ops that kfuse takes. A rule has the op's own parameters, after a Call."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

import kfuse as kf

Function = TypeVar("Function", bound=Callable[..., Any])

HALVES = (kf.float16, kf.bfloat16)


class UnsupportedError(Exception):
    """This use of the op stays with PyTorch, for the reason given."""


has_no_fallback: ContextVar[bool] = ContextVar("has_no_fallback", default=False)
"""In an export there is no PyTorch to leave an op to."""


def prefer_pytorch(reason: str) -> None:
    """For a use of an op that kfuse can take, but that is better left where it can be."""
    if not has_no_fallback.get():
        raise UnsupportedError(reason)


@dataclass(frozen=True)
class Call:
    dtype: kf.DType  # Of the first result. Each result is converted to its own afterwards.
    wanted: set[int]  # Which of several results are used.
    engine: kf.Engine
    # Of the operands that are tensors. An extent that varies is the text of its formula.
    traced_shapes: list[list[int | str]]
    order: list[int] | None  # Of the first result's axes in memory, unless it is their own.
    is_on_cpu: bool

    @property
    def wide(self) -> kf.DType:
        """What PyTorch computes in, before it rounds once."""
        return kf.float32 if self.dtype in HALVES else self.dtype

    def in_memory_order(self, op: Callable[..., kf.Tensor], *operands: Any) -> kf.Tensor:
        """Applies the op with the axes as they lie in the result's memory.

        What kfuse stores between kernels is row-major, so it then need not be turned round twice.
        """
        if self.order is None:
            return op(*operands)
        order = self.order

        def turned(x: Any) -> Any:
            if not isinstance(x, kf.Tensor) or x.ndim == 0:
                return x
            return kf.permute_dims(x[(None,) * (len(order) - x.ndim)], order)

        result = op(*map(turned, operands))
        return kf.permute_dims(result, [order.index(axis) for axis in range(len(order))])


@dataclass(frozen=True)
class Rule:
    lower: Callable[..., Any]
    is_view: bool = False
    checks_indices: bool = False
    gathers: bool = False
    is_ordered: bool = False
    is_product: bool = False
    is_for_export: bool = False  # Under torch.compile it is never met, or is left to PyTorch.


RULES: dict[Any, Rule] = {}


def rule(names: str, **traits: bool) -> Callable[[Function], Function]:
    """For overloads such as "add.Tensor neg". One that this PyTorch lacks is passed over."""

    def register(function: Function) -> Function:
        for name in names.split():
            namespace, _, rest = name.rpartition("::")
            op, _, overload = rest.partition(".")
            packet = getattr(getattr(torch.ops, namespace or "aten"), op, None)
            if (target := getattr(packet, overload or "default", None)) is not None:
                RULES[target] = Rule(function, **traits)
        return function

    return register


def cast(x: Any, dtype: kf.DType) -> Any:
    """A tensor in that dtype. Anything else stays as it is."""
    return kf.astype(x, dtype) if isinstance(x, kf.Tensor) and x.dtype != dtype else x


def is_float(dtype: kf.DType) -> bool:
    return "float" in dtype.name


def is_empty(x: kf.Tensor) -> bool:
    """PyTorch compiles again if an extent becomes or stops being 0 or 1, so examples serve."""
    return any(extent.example == 0 for extent in x.shape)


def fixed(sizes: Sequence[Any]) -> list[int]:
    """For an op that must know some traced extents, or some of its arguments."""
    if not all(isinstance(n, int) for n in sizes):
        raise UnsupportedError("it needs sizes that do not vary")
    return list(sizes)
