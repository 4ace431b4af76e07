"""Lets NumPy's submodules be imported from here, as in `from kfuse.array_api.typing import ...`."""

import importlib
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kfuse.array_api._standing import borrowed

PREFIX = "kfuse.array_api."


class _Submodules(MetaPathFinder, Loader):
    def find_spec(self, name: str, _path: Any, _target: Any = None) -> ModuleSpec | None:
        inner = name.removeprefix(PREFIX)
        is_public = inner != name and "._" not in name and inner not in ("fft", "linalg", "random")
        if not is_public or importlib.util.find_spec(f"numpy.{inner}") is None:
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        inner = module.__name__.removeprefix(PREFIX)
        importlib.import_module(f"numpy.{inner}")
        sys.modules[module.__name__] = borrowed(inner)


# Before the usual one, which would load a second copy of a module from NumPy's folders.
sys.meta_path.insert(0, _Submodules())
