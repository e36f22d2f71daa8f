"""Each answer's probability given all the others, from EP's cavity distributions."""

import torch
from torch import Tensor

from hbtorch.distributions.ep import run_ep
from hbtorch.distributions.likelihoods import IntervalLikelihood
from hbtorch.distributions.linear_algebra import DenseCovariance, add_diagonal
from hbtorch.gp.evidence import Approximation


def compute_loo_probabilities(approximation: Approximation) -> Tensor:
    """The ``b x (m - t)`` leave-one-out probability of each comparison's whole answer."""
    ep, prior = approximation.ep, approximation.margin_prior
    log_probabilities = ep.tilted.log_mass.clone(memory_format=torch.contiguous_format)
    for rows, _ in prior.observations.noise_blocks:
        # The rows of one answer leave together, so their cavity is a joint one.
        parts = ep.alpha, ep.site_mean + prior.mean, ep.sites.precision, prior.rows.interval.lower
        alpha, site_mean, precision, lower = (p.expand_as(ep.alpha).flatten()[rows] for p in parts)
        total = prior.covariance.compute_inverse_blocks(ep.factorization, rows).inverse()
        mean = site_mean - (total @ alpha.unsqueeze(2)).squeeze(2)
        cavity = DenseCovariance(add_diagonal(total.clone(), -1 / precision))
        joint = run_ep(mean, cavity, IntervalLikelihood(lower)).log_normalizer
        log_probabilities.view(-1)[rows] = joint.unsqueeze(1).expand(rows.shape)
    return log_probabilities[:, : prior.observations.comparison_count].exp()
