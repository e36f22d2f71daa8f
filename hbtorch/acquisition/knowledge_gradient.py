"""The default policy's value of a duel, as BoTorch acquisition functions on the exact posterior."""

from __future__ import annotations

import torch
from botorch.acquisition.acquisition import AcquisitionFunction
from botorch.exceptions import UnsupportedError
from botorch.models.deterministic import DeterministicModel
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from hbtorch.acquisition.duel_value import (
    DEFAULT_WEIGHTS,
    PROBE_STEP,
    Outcome,
    ValueWeights,
    compute_duel_value,
    compute_expected_excess,
    get_probe_factor,
    predict_outcomes,
)
from hbtorch.gp.judges import Judge
from hbtorch.gp.posterior import Projection
from hbtorch.models import SkewGP
from hbtorch.models.hallucinations import Hallucinations


class DuelKnowledgeGradient(AcquisitionFunction):
    """How much the answer to one duel should raise the highest posterior mean.

    The value is exact for the mixture of hallucinations, and counts a tie as a third answer. It is
    in the prior's units.

    With ``q=2`` it values that duel. With ``q=1`` the item meets the last pending point if their
    number is odd, and otherwise the maximizer, so BoTorch's sequential optimisers build a duel one
    item at a time. The other pending points are duels that await their answers, in pairs.

    Args:
        model: The posterior, with no batch.
        X_baseline: ``n x d`` items that could be recommended after the duel, beside its own two.
            By default, the model's datapoints.
        outcome_model: For preference exploration: it maps the acquisition's inputs, including
            ``X_baseline`` if that is given, to the outcomes that ``model`` takes.
        X_pending: ``k x d``.
    """

    model: SkewGP
    X_pending: Tensor | None  # type: ignore[assignment]
    weights = ValueWeights(0.0, 0.0, 0.0, 0.0)

    def __init__(
        self,
        model: SkewGP,
        X_baseline: Tensor | None = None,
        *,
        outcome_model: DeterministicModel | None = None,
        X_pending: Tensor | None = None,
    ) -> None:
        if not isinstance(model, SkewGP):
            raise UnsupportedError(
                f"An answer's value needs the whole posterior: SkewGP, not {type(model).__name__}."
            )
        if model.draws.data.batch_shape:
            raise UnsupportedError(
                "model must have no batch. Use BatchDuelOptimizer for many studies."
            )
        super().__init__(model)
        self.outcome_model = outcome_model
        self.X_baseline = model.datapoints if X_baseline is None else X_baseline
        if self.X_baseline.ndim != 2 or not len(self.X_baseline):
            raise ValueError(
                f"X_baseline must be n x d with n >= 1, got {tuple(self.X_baseline.shape)}."
            )
        self._baseline = (
            model.datapoints.double()[None] if X_baseline is None else self._map_inputs(X_baseline)
        ).detach()
        self.set_X_pending(X_pending)

    def _map_inputs(self, X: Tensor) -> Tensor:
        """``... x q x d`` inputs to ``... x 1 x q x d'`` points of the model."""
        outcomes = X if self.outcome_model is None else self.outcome_model(X)
        self.model.check_points(outcomes)
        return outcomes.double().unsqueeze(-3)

    def set_X_pending(self, X_pending: Tensor | None = None) -> None:
        """Set the ``k x d`` pending points."""
        self.X_pending = None if X_pending is None else X_pending.detach().clone()
        self._prepared_for: Hallucinations | None = None

    @torch.inference_mode(False)
    @torch.no_grad()
    def _prepare(self, current: Hallucinations) -> None:
        """Compute what all duels share under these hallucinations."""
        judge, gp = Judge.build(current.margin_prior.values), current.shared_gp
        means = gp.average_draws().compute_means(self._baseline)
        maximizer = self._baseline.take_along_dim(means.argmax(1, keepdim=True), 1)
        pending = maximizer[:, :0] if self.X_pending is None else self._map_inputs(self.X_pending)
        duel_count, has_opponent = divmod(pending.shape[1], 2)
        if duel_count:
            duels = pending[:, : 2 * duel_count].unflatten(1, (-1, 2))
            gp = gp.condition_on_pending(duels, judge.noise_std)
        self._gp, self._judge, self._reference = gp, judge, gp.project(maximizer)
        self._opponent = pending[:, -1:] if has_opponent else maximizer
        answer_count = self.model.draws.data.is_answer.sum().double()
        self._ucb_coefficient = self.weights.get_ucb_coefficient(answer_count)

        # One short step along each input, relative to the baseline's range.
        steps = PROBE_STEP * (self._baseline.amax(1) - self._baseline.amin(1)).diag_embed()
        probes = maximizer + (steps if self.weights.gradient_weight else steps[:, :0])
        self._projection = gp.project(torch.cat([self._baseline, probes], 1))
        self._differences, self._bounds = self._compare_with_maximizer(self._projection)
        self._prepared_for = current

    def _compare_with_maximizer(self, projection: Projection) -> tuple[Tensor, Tensor]:
        """The differences from the maximizer's utility.

        Returns:
            Their ``... x 1 x q x s`` means under each hallucination, and their ``... x 1 x 1 x q``
            upper confidence bounds.
        """
        gp, reference = self._gp, self._reference
        differences = gp.get_means(projection) - gp.get_means(reference)
        bounds = differences.mean(-1)
        if self.weights.ucb_coefficient:
            variance = gp.get_variance(projection) + gp.get_variance(reference)
            variance = variance - 2 * gp.get_covariance(projection, reference).squeeze(-1)
            variance = variance + differences.var(-1, correction=0)
            bounds = bounds + self._ucb_coefficient * variance.clamp_min(1e-18).sqrt()
        return differences, bounds.unsqueeze(-2)

    @t_batch_mode_transform(assert_output_shape=False)  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        """Value duels.

        Args:
            X: ``... x q x d``, with ``q`` of 1 or 2.

        Returns:
            ``...``.

        Raises:
            UnsupportedError: ``q`` is above 2.
        """
        if X.shape[-2] > 2:
            raise UnsupportedError(
                f"{type(self).__name__} values one duel: q must be 1 or 2, got {X.shape[-2]}."
            )
        if (current := self.model.draws.get_current()) != self._prepared_for:
            self._prepare(current)
        gp, points = self._gp, self._map_inputs(X)
        if X.shape[-2] == 1:
            points = torch.cat([points, self._opponent.expand_as(points)], -2)
        pair = gp.project(points)
        margin_moments = gp.get_difference_moments(pair)

        # The columns are the duel's two items, the baseline and the probes, less the maximizer.
        differences, bounds = self._compare_with_maximizer(pair)
        bounds = torch.cat([bounds, self._bounds.expand(*bounds.shape[:-1], -1)], -1)
        others = pair, self._projection, self._reference
        covariance = -torch.cat([gp.get_covariance(pair, x) for x in others], -1).diff(dim=-2)
        covariance = covariance[..., :-1] - covariance[..., -1:]
        item_count = 2 + self._baseline.shape[1]
        bounds = bounds[..., :item_count] - bounds[..., :item_count].amax(-1, keepdim=True)

        # An answer changes the hallucinations' weights, and the mean under each of them.
        answers, gain = [], torch.zeros_like(bounds[..., 0])
        for probabilities, slopes in predict_outcomes(self._judge, *margin_moments):
            probability = probabilities.mean(-1, keepdim=True)
            shares = (probabilities - probability) / probabilities.shape[-1]
            between = torch.cat([shares @ differences.mT, shares @ self._differences[0].T], -1)
            update = torch.addcmul(between, slopes.mean(-1, keepdim=True), covariance)
            answers.append(Outcome(probability, update[..., :item_count]))
            gain = gain + (update[..., item_count:].square() / probability.clamp_min(1e-6)).sum(-1)

        def compute_maximum(answer: Outcome) -> Tensor:
            """Its ``slope`` already has each item's covariance as a factor."""
            return torch.addcmul(answer.slope, answer.probability, bounds).amax(-1)

        gain = gain * get_probe_factor(self.model.dim) ** 2
        eubo = (compute_expected_excess(*margin_moments) + differences[..., 1:, :]).mean(-1)
        value = compute_duel_value(answers, compute_maximum, eubo, gain, self.weights)
        return value[..., 0, 0].to(X.dtype)


class OptimisticDuelKnowledgeGradient(DuelKnowledgeGradient):
    """The value by which ``DuelOptimizer`` chooses its duels, on the exact posterior.

    It looks past the next answer by crediting uncertain items with some of what they might be
    worth, and adds shares of the better item's expected utility and of what the answer tells about
    the gradient at the maximizer.

    Args:
        model: The posterior, already fitted.
        X_baseline: ``n x d`` items that could be recommended after the duel, beside its own two.
            Pass the datapoints and a few hundred points from all over the space.
        outcome_model: As for ``DuelKnowledgeGradient``.
        X_pending: As for ``DuelKnowledgeGradient``.
    """

    weights = DEFAULT_WEIGHTS
