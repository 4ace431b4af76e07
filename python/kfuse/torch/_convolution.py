"""Rules for convolutions, forward and backward."""

from collections.abc import Sequence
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
Ints = Sequence[int]


@rule("convolution", is_product=True)
def convolution(
    call: Call,
    x: T,
    weight: T,
    bias: T,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> T:
    if any(each.dtype != call.dtype for each in (x, weight, bias) if each is not None):
        raise UnsupportedError("its operands' dtypes differ")
    if is_empty(x) or is_empty(weight):
        raise UnsupportedError("a tensor is empty")
    if call.dtype in HALVES and has_own_instructions(call.dtype):
        prefer_pytorch("its own kernel has instructions for 16-bit floats")
    x, weight, bias = (cast(each, call.wide) for each in (x, weight, bias))
    if weight.ndim > x.ndim:  # It is frozen, and in panels.
        weight = kf.reshape(weight, (-1, *weight.shape[2:]))
    stride, padding, dilation = map(fixed, (stride, padding, dilation))
    if transposed:
        added = fixed(output_padding)
        return kf.conv_transpose(x, weight, bias, stride, padding, added, groups, dilation)
    return kf.conv(x, weight, bias, stride, padding, dilation, groups)


@rule("convolution_backward", is_product=True)
def convolution_backward(call: Call, grad: T, x: T, weight: T, _bias_sizes: T, *rest: T) -> T:
    def forward(x: T, weight: T) -> T:
        return convolution(call, x, weight, None, *rest[:-1])

    grad = cast(grad, call.wide)
    _, pull_back = kf.vjp(forward, x, weight)
    return *pull_back(grad), kf.sum(grad, (0, *range(2, grad.ndim)))
