"""Powers and exponentials of linear forms, against expansion, closed forms and SymPy."""

from itertools import product
from math import comb, perm

import numpy as np
import pytest
import sympy
from sympy import E, Rational, exp
from sympy.abc import c, x, y, z

from exact_polytope import Polytope

SYMBOLS = x, y, z
CUBE = Polytope.from_inequalities([side for v in SYMBOLS for side in (v >= 0, v <= 1)], SYMBOLS)
OCTAHEDRON = Polytope(list(product([1, -1], repeat=3)), [1] * 8)


@pytest.mark.parametrize("seed", range(30))
def test_powers_match_their_expansion(seed):
    """Small coefficients make the form constant along many edges."""
    rng = np.random.default_rng(seed)
    polytope = [CUBE, OCTAHEDRON, Polytope.create_simplex(3)][seed % 3]
    polytope = polytope.cut(rng.integers(-2, 3, 3), Rational(int(rng.integers(4)), 2))
    form = np.dot(rng.integers(-1, 2, 3), SYMBOLS) / 3 + int(rng.integers(2))
    power = form ** int(rng.integers(3, 10))
    values = [polytope.integrate(f, SYMBOLS, relative=True) for f in (power, power.expand())]
    assert values[0] == values[1]


@pytest.mark.parametrize("exponent", [50, 300, 5000])
def test_high_powers_are_not_expanded(exponent):
    terms = [(-1) ** (3 - k) * comb(3, k) * k ** (exponent + 3) for k in range(4)]
    expected = Rational(sum(terms), perm(exponent + 3, 3))
    assert CUBE.integrate((x + y + z) ** exponent) == expected
    integrand = c * ((x + y + z) ** exponent + x) - y**exponent
    assert CUBE.integrate(integrand).coeff(c) == expected + Rational(1, 2)
    assert CUBE.integrate(y**exponent) == Rational(1, exponent + 1)


@pytest.mark.parametrize(
    ("integrand", "expected"),
    [
        (exp(x + y + z), (E - 1) ** 3),
        (exp(x) * exp(-y / 2), (E - 1) * 2 * (1 - exp(Rational(-1, 2)))),
        (3 * exp(2 * z + c + 1) + x, 3 * exp(c + 1) * (E**2 - 1) / 2 + Rational(1, 2)),
        (E ** (0.5 * x), 2 * (sympy.sqrt(E) - 1)),
    ],
    ids=str,
)
def test_exponentials_on_the_cube(integrand, expected):
    assert (CUBE.integrate(integrand) - expected).expand() == 0


def test_exponential_on_a_degenerate_polytope():
    expected = sympy.integrate(2 * (1 - x) ** 2 * (exp(x) + exp(-x)), (x, 0, 1))
    assert (OCTAHEDRON.integrate(exp(y), SYMBOLS) - expected).expand() == 0


@pytest.mark.parametrize("integrand", [exp(x * y), exp(c * x), x * exp(y), (x + y) ** -3], ids=str)
def test_other_functions_are_rejected(integrand):
    with pytest.raises(ValueError, match="polynomial in"):
        CUBE.integrate(integrand)
