"""kfuse.array_api's functions, against NumPy's and array-api-strict's."""

import importlib
import itertools
import operator
import warnings

import array_api_strict as strict
import hypothesis.extra.numpy as hnp
import numpy as np
import pytest
from array_support import LARGE, assert_same, examples, recording_from
from hypothesis import given
from hypothesis import strategies as st

import kfuse as kf
import kfuse.array_api as xp
from kfuse.array_api._ufuncs import FORMULAS, NATIVE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DTYPES = list(xp.__array_namespace_info__().dtypes())
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "eq", "and_", "rshift"]


def small_arrays(shape, dtypes=DTYPES):
    numbers = hnp.arrays(np.int8, shape, elements=st.integers(0, 9))
    return st.builds(np.ndarray.astype, numbers, st.sampled_from(dtypes))


def test_it_has_all_of_the_standards_names():
    assert xp.__array_api_version__ == strict.__array_api_version__
    for ours, theirs in ((xp, strict), (xp.linalg, strict.linalg), (xp.fft, strict.fft)):
        names = {
            name
            for name in theirs.__all__
            if not any(w in name.lower() for w in ("strict", "device", "__version__"))
        }
        assert names <= set(ours.__all__)
        assert all(hasattr(ours, name) for name in ours.__all__)


@examples(150)
@given(st.data(), st.sampled_from([*NATIVE, *FORMULAS, *OPERATORS]))
def test_elementwise_functions_have_numpys_dtypes_and_values(data, name):
    function = getattr(operator if name in OPERATORS else np, name)
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, min_side=0))
    first = data.draw(small_arrays(shapes.input_shapes[0], [*DTYPES, "float16"]))
    numbers = st.sampled_from([True, 3, 300, -1, 2.5, 2j, np.float64(2), np.uint8(3)])
    others = [data.draw(small_arrays(shapes.input_shapes[1]) | numbers)]
    theirs = [first, *others][: getattr(function, "nin", 2)][:: data.draw(st.sampled_from([1, -1]))]
    ours = [xp.asarray(x) if isinstance(x, np.ndarray) else x for x in theirs]
    try:
        expected = function(*theirs)
    except (TypeError, ValueError, OverflowError) as error:
        with pytest.raises(type(error)):
            function(*ours)
        return
    result = function(*ours)
    is_defined = np.isfinite(expected) & (name != "reciprocal" or first != 0)
    assert result.shape == expected.shape
    assert_same(
        xp.where(is_defined, xp.asarray(result), False), np.where(is_defined, expected, False)
    )


CALLS = {
    "sum": lambda xp, x, axis: xp.sum(x, axis=axis, keepdims=True),
    "prod": lambda xp, x, axis: xp.prod(x, axis=axis),
    "mean": lambda xp, x, axis: xp.mean(x, axis=axis),
    "std": lambda xp, x, axis: xp.std(x, axis=axis, correction=0.5),
    "argmin": lambda xp, x, axis: xp.argmin(x, axis=axis),
    "all": lambda xp, x, axis: xp.all(x, axis=axis),
    "scan": lambda xp, x, axis: xp.cumulative_sum(x, axis=axis, include_initial=True),
    "sort": lambda xp, x, axis: xp.argsort(x, axis=axis, descending=True),
    "diff": lambda xp, x, axis: xp.diff(x, axis=axis, prepend=x),
    "roll": lambda xp, x, axis: xp.roll(xp.flip(x), 2, axis=axis),
    "stack": lambda xp, x, axis: xp.unstack(xp.stack([x, x], axis=axis))[0],
    "tile": lambda xp, x, axis: xp.repeat(xp.tile(x, (2,)), 2, axis=axis),
    "take": lambda xp, x, axis: xp.take(x, xp.asarray([-1, 0]), axis=axis),
    "triu": lambda xp, x, axis: xp.triu(x, k=axis),
    "product": lambda xp, x, axis: xp.vecdot(x @ x.mT, x @ x.mT),
    "sets": lambda xp, x, axis: xp.isin(x, xp.unique_counts(x).values[:1]),
    "norm": lambda xp, x, axis: xp.linalg.vector_norm(x, axis=axis, ord=3),
}


@examples(120)
@given(
    small_arrays(hnp.array_shapes(min_dims=2, max_dims=3)),
    st.sampled_from(list(CALLS)),
    st.integers(-2, 1),
)
def test_functions_agree_with_array_api_strict(x, name, axis):
    try:
        expected = np.from_dlpack(CALLS[name](strict, strict.asarray(x), axis))
    except TypeError:  # The standard does not cover that dtype.
        return
    assert_same(CALLS[name](xp, xp.asarray(x), axis), expected)


EXPRESSIONS = """
a.sum(0), a.T.mean(), a.std(1, ddof=1), z.var(), i.max(), i.cumsum(), a.argmax(1), z.prod()
a.reshape(2, -1, order="F"), a.flatten(), a.transpose(1, 0), a.astype(int), a.round(1), a.clip(0, 1)
np.dot(a, a.T), v.dot(v), np.dot(t, a.T), np.inner(a, v), np.outer(v, i), np.vdot(z, z)
(a > 0) @ (v > 0), np.tensordot(t, a, 2), np.cross(a[:, :3], v[:3]), np.trace(a), np.diag(a, -1)
np.kron(a, a), np.einsum("bij,kj", t, a), np.einsum("ii->i", s), np.einsum("ii", s)
np.einsum("...j,j->...", t, v), np.einsum("ij,kj,kl->li", a, a, s), np.einsum("bij,bij->b", t, t)
np.einsum("i,j", v, i), np.einsum("ij,ij", a, a[:1]), np.pad(a, 1)
np.pad(a, ((1, 2), (0, 1)), "reflect"), np.pad(v, 9, "wrap"), np.pad(i, 2, constant_values=5)
np.concatenate([a, [[1, 2, 3, 4]]]), np.vstack([v, i]), np.hstack([v, 1]), np.column_stack([v, v])
np.split(v, 2), np.array([v.sum(), 2, i[0]]), np.array([[1, 2.5]]), np.full((2, 4), v)
np.eye(3, 4, 1), np.ones_like(i), np.atleast_3d(v), np.arange(1, 9, 3), np.arange(0, 1, 0.3)
np.linspace(0, v[0], 4), np.meshgrid(v, i), np.mgrid[:2, :3], np.r_[v, 1], np.where(a > 0, 1, 0.5)
np.where(i), np.sort(a, None), np.sort(z), np.searchsorted(np.sort(v), a), np.unique(i)
np.nansum(n), np.nanmean(n, 0), np.nanmax(n, 0), np.nan_to_num(n), np.isclose(n, n)
np.count_nonzero(i), np.ptp(a), np.add.reduce(a), np.subtract.outer(v, i), np.maximum.accumulate(v)
np.divmod(v, 2), np.add(v, 1, dtype="f4"), np.sum(a, where=a > 0), np.max(a, initial=9)
np.median(a, 0), np.interp(v, i, v), np.gradient(a), abs(a) ** 2.5, a**-3, z**5, i**2, 2**i, 2.0**a
abs(z), np.angle(z), z.imag, z.conj(), [1, 2, 3, 4] - v, np.linalg.solve(s, a), np.linalg.det(s)
np.linalg.norm(a), np.linalg.norm(a, 1), np.linalg.norm(z, axis=0), np.linalg.svd(a)[1]
np.linalg.eigh(s)[0], np.linalg.matrix_power(s, -5), np.linalg.lstsq(a.T, v)[0]
np.fft.irfft2(np.fft.rfft2(a)), np.fft.fft(z, 7), np.fft.fftshift(t), np.fft.fftn(t, (3, 5), (0, 2))
np.fft.fftfreq(5), np.lib.stride_tricks.sliding_window_view(a, 2, 1).mean(-1), t[1, :, [0, 2]]
t[[1], :, [[0], [2]]], a[i[0], i], np.random.default_rng(3).normal(v, size=(2, 4))
np.random.default_rng(3).choice(a, 2, p=[0.5, 0.25, 0.25])
""".strip().splitlines()


def operands():
    draw = np.random.default_rng(0).standard_normal
    a = draw((3, 4))
    named = {"a": a, "v": draw(4), "t": draw((2, 3, 4)), "s": a @ a.T, "z": a + 1j * draw((3, 4))}
    return named | {"i": np.int32([0, 1, 1, 3]), "n": np.where(a > 0, a, np.nan)}


@pytest.mark.parametrize("line", EXPRESSIONS)
def test_numpy_code_gives_numpys_results(line):
    ours = {name: xp.asarray(x) for name, x in operands().items()}
    expected = eval(line, operands() | {"np": np})
    assert_same(eval(line, ours | {"np": xp}), expected, 1e-12)
    with recording_from(1):
        assert_same(eval(line, ours | {"np": xp}), expected, 1e-12)


def test_functions_that_write_their_arguments():
    def script(np):
        a, counts = np.zeros((3, 3)), np.zeros(4, int)
        np.fill_diagonal(a, 2)
        np.multiply(a, 2, out=a)
        np.exp(a[0], a[1])
        np.add(a, 5, out=a, where=a > 1)
        np.sum(a, axis=0, out=a[2])
        np.putmask(a, a == 0, -1)
        np.copyto(a[:, 0], 3)
        a.flat[1] = 8
        a.sort(axis=0)
        np.random.default_rng(0).shuffle(a)
        np.add.at(counts, [1, 1, 3], 2)
        np.maximum.at(counts, [0, 0], [5, 4])
        return a, counts

    assert_same(script(xp), script(np))


def test_numpys_own_functions_stay_lazy():
    x = xp.asarray(np.ones((LARGE, 4)))
    xp.fallbacks(reset=True)
    y = np.sum(np.where(np.exp(x) > 0, np.roll(x, 1, 0), np.zeros_like(x)), axis=0)
    assert np.shape(y) == (4,) and kf.stats().kernel_launches == 0
    assert_same(np.ones(4) + y, np.full(4, LARGE + 1.0))
    assert kf.stats().kernel_launches == 1 and not xp.fallbacks()


def test_the_report_lists_what_ran_in_numpy():
    xp.fallbacks(reset=True)
    x = xp.arange(5)
    assert [np.median(x), xp.median(x), xp.cbrt(x)[1]] == [2, 2, 1]
    report = xp.fallbacks()
    assert {row.name: row.calls for row in report} == {"median": 2, "cbrt": 1}
    assert all(row.seconds > 0 for row in report) and "median" in str(report)


def test_what_the_engine_cannot_hold_stays_numpys():
    for theirs in (np.array(["a"]), np.zeros((1,) * 9), np.ma.array([1, 2], mask=[0, 1])):
        assert isinstance(xp.asanyarray(theirs), type(theirs))
    assert (xp.ones(2) + np.ma.array([1, 2], mask=[0, 1])).tolist() == [2, None]


def test_numpys_submodules_can_be_imported():
    from kfuse.array_api.lib.stride_tricks import as_strided
    from kfuse.array_api.polynomial.chebyshev import Chebyshev
    from kfuse.array_api.typing import NDArray

    assert Chebyshev is np.polynomial.Chebyshev and NDArray is np.typing.NDArray
    assert_same(as_strided(xp.arange(3), (2,), (16,)), np.array([0, 2]))
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("kfuse.array_api.nothing")


def test_errors_are_of_numpys_types():
    x = xp.ones((2, 3))
    for kind, call in [
        (ValueError, lambda: x + x.T),
        (ValueError, lambda: x @ x),
        (ValueError, lambda: x.reshape(4)),
        (ValueError, lambda: bool(x)),
        (np.exceptions.AxisError, lambda: x.sum(2)),
        (TypeError, lambda: x & x),
        (TypeError, lambda: x + "a"),
        (np.linalg.LinAlgError, lambda: xp.linalg.inv(x.T @ x)),
    ]:
        with pytest.raises(kind, match=r"\w"):
            call()
    kf.synchronize()


def test_it_prints_as_numpy_does():
    for dtype in xp.__array_namespace_info__().dtypes():
        ours, theirs = xp.eye(2, dtype=dtype), np.eye(2, dtype=dtype)
        assert repr([ours, ours.sum(), str(ours)]) == repr([theirs, theirs.sum(), str(theirs)])
    assert f"{xp.ones(3).sum():.2f}" == "3.00"


def test_a_long_formula_is_one_kernel_unless_a_limit_is_set():
    def kernels():
        y = x = xp.asarray(np.ones(LARGE))
        for _ in range(50):
            y = y * x + 1
        kf.reset_stats()
        assert y.tolist() == [51] * LARGE
        return kf.stats().kernel_launches

    assert kernels() == 1
    kf.configure(kf.FusionConfig(max_fusion_ops=10, max_pending_ops=200))
    assert kernels() == 10


# The bounds of the manual, in units in the last place.
FLOAT64_BOUNDS = dict.fromkeys(["tan", "asin", "acos", "atan", "log2", "log10", "atan2"], 1)
FLOAT64_BOUNDS |= {"hypot": 2} | dict.fromkeys(["sinh", "cosh", "asinh", "acosh", "atanh"], 4)


def worst_float64_error(name):
    rng = np.random.default_rng(0)
    sizes = np.concatenate(
        [10 ** rng.uniform(-300, 308, 20_000), 10 ** rng.uniform(-3, 3, 100_000)]
    )
    x = np.concatenate([sizes, 1 + sizes, 1 - sizes]) * rng.choice([-1, 1], 3 * len(sizes))
    inputs = [x, x * rng.uniform(-2, 2, len(x))][: getattr(np, name).nin]
    exact = getattr(np, name)(*(each.astype(np.longdouble) for each in inputs))
    ours = np.asarray(getattr(xp, name)(*inputs))
    assert kf.stats().kernel_launches == 1
    is_finite = np.isfinite(exact.astype(float))
    np.testing.assert_array_equal(ours[~is_finite], exact.astype(float)[~is_finite])
    return float(np.max((abs(ours - exact) / np.spacing(abs(exact).astype(float)))[is_finite]))


@pytest.mark.parametrize("name", FLOAT64_BOUNDS)
def test_float64_accuracy(name):
    assert worst_float64_error(name) <= FLOAT64_BOUNDS[name]


COMPLEX_FUNCTIONS = [
    "sqrt",
    "exp",
    "log",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "acos",
    "atanh",
]


@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_complex_functions_have_cs_special_values_and_are_accurate_far_and_near(name):
    sizes = [0, 1e-200, 1e-9, 0.5, 1, 1 + 1e-9, 2, 30, 1e10, 1e200, np.inf, np.nan]
    parts = sizes + [-size for size in sizes] + [-0.0]
    z = np.array(list(itertools.starmap(complex, itertools.product(parts, parts))))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = getattr(np, name)(z)
    with recording_from(1):
        ours = np.asarray(getattr(xp, name)(xp.array(z)))
    assert kf.stats().kernel_launches == 1
    # C leaves open the sign of a zero or an infinity that comes of no number, or of no angle.
    is_open = ~np.isfinite(z.imag) | np.isnan(z.real)
    size = np.nan_to_num(abs(expected), posinf=0)
    for got, wanted in ((ours.real, expected.real), (ours.imag, expected.imag)):
        got, wanted = np.where(is_open, abs(got), got), np.where(is_open, abs(wanted), wanted)
        is_right = np.isclose(got, wanted, rtol=2e-15, atol=2e-15 * size, equal_nan=True)
        assert z[~is_right].tolist() == []
