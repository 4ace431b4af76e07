"""Each op's gradient against PyTorch's, in float64: first and second derivatives, ties and kinks,
and as a Program that was captured for other shapes and has been through its text."""

import numpy as np
import pytest
from conftest import EXHAUSTIVE
from gradient_cases import CASES, assert_all_close, draw, loss_of, their_gradients, torch

import kfuse as kf


@pytest.mark.parametrize("name", CASES)
def test_an_ops_gradient_is_pytorchs_on_any_shape(name):
    ours, theirs, (examples, *others) = CASES[name]
    gradient = kf.grad(loss_of(ours, kf), tuple(range(len(examples))))
    arrays = draw(examples)
    tensors = list(map(kf.asarray, arrays))
    assert_all_close(gradient(*tensors), their_gradients(loss_of(theirs, torch), arrays))

    program = kf.Program(gradient, *tensors)
    again = kf.Program.parse(str(program), program.constants)
    assert str(again) == str(program)
    for arrays in map(draw, others):
        found = again(*arrays)
        expected = their_gradients(loss_of(theirs, torch), arrays)
        assert_all_close(found if len(arrays) > 1 else [found], expected)


def second_derivatives(op, arrays):
    everything = tuple(range(len(arrays)))
    gradient = kf.grad(loss_of(op, kf), everything)
    twice = kf.grad(lambda *x: sum(kf.sum(kf.sin(g)) for g in gradient(*x)), everything)
    return twice(*map(kf.asarray, arrays))


@pytest.mark.parametrize("name", CASES)
def test_an_ops_second_derivative_is_pytorchs(name):
    ours, theirs, shapes = CASES[name]
    arrays = draw(shapes[-1])
    expected = their_gradients(loss_of(theirs, torch), arrays, 2)
    assert_all_close(second_derivatives(ours, arrays), expected)


KINKED = """abs relu sign gelu silu minimum maximum hypot atan2 copysign pow powers clip max min
prod sort cumulative_prod""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "name",
    [
        *KINKED,
        "nextafter",
        "clip numbers",
        "clip tensors",
        "clip above",
        "max 1",
        "prod 1",
        "complex abs",
    ],
)
def test_ties_zeros_and_kinks_follow_pytorch(name):
    ours, theirs, (shapes, *_) = CASES[name]
    rng = np.random.default_rng(1)
    arrays = [rng.choice([0, 0, 0.5, 0.6, -1, 2], shape) for shape in shapes]
    if name == "powers":
        ours = theirs = lambda x: x**2 + x**0 + x**1 + x**3
    gradient = kf.grad(loss_of(ours, kf), tuple(range(len(arrays))))
    expected = their_gradients(loss_of(theirs, torch), arrays)
    assert_all_close(gradient(*map(kf.asarray, arrays)), expected)


@pytest.mark.parametrize("name", ["prod 1", "cumulative_prod"])
def test_products_have_second_derivatives_at_zeros(name):
    x = np.random.default_rng(2).choice([0, 0.5, -1.5], (6, 4, 5))

    def spelled_out(x):
        running = torch.stack([multiply(x[:, : i + 1]) for i in range(4)], 1)
        return running if name == "cumulative_prod" else running[:, -1]

    def multiply(x):
        return x[:, 0] if x.shape[1] == 1 else x[:, 0] * multiply(x[:, 1:])

    expected = their_gradients(loss_of(spelled_out, torch), [x], 2)
    assert_all_close(second_derivatives(CASES[name][0], [x]), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    "name", ["gelu", "divide", "softmax", "layer_norm", "attention", "matmul 4"]
)
def test_a_gradient_has_its_arguments_dtype(name, dtype):
    ours, theirs, (shapes, *_) = CASES[name]
    tensors = [kf.astype(x, dtype) for x in draw(shapes)]
    arrays = [kf.astype(x, "float64").numpy() for x in tensors]
    found = kf.grad(lambda *x: kf.sum(ours(*x) ** 2), tuple(range(len(shapes))))(*tensors)
    step = torch.finfo(getattr(torch, dtype)).eps
    for a, b in zip(
        found, their_gradients(lambda *x: (theirs(*x) ** 2).sum(), arrays), strict=True
    ):
        assert a.dtype.name == dtype
        np.testing.assert_allclose(a.numpy(), b, atol=16 * step * max(np.abs(b).max(), 1))


# A NaN or a jump would make the comparison mean nothing, and a power magnifies the rounding.
UNSTEADY = ("floor", "ceil", "trunc", "round", "sign", "remainder", "numbers", "nextafter", "tan")


def random_steps(rng, arrays):
    """Each is an op, and the places of its operands among all the values so far."""
    values, steps = list(map(torch.tensor, arrays)), []
    while len(steps) < 12:
        name = rng.choice(
            [name for name in CASES if name not in UNSTEADY and "complex" not in name]
        )
        ours, theirs, (shapes, *_) = CASES[name]
        places = [max(rng.integers(len(values), size=2)) for _ in shapes]
        try:
            made = theirs(*(values[i] for i in places))
            shape = ours(*(kf.asarray(values[i]) for i in places)).shape
        except (RuntimeError, ValueError, IndexError, kf.Error):
            continue
        fits = made.dtype == torch.float64 and shape == made.shape and 0 < made.numel() < 3000
        if fits and ((made.abs() < 30) & ((made.abs() > 1e-6) | (made == 0))).all():
            values.append(made)
            steps.append((name, places))
    return steps


def random_function(steps, side, xp, weights):
    def function(*args):
        values = [*args, weights["w"]]
        for name, places in steps:
            values.append(CASES[name][side](*(values[i] for i in places)))
        return sum(loss_of(lambda x: x, xp)(x) for x in values[-4:])

    return function


@pytest.mark.parametrize("seed", range(600 if EXHAUSTIVE else 40))
def test_random_programs_have_pytorchs_gradients_while_their_weights_change(seed):
    rng = np.random.default_rng(seed)
    shapes = [(3, 4), (4, 3, 4), (4,), (4, 4)]
    *arrays, weight = (rng.uniform(0.1, 0.9, shape) for shape in shapes)
    steps = random_steps(rng, [*arrays, weight])
    ours, theirs = {}, {}
    gradient = kf.grad(random_function(steps, 0, kf, ours), (0, 1, 2))
    compiled, tensors = kf.compile(gradient), list(map(kf.asarray, arrays))
    for nudge in (0, 0, 1e-3):
        if nudge or not ours:
            ours["w"], theirs["w"] = kf.asarray(weight + nudge), torch.tensor(weight + nudge)
        expected = their_gradients(random_function(steps, 1, torch, theirs), arrays)
        program = kf.Program(gradient, *tensors)
        again = kf.Program.parse(str(program), program.constants)
        assert str(again) == str(program)
        for function in (gradient, compiled, again):
            for found, wanted in zip(function(*tensors), expected, strict=True):
                is_known = np.isfinite(wanted) & (np.abs(wanted) < 1e6)
                np.testing.assert_allclose(
                    found.numpy()[is_known], wanted[is_known], 1e-7, 1e-8, err_msg=str(steps)
                )
