"""Finds what a function can read besides its arguments, so that a replay can tell if it changed."""

import array
import builtins
import contextvars
import enum
import functools
import io
import logging
import os
import pickle
import random
import sys
import threading
import time
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kfuse._code import Names, is_library, is_opaque, is_ours, names_in, package_of
from kfuse._core import Tensor, _Check, _Guards
from kfuse._trees import is_array

MOST_VALUES = 1 << 14
MOST_BYTES = 1 << 16  # Of an array that is compared before each replay.

_INERT = (
    *(int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType, enum.Enum),
    *(np.generic, np.dtype, np.ufunc, io.IOBase, logging.Logger, logging.LoggerAdapter),
)
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_NEVER_THE_SAME = {
    id(each)
    for each in (
        *(getattr(time, name + unit) for name in _CLOCKS for unit in ("", "_ns")),
        *(input, open, os.urandom, np.random.default_rng, np.load, np.loadtxt, np.fromfile),
    )
}
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
_MAPPINGS = (dict, types.MappingProxyType)
_NOT_OPERATORS = {
    f"__{name}__"
    for name in (
        *("init", "new", "post_init", "init_subclass", "del", "repr", "str", "eq", "hash"),
        *("getstate", "setstate", "reduce", "reduce_ex", "copy", "deepcopy", "dir", "replace"),
    )
}


class Guard(NamedTuple):
    """What is absent is expected to be the check itself."""

    check: _Check
    holder: Any
    key: Any
    expected: Any
    name: str


class Place(NamedTuple):
    """Where a value is kept."""

    holder: Any
    key: Any
    is_attribute: bool

    def put(self, value: Any) -> None:
        if not self.is_attribute:
            self.holder[self.key] = value
        elif isinstance(self.holder, type):
            setattr(self.holder, self.key, value)
        else:
            object.__setattr__(self.holder, self.key, value)


class _Walk:
    """From a function through its cells, defaults and globals, to the attributes that it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.guards: list[Guard] = []
        self.data: list[tuple[Any, str]] = []  # Tensors and arrays, with their names.
        self.places: list[tuple[Place, Any]] = []
        self.obstacle: str | None = None
        self._seen: dict[Any, Any] = {}
        self._queue = deque([(function, "self")])
        self._named: set[str] = set()
        self._names_any = False
        self._package: str | None = None
        # For each attribute that no code has named yet, what to do if some does.
        self._waiting: dict[str, list[Callable[[], None]]] = {}
        while self._queue:
            item, name = self._queue.popleft()
            if id(item) not in self._seen:
                self._seen[id(item)] = item
                self._visit(item, name)
            if len(self.places) > MOST_VALUES:
                self._refuse(name)
                break
        self._waiting.clear()  # Otherwise a cycle would keep all that was seen.

    def _refuse(self, name: str) -> None:
        self.obstacle = f"it can reach more than {MOST_VALUES:,} values, as through {name}"

    def _follow(self, item: Any, name: str) -> None:
        if not isinstance(item, _INERT):
            self._queue.append((item, name))

    def _hold(self, check: _Check, holder: Any, key: Any, value: Any, name: str) -> None:
        self.guards.append(Guard(check, holder, key, value, name))
        self.places.append((Place(holder, key, check is _Check.attribute), value))
        self._follow(value, name)

    def _hold_item(self, holder: Any, key: Any, name: str) -> None:
        self._hold(_Check.item, holder, key, holder.get(key, _Check.item), name)

    def _hold_attribute(self, holder: Any, key: str, name: str) -> None:
        try:
            value = getattr(holder, key, _Check.attribute)
        except ValueError:  # An empty cell.
            value = _Check.attribute
        self._hold(_Check.attribute, holder, key, value, name)

    def _when_named(self, key: str, action: Callable[..., None], *arguments: Any) -> None:
        if key in self._named or self._names_any:
            action(*arguments)
        else:
            self._waiting.setdefault(key, []).append(functools.partial(action, *arguments))

    def _visit(self, item: Any, name: str) -> None:
        if type(item) is Tensor or is_array(item):
            self.data.append((item, name))
        elif id(item) in _NEVER_THE_SAME or isinstance(item, random.SystemRandom):
            self.obstacle = f"{name} may give something new each time"
        elif isinstance(item, _GENERATORS):
            state = functools.partial(pickle.dumps, item)
            self.guards.append(Guard(_Check.result, state, None, state(), name))
        elif isinstance(item, types.ModuleType):
            self._visit_module(item, name)
        elif isinstance(item, type):
            self._visit_class(item, name, ())
        elif isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, types.MethodType | types.BuiltinMethodType):
            if not isinstance(item.__self__, types.ModuleType):
                self._follow(item.__self__, name)
            self._follow(getattr(item, "__func__", None), name)
        elif isinstance(item, functools.partial):
            for part in (item.func, item.args, item.keywords or None, vars(item).get("__self__")):
                self._follow(part, name)
        elif isinstance(item, property | functools.cached_property | staticmethod | classmethod):
            for part in ("fget", "fset", "func", "__func__"):
                self._follow(getattr(item, part, None), name)
        elif isinstance(item, weakref.ref):
            self._follow(item(), name)
        elif isinstance(item, contextvars.ContextVar):
            value = functools.partial(item.get, None)
            self.guards.append(Guard(_Check.result, value, None, value(), name))
            self._follow(value(), name)
        elif isinstance(item, threading.local):
            for key in list(vars(item)):
                self._when_named(key, self._hold_attribute, item, key, f"{name}.{key}")
        else:
            self._visit_object(item, name)

    def _visit_function(self, function: types.FunctionType) -> None:
        module_name = function.__globals__.get("__name__")
        if is_ours(module_name):
            return
        code = function.__code__
        names = names_in(code)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._hold_attribute(cell, "cell_contents", variable)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._follow(defaults, f"{function.__name__}'s defaults")
        self._visit_attributes(function, function.__name__)
        if not is_library(module_name, code.co_filename):
            self._visit_globals(function, names)
        self._named |= names.attributes
        for key in list(self._waiting) if self._names_any else sorted(names.attributes):
            for action in self._waiting.pop(key, ()):
                action()

    def _visit_globals(self, function: types.FunctionType, names: Names) -> None:
        variables = function.__globals__
        self._package = self._package or package_of(variables.get("__name__"))
        is_foreign = self._is_foreign(variables)
        for variable in sorted(names.variables):
            value = variables.get(variable)
            # Otherwise a progress bar, or an `assert` under pytest, would lead everywhere.
            if not (
                is_foreign and isinstance(value, types.ModuleType) and self._is_foreign(vars(value))
            ):
                self._hold_item(variables, variable, variable)
            self._follow(vars(builtins).get(variable), variable)
        if not is_foreign:
            for module in names.modules:
                for each in (module, package_of(module), variables.get("__package__")):
                    self._follow(sys.modules.get(each or module), module)
            self._names_any |= bool({"getattr", "vars"} & names.variables)
            self._names_any |= "__dict__" in names.attributes

    def _is_foreign(self, variables: dict[str, Any]) -> bool:
        """Whether they are those of an installed package, which the compiled function is not in."""
        name, path = variables.get("__name__"), str(variables.get("__file__"))
        return (
            f"-packages{os.sep}" in path and package_of(name) != self._package and not is_ours(name)
        )

    def _visit_module(self, module: types.ModuleType, name: str) -> None:
        members = vars(module)
        is_constant = is_library(module.__name__, members.get("__file__"))
        for key, member in list(members.items()):
            if not is_constant and not key.startswith("__"):
                self._when_named(key, self._hold_item, members, key, f"{name}.{key}")
            elif key in self._named:
                self._follow(member, f"{name}.{key}")
            else:  # Only a name that is spelled out leads into a library.
                action = functools.partial(self._follow_if_named, key, member, f"{name}.{key}")
                self._waiting.setdefault(key, []).append(action)

    def _follow_if_named(self, key: str, member: Any, name: str) -> None:
        if key in self._named:
            self._follow(member, name)

    def _visit_class(self, kind: type, name: str, unused: Any) -> None:
        for base in kind.__mro__:
            for key, member in () if is_opaque(base) else list(vars(base).items()):
                if not (key.startswith("__") and key.endswith("__")):
                    if not isinstance(member, types.MemberDescriptorType):
                        self._when_named(key, self._hold_member, base, key, member, f"{name}.{key}")
                elif isinstance(member, types.FunctionType) or hasattr(member, "__wrapped__"):
                    if key in unused:
                        self._when_named(key, self._follow, member, name)
                    else:
                        self._follow(member, name)

    def _hold_member(self, kind: type, key: str, member: Any, name: str) -> None:
        if (id(kind), key) not in self._seen:
            self._seen[id(kind), key] = kind
            self.guards.append(Guard(_Check.item, vars(kind), key, member, name))
            self.places.append((Place(kind, key, True), member))
            self._follow(member, name)

    def _visit_attributes(self, item: Any, name: str) -> None:
        members = vars(item)
        for key in list(members):
            self._when_named(key, self._hold_item, members, key, f"{name}.{key}")

    def _visit_object(self, item: Any, name: str) -> None:
        kind = type(item)
        if isinstance(
            item, (*_MAPPINGS, tuple, list, deque, set, frozenset, bytearray, array.array)
        ):
            self._visit_container(item, name)
        elif any(
            hasattr(kind, each) for each in ("__next__", "__array__", "__dlpack__", "tobytes")
        ):
            self.obstacle = f"it cannot tell if {name}, a {kind.__name__}, has changed"
            return
        members = getattr(item, "__dict__", None) if kind.__dictoffset__ else None
        if members is not None:
            self._follow(members.get("__wrapped__"), name)
        if is_ours(kind.__module__):
            return
        self._visit_class(kind, name, _NOT_OPERATORS)
        if members is not None:
            self.guards.append(Guard(_Check.contents, members, None, tuple(members), name))
            self._visit_attributes(item, name)
        for base in kind.__mro__:
            for key, member in vars(base).items() if hasattr(base, "__slots__") else ():
                if isinstance(member, types.MemberDescriptorType):
                    self._when_named(key, self._hold_attribute, item, key, f"{name}.{key}")

    def _visit_container(self, items: Any, name: str) -> None:
        if len(items) > MOST_VALUES:
            self._refuse(name)
            return
        contents = tuple(items)
        if not isinstance(items, tuple | frozenset):
            self.guards.append(Guard(_Check.contents, items, None, contents, name))
        for i, item in enumerate(contents):
            if isinstance(items, _MAPPINGS):
                self._hold_item(items, item, f"{name}[{item!r}]")
                self._follow(item, name)
                continue
            if isinstance(items, list | deque):
                self.places.append((Place(items, i, False), item))
            self._follow(item, f"{name}[{i}]")


def _data_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for each in value:
            yield from _data_in(each)
    elif type(value) is Tensor or (is_array(value) and type(value) is not np.ndarray):
        yield value


class Reach:
    """What a function could read when this was made. It keeps the values, but not the function."""

    def __init__(self, function: Callable[..., Any], takes_arrays: bool) -> None:
        walk = _Walk(function)
        self.obstacle = walk.obstacle
        """Why the guards cannot vouch for a replay."""
        self.large: list[tuple[Any, str]] = []
        """The arrays that have no guard here, with their names."""
        self._data = {id(x): x for x, _ in walk.data}
        for x, name in walk.data:
            # A program follows its own kind of data by itself.
            if type(x) is Tensor or (takes_arrays and type(x) is not np.ndarray):
                continue
            if x.nbytes > MOST_BYTES:
                self.large.append((x, name))
            else:
                walk.guards.append(Guard(_Check.result, x.tobytes, None, x.tobytes(), name))
        self.guards = _Guards(tuple(walk.guards))

    def newly_stored(self, function: Callable[..., Any]) -> list[tuple[Place, Any]]:
        """The places that hold tensors, or kfuse's arrays, which it could not reach before."""
        places = _Walk(function).places
        return [x for x in places if any(id(each) not in self._data for each in _data_in(x[1]))]
