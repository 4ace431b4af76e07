"""What a function's code names, and whose code it is."""

import dis
import functools
import os
import re
import sys
import sysconfig
import types
from typing import Any, NamedTuple

_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
# The C API's two kinds, then pybind11's, nanobind's and Cython's.
_NATIVE_METHODS = {"method_descriptor", "wrapper_descriptor"}
_NATIVE_METHODS |= {"instancemethod", "nb_method", "cython_function_or_method"}


class Names(NamedTuple):
    """What some code may look up. A string in it counts as an attribute."""

    variables: frozenset[str]  # Global ones.
    attributes: frozenset[str]
    modules: frozenset[str]


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    """With those of the functions inside it."""
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    variables = {name for op, name in steps if op.endswith(("_GLOBAL", "LOAD_NAME"))}
    attributes = {name for op, name in steps if op.endswith(("_ATTR", "_METHOD", "IMPORT_FROM"))}
    modules = {name for op, name in steps if op == "IMPORT_NAME"}
    for constant in code.co_consts:
        if isinstance(constant, str):
            attributes.update([constant, *re.findall(r"\{\w*\.(\w+)", constant)])  # As in "{0.dt}".
        elif isinstance(constant, types.CodeType):
            for names, more in zip(
                (variables, attributes, modules), names_in(constant), strict=True
            ):
                names.update(more)
    return Names(frozenset(variables), frozenset(attributes), frozenset(modules))


def package_of(module_name: Any) -> str:
    """The first part of the name."""
    return str(module_name).partition(".")[0]


def is_ours(module_name: Any) -> bool:
    """Whether its code keeps no state that a capture could miss. Generators are seen by type."""
    return package_of(module_name) in ("kfuse", "numpy")


def is_library(module_name: Any, path: str | None) -> bool:
    """Whether its globals are taken to be constant."""
    is_standard = package_of(module_name) in sys.stdlib_module_names
    return is_ours(module_name) or (
        is_standard and (not path or path.startswith(_STANDARD_LIBRARY))
    )


def is_opaque(kind: type) -> bool:
    """Whether the members of a class need no guards."""
    is_immutable = bool(kind.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE
    return is_immutable or is_ours(kind.__module__)


def is_foreign_native(item: object) -> bool:
    """Whether another package's compiled code keeps a part of its state."""
    kind = type(item)
    if kind.__module__ == "nanobind":  # Its functions share one type, whoever's they are.
        return not is_ours(item.__module__)
    return any(
        type(member).__name__ in _NATIVE_METHODS
        for base in kind.__mro__
        if not is_library(base.__module__, None)
        for member in vars(base).values()
    )
