"""What a node of an ATen graph is like, and where its value lies."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from kfuse.torch._remade import remade
from kfuse.torch._rules import UnsupportedError

aten = torch.ops.aten

WRITE = aten.copy_.default
# Each gives its first operand with some elements changed, and its twin changes them in place.
INDEXED_UPDATES = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.index_fill.int_Scalar: aten.index_fill_.int_Scalar,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.scatter_add.default: aten.scatter_add_.default,
}
# From each op that overwrites its first operand to the one that gives the new value.
WRITES = {WRITE: aten.copy.default} | {twin: op for op, twin in INDEXED_UPDATES.items()}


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


def is_host_scalar(node: fx.Node) -> bool:
    """An elementwise op on a GPU takes such a tensor as it takes a number."""
    x = value_of(node)
    return isinstance(x, torch.Tensor) and x.ndim == 0 and x.device.type == "cpu"


def storages_of(node: fx.Node) -> dict[StorageWeakRef, torch.UntypedStorage]:
    """The memory that its value lies in, by identity."""
    found = (x.untyped_storage() for x in tensors_of(value_of(node)) if x.layout == torch.strided)
    return {StorageWeakRef(storage): storage for storage in found}


def is_view(node: fx.Node) -> bool:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        return False
    return bool(op.is_view or op.name().startswith(("aten::_unsafe_view", "aten::unsafe_")))


def memory_order(x: Any) -> list[int] | None:
    """Its axes from the outermost in memory to the innermost, unless that is their own order."""
    shape, strides = list(map(hint, x.shape)), list(map(hint, x.stride()))
    long_axes = [d for d, n in enumerate(shape) if n > 1 and strides[d]]
    outside_in = iter(sorted(long_axes, key=lambda d: -strides[d]))
    order = [next(outside_in) if d in long_axes else d for d in range(x.ndim)]
    return None if order == sorted(order) else order


def may_overlap_itself(x: Any) -> bool:
    reach = 0
    for step, extent in sorted(zip(map(hint, x.stride()), map(hint, x.shape), strict=True)):
        if extent > 1 and step <= reach:
            return True
        reach += step * (extent - 1)
    return False


def is_only_read(node: fx.Node) -> bool:
    """Whether its memory is neither written nor handed out, so nothing can tell what shares it."""

    def only_reads(user: fx.Node) -> bool:
        op = user.target
        if not isinstance(op, torch._ops.OpOverload):
            return bool(user.meta.get("kfuse_program"))
        if is_view(user):
            return is_only_read(user)
        return op.namespace == "aten" and not op._schema.is_mutable

    return all(map(only_reads, node.users))


@remade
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


@remade
def _always(strides: tuple[int, ...]) -> Callable[[Sequence[int]], tuple[int, ...]]:
    return lambda _shape: strides


def stride_maker(like: Any) -> Callable[[Sequence[int]], tuple[int, ...]]:
    """From a result's shape to the strides that eager mode gives it."""
    shape, strides = [hint(n) for n in like.shape], tuple(map(hint, like.stride()))
    dense = dense_strides(shape, strides)
    differs = any(n > 1 and a != b for n, a, b in zip(shape, dense(shape), strides, strict=True))
    if 0 not in shape and (differs or hint(like.storage_offset()) != 0):
        raise UnsupportedError("its result is not dense")
    is_static = all(isinstance(n, int) for n in (*like.shape, *like.stride()))
    return _always(strides) if is_static else dense
