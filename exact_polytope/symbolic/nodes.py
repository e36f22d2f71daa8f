"""The nodes of a diagram: polynomial leaves under linear decisions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from typing import NamedTuple, Self

from gmpy2 import mpq
from sympy.polys.rings import PolyElement

from exact_polytope.rationals import Rational, Row, negate_row


class Decision(NamedTuple):
    """``direction · x > threshold``, or ``>=`` unless strict. Diagrams test them in tuple order.

    The direction is in lowest terms and its first nonzero entry is positive, so a half-space and
    its complement share one decision.
    """

    direction: tuple[int, ...]
    threshold: Rational
    strict: bool

    @classmethod
    def from_row(cls, row: Row, strict: bool | None) -> tuple[Self, bool]:
        """The decision for a half-space, and the outcome that means "inside".

        ``strict=None`` leaves the boundary to the side of smaller ``direction · x``. Such
        decisions all hold just as they do at one nearby point, so they never enclose a flat case.
        """
        inside = next(filter(None, row)) > 0
        *normal, offset = row if inside else negate_row(row)
        divisor = gcd(*normal)
        direction = tuple([value // divisor for value in normal])
        # An int hashes and compares faster than an equal mpq.
        threshold = mpq(-offset, divisor) if offset % divisor else -offset // divisor
        return cls(direction, threshold, strict is None or strict == inside), inside

    def get_half_space(self, outcome: bool) -> tuple[Row, bool]:
        """The half-space of an outcome, and whether it is strict."""
        scale = int(self.threshold.denominator)
        row = (*[value * scale for value in self.direction], -int(self.threshold.numerator))
        return (row, self.strict) if outcome else (negate_row(row), not self.strict)


@dataclass(frozen=True, eq=False, slots=True)
class Leaf:
    """A polynomial, or None where a case statement has no case."""

    value: PolyElement | None
    variables: int = 0


@dataclass(frozen=True, eq=False, slots=True)
class Branch:
    """A decision and its children. ``variables`` has a bit for each variable tested below."""

    decision: Decision
    high: Node
    low: Node
    variables: int


type Node = Leaf | Branch


@lru_cache(maxsize=4096)
def get_support(coefficients: tuple[int, ...]) -> int:
    """A bit for each coefficient that is not zero."""
    return sum([1 << index for index, value in enumerate(coefficients) if value])


def iterate_bottom_up(root: Node) -> Iterator[Node]:
    """Every node once, after its children."""
    seen: set[Node] = set()
    stack = [root]
    while stack:
        node = stack[-1]
        if isinstance(node, Branch) and (
            new := [c for c in (node.low, node.high) if c not in seen]
        ):
            stack.append(new[-1])
        else:
            seen.add(stack.pop())
            yield node
