"""Predicts whether minimax tilting or HMC samples a batch entry sooner.

Costs are nanoseconds on one CPU core. Only their ratios matter, and only roughly: a wrong
prediction loses time, never accuracy. The choice uses no clock, so a seed fixes the draws.
"""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from hbtorch.distributions.mcmc.chains import WARMUP_STEPS, Chains, get_initial_budget
from hbtorch.distributions.sequential.tilting import PILOT_PROPOSALS

AUTOCORRELATION_TIME = 2  # Steps of HMC for each effective draw.
GPU_SPEEDUP, GPU_CHAIN_SPEEDUP = 200, 0.3  # Over one core: at full load, and for a single chain.
# The share of HMC's cost that solving for the tilt may take. It is lost if HMC wins after all.
MIN_SETUP_SHARE, SETUP_SHARE_PER_SPEEDUP, MAX_SETUP_SHARE = 0.05, 0.01, 0.7


@dataclass(frozen=True)
class CostModel:
    """The costs of ``sample_count`` draws for each entry of ``pilot.target``."""

    pilot: Chains
    sample_count: int
    chain_count: int

    def is_tilting_worth_trying(self) -> bool:
        """Return whether the likely saving repays solving for the tilt."""
        target = self.pilot.target
        (batch_size, row_count), rank = target.lower.shape, target.factor.shape[1]
        size = min(row_count, rank)
        moments_cost = 600 if target.has_upper_bounds else 100
        entry_cost = size * (row_count + 60) * moments_cost / 2 + size**3
        entry_cost += PILOT_PROPOSALS * self._predict_proposal_cost()
        setup_cost = 4e6 + 3e5 * size + batch_size * entry_cost / self._get_speedup()
        hmc_cost = self._predict_hmc_cost()
        if MAX_SETUP_SHARE * float(hmc_cost.sum()) < setup_cost:
            return False
        best_speedup = AUTOCORRELATION_TIME * hmc_cost / self._predict_tilting_cost()
        # The tilt ignores rows beyond the rank, and they tend to reject most proposals.
        max_share = MAX_SETUP_SHARE if row_count <= rank else MIN_SETUP_SHARE
        share = (best_speedup * SETUP_SHARE_PER_SPEEDUP).clamp(MIN_SETUP_SHARE, max_share)
        return bool((hmc_cost * share * (best_speedup > 1)).sum() > setup_cost)

    def prefers_tilting(self, acceptance: Tensor) -> Tensor:
        """Return ``b`` choices, given tilting's ``b`` acceptance rates."""
        hmc_cost = AUTOCORRELATION_TIME * self._predict_hmc_cost()
        return self._predict_tilting_cost() < acceptance * hmc_cost

    def _get_speedup(self) -> float:
        return GPU_SPEEDUP if self.pilot.target.lower.is_cuda else 1

    def _predict_proposal_cost(self) -> float:
        target = self.pilot.target
        row_count, (rank, state_size) = target.lower.shape[1], target.factor.shape[1:]
        size = min(row_count, rank)
        cost = size * (35 + 0.03 * size) + 5 * state_size
        return cost + (state_size > size) * (0.05 * rank * state_size + 20 * (rank - size))

    def _predict_tilting_cost(self) -> float:
        """For one entry, if every proposal were accepted."""
        return self.sample_count * self._predict_proposal_cost() / self._get_speedup()

    def _predict_hmc_cost(self) -> Tensor:
        target = self.pilot.target
        (batch_size, row_count), (rank, state_size) = target.lower.shape, target.factor.shape[1:]
        # Beyond the pilot's budget, Gibbs sweeps or shorter paths usually limit the cost.
        pilot, budget = self.pilot, get_initial_budget(target)
        reflections = pilot.mean_reflections.masked_fill(pilot.is_failed, 2 * budget)
        reflection_cost = 40 + row_count * (1 + target.has_upper_bounds) + 0.3 * state_size
        velocity_cost = rank * (10 + 0.1 * state_size)
        speedup = 1.0
        if target.lower.is_cuda:
            speedup = min(GPU_CHAIN_SPEEDUP * batch_size * self.chain_count, GPU_SPEEDUP)
        steps = (self.sample_count + WARMUP_STEPS * self.chain_count) / speedup
        return reflections * (steps * reflection_cost) + steps * velocity_cost
