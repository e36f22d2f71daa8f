"""How judges and instruments turn utilities into observations, and the hyperparameters of that."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.distributions.likelihoods import (
    FlipLikelihood,
    GaussianLikelihood,
    IntervalLikelihood,
    Likelihood,
    SelectLikelihood,
)
from hbtorch.gp.hyperparameters import Hyperparameter, Values
from hbtorch.gp.observations import Observations

# Scales are logs. The lower bounds keep the margins' region well conditioned for the sampler.
NOISE = Hyperparameter(
    "raw_noise_std",
    math.log(0.28),
    0.9,
    math.log(3e-3),
    math.log(30),
    degrees_of_freedom=4.0,
    information=0.04,
)
TIE_THRESHOLD = Hyperparameter(
    "raw_tie_threshold", math.log(0.2), 1.5, math.log(1e-3), math.log(30), information=0.3
)
# From the tie threshold to the margin at which a preference is called strong.
STRONG_GAP = Hyperparameter("raw_strong_gap", 0.0, 1.0, math.log(1e-2), 4.0, information=0.3)
# The logit of twice the probability that an answer is flipped.
FLIP = Hyperparameter("raw_flip_probability", -2.75, 1.5, -9.0, 4.0, information=0.03)
# The advantage of the item shown first, over the noise. Most judges have little, and some a lot.
ORDER_BIAS = Hyperparameter(
    "raw_order_bias", 0.0, 0.2, -30.0, 30.0, degrees_of_freedom=1.0, information=0.25
)
# Each judge's deviations from NOISE and FLIP.
JUDGE_NOISE = Hyperparameter("raw_judge_noise", 0.0, 0.5, -4.0, 5.0, degrees_of_freedom=3.0)
JUDGE_FLIP = Hyperparameter(
    "raw_judge_flip", 0.0, 1.0, -6.0, 8.0, degrees_of_freedom=3.0, information=0.03
)
# Of a judge's personal deviation, relative to the shared utility.
PERSONAL_STD = Hyperparameter("raw_personal_std", math.log(0.1), 1.0, -5.0, 3.0)
MEASUREMENT_NOISE = Hyperparameter("raw_measurement_noise", math.log(0.1), 1.5, -7.0, 5.0)
# The units of measurements, relative to their sample standard deviation and mean.
OUTPUT_SCALE = Hyperparameter("raw_output_scale", -0.2, 1.0, -7.0, 7.0, information=0.3)
OUTPUT_SHIFT = Hyperparameter("raw_output_shift", 0.0, 1.5, -15.0, 15.0)

MIN_MEASUREMENT_VARIANCE = 1e-8
# A measurement fixes its margin up to this share of its noise variance.
MEASUREMENT_SITE_VARIANCE = 1e-6


def select_hyperparameters(
    observations: Observations, has_units: bool, has_flips: bool
) -> list[Hyperparameter]:
    """The hyperparameters that these observations can inform.

    Args:
        observations: The data.
        has_units: Whether measurements are in other units than the prior's.
        has_flips: Whether answers may be flipped.
    """
    has_judges, has_values = observations.judge_count > 1, observations.values is not None
    conditions = [
        (NOISE, True),
        (FLIP, has_flips),
        (TIE_THRESHOLD, observations.is_tie is not None),
        (STRONG_GAP, observations.is_strong is not None),
        (ORDER_BIAS, observations.order_signs is not None),
        (_resize(JUDGE_NOISE, observations.judge_count), has_judges),
        (_resize(JUDGE_FLIP, observations.judge_count), has_judges and has_flips),
        (PERSONAL_STD, observations.point_judges is not None),
        (MEASUREMENT_NOISE, has_values),
        (OUTPUT_SCALE, has_values and has_units),
        (OUTPUT_SHIFT, has_values and has_units),
    ]
    return [hyperparameter for hyperparameter, is_needed in conditions if is_needed]


def _resize(deviation: Hyperparameter, judge_count: int) -> Hyperparameter:
    """A few judges may differ widely. A crowd's have few answers each, and need more shrinkage."""
    return deviation._replace(size=judge_count, std=deviation.std * (1 + 3 / judge_count))


class Judge(NamedTuple):
    """How duels are answered. The tensors are ``b x k``, for ``k`` judges or rows, or ``b x 1``.

    Attributes:
        noise_std: Of the noise on each item.
        flip_probability: The weight of each answer other than the one that the margin implies,
            whose weight is 1 less this. None is 0.
        tie_threshold: Margins within this are ties, or None if there are no ties.
        strong_threshold: Margins beyond this are strong preferences, or None if there are none.
    """

    noise_std: Tensor
    flip_probability: Tensor | None
    tie_threshold: Tensor | None
    strong_threshold: Tensor | None

    @classmethod
    def build(cls, values: Values, indices: Tensor | None = None) -> Judge:
        """The judges with these ``b x k`` indices. None is a new judge, who is a typical one."""

        def get_raw(shared: Hyperparameter, own: Hyperparameter) -> Tensor:
            if indices is None or own.name not in values:
                return values[shared.name]
            return values[shared.name] + values[own.name].gather(1, indices)

        flip = get_raw(FLIP, JUDGE_FLIP).sigmoid() / 2 if FLIP.name in values else None
        tie = values[TIE_THRESHOLD.name].exp() if TIE_THRESHOLD.name in values else None
        strong = None
        if STRONG_GAP.name in values:
            strong = values[STRONG_GAP.name].exp() + (0 if tie is None else tie)
        return cls(get_raw(NOISE, JUDGE_NOISE).exp(), flip, tie, strong)

    def get_answer_probabilities(self, flip: Tensor) -> tuple[Tensor, Tensor]:
        """Of the answer that a duel's margin implies, and of each other answer."""
        extra_count = (self.tie_threshold is not None) + 2 * (self.strong_threshold is not None)
        if not extra_count:
            return 1 - flip, flip
        total = 1 + extra_count * flip
        return (1 - flip) / total, flip / total

    def predict_win(self, difference: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Predict a duel whose utilities' difference is Gaussian, in either shown order.

        Args:
            difference: ``... x b x p x q``, the mean of the first utility less the second.
            variance: Of the same, broadcasting with it.

        Returns:
            The probability that the first item wins, and its derivative in ``difference``.
        """

        def convert(value: Tensor) -> Tensor:
            return value.unsqueeze(2).to(difference.dtype)

        if self.tie_threshold is not None:
            difference = difference - convert(self.tie_threshold)
        inverse_std = (2 * variance + convert(4 * self.noise_std.square())).rsqrt()
        score = -difference * inverse_std
        if self.flip_probability is None:
            return score.erfc() / 2, (-score * score).exp() * inverse_std * math.pi**-0.5
        inside, outside = self.get_answer_probabilities(self.flip_probability)
        gain = convert((inside - outside) / 2)
        floor = convert(outside * (1 if self.strong_threshold is None else 2))
        slope = (-score * score).exp() * inverse_std * (gain * (2 * math.pi**-0.5))
        return torch.addcmul(floor, score.erfc(), gain), slope


def compute_order_bias(values: Values) -> Tensor:
    """``b x 1``, the utility that an item gains from being shown first."""
    return values.get(ORDER_BIAS.name, 0.0) * values[NOISE.name].exp()


def compute_units(observations: Observations, values: Values) -> tuple[Tensor, Tensor] | None:
    """The ``b x 1`` scale and shift from the prior's units to the measurements', if they differ."""
    if OUTPUT_SCALE.name not in values or (measured := observations.values) is None:
        return None
    assert observations.value_variances is not None
    center = measured.mean(1, keepdim=True)
    noise = observations.value_variances.nan_to_num().mean(1, keepdim=True)
    variance = (measured - center).square().mean(1, keepdim=True)
    # One value, or equal ones, say nothing of the scale but through their magnitude.
    variance = variance.where(variance > 1e-24 * center.square(), center.square() / 16) + noise
    scale = variance.where(variance > 0, 1.0).sqrt() * values[OUTPUT_SCALE.name].exp()
    return scale, center + scale * values[OUTPUT_SHIFT.name]


def keep_units(before: Observations, after: Observations, values: Values) -> Values:
    """The changes to ``values`` that keep ``compute_units`` when measurements are added."""
    old, new = compute_units(before, values), compute_units(after, values)
    if old is None or new is None:
        return {}
    center = new[1] - new[0] * values[OUTPUT_SHIFT.name]
    raw_scale = values[OUTPUT_SCALE.name] + (old[0] / new[0]).log()
    return {OUTPUT_SCALE.name: raw_scale, OUTPUT_SHIFT.name: (old[1] - center) / old[0]}


class RowModel(NamedTuple):
    """What the observations say about their margins.

    Attributes:
        noise_std: ``b x m``, of each margin's noise.
        bias: ``b x m``, added to each margin's mean, or None.
        comparisons: The likelihood of the rows that are not measurements.
        likelihood: That of all rows.
        measured_margins: ``b x t``, the measurements in the prior's units, or None.
    """

    noise_std: Tensor
    bias: Tensor | None
    comparisons: IntervalLikelihood | FlipLikelihood
    likelihood: Likelihood
    measured_margins: Tensor | None

    @property
    def interval(self) -> IntervalLikelihood:
        """The bounds that the comparisons report."""
        rows = self.comparisons
        return rows.interval if isinstance(rows, FlipLikelihood) else rows


def build_row_model(observations: Observations, values: Values) -> RowModel:
    """The rows' noise and likelihood under these hyperparameters, differentiably."""
    judge = Judge.build(values, observations.judges)
    shape = observations.operator.indices.shape[:2]
    noise_std = (judge.noise_std * math.sqrt(2)).expand(shape)
    bias = None
    if ORDER_BIAS.name in values and observations.order_signs is not None:
        bias = compute_order_bias(values) * observations.order_signs
    comparisons = _build_comparison_likelihood(observations, judge)
    if observations.values is None:
        return RowModel(noise_std, bias, comparisons, comparisons, None)

    assert observations.value_variances is not None
    scale, shift = compute_units(observations, values) or (noise_std.new_ones(1, 1), 0.0)
    is_unknown = observations.value_variances.isnan()
    known = observations.value_variances.nan_to_num() / scale.square() + MIN_MEASUREMENT_VARIANCE
    measurement_std = values[MEASUREMENT_NOISE.name].exp().where(is_unknown, known.sqrt())
    count, observed = observations.comparison_count, observations.values - shift
    noise_std = torch.cat([noise_std[:, :count], measurement_std], 1)
    site_variance = MEASUREMENT_SITE_VARIANCE * noise_std.detach().square()
    measurements = GaussianLikelihood(
        torch.constant_pad_nd(observed, (count, 0)), site_variance, scale
    )
    is_measurement = torch.arange(shape[1], device=scale.device) >= count
    likelihood = SelectLikelihood(is_measurement, measurements, comparisons)
    return RowModel(noise_std, bias, comparisons, likelihood, observed / scale)


def _build_comparison_likelihood(
    observations: Observations, judge: Judge
) -> IntervalLikelihood | FlipLikelihood:
    tie, strong = judge.tie_threshold, judge.strong_threshold
    lower, upper = judge.noise_std.new_zeros(1, 1) if tie is None else tie, None
    is_hard = observations.is_in_ranking  # Flips of several margins would not be normalised.
    if strong is not None:
        upper = strong if is_hard is None else strong.masked_fill(is_hard, math.inf)
        if observations.is_strong is not None:
            lower = strong.where(observations.is_strong, lower)
            upper = upper.masked_fill(observations.is_strong, math.inf)
    if tie is not None and observations.is_tie is not None:
        lower = (-tie).where(observations.is_tie, lower)
        upper = tie.where(observations.is_tie, math.inf if upper is None else upper)
    if (is_padding := observations.is_padding) is not None:
        lower = lower.masked_fill(is_padding, -math.inf)
        upper = None if upper is None else upper.masked_fill(is_padding, math.inf)
        is_hard = is_padding if is_hard is None else is_hard | is_padding
    interval, flip = IntervalLikelihood(lower, upper), judge.flip_probability
    if flip is None:
        return interval
    flip = flip if is_hard is None else flip.masked_fill(is_hard, 0.0)
    return FlipLikelihood(interval, *judge.get_answer_probabilities(flip))
