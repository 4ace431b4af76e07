"""The differentiable ops, each beside what is the same in PyTorch."""

import numpy as np
from conftest import need

import kfuse as kf

torch = need("torch")
F = torch.nn.functional

INDICES = np.array([[0, 2, 2], [-1, 1, 0]])


def along(x, axis):
    """Indices that repeat, for any shape."""
    rows = np.array([0, 1, 1, 0, 1])
    return rows.reshape([-1 if i == axis % x.ndim else 1 for i in range(x.ndim)])


def spread(x, axis):
    shape = list(x.shape)
    shape[axis] = -1
    return torch.tensor(along(x, axis)).expand(shape)


def attend(q, k, v, mask=None, causal=False, scale=None):
    if q.ndim > 2 and k.ndim > 2 and q.shape[-3] > k.shape[-3] > 1:
        k, v = (x.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5) + (0 if mask is None else mask)
    if causal:
        rows, columns = scores.shape[-2:]
        seen = torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows)
        weights = torch.softmax(scores.masked_fill(~seen, -1e300), -1) * seen
        return weights @ v
    return torch.softmax(scores, -1) @ v


def padded(x, widths, mode):
    for axis, pair in enumerate(widths):
        x = x.index_select(axis, torch.tensor(np.pad(np.arange(x.shape[axis]), pair, mode)))
    return x


def put(x, key, value):
    x = x.clone()
    x[key] = value
    return x


ONE, TWO = [[(3, 4)], [(5, 6)]], [[(3, 4), (3, 4)], [(5, 1), (1, 6)]]
CUBE = [[(3, 4, 5)], [(4, 3, 6)]]
RENAMED = {"negative": "neg", "subtract": "sub", "multiply": "mul", "conj": "conj_physical"}
UNARY = """negative abs sign square reciprocal floor ceil trunc round exp expm1 log log1p sqrt rsqrt
sin cos tanh erf sigmoid relu silu softplus tan asin acos atan sinh cosh asinh atanh log2 log10 real
conj gelu""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide remainder pow minimum maximum atan2 logaddexp hypot
copysign nextafter""".split()  # noqa: SIM905


def namesake(name):
    return getattr(F if name in ("silu", "softplus", "gelu") else torch, RENAMED.get(name, name))


# By name: ours, PyTorch's, and the arguments' shapes for a capture and for a later run.
CASES = {name: (getattr(kf, name), namesake(name), ONE) for name in UNARY}
CASES |= {name: (getattr(kf, name), namesake(name), TWO) for name in BINARY}
for name in ("sum", "mean", "prod", "max", "min"):
    theirs = getattr(torch, {"max": "amax", "min": "amin"}.get(name, name))
    ours = getattr(kf, name)
    CASES[name] = (ours, theirs, CUBE)
    CASES[f"{name} kept"] = (
        lambda x, op=ours: op(x, (0, -1), keepdims=True),
        lambda x, op=theirs: op(op(x, 0, keepdim=True), -1, keepdim=True),
        CUBE,
    )
    CASES[f"{name} 1"] = (lambda x, op=ours: op(x, 1), lambda x, op=theirs: op(x, 1), CUBE)
for mode in ("edge", "reflect", "symmetric", "wrap"):
    CASES[f"pad {mode}"] = (
        lambda x, mode=mode: kf.pad(x, [(1, 2), (2, 0)], mode),
        lambda x, mode=mode: padded(x, [(1, 2), (2, 0)], mode),
        ONE,
    )
for size, step in ((2, 2), (3, 1), (2, 3), (9, 2)):
    CASES[f"window {size} {step}"] = (
        lambda x, size=size, step=step: kf.sliding_window(x, size, 1, step=step),
        lambda x, size=size, step=step: x.unfold(1, size, step),
        [[(2, 11, 3)], [(3, 14, 2)]],
    )
for i, shapes in enumerate(
    (
        [[(3, 4), (4, 5)], [(1, 2), (2, 1)]],
        [[(4,), (4,)], [(2,), (2,)]],
        [[(4,), (2, 4, 5)], [(3,), (1, 3, 2)]],
        [[(2, 3, 4), (4,)], [(3, 1, 2), (2,)]],
        [[(2, 3, 4), (4, 5)], [(0, 3, 2), (2, 2)]],
        [[(2, 3, 4), (2, 4, 5)], [(1, 3, 2), (4, 2, 2)]],
        [[(3, 4), (2, 4, 5)], [(3, 2), (1, 2, 2)]],
    )
):
    CASES[f"matmul {i}"] = (kf.matmul, torch.matmul, shapes)
HEADS = [
    [(2, 4, 5, 3), (2, 4, 5, 3), (2, 4, 5, 2)],
    [(2, 6, 4, 5), (1, 2, 7, 5), (1, 2, 7, 3)],
    [(1, 3, 6, 2), (2, 1, 4, 2), (2, 1, 4, 2)],
]
CASES |= {
    "acosh": (lambda x: kf.acosh(x + 1), lambda x: torch.acosh(x + 1), ONE),
    "gelu tanh": (lambda x: kf.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh"), ONE),
    "powers": (lambda x: x**2 + x**3 + x**-0.5 + 2**x + x**0 + x**1,) * 2 + (ONE,),
    "numbers": (lambda x: (1 - x) / 3 + 2 / x + x % 0.3,) * 2 + (ONE,),
    "a size": (lambda x: x / x.shape[0],) * 2 + (ONE,),
    "where": (
        lambda a, b: kf.where(a > b, a, b * b),
        lambda a, b: torch.where(a > b, a, b * b),
        TWO,
    ),
    "clip": (
        lambda a, b: kf.clip(a, b, 0.6),
        lambda a, b: a.clamp(b, torch.tensor(0.6, dtype=a.dtype)),
        TWO,
    ),
    "clip numbers": (lambda x: kf.clip(x, 0.5, 0.6), lambda x: x.clamp(0.5, 0.6), ONE),
    "clip tensors": (kf.clip, torch.clamp, [[(9, 9)] * 3, [(2, 1), (1, 3), (2, 3)]]),
    "clip above": (lambda a, b: kf.clip(a, max=b), lambda a, b: a.clamp(max=b), TWO),
    "astype": (lambda x: kf.astype(x, "complex128") ** 2, lambda x: x.cdouble() ** 2, ONE),
    "stop_gradient": (lambda x: kf.stop_gradient(x) * x, lambda x: x.detach() * x, ONE),
    "var": (lambda x: kf.var(x, (0, 2), correction=1), lambda x: x.var((0, 2)), CUBE),
    "softmax": (lambda x: kf.softmax(x, 1), lambda x: x.softmax(1), CUBE),
    "log_softmax": (kf.log_softmax, lambda x: x.log_softmax(-1), CUBE),
    "layer_norm": (
        kf.layer_norm,
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        [[(2, 3, 4), (4,), (4,)], [(1, 5, 6), (6,), (6,)]],
    ),
    "rms_norm": (
        kf.rms_norm,
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        [[(3, 4), (4,)], [(1, 5), (5,)]],
    ),
    "cumulative_sum": (lambda x: kf.cumulative_sum(x, 1), lambda x: x.cumsum(1), CUBE),
    "cumulative_prod": (lambda x: kf.cumulative_prod(x, 1), lambda x: x.cumprod(1), CUBE),
    "scans backward": (
        lambda x: kf.cumulative_sum(kf.cumulative_prod(x, 0, reverse=True), 1, reverse=True),
        lambda x: x.flip(0, 1).cumprod(0).cumsum(1).flip(0, 1),
        ONE,
    ),
    "sort": (lambda x: kf.sort(x, axis=0), lambda x: x.sort(dim=0, stable=True).values, ONE),
    "top_k": (
        lambda x: kf.top_k(x, 2)[0],
        lambda x: x.sort(descending=True, stable=True)[0][:, :2],
        ONE,
    ),
    "views": (
        lambda x: kf.reshape(kf.flip(kf.permute_dims(x, (2, 0, -2)), 0), (-1, 1, 3))[1::2, 0, None],
        lambda x: x.permute(2, 0, 1).flip(0).reshape(-1, 1, 3)[1::2, 0, None],
        CUBE,
    ),
    "broadcast_to": (
        lambda a, b: kf.broadcast_to(a, (2, a.shape[0], b.shape[1])),
        lambda a, b: a.expand(2, a.shape[0], b.shape[1]),
        TWO,
    ),
    "concat": (
        lambda x: kf.concat([x, x[:, :1] * 2, x], -1),
        lambda x: torch.cat([x, x[:, :1] * 2, x], -1),
        ONE,
    ),
    "stack": (lambda x: kf.stack([x, x * x], -2), lambda x: torch.stack([x, x * x], -2), ONE),
    "slice_update": (
        lambda x: kf.slice_update(x, np.s_[1:, ::2], x[0, :1] ** 2),
        lambda x: put(x, np.s_[1:, ::2], x[0, :1] ** 2),
        ONE,
    ),
    "take": (lambda x: kf.take(x, INDICES, 1), lambda x: x[:, INDICES], CUBE),
    "take_along_axis": (
        lambda x: kf.take_along_axis(x, along(x, 1), 1),
        lambda x: x.gather(1, spread(x, 1)),
        CUBE,
    ),
    "take_along_axis broadcast": (
        lambda x: kf.take_along_axis(x[:1], INDICES % 3, 1),
        lambda x: x[0][INDICES % 3],
        ONE,
    ),
    "scatter_add": (
        lambda x: kf.scatter_add(x, along(x, 0), x[:1] ** 2, 0),
        lambda x: x.scatter_add(0, spread(x, 0), (x[:1] ** 2).expand(5, -1)),
        ONE,
    ),
    "index_add": (
        lambda x: kf.index_add(x, [0, 2, 0], x[:, 1:4] ** 2, 1),
        lambda x: x.index_add(1, torch.tensor([0, 2, 0]), x[:, 1:4] ** 2),
        ONE,
    ),
    # Only the last value for a place counts, where PyTorch would give each a gradient.
    "scatter": (
        lambda x: kf.scatter(x, [[1], [0], [1]], x[:3] ** 2, 0),
        lambda x: put(x, np.s_[:2], x[1:3] ** 2),
        ONE,
    ),
    "index_put": (
        lambda x: kf.index_put(x, [1, 0, 1], x[:3] ** 2),
        lambda x: put(x, np.s_[:2], x[1:3] ** 2),
        ONE,
    ),
    "pad": (lambda x: kf.pad(x, [(1, 2), (0, 3)]), lambda x: F.pad(x, (0, 3, 1, 2)), ONE),
    "roll": (lambda x: kf.roll(x, -7, 1), lambda x: x.roll(-7, 1), ONE),
    "repeat": (lambda x: kf.repeat(x, 3, 0), lambda x: x.repeat_interleave(3, 0), ONE),
    "tile": (lambda x: kf.tile(x, (2, 1, 3)), lambda x: x.tile(2, 1, 3), ONE),
    "conv": (
        lambda x, w, b: kf.conv(x, w, b, (2, 1), 1, (1, 2), 2),
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, (1, 2), 2),
        [[(2, 4, 6, 5), (6, 2, 3, 2), (6,)], [(3, 6, 5, 7), (4, 3, 2, 3), (4,)]],
    ),
    "conv_transpose": (
        lambda x, w: kf.conv_transpose(x, w, None, 3, 1, 2),
        lambda x, w: F.conv_transpose1d(x, w, None, 3, 1, 2),
        [[(2, 3, 4), (3, 2, 2)], [(4, 2, 5), (2, 3, 4)]],
    ),
    "attention": (kf.attention, attend, HEADS),
    "attention causal": (
        lambda *x: kf.attention(*x, causal=True, scale=0.7),
        lambda *x: attend(*x, causal=True, scale=0.7),
        HEADS,
    ),
    "attention masked": (
        lambda q, k, v, mask: kf.attention(q, k, v, mask=mask),
        attend,
        [[(5, 3), (4, 3), (1, 4, 2), (5, 4)], [(2, 4), (6, 4), (1, 6, 3), (1, 6)]],
    ),
    "make_complex": (
        kf.make_complex,
        lambda a, b: torch.complex(*torch.broadcast_tensors(a, b)),
        TWO,
    ),
}
for name in "abs sign exp log sqrt sin tanh asin acos atan asinh acosh atanh imag conj".split():  # noqa: SIM905
    CASES[f"complex {name}"] = (
        lambda a, b, op=getattr(kf, name): op(kf.make_complex(a - 0.5, b)),  # noqa: B008
        lambda a, b, op=namesake(name.replace("sign", "sgn")): op(a - 0.5 + 1j * b),  # noqa: B008
        TWO,
    )
CASES["complex products"] = (lambda a, b: (a + 1j) ** (b * 2j) / (b - 1j) @ (a * 1j + b).T,) * 2 + (
    TWO,
)


def loss_of(op, xp):
    """Each element counts differently, and the result is not linear in any."""

    def loss(*args):
        y = op(*args)
        if "complex" in str(y.dtype):
            y = xp.real(y) + xp.imag(y) * 0.7
        y = xp.reshape(y, (-1,))
        return xp.sum(xp.sin(y + xp.arange(y.shape[0], dtype=xp.float64)))

    return loss


def their_gradients(loss, arrays, order=1):
    args = [torch.tensor(x, requires_grad=True) for x in arrays]
    value, nothing = loss(*args), sum(x.sum() for x in args) * 0
    for _ in range(order):
        gradients = torch.autograd.grad(value + nothing, args, create_graph=True)
        value = sum(torch.sin(g).sum() for g in gradients)
    return [g.detach().numpy() for g in gradients]


def assert_all_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.numpy(), b, rtol=1e-9, atol=1e-11, strict=True)


def draw(shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(0.1, 0.9, shape) for shape in shapes]
