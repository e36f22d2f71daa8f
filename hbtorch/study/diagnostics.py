"""Checks of a study's answers and of its recommendation."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Generator

from hbtorch.gp import judges
from hbtorch.study.answer_data import JudgeIndices
from hbtorch.study.events import Judge
from hbtorch.study.surrogate import Surrogate

SAMPLE_SIZE = 256


class StudyDiagnostics(NamedTuple):
    """The result of ``DuelOptimizer.get_diagnostics``.

    Attributes:
        answers_look_random: Whether coin flips explain the answers better than a utility does.
            Do not trust the recommendation then.
        judge_reliability: For each judge, the probability of ordering two random items as the
            shared utility does, from 0.5 to 1. None stands for answers that name no judge.
        order_bias: The utility that an item gains from being shown first, in standard deviations
            of the utility over the space.
        parameters_at_bound: The names of the parameters whose recommended value is at a bound.
    """

    answers_look_random: bool
    judge_reliability: dict[Judge | None, float]
    order_bias: float
    parameters_at_bound: list[str]


def describe_judges(
    surrogate: Surrogate, indices: JudgeIndices, generator: Generator
) -> tuple[dict[Judge | None, float], float]:
    """``judge_reliability`` and ``order_bias``."""
    gp, values = surrogate.gp, surrogate.approximation.margin_prior.values
    projection = gp.project(
        surrogate.search.encode(surrogate.search.sample(1, SAMPLE_SIZE, generator))
    )
    covariance = gp.get_covariance(projection, projection)[0]
    variance = (
        gp.get_means(projection).var(correction=0)
        + covariance.diagonal().mean()
        - covariance.mean()
    )
    judge = judges.Judge.build(values, torch.arange(len(indices), device=variance.device)[None])
    ratio = judge.noise_std.square() / variance
    if judges.PERSONAL_STD.name in values:
        ratio = ratio + (2 * values[judges.PERSONAL_STD.name]).exp()
    agreement = 1 - ratio.sqrt().atan() / math.pi
    if judge.flip_probability is not None:
        agreement = agreement + judge.flip_probability * (1 - 2 * agreement)
    reliability = dict(zip(indices, agreement.expand(1, len(indices))[0].tolist(), strict=True))
    return reliability, float(judges.compute_order_bias(values) / variance.sqrt())
