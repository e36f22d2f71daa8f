"""One class adds a likelihood to EP and to the fit. docs/architecture.md shows this one."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.special import expit

from hbtorch.distributions.likelihoods import Likelihood
from hbtorch.gp.answers import Answer
from hbtorch.gp.fit import fit_hyperparameters
from hbtorch.gp.judges import NOISE, build_row_model
from tests.gp.helpers import POINTS, create_dense_operators, create_evidence


@dataclass(frozen=True)
class LogisticLikelihood(Likelihood):
    scale: torch.Tensor

    def compute_log_prob(self, values):
        return torch.nn.functional.logsigmoid(values / self.scale)


def build_logistic_rows(observations, values):
    """The fitted noise becomes the logistic scale, and almost no Gaussian noise remains."""
    rows = build_row_model(observations, values)
    likelihood = LogisticLikelihood(values[NOISE.name].exp())
    return rows._replace(likelihood=likelihood, noise_std=torch.full_like(rows.noise_std, 1e-3))


def test_ep_matches_importance_sampling():
    answers = [Answer(pair, 1) for pair in [(0, 1), (1, 2), (3, 0), (2, 0), (4, 5)]]
    evidence, vector = create_evidence(answers, build_rows=build_logistic_rows)
    evidence.hyperprior.unflatten(vector := vector.clone())[NOISE.name].fill_(math.log(0.6))
    approximation = evidence.approximate(vector)
    prior = approximation.margin_prior.prior
    embedded = prior.embed(POINTS[None])
    moments = prior.compute_mean(embedded)[0, :, 0], prior.compute_covariance(embedded, embedded)[0]
    draws = np.random.default_rng(0).multivariate_normal(*(m.numpy() for m in moments), 200_000)
    weights = expit(draws @ create_dense_operators(answers)[0].numpy().T / 0.6).prod(1)
    assert approximation.ep.log_normalizer.item() == pytest.approx(np.log(weights.mean()), abs=0.02)
    means = approximation.gp.compute_means(POINTS[None])[0, :, 0]
    np.testing.assert_allclose(means, weights @ draws / weights.sum(), atol=0.03)


def test_the_fit_learns_its_scale():
    scales = []
    for cycle_count in (0, 6):  # No utility explains a cycle, so the scale must.
        pairs = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)] * 8 + [(5, 0)] * cycle_count
        evidence, start = create_evidence(
            [Answer(pair, 1) for pair in pairs], build_rows=build_logistic_rows
        )
        result = fit_hyperparameters(evidence, start)
        assert result.is_converged.item()
        scales.append(evidence.hyperprior.unflatten(result.vector)[NOISE.name].exp().item())
    assert scales[1] > 2 * scales[0]
