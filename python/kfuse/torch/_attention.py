"""Rules for scaled dot-product attention on the CPU."""

import math
from typing import Any

import kfuse as kf
from kfuse.torch._products import has_own_instructions
from kfuse.torch._rules import (
    HALVES,
    Call,
    UnsupportedError,
    cast,
    fixed,
    is_empty,
    prefer_pytorch,
    rule,
)

T = Any

# For training a thread holds all the scores of one head of keys, and skips none that are masked.
# Both were measured against PyTorch's kernel on an AMD EPYC (Zen 3).
MOST_TRAINED_SCORES = 1 << 19
LEAST_BACKWARD_LENGTH = 64


def _check(call: Call, q: T, k: T, v: T, dropout_p: float) -> None:
    if dropout_p != 0:
        raise UnsupportedError("it has dropout")
    if not q.dtype == k.dtype == v.dtype or any(map(is_empty, (q, k, v))):
        raise UnsupportedError("its operands are empty, or their dtypes differ")
    if call.dtype in HALVES and has_own_instructions(call.dtype):
        prefer_pytorch("its own kernel has instructions for 16-bit floats")


def _later_keys(call: Call, q: T, k: T) -> T:
    """PyTorch lines the first query up with the first key."""

    def positions(x: T) -> T:
        return kf.arange(x.shape[-2], dtype=kf.int32, engine=call.engine)

    return positions(k) > positions(q)[:, None]


def _seen(q: T, is_causal: bool, k: T, v: T, mask: T) -> tuple[T, T, T]:
    """Without the keys after the last query: in a cache they may hold anything."""
    if not is_causal:
        return k, v, mask
    seen = slice(q.shape[-2])
    return k[..., seen, :], v[..., seen, :], None if mask is None else mask[..., seen]


class _Heads:
    """Works on axes [batch, heads of keys, heads of queries for each, positions, width]."""

    def __init__(self, call: Call, queries: list[T], keys: list[T], scale: float | None) -> None:
        self.call = call
        heads, length, width = fixed(queries[1:])
        self.key_heads, key_length = fixed(keys[1:3])
        self.scale = width**-0.5 if scale is None else scale
        if heads // self.key_heads * length * key_length > MOST_TRAINED_SCORES:
            prefer_pytorch("its own kernel is quicker at training on long sequences")

    def split(self, x: T) -> T:
        batch, heads, *rest = x.shape
        outer = self.key_heads if heads.example > 1 else 1
        return kf.reshape(x, [batch, outer, heads // outer, *rest])

    def wide(self, x: T) -> T:
        return self.split(cast(x, self.call.wide))

    def scores(self, q: T, k: T, is_causal: bool, mask: T) -> T:
        scores = self.wide(q) @ self.wide(k).mT * self.scale
        if mask is not None:
            scores = scores + self.wide(mask[(None,) * (4 - mask.ndim)])
        return kf.where(_later_keys(self.call, q, k), -math.inf, scores) if is_causal else scores


def _result(call: Call, q: T, k: T, v: T, mask: T, is_causal: bool, scale: float | None) -> T:
    asked, held = (shape[-2] for shape in call.traced_shapes[:2])
    was_cut = isinstance(asked, int) and isinstance(held, int) and asked < held
    if is_causal and not (asked == held or was_cut):
        is_causal, later = False, _later_keys(call, q, k)
        hidden = False if mask is None or mask.dtype == kf.bool else -math.inf
        mask = ~later if mask is None else kf.where(later, hidden, mask)
    return kf.attention(q, k, v, mask=mask, causal=is_causal, scale=scale)


@rule("scaled_dot_product_attention", is_product=True, is_for_export=True)
def exported_attention(
    call: Call,
    q: T,
    k: T,
    v: T,
    attn_mask: T = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> T:
    _check(call, q, k, v, dropout_p)
    if call.traced_shapes[0][-2] != call.traced_shapes[1][-2]:
        k, v, attn_mask = _seen(q, is_causal, k, v, attn_mask)
    return _result(call, q, k, v, attn_mask, is_causal, scale)


@rule("_scaled_dot_product_flash_attention_for_cpu", is_product=True)
def attention(
    call: Call,
    q: T,
    k: T,
    v: T,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: T = None,
    scale: float | None = None,
) -> T:
    _check(call, q, k, v, dropout_p)
    queries, keys, _ = call.traced_shapes
    if queries[-2] != keys[-2]:
        k, v, attn_mask = _seen(q, is_causal, k, v, attn_mask)
    if 1 not in call.wanted:
        return _result(call, q, k, v, attn_mask, is_causal, scale), None
    # The backward pass needs each row's logsumexp, which is 0 for one that is all masked.
    heads = _Heads(call, queries, keys, scale)
    scores = heads.scores(q, k, is_causal, attn_mask)
    top = kf.max(scores, -1, keepdims=True)
    top = kf.where(top == -math.inf, 0.0, top)
    weights = kf.exp(scores - top)
    total = kf.sum(weights, -1, keepdims=True)
    total = kf.where(total == 0, 1.0, total)
    mixed = weights @ heads.wide(v) / total
    rows = q.shape[:-1]
    return kf.reshape(mixed, [*rows, v.shape[-1]]), kf.reshape(top + kf.log(total), rows)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward", is_product=True)
def attention_backward(
    call: Call,
    gradient: T,
    q: T,
    k: T,
    v: T,
    result: T,
    logsumexp: T,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: T = None,
    scale: float | None = None,
) -> T:
    _check(call, q, k, v, dropout_p)
    heads = _Heads(call, call.traced_shapes[1], call.traced_shapes[2], scale)
    if min(q.shape[-2].example, k.shape[-2].example) < LEAST_BACKWARD_LENGTH:
        prefer_pytorch("its own kernel is quicker on short sequences")
    shapes = k.shape, v.shape
    has_tail = is_causal and call.traced_shapes[1][-2] != call.traced_shapes[2][-2]
    k, v, attn_mask = _seen(q, has_tail, k, v, attn_mask)
    gradient = heads.wide(gradient)
    mean = kf.sum(gradient * heads.wide(result), -1, keepdims=True)
    weights = kf.exp(heads.scores(q, k, is_causal, attn_mask) - heads.split(logsumexp[..., None]))
    of_scores = weights * (gradient @ heads.wide(v).mT - mean) * heads.scale

    def over_queries(a: T, b: T, shape: T) -> T:
        """a.mT @ b, summed over the heads that share their keys too."""
        a, b = (kf.reshape(x, [*x.shape[:2], -1, x.shape[-1]]) for x in (a, b))
        if not has_tail:
            return a.mT @ b
        zeros = kf.zeros(shape, dtype=call.wide, engine=call.engine)
        return kf.slice_update(zeros, (..., slice(k.shape[-2]), slice(None)), a.mT @ b)

    return (
        kf.reshape(of_scores @ heads.wide(k), q.shape),
        over_queries(of_scores, heads.wide(q), shapes[0]),
        over_queries(weights, gradient, shapes[1]),
    )
