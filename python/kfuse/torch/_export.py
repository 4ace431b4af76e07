"""Lowers a whole exported model to one program."""

import copy
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch._C import DispatchKey
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

import kfuse as kf
from kfuse.torch import _host, _nodes
from kfuse.torch._freezing import freeze
from kfuse.torch._ones import differing_at_one
from kfuse.torch._report import source_of
from kfuse.torch._rules import RULES, UnsupportedError, has_no_fallback
from kfuse.torch._symbols import Symbols, chosen_names, formula_of
from kfuse.torch._values import hint, is_item, tensors_of, value_of

aten = torch.ops.aten

WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
# The first was checked while tracing, and the ranges are checked at the start.
NEEDLESS = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)


@contextmanager
def _without_fallback() -> Iterator[None]:
    token = has_no_fallback.set(True)
    try:
        yield
    finally:
        has_no_fallback.reset(token)


def _in_own_ops(exported: ExportedProgram) -> ExportedProgram:
    """With no writes but at its end, and with only the ops that torch.compile would have met."""
    table = torch.export.default_decompositions()
    key = DispatchKey.CompositeImplicitAutograd
    for op in list(table.keys()):
        if op in RULES or not (op.has_kernel_for_dispatch_key(key) or key in op.py_kernels):
            del table[op]
    # PyTorch refuses a write to a constant, and fails on a tensor that is written and has two
    # names, though only one is used. transformers' static cache is both.
    loose = copy.copy(exported)
    loose._graph_signature = copy.deepcopy(exported.graph_signature)
    loose._state_dict, loose._constants = dict(exported.state_dict), dict(exported.constants)
    placeholders = exported.graph.find_nodes(op="placeholder")
    for spec, node in zip(loose.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind == InputKind.CONSTANT_TENSOR:
            spec.kind, spec.persistent = InputKind.BUFFER, False
        if spec.kind == InputKind.BUFFER and not node.users:
            store = loose.state_dict if spec.persistent else loose.constants
            store[spec.target] = torch.empty_like(store[spec.target])
    return loose.run_decompositions(table)


def _names_in(spec: Any, parameters: list[str]) -> list[str]:
    """For each leaf of the results, or of the arguments and the keywords."""
    paths = [path for path, _ in pytree.tree_leaves_with_path(spec)]
    names: list[str] = []
    for path in paths:
        keys = [getattr(key, "key", getattr(key, "idx", getattr(key, "name", ""))) for key in path]
        name = "_".join(
            map(str, [*parameters, *keys] if not keys or keys[0] != str(keys[0]) else keys)
        )
        names.append(name if name not in names else f"{name}_{len(names)}")
    return names


def _as_tensor(x: torch.Tensor) -> kf.Tensor:
    return kf.from_dlpack(x.detach().cpu().resolve_neg(), engine=_host.engine())


def _example_of(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return hint(value)
    return kf.zeros(list(map(hint, value.shape)), dtype=value.dtype, engine=_host.engine())


def _changes_nothing(node: fx.Node) -> bool:
    """An adaptive pool gives other strides to its axes of extent 1."""

    def layout(x: torch.Tensor) -> list[Any]:
        steps = [step if hint(n) > 1 else 0 for n, step in zip(x.shape, x.stride(), strict=True)]
        return list(map(formula_of, [*x.shape, *steps, x.storage_offset()]))

    return layout(value_of(node)) == layout(value_of(node.all_input_nodes[0]))


class _Lowering:
    def __init__(self, original: ExportedProgram) -> None:
        exported = _in_own_ops(original)
        self.buffer_names = {id(x): name for name, x in original.named_buffers()}
        self.graph = copy.deepcopy(exported.graph)
        mode = detect_fake_mode(list(map(value_of, self.graph.find_nodes(op="placeholder"))))
        self.shape_env = mode.shape_env if mode and mode.shape_env else ShapeEnv()
        self.symbols = Symbols(exported.range_constraints, chosen_names(self.shape_env))
        self.weights: dict[fx.Node, Any] = {}
        self.arguments: dict[fx.Node, str] = {}
        self.given: list[fx.Node] = []
        self.state: dict[fx.Node, torch.Tensor] = {}
        self.writes: dict[fx.Node, list[fx.Node]] = {}  # By the new value.
        self.results: dict[str, Any] = {}
        self.assertions: list[kf.Tensor] = []
        self.problems: Counter[tuple[str, str]] = Counter()
        self.sources: dict[tuple[str, str], str] = {}
        self.sort_ends(exported)
        self.check_state_is_apart()
        self.prepare_weights()
        self.name_sizes()

    def sort_ends(self, exported: ExportedProgram) -> None:
        signature = exported.graph_signature
        stored = {**exported.state_dict, **exported.constants}
        by_target = {}
        placeholders = self.graph.find_nodes(op="placeholder")
        for spec, node in zip(signature.input_specs, placeholders, strict=True):
            by_target[spec.target or spec.arg.name] = node
            if spec.kind == InputKind.USER_INPUT:
                self.given.append(node)
            if spec.kind in WEIGHTS:
                self.weights[node] = stored[spec.target]
            elif spec.kind == InputKind.TOKEN or isinstance(spec.arg, ConstantArgument):
                self.weights[node] = getattr(spec.arg, "value", ())
            elif isinstance(value_of(node), torch.Tensor | torch.SymInt | int):
                self.arguments[node] = spec.arg.name
            else:
                raise kf.Error(f"export: the argument {spec.arg.name} is no tensor and no integer")
        leaves = range(exported.call_spec.out_spec.num_leaves)
        names = iter(
            _names_in(pytree.tree_unflatten(leaves, exported.call_spec.out_spec), ["result"])
        )
        for spec, node in zip(
            signature.output_specs, self.graph.output_node().args[0], strict=True
        ):
            if spec.kind == OutputKind.TOKEN:
                continue
            if spec.kind != OutputKind.USER_OUTPUT:
                written = by_target[spec.target]
                self.writes.setdefault(node, []).append(written)
                if written in self.weights:
                    self.state[written] = self.weights.pop(written)
                    self.arguments[written] = self.buffer_names.get(
                        id(self.state[written]), spec.target
                    ).replace(".", "_")
            elif (name := next(names)) and node is not None:
                self.results[name] = node

    def check_state_is_apart(self) -> None:
        """Each becomes a tensor of its own, so a write to one would no longer show in another."""
        used = [x for node, x in self.weights.items() if node.users and torch.is_tensor(x)]
        used += self.state.values()
        storages = Counter(
            x.untyped_storage().data_ptr() for x in used if x.layout == torch.strided
        )
        for node, x in self.state.items():
            if x.numel() and storages[x.untyped_storage().data_ptr()] > 1:
                name = self.arguments[node]
                raise kf.Error(f"export: {name} is written, and shares memory with another tensor")

    def prepare_weights(self) -> None:
        before = self.graph.find_nodes(op="placeholder")
        given = [self.weights.get(node) for node in before]
        recipes = freeze(self.graph, [i for i, x in enumerate(given) if torch.is_tensor(x)])
        made = [x for recipe in recipes for x in recipe.results(given)]
        added = self.graph.find_nodes(op="placeholder")[len(before) :]
        self.weights.update(zip(added, made, strict=True))

    def extents_of(self, node: fx.Node) -> list[Any]:
        value = value_of(node)
        return list(map(formula_of, value.shape if torch.is_tensor(value) else [value]))

    def name_sizes(self) -> None:
        for node, name in self.arguments.items():
            if not torch.is_tensor(value_of(node)):
                self.symbols.name(formula_of(value_of(node)), name)
        axes = [
            (formula, self.symbols.chosen.get(formula, ""), f"{name}_{axis}")
            for node, name in self.arguments.items()
            for axis, formula in enumerate(self.extents_of(node))
        ]
        for formula, own, usual in sorted(axes, key=lambda x: (not x[0].is_Symbol, not x[1])):
            if self.symbols.axis_of(formula) is None:
                self.symbols.name(formula, own if own.isidentifier() else usual)

    def record(self, *given: Any) -> Any:
        values: dict[fx.Node, Any] = dict(zip(self.arguments, given, strict=True))
        extents = []
        for (node, name), x in zip(self.arguments.items(), given, strict=True):
            sizes = enumerate(x.shape) if isinstance(x, kf.Tensor) else [(None, x)]
            extents += [
                (formula, size, name if axis is None else f"axis {axis} of {name}")
                for formula, (axis, size) in zip(self.extents_of(node), sizes, strict=True)
            ]
        self.symbols.bind(extents)
        places = {node: i for i, node in enumerate(self.graph.nodes)}
        late = []
        for node in self.graph.nodes:
            if node.op != "output" and node not in values:
                values[node] = self.value_for(node, values)
            for written in self.writes.get(node, []):
                # Written at once, a cache is updated in place, and then read from there.
                is_read_later = any(places[user] > places[node] for user in written.users)
                if is_read_later or node.op == "placeholder" or self.problems:
                    late.append((written, node))
                else:
                    kf.eval_into(values[written], values[node])
                    values[node] = values[written]
        self.check_guards()
        if self.problems:
            raise kf.Error(self.describe_problems())
        results = [
            self.result_for(values.get(x) if isinstance(x, fx.Node) else x)
            for x in self.results.values()
        ]
        if self.assertions and results:
            # One that fails is reported as a bad index.
            fails = kf.astype(~kf.all(kf.stack(self.assertions)), kf.int64)
            results[-1] = kf.take(results[-1][None], fails, 0)
        if late:
            results = [kf.stop_gradient(x) for x in results]  # So that they keep their values.
            kf.eval_into([(values[written], values[node]) for written, node in late])
        return results[0] if len(results) == 1 else tuple(results)

    @staticmethod
    def result_for(value: Any) -> kf.Tensor:
        if isinstance(value, kf.Tensor):
            return value
        if not isinstance(value, kf.Size | int | float):
            raise kf.Error(f"export: the model gives {value!r}, which is no tensor and no number")
        return kf.full((), value, engine=_host.engine())

    def check_guards(self) -> None:
        guards = [self.shape_env.replace(each.expr) for each in self.shape_env.guards]
        try:
            self.symbols.require(guards)
        except UnsupportedError as error:
            self.problems["a condition on the sizes", str(error)] += 1

    def value_for(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        """None if it cannot be lowered. Its users then go on from zeros, to find every problem."""
        if node.target in NEEDLESS or (node.op == "placeholder" and not node.users):
            return None
        try:
            return self.lower(node, values)
        except (UnsupportedError, kf.Error, TypeError) as error:  # A Size where a number must be.
            why = str(error).splitlines()[0]
        if node.op == "call_function" and self.is_constant(node):
            return pytree.tree_map_only(torch.Tensor, _as_tensor, self.compute(node))
        if not is_item(node) and all(
            values[each] is not None for each in node.all_input_nodes if each.op != "get_attr"
        ):
            problem = "a weight" if node.op == "placeholder" else str(node.target), why
            self.problems[problem] += 1
            self.sources.setdefault(problem, source_of([node]))
        try:
            return pytree.tree_map_only((torch.Tensor, torch.SymInt), _example_of, value_of(node))
        except (UnsupportedError, kf.Error):
            return None

    def lower(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        value = self.weights.get(node, value_of(node))
        if node.op != "call_function":
            return _as_tensor(value) if node in self.weights and torch.is_tensor(value) else value
        if node.target is aten._assert_scalar.default:
            return self.symbols.require([formula_of(fx.node.map_arg(node.args[0], value_of))])
        if isinstance(value, torch.SymBool) and all(
            user.target is aten._assert_scalar.default for user in node.users
        ):
            return value
        if node.target is aten._assert_async.msg:
            return self.assertions.append(kf.all(values[node.all_input_nodes[0]]))
        if node.target is aten.as_strided.default and _changes_nothing(node):
            return values[node.all_input_nodes[0]]
        if isinstance(value, torch.SymFloat):
            return self.symbols.evaluate_float(formula_of(value))
        if isinstance(value, torch.SymInt | torch.SymBool):
            return self.symbols.evaluate(formula_of(value))
        if isinstance(value, int | float):
            return value
        if (
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            and node.target not in RULES
        ):
            raise UnsupportedError("it draws random numbers. Is the model in eval mode?")
        if any(x.is_complex() or x.layout != torch.strided for x in tensors_of(value)):
            raise UnsupportedError("a tensor is complex or sparse")
        if not all(values[each] is not None for each in node.all_input_nodes):
            raise UnsupportedError("kfuse has no such op")
        return _nodes.lower(node, values)

    def is_constant(self, node: fx.Node) -> bool:
        seen, waiting = {node}, [node]
        while waiting:
            each = waiting.pop()
            is_random = torch.Tag.nondeterministic_seeded in getattr(each.target, "tags", ())
            if each in self.arguments or each.op == "get_attr" or is_random:
                return False
            waiting += [x for x in each.all_input_nodes if x not in seen]
            seen.update(each.all_input_nodes)
        return bool(tensors_of(value_of(node)))

    def compute(self, node: fx.Node) -> Any:
        """PyTorch does that now, and the file has the result."""
        if node not in self.weights:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self.compute)
            self.weights[node] = node.target(*args, **kwargs)
        return self.weights[node]

    def describe_problems(self) -> str:
        lines = [f"export: {self.problems.total()} of the model's ops cannot be lowered:"]
        for (op, why), count in self.problems.most_common():
            source = self.sources.get((op, why))
            lines += [f"{count:6} {op}: {why}" + (f" (first at {source})" if source else "")]
        return "\n".join(lines)

    def program(self) -> kf.Program:
        self.symbols.values.clear()
        self.assertions.clear()
        examples = [_example_of(value_of(node)) for node in self.arguments]
        tensors = {name: node for node, name in self.arguments.items()} | self.results
        axes = {
            name: list(map(self.symbols.axis_of, self.extents_of(node)))
            for name, node in tensors.items()
            if isinstance(node, fx.Node) and torch.is_tensor(value_of(node))
        }
        return kf.Program(self.record, *examples, engine=_host.engine()).described(
            arguments=list(self.arguments.values()),
            results=list(self.results),
            axes=axes,
            state={self.arguments[node]: _as_tensor(x) for node, x in self.state.items()},
        )


def export(
    model: torch.nn.Module | ExportedProgram,
    args: Any = (),
    path: str | os.PathLike[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> None:
    """Saves a model as a program, which `kfuse.load`, C, C++ and the kfuse command run without
    PyTorch.

    The other arguments are as for `torch.export.export`. An ExportedProgram needs only the path. A
    buffer that the model writes, such as a KV cache, becomes the program's state. If any ops cannot
    be lowered, the error lists them all.
    """
    if path is None and isinstance(args, str | os.PathLike):
        args, path = (), args
    if path is None:
        raise kf.Error("export: it needs a path")
    with torch.no_grad(), _without_fallback():
        if isinstance(model, ExportedProgram):
            _Lowering(model).program().save(path)
            return
        given = (args,) if torch.is_tensor(args) else tuple(args), dict(kwargs or {})
        lowering = _Lowering(torch.export.export(model, *given, dynamic_shapes=dynamic_shapes))
        program = lowering.program()
        inputs = [(value_of(node), node in lowering.arguments) for node in lowering.given]
        state = list(lowering.state.values())
        lowering.symbols.never_one = differing_at_one(program, model, given, inputs, state)
        (lowering.program() if lowering.symbols.never_one else program).save(path)
