"""Checks what PyTorch takes for granted: that written arguments overlap others as when traced."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import fx

import kfuse as kf

Overlaps = list[tuple[int, int, int, int]]  # Two positions, and their offsets in one storage.


def _are_apart(x: torch.Tensor, y: torch.Tensor) -> bool:
    """Only where PyTorch's tracer sees it too."""
    if not (x.is_contiguous() and y.is_contiguous()):
        return False
    return bool(x.data_ptr() + x.nbytes <= y.data_ptr() or y.data_ptr() + y.nbytes <= x.data_ptr())


def _overlaps(tensors: Sequence[torch.Tensor], written: set[int]) -> Overlaps:
    storages = list(map(torch._C._storage_address, tensors))
    found: Overlaps = []
    near: list[int] = []
    for i in sorted(range(len(tensors)), key=lambda i: (storages[i], tensors[i].data_ptr())):
        near = [j for j in near if storages[j] == storages[i]]
        near = [j for j in near if not _are_apart(tensors[j], tensors[i])]
        found += [
            (j, i, tensors[j].storage_offset(), tensors[i].storage_offset())
            for j in near
            if i in written or j in written
        ]
        near.append(i)
    return found


def _refuse(*_arguments: Any) -> None:
    raise kf.Error(
        "an argument that is written shares memory with another, otherwise than when the function "
        "was precompiled"
    )


class AliasCheck:
    def __init__(self, module: fx.GraphModule, examples: list[Any]) -> None:
        given = module.graph.find_nodes(op="placeholder")
        self.places = [
            i
            for i, x in enumerate(examples)
            if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
        ]
        fakes = [given[i].meta.get("example_value") for i in self.places]
        self.written = {
            i for i, x in enumerate(fakes) if x is None or x.is_inference() or x._version
        }
        tensors = [examples[i] for i in self.places]
        self.expected = _overlaps(tensors, self.written) if self.written else []

    def around(self, compiled: Callable[..., Any], module: Any) -> Callable[..., Any]:
        """Any other call runs the module itself, or without one is refused."""
        written, expected, otherwise = self.written, self.expected, module or _refuse
        if not written or len(self.places) < 2:
            return compiled
        pick = itemgetter(*self.places)
        address, count = torch._C._storage_address, 0 if expected else len(self.places)

        def run(*arguments: Any) -> Any:
            tensors = pick(arguments)
            if len({*map(address, tensors)}) == count or _overlaps(tensors, written) == expected:
                return compiled(*arguments)
            return otherwise(*arguments)

        return run
