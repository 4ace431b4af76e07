"""Capturing a function's ops once, to run them on other inputs."""

import inspect
import json
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kfuse._arrays import asarray
from kfuse._core import Device, Engine, Parameter, Size, Tensor, _Program, tensors_in
from kfuse._engine import default_engine
from kfuse._error import Error
from kfuse._plan import Plan


def _is_size(argument: Any) -> bool:
    return isinstance(argument, Size | numbers.Integral) and not isinstance(argument, bool)


def _names_of(function: Callable[..., Any], count: int) -> list[str]:
    """Of its first parameters, if each of those has one."""
    try:
        found = list(inspect.signature(function).parameters.values())[:count]
    except (TypeError, ValueError):
        return []
    names = [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names if len(names) == count else []


_NOTES = "python: "
_PACKS: dict[str, Callable[[list[Tensor]], Any]] = {
    "one": lambda tensors: tensors[0],
    "tuple": tuple,
    "list": list,
}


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
        self._gives = "tuple"

        def record(tensors: list[Tensor], sizes: list[Size]) -> list[Tensor]:
            queues: dict[bool, Any] = {False: iter(tensors), True: iter(sizes)}
            results = function(*(next(queues[is_size]) for is_size in self._takes_size))
            if isinstance(results, Tensor):
                self._gives = "one"
            elif isinstance(results, list):
                self._gives = "list"
            return tensors_in("Program", results)

        self._program = _Program(self._engine, *self._split(examples), record, True, [])
        if names := _names_of(function, len(examples)):
            self._program = self.described(arguments=names)._program

    @classmethod
    def _around(cls, program: _Program, engine: Engine) -> "Program":
        """It is called as the interface's notes say, or else with its tensors first."""
        self = cls.__new__(cls)
        interface = program.interface()
        self._engine, self._program = engine, program
        self._takes_size = [False] * len(interface.inputs) + [True] * len(interface.sizes)
        self._gives = "one" if len(interface.results) == 1 else "tuple"
        if not interface.notes.startswith(_NOTES):
            return self
        try:
            takes_size, gives, as_values = json.loads(interface.notes.removeprefix(_NOTES))
            if sorted(takes_size) != self._takes_size or gives not in {
                self._gives,
                "tuple",
                "list",
            }:
                raise ValueError("they do not fit its function")
            self._program = program.taking_as_values(as_values)
        except (TypeError, ValueError, RecursionError) as error:
            raise Error(f"load: the program's notes for Python are damaged: {error}") from error
        self._takes_size, self._gives = takes_size, gives
        return self

    def _to_store(self) -> _Program:
        if externals := self._program.interface().externals:
            raise Error(
                f"save: the program calls the external op {externals[0]}, and a file holds no code"
            )
        interface = self._program.interface()
        notes = self._takes_size, self._gives, self._program.taken_as_values
        interface.notes = _NOTES + json.dumps(notes)
        return self._program.with_interface(interface)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the function and its constants, for `load`, C, C++ or the kfuse command.

        Any file that was there is replaced whole, or not at all.
        """
        self._to_store().save(os.fsencode(path))

    def __reduce__(self) -> Any:
        return _unpickle, (self._to_store().to_bytes(),)

    def __copy__(self) -> "Program":
        return self

    def __deepcopy__(self, _memo: Any) -> "Program":
        return self

    @property
    def arguments(self) -> list[str]:
        """Their names, in the order of a call. Each can also be passed by its name."""
        interface = self._program.interface()
        queues = iter(each.name for each in interface.inputs), iter(interface.sizes)
        return [next(queues[bool(is_size)]) for is_size in self._takes_size]

    @property
    def inputs(self) -> list[Parameter]:
        """The arguments that are tensors."""
        return self._program.interface().inputs

    @property
    def results(self) -> list[Parameter]:
        return self._program.interface().results

    def new_state(self) -> dict[str, Tensor]:
        """A new tensor for each input that is state, such as a KV cache. Pass them with `**`."""
        return {each.name: each._new_state() for each in self.inputs if each.is_state}

    def described(
        self,
        *,
        arguments: Sequence[str] | None = None,
        results: Sequence[str] | None = None,
        axes: Mapping[str, Sequence[str | None]] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> "Program":
        """The same program with other names, for a file and the tools that read it.

        `axes` gives the named size that each extent of an input or a result follows, as in
        `{"x": ["batch", None]}`. `state` gives some inputs their first values.
        """
        axes, state = dict(axes or {}), dict(state or {})
        interface = self._program.interface()
        names = list(self.arguments if arguments is None else arguments)
        result_names = [each.name for each in interface.results] if results is None else results
        if (len(names), len(result_names)) != (len(self._takes_size), len(interface.results)):
            raise Error(
                f"described: it has {len(self._takes_size)} arguments and "
                f"{len(interface.results)} results, not {len(names)} and {len(result_names)}"
            )
        input_names, interface.sizes = self._sorted(names)
        if unknown := axes.keys() - {*input_names, *result_names} | state.keys() - {*input_names}:
            raise Error(f"described: it has no such tensor as {sorted(unknown)[0]}")

        def changed(old: Parameter, name: str, initial: Any = None) -> Parameter:
            named = ["" if each is None else str(each) for each in axes.get(name, old.axes)]
            return old._changed(name, named, None if initial is None else self._tensor(initial))

        pairs = zip(interface.inputs, input_names, strict=True)
        interface.inputs = [changed(old, name, state.get(name)) for old, name in pairs]
        interface.results = list(map(changed, interface.results, result_names))
        made = Program.__new__(Program)
        vars(made).update(vars(self), _program=self._program.with_interface(interface))
        return made

    def _sorted(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The tensors, and the sizes."""
        both: tuple[list[Any], list[Any]] = [], []
        for argument, is_size in zip(arguments, self._takes_size, strict=True):
            both[bool(is_size)].append(argument)
        return both

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = self.arguments[len(arguments) :]
        if unknown := [name for name in named if name not in rest]:
            raise Error(f"Program: {unknown[0]} is not among its further arguments, {rest}")
        if missing := [name for name in rest if name not in named]:
            is_state = any(each.is_state and each.name == missing[0] for each in self.inputs)
            hint = ". Make it with new_state(), and pass that with **" if is_state else ""
            raise Error(
                f"Program: it takes {len(self._takes_size)} arguments, not "
                f"{len(arguments) + len(named)}: {missing[0]} is missing{hint}"
            )
        return *arguments, *(named[name] for name in rest)

    def _split(
        self, arguments: tuple[Any, ...], named: dict[str, Any] | None = None
    ) -> tuple[list[Tensor], list[Any]]:
        if named or len(arguments) < len(self._takes_size):
            arguments = self._in_order(arguments, named or {})
        if len(arguments) != len(self._takes_size):
            raise Error(
                f"Program: it takes {len(self._takes_size)} arguments, not {len(arguments)}"
            )
        tensors, sizes = self._sorted(arguments)
        return list(map(self._tensor, tensors)), sizes

    def _tensor(self, x: Any) -> Tensor:
        if isinstance(x, dict):
            raise Error("Program: it takes tensors and integers, each by itself, and no dict")
        return x if isinstance(x, Tensor) else asarray(x, engine=self._engine)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Gives the evaluated results. Dtypes and numbers of axes must be the examples'."""
        return _PACKS[self._gives](self._program.run(*self._split(arguments, named)))

    def record(self, /, *arguments: Any, **named: Any) -> Any:
        """The same, but leaves the results lazy, for `explain`, `eval_into` or further ops."""
        return _PACKS[self._gives](self._program.record(*self._split(arguments, named)))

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
        given = [x for x in constants if isinstance(x, Tensor)]
        engine = engine or (given[0].engine if given else default_engine())
        tensors = [x if isinstance(x, Tensor) else asarray(x, engine=engine) for x in constants]
        return cls._around(_Program.parse(engine, text, tensors), engine)

    def _explain(self, arguments: tuple[Any, ...]) -> Plan:
        return Plan(*self._program.explain(self._split(arguments) if arguments else None))


def load(
    path: str | os.PathLike[str],
    *,
    engine: Engine | None = None,
    device: Device | str | None = None,
    verify: bool = False,
) -> Program:
    """Opens a file of `Program.save` or `kfuse.torch.export`. It holds no code, so that is safe.

    On the CPU the weights stay in the file, which is mapped. With `verify` they are also read, and
    checked against its checksum.
    """
    engine = engine or default_engine()
    return Program._around(_Program.load(engine, os.fsencode(path), verify, device), engine)


def _unpickle(data: bytes) -> Program:
    """Pickles name it, so it must stay here."""
    return Program._around(_Program.from_bytes(default_engine(), data), default_engine())
