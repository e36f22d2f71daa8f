"""The default prior on features in the unit cube. docs/choosing-duels.md gives its reasons.

The utility is the sum of a Matérn 5/2 process of unit variance, a linear function, a quadratic
trend over the ranges that the user chose, and an effect of each item that has equal rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from hbtorch.gp.hyperparameters import Hyperparameter, Values
from hbtorch.gp.matern import (
    DISTANCE_SCALE,
    LOG_2,
    add_product,
    compute_matern,
    compute_matern_vjp,
    compute_matern_with_slopes,
    multiply,
)

LENGTHSCALE, LINEAR_STD, IDENTITY_STD = "raw_lengthscale", "raw_linear_std", "raw_identity_std"
GUESS_STD = 1.0  # Of the coefficient of the user's guess of the utility.


class PriorSettings(NamedTuple):
    """The constants of the default prior. Standard deviations of scales are of their logs.

    Attributes:
        lengthscale: The typical lengthscale over the square root of the number of parameters.
        shared_std: Of the lengthscales' common factor.
        own_std: Of each lengthscale's own factor.
        own_degrees_of_freedom: Of the same. Heavy tails let a few parameters matter far more.
        linear_std: The typical standard deviation of the linear term over the cube.
        linear_log_std: Of the same.
        relevance_power: A parameter's share of the linear term and the trend is its inverse
            lengthscale to this power.
        trend_mean: Of the quadratic trend's height.
        trend_std: Of the same.
        lengthscale_growth: What each parameter adds to ``lengthscale``.
    """

    lengthscale: float
    shared_std: float
    own_std: float
    own_degrees_of_freedom: float = 1e9
    linear_std: float = 0.0
    linear_log_std: float = 0.5
    relevance_power: float = 1.0
    trend_mean: float = 0.0
    trend_std: float = 0.0
    lengthscale_growth: float = 0.0


MAX_TYPICAL_LENGTHSCALE = 0.8
# In many dimensions the answers can resolve little beyond the linear term and the trend.
BOX_SETTINGS = PriorSettings(
    lengthscale=0.1,
    shared_std=0.8,
    own_std=0.3,
    own_degrees_of_freedom=3.0,
    linear_std=1.4,
    relevance_power=0.7,
    trend_mean=0.85,
    trend_std=0.55,
    lengthscale_growth=0.017,
)
# For features whose ranges nobody chose around an optimum: those of a pool or a data set.
PLAIN_SETTINGS = PriorSettings(
    lengthscale=0.35,
    shared_std=0.6,
    own_std=0.5,
    linear_std=0.6,
    linear_log_std=0.8,
)
# The paper's prior has mean zero and no linear term.
PAPER_SETTINGS = PriorSettings(lengthscale=0.2, shared_std=0.3, own_std=0.3)


@dataclass(frozen=True)
class DefaultPrior:
    """A ``Prior`` whose embedding holds the scaled point, a basis, the mean and an item's index.

    The covariance is the Matérn correlation of the scaled points plus the product of the bases.
    A term that is None has no columns in the embedding, and costs nothing.

    Attributes:
        center: ``d``, the origin of all terms. The trend has its maximum there.
        scale: ``b x 1 x d``, ``DISTANCE_SCALE`` over the lengthscales.
        linear_weights: ``b x 1 x d``, the standard deviations of the linear term's slopes.
        trend_weights: ``b x d x 2``, from squared offsets to the trend's basis function and mean.
        trend_levels: ``b x 1 x 2``, which centre those two over the cube.
        mean_slopes: ``d x 1``, a known linear part of the mean. It needs a trend, which may be 0.
        identity_variance: ``b x 1 x 1``, of an item's own effect. The last feature is then the
            item's index, or 0 for an item that needs no effect.
    """

    center: Tensor
    scale: Tensor
    linear_weights: Tensor | None
    trend_weights: Tensor | None
    trend_levels: Tensor | None
    mean_slopes: Tensor | None
    identity_variance: Tensor | None

    @cached_property
    def _sizes(self) -> list[int]:
        size, has_trend = self.scale.shape[-1], int(self.trend_weights is not None)
        basis_size = size * (self.linear_weights is not None) + has_trend
        return [size, basis_size, has_trend, int(self.identity_variance is not None)]

    def to(self, dtype: torch.dtype) -> DefaultPrior:
        members = (getattr(self, field.name) for field in fields(self))
        return DefaultPrior(*(None if member is None else member.to(dtype) for member in members))  # type: ignore[arg-type]

    def embed(self, x: Tensor) -> Tensor:
        offset = x - self.center
        parts = [offset * self.scale]
        if self.linear_weights is not None:
            parts.append(offset * self.linear_weights)
        if self.trend_weights is not None and self.trend_levels is not None:
            trend = multiply(offset * offset, self.trend_weights) + self.trend_levels
            if self.mean_slopes is not None:
                trend = trend + torch.constant_pad_nd(offset @ self.mean_slopes, (1, 0))
            parts.append(trend)
        if self.identity_variance is not None:
            parts.append(x[..., -1:].expand(*parts[0].shape[:-1], 1))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def _split(self, embedded: Tensor) -> Sequence[Tensor]:
        return embedded.split_with_sizes(self._sizes, -1)

    def compute_mean(self, embedded: Tensor) -> Tensor:
        if self.trend_weights is None:
            return embedded.new_zeros(*embedded.shape[:-1], 1)
        return embedded.narrow(-1, sum(self._sizes[:2]), 1)

    def compute_variance(self, embedded: Tensor) -> Tensor:
        _, basis, _, index = self._split(embedded)
        variance = (basis * basis).sum(-1) + 1
        if self.identity_variance is None:
            return variance
        return variance + (self.identity_variance * (index > 0.5))[..., 0]

    def compute_covariance(self, first: Tensor, second: Tensor) -> Tensor:
        parts, other_parts = self._split(first), self._split(second)
        return self._add_terms(compute_matern(parts[0], other_parts[0]), parts, other_parts)

    def _add_terms(
        self, matern: Tensor, parts: Sequence[Tensor], other_parts: Sequence[Tensor]
    ) -> Tensor:
        covariance = add_product(matern, parts[1], other_parts[1]) if self._sizes[1] else matern
        if self.identity_variance is None:
            return covariance
        is_same = ((parts[3] - other_parts[3].mT).abs() < 0.5) & (parts[3] > 0.5)
        return covariance + self.identity_variance * is_same

    def linearize(
        self, x: Tensor, embedded_points: Tensor
    ) -> tuple[Tensor, Tensor, Callable[[Tensor, Tensor | None, Tensor | None], Tensor]]:
        """Evaluate at ``x``, with a gradient that costs a third of autograd's time.

        Args:
            x: ``b x q x d``.
            embedded_points: ``b x n x e``.

        Returns:
            The embedding of ``x``, its ``b x q x n`` covariance with the points, and a function
            from gradients in that covariance, in the ``b x q x 1`` mean (None is 1) and in the
            ``b x q x 1`` variance (None is 0) to the gradient in ``x``.
        """
        embedded = self.embed(x)
        parts, other_parts = self._split(embedded), self._split(embedded_points)
        matern, slopes = compute_matern_with_slopes(parts[0], other_parts[0])

        def vjp(
            grad_covariance: Tensor, grad_mean: Tensor | None, grad_variance: Tensor | None
        ) -> Tensor:
            gradient = compute_matern_vjp(parts[0], other_parts[0], slopes * grad_covariance)
            gradient *= self.scale
            if not self._sizes[1]:
                return gradient
            grad_basis = grad_covariance.bmm(other_parts[1])
            if grad_variance is not None:
                grad_basis = torch.addcmul(grad_basis, grad_variance, parts[1], value=2)
            if self.linear_weights is not None:
                gradient.addcmul_(grad_basis.narrow(2, 0, x.shape[2]), self.linear_weights)
            if self.trend_weights is not None:
                grad_trend = torch.constant_pad_nd(grad_basis[..., -1:], (0, 1), 1.0)
                if grad_mean is not None:
                    grad_trend[..., 1:] = grad_mean
                gradient.addcmul_(grad_trend.bmm(self.trend_weights.mT), x - self.center, value=2)
                if self.mean_slopes is not None:
                    gradient.addcmul_(grad_trend[..., 1:], self.mean_slopes.T)
            return gradient

        return embedded, self._add_terms(matern, parts, other_parts), vjp

    def draw_features(
        self, count: int, generator: torch.Generator | None = None
    ) -> Callable[[Tensor], Tensor]:
        """Random features whose inner products estimate the covariance without bias.

        Args:
            count: The number of frequencies, for each batch entry.
            generator: None is torch's global one.

        Returns:
            A function from ``... x b x q x e`` embeddings to ``... x b x q x k`` features.
        """
        batch_size, _, size = self.scale.shape
        normals = self.scale.new_empty(batch_size, size + 6, count).normal_(generator=generator)
        # The Matérn 5/2 spectrum is Student's t with 5 degrees of freedom.
        frequencies = LOG_2 * normals[:, :size] / normals[:, size:-1].norm(dim=1, keepdim=True)

        def compute_waves(phases: Tensor) -> Tensor:
            return torch.cat([phases.cos(), phases.sin()], -1) * count**-0.5

        def compute_features(embedded: Tensor) -> Tensor:
            scaled, basis, _, index = self._split(embedded)
            features = [compute_waves(scaled @ frequencies), basis]
            if self.identity_variance is not None:
                waves = compute_waves(10 * index.round() * normals[:, -1:])
                features.append(waves * self.identity_variance.sqrt() * (index > 0.5))
            return torch.cat(features, -1)

        return compute_features


@dataclass(frozen=True)
class PriorFamily:
    """The default priors over one space, by their hyperparameters.

    The features are those of the parameters, then the optional guess and the optional index.

    Attributes:
        parameter_indices: For each feature of a parameter, which parameter that is. The features
            of one parameter share a lengthscale.
        lengthscale_factors: For each parameter, a factor on its typical lengthscale.
        has_trend: For each parameter, whether the quadratic trend curves along it.
        center: For each feature of a parameter, where the trend has its maximum. None is 0.5.
        has_guess: Whether a feature holds a guess of the utility, with mean 0.5 and variance 1.
        guess_mean: Of that feature's coefficient.
        identity_std: The typical standard deviation of an item's own effect. If it is not 0, the
            last feature is an index that tells equal rows apart.
        settings: The constants.
    """

    parameter_indices: tuple[int, ...]
    lengthscale_factors: tuple[float, ...]
    has_trend: tuple[bool, ...]
    center: tuple[float, ...] | None = None
    has_guess: bool = False
    guess_mean: float = 1.0
    identity_std: float = 0.0
    settings: PriorSettings = PLAIN_SETTINGS

    @classmethod
    def create_plain(cls, dimension: int, settings: PriorSettings) -> PriorFamily:
        """One lengthscale for each of ``dimension`` features, and no trend."""
        return cls(
            tuple(range(dimension)), (1.0,) * dimension, (False,) * dimension, settings=settings
        )

    @property
    def has_identity(self) -> bool:
        return self.identity_std > 0

    @property
    def feature_count(self) -> int:
        return len(self.parameter_indices) + self.has_guess + self.has_identity

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        settings, size = self.settings, len(self.lengthscale_factors)
        typical = settings.lengthscale + settings.lengthscale_growth * size
        typical = min(typical, MAX_TYPICAL_LENGTHSCALE) * math.sqrt(size)
        means = tuple(math.log(typical * factor) for factor in self.lengthscale_factors)
        result = [
            Hyperparameter(
                LENGTHSCALE,
                means,
                settings.own_std,
                lower=-8.0,
                upper=8.0,
                size=size,
                shared_std=settings.shared_std,
                degrees_of_freedom=settings.own_degrees_of_freedom,
            )
        ]
        if settings.linear_std:
            mean = math.log(settings.linear_std)
            result.append(
                Hyperparameter(LINEAR_STD, mean, settings.linear_log_std, -6, 4, information=0.03)
            )
        if self.has_identity:
            result.append(Hyperparameter(IDENTITY_STD, math.log(self.identity_std), 1.0, -6, 3))
        return tuple(result)

    def build_prior(self, values: Values) -> DefaultPrior:
        """The ``b`` priors with these hyperparameters, in their dtype and on their device."""
        log_lengthscale, settings = values[LENGTHSCALE].unsqueeze(1), self.settings
        constants = _get_constants(self, log_lengthscale.dtype, log_lengthscale.device)

        def expand(weights: Tensor) -> Tensor:
            return weights if constants.expansion is None else weights @ constants.expansion

        scale = expand((math.log(DISTANCE_SCALE) - log_lengthscale).exp())
        linear_weights = trend_weights = trend_levels = identity_variance = None
        if settings.linear_std or constants.trend is not None:
            logits = (constants.log_factors - log_lengthscale) * (2 * settings.relevance_power)
            log_relevance = logits.log_softmax(2) / 2
            log_std = values[LINEAR_STD].unsqueeze(2) if settings.linear_std else -math.inf
            linear_weights = expand((log_relevance + log_std).exp() * constants.linear_weights)
            if constants.guess_std is not None:
                linear_weights = linear_weights + constants.guess_std
        if constants.trend is not None:
            trend_weights = expand(log_relevance.exp()).mT * constants.trend
            trend_levels = trend_weights.sum(1, keepdim=True) / -12
        if self.has_identity:
            identity_variance = (2 * values[IDENTITY_STD]).exp().unsqueeze(2)
        trend = trend_weights, trend_levels, constants.mean_slopes
        return DefaultPrior(constants.center, scale, linear_weights, *trend, identity_variance)


class _Constants(NamedTuple):
    """A family's tensors, for ``p`` parameters and ``d`` features. None stands for no effect.

    Attributes:
        log_factors: ``p``, the logs of ``lengthscale_factors``.
        linear_weights: ``p``, for a linear term of unit variance.
        expansion: ``p x d``, from parameters to their features.
        center: ``d``.
        trend: ``d x 2``, ``DefaultPrior.trend_weights`` at a relevance of 1.
        guess_std: ``d``, nonzero at the guess.
        mean_slopes: ``d x 1``, likewise.
    """

    log_factors: Tensor
    linear_weights: Tensor
    expansion: Tensor | None
    center: Tensor
    trend: Tensor | None
    guess_std: Tensor | None
    mean_slopes: Tensor | None


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _get_constants(family: PriorFamily, dtype: torch.dtype, device: torch.device) -> _Constants:
    def convert(values: object) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=device)

    size, own_count = len(family.lengthscale_factors), len(family.parameter_indices)
    extra_count, settings = family.feature_count - own_count, family.settings
    factors = convert(family.lengthscale_factors)
    expansion = convert(list(range(size)))[:, None] == convert(
        [*family.parameter_indices, *[-1] * extra_count]
    )
    # A uniform feature has variance 1/12, and its centred square 1/180.
    curvature = -math.sqrt(180 * size / max(sum(family.has_trend), 1))
    heights = convert([settings.trend_std, settings.trend_mean])
    trend = (convert(family.has_trend) @ expansion.to(dtype))[:, None] * curvature * heights
    has_trend = any(family.has_trend) and bool(settings.trend_std or settings.trend_mean)
    is_guess = convert([0] * own_count + [1] * family.has_guess + [0] * family.has_identity)
    return _Constants(
        factors.log(),
        math.sqrt(12) / factors,
        expansion.to(dtype) if family.feature_count > size else None,
        convert([*(family.center or [0.5] * own_count), *[0.5] * extra_count]),
        trend if has_trend or family.has_guess else None,
        GUESS_STD * is_guess if family.has_guess else None,
        family.guess_mean * is_guess[:, None] if family.has_guess else None,
    )
