"""Turns ``Arguments`` into a ``Target``: no equalities, a zero mean and unit variances."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.distributions.arguments import Arguments
from hbtorch.distributions.likelihoods import LOG_SQRT_2PI
from hbtorch.distributions.mcmc.target import Target
from hbtorch.distributions.sequential.problem import factorize_if_regular

# At d standard deviations from the mean, draws vary by 1 / d and float64 resolves 1e-16 d.
MAX_DISTANCE = 1e6
RELATIVE_ROUNDING = 1e-13
EQUALITY_TOLERANCE = 1e-10  # In standard deviations: less than this is rounding.


class StandardProblem(NamedTuple):
    """A ``target`` over ``[A x, x]``, or over ``x`` if A is None, and the map back to ``x``.

    Attributes:
        target: Its draws times ``scale`` plus ``mean`` are draws of ``x``.
        mean: ``b x n``.
        scale: ``b x n``.
        is_triangular: Whether ``target.factor`` is an invertible upper triangular matrix.
        equality_log_density: ``b``, of the equalities' values. NaN if one is redundant.
    """

    target: Target
    mean: Tensor
    scale: Tensor
    is_triangular: bool
    equality_log_density: Tensor


def standardize(arguments: Arguments) -> StandardProblem:
    """Condition on the equalities, then centre and scale the coordinates. Gradients are kept.

    Raises:
        ValueError: The covariance is invalid, or one row shows that the region cannot be sampled.
    """
    root, is_triangular = arguments.factorize_covariance()
    mean, lower, upper = arguments.mean, arguments.lower, arguments.upper
    row_count, first_output = lower.shape[1], 0
    factor, rounding = root, root.new_zeros(1, 1)
    if arguments.A is not None:
        rounding = RELATIVE_ROUNDING * (root.norm(dim=1, keepdim=True) @ arguments.A.abs().mT)[:, 0]
        projected = root @ arguments.A.mT
        factor = torch.cat([projected, root.expand(len(projected), -1, -1)], 2)
        first_output, is_triangular = row_count, False
    slack, log_density = rounding, mean.new_zeros(len(mean))
    if (lower == upper).any():
        slack = slack + EQUALITY_TOLERANCE * factor[..., :row_count].norm(dim=1)
        shift, factor, log_density = _condition_on_equalities(arguments, factor, rounding)
        mean, is_triangular = mean + shift[:, first_output:], False
    centre = arguments.project(mean[:, None])[:, 0]
    lower, upper, variance = lower - centre, upper - centre, factor.square().sum(1)

    is_constant = variance[:, :row_count] <= rounding.square()
    if is_constant.any():
        slack = slack + RELATIVE_ROUNDING * centre.abs()
        arguments.raise_if_any(
            is_constant & ((lower > slack) | (upper < -slack)),
            "The region is empty: row {row} is fixed by the covariance or by the equalities, and "
            "lies outside its bounds",
        )
        lower = lower.masked_fill(is_constant, -torch.inf)
        upper = upper.masked_fill(is_constant, torch.inf)

    # Mirror the coordinates that only have an upper bound: the kernels are faster without any.
    is_mirrored = torch.constant_pad_nd(
        (lower == -torch.inf).all(0), (0, variance.shape[1] - row_count)
    )
    scale = variance.where(variance > 0, 1).sqrt()
    scale = (-scale).where(is_mirrored, scale)
    ends = _divide_bounds(torch.stack([lower, upper]), scale[:, :row_count]).unbind()
    lower = torch.minimum(*ends)
    upper = torch.maximum(*ends)
    factor = factor / scale[:, None]
    arguments.raise_if_any(
        lower.maximum(-upper) > MAX_DISTANCE,
        f"Row {{row}} has its bounds over {MAX_DISTANCE:.0e} standard deviations from the mean, "
        "where float64 cannot resolve the distribution",
    )
    target = Target(lower, upper, factor[..., :row_count].mT @ factor, factor, None, first_output)
    return StandardProblem(target, mean, scale[:, first_output:], is_triangular, log_density)


def _divide_bounds(bounds: Tensor, scale: Tensor) -> Tensor:
    """``bounds / scale``, without the NaN gradient that an infinite bound would give ``scale``."""
    if not scale.requires_grad:
        return bounds / scale
    return (bounds.nan_to_num(0, 0, 0) / scale).where(bounds.isfinite(), bounds / scale.detach())


def _condition_on_equalities(
    arguments: Arguments, factor: Tensor, rounding: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The shift of the mean, the new factor and the log density, of rows with ``lower == upper``.

    The columns of the factor that those rows determine become exactly zero. Redundant equalities
    have a NaN density, and the caller finds contradictory ones outside their bounds.
    """
    lower, upper, variance = arguments.lower, arguments.upper, factor.square().sum(1)
    row_count, is_equality = lower.shape[1], lower == upper
    is_used = is_equality.any(0)
    row_variance = variance[:, :row_count]
    is_random = (row_variance > rounding.square())[:, is_used]
    row_std = row_variance[:, is_used].where(is_random, 1).sqrt()
    residual = ((lower + upper) / 2 - arguments.project(arguments.mean[:, None])[:, 0])[:, is_used]
    is_equality = is_equality[:, is_used]
    residual = (residual.where(is_equality & is_random, 0) / row_std)[:, None]
    if (is_equality == is_equality[0]).all():  # A shared factor then stays shared.
        is_equality = is_equality[:1]
    normals = factor[..., :row_count][..., is_used] * (is_equality * is_random / row_std)[:, None]
    inverse = torch.linalg.pinv(normals, rtol=EQUALITY_TOLERANCE)
    whitened, conditioned = residual @ inverse, factor - normals @ (inverse @ factor)
    is_free = conditioned.square().sum(1) > EQUALITY_TOLERANCE**2 * variance

    gram_root = factorize_if_regular(normals.mT @ normals + (~is_equality).diag_embed())
    log_stds = (gram_root.diagonal(dim1=1, dim2=2) * row_std).log() + LOG_SQRT_2PI
    log_density = -whitened.square().sum((1, 2)) / 2 - (log_stds * is_equality).sum(1)
    return (whitened @ factor)[:, 0], conditioned * is_free[:, None], log_density
