"""How sure a study is of its recommendation, from whole functions drawn from its posterior."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

import torch
from torch import Generator, Tensor

from hbtorch.distributions.ep import Sites
from hbtorch.gp.covariance import get_equivalent_size
from hbtorch.gp.default_prior import LENGTHSCALE, DefaultPrior
from hbtorch.gp.evidence import Evidence
from hbtorch.gp.fit import diffuse_hyperparameters
from hbtorch.gp.judges import NOISE
from hbtorch.gp.paths import Paths, PosteriorFeatures
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.spaces.search import select_rows
from hbtorch.study import tracking
from hbtorch.study.surrogate import Surrogate

SETTING_COUNT, MAX_AVERAGED_SIZE = 8, 200
LANGEVIN_STEP_COUNT, EP_ITERATIONS = 2, 3
PATH_COUNT, MAXIMIZED_PATH_COUNT, FREQUENCY_COUNT = 2048, 128, 256
SAMPLE_SIZE = 256
START_COUNT, STEP_COUNT = 2, 16  # Beside the recommendation.
# The allowance for the model's own error grows between these numbers of parameters.
MODEL_ERROR_DIMENSIONS, FACTOR_COUNT = (8, 50), 32


class Confidence(NamedTuple):
    """How sure a study is of its recommendation.

    Attributes:
        probability_best: The probability that no alternative is better. The alternatives are a
            pool's other items or, for bounds, the items shown and a sample of the space.
        expected_regret: By how much the best item of the whole space should beat it, in standard
            deviations of the utility over that space.
        probability_beats_random: The probability that it is better than a random item.
    """

    probability_best: float
    expected_regret: float
    probability_beats_random: float


class Assessment(NamedTuple):
    """A ``Confidence``, and the draws of the regret, with a row for each start of the chains."""

    confidence: Confidence
    regrets: Tensor

    def get_probability_within(self, tolerance: float) -> float:
        """That the regret is at most ``tolerance``, from the start that is least sure of it."""
        return float((self.regrets <= tolerance).double().mean(1).min())


def assess_item(
    surrogate: Surrogate,
    evidence: Evidence,
    row: Tensor,
    alternatives: Tensor,
    judge: int | None,
    generator: Generator,
) -> Assessment:
    """Compare one study's item with the rest of its space.

    Args:
        surrogate: The study.
        evidence: Its answers.
        row: ``1 x 1 x k``, the item.
        alternatives: ``1 x n x k``. In a pool, they include all the items that may be the best.
        judge: The index of the judge whose own utility counts, or None for the shared one.
        generator: On the study's device.
    """
    search, paths = surrogate.search, None
    gp = _draw_settings(surrogate, evidence, generator).select_judge(judge)
    sample = search.sample(1, SAMPLE_SIZE, generator)
    sample, alternatives = (
        rows[:, find_valid_rows(surrogate, rows).flatten()] for rows in (sample, alternatives)
    )
    rows, count = torch.cat([row, sample, alternatives], 1), len(gp.weights)
    x = search.encode(rows).expand(count, -1, -1)
    if search.list_rows() is None:
        paths = _draw_paths(gp, PATH_COUNT // count, generator)
    values = (
        gp.draw_values(x, PATH_COUNT // count, generator) if paths is None else paths.evaluate(x)
    )

    is_other = (rows != row).any(2, keepdim=True)
    differences = (values - values[:, :1]) * is_other
    sampled = slice(1, 1 + sample.shape[1])
    std = values[:, : sampled.stop].std(1, correction=0).clamp_min(1e-12)
    excess, beaten = differences.amax(1), (differences[:, sampled] < 0).double().mean((0, 2))
    probability_best = float((excess <= 0).double().mean())
    beats_random = float(beaten.sum() / is_other[:, sampled].sum().clamp_min(1))
    if paths is not None:
        kept = MAXIMIZED_PATH_COUNT // count
        indices = values[..., :kept].topk(min(START_COUNT, rows.shape[1]), 1)[1].mT
        indices = torch.constant_pad_nd(indices, (1, 0)).reshape(count, -1, 1)
        starts = select_rows(rows.expand(count, -1, -1), indices)
        highest = _maximize_paths(surrogate, paths.select(kept), starts)
        excess, std = (highest - values[:, 0, :kept]).maximum(excess[:, :kept]), std[:, :kept]
    regrets = (excess / std).reshape(min(count, 2), -1)
    if paths is not None:
        regrets = _add_model_error(regrets, len(search.family.lengthscale_factors))
    return Assessment(Confidence(probability_best, float(regrets.mean()), beats_random), regrets)


def _add_model_error(regrets: Tensor, parameter_count: int) -> Tensor:
    """Each of ``c x s`` regrets times each of several quantiles of a log-normal factor.

    In many dimensions the fit leans on the quadratic trend, and functions that are not quadratic
    make it overconfident. The factor's median is 1, and its variance is calibrated on simulations.
    """
    low, high = MODEL_ERROR_DIMENSIONS
    log_std = math.sqrt(math.log(min(max(parameter_count, low), high) / low))
    levels = (torch.arange(FACTOR_COUNT).to(regrets) + 0.5) / FACTOR_COUNT
    return (regrets.unsqueeze(2) * (log_std * torch.special.ndtri(levels)).exp()).flatten(1)


def _draw_paths(gp: ConditionalGP, count: int, generator: Generator) -> Paths:
    scale, prior = 1.0, gp.prior
    if not isinstance(prior, DefaultPrior):  # A personal utility has more variance.
        scale, prior = prior.variance_scale.sqrt(), prior.base  # type: ignore[attr-defined]
    compute_features = cast(DefaultPrior, prior).draw_features(FREQUENCY_COUNT, generator)
    features = PosteriorFeatures.create(gp, lambda embedded: scale * compute_features(embedded))
    return features.draw_paths(count, generator)


def _draw_settings(surrogate: Surrogate, evidence: Evidence, generator: Generator) -> ConditionalGP:
    """The posterior under several draws of the hyperparameters, if the study is small enough.

    The fitted ones would be overconfident: duels near even odds hardly show the noise, and a fit
    can settle on too little of it and on long lengthscales. So only the first half of the chains
    starts at the fit, and the second takes those two from the prior.
    """
    if get_equivalent_size(evidence.observations) > MAX_AVERAGED_SIZE:
        return surrogate.joint_gp
    fitted, evidence = surrogate.approximation, evidence.repeat(SETTING_COUNT)
    sites = Sites(*(part.expand(SETTING_COUNT, -1) for part in fitted.ep.sites))
    values = evidence.hyperprior.unflatten(fitted.vector)
    del values[NOISE.name], values[LENGTHSCALE]
    starts = torch.cat([fitted.vector, evidence.hyperprior.flatten(values, 1)])
    starts = starts.repeat_interleave(SETTING_COUNT // 2, 0)
    current = tracking.track(evidence, starts, sites, EP_ITERATIONS)
    for _ in range(LANGEVIN_STEP_COUNT):
        vector = diffuse_hyperparameters(evidence, current, generator)
        current = tracking.track(evidence, vector, current.ep.sites, EP_ITERATIONS)
    return current.gp


def find_valid_rows(surrogate: Surrogate, rows: Tensor) -> Tensor:
    """``1 x n x 1``, which of ``1 x n x k`` rows have trials that probably work."""
    if surrogate.predict_validity is None:
        return torch.ones_like(rows[..., :1], dtype=torch.bool)
    return surrogate.search.evaluate_rows(surrogate.predict_validity, rows) > 0.5


def _maximize_paths(surrogate: Surrogate, paths: Paths, starts: Tensor) -> Tensor:
    """``b x s``, each function's highest value after ascents from ``b x (s j) x k`` rows."""
    count, path_count = len(starts), paths.prior_weights.shape[2]

    @torch.enable_grad()
    def differentiate(x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.detach().requires_grad_()
        values = paths.evaluate_each(x.unflatten(1, (path_count, -1))).view(count, -1, 1)
        gradient = torch.autograd.grad(values.sum(), x)[0]
        penalty = surrogate.compute_penalty(x.detach().view(1, -1, x.shape[2]), 0.5)
        return values.detach() - (0 if penalty is None else penalty.view_as(values)), gradient

    widths = surrogate.widths.expand(count, -1, -1)
    return (
        surrogate.search.ascend(differentiate, starts, widths, STEP_COUNT)[1]
        .view(count, path_count, -1)
        .amax(2)
    )
