"""The entry point for draws from a truncated multivariate normal."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from hbtorch.distributions.arguments import Arguments
from hbtorch.distributions.cost_model import CostModel
from hbtorch.distributions.mcmc import Chains, MixingError, Target, resolve_seed
from hbtorch.distributions.mcmc.chains import WARMUP_STEPS
from hbtorch.distributions.mcmc.start import find_start
from hbtorch.distributions.sequential.tilting import TiltedSampler
from hbtorch.distributions.standardization import standardize

Method = Literal["auto", "hmc", "tilting"]

MAX_VALUES = 2**32
MIN_ACCEPTANCE = 1e-5
# Measuring a target's width takes a dozen steps or more, and pays only if paths cross it often.
MIN_STEPS_TO_SHORTEN, MIN_REFLECTIONS_TO_SHORTEN = 256, 16


@torch.no_grad()
def sample_truncated_mvn(
    mean: Tensor,
    covariance: Tensor,
    lower: Tensor | float | None = None,
    upper: Tensor | float | None = None,
    *,
    A: Tensor | None = None,
    num_samples: int = 1,
    num_chains: int | None = None,
    seed: int | None = None,
    method: Method = "auto",
    progress: bool = False,
) -> Tensor:
    """Draw from ``N(mean, covariance)`` restricted to ``lower <= A x <= upper``.

    The tensors' device picks the kernel, and their batch shapes broadcast. A row with
    ``lower == upper`` conditions on that value. The draws carry no gradient.

    Args:
        mean: ``batch x n``.
        covariance: ``batch x n x n``, may be singular.
        lower: ``batch x k`` or a number. None is minus infinity.
        upper: ``batch x k`` or a number. None is infinity.
        A: ``batch x k x n``, with any number of rows. None is the identity.
        num_samples: Draws for each batch entry, over all its chains.
        num_chains: The number of Markov chains. The default grows with ``num_samples``.
        seed: None follows ``torch.manual_seed``.
        method: "tilting" gives exact independent draws, and "hmc" draws from Markov chains that
            have passed a convergence check. "auto" takes the faster one for each batch entry.
        progress: Whether to show a progress bar on stderr.

    Returns:
        ``num_samples x batch x n``. Each chain's draws are consecutive and in order, as
        ``tensor_split(num_chains)`` divides them.

    Raises:
        ValueError: The region is empty or flat, or an argument is invalid.
        MixingError: A chain did not converge. This is a ``ValueError`` too.
    """
    for name, count in (("num_samples", num_samples), ("num_chains", num_chains)):
        if count is not None and not (isinstance(count, numbers.Integral) and count >= 1):
            raise ValueError(f"{name} must be a positive integer, got {count!r}.")
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, got {method!r}.")
    arguments = Arguments.parse(mean, covariance, lower, upper, A)
    shape = (int(num_samples), *arguments.batch_shape, arguments.mean.shape[1])
    if num_samples * arguments.mean.numel() > MAX_VALUES:
        raise ValueError(f"One call returns at most {MAX_VALUES:,} numbers. Lower num_samples.")
    if not arguments.mean.numel():
        return arguments.mean.new_empty(shape, dtype=arguments.dtype)
    chain_count = int(min(num_chains or _choose_chain_count(arguments.mean, shape[0]), shape[0]))

    target, mean, scale, is_triangular, _ = standardize(arguments)
    start = find_start(target, is_triangular)
    arguments.raise_if_any(
        start.isnan(),
        "The region is empty or flat: no point that the Gaussian can reach lies strictly inside "
        "all the constraints",
    )
    with _show_progress(shape[0], progress) as on_progress:
        job = _Job(arguments, shape[0], chain_count, resolve_seed(seed), on_progress)
        draws = job.draw(target, start, method)
    centre = start[:, target.first_output :] * scale + mean
    return _round_inwards(draws.mul_(scale).add_(mean), arguments, centre).view(shape)


@dataclass(frozen=True)
class _Job:
    """One call's settings. Its methods return ``sample_count x b x n`` standardised draws."""

    arguments: Arguments
    sample_count: int
    chain_count: int
    seed: int
    on_progress: Callable[[float], None]

    def draw(self, target: Target, start: Tensor, method: Method) -> Tensor:
        """Split the batch between tilting and HMC, and draw."""
        if method == "hmc":
            return self._draw_with_chains(self._start_chains(target, start))
        if method == "auto":
            pilot = self._start_chains(target, start, strict=False)
            costs = CostModel(pilot, self.sample_count, self.chain_count)
            if not costs.is_tilting_worth_trying():
                return self._continue_pilot(pilot, target, start)
        tilting = TiltedSampler(target, self.seed ^ 1)
        if method == "auto":
            uses_tilting = costs.prefers_tilting(tilting.acceptance)
            if not uses_tilting.any():
                return self._continue_pilot(pilot, target, start)
        else:
            uses_tilting = tilting.acceptance >= MIN_ACCEPTANCE
            self.arguments.raise_if_any(
                ~uses_tilting,
                f"Tilting accepts under {MIN_ACCEPTANCE:g} of its proposals. Use method='auto'",
            )
        draws = start.new_empty(self.sample_count, *self.arguments.mean.shape)
        tilted, others = uses_tilting.nonzero()[:, 0], (~uses_tilting).nonzero()[:, 0]
        share = len(tilted) / len(start)
        tilting.fill(draws, tilted, lambda fraction: self.on_progress(share * fraction))
        if len(others):
            chains = self._start_chains(target.select_entries(others), start[others], others)
            draws[:, others] = self._draw_with_chains(chains, share).double()
        return draws

    def _continue_pilot(self, pilot: Chains, target: Target, start: Tensor) -> Tensor:
        """Draw with the pilot's chains, unless they need Gibbs sweeps or a larger budget."""
        if pilot.is_failed.any():
            pilot = self._start_chains(target, start)
        return self._draw_with_chains(pilot)

    def _start_chains(
        self, target: Target, start: Tensor, entries: Tensor | None = None, strict: bool = True
    ) -> Chains:
        """``entries`` are the indices of ``target`` in the whole batch, for error messages."""
        is_float32 = self.arguments.dtype == torch.float32
        try:
            return Chains(
                target,
                start,
                self.chain_count,
                self.seed,
                is_float32,
                strict=strict,
                extra_reflections=0,
            )
        except MixingError as error:
            entry = error.entry if entries is None else int(entries[error.entry])
            raise MixingError(f"{error}{self.arguments.describe_entry(entry)}", entry) from None

    def _draw_with_chains(self, chains: Chains, done: float = 0.0) -> Tensor:
        """``done`` is the fraction of the call that is already complete."""
        is_long = self.sample_count + WARMUP_STEPS * self.chain_count >= MIN_STEPS_TO_SHORTEN
        rank = chains.target.factor.shape[1]
        if is_long and chains.max_mean_reflections > MIN_REFLECTIONS_TO_SHORTEN * rank:
            chains.shorten_paths()
        length, longer_count = divmod(self.sample_count, self.chain_count)
        draws = chains.draw(
            length + (longer_count > 0),
            on_progress=lambda fraction: self.on_progress(done + (1 - done) * fraction),
        )
        if not longer_count:
            return draws.flatten(0, 1)
        longer, shorter = draws[:longer_count], draws[longer_count:, :-1]
        return torch.cat([longer.flatten(0, 1), shorter.flatten(0, 1)])


@contextlib.contextmanager
def _show_progress(total: int, is_enabled: bool) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction of ``total`` draws."""
    if not is_enabled:
        yield lambda fraction: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit="draw") as bar:
        yield lambda fraction: bar.update(int(fraction * total) - bar.n)
        bar.update(total - bar.n)


def _choose_chain_count(mean: Tensor, num_samples: int) -> int:
    min_length, max_count = (16, 16_384) if mean.is_cuda else (128, 64)
    return max(min(num_samples // min_length, max_count // len(mean)), 1)


def _round_inwards(draws: Tensor, arguments: Arguments, centre: Tensor) -> Tensor:
    """Cast ``num_samples x b x n`` draws to the caller's dtype, keeping each of them feasible.

    A draw that rounding could put outside moves toward ``centre``, a ``b x n`` interior point.
    """
    draws, lower, upper = draws.to(arguments.dtype), arguments.lower, arguments.upper
    if arguments.A is None:
        return draws.clamp_(lower.to(draws), upper.to(draws))
    if arguments.dtype == torch.float64:  # A draw within rounding of a bound is negligibly rare.
        return draws
    # The margin covers the caller's own float32 product. Ours is in float64, which TF32 and
    # autocast settings leave alone.
    rounding = 2 * torch.finfo(draws.dtype).eps * arguments.A.abs().mT.squeeze(0)
    centre_values = arguments.project(centre[:, None])
    max_margin = (centre_values - lower[:, None]).minimum(upper[:, None] - centre_values) / 4
    for chunk in draws.transpose(0, 1).split(max(2**22 // lower.numel(), 1), dim=1):
        margin = chunk.abs().double() @ rounding
        # An equality, or a row that equalities fix, holds only to rounding wherever the draw is.
        margin = margin.minimum(max_margin).where(max_margin > 1e-3 * margin, -torch.inf)
        for power in range(-20, 1):
            values = arguments.project(chunk.double())
            slack = (values - lower[:, None]).minimum(upper[:, None] - values)
            is_outside = (slack < margin).any(-1, keepdim=True)
            if not is_outside.any():
                break
            chunk += is_outside * 2.0**power * (centre[:, None] - chunk)
    return draws
