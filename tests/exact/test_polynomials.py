"""SymPy input as users write it: any ground type, infinite bounds, indexed variables, powers."""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec

import pytest
import sympy
from sympy import Contains, Interval, Max, Piecewise, Rational, oo
from sympy.abc import a, b, c, d, i, x, y

from exact_polytope import XADD, BudgetExceededError, Polytope, integrate

GROUND_TYPE_SCRIPT = """
import pickle, sys
from sympy import QQ, ZZ, Max, Rational
from sympy.abc import x, y
from sympy.external.gmpy import GROUND_TYPES
from exact_polytope import XADD, Polytope, integrate

assert GROUND_TYPES == sys.argv[1]
assert integrate(x, (x, 0, 1)) == Rational(1, 2)
assert integrate(Max(x / 3, y), (x, 0, 3), (y, 0, 1)) == 2
diagram = pickle.loads(bytes.fromhex(sys.argv[2]))
assert (diagram**2).integrate((x, 0, 1)).to_sympy() == Rational(1, 27)
triangle = Polytope.from_inequalities([x >= 0, y >= 0, x / 2 + y <= 1], [x, y])
assert triangle.integrate(x * y / 5) == Rational(1, 30)
assert Polytope([[ZZ(1)], [-1]], [QQ(1, 3), 0]).volume() == Rational(1, 3)
"""


@pytest.mark.parametrize("ground_type", ["python", "flint"])
def test_every_ground_type_gives_the_same_results(ground_type):
    if ground_type == "flint" and not find_spec("flint"):
        pytest.skip("python-flint is not installed")
    diagram = pickle.dumps(XADD(x / 3).max(0)).hex()
    result = subprocess.run(
        [sys.executable, "-c", GROUND_TYPE_SCRIPT, ground_type, diagram],
        env=os.environ | {"SYMPY_GROUND_TYPES": ground_type},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (sympy.solve(2 * x > 1, x), Rational(1, 2)),
        (sympy.solve(4 * x <= 1, x), Rational(1, 4)),
        (Interval(0.25, oo).as_relational(x), Rational(3, 4)),
        (Contains(x, Interval(-oo, Rational(1, 3))), Rational(1, 3)),
        (x < float("inf"), 1),
        (x + y - oo < 0, 1),
        (x >= oo, 0),
        (sympy.Eq(x, -oo), 0),
    ],
    ids=str,
)
def test_infinite_bounds_are_accepted(condition, expected):
    cases = Piecewise((1, condition), (0, True))
    assert integrate(condition, (x, 0, 1)) == integrate(cases, (x, 0, 1)) == expected
    assert XADD(cases).integrate((x, 0, 1)).to_sympy() == expected
    assert Polytope.from_inequalities([condition, x >= 0, x <= 1], x).volume() == expected


@pytest.mark.parametrize("w", [sympy.IndexedBase("w"), sympy.MatrixSymbol("w", 2, 1)], ids=type)
def test_indexed_variables_behave_as_symbols(w):
    assert integrate(Max(w[0], x), (x, 0, 1)).subs(w[0], Rational(1, 2)) == Rational(5, 8)
    assert integrate(Max(w[0], w[1]), (w[0], 0, 1), (w[1], 0, 1)) == Rational(2, 3)
    assert integrate(w[0], (w[0], 0, w[0])) == w[0] ** 2 / 2
    assert XADD(w[0]).max(w[1]).evaluate({w[0]: 1, w[1]: 2}) == 2
    triangle = Polytope.from_inequalities([w[0] >= 0, w[0] <= w[1], w[1] <= 1], [w[0], w[1]])
    assert triangle.integrate(w[0] * w[1]) == Rational(1, 8)
    with pytest.raises(ValueError, match="polynomial in w"):
        integrate(sympy.sin(w[0]), (w[0], 0, 1))


def test_an_index_is_not_a_variable_of_integration():
    with pytest.raises(ValueError, match="polynomial in i"):
        integrate(sympy.IndexedBase("w")[i], (i, 0, 1))


@pytest.mark.parametrize(
    "integrand",
    [
        (a * b + b + c + d) ** 300,
        (a + b + c + d) ** 40 * (a - b + 2 * c + d + 1) ** 20 * (a + 2 * d) ** 300,
        ((a + b) ** 100 + (c + d) ** 100) ** 100,
        (a * b + 1) ** 40_000,
        a**10**12,
    ],
    ids=range(5),
)
def test_size_is_checked_before_expansion(integrand):
    symbols = a, b, c, d
    cube = Polytope.from_inequalities([side for v in symbols for side in (v >= 0, v <= 2)], symbols)
    with pytest.raises(BudgetExceededError, match="max_terms"):
        cube.integrate(integrand)
    with pytest.raises(BudgetExceededError, match="max_cells"):
        integrate(integrand, *[(v, 0, 2) for v in symbols])


@pytest.mark.parametrize(
    "call",
    [
        lambda: XADD(a + b + c + d) ** 300,
        lambda: XADD(Max(x, 0) ** 10**12),
        lambda: integrate(x**300, (x, 0, a + b + c + d)),
    ],
)
def test_diagrams_check_size_before_expansion(call):
    with pytest.raises(BudgetExceededError, match="max_cells"):
        call()


def test_a_power_with_few_distinct_terms_is_accepted():
    base = 1 + x + x**2 + x**3 + x**4
    antiderivative = (sympy.Poly(base) ** 100).integrate()
    assert integrate(base**100, (x, 0, 1)) == antiderivative(1)
