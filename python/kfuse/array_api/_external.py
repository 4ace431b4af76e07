"""NumPy's functions as external ops, so that `kf.compile` can replay them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from kfuse import _core
from kfuse._core import Tensor
from kfuse._external import call
from kfuse.array_api._array import Array, UnsupportedError
from kfuse.array_api._convert import engine_dtype

Result = tuple[Sequence[int], Any]  # A shape and a dtype.


def external(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Array],
    results: Sequence[Result],
    *,
    fills: bool = False,
    gradient: Callable[..., Sequence[Array]] | None = None,
) -> list[Array]:
    """With `fills`, the function takes its result's memory as `out`. `gradient` takes the
    inputs, the results and their gradients, one after another, and gives the inputs' gradients."""

    def pull_back(*tensors: list[Tensor]) -> list[Tensor]:
        assert gradient is not None
        parts = gradient(*(_core._array_of(x) for some in tensors for x in some))
        return [_core._tensor_of(x) for x in parts]

    def on_cpu(arrays: list[Any], outs: list[Any]) -> None:
        start = time.perf_counter()
        if fills:
            function(*arrays, out=outs[0])
        else:
            values = function(*arrays)
            for out, x in zip(outs, values if isinstance(values, tuple) else [values], strict=True):
                out[...] = x
        _core._count(name, time.perf_counter() - start)

    if not _core._is_capturing():
        raise UnsupportedError
    outputs = [(shape, engine_dtype(dtype)) for shape, dtype in results]
    rule = pull_back if gradient else None
    made: list[Array] = _core._apply(
        lambda tensors: call(name, tensors, outputs, cpu=on_cpu, gradient=rule, layout="strided"),
        list(inputs),
    )
    return made
