"""Rules for reductions, softmaxes and norms, and their gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import kfuse as kf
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
Dims = int | Sequence[int] | None


def axes_of(x: T, dim: Dims) -> T:
    """To PyTorch no axes means all, and a tensor of no axes has an axis 0."""
    return None if x.ndim == 0 or (not isinstance(dim, int) and not dim) else dim


def _reduction(op: Callable[..., kf.Tensor], converts: bool = False) -> Callable[..., T]:
    def lower(call: Call, x: T, dim: Dims = None, keepdim: bool = False, dtype: T = None) -> T:
        converted = cast(x, call.dtype) if converts and dtype is not None else x
        return op(converted, axis=axes_of(x, dim), keepdims=keepdim)

    return lower


rule("sum sum.dim_IntList")(_reduction(kf.sum, converts=True))
rule("mean mean.dim")(_reduction(kf.mean, converts=True))
rule("prod prod.dim_int")(_reduction(kf.prod, converts=True))
rule("amax max")(_reduction(kf.max))
rule("amin min")(_reduction(kf.min))
rule("any any.dim")(_reduction(kf.any))
rule("all all.dim")(_reduction(kf.all))
rule("argmax")(_reduction(kf.argmax))
rule("argmin")(_reduction(kf.argmin))


def _with_position(*ops: Callable[..., kf.Tensor]) -> Callable[..., T]:
    def lower(call: Call, *args: T, **kwargs: T) -> T:
        return {i: _reduction(ops[i])(call, *args, **kwargs) for i in call.wanted}

    return lower


rule("max.dim")(_with_position(kf.max, kf.argmax))
rule("min.dim")(_with_position(kf.min, kf.argmin))


@rule("var.correction")
def var(_call: Call, x: T, dim: Dims = None, *, correction: T = None, keepdim: bool = False) -> T:
    if isinstance(correction, kf.Size):
        raise UnsupportedError("the correction is a size")
    return kf.var(
        x, axes_of(x, dim), correction=1 if correction is None else correction, keepdims=keepdim
    )


@rule("std.correction")
def std(call: Call, x: T, *args: T, **kwargs: T) -> T:
    return kf.sqrt(var(call, cast(x, call.wide), *args, **kwargs))


@rule("var_mean.correction")
def var_mean(
    call: Call, x: T, dim: Dims = None, *, correction: T = None, keepdim: bool = False
) -> T:
    return var(call, x, dim, correction=correction, keepdim=keepdim), kf.mean(
        x, axes_of(x, dim), keepdims=keepdim
    )


def _scan(op: Callable[..., kf.Tensor]) -> Callable[..., T]:
    def lower(call: Call, x: T, dim: int, dtype: T = None) -> T:
        return op(cast(x, call.dtype), dim) if x.ndim else x

    return lower


rule("cumsum", is_ordered=True)(_scan(kf.cumulative_sum))
rule("cumprod", is_ordered=True)(_scan(kf.cumulative_prod))


def _first_in_order(call: Call, x: T, count: T, dim: int, largest: bool, is_stable: bool) -> T:
    if 1 in call.wanted and not is_stable:
        prefer_pytorch("its own kernel may put equal elements in another order")
    if x.ndim == 0:
        raise UnsupportedError("its tensor has no axes")
    if count is None:
        indices = kf.argsort(x, dim, descending=largest)
        return kf.take_along_axis(x, indices, dim), indices
    return kf.top_k(x, fixed([count])[0], dim, largest=largest)


@rule("sort sort.stable", is_ordered=True)
def sort(call: Call, x: T, dim: int = -1, descending: bool = False, *, stable: T = None) -> T:
    return _first_in_order(call, x, None, dim, descending, bool(stable))


@rule("topk", is_ordered=True)
def topk(call: Call, x: T, k: T, dim: int = -1, largest: bool = True, sorted: bool = True) -> T:
    if not sorted:
        prefer_pytorch("its own kernel would give another order")
    return _first_in_order(call, x, k, dim, largest, False)


rule("_softmax")(lambda call, x, dim, _widen: kf.softmax(cast(x, call.dtype), dim))
rule("_log_softmax")(lambda call, x, dim, _widen: kf.log_softmax(cast(x, call.dtype), dim))


@rule("_safe_softmax")
def safe_softmax(call: Call, x: T, dim: int, dtype: T = None) -> T:
    x = cast(x, call.dtype)
    return kf.where(kf.all(x == -math.inf, dim, keepdims=True), 0, kf.softmax(x, dim))


def widened(x: T) -> T:
    return cast(x, kf.float32) if x is not None and x.dtype in HALVES else x


@rule("_softmax_backward_data")
def softmax_backward(_call: Call, grad: T, y: T, dim: int, _dtype: T) -> T:
    grad, y = widened(grad), widened(y)
    return y * (grad - kf.sum(grad * y, axes_of(y, dim), keepdims=True))


@rule("_log_softmax_backward_data")
def log_softmax_backward(_call: Call, grad: T, y: T, dim: int, _dtype: T) -> T:
    grad = widened(grad)
    return grad - kf.exp(widened(y)) * kf.sum(grad, axes_of(y, dim), keepdims=True)


def _normalized(x: T, axes: Sequence[int], eps: float) -> tuple[T, T, T]:
    """The result, the mean, and the reciprocal of the standard deviation."""
    if is_empty(x):
        raise UnsupportedError("the tensor is empty")
    mean = kf.mean(x, axes, keepdims=True)
    centred = x - mean
    scale = kf.rsqrt(kf.mean(centred * centred, axes, keepdims=True) + eps)
    return centred * scale, mean, scale


def _affine(x: T, weight: T, bias: T) -> T:
    x = x if weight is None else x * widened(weight)
    return x if bias is None else x + widened(bias)


def _by_channel(parameter: T, rank: int) -> T:
    return None if parameter is None else kf.reshape(parameter, [-1] + [1] * (rank - 2))


@rule("native_layer_norm")
def layer_norm(call: Call, x: T, shape: Sequence[T], weight: T, bias: T, eps: float) -> T:
    if call.wanted == {0} and len(shape) == 1:
        return kf.layer_norm(x, weight, bias, eps), None, None
    unit, mean, scale = _normalized(widened(x), range(-len(shape), 0), eps)
    return _affine(unit, weight, bias), mean, scale


@rule("native_layer_norm_backward")
def layer_norm_backward(
    call: Call, grad: T, x: T, shape: Sequence[T], mean: T, scale: T, weight: T, _bias: T, _mask: T
) -> T:
    grad, scale = widened(grad), widened(scale)
    inner, outer = range(-len(shape), 0), range(x.ndim - len(shape))
    unit = (widened(x) - widened(mean)) * scale
    for_x = None
    if 0 in call.wanted:
        upstream = _affine(grad, weight, None)
        along = unit * kf.mean(upstream * unit, inner, keepdims=True)
        for_x = (upstream - kf.mean(upstream, inner, keepdims=True) - along) * scale
    # It is worked out again, so that the rows' kernel need not store it for the columns'.
    unit = (widened(x) - widened(mean)) * scale if 0 in call.wanted else unit
    return (
        for_x,
        kf.sum(grad * unit, outer) if 1 in call.wanted else None,
        kf.sum(grad, outer) if 2 in call.wanted else None,
    )


@rule("_fused_rms_norm")
def rms_norm(call: Call, x: T, shape: Sequence[T], weight: T, eps: float | None) -> T:
    if is_empty(x):
        raise UnsupportedError("the tensor is empty")
    if eps is None:
        eps = torch.finfo(getattr(torch, call.wide.name)).eps
    x = widened(x)
    scale = kf.rsqrt(kf.mean(x * x, range(-len(shape), 0), keepdims=True) + eps)
    return _affine(x * scale, weight, None), scale


@rule("_fused_rms_norm_backward")
def rms_norm_backward(
    call: Call, grad: T, x: T, shape: Sequence[T], scale: T, weight: T, _mask: T
) -> T:
    grad, scale = widened(grad), widened(scale)
    for_x = for_weight = None
    if 0 in call.wanted:
        unit, upstream = widened(x) * scale, _affine(grad, weight, None)
        along = unit * kf.mean(upstream * unit, range(-len(shape), 0), keepdims=True)
        for_x = (upstream - along) * scale
    if 1 in call.wanted:
        for_weight = kf.sum(grad * (widened(x) * scale), range(x.ndim - len(shape)))
    return for_x, for_weight


@rule("native_group_norm")
def group_norm(
    call: Call, x: T, weight: T, bias: T, batch: T, _channels: T, _rest: T, groups: T, eps: float
) -> T:
    if call.order is not None:
        prefer_pytorch("in channels_last, its own kernel is quicker")
    unit, mean, scale = _normalized(kf.reshape(widened(x), (batch, groups, -1)), [-1], eps)
    result = _affine(
        kf.reshape(unit, x.shape), _by_channel(weight, x.ndim), _by_channel(bias, x.ndim)
    )
    return result, kf.squeeze(mean, -1), kf.squeeze(scale, -1)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call, x: T, weight: T, bias: T, mean: T, variance: T, _momentum: T, eps: float
) -> T:
    if call.wanted != {0}:
        raise UnsupportedError("its saved statistics are used")
    weight, bias, mean, variance = (
        _by_channel(widened(p), x.ndim) for p in (weight, bias, mean, variance)
    )
    scale = _affine(kf.rsqrt(variance + eps), weight, None)
    return _affine(widened(x) - mean, scale, bias), None, None
