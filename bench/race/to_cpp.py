"""Writes the workloads as C++, by running each on values that note what is done to them.

usage: python -m race.to_cpp FILE
"""

import dataclasses
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from .workloads import CORE, WIDER, Ops, Workload

INPUTS = {
    "m": "matrix",
    "p": "positive",
    "t": "transposed",
    "v": "vector",
    "9": "mask",
    "i": "infinite_mask",
}


class Term:
    def __init__(self, form: str, *operands: Any, shape: tuple[int, ...] = ()) -> None:
        self.form, self.operands, self.shape = form, operands, shape

    def __add__(self, other: Any) -> "Term":
        return Term("({} + {})", self, other)

    def __sub__(self, other: Any) -> "Term":
        return Term("({} - {})", self, other)

    def __mul__(self, other: Any) -> "Term":
        return Term("({} * {})", self, other)

    def __truediv__(self, other: Any) -> "Term":
        return Term("({} / {})", self, other)

    def __neg__(self) -> "Term":
        return Term("-{}", self)

    def __getitem__(self, key: tuple[slice, slice]) -> "Term":
        return Term("columns({}, {}, {})", self, *key[1].indices(self.shape[1])[:2])

    @property
    def T(self) -> "Term":
        return Term("transpose({})", self)


def _function(name: str) -> Any:
    def call(*arguments: Any) -> Term:
        flat = [x for each in arguments for x in (each if isinstance(each, list) else [each])]
        given = [x for x in flat if x is not None]
        return Term(f"{name}({', '.join(['{}'] * len(given))})", *given)

    return call


def _body(results: list[Term]) -> str:
    """A term that is used once stays a temporary, as a programmer would leave it."""
    uses: Counter[Term] = Counter()
    names: dict[Term, str] = {}
    lines: list[str] = []

    def count(term: Any) -> None:
        if isinstance(term, Term):
            uses[term] += 1
            for operand in term.operands if uses[term] == 1 else ():
                count(operand)

    def spell(term: Any) -> str:
        if not isinstance(term, Term):
            return repr(term)
        if term not in names:
            text = term.form.format(*map(spell, term.operands))
            if uses[term] == 1 or not term.operands:
                return text
            names[term] = f"t{len(names)}"
            lines.append(f"const auto {names[term]} = {text};")
        return names[term]

    for result in results:
        count(result)
    returned = ", ".join(map(spell, results))
    return " ".join([*lines, f"return std::vector{{{returned}}};"])


def _entry(name: str, workload: Workload) -> str:
    ops = Ops(*(_function(field.name) for field in dataclasses.fields(Ops)))
    inputs = [Term(f"in[{i}]", shape=shape) for i, shape in enumerate(workload.shapes(1))]
    results = workload.function(ops, *inputs)
    body = _body(list(results) if isinstance(results, tuple) else [results])
    kinds = ", ".join(f"Input::{INPUTS[kind]}" for kind in workload.inputs)
    return (
        f'  workload("{name}", {{{kinds}}}, DType::{workload.dtype}, {workload.columns},'
        f"\n    [](const auto& in) {{ {body} }}),\n"
    )


def _table(name: str, workloads: dict[str, Workload]) -> str:
    entries = "".join(_entry(*item) for item in workloads.items())
    return f"std::vector<Workload> {name}_workloads() {{ return {{\n{entries}}}; }}\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_table("core", CORE) + _table("wider", WIDER))
