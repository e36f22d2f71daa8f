"""`integrate`: definite integrals of piecewise polynomials, with SymPy in and out."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy

from exact_polytope.budget import MAX_CELLS, parse_integer
from exact_polytope.polynomials import build_ring, parse_expression, require_polynomial
from exact_polytope.symbolic.algebra import Algebra
from exact_polytope.symbolic.conversion import to_piecewise
from exact_polytope.symbolic.elimination import eliminate
from exact_polytope.symbolic.limits import Limits, parse_limits
from exact_polytope.symbolic.nodes import Branch, Node, iterate_bottom_up
from exact_polytope.symbolic.parsing import find_case_atoms, parse_diagram


def integrate(expression: Any, *variables: Any, max_cells: int = MAX_CELLS) -> sympy.Expr:
    """The exact integral of a piecewise polynomial, as a function of the other symbols.

    Args:
        expression: polynomials under linear conditions, built with ``Piecewise``, ``Max``,
            ``Min``, ``Abs``, ``Heaviside`` and ``sign``. A condition denotes its indicator.
        variables: innermost first, each ``(x, low, high)`` or a bare ``x`` for the whole real
            line. Limits may be infinite, or piecewise linear in other symbols.
        max_cells: the most convex cells to examine before raising ``BudgetExceededError``.

    Returns:
        A ``Piecewise``, or a plain expression if one case covers everything.

    Raises:
        ValueError: if the integrand is not a piecewise polynomial, or the integral diverges.
        BudgetExceededError: if the computation exceeds ``max_cells``.
    """
    limits, bound = parse_limits(variables)
    expression = parse_expression(expression, "the integrand").xreplace(bound)
    algebra = build_algebra(find_case_atoms(expression), limits, max_cells)
    terms = [
        [parse_diagram(factor, algebra) for factor in (term.args if term.is_Mul else [term])]
        for term in (expression.args if expression.is_Add else [expression])
    ]
    return to_piecewise(integrate_terms(terms, limits, algebra), algebra)


def build_algebra(atoms: Iterable[sympy.Expr], limits: Sequence[Limits], max_cells: int) -> Algebra:
    """Build the algebra for an integrand with the given ``atoms`` and ``limits``."""
    variables = [limit.variable for limit in limits]
    ring = build_ring([*atoms, *variables, *(atom for limit in limits for atom in limit.atoms)])
    require_polynomial(ring.symbols, variables)
    return Algebra(ring, parse_integer(max_cells, "max_cells"))


def integrate_terms(terms: list[list[Node]], limits: Sequence[Limits], algebra: Algebra) -> Node:
    """The integral of a sum of products."""
    indicators = [limit.build_indicator(algebra) for limit in limits]
    variables = [algebra.ring.symbols.index(limit.variable) for limit in limits]
    nodes = (node for factors in terms for factor in factors for node in iterate_bottom_up(factor))
    # Terms and factors can be integrated separately only if none can diverge or be undefined alone.
    if not all(limit.is_finite for limit in limits) or algebra.undefined in nodes:
        total = algebra.add(*[algebra.multiply(*factors) for factors in terms])
        return eliminate(algebra.multiply(total, *indicators), variables, algebra)
    polynomials = [algebra.multiply(*f) for f in terms if not any(isinstance(n, Branch) for n in f)]
    terms = [
        [algebra.add(*polynomials)],
        *[f for f in terms if any(isinstance(n, Branch) for n in f)],
    ]
    return algebra.add(*[_eliminate_factors([*f, *indicators], variables, algebra) for f in terms])


def _eliminate_factors(factors: list[Node], pending: list[int], algebra: Algebra) -> Node:
    """Variable elimination: multiply only the factors that share the next variable."""
    scoped = [(factor, _get_scope(factor)) for factor in factors]
    while pending and all(factor is not algebra.zero for factor, _ in scoped):
        linked = set().union(*[scope for _, scope in scoped if pending[0] in scope])
        product = algebra.multiply(*[factor for factor, scope in scoped if scope <= linked])
        scoped = [(factor, scope) for factor, scope in scoped if not scope <= linked]
        finished = linked.difference(*[scope for _, scope in scoped])
        result = eliminate(product, [v for v in pending if v in finished], algebra)
        scoped.append((result, _get_scope(result)))
        pending = [variable for variable in pending if variable not in finished]
    return algebra.zero if pending else algebra.multiply(*[factor for factor, _ in scoped])


def _get_scope(root: Node) -> set[int]:
    """The variables that a diagram's decisions or leaves contain."""
    return {
        index
        for node in iterate_bottom_up(root)
        for vector in ([node.decision.direction] if isinstance(node, Branch) else node.value or ())
        for index, entry in enumerate(vector)
        if entry
    }
