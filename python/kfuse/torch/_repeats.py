"""Computes once what a graph computes several times, such as each layer's attention mask."""

from typing import Any

import torch
from torch import fx

from kfuse.torch._decompose import decompositions
from kfuse.torch._nodes import rule_for
from kfuse.torch._values import is_item, is_only_read


def _may_write(node: fx.Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    return node.op.startswith("call_") and not is_item(node)


def _is_pure(node: fx.Node) -> bool:
    if node.target in decompositions():
        return torch.Tag.nondeterministic_seeded not in node.target.tags
    return rule_for(node) is not None


def merge_repeats(graph: fx.Graph) -> None:
    seen: dict[tuple[Any, str], fx.Node] = {}
    for node in list(graph.nodes):
        if _may_write(node):
            seen.clear()
        elif _is_pure(node) and is_only_read(node):
            # As text, because 1, 1.0 and True are equal, and so are 0.0 and -0.0.
            first = seen.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)
