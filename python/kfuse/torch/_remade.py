"""Pickles a fused graph, for PyTorch's caches. Its calls are closures, which are the quickest."""

import functools
import importlib
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import fx

from kfuse._core import _Program
from kfuse.torch import _host

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made", bound=Callable[..., Any])


def remade(make: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """What the decorated function gives is pickled as the call that made it."""

    @functools.wraps(make)
    def noting(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Made:
        made = make(*args, **kwargs)
        vars(made)["kfuse_call"] = noting, args
        return made

    return noting


def _program_from(data: bytes) -> _Program:
    return _Program.from_bytes(_host.engine(), data)


def _op_named(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


def _module_from(source: str, names: dict[str, Any], attributes: dict[str, Any]) -> Any:
    exec(compile(source, "<fused graph>", "exec"), names)
    module = torch.nn.Module()
    vars(module).update(attributes, forward=types.MethodType(names["forward"], module))
    return module


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            return getattr(value, "kfuse_call", NotImplemented)
        if isinstance(value, _Program):
            return _program_from, (value.to_bytes(),)
        if isinstance(value, torch._ops.OpOverload):
            return _op_named, (str(value),)
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, fx.GraphModule):
            code = value.graph.python_code("self")
            used = {node.target.split(".")[0] for node in value.graph.find_nodes(op="get_attr")}
            return _module_from, (code.src, code.globals, {x: getattr(value, x) for x in used})
        return NotImplemented


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()
