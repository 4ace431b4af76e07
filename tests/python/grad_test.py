"""kf.grad, kf.value_and_grad and kf.vjp, as users call them."""

import collections
import concurrent.futures
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfuse as kf
import kfuse.array_api as xp

X = np.array([1.0, 2.0, 3.0])
WORLDS = pytest.mark.parametrize(
    ("make", "ops"), [(kf.asarray, kf), (np.array, np), (xp.array, xp), (np.array, kf)],
    ids=["tensors", "numpy", "arrays", "numpy with ops"],
)  # fmt: skip


@WORLDS
@pytest.mark.parametrize("wrap", [lambda f: f, kf.compile], ids=["plain", "compiled"])
def test_a_gradient_is_like_its_argument(make, ops, wrap):
    Layer = collections.namedtuple("Layer", "w b")

    def loss(model, x):
        return ops.sum(ops.exp(model["layers"][0].w * x) + model["layers"][0].b)

    function = wrap(kf.value_and_grad(loss))
    for scale in (1, 2, 3):
        model = {
            "layers": [Layer(make(X * scale), make([[1.0], [2.0]]))],
            "unused": make(X),
            "no": None,
        }
        value, gradient = function(model, make(X / 10))
        ((w, b),) = gradient["layers"]
        assert type(w) is type(model["unused"])
        assert_allclose(float(value), 2 * np.exp(X * X * scale / 10).sum() + 9)
        assert_allclose(w, X / 5 * np.exp(X * X * scale / 10))
        assert_array_equal(b, [[3], [3]])
        assert_array_equal(gradient["unused"], 0)
        assert gradient["no"] is None
    assert len(getattr(function, "captures", [1])) == 1


@WORLDS
def test_gradients_nest_through_closures(make, ops):
    def outer(x):
        return ops.sum(x * kf.grad(lambda y: ops.sum(x * y**3))(x))

    for function in (kf.grad(outer), kf.compile(kf.grad(outer)), kf.grad(kf.compile(outer))):
        assert_allclose(function(make(X)), 12 * X**3)


def test_floats_argnums_keywords_and_aux():
    def function(a, b, *, power):
        return a**power * b, {"a": a + 1, "note": "text"}

    (of_b, of_a), aux = kf.grad(function, (1, -2), has_aux=True)(2.0, 5.0, power=3)
    assert (float(of_a), float(of_b), float(aux["a"]), aux["note"]) == (60, 8, 3, "text")
    assert float(kf.grad(kf.grad(kf.grad(kf.sin)))(0.0)) == -1
    assert float(kf.grad(lambda x: 1.0)(3.0)) == 0
    same = kf.asarray(X)
    assert_array_equal(kf.grad(lambda a, b: kf.sum(a * b * same), (0, 1))(same, same), [X * X] * 2)
    assert kf.grad(lambda rate, x: np.sum(x * rate))(0.1, X) == np.float64(6)


@WORLDS
def test_a_function_may_branch_on_its_values(make, ops):
    def halved(x):
        while ops.max(x) > 1:
            x = x / 2
        print(kf.stop_gradient(x))
        return ops.sum(x)

    assert_array_equal(kf.grad(halved)(make(X)), 0.25)


@WORLDS
def test_a_pull_back_keeps_the_values_that_it_was_made_with(make, ops):
    given, weight = np.tile(X, 20_000), np.tile(X, 20_000)
    shared = given if make is np.array else make(given)
    result, pull_back = kf.vjp(lambda x: {"y": x * x * weight, "n": ops.sum(x)}, shared)
    given[:] = weight[:] = 0
    assert float(result["n"]) == 120_000
    for scale in (1.0, 2.0):
        (gradient,) = pull_back({"n": scale, "y": make(np.ones(60_000))})
        assert_array_equal(gradient[:3], 2 * X * X + scale)
    with pytest.raises(kf.Error, match="nested as"):
        pull_back(1.0)
    with pytest.raises(kf.Error, match=r"result 0 is float64\[60000\]"):
        pull_back({"n": 1.0, "y": make(X)})


@pytest.mark.parametrize("make", [kf.asarray, np.array])
@pytest.mark.parametrize(
    "escape", [lambda x: float(x[0]), np.asarray, lambda x: x.tolist(), np.from_dlpack]
)
def test_no_gradient_is_lost_by_reading_a_value(make, escape):
    with pytest.raises(kf.Error, match="being differentiated"):
        kf.grad(lambda x: (x * escape(x * 2))[0])(make(X))


def test_no_gradient_is_lost_by_a_copy_a_thread_or_a_write():
    x = kf.asarray(X)
    assert_array_equal(kf.grad(lambda x: kf.sum(x.copy() * kf.asarray(x, copy=True)))(x), 2 * X)
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        pytest.raises(kf.Error, match="another thread"),
    ):
        kf.grad(lambda x: pool.submit(kf.sum, x).result())(x)
    with pytest.raises(kf.Error, match="a write to memory"):
        kf.grad(lambda y: kf.eval_into(kf.asarray(X), y))(x)
    assert_array_equal(x * 2, X * 2)


def test_threads_differentiate_one_tensor_at_once():
    x, barrier = kf.asarray(X), threading.Barrier(2)

    def loss(y):
        barrier.wait()
        return kf.sum(y * x)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert_array_equal(list(pool.map(kf.grad(loss), [x, x])), [X, X])


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (lambda: kf.grad(lambda x: x)(X), r"one real number.*float64\[3\]"),
        (lambda: kf.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: kf.grad(lambda x: None)(1.0), "NoneType"),
        (lambda: kf.grad(lambda x: x, has_aux=True)(1.0), "a pair"),
        (lambda: kf.grad(lambda x: x * 1.0)(1), "int64"),
        (lambda: kf.grad(lambda x: x)("1"), "met a str"),
        (lambda: kf.grad(lambda x: x, 1)(1.0), "1 arguments"),
        (lambda: kf.grad(lambda x: x, (0, -1))(1.0), "twice"),
        (lambda: kf.grad(3), "takes a function"),
        (lambda: kf.grad(lambda x: np.linalg.qr(x).R.sum())(np.eye(2)), "linalg.qr has no"),
    ],
)
def test_misuse_is_an_error(call, why):
    with pytest.raises(kf.Error, match=why):
        call()


def test_an_external_op_brings_its_gradient():
    def cubed(x, **gradient):
        def fill(inputs, outputs):
            outputs[0][...], outputs[1][...] = inputs[0] ** 3, inputs[0]

        return kf.sum(kf.call("cube", [x], [(x.shape, x.dtype)] * 2, cpu=fill, **gradient)[0])

    x = kf.asarray(X)
    found = kf.grad(cubed)(x, gradient=lambda xs, ys, gs: [3 * xs[0] ** 2 * gs[0] + gs[1]])
    assert_array_equal(found, 3 * X * X)
    with pytest.raises(kf.Error, match="cube has no gradient"):
        kf.grad(cubed)(x)
    with pytest.raises(kf.Error, match="its gradient has"):
        kf.grad(cubed)(x, gradient=lambda xs, ys, gs: [gs[0][:1]])


def stencil(x):
    y = np.zeros((300, 300))[: x.shape[0] * 75, :] + x[0, 0]
    y[1:5, :4] = x * x
    y[2, 1:3] += x[1, :2]
    return y[:6, :5]


def masked(x):
    y = x.copy()
    y[y > 0.5] *= 3
    y[[0, 2]] = np.sin(y[[1, 1]])
    return y


def hermitian(x):
    return x @ x.conj().T + np.eye(4) + np.triu(x.real, 1) / 9


la, fft = np.linalg, np.fft
NUMPY_PROGRAMS = {
    "stencil": stencil,
    "masked": masked,
    "statistics": lambda x: x.std(0) * la.norm(x, axis=1) + np.diff(x).cumsum(1).max(),
    "products": lambda x: np.einsum("ij,kj->ik", x, x) + np.outer(x[0], x[1]) + x.dot(x.T).trace(),
    "shapes": lambda x: np.hstack([np.tril(x), np.roll(x.T, 1), np.sort(x)]).ravel()[::-2],
    "solve": lambda x: la.solve(np.stack([x, x.T]) + np.eye(4), x[0]) + la.solve(x, x**2)[:2],
    "inv": lambda x: la.inv(x + 1j * x.T),
    "det": lambda x: la.det(x + 1j * x.T) + sum(la.slogdet(x)) + sum(la.slogdet(x + 1j)),
    "cholesky": lambda x: (
        la.cholesky(hermitian(x + 1j * x.T)) + la.cholesky(hermitian(x), upper=True)
    ),
    "eigh": lambda x: abs(la.eigh(hermitian(x + 1j * x.T))[1]) * la.eigh(x, "U")[0],
    "spectra": lambda x: la.eigvalsh(x + 1j * x**2) + la.svd(x + 1j * x.T, compute_uv=False),
    "fft": lambda x: (
        fft.fft(x, 6)[:, :4] + fft.ifft2(x * 1j, norm="ortho") * fft.fftn(x, (3, 4), (0, 1))[0]
    ),
    "rfft": lambda x: fft.rfft2(x) + fft.ihfft(x, 5) + fft.rfft(x, 2, 0)[:1, :3],
    "irfft": lambda x: (
        fft.irfft(x + 1j * x.T, 4, 0) + fft.hfft(x * 1j + x, 9)[:, :4] + fft.irfft2(x * 1j)[:, 2:]
    ),
    "diag": lambda x: np.diag(x[0, :3], 1) + np.diag(x[1, :2], -2) + np.diag(x[2]),
    "append": lambda x: np.append(np.append(x, x[:1], 0), 2.0),
    "kron": lambda x: np.kron(x[:2], x[0, :3]) * np.kron(x[:1, :3], x[2:]),
    "select": lambda x: np.select([x > 0.7, x > 0.4], [x, x[0] ** 2], 3),
    "polyval": lambda x: np.polyval(x[0], x) + np.polyval([1, 2], x[1, 1]) + np.sinc(x - x.T),
    "trapezoid": lambda x: np.trapezoid(x, x[0], axis=0) + np.trapezoid(x, dx=0.5),
    "convolve": lambda x: np.concatenate(
        [
            function(x.ravel()[:m], x.ravel()[-n:], mode)
            for function in (np.convolve, np.correlate)
            for mode in ("full", "same", "valid")
            for m, n in ((7, 4), (2, 5), (4, 4), (3, 6))
        ]
    ),
    "multi_dot": lambda x: la.multi_dot([x, x[:, :2], x[:2], x[0]]) + la.multi_dot([x[1], x, x[2]]),
    "average": lambda x: np.average(x, 0, x[0]) + np.average(x, weights=x**2) + np.average(x, 1),
    "median": lambda x: np.median(x[:3], 0) + np.median(x),
    "cov": lambda x: (
        np.cov(x[:, :2], rowvar=False) + np.corrcoef(x[0], x[1]) + np.cov(x[0], ddof=0)
    ),
}


@pytest.mark.parametrize("name", NUMPY_PROGRAMS)
def test_numpys_functions_match_finite_differences(name):
    def loss(x):
        y = NUMPY_PROGRAMS[name](x).ravel() / 4
        return np.sin(y.real + y.imag / 2 + np.arange(y.size)).sum()

    x = np.random.default_rng(3).uniform(0.1, 1, (4, 4))
    steps = np.eye(16).reshape(4, 4, 4, 4) * 1e-6
    expected = [[(loss(x + step) - loss(x - step)) / 2e-6 for step in row] for row in steps]
    for both in (kf.value_and_grad(loss), kf.compile(kf.value_and_grad(loss))):
        value, gradient = both(x)
        assert_allclose(value, loss(x))
        assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)


def test_a_compiled_gradient_follows_what_its_function_closes_over():
    scale = 2.0
    gradient = kf.compile(kf.grad(lambda x: kf.sum(x * scale)))
    for scale in (2.0, 2.0, 2.0, 5.0):
        assert_array_equal(gradient(kf.asarray(X)), scale)


def test_a_training_loop_settles_on_its_kernels_and_its_memory():
    rng = np.random.default_rng(0)
    x, y = (kf.asarray(rng.normal(size=(64, 16))) for _ in range(2))
    weights = [kf.asarray(rng.normal(size=(16, 16)) / 4) for _ in range(2)]

    def loss(weights):
        return kf.mean((kf.tanh(x @ weights[0]) @ weights[1] - y) ** 2)

    first = float(loss(weights))
    for step in range(40):
        if step == 10:
            kf.reset_stats()
        weights = [w - 0.5 * g for w, g in zip(weights, kf.grad(loss)(weights), strict=True)]
    assert kf.stats().cache_misses == 0
    assert kf.stats().kernel_launches > 30
    assert float(loss(weights)) < 0.8 * first


def test_a_program_prints_explains_and_prepares():
    program = kf.Program(kf.grad(lambda x, n: kf.sum(kf.softmax(x)[:n] ** 2)), X, 2)
    assert "softmax(" in str(program)
    assert "softmax" in kf.explain(program)
    assert "77" in kf.explain(program, kf.zeros(77, dtype="float64"), 2)
    runs = [(kf.zeros(n, dtype="float64"), 2) for n in (1, 2, 5, 64, 1000)]
    program.prepare(runs, background=True).result()
    assert kf.stats().kernel_launches == 0
    kf.reset_stats()
    for x, n in runs:
        program(np.ones(x.shape), n)
    assert kf.stats().cache_misses == 0
    with pytest.raises(kf.Error, match="float64"):
        program.prepare([(kf.zeros(3), 2)], background=True).result()


@WORLDS
@pytest.mark.parametrize("wrap", [lambda f: f, kf.compile], ids=["plain", "compiled"])
def test_a_value_comes_with_its_gradient_for_a_strided_argument(make, ops, wrap):
    x = make([[1.0, 2], [3, 4]]).T
    value, gradient = wrap(kf.value_and_grad(lambda a: ops.sum(a[0] ** 2)))(x)
    assert (float(value), gradient.tolist()) == (10, [[2, 6], [0, 0]])


@pytest.mark.parametrize("wrap", [lambda f: f, kf.compile], ids=["plain", "compiled"])
def test_an_argument_keeps_its_order_of_memory(wrap):
    x = np.arange(6.0).reshape(3, 2).T
    value, gradient = wrap(kf.value_and_grad(lambda a: a.ravel("K")[1]))(x)
    assert (value, gradient.tolist()) == (1, [[0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize("size", [100, 20_000])
def test_a_scratch_array_is_read_as_it_was_each_time(size):
    def function(a):
        drive, total = np.empty(size), 0
        for level in (1.0, 5.0, 5.0, 1.0):
            drive[:] = level
            total = total + np.sum(a * drive[::-1])
        return total

    value, gradient = kf.value_and_grad(function)(np.ones(size))
    assert value == 12 * size
    assert_array_equal(gradient, 12)
    if size == 100:
        assert kf.compile(function)(np.ones(size)) == value
    else:
        with pytest.raises(kf.Error, match="changes one of NumPy's"):
            kf.compile(function)(np.ones(size))


@pytest.mark.parametrize("library", [np, xp])
@pytest.mark.parametrize("wrap", [lambda f: f, kf.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize("repeats", [1, 10_000])
def test_no_nan_comes_from_what_a_mask_leaves_out(library, wrap, repeats):
    def loss(a, k, seen):
        y, known = library.zeros_like(a), ~library.isnan(seen)
        y[a > 0] = k * library.log(a[a > 0])
        return y.sum() + library.sum((a[known] - seen[known]) ** 2)

    a, seen = (library.tile(x, repeats) for x in ([0.0, 1, 4], [1, np.nan, 4]))
    of_a, of_k = wrap(kf.grad(loss, (0, 1)))(a, np.float64(2), seen)
    assert_allclose(of_a[-3:], [-2, 2, 0.5])
    assert_allclose(of_k, repeats * np.log(4))
    curvature = kf.grad(lambda a: kf.grad(loss)(a, 2.0, seen).sum())
    assert_allclose(wrap(curvature)(a)[:3], [2, -2, 2 - 1 / 8])


def test_a_function_that_is_not_compiled_may_draw_and_count():
    def loss(a):
        return np.max(a[a < 3]) * len(a[a > 1]) + (a * xp.random.default_rng(0).random(3)).sum()

    expected = np.random.default_rng(0).random(3) + np.array([0, 2, 0])
    assert_allclose(kf.grad(loss)(xp.array(X)), expected)


@pytest.mark.parametrize(
    "function",
    [la.norm, lambda a: la.norm(a, 3), lambda a: np.std(a + 1), lambda a: np.clip(a, 0, 1).sum()],
)
def test_numpys_kinks_follow_pytorch(function):
    assert_array_equal(kf.grad(function)(np.zeros(3)), 0)


def test_a_float_keeps_its_precision_and_meets_whatever_the_function_computes_with():
    assert float(kf.grad(lambda a: (a - 1e8) ** 2)(1e8 + 1)) == 2
    assert kf.grad(np.sin)(0.1) == pytest.approx(np.cos(0.1), 1e-15)
    assert kf.grad(lambda p: np.sum(p[0] * X + p[1]))([1.0, 2.0]) == [6, 3]
    assert kf.grad(lambda a, x: (a * x).sum())(1.0, x=X) == 6
    assert float(kf.grad(lambda a: kf.sum(a * np.pi * kf.ones(2)))(0.1)) == pytest.approx(2 * np.pi)
    assert float(kf.compile(kf.grad(lambda a: a * a))(3.0)) == 6
    narrow = kf.asarray([1.0, 2])
    assert float(kf.grad(lambda a: kf.sum(a * narrow * np.pi))(0.1)) == pytest.approx(3 * np.pi)
    assert kf.value_and_grad(lambda a, x: kf.sum(a * x))(0.1, narrow)[0].dtype == "float32"
    assert float(kf.value_and_grad(lambda a, x: (a * x)[0])(0.1, kf.asarray(X))[0]) == 0.1


def test_a_copy_of_another_argument_can_be_filled():
    def heat(k, start):
        u = start.copy()
        u[1:] += k * u[:-1]
        start[0] = 9
        return np.sum(u)

    start = X.copy()
    assert (kf.grad(heat)(0.2, start), start[0]) == (3, 9)


def test_what_would_lose_a_write_or_a_gradient_raises():
    def writes(a):
        a[0] = 5
        return a.sum()

    def hides(k):
        fill = lambda _, outputs: outputs[0].fill(float(k))  # noqa: E731
        return kf.call("fill", [kf.ones(1)], [((), "float64")], cpu=fill)[0]

    with pytest.raises(kf.Error, match="writes to an argument"):
        kf.grad(writes)(X)
    with pytest.raises(kf.Error, match="closes over k"):
        kf.grad(hides)(2.0)
    with np.errstate(all="raise"), pytest.raises(kf.Error, match="errstate"):
        kf.grad(lambda a: np.sum(a * a))(X)
    with pytest.raises(la.LinAlgError):
        kf.grad(lambda a: la.cholesky(a).sum())(-np.eye(2))


def test_an_external_op_takes_arrays():
    def doubled(x):
        def fill(inputs, outputs):
            outputs[0][...] = inputs[0] * 2

        rule = {"gradient": lambda xs, ys, gs: [gs[0] * 2]}
        return kf.call("double", [x], [(x.shape, x.dtype)], cpu=fill, **rule)[0]

    assert doubled(X).tolist() == [2, 4, 6]
    gradient = kf.grad(lambda x: np.sum(doubled(x) * X))
    assert_array_equal([gradient(X), kf.compile(gradient)(X)], [2 * X] * 2)
