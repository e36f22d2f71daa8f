"""`integrate` and `XADD` against the paper's example, closed forms and pointwise evaluation."""

import pickle
from itertools import pairwise
from math import comb, factorial, prod

import pytest
import sympy
from matplotlib.figure import Figure
from sympy import Abs, Eq, Heaviside, Max, Min, Piecewise, Rational, oo, pi, sqrt
from sympy.abc import a, b, c, d, x, y, z

from exact_polytope import XADD, BudgetExceededError, integrate

HALF = Rational(1, 2)


def restrict(condition, value=1):
    return Piecewise((value, condition), (0, True))


PAPER = restrict((x > -1) & (x > y - 1) & (x <= -y) & (x <= y + 1) & (y > 0), 3 * x - 2 * y)


def test_worked_example_of_the_paper():
    marginal = integrate(PAPER, x)
    assert isinstance(marginal, Piecewise)
    assert [value for value, _ in marginal.args] == [4 * y**2 + y - Rational(3, 2), 0]
    assert [marginal.subs(y, v) for v in (-1, 0, HALF / 2, HALF, 1)] == [0, 0, -1, 0, 0]
    assert integrate(marginal, y) == integrate(PAPER, y, x) == Rational(-11, 24)


@pytest.mark.parametrize(
    "first", [Piecewise((a, x < 1), (b, True)), Piecewise((b, x >= 1), (a, True))]
)
@pytest.mark.parametrize(
    "second", [Piecewise((c, x < HALF), (d, True)), Piecewise((d, -x < -HALF), (c, True))]
)
def test_product_of_steps(first, second):
    assert integrate(first * second, (x, 0, 2)) == a * c / 2 + a * d / 2 + b * d


@pytest.mark.parametrize(
    ("expression", "variables", "expected"),
    [
        (x**2 + x * y, [(v, 0, 2) for v in (x, y, z)], Rational(56, 3)),
        (sqrt(2) * (2 * y - 1), [(x, 0, 1), (y, 0, 1)], 0),
        (c, [(x, 0, 1), (y, 0, 1)], c),
        (x, [(x, a, b)], b**2 / 2 - a**2 / 2),
        (x, [(x, 1, 0)], -HALF),
        (x, [(x, 3, 3)], 0),
        (x * y, [(y, 0, x), (x, 0, 1)], Rational(1, 8)),
        (x, [(x, 0, x), (x, 0, x)], x**3 / 6),
        (x, [(x, 0, 1), (y, 0, x)], x / 2),
        (x, [(x, 0, 1), (x, 0, 3)], 3 * HALF),
        (1, [(y, 0, Min(x, 1 - x)), (x, 0, 1)], HALF / 2),
        (0.1 * x, [(x, "0", 0.2)], Rational(1, 500)),
        (Max(x, y, z), [(v, 0, 1) for v in (x, y, z)], Rational(3, 4)),
        (Abs(x - y) ** 3, [(x, 0, 1), (y, 0, 1)], Rational(1, 10)),
        (sympy.sign(x), [(x, -1, 3)], 2),
        (Max(x, 1), [(x, 0, pi)], HALF + pi**2 / 2),
        (sympy.exp(c) * x, [(x, 0, 2)], 2 * sympy.exp(c)),
        (Heaviside(x) - Heaviside(x - y), [x], y),
        (restrict(x < 1), [(x, 0, oo)], 1),
        (restrict(x < 1), [(x, float("inf"), 0)], -1),
        (Abs(x) + Abs(y) < 1, [x, y], 2),
        (sympy.Xor(x < 1, x < 3), [x], 2),
        (restrict(Eq(x, 1)), [x], 0),
        (restrict(Eq(x, y)), [x, y], 0),
        (Piecewise((x, x < 1), (2 - x, x <= 2)), [(x, 0, 2)], 1),
    ],
    ids=str,
)
def test_closed_forms(expression, variables, expected):
    assert integrate(expression, *variables) == expected
    assert XADD(expression).integrate(*variables).to_sympy() == expected


def test_sum_of_uniforms_has_the_irwin_hall_distribution():
    terms = sympy.symbols("u:5")
    cdf = integrate(sum(terms) < y, *[(u, 0, 1) for u in terms])
    for v in (Rational(k, 3) for k in range(-1, 18)):
        pieces = [(-1) ** k * comb(5, k) * (v - k) ** 5 for k in range(6) if k < v]
        assert cdf.subs(y, v) == sum(pieces, sympy.S.Zero) / factorial(5)


def test_many_sparsely_linked_variables():
    weights = sympy.symbols("w:20")
    limits = [(w, 0, 1) for w in weights]
    ordered = prod(restrict(low < high) for low, high in pairwise(weights))
    assert integrate(ordered, *limits) == Rational(1, factorial(20))
    steps = prod(Piecewise((2, w < HALF), (3, True)) for w in weights)
    assert integrate(steps, *limits) == Rational(5, 2) ** 20
    assert len(XADD(steps)) == comb(22, 2)  # not 2^20


def test_more_cases_than_the_stack_is_deep():
    cases = [(k, x < k) for k in range(1, 1101)]
    diagram = pickle.loads(pickle.dumps(XADD(Piecewise(*cases, (0, True), evaluate=False))))
    assert diagram.evaluate({x: 1000}) == 1001
    assert diagram.integrate((x, 0, 2000)).to_sympy() == 1100 * 1101 // 2


def test_free_variables_keep_their_boundaries():
    steps = Piecewise((1, y > 0), (2, Eq(y, 0)), (3, True))
    marginal = integrate(steps * x, (x, 0, 2))
    assert [marginal.subs(y, v) for v in (1, 0, -1)] == [2, 4, 6]


def test_a_value_that_vanishes_on_its_flat_case_does_not_diverge():
    marginal = integrate(Piecewise((0, sympy.Ne(y, z)), (1, x > 0), (y - z, True)), (x, -1, z))
    assert [marginal.subs({y: v, z: 2}) for v in (1, 2, 3)] == [0, 2, 0]


def test_nodes_are_pruned_reduced_and_shared():
    assert len(XADD(restrict(x > 1)) * restrict(x + y < 0) * restrict(y > 0)) == 1
    assert len(XADD(restrict(x > 0)) * restrict(2 * x <= 0)) == 1
    assert XADD(restrict(x >= 0) * restrict(x <= 0)).evaluate({x: 0}) == 1
    assert len(XADD(restrict(x > 0)) * restrict(x > 1)) == 3
    assert len(XADD(restrict(x < y)) + restrict(3 * y <= 3 * x)) == 1
    assert len(XADD(PAPER) - PAPER) == 1
    assert len(XADD(sympy.Xor(x > 0, y > 0, z > 0))) == 7


def test_operators_mix_with_sympy_and_numbers():
    ramp = XADD(x).max(0)
    result = 1 - (y * ramp + 0.5) ** 2 + -ramp.min(y)
    assert isinstance(result, XADD)
    assert result.evaluate({x: 2, y: 1}) == 1 - Rational(25, 4) - 1
    assert XADD(x * y).evaluate({x: "1/2"}) == y / 2


def test_a_missing_case_stays_missing():
    partial = XADD(Piecewise((x, x > 0)))
    assert partial.evaluate({x: -1}) is sympy.nan
    assert partial.to_sympy().subs(x, -1) is sympy.nan
    assert partial.to_sympy().subs(x, 1) == 1


def test_drawing_shows_every_node_and_edge():
    diagram = XADD(Piecewise((sympy.Symbol("$a^$"), x > 0), (y, y > x), (0, True)))
    ax = diagram.draw(Figure().add_subplot())
    ax.figure.draw_without_rendering()
    labels = [text.get_text() for text in ax.texts]
    assert {"$a^$", "x > 0", "y", "0"} < set(labels)
    assert len(labels) - labels.count("") == len(diagram)
    assert labels.count("") == 2 * (len(diagram) - 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: integrate(restrict(x > 0), x), "unbounded in x"),
        (lambda: integrate(restrict((x > y) & (x < y + 1)), x, y), "unbounded in y"),
        (lambda: integrate(x, x), "unbounded"),
        (lambda: integrate(restrict(x**2 < 1), x), "non-linear"),
        (lambda: integrate(restrict(x * y < 1), (x, 0, 1)), "non-linear"),
        (lambda: integrate(restrict(sympy.sin(x) < HALF), (x, 0, 1)), r"condition linear.*sin"),
        (lambda: integrate(1, (x, 0, y**2)), "non-linear"),
        (lambda: XADD(x**2).max(1), "non-linear"),
        (lambda: integrate(sympy.exp(x), (x, 0, 1)), "polynomial in x"),
        (lambda: integrate(restrict(x > 1, 1 / x), (x, 0, 2)), "polynomial in x"),
        (lambda: integrate(restrict(x > 1, sympy.nan), (x, 0, 2)), "NaN"),
        (lambda: integrate(x, (x, 0, float("nan"))), "NaN"),
        (lambda: integrate(restrict(x > 1, oo), (x, 0, 2)), "finite"),
        (lambda: integrate(Piecewise((1, x < 1)), (x, 0, 2)), "undefined"),
        (lambda: integrate(x, (x, 1)), "symbol, low, high"),
        (lambda: integrate(Piecewise((1, c), (0, True)), (x, 0, 1)), "linear inequalities"),
        (lambda: XADD(x) ** -1, "power"),
        (lambda: XADD(PAPER).evaluate({x: 0}), "does not decide"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_budget():
    with pytest.raises(BudgetExceededError, match="max_cells"):
        integrate(PAPER, x, y, max_cells=10)
