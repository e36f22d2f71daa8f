"""Monte Carlo acquisitions on a default ``SkewGP`` see its whole uncertainty, in little memory."""

import pytest
import torch
from botorch.acquisition.objective import LearnedObjective
from botorch.sampling import SobolQMCNormalSampler

from hbtorch import SkewGP
from tests.acquisition import cases
from tests.models.helpers import K, X, create_kernel
from tests.truth import assert_same_distribution, simulate_answers

DUELS = [(0, 1), (1, 2), (3, 0)]
MONTE_CARLO_CASES = [
    "qLogExpectedImprovement",
    "qLogNoisyExpectedImprovement",
    "qLogNoisyExpectedImprovement[pending]",
    "qLogNoisyExpectedImprovement[LearnedObjective]",
    "qUpperConfidenceBound",
    "qSimpleRegret",
    "qExpectedUtilityOfBestOption",
    "PairwiseMCPosteriorVariance",
    "LogExpectedImprovement",
    "AnalyticExpectedUtilityOfBestOption[BOPE]",
]


@pytest.fixture(scope="module")
def model():
    return SkewGP(X, DUELS, create_kernel(), noise_std=0.05, seed=0)


@pytest.fixture(scope="module")
def truth():
    # As many draws as the model has, so that the tolerance covers the error of both.
    return simulate_answers(K, 0.05, duels=DUELS)[:2000]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MONTE_CARLO_CASES)
def test_acquisition_is_usable(name):
    cases.check_acquisition(name, SkewGP)


def test_a_samplers_draws_follow_the_posterior(model, truth):
    draws = SobolQMCNormalSampler(torch.Size([1024]))(model.posterior(X.expand(3, -1, -1)))
    assert draws.shape == (1024, 3, 2, 5, 1)
    torch.testing.assert_close(draws[:, 0], draws[:, 2])
    assert_same_distribution(draws[:, 0].reshape(-1, 5), truth)


@pytest.mark.parametrize("batch_shape", [(), (3,), (2, 3)], ids=str)
def test_a_learned_objectives_draws_follow_the_posterior(model, truth, batch_shape):
    draws = LearnedObjective(model, seed=0)(X.expand(128, *batch_shape, -1, -1))
    assert draws.shape == (2048, *batch_shape, 5)
    assert_same_distribution(draws.reshape(2048, -1, 5)[:, -1], truth)
