"""Computes once what a graph computes several times, such as each layer's attention mask."""

from typing import Any

import torch
from torch import fx

from kfuse.torch._nodes import is_item, is_only_read, rule_for


def _may_write(node: fx.Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    return node.op.startswith("call_") and not is_item(node)


def merge_repeats(graph: fx.Graph) -> None:
    """Only ops with a rule are merged, since those are known to be pure."""
    seen: dict[tuple[Any, str], fx.Node] = {}
    for node in list(graph.nodes):
        if _may_write(node):
            seen.clear()
        elif rule_for(node) and is_only_read(node):
            # As text, because 1, 1.0 and True are equal, and so are 0.0 and -0.0.
            first = seen.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)
