"""The posterior over one block: a group of weights that is independent of all the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from gmpy2 import mpq
from numpy.typing import NDArray

from exact_polytope.budget import BudgetExceededError, check_limit, create_budget_error
from exact_polytope.geometry.cells import Cells
from exact_polytope.geometry.chart import Chart
from exact_polytope.geometry.integers import Indices, Integers, to_integer_array, to_unit_vectors
from exact_polytope.geometry.integrals import compute_moments, compute_volumes
from exact_polytope.geometry.linear_forms import Piece, compute_density, expand_form
from exact_polytope.geometry.regions import Region
from exact_polytope.geometry.sampling import UniformSampler
from exact_polytope.preferences.prior import Group, select_columns
from exact_polytope.rationals import Rational, Row, negate_row, scale_to_integers

_DENSITY_BITS_PER_VERTEX = 2048  # A marginal density of this many bits counts as one vertex.
_RANK_VERTEX_FACTOR = 4  # The cells of one item's ranks share most vertices, so they may have more.


@dataclass(eq=False)
class Block:
    """A piecewise constant density over some weights. Its rows are over all the weights.

    Attributes:
        group: the indices of the weights.
        chart: coordinates on the affine hull of their prior.
        cells: the convex pieces, in those coordinates.
        flip: the likelihood of a wrong answer.
        error_counts: for each cell, the number of answers that are wrong there.
        answer_count: the number of answers that involve these weights.
    """

    group: Group
    chart: Chart
    cells: Cells
    flip: Rational
    error_counts: Indices
    answer_count: int = 0

    def restrict_row(self, row: Row) -> Row:
        """Express a half-space over the weights of this block in its chart."""
        if len(row) > len(self.group) + 1:
            row = select_columns(row, self.group)
        return self.chart.restrict_row(row)

    def condition(self, rows: Sequence[Row]) -> Block:
        """Condition on an answer that is correct where all the non-constant ``rows`` hold.

        At ``flip=0``, the result has no cells if the answer has probability zero.
        """
        cells, error_counts = self.cells, self.error_counts
        if self.flip:
            is_correct = np.ones(len(error_counts), dtype=bool)
            for row in map(self.restrict_row, rows):
                cells, parents, is_inside = cells.split(row, np.ones(len(is_correct), dtype=bool))
                error_counts, is_correct = error_counts[parents], is_correct[parents] & is_inside
            error_counts = error_counts + ~is_correct
        else:
            for row in map(self.restrict_row, rows):
                cells = cells.cut(row, keep_flat=False)
        block = Block(self.group, self.chart, cells, self.flip, error_counts, self.answer_count + 1)
        if cells is self.cells and not self.flip:  # The density and its cached moments are equal.
            vars(block).update(vars(self) | {"answer_count": block.answer_count})
        return block

    @cached_property
    def weights(self) -> Integers:
        """cells x 1: the likelihood, times ``flip.denominator ** answer_count``."""
        if not self.flip:
            return np.ones((1, 1), dtype=np.int64)
        wrong = int(self.flip.numerator)
        correct = int(self.flip.denominator) - wrong
        counts, inverse = np.unique(self.error_counts, return_inverse=True)
        powers = [[wrong**k * correct ** (self.answer_count - k)] for k in counts.tolist()]
        return to_integer_array(powers)[inverse]

    @cached_property
    def mass(self) -> Rational:
        """The integral of ``weights``."""
        return compute_volumes(self.cells, self.weights)[0]

    @cached_property
    def relative_densities(self) -> NDArray[np.float64]:
        """The density of each cell over the largest."""
        return float(self.flip / (1 - self.flip)) ** (self.error_counts - self.error_counts.min())

    @cached_property
    def mean(self) -> list[Rational]:
        return self._compute_moments(1)

    @cached_property
    def covariance(self) -> dict[tuple[int, int], Rational]:
        """The upper triangle, by pairs of indices of weights."""
        pairs = combinations_with_replacement(zip(self.group, self.mean, strict=True), 2)
        return {
            (i, j): moment - mean_i * mean_j
            for ((i, mean_i), (j, mean_j)), moment in zip(
                pairs, self._compute_moments(2), strict=True
            )
        }

    @cached_property
    def sampler(self) -> UniformSampler:
        return UniformSampler(Region(self.chart, self.cells), self.relative_densities)

    def compute_probability(self, row: Row) -> Rational:
        """The probability of a non-constant half-space, from the side with fewer vertices."""
        row = self.restrict_row(row)
        slacks = self.cells.compute_slacks(row)
        inside_count = np.count_nonzero(slacks > 0)
        outside_count = np.count_nonzero(slacks < 0)
        if not inside_count or not outside_count:
            return mpq(bool(inside_count))
        use_inside = inside_count < outside_count
        keep_outside = np.zeros(self.cells.cell_count, dtype=bool)
        cells, parents, _ = self.cells.split(row if use_inside else negate_row(row), keep_outside)
        probability = compute_volumes(cells, self.weights[parents])[0] / self.mass
        return probability if use_inside else 1 - probability

    def compute_marginal_density(self, index: int) -> list[Piece]:
        """The density of the weight ``index``. It raises ``ValueError`` if that is constant."""
        form = self.chart.coordinates[self.group.index(index)]
        if not any(form[:-1]):
            raise ValueError(f"the prior fixes weight {index} at {form[-1]}, so it has no density")
        expansion = expand_form(self.cells, form, self.weights)
        bits = len(expansion) * self.cells.dimension * self.mass.denominator.bit_length()
        check_limit(bits // _DENSITY_BITS_PER_VERTEX, self.cells.max_vertices, "vertices")
        return [
            (low, high, [coefficient / self.mass for coefficient in polynomial])
            for low, high, polynomial in compute_density(expansion)
        ]

    def compute_rank_probabilities(
        self, items: Sequence[Sequence[Rational]], rank_count: int
    ) -> list[list[Rational]]:
        """items x rank_count. The items differ only in the weights of this block."""
        try:
            return [self._compute_ranks(item, items, rank_count) for item in items]
        except BudgetExceededError:
            raise create_budget_error(self.cells.max_vertices, "vertices") from None

    def _compute_ranks(
        self, item: Sequence[Rational], items: Sequence[Sequence[Rational]], rank_count: int
    ) -> list[Rational]:
        """Divide the cells by the number of ``items`` that beat ``item``, below ``rank_count``."""
        differences = [[*(a - b for a, b in zip(item, other, strict=True)), 0] for other in items]
        rows = [self.restrict_row(scale_to_integers(difference)) for difference in differences]
        tie_count = sum(not any(row) for row in rows)
        first_rank = sum(row[-1] < 0 for row in rows if not any(row[:-1]))
        probabilities = [mpq(0)] * rank_count
        if first_rank >= rank_count:
            return probabilities
        cells = replace(self.cells, max_vertices=_RANK_VERTEX_FACTOR * self.cells.max_vertices)
        weights = self.weights
        ranks = np.full(cells.cell_count, first_rank)
        if rows := [row for row in rows if any(row[:-1])]:
            # The strongest items go first, which discards the cells of later ranks early.
            center = to_unit_vectors(cells.generators).mean(axis=0)
            rows = [rows[i] for i in (to_unit_vectors(to_integer_array(rows)) @ center).argsort()]
        for row in rows:
            cells, parents, is_inside = cells.split(row, keep_outside=ranks + 1 < rank_count)
            weights, ranks = weights[parents], ranks[parents] + ~is_inside
        attained = np.unique(ranks)
        masses = compute_volumes(cells, weights * (ranks[:, None] == attained))
        # Items of equal utility share their ranks equally.
        for rank, mass in zip(attained.tolist(), masses, strict=True):
            for shared_rank in range(rank, min(rank + tie_count, rank_count)):
                probabilities[shared_rank] += mass / (self.mass * tie_count)
        return probabilities

    def _compute_moments(self, order: int) -> list[Rational]:
        moments = compute_moments(self.cells, self.chart.coordinates, order, self.weights)
        return [moment / self.mass for moment in moments]
