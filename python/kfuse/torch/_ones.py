"""PyTorch traces as if no dynamic size were 1, so a branch on one leaves no condition behind.

An export therefore tries each size at 1, against the model itself.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

import kfuse as kf
from kfuse.torch._symbols import formula_of
from kfuse.torch._values import hint


@contextlib.contextmanager
def _left_as_it_was(model: torch.nn.Module, state: Iterable[torch.Tensor]) -> Iterator[None]:
    attributes = [(each, dict(vars(each)), dict(each._buffers)) for each in model.modules()]
    values = [(x, x.clone()) for x in state]
    try:
        yield
    finally:
        for each, old, buffers in attributes:
            each.__dict__.clear()
            each.__dict__.update(old)
            each._buffers.update(buffers)
        for x, value in values:
            x.copy_(value)


def _cut(given: Any, traced: Any, sizes: dict[Any, int]) -> Any:
    if not torch.is_tensor(given):
        return given
    return given[tuple(slice(int(formula_of(n).subs(sizes))) for n in traced.shape)].clone()


def _agree(ours: torch.Tensor, expected: Any) -> bool:
    """It looks for another branch, and so allows for any rounding."""
    theirs = torch.as_tensor(expected).to(ours.device, ours.dtype)
    if ours.shape != theirs.shape or not ours.is_floating_point() or not ours.numel():
        return bool(torch.equal(ours, theirs))
    allowed = torch.finfo(ours.dtype).eps ** 0.5 * theirs.nan_to_num(0, 0, 0).abs().max().item()
    return bool(torch.allclose(ours, theirs, 0, allowed, equal_nan=True))


def differing_at_one(
    program: kf.Program,
    model: torch.nn.Module,
    arguments: tuple[Any, Any],
    inputs: list[tuple[Any, bool]],
    state: list[torch.Tensor],
) -> set[Any]:
    """`inputs` has each leaf of the arguments as traced, and whether the program takes it."""
    leaves, spec = pytree.tree_flatten(arguments)
    extents = [n for x, _ in inputs if torch.is_tensor(x) for n in x.shape]
    examples = {formula_of(n): hint(n) for n in extents if formula_of(n).is_Symbol}
    if not all(formula_of(n).free_symbols <= examples.keys() for n in extents):
        examples |= {formula_of(n): hint(n) for n in extents if not formula_of(n).is_number}

    def differs(ones: set[Any]) -> bool:
        sizes = examples | dict.fromkeys(ones, 1)
        cut = [_cut(x, traced, sizes) for x, (traced, _) in zip(leaves, inputs, strict=True)]
        taken = [x for x, (_, is_taken) in zip(cut, inputs, strict=True) if is_taken]
        copies = pytree.tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), taken)
        try:
            given = program(*copies, **program.new_state())
            found = list(map(torch.from_dlpack, given if isinstance(given, tuple) else [given]))
        except kf.Error:  # It is refused already.
            return False
        args, kwargs = pytree.tree_unflatten(cut, spec)
        with _left_as_it_was(model, state):
            try:
                expected = [x for x in pytree.tree_leaves(model(*args, **kwargs)) if x is not None]
            except Exception:  # The model refuses that size, so the program must.
                return True
            return len(found) != len(expected) or not all(map(_agree, found, expected))

    # Sizes that are equal in the example may have to be, as those of tokens and their mask do.
    differing: set[Any] = set()
    for extent in set(examples.values()):
        alike = {each for each, n in examples.items() if each.is_Symbol and n == extent}
        if alike and differs(alike):
            differing |= {each for each in alike if differs({each})} or alike
    return differing
