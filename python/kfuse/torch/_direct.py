"""Makes the ops that stay with PyTorch cheaper to call. A transformer has hundreds of views."""

import torch
from torch import fx

aten = torch.ops.aten

# The same ops, with the same arguments, through bindings that need not interpret a schema.
METHODS = {
    aten.t.default: "t",
    aten.view.default: "view",
    aten.transpose.int: "transpose",
    aten.permute.default: "permute",
    aten.unsqueeze.default: "unsqueeze",
    aten.mm.default: "mm",
    aten.addmm.default: "addmm",
    aten.bmm.default: "bmm",
}


def call_directly(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.view.default):
        inner = node.args[0]
        if inner.target is aten.view.default and len(inner.users) == 1:
            node.update_arg(0, inner.args[0])
            graph.erase_node(inner)
    for op, method in METHODS.items():
        for node in graph.find_nodes(op="call_function", target=op):
            with graph.inserting_before(node):
                node.replace_all_uses_with(graph.call_method(method, node.args, node.kwargs))
            graph.erase_node(node)
