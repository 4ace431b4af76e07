"""Ops that stay with the host, such as a matmul."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from kfuse import _core
from kfuse._arrays import asarray
from kfuse._core import DType, Engine, Tensor
from kfuse._engine import default_engine
from kfuse._error import Error
from kfuse._sources import Shape
from kfuse._walk import Walk

Layout = Literal["contiguous", "strided"]
Memory = tuple[int, DType, tuple[int, ...], tuple[int, ...], object]  # The last is its owner.


class _Lent:
    """Keeps its memory alive. bfloat16 appears as its bits, in uint16."""

    def __init__(self, protocol: str, memory: Memory, read_only: bool, **more: Any) -> None:
        address, dtype, shape, strides, self.owner = memory
        element = np.dtype("uint16" if dtype == DType.bfloat16 else dtype.name)
        interface = {
            "version": 3,
            # NumPy refuses a null address, even with no elements.
            "data": (
                address or (element.itemsize if protocol == "__array_interface__" else 0),
                read_only,
            ),
            "typestr": element.str,
            "shape": shape,
            "strides": tuple(step * element.itemsize for step in strides),
        }
        setattr(self, protocol, interface | more)


def arrays_on(memories: list[Memory], read_only: bool) -> list[Any]:
    return [np.asarray(_Lent("__array_interface__", memory, read_only)) for memory in memories]


def _refuse_hidden_inputs(name: str, function: Any) -> None:
    """It runs later, when nothing would notice that it reads them."""
    for x, variable in Walk(function).data:
        if type(x) is not np.ndarray and _core._has_gradient(x):
            raise Error(
                f"grad: the function of {name} closes over {variable}, which is being "
                f"differentiated. Pass that among its inputs."
            )


def call(
    name: str,
    inputs: Sequence[Any],
    outputs: Sequence[tuple[Shape, DType | DTypeLike]],
    *,
    cpu: Callable[[list[Any], list[Any]], object] | None = None,
    cuda: Callable[[list[Any], list[Any], int], object] | None = None,
    gradient: Callable[[list[Tensor], list[Tensor], list[Tensor]], Any] | None = None,
    layout: Layout | Sequence[Layout] = "contiguous",
    engine: Engine | None = None,
) -> list[Any]:
    """Records an op that the host computes, once, when a result is needed. It is a fusion boundary.

    `outputs` gives each result's shape and dtype. cpu(inputs, outputs) gets NumPy arrays, and fills
    the outputs. cuda(inputs, outputs, stream) gets objects with __cuda_array_interface__, and
    queues its work on the stream. An input is copied only if it lacks its layout: "contiguous", or
    "strided" for any. gradient(inputs, outputs, gradients) gets tensors, the last being those of
    the outputs, and gives a list with a tensor or None for each input. Where the inputs are the
    arrays of a function that is compiled or differentiated, so are the results.
    """

    def pull_back(*given: list[Tensor]) -> Sequence[Tensor | None]:
        assert gradient is not None
        parts = gradient(*given)
        listed: Sequence[Any] = parts if isinstance(parts, tuple | list) else [parts]
        if not all(x is None or isinstance(x, Tensor) for x in listed):
            raise Error(f"grad: the gradient of {name} has to give a tensor or None for each input")
        return listed

    def on_cpu(ins: list[Memory], outs: list[Memory], _stream: int) -> None:
        assert cpu is not None
        results = arrays_on(outs, False)
        cpu(arrays_on(ins, True), list(results))
        for result in results:  # It is a tensor's value from now on.
            result.flags.writeable = False

    def on_cuda(ins: list[Memory], outs: list[Memory], stream: int) -> None:
        assert cuda is not None
        # PyTorch refuses read-only memory by this protocol.
        lent = [_Lent("__cuda_array_interface__", m, False, stream=stream or 1) for m in ins + outs]
        cuda(lent[: len(ins)], lent[len(ins) :], stream)

    layouts = [layout] * len(inputs) if isinstance(layout, str) else layout
    if len(layouts) != len(inputs) or not set(layouts) <= {"contiguous", "strided"}:
        raise Error(f'call: layout is {layout!r}. Give "contiguous", "strided", or one per input.')
    if _core._is_differentiating():
        _refuse_hidden_inputs(name, cpu or cuda)
    are_arrays = any(map(_core._is_captured_array, inputs))
    convert = _core._tensor_of if are_arrays else functools.partial(asarray, engine=engine)
    tensors = [x if isinstance(x, Tensor) else convert(x) for x in inputs]
    chosen = engine or (tensors[0].engine if tensors else default_engine())
    pairs = [(x, each == "contiguous") for x, each in zip(tensors, layouts, strict=True)]
    functions = on_cpu if cpu else None, on_cuda if cuda else None, pull_back if gradient else None
    results = chosen._call(name, pairs, outputs, *functions)
    return list(map(_core._array_of, results)) if are_arrays else results
