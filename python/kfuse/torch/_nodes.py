"""What a node of an ATen graph is like, and whether kfuse can take it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

import kfuse as kf
from kfuse._arrays import to_dtype
from kfuse.torch import _host, _indexing, _pointwise, _reductions
from kfuse.torch._rules import RULES, Call, Rule, UnsupportedError

RULE_MODULES = (_indexing, _pointwise, _reductions)  # Importing them fills RULES.


def value_of(node: fx.Node) -> Any:
    """Its fake tensor, symbolic integer, or tuple of those."""
    return node.meta.get("val")


def hint(size: Any) -> int:
    """A size in the call that is being compiled."""
    example = size.node.hint if isinstance(size, torch.SymInt) else size
    if example is None:
        raise UnsupportedError("a size depends on the data")
    return int(example)


def tensors_of(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, torch.Tensor)]


def is_item(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target is operator.getitem


def rule_for(node: fx.Node) -> Rule | None:
    return RULES.get(node.target) if node.op == "call_function" else None


def is_only_read(node: fx.Node) -> bool:
    """Whether its memory is neither written nor handed out, so nothing can tell what shares it."""

    def only_reads(user: fx.Node) -> bool:
        op = user.target
        if not isinstance(op, torch._ops.OpOverload):
            return bool(user.meta.get("kfuse_program"))
        if op.is_view or op.name().startswith(("aten::_unsafe_view", "aten::unsafe_")):
            return is_only_read(user)
        return op.namespace == "aten" and not op._schema.is_mutable

    return all(map(only_reads, node.users))


def dense_strides(
    shape: Sequence[int], strides: Sequence[int]
) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """From other extents to the strides that keep the axes in this order in memory."""
    inside_out = sorted(range(len(shape)), key=lambda d: (strides[d], shape[d] > 1, -d))

    def dense(extents: Sequence[Any]) -> tuple[Any, ...]:
        made, step = [0] * len(extents), 1
        for d in inside_out:
            made[d] = step
            step *= extents[d] or 1  # PyTorch knows whether a symbolic size is zero.
        return tuple(made)

    return dense


def stride_maker(like: Any) -> Callable[[Sequence[int]], tuple[int, ...]]:
    """From a result's shape to the strides that eager mode gives it."""
    shape, strides = [hint(n) for n in like.shape], tuple(map(hint, like.stride()))
    dense = dense_strides(shape, strides)
    differs = any(n > 1 and a != b for n, a, b in zip(shape, dense(shape), strides, strict=True))
    if 0 not in shape and (differs or hint(like.storage_offset()) != 0):
        raise UnsupportedError("its result is not dense")
    is_static = all(isinstance(n, int) for n in (*like.shape, *like.stride()))
    return (lambda _: strides) if is_static else dense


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
    expected = value_of(node)
    several = isinstance(expected, list | tuple)
    wanted = {user.args[1] for user in node.users if user.users} if several else {0}
    if several and any(expected[i] is None for i in wanted):
        raise UnsupportedError("a result that it does not give is used")
    call = Call(to_dtype(tensors_of(expected)[0].dtype), wanted, _host.engine())
    result = RULES[node.target].lower(call, *args, **kwargs)
    if not several:
        return _fit(result, expected)
    return [_fit(result[i], like) if i in wanted else None for i, like in enumerate(expected)]


def _fit(result: kf.Tensor, like: Any) -> kf.Tensor:
    shape, expected = [n.example for n in result.shape], [hint(n) for n in like.shape]
    if shape != expected:
        raise UnsupportedError(f"kfuse would give shape {shape}, and PyTorch gives {expected}")
    dtype = to_dtype(like.dtype)
    return result if result.dtype == dtype else kf.astype(result, dtype)


def _check_tensors(node: fx.Node, rule: Rule) -> None:
    results = tensors_of(value_of(node))
    tensors = results + [x for arg in node.all_input_nodes for x in tensors_of(value_of(arg))]
    if not results:
        raise UnsupportedError("it gives no tensor")
    if any(isinstance(x, complex) for x in (*node.args, *node.kwargs.values())):
        raise UnsupportedError("a number is complex")
    if len({x.device for x in tensors}) > 1:
        raise UnsupportedError("its tensors are on several devices")
    for x in tensors:
        to_dtype(x.dtype)
        if x.device.type not in ("cpu", "cuda") or x.layout != torch.strided or x.is_neg():
            raise UnsupportedError("a tensor is not plain memory on the CPU or CUDA")
    if rule.checks_indices and results[0].device.type != "cpu":
        raise UnsupportedError("reporting a bad index would wait for the GPU")
    for x in [] if rule.is_view else results:
        stride_maker(x)


def obstacle(node: fx.Node) -> str | None:
    """Why the node must stay with PyTorch, or None. It tries the lowering to find out."""
    rule = rule_for(node)
    if rule is None:
        return "kfuse has no such op"
    inputs = node.all_input_nodes

    def attempt(*values: Any) -> list[kf.Tensor]:
        lower(node, dict(zip(inputs, values, strict=True)))
        return []

    try:
        _check_tensors(node, rule)
        kf.Program(attempt, *map(example_for, inputs), engine=_host.engine())
    except (UnsupportedError, kf.Error, TypeError) as error:  # A Size where a number must be.
        return str(error).splitlines()[0]
    return None
