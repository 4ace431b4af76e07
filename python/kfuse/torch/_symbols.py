"""PyTorch's symbolic sizes, as the named sizes and the checks of an exported program."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

import kfuse as kf
from kfuse._core import _larger_size
from kfuse.torch import _host
from kfuse.torch._rules import UnsupportedError

MOST = 2**63 - 1


def formula_of(size: Any) -> Any:
    return (
        size.node.expr
        if isinstance(size, torch.SymInt | torch.SymBool | torch.SymFloat)
        else sympy.sympify(size)
    )


def _least(a: Any, b: Any) -> Any:
    return -_larger_size(-a, -b)


def _is_positive(a: Any) -> Any:
    return _least(_larger_size(a, 0), 1)


def _differ(a: Any, b: Any) -> Any:
    return _is_positive(a - b) + _is_positive(b - a)


# By the name of a formula's class. A truth is 0 or 1.
OPERATIONS: dict[str, Any] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": lambda *sizes: reduce(_larger_size, sizes),
    "Min": lambda *sizes: reduce(_least, sizes),
    "FloorDiv": lambda a, b: a // b,
    "CleanDiv": lambda a, b: a // b,
    "Mod": lambda a, b: a % b,
    "PythonMod": lambda a, b: a % b,
    "Equality": lambda a, b: 1 - _differ(a, b),
    "Unequality": _differ,
    "StrictGreaterThan": lambda a, b: _is_positive(a - b),
    "StrictLessThan": lambda a, b: _is_positive(b - a),
    "GreaterThan": lambda a, b: _is_positive(a - b + 1),
    "LessThan": lambda a, b: _is_positive(b - a + 1),
    "And": lambda *truths: math.prod(truths),
    "Or": lambda *truths: reduce(_larger_size, truths),
    "Not": lambda truth: 1 - truth,
    "BooleanTrue": lambda: 1,
    "BooleanFalse": lambda: 0,
}


FLOAT_OPERATIONS: dict[str, Any] = {
    "Add": OPERATIONS["Add"],
    "Mul": OPERATIONS["Mul"],
    "ToFloat": lambda a: a,
    "IntTrueDiv": kf.divide,
    "FloatTrueDiv": kf.divide,
    "FloatPow": kf.pow,
    "OpaqueUnaryFn_sqrt": kf.sqrt,
}


def _but_for_ones(condition: Any) -> Any:
    """A comparison of strides has a factor of `size - 1`, since PyTorch takes no size to be 1."""
    if not isinstance(condition, sympy.Lt | sympy.Gt | sympy.Ne):
        return condition
    factors = sympy.Mul.make_args(sympy.factor(condition.lhs - condition.rhs))
    kept = [each for each in factors if not (each + 1).is_Symbol]
    return condition if len(kept) == len(factors) else condition.func(sympy.Mul(*kept), 0)


def chosen_names(shape_env: Any) -> dict[Any, str]:
    """Of the user's Dims, by their formulas."""
    names = shape_env.source_name_to_debug_name
    return {
        shape_env.replace(symbol): names[source.name]
        for symbol, sources in shape_env.var_to_sources.items()
        for source in sources
        if source.name in names
    }


class Symbols:
    """Each formula that is an input's extent gets a name, unless it is a sum of those that have."""

    def __init__(self, ranges: dict[Any, Any], chosen: dict[Any, str]) -> None:
        self.ranges, self.chosen = ranges, chosen
        self.never_one: set[Any] = set()
        self.names: dict[Any, str] = {}
        self.values: dict[Any, Any] = {}

    def name(self, formula: Any, name: str) -> None:
        if formula.is_number or formula in self.names:
            return
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in name)
        while name in self.names.values() or not name.isidentifier():
            name = f"_{name}"
        self.names[formula] = name

    def text_of(self, formula: Any) -> str:
        return str(formula.xreplace({old: sympy.Symbol(new) for old, new in self.names.items()}))

    def axis_of(self, formula: Any) -> str | None:
        """As `Program.described` takes it, if it can be said so."""
        if formula in self.names:
            return self.names[formula]
        terms = formula.as_coefficients_dict().items()
        is_sum = all(n.is_Integer and (term == 1 or term in self.names) for term, n in terms)
        return self.text_of(formula) if is_sum and not formula.is_number else None

    def evaluate(self, formula: Any) -> Any:
        if formula in self.values:
            return self.values[formula]
        if formula.is_Integer:
            return int(formula)
        kind = type(formula).__name__
        if kind in ("Pow", "PowByNatural") and formula.args[1].is_Integer and formula.args[1] > 0:
            return math.prod([self.evaluate(formula.args[0])] * int(formula.args[1]))
        if kind == "TruncToInt" and (scaled := formula.args[0].as_coeff_Mul())[1].is_Function:
            above, below = float(scaled[0]).as_integer_ratio()
            if type(scaled[1]).__name__ == "ToFloat" and above > 0 and below <= 1 << 20:
                return self.evaluate(scaled[1].args[0]) * above // below
        if kind == "Symbol":
            raise UnsupportedError("a size depends on the data")
        if kind not in OPERATIONS:
            raise UnsupportedError(f"a size needs {kind}, and kfuse's sizes are only integers")
        return OPERATIONS[kind](*map(self.evaluate, formula.args))

    def evaluate_float(self, formula: Any) -> Any:
        """As a tensor, since sizes are only integers."""
        kind = type(formula).__name__
        if kind in FLOAT_OPERATIONS:
            return FLOAT_OPERATIONS[kind](*map(self.evaluate_float, formula.args))
        number = float(formula) if formula.is_number else self.evaluate(formula)
        return kf.full((), number, dtype=kf.float64, engine=_host.engine())

    def bind(self, extents: list[tuple[Any, Any, str]]) -> None:
        """Takes each input's extents: the traced formula, the Size, and what to call that."""
        for formula, size, _ in extents:
            if formula in self.names and formula not in self.values:
                self.values[formula] = size
                self._check_range(formula)
        for formula, size, what in extents:
            if self.values.get(formula) is not size:
                named = "" if formula.is_number else f", which is {self.text_of(formula)},"
                wanted = self.evaluate(formula)
                kf.require_size(size, wanted, wanted, what + named)

    def _check_range(self, formula: Any) -> None:
        size, name = self.values[formula], self.names[formula]
        if (known := self.ranges.get(formula)) is not None:
            # PyTorch traces as if no size were under 2, and then lets a size be 1.
            is_assumed = known.lower == 2 and formula not in self.chosen
            least = 1 if is_assumed else max(known.lower, -MOST)
            least = max(least, 2) if formula in self.never_one else least
            kf.require_size(size, int(least), int(min(known.upper, MOST)), name)
        if formula.is_Symbol or len(formula.free_symbols) != 1:
            return
        (root,) = formula.free_symbols
        step, start = formula.coeff(root), formula.subs(root, 0)
        if root not in self.names and step * root + start == formula:
            self.values[root] = (size - int(start)) // int(step)
            kf.require_size((size - int(start)) % int(step), 0, 0, f"({name} - {start}) % {step}")

    def require(self, conditions: Iterable[Any]) -> None:
        """Leaves out those that hold for any sizes that PyTorch might have traced."""
        traced = {
            symbol: ValueRanges(min(max(known.lower, 2), known.upper), known.upper)
            for symbol, known in self.ranges.items()
            if getattr(symbol, "is_Symbol", False)
        }
        for condition in dict.fromkeys(map(_but_for_ones, conditions)):
            is_bounded = condition.free_symbols <= traced.keys()
            if not is_bounded or bound_sympy(condition, traced).lower != sympy.true:
                name = f"the truth of {self.text_of(condition)}, which the trace relied on,"
                kf.require_size(self.evaluate(condition), 1, 1, name)
