"""Keeps a model's hallucinations in step with its hyperparameters."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hbtorch.distributions.ep import Sites
from hbtorch.distributions.mcmc import MixingError
from hbtorch.gp.evidence import Approximation, Evidence, MarginPrior
from hbtorch.gp.hallucination import MarginSampler, hallucinate_value
from hbtorch.gp.incumbent import find_incumbent
from hbtorch.gp.judges import NOISE, compute_units
from hbtorch.gp.observations import Observations
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.models.data import DuelData
from hbtorch.models.prior_module import PriorModule


@dataclass(frozen=True)
class SamplingConfig:
    """How a model draws.

    Attributes:
        count: The number of draws, or None for as many as it takes to trust them.
        chain_count: The chains that share the draws.
        sample: From the sampler and ``count`` to ``s x b x m`` margins, chain after chain.
        hallucinate_winner: Whether to condition on a drawn value at the winner too.
    """

    count: int | None
    chain_count: int
    sample: Callable[[MarginSampler, int | None], Tensor]
    hallucinate_winner: bool = False


@dataclass(frozen=True, eq=False)
class Hallucinations:
    """Draws of the margins and all that follows from them, in float64.

    Attributes:
        margins: ``s x b x m``, less their prior means.
        margin_prior: With the hyperparameters.
        joint_gp: The ``b x s`` processes of all the judges' utilities, in the prior's units.
        shared_gp: The same for the shared utility, given any hallucinated value at the winner.
        winner: ``b x 1 x d``.
    """

    margins: Tensor
    margin_prior: MarginPrior
    joint_gp: ConditionalGP
    shared_gp: ConditionalGP
    winner: Tensor

    @cached_property
    def units(self) -> tuple[Tensor, Tensor] | None:
        """See ``compute_units``."""
        return compute_units(self.margin_prior.observations, self.margin_prior.values)

    @cached_property
    def gp(self) -> ConditionalGP:
        """``shared_gp`` in the measurements' units."""
        return self.get_gp(None)

    def get_gp(self, judge: int | None) -> ConditionalGP:
        """One judge's utility, or the shared one for None, in the measurements' units."""
        gp = self.shared_gp if judge is None else self.joint_gp.select_judge(judge)
        return gp if self.units is None else gp.rescale(*self.units)


class HallucinationCache(torch.nn.Module):
    """Draws on first use, and again whenever the hyperparameters have changed.

    Its state is one vector: the data's fingerprint, the seed in two halves, and the margins.

    Attributes:
        sites: A warm start for EP.
        winner: ``b x 1 x d``. It overrides the incumbent, for a caller that knows the asks.
    """

    prior: PriorModule

    def __init__(
        self, data: DuelData, prior: PriorModule, config: SamplingConfig, seed: int
    ) -> None:
        super().__init__()
        self.data, self.config, self.seed = data, config, seed
        self.__dict__["prior"] = prior  # The model owns that module.
        self.sites: Sites | None = None
        self.winner: Tensor | None = None
        self._cache_key: list[float] = []
        self._margins: Tensor | None = None
        self._hallucinations: Hallucinations | None = None

    def get_current(self) -> Hallucinations:
        cache_key = self.prior.get_cache_key()
        if cache_key != self._cache_key:
            self._cache_key, self._margins, self._hallucinations = cache_key, None, None
        if self._hallucinations is None:
            with torch.inference_mode(False), torch.no_grad():
                self._hallucinations = self._build()
            self._margins = self._hallucinations.margins
        return self._hallucinations

    def approximate(self, evidence: Evidence, vector: Tensor, tolerance: float) -> Approximation:
        """EP's fixed point, to ``tolerance`` if rounding allows that, or else to the default."""
        approximation = evidence.approximate(vector, self.sites, tolerance=tolerance)
        if not approximation.ep.is_converged.all():
            approximation = evidence.approximate(vector, approximation.ep.sites)
        if not approximation.ep.is_converged.all():
            raise self.describe_failure("EP does not converge.")
        return approximation

    def describe_failure(self, cause: object = "") -> ValueError:
        """A numerical failure in the user's terms."""
        with torch.no_grad():
            evidence, vector = self.prior.create_evidence(self.data)
            is_finite = evidence.build_margin_prior(vector).covariance.variance.isfinite().all()
        if not is_finite:
            return ValueError("covar_module or input_transform gives NaN on the datapoints.")
        names = "noise_std", "tie_threshold"
        values = (
            f"{name}={float(getattr(self.prior, 'raw_' + name).detach().exp().min()):.3g}"
            for name in names
        )
        settings = " or ".join(list(values)[: 1 + self.prior.has_threshold])
        return ValueError(
            f"{settings} is too small for these answers and this kernel. "
            f"Raise it, or leave it to be fitted. {cause}".strip()
        )

    @contextlib.contextmanager
    def convert(self, function: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Keeps the hallucinations while the model moves to another dtype or device."""
        was_current = self.prior.get_cache_key() == self._cache_key
        yield
        self.data = self.data.convert(function)
        self.sites = None
        self._hallucinations = None
        self._cache_key = self.prior.get_cache_key() if was_current else []

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles keep the margins, and rebuild what follows from them."""
        return super().__getstate__() | {"_hallucinations": None}

    def get_extra_state(self) -> Tensor:
        margins = self.get_current().margins
        header = margins.new_tensor([self.data.fingerprint, *divmod(self.seed, 2**32)])
        return torch.cat([header, margins.flatten()])

    def set_extra_state(self, state: Tensor) -> None:
        """Takes the draws if they are of these answers. The hyperparameters have loaded by now."""
        (fingerprint, high, low), margins = state[:3].tolist(), state[3:]
        shape = self.data.observations.operator.indices.shape[:2]
        if fingerprint != self.data.fingerprint:
            return
        size = shape.numel()
        if not size or (self.config.count or len(margins) // size) * size == len(margins):
            self.seed = int(high) * 2**32 + int(low)
            self._cache_key, self._hallucinations = self.prior.get_cache_key(), None
            self._margins = margins.view(-1, *shape).clone() if size else None

    def _build(self) -> Hallucinations:
        evidence, vector = self.prior.create_evidence(self.data)
        observations, config, margins = evidence.observations, self.config, self._margins
        if margins is None and observations.comparison_count:
            approximation = evidence.approximate(vector, self.sites)
            prior = approximation.margin_prior
            if not approximation.ep.tilted_mean.isfinite().all():
                raise self.describe_failure()
            try:
                sampler = MarginSampler.create(approximation, config.chain_count, self.seed)
                margins = config.sample(sampler, config.count)
            except MixingError as error:
                raise self.describe_failure(error) from error
        else:
            prior = evidence.build_margin_prior(vector)
            if margins is None:
                margins = prior.get_measured_margins().expand(config.count or 1, -1, -1)
        margins = margins.to(vector)
        joint_gp = prior.condition(margins.permute(1, 2, 0))
        if not joint_gp.weights.isfinite().all():
            raise self.describe_failure()
        gp, points = joint_gp.select_judge(None), observations.points
        winner = (
            self._find_winner(gp, observations) if self.winner is None else self.winner.to(points)
        )
        if config.hallucinate_winner:
            score = points.new_tensor(
                np.random.default_rng(self.seed).standard_normal((len(points), 1, 1))
            )
            gp = hallucinate_value(gp, winner, prior.values[NOISE.name].exp(), score)
        return Hallucinations(margins, prior, joint_gp, gp, winner)

    def _find_winner(self, gp: ConditionalGP, observations: Observations) -> Tensor:
        """``b x 1 x d``. A data set without evidence gets its first datapoint, or the origin."""
        points, first = observations.points, self.data.datapoints[..., :1, :].double()
        first = first.sum(-2).view(len(points), 1, -1)
        if not observations.row_count:
            return first
        incumbent = points.take_along_dim(find_incumbent(gp, observations).unsqueeze(2), 1)
        row_counts = torch.as_tensor(observations.count_rows(), device=points.device)
        return incumbent.where(row_counts.view(-1, 1, 1) > 0, first)
