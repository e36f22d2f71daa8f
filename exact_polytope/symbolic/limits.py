"""Variables of integration and their limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy

from exact_polytope.polynomials import VARIABLE_TYPES, is_variable, parse_expression
from exact_polytope.symbolic.algebra import Algebra
from exact_polytope.symbolic.nodes import Node
from exact_polytope.symbolic.parsing import find_case_atoms, parse_diagram


@dataclass(frozen=True)
class Limits:
    """A variable of integration and its range."""

    variable: sympy.Symbol
    low: sympy.Expr
    high: sympy.Expr

    @classmethod
    def parse(cls, specification: Any) -> Limits:
        if is_variable(specification):
            return cls(specification, -sympy.oo, sympy.oo)
        if not (
            isinstance(specification, tuple | list | sympy.Tuple)
            and len(specification) == 3
            and is_variable(specification[0])
        ):
            raise ValueError(
                f"a variable is a symbol or (symbol, low, high), got {specification!r}"
            )
        bounds = [
            sympy.S(bound)
            if bound in (sympy.oo, -sympy.oo)
            else parse_expression(bound, f"a limit of {specification[0]}")
            for bound in specification[1:]
        ]
        return cls(specification[0], *bounds)

    @property
    def is_finite(self) -> bool:
        return {self.low, self.high}.isdisjoint({sympy.oo, -sympy.oo})

    @property
    def symbols(self) -> set[sympy.Symbol]:
        return self.low.atoms(*VARIABLE_TYPES) | self.high.atoms(*VARIABLE_TYPES)

    @property
    def atoms(self) -> list[sympy.Expr]:
        bounds = {self.low, self.high} - {sympy.oo, -sympy.oo}
        return [atom for bound in bounds for atom in find_case_atoms(bound)]

    def rename_symbols(self, names: dict[sympy.Symbol, sympy.Symbol]) -> Limits:
        return Limits(self.variable, self.low.xreplace(names), self.high.xreplace(names))

    def build_indicator(self, algebra: Algebra) -> Node:
        """1 between the limits, -1 there if they are reversed, and 0 elsewhere."""

        def test_above(bound: sympy.Expr) -> Node:
            if bound in (sympy.oo, -sympy.oo):
                return algebra.zero if bound is sympy.oo else algebra.one
            return algebra.test_positive(parse_diagram(self.variable - bound, algebra), None)

        return algebra.subtract(test_above(self.low), test_above(self.high))


def parse_limits(variables: Sequence[Any]) -> tuple[list[Limits], dict[sympy.Symbol, sympy.Symbol]]:
    """Parse the limits, and rename each variable that also occurs in an outer integral."""
    limits = list(map(Limits.parse, variables))
    renamed: dict[sympy.Symbol, sympy.Symbol] = {}
    for index, inner in enumerate(limits):
        outside = {outer.variable for outer in limits[index + 1 :]}
        if inner.variable in outside.union(*[outer.symbols for outer in limits[index:]]):
            name = {inner.variable: sympy.Dummy(str(inner.variable))}
            limits[:index] = [earlier.rename_symbols(name) for earlier in limits[:index]]
            limits[index] = Limits(name[inner.variable], inner.low, inner.high)
            renamed = name | renamed
        else:
            renamed.setdefault(inner.variable, inner.variable)
    return limits, {old: new for old, new in renamed.items() if old != new}
