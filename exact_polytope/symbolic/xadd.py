"""`XADD`: a piecewise polynomial as a value with arithmetic, integrals and a drawing."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import sympy
from sympy.polys.rings import PolyElement, PolyRing
lazy from matplotlib.axes import Axes

from exact_polytope.budget import MAX_CELLS
from exact_polytope.polynomials import parse_expression
from exact_polytope.symbolic.algebra import Algebra
from exact_polytope.symbolic.conversion import to_expression, to_inequality, to_piecewise
from exact_polytope.symbolic.integration import build_algebra, integrate_terms
from exact_polytope.symbolic.limits import parse_limits
from exact_polytope.symbolic.nodes import Branch, Leaf, Node, iterate_bottom_up
from exact_polytope.symbolic.parsing import find_case_atoms, parse_diagram
lazy from exact_polytope.symbolic.drawing import draw_diagram


def _make_operator(
    operation: Callable[[Algebra, Node, Node], Node], swap: bool = False
) -> Callable[[XADD, Any], XADD]:
    def operate(self: XADD, other: Any) -> XADD:
        if isinstance(other, XADD):
            symbols = [*self._ring.symbols, *other._ring.symbols]
            algebra = build_algebra(symbols, [], max(self.max_cells, other.max_cells))
            other_root = algebra.import_diagram(other._root, other._ring)
        else:
            other = parse_expression(other, "an operand")
            algebra = build_algebra(
                [*self._ring.symbols, *find_case_atoms(other)], [], self.max_cells
            )
            other_root = parse_diagram(other, algebra)
        operands = algebra.import_diagram(self._root, self._ring), other_root
        return self._from_root(operation(algebra, *operands[:: -1 if swap else 1]), algebra)

    return operate


def _serialize_terms(value: PolyElement) -> dict[tuple[int, ...], tuple[int, int]]:
    """Coefficients as pairs of ints, which load under any ground type of SymPy."""
    return {powers: (int(c.numerator), int(c.denominator)) for powers, c in value.items()}


def _restore_terms(terms: dict[tuple[int, ...], tuple[int, int]], ring: PolyRing) -> PolyElement:
    return ring.from_dict({powers: ring.domain(*pair) for powers, pair in terms.items()})


class XADD:
    """A case statement as a reduced decision diagram in which every path is feasible.

    It supports ``+``, ``-``, ``*`` and integer powers, with other diagrams, SymPy expressions and
    numbers. ``len`` is its number of nodes.

    Args:
        expression: anything that ``integrate`` takes.
        max_cells: the most convex cells that one operation may examine.

    Raises:
        ValueError: if ``expression`` is not a piecewise polynomial under linear conditions.
        BudgetExceededError: from the constructor or any operation that exceeds ``max_cells``.
    """

    _op_priority = 20.0  # makes SymPy hand `expression + diagram` over to this class
    _root: Node
    _ring: PolyRing

    def __init__(self, expression: Any, *, max_cells: int = MAX_CELLS) -> None:
        expression = parse_expression(expression, "the expression")
        algebra = build_algebra(find_case_atoms(expression), [], max_cells)
        self._root = parse_diagram(expression, algebra)
        self._ring = algebra.ring
        self.max_cells = max_cells

    @classmethod
    def _from_root(cls, root: Node, algebra: Algebra) -> Self:
        diagram = object.__new__(cls)
        diagram._root, diagram._ring = root, algebra.ring
        diagram.max_cells = algebra.counter.max_cells
        return diagram

    __add__ = __radd__ = _make_operator(Algebra.add)
    __mul__ = __rmul__ = _make_operator(Algebra.multiply)
    __sub__ = _make_operator(Algebra.subtract)
    __rsub__ = _make_operator(Algebra.subtract, swap=True)

    def __neg__(self) -> XADD:
        return self * -1

    def __pow__(self, exponent: int) -> XADD:
        if exponent != int(exponent) or exponent < 0:
            raise ValueError(f"the power must be a non-negative integer, got {exponent}")
        algebra, root = self._copy_to_algebra()
        return self._from_root(algebra.raise_to_power(root, int(exponent)), algebra)

    def max(self, other: Any) -> XADD:
        """Compute the pointwise maximum.

        Args:
            other: an ``XADD``, an expression or a number.

        Returns:
            The diagram of the maximum.

        Raises:
            ValueError: if the difference of the operands is non-linear in some case.
        """
        return _make_operator(Algebra.take_maximum)(self, other)

    def min(self, other: Any) -> XADD:
        """Compute the pointwise minimum.

        Args:
            other: an ``XADD``, an expression or a number.

        Returns:
            The diagram of the minimum.

        Raises:
            ValueError: if the difference of the operands is non-linear in some case.
        """
        return _make_operator(Algebra.take_minimum)(self, other)

    def integrate(self, *variables: Any) -> XADD:
        """Compute a definite integral.

        Args:
            variables: innermost first, each ``(x, low, high)`` or ``x`` for the real line.

        Returns:
            The diagram of the integral, a function of the other symbols.

        Raises:
            ValueError: if the integral diverges, or the diagram is undefined in the region.
        """
        limits, bound = parse_limits(variables)
        ring = self._ring
        if bound:
            ring = PolyRing([atom.xreplace(bound) for atom in ring.symbols], sympy.QQ)
        algebra = build_algebra(ring.symbols, limits, self.max_cells)
        root = algebra.import_diagram(self._root, ring)
        return self._from_root(integrate_terms([[root]], limits, algebra), algebra)

    def evaluate(self, point: Mapping[sympy.Symbol, Any]) -> sympy.Expr:
        """Evaluate the function at a point.

        Args:
            point: a value for each symbol.

        Returns:
            The value, in which the symbols missing from ``point`` remain free.

        Raises:
            ValueError: if a decision on the path depends on a symbol missing from ``point``.
        """
        values = {
            symbol: parse_expression(value, f"the value of {symbol}")
            for symbol, value in point.items()
        }
        node = self._root
        while isinstance(node, Branch):
            test = to_inequality(node.decision, True, self._ring).xreplace(values)
            if test not in (sympy.true, sympy.false):
                raise ValueError(f"the point does not decide {test}")
            node = node.high if test else node.low
        return to_expression(node).xreplace(values)

    def to_sympy(self) -> sympy.Expr:
        """Convert the diagram to SymPy.

        Returns:
            A ``Piecewise``, or a plain expression if there is one case.
        """
        algebra, root = self._copy_to_algebra()
        return to_piecewise(root, algebra)

    def draw(self, ax: Axes | None = None) -> Axes:
        """Draw the graph with Matplotlib. Solid edges are true and dashed ones false.

        Args:
            ax: the axes to draw on; by default those of a new figure.

        Returns:
            The axes.

        Raises:
            ValueError: if the diagram has more than 300 nodes.
        """
        return draw_diagram(self._root, self._ring, ax)

    def _copy_to_algebra(self) -> tuple[Algebra, Node]:
        algebra = Algebra(self._ring, self.max_cells)
        return algebra, algebra.import_diagram(self._root, self._ring)

    def __len__(self) -> int:
        return sum(1 for _ in iterate_bottom_up(self._root))

    def __repr__(self) -> str:
        return f"<XADD: {len(self)} nodes>"

    def __getstate__(self) -> tuple[Any, ...]:
        """Nodes as a flat list, since a diagram may be deeper than pickle's recursion limit."""
        indices = {node: index for index, node in enumerate(iterate_bottom_up(self._root))}
        nodes = [
            (node.decision, indices[node.high], indices[node.low], node.variables)
            if isinstance(node, Branch)
            else (None if node.value is None else _serialize_terms(node.value))
            for node in indices
        ]
        return self._ring.symbols, nodes, self.max_cells

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        symbols, records, self.max_cells = state
        self._ring = PolyRing(symbols, sympy.QQ)
        nodes: list[Node] = []
        for record in records:
            if isinstance(record, tuple):
                nodes.append(Branch(record[0], nodes[record[1]], nodes[record[2]], record[3]))
            else:
                nodes.append(Leaf(None if record is None else _restore_terms(record, self._ring)))
        self._root = nodes[-1]
