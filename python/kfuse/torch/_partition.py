"""Replaces runs of ATen ops in a graph with calls of kfuse programs."""

import operator
from collections.abc import Callable, Container
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

import kfuse as kf
from kfuse._arrays import to_dtype
from kfuse._core import _ForeignCall, _Program
from kfuse.torch import _host, _nodes, _report
from kfuse.torch._inplace import update_in_place
from kfuse.torch._liveness import Liveness
from kfuse.torch._nodes import rule_for, rules_in
from kfuse.torch._prologues import gather_prologues
from kfuse.torch._remade import remade
from kfuse.torch._streams import has_streams, orders_streams, stream_of
from kfuse.torch._values import (
    WRITES,
    is_host_scalar,
    is_item,
    is_view,
    storages_of,
    stride_maker,
    tensors_of,
    value_of,
)


def _checks_indices(node: fx.Node) -> bool:
    return any(rule.checks_indices for rule in rules_in(node))


def _make_runner(
    nodes: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node], is_guarded: bool
) -> Callable[..., Any]:
    def record(*arguments: Any) -> list[kf.Tensor]:
        values = dict(zip(inputs, arguments, strict=True))
        for node in nodes:
            values[node] = _nodes.lower(node, values)
        writes = [node for node in nodes if node.target in WRITES]
        kf.eval_into([(values[node.all_input_nodes[0]], values[node]) for node in writes])
        return [values[node] for node in outputs]

    program = kf.Program(record, *map(_nodes.example_for, inputs), engine=_host.engine())
    device = value_of(nodes[-1]).device
    ops = [node for node in nodes if not is_item(node) and not is_view(node)]
    return _runner_for(
        program._program,
        [x.dtype if isinstance(x, torch.Tensor) else None for x in map(value_of, inputs)],
        [is_guarded and node.op == "placeholder" for node in inputs],
        [] if device.type == "cpu" else list(map(is_host_scalar, inputs)),
        [(value_of(node).dtype, stride_maker(value_of(node))) for node in outputs],
        device,
        any(map(_checks_indices, nodes)),
        (len(ops), _report.source_of(ops)),
    )


@remade
def _runner_for(
    program: _Program,
    given: list[torch.dtype | None],
    are_plain: list[bool],
    scalars: list[bool],
    layouts: list[tuple[torch.dtype, Any]],
    device: torch.device,
    checks: bool,
    piece: tuple[int, str],
) -> Callable[..., Any]:
    def layout_of(i: int, shape: tuple[int, ...]) -> tuple[Any, ...]:
        dtype, strides = layouts[i]
        return shape, strides(shape), dtype

    find_context, allocate = _host.context_finder(device), _host.allocator(device)
    dtypes = [dtype and to_dtype(dtype) for dtype in given]
    call = _ForeignCall(program, dtypes, are_plain, _host.EXCHANGE, allocate, layout_of)
    run, check_indices = call.run, call.check_indices
    has_scalars = any(scalars)

    def kfuse_program(*arguments: Any) -> list[torch.Tensor]:
        context = find_context()
        if has_scalars:
            pairs = zip(arguments, scalars, strict=True)
            arguments = tuple(_host.scalar_on(device, x) if moves else x for x, moves in pairs)
        try:
            return run(context, arguments)
        finally:
            if checks:
                check_indices(context)

    _report.add_piece(kfuse_program, *piece, call)
    return kfuse_program


class _Partitioner:
    """Gathers ops into a group until PyTorch needs one of its results. Other ops go before it.

    It also ends before its operands would take much more memory than in eager mode.

    A view of a group's value is folded into the group's kernels. If PyTorch needs the view too, it
    gets the value and takes the view itself, so results alias each other just as in eager mode.

    A group is on one device and one stream. In a graph for a GPU, the CPU's scalars stay with
    PyTorch, so that they do not end each group.

    A group's writes happen together, after its reads, so it ends before anything looks at one.
    """

    def __init__(self, liveness: Liveness, is_guarded: bool, has_gpu: bool) -> None:
        self.has_gpu = has_gpu
        self.stream: int | None = None
        self.liveness = liveness
        self.is_guarded = is_guarded
        self.graph = fx.Graph()
        self.report = _report.Report()
        self.copies: dict[fx.Node, fx.Node] = {}
        self.group: dict[fx.Node, bool] = {}  # In order, with whether each is a view.
        self.device: torch.device | None = None
        self.written: set[StorageWeakRef] = set()
        self.checks_indices = False

    def must_follow_group(self, node: fx.Node) -> bool:
        is_op = isinstance(node.target, torch._ops.OperatorBase)
        if orders_streams(node) or (is_op and stream_of(node) != self.stream):
            return True
        if any(not self.written.isdisjoint(storages_of(each)) for each in node.all_input_nodes):
            return True
        # A bad index must be raised before anything is written.
        return node.target in WRITES and (self.checks_indices or node.args[0] in self.group)

    def add(self, node: fx.Node) -> None:
        if self.must_follow_group(node):
            self.close_group()
        needs_group = any(argument in self.group for argument in node.all_input_nodes)
        if is_item(node) and needs_group:
            self.group[node] = self.group[node.all_input_nodes[0]]
            return
        rule, is_aten = rule_for(node), isinstance(node.target, torch._ops.OpOverload)
        only_views = rule.is_view if rule else is_view(node)
        if is_aten and (needs_group or not only_views):
            is_apart = self.has_gpu and is_host_scalar(node)
            why = "it is a scalar on the CPU" if is_apart else _nodes.obstacle(node)
            if why is None:
                self.join(node, only_views)
                return
            if tensors_of(value_of(node)):
                self.report.left[str(node.target), why] += 1
        must_wait = (
            needs_group or (is_aten and node.target._schema.is_mutable) or node.op == "output"
        )
        if must_wait or not self.liveness.has_room(node, self.group, joins=False):
            self.close_group()
        self.copy(node)

    def copy(self, node: fx.Node) -> None:
        self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)

    def join(self, node: fx.Node, only_views: bool) -> None:
        device = tensors_of(value_of(node))[0].device
        has_room = only_views or self.liveness.has_room(node, self.group, joins=True)
        if device != self.device or not has_room:
            self.close_group()
        self.device, self.stream = device, stream_of(node)
        self.group[node] = only_views
        self.checks_indices |= _checks_indices(node)
        if node.target in WRITES:
            self.written.update(storages_of(node.all_input_nodes[0]))
        if not only_views:
            self.report.lowered[str(node.target)] += 1

    def close_group(self) -> None:
        group, self.group = self.group, {}
        self.written, self.checks_indices = set(), False
        self.liveness.close_group()
        outside: set[fx.Node] = set()  # What PyTorch needs.
        inside: set[fx.Node] = set()  # What the program does.
        for node in reversed(group):
            if any(user not in group or (group[user] and user in outside) for user in node.users):
                outside.add(node)
            is_result = node.target in WRITES or (node in outside and not group[node])
            if is_result or not inside.isdisjoint(node.users):
                inside.add(node)
        nodes = [node for node in group if node in inside]
        outputs = [node for node in nodes if node in outside and not group[node]]
        if nodes:
            inputs = list(
                {a: None for node in nodes for a in node.all_input_nodes if a not in group}
            )
            runner = _make_runner(nodes, inputs, outputs, self.is_guarded)
            call = self.graph.call_function(runner, tuple(self.copies[node] for node in inputs))
            call.meta.update(kfuse_program=True, custom={"stream": self.stream})
            for i, node in enumerate(outputs):
                self.copies[node] = self.graph.call_function(operator.getitem, (call, i))
                self.copies[node].meta["val"] = value_of(node)
            self.report.programs += 1
        for node in group:
            if group[node] and node in outside:
                self.copy(node)


def fuse(
    module: fx.GraphModule, saved: Container[StorageWeakRef] = (), is_guarded: bool = False
) -> tuple[fx.GraphModule, _report.Report]:
    """`saved` has the memory of the arguments that nothing else holds. `is_guarded` says that
    PyTorch checks each argument to be like the traced one, which it does not do for gradients."""
    # These were checked while tracing, and would make PyTorch want their tensors.
    check = torch.ops.aten._assert_tensor_metadata.default
    for node in module.graph.find_nodes(op="call_function", target=check):
        module.graph.erase_node(node)
    if not has_streams(module.graph):  # These would move work from one to another.
        update_in_place(module.graph)
        gather_prologues(module.graph)
    liveness = Liveness(module.graph, saved)
    has_gpu = any(x.is_cuda for node in module.graph.nodes for x in tensors_of(value_of(node)))
    partitioner = _Partitioner(liveness, is_guarded, has_gpu)
    for node in module.graph.nodes:
        partitioner.add(node)
        liveness.add(node, partitioner.group)
    return fx.GraphModule(module, partitioner.graph), partitioner.report
