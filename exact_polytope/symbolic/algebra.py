"""Reduced, shared and pruned diagrams over one polynomial ring, and the operations on them."""

import operator
from collections.abc import Callable, Iterable
from functools import partial

from sympy.polys.rings import PolyElement, PolyRing

from exact_polytope.budget import CellCounter
from exact_polytope.polynomials import multiply_polynomials, raise_to_power, to_row
from exact_polytope.rationals import Row
from exact_polytope.recursion import Recursion, reduce_balanced, run_recursion
from exact_polytope.symbolic.nodes import (
    Branch,
    Decision,
    Leaf,
    Node,
    get_support,
    iterate_bottom_up,
)
from exact_polytope.symbolic.regions import (
    Path,
    Region,
    Regions,
    drop_implied_tests,
    get_equalities,
)

type Rule = Callable[..., Node | None]
"""The result of an operation on some nodes, or None if it depends on a further decision."""


class Algebra:
    """The unique tables and caches of one computation. Its nodes are equal only if identical.

    Every operation traverses its operands together with the region that the path has reached, and
    enters no branch whose region is empty. A condition is a diagram with the leaves 0 and 1.
    """

    def __init__(self, ring: PolyRing, max_cells: int) -> None:
        self.ring = ring
        self.counter = CellCounter(max_cells)
        self.regions = Regions(ring.ngens, self.counter)
        self._multiply_polynomials = partial(multiply_polynomials, check=self.counter.check_terms)
        self._leaves: dict[frozenset[object], Leaf] = {}
        self._branches: dict[tuple[Decision, Node, Node], Branch] = {}
        self._results: dict[tuple[Rule, tuple[Node, ...], Region], Node] = {}
        self._linear_monomials = [*(next(iter(x)) for x in ring.gens), ring.zero_monom]
        self.zero = self.make_leaf(ring.zero)
        self.one = self.make_leaf(ring.one)
        self.undefined = Leaf(None)

    def make_leaf(self, value: PolyElement) -> Leaf:
        key = frozenset(value.items())
        return self._leaves.get(key) or self._leaves.setdefault(key, Leaf(value))

    def make_branch(self, decision: Decision, high: Node, low: Node) -> Node:
        """The unique node for a decision that precedes all those in ``high`` and ``low``."""
        if high is low:
            return high
        if (node := self._branches.get((decision, high, low))) is None:
            variables = get_support(decision.direction) | high.variables | low.variables
            node = self._branches[decision, high, low] = Branch(decision, high, low, variables)
        return node

    def build_half_spaces(self, rows: Iterable[Row], strict: bool | None, value: Node) -> Node:
        """The diagram that is ``value`` where all the irredundant ``rows`` hold, else 0."""
        return self._build_chain([Decision.from_row(row, strict) for row in rows], value)

    def conjoin(self, *conditions: Node) -> Node:
        """The product of conditions. Half-spaces are intersected in one pass, not pair by pair."""
        path: Path = ()
        region: Region = ()
        others = []
        for node in conditions:
            if isinstance(node, Leaf) or {node.high, node.low} != {self.zero, self.one}:
                others.append(node)
                continue
            outcome = node.high is self.one
            if (side := self.regions.split(region, node.decision)[not outcome]) is None:
                return self.zero
            if side is not region:
                path, region = (*path, (node.decision, outcome)), side
        path = drop_implied_tests(path, region)
        if get_equalities(region) or len(path) > sum(len(f.facets) for _, f in region):
            return self.multiply(*conditions)
        return self.multiply(self._build_chain(path, self.one), *others)

    def _build_chain(self, tests: Iterable[tuple[Decision, bool]], value: Node) -> Node:
        for decision, outcome in sorted(tests, reverse=True):
            high, low = (value, self.zero) if outcome else (self.zero, value)
            value = self.make_branch(decision, high, low)
        return value

    def add(self, *terms: Node) -> Node:
        return reduce_balanced(lambda a, b: self._apply(self._add_rule, a, b), terms or [self.zero])

    def multiply(self, *factors: Node) -> Node:
        return reduce_balanced(
            lambda a, b: self._apply(self._multiply_rule, a, b), factors or [self.one]
        )

    def raise_to_power(self, root: Node, exponent: int) -> Node:
        if exponent == 0:
            return self.one
        check = self.counter.check_terms
        return self.map_leaves(
            root, lambda value: self.make_leaf(raise_to_power(value, exponent, check))
        )

    def subtract(self, left: Node, right: Node) -> Node:
        return self._apply(self._subtract_rule, left, right)

    def choose(self, condition: Node, then: Node, otherwise: Node) -> Node:
        return self._apply(self._choose_rule, condition, then, otherwise)

    def take_maximum(self, left: Node, right: Node) -> Node:
        return self.choose(self.test_positive(self.subtract(left, right), None), left, right)

    def take_minimum(self, left: Node, right: Node) -> Node:
        return self.choose(self.test_positive(self.subtract(left, right), None), right, left)

    def test_positive(self, node: Node, strict: bool | None) -> Node:
        """The condition ``node > 0``, or ``>= 0``; with None, whichever is simpler at 0."""

        def test(value: PolyElement) -> Node:
            row = to_row(value)
            if any(row[:-1]):
                return self.build_half_spaces([row], strict, self.one)
            return self.one if row[-1] > 0 or (row[-1] == 0 and strict is False) else self.zero

        return self.map_leaves(node, test)

    def map_leaves(
        self,
        root: Node,
        on_leaf: Callable[[PolyElement], Node],
        on_decision: Callable[[Decision], Node] | None = None,
    ) -> Node:
        """Substitute diagrams for the leaves and, optionally, conditions for the decisions."""
        if isinstance(root, Leaf) and root.value is not None:
            return on_leaf(root.value)
        images: dict[Node, Node] = {}
        for node in iterate_bottom_up(root):
            if isinstance(node, Leaf):
                images[node] = self.undefined if node.value is None else on_leaf(node.value)
                continue
            test = (on_decision or self._make_indicator)(node.decision)
            images[node] = self.choose(test, images[node.high], images[node.low])
        return images[root]

    def import_diagram(self, root: Node, ring: PolyRing) -> Node:
        """Copy a diagram over ``ring``, whose generators are a subset of this algebra's."""

        def test(decision: Decision) -> Node:
            row, strict = decision.get_half_space(True)
            coefficients = dict(zip(ring.symbols, row, strict=False))
            moved = (*[coefficients.get(symbol, 0) for symbol in self.ring.symbols], row[-1])
            return self.build_half_spaces([moved], strict, self.one)

        def move(value: PolyElement) -> Leaf:
            return self.make_leaf(ring.dtype(value).set_ring(self.ring))

        if ring != self.ring:
            return self.map_leaves(root, move, test)
        return self._relabel(
            root, lambda leaf: self.undefined if leaf.value is None else move(leaf.value)
        )

    def _relabel(self, root: Node, image: Callable[[Leaf], Node]) -> Node:
        """Replace each leaf by its ``image``. The decisions, and so the paths, are unchanged."""
        copies: dict[Node, Node] = {}
        for node in iterate_bottom_up(root):
            if isinstance(node, Branch):
                copies[node] = self.make_branch(node.decision, copies[node.high], copies[node.low])
            else:
                copies[node] = image(node)
        return copies[root]

    def _make_indicator(self, decision: Decision) -> Node:
        return self.make_branch(decision, self.one, self.zero)

    def _add_rule(self, left: Node, right: Node) -> Node | None:
        if self.zero in (left, right):
            return right if left is self.zero else left
        return self._apply_to_leaves(operator.add, left, right)

    def _subtract_rule(self, left: Node, right: Node) -> Node | None:
        return left if right is self.zero else self._apply_to_leaves(operator.sub, left, right)

    def _multiply_rule(self, left: Node, right: Node) -> Node | None:
        if self.zero in (left, right):
            return self.zero
        if self.one in (left, right):
            return right if left is self.one else left
        return self._apply_to_leaves(self._multiply_polynomials, left, right)

    def _choose_rule(self, condition: Node, then: Node, otherwise: Node) -> Node | None:
        if isinstance(condition, Branch):
            return None
        return {self.one: then, self.zero: otherwise}.get(condition, self.undefined)

    def _apply_to_leaves(
        self, operation: Callable[..., PolyElement], a: Node, b: Node
    ) -> Node | None:
        if isinstance(a, Branch) or isinstance(b, Branch):
            return None
        if a.value is None or b.value is None:
            return self.undefined
        return self.make_leaf(operation(a.value, b.value))

    def _apply(self, rule: Rule, *nodes: Node) -> Node:
        if (result := rule(*nodes)) is not None:
            return result
        first, *others = [node for node in nodes if isinstance(node, Branch)]
        if others:
            return run_recursion(self._apply_in_region(rule, nodes, ()))
        return self._relabel(
            first, lambda leaf: self._apply(rule, *[leaf if n is first else n for n in nodes])
        )

    def _apply_in_region(
        self, rule: Rule, nodes: tuple[Node, ...], region: Region
    ) -> Recursion[Node]:
        if (result := rule(*nodes)) is not None:
            if isinstance(result, Leaf):
                return result
            rule, nodes = _prune_rule, (result,)
        tested = 0
        for node in nodes:
            tested |= node.variables
        region = tuple([factor for factor in region if factor[0] & tested])
        if (result := self._results.get((rule, nodes, region))) is not None:
            return result
        decision, highs, lows = _get_cofactors(nodes)
        above, below = self.regions.split(region, decision)
        if above is None or below is None:
            result = yield self._apply_in_region(rule, lows if above is None else highs, region)
        else:
            self.counter.add(1)
            high = yield self._apply_in_region(rule, highs, above)
            low = yield self._apply_in_region(rule, lows, below)
            # A decision is redundant if one child is also valid on the other child's region.
            if self._is_equal_on(high, low, below):
                result = high
            elif self._is_equal_on(high, low, above):
                result = low
            else:
                result = self.make_branch(decision, high, low)
        self._results[rule, nodes, region] = result
        return result

    def _is_equal_on(self, first: Node, second: Node, region: Region) -> bool:
        """Whether two diagrams are the same function on a region."""
        stack: list[tuple[tuple[Node, ...], Region]] = [((first, second), region)]
        while stack:
            (a, b), region = stack.pop()
            if a is b:
                continue
            if isinstance(a, Leaf) and isinstance(b, Leaf):
                # Different polynomials can agree only on a region that is flat.
                planes = get_equalities(region)
                if not planes or a.value is None or b.value is None:
                    return False
                if self.restrict(a.value - b.value, planes):
                    return False
                continue
            decision, *outcomes = _get_cofactors((a, b))
            sides = zip(outcomes, self.regions.split(region, decision), strict=True)
            stack += [(nodes, side) for nodes, side in sides if side is not None]
        return True

    def restrict(self, value: PolyElement, planes: Iterable[Row]) -> PolyElement:
        """Reduce ``value`` modulo the equalities ``planes``; the result is 0 if it vanishes."""
        forms = list(map(self.to_polynomial, planes))
        while forms:
            if form := forms.pop():
                value, forms = value % form, [other % form for other in forms]
        return value

    def to_polynomial(self, row: Row, divisor: int = 1) -> PolyElement:
        """``row · (x, 1) / divisor`` as a polynomial."""
        terms = zip(self._linear_monomials, row, strict=True)
        return self.ring.dtype(
            {monomial: self.ring.domain(value, divisor) for monomial, value in terms if value}
        )


def _prune_rule(node: Node) -> Node | None:
    return node if isinstance(node, Leaf) else None


def _get_cofactors(nodes: tuple[Node, ...]) -> tuple[Decision, tuple[Node, ...], tuple[Node, ...]]:
    """The first decision of any of the nodes, and the nodes given each of its outcomes."""
    decision = min([node.decision for node in nodes if isinstance(node, Branch)])
    pairs = [
        (node.high, node.low)
        if isinstance(node, Branch) and node.decision == decision
        else (node, node)
        for node in nodes
    ]
    highs, lows = zip(*pairs, strict=True)
    return decision, highs, lows
