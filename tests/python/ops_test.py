"""Each function reaches the right op with the right arguments, by NumPy's account."""

import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfuse as kf
from kfuse import experimental

X = np.random.default_rng(0).uniform(0.1, 3, (3, 4, 5))
N = np.arange(1, 61).reshape(3, 4, 5)
SAME_UNARY = """
    negative abs sign square reciprocal floor ceil trunc round logical_not isnan isinf isfinite
    exp expm1 log log1p sqrt sin cos tanh
"""
SAME_BINARY = """
    add subtract multiply divide floor_divide remainder pow minimum maximum equal not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor
"""
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"
ERF = np.vectorize(math.erf)


def check(actual, expected):
    assert actual.shape == np.shape(expected)
    assert_allclose(actual.numpy(), expected, rtol=1e-12)


@pytest.mark.parametrize("name", SAME_UNARY.split())
def test_unary(name):
    check(getattr(kf, name)(kf.asarray(X)), getattr(np, name)(X))


@pytest.mark.parametrize("name", SAME_BINARY.split())
def test_binary(name):
    check(getattr(kf, name)(kf.asarray(X), X[0]), getattr(np, name)(X, X[0]))
    check(getattr(kf, name)(2, kf.asarray(X)), getattr(np, name)(2, X))


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators(name):
    op, n = getattr(operator, name), N % 7 + 1
    assert_allclose(op(kf.asarray(n), 3).numpy(), op(n, 3), rtol=1e-6)
    assert_allclose(op(3, kf.asarray(n)).numpy(), op(3, n), rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["sum", "mean", "prod", "max", "min", "any", "all", "var", "argmax", "argmin"]
)
@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"axis": -1, "keepdims": True}])
def test_reductions(name, options):
    check(getattr(kf, name)(kf.asarray(X), **options), getattr(np, name)(X, **options))


def test_the_rest():
    x, n, e = kf.asarray(X), kf.asarray(N), np.exp(X)
    centred = X - X.mean(-1, keepdims=True)
    for actual, expected in [
        (kf.rsqrt(x), X**-0.5),
        (kf.erf(x), ERF(X)),
        (kf.sigmoid(x), e / (1 + e)),
        (kf.silu(x), X * e / (1 + e)),
        (kf.softplus(x), np.log1p(e)),
        (kf.relu(x - 1), np.maximum(X - 1, 0)),
        (kf.gelu(x), X * (1 + ERF(X / 2**0.5)) / 2),
        (
            kf.gelu(x, approximate="tanh"),
            X * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))) / 2,
        ),
        (kf.softmax(x, axis=0), e / e.sum(0)),
        (kf.log_softmax(x), X - np.log(e.sum(-1, keepdims=True))),
        (
            kf.layer_norm(x, X[0, 0], bias=X[0, 1]),
            centred / np.sqrt(X.var(-1, keepdims=True) + 1e-5) * X[0, 0] + X[0, 1],
        ),
        (kf.rms_norm(x, eps=0.5), X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.5)),
        (kf.var(x, axis=(0, 2), correction=1), X.var((0, 2), ddof=1)),
        (kf.sum(x, axis=(), dtype=kf.int32), X.astype(int)),
        (kf.clip(x, max=1), X.clip(max=1)),
        (kf.where(x > 1, x, 0), np.where(X > 1, X, 0)),
        (abs(-(+x)), X),
        (~n, ~N),
        (kf.astype(x, np.int32), X.astype(int)),
        (kf.reshape(x, (-1, 6)).T, X.reshape(-1, 6).T),
        (kf.permute_dims(x, (2, 0, 1)).mT, X.transpose(2, 1, 0)),
        (kf.broadcast_to(kf.squeeze(kf.expand_dims(x, axis=1), axis=1), (2, 3, 4, 5)), [X, X]),
        (kf.flip(x, axis=1), X[:, ::-1]),
        (kf.concat([x, X], axis=-1), np.concat([X, X], -1)),
        (kf.concat([x, x], axis=None), np.concat([X, X], None)),
        (kf.stack([x, X * 2]), np.stack([X, X * 2])),
        (kf.stack((x, n), axis=-2), np.stack([X, N], -2)),
        (kf.matrix_transpose(X), X.mT),
        (kf.take(x, [2, -1], axis=1), X[:, [2, -1]]),
        (kf.take_along_axis(x, n % 5), np.take_along_axis(X, N % 5, -1)),
        (
            kf.arange(1, 2, 0.25) + kf.ones(4) + kf.zeros((1, 4)) + kf.full((), 2),
            [[4, 4.25, 4.5, 4.75]],
        ),
    ]:
        check(actual, expected)


KEYS = [
    1,
    -1,
    (),
    np.s_[1:, ::-2],
    np.s_[..., 2],
    np.s_[0, ..., -5],
    np.s_[5:2],
    np.s_[:, 1, : 10**30],
    np.int64(2),
]


@pytest.mark.parametrize("key", [*KEYS, None, np.s_[None, 1, None, ..., None, 0]])
def test_indexing(key):
    check(kf.asarray(X)[key], X[key])


@pytest.mark.parametrize("key", KEYS)
def test_slice_update(key):
    for value in (7, -X[key]):
        expected = X.copy()
        expected[key] = value
        assert_array_equal(kf.slice_update(kf.asarray(X), key, value).numpy(), expected)


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0, 0), (..., ...), [0, 1], True, 1.0, kf.arange(1)])
def test_a_bad_index_is_an_index_error(key):
    with pytest.raises(IndexError):
        kf.asarray(X)[key]


def test_a_tensor_behaves_as_python_expects():
    x = kf.asarray([[1.5], [0.0]])
    assert (len(x), x.size, x.ndim, [float(row) for row in x]) == (2, 2, 2, [1.5, 0])
    assert (int(x[0]), bool(x[1])) == (1, False)
    y = x + 1
    assert repr(y) == "<Tensor float32[2, 1] on cpu, not evaluated>"
    with pytest.raises(kf.Error, match="not one element"):
        bool(y)
    with pytest.raises(kf.Error, match=r"add: shapes \[2, 1\] and \[3, 1\]") as caught:
        x + kf.ones((3, 1))
    assert caught.value.code == "invalid_shape"
    with pytest.raises(kf.Error, match="does not fit int64"):
        x + 2**70


def arrays_to_print():
    random = np.random.default_rng(0)
    shapes = [(1,), (40,), (3, 30), (2, 2, 3), (1001,), (40, 40), (7, 2, 100), (2, 0)]
    for shape in shapes:
        yield random.random(shape) < 0.5
        yield random.integers(-128, 128, shape, np.int8)
        yield random.integers(0, 2**64, shape, np.uint64)
        for dtype in (np.float16, np.float32, np.float64):
            for scale in (1e-6, 1, 100):
                yield (random.normal(size=shape) * scale).astype(dtype)
            yield random.normal(size=shape).round(2).astype(dtype)
        for dtype in (np.complex64, np.complex128):
            yield (random.normal(size=shape) + 1j * random.normal(size=shape).round(1)).astype(
                dtype
            )
    for dtype in (np.float32, np.float64, np.complex64):
        for values in (
            [0, -0.0],
            [np.nan, 1.5, -np.inf],
            [np.inf],
            [1e-30, np.nan, 1e30],
            [1e9, 2e9],
        ):
            yield np.array(values, dtype)
    yield np.array([1e-300, 1, 5e-324])
    yield np.array([True, True])


def test_a_tensor_prints_its_elements_as_numpy_does():
    for array in arrays_to_print():
        head = f"<Tensor {array.dtype}{list(array.shape)} on cpu"
        assert repr(kf.asarray(array)) == f"{head}\n{array}>"
    assert repr(kf.asarray(2.5)) == "<Tensor float32[] on cpu\n2.5>"


def test_every_public_name_is_documented():
    for module in (kf, kf.cuda, kf.profiling, kf.selection, experimental):
        for name in module.__all__:
            item = getattr(module, name)
            doc = (type(item) if isinstance(item, kf.DType) else item).__doc__
            assert doc and not doc.rstrip().endswith(("Tensor", "None")), name


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("widths", [1, (2, 0), [(0, 1), (2, 2), (1, 3)]])
def test_pad(mode, widths):
    check(kf.pad(X, widths, mode), np.pad(X, widths, mode))


def test_windows_and_repeats():
    windows = np.lib.stride_tricks.sliding_window_view
    check(kf.pad(X, 1, constant_values=7), np.pad(X, 1, constant_values=7))
    for size, step in [(2, 1), (2, 2), (3, 2), (1, 3)]:
        check(kf.sliding_window(X, size, 1, step=step), windows(X, size, 1)[:, ::step])
    for shift, axis in [(7, None), (-1, 2), ((1, 9), (0, -1)), (2, (0, 1))]:
        check(kf.roll(X, shift, axis), np.roll(X, shift, axis))
    for axis in (None, 1):
        check(kf.repeat(X, 3, axis), np.repeat(X, 3, axis))
    for counts in (2, (2, 0), (2, 1, 3, 1)):
        check(kf.tile(X, counts), np.tile(X, counts))


def test_scans():
    check(kf.cumulative_sum(X, 1), np.cumsum(X, 1))
    check(kf.cumulative_prod(X[0, 0], reverse=True), np.cumprod(X[0, 0, ::-1])[::-1])
    assert kf.cumulative_sum([True, True], dtype="uint8").numpy().dtype == np.uint8
    with pytest.raises(kf.Error, match="needs an axis"):
        kf.cumulative_sum(X)


def test_products():
    w = X[0].T
    check(kf.asarray(X) @ w, X @ w)
    check(X @ kf.asarray(w), X @ w)
    check(kf.matmul(N[0, 0].tolist(), N.mT), N[0, 0] @ N.mT)
    square = np.eye(2)
    same = square
    square @= kf.asarray([[1.0, 2], [3, 4]])
    assert square is same and square.tolist() == [[1, 2], [3, 4]]
    check(kf.Program(lambda a, b: a @ b, X, w)(X[:2, 1:, 1:], w[1:]), X[:2, 1:, 1:] @ w[1:])
    with pytest.raises(kf.Error, match="do not fit"):
        kf.matmul(X, X)


def test_attention():
    q, k = np.ones((4, 2, 3)), np.arange(18.0).reshape(2, 3, 3)
    means = k.cumsum(1)[:, 1:] / [[2], [3]]
    check(kf.attention(q, k, k, causal=True, scale=0), means.repeat(2, 0))
    first = kf.compile(lambda *qkv: kf.attention(*qkv, mask=[True, False, False]))
    check(first(*map(kf.asarray, (q, k, k))), k[:, [0, 0]].repeat(2, 0))


def test_sorts():
    check(kf.sort(X, 1), np.sort(X, 1))
    check(kf.argsort(N % 3, descending=True), np.argsort(-(N % 3), stable=True))
    values, indices = kf.top_k(X, 2, 0, largest=False)
    check(values, np.sort(X, 0)[:2])
    check(indices, np.argsort(X, 0, stable=True)[:2])
    program = kf.Program(lambda x: kf.top_k(x, 2)[0], X)
    check(program(X[:, :2, 1:]), np.sort(X[:, :2, 1:])[..., :-3:-1])


def test_scatters():
    rows, places = np.array([[2, -1], [0, 2]]), N[:, :2] % 4
    put, added, along = X.copy(), X.copy(), X.copy()
    put[:, rows] = X[0, 0]
    np.add.at(added, (slice(None), rows), 0.1)
    np.put_along_axis(along, places, X[:, :2] * 2, 1)
    check(kf.index_put(X, rows, X[0, 0].tolist(), 1), put)
    check(kf.index_add(X, rows, 0.1, 1), added)
    check(kf.scatter(X, places, X[:, :2] * 2, 1), along)
    check(kf.scatter_add(np.zeros(7), N.ravel() % 7, 1), np.bincount(N.ravel() % 7))


def test_a_program_follows_the_sizes_of_the_new_ops():
    def function(x, key):
        padded = kf.roll(kf.pad(x, 1, "edge"), 1)
        return kf.cumulative_sum(padded, 0), kf.random_uniform(key, x.shape)

    key = kf.asarray([3, 4])
    program = kf.Program(function, X, key)
    for ours, theirs in zip(program(X[:2, 1:], key), function(X[:2, 1:], key), strict=True):
        check(ours, theirs.numpy())
