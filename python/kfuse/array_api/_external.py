"""NumPy's functions as external ops, so that `kf.compile` can replay them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from kfuse import _core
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
) -> list[Array]:
    """With `fills`, the function takes its result's memory as `out`."""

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
    made: list[Array] = _core._apply(
        lambda tensors: call(name, tensors, outputs, cpu=on_cpu, layout="strided"), list(inputs)
    )
    return made
