"""Lazy tensor ops that are fused into compiled kernels, with the array API standard's names."""

from kfuse import _core, _names, cuda, profiling, selection
from kfuse._arrays import asarray, from_dlpack, settle
from kfuse._compile import compile as compile  # Not in __all__: it would hide Python's own.
from kfuse._core import (
    Context,
    Device,
    DType,
    Engine,
    FusionConfig,
    FusionStatsSnapshot,
    Size,
    Tensor,
    TunedKernel,
    TuningReport,
    abs,
    acos,
    acosh,
    add,
    all,
    any,
    argmax,
    argmin,
    argsort,
    asin,
    asinh,
    astype,
    atan,
    atan2,
    atanh,
    attention,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    broadcast_to,
    ceil,
    clip,
    concat,
    conj,
    conv,
    conv_transpose,
    copysign,
    cos,
    cosh,
    cumulative_prod,
    cumulative_sum,
    divide,
    equal,
    erf,
    eval,
    exp,
    expand_dims,
    expm1,
    flip,
    floor,
    floor_divide,
    gelu,
    greater,
    greater_equal,
    hypot,
    imag,
    index_add,
    index_put,
    isfinite,
    isinf,
    isnan,
    layer_norm,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    log_softmax,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    make_complex,
    matmul,
    matrix_transpose,
    max,
    maximum,
    mean,
    min,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    pad,
    permute_dims,
    pow,
    prod,
    random_normal,
    random_uniform,
    real,
    reciprocal,
    relu,
    remainder,
    repeat,
    reshape,
    rms_norm,
    roll,
    round,
    rsqrt,
    scatter,
    scatter_add,
    sigmoid,
    sign,
    signbit,
    silu,
    sin,
    sinh,
    slice_update,
    sliding_window,
    softmax,
    softplus,
    sort,
    sqrt,
    square,
    squeeze,
    stack,
    subtract,
    sum,
    take,
    take_along_axis,
    tan,
    tanh,
    tile,
    top_k,
    trunc,
    var,
    where,
)
from kfuse._engine import (
    config,
    configure,
    default_engine,
    eval_into,
    explain,
    explain_into,
    reset_stats,
    stats,
    synchronize,
    trim,
    tune,
)
from kfuse._error import Error
from kfuse._external import call
from kfuse._grad import grad, stop_gradient, value_and_grad, vjp
from kfuse._plan import Plan
from kfuse._program import Program
from kfuse._sources import arange, full, ones, zeros
from kfuse.profiling import label, monitor, profile
from kfuse.selection import SelectionConfig

__version__ = _core.version
_names.publish()

bool = DType.bool
uint8 = DType.uint8
int32 = DType.int32
int64 = DType.int64
float16 = DType.float16
bfloat16 = DType.bfloat16
float32 = DType.float32
float64 = DType.float64
int8 = DType.int8
int16 = DType.int16
uint16 = DType.uint16
uint32 = DType.uint32
uint64 = DType.uint64
complex64 = DType.complex64
complex128 = DType.complex128

# fmt: off
__all__ = [
    "Context", "DType", "Device", "Engine", "Error", "FusionConfig", "FusionStatsSnapshot", "Plan",
    "Program", "SelectionConfig", "Size", "Tensor", "TunedKernel", "TuningReport", "abs", "acos",
    "acosh", "add", "all", "any", "arange", "argmax", "argmin", "argsort", "asarray", "asin",
    "asinh", "astype", "atan", "atan2", "atanh", "attention", "bfloat16", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "bool", "broadcast_to", "call", "ceil", "clip", "complex64", "complex128", "concat", "config",
    "configure", "conj", "conv", "conv_transpose", "copysign", "cos", "cosh", "cuda", "cumulative_prod", "cumulative_sum",
    "default_engine", "divide", "equal", "erf", "eval", "eval_into", "exp", "expand_dims",
    "explain", "explain_into", "expm1", "flip", "float16", "float32", "float64", "floor",
    "floor_divide", "from_dlpack", "full", "gelu", "grad", "greater", "greater_equal", "hypot",
    "imag", "index_add", "index_put", "int8", "int16", "int32", "int64", "isfinite", "isinf",
    "isnan", "label", "layer_norm", "less", "less_equal", "log", "log1p", "log2", "log10",
    "log_softmax", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "make_complex", "matmul", "matrix_transpose", "max", "maximum", "mean", "min", "minimum",
    "monitor", "multiply", "negative", "nextafter", "not_equal", "ones", "pad", "permute_dims",
    "pow", "prod", "profile", "profiling", "random_normal", "random_uniform", "real", "reciprocal",
    "relu", "remainder", "repeat", "reset_stats", "reshape", "rms_norm", "roll", "round", "rsqrt",
    "scatter", "scatter_add", "selection", "settle", "sigmoid", "sign", "signbit", "silu", "sin",
    "sinh", "slice_update", "sliding_window", "softmax", "softplus", "sort", "sqrt", "square",
    "squeeze", "stack", "stats", "stop_gradient", "subtract", "sum", "synchronize", "take",
    "take_along_axis", "tan", "tanh", "tile", "top_k", "trim", "trunc", "tune", "uint8", "uint16",
    "uint32", "uint64", "value_and_grad", "var", "vjp", "where", "zeros",
]
# fmt: on
