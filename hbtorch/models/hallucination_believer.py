"""One hallucination of the margins, which leaves a plain Gaussian process."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import torch
from botorch.exceptions import UnsupportedError
from botorch.models.transforms.input import InputTransform
from botorch.posteriors import GPyTorchPosterior
from botorch.sampling import MCSampler
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from gpytorch.mlls import MarginalLogLikelihood
from linear_operator.operators import DenseLinearOperator, LinearOperator
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from hbtorch.gp.answers import Ranking
from hbtorch.gp.hallucination import MarginSampler
from hbtorch.models.batches import flatten_batch, unflatten_batch
from hbtorch.models.data import DuelData
from hbtorch.models.duel_model import INERT_VARIANCE, DuelModel, InertLikelihood, add_noise
from hbtorch.models.hallucinations import SamplingConfig
from hbtorch.models.prior_module import JudgeOptions, PriorModule


class Fantasies(NamedTuple):
    """Utilities drawn from the model itself. Each is ``... x n x (d or 1)``; batches broadcast."""

    inputs: Tensor
    values: Tensor
    noise: Tensor


def _join(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate along dimension -2, and broadcast the batches."""
    batch = torch.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    return torch.cat([part.expand(*batch, -1, -1) for part in (first, second)], -2)


def _draw_once(sampler: MarginSampler, count: int | None) -> Tensor:
    return sampler.draw(1)[0]


def configure_single_draw(hallucinate_winner: bool) -> SamplingConfig:
    return SamplingConfig(1, 1, _draw_once, hallucinate_winner)


class HallucinationBeliever(DuelModel):
    """The GP given one exact draw of the duels' hidden margins. Any acquisition can use it.

    One hallucination is for choosing the next duel. For predictions, use ``SkewGP``.

    Args:
        datapoints: ``batch x n x d``. Its dtype and device are the model's. Each batch entry is a
            data set with a fit of its own.
        comparisons: ``batch x m x 2`` rows of (winner, loser) indices, or ``batch x m x k`` with
            the chosen item first. In a batch, rows of -1 pad a shorter data set.
        covar_module: Any GPyTorch kernel. The default scales the inputs by itself.
        input_transform: Applied before the kernel and the mean.
        ties: ``batch x t x 2`` indices.
        rankings: Answers that order several items, the same for each batch entry.
        judges: Who gave each comparison, as text or numbers. Like the next two, it may go on to
            cover the ties and then the rankings.
        strengths: For each comparison, 1, or 2 for a strong preference.
        winner_shown_first: For each comparison, True, False, or None if unknown.
        train_X: ``batch x v x d`` points whose utility was measured.
        train_Y: ``batch x v x 1`` measurements. Their units become the posterior's. With a given
            kernel or mean, they are of that process itself.
        train_Yvar: ``batch x v x 1`` noise variances. None fits one.
        mean_module: Any GPyTorch mean. The default is zero.
        noise_std: The judge's noise on each item. None fits it.
        tie_threshold: None fits it if there are ties, and makes it zero otherwise.
        flip_probability: Of a duel's answer being the opposite of its margin. None fits it, or
            makes it zero if ``covar_module`` or ``noise_std`` is given.
        hallucinate_winner: Also condition on a drawn value at the winner, as the paper does.
        seed: None follows ``torch.manual_seed``.

    Raises:
        ValueError: An argument is invalid. The message names it and its row.
    """

    _fantasies: Fantasies | None = None

    def __init__(
        self,
        datapoints: Tensor,
        comparisons: Tensor | None,
        covar_module: Kernel | None = None,
        input_transform: InputTransform | None = None,
        *,
        ties: Tensor | None = None,
        rankings: Sequence[Ranking] | None = None,
        judges: Tensor | Sequence[Hashable] | None = None,
        strengths: Tensor | Sequence[int] | None = None,
        winner_shown_first: Tensor | Sequence[bool | None] | None = None,
        train_X: Tensor | None = None,
        train_Y: Tensor | None = None,
        train_Yvar: Tensor | None = None,
        mean_module: Mean | None = None,
        noise_std: float | None = None,
        tie_threshold: float | None = None,
        flip_probability: float | None = None,
        hallucinate_winner: bool = False,
        seed: int | None = None,
    ) -> None:
        details = (judges, strengths, winner_shown_first)
        measurements = (train_X, train_Y, train_Yvar)
        data = DuelData.parse(datapoints, comparisons, ties, rankings, details, measurements)
        options = JudgeOptions(noise_std, tie_threshold, flip_probability)
        prior = PriorModule(data, covar_module, mean_module, input_transform, options)
        self._assemble(data, prior, configure_single_draw(hallucinate_winner), seed)

    @property
    def hallucinate_winner(self) -> bool:
        return self.draws.config.hallucinate_winner

    @property
    def _input_batch_shape(self) -> torch.Size:  # type: ignore[override]
        if self._fantasies is None:
            return self.draws.data.batch_shape
        shapes = (part.shape[:-2] for part in self._fantasies)
        return torch.broadcast_shapes(self.draws.data.batch_shape, *shapes)

    @property
    def train_inputs(self) -> tuple[Tensor]:  # type: ignore[override]
        winner = self.winner.expand(*self.batch_shape, -1, -1)
        return (winner if self._fantasies is None else _join(winner, self._fantasies.inputs),)

    @property
    def train_targets(self) -> Tensor:  # type: ignore[override]
        own = super().train_targets.expand(*self.batch_shape, -1)
        fantasies = self._fantasies
        return own if fantasies is None else _join(own[..., None], fantasies.values)[..., 0]

    def _build_posterior(
        self, X: Tensor, noise: Tensor | None, judge: int | None
    ) -> GPyTorchPosterior:
        if self._fantasies is None:
            gp, projection, covariance = self._project(X, judge)
            means = unflatten_batch(gp.get_means(projection), self.draws.data.batch_shape)
        else:
            means, covariance = self._apply_fantasies(X, self._fantasies, judge)
        distribution = MultivariateNormal(
            means.squeeze(-1).to(X.dtype), add_noise(covariance, noise)
        )
        return GPyTorchPosterior(distribution)

    def _apply_fantasies(
        self, X: Tensor, fantasies: Fantasies, judge: int | None
    ) -> tuple[Tensor, LinearOperator]:
        gp = self.draws.get_current().get_gp(judge)
        batch_shape = self.draws.data.batch_shape
        projection = gp.project(flatten_batch(_join(fantasies.inputs, X).double(), batch_shape))
        means = unflatten_batch(gp.get_means(projection), batch_shape)
        joint = unflatten_batch(gp.get_covariance(projection, projection), batch_shape)
        n = fantasies.inputs.shape[-2]
        root = psd_safe_cholesky(joint[..., :n, :n] + fantasies.noise[..., 0].diag_embed())
        gain = torch.linalg.solve_triangular(root, joint[..., :n, n:], upper=False).mT
        scores = torch.linalg.solve_triangular(
            root, fantasies.values - means[..., :n, :], upper=False
        )
        means, covariance = means[..., n:, :] + gain @ scores, joint[..., n:, n:] - gain @ gain.mT
        return means, DenseLinearOperator(covariance.to(X.dtype).expand(*means.shape[:-1], -1))

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **kwargs: Any
    ) -> Self:
        """Add measurements of the utility, and draw the margins again.

        Values with more batch dimensions than the model are BoTorch's fantasies: draws from this
        model itself, under which its hallucination stays valid. The result then shares it.

        Args:
            X: ``... x n x d``.
            Y: ``... x n x 1``, in the units of the posterior.
            noise: Their variance, by default the judge's.
            kwargs: Ignored.

        Returns:
            A new model with these hyperparameters.
        """
        self._check_values(X, Y)
        has_batch = max(X.ndim, Y.ndim) > self.datapoints.ndim
        if has_batch or self._fantasies is not None:
            return self._add_fantasies(X, Y, noise)
        return self._condition_on_measurements(X, Y, noise)

    def _add_fantasies(self, X: Tensor, Y: Tensor, noise: Tensor | None) -> Self:
        noise = (self._get_noise_variance() if noise is None else noise).to(Y)
        added = Fantasies(X, Y, noise.expand(torch.broadcast_shapes(noise.shape, Y.shape[-2:])))
        if self._fantasies is not None:
            added = Fantasies(*map(_join, self._fantasies, added))
        model = copy.copy(self)
        model._modules, model._fantasies = dict(self._modules), added
        inert = added.noise.new_full((*model.batch_shape, 1, 1), INERT_VARIANCE)
        model._modules["likelihood"] = InertLikelihood(inert[..., 0])
        model.likelihood.noise_covar.noise = _join(inert, added.noise)[..., 0]
        return model

    def get_fantasy_model(
        self, inputs: Tensor | list[Tensor], targets: Tensor, noise: Tensor | None = None
    ) -> Self:
        """GPyTorch's name for ``condition_on_observations``, with no output dimension."""
        X = inputs if isinstance(inputs, Tensor) else inputs[0]
        noise = None if noise is None else noise[..., None]
        return self.condition_on_observations(X, targets[..., None], noise)

    def fantasize(
        self, X: Tensor, sampler: MCSampler, observation_noise: Tensor | None = None, **kwargs: Any
    ) -> Self:
        """Condition on sampled utilities at ``X``, seen through the judge's noise by default."""
        if observation_noise is None:
            observation_noise = self._get_noise_variance()
        return super().fantasize(X, sampler, observation_noise, **kwargs)

    def duel_probability(self, a: Tensor, b: Tensor, *, judge: Hashable = None) -> Tensor:
        """As ``SkewGP.duel_probability``, but given this one hallucination."""
        self._raise_if_fantasy("duel_probability")
        return super().duel_probability(a, b, judge=judge)

    def custom_fit(
        self, mll: MarginalLogLikelihood, *args: Any, **kwargs: Any
    ) -> MarginalLogLikelihood:
        self._raise_if_fantasy("Fitting")
        return super().custom_fit(mll, *args, **kwargs)

    def _derive(self, *args: Any) -> Any:
        self._raise_if_fantasy("A new hallucination")
        return super()._derive(*args)

    def _raise_if_fantasy(self, action: str) -> None:
        if self._fantasies is not None:
            raise UnsupportedError(
                f"{action} would ignore the fantasies that this model was conditioned on. "
                "Use the model that it came from."
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if self._fantasies is not None:
            self._fantasies = Fantasies(*map(fn, self._fantasies))
        return super()._apply(fn, recurse)
