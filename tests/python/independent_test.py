"""Against NumPy and PyTorch, which share nothing with kfuse's interpreter or its back ends.

KFUSE_TEST_EXAMPLES sets how many cases each test tries, and makes them differ from run to run.
"""

import os
from functools import partial

import numpy as np
import pytest
from conftest import EXHAUSTIVE, need
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import kfuse as kf

ASKED = os.environ.get("KFUSE_TEST_EXAMPLES")
examples = settings(
    max_examples=int(ASKED or (200 if EXHAUSTIVE else 80)),
    derandomize=not ASKED,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", "uint8", "int32", "int64", "bfloat16", *FLOATS]
# Short rows, and one that has a vector body and a tail.
shapes = st.tuples(
    hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4), st.sampled_from([1, 3, 8, 37])
).map(lambda parts: (*parts[0], parts[1]))


def draw_axis(data, x):
    return data.draw(st.integers(-x.ndim, x.ndim - 1))


def draw_array(data, dtype, shape, **bounds):
    """Hypothesis fills most of an array with one value, so half are given distinct ones."""
    if data.draw(st.booleans()):
        return data.draw(hnp.arrays(dtype, shape, elements=bounds or None))
    numbers = np.random.default_rng(data.draw(st.integers(0, 99))).normal(0, 4, shape)
    return np.asarray(numbers if "float" in str(dtype) else np.int64(numbers)).astype(dtype)


def draw_partner(data, x):
    shape = data.draw(hnp.broadcastable_shapes(x.shape, max_dims=x.ndim, max_side=3))
    return draw_array(data, x.dtype, shape)


def draw_indexing(data, x):
    """A function of a module, NumPy or kfuse, and an array."""
    axis = draw_axis(data, x) if x.ndim else None
    kind = data.draw(st.integers(0, 8 if x.ndim else 1))
    if kind == 0:
        key = data.draw(hnp.basic_indices(x.shape, allow_newaxis=x.ndim < 5))
        return lambda _, a: a[key]
    if kind == 1:
        parts = [n for n in (1, 2, 3, 4, 37) if x.size % n == 0]
        shape = data.draw(st.permutations([data.draw(st.sampled_from(parts)), -1]))
        return lambda m, a: m.reshape(a, shape)
    if kind == 2:
        order = data.draw(st.permutations(range(x.ndim)))
        return lambda m, a: m.permute_dims(a, order)
    if kind == 3:
        return lambda m, a: m.flip(a, axis=axis)
    if kind == 4:
        other = draw_array(data, x.dtype, x.shape)
        return lambda m, a: m.concat([a, m.asarray(other), m.flip(a)], axis=axis)
    if kind == 5:
        key = tuple(data.draw(st.slices(n)) for n in x.shape)
        value = draw_array(data, x.dtype, x[key].shape)

        def update(m, a):
            if m is kf:
                return kf.slice_update(a, key, value)
            a = a.copy()
            a[key] = value
            return a

        return update
    if kind == 6 or x.shape[axis] == 0:
        return lambda m, a: m.broadcast_to(a, (2, *x.shape)) if x.ndim < 6 else a
    shape = list(x.shape)
    shape[axis] = data.draw(st.integers(0, 5))
    positions = st.integers(-x.shape[axis], x.shape[axis] - 1)
    chosen = data.draw(hnp.arrays(np.int64, shape if kind == 7 else 9, elements=positions))
    name = "take_along_axis" if kind == 7 else "take"
    return lambda m, a: getattr(m, name)(a, m.asarray(chosen), axis=axis)


def draw_exact_op(data, x):
    """One whose result IEEE 754 or wrapping arithmetic fixes to the bit."""
    is_float = x.dtype.kind == "f"
    kind = data.draw(st.integers(0, 4))
    if kind == 0:
        names = "negative abs square" + (" sqrt floor ceil trunc round" if is_float else " sign")
        name = data.draw(st.sampled_from(names.split()))
        return lambda m, a: getattr(m, name)(a)
    if kind == 1 and is_float:
        dtype = data.draw(st.sampled_from(FLOATS))
        return lambda m, a: m.astype(m.asarray(a), getattr(m, dtype))
    if kind == 1 and x.ndim > 0 and x.size > 0:
        name = data.draw(
            st.sampled_from(["sum", "prod", "max", "min", "argmax", "argmin", "any", "all"])
        )
        options = {"axis": draw_axis(data, x), "keepdims": data.draw(st.booleans())}
        return lambda m, a: m.astype(m.asarray(getattr(m, name)(a, **options)), m.int64)
    other = draw_partner(data, x)
    if kind == 2:
        return lambda m, a: m.where(a < m.asarray(other), a, m.asarray(other))
    names = "add subtract multiply remainder " + (
        "divide" if is_float else "floor_divide minimum maximum bitwise_xor bitwise_and"
    )
    name = data.draw(st.sampled_from(names.split()))
    return lambda m, a: getattr(m, name)(a, m.asarray(other))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", *FLOATS])
@examples
@given(data=st.data())
def test_a_fused_chain_has_numpys_bits(dtype, data):
    expected = draw_array(data, dtype, data.draw(shapes))
    ours = kf.asarray(expected) if data.draw(st.booleans()) else kf.from_dlpack(expected)
    for _ in range(data.draw(st.integers(1, 7))):
        step = data.draw(st.sampled_from([draw_indexing, draw_exact_op]))(data, expected)
        expected, ours = np.asarray(step(np, expected)), step(kf, ours)
        assume(expected.size < 5000)
    assert_array_equal(ours.numpy(), expected, strict=True)
    zeros = expected == 0
    assert_array_equal(np.signbit(ours.numpy()[zeros]), np.signbit(expected[zeros]))


def draw_torch(data, torch, shape, dtypes=DTYPES, **bounds):
    name = data.draw(st.sampled_from(dtypes))
    array = draw_array(data, "float32" if name == "bfloat16" else name, shape, **bounds)
    return torch.from_numpy(array).to(getattr(torch, name))


def assert_close(torch, ours, exact, dtype, ulps, floor=0.0):
    """`exact` is in float64, and `ulps` are those of what the dtype is computed in."""
    ours = torch.from_dlpack(ours)
    assert (ours.dtype, ours.shape) == (dtype, exact.shape)
    wide = torch.finfo(torch.promote_types(dtype, torch.float32))
    own = torch.finfo(dtype)
    allowed = (ulps * wide.eps + own.eps) * exact.abs().clamp(min=floor) + 8 * wide.tiny
    allowed += own.tiny * own.eps
    same = (ours == exact.to(dtype)) | (ours.isnan() & exact.isnan())
    right = same | ((ours.double() - exact).abs() <= allowed) & exact.isfinite()
    assert right.all(), (ours[~right], exact[~right])


@examples
@given(data=st.data())
def test_promotion_and_broadcasting_are_pytorchs(data):
    torch = need("torch")
    names = {"add": "add", "multiply": "mul", "divide": "div", "less": "lt", "equal": "eq"}
    name = data.draw(st.sampled_from([*names, "maximum", "minimum", "logical_xor"]))
    pair = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=3))
    # Numbers that every dtype holds, so that only the rules for dtypes and shapes are in question.
    a, b = (
        torch.tensor(data.draw(hnp.arrays(np.uint8, shape, elements=st.integers(0, 11)))).to(
            getattr(torch, data.draw(st.sampled_from(DTYPES)))
        )
        for shape in pair.input_shapes
    )
    if name in names and data.draw(st.booleans()):
        b = data.draw(st.sampled_from([True, 2, 0.5]))
    ours = getattr(kf, name)(*(kf.asarray(x) if torch.is_tensor(x) else x for x in (a, b)))
    theirs = getattr(torch, names.get(name, name))(a, b)
    torch.testing.assert_close(torch.from_dlpack(ours), theirs, rtol=0, atol=0, equal_nan=True)


@examples
@given(data=st.data())
def test_the_functions_are_near_pytorchs_in_float64(data):
    torch = need("torch")
    plain = [
        "exp",
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "rsqrt",
        "sin",
        "cos",
        "tanh",
        "erf",
        "reciprocal",
    ]
    functional = torch.nn.functional
    # With each, the magnitude below which the manual promises only an absolute error.
    functions = [(getattr(kf, name), getattr(torch, name), 0) for name in plain] + [
        (kf.relu, torch.relu, 0),
        (kf.sigmoid, torch.sigmoid, 0),
        (kf.silu, functional.silu, 1e-28),
        (kf.softplus, lambda x: torch.logaddexp(x, torch.zeros(())), 0),
        (kf.gelu, lambda x: x * (torch.erfc(-x / 2**0.5) / 2), 0.25),
        (partial(kf.gelu, approximate="tanh"), partial(functional.gelu, approximate="tanh"), 0.25),
    ]
    ours, theirs, floor = data.draw(st.sampled_from(functions))
    x = draw_torch(data, torch, data.draw(shapes), ["bfloat16", *FLOATS])
    assert_close(torch, ours(kf.asarray(x)), theirs(x.double()), x.dtype, 4, floor)


@examples
@given(data=st.data())
def test_reductions_and_norms_are_near_pytorchs_in_float64(data):
    torch = need("torch")
    functional = torch.nn.functional
    bounds = {"min_value": -16, "max_value": 16}
    x = draw_torch(data, torch, data.draw(shapes), ["bfloat16", *FLOATS], **bounds)
    assume(x.numel() > 0)
    axis, keep = draw_axis(data, x), data.draw(st.booleans())
    weight, last = draw_torch(data, torch, x.shape[-1:], FLOATS, **bounds), x.shape[-1:]
    wide = weight.double()
    over = {"axis": axis, "keepdims": keep}
    # With each, the magnitude that rounding errors are a share of.
    cases = [
        (partial(kf.sum, **over), lambda t: t.sum(axis, keep), 16 * x.shape[axis]),
        (partial(kf.mean, **over), lambda t: t.mean(axis, keep), 16),
        (partial(kf.max, **over), lambda t: t.amax(axis, keep), 0),
        (partial(kf.var, **over, correction=1), lambda t: t.var(axis, keepdim=keep), 16),
        (partial(kf.softmax, axis=axis), lambda t: t.softmax(axis), 0),
        (partial(kf.log_softmax, axis=axis), lambda t: t.log_softmax(axis), 1),
        (
            lambda t: kf.layer_norm(t, kf.asarray(weight), kf.asarray(weight), eps=0.5),
            lambda t: functional.layer_norm(t, last, wide, wide, 0.5),
            256,
        ),
        (
            lambda t: kf.rms_norm(t, kf.asarray(weight)),
            lambda t: functional.rms_norm(t, last, wide, 1e-6),
            1e-30,
        ),
    ]
    ours, theirs, floor = data.draw(st.sampled_from(cases))
    assert_close(torch, ours(kf.asarray(x)), theirs(x.double()), x.dtype, 32, floor)
