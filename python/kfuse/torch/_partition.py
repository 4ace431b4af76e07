"""Replaces runs of ATen ops in a graph with calls of kfuse programs."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

import kfuse as kf
from kfuse._arrays import to_dtype
from kfuse._core import _ForeignCall
from kfuse.torch import _host, _nodes, _report
from kfuse.torch._liveness import Liveness
from kfuse.torch._nodes import is_item, rule_for, tensors_of, value_of
from kfuse.torch._repeats import merge_repeats


def _make_runner(
    nodes: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node]
) -> Callable[..., Any]:
    def record(*arguments: Any) -> list[kf.Tensor]:
        values = dict(zip(inputs, arguments, strict=True))
        for node in nodes:
            values[node] = _nodes.lower(node, values)
        return [values[node] for node in outputs]

    engine = _host.engine()
    program = kf.Program(record, *map(_nodes.example_for, inputs), engine=engine)
    given = [value_of(node) for node in inputs]
    dtypes = [to_dtype(x.dtype) if isinstance(x, torch.Tensor) else None for x in given]
    layouts = [(value_of(node).dtype, _nodes.stride_maker(value_of(node))) for node in outputs]
    device = value_of(outputs[0]).device
    checks = any(rule is not None and rule.checks_indices for rule in map(rule_for, nodes))

    def layout_of(i: int, shape: tuple[int, ...]) -> tuple[Any, ...]:
        dtype, strides = layouts[i]
        return shape, strides(shape), dtype

    find_context, allocate = _host.context_finder(device), _host.allocator(device)
    run = _ForeignCall(engine, program._program, dtypes, _host.EXCHANGE, allocate, layout_of).run

    def kfuse_program(*arguments: Any) -> list[torch.Tensor]:
        context = find_context()
        results = run(context, arguments)
        if checks:
            with context:
                _raise_bad_index(engine)
        return results

    return kfuse_program


def _raise_bad_index(engine: kf.Engine) -> None:
    try:
        engine.synchronize()
    except kf.Error as error:
        if error.code == "index_out_of_range":
            raise IndexError("index out of range in self") from error
        raise


class _Partitioner:
    """Gathers ops into a group until PyTorch needs one of its results. Other ops go before it.

    It also ends before its operands would take much more memory than in eager mode.

    A view of a group's value is folded into the group's kernels. If PyTorch needs the view too, it
    gets the value and takes the view itself, so results alias each other just as in eager mode.
    """

    def __init__(self, liveness: Liveness) -> None:
        self.liveness = liveness
        self.graph = fx.Graph()
        self.report = _report.Report()
        self.copies: dict[fx.Node, fx.Node] = {}
        self.group: dict[fx.Node, bool] = {}  # In order, with whether each is a view.
        self.device: torch.device | None = None

    def add(self, node: fx.Node) -> None:
        needs_group = any(argument in self.group for argument in node.all_input_nodes)
        if is_item(node) and needs_group:
            self.group[node] = self.group[node.all_input_nodes[0]]
            return
        rule, is_aten = rule_for(node), isinstance(node.target, torch._ops.OpOverload)
        is_view = rule.is_view if rule else is_aten and node.target.is_view
        if is_aten and (needs_group or not is_view):
            why = _nodes.obstacle(node)
            if why is None:
                self.join(node, is_view)
                return
            if not is_view and tensors_of(value_of(node)):
                self.report.left[str(node.target), why] += 1
        must_wait = (
            needs_group or (is_aten and node.target._schema.is_mutable) or node.op == "output"
        )
        if must_wait or not self.liveness.has_room(node, self.group, joins=False):
            self.close_group()
        self.copy(node)

    def copy(self, node: fx.Node) -> None:
        self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)

    def join(self, node: fx.Node, is_view: bool) -> None:
        device = tensors_of(value_of(node))[0].device
        has_room = is_view or self.liveness.has_room(node, self.group, joins=True)
        if device != self.device or not has_room:
            self.close_group()
        self.device = device
        self.group[node] = is_view
        if not is_view:
            self.report.lowered[str(node.target)] += 1

    def close_group(self) -> None:
        group, self.group = self.group, {}
        self.liveness.close_group()
        outside: set[fx.Node] = set()  # What PyTorch needs.
        inside: set[fx.Node] = set()  # What the program does.
        for node in reversed(group):
            if any(user not in group or (group[user] and user in outside) for user in node.users):
                outside.add(node)
            if (node in outside and not group[node]) or not inside.isdisjoint(node.users):
                inside.add(node)
        nodes = [node for node in group if node in inside]
        outputs = [node for node in nodes if node in outside and not group[node]]
        if outputs:
            inputs = list(
                {a: None for node in nodes for a in node.all_input_nodes if a not in group}
            )
            runner = _make_runner(nodes, inputs, outputs)
            call = self.graph.call_function(runner, tuple(self.copies[node] for node in inputs))
            call.meta["kfuse_program"] = True
            for i, node in enumerate(outputs):
                self.copies[node] = self.graph.call_function(operator.getitem, (call, i))
                self.copies[node].meta["val"] = value_of(node)
            self.report.programs += 1
        for node in group:
            if group[node] and node in outside:
                self.copy(node)


def fuse(module: fx.GraphModule) -> fx.GraphModule:
    # These were checked while tracing, and would make PyTorch want their tensors.
    check = torch.ops.aten._assert_tensor_metadata.default
    for node in module.graph.find_nodes(op="call_function", target=check):
        module.graph.erase_node(node)
    merge_repeats(module.graph)
    liveness = Liveness(module.graph)
    partitioner = _Partitioner(liveness)
    for node in module.graph.nodes:
        partitioner.add(node)
        liveness.add(node, partitioner.group)
    _report.add(partitioner.report)
    return fx.GraphModule(module, partitioner.graph)
