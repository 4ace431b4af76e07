"""Makes the ops that stay with PyTorch cheaper to call. A transformer has hundreds of views."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._C._dynamo import guards

from kfuse.torch._remade import remade
from kfuse.torch._values import is_item, is_only_read, value_of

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
# Views whose layout follows from their operand's shape and strides alone.
PLAIN_VIEWS = {
    *(aten.t.default, aten.transpose.int, aten.permute.default, aten.expand.default),
    *(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dim),
    *(aten.slice.Tensor, aten.select.int),
}


def _has_fixed_shape(node: fx.Node) -> bool:
    x = value_of(node)
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided or x.is_conj() or x.is_neg():
        return False
    return x.device.type in ("cpu", "cuda") and all(isinstance(n, int) for n in x.shape)


def _is_plain_view(node: fx.Node) -> bool:
    if node.target not in PLAIN_VIEWS or len(node.all_input_nodes) != 1:
        return False
    return _has_fixed_shape(node) and _has_fixed_shape(node.all_input_nodes[0])


@remade
def _in_one_step(steps: list[tuple[Any, ...]]) -> Callable[[torch.Tensor], Any]:
    """It learns from real tensors, since an op may lay its result out otherwise than was traced."""
    reinterpret = guards._reinterpret_tensor
    known: tuple[Any, ...] = (None,) * 4

    def views(base: torch.Tensor) -> Any:
        nonlocal known
        base_strides, shape, strides, offset = known
        # A change of strides alone would drop a sign that is only a flag, and needs memory.
        if base.stride() == base_strides and base.data_ptr() and not base.is_neg():
            return reinterpret(base, shape, strides, offset)
        x = base
        for op, args, kwargs in steps:
            x = op(x, *args, **kwargs)
        offset = x.storage_offset() - base.storage_offset()
        known = base.stride(), tuple(x.shape), x.stride(), offset
        return x

    return views


def _slice_instead_of_splitting(graph: fx.Graph) -> None:
    for split in graph.find_nodes(op="call_function", target=aten.split.Tensor):
        x, size, axis = (*split.args, split.kwargs.get("dim", 0))[:3]
        if isinstance(size, int) and all(
            is_item(part) and is_only_read(part) for part in split.users
        ):
            for part in list(split.users):
                start = part.args[1] * size
                part.target, part.args = aten.slice.Tensor, (x, axis, start, start + size)
            graph.erase_node(split)


def _view_of(graph: fx.Graph, base: fx.Node, chain: list[fx.Node], is_guarded: bool) -> fx.Node:
    x, view = value_of(base), value_of(chain[-1])
    offset = view.storage_offset() - x.storage_offset()
    is_fixed = all(isinstance(n, int) for n in (*x.stride(), *view.stride(), offset))
    if not (is_guarded and is_fixed and base.op == "placeholder" and x.numel()):
        steps = [(node.target, node.args[1:], node.kwargs) for node in chain]
        return graph.call_function(_in_one_step(steps), (base,))
    return graph.call_function(_fixed((tuple(view.shape), view.stride(), offset)), (base,))


@remade
def _fixed(layout: tuple[Any, ...]) -> Callable[[torch.Tensor], Any]:
    reinterpret = guards._reinterpret_tensor

    def fixed_view(argument: torch.Tensor) -> Any:
        return reinterpret(argument, *layout)

    return fixed_view


def _merge_views(graph: fx.Graph, is_guarded: bool) -> None:
    """Each chain of views becomes one change of strides, which bypasses the dispatcher."""
    for node in reversed([n for n in graph.nodes if _is_plain_view(n) and is_only_read(n)]):
        if node.users:
            chain = [node]
            while _is_plain_view(base := chain[0].all_input_nodes[0]):
                chain.insert(0, base)
            with graph.inserting_before(node):
                node.replace_all_uses_with(_view_of(graph, base, chain, is_guarded))
        graph.erase_node(node)


def call_directly(graph: fx.Graph, is_guarded: bool) -> None:
    """`is_guarded` says that the graph's arguments are sure to lie as the traced ones did."""
    _slice_instead_of_splitting(graph)
    _merge_views(graph, is_guarded)
    for op, method in METHODS.items():
        for node in graph.find_nodes(op="call_function", target=op):
            with graph.inserting_before(node):
                node.replace_all_uses_with(graph.call_method(method, node.args, node.kwargs))
            graph.erase_node(node)
