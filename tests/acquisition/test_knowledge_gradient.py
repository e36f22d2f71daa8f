import numpy as np
import pytest
import torch
from botorch.exceptions import UnsupportedError
from botorch.models.deterministic import GenericDeterministicModel
from botorch.optim import optimize_acqf, optimize_acqf_discrete, optimize_acqf_mixed

from hbtorch import DuelKnowledgeGradient, OptimisticDuelKnowledgeGradient, SkewGP
from hbtorch.acquisition.duel_value import PROBE_STEP, get_probe_factor
from hbtorch.acquisition.pair_maxima import compute_pair_maxima
from hbtorch.acquisition.shortlist import Shortlist
from hbtorch.gp.judges import Judge
from tests.models.helpers import SQUARE, X, create_kernel
from tests.truth import BATCHES, assert_mean, matern, random_duels, simulate_answers

DUELS = [(0, 1), (2, 1)]
each_class = pytest.mark.parametrize(
    "acquisition_class", [DuelKnowledgeGradient, OptimisticDuelKnowledgeGradient]
)


def create_model(**options):
    return SkewGP(X, DUELS, create_kernel(), noise_std=0.2, **options)


def create_probes(maximizer):
    """One step from ``maximizer`` along each input."""
    return maximizer + PROBE_STEP * (X.amax(0) - X.amin(0)).diag()


@each_class
@pytest.mark.parametrize("threshold", [0, 0.5])
def test_matches_a_simulated_answer(threshold, acquisition_class):
    model = create_model(tie_threshold=threshold, num_samples=2000)
    weights = acquisition_class.weights
    maximizer = model.posterior(X).mixture_mean.argmax()
    points = torch.cat([X, create_probes(X[maximizer])])
    utilities = simulate_answers(matern(points, points, 0.5), 0.2, threshold, DUELS)
    noise = 0.2 * np.sqrt(2) * np.random.default_rng(0).standard_normal(len(utilities))
    answers = np.digitize(utilities[:, 3] - utilities[:, 0] + noise, [-threshold, threshold])
    differences, slopes = np.split(utilities - utilities[:, [maximizer]], [len(X)], 1)
    bounds = differences + weights.get_ucb_coefficient(torch.tensor(2.0)).item() * differences.std(
        0
    )
    slopes = (slopes - slopes.mean(0)) * get_probe_factor(2)
    gains = weights.eubo_weight * differences[:, [3, 0]].max(1) - bounds[:, bounds.mean(0).argmax()]
    for rows in (answers == answer for answer in set(answers)):
        gains[rows] += bounds[rows, bounds[rows].mean(0).argmax()]
        gains[rows] += weights.gradient_weight * slopes[rows] @ slopes[rows].mean(0)
    values = np.array(
        [acquisition_class(model.hallucinate(), X)(X[[3, 0]]).item() for _ in range(BATCHES)]
    )
    assert_mean(gains, values.mean(), values.std() / np.sqrt(BATCHES))


@each_class
@pytest.mark.parametrize(
    "options",
    [{}, {"tie_threshold": 0.3, "flip_probability": 0.1}],
    ids=["plain", "ties_and_flips"],
)
def test_a_shortlist_agrees_on_a_gaussian(acquisition_class, options):
    model, size = create_model(num_samples=1, **options), len(X)
    maximizer = model.posterior(X).mixture_mean.argmax()
    posterior = model.posterior(torch.cat([X, create_probes(X[maximizer])])).distribution
    covariance = posterior.covariance_matrix[:, :size]
    sensitivities = (covariance[..., size:] - covariance[..., maximizer, None]) * get_probe_factor(
        2
    )
    judge = Judge.build(model.draws.get_current().margin_prior.values)
    shortlist = Shortlist(judge, posterior.mean[:, :size], covariance[..., :size], sensitivities)
    values = shortlist.compute_values(acquisition_class.weights, torch.tensor([[2.0]]), size, None)
    first, second = torch.triu_indices(size, size, 1)
    expected = acquisition_class(model, X)(torch.stack([X[first], X[second]], 1))
    torch.testing.assert_close(values[0, first, second], expected.float())


@pytest.mark.parametrize(("batch_size", "first_count", "size"), [(1, 2, 2), (3, 5, 19), (2, 3, 70)])
def test_pair_maxima_match_broadcasting(backend, batch_size, first_count, size):
    bounds, covariance = -torch.rand(batch_size, size), torch.randn(batch_size, size, size)
    bounds[:, 1], covariance[..., 1] = 0, 0
    probability = torch.rand(batch_size, first_count, size)
    slope = torch.randn(batch_size, first_count, size)
    differences = covariance[:, :first_count, None] - covariance[:, None]
    expected = (
        probability[..., None] * bounds[:, None, None] + slope[..., None] * differences
    ).amax(3)
    actual = compute_pair_maxima(
        *(part.to(backend.device) for part in (bounds, covariance, probability, slope))
    )
    torch.testing.assert_close(actual.cpu().triu(1), expected.triu(1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@each_class
def test_optimizers_beat_random_pairs(acquisition_class):
    model, pool = SkewGP(*random_duels(12), num_samples=128), torch.rand(200, 2).double()
    function = acquisition_class(model, model.datapoints)
    random_values = function(pool.view(-1, 2, 2))
    search = {"num_restarts": 2, "raw_samples": 128, "options": {"maxiter": 20}}
    assert optimize_acqf(function, SQUARE, 2, **search)[1] > random_values.max() > 0
    levels = [{0: 0.0}, {0: 0.4}]
    for pair, _ in (
        optimize_acqf_discrete(function, 2, pool),
        optimize_acqf_mixed(function, SQUARE, 2, fixed_features_list=levels, **search),
    ):
        assert function(pair) > random_values.quantile(0.9)
    assert function.X_pending is None


@each_class
def test_a_pending_item_is_the_opponent(acquisition_class):
    model, points = create_model(num_samples=64), torch.rand(6, 1, 2).double()
    expected = acquisition_class(model, X)(torch.cat([points, X[3].expand_as(points)], 1))
    torch.testing.assert_close(acquisition_class(model, X, X_pending=X[3:4])(points), expected)


@each_class
def test_a_pending_duel_is_not_asked_again(acquisition_class):
    function, pairs = acquisition_class(create_model(), X), torch.rand(200, 2, 2).double()
    before = function(pairs)
    function.set_X_pending(pairs[before.argmax()])
    assert function(pairs)[before.argmax()] < min(0.5 * before.max(), function(pairs).max())


def test_the_value_follows_a_change_of_the_model():
    model = create_model(num_samples=64, seed=0)
    function = DuelKnowledgeGradient(model)
    before, model.noise_std = function(X[[3, 0]]), 2.0
    assert before > function(X[[3, 0]]) == DuelKnowledgeGradient(model)(X[[3, 0]])


@each_class
def test_an_outcome_model_maps_the_inputs(acquisition_class):
    model = create_model(num_samples=64)
    outcome_model = GenericDeterministicModel(lambda x: x[..., 1:].sin(), 2)
    baseline = torch.rand(9, 3).double()
    pending = torch.rand(2, 3).double()
    pairs = torch.rand(4, 2, 3).double()
    function = acquisition_class(model, baseline, outcome_model=outcome_model, X_pending=pending)
    direct = acquisition_class(model, outcome_model(baseline), X_pending=outcome_model(pending))
    torch.testing.assert_close(function(pairs), direct(outcome_model(pairs)))
    assert torch.autograd.gradcheck(function, pairs.requires_grad_())


def test_more_than_one_duel_raises():
    with pytest.raises(UnsupportedError, match="q must be 1 or 2"):
        DuelKnowledgeGradient(create_model(num_samples=4))(X)
