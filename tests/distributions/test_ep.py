import math

import numpy as np
import pytest
import torch
from scipy import stats

from hbtorch.distributions.ep import run_ep
from hbtorch.distributions.likelihoods import FlipLikelihood, IntervalLikelihood
from hbtorch.distributions.linear_algebra import DenseCovariance
from tests.truth import rejection_sample

ORTHANT = IntervalLikelihood(torch.zeros(1, 1, dtype=torch.float64))


def create_equicorrelated(size, *correlations):
    correlations = torch.tensor(correlations, dtype=torch.float64).view(-1, 1, 1)
    return correlations + (1 - correlations) * torch.eye(size)


def approximate(matrix, likelihood=ORTHANT, mean=0.0, **options):
    return run_ep(
        matrix.new_zeros(matrix.shape[:2]) + mean, DenseCovariance(matrix), likelihood, **options
    )


def test_independent_coordinates_are_exact():
    mean, std = torch.tensor([[-3.0, 0.0, 2.0], [0.5, 1.0, 3.0]], dtype=torch.float64)
    result = approximate(std.square().diag()[None], mean=mean, tolerance=1e-8)
    truth = stats.truncnorm(-mean / std, np.inf, mean, std)
    np.testing.assert_allclose(mean + std.square() * result.alpha[0], truth.mean())
    np.testing.assert_allclose(1 / (std**-2 + result.sites.precision[0]), truth.var(), rtol=1e-6)
    np.testing.assert_allclose(result.log_normalizer, stats.norm.logcdf(mean / std).sum())


@pytest.mark.parametrize("size", [5, 150])
def test_an_orthant_of_correlation_one_half_has_its_known_probability(size):
    result = approximate(create_equicorrelated(size, 0.5))
    assert result.is_converged.item()
    assert result.log_normalizer.item() == pytest.approx(-math.log(size + 1), abs=0.05)


def test_means_are_close_to_rejection_sampling():
    root, mean = torch.randn(4, 6).double(), torch.tensor([0.5, -0.5, 0.0, 1.0]).double()
    matrix = root @ root.T / 6
    draws = rejection_sample(mean, matrix, lambda x: (x > 0).all(1))
    np.testing.assert_allclose(
        mean + approximate(matrix[None], mean=mean).tilted_mean[0], draws.mean(0), atol=0.02
    )


@pytest.mark.parametrize("correlation", [0.999, 1 - 1e-7])
def test_nearly_equal_coordinates_converge(correlation):
    assert approximate(create_equicorrelated(100, correlation), mean=-2.0).is_converged.item()


def test_a_likelihood_that_widens_the_cavity_converges():
    mean = torch.tensor([-1.5, 1.0, 0.5])
    likelihood = FlipLikelihood(ORTHANT, ORTHANT.lower + 0.95, ORTHANT.lower + 0.05)
    result = approximate(create_equicorrelated(3, 0.5), likelihood, mean=mean)
    assert result.tilted.variance[0, 0] > 1
    assert result.is_converged.item()
    assert (result.sites.precision > 0).all()


def test_the_iteration_limit_is_reported_and_a_warm_start_continues():
    matrix = create_equicorrelated(20, 0.9)
    assert not approximate(matrix, max_iterations=1).is_converged.item()
    assert approximate(
        matrix, sites=approximate(matrix).sites, max_iterations=0
    ).is_converged.item()


def test_batch_entries_do_not_affect_each_other():
    matrices = create_equicorrelated(8, 0.1, 0.99, -0.9)  # The last is no covariance.
    result = approximate(matrices)
    assert result.is_converged.tolist() == [True, True, False]
    for index in range(2):
        torch.testing.assert_close(result.alpha[index], approximate(matrices[index, None]).alpha[0])
