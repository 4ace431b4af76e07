"""A device of the host's own. Unlike the rest of kfuse, this module may change between releases."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from kfuse import _core
from kfuse._core import DType, Engine
from kfuse._engine import default_engine
from kfuse._external import Memory, arrays_on

__all__ = ["Op", "OpList", "add_executor"]


@dataclass(frozen=True)
class Op:
    """One op. `operands` are earlier places in the list, and `value` is that of a "full"."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    operands: tuple[int, ...]
    axes: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[int, ...]
    value: float


@dataclass(frozen=True)
class OpList:
    """One fused group. Its NumPy arrays are good for one call, and have bfloat16 as uint16.

    There is an input for each op named "input". Each output takes the op at its place in `results`.
    """

    ops: list[Op]
    inputs: list[Any]
    results: list[int]
    outputs: list[Any]


def add_executor(
    name: str,
    run: Callable[[OpList], object],
    ops: Iterable[str],
    *,
    dtypes: Iterable[DType | DTypeLike] = (),
    memory: Callable[[], tuple[int, int]] | None = None,
    version: int = _core.op_list_version,
    engine: Engine | None = None,
) -> None:
    """Adds a device for selection to choose, which supports `ops` and "input" and "full".

    No `dtypes` means all. `memory` gives its free and total bytes. `version` is that of the op list
    which `run` was written for.
    """

    def call(listed: list[Any], ins: list[Memory], results: list[int], outs: list[Memory]) -> None:
        run(
            OpList(
                [Op(*op) for op in listed], arrays_on(ins, True), results, arrays_on(outs, False)
            )
        )

    (engine or default_engine())._add_executor(name, version, list(ops), list(dtypes), call, memory)
