"""No public name may go, since programs rest on them. tests/public_names.txt lists them all.

Run this file to add new ones to that list. It never takes one out.
"""

import inspect
import re
import subprocess
from pathlib import Path

import numpy

import kfuse
import kfuse.array_api

ROOT = Path(__file__).resolve().parents[2]
LIST = ROOT / "tests/public_names.txt"
NOT_PROMISED = re.compile(r"experimental|kfuse::detail::|kfuse::runtime::", re.IGNORECASE)
# What any class has, or Python or nanobind adds.
MACHINERY = re.compile(
    r"_[^_].*|__(doc|module|dict|weakref|new|nb_.*|annot.*|static_attributes|firstlineno)__"
)
FIELD = re.compile(
    r"(?m)^  (?!static|friend|using|enum)\w[^=;{\n]*?[>*&\w] (\w+)(?: = .*|\{.*\})?;$"
)


def exported_symbols():
    maps = Path("/proc/self/maps").read_text()
    command = ["nm", "-D", "-C", "--defined-only", re.search(r"/.*/libkfuse\.so.*", maps)[0]]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # A weak symbol is an inline function's, which each program has for itself.
    for symbol in re.findall(r"^\w+ [TDBR] (.*)", table, re.MULTILINE):
        text = r"std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
        yield "symbol " + symbol.replace(text, "std::string")


def header_names():
    """C's types, fields and constants, and the environment's variables, have no symbols."""
    headers = "".join(
        header.read_text()
        for header in (ROOT / "include/kfuse").glob("*.h")
        if header.stem != "experimental"
    )
    code = re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)
    for body in re.findall(r"enum \{(.*?)\}", code, re.DOTALL):
        yield from (f"c {name} = {i}" for i, name in enumerate(re.findall(r"\w+", body)))
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", code, re.DOTALL):
        fields = (" ".join(field.split()) for field in body.split(";")[:-1])
        yield from (f"c {name} {i}: {field}" for i, field in enumerate(fields))
    source = (ROOT / "runtime/system/environment.cpp").read_text()
    yield from (f"environment {name}" for name in re.findall(r'"(KFUSE_\w+)"', source))


def struct_fields():
    """With their places, since a struct may be initialised in order."""
    for header in (ROOT / "include/kfuse").glob("*.hpp"):
        code = re.sub(r" *//.*", "", header.read_text()).replace("\n      ", " ")
        for name, body in re.findall(r"(?ms)^struct (?:KFUSE_API )?(\w+) \{$(.*?)^\};", code):
            fields = (each for each in FIELD.findall(body) if each not in ("const", "noexcept"))
            yield from (f"c++ {header.name} {name} {i}: {each}" for i, each in enumerate(fields))


def keywords_of(function):
    if signatures := getattr(function, "__nb_signature__", None):
        names = re.findall(r"[(,] ?(\w+):", " ".join(each[0] for each in signatures))
        return [name for name in names if not re.fullmatch(r"arg\d*", name)]
    if inspect.isfunction(function):
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        parameters = inspect.signature(function).parameters.values()
        return [each.name for each in parameters if each.kind in kinds and each.name != "self"]
    return []


def python_names(thing, path):
    yield f"python {path}"
    yield from (f"python {path}({keyword}=)" for keyword in keywords_of(thing))
    if inspect.ismodule(thing):
        members = thing.__all__ + ["compile"] * (thing is kfuse)
    elif inspect.isclass(thing):
        members = getattr(thing, "__members__", None) or vars(thing)
    else:
        return
    for name in members:
        if not MACHINERY.fullmatch(name):
            yield from python_names(getattr(thing, name), f"{path}.{name}")


def torch_names():
    """From the source, so that the list is the same without PyTorch."""
    source = (ROOT / "python/kfuse/torch/__init__.py").read_text()
    listed = re.search(r"__all__ = \[(.*?)\]", source, re.DOTALL)[1]
    return (f"python kfuse.torch.{name}" for name in re.findall(r"\w+", listed))


def array_names():
    """The rest are NumPy's and the standard's, and have tests of their own."""
    own = set(kfuse.array_api.__all__) - set(dir(numpy))
    return (
        name
        for each in own
        for name in python_names(getattr(kfuse.array_api, each), f"kfuse.array_api.{each}")
    )


def present_names():
    names = *exported_symbols(), *header_names(), *python_names(kfuse, "kfuse"), *torch_names()
    names += (*array_names(),)
    return {name for name in (*names, *struct_fields()) if not NOT_PROMISED.search(name)}


def listed_names():
    return set(LIST.read_text().splitlines())


def test_no_public_name_has_gone():
    assert not listed_names() - present_names()


def test_every_public_name_is_listed():
    assert not present_names() - listed_names(), f"if they are meant: ./run python {__file__}"


if __name__ == "__main__":
    LIST.write_text("".join(f"{name}\n" for name in sorted(listed_names() | present_names())))
