"""Exact independent draws by minimax exponential tilting (Botev, arXiv 1603.04166).

With sites of zero precision and natural means ψ, the log weight is a constant plus the sum over j
of ``log P(bounds_j | t_j) - ψ_j t_j``. Each term is concave in its conditional mean ``t_j``. So for
any means t*, the slopes ψ of ``log P`` at t* make t* the maximiser, and rejection against that
maximum is exact. Newton's method only lowers the maximum, which raises the acceptance rate.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hbtorch.distributions.ep import Sites
from hbtorch.distributions.linear_algebra import add_diagonal
from hbtorch.distributions.mcmc.target import Target
from hbtorch.distributions.sequential.problem import Basis, Problem, create_likelihood
from hbtorch.distributions.sequential.proposal import Proposal, create_proposal

MAX_NEWTON_STEPS = 25
STEP_LENGTHS = (1, 1 / 2, 1 / 4, 1 / 16, 1 / 128)
NEWTON_TOLERANCE = 1e-3  # Nats of acceptance rate.
PILOT_PROPOSALS = 128
MAX_COMPACTED_FRACTION = 0.7  # Below this acceptance, it pays to drop the rejected ones first.
VALUES_PER_CHUNK = {"cpu": 2**18, "cuda": 2**26}


def solve_minimax_tilt(problem: Problem, basis: Basis, root: Tensor) -> tuple[Sites, Tensor]:
    """Minimise the largest weight.

    Args:
        problem: Of ``k`` rows.
        basis: Of ``r`` rows.
        root: ``problem.factorize(basis)``.

    Returns:
        The ``b x k`` sites, and the ``b`` upper bounds of their log weights.
    """
    std = root.diagonal(dim1=1, dim2=2)
    root = root / std[..., None]
    covariance, one = root @ root.mT, std.new_ones(())
    bounds = basis.gather(problem.lower, -torch.inf), basis.gather(problem.upper, torch.inf)
    likelihood = create_likelihood(*(bound / std for bound in bounds))

    def evaluate(means: Tensor) -> tuple[Tensor, ...]:
        """The bound and the state, for ``c x b x r`` candidates."""
        log_mass, slopes, variance = likelihood.compute_moments(means, one)
        whitened = (slopes.transpose(0, 1) @ root).transpose(0, 1)
        terms = log_mass - slopes * (means + slopes / 2) + whitened.square() / 2
        return terms.sum(2, keepdim=True).nan_to_num(torch.inf), means, slopes, variance

    lengths = std.new_tensor([*STEP_LENGTHS, 0]).view(-1, 1, 1)
    bound, means, slopes, variance = (part[0] for part in evaluate(0 * std[None]))
    for _ in range(MAX_NEWTON_STEPS):
        residual = (covariance @ slopes[..., None])[..., 0] - means - slopes
        jacobian = add_diagonal(covariance * (1 - variance[:, None]), variance)
        step = torch.linalg.solve_ex(jacobian, residual).result.nan_to_num(0, 0, 0)
        candidates = evaluate(means + lengths * step)
        # The penalty prefers the longer step where the bound is flat.
        best = (candidates[0] - 1e-9 * lengths).argmin(0, keepdim=True)
        previous_bound, previous_means = bound, means
        bound, means, slopes, variance = (part.take_along_dim(best, 0)[0] for part in candidates)
        movement = (variance * (means - previous_means).square()).sum(1, keepdim=True)
        if not (previous_bound - bound + movement > NEWTON_TOLERANCE).any():
            break
    natural_mean = basis.scatter(slopes / std, problem.lower.shape[1])
    return Sites(torch.zeros_like(natural_mean), natural_mean), bound[:, 0]


class _StateMap:
    """Draws a target's outputs, or with ``is_whole`` its whole state, given a proposal's values."""

    def __init__(
        self, target: Target, basis: Basis, root: Tensor, proposal: Proposal, is_whole: bool
    ) -> None:
        factor = target.factor.expand(len(root), -1, -1)
        free_count = factor.shape[1] - int(basis.is_used.sum(1).min())
        self._order = self._free_factor = None
        if not free_count and root.shape[1] == factor.shape[2]:  # The basis permutes the state.
            self._order = basis.indices.argsort(1)
            scale = (root * proposal.whitening).diagonal(dim1=1, dim2=2)
            self._gain = scale.gather(1, self._order)[..., None]
            return
        axes = torch.linalg.solve_triangular(root, basis.gather_rows(factor.mT), upper=False)
        factor = factor if is_whole else factor[..., target.first_output :]
        self._gain = proposal.whitening.mT @ (axes @ factor)
        if free_count:
            projection = add_diagonal(-axes.mT @ axes, 1).nan_to_num(0)
            values, vectors = (part[..., -free_count:] for part in torch.linalg.eigh(projection))
            self._free_factor = (vectors * (values[:, None] > 0.5)).mT @ factor

    def draw(self, entries: Tensor, values: Tensor, generator: torch.Generator) -> Tensor:
        """Map the ``len(entries) x r x s`` values to ``len(entries) x s x n``."""
        if self._order is not None:
            offsets = values.shape[1] * torch.arange(len(entries), device=entries.device)
            rows = (self._order[entries] + offsets[:, None]).flatten()
            return (
                values.flatten(0, 1)
                .index_select(0, rows)
                .view_as(values)
                .mul_(self._gain[entries])
                .mT
            )
        draws = values.mT @ self._gain[entries]
        if self._free_factor is not None:
            noise = draws.new_empty(*draws.shape[:2], self._free_factor.shape[1])
            draws.baddbmm_(noise.normal_(generator=generator), self._free_factor[entries])
        return draws


class TiltedSampler:
    """Rejection sampling of a ``Target`` with hard bounds and unit variances.

    Args:
        target: In float64, without ``differences``.
        seed: Fixes every draw.

    Attributes:
        acceptance: ``b``, the estimated fraction of proposals that are accepted.
    """

    def __init__(self, target: Target, seed: int) -> None:
        batch_size, row_count = target.lower.shape
        correlation = target.rows[..., :row_count].expand(batch_size, -1, -1)
        self._problem = problem = Problem(correlation, target.lower, target.upper)
        factor = target.factor
        self._generator = torch.Generator(factor.device).manual_seed(seed)
        self._cpu_generator = np.random.Generator(np.random.SFC64(seed))  # Faster than torch's.
        basis = problem.choose_basis(min(row_count, factor.shape[1]))
        root = problem.factorize(basis)
        sites, bound = solve_minimax_tilt(problem, basis, root)
        proposal = create_proposal(problem, basis, root, sites)
        self._proposal = proposal._replace(constant=proposal.constant - bound)

        self._is_dependent = problem.find_dependent_rows(basis)
        self._checks_rows = bool(self._is_dependent.any())
        self._output_size = factor.shape[2] - target.first_output
        self._state_map = _StateMap(target, basis, root, proposal, self._checks_rows)
        entries = torch.arange(batch_size, device=factor.device)
        values, probabilities = self._propose(entries, PILOT_PROPOSALS)
        self.acceptance = (probabilities * self._complete_draws(entries, values)[1]).mean(1)

    def fill(self, out: Tensor, entries: Tensor, on_progress: Callable[[float], None]) -> None:
        """Write draws to ``out[:, entries]``, of a contiguous ``s x b x (n - first_output)``.

        ``on_progress`` receives the completed fraction after each chunk.
        """
        counts = torch.zeros_like(self.acceptance, dtype=torch.long)
        total = len(out) * len(entries)
        width = max(out.shape[2], self._problem.lower.shape[1])
        chunk_size = VALUES_PER_CHUNK[out.device.type] // width
        while len(entries):
            expected = ((len(out) - counts[entries]) / self.acceptance[entries]).median()
            count = int(min(1.05 * float(expected) + 16, chunk_size))
            for chunk in entries.split(chunk_size // count):
                draws, is_accepted = self._draw_accepted(chunk, count)
                slots = is_accepted.cumsum(1) + (counts[chunk, None] - 1)
                index, proposal = (is_accepted & (slots < len(out))).nonzero(as_tuple=True)
                rows = slots[index, proposal] * out.shape[1] + chunk[index]
                out.flatten(0, 1).index_copy_(0, rows, draws[index, proposal])
                counts[chunk] = (counts[chunk] + is_accepted.sum(1)).clamp_max(len(out))
                on_progress(int(counts.sum()) / total)
            entries = entries[counts[entries] < len(out)]

    def _draw_uniforms(self, *shape: int) -> Tensor:
        if self._problem.lower.is_cpu:
            return torch.from_numpy(self._cpu_generator.random(shape)).clamp_min_(2.0**-53)
        return self._problem.lower.new_empty(shape).uniform_(2.0**-53, 1, generator=self._generator)

    def _propose(self, entries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """``len(entries) x r x count`` values, and their probabilities of acceptance."""
        proposal = Proposal(*(tensor[entries] for tensor in self._proposal))
        values, log_ratios = proposal.draw(self._draw_uniforms(*proposal.offset.shape, count))
        return values, log_ratios.exp().nan_to_num(0, 0)

    def _draw_accepted(self, entries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """``len(entries) x s x outputs`` of ``count`` proposals, and which of them are accepted."""
        values, probabilities = self._propose(entries, count)
        is_accepted = self._draw_uniforms(*probabilities.shape) < probabilities
        if (kept := int(is_accepted.sum(1).max())) < MAX_COMPACTED_FRACTION * count:
            order = (~is_accepted).argsort(dim=1, stable=True)[:, : max(kept, 1)]
            values = values.gather(2, order[:, None].expand(-1, values.shape[1], -1))
            is_accepted = is_accepted.gather(1, order)
        draws, is_inside = self._complete_draws(entries, values)
        return draws, is_accepted & is_inside

    def _complete_draws(self, entries: Tensor, values: Tensor) -> tuple[Tensor, Tensor | bool]:
        """The outputs for a proposal's values, and which satisfy the rows beyond the basis."""
        draws = self._state_map.draw(entries, values, self._generator)
        if not self._checks_rows:
            return draws[..., -self._output_size :], True
        lower, upper = self._problem.lower[entries, None], self._problem.upper[entries, None]
        rows = draws[..., : lower.shape[2]]
        is_outside = ((rows < lower) | (rows > upper)) & self._is_dependent[entries, None]
        return draws[..., -self._output_size :], ~is_outside.any(2)
