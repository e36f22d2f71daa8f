import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from hbtorch.gp import covariance
from hbtorch.gp.answers import Answer
from hbtorch.gp.fit import fit_hyperparameters, step_hyperparameters
from hbtorch.gp.hyperparameters import Hyperparameter, Hyperprior
from hbtorch.gp.judges import NOISE, TIE_THRESHOLD
from tests.gp.helpers import CPU, MIXED_ANSWERS, POINTS, create_dense_operators, create_evidence

NOISY_ANSWERS = [
    *MIXED_ANSWERS,
    *[Answer((0, 5), 1)] * 6,
    *[Answer((1, 2), 1), Answer((2, 1), 1)] * 4,
]


def compute_value(evidence, vector):
    return evidence.compute_value(
        evidence.approximate(torch.as_tensor(vector).view(1, -1), tolerance=1e-9)
    ).item()


def test_the_evidence_is_close_to_the_probability_of_the_answers():
    evidence, vector = create_evidence()
    approximation, (A, B) = evidence.approximate(vector), create_dense_operators(MIXED_ANSWERS)
    prior, values = approximation.margin_prior.prior, approximation.margin_prior.values
    noise_std, threshold = (values[h.name].exp().item() for h in (NOISE, TIE_THRESHOLD))
    embedded = prior.embed(POINTS[None])
    matrix = A @ prior.compute_covariance(embedded, embedded)[0] @ A.T + noise_std**2 * B @ B.T
    normal = stats.multivariate_normal(A @ prior.compute_mean(embedded)[0, :, 0], matrix, seed=0)
    is_tie = np.arange(len(A)) == 3
    expected = normal.cdf(
        np.where(is_tie, threshold, np.inf), lower_limit=np.where(is_tie, -threshold, threshold)
    )
    assert approximation.ep.log_normalizer.item() == pytest.approx(math.log(expected), abs=0.02)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_the_gradient_matches_finite_differences(is_chunked, monkeypatch):
    if is_chunked:
        monkeypatch.setattr(covariance, "CPU_CHUNK_SIZE", 1)
        monkeypatch.setattr(covariance, "MIN_CHUNK_WIDTH", 4)
    evidence, vector = create_evidence()
    vector = vector + 0.3 * torch.randn_like(vector)
    expected = optimize.approx_fprime(vector[0], lambda v: compute_value(evidence, v), 1e-5)
    np.testing.assert_allclose(
        evidence.compute_gradient(evidence.approximate(vector, tolerance=1e-9))[0],
        expected,
        atol=1e-3,
    )


def test_the_fit_and_repeated_steps_reach_the_maximum():
    evidence, start = create_evidence(NOISY_ANSWERS)

    def compute_loss(vector):
        approximation = evidence.approximate(torch.tensor(vector)[None], tolerance=1e-6)
        return -evidence.compute_value(approximation).item(), -evidence.compute_gradient(
            approximation
        )[0].numpy()

    maximum = -optimize.minimize(compute_loss, start[0].numpy(), jac=True, tol=1e-2).fun
    assert compute_value(evidence, start) < maximum - 0.5
    result, tracked = fit_hyperparameters(evidence, start), start
    assert result.is_converged.item()
    assert not fit_hyperparameters(evidence, start, max_iterations=1).is_converged.item()
    for _ in range(20):
        tracked = step_hyperparameters(evidence, evidence.approximate(tracked))
    assert (
        min(compute_value(evidence, result.vector), compute_value(evidence, tracked))
        > maximum - 0.03
    )


def test_the_fit_recovers_from_a_start_where_ep_fails():
    evidence, start = create_evidence(NOISY_ANSWERS)
    expected = compute_value(evidence, fit_hyperparameters(evidence, start).vector)
    result = fit_hyperparameters(evidence, start * math.nan)
    assert compute_value(evidence, result.vector) == pytest.approx(expected)


def test_the_hyperprior_has_the_density_that_it_describes():
    shared = Hyperparameter("shared", (0.1, 0.2, 0.3), 0.4, size=3, shared_std=0.7)
    hyperprior = Hyperprior(
        [shared, Hyperparameter("heavy", -1.0, 2.0, degrees_of_freedom=3.0)], CPU
    )
    vectors = torch.randn(5, 4).double()
    normal = stats.multivariate_normal(shared.mean, 0.4**2 * np.eye(3) + 0.7**2)
    expected = normal.logpdf(vectors[:, :3]) + stats.t(3, -1, 2).logpdf(vectors[:, 3])
    np.testing.assert_allclose(
        hyperprior.compute_log_prob(vectors).diff(), np.diff(expected), atol=1e-5
    )


@pytest.mark.parametrize("row_count", [0, 60])
def test_random_steps_have_the_covariance_of_the_approximate_posterior(row_count):
    shared = Hyperparameter("shared", 0.0, 0.4, size=3, shared_std=0.7, information=0.3)
    precision = np.linalg.inv(0.4**2 * np.eye(3) + 0.7**2) + 0.3 / 3 * row_count * np.eye(3)
    steps = Hyperprior([shared], CPU).draw_steps(
        20_000, row_count, torch.Generator().manual_seed(0)
    )
    whitened = steps.numpy() @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=4 * math.sqrt(2 / 20_000))
