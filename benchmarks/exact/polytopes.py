"""Degenerate polytopes, whose vertices lie on more facets than there are dimensions."""

from itertools import combinations, product
from typing import Any

import numpy as np

from exact_polytope import Polytope

type Inequalities = tuple[list[list[int]], list[int]]


def shuffle_rows(A: Any, b: Any) -> Inequalities:
    """Put the constraints in a random order, so that no solver gains from the order."""
    order = np.random.default_rng(0).permutation(len(A))
    return np.array(A)[order].tolist(), np.array(b)[order].tolist()


def build_cross_polytope(dimension: int) -> Inequalities:
    """The unit ball of the 1-norm."""
    return list(map(list, product([1, -1], repeat=dimension))), [1] * 2**dimension


def build_birkhoff_polytope(size: int) -> Inequalities:
    """Doubly stochastic matrices, without their last row and column."""
    inner, ones = np.eye(size - 1, dtype=int), np.ones((1, size - 1), dtype=int)
    count = (size - 1) ** 2
    A = [-np.eye(count, dtype=int), np.kron(inner, ones), np.kron(ones, inner), [[-1] * count]]
    return np.vstack(A).tolist(), [0] * count + [1] * (2 * size - 2) + [2 - size]


def build_hypersimplex(size: int, total: int) -> Inequalities:
    """The points of the unit cube that sum to ``total``, without their last coordinate."""
    units, ones = np.eye(size - 1, dtype=int), np.ones((1, size - 1), dtype=int)
    A = np.vstack([-units, units, ones, -ones]).tolist()
    return A, [0] * (size - 1) + [1] * (size - 1) + [total, 1 - total]


def build_metric_polytope(size: int) -> Inequalities:
    """Distances among ``size`` points, with triangle inequalities and perimeters of at most 2."""
    units = np.eye(size * (size - 1) // 2, dtype=int)
    distances = dict(zip(combinations(range(size), 2), units, strict=True))
    signs = np.array([[1, -1, -1], [-1, 1, -1], [-1, -1, 1], [1, 1, 1]])
    triangles = list(combinations(range(size), 3))
    A = [signs @ [distances[pair] for pair in combinations(points, 2)] for points in triangles]
    return np.vstack(A).tolist(), [0, 0, 0, 2] * len(triangles)


def build_root_polytope(dimension: int) -> Inequalities:
    """The region ``|x_i| + |x_j| <= 2``, which is the 24-cell in four dimensions."""
    pairs = combinations(np.eye(dimension, dtype=int), 2)
    A = [(s * u + t * v).tolist() for u, v in pairs for s, t in product([1, -1], repeat=2)]
    return A, [2] * len(A)


def build_random_hull(dimension: int, point_count: int, high: int) -> Inequalities:
    """The facets of the hull of random points with integer coordinates from 0 to ``high``."""
    points = np.random.default_rng(0).integers(high + 1, size=(point_count, dimension))
    return Polytope.from_vertices(points).get_inequalities()
