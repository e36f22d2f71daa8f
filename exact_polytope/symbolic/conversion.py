"""From diagrams back to SymPy."""

import sympy
from sympy.logic.boolalg import Boolean
from sympy.polys.rings import PolyRing

from exact_polytope.printing import to_sympy
from exact_polytope.symbolic.algebra import Algebra
from exact_polytope.symbolic.elimination import iterate_cases
from exact_polytope.symbolic.nodes import Decision, Leaf, Node
from exact_polytope.symbolic.regions import drop_implied_tests


def to_expression(leaf: Leaf) -> sympy.Expr:
    """A leaf's polynomial, or NaN where no case applies, as in SymPy."""
    if leaf.value is None:
        return sympy.nan
    return to_sympy(leaf.value.LC) if leaf.value.is_ground else leaf.value.as_expr()


def to_inequality(decision: Decision, outcome: bool, ring: PolyRing) -> Boolean:
    """An outcome of a decision. SymPy decides those that involve only constants, such as π > 3."""
    terms = [c * atom for c, atom in zip(decision.direction, ring.symbols, strict=True) if c]
    left = sympy.Add(*[term for term in terms if term.free_symbols])
    right = to_sympy(decision.threshold) - sympy.Add(*[t for t in terms if not t.free_symbols])
    relation = [[sympy.Lt, sympy.Le], [sympy.Ge, sympy.Gt]][outcome][decision.strict]
    return relation(left, right, evaluate=left == 0)


def to_piecewise(root: Node, algebra: Algebra) -> sympy.Expr:
    """A ``Piecewise`` with one disjoint case for each leaf, or the value if there is only one."""
    if isinstance(root, Leaf):
        return to_expression(root)
    regions: dict[Leaf, list[Boolean]] = {}
    for leaf, path, region in iterate_cases(root, algebra):
        tests = drop_implied_tests(path, region)
        condition = sympy.And(*[to_inequality(*test, algebra.ring) for test in tests])
        if condition is not sympy.false:
            regions.setdefault(leaf, []).append(condition)
    last = max(regions, key=lambda leaf: (leaf.value is None, not leaf.value, len(regions[leaf])))
    pieces = [
        (to_expression(leaf), sympy.Or(*where))
        for leaf, where in regions.items()
        if leaf is not last
    ]
    if last.value is not None:
        pieces.append((to_expression(last), sympy.true))
    if not pieces or pieces[0][1] is sympy.true:
        return pieces[0][0] if pieces else sympy.nan
    return sympy.Piecewise(*pieces, evaluate=False)
