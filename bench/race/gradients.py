"""Whole training steps: the loss, its gradient and an update, written once for every engine."""

import itertools
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from .engines import Call
from .workloads import Array

RATE = 1e-3
CHECKED_STEPS = 3
HEADS = 4

Weights = list[Array]
Loss = Callable[[Any, Weights, Array, Array], Array]
Case = tuple[Loss, list[tuple[int, ...]], Array, Array]  # With the weights' shapes, and a batch.


def mlp_loss(o: Any, weights: Weights, x: Array, labels: Array) -> Array:
    for i in range(0, len(weights), 2):
        x = o.linear(o.relu(x) if i else x, *weights[i : i + 2])
    return o.cross_entropy(x, labels)


def transformer_loss(o: Any, weights: Weights, tokens: Array, labels: Array) -> Array:
    supply = iter(weights)

    def layer(op: Callable[..., Array], x: Array) -> Array:
        return op(x, next(supply), next(supply))

    x = o.embedding(next(supply), tokens) + next(supply)
    for _ in range((len(weights) - 6) // 16):
        normed = layer(o.layer_norm, x)
        heads = [o.reshape(layer(o.linear, normed), (*tokens.shape, HEADS, -1)) for _ in "qkv"]
        x = x + layer(o.linear, o.reshape(o.causal_attention(*heads), x.shape))
        x = x + layer(o.linear, o.gelu(layer(o.linear, layer(o.layer_norm, x))))
    logits = layer(o.linear, layer(o.layer_norm, x))
    return o.cross_entropy(o.reshape(logits, (-1, logits.shape[-1])), labels)


def mlp(batch: int, *widths: int) -> Case:
    dice = np.random.default_rng(0)
    pairs = itertools.pairwise(widths)
    shapes: list[tuple[int, ...]] = [shape for pair in pairs for shape in (pair, pair[1:])]
    x = dice.standard_normal((batch, widths[0]), np.float32)
    return mlp_loss, shapes, x, dice.integers(widths[-1], size=batch)


def transformer(batch: int, length: int, width: int, layers: int, words: int) -> Case:
    def linear(rows: int, columns: int) -> list[tuple[int, ...]]:
        return [(rows, columns), (columns,)]

    norm: list[tuple[int, ...]] = [(width,), (width,)]
    wide = 4 * width
    block = norm + 4 * linear(width, width) + norm + linear(width, wide) + linear(wide, width)
    shapes = [(words, width), (length, width), *(layers * block), *norm, *linear(width, words)]
    draw = partial(np.random.default_rng(0).integers, words)
    return transformer_loss, shapes, draw(size=(batch, length)), draw(size=batch * length)


CASES: dict[str, Callable[[], Case]] = {
    "tiny_mlp": partial(mlp, 32, 64, 32, 32, 10),
    "mlp": partial(mlp, 128, 784, 512, 256, 10),
    "small_transformer": partial(transformer, 16, 64, 64, 2, 96),
    "wider_transformer": partial(transformer, 4, 256, 256, 4, 1024),
}


def descend(loss: Any, weights: Weights, gradients: Weights) -> tuple[Array, Weights]:
    return loss, [w - RATE * g for w, g in zip(weights, gradients, strict=True)]


def kfuse_step(loss: Loss, weights: Weights, *batch: Array) -> Call:
    import kfuse as kf

    def causal_attention(*qkv: Array) -> Array:
        swap = partial(kf.permute_dims, axes=(0, 2, 1, 3))
        return swap(kf.attention(*map(swap, qkv), causal=True))

    def cross_entropy(logits: Array, labels: Array) -> Array:
        return -kf.mean(kf.take_along_axis(kf.log_softmax(logits), labels[:, None], axis=1))

    ops = SimpleNamespace(
        linear=lambda x, w, b: x @ w + b,
        embedding=lambda table, rows: kf.take(table, rows, axis=0),
        causal_attention=causal_attention,
        cross_entropy=cross_entropy,
        **{name: getattr(kf, name) for name in ("relu", "gelu", "layer_norm", "reshape")},
    )

    @kf.compile(donate=("weights",))
    def step(weights: Weights, x: Array, labels: Array) -> tuple[Array, Weights]:
        value, gradients = kf.value_and_grad(partial(loss, ops))(weights, x, labels)
        return descend(value, weights, gradients)

    return stepping(step, list(map(kf.asarray, weights)), *map(kf.asarray, batch))


def xla_step(loss: Loss, weights: Weights, *batch: Array) -> Call:
    import jax

    def cross_entropy(logits: Array, labels: Array) -> Array:
        return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    ops = SimpleNamespace(
        linear=lambda x, w, b: x @ w + b,
        embedding=lambda table, rows: table[rows],
        causal_attention=partial(jax.nn.dot_product_attention, is_causal=True),
        cross_entropy=cross_entropy,
        relu=jax.nn.relu,
        gelu=partial(jax.nn.gelu, approximate=False),
        layer_norm=lambda x, g, h: jax.nn.standardize(x, epsilon=1e-5) * g + h,
        reshape=jax.numpy.reshape,
    )

    @partial(jax.jit, donate_argnums=0)
    def step(weights: Weights, x: Array, labels: Array) -> tuple[Array, Weights]:
        value, gradients = jax.value_and_grad(partial(loss, ops))(weights, x, labels)
        return descend(value, weights, gradients)

    return stepping(step, list(map(jax.numpy.array, weights)), *map(jax.numpy.array, batch))


def torch_step(backend: str | None, loss: Loss, weights: Weights, *batch: Array) -> Call:
    import torch
    from torch.nn import functional

    def causal_attention(*qkv: Array) -> Array:
        heads = [x.transpose(1, 2) for x in qkv]
        mixed = functional.scaled_dot_product_attention(*heads[:3], is_causal=True)
        return mixed.transpose(1, 2)

    ops = SimpleNamespace(
        linear=lambda x, w, b: functional.linear(x, w.T, b),
        embedding=lambda table, rows: functional.embedding(rows, table),
        causal_attention=causal_attention,
        cross_entropy=functional.cross_entropy,
        relu=torch.relu,
        gelu=functional.gelu,
        layer_norm=lambda x, g, h: functional.layer_norm(x, g.shape, g, h),
        reshape=torch.reshape,
    )

    def eager(weights: Weights, x: Array, labels: Array) -> tuple[Array, Weights]:
        value = loss(ops, weights, x, labels)
        gradients = torch.autograd.grad(value, weights)
        with torch.no_grad():
            torch._foreach_add_(weights, gradients, alpha=-RATE)
        return value.detach(), weights

    def whole(weights: Weights, x: Array, labels: Array) -> tuple[Array, Weights]:
        gradients, value = torch.func.grad_and_value(partial(loss, ops))(weights, x, labels)
        torch._foreach_add_(weights, gradients, alpha=-RATE)
        return value, weights

    torch.compiler.reset()
    torch.set_grad_enabled(backend is None)
    step = (
        torch.compile(whole, backend=backend, dynamic=False, fullgraph=True) if backend else eager
    )
    tensors = [torch.tensor(w, requires_grad=backend is None) for w in weights]
    return stepping(step, tensors, *map(torch.tensor, batch))


def stepping(step: Callable[..., tuple[Array, Weights]], weights: Weights, *batch: Array) -> Call:
    def call() -> float:
        value, weights[:] = step(weights, *batch)
        return float(value)

    return call


STEPS: dict[str, Callable[..., Call]] = {
    "kfuse": kfuse_step,
    "eager": partial(torch_step, None),
    "inductor": partial(torch_step, "inductor"),
    "xla": xla_step,
}


def bind(name: str, engine: str) -> tuple[Call, list[float]]:
    """A step, and how far each of its first few has lowered the loss."""
    loss, shapes, *batch = CASES[name]()
    draw = np.random.default_rng(1).standard_normal
    weights = [draw(s, np.float32) * (s[0] ** -0.5 if len(s) > 1 else 0.5) for s in shapes]
    call = STEPS[engine](loss, weights, *batch)
    losses = [call() for _ in range(CHECKED_STEPS + 1)]
    return call, [losses[0] - later for later in losses[1:]]
