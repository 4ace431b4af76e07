"""Capturing a function's ops once, to run them on other inputs."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kfuse._arrays import asarray
from kfuse._core import Engine, Size, Tensor, _Program, tensors_in
from kfuse._engine import default_engine
from kfuse._error import Error
from kfuse._plan import Plan


def _is_size(argument: Any) -> bool:
    return isinstance(argument, Size | numbers.Integral) and not isinstance(argument, bool)


class Program:
    """A captured function. Calling it runs its ops without Python, on inputs of any size.

    The function is called once, on stand-ins for the examples, and nothing runs. Integers among the
    examples, and tensors' shapes, come to it as Sizes. Tensors that it closes over become
    constants. It returns a tensor, or a list or a tuple of them.
    """

    def __init__(
        self, function: Callable[..., Any], *examples: Any, engine: Engine | None = None
    ) -> None:
        given = [example for example in examples if isinstance(example, Tensor)]
        self._engine = engine or (given[0].engine if given else default_engine())
        self._takes_size = [_is_size(example) for example in examples]
        self._pack: Callable[[list[Tensor]], Any] = tuple

        def record(tensors: list[Tensor], sizes: list[Size]) -> list[Tensor]:
            queues: dict[bool, Any] = {False: iter(tensors), True: iter(sizes)}
            results = function(*(next(queues[is_size]) for is_size in self._takes_size))
            if isinstance(results, Tensor):
                self._pack = lambda tensors: tensors[0]
            elif isinstance(results, list):
                self._pack = list
            return tensors_in("Program", results)

        self._program = _Program(self._engine, *self._split(examples), record, True, [])

    def _split(self, arguments: tuple[Any, ...]) -> tuple[list[Tensor], list[Any]]:
        if len(arguments) != len(self._takes_size):
            raise Error(
                f"Program: it takes {len(self._takes_size)} arguments, not {len(arguments)}"
            )
        tensors, sizes = [], []
        for argument, is_size in zip(arguments, self._takes_size, strict=True):
            if is_size:
                sizes.append(argument)
            else:
                tensors.append(self._tensor(argument))
        return tensors, sizes

    def _tensor(self, x: Any) -> Tensor:
        if isinstance(x, dict):
            raise Error("Program: it takes tensors and integers, each by itself, and no dict")
        return x if isinstance(x, Tensor) else asarray(x, engine=self._engine)

    def __call__(self, *arguments: Any) -> Any:
        """Gives the evaluated results. Dtypes and numbers of axes must be the examples'."""
        return self._pack(self._program.run(*self._split(arguments)))

    def record(self, *arguments: Any) -> Any:
        """The same, but leaves the results lazy, for `explain`, `eval_into` or further ops."""
        return self._pack(self._program.record(*self._split(arguments)))

    def prepare(self, runs: Iterable[Any], *, background: bool = False) -> "Future[None] | None":
        """Compiles all that calls like these will need, and runs nothing.

        Each is a tuple of arguments, or the only one. A lazy tensor, as from `zeros`, takes no
        memory. With `background` it gives a Future at once, and works on another thread.
        """
        split = [self._split(run if isinstance(run, tuple) else (run,)) for run in runs]

        def prepare_all() -> None:
            self._program.prepare(split)

        if not background:
            prepare_all()
            return None
        pool = ThreadPoolExecutor(1, "kfuse-prepare")
        future = pool.submit(prepare_all)
        pool.shutdown(wait=False)
        return future

    @property
    def constants(self) -> list[Tensor]:
        """The tensors that it has closed over, in the order of its text."""
        return self._program.constants()

    def __str__(self) -> str:
        """One line for each op."""
        return self._program.text()

    @classmethod
    def parse(
        cls, text: str, constants: Sequence[Any] = (), *, engine: Engine | None = None
    ) -> "Program":
        """Reads what `str` gave. It takes its tensors and then its integers, and gives a tuple
        unless it has one result."""
        self = cls.__new__(cls)
        given = [x for x in constants if isinstance(x, Tensor)]
        self._engine = engine or (given[0].engine if given else default_engine())
        self._program = _Program.parse(self._engine, text, list(map(self._tensor, constants)))
        tensors, sizes, results = self._program.counts()
        self._takes_size = [False] * tensors + [True] * sizes
        self._pack = (lambda values: values[0]) if results == 1 else tuple
        return self

    def _explain(self, arguments: tuple[Any, ...]) -> Plan:
        return Plan(*self._program.explain(self._split(arguments) if arguments else None))
