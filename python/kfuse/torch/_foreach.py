"""Traces each `_foreach` op as one op for each tensor, which is what it is on the CPU."""

from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

# Those whose op for one tensor has another name.
RENAMED: dict[str, Callable[..., Any]] = {
    "copy": aten.copy.default,
    "zero": torch.zeros_like,
    "norm": torch.linalg.vector_norm,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
}
# Their last operand is a tensor with a number for each of the others.
WITH_PACKED_NUMBERS = {aten._foreach_addcmul.Tensor, aten._foreach_addcdiv.Tensor}


def _for_each(op: Callable[..., Any]) -> Callable[..., list[torch.Tensor]]:
    def decomposition(*args: Any, **kwargs: Any) -> list[torch.Tensor]:
        count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
        columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
        return [op(*row, **kwargs) for row in zip(*columns, strict=True)]

    return decomposition


def _find_all() -> dict[Any, Callable[..., Any]]:
    table = {}
    for name in dir(torch):
        plain = name.removeprefix("_foreach_")
        op = RENAMED.get(plain, getattr(torch, plain, None))
        if plain == name or name.endswith("_") or op is None or not hasattr(aten, name):
            continue
        packet = getattr(aten, name)
        for overload in (getattr(packet, each) for each in packet.overloads()):
            if not overload._schema.is_mutable and overload not in WITH_PACKED_NUMBERS:
                table[overload] = _for_each(op)
    return table


PER_TENSOR = _find_all()
