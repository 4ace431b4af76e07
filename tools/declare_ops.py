"""Declares the ops of include/kfuse/detail/op_lists.hpp in C++, C and Python.

The declarations are written out, and not made by a macro, because people and binding generators
read the headers. With --check it changes nothing, and fails if any is out of date.
"""

import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CPP = {
    "UNARY": "KFUSE_API Tensor {}(Tensor x);  ///< {}\n",
    "BINARY": "KFUSE_API Tensor {}(Operand x1, Operand x2);  ///< {}\n",
}
C = {
    "UNARY": "KFUSE_C_API kfuse_status kfuse_{}(const kfuse_tensor* x, kfuse_tensor** out);\n",
    "BINARY": "KFUSE_C_API kfuse_status kfuse_{}(kfuse_operand a, kfuse_operand b, "
    "kfuse_tensor** out);\n",
}

Row = tuple[str, str, str]  # UNARY or BINARY, the name, and the description.


def replace(pattern: str, new: str, text: str) -> str:
    """Puts `new` in place of the pattern's group."""
    (found,) = re.finditer(pattern, text, re.DOTALL)
    return text[: found.start(1)] + new + text[found.end(1) :]


def header(text: str, forms: dict[str, str], rows: list[Row]) -> str:
    lines = [forms[kind].format(*row) for wanted in forms for kind, *row in rows if kind == wanted]
    return replace(r"hpp: begin\.[^\n]*\n(.*?)/[/*] Written from", "".join(lines), text)


def padded(name: str) -> str:
    """So that log2 sorts before log10, as the linter has it."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(3), name)


def package(text: str, rows: list[Row]) -> str:
    def names_in(pattern: str) -> set[str]:
        (listed,) = re.findall(pattern, text, re.DOTALL)
        return {*re.findall(r"\w+", listed), *(name for _, name, _ in rows)}

    imports, exports = r"from kfuse\._core import \(\n(.*?)\)", r"__all__ = \[\n(.*?)\]"
    imported = sorted(names_in(imports), key=lambda name: (name.islower(), padded(name.lower())))
    exported = " ".join(f'"{name}",' for name in sorted(names_in(exports), key=padded))
    lines = textwrap.fill(exported, 100, initial_indent="    ", subsequent_indent="    ")
    text = replace(imports, "".join(f"    {name},\n" for name in imported), text)
    return replace(exports, lines + "\n", text)


def main() -> None:
    table = (ROOT / "include/kfuse/detail/op_lists.hpp").read_text()
    rows: list[Row] = re.findall(r'(UNARY|BINARY)\((\w+), \w+, \d+, "(.*)",', table)
    for name, forms in (
        ("include/kfuse/ops.hpp", CPP),
        ("include/kfuse/kfuse.h", C),
        ("python/kfuse/__init__.py", None),
    ):
        old = (ROOT / name).read_text()
        new = header(old, forms, rows) if forms else package(old, rows)
        if re.sub(r"\s|///<", "", old) == re.sub(r"\s|///<", "", new):  # As formatted.
            continue
        if "--check" in sys.argv:
            sys.exit(f"{name} does not declare the ops that op_lists.hpp lists: ./run format")
        (ROOT / name).write_text(new)


if __name__ == "__main__":
    main()
