"""Makes a trace's dtypes and strides those of eager mode.

PyTorch traces with a model of each op, which can lay a result out otherwise than the op's kernel
does, or give it another dtype. The trace acts on that: it drops a `contiguous`, or turns a
`reshape` into a view. No later step can undo this, so the kernel itself is asked while tracing.
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._prims_common import is_non_overlapping_and_dense_or_false, make_contiguous_strides_for
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from kfuse.torch._rules import UnsupportedError
from kfuse.torch._values import dense_strides, hint, tensors_of

aten = torch.ops.aten

# Their results are always contiguous, and they take long to run.
PRODUCTS = {aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default}

Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]


def _layout(x: torch.Tensor) -> Layout:
    return tuple(map(hint, x.shape)), tuple(map(hint, x.stride())), x.dtype


def _is_in_doubt(operands: list[torch.Tensor]) -> bool:
    """The models are well tried on contiguous operands of one precision."""
    floats = {x.dtype for x in operands if x.is_floating_point()}
    if len(floats) > 1 or any(dtype.itemsize < 4 for dtype in floats):
        return True
    layouts = map(_layout, operands)
    return any(strides != make_contiguous_strides_for(shape) for shape, strides, _ in layouts)


def _can_try(op: Any, leaves: list[Any]) -> bool:
    """Whether running the op on made-up values leaves no mark."""
    if op.namespace != "aten" or any(isinstance(x, torch.Generator) for x in leaves):
        return False
    # A GPU kernel that dislikes an index ends the process's use of the GPU.
    return all(
        x.layout == torch.strided
        and not x.is_nested
        and (x.is_cpu or (x.is_cuda and (x.is_floating_point() or x.dtype == torch.bool)))
        for x in tensors_of(leaves)
    )


def _describe(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return _layout(x), x.device
    if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool):
        if x.node.hint is None:
            raise UnsupportedError("a number depends on the data")
        return x.node.hint
    return x


def _made_up(layout: Layout, device: torch.device) -> torch.Tensor:
    """Zero is a valid index, and one a valid probability, variance or divisor."""
    shape, strides, dtype = layout
    span = 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    is_index = dtype in (torch.int32, torch.int64)
    return torch.full((span,), not is_index, dtype=dtype, device=device).as_strided(shape, strides)


def _run_kernel(op: Any, described: list[Any], spec: Any) -> list[Layout | None]:
    """The layout of each result, or nothing if the op refuses the made-up values."""
    with _disable_current_modes(), no_python_dispatcher(), warnings.catch_warnings(action="ignore"):
        leaves = [_made_up(*x) if isinstance(x, tuple) else x for x in described]
        args, kwargs = pytree.tree_unflatten(leaves, spec)
        try:
            results = op(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError):
            return []
        return [
            _layout(x) if _is_dense(x) and not x.storage_offset() else None
            for x in pytree.tree_leaves(results)
        ]


def _is_dense(x: Any) -> bool:
    is_strided = isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested
    return is_strided and bool(is_non_overlapping_and_dense_or_false(x))


def _corrected(traced: Any, real: Layout | None) -> Any:
    if real is None or not isinstance(traced, torch.Tensor):
        return traced
    shape, strides, dtype = real
    if _layout(traced) == real or _layout(traced)[0] != shape:
        return traced
    if not all(isinstance(n, int) for n in traced.shape):
        strides = dense_strides(shape, strides)(traced.shape)
    with traced.fake_mode:
        return torch.empty_strided(traced.shape, strides, dtype=dtype, device=traced.device)


@contextlib.contextmanager
def following_kernels(fake_mode: Any) -> Iterator[None]:
    """Within it, the mode's results are laid out as the kernels lay theirs out."""
    model = fake_mode.dispatch
    known: dict[str, list[Layout | None]] = {}
    is_inside = False  # A model may be written in other ops.

    def correct(op: Any, args: Any, kwargs: Any, result: Any) -> Any:
        leaves, spec = pytree.tree_flatten((args, kwargs or {}))
        results, result_spec = pytree.tree_flatten(result)
        operands, made = tensors_of(leaves), tensors_of(results)
        if op in PRODUCTS or not _can_try(op, leaves) or not _is_in_doubt(operands):
            return result
        if not made or any(torch._C._is_alias_of(x, y) for x in made for y in operands):
            return result
        described = list(map(_describe, leaves))
        key = repr((op, described, spec))
        if key not in known:
            known[key] = _run_kernel(op, described, spec)
        if len(known[key]) != len(results):
            return result
        return pytree.tree_unflatten(list(map(_corrected, results, known[key])), result_spec)

    def dispatch(op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        nonlocal is_inside
        if is_inside:
            return model(op, types, args, kwargs)
        is_inside = True
        try:
            result = model(op, types, args, kwargs)
            with contextlib.suppress(UnsupportedError):  # A size has no example.
                return correct(op, args, kwargs, result)
            return result
        finally:
            is_inside = False

    fake_mode.dispatch = dispatch
    try:
        yield
    finally:
        del fake_mode.dispatch
