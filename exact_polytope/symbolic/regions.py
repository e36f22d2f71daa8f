"""The regions that the paths through a diagram define."""

from functools import reduce
from operator import or_

from exact_polytope.budget import CellCounter
from exact_polytope.geometry.polyhedron import Polyhedron
from exact_polytope.rationals import Row
from exact_polytope.symbolic.nodes import Decision, get_support

type Path = tuple[tuple[Decision, bool], ...]

type Region = tuple[tuple[int, Polyhedron], ...]
"""A product of polyhedra, each with the bitset of the variables that it constrains.

The factors that a subdiagram does not test are omitted from its cache key.
"""


def get_equalities(region: Region) -> list[Row]:
    """The rows that hold with equality on all of ``region``; none unless it is flat."""
    return [
        row
        for _, factor in region
        if factor.equalities
        for index, row in enumerate(factor.rows)
        if factor.equalities >> index & 1
    ]


def drop_implied_tests(path: Path, region: Region) -> Path:
    """The tests of ``path``, which defines ``region``, without those that the others imply."""
    sides = {decision.get_half_space(outcome): (decision, outcome) for decision, outcome in path}
    implied = set()
    for _, factor in region:
        if factor.equalities:
            continue
        faces = dict(zip(factor.rows, factor.incidence, strict=True))
        excluded = [faces[row] for row in factor.facets if (row, True) in sides]
        for row, face in faces.items():
            if row not in factor.facets or (row, True) in sides:
                implied.add((row, False))
            # A strict inequality that only touches the region still removes that face.
            if row not in factor.facets and any(
                not face & ~other for other in [factor.incidence[0], *excluded]
            ):
                implied.add((row, True))
    return tuple([test for side, test in sides.items() if side not in implied])


class Regions:
    """Splits regions by decisions, and caches each split."""

    def __init__(self, dimension: int, counter: CellCounter) -> None:
        self.space = Polyhedron.create_space(dimension)
        self._counter = counter
        self._splits: dict[tuple[Region, Decision], tuple[Polyhedron, Polyhedron] | bool] = {}

    def cut(self, polyhedron: Polyhedron, row: Row, strict: bool) -> Polyhedron:
        """``polyhedron.cut``, charged to the budget."""
        self._counter.add(_estimate_cut_cost(polyhedron))
        return polyhedron.cut(row, strict)

    def intersect_factors(self, region: Region) -> Polyhedron:
        """A region as one polyhedron."""
        polyhedron, *others = [factor for _, factor in region] or [self.space]
        for factor in others:
            for index, row in enumerate(factor.rows[1:], start=1):
                polyhedron = self.cut(polyhedron, row, bool(factor.strict >> index & 1))
        return polyhedron

    def split(self, region: Region, decision: Decision) -> tuple[Region | None, Region | None]:
        """The parts where a decision holds and where it fails; None for an empty one."""
        tested = get_support(decision.direction)
        touched = tuple([factor for factor in region if factor[0] & tested])
        if (sides := self._splits.get((touched, decision))) is None:
            polyhedron = self.intersect_factors(touched)
            sides = self._splits[touched, decision] = self._split_polyhedron(polyhedron, decision)
        if isinstance(sides, bool):
            return (region, None) if sides else (None, region)
        high, low = sides
        rest = [factor for factor in region if not factor[0] & tested]
        variables = reduce(or_, [factor[0] for factor in touched], tested)
        return (*rest, (variables, high)), (*rest, (variables, low))

    def _split_polyhedron(
        self, polyhedron: Polyhedron, decision: Decision
    ) -> tuple[Polyhedron, Polyhedron] | bool:
        """Both parts, or the decision's outcome if it is the same throughout."""
        self._counter.add(len(polyhedron.rays) // 32)
        sides = polyhedron.split(*decision.get_half_space(True))
        if not isinstance(sides, bool):
            self._counter.add(2 * _estimate_cut_cost(polyhedron))
        return sides


def _estimate_cut_cost(polyhedron: Polyhedron) -> int:
    """The cells to charge for one cut. A cell of many vertices counts as several."""
    ray_count = len(polyhedron.rays)
    return 1 + ray_count // 32 + ray_count**2 // 20_000
