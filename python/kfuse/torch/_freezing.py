"""Lays weights out once as a product reads them best, if the user promises not to change them.

A product streams a weight from where it lies if each of its sums runs along memory, as in
nn.Linear. Otherwise, as in `x @ w`, it has to pack the weight at every call.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from kfuse.torch._values import value_of

aten = torch.ops.aten

SAMPLES = 32

_copies = WeakIdKeyDictionary()  # By parameter: what it was copied from, and the copy.


def _is_only_a_right_factor(node: fx.Node) -> bool:
    def takes_it_so(user: fx.Node) -> bool:
        if user.target is aten._to_copy.default:
            return _is_only_a_right_factor(user)
        is_product = user.target in (aten.mm.default, aten.addmm.default)
        return is_product and user.args.index(node) == len(user.args) - 1

    return bool(node.users) and all(map(takes_it_so, node.users))


@functools.lru_cache(maxsize=256)
def _sampled_places(count: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(count, (SAMPLES,), generator=generator, device="cpu")


def _by_columns(weight: torch.Tensor) -> torch.Tensor:
    """A fused optimizer, a write through `.data` and one in inference mode leave the version as it
    was, so some elements are compared too."""
    if not isinstance(weight, torch.nn.Parameter) or weight.stride(0) == 1 or not weight.numel():
        return weight
    version = 0 if weight.is_inference() else weight._version
    sample = weight.detach().take(_sampled_places(weight.numel()))
    source = weight.data_ptr(), weight.shape, version, sample.view(torch.uint8).numpy().tobytes()
    known = _copies.get(weight)
    if known is None or known[0] != source:
        known = _copies[weight] = source, weight.detach().T.contiguous().T
    return known[1]


def with_frozen_weights(
    graph: fx.Graph, run: Callable[[list[Any]], Any]
) -> Callable[[list[Any]], Any]:
    """`run` takes the graph's arguments as a list, and so does the result."""
    places = [
        i
        for i, node in enumerate(graph.find_nodes(op="placeholder"))
        if _is_only_a_right_factor(node) and value_of(node).is_cpu
    ]

    def run_frozen(arguments: list[Any]) -> Any:
        for i in places:
            arguments[i] = _by_columns(arguments[i])
        return run(arguments)

    run_frozen._boxed_call = True  # type: ignore[attr-defined]
    return run_frozen if places else run
