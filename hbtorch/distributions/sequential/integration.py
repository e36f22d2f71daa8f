"""The probability and the moments of a region, by quasi-Monte Carlo importance sampling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hbtorch.distributions.ep import Sites, run_ep
from hbtorch.distributions.linear_algebra import DenseCovariance
from hbtorch.distributions.sequential.integrand import INITIAL_POINTS, REPLICATE_COUNT, Integrand
from hbtorch.distributions.sequential.problem import MIN_PIVOT, Basis, Problem, create_likelihood
from hbtorch.distributions.sequential.tilting import solve_minimax_tilt

MAX_VALUES = 2**29  # Points times coordinates, for one batch entry.
MIN_VALUES = 2**16  # For the whole batch. Fewer would save little beside the fixed costs.
MIN_EFFECTIVE_POINTS = 200  # With fewer, the standard error itself is unreliable.
MIN_LEVEL_TO_GIVE_UP = 5
# If the first proposal's initial error is this many tolerances, comparing others repays its cost.
MAX_INITIAL_ERROR = 8
MAX_SITE_PRECISION = 1e8  # Beyond this, rounding in the sites' terms would show in the weights.
# EP's full precisions make the proposal's tails too light, and so the weights' tails too heavy.
SITE_DAMPING = 0.5
EP_TOLERANCE, MAX_EP_ITERATIONS = 0.1, 60


class IntegrationError(ValueError):
    """An estimate cannot reach its tolerance. ``entry`` is its index in the batch."""

    def __init__(self, message: str, entry: int = 0) -> None:
        super().__init__(message)
        self.entry = entry


def estimate_log_probability(
    problem: Problem, rank: int, tolerance: float
) -> tuple[Tensor, Tensor]:
    """Estimate the log probability of the bounds.

    Args:
        problem: Of ``b`` entries.
        rank: An upper bound on the rank of its correlation matrices.
        tolerance: The largest standard error.

    Returns:
        The ``b`` estimates, differentiable once in ``problem``, and their standard errors.

    Raises:
        IntegrationError: The tolerance would take more than ``MAX_VALUES``.
    """
    _, integrand, accumulator = _choose_proposal(problem, rank, tolerance)
    with torch.no_grad():
        accumulator.refine(tolerance)
    estimate, levels = accumulator.compute_log_mean(), accumulator.levels
    return _LogMeanWeight.apply(estimate, levels, *integrand), accumulator.compute_error()


@torch.no_grad()
def estimate_moments(
    problem: Problem, rank: int, covariance: Tensor, tolerance: float
) -> tuple[Tensor, Tensor]:
    """Estimate the moments of ``n`` unit-variance variables, jointly Gaussian with the rows.

    Args:
        problem: Of ``b`` entries and ``k`` rows.
        rank: An upper bound on the rank of its correlation matrices.
        covariance: ``b x k x n``, between the rows and the variables.
        tolerance: The largest standard error of a mean, in standard deviations.

    Returns:
        The ``b x n`` means and variances.

    Raises:
        IntegrationError: The tolerance would take more than ``MAX_VALUES``.
    """
    basis, integrand, _ = _choose_proposal(problem, rank, tolerance)
    proposal, root = integrand.proposal, problem.factorize(basis)
    loadings = torch.linalg.solve_triangular(root, basis.gather_rows(covariance), upper=False)
    gain = loadings.mT @ proposal.whitening
    # Moments about the proposal's median do not cancel in a narrow or distant region.
    centre = proposal.draw(torch.full_like(proposal.offset[..., None], 0.5))[0]
    accumulator = _Accumulator(
        integrand, lambda chunk, values: gain[chunk] @ (values - centre[chunk]), gain.shape[1]
    )
    accumulator.refine(tolerance)
    mean, variance = accumulator.compute_moments()
    residual = 1 - loadings.square().sum(1)  # The variance that the rows do not explain.
    return mean + (gain @ centre)[..., 0], variance + residual.where(residual > MIN_PIVOT, 0)


class _Accumulator:
    """Each replicate's sums of the weights, and of any weighted variables, level after level.

    ``transform(entries, values)`` maps draws to ``variable_count`` variables.
    """

    def __init__(
        self,
        integrand: Integrand,
        transform: Callable[[Tensor, Tensor], Tensor] | None = None,
        variable_count: int = 0,
    ) -> None:
        self._integrand, self._transform = integrand, transform
        constant = integrand.proposal.constant
        self.levels = torch.zeros_like(constant, dtype=torch.long)
        self._log_scale = torch.full_like(constant, -1e300)  # The sums are relative to this.
        self._square_sum = torch.zeros_like(constant)
        self._sums = constant.new_zeros(len(constant), 1 + 2 * variable_count, REPLICATE_COUNT)
        self._initial_values = REPLICATE_COUNT * INITIAL_POINTS * integrand.values_per_point
        level = max(int(math.log2(MIN_VALUES / self._initial_values / len(constant))), 0)
        self._add_level(torch.arange(len(constant), device=constant.device), level, is_first=True)

    def refine(self, tolerance: float) -> None:
        """Double the points of each entry until its error is within ``tolerance``."""
        max_level = int(math.log2(MAX_VALUES / self._initial_values))
        for level in itertools.count(int(self.levels[0])):
            error = self.compute_error()
            effective_points = self._sums[:, 0].sum(1).square() / self._square_sum
            is_pending = ~((error <= tolerance) & (effective_points >= MIN_EFFECTIVE_POINTS))
            if not is_pending.any():
                return
            # Optimistic: each level multiplies the error by 0.6, where plain Monte Carlo has 0.71.
            is_reachable = (error * 0.6 ** (max_level - level) <= tolerance) & (level < max_level)
            is_hopeless = is_pending & ~is_reachable
            if level >= min(MIN_LEVEL_TO_GIVE_UP, max_level) and is_hopeless.any():
                entry = int(is_hopeless.nonzero()[0])
                raise IntegrationError(_describe_failure(error[entry], level, tolerance), entry)
            self._add_level(is_pending.nonzero()[:, 0], level + 1)

    def compute_log_mean(self) -> Tensor:
        return self._sums[:, 0].sum(1).log() + self._log_scale - _count_points(self.levels).log()

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        totals = self._sums.sum(2)
        mean, mean_square = (totals[:, 1:] / totals[:, :1]).tensor_split(2, 1)
        return mean, mean_square - mean.square()

    def compute_error(self) -> Tensor:
        """``b``: the standard error of the log mean weight, or the largest of the moments'."""
        sums = self._sums / self._sums[:, :1].mean(2, keepdim=True)
        if self._transform is None:
            return sums[:, 0].std(1) / REPLICATE_COUNT**0.5
        mean, variance = (moment[..., None] for moment in self.compute_moments())
        weight, (first, second) = sums[:, :1], sums[:, 1:].tensor_split(2, 1)
        # Each replicate's first-order effect on the means and on the standard deviations.
        mean_effect = first - mean * weight
        variance_effect = second - (variance + mean.square()) * weight - 2 * mean * mean_effect
        variance = variance.clamp_min(1e-300)
        effects = torch.cat([mean_effect * variance.rsqrt(), variance_effect / (2 * variance)], 1)
        return effects.std(2).amax(1) / REPLICATE_COUNT**0.5

    @torch.no_grad()
    def _add_level(self, entries: Tensor, level: int, is_first: bool = False) -> None:
        self.levels[entries] = level
        for chunk, integrand, uniforms in self._integrand.iterate_chunks(entries, level, is_first):
            values, log_weights = integrand.evaluate(uniforms, is_smooth=self._transform is None)
            log_scale = self._log_scale[chunk].maximum(log_weights.amax(1))
            decay = (self._log_scale[chunk] - log_scale).exp()
            weights = terms = (log_weights - log_scale[:, None]).exp()[:, None]
            if self._transform is not None:
                variables = self._transform(chunk, values)
                terms = torch.cat([weights, weights * variables, weights * variables.square()], 1)
            sums = terms.unflatten(2, (REPLICATE_COUNT, -1)).sum(3)
            self._sums[chunk] = decay[:, None, None] * self._sums[chunk] + sums
            square_sum = weights.square().sum((1, 2))
            self._square_sum[chunk] = decay**2 * self._square_sum[chunk] + square_sum
            self._log_scale[chunk] = log_scale


def _count_points(levels: Tensor) -> Tensor:
    return REPLICATE_COUNT * INITIAL_POINTS * levels.double().exp2()


def _describe_failure(error: Tensor, level: int, tolerance: float) -> str:
    prefix = f"The region cannot be integrated to a standard error of {tolerance:.2g}: "
    points = f"{REPLICATE_COUNT * INITIAL_POINTS << level:,} points"
    if error.isnan():
        return prefix + f"none of {points} fell inside it. It may be empty or flat"
    return prefix + f"{points} give {float(error):.2g}. Raise tolerance"


def _choose_proposal(
    problem: Problem, rank: int, tolerance: float
) -> tuple[Basis, Integrand, _Accumulator]:
    """Try EP's sites in the given order of rows, then other proposals where the error is large.

    The first choice is continuous in the parameters, and the others depend on pivoting.
    """
    size = min(problem.lower.shape[1], rank)
    precision, natural_mean, mean = _run_ep(problem)

    def damp_sites(factor: float) -> Sites:
        """Sites of a lower precision, which keep the approximation's mean."""
        damped = (factor * precision).minimum(MAX_SITE_PRECISION / (1 + mean.square()))
        return Sites(damped, natural_mean - (precision - damped) * mean)

    basis = Basis(*(part[:, :size].clone() for part in problem.get_natural_basis()))
    sites, error = damp_sites(SITE_DAMPING), torch.full_like(mean[:, 0], torch.inf)
    if size == problem.lower.shape[1]:
        integrand = Integrand.create(problem, basis, sites)
        accumulator = _Accumulator(integrand)
        error = accumulator.compute_error().nan_to_num(torch.inf, torch.inf)
        if (error <= MAX_INITIAL_ERROR * tolerance).all():
            return basis, integrand, accumulator

    entries = (error > MAX_INITIAL_ERROR * tolerance).nonzero()[:, 0]
    subproblem = Problem(*(part.detach()[entries] for part in problem))
    error = error[entries]
    pivoted = subproblem.choose_basis(size)
    candidates = [
        solve_minimax_tilt(subproblem, pivoted, subproblem.factorize(pivoted))[0],
        *(Sites(*(part[entries] for part in damp_sites(SITE_DAMPING / n))) for n in (2, 1)),
    ]
    for candidate in candidates:
        new_error = _Accumulator(Integrand.create(subproblem, pivoted, candidate)).compute_error()
        is_better = (new_error < error) | error.isinf()
        error = new_error.nan_to_num(torch.inf).minimum(error)
        for chosen, alternative in zip((*basis, *sites), (*pivoted, *candidate), strict=True):
            chosen[entries[is_better]] = alternative[is_better]
    integrand = Integrand.create(problem, basis, sites)
    return basis, integrand, _Accumulator(integrand)


@torch.no_grad()
def _run_ep(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """The ``b x k`` sites and means. They only guide the proposal, so EP need not converge."""
    is_bounded = problem.is_bounded
    matrix = problem.correlation + (~is_bounded).diag_embed()  # Such rows may have no variance.
    # EP's step sizes jump where a mean's error changes sign. This shift moves those jumps away from
    # symmetric problems, at which gradients are often taken.
    shift = (
        matrix @ torch.arange(1, matrix.shape[1] + 1).to(matrix).sin() * (0.01 / matrix.shape[1])
    )
    result = run_ep(
        shift,
        DenseCovariance(matrix),
        create_likelihood(problem.lower, problem.upper),
        tolerance=EP_TOLERANCE,
        max_iterations=MAX_EP_ITERATIONS,
    )
    precision, natural_mean = (part.where(is_bounded, 0) for part in result.sites)
    return precision, natural_mean + precision * shift, result.tilted_mean + shift


class _LogMeanWeight(torch.autograd.Function):
    """Attaches its gradient to an estimate. The backward pass evaluates the points again."""

    @staticmethod
    def forward(context: Any, estimate: Tensor, levels: Tensor, *integrand: Tensor) -> Tensor:
        context.save_for_backward(estimate, levels, *integrand)
        return estimate.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_estimate: Tensor) -> tuple[Tensor | None, ...]:
        estimate, levels, *tensors = context.saved_tensors
        log_total = estimate + _count_points(levels).log()
        grads = {
            i: torch.zeros_like(t) for i, t in enumerate(tensors) if context.needs_input_grad[i + 2]
        }
        first_level = int(levels.min())
        for level in range(first_level, int(levels.max()) + 1):
            entries = (levels >= level).nonzero()[:, 0]
            chunks = Integrand(tensors).iterate_chunks(entries, level, level == first_level)
            for chunk, part, uniforms in chunks:
                leaves = Integrand(
                    t.detach().requires_grad_(i in grads) for i, t in enumerate(part)
                )
                with torch.enable_grad():
                    log_weights = leaves.evaluate(uniforms)[1]
                shares = (log_weights - log_total[chunk, None]).exp() * grad_estimate[chunk, None]
                inputs = [leaves[i] for i in grads]
                parts = torch.autograd.grad(log_weights, inputs, shares, materialize_grads=True)
                for total, grad in zip(grads.values(), parts, strict=True):
                    total.index_add_(0, chunk, grad)
        return None, None, *(grads.get(i) for i in range(len(tensors)))
