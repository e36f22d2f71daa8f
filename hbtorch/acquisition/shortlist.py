"""The joint Gaussian of a few items, on which all their duels are valued at once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hbtorch.acquisition.duel_value import (
    Outcome,
    ValueWeights,
    compute_duel_value,
    compute_expected_excess,
    compute_information,
    predict_outcomes,
)
from hbtorch.acquisition.pair_maxima import compute_pair_maxima
from hbtorch.gp.judges import Judge


@dataclass(frozen=True)
class Shortlist:
    """``b`` posteriors of ``n`` items each.

    Attributes:
        judge: Who answers.
        means: ``b x n``.
        covariance: ``b x n x n``.
        sensitivities: ``b x n x k``, each item's covariance with the ``k`` quantities that the
            policy wants to learn, such as the elements of a gradient.
        first_advantage: What a duel's first item gains from its position, in the judge's eyes.
    """

    judge: Judge
    means: Tensor
    covariance: Tensor
    sensitivities: Tensor
    first_advantage: float = 0.0

    def compute_values(
        self, weights: ValueWeights, answer_count: Tensor, first_count: int, penalty: Tensor | None
    ) -> Tensor:
        """The default policy's value of each duel.

        Args:
            weights: Of the value's terms.
            answer_count: ``b x 1``.
            first_count: Only this many items may be a duel's first.
            penalty: ``b x n``, subtracted from an item's merit as a recommendation.

        Returns:
            ``b x first_count x n`` in float32, valid above the diagonal.
        """
        merits = self.means if penalty is None else self.means - penalty
        highest, maximizer = merits.max(1, keepdim=True)
        variance = _center(self.covariance, maximizer).diagonal(dim1=1, dim2=2)
        bounds = torch.addcmul(
            merits, weights.get_ucb_coefficient(answer_count), variance.abs().sqrt()
        )
        top_bound, top = bounds.max(1, keepdim=True)
        # Relative to the top item, float32 resolves the small differences that matter.
        covariance = _center(self.covariance, top).float()
        bounds = (bounds - top_bound).float()
        means = (self.means - highest).float().unsqueeze(1)
        difference = means[..., :first_count].mT - means
        variance = _compute_square_distances(covariance, first_count)
        outcomes = self._predict_outcomes(difference, variance)

        def compute_maximum(outcome: Outcome) -> Tensor:
            return compute_pair_maxima(bounds, covariance, *outcome)

        eubo = compute_expected_excess(difference, variance) + means
        gain = self._compute_gain(outcomes, first_count)
        return compute_duel_value(outcomes, compute_maximum, eubo, gain, weights)

    def compute_gains(self, first_count: int) -> Tensor:
        """``b x first_count x n``, each duel's expected cut in the quantities' total variance."""
        means = self.means.float().unsqueeze(1)
        variance = _compute_square_distances(self.covariance, first_count).float()
        outcomes = self._predict_outcomes(means[..., :first_count].mT - means, variance)
        return self._compute_gain(outcomes, first_count)

    def _predict_outcomes(self, difference: Tensor, variance: Tensor) -> list[Outcome]:
        shifted = difference + self.first_advantage if self.first_advantage else difference
        return predict_outcomes(self.judge, shifted, variance)

    def _compute_gain(self, outcomes: list[Outcome], first_count: int) -> Tensor:
        centered = (self.sensitivities - self.sensitivities[:, :1]).float()
        distances = _compute_square_distances(centered.bmm(centered.mT), first_count)
        return compute_information(outcomes) * distances

    def condition_on_pending(self, first: int, second: int) -> Shortlist:
        """As if the duel of these two items had been answered, without moving the means."""
        covariance, sensitivities = (
            part[:, first, None] - part[:, second, None]
            for part in (self.covariance, self.sensitivities)
        )
        variance = (covariance[..., first, None] - covariance[..., second, None]).clamp_min(0)
        gain = covariance.mT / (variance + 2 * self.judge.noise_std.square().unsqueeze(2))
        return replace(
            self,
            covariance=self.covariance - gain * covariance,
            sensitivities=self.sensitivities - gain * sensitivities,
        )


def _center(covariance: Tensor, index: Tensor) -> Tensor:
    """The ``b x n x n`` covariance of differences from the item at ``b x 1`` ``index``."""
    row = covariance.take_along_dim(index.unsqueeze(2), 1)
    return covariance - row.mT - (row - row.gather(2, index.unsqueeze(2)))


def _compute_square_distances(gram: Tensor, first_count: int) -> Tensor:
    norms = gram.diagonal(dim1=1, dim2=2).contiguous().unsqueeze(1)
    return (norms[..., :first_count].mT + norms).sub_(gram[:, :first_count], alpha=2).clamp_min_(0)
