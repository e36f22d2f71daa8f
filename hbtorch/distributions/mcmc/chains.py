"""Markov chains on a ``Target``: selects the kernel, tunes and checks a pilot, then draws."""

from __future__ import annotations

import dataclasses
import operator
import random
from collections.abc import Callable

import torch
from torch import Tensor

from hbtorch.distributions import devices
from hbtorch.distributions.mcmc import numba_kernel
from hbtorch.distributions.mcmc.start import find_start
from hbtorch.distributions.mcmc.target import Moves, Run, Schedule, Target

PILOT = Schedule(skip=8, keep=0, max_rejections=2)
GIBBS_TRIAL = Schedule(skip=8, keep=128)
MAX_PILOTS = 40
# A chain that is far above equilibrium energy hits its bounds too hard. In equilibrium, a hit
# exceeds this many nats with a probability of e⁻²⁰.
MAX_IMPACT = 20
WARMUP_STEPS = 16  # Each step removes at least a third of the remaining excess energy.
MAX_SOFT_WARMUP_WORK = 2**21  # Hits times bounds, for one chain: a few milliseconds.
MAX_GIBBS_WORK = 2**24  # Directions times coordinates times sweeps, in one step.
MAX_FLOAT32_REFLECTIONS = 1000  # Rounding errors add up over a path.
PATH_LENGTH = 3.0  # Of a shortened path, in standard deviations along the target's longest axis.


class MixingError(ValueError):
    """A chain did not converge in a bounded time. ``entry`` is its index in the batch."""

    def __init__(self, message: str, entry: int = 0) -> None:
        super().__init__(message)
        self.entry = entry


def resolve_seed(seed: int | None) -> int:
    """Return ``seed`` as a non-negative int64, or draw one from torch's global generator."""
    if seed is None:
        return int(torch.randint(2**53, (), device="cpu"))
    return operator.index(seed) % 2**63


def get_initial_budget(target: Target) -> int:
    """Return the number of reflections in a path above which Gibbs sweeps are tried."""
    return 64 * target.lower.shape[1] + 256


def compute_gibbs_directions(target: Target, start: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``Moves.directions`` and ``Moves.duals``, given ``b x n`` points in the regions.

    The directions are the coordinate axes, as in the paper, unless the covariance is singular. The
    principal axes of the Dikin ellipsoid at the region's centre follow them.
    """
    factor, bound_count = target.factor, target.lower.shape[1]
    centre = find_start(target, is_triangular=False)
    centre = torch.where(centre.isnan(), start, centre)[:, :bound_count]
    inverse_slack = 1 / (centre - target.lower).abs() + 1 / (target.upper - centre).abs()
    scaled = factor[..., :bound_count] * inverse_slack.nan_to_num(posinf=1e12)[:, None]
    directions = torch.linalg.svd(scaled, full_matrices=bound_count < factor.shape[1]).U.mT @ factor
    whitening = torch.linalg.pinv(factor, rtol=1e-12)
    if factor.shape[1] == factor.shape[2]:
        axes = torch.eye(factor.shape[2]).to(factor)
        is_regular = (whitening @ factor - axes).abs().amax((1, 2), keepdim=True) < 1e-3
        directions = torch.cat([(axes * is_regular).expand_as(directions), directions], 1)
    whitened = directions @ whitening
    length = whitened.norm(dim=-1, keepdim=True)
    scale = torch.where(length > 1e-6, 1 / length, 0)
    return (directions * scale).contiguous(), (whitened * scale @ whitening.mT).contiguous()


class Chains:
    """Chains that have passed a convergence check. Their moves are then fixed, so they are exact.

    Args:
        target: In float64.
        start: ``b x n``, inside the hard bounds and preferably near the mass. For a large target,
            its side of each soft bound should be a draw from an approximation.
        num_chains: For each batch entry.
        seed: Fixes every draw.
        float32: Lets the GPU kernel work in float32 if the target is well conditioned.
        strict: If False, a batch entry that holds NaN, or that HMC cannot sample within a fixed
            budget, is flagged in ``is_failed``, and all its draws equal its ``start``.
        extra_reflections: What that budget adds to ``get_initial_budget(target)``, for one path.

    Attributes:
        is_failed: ``b``, all False if ``strict``.
        mean_reflections: ``b``, the hits in one step of the pilot chain.

    Raises:
        MixingError: ``strict`` is set, and a batch entry did not converge.
    """

    def __init__(
        self,
        target: Target,
        start: Tensor,
        num_chains: int,
        seed: int,
        float32: bool = False,
        *,
        strict: bool = True,
        extra_reflections: int = 2**15,
    ) -> None:
        self.target, self._num_chains = target, num_chains
        self._advance = numba_kernel.advance_chains
        if uses_triton := devices.uses_triton(start.device):
            from hbtorch.distributions.mcmc import triton_kernel

            self._advance = triton_kernel.advance_chains
        self._seeds = random.Random(seed)
        self._state = start[:, None].clone(memory_format=torch.contiguous_format)
        self._tune(start, strict, extra_reflections)
        self._skip = self._count_warmup_steps()
        if float32 and uses_triton and self._is_well_conditioned():
            self._state = self._state.float()
            rounded = {name: getattr(target, name).float() for name in ("lower", "upper", "rows")}
            self.target = dataclasses.replace(target, **rounded)

    @property
    def max_mean_reflections(self) -> float:
        """The largest of ``mean_reflections``."""
        return float(self.mean_reflections.max())

    def draw(
        self, keep: int, thin: int = 1, on_progress: Callable[[float], None] | None = None
    ) -> Tensor:
        """Continue the chains.

        Args:
            keep: The number of draws from each chain.
            thin: The number of steps between them.
            on_progress: Receives the completed fraction of a long call from time to time.

        Returns:
            ``num_chains x keep x b x (n - first_output)``.
        """
        skip, self._skip = self._skip, 0
        if self._state.shape[1] != self._num_chains:
            self._state = self._state.repeat(1, self._num_chains, 1)
        return self._run(self.moves, Schedule(skip, keep, thin), on_progress).draws

    def shorten_paths(self) -> None:
        """End the paths early where the target is much narrower than the Gaussian on every axis.

        A path of duration π/2 would cross such a region many times. Call this before ``draw``.
        """
        target, path_tangent = self.target, self.moves.path_tangent
        whitening = torch.linalg.pinv(target.factor[..., target.first_output :], rtol=1e-12)
        for count in (12, 128):
            draws = self._run(self.moves, Schedule(0, count)).draws[0].double()
            whitened = (draws - draws.mean(0)).transpose(0, 1) @ whitening
            # Few draws overestimate the largest standard deviation, which is the safe side.
            max_std = torch.linalg.matrix_norm(whitened, 2) / (count - 1) ** 0.5
            uses_hmc_only = self.moves.sweeps == 0
            path_tangent.copy_((PATH_LENGTH / 2 * max_std).clamp_max(1).where(uses_hmc_only, 1))
            if path_tangent.min() == 1:
                break

    def _run(
        self, moves: Moves, schedule: Schedule, on_progress: Callable[[float], None] | None = None
    ) -> Run:
        seed = self._seeds.getrandbits(62)
        return self._advance(self.target, moves, schedule, self._state, seed, on_progress)

    def _count_warmup_steps(self) -> int:
        """Only a fraction exp(-height) of the hits crosses a soft bound, so those need more."""
        if (heights := self.target.step_heights) is None:
            return WARMUP_STEPS
        needed = 1.5 * float(heights.nan_to_num(posinf=0).max().exp())
        step_work = (heights.shape[1] + 16) * (self.max_mean_reflections + 16)
        return int(max(min(needed, MAX_SOFT_WARMUP_WORK / step_work), WARMUP_STEPS))

    def _is_well_conditioned(self) -> bool:
        target = self.target
        if target.differences is not None or self.moves.directions.numel():
            return False
        is_near_mean = bool(self._state.abs().max() < 10)
        return is_near_mean and self.max_mean_reflections < MAX_FLOAT32_REFLECTIONS

    def _tune(self, start: Tensor, strict: bool, extra_reflections: int) -> None:
        """Repeat a pilot until its paths finish in equilibrium, or until Gibbs sweeps mix."""
        bound_count = self.target.lower.shape[1]
        budget = get_initial_budget(self.target)
        max_budget = min(max(2**18, 2 * bound_count**2), 2**34 // bound_count)
        extra = 0 if strict else extra_reflections
        max_budget = max_budget if strict else budget
        is_pending = self._check_finite(start)
        self.is_failed = ~is_pending
        self.moves = Moves.create_hmc(self.target, torch.zeros_like(is_pending, dtype=torch.long))
        self.mean_reflections = start.new_zeros(len(start))
        pilot_moves = self.moves  # Keeps no sweeps, because `_try_gibbs` replaces that tensor.
        for _ in range(MAX_PILOTS):
            pilot = self._run(
                pilot_moves._replace(max_reflections=is_pending * (budget + extra)), PILOT
            )
            self.mean_reflections = self.mean_reflections.maximum(
                pilot.reflections[:, 0] / PILOT.skip
            )
            self.moves.max_reflections.masked_fill_(is_pending, 8 * budget + extra)
            is_over_budget = pilot.rejections[:, 0] >= PILOT.max_rejections
            is_pending = is_over_budget | (pilot.max_impact[:, 0] > MAX_IMPACT)
            if not is_pending.any():
                break
            if not is_over_budget.any():
                continue
            if strict and not self.is_failed.any():
                is_mixed = self._try_gibbs(start, is_over_budget, budget, pilot)
                is_pending, is_over_budget = is_pending & ~is_mixed, is_over_budget & ~is_mixed
            if budget == max_budget:
                self.is_failed |= is_over_budget
                is_pending &= ~is_over_budget
            if not is_pending.any():
                break
            budget = min(8 * budget, max_budget)
        self.is_failed |= is_pending
        if not self.is_failed.any():
            return
        if strict:
            raise MixingError(
                "The chain did not converge: the region is almost flat, too far from the mean for "
                f"float64, or not finite. Neither paths of up to {max_budget:,} reflections nor "
                "Gibbs sweeps mix in it",
                int(self.is_failed.nonzero()[0]),
            )
        self.moves.max_reflections.masked_fill_(self.is_failed, 0)
        self.mean_reflections.masked_fill_(self.is_failed, 0)
        self._state[:, 0] = start.where(self.is_failed[:, None], self._state[:, 0])

    def _check_finite(self, start: Tensor) -> Tensor:
        """``b``: whether the start and covariance are finite, and the bounds are in order."""
        target = self.target
        total = start.sum(1) + target.rows.sum((1, 2)) + target.factor.sum((1, 2))
        return (total * 0 == 0) & (target.lower <= target.upper).all(1)

    def _try_gibbs(self, start: Tensor, is_candidate: Tensor, budget: int, pilot: Run) -> Tensor:
        """Give sweeps to the candidates (``b``) that mix under them, and return which do."""
        target, moves = self.target, self.moves
        sweeps = budget // (16 * target.lower.shape[1])
        if target.differences is not None or sweeps * 2 * start.shape[1] ** 2 > MAX_GIBBS_WORK:
            return torch.zeros_like(is_candidate)
        if not moves.directions.numel():
            moves = Moves(*moves[:3], *compute_gibbs_directions(target, start))
        trial = moves._replace(max_reflections=0 * moves.sweeps, sweeps=is_candidate * sweeps)
        draws = self._run(trial, GIBBS_TRIAL).draws[0]
        variance = draws.var(0)
        # The mean squared jump is 2 (1 - autocorrelation) times the variance.
        is_decorrelated = draws.diff(dim=0).square().mean(0) >= variance
        is_resolved = variance.sqrt() > 1e-13 * draws[0].abs()
        is_constant = ~target.factor[..., target.first_output :].any(1)
        is_mixed = is_candidate & (is_decorrelated & is_resolved | is_constant).all(-1)
        if is_mixed.any():
            self.moves = moves._replace(sweeps=moves.sweeps.masked_fill(is_mixed, sweeps))
            moves.max_reflections.masked_fill_(is_mixed, budget)
            finished_no_path = pilot.reflections[:, 0] == PILOT.max_rejections * (budget + 1)
            moves.max_reflections.masked_fill_(is_mixed & finished_no_path, 0)
        return is_mixed
