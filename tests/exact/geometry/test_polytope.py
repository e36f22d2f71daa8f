"""`Polytope` against closed forms, Qhull and SymPy."""

import pickle
from decimal import Decimal
from fractions import Fraction
from itertools import product
from math import factorial

import numpy as np
import pytest
import sympy
from scipy.spatial import ConvexHull
from sympy import Eq, Rational, sqrt
from sympy.abc import c, x, y, z

from exact_polytope import BudgetExceededError, Polytope

SQUARE = [x >= 0, x <= 1, y >= 0, y <= 1]


def build_region(*inequalities):
    return Polytope.from_inequalities(inequalities, [x, y])


def build_cube(size, **options):
    return Polytope(np.vstack([np.eye(size), -np.eye(size)]), [1] * size + [0] * size, **options)


@pytest.mark.parametrize("seed", range(5))
def test_constraints_in_any_order(seed):
    inequalities = [side for v in (x, y, z) for side in (v >= 0, v <= 2)]
    shuffled = [inequalities[i] for i in np.random.default_rng(seed).permutation(6)]
    polytope = Polytope.from_inequalities(shuffled, [x, y, z])
    assert polytope.integrate(x**2 + x * y, [x, y, z]) == Rational(56, 3)


def test_symbolic_coefficients():
    square = build_region(*SQUARE)
    assert square.integrate(sqrt(2) * (2 * y - 1)) == 0
    assert square.integrate(c) == c
    assert square.integrate(0) == 0
    assert square.integrate(sympy.sin(c) * x / c + 0.1 * y) == sympy.sin(c) / c / 2 + Rational(
        1, 20
    )
    assert square.integrate(sympy.Poly(x * y**2, x, y), [y, x]) == Rational(1, 6)


@pytest.mark.parametrize("size", [1, 2, 3, 6, 12, 30])
def test_ordered_weights(size):
    A = np.eye(size + 1, size, -1) - np.eye(size + 1, size)
    polytope = Polytope(A, [0] * size + [1])
    assert polytope.volume() == Rational(1, factorial(size))
    assert polytope.centroid() == tuple(Rational(k, size + 1) for k in range(1, size + 1))
    assert len(polytope.vertices()) == size + 1


def test_dirichlet_integrals():
    simplex = Polytope.from_inequalities([x >= 0, y >= 0, z >= 0, x + y + z <= 1], [x, y, z])
    for i, j, k in [(0, 0, 0), (7, 0, 0), (3, 4, 5), (1, 20, 2)]:
        expected = Rational(factorial(i) * factorial(j) * factorial(k), factorial(i + j + k + 3))
        assert simplex.integrate(x**i * y**j * z**k) == expected


def test_mixed_degrees_match_sympy():
    integrand = (1 + x - 2 * y) ** 4 + c * x * y
    expected = sympy.integrate(integrand, (y, x - 3, 2 * x), (x, 1, 2))
    assert build_region(y >= x - 3, y <= 2 * x, x >= 1, x <= 2).integrate(integrand) == expected


@pytest.mark.parametrize("size", [2, 3, 5])
def test_cross_polytope_with_degenerate_vertices(size):
    polytope = Polytope(list(product([1, -1], repeat=size)), [1] * 2**size)
    assert polytope.volume() == Rational(2**size, factorial(size))
    assert len(polytope.vertices()) == 2 * size
    assert polytope.redundant_constraints() == []


@pytest.mark.parametrize(("size", "digits"), list(product([2, 3, 4], [1, 3, 4, 5, 7, 9, 17])))
def test_random_polytopes_match_qhull(size, digits):
    """The digits take the arithmetic through each of its representations."""
    A = np.random.default_rng(digits).normal(size=(8 * size, size)).round(digits)
    polytope = Polytope(A, np.ones(len(A)))
    vertices = np.array(polytope.vertices(), dtype=float)
    assert float(polytope.volume()) == pytest.approx(ConvexHull(vertices).volume, rel=1e-9)
    assert (vertices @ A.T).max() == pytest.approx(1)
    if digits > 1:
        required = set(ConvexHull(A).vertices)
        assert polytope.redundant_constraints() == sorted(set(range(len(A))) - required)


def test_repeated_rescaled_and_touching_constraints():
    polytope = build_region(*SQUARE, x <= 1, 7 * y <= 7, x + y <= 2, x + y >= 0, x <= 5, True)
    assert polytope.volume() == 1
    assert polytope.vertices() == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert polytope.redundant_constraints() == [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("extra", "vertices"),
    [
        ([x >= 2], []),
        ([False], []),
        ([x + y >= 2], [(1, 1)]),
        ([Eq(x, y)], [(0, 0), (1, 1)]),
        ([x <= 0], [(0, 0), (0, 1)]),
    ],
)
def test_empty_and_flat(extra, vertices):
    polytope = build_region(*SQUARE, *extra)
    assert polytope.volume() == polytope.integrate(x + 1) == 0
    assert polytope.vertices() == vertices
    assert polytope.is_empty() == (not vertices)
    with pytest.raises(ValueError, match="empty or flat"):
        polytope.centroid()


def test_empty_without_bounds():
    assert build_region(x >= 1, x <= 0).volume() == 0
    assert build_region(x >= 1, x <= 0, y >= 0).volume() == 0
    assert Polytope([[0, 0]], [-1]).volume() == 0


def test_redundancy_without_an_interior_or_a_bound():
    assert build_region(*SQUARE, x <= 0).redundant_constraints() == [1]
    assert build_region(x >= 0, x >= 1, y >= 0, x >= 1).redundant_constraints() == [0, 3]


@pytest.mark.parametrize(
    "inequalities",
    [
        SQUARE[:3],
        SQUARE[:2],
        [x + y <= 1],
        [x >= 0, y >= 0],
        [Eq(x, y)],
        [Eq(x, 0), y >= 0],
        [True],
        [],
    ],
)
def test_unbounded_is_an_error(inequalities):
    with pytest.raises(ValueError, match="unbounded"):
        build_region(*inequalities).volume()


@pytest.mark.parametrize(
    "tenth",
    [
        0.1,
        "0.1",
        "1/10",
        "1e-1",
        Fraction(1, 10),
        Decimal("0.1"),
        np.float64(0.1),
        np.float32(0.1),
        np.array(0.1),
        Rational(1, 10),
        sympy.Float(0.1),
        sympy.Float("0.1", 40),
    ],
    ids=repr,
)
def test_representations_of_one_tenth(tenth):
    assert Polytope([[1], [-1]], [tenth, np.int8(0)]).volume() == Rational(1, 10)


def test_containers():
    A = [[1, 0], [-1, 0], [0, 1], [0, -1]]
    assert Polytope(sympy.Matrix(A), sympy.Matrix([2, 0, 3, 0])).volume() == 6
    assert Polytope(np.float32(A), np.float32([0.1, 0, 0.3, 0])).volume() == Rational(3, 100)
    assert Polytope(map(tuple, A), range(4)).volume() == 5
    assert Polytope.from_inequalities(sympy.And(*SQUARE, x < 0.3), (x, y)).volume() == Rational(
        3, 10
    )


def test_extreme_scales():
    for side in (Fraction(10) ** 400, Fraction(10) ** -400, 2**62, 2**63 - 1, 2**63):
        triangle = Polytope([[-1, 0], [0, -1], [1, 1], [1, 0]], [0, 0, side, side])
        assert triangle.volume() == Rational(side) ** 2 / 2


def test_cut_leaves_the_original():
    square = build_cube(2)
    assert square.volume() == 1
    assert square.cut([1, 1], 0.5).volume() == Rational(1, 8)
    assert square.volume() == 1
    assert build_region(x >= 0, y >= 0).cut([1, 1], 1).integrate(x) == Rational(1, 6)
    assert pickle.loads(pickle.dumps(square)).cut([1, 0], "1/3").volume() == Rational(1, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Polytope([[1, np.nan]], [1]), r"A\[0\].*NaN"),
        (lambda: Polytope([[1]], [np.inf]), "finite"),
        (lambda: Polytope([[1]], [sqrt(2)]), "rational"),
        (lambda: Polytope([[1, 2], [1]], [1, 1]), r"A\[1\] must have length 2"),
        (lambda: Polytope([[1], [-1]], [1]), "length 2"),
        (lambda: Polytope([1, 2], [1, 1]), "sequence"),
        (lambda: build_region(x**2 <= 1), "non-linear"),
        (lambda: build_region(x <= c), "linear in"),
        (lambda: build_region((x <= 0) | (y <= 0)), "linear inequality"),
        (lambda: build_region(*SQUARE).integrate(sympy.sin(x)), "polynomial in x"),
        (lambda: build_region(*SQUARE).integrate(1 / y), "polynomial in y"),
        (lambda: build_region(*SQUARE).integrate(sympy.nan), "NaN"),
        (lambda: build_region(*SQUARE).integrate(x, [x]), "length 2"),
        (lambda: build_cube(2).integrate(x), "symbols"),
        (lambda: build_cube(2).integrate(x, [x, x]), "different"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_budgets():
    with pytest.raises(BudgetExceededError, match="max_vertices"):
        build_cube(7, max_vertices=100).volume()
    assert build_cube(7, max_vertices=200).volume() == 1
    with pytest.raises(BudgetExceededError, match="max_terms"):
        build_cube(2).integrate(x**1000 * y**1000, [x, y])
