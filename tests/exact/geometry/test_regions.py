"""Hulls, flat regions, set operations and degenerate polytopes, against closed forms and Qhull."""

from itertools import permutations, product
from math import factorial

import numpy as np
import pytest
import sympy
from scipy.spatial import ConvexHull
from sympy import Eq, Rational, sqrt
from sympy.abc import x, y, z

from benchmarks.exact import polytopes
from exact_polytope import BudgetExceededError, Polytope


def test_hull_of_five_points():
    points = [(-1, 1, 1), (-1, -1, 1), (1, 0, -1), (1, 1, 1), (0, 1, -1)]
    hull = Polytope.from_vertices(points)
    assert hull.volume() == Rational(8, 3)
    assert hull.vertices() == sorted(points)


@pytest.mark.parametrize(("size", "high"), list(product([2, 3, 5], [2, 9, 10**6, 10**17])))
def test_random_hulls_match_qhull(size, high):
    points = np.random.default_rng(size).integers(high + 1, size=(25, size))
    hull = Polytope.from_vertices(points)
    assert float(hull.volume()) == pytest.approx(ConvexHull(points / high).volume * high**size)
    assert set(hull.vertices()) <= set(map(tuple, points.tolist()))
    assert all(point in hull for point in points)
    assert hull.redundant_constraints() == []
    rebuilt = Polytope(*hull.get_inequalities())
    assert (rebuilt.vertices(), rebuilt.centroid()) == (hull.vertices(), hull.centroid())


@pytest.mark.parametrize("seed", range(12))
def test_embedding_scales_the_relative_volume(seed):
    rng = np.random.default_rng(seed)
    size = seed % 3 + 1
    points = sympy.Matrix(rng.integers(-3, 4, (8, size))) / 2
    embedding = sympy.Matrix(
        rng.permutation([*np.eye(size, dtype=int), *rng.integers(-3, 4, (2, size))])
    )
    shift = sympy.Matrix(rng.integers(-5, 5, size + 2)) / 3
    original = Polytope.from_vertices(points)
    hull = Polytope.from_vertices([embedding * points[i, :].T + shift for i in range(8)])
    for flat in (hull, Polytope(*hull.get_inequalities())):
        assert flat.volume() == 0
        assert flat.volume(relative=True) == original.volume() * sqrt(
            (embedding.T * embedding).det()
        )
        centroid = embedding * sympy.Matrix(original.centroid()) + shift
        assert flat.centroid(relative=True) == tuple(centroid)
        assert len(flat.vertices()) == len(original.vertices())


def test_a_point_has_relative_volume_one():
    touching = Polytope.from_inequalities([x <= 1, y <= 2, x + y >= 3], [x, y])
    for point in (touching, Polytope.from_vertices([(1, 2)] * 3)):
        assert (point.volume(), point.volume(relative=True)) == (0, 1)
        assert point.vertices() == [point.centroid(relative=True)] == [(1, 2)]
        integrand = x * y + (x + y) ** 5 + sympy.exp(y)
        assert point.integrate(integrand, [x, y], relative=True) == 245 + sympy.exp(2)
        assert point.sample_points(50, seed=0).tolist() == [[1, 2]] * 50


def test_implicit_equalities_are_found():
    diagonal = Polytope.from_inequalities([x <= y, y <= z, z <= x, x >= 0, z <= 2], [x, y, z])
    assert diagonal.volume(relative=True) == 2 * sqrt(3)
    assert diagonal.cut([0, 1, 0], 1).volume(relative=True) == sqrt(3)
    assert diagonal.cut([0, 1, 0], 0).vertices() == [(0, 0, 0)]
    assert diagonal.cut([1, -1, 0], -1).is_empty()


@pytest.mark.parametrize("size", [1, 2, 3, 8, 40])
def test_simplex(size):
    simplex = Polytope.create_simplex(size)
    assert simplex.volume() == 0
    assert simplex.volume(relative=True) == sqrt(size) / factorial(size - 1)
    assert simplex.centroid(relative=True) == (Rational(1, size),) * size


def test_dirichlet_integrals_on_the_simplex():
    simplex = Polytope.create_simplex(3)
    halves = (
        simplex.cut([1, -1, 0], 0).cut([4, 0, 0], 1),
        simplex.cut([1, -1, 0], 0).cut([-4, 0, 0], -1),
    )
    for i, j, k in [(1, 1, 2), (0, 0, 30), (2, 2, 0)]:
        expected = sqrt(3) * factorial(i) * factorial(j) * factorial(k) / factorial(i + j + k + 2)
        values = [
            p.integrate(x**i * y**j * z**k, [x, y, z], relative=True) for p in (simplex, *halves)
        ]
        assert values[0] == 2 * (values[1] + values[2]) == expected


def test_a_dependent_coordinate_is_nonzero_at_the_origin_of_the_chart():
    cube = Polytope.from_vertices([(*v, 1 + v[0]) for v in product([0, 1], repeat=4)])
    symbols = sympy.symbols("w:5")
    assert cube.integrate(symbols[4] ** 2, symbols, relative=True) == sqrt(2) * Rational(7, 3)


def test_intersection_and_membership():
    strip = Polytope.from_inequalities([x >= 0, x <= 1, y >= 0], [x, y])
    both = strip & Polytope.from_inequalities([y <= 2 * x], [y, x])
    assert both.vertices() == [(0, 0), (1, 0), (1, 2)]
    assert both.integrate(y) == Rational(2, 3)
    assert (0.1, "1/5") in both
    assert (0.1, 0.2000000001) not in both
    assert (both & Polytope.from_vertices([(2, 0), (3, 1)])).is_empty()
    assert (both & Polytope.from_inequalities(Eq(x, y), [x, y])).volume(relative=True) == sqrt(2)


@pytest.mark.parametrize(
    ("inequalities", "expected"),
    [
        (polytopes.build_cross_polytope(10), Rational(2**10, factorial(10))),
        (polytopes.build_birkhoff_polytope(4), Rational(352, factorial(9))),
        (polytopes.build_birkhoff_polytope(5), Rational(4718075, factorial(16))),
        (polytopes.build_hypersimplex(10, 5), Rational(156190, factorial(9))),  # Eulerian
        (polytopes.build_metric_polytope(5), Rational(4, 1701)),
        (polytopes.build_root_polytope(4), 32),
    ],
    ids=["cross", "birkhoff4", "birkhoff5", "hypersimplex", "metric", "24-cell"],
)
def test_degenerate_volumes(inequalities, expected):
    assert Polytope(*polytopes.shuffle_rows(*inequalities)).volume() == expected


def test_permutohedron_from_vertices():
    hull = Polytope.from_vertices(list(permutations(range(6))))
    assert hull.volume(relative=True) == 6**4 * sqrt(6)
    assert len(hull.get_inequalities()[0]) == 2**6 - 2 + 2


def test_a_large_degenerate_cut_of_a_cube():
    """Over 128 vertices, adjacency is found through the transposed incidence."""
    cube = Polytope(np.vstack([np.eye(9), -np.eye(9)]), [1] * 9 + [0] * 9)
    assert cube.volume() == 1
    slab = cube.cut([1] * 9, 5).cut([-1] * 9, -4).cut([1, -1, 0, 0, 0, 0, 0, 0, 0], 0)
    assert slab.volume() == Rational(156190, 2 * factorial(9))


def test_budgets():
    with pytest.raises(BudgetExceededError, match="max_vertices"):
        Polytope.from_vertices(np.vstack([np.eye(8), -np.eye(8)]), max_vertices=100)
    with pytest.raises(BudgetExceededError, match="max_vertices"):
        Polytope(*polytopes.build_birkhoff_polytope(5), max_vertices=1000).volume()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Polytope.from_vertices([]), "at least one row"),
        (lambda: Polytope.from_vertices([(1, 2), (1,)]), r"points\[1\] must have length 2"),
        (lambda: Polytope.from_vertices([(sqrt(2),)]), "rational"),
        (lambda: Polytope.create_simplex(0), "dimension"),
        (lambda: Polytope.create_simplex(2) & Polytope.create_simplex(3), "dimensions 2 and 3"),
        (lambda: Polytope.from_inequalities(x > 0, x) & Polytope.from_inequalities(y > 0, y), "x"),
        (lambda: (1, 0) in Polytope.create_simplex(3), "length 3"),
        (lambda: Polytope.from_inequalities(Eq(x, y), [x, y]).volume(relative=True), "unbounded"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
