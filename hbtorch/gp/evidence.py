"""A model of some observations: EP's posterior, and its evidence with a gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hbtorch.distributions.ep import EPResult, Sites, run_ep
from hbtorch.distributions.linear_algebra import DenseCovariance
from hbtorch.gp.covariance import (
    DuelSpaceCovariance,
    PointSpaceCovariance,
    add_noise,
    build_covariance,
    check_memory,
    compute_noise_blocks,
    get_chunk_width,
)
from hbtorch.gp.hyperparameters import Hyperprior, Values
from hbtorch.gp.judges import PERSONAL_STD, RowModel, build_row_model
from hbtorch.gp.observations import Observations
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.gp.priors import PersonalPrior, Prior


@dataclass(frozen=True)
class MarginPrior:
    """The margins' Gaussian prior and their likelihood, under one setting of the hyperparameters.

    Attributes:
        observations: The rows.
        values: The hyperparameters.
        prior: Of the utility.
        embedded: ``b x n x e``, the observations' points.
        rows: The noise and the likelihood.
    """

    observations: Observations
    values: Values
    prior: Prior
    embedded: Tensor
    rows: RowModel

    @cached_property
    def mean(self) -> Tensor:
        """``b x m``."""
        mean = self.observations.operator.apply(self.prior.compute_mean(self.embedded)).squeeze(2)
        return mean if self.rows.bias is None else mean + self.rows.bias

    @cached_property
    def covariance(self) -> DuelSpaceCovariance | PointSpaceCovariance:
        check_memory(self.observations)
        return build_covariance(self.prior, self.embedded, self.observations, self.rows.noise_std)

    def get_measured_margins(self) -> Tensor:
        """``b x t``, the measurements' margins less their means."""
        mean = self.mean[:, self.observations.comparison_count :]
        return mean if self.rows.measured_margins is None else self.rows.measured_margins - mean

    def condition(self, values: Tensor, factorization: Any = None) -> ConditionalGP:
        """The utility's posterior.

        Args:
            values: ``b x m x s`` observations of the margins less their means.
            factorization: With the observations' extra noise. None means that they are exact.
        """
        covariance = self.covariance
        factorization = factorization or covariance.factorize(torch.zeros_like(self.mean))
        weights = covariance.compute_weights(factorization, values)
        whitening = factorization.whitening
        return ConditionalGP(self.prior, self.embedded, covariance.operator, weights, whitening)


@dataclass(frozen=True)
class Approximation:
    """EP's posterior under the ``b x p`` hyperparameters in ``vector``."""

    vector: Tensor
    margin_prior: MarginPrior
    ep: EPResult

    @cached_property
    def gp(self) -> ConditionalGP:
        return self.margin_prior.condition(self.ep.site_mean.unsqueeze(2), self.ep.factorization)

    def extend(self, observations: Observations) -> ConditionalGP:
        """The posterior after a few more rows, by EP on their sites alone, in quadratic time."""
        rows = build_row_model(observations, self.margin_prior.values)
        prediction = self.gp.predict_rows(observations.get_inputs(), observations.operator)
        matrix = add_noise(prediction.covariance.contiguous(), observations, rows.noise_std)
        mean = prediction.means.squeeze(2) + (0 if rows.bias is None else rows.bias)
        ep = run_ep(
            mean, DenseCovariance(matrix), rows.likelihood, tolerance=0.05, max_iterations=20
        )
        whitening = ep.factorization.whitening
        return self.gp.extend(prediction, whitening, whitening @ ep.site_mean.unsqueeze(2))


@dataclass(frozen=True)
class Evidence:
    """EP's log evidence plus the log prior, as a function of ``b x p`` hyperparameter vectors.

    Attributes:
        observations: The data.
        hyperprior: Names the vector's parts.
        build_prior: From the hyperparameters to the shared utility's prior, differentiably.
        build_rows: From the observations and the hyperparameters to the noise and the likelihood,
            differentiably.
        compute_extra_log_prior: From the hyperparameters to ``b`` terms beside ``hyperprior``'s.
    """

    observations: Observations
    hyperprior: Hyperprior
    build_prior: Callable[[Values], Prior]
    build_rows: Callable[[Observations, Values], RowModel] = build_row_model
    compute_extra_log_prior: Callable[[Values], Tensor] | None = None

    def build_margin_prior(self, vector: Tensor) -> MarginPrior:
        values = self.hyperprior.unflatten(vector)
        prior, observations = self.build_prior(values), self.observations
        if observations.point_judges is not None:
            prior = PersonalPrior(prior, (2 * values[PERSONAL_STD.name]).exp().unsqueeze(2))
        embedded = prior.embed(observations.get_inputs())
        rows = self.build_rows(observations, values)
        return MarginPrior(observations, values, prior, embedded, rows)

    @torch.no_grad()
    def approximate(
        self, vector: Tensor, sites: Sites | None = None, **options: Any
    ) -> Approximation:
        """Run EP from ``sites``, with the options of ``run_ep``."""
        prior = self.build_margin_prior(vector)
        ep = run_ep(prior.mean, prior.covariance, prior.rows.likelihood, sites, **options)
        return Approximation(vector, prior, ep)

    def compute_log_prior(self, vector: Tensor) -> Tensor:
        """``b x p`` to ``b``."""
        log_prior = self.hyperprior.compute_log_prob(vector)
        if self.compute_extra_log_prior is None:
            return log_prior
        return log_prior + self.compute_extra_log_prior(self.hyperprior.unflatten(vector))

    @torch.no_grad()
    def compute_value(self, approximation: Approximation) -> Tensor:
        """``b``."""
        return approximation.ep.log_normalizer + self.compute_log_prior(approximation.vector)

    @torch.enable_grad()
    def compute_gradient(self, approximation: Approximation) -> Tensor:
        """``b x p``. Nothing is differentiated through EP: see ``EPResult.log_normalizer``."""
        ep, gp = approximation.ep, approximation.gp
        vector = approximation.vector.detach().requires_grad_()
        live = self.build_margin_prior(vector)
        cavity_std = ep.cavity_std.clone()  # An ask may have computed it in inference mode.
        tilted = live.rows.likelihood.compute_moments(live.mean + ep.cavity_mean, cavity_std)
        total = tilted.log_mass.sum() + self.compute_log_prior(vector).sum()
        total = total + _compute_noise_term(approximation, live.rows.noise_std)

        grad_rows = gp.whitening.mT.bmm(gp.whitening)
        grad_rows.baddbmm_(gp.weights, gp.weights.mT, beta=-0.5, alpha=0.5)
        grad_half = gp.operator.apply_transpose(grad_rows)
        width = get_chunk_width(live.embedded)
        del grad_rows
        gradient = torch.zeros_like(approximation.vector)
        for start in range(0, live.embedded.shape[1], width):
            chunk = slice(start, start + width)
            kernel = live.prior.compute_covariance(live.embedded, live.embedded[:, chunk])
            grad_kernel = gp.operator.apply_transpose(grad_half[:, chunk].mT)
            # The first pass carries the other terms too. Each pass frees its chunk's matrices.
            # A scalar needs no grad_outputs, whose check imports SymPy and takes a second.
            term = kernel.flatten() @ grad_kernel.flatten() + (0 if start else total)
            if term.requires_grad:
                gradient += torch.autograd.grad(term, vector, retain_graph=True)[0]
        return gradient

    def repeat(self, count: int) -> Evidence:
        """A batch of ``count`` copies of a single data set."""
        return replace(self, observations=self.observations.repeat(count))


def _compute_noise_term(approximation: Approximation, noise_std: Tensor) -> Tensor:
    """A scalar whose gradient in the ``b x m`` ``noise_std`` is that of the log evidence."""
    ep, prior = approximation.ep, approximation.margin_prior
    grad_variance = (ep.alpha.square() - ep.factorization.inverse_diagonal) / 2
    total = (grad_variance * noise_std.square()).sum()
    for blocks in prior.observations.noise_blocks:
        alpha = ep.alpha.flatten()[blocks.rows]
        inverse = prior.covariance.compute_inverse_blocks(ep.factorization, blocks.rows)
        grad_noise = (alpha.unsqueeze(2) * alpha.unsqueeze(1) - inverse).tril(-1)
        total = total + (grad_noise * compute_noise_blocks(blocks, noise_std)).sum()
    return total
