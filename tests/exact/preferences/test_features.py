"""Nonlinear and generalised additive utilities, against posteriors over precomputed features."""

import pytest
import sympy
from sympy import Max, Rational, log, sqrt
from sympy.abc import x, y

from exact_polytope import PreferencePosterior, compare

ITEMS = [(1, 2), (0.5, -1), (2, 0), (-1, -1)]


def test_features_match_precomputed_items():
    posterior = PreferencePosterior(4, flip=0.1, features=[x**2, x * y, Max(y, 0), x > y])
    rows = [(a * a, a * b, max(b, 0), int(a > b)) for a, b in ITEMS]
    expected = PreferencePosterior(4, flip=0.1)
    for i, j in [(0, 1), (2, 3)]:
        posterior = posterior.update(ITEMS[i], ITEMS[j], "a")
        expected = expected.update(rows[i], rows[j], "a")
    assert posterior.duels[0].a == (1, 2)
    assert posterior.mean() == expected.mean()
    assert posterior.expected_utility(ITEMS[1]) == expected.expected_utility(rows[1])
    assert posterior.probability(*ITEMS[1:3]) == expected.probability(*rows[1:3])
    assert posterior.best(ITEMS) == expected.best(rows)
    assert posterior.best_duel(ITEMS) == expected.best_duel(rows)
    assert posterior.compute_rank_probabilities(ITEMS) == expected.compute_rank_probabilities(rows)
    draws = expected.sample_weights(2000, seed=0)
    assert compare(posterior, draws) == compare(expected, draws)
    assert compare(posterior, draws, items=ITEMS, duels=[ITEMS[:2]]).passed


def test_order_of_attributes():
    v = sympy.IndexedBase("v")
    assert PreferencePosterior(2, features=[v[2], v[10]]).compute_features([3, 4]) == (3, 4)
    posterior = PreferencePosterior(2, features=[y, 2 * x], attributes=[x, y])
    assert posterior.compute_features([3, 4]) == (4, 6)
    assert posterior.compute_features({y: 4, "x": 3}) == (4, 6)


def test_only_irrational_features_are_rounded():
    posterior = PreferencePosterior(2, features=[sqrt(x), log(x)])
    assert posterior.compute_features(["1/9"]) == (Rational(1, 3), Rational("-2.19722457733622"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PreferencePosterior(2, features=[x, y, x * y]), "number of features"),
        (lambda: PreferencePosterior(2, features=[y, x]), "ambiguous.*attributes="),
        (lambda: PreferencePosterior(2, features=[x, y], attributes=[x]), r"\[y\]"),
        (lambda: PreferencePosterior(1, attributes=[x]), "features is None"),
        (
            lambda: PreferencePosterior(1, features=[x * y]).best([[1]]),
            r"\(x, y\), must have length",
        ),
        (lambda: PreferencePosterior(1, features=[x * y]).best([{x: 1}]), "no value"),
        (lambda: PreferencePosterior(1, features=[1 / x]).best([[0]]), "finite real"),
        (lambda: PreferencePosterior(1, features=[sqrt(x)]).best([[-1]]), "finite real"),
        (lambda: PreferencePosterior(1, features=[x]).best([[1, 2]]), "length 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
