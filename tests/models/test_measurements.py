"""Measurements of the utility and prior means, against rejection sampling and closed forms."""

import math

import numpy as np
import pytest
import torch
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.means import LinearMean
from scipy.special import ndtr

from hbtorch import HallucinationBeliever, SkewGP
from tests.models.helpers import K, X, create_kernel, fit_model, sample_utilities, select_space
from tests.truth import assert_mean, assert_same_distribution, random_duels, sample_posterior

DUELS, NOISE_STD = [(0, 1), (2, 0), (4, 3)], 0.2
VALUES, VARIANCES = torch.tensor([[[0.9], [-0.4]], [[0.09], [0.25]]], dtype=torch.float64)


def compute_duel_likelihood(f, flip=0.0):
    winners, losers = np.array(DUELS).T
    scores = (f[:, winners] - f[:, losers]) / (NOISE_STD * math.sqrt(2))
    return (flip + (1 - 2 * flip) * ndtr(scores)).prod(1)


def sample_truth(flip=0.0, mean=0.0):
    """The posterior after ``DUELS``, and ``VALUES`` at points 1 and 2."""

    def compute_likelihood(f):
        scores = (f[:, 1:3] - VALUES.numpy().T) ** 2 / VARIANCES.numpy().T
        return np.exp(-scores.sum(1) / 2) * compute_duel_likelihood(f, flip)

    return sample_posterior(K, compute_likelihood, mean)


def create_linear_mean():
    mean = LinearMean(2).double()
    mean.initialize(weights=torch.tensor([[1.5], [-2.0]]), bias=torch.tensor([0.5]))
    return mean


@pytest.mark.parametrize("uses_point_space", [False, True])
@pytest.mark.parametrize("flip", [0, 0.1])
def test_measurements_beside_duels_and_a_mean(
    compiled_backend, monkeypatch, flip, uses_point_space
):
    select_space(monkeypatch, uses_point_space)
    mean = create_linear_mean()
    truth = sample_truth(flip, mean(X))
    model = SkewGP(
        X.to(compiled_backend.device),
        DUELS,
        create_kernel(),
        train_X=X[1:3],
        train_Y=VALUES,
        train_Yvar=VARIANCES,
        mean_module=mean,
        noise_std=NOISE_STD,
        flip_probability=flip,
        num_samples=20_000,
    )
    assert_same_distribution(sample_utilities(model), truth)


def test_a_mean_module_shifts_the_prior():
    mean = create_linear_mean()
    model = SkewGP(
        X, DUELS, create_kernel(), mean_module=mean, noise_std=NOISE_STD, num_samples=20_000
    )
    assert_same_distribution(
        sample_utilities(model), sample_posterior(K, compute_duel_likelihood, mean(X))
    )


def test_a_mean_modules_parameters_are_fitted():
    points, duels = random_duels(40, dim=1)
    mean, kernel = LinearMean(1), create_kernel().requires_grad_(False)
    kernel.lengthscale = 0.01
    mean.initialize(weights=torch.ones(1, 1))
    fit_model(HallucinationBeliever(points, duels, kernel, mean_module=mean))
    assert mean.weights < -1


def test_condition_on_observations_draws_the_margins_again():
    truth, arguments = sample_truth(), (X[1:3], VALUES, VARIANCES)
    model = HallucinationBeliever(X, DUELS, create_kernel(), noise_std=NOISE_STD)
    exact = SkewGP.from_model(model, num_samples=20_000).condition_on_observations(*arguments)
    assert_same_distribution(sample_utilities(exact), truth)
    means = torch.stack(
        [model.condition_on_observations(*arguments).posterior(X).mean for _ in range(40)]
    )
    assert_mean(means[..., 0], truth.mean(0), truth.std(0) / len(truth) ** 0.5)


def test_fantasies_keep_the_hallucination():
    model = HallucinationBeliever(X, DUELS)
    fantasies = model.fantasize(X[1:3], SobolQMCNormalSampler(torch.Size([1024])))
    before, after = model.posterior(X), fantasies.posterior(X)
    torch.testing.assert_close(after.mean.mean(0), before.mean, atol=2e-3, rtol=0)
    torch.testing.assert_close(
        after.variance[0] + after.mean.var(0), before.variance, atol=0, rtol=0.02
    )


@pytest.mark.parametrize("model_class", [HallucinationBeliever, SkewGP])
def test_measurements_alone_give_gp_regression(model_class):
    model = model_class(
        X[:0], None, create_kernel(), train_X=X[1:3], train_Y=VALUES, train_Yvar=VARIANCES
    )
    gain = K[:, 1:3] @ (K[1:3, 1:3] + VARIANCES[:, 0].diag()).inverse()
    posterior = model.posterior(X)
    torch.testing.assert_close(posterior.mean.view(5, 1), gain @ VALUES)
    torch.testing.assert_close(posterior.covariance_matrix.view(5, 5), K - gain @ K[1:3])
    assert torch.equal(model.winner, X[1:2])


@pytest.mark.parametrize("has_variances", [False, True])
def test_the_posterior_is_in_the_measurements_units(has_variances):
    points, duels = random_duels(30)
    utilities, results = -4 * (points - 0.3).norm(dim=1, keepdim=True), []
    for scale, shift in ((1, 0), (300, -1e4)):
        variances = (
            torch.full((6, 1), 1e-4 * scale**2, dtype=torch.float64) if has_variances else None
        )
        measurements = {
            "train_X": points[:6],
            "train_Y": scale * utilities[:6] + shift,
            "train_Yvar": variances,
        }
        model = fit_model(SkewGP(points, duels, **measurements, num_samples=256, seed=0))
        posterior = model.posterior(points, observation_noise=True)
        results.append(
            ((posterior.mixture_mean - shift) / scale, posterior.mixture_variance / scale**2)
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    assert (results[0][0] - utilities).square().mean().sqrt() < 0.5 * utilities.std()


def test_a_further_measurement_keeps_the_units():
    model = fit_model(SkewGP(X, DUELS, train_X=X[:2], train_Y=[[510.0], [480.0]]))
    before = model.posterior(X)
    vague = model.condition_on_observations(X[3:4], X.new_tensor([[9e3]]), X.new_tensor([[1e12]]))
    scores = (
        vague.posterior(X).mixture_mean - before.mixture_mean
    ) / before.mixture_variance.sqrt()
    assert scores.abs().max() < 0.2


@pytest.mark.filterwarnings("ignore:The fit reached")  # Unequal exact values have no good fit.
@pytest.mark.parametrize("variance", [None, 0.0])
def test_contradictory_evidence_is_data(variance):
    measurements = {
        "train_X": X[[0, 1, 1]],
        "train_Y": [0.0, 5.0, 5.5],
        "train_Yvar": variance if variance is None else [variance] * 3,
    }
    model = fit_model(HallucinationBeliever(X, [(0, 1)] * 3, **measurements))
    assert model.posterior(X).mean.isfinite().all()
