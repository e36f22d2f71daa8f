"""Scores of single points under a Gaussian process, with their gradients in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch.special import erfcx

from hbtorch.distributions.likelihoods import LOG_SQRT_2PI
from hbtorch.gp.default_prior import DefaultPrior
from hbtorch.gp.posterior import ConditionalGP

UCB_COEFFICIENT = 2.0
MIN_VARIANCE = 1e-12

# From the mean's improvement over the incumbent and the standard deviation, to a value and its
# derivatives in those two.
type Criterion = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


def compute_log_expected_improvement(
    improvement: Tensor, std: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A ``Criterion``. EI is ``std φ(z) (1 + z Φ(z) / φ(z))``, which has no underflow."""
    score = improvement / std
    z = score.clamp(-1e4, 25)
    ratio = math.sqrt(math.pi / 2) * erfcx(z * -math.sqrt(0.5))
    scaled = std * (1 + z * ratio)
    value = (scaled * (score / 25).clamp_min(1)).log() - z * z / 2 - LOG_SQRT_2PI
    return value, ratio / scaled, scaled.reciprocal()


def compute_upper_confidence_bound(
    improvement: Tensor, std: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A ``Criterion``."""
    value = improvement.add(std, alpha=UCB_COEFFICIENT)
    return value, torch.ones_like(std), torch.full_like(std, UCB_COEFFICIENT)


CRITERIA = {"ei": compute_log_expected_improvement, "ucb": compute_upper_confidence_bound}


def evaluate_criterion(
    gp: ConditionalGP, criterion: Criterion, incumbent: Tensor, x: Tensor
) -> Tensor:
    """``b x q x d`` points to ``b x q x 1`` values, given the ``b x 1 x 1`` incumbent's mean."""
    projection = gp.project(x)
    std = gp.get_variance(projection).clamp_min(MIN_VARIANCE).sqrt().unsqueeze(2)
    return criterion(gp.get_means(projection).double() - incumbent, std.double())[0]


def differentiate_criterion(
    gp: ConditionalGP, criterion: Criterion, incumbent: Tensor, x: Tensor
) -> tuple[Tensor, Tensor]:
    """As ``evaluate_criterion`` under a ``DefaultPrior``, and also the ``b x q x d`` gradient."""
    prior = cast(DefaultPrior, gp.prior)
    embedded, covariance, vjp = prior.linearize(x, gp.embedded)
    explained = gp.whitening.bmm(gp.operator.apply(covariance.mT))
    variance = prior.compute_variance(embedded) - (explained * explained).sum(1)
    std = variance.clamp_min(MIN_VARIANCE).sqrt().unsqueeze(2)
    mean = torch.baddbmm(prior.compute_mean(embedded), covariance, gp.point_weights)
    value, grad_mean, grad_std = criterion(mean - incumbent, std)
    ratio = grad_std / std
    solved = gp.operator.apply_transpose(gp.whitening.mT.bmm(explained)).mT
    grad_covariance = torch.addcmul(grad_mean * gp.point_weights.mT, ratio, solved, value=-1)
    return value, vjp(grad_covariance, grad_mean, ratio / 2)


def differentiate_mean(gp: ConditionalGP, x: Tensor) -> tuple[Tensor, Tensor]:
    """The ``b x q x 1`` mean under a ``DefaultPrior`` at ``b x q x d`` points, and its gradient."""
    prior = cast(DefaultPrior, gp.prior)
    embedded, covariance, vjp = prior.linearize(x, gp.embedded)
    mean = torch.baddbmm(prior.compute_mean(embedded), covariance, gp.point_weights)
    return mean, vjp(gp.point_weights.mT, None, None)
