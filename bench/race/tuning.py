"""What kf.tune gains: each program on an engine tuned to it, and on one that is not."""

import functools
from collections.abc import Callable

import numpy as np

import kfuse as kf

from .measure import Figures, in_turns, seconds_a_call

Program = tuple[Callable[..., kf.Tensor], list[tuple[int, ...]]]

PROGRAMS: dict[str, Program] = {
    "small chain": (lambda x, y: kf.tanh(x) * y + 1, [(20_000,), (20_000,)]),
    "middling chain": (lambda x, y: x * 2 + y, [(3 << 20,), (3 << 20,)]),
    "transposed sum": (lambda x, y: x + y.mT, [(2048, 2048), (2048, 2048)]),
    "softmax": (kf.softmax, [(4096, 1024)]),
    "softmax of short rows": (kf.softmax, [(2000, 24)]),
    "layer_norm": (kf.layer_norm, [(512, 768)]),
    "column sums": (lambda x: kf.sum(x, axis=0), [(4096, 4096)]),
    "softmax of columns": (lambda x: kf.softmax(x, axis=0), [(2048, 2048)]),
    "square product": (kf.matmul, [(768, 768), (768, 768)]),
    "four rows": (kf.matmul, [(4, 2048), (2048, 2048)]),
    "a weight's gradient": (lambda x, y: x.mT @ y, [(4096, 256), (4096, 256)]),
    "small products": (kf.matmul, [(512, 24, 32), (512, 32, 24)]),
}


def race(name: str) -> Figures:
    function, shapes = PROGRAMS[name]
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    calls = {}
    for who in ("usual", "tuned"):
        engine = kf.Engine()
        inputs = [kf.from_dlpack(x, engine=engine) for x in arrays]
        calls[who] = functools.partial(kf.compile(function), *inputs)
        seconds_a_call(calls[who])
    kf.tune(calls["tuned"])
    expected = calls["usual"]().numpy()
    np.testing.assert_allclose(calls["tuned"]().numpy(), expected, atol=1e-5 * abs(expected).max())
    return in_turns(
        {who: functools.partial(seconds_a_call, call) for who, call in calls.items()}, 21
    )
