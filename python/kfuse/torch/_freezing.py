"""Prepares weights once, if the user promises not to change them.

before:  y = batch_norm(conv(x, w), mean, variance, gain, shift);  z = y @ v
after:   y = conv(x, packed, bias);  z = y @ by_columns

The new tensors are further arguments of the graph, each made by a recipe from its old ones.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from kfuse._core import _fingerprint
from kfuse.torch import _host
from kfuse.torch._nodes import obstacle
from kfuse.torch._values import is_only_read, value_of

aten = torch.ops.aten
T = Any

PANEL_WIDTHS = (64, 48, 32)  # How many output channels a convolution takes at a time.

# By the first of a recipe's tensors, then by its name: their state, and what was made of them.
_made = WeakIdKeyDictionary()


def _state_of(tensors: list[T]) -> tuple[bytes, list[int]]:
    """A fused optimizer, a write through `.data` and one in inference mode leave the version as it
    was, so some elements are compared too."""
    try:
        versions = [x._version for x in tensors]
    except RuntimeError:  # One was made in inference mode.
        versions = [0 if x.is_inference() else x._version for x in tensors]
    return _fingerprint(tensors, _host.EXCHANGE), versions


@dataclass(frozen=True)
class Recipe:
    name: tuple[Any, ...]
    places: list[int]  # Of its tensors, among the graph's arguments.
    make: Callable[..., list[T]]

    def results(self, arguments: list[Any]) -> list[T]:
        given = [arguments[i] for i in self.places]
        known, state = _made.setdefault(given[0], {}), _state_of(given)
        if self.name not in known or known[self.name][0] != state:
            with torch.no_grad():
                known[self.name] = state, self.make(*(x.detach() for x in given))
        return list(known[self.name][1])


def _by_columns(weight: T) -> list[T]:
    """A product streams a weight from where it lies if each of its sums runs along memory."""
    return [weight.T.contiguous().T]


def _in_panels(weight: T, groups: int) -> T:
    """With the output channels innermost. If they are many, the first axis is split in two."""
    outputs = weight.shape[0]
    widths = [n for n in PANEL_WIDTHS if outputs % n == 0 and outputs > PANEL_WIDTHS[0]]
    if groups == 1 and widths:
        panels = weight.unflatten(0, (-1, widths[0]))
        return (
            panels.movedim((1, 2), (-1, -2))
            .clone(memory_format=torch.contiguous_format)
            .movedim((-1, -2), (1, 2))
        )
    return (
        weight.movedim((0, 1), (-1, -2))
        .clone(memory_format=torch.contiguous_format)
        .movedim((-1, -2), (0, 1))
    )


def _for_conv(names: list[str], groups: int, eps: float, *tensors: T) -> list[T]:
    """The weights and any bias, with any batch norm after the convolution folded into them."""
    given = dict(zip(names, tensors, strict=True))
    weight, bias = given["weight"], given.get("bias")
    if "mean" in given:
        wide = {name: x.double() for name, x in given.items()}
        scale = (wide["variance"] + eps).rsqrt() * wide.get("gain", 1)
        bias = ((wide.get("bias", 0) - wide["mean"]) * scale + wide.get("shift", 0)).to(
            weight.dtype
        )
        weight = (wide["weight"] * scale.view(-1, *[1] * (weight.ndim - 1))).to(weight.dtype)
    return [_in_panels(weight, groups), *([] if bias is None else [bias.clone()])]


def _is_only_a_right_factor(node: fx.Node) -> bool:
    def takes_it_so(user: fx.Node) -> bool:
        if user.target is aten._to_copy.default:
            return _is_only_a_right_factor(user)
        is_product = user.target in (aten.mm.default, aten.addmm.default)
        return is_product and user.args.index(node) == len(user.args) - 1

    return bool(node.users) and all(map(takes_it_so, node.users))


class _Freezer:
    def __init__(self, graph: fx.Graph, static: Iterable[int]) -> None:
        self.graph = graph
        self.arguments = graph.find_nodes(op="placeholder")
        self.last = self.arguments[-1] if self.arguments else None
        self.places = {self.arguments[i]: i for i in static if self.can_freeze(self.arguments[i])}

    @staticmethod
    def can_freeze(node: fx.Node) -> bool:
        x = value_of(node)
        is_plain = isinstance(x, torch.Tensor) and x.is_cpu and x.layout == torch.strided
        is_fixed = is_plain and all(isinstance(n, int) and n > 0 for n in x.shape)
        return is_fixed and is_only_read(node)

    def add(
        self, name: tuple[Any, ...], sources: list[fx.Node], make: Callable[..., list[T]]
    ) -> tuple[Recipe, list[fx.Node]]:
        with value_of(sources[0]).fake_mode:
            examples = make(*map(value_of, sources))
        nodes = []
        for example in examples:
            with self.graph.inserting_after(self.last):
                self.last = self.graph.placeholder("frozen")
            self.last.target = self.last.name
            self.last.meta["val"] = example
            nodes.append(self.last)
        return Recipe(name, [self.places[each] for each in sources], make), nodes

    def norm_after(self, conv: fx.Node) -> fx.Node | None:
        """In 16 bits, folding would round the weights a second time."""
        if len(conv.users) != 1 or value_of(conv).dtype not in (torch.float32, torch.float64):
            return None
        (norm,) = conv.users
        if norm.target is not aten._native_batch_norm_legit_no_training.default:
            return None
        is_frozen = all(each is None or each in self.places for each in norm.args[1:5])
        gives_only_values = all(item.args[1] == 0 or not item.users for item in norm.users)
        lies_alike = str(value_of(norm)[0].stride()) == str(value_of(conv).stride())
        return norm if is_frozen and gives_only_values and lies_alike else None

    def freeze_conv(self, conv: fx.Node) -> Recipe:
        sources = {"weight": conv.args[1], "bias": conv.args[2]}
        eps = 0.0
        if norm := self.norm_after(conv):
            sources |= zip(("gain", "shift", "mean", "variance"), norm.args[1:5], strict=True)
            eps = norm.args[6]
            for item in list(norm.users):
                item.replace_all_uses_with(conv)
                self.graph.erase_node(item)
            self.graph.erase_node(norm)
        given = {name: node for name, node in sources.items() if node is not None}
        how = list(given), conv.args[8], eps
        recipe, nodes = self.add(
            ("conv", repr(how)), list(given.values()), partial(_for_conv, *how)
        )
        for i, node in enumerate(nodes, 1):
            conv.update_arg(i, node)
        return recipe

    def recipes(self) -> Iterator[Recipe]:
        for conv in self.graph.find_nodes(op="call_function", target=aten.convolution.default):
            _, weight, bias, *_, transposed, _, _ = conv.args
            is_frozen = weight in self.places and (bias is None or bias in self.places)
            if is_frozen and not transposed and obstacle(conv) is None:
                yield self.freeze_conv(conv)
        for weight in self.places:
            if _is_only_a_right_factor(weight) and value_of(weight).stride(0) != 1:
                recipe, (node,) = self.add(("by columns",), [weight], _by_columns)
                weight.replace_all_uses_with(node)
                yield recipe


def freeze(graph: fx.Graph, static: Iterable[int]) -> list[Recipe]:
    """Rewrites the graph, given which arguments are weights. Its further ones are then what these
    give."""
    return list(_Freezer(graph, static).recipes())


def with_frozen_weights(
    recipes: list[Recipe], run: Callable[[list[Any]], Any]
) -> Callable[[list[Any]], Any]:
    """`run` takes the graph's arguments as a list, and the result takes those that it had."""
    places = sorted({i for recipe in recipes for i in recipe.places})
    latest: tuple[Any, list[weakref.ref[T]]] = None, []

    def run_frozen(arguments: list[Any]) -> Any:
        nonlocal latest
        state = _state_of([arguments[i] for i in places])
        known, references = latest
        made = [each() for each in references]
        if state != known or any(x is None for x in made):
            made = [x for recipe in recipes for x in recipe.results(arguments)]
            latest = state, list(map(weakref.ref, made))
        arguments += made
        return run(arguments)

    return run_frozen if recipes else run
