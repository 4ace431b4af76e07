"""Lowers a node of an ATen graph, or finds out why kfuse cannot take it."""

from typing import Any

import torch
from torch import fx

import kfuse as kf
from kfuse._arrays import to_dtype
from kfuse.torch import (
    _attention,
    _convolution,
    _host,
    _indexing,
    _pointwise,
    _products,
    _random,
    _reductions,
    _resizing,
    _scatters,
    _windows,
)
from kfuse.torch._decompose import SIZE_OPS, decomposed
from kfuse.torch._rules import HALVES, RULES, Call, Rule, UnsupportedError
from kfuse.torch._values import (
    WRITES,
    hint,
    is_item,
    may_overlap_itself,
    memory_order,
    stride_maker,
    tensors_of,
    value_of,
)

aten = torch.ops.aten

# Importing them fills RULES.
RULE_MODULES = (
    _attention,
    _convolution,
    _indexing,
    _pointwise,
    _products,
    _reductions,
    _resizing,
    _scatters,
    _windows,
)


def rule_for(node: fx.Node) -> Rule | None:
    """For a write, it gives the value that is written."""
    op = WRITES.get(node.target, node.target)
    return RULES.get(op) if node.op == "call_function" else None


def rules_in(node: fx.Node) -> list[Rule]:
    """Those that lowering the node uses."""
    parts = [node] if rule_for(node) or is_item(node) else decomposed(node).nodes
    return [rule for part in parts if (rule := rule_for(part))]


def example_for(node: fx.Node) -> kf.Tensor | int:
    """A lazy tensor like the node's, or its integer. A program does not keep the device."""
    value = value_of(node)
    if isinstance(value, torch.SymInt | int) and not isinstance(value, bool):
        return hint(value)
    if not isinstance(value, torch.Tensor):
        raise UnsupportedError("an argument is a number that is only known at run time")
    return kf.zeros([hint(n) for n in value.shape], dtype=value.dtype, engine=_host.engine())


def lower(node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    """Records the node's ops, given its arguments' values."""
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    if is_item(node):
        return args[0][args[1]]
    if node.target in SIZE_OPS:
        return SIZE_OPS[node.target](*args)
    expected = value_of(node)
    several = isinstance(expected, list | tuple)
    wanted = {user.args[1] for user in node.users if user.users} if several else {0}
    if several and any(expected[i] is None for i in wanted):
        raise UnsupportedError("a result that it does not give is used")
    if rule := rule_for(node):
        result = _apply(rule, node, wanted, args, kwargs)
    else:
        result = _lower_graph(decomposed(node), [values[each] for each in node.all_input_nodes])
    if not several:
        return _fit(result, expected)
    return [_fit(result[i], like) if i in wanted else None for i, like in enumerate(expected)]


def _apply(rule: Rule, node: fx.Node, wanted: set[int], args: Any, kwargs: Any) -> Any:
    first = tensors_of(value_of(node))[0]
    operands = tensors_of(list(fx.node.map_arg(node.args, value_of)))
    shapes = [[n if isinstance(n, int) else str(n) for n in x.shape] for x in operands]
    call = Call(
        to_dtype(first.dtype), wanted, _host.engine(), shapes, memory_order(first), first.is_cpu
    )
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    if is_pointwise and not any(isinstance(x, kf.Tensor) for x in kwargs.values()):
        return call.in_memory_order(lambda *turned: rule.lower(call, *turned, **kwargs), *args)
    return rule.lower(call, *args, **kwargs)


def _lower_graph(graph: fx.Graph, arguments: list[Any]) -> Any:
    values = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in graph.nodes:
        if node.op == "call_function":
            values[node] = lower(node, values)
    return fx.node.map_arg(graph.output_node().args[0], values.__getitem__)


def _fit(result: kf.Tensor, like: Any) -> kf.Tensor:
    shape, expected = [n.example for n in result.shape], [hint(n) for n in like.shape]
    if shape != expected:
        raise UnsupportedError(f"kfuse would give shape {shape}, and PyTorch gives {expected}")
    dtype = to_dtype(like.dtype)
    return result if result.dtype == dtype else kf.astype(result, dtype)


def _adds_in_place(node: fx.Node) -> bool:
    if node.target is aten.index_put_.default:
        return any(node.args[3:]) or bool(node.kwargs.get("accumulate"))
    return node.target in (aten.index_add_.default, aten.scatter_add_.default)


def _check_tensors(node: fx.Node, rules: list[Rule]) -> None:
    results = tensors_of(value_of(node))
    tensors = results + [x for arg in node.all_input_nodes for x in tensors_of(value_of(arg))]
    if not results:
        raise UnsupportedError("it gives no tensor")
    if any(isinstance(x, complex) for x in (*node.args, *node.kwargs.values())):
        raise UnsupportedError("a number is complex")
    takes_scalars = torch.Tag.pointwise in getattr(node.target, "tags", ())
    placed = [x for x in tensors if not (takes_scalars and x.ndim == 0 and x.is_cpu)]
    if len({x.device for x in results + placed}) > 1:
        raise UnsupportedError("its tensors are on several devices")
    for x in tensors:
        if "complex" in to_dtype(x.dtype).name:
            raise UnsupportedError("a tensor is complex")
        if x.device.type not in ("cpu", "cuda") or x.layout != torch.strided or x.is_neg():
            raise UnsupportedError("a tensor is not plain memory on the CPU or CUDA")
    for rule in rules if results[0].device.type != "cpu" else []:
        if rule.checks_indices:
            raise UnsupportedError("reporting a bad index would wait for the GPU")
        if rule.is_product:
            raise UnsupportedError("on a GPU its own kernel is cuBLAS's")
        if rule.is_ordered:
            raise UnsupportedError("on a GPU kfuse's kernel has not been timed against its own")
    if node.target in WRITES:
        if may_overlap_itself(results[0]):
            raise UnsupportedError("its destination's elements may share an address")
        if _adds_in_place(node) and to_dtype(results[0].dtype) in HALVES:
            raise UnsupportedError("summing in float32 would take a copy of its whole destination")
    elif not ((own := rule_for(node)) and own.is_view):
        for x in results:
            stride_maker(x)


def obstacle(node: fx.Node) -> str | None:
    """Why the node must stay with PyTorch, or None. It tries the lowering to find out."""
    inputs = node.all_input_nodes

    def attempt(*values: Any) -> list[kf.Tensor]:
        lower(node, dict(zip(inputs, values, strict=True)))
        return []

    if node.target in _random.KEYED and tensors_of(value_of(node))[0].is_floating_point():
        return 'it draws eager mode\'s random numbers, which options={"fuse_random": True} gives up'
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and not rule_for(node):
        return "it draws from PyTorch's generator, as fuse_random's keys do too"
    try:
        _check_tensors(node, rules_in(node))
        kf.Program(attempt, *map(example_for, inputs), engine=_host.engine())
    except (UnsupportedError, kf.Error, TypeError) as error:  # A Size where a number must be.
        return str(error).splitlines()[0]
    return None
