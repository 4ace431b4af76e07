"""Spells an op that has no rule in ops that have one, by PyTorch's own decompositions.

Each is traced apart from the graph. So the op stays whole unless all its parts can be lowered, and
its results keep the strides that they have in eager mode.
"""

import functools
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx

from kfuse.torch._rules import RULES, UnsupportedError, has_no_fallback, prefer_pytorch
from kfuse.torch._values import hint, is_item, memory_order, tensors_of, value_of

aten = torch.ops.aten

# Beside those that PyTorch decomposes for every compiler.
MORE = """
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _batch_norm_with_update_functional batch_norm_backward dist elu fmax fmin hardtanh leaky_relu
    narrow_copy permute_copy view_copy
"""
# Their own kernels beat any spelling, or in the last two round otherwise.
KEPT_WHOLE = """
    _euclidean_dist _trilinear col2im dot im2col mv vdot block_diag
    diag_embed diagonal_backward eye linspace logspace
"""
SIZE_OPS: dict[Any, Callable[..., Any]] = {
    aten.sym_size.int: lambda x, axis: x.shape[axis],
    aten.sym_numel.default: lambda x: math.prod(x.shape),
    **{op: op for op in (operator.add, operator.sub, operator.mul, operator.floordiv)},
}

_known: weakref.WeakKeyDictionary[Any, dict[str, fx.Graph | str]] = weakref.WeakKeyDictionary()


@functools.cache
def decompositions(takes_all: bool = False) -> dict[Any, Callable[..., Any]]:
    core = decomposition_table if takes_all else core_aten_decompositions()
    return {
        op: function
        for op, function in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload)
        and (op in core or op.overloadpacket.__name__ in MORE.split())
        and (takes_all or op.overloadpacket.__name__ not in KEPT_WHOLE.split())
        and not (op in RULES or op.is_view or op._schema.is_mutable or op._can_decompose())
        and not op.overloadpacket.__name__.startswith("unsafe_")
    }


def _elements(value: Any) -> int:
    return max((hint(x.numel()) for x in tensors_of(value)), default=0)


def _check_parts(node: fx.Node, graph: fx.Graph) -> None:
    operands = [x for each in node.all_input_nodes for x in tensors_of(value_of(each))]
    largest = max(_elements(operands), 2)
    is_turned = any(memory_order(x) for x in operands if _elements(x) == largest)
    sums = any(part.target is aten.sum.dim_IntList for part in graph.nodes)
    for part in graph.nodes:
        is_size = part.target in SIZE_OPS and isinstance(value_of(part), torch.SymInt | int)
        if part.op in ("placeholder", "output") or is_item(part) or is_size:
            continue
        if part.target not in RULES:
            raise UnsupportedError(f"it is made of {part.target}")
        if _elements(value_of(part)) < largest:
            continue
        if RULES[part.target].gathers:
            prefer_pytorch("its own kernel is quicker than gathering every element")
        if is_turned and sums and part.target in (aten.view.default, aten._unsafe_view.default):
            prefer_pytorch("its own kernel is quicker at summing in this layout")


def _trace(node: fx.Node, mode: Any) -> fx.Graph:
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), given.__getitem__)
        return node.target(*args, **kwargs)

    guards = mode.shape_env.guards if mode.shape_env else []
    guard_count = len(guards)
    try:
        with mode, enable_python_dispatcher():
            # Two operands may have one fake tensor, and a tracer tells them apart by identity.
            values = [
                x.detach() if isinstance(x, torch.Tensor) else x for x in map(value_of, inputs)
            ]
            graph: fx.Graph = make_fx(call, decompositions(has_no_fallback.get()))(*values).graph
    except (RuntimeError, AssertionError, IndexError, TypeError, ValueError) as error:
        raise UnsupportedError(f"PyTorch cannot decompose it: {error}") from error
    # A backward graph is compiled too late for a guard to be checked.
    if len(guards) > guard_count and not has_no_fallback.get():
        raise UnsupportedError("how it decomposes depends on its sizes")
    graph.eliminate_dead_code()
    _check_parts(node, graph)
    return graph


def _describe(node: fx.Node, position: int) -> tuple[Any, ...]:
    x = value_of(node)
    return (
        (position, x.shape, x.stride(), x.dtype, x.device)
        if isinstance(x, torch.Tensor)
        else (position, x)
    )


def decomposed(node: fx.Node) -> fx.Graph:
    """A graph with a placeholder for each input of the node, and the same results."""
    results = tensors_of(value_of(node))
    if getattr(getattr(node.target, "overloadpacket", None), "__name__", "") in KEPT_WHOLE.split():
        prefer_pytorch("its own kernel beats any spelling of it, or rounds otherwise")
    if node.target not in decompositions(has_no_fallback.get()) or not results:
        raise UnsupportedError("kfuse has no such op")
    inputs = node.all_input_nodes
    arguments = fx.node.map_arg((node.args, node.kwargs), lambda x: _describe(x, inputs.index(x)))
    key = repr((node.target, arguments))
    known = _known.setdefault(results[0].fake_mode, {})
    if key not in known:
        try:
            known[key] = _trace(node, results[0].fake_mode)
        except UnsupportedError as error:
            known[key] = str(error)
    found = known[key]
    if isinstance(found, str):
        raise UnsupportedError(found)
    return found
