"""From SymPy expressions and conditions to diagrams."""

from collections.abc import Iterator

import sympy
from sympy.core.relational import Relational
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import Boolean, BooleanAtom, BooleanFunction

from exact_polytope.polynomials import expand_polynomial, find_atoms, is_arithmetic
from exact_polytope.recursion import reduce_balanced
from exact_polytope.symbolic.algebra import Algebra
from exact_polytope.symbolic.nodes import Node

_CASES = (sympy.Piecewise, sympy.Max, sympy.Min, sympy.Abs, sympy.Heaviside, sympy.sign)
_CONDITIONS = (Relational, BooleanFunction, BooleanAtom)


def find_case_atoms(expression: sympy.Basic) -> Iterator[sympy.Expr]:
    """The atoms of every case's value and condition."""
    return find_atoms(expression, (*_CASES, *_CONDITIONS, ExprCondPair))


def parse_diagram(expression: sympy.Basic, algebra: Algebra) -> Node:
    """The diagram of an expression. A condition denotes its indicator function."""
    if isinstance(expression, _CONDITIONS):
        return _parse_condition(expression, algebra)
    if _is_polynomial(expression):
        return algebra.make_leaf(
            expand_polynomial(expression, algebra.ring, algebra.counter.check_terms)
        )
    if isinstance(expression, sympy.Piecewise):

        def select_first(a: tuple[Node, Node], b: tuple[Node, Node]) -> tuple[Node, Node]:
            return algebra.choose(a[0], algebra.one, b[0]), algebra.choose(a[0], a[1], b[1])

        cases = [
            (_parse_condition(c, algebra), parse_diagram(value, algebra))
            for value, c in expression.args
        ]
        covered, value = reduce_balanced(select_first, cases)
        return algebra.choose(covered, value, algebra.undefined)
    parts = [parse_diagram(argument, algebra) for argument in expression.args]
    match expression:
        case sympy.Add():
            return algebra.add(*parts)
        case sympy.Mul():
            return algebra.multiply(*parts)
        case sympy.Pow():
            return algebra.raise_to_power(parts[0], int(expression.exp))
        case sympy.Max():
            return reduce_balanced(algebra.take_maximum, parts)
        case sympy.Min():
            return reduce_balanced(algebra.take_minimum, parts)
        case sympy.Abs():
            return algebra.take_maximum(parts[0], algebra.subtract(algebra.zero, parts[0]))
    at_zero: Node
    below: Node
    if isinstance(expression, sympy.Heaviside):
        at_zero, below = parts[1], algebra.zero
    else:
        at_zero, below = algebra.zero, algebra.subtract(algebra.zero, algebra.one)
    not_positive = algebra.choose(algebra.test_positive(parts[0], False), at_zero, below)
    return algebra.choose(algebra.test_positive(parts[0], True), algebra.one, not_positive)


def _is_polynomial(expression: sympy.Basic) -> bool:
    if is_arithmetic(expression):
        return all(map(_is_polynomial, expression.args))
    return not isinstance(expression, _CASES)


def _parse_condition(condition: Boolean, algebra: Algebra) -> Node:
    one, zero, choose = algebra.one, algebra.zero, algebra.choose
    if isinstance(condition, BooleanAtom):
        return one if condition else zero
    if isinstance(condition, Relational):
        left, right = (parse_diagram(side, algebra) for side in condition.args)
        difference = algebra.subtract(
            *(right, left) if condition.rel_op[0] == "<" else (left, right)
        )
        if condition.rel_op in ("==", "!="):
            equal = choose(
                algebra.test_positive(difference, True),
                zero,
                algebra.test_positive(difference, False),
            )
            return equal if condition.rel_op == "==" else choose(equal, zero, one)
        return algebra.test_positive(difference, strict=len(condition.rel_op) == 1)
    if not isinstance(condition, BooleanFunction):
        raise ValueError(f"conditions must be linear inequalities, got {condition}")
    if not isinstance(condition, sympy.And | sympy.Or | sympy.Not | sympy.ITE):
        return _parse_condition(condition.to_nnf(simplify=False), algebra)
    parts = [_parse_condition(argument, algebra) for argument in condition.args]
    match condition:
        case sympy.And():
            return algebra.conjoin(*parts)
        case sympy.Or():
            return reduce_balanced(lambda a, b: choose(a, one, b), parts)
        case sympy.Not():
            return choose(parts[0], zero, one)
    return choose(*parts)
