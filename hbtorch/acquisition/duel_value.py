"""The value by which the default policy chooses a duel. docs/choosing-duels.md derives it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.gp.judges import Judge

PROBE_STEP = 0.05  # Of the finite differences that stand for the utility's gradient, in features.
TYPICAL_STEP = 0.3  # Over the square root of the number of parameters.
MAX_BIAS_FACTOR = 20.0


def get_probe_factor(parameter_count: int) -> float:
    """The weight on a difference over ``PROBE_STEP``, as a change over a typical step.

    It grows with the number of parameters, because a shortlist covers ever less of the space.
    """
    coverage_factor = min(parameter_count / 10, 2)
    return coverage_factor * TYPICAL_STEP * math.sqrt(parameter_count) / PROBE_STEP


class ValueWeights(NamedTuple):
    """What a duel earns beside its knowledge gradient.

    Attributes:
        ucb_coefficient: Each mean counts as higher by this many standard deviations of its
            difference from the maximizer's, over the square root of the number of answers.
        max_ucb_coefficient: The most that this multiple may be.
        eubo_weight: Of the better item's expected utility. Once no single answer can change the
            maximizer, every knowledge gradient is zero, and a long study would repeat one duel.
        gradient_weight: Of the variance of the update to the utility's gradient at the maximizer.
            That gain is realised at items outside any shortlist.
    """

    ucb_coefficient: float = 6.0
    max_ucb_coefficient: float = 1.4
    eubo_weight: float = 0.04
    gradient_weight: float = 0.4

    def get_ucb_coefficient(self, answer_count: Tensor) -> Tensor:
        """Explore first, and refine later."""
        coefficient = self.ucb_coefficient * answer_count.clamp_min(1).rsqrt()
        return coefficient.clamp_max(self.max_ucb_coefficient)

    def adapt_to_bias(self, relative_bias: float) -> ValueWeights:
        """The weights for a judge whose order bias is this multiple of the noise.

        The order decides that judge's duels between good items, so wide duels must do more.
        """
        factor = min(1 + relative_bias**2, MAX_BIAS_FACTOR)
        return self._replace(
            eubo_weight=self.eubo_weight / factor, gradient_weight=self.gradient_weight * factor
        )


DEFAULT_WEIGHTS = ValueWeights()


class Outcome(NamedTuple):
    """One answer to a duel, under a Gaussian posterior.

    The answer moves the mean at z by ``cov(f(z), margin) slope / probability``.

    Attributes:
        probability: Of the answer.
        slope: Its derivative in the margin's mean.
    """

    probability: Tensor
    slope: Tensor


def predict_outcomes(judge: Judge, difference: Tensor, variance: Tensor) -> list[Outcome]:
    """A win, a loss and any tie. The arguments are those of ``Judge.predict_win``."""
    win = Outcome(*judge.predict_win(difference, variance))
    if judge.tie_threshold is None:
        return [win, Outcome(1 - win.probability, -win.slope)]
    probability, slope = judge.predict_win(-difference, variance)
    tie = Outcome((1 - win.probability - probability).clamp_min(0), slope - win.slope)
    return [win, Outcome(probability, -slope), tie]


def compute_information(outcomes: list[Outcome]) -> Tensor:
    """The answer's Fisher information about the margin's mean.

    On average, the answer lowers the covariance of f(z) and f(z') by this times the product of
    their covariances with the margin.
    """
    terms = [slope.square() / probability.clamp_min(1e-6) for probability, slope in outcomes]
    return sum(terms[1:], terms[0])


def compute_expected_excess(difference: Tensor, variance: Tensor) -> Tensor:
    """The mean of ``max(u, 0)`` for a Gaussian u. Plus the second item's mean, it is EUBO."""
    scale = (2 * variance.clamp_min(1e-18)).sqrt()
    score = -difference / scale
    density = (-score * score).exp()
    return torch.addcmul(difference * score.erfc(), scale, density, value=math.pi**-0.5) / 2


def compute_duel_value(
    outcomes: list[Outcome],
    compute_maximum: Callable[[Outcome], Tensor],
    eubo: Tensor,
    gradient_gain: Tensor,
    weights: ValueWeights,
) -> Tensor:
    """The knowledge gradient plus its bonuses.

    Args:
        outcomes: The duels' possible answers.
        compute_maximum: From an answer to its probability times the highest upper confidence
            bound after it, less the highest one now.
        eubo: The better item's expected utility, less the highest mean.
        gradient_gain: The variance of the update to the scaled gradient.
        weights: Of the last two.
    """
    value = torch.add(weights.eubo_weight * eubo, gradient_gain, alpha=weights.gradient_weight)
    return sum(map(compute_maximum, outcomes), value)
