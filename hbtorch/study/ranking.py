"""A study's items in order of their utility, with intervals."""

from __future__ import annotations

from typing import Any

import torch
from torch import Generator, Tensor

from hbtorch.gp.judges import compute_units
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.spaces.search import Search
from hbtorch.study.surrogate import Surrogate

INTERVAL_HALF_WIDTH = 1.6448536269514722  # Of a 90% interval, in standard deviations.
MAX_CONTENDERS, CONTENDER_UCB_COEFFICIENT, DRAW_COUNT = 512, 2.5, 4096


def predict_differences(
    search: Search, gp: ConditionalGP, rows: Tensor, reference: Tensor
) -> tuple[Tensor, Tensor]:
    """The ``1 x n x 1`` mean and standard deviation of each row's utility less the reference's."""
    base = gp.project(search.encode(reference))

    def predict(x: Tensor) -> Tensor:
        projection = gp.project(x)
        variance = (gp.get_variance(projection) + gp.get_variance(base)).unsqueeze(2)
        variance = variance - 2 * gp.get_covariance(projection, base)
        return torch.cat(
            [gp.get_means(projection) - gp.get_means(base), variance.clamp_min(0).sqrt()], 2
        )

    moments = search.evaluate_rows(predict, rows) * (rows != reference).any(2, keepdim=True)
    return moments[..., :1], moments[..., 1:]


def select_contenders(mean: Tensor, std: Tensor, count: int) -> Tensor:
    """The indices of up to ``count`` rows that may be the best, from ``predict_differences``."""
    bounds = (mean + CONTENDER_UCB_COEFFICIENT * std).flatten()
    return bounds.topk(min(count, len(bounds)))[1]


def rank_items(
    surrogate: Surrogate,
    gp: ConditionalGP,
    rows: Tensor,
    differences: tuple[Tensor, Tensor],
    generator: Generator,
) -> list[dict[str, Any]]:
    """The result of ``get_ranking``, for ``1 x n x k`` distinct rows and their differences."""
    search, space = surrogate.search, surrogate.setup.space
    mean, std = (part.flatten() for part in differences)
    # A reference that is not the best row would add its own uncertainty to all the bounds.
    if len(mean) > MAX_CONTENDERS and std[best := mean.argmax()] > 0:
        differences = predict_differences(search, gp, rows, rows[:, best, None])
    contenders = select_contenders(*differences, MAX_CONTENDERS)
    draws = gp.draw_values(search.encode(rows[:, contenders]), DRAW_COUNT, generator)[0]
    probabilities = contenders[draws.argmax(0)].bincount(minlength=len(mean)).double() / DRAW_COUNT

    prior = surrogate.approximation.margin_prior
    scale, _ = compute_units(prior.observations, prior.values) or (1.0, 0.0)
    utilities = mean[:, None] + std[:, None] * INTERVAL_HALF_WIDTH * mean.new_tensor([0, -1, 1])
    columns = torch.cat([utilities * scale, probabilities[:, None]], 1)
    order = mean.argsort(descending=True, stable=True)
    keys = map(tuple, rows[0, order].tolist())
    names = "mean", "lower", "upper", "probability_best"
    return [
        {"item": space.item(key), "label": space.format_key(key)}
        | dict(zip(names, numbers, strict=True))
        for key, numbers in zip(keys, columns[order].tolist(), strict=True)
    ]
