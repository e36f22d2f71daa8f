"""Keeps EP's sites and the hyperparameters near their optimum while answers arrive.

A full fit for each duel would cost ten times as much, and choose no better duels.
"""

from __future__ import annotations

from torch import Tensor

from hbtorch.distributions.ep import Sites
from hbtorch.gp.covariance import get_equivalent_size
from hbtorch.gp.evidence import Approximation, Evidence
from hbtorch.gp.fit import fit_hyperparameters

EP_TOLERANCE = 0.05
TRACKING_ITERATIONS, COLD_ITERATIONS = 2, 8  # Of EP, from the previous sites and from none.
MAX_FIT_ITERATIONS, FIT_TOLERANCE = 15, 0.02
FIT_BUDGET = 8e8  # A fit's iterations times the cube of its size. It takes about a second.


def is_step_due(previous_count: int, count: int) -> bool:
    """Whether the hyperparameters take a step as the answers go from one count to the other."""
    interval = min(1 + count // 8, 3)
    return count // interval > previous_count // interval


def is_fit_due(previous_count: int, count: int) -> bool:
    """Whether so many answers are new that one step would not catch up with them."""
    return count - previous_count > max(4, count // 4)


def get_fit_iterations(evidence: Evidence) -> int:
    """As many as take about a second for one study."""
    size = get_equivalent_size(evidence.observations)
    return min(int(FIT_BUDGET / max(size, 1) ** 3), MAX_FIT_ITERATIONS)


def track(
    evidence: Evidence, vector: Tensor, sites: Sites | None, iterations: int = TRACKING_ITERATIONS
) -> Approximation:
    """A bounded number of EP iterations. A study whose numbers fail starts again, alone."""
    approximation = evidence.approximate(
        vector,
        sites,
        tolerance=EP_TOLERANCE,
        max_iterations=iterations,
        stops_early=iterations > TRACKING_ITERATIONS,
    )
    is_valid = approximation.ep.alpha.sum(1, keepdim=True).isfinite()
    if is_valid.all():
        return approximation
    sites = Sites(*(part.where(is_valid, 0.0) for part in approximation.ep.sites))
    vector = vector.where(is_valid, evidence.hyperprior.mean)
    return evidence.approximate(vector, sites, tolerance=EP_TOLERANCE)


def refit(evidence: Evidence, vector: Tensor, sites: Sites | None) -> Approximation:
    """Fit the hyperparameters as far as ``get_fit_iterations`` allows, and converge EP."""
    if (iterations := get_fit_iterations(evidence)) and evidence.observations.row_count:
        vector, sites, *_ = fit_hyperparameters(
            evidence,
            vector,
            sites,
            max_iterations=iterations,
            tolerance=FIT_TOLERANCE,
            ep_tolerance=EP_TOLERANCE,
        )
    return track(evidence, vector, sites, COLD_ITERATIONS)


def prefers_fit(evidence: Evidence) -> bool:
    """Whether single steps are unreliable: measurements and judges make the evidence stiff."""
    observations = evidence.observations
    return observations.values is not None or observations.judge_count > 1
