"""Moves what is computed from weights alone to just before the product that takes it.

before:  a = w1.float();  b = w2.float();  y = attention(x @ a) @ b
after:   a = w1.float();  h = attention(x @ a);  b = w2.float();  y = h @ b

It is then in the product's program, whose kernel widens the weights as it reads them.
"""

import torch
from torch import fx

from kfuse.torch._nodes import rule_for
from kfuse.torch._values import is_view


def _is_of_weights(node: fx.Node, known: set[fx.Node]) -> bool:
    is_cast = node.target is torch.ops.aten._to_copy.default
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    if len(node.users) != 1 or rule_for(node) is None:
        return False
    return (is_cast or is_pointwise or is_view(node)) and all(
        each in known or each.op == "placeholder" for each in node.all_input_nodes
    )


def gather_prologues(graph: fx.Graph) -> None:
    movable: set[fx.Node] = set()
    for node in list(graph.nodes):
        rule = rule_for(node)
        if node.op == "call_function" and node.is_impure():
            movable.clear()  # Nothing may pass a write.
        elif _is_of_weights(node, movable):
            movable.add(node)
        elif rule and rule.is_product:
            users = [node]
            while users:
                user = users.pop()
                for operand in (each for each in user.all_input_nodes if each in movable):
                    user.prepend(operand)
                    users.append(operand)
