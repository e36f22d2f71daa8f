"""The stated confidence against dense Gaussian draws, and against the true regret."""

import math

import pytest
import torch

from benchmarks.random_families import run_studies, summarize_confidence
from benchmarks.regret.families import FAMILY_GROUPS, RandomUtilities
from hbtorch import DuelOptimizer
from hbtorch.study import confidence
from tests.studies import create_monotone_study, create_random_study
from tests.study.test_ask_and_tell import SQUARE, play

GRID = torch.cartesian_prod(*[torch.linspace(0, 1, 31, dtype=torch.float64)] * 2)


def draw_utilities(optimizer, rows, count=4000):
    """``n x count`` draws from EP's posterior at ``n x k`` rows, by torch's own distribution."""
    surrogate = optimizer._get_results().surrogate
    projection = surrogate.gp.project(surrogate.search.encode(rows[None]))
    covariance = surrogate.gp.get_covariance(projection, projection)[0] + 1e-8 * torch.eye(
        len(rows)
    )
    mean = surrogate.gp.get_means(projection).flatten()
    return torch.distributions.MultivariateNormal(mean, covariance).sample((count,)).T


def assert_same_regret(stated, draws, recommended, draw_count):
    regrets = (draws.amax(0) - recommended).clamp_min(0) / draws.std(0, correction=0)
    error = regrets.std() * math.sqrt(1 / draw_count + 1 / len(regrets))
    assert abs(stated.expected_regret - regrets.mean()) < 4 * error < regrets.mean() / 2


def test_a_pools_confidence_matches_dense_draws(monkeypatch):
    monkeypatch.setattr(confidence, "MAX_AVERAGED_SIZE", 0)
    items = torch.rand(20, 2, dtype=torch.float64)
    optimizer = DuelOptimizer(choices=items, seed=0)
    play(optimizer, 6, lambda index: -items[index].norm())
    best, stated = optimizer.best(with_confidence=True)
    # The standard deviation is over the pool and the recommendation once more.
    draws = draw_utilities(optimizer, torch.arange(20.0).double()[:, None])
    assert_same_regret(stated, torch.cat([draws, draws[best, None]]), draws[best], 2048)
    bound = 4 * 0.5 * math.sqrt(1 / 2048 + 1 / 4000)
    assert abs(stated.probability_best - (draws.argmax(0) == best).double().mean()) < bound
    assert abs(stated.probability_beats_random - (draws < draws[best]).sum() / 19 / 4000) < bound


def test_a_boxs_regret_matches_the_maximum_over_a_grid(monkeypatch):
    monkeypatch.setattr(confidence, "MAX_AVERAGED_SIZE", 0)
    monkeypatch.setattr(confidence, "MAXIMIZED_PATH_COUNT", 1024)
    optimizer = DuelOptimizer(SQUARE, seed=0)
    play(optimizer, 5)
    best, stated = optimizer.best(with_confidence=True)
    draws = draw_utilities(optimizer, torch.cat([best[None], GRID]), 1000)
    assert_same_regret(stated, draws[1:], draws[0], 1024)


def test_the_stated_regret_is_near_the_true_one_in_many_dimensions():
    utilities = RandomUtilities(FAMILY_GROUPS["tuning"], 2, 20, 0)
    batch = run_studies("default", utilities, "noisy", "cpu", 0, (0, 40))
    assert 0.5 < summarize_confidence(utilities, batch)["median true / stated regret"] < 2


@pytest.mark.parametrize(("size", "mean_factor"), [(3, 1), (32, 2), (500, 2.5)])
def test_the_allowance_for_model_error_grows_with_the_parameters(size, mean_factor):
    regrets = confidence._add_model_error(torch.ones(1, 1, dtype=torch.float64), size)
    assert regrets.log().mean() == pytest.approx(0, abs=1e-12)
    # A grid of quantiles lacks the far tail of the log-normal distribution.
    assert 0.9 * mean_factor < regrets.mean() <= mean_factor


def test_a_study_stops_once_it_is_sure_enough():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    assert not optimizer.should_stop(tolerance=100)  # It has no answers.
    play(optimizer, 5)
    assert not optimizer.should_stop() and optimizer.should_stop(tolerance=100)
    assert optimizer.should_stop(probability=0.01)
    assert create_monotone_study().should_stop()
    assert not create_random_study().should_stop(tolerance=100)


def test_stopping_does_not_rely_on_a_low_fitted_noise():
    optimizer = DuelOptimizer(SQUARE, seed=0)
    play(optimizer, 60)
    from_fit, from_prior = optimizer._get_results().assessment.regrets
    assert from_prior.median() > 2 * from_fit.median()
    limit = float(from_prior.quantile(0.9))
    assert optimizer.should_stop(1.1 * limit) and not optimizer.should_stop(0.9 * limit)


@pytest.mark.parametrize(
    "options", [{"tolerance": -1}, {"tolerance": math.nan}, {"probability": 1}], ids=str
)
def test_an_invalid_stopping_rule_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DuelOptimizer(SQUARE).should_stop(**options)
