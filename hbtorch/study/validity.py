"""Where trials work: a second latent function, above zero at valid items and below at others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.special import ndtr

from hbtorch.gp import judges
from hbtorch.gp.evidence import Evidence
from hbtorch.gp.hyperparameters import Hyperparameter, Values, get_hyperprior
from hbtorch.gp.observations import Observations
from hbtorch.gp.operators import create_point_operator
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.gp.priors import ScaledPrior
from hbtorch.spaces.search import Search
from hbtorch.spaces.space import Key
from hbtorch.study import tracking
from hbtorch.study.events import Event

MAX_OUTCOMES = 200  # Of each kind, the latest.
LEVEL = Hyperparameter("raw_level", 1.0, 1.0)
# Most failures have a cause in the parameters, and few are random.
NOISE = judges.NOISE._replace(mean=-3.0, std=0.7)
FLIP = judges.FLIP._replace(mean=-4.0)
LINEAR_STD = 2.0
UNUSED_IDENTITY = 1e9
HASH_FACTOR = 6364136223846793005  # Any large odd number. Its powers wrap around.


def list_failed_keys(answers: Sequence[Event]) -> list[Key]:
    """Return the items whose latest trial failed."""
    outcomes = {key: answer.is_evidence for answer in answers for key in answer.keys}
    return [key for key, is_valid in outcomes.items() if not is_valid]


def fit_validity(search: Search, answers: Sequence[Event]) -> Callable[[Tensor], Tensor] | None:
    """Return ``Surrogate.predict_validity``, or None if no trial has failed.

    An item that has been tried has the outcome of its latest trial, 0 or 1. Any other has the
    probability that the latent function is above zero, relative to that of the safest new item.
    """
    failed = [answer.keys[0] for answer in answers if not answer.is_evidence]
    if not failed:
        return None
    valid = list(dict.fromkeys(key for a in answers if a.is_evidence for key in a.keys))

    def encode(keys: list[Key]) -> Tensor:
        rows = torch.tensor(keys, dtype=torch.float64, device=search.device)
        return search.encode(rows.view(1, len(keys), search.row_size))

    valid_hashes, failed_hashes = (
        _hash_features(encode(keys)) for keys in (valid, list_failed_keys(answers))
    )
    failed = failed[-MAX_OUTCOMES:]
    points = encode(failed + valid[-MAX_OUTCOMES:])
    gp = _fit_classifier(search, points, len(failed))

    def compute_probability(x: Tensor) -> Tensor:
        projection = gp.project(x)
        variance = gp.get_variance(projection).clamp_min(1e-12).unsqueeze(2)
        return ndtr(gp.get_means(projection) * variance.rsqrt())

    # Where nothing predicts a failure, as among labels, new items must still be worth asking.
    new_items = points.clone()
    if search.family.has_identity:
        new_items[..., -1] = UNUSED_IDENTITY
    highest = compute_probability(new_items).max() if valid else 1.0

    def predict_validity(x: Tensor) -> Tensor:
        own = _hash_features(x)
        probability = (compute_probability(x) / highest).clamp_max(1)
        probability = probability.masked_fill(torch.isin(own, valid_hashes), 1.0)
        return probability.masked_fill(torch.isin(own, failed_hashes), 0.0)

    return predict_validity


def _fit_classifier(search: Search, points: Tensor, failure_count: int) -> ConditionalGP:
    """The latent function, given ``1 x n x d`` features of which the first ones have failed."""
    operator = create_point_operator(1, points.shape[1], search.device)
    signs = torch.ones_like(points[0, :, :1])
    signs[:failure_count] = -1
    observations = Observations(points, replace(operator, weights=signs * operator.get_weights()))
    settings = search.family.settings._replace(linear_std=LINEAR_STD, trend_mean=0)
    family = replace(search.family, settings=settings, center=None, guess_mean=0)

    def build_prior(values: Values) -> ScaledPrior:
        level = values[LEVEL.name].unsqueeze(2)
        ones = torch.ones_like(level)
        return ScaledPrior(family.build_prior(values), ones, ones, level)

    hyperprior = get_hyperprior((*family.hyperparameters, NOISE, FLIP, LEVEL), search.device)
    evidence = Evidence(observations, hyperprior, build_prior)
    return tracking.refit(evidence, hyperprior.flatten({}, 1), None).gp


def _hash_features(x: Tensor) -> Tensor:
    """``b x q x 1`` integers. They are exact, and the same for features rounded to float32."""
    bits = (x.float() + 0.0).view(torch.int32).long()  # Adding turns -0.0 into 0.0.
    factors = bits.new_full(bits.shape[2:], HASH_FACTOR).cumprod(0)
    return (bits * factors).sum(2, keepdim=True)
