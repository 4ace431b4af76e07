"""Rules for elementwise ops and their gradients."""

import functools
import math
import platform
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.inductor_prims  # Its fma is in Dynamo's traces of optimizers.

import kfuse as kf
from kfuse._arrays import to_dtype
from kfuse.torch._rules import HALVES, Call, UnsupportedError, cast, is_float, prefer_pytorch, rule

T = Any  # A tensor, or in places a number or a Size.

THROUGH_INT32 = (kf.int8, kf.int16, kf.uint16, kf.int32)


def direct(names: str, op: Callable[..., kf.Tensor]) -> None:
    """One op of kfuse's, on operands of the result's dtype."""

    def lower(call: Call, *args: T, **kwargs: T) -> kf.Tensor:
        # A Size would be rounded to 16 bits first.
        dtype = call.wide if any(isinstance(x, kf.Size) for x in args) else call.dtype
        return op(*(cast(x, dtype) for x in args), **kwargs)

    rule(names)(lower)


def composite(names: str) -> Callable[[Callable[..., T]], None]:
    """Several ops, on operands that are widened so that only the result is rounded."""

    def register(formula: Callable[..., T]) -> None:
        rule(names)(
            lambda call, *args, **kwargs: formula(*(cast(x, call.wide) for x in args), **kwargs)
        )

    return register


def _common_dtype(a: T, b: T) -> kf.DType:
    def like(x: T) -> T:
        if not isinstance(x, kf.Tensor):
            return x.example if isinstance(x, kf.Size) else x
        return torch.empty([1] * x.ndim, dtype=getattr(torch, x.dtype.name), device="meta")

    return to_dtype(torch.result_type(like(a), like(b)))


def predicate(names: str, op: Callable[..., kf.Tensor]) -> None:
    """PyTorch converts both operands first, so to a uint8 -1 is 255. kfuse compares exactly."""

    def lower(call: Call, a: T, b: T) -> kf.Tensor:
        dtype = _common_dtype(a, b)
        if "int" in dtype.name and dtype != kf.int64 and not isinstance(b, kf.Tensor):
            b = kf.full((), b, dtype=kf.int64, engine=call.engine)
        return op(cast(a, dtype), cast(b, dtype))

    rule(names)(lower)


def _scaling_dtype(call: Call, a: T, b: T) -> kf.DType:
    """PyTorch does not round a lone factor or divisor to 16 bits, so a loss scale can be 65536."""
    is_wider = isinstance(b, kf.Tensor) and b.ndim == 0 and b.dtype != call.dtype
    return call.wide if is_wider or kf.Size in (type(a), type(b)) else call.dtype


def scaling(names: str, op: Callable[..., kf.Tensor]) -> None:
    rule(names)(lambda call, a, b: op(*(cast(x, _scaling_dtype(call, a, b)) for x in (a, b))))


def _shift(op: Callable[..., kf.Tensor], call: Call, x: T, count: T) -> kf.Tensor:
    fits = isinstance(count, kf.Tensor) or (isinstance(count, int) and 0 <= count < 128)
    if call.dtype == kf.bool or not fits:
        raise UnsupportedError("it shifts bools, or by a number that may not fit")
    return op(cast(x, call.dtype), cast(count, call.dtype))


NAMESAKES = """
    abs reciprocal floor ceil trunc round exp expm1 log log1p sqrt rsqrt sin cos tanh erf
    sigmoid silu relu gelu minimum maximum
"""
for _name in NAMESAKES.split():
    direct(_name, getattr(kf, _name))
for _name in ("logical_and", "logical_or", "logical_xor"):
    predicate(_name, getattr(kf, _name))
rule("logical_not")(lambda _call, x: kf.logical_not(x))
rule("isnan")(lambda _call, x: kf.isnan(x))
rule("isinf")(lambda _call, x: kf.isinf(x))
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    direct(f"{_name}.Tensor {_name}.Scalar", getattr(kf, _name))
for _name, _short in (("bitwise_left_shift", "__lshift__"), ("bitwise_right_shift", "__rshift__")):
    rule(f"{_name}.Tensor {_name}.Tensor_Scalar {_short}.Tensor {_short}.Scalar")(
        functools.partial(_shift, getattr(kf, _name))
    )
for _name, _op in {
    "eq": kf.equal,
    "ne": kf.not_equal,
    "lt": kf.less,
    "le": kf.less_equal,
    "gt": kf.greater,
    "ge": kf.greater_equal,
}.items():
    predicate(f"{_name}.Tensor {_name}.Scalar", _op)
direct("neg", kf.negative)
direct("bitwise_not", kf.bitwise_invert)
scaling("mul.Tensor mul.Scalar", kf.multiply)
scaling("div.Tensor div.Scalar", kf.divide)
direct("clamp clamp.Tensor", lambda x, min=None, max=None: kf.clip(x, min, max))
direct("clamp_min clamp_min.Tensor", kf.maximum)
direct("clamp_max clamp_max.Tensor", kf.minimum)
direct("pow.Tensor_Tensor pow.Scalar", kf.pow)


def _rounded(call: Call, x: T) -> T:
    """On the CPU, some of PyTorch's kernels first round a number to the result's 16 bits."""
    if not call.is_on_cpu or call.dtype not in HALVES or isinstance(x, kf.Tensor):
        return x
    return kf.astype(kf.full((), x, dtype=kf.float32, engine=call.engine), call.dtype)


def _scaled_sum(op: Callable[..., kf.Tensor]) -> Callable[..., kf.Tensor]:
    def lower(call: Call, a: T, b: T, alpha: T = 1) -> kf.Tensor:
        plain = not any(isinstance(x, kf.Size) for x in (a, b, alpha)) and alpha == 1
        a, b = _rounded(call, a), _rounded(call, b)
        a, b = (cast(x, call.dtype if plain else call.wide) for x in (a, b))
        if plain:
            return op(a, b)
        if {type(b), type(alpha)} == {float, kf.Size}:
            raise UnsupportedError("it scales a size by a float")
        return op(a, b * cast(_rounded(call, alpha), call.wide))

    return lower


rule("add.Tensor add.Scalar")(_scaled_sum(kf.add))
rule("sub.Tensor sub.Scalar")(_scaled_sum(kf.subtract))
rule("rsub.Tensor rsub.Scalar")(
    lambda call, a, b, alpha=1: _scaled_sum(kf.subtract)(call, b, a, alpha)
)


def _divisor(dtype: kf.DType, b: T) -> T:
    if not is_float(dtype) and (not isinstance(b, int) or b == 0):
        prefer_pytorch("PyTorch raises on an integer divisor of 0")
    return cast(b, dtype)


@rule("floor_divide")
def floor_divide(call: Call, a: T, b: T) -> T:
    dtype = _scaling_dtype(call, a, b) if isinstance(b, kf.Tensor) else call.wide
    return kf.floor_divide(cast(a, dtype), _divisor(dtype, b))


@rule("remainder.Tensor remainder.Scalar")
def remainder(call: Call, a: T, b: T) -> T:
    return kf.remainder(cast(a, call.dtype), _divisor(call.dtype, b))


@rule("pow.Tensor_Scalar")
def power(call: Call, x: T, exponent: T) -> T:
    # PyTorch's own special cases, which differ from pow at -0.0 and -inf.
    special = {0.5: kf.sqrt, -0.5: kf.rsqrt, -1: kf.reciprocal}
    if not isinstance(exponent, kf.Size) and exponent in special and is_float(call.dtype):
        return special[exponent](cast(x, call.dtype))
    is_exact = isinstance(exponent, int) and abs(exponent) <= 256
    return kf.pow(cast(x, call.dtype), exponent if is_exact else _rounded(call, exponent))


@rule("where.self")
def where(call: Call, condition: T, a: T, b: T) -> T:
    return kf.where(condition, cast(a, call.dtype), cast(b, call.dtype))


@rule("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(call: Call, x: T, mask: T, value: T) -> T:
    if isinstance(value, float) and not is_float(call.dtype):
        value = bool(value) if call.dtype == kf.bool else int(value)
    return kf.where(mask, cast(value, call.dtype), x)


@rule("_to_copy clone lift_fresh_copy prims::convert_element_type")
def convert(call: Call, x: T, *_dtype: T, **options: T) -> T:
    if options.get("pin_memory"):
        raise UnsupportedError("it pins memory")
    if not is_float(x.dtype) or "int" not in call.dtype.name or call.dtype == kf.uint64:
        return kf.astype(x, call.dtype)
    # PyTorch goes through one of these, and then wraps.
    bits, through = (32, kf.int32) if call.dtype in THROUGH_INT32 else (64, kf.int64)
    whole = kf.astype(x, through)
    if not call.is_on_cpu or platform.machine() != "x86_64":
        return whole
    # There, NaN and what is too large give the least integer, which is no valid index.
    wide = cast(x, kf.float32) if x.dtype in HALVES else x
    return kf.where(wide < 2.0 ** (bits - 1), whole, -(2 ** (bits - 1)))


@rule("copy")
def copy(call: Call, x: T, source: T, non_blocking: bool = False) -> T:
    return kf.broadcast_to(convert(call, source), x.shape)


composite("sign sgn")(
    lambda x: kf.where(kf.isnan(x), 0, kf.sign(x)) if is_float(x.dtype) else kf.sign(x)
)
composite("log2")(lambda x: kf.log(x) * math.log2(math.e))
composite("log10")(lambda x: kf.log(x) * math.log10(math.e))
composite("addcmul")(lambda x, a, b, value=1: x + a * value * b)
composite("prims::fma")(lambda a, b, c: a * b + c)
composite("addcdiv")(lambda x, a, b, value=1: x + a * value / b)


@composite("softplus")
def softplus(x: T, beta: T = 1, threshold: T = 20) -> T:
    return kf.where(x * beta > threshold, x, kf.softplus(x * beta) / beta)


@composite("lerp.Scalar lerp.Tensor")
def lerp(a: T, b: T, weight: T) -> T:
    # From the nearer end, so that a weight of 1 gives b exactly.
    if isinstance(weight, kf.Size):
        raise UnsupportedError("the weight is a size")
    if not isinstance(weight, kf.Tensor):
        return a + (b - a) * weight if abs(weight) < 0.5 else b - (b - a) * (1 - weight)
    return kf.where(abs(weight) < 0.5, a + (b - a) * weight, b - (b - a) * (1 - weight))


@composite("silu_backward")
def silu_backward(grad: T, x: T) -> T:
    gate = kf.sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


@composite("gelu_backward")
def gelu_backward(grad: T, x: T, approximate: str = "none") -> T:
    if approximate == "none":
        below = kf.erf(x * math.sqrt(0.5)) * 0.5 + 0.5
        return grad * (below + x * kf.exp(x * x * -0.5) * (2 * math.pi) ** -0.5)
    # The op is x * sigmoid(u), for a cubic u.
    scale, square = 2 * math.sqrt(2 / math.pi), x * x
    gate = kf.sigmoid(x * (square * (scale * 0.044715) + scale))
    return grad * gate * (1 + x * (1 - gate) * (square * (3 * scale * 0.044715) + scale))
