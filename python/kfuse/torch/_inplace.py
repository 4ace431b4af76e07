"""Makes an update of part of an argument write only that part.

before:  new = select_scatter(cache, row, 1, 5);  y = new.sum();  cache.copy_(new)
after:   cache.select(1, 5).copy_(row);  y = cache.sum()
"""

from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from kfuse.torch._values import (
    INDEXED_UPDATES,
    WRITE,
    is_item,
    is_view,
    may_overlap_itself,
    storages_of,
    value_of,
)

aten = torch.ops.aten

# Each gives its first operand with some view of it replaced by its second.
VIEW_UPDATES = {
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.diagonal_scatter.default: aten.diagonal.default,
}


def _layout(x: Any) -> str:
    """As text, since comparing symbolic sizes would add a guard."""
    return str((x.dtype, x.shape, x.stride(), x.storage_offset()))


def _coincide(x: Any, y: Any) -> bool:
    return bool(torch._C._is_alias_of(x, y)) and _layout(x) == _layout(y)


def _traced(op: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = fx.node.map_arg((args, kwargs), value_of)
    return op(*args, **kwargs)


def _can_be_in_place(node: fx.Node) -> bool:
    if node.target not in VIEW_UPDATES and node.target not in INDEXED_UPDATES:
        return False
    operands: list[fx.Node] = []
    fx.node.map_arg((node.args, node.kwargs), operands.append)
    memory = storages_of(operands[0]).keys()
    is_plain = bool(memory) and all(
        isinstance(n, int) or n.node.hint is not None for n in value_of(node).shape
    )
    if not is_plain or may_overlap_itself(value_of(operands[0])):
        return False
    return all(memory.isdisjoint(storages_of(each)) for each in operands[1:])


def _add(graph: fx.Graph, op: Any, args: tuple[Any, ...], kwargs: Any, value: Any) -> fx.Node:
    node = graph.call_function(op, args, kwargs)
    node.meta["val"] = value
    return node


def _write(graph: fx.Graph, update: fx.Node, target: fx.Node) -> None:
    """Adds the nodes that do to `target` what `update` does to a copy of its first operand."""
    if update.target in INDEXED_UPDATES:
        op = INDEXED_UPDATES[update.target]
        _add(graph, op, (target, *update.args[1:]), update.kwargs, value_of(target))
        return
    op, args = VIEW_UPDATES[update.target], (target, *update.args[2:])
    window = _traced(op, args, update.kwargs)
    part: Any = update.args[1]
    # If the part was worked out from the same view, a program gets one argument for both.
    first = part.all_input_nodes[0] if part.all_input_nodes else None
    reads_window = (
        first is not None
        and isinstance(value_of(first), torch.Tensor)
        and _coincide(value_of(first), window)
    )
    view = (
        first
        if first is not None and reads_window
        else _add(graph, op, args, update.kwargs, window)
    )
    if reads_window and len(part.users) == 1 and _can_be_in_place(part):
        _write(graph, part, view)
    else:
        source = part.args[1] if reads_window and part.target is aten.copy.default else part
        if not isinstance(source, fx.Node) or storages_of(source).keys() & storages_of(target):
            source = part
        write = _add(graph, WRITE, (view, source), {}, window)
        write.meta["stack_trace"] = update.meta.get("stack_trace")


def _retrace_views(node: fx.Node) -> None:
    for user in node.users:
        if is_view(user) or is_item(user):
            user.meta["val"] = _traced(user.target, user.args, user.kwargs)
            _retrace_views(user)


def _forget_strides_of_parts(graph: fx.Graph) -> None:
    """A new value for a view is traced with the view's gaps, which only its copy will ever see."""
    for node in graph.nodes:
        is_part = all(
            (user.target is WRITE or user.target in VIEW_UPDATES) and user.args[0] is not node
            for user in node.users
        )
        if is_part and (node.target is aten.copy.default or node.target in VIEW_UPDATES):
            node.meta["val"] = value_of(node).new_empty(value_of(node).shape)


def _write_early(graph: fx.Graph) -> None:
    """An argument that is overwritten in the end can be written as soon as nothing needs it."""
    writes = graph.find_nodes(op="call_function", target=WRITE)
    if not writes:
        return
    for write in writes:
        write.replace_all_uses_with(write.args[0])
    times = {node: time for time, node in enumerate(graph.nodes)}
    overwritten = {
        key: times[write]
        for write in writes
        if write.args[0].op == "placeholder"
        for key in storages_of(write.args[0])
    }
    last_reads: dict[StorageWeakRef, int] = {}
    for node, time in times.items():
        read = node.args[1:2] if node.target is WRITE else node.all_input_nodes
        last_reads |= {
            key: time for each in read if isinstance(each, fx.Node) for key in storages_of(each)
        }
    for node, time in times.items():
        if not _can_be_in_place(node):
            continue
        base = node.all_input_nodes[0]
        (old,), (new,) = storages_of(base), storages_of(node)
        is_free = last_reads[old] <= time <= last_reads.get(new, time) <= overwritten.get(old, -1)
        if is_free and _layout(value_of(base)) == _layout(value_of(node)):
            with graph.inserting_before(node):
                _write(graph, node, base)
            node.replace_all_uses_with(base)
            graph.erase_node(node)
            _retrace_views(base)
            last_reads[old] = last_reads.get(new, time)
    for write in writes:
        if isinstance(write.args[1], fx.Node) and _coincide(*map(value_of, write.args[:2])):
            graph.erase_node(write)
    graph.eliminate_dead_code()


def update_in_place(graph: fx.Graph) -> None:
    _write_early(graph)
    _forget_strides_of_parts(graph)
