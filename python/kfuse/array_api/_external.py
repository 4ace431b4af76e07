"""NumPy's functions as external ops: the profiler sees them, and `kf.compile` replays them."""

from collections.abc import Callable, Sequence
from typing import Any

from kfuse import _core
from kfuse._error import Error
from kfuse._external import call
from kfuse.array_api._array import Array
from kfuse.array_api._convert import device_of, engine_dtype, placed
from kfuse.array_api._fallback import timed

Result = tuple[Sequence[int], Any]  # A shape and a dtype.


def external(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Array],
    results: Sequence[Result],
    *,
    can_fail: bool = False,
    fills: bool = False,
) -> list[Array]:
    """One that can fail runs at once, so that its error is raised where the caller expects it.

    With `fills`, the function takes its result's memory as `out`.
    """

    def on_cpu(arrays: list[Any], outs: list[Any]) -> None:
        if fills:
            timed(name, function, *arrays, out=outs[0])
            return
        values = timed(name, function, *arrays)
        for out, value in zip(outs, values if isinstance(values, tuple) else [values], strict=True):
            out[...] = value

    tensors = [x.to_device("cpu")._tensor() for x in inputs]
    outputs = [(shape, engine_dtype(dtype)) for shape, dtype in results]
    made = call(name, tensors, outputs, cpu=on_cpu, layout="strided")
    if can_fail and not _core._is_capturing():
        try:
            _core.eval(made)
        except Error as error:
            made.clear()  # Or the traceback would keep the op pending.
            raise error.__cause__ or error from None
    return [placed(_core._apply(lambda x: x, each), device_of(inputs)) for each in made]
