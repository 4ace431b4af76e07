"""PyTorch's own OpInfo samples, through the back end, for every ATen op that it lowers.

Each sample runs eagerly, forward and backward. Every call that it makes of such an op is then
traced, compiled, run, and compared with the eager result, strides included. Once an op has been
reached, one call in eight is, and each sample takes one of the FORMS rather than all, unless
KFUSE_TEST_EXHAUSTIVE is set.
"""

import contextlib
import os
import warnings

import pytest
from conftest import EXHAUSTIVE, TORCH_DEVICE, need

torch = need("torch")

from torch._decomp import decompositions  # noqa: E402
from torch._dispatch.python import enable_python_dispatcher  # noqa: E402
from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.fx.experimental.symbolic_shapes import ShapeEnv  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import kfuse.torch  # noqa: E402
from kfuse.torch._decompose import decompositions as decomposed_ops  # noqa: E402
from kfuse.torch._layouts import following_kernels  # noqa: E402
from kfuse.torch._partition import fuse  # noqa: E402
from kfuse.torch._resampling import whole_upsampling  # noqa: E402
from kfuse.torch._rules import RULES  # noqa: E402

aten = torch.ops.aten

# Only CUDA has a kernel for it, so on the CPU PyTorch's own decomposition is the judge.
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("_fused_rms_norm_backward", decompositions._fused_rms_norm_backward, "CPU")

# OpInfos that reach a lowered op under another name.
THROUGH = """
    __getitem__ __rpow__ __rsub__ bfloat16 byte int bool double contiguous fill reshape
    log_softmax softmax nn.functional.embedding nn.functional.layer_norm
    nn.functional.group_norm nn.functional.rms_norm nn.functional.batch_norm nn.functional.pad
    torch.ops.aten._safe_softmax.default clamp_min clamp_max chunk split_with_sizes
    native_dropout_backward index_put nn.functional.max_pool2d nn.functional.max_pool3d
    nn.functional.adaptive_avg_pool2d nn.functional.adaptive_avg_pool3d nn.functional.nll_loss
    nn.functional.logsigmoid nn.functional.prelu linalg.vector_norm
    nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d nn.functional.conv_transpose1d
    nn.functional.conv_transpose2d nn.functional.conv_transpose3d nn.functional.interpolate
"""

DTYPES = [torch.float32, torch.int64]
if "KFUSE_TEST_ALL_DTYPES" in os.environ:
    DTYPES += [torch.bfloat16, torch.float16, torch.float64, torch.int32, torch.uint8, torch.bool]
NARROW = [torch.bfloat16, torch.float16, torch.int8, torch.int16, torch.uint8]
# The OpInfos that accumulate or index, which always run on the NARROW dtypes too.
ACCUMULATING = """
    __getitem__ addmm baddbmm bmm cumprod cumsum gather index_add index_copy index_fill index_put
    index_select logsumexp mean mm nansum nn.functional.avg_pool2d nn.functional.embedding
    nn.functional.nll_loss prod scatter scatter_add sum take take_along_dim trace var
"""

LOWERED = {op for op in [*RULES, *decomposed_ops()] if op.namespace != "kfuse"}
LOWERED -= {op for op, rule in RULES.items() if rule.is_for_export}
NAMES = {op.overloadpacket.__name__ for op in LOWERED}
INFOS = [
    info for info in op_db if info.name.split(".")[-1] in NAMES or info.name in THROUGH.split()
]
CASES = [
    pytest.param(info, dtype, id=f"{info.formatted_name}-{dtype}")
    for info in INFOS
    for dtype in dict.fromkeys(DTYPES + NARROW * (info.name in ACCUMULATING.split()))
]
FORMS = ["plain", "channels_last", "transposed", "autocast"]
# They stay with PyTorch, whose trace of them or of their gradients is wrong for some form.
MISTRACED = """
    copysign xlogy special.xlog1py nn.functional.batch_norm nn.functional.pad nn.functional.glu
    nn.functional.channel_shuffle nn.functional.nll_loss nn.functional.huber_loss
"""
ONLY_THE_FIRST_RESULT = {
    *(aten._native_batch_norm_legit_no_training.default, aten.sort.default, aten.topk.default)
}
checked = set()
covered = set()
sampled = set()


def with_many_duplicates(op, x=None, *rest):
    """The arguments with each index 600 times, which is more than 8 bits of a sum can count."""

    def many(tensor, axis):
        return tensor.repeat_interleave(600, axis)

    if op in (aten.index_add.default, aten.scatter_add.default) and x.ndim:
        axis, index, source, *others = rest
        if index.ndim and source.ndim:
            along = 0 if op is aten.index_add.default else axis
            return x, axis, many(index, along), many(source, axis), *others
    if op in (aten.index_put.default, aten._unsafe_index_put.default) and rest[2:] == (True,):
        (index, *others), values, _ = rest
        if not others and index.dtype != torch.bool and index.ndim:
            return x, [many(index, 0)], many(values.expand_as(x[index]), 0), True
    if op is aten.embedding_dense_backward.default and rest[0].ndim:
        return many(x, 0), many(rest[0], 0), *rest[1:]
    return None


def namesakes_of(op, args, kwargs):
    """The call, and the same sample for the overloads and namesakes that no OpInfo calls."""
    if "flash_attention" in op.name() and any(x.stride(-1) != 1 for x in args[:3]):
        return  # Its kernel takes each row to be contiguous, and its callers see to that.
    yield op, args, kwargs
    if crowded := with_many_duplicates(op, *args):
        yield op, crowded, kwargs
    packet = op.overloadpacket
    if op in (aten.clamp.Tensor, aten.clamp_min.Tensor, aten.clamp_max.Tensor):
        has_overload = args[0].dtype != torch.bool  # Eager mode cannot clamp bools to a number.
        if has_overload and all(bound is None or bound.numel() for bound in args[1:]):
            yield (
                packet.default,
                (args[0], *(x if x is None else first_of(x) for x in args[1:])),
                {},
            )
    elif op is aten.pow.Tensor_Tensor and args[0].numel():
        yield packet.Scalar, (first_of(args[0]), args[1]), {}
    elif op._overloadname == "Tensor" and getattr(packet, "Scalar", None) in RULES:
        if (
            isinstance(args[-1], torch.Tensor)
            and len(args) == 2
            and args[1].numel()
            and first_of(args[1])
        ):
            yield packet.Scalar, (args[0], first_of(args[1])), kwargs
    elif op is aten.split_with_sizes.default:
        yield aten.unsafe_split_with_sizes.default, args, kwargs
    elif op is aten.view.default:
        yield aten._unsafe_view.default, args, {}
    elif op is aten.clone.default:
        yield aten.alias.default, args, {}
        yield aten.lift_fresh_copy.default, args, {}
    elif op is aten._to_copy.default and "dtype" in kwargs:
        yield torch.ops.prims.convert_element_type.default, (args[0], kwargs["dtype"]), {}
        yield aten.copy.default, (torch.empty_like(args[0], dtype=kwargs["dtype"]), args[0]), {}
    elif op is aten.native_layer_norm.default and args[0].numel():
        for eps in (args[4], None):
            yield aten._fused_rms_norm.default, (*args[:3], eps), {}
    elif op is aten.native_layer_norm_backward.default and args[0].numel():
        yield aten._fused_rms_norm_backward.default, (*args[:3], *args[4:6], args[7][:2]), {}
    elif op is aten.native_batch_norm.default and not args[5]:
        yield aten._native_batch_norm_legit_no_training.default, (*args[:5], *args[6:]), {}
    elif op is aten.native_batch_norm.default and args[3] is None:
        yield aten._native_batch_norm_legit.no_stats, (*args[:3], *args[5:]), {}
    elif op is aten.index_put.default:
        yield aten._unsafe_index_put.default, args, {}
    elif op is aten._scaled_dot_product_flash_attention_for_cpu_backward.default:
        # The samples' sequences are so short that they stay with PyTorch.
        long = [torch.randn(*x.shape[:2], 70, x.shape[3], dtype=x.dtype) for x in args[:4]]
        saved = aten._scaled_dot_product_flash_attention_for_cpu(*long[1:], *args[6:])
        yield op, (*long, *saved, *args[6:]), {}


def first_of(x):
    return x.flatten()[0].item()


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.calls.append((op, args, kwargs or {}))
        return result


def in_form(x, form):
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return x
    changed = x.detach()
    if form == "channels_last" and x.ndim > 2:
        changed = changed.movedim(1, -1).contiguous().movedim(-1, 1)
    if form == "transposed" and x.ndim > 1:
        changed = changed.mT.contiguous().mT
    if form == "autocast" and x.dtype == torch.float32:
        changed = changed.bfloat16()
    return changed.requires_grad_(x.requires_grad)


def run_eagerly(info, sample, form):
    """The ATen calls that it makes. Under autocast the input has 16 bits, and parameters 32."""
    others = "plain" if form == "autocast" else form
    x = pytree.tree_map(lambda x: in_form(x, form), sample.input)
    args, kwargs = pytree.tree_map(lambda x: in_form(x, others), (sample.args, sample.kwargs))
    refusals = () if form == "plain" else (RuntimeError,)
    with Calls() as recorder, contextlib.suppress(*refusals):
        with torch.autocast(TORCH_DEVICE, torch.bfloat16, enabled=form == "autocast"):
            results = pytree.tree_leaves(info(x, *args, **kwargs))
        roots = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
        with contextlib.suppress(NotImplementedError, RuntimeError):  # Some ops have no gradient.
            torch.autograd.backward(roots, [torch.randn_like(x) for x in roots])
    return recorder.calls


def signature(x):
    return (x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else repr(x)


def strides_of(x):
    return [step for n, step in zip(x.shape, x.stride(), strict=True) if n > 1 and x.numel()]


def check_call(op, args, kwargs):
    leaves, spec = pytree.tree_flatten((args, kwargs))
    tensors = [x.detach() for x in leaves if isinstance(x, torch.Tensor)]
    if any(x.layout != torch.strided for x in tensors):
        return
    key = (op, repr(spec), *map(signature, leaves))
    if key in checked:
        return
    checked.add(key)
    kind = op, *(x.dtype for x in tensors[:1]), any(600 in x.shape for x in tensors)
    if not EXHAUSTIVE and kind in sampled and op in covered and len(checked) % 8 != 0:
        return
    sampled.add(kind)

    def function(*given):
        # A view is lowered only between two ops that are.
        around = torch.clone if op in RULES and RULES[op].is_view else lambda x: x
        supply = iter(given)
        rebuilt = [around(next(supply)) if isinstance(x, torch.Tensor) else x for x in leaves]
        call_args, call_kwargs = pytree.tree_unflatten(rebuilt, spec)
        results = pytree.tree_leaves(op(*call_args, **call_kwargs))
        count = 1 if op in ONLY_THE_FIRST_RESULT else None
        return [around(x) for x in results[:count] if x is not None]

    if op in (aten.view.default, aten._unsafe_view.default):
        tensors = [x.contiguous() for x in tensors]
    kfuse.torch.reset_report()
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    with following_kernels(mode), whole_upsampling([]):
        module, _ = fuse(make_fx(function, tracing_mode="fake")(*map(mode.from_tensor, tensors)))
    if any(node.target is op for node in module.graph.nodes):
        return
    covered.add(op)
    for i, (ours, theirs) in enumerate(zip(module(*tensors), function(*tensors), strict=True)):
        assert strides_of(ours) == strides_of(theirs), key
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        except AssertionError as error:
            # Where eager mode's own rounding is the larger, float64 is the judge.
            wide = function(*(x.double() if x.is_floating_point() else x for x in tensors))[i]
            message = f"{op} of {[signature(x) for x in leaves]}: {error}"
            # A convolution's sums cancel, so its stated error is a share of the largest result.
            unit = 2 ** wide.abs().max().log2().floor().item() if "convolution" in op.name() else 1
            found, exact = (x if unit == 1 else x / unit for x in (ours, wide.to(theirs.dtype)))
            torch.testing.assert_close(found, exact, equal_nan=True, msg=message)


@pytest.mark.parametrize(("info", "dtype"), CASES)
def test_samples(info, dtype):
    if not info.supports_dtype(dtype, TORCH_DEVICE):
        return
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        has_gradient = dtype.is_floating_point and info.supports_autograd
        for i, sample in enumerate(info.sample_inputs(TORCH_DEVICE, dtype, has_gradient)):
            for form in FORMS if EXHAUSTIVE else [FORMS[i % len(FORMS)]]:
                calls = run_eagerly(info, sample, form)
                with torch.no_grad():
                    for call in [each for made in calls for each in namesakes_of(*made)]:
                        if call[0] in LOWERED:
                            check_call(*call)


@pytest.mark.parametrize(
    "info", [x for x in op_db if x.name in MISTRACED.split()], ids=lambda x: x.formatted_name
)
def test_what_stays_with_pytorch_is_traced_as_it_runs(info):
    def layouts(results):
        tensors = [x for x in pytree.tree_leaves(results) if isinstance(x, torch.Tensor)]
        return [(x.dtype, strides_of(x)) for x in tensors]

    samples = info.sample_inputs(TORCH_DEVICE, torch.float32, requires_grad=True)
    widest = sorted(samples, key=lambda sample: -len(strides_of(sample.input)))[:3]
    for op, args, kwargs in [c for s in widest for f in FORMS for c in run_eagerly(info, s, f)]:
        if op is aten._local_scalar_dense.default or op._schema.is_mutable:
            continue
        mode = FakeTensorMode()
        real = pytree.tree_map_only(torch.Tensor, torch.detach, (args, kwargs))
        fake = pytree.tree_map_only(torch.Tensor, mode.from_tensor, real)
        with mode, enable_python_dispatcher(), following_kernels(mode):
            traced = op(*fake[0], **fake[1])
        assert layouts(traced) == layouts(op(*real[0], **real[1])), op


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype", "values", "number"),
    [
        (torch.mul, torch.float16, [0.01, -0.5], 65536.0),
        (torch.div, torch.float16, [1000, -2048], 65536.0),
        (torch.div, torch.float16, [1e-6, 0], 1e-9),
        (torch.floor_divide, torch.float16, [1000, 2048], 2049),
        (torch.gt, torch.uint8, [0, 255], -1),
        (torch.eq, torch.uint8, [44, 255], 300),
        (torch.lt, torch.int32, [4, 6], 2**32 + 5),
    ],
)
def test_a_number_that_the_dtype_cannot_hold(op, dtype, values, number, as_tensor):
    x, lone = torch.tensor(values, dtype=dtype), torch.tensor(number)

    def function(x, lone):
        return op(x, lone if as_tensor else number)

    kfuse.torch.reset_report()
    module, _ = fuse(make_fx(function, tracing_mode="fake")(x, lone))
    assert not kfuse.torch.report().left
    torch.testing.assert_close(module(x, lone), function(x, lone), rtol=0, atol=0)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_upsampling_by_whole_factors(rank):
    x = torch.randn(2, 3, 4, 5, 2, device=TORCH_DEVICE).flatten(0, 3 - rank).requires_grad_()
    with Calls() as recorder:
        y = torch.nn.functional.interpolate(x, scale_factor=(3, 1, 2)[:rank])
        y.backward(torch.randn_like(y))
    with torch.no_grad():
        for call in recorder.calls:
            if "upsample" in str(call[0]):
                check_call(*call)


def test_a_fused_multiply_and_add():
    check_call(torch.ops.prims.fma.default, tuple(torch.randn(3, 5, device=TORCH_DEVICE)), {})


def test_products_of_integers():
    a, b = torch.randint(-128, 128, (2, 24, 32), dtype=torch.int8, device=TORCH_DEVICE)
    x = torch.randn(3, 32, device=TORCH_DEVICE)
    check_call(aten._int_mm.default, (a, b.T), {})
    check_call(aten._weight_int8pack_mm.default, (x, b, x[0, :24] / 128), {})
    packed = aten._convert_weight_to_int4pack_for_cpu(b[:16].int().cpu() & 15, 1).to(TORCH_DEVICE)
    if x.is_cpu:
        check_call(
            aten._weight_int4pack_mm_for_cpu.default, (x, packed, 32, torch.rand(1, 16, 2) / 16), {}
        )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64])
def test_shifts_by_any_count(dtype):
    x = torch.arange(-100, 100, 7, device=TORCH_DEVICE).to(dtype)[:, None]
    counts = torch.tensor([-1, 0, 4, 7, 8, 63, 64, 100], device=TORCH_DEVICE).to(dtype)
    for op in (aten.bitwise_left_shift, aten.bitwise_right_shift, aten.__lshift__, aten.__rshift__):
        by_number = op.Scalar if "Scalar" in op.overloads() else op.Tensor_Scalar
        calls = [(op.Tensor, counts), (by_number, 4), (by_number, 100), (by_number, 257)]
        for overload, count in calls:
            sampled.clear()
            check_call(overload, (x, count), {})


def test_an_index_that_pytorch_trusts():
    x = torch.randn(4, 5, device=TORCH_DEVICE)
    check_call(aten._unsafe_index.Tensor, (x, [None, torch.tensor([4, 0], device=x.device)]), {})


def test_every_lowered_op_was_reached():
    missed = sorted(str(op) for op in (LOWERED & set(RULES)) - covered)
    assert not missed
