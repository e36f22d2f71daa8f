"""Flips, strengths, order bias and several judges, against rejection sampling."""

import math

import numpy as np
import pytest
import torch
from scipy.special import ndtr
from scipy.stats import spearmanr

from hbtorch import HallucinationBeliever, SkewGP
from tests.models.helpers import K, X, create_kernel, fit_model, sample_utilities, select_space
from tests.truth import assert_mean, assert_same_distribution, random_duels, sample_posterior

DUELS = np.array([(0, 1), (1, 2), (2, 0), (3, 0)])
NOISE_STD, DRAW_COUNT = 0.3, 20_000
MARGIN_STD = NOISE_STD * math.sqrt(2)


@pytest.fixture(params=["duel_space", "point_space"])
def create_model(request, monkeypatch, compiled_backend):
    """Builds a model of ``DUELS``, with the given values of its raw hyperparameters."""
    select_space(monkeypatch, request.param == "point_space")

    def create(raw_values, **arguments):
        points = X.to(compiled_backend.device)
        model = SkewGP(
            points, DUELS, create_kernel(), noise_std=NOISE_STD, num_samples=DRAW_COUNT, **arguments
        )
        model.prior.set_values({name: torch.tensor(value) for name, value in raw_values.items()})
        return model

    return create


def subtract_losers(utilities):
    return utilities[:, DUELS[:, 0]] - utilities[:, DUELS[:, 1]]


def assert_duel_probability(model, probabilities, **options):
    """``probabilities`` are of the first point beating the last, under draws from the truth."""
    actual = model.duel_probability(model.datapoints[0], model.datapoints[4], **options)
    assert_mean(probabilities, actual, math.sqrt(0.25 / DRAW_COUNT))


def test_flipped_answers(create_model):
    def compute_probability(differences):
        return 0.15 + 0.7 * ndtr(differences / MARGIN_STD)

    model = create_model({}, flip_probability=0.15)
    truth = sample_posterior(K, lambda f: compute_probability(subtract_losers(f)).prod(1))
    assert_same_distribution(sample_utilities(model), truth)
    assert_duel_probability(model, compute_probability(truth[:, 0] - truth[:, 4]))


@pytest.mark.parametrize("flip", [0, 0.1])
def test_strong_preferences_and_a_tie(create_model, flip):
    def compute_likelihood(f):
        differences = np.c_[subtract_losers(f), f[:, 4] - f[:, 1]]
        lower, upper = np.array([[0.2, 0.2, 0.2, 1.0, -0.2], [1.0, 1.0, 1.0, np.inf, 0.2]])
        inside = ndtr((upper - differences) / MARGIN_STD) - ndtr((lower - differences) / MARGIN_STD)
        return (flip + (1 - 2 * flip) * inside).prod(1)

    arguments = {"strengths": [1, 1, 1, 2], "ties": [(4, 1)], "tie_threshold": 0.2}
    model = create_model({"raw_strong_gap": math.log(0.8)}, **arguments, flip_probability=flip)
    truth = sample_posterior(K, compute_likelihood)
    assert_same_distribution(sample_utilities(model), truth)


def test_order_bias(create_model):
    model = create_model({"raw_order_bias": 2.0}, winner_shown_first=[True, False, None, True])
    bias = model.order_bias.item() * np.array([1, -1, 0, 1])
    assert bias[0] > 0.1
    truth = sample_posterior(K, lambda f: ndtr((subtract_losers(f) + bias) / MARGIN_STD).prod(1))
    assert_same_distribution(sample_utilities(model), truth)
    assert_duel_probability(model, ndtr((truth[:, 0] - truth[:, 4]) / MARGIN_STD))


def test_judges_with_their_own_noise_and_taste(create_model):
    raw_values = {"raw_judge_noise": [-0.5, 0.7], "raw_personal_std": math.log(0.6)}
    model = create_model(raw_values, judges=["a", "b", "b", "a"])
    stds = MARGIN_STD * np.exp([-0.5, 0.7])

    def compute_likelihood(f):
        first, second = (ndtr(subtract_losers(f[:, 5 + 5 * j :]) / stds[j]) for j in (0, 1))
        return first[:, [0, 3]].prod(1) * second[:, [1, 2]].prod(1)

    # The shared utility, and those of the two judges and of a new one.
    covariance = np.kron(1 + np.diag([0, 0.36, 0.36, 0.36]), K)
    shared, first, second, new = np.split(sample_posterior(covariance, compute_likelihood), 4, 1)
    for judge, truth in ((None, shared), ("a", first), ("b", second)):
        assert_same_distribution(sample_utilities(model, judge=judge), truth)
    for judge, truth, std in (
        (None, new, MARGIN_STD),
        ("a", first, stds[0]),
        ("b", second, stds[1]),
    ):
        assert_duel_probability(model, ndtr((truth[:, 0] - truth[:, 4]) / std), judge=judge)


def test_an_unknown_judge_raises():
    model = HallucinationBeliever(X, DUELS, judges=torch.tensor([7, 7, 9, 9]))
    assert model.posterior(X, judge=torch.tensor(9)).mean.shape == (5, 1)
    for call in (
        lambda: model.posterior(X, judge=8),
        lambda: model.duel_probability(X, X, judge=8),
    ):
        with pytest.raises(ValueError, match="judge=8"):
            call()


def test_new_duels_keep_the_judges_parameters():
    model = fit_model(HallucinationBeliever(X, DUELS, judges=["a", "b", "b", "a"]))
    longer = model.condition_on_duels(X[0], X[4])
    assert torch.equal(longer.prior.raw_judge_noise[:2], model.prior.raw_judge_noise)
    assert fit_model(longer).cross_validate().shape == (5,)


def test_the_fit_discounts_a_random_judge():
    points, duels = random_duels(120, noise=0.05)
    duels[60:] = duels[60:].where(torch.rand(60, 1) < 0.5, duels[60:].flip(1))
    utilities, correlations = -(points - 0.3).norm(dim=1), []
    for judges in (None, ["expert"] * 60 + ["random"] * 60):
        model = fit_model(SkewGP(points, duels, judges=judges, num_samples=256))
        correlations.append(spearmanr(model.posterior(points).mixture_mean[:, 0], utilities)[0])
    assert correlations[1] > max(correlations[0], 0.95)


def test_the_fit_learns_opposite_tastes():
    points, duels = random_duels(60, noise=0.05)
    model = fit_model(
        SkewGP(
            points,
            torch.cat([duels[:30], duels[30:].flip(1)]),
            judges=[0] * 30 + [1] * 30,
            num_samples=256,
        )
    )
    best, worst = torch.tensor([[0.3, 0.3], [0.9, 0.9]], dtype=torch.float64)
    assert model.duel_probability(best, worst, judge=0) > 0.8
    assert model.duel_probability(best, worst, judge=1) < 0.2


@pytest.mark.parametrize("bias", [0.0, 1.0])
def test_the_fit_finds_an_order_bias(bias):
    points, pairs = torch.rand(30, 2).double(), torch.multinomial(torch.ones(200, 30), 2)
    utilities = 3 * points[:, 0][pairs] + 0.2 * torch.randn(200, 2)
    first_wins = utilities[:, 0] + bias > utilities[:, 1]
    duels = pairs.where(first_wins[:, None], pairs.flip(1))
    model = fit_model(SkewGP(points, duels, winner_shown_first=first_wins, num_samples=256))
    slope = (
        model.posterior(points.new_tensor([[0.1, 0.5], [0.9, 0.5]])).mixture_mean.diff(dim=0) / 0.8
    )
    assert abs(3 * model.order_bias / slope - bias) < 0.25


def test_the_probabilities_of_flipped_answers_sum_to_one():
    """A single answer's leave-one-out probability is that under the prior."""
    options = {"covar_module": create_kernel(), "tie_threshold": 0.3, "flip_probability": 0.2}
    answers = [([(0, 1)], None), ([(1, 0)], None), (None, [(0, 1)])]
    models = [SkewGP(X, duels, ties=ties, **options) for duels, ties in answers]
    assert sum(model.cross_validate().item() for model in models) == pytest.approx(1)
