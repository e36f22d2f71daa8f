"""BoTorch's samplers and optimisers around the acquisition functions."""

import copy

import pytest
import torch
from botorch.acquisition import (
    qKnowledgeGradient,
    qLogExpectedImprovement,
    qLogNoisyExpectedImprovement,
)
from botorch.acquisition.utils import get_optimal_samples
from botorch.generation.sampling import ConstrainedMaxPosteriorSampling, MaxPosteriorSampling
from botorch.models import ModelListGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete, optimize_acqf_mixed
from botorch.optim.optimize_mixed import optimize_acqf_mixed_alternating
from botorch.sampling.pathwise import draw_matheron_paths

from hbtorch import HallucinationBeliever
from tests.acquisition.cases import (
    SMALL_SEARCH,
    assert_valid_candidates,
    create_sampler,
)
from tests.acquisition.inputs import BOUNDS, DIM, F64, Inputs, create_duels

pytestmark = pytest.mark.filterwarnings("ignore")
SHORT_RUN = {"options": {"maxiter": 2}, "retry_on_optimization_warning": False}


@pytest.fixture
def inputs():
    return Inputs(HallucinationBeliever)


def create_log_ei(inputs):
    return qLogExpectedImprovement(inputs.model, inputs.best_f, sampler=create_sampler())


def test_max_posterior_sampling(inputs):
    selected = MaxPosteriorSampling(inputs.model, replacement=False)(inputs.grid, num_samples=2)
    assert selected.shape == (2, DIM), f"shape {tuple(selected.shape)}"


def test_constrained_max_posterior_sampling(inputs):
    selected = ConstrainedMaxPosteriorSampling(inputs.model, ModelListGP(inputs.other_model))(
        inputs.grid, num_samples=2
    )
    assert selected.shape == (2, DIM), f"shape {tuple(selected.shape)}"


def test_matheron_paths(inputs):
    """Path moments must match the posterior: finite but unconditioned paths would not."""
    points = torch.cat([inputs.X, inputs.grid[:4]])
    with torch.no_grad():
        draws = draw_matheron_paths(inputs.model, torch.Size([512]))(points)
        posterior = inputs.model.posterior(points)
    mean, sd = posterior.mean.squeeze(-1), posterior.variance.sqrt().squeeze(-1)
    assert draws.shape == (512, *mean.shape), f"shape {tuple(draws.shape)}"
    assert ((draws.mean(0) - mean).abs() < 0.3 * sd).all(), "path mean is off"
    assert ((draws.std(0) / sd).log().abs() < 0.3).all(), (
        "the paths have the wrong standard deviation"
    )


def test_get_optimal_samples(inputs):
    assert_valid_candidates(
        get_optimal_samples(inputs.model, BOUNDS, 2, raw_samples=16, num_restarts=2)
    )


def test_condition_on_observations(inputs):
    x = inputs.grid[:1]
    before = inputs.model.posterior(x)
    noise = torch.full((1, 1), 1e-4, **F64)
    y = before.mean.detach() + 1
    after = inputs.model.condition_on_observations(X=x, Y=y, noise=noise).posterior(x)
    assert (after.variance < before.variance).all(), "variance did not fall"
    assert (after.mean - y).abs() < 0.02, "mean did not move to the observation"
    assert torch.allclose(inputs.model.posterior(x).mean, before.mean), "the original model changed"


def test_observation_noise(inputs):
    noisy = inputs.model.posterior(inputs.grid, observation_noise=True).variance
    assert (noisy > inputs.model.posterior(inputs.grid).variance).all(), (
        "observation_noise adds nothing"
    )


def test_cache_root(inputs):
    assert qLogNoisyExpectedImprovement(inputs.model, inputs.X)._cache_root, "cache_root is off"


def test_deepcopy(inputs):
    mean = inputs.model.posterior(inputs.grid).mean
    assert torch.allclose(copy.deepcopy(inputs.model).posterior(inputs.grid).mean, mean), (
        "copy differs"
    )


def test_state_dict(inputs):
    mean = inputs.model.posterior(inputs.grid).mean
    restored = inputs.create_model(*create_duels(0.3))
    restored.load_state_dict(inputs.model.state_dict())
    assert torch.allclose(restored.posterior(inputs.grid).mean, mean, atol=1e-5), "reload differs"


def test_knowledge_gradient_initializer(inputs):
    acqf = qKnowledgeGradient(inputs.model, num_fantasies=2)
    options = {"maxiter": 2, "num_inner_restarts": 2, "raw_inner_samples": 4}
    assert_valid_candidates(
        optimize_acqf(acqf, BOUNDS, 1, **SMALL_SEARCH, **{**SHORT_RUN, "options": options})
    )


def test_sample_around_best(inputs):
    options = {"maxiter": 2, "sample_around_best": True}
    assert_valid_candidates(
        optimize_acqf(
            create_log_ei(inputs), BOUNDS, 1, **SMALL_SEARCH, **{**SHORT_RUN, "options": options}
        )
    )


def test_sequential_optimization(inputs):
    assert_valid_candidates(
        optimize_acqf(
            create_log_ei(inputs), BOUNDS, 2, **SMALL_SEARCH, sequential=True, **SHORT_RUN
        )
    )


def test_optimize_acqf_discrete(inputs):
    assert_valid_candidates(optimize_acqf_discrete(create_log_ei(inputs), 2, inputs.grid))


def test_optimize_acqf_mixed(inputs):
    fixed = [{0: 0.0}, {0: 1.0}]
    assert_valid_candidates(
        optimize_acqf_mixed(
            create_log_ei(inputs), BOUNDS, 1, fixed_features_list=fixed, **SMALL_SEARCH, **SHORT_RUN
        )
    )


def test_optimize_acqf_mixed_alternating(inputs):
    options = {"maxiter_alternating": 1, "maxiter_continuous": 2, "maxiter_discrete": 1}
    assert_valid_candidates(
        optimize_acqf_mixed_alternating(
            create_log_ei(inputs),
            BOUNDS,
            discrete_dims={0: [0.0, 0.5, 1.0]},
            options=options,
            **SMALL_SEARCH,
        )
    )
