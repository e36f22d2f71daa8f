"""Definite integration of a diagram over some of its variables.

On a convex case, the integral over x is the antiderivative at the least upper bound, minus that at
the greatest lower bound. A bound is active exactly on the projection of its facet, so each
facet gives one term in one variable fewer. Faces reached in different orders share their term.
"""

from collections.abc import Iterator, Sequence

from sympy.polys.rings import PolyElement

from exact_polytope.geometry.integers import find_maximal_sets
from exact_polytope.polynomials import estimate_power_size
from exact_polytope.rationals import Row, eliminate_column
from exact_polytope.symbolic.algebra import Algebra
from exact_polytope.symbolic.nodes import Leaf, Node
from exact_polytope.symbolic.regions import Path, Region, get_equalities

type Facets = dict[Row, int]
"""The facets of a convex cell, each with a bit for every generator on it."""

type Terms = dict[frozenset[Row], tuple[Facets, int, PolyElement]]
"""A sum of polynomials on cells. Each has its facets and the bits of its generators at infinity."""

_MAX_UNCHECKED_DEGREE = 8


def iterate_cases(root: Node, algebra: Algebra) -> Iterator[tuple[Leaf, Path, Region]]:
    """Each path through a diagram, with its leaf and its region."""
    stack: list[tuple[Node, Path, Region]] = [(root, (), ())]
    while stack:
        node, path, region = stack.pop()
        if isinstance(node, Leaf):
            algebra.counter.add(1)
            yield node, path, region
            continue
        sides = algebra.regions.split(region, node.decision)
        for child, outcome, side in zip((node.high, node.low), (True, False), sides, strict=True):
            if side is region:
                stack.append((child, path, side))
            elif side is not None:
                # Parallel decisions come in rising order, so one that holds implies the last.
                implied = outcome and path and path[-1][1]
                implied = implied and path[-1][0].direction == node.decision.direction
                stack.append(
                    (child, (*(path[:-1] if implied else path), (node.decision, outcome)), side)
                )


def eliminate(root: Node, variables: Sequence[int], algebra: Algebra) -> Node:
    """The integral over the whole real line in each of the ring's given variables, in order."""
    # Conditions on the free variables alone are factored out, and keep their strictness. The
    # integral under the others is continuous, so their boundaries may belong to either side.
    guarded: dict[Path, Terms] = {}
    for leaf, path, region in iterate_cases(root, algebra):
        planes = get_equalities(region)
        if leaf is algebra.zero or any(plane[i] for plane in planes for i in variables):
            continue
        if leaf.value is None:
            raise ValueError(
                "the integrand is undefined on part of the region: no case of a Piecewise applies "
                "there. End it with (0, True) if it is zero elsewhere."
            )
        guard = tuple(test for test in path if not any(test[0].direction[i] for i in variables))
        cell = algebra.regions.intersect_factors(() if guard or planes else region)
        for decision, outcome in path if guard or planes else ():
            if (decision, outcome) not in guard:
                cell = algebra.regions.cut(cell, decision.get_half_space(outcome)[0], True)
        value = algebra.restrict(leaf.value, planes)
        _add_term(guarded.setdefault(guard, {}), cell.facets, cell.incidence[0], value)
    parts = []
    for guard, terms in guarded.items():
        for variable in variables:
            terms = _integrate_once(terms, variable, algebra)
        total = algebra.add(
            *[
                algebra.build_half_spaces(facets, None, algebra.make_leaf(value))
                for facets, _, value in sorted(terms.values(), key=lambda term: sorted(term[0]))
            ]
        )
        sides = [decision.get_half_space(outcome) for decision, outcome in guard]
        tests = [algebra.build_half_spaces([row], strict, algebra.one) for row, strict in sides]
        parts.append(algebra.multiply(*tests, total))
    return algebra.add(*parts)


def _add_term(terms: Terms, facets: Facets, at_infinity: int, value: PolyElement) -> None:
    key = frozenset(facets)
    if key in terms:
        value = value + terms.pop(key)[2]
    if value:
        terms[key] = facets, at_infinity, value


def _integrate_once(terms: Terms, variable: int, algebra: Algebra) -> Terms:
    result: Terms = {}
    for facets, at_infinity, value in terms.values():
        bounds = [row for row in facets if row[variable]]
        if len({row[variable] > 0 for row in bounds}) < 2:
            name = str(algebra.ring.symbols[variable]).removeprefix("_")
            raise ValueError(f"the integral diverges: the region is unbounded in {name}")
        coefficients = _compute_antiderivative(value, variable)
        for bound in bounds:
            algebra.counter.add(1 + len(value) * len(coefficients) // 8)
            slope = bound[variable]
            limit = algebra.to_polynomial((*bound[:variable], 0, *bound[variable + 1 :]), -slope)
            if limit and len(coefficients) > _MAX_UNCHECKED_DEGREE:
                size = estimate_power_size(limit, len(coefficients), algebra.counter.check_terms)
                algebra.counter.add(size * len(coefficients) // 32)
            at_limit = coefficients[-1] * limit
            for coefficient in coefficients[-2::-1] if limit else ():
                at_limit = (at_limit + coefficient) * limit
            projection = _project_facet(facets, at_infinity, bound, variable)
            _add_term(
                result,
                projection,
                at_infinity & facets[bound],
                -at_limit if slope > 0 else at_limit,
            )
    return result


def _compute_antiderivative(value: PolyElement, variable: int) -> list[PolyElement]:
    """The coefficients of x, x², ... in the antiderivative with respect to a variable x."""
    coefficients = [value.ring.zero for _ in range(value.degree(variable) + 1)]
    for powers, coefficient in value.items():
        others = (*powers[:variable], 0, *powers[variable + 1 :])
        coefficients[powers[variable]][others] = coefficient / (powers[variable] + 1)
    return coefficients


def _project_facet(facets: Facets, at_infinity: int, bound: Row, variable: int) -> Facets:
    """The facets of the facet ``bound``, projected along ``variable``."""
    others = [row for row in facets if row is not bound]
    ridges = [on & facets[bound] for on in (at_infinity, *map(facets.__getitem__, others))]
    return {
        eliminate_column(others[index - 1], bound, variable): ridges[index]
        for index in filter(None, find_maximal_sets(ridges))
    }
