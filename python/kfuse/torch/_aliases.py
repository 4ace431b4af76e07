"""Checks what PyTorch takes for granted: that written arguments overlap others as when traced."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import fx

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


def with_aliases_checked(
    module: fx.GraphModule, examples: list[Any]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives what wraps the compiled module, so that any other call runs the module itself."""
    traced = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    places = [
        i
        for i, x in enumerate(examples)
        if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
    ]
    fakes = [traced[i] for i in places]
    written = {i for i, x in enumerate(fakes) if x is None or x.is_inference() or x._version}
    if not written or len(places) < 2:
        return lambda compiled: compiled
    pick = itemgetter(*places)
    expected = _overlaps(pick(examples), written)
    address, count = torch._C._storage_address, 0 if expected else len(places)

    def wrap(compiled: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            tensors = pick(arguments)
            if len({*map(address, tensors)}) == count or _overlaps(tensors, written) == expected:
                return compiled(*arguments)
            return module(*arguments)

        return run

    return wrap
