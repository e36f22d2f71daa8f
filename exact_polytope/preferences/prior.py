"""The uniform prior on a polytope, factorised into independent groups of weights."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from math import prod
from typing import Self

import numpy as np

from exact_polytope.budget import resolve_max_vertices
from exact_polytope.geometry.integrals import compute_volumes
from exact_polytope.geometry.polytope import Polytope
from exact_polytope.geometry.regions import Region
from exact_polytope.rationals import Rational, Row

type Group = tuple[int, ...]
"""Indices of weights, in increasing order."""

type SparseRow = Counter[int]
"""The nonzero entries of a row by index. The constant term has the index -1."""


def select_columns(row: Row | SparseRow, group: Group) -> Row:
    """Restrict a row to the weights in ``group`` and the constant term."""
    return tuple(map(row.__getitem__, (*group, -1)))


def unite_groups(groups: Sequence[Group], indices: Iterable[int]) -> Group:
    """The union of the groups of the weights ``indices``, given each weight's group."""
    distinct = set(map(groups.__getitem__, indices))
    return distinct.pop() if len(distinct) == 1 else tuple(sorted(chain.from_iterable(distinct)))


def merge_groups(groups: Sequence[Group], union: Group) -> list[Group]:
    """Each weight's group, after the weights in ``union`` have joined one."""
    merged = list(groups)
    for index in union:
        merged[index] = union
    return merged


class Prior:
    """A bounded polytope as a product of factors that share no constraint.

    Attributes:
        groups: for each weight, the weights of its factor.
    """

    def __init__(self, rows: Sequence[SparseRow], dimension: int, max_vertices: int | None) -> None:
        self._max_vertices = max_vertices
        self._rows: list[list[SparseRow]] = [[] for _ in range(dimension)]  # by first weight
        self._volumes: dict[Group, Rational] = {}
        self.groups: list[Group] = [(index,) for index in range(dimension)]
        for row in rows:
            support = [index for index in row if index >= 0]
            self._rows[min(support, default=0)].append(row)
            if len(support) > 1:
                self.groups = merge_groups(self.groups, unite_groups(self.groups, support))

    @classmethod
    def from_bounds(cls, bounds: Sequence[Rational], max_vertices: int | None) -> Self:
        """The box in which each weight is within ± its bound."""
        rows = [
            Counter({index: sign * int(bound.denominator), -1: int(bound.numerator)})
            for index, bound in enumerate(bounds)
            for sign in (1, -1)
        ]
        prior = cls(rows, len(bounds), max_vertices)
        prior._volumes = {(index,): 2 * bound for index, bound in enumerate(bounds)}
        return prior

    @classmethod
    def from_polytope(cls, polytope: Polytope, max_vertices: int | None) -> Self:
        """Factorise ``polytope``, and raise ``ValueError`` if it is empty or unbounded."""
        rows = [
            Counter({index: -value for index, value in enumerate(normal) if value} | {-1: offset})
            for normal, offset in zip(*polytope.get_inequalities(), strict=True)
        ]
        prior = cls(rows, polytope.dimension, max_vertices)
        for group in set(prior.groups):
            if not prior.build_region(group).is_bounded:
                raise ValueError(f"prior must be bounded, but is unbounded in the weights {group}")
        return prior

    def build_region(self, group: Group) -> Region:
        """The product of the factors whose weights make up ``group``."""
        rows = [select_columns(row, group) for index in group for row in self._rows[index]]
        max_vertices = resolve_max_vertices(self._max_vertices, len(group))
        if (region := Region.from_rows(rows, len(group), max_vertices)) is None:
            raise ValueError("prior is empty: no weights satisfy all of its constraints")
        return region

    def compute_volume(self, group: Group) -> Rational:
        """The volume of ``build_region(group)`` in its chart."""
        factors = {self.groups[index] for index in group}
        for factor in factors - self._volumes.keys():
            (self._volumes[factor],) = compute_volumes(self.build_region(factor).cells)
        return prod(map(self._volumes.__getitem__, factors))

    def get_rows(self) -> list[Row]:
        """The constraints, over all the weights."""
        group = tuple(range(len(self.groups)))
        return [select_columns(row, group) for rows in self._rows for row in rows]

    def to_polytope(self) -> Polytope:
        rows = np.array(self.get_rows(), dtype=object)
        return Polytope(-rows[:, :-1], rows[:, -1], max_vertices=self._max_vertices)
