"""Draws the margins from their exact posterior, a truncated multivariate normal."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.linalg import cholesky_banded
from torch import Tensor

from hbtorch.distributions.likelihoods import FlipLikelihood
from hbtorch.distributions.linear_algebra import compute_cholesky, compute_principal_axes
from hbtorch.distributions.mcmc import Chains, Differences, Target
from hbtorch.gp.covariance import (
    PointSpaceCovariance,
    add_noise,
    compute_noise_blocks,
    compute_row_covariance,
)
from hbtorch.gp.evidence import Approximation, MarginPrior
from hbtorch.gp.operators import create_point_operator
from hbtorch.gp.posterior import ConditionalGP

MAX_STORED_MARGINS = 600  # In point space, Σ of more margins than this is never formed.


@dataclass(frozen=True)
class MarginSampler:
    """Markov chains over the margins of the comparisons, given any measurements.

    Attributes:
        chains: Over those margins less ``shift``.
        shift: ``b x (m - t)``, what the measurements add to the comparisons' prior means.
        measured: ``b x t``, the measurements' margins less their prior means.
    """

    chains: Chains
    shift: Tensor
    measured: Tensor

    @classmethod
    def create(
        cls, approximation: Approximation, chain_count: int, seed: int, **options: Any
    ) -> MarginSampler:
        """Start chains from EP. Their draws are exact. ``options`` go to ``Chains``."""
        prior = approximation.margin_prior
        count = approximation.margin_prior.observations.comparison_count
        shift = torch.zeros_like(prior.mean[:, :count])
        measured = prior.get_measured_margins()
        covariance, differences = prior.covariance, None
        is_implicit = count > MAX_STORED_MARGINS and len(shift) == 1 and not measured.numel()
        if isinstance(covariance, PointSpaceCovariance) and is_implicit:
            rows, factor, differences = _describe_implicitly(covariance)
        else:
            rows = _get_matrix(prior)
            if measured.numel():
                gain = torch.linalg.solve(rows[:, count:, count:], rows[:, count:, :count]).mT
                shift = (gain @ measured.unsqueeze(2)).squeeze(2)
                rows = rows[:, :count, :count] - gain @ rows[:, count:, :count]
            factor = compute_cholesky(rows).mT
        target = Target(*_get_bounds(prior, shift), rows, factor, differences)
        if isinstance(likelihood := prior.rows.comparisons, FlipLikelihood):
            heights = (likelihood.inside / likelihood.outside).log().expand_as(prior.mean)
            target = dataclasses.replace(target, step_heights=heights[:, :count])
        start = _draw_start(approximation, seed)[:, :count] - shift
        return cls(Chains(target, start, chain_count, seed, **options), shift, measured)

    def draw(self, count: int, thin: int = 1) -> Tensor:
        """The next ``chains x count x b x m`` margins less their prior means."""
        draws = self.chains.draw(count, thin)
        if not self.measured.numel():
            return draws
        return torch.cat([draws + self.shift, self.measured.expand(*draws.shape[:3], -1)], 3)


def draw_hallucination(approximation: Approximation, seed: int, **options: Any) -> ConditionalGP:
    """The utility's posterior given one exact draw of each data set's margins."""
    prior = approximation.margin_prior
    if not prior.observations.comparison_count:
        return prior.condition(prior.get_measured_margins().unsqueeze(2))
    margins = MarginSampler.create(approximation, 1, seed, **options).draw(1)[0, 0]
    return prior.condition(margins.unsqueeze(2))


def hallucinate_value(
    gp: ConditionalGP, point: Tensor, noise_std: Tensor, score: Tensor
) -> ConditionalGP:
    """Also condition on a noisy value at the ``b x 1 x d`` ``point``, as the paper does.

    The value lies ``score`` (``b x 1 x 1``) standard deviations from its prediction.
    """
    operator = create_point_operator(len(point), 1, point.device)
    return gp.condition_on_rows(point, operator, noise_std.square(), score)


def _draw_start(approximation: Approximation, seed: int) -> Tensor:
    """``b x m``, EP's means given which answers are flipped.

    A chain seldom crosses a soft bound, so that is drawn from EP's probabilities.
    """
    ep, likelihood = approximation.ep, approximation.margin_prior.rows.comparisons
    if not isinstance(likelihood, FlipLikelihood):
        return ep.tilted_mean
    inside = likelihood.interval.compute_moments(ep.mean + ep.cavity_mean, ep.cavity_std)
    mass, outside_mass = inside.log_mass.exp(), -inside.log_mass.expm1()
    probability = likelihood.outside * outside_mass / ep.tilted.log_mass.exp()
    is_flipped = mass.new_tensor(np.random.default_rng([seed, 1]).random(mass.shape)) < probability
    scores = (-inside.mean * mass / outside_mass).where(is_flipped, inside.mean)
    return torch.addcmul(ep.cavity_mean, ep.cavity_std, scores)


def _get_matrix(prior: MarginPrior) -> Tensor:
    if not isinstance(prior.covariance, PointSpaceCovariance):
        return prior.covariance.matrix
    matrix = compute_row_covariance(prior.prior, prior.embedded, prior.observations.operator)
    return add_noise(matrix.contiguous(), prior.observations, prior.rows.noise_std)


def _get_bounds(prior: MarginPrior, shift: Tensor) -> tuple[Tensor, Tensor]:
    interval = prior.rows.interval
    upper = torch.inf if interval.upper is None else interval.upper
    lower, upper = ((bound - prior.mean)[:, : shift.shape[1]] for bound in (interval.lower, upper))
    return lower - shift, upper - shift


def _describe_implicitly(covariance: PointSpaceCovariance) -> tuple[Tensor, Tensor, Differences]:
    """``Target.rows``, ``factor`` and ``differences`` for a single data set."""
    operator, kernel = covariance.observations.operator, covariance.kernel
    root = compute_principal_axes(kernel)
    lengths = root[0].square().sum(0)
    root = root[..., lengths >= 1e-15 * lengths[-1]]

    bandwidth = max(group.rows.shape[1] for group in covariance.groups) - 1
    band = kernel.new_zeros(operator.row_count, 2 * bandwidth + 1)
    for group in covariance.groups:
        rows, columns = group.rows.unsqueeze(2), group.rows.unsqueeze(1)
        band[rows, bandwidth + columns - rows] = compute_noise_blocks(group, covariance.noise_std)
    band_root = cholesky_banded(band[:, bandwidth:].T.cpu().numpy(), lower=True)
    differences = Differences(
        operator.indices[0], band, band.new_tensor(np.ascontiguousarray(band_root))
    )
    return operator.apply(kernel).mT, operator.apply(root).mT, differences
