"""Projected gradient ascent from many starts at once, with no wait for the device."""

from collections.abc import Callable

import torch
from torch import Tensor

INITIAL_STEP = 0.1  # In widths.
GROWTH, SHRINKAGE = 8.0, 0.4  # The limits on a step size after a gain, and after a loss.


def run_gradient_ascent(
    differentiate: Callable[[Tensor], tuple[Tensor, Tensor]],
    encode: Callable[[Tensor], Tensor],
    move: Callable[[Tensor, Tensor], Tensor],
    rows: Tensor,
    widths: Tensor,
    step_count: int,
) -> tuple[Tensor, Tensor]:
    """Take Barzilai-Borwein steps. A row moves only if it gains.

    Args:
        differentiate: From ``b x q x d`` features to ``b x q x 1`` values and their gradients.
        encode: From rows to features.
        move: From rows and steps in their features to the nearest allowed rows.
        rows: ``b x q x k`` starts.
        widths: ``b x 1 x d``, the natural length of a step along each feature. 0 fixes it.
        step_count: The number of trials for each start.

    Returns:
        The final rows, and their ``b x q x 1`` values.
    """
    x, metric = encode(rows), widths.square()
    inverse_metric = metric.clamp_min(1e-30).reciprocal().mT
    values, gradients = differentiate(x)
    rates = INITIAL_STEP * (gradients.square().bmm(metric.mT) + 1e-24).rsqrt()
    for _ in range(step_count):
        trial_rows = move(rows, rates * gradients * metric)
        trial = encode(trial_rows)
        trial_values, trial_gradients = differentiate(trial)
        step, has_gained = trial - x, trial_values > values
        curvature = (step * (gradients - trial_gradients)).sum(2, keepdim=True)
        secant = (step * step).bmm(inverse_metric).clamp_min_(1e-30) / curvature.clamp_min_(1e-60)
        rates = secant.minimum(rates * torch.where(has_gained, GROWTH, SHRINKAGE))
        rows, x = trial_rows.where(has_gained, rows), trial.where(has_gained, x)
        values = trial_values.where(has_gained, values)
        gradients = trial_gradients.where(has_gained, gradients)
    return rows, values
