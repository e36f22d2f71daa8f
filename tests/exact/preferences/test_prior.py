"""Polytope priors, independent blocks, rank probabilities, marginal densities and samples."""

import pickle
from itertools import pairwise, permutations

import numpy as np
import pytest
import sympy
from matplotlib.figure import Figure
from sympy import Rational
from sympy.abc import t

from exact_polytope import Polytope, PreferencePosterior, compare, integrate

UNITS = np.eye(3, dtype=int)
SIMPLEX = PreferencePosterior(3, prior=Polytope.create_simplex(3))
ORDERED = SIMPLEX.update(UNITS[0], UNITS[1], "a").update(UNITS[1], UNITS[2], "a")


def build_weighted_draws(epsilon, flip, count=100_000):
    """A posterior on the simplex, and Dirichlet draws with their likelihoods."""
    rng = np.random.default_rng(0)
    draws, weights = rng.dirichlet(np.ones(4), count), np.ones(count)
    posterior = PreferencePosterior(4, epsilon=epsilon, flip=flip, prior=Polytope.create_simplex(4))
    for difference in ([0.5, -0.3, 0.1, 0], [0, 0.6, -0.4, 0.2], [-0.3, 0, 0, 0.9]):
        posterior = posterior.update(difference, [0] * 4, "a")
        weights *= np.where(draws @ difference > epsilon, 1 - flip, flip)
    return posterior, draws, weights


def assert_mean_is_zero(values):
    """Fails with probability 7e-6 for each column."""
    assert (abs(values.mean(axis=0)) <= 4.5 * values.std(axis=0) / len(values) ** 0.5 + 1e-5).all()


def test_ordered_simplex_has_the_rank_order_centroid():
    assert ORDERED.mean() == (Rational(11, 18), Rational(5, 18), Rational(2, 18))
    assert ORDERED.evidence() == Rational(1, 6)
    assert SIMPLEX.covariance() == (3 * sympy.eye(3) - sympy.ones(3)) / 36
    assert ORDERED.bound == (1, 1, 1)
    assert ORDERED.prior.vertices() == [(0, 0, 1), (0, 1, 0), (1, 0, 0)]
    assert pickle.loads(pickle.dumps(ORDERED)).covariance() == ORDERED.covariance()


def test_a_margin_that_the_prior_determines():
    assert SIMPLEX.probability([1, 1, 1], [0, 0, 0]) == (1, 0, 0)
    assert SIMPLEX.update([1, 1, 1], [0, 0, 0], "a").evidence() == 1
    with pytest.raises(ValueError, match="contradicts"):
        SIMPLEX.update([1, 1, 1], [0, 0, 0], "b")
    noisy = PreferencePosterior(3, epsilon=1, flip=0.1, prior=Polytope.create_simplex(3))
    assert noisy.update([1, 1, 1], [0, 0, 0], "a").evidence() == Rational(1, 10)
    equal = PreferencePosterior(2, prior=Polytope.from_vertices([(0, 0), (1, 1)]))
    assert equal.update([1, 0], [0, 1], "tie").probability([1, 0], [0, 1]) == (0, 0, 1)
    assert equal.best_duel([[1, 0], [0, 1], [0, 0]]) == (0, 2)


@pytest.mark.parametrize(("epsilon", "flip"), [(0, 0), (0.05, 0), (0, 0.2), (0.05, 0.1)])
def test_posterior_matches_monte_carlo(epsilon, flip):
    posterior, draws, weights = build_weighted_draws(epsilon, flip)
    assert_mean_is_zero(weights - float(posterior.evidence()))
    assert compare(posterior, draws.astype(np.float32), weights=weights).passed
    assert compare(posterior, posterior.sample_weights(20_000, seed=1)).passed
    assert not compare(posterior, draws).passed
    assert not compare(posterior, 1.001 * posterior.sample_weights(500, seed=1)).passed

    items = np.random.default_rng(1).random((5, 4)).round(1)
    ranks = posterior.compute_rank_probabilities(items)
    assert ranks * sympy.ones(5, 1) == ranks.T * sympy.ones(5, 1) == sympy.ones(5, 1)
    assert posterior.compute_rank_probabilities(items, max_rank=2) == ranks[:, :2]
    sampled = (-draws @ items.T).argsort().argsort()[:, :, None] == np.arange(5)
    assert_mean_is_zero(weights[:, None, None] * (sampled - np.array(ranks, dtype=float)))

    for index in (0, 3):
        density = posterior.compute_marginal_density(index, t)
        assert integrate(density, t) == 1
        assert integrate(t * density, t) == posterior.mean()[index]
        assert_mean_is_zero(
            weights * ((draws[:, index] < 0.3) - float(integrate(density, (t, 0, 0.3))))
        )


def test_rank_probabilities_are_sums_over_orders():
    items = [[3, 0, 1], [0, 3, 2], [1, 2, 2], [2, 2, 0]]
    expected = sympy.zeros(4)
    for order in permutations(range(4)):
        region = SIMPLEX.prior
        for better, worse in pairwise(order):
            region = region.cut(np.subtract(items[worse], items[better]), 0)
        if Polytope.from_vertices([*region.vertices(), (0, 0, 0)]).volume():
            for rank, item in enumerate(order):
                expected[item, rank] += region.volume(True) / SIMPLEX.prior.volume(True)
    assert SIMPLEX.compute_rank_probabilities(items) == expected


def test_equal_items_share_their_ranks():
    half = Rational(1, 2)
    items = [[1, 1, 1], [0, 0, 0], [1, 1, 1], [0.5, 0, 0]]
    expected = [[half, half, 0, 0], [0, 0, 0, 1], [half, half, 0, 0], [0, 0, 1, 0]]
    assert SIMPLEX.compute_rank_probabilities(items).tolist() == expected
    assert list(SIMPLEX.compute_rank_probabilities(items, 1)) == [half, 0, half, 0]
    assert SIMPLEX.compute_rank_probabilities(items[:1]) == sympy.Matrix([1])


def test_marginal_densities_have_their_closed_forms():
    density = PreferencePosterior(8, prior=Polytope.create_simplex(8)).compute_marginal_density(7)
    assert isinstance(density, sympy.Piecewise)
    for value in (-1, 0, Rational(1, 3), 1, 2):
        assert density.subs("w7", value) == (7 * (1 - value) ** 6 if 0 <= value <= 1 else 0)
    assert PreferencePosterior(2, bound=2).compute_marginal_density(1, t).subs(t, 1) == Rational(
        1, 4
    )


@pytest.mark.parametrize("flip", [0, 0.25])
@pytest.mark.parametrize("size", [16, 200])
def test_unlinked_weights_are_integrated_separately(size, flip):
    units = np.eye(size, dtype=int)
    box = Polytope([*units, *-units], [1] * 2 * size) if size == 16 else None
    posterior = PreferencePosterior(size, flip=flip, prior=box, max_vertices=20)
    posterior = posterior.update(units[3], units[9], "a")
    pair = PreferencePosterior(2, flip=flip).update([1, 0], [0, 1], "a")
    assert posterior.evidence() == pair.evidence()
    assert posterior.mean() == tuple(pair.mean()[0] * (units[3] - units[9]))
    assert posterior.covariance()[[3, 9, 0], [3, 9, 0]] == sympy.diag(
        pair.covariance(), Rational(1, 3)
    )
    assert posterior.probability(units[3], 0 * units[3]) == pair.probability([1, 0], [0, 0])
    if size == 16:
        assert compare(posterior, posterior.sample_weights(2000, seed=0)).passed


@pytest.mark.parametrize("flip", [0, 0.25])
def test_merged_blocks_match_a_linked_prior(flip):
    units = np.eye(5, dtype=int)
    linked_box = Polytope([*units, *-units, [1] * 5], [1] * 10 + [9])
    posteriors = [
        PreferencePosterior(5, epsilon=0.25, flip=flip, prior=p) for p in (None, linked_box)
    ]
    for i, j, answer in [(0, 1, "a"), (3, 4, "tie"), (2, 2, "tie"), (1, 4, "b")]:
        posteriors = [p.update(units[i], units[j], answer) for p in posteriors]
        first, second = (
            (p.evidence(), p.mean(), p.num_cells, p.probability(units[0], units[3]))
            for p in posteriors
        )
        assert first == second


def test_compare_with_a_fixed_weight_and_a_gaussian_prior():
    prior = Polytope.from_vertices([(0, 0, 0.3), (2, 0, 0.3), (0, 1, 0.3)])
    posterior = PreferencePosterior(3, prior=prior)
    draws = np.random.default_rng(0).normal(size=(40_000, 3)) * [1, 1, 0] + [0, 0, 0.3]
    assert compare(posterior, draws, prior_std=1).passed
    assert not compare(posterior, draws, prior_std=2).passed
    with pytest.raises(ValueError, match="fixes weight 2 at 3/10"):
        posterior.compute_marginal_density(2)


def test_plots_show_the_results():
    axes = Figure().subplots(1, 4)
    (cells,) = ORDERED.plot(axes[0]).collections
    assert cells.get_array().tolist() == pytest.approx([12])
    x, y = ORDERED.plot_marginal_density(0, axes[1]).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1)
    ORDERED.plot_rank_probabilities(UNITS[::-1], ["$a^$", "b", "c"], ax=axes[2])
    assert np.array_equal(axes[2].images[0].get_array(), UNITS[::-1])
    points = ORDERED.plot_samples((2, 0), 50, 0, axes[3]).collections[0].get_offsets()
    assert np.array_equal(points, ORDERED.sample_weights(50, 0)[:, [2, 0]])
    axes[0].figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PreferencePosterior(2, prior=Polytope.create_simplex(3)), "dimension 2"),
        (lambda: PreferencePosterior(1, prior=[[1], [-1]]), "Polytope"),
        (lambda: PreferencePosterior(2, 1, prior=Polytope.create_simplex(2)), "only one"),
        (lambda: PreferencePosterior(2, prior=Polytope([[1, 0], [-1, 0]], [1, 1])), "unbounded"),
        (lambda: PreferencePosterior(1, prior=Polytope([[1], [-1]], [0, -1])), "empty"),
        (lambda: SIMPLEX.compute_rank_probabilities([]), "at least 1"),
        (lambda: SIMPLEX.compute_rank_probabilities(UNITS, 4), "max_rank"),
        (lambda: SIMPLEX.compute_marginal_density(3), "index"),
        (lambda: SIMPLEX.plot_samples([0]), "length 2"),
        (lambda: SIMPLEX.plot_rank_probabilities(UNITS, ["a"]), "labels"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
