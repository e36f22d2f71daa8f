"""Maximises the evidence of each data set in a batch over its hyperparameters."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.distributions.ep import Sites
from hbtorch.gp.evidence import Approximation, Evidence

MEMORY_SIZE = 8  # The number of steps that L-BFGS remembers.
MAX_STEP = 1.5  # For any element, in standard deviations of its prior.
MAX_TRACKING_STEP = 0.5
LANGEVIN_STEP = 0.4  # As a fraction of a Newton step.
MIN_STEP_LENGTH = 0.02  # A search that has shortened its step this far has found no more gain.
MAX_EP_ITERATIONS = 60  # A trial that needs more is rejected, like one that gains nothing.


class FitResult(NamedTuple):
    """The outcome of ``fit_hyperparameters``.

    Attributes:
        vector: ``b x p``, the best hyperparameters found.
        sites: EP's sites there.
        is_converged: ``b``. It is False where a limit stopped the search.
        is_valid: ``b``. It is False where EP converged at no point of the search.
    """

    vector: Tensor
    sites: Sites
    is_converged: Tensor
    is_valid: Tensor


class _Trial(NamedTuple):
    vector: Tensor
    value: Tensor
    gradient: Tensor
    precision: Tensor
    natural_mean: Tensor

    def select(self, mask: Tensor, other: _Trial) -> _Trial:
        """This trial for the batch entries where the ``b x 1`` ``mask`` is set, else ``other``."""
        return _Trial(*(ours.where(mask, theirs) for ours, theirs in zip(self, other, strict=True)))


def fit_hyperparameters(
    evidence: Evidence,
    start: Tensor,
    sites: Sites | None = None,
    *,
    max_iterations: int = 100,
    tolerance: float = 2e-3,
    ep_tolerance: float = 1e-2,
    timeout: float = math.inf,
) -> FitResult:
    """Run projected L-BFGS on all data sets at once, with one evaluation in each iteration.

    A search that gains less than ten times ``tolerance`` in all returns its start, so that a
    second fit changes nothing.

    Args:
        evidence: What to maximise.
        start: ``b x p``.
        sites: A warm start for EP.
        max_iterations: The most evaluations after the first.
        tolerance: Stop when the next step should gain fewer nats.
        ep_tolerance: See ``run_ep``.
        timeout: Start no iteration after this many seconds.

    Returns:
        The best point for each data set, and whether its search converged.
    """
    deadline, hyperprior = time.monotonic() + timeout, evidence.hyperprior

    def evaluate(vector: Tensor, sites: Sites | None, **options: int) -> _Trial:
        approximation = evidence.approximate(vector, sites, tolerance=ep_tolerance, **options)
        value = evidence.compute_value(approximation)
        gradient = evidence.compute_gradient(approximation)
        is_valid = approximation.ep.is_converged & (value + gradient.sum(1)).isfinite()
        value = value.where(is_valid, -math.inf).unsqueeze(1)
        parts = (
            part.where(is_valid.unsqueeze(1), 0.0) for part in (gradient, *approximation.ep.sites)
        )
        return _Trial(vector, value, *parts)

    first = best = evaluate(hyperprior.clamp(start), sites)
    if not best.value.isfinite().all():  # The prior's mean is the most benign setting.
        fallback = evaluate(hyperprior.clamp(hyperprior.mean.expand_as(start)), None)
        best = best.select(best.value.isfinite(), fallback)
    memory: list[tuple[Tensor, Tensor, Tensor]] = []
    length, is_active = torch.ones_like(best.value), best.value.isfinite()
    for iteration in range(max_iterations + 1):
        direction = _find_direction(evidence, best.vector, best.gradient, memory)
        expected_gain = (direction * best.gradient).sum(1, keepdim=True) / 2
        is_active &= (expected_gain > tolerance) & (length > MIN_STEP_LENGTH)
        if iteration == max_iterations or not is_active.any() or time.monotonic() > deadline:
            break
        largest = (direction / hyperprior.scale).abs().amax(1, keepdim=True)
        step = direction * (length * is_active * (MAX_STEP / largest).clamp_max(1))
        warm_start = Sites(best.precision, best.natural_mean)
        vector = hyperprior.clamp(best.vector + step)
        trial = evaluate(vector, warm_start, max_iterations=MAX_EP_ITERATIONS)

        # A rejected step still tells the curvature.
        step, change = trial.vector - best.vector, best.gradient - trial.gradient
        curvature = (step * change).sum(1, keepdim=True)
        is_informative = (curvature > 1e-12) & trial.value.isfinite()
        memory = [
            *memory[1 - MEMORY_SIZE :],
            (step, change, curvature.reciprocal().where(is_informative, 0.0)),
        ]
        has_gained = is_active & (trial.value > best.value)
        best = trial.select(has_gained, best)
        length = (length * 0.3).masked_fill(has_gained, 1.0)
    best = best.select(best.value > first.value + 10 * tolerance, first)
    is_valid = best.value.isfinite().squeeze(1)
    sites = Sites(best.precision, best.natural_mean)
    return FitResult(best.vector, sites, is_valid & ~is_active.squeeze(1), is_valid)


def step_hyperparameters(evidence: Evidence, approximation: Approximation) -> Tensor:
    """One short Newton step toward the maximum, which tracks it while answers arrive.

    Returns:
        The next ``b x p`` vector. The host does not wait for the device.
    """
    step = _find_newton_step(evidence, approximation, MAX_TRACKING_STEP)
    return evidence.hyperprior.clamp(approximation.vector + step)


def diffuse_hyperparameters(
    evidence: Evidence, approximation: Approximation, generator: torch.Generator
) -> Tensor:
    """One preconditioned Langevin step. Repeated steps draw from the hyperparameters' posterior.

    Returns:
        The next ``b x p`` vector.
    """
    hyperprior, vector = evidence.hyperprior, approximation.vector
    drift = _find_newton_step(evidence, approximation, MAX_STEP)
    noise = hyperprior.draw_steps(len(vector), evidence.observations.count_rows(), generator)
    # These weights leave a Gaussian posterior invariant if the preconditioner is its covariance.
    noise_weight = math.sqrt(1 - (1 - LANGEVIN_STEP) ** 2)
    return hyperprior.clamp(vector + LANGEVIN_STEP * drift + noise_weight * noise)


def _find_newton_step(evidence: Evidence, approximation: Approximation, max_step: float) -> Tensor:
    gradient = evidence.compute_gradient(approximation).nan_to_num(0, 0, 0)
    limit = max_step * evidence.hyperprior.scale
    return _find_direction(evidence, approximation.vector, gradient, []).clamp(-limit, limit)


def _find_direction(
    evidence: Evidence,
    vector: Tensor,
    gradient: Tensor,
    memory: list[tuple[Tensor, Tensor, Tensor]],
) -> Tensor:
    """The two-loop recursion on the elements that no bound holds back."""
    hyperprior = evidence.hyperprior
    is_free = torch.where(gradient > 0, vector < hyperprior.upper, vector > hyperprior.lower)
    direction, coefficients = gradient * is_free, []
    for step, change, weight in reversed(memory):
        coefficients.append(weight * (step * direction).sum(1, keepdim=True))
        direction = direction - coefficients[-1] * change * is_free
    direction = hyperprior.precondition(direction, evidence.observations.count_rows()) * is_free
    for step, change, weight in memory:
        correction = coefficients.pop() - weight * (change * direction).sum(1, keepdim=True)
        direction = direction + correction * step * is_free
    return direction
