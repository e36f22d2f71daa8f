"""`PreferencePosterior` against closed forms and Monte Carlo, and its long results in print."""

import pickle
import subprocess
import sys
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
import sympy
from matplotlib.figure import Figure
from scipy.stats import entropy
from sympy import Rational

from exact_polytope import BudgetExceededError, Polytope, PreferencePosterior

E1, E2, ZERO = [1, 0], [0, 1], [0, 0]


def test_prior():
    prior = PreferencePosterior(2, bound=[3, "1/2"])
    assert (prior.evidence(), prior.mean()) == (1, (0, 0))
    assert prior.covariance() == sympy.diag(3, Rational(1, 12))
    assert prior.probability(E1, E2) == (Rational(1, 2), Rational(1, 2), 0)


def test_one_win_gives_a_triangle():
    prior = PreferencePosterior(2)
    assert prior.mean() == (0, 0)
    posterior = prior.update(E2, E1, "b")
    assert posterior.evidence() == Rational(1, 2)
    assert posterior.mean() == (Rational(1, 3), Rational(-1, 3))
    assert posterior.covariance() == sympy.Matrix([[2, 1], [1, 2]]) / 9
    assert posterior.expected_utility([0.3, -0.6]) == Rational(3, 10)
    assert posterior.probability(E1, ZERO) == (Rational(3, 4), Rational(1, 4), 0)
    assert posterior.best([E2, [0.9, 0], E1, E1, ["1/2", "-1/3"]]) == 2
    assert (prior.mean(), prior.duels) == ((0, 0), ())


def test_ties():
    prior = PreferencePosterior(1, epsilon=0.25)
    assert prior.probability([1], [0]) == (Rational(3, 8), Rational(3, 8), Rational(1, 4))
    tied = prior.update([1], [0], "tie")
    assert (tied.evidence(), tied.covariance()[0, 0]) == (Rational(1, 4), Rational(1, 48))
    assert tied.probability([1], [0]) == (0, 0, 1)


def test_identical_items():
    assert PreferencePosterior(2).update(E1, E1, "tie").evidence() == 1
    assert PreferencePosterior(2).probability(E1, E1) == (0, 0, 1)
    noisy = PreferencePosterior(2, flip=0.1)
    assert noisy.update(E1, E1, "a").evidence() == Rational(1, 10)
    assert noisy.update(E1, E1, "tie").evidence() == Rational(9, 10)
    assert noisy.probability(E1, E1) == (Rational(1, 11), Rational(1, 11), Rational(9, 11))


@pytest.mark.parametrize(("epsilon", "duels"), [(0, 30), (0.1, 10)])
def test_noisy_judge_matches_monte_carlo(epsilon, duels):
    rng, flip = np.random.default_rng(0), 0.3
    draws = rng.uniform(-1, 1, (200_000, 3))
    weights, posterior = np.ones(len(draws)), PreferencePosterior(3, 1, epsilon, flip)
    for difference in rng.uniform(-1, 1, (duels, 3)).round(2):
        margins = draws @ difference
        is_correct = {
            "a": margins > epsilon,
            "b": margins < -epsilon,
            "tie": abs(margins) <= epsilon,
        }
        answer = str(rng.choice(["a", "b", "tie"][: 3 if epsilon else 2]))
        weights *= np.where(is_correct[answer], 1 - flip, flip)
        posterior = posterior.update(difference, [0, 0, 0], answer)
    evidence, mean = float(posterior.evidence()), np.array(posterior.mean(), dtype=float)
    centered_product = (draws[:, 0] - mean[0]) * (draws[:, 2] - mean[2]) - float(
        posterior.covariance()[0, 2]
    )
    for errors in (weights - evidence, *(weights * (draws - mean).T), weights * centered_product):
        assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(len(errors))
    if not epsilon:
        assert posterior.num_cells <= duels * (duels - 1) + 2  # planes through one point


@pytest.mark.parametrize(("epsilon", "flip"), [(0, 0), (0.2, 0), (0.2, 0.1)])
def test_best_duel_has_the_most_uncertain_answer(epsilon, flip):
    posterior = PreferencePosterior(3, 1, epsilon, flip).update([1, 0, 0], [0, 1, 0], "a")
    items = np.random.default_rng(1).integers(0, 4, (8, 3))
    items[1] = items[0]
    entropies = {
        (i, j): entropy(np.array(posterior.probability(items[i], items[j]), dtype=float))
        for i, j in combinations(range(len(items)), 2)
    }
    assert entropies[posterior.best_duel(items)] == pytest.approx(max(entropies.values()))


@pytest.mark.parametrize(
    ("a", "b", "answer", "message"),
    [
        (E1, E2, "b", "contradicts"),
        (E1, E1, "a", "identical"),
        (E1, ZERO, "tie", "epsilon=0"),
        (E1, [0, np.nan], "a", "b must .* NaN"),
        ([1, 0, 0], E2, "a", "a must have length 2"),
        (E1, E2, "A", "answer must be"),
    ],
)
def test_a_rejected_update_leaves_the_posterior_usable(a, b, answer, message):
    posterior = PreferencePosterior(2).update(E1, E2, "a")
    with pytest.raises(ValueError, match=message):
        posterior.update(a, b, answer)
    assert posterior.update(E2, ZERO, "a").evidence() == Rational(1, 8)


@pytest.mark.parametrize(
    "settings",
    [
        {"dimension": 0},
        {"dimension": 2.5},
        {"bound": 0},
        {"bound": [1]},
        {"epsilon": -1},
        {"flip": 0.6},
    ],
    ids=str,
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        PreferencePosterior(**{"dimension": 2} | settings)


def test_budget():
    with pytest.raises(BudgetExceededError, match="max_vertices"):
        PreferencePosterior(40, max_vertices=1000).update([1] * 40, [0] * 40, "a")
    noisy = PreferencePosterior(2, flip=0.1, max_vertices=10).update(E1, E2, "a")
    with pytest.raises(BudgetExceededError, match="max_vertices"):
        noisy.update(E2, ZERO, "a")
    assert noisy.evidence() == Rational(1, 2)


def test_pickle():
    posterior = PreferencePosterior(2, flip=0.1).update(E1, E2, "a")
    restored = pickle.loads(pickle.dumps(posterior))
    assert restored.update(E1, ZERO, "b").mean() == posterior.update(E1, ZERO, "b").mean()


@pytest.mark.parametrize("flip", [0, 0.1])
def test_plot_shows_a_density(flip):
    posterior = PreferencePosterior(2, flip=flip).update(E1, E2, "a").update(E2, ZERO, "a")
    ax = posterior.update([2, 1], ZERO, "a").plot(Figure().add_subplot())
    (cells,) = ax.collections
    vertices = [path.vertices.T for path in cells.get_paths()]
    areas = [(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 for x, y in vertices]
    assert areas @ cells.get_array() == pytest.approx(1)
    assert [line.get_linestyle() for line in ax.lines[:3]] == ["-", "-", "-" if flip else "--"]
    with pytest.raises(ValueError, match="two attributes"):
        PreferencePosterior(3).plot()


def test_long_results_print():
    limit = sys.get_int_max_str_digits()
    side = Fraction(10**50_000 + 1, 10**50_000)
    posterior = PreferencePosterior(1, bound=side).update([1], [0], "a")
    (mean,) = posterior.mean()
    assert str(mean) == f"1{'0' * 49_999}1/2{'0' * 50_000}"
    integer = Polytope([[1], [-1]], [10**50_000, 0]).volume()
    for value in (mean, 1 - mean, -mean * 3, integer, posterior.mean(), posterior.covariance()):
        for printer in (repr, sympy.latex, sympy.srepr, sympy.pretty):
            assert len(printer(value)) > 50_000
    assert "50,001 digits" in mean._repr_latex_()
    sympy_value = Rational(side) / 2
    assert len({mean, sympy_value, pickle.loads(pickle.dumps(mean))}) == 1
    assert float(mean) == 0.5
    assert sys.get_int_max_str_digits() == limit


def test_import_is_light():
    slow_modules = "{'torch', 'hbtorch', 'matplotlib', 'scipy', 'arviz_stats', 'numba'}"
    script = f"import sys, exact_polytope; sys.exit(len({slow_modules} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
