"""Finds a point inside the bounds and near the mode, for a chain to start from."""

import torch
from torch import Tensor

from hbtorch.distributions.mcmc.target import Target

MAX_NEWTON_STEPS = 200
ENTRIES_PER_CHUNK = 2**24


def find_start(target: Target, is_triangular: bool) -> Tensor:
    """Find a start for each batch entry, treating all bounds as hard.

    Args:
        target: With unit variances.
        is_triangular: Whether ``target.factor`` is an invertible upper triangular matrix.

    Returns:
        ``b x n``, with a row of NaN where the region is empty or flat.
    """
    lower, upper, factor = target.lower, target.upper, target.factor
    if is_triangular:
        start, is_near_mode = _project_into_box(lower, upper, factor)
    else:
        start = factor.new_full((len(lower), factor.shape[2]), torch.nan)
        is_near_mode = torch.zeros_like(lower[:, 0], dtype=torch.bool)
    if is_near_mode.all():
        return start
    for chunk in (
        (~is_near_mode).nonzero()[:, 0].split(max(ENTRIES_PER_CHUNK // factor[0].numel(), 1))
    ):
        factors = factor[chunk % len(factor)]
        whitened = _find_analytic_centre(lower[chunk], upper[chunk], factors[..., : lower.shape[1]])
        centre = (whitened[:, None] @ factors)[:, 0]
        start[chunk] = torch.where(centre.isnan(), start[chunk], centre)
    return start


def _project_into_box(lower: Tensor, upper: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """A point just inside the box where it is closest to zero, and if its energy is low."""
    size = lower.shape[1]
    nearest = torch.zeros_like(lower).clamp(lower, upper)
    inset = ((upper - lower) / 2).clamp_max(0.5)
    inward = nearest.clamp(lower + inset, upper - inset) - nearest
    both = torch.stack([nearest, inward], 1)
    rows = both.flatten(0, 1)[None] if len(factor) == 1 else both
    whitened = torch.linalg.solve_triangular(factor, rows, upper=True, left=False)
    energy = whitened.reshape(both.shape).square().sum(-1)
    fraction = (size / energy[:, 1:]).sqrt().clamp_max(1)
    return nearest + fraction * inward, energy[:, 0] <= 4 * size + 100


def _find_analytic_centre(lower: Tensor, upper: Tensor, factor: Tensor) -> Tensor:
    """Roughly minimise ``|z|² / 2 - μ Σ log(slack)`` by an infeasible primal-dual Newton method.

    The slacks are those of ``lower <= z @ factor <= upper``, with ``factor`` of ``b x r x k``.
    Returns ``b x r``, with NaN where no strictly feasible point was found.
    """
    batch_size, rank, bound_count = factor.shape
    sides = lower.new_tensor([[1.0], [-1.0]])
    offsets = torch.stack([lower, -upper], 1)
    sides = sides * offsets.isfinite()
    offsets = offsets.nan_to_num(neginf=-1.0)  # An infinite bound keeps a slack of 1.
    barrier = min(rank / bound_count, 1.0)
    slack = offsets.abs().clamp_min(1)
    dual = (barrier / slack).maximum(offsets)
    z = lower.new_zeros(batch_size, 1, rank)
    centre = lower.new_full((batch_size, rank), torch.nan)
    is_active = torch.ones(batch_size, dtype=torch.bool, device=lower.device)
    identity = torch.eye(rank).to(factor)
    for _ in range(MAX_NEWTON_STEPS):
        weight, residual = dual / slack, sides * (z @ factor) - offsets - slack
        hessian = (factor * (sides.abs() * weight).sum(1, keepdim=True)) @ factor.mT + identity
        gradient = (sides * (barrier / slack - weight * residual)).sum(1, keepdim=True)
        root, failure = torch.linalg.cholesky_ex(hessian)
        z_step = torch.cholesky_solve(factor @ gradient.mT - z.mT, root).mT
        slack_step = sides * (z_step @ factor) + residual
        dual_step = barrier / slack - weight * slack_step - dual
        shrink = -torch.minimum(slack_step / slack, dual_step / dual).amin((1, 2), keepdim=True)
        length = 0.9 / shrink.clamp_min(0.9)
        z, slack, dual = z + length * z_step, slack + length * slack_step, dual + length * dual_step
        is_inside = (sides * (z @ factor) - offsets > 1e-12 * (1 + offsets.abs())).all((1, 2))
        is_active &= (failure == 0) & (dual.amax((1, 2)) < 1e15)
        centre = torch.where((is_active & is_inside)[:, None], z[:, 0], centre)
        # A full step clears the residuals. The duality gap then bounds the energy above the mode's.
        gap = (slack * dual).sum((1, 2))
        is_active &= ~(is_inside & (length.flatten() == 1) & (gap <= 8 * barrier * bound_count))
        if not is_active.any():
            break
    return centre
