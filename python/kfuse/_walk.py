"""Walks from a function to all that it can read besides its arguments."""

import array
import builtins
import contextlib
import contextvars
import copy
import dataclasses
import datetime
import enum
import functools
import gc
import io
import itertools
import logging
import operator
import os
import pickle
import random
import sys
import threading
import time
import types
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator, MappingView
from typing import Any, NamedTuple

import numpy as np

from kfuse._code import (
    Names,
    is_foreign_native,
    is_library,
    is_opaque,
    is_ours,
    names_in,
    package_of,
)
from kfuse._core import Tensor, _Check
from kfuse._trees import is_array

MOST_VALUES = 1 << 14

_INERT = (
    *(int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType, enum.Enum),
    *(np.generic, np.dtype, np.ufunc, io.IOBase, logging.Logger, logging.LoggerAdapter),
)
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_NEVER_THE_SAME = {
    id(each)
    for each in (
        *(getattr(time, name + unit) for name in _CLOCKS for unit in ("", "_ns")),
        *(input, open, np.load, np.loadtxt, np.fromfile, datetime.datetime, datetime.date),
        *(os.urandom, uuid, uuid.uuid1, uuid.uuid4, random.Random, random.SystemRandom),
    )
}
_READ_EVERY_ATTRIBUTE = {
    id(each)
    for each in (
        *(getattr, vars, operator.attrgetter, operator.methodcaller, copy.copy, copy.deepcopy),
        *(dataclasses.asdict, dataclasses.astuple, dataclasses.replace),
    )
}
_CACHE = type(functools.cache(abs))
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
        if isinstance(self.holder, _CACHE):  # Its entries cannot be replaced.
            self.holder.cache_clear()
        elif not self.is_attribute:
            self.holder[self.key] = value
        elif isinstance(self.holder, type):
            setattr(self.holder, self.key, value)
        else:
            object.__setattr__(self.holder, self.key, value)


# These two wait for the first walk, since `np.random` and `secrets` take 6 MB.
@functools.cache
def _never_the_same() -> set[int]:
    import secrets

    more = secrets, np.random.default_rng, np.random.RandomState, np.random.Generator
    return _NEVER_THE_SAME | set(map(id, more))


@functools.cache
def _generators() -> tuple[type, ...]:
    return random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator


def _is_foreign_extension(item: Any) -> bool:
    module_name = item.__module__ if isinstance(item, types.BuiltinFunctionType) else None
    return module_name is not None and not is_library(module_name, None)


def _leads_away(value: Any, variables: dict[str, Any]) -> bool:
    """For a global of an installed package: whether it is neither data nor one of its functions.

    If those were followed, a progress bar or an `assert` under pytest would lead everywhere.
    """
    if isinstance(value, types.FunctionType):
        return package_of(value.__module__) != package_of(variables.get("__name__"))
    if isinstance(value, types.ModuleType):
        return value is not random and not is_ours(value.__name__)
    return isinstance(value, type | types.BuiltinFunctionType)


class Walk:
    """From a function through its cells, defaults and globals, to the attributes that it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.guards: list[Guard] = []
        self.data: list[tuple[Any, str]] = []  # Tensors and arrays, with their names.
        self.places: list[tuple[Place, Any]] = []
        self.obstacle: str | None = None
        self.leads_back = False  # To the instance whose method this is.
        self._instance = getattr(function, "__self__", None)
        self.seen: dict[Any, Any] = {}
        self._queue = deque([(function, "self")])
        self._named: set[str] = set()
        self._names_any = False
        self._package: str | None = None
        # For each attribute that no code has named yet, what to do if some does.
        self._waiting: dict[str, list[Callable[[], None]]] = {}
        # The same for libraries' members, with whether the code that names them is the user's own.
        self._spelled: set[tuple[str, bool]] = set()
        self._unspelled: dict[tuple[str, bool], list[functools.partial[None]]] = {}
        while self._queue:
            item, name = self._queue.popleft()
            if id(item) not in self.seen:
                self.seen[id(item)] = item
                self._visit(item, name)
            elif item is self._instance:
                self.leads_back = True
            if len(self.places) > MOST_VALUES:
                self._refuse(name)
                break
        self._waiting.clear()  # Otherwise a cycle would keep all that was seen.
        self._unspelled.clear()

    def _refuse(self, name: str) -> None:
        self.obstacle = f"it can reach more than {MOST_VALUES:,} values, as through {name}"

    def _follow(self, item: Any, name: str) -> None:
        if not isinstance(item, _INERT) and item is not sys.modules:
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

    def _hold_result(self, function: Callable[[], Any], name: str) -> None:
        self.guards.append(Guard(_Check.result, function, None, function(), name))

    def _name(self, keys: Collection[str], by_own_code: bool = False) -> None:
        self._named.update(keys)
        for spelled in itertools.product(sorted(keys), {False, by_own_code}):
            self._spelled.add(spelled)
            for follow in self._unspelled.pop(spelled, ()):
                follow()
        for key in list(self._waiting) if self._names_any else sorted(keys):
            for action in self._waiting.pop(key, ()):
                action()

    def _when_named(self, key: str, action: Callable[..., None], *arguments: Any) -> None:
        if key in self._named or self._names_any:
            action(*arguments)
        else:
            self._waiting.setdefault(key, []).append(functools.partial(action, *arguments))

    def _visit(self, item: Any, name: str) -> None:
        if type(item) is Tensor or is_array(item):
            self.data.append((item, name))
            if type(item) is np.ndarray and item.dtype == object:
                self._follow(item.tolist(), name)
        elif id(item) in _never_the_same() or isinstance(item, random.SystemRandom):
            self.obstacle = f"{name} may give something new each time"
        elif _is_foreign_extension(item):
            self.obstacle = f"it cannot see what {name} reads"
        elif id(item) in _READ_EVERY_ATTRIBUTE or id(type(item)) in _READ_EVERY_ATTRIBUTE:
            self._names_any = True
            self._name(())
        elif item is os.getenv:
            self._follow(os.environ, "os.environ")
            self._name(["get"])
        elif isinstance(item, _CACHE):
            self._visit_cache(item, name)
        elif isinstance(item, _generators()):
            self._hold_result(functools.partial(pickle.dumps, item), name)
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
        elif isinstance(item, contextlib.ContextDecorator) and "func" in vars(item):
            # As a decorator, it starts a new generator for each call.
            self._follow(tuple(x for key, x in vars(item).items() if key != "gen"), name)
        elif isinstance(item, weakref.ref):
            self._follow(item(), name)
        elif isinstance(item, contextvars.ContextVar):
            self._hold_result(functools.partial(item.get, None), name)
            self._follow(item.get(None), name)
        elif isinstance(item, MappingView):
            self._follow(getattr(item, "mapping", getattr(item, "_mapping", None)), name)
        elif isinstance(item, threading.local):
            for key in list(vars(item)):
                self._when_named(key, self._hold_attribute, item, key, f"{name}.{key}")
        else:
            self._visit_object(item, name)

    def _visit_cache(self, cache: Any, name: str) -> None:
        self._hold_result(lambda: "{0.misses} {0.currsize}".format(cache.cache_info()), name)
        parts = [x for x in gc.get_referents(cache) if x is not vars(cache)]
        kept = tuple(x for part in parts for x in (part.values() if type(part) is dict else [part]))
        self.places.append((Place(cache, None, False), tuple(data_in(kept))))
        self._follow(tuple(x for x in kept if not isinstance(x, type)), name)

    def _visit_function(self, function: types.FunctionType) -> None:
        module_name = function.__globals__.get("__name__")
        if is_ours(module_name):
            self._follow(vars(function).get("__wrapped__"), function.__name__)
            return
        code = function.__code__
        names = names_in(code)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._hold_attribute(cell, "cell_contents", variable)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._follow(defaults, f"{function.__name__}'s defaults")
        self._visit_attributes(function, function.__name__)
        is_own = False
        if not is_library(module_name, code.co_filename):
            self._visit_globals(function, names)
            is_own = not self._is_foreign(function.__globals__)
        self._name(names.attributes, is_own)

    def _visit_globals(self, function: types.FunctionType, names: Names) -> None:
        variables = function.__globals__
        self._package = self._package or package_of(variables.get("__name__"))
        is_foreign = self._is_foreign(variables)
        for variable in sorted(names.variables):
            if not is_foreign or not _leads_away(variables.get(variable), variables):
                self._hold_item(variables, variable, variable)
        if not is_foreign:
            for variable in sorted(names.variables - variables.keys()):
                self._follow(vars(builtins).get(variable), variable)
            for module in names.modules:
                for each in (module, package_of(module), variables.get("__package__")):
                    self._follow(sys.modules.get(each or module), module)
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
        is_foreign = self._is_foreign(members)
        for key, member in [x for x in members.items() if not x[0].startswith("__")]:
            path = f"{name}.{key}"
            if not is_constant and not is_foreign:
                self._when_named(key, self._hold_item, members, key, path)
                continue
            action = functools.partial(self._hold_item, members, key, path)
            if is_constant:
                action = functools.partial(self._follow, member, path)
            # Only a name that is spelled out leads into a library. Any code may draw numbers.
            spelled = key, not (module is random or is_ours(module.__name__))
            if spelled in self._spelled:
                action()
            else:
                self._unspelled.setdefault(spelled, []).append(action)

    def _visit_class(self, kind: type, name: str, unused: Any) -> None:
        for base in kind.__mro__:
            for key, member in () if is_opaque(base) else list(vars(base).items()):
                if not (key.startswith("__") and key.endswith("__")):
                    if not isinstance(member, types.MemberDescriptorType):
                        self._when_named(key, self._hold_member, kind, key, f"{name}.{key}")
                elif isinstance(member, types.FunctionType) or hasattr(member, "__wrapped__"):
                    if key in unused:
                        self._when_named(key, self._follow, member, name)
                    else:
                        self._follow(member, name)

    def _hold_member(self, kind: type, key: str, name: str) -> None:
        """In the class that has it, and in those that could come to override it."""
        for base in itertools.filterfalse(is_opaque, kind.__mro__):
            if (id(base), key) not in self.seen:
                self.seen[id(base), key] = base
                member = vars(base).get(key, _Check.item)
                self.guards.append(Guard(_Check.item, vars(base), key, member, name))
                self.places.append((Place(base, key, True), member))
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
        elif is_foreign_native(item) or any(
            hasattr(kind, each) for each in ("__next__", "__array__", "__dlpack__", "tobytes")
        ):
            self.obstacle = f"it cannot tell if {name}, a {kind.__name__}, has changed"
            return
        members = getattr(item, "__dict__", None) if kind.__dictoffset__ else None
        if members is not None:
            self._follow(members.get("__wrapped__"), name)
        if is_ours(kind.__module__):
            if package_of(kind.__module__) == "numpy":  # Such as a polynomial.
                self._follow(members, name)
            return
        self._visit_class(kind, name, _NOT_OPERATORS)
        if members is not None:
            self.guards.append(Guard(_Check.contents, members, None, tuple(members), name))
            self._visit_attributes(item, name)
        for base in kind.__mro__:
            for key, member in vars(base).items() if hasattr(base, "__slots__") else ():
                if isinstance(member, types.MemberDescriptorType):
                    self._when_named(key, self._hold_attribute, item, key, f"{name}.{key}")
                    self.leads_back |= item is self._instance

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


def data_in(value: Any) -> Iterator[Any]:
    """The tensors and kfuse's arrays in a value, through tuples."""
    if isinstance(value, tuple):
        for each in value:
            yield from data_in(each)
    elif type(value) is Tensor or (is_array(value) and type(value) is not np.ndarray):
        yield value
