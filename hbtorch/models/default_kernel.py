"""The default prior as a GPyTorch kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from botorch.sampling.pathwise.features.generators import GenKernelFeatures
from botorch.sampling.pathwise.features.maps import FeatureMap
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel
from torch import Tensor

from hbtorch.gp.default_prior import LENGTHSCALE, DefaultPrior, PriorFamily
from hbtorch.gp.hyperparameters import Values
from hbtorch.models.batches import flatten_batch, unflatten_batch

DISABLED = -50.0  # The raw value that turns a term off.
# The trend of a study's model in a version 1 state dict. It holds until the next fit.
VERSION_1_TREND = {"relevance_power": 0.0, "trend_mean": 0.8, "trend_std": 0.5}
CUBE_TOLERANCE = 0.25  # Inputs this far outside the unit cube still count as normalised.
MAX_NARROW_RANGE, NARROW_PROBABILITY = 0.25, 1e-4


class DefaultKernel(Kernel):
    """Matérn 5/2 of unit variance plus a linear term, on inputs that it scales to the unit cube.

    An amplitude cannot be told apart from the judge's noise, so only the noise is fitted.

    Args:
        family: The terms and their hyperparameters, which become this kernel's parameters.
        batch_shape: Of the parameters.
        learns_input_scale: If not, the inputs must be normalised already.
    """

    has_lengthscale = True
    input_offset: Tensor
    input_range: Tensor
    has_version_1_trend: Tensor

    def __init__(
        self,
        family: PriorFamily,
        batch_shape: tuple[int, ...] = (),
        learns_input_scale: bool = True,
    ) -> None:
        constraint = GreaterThan(0.0, transform=torch.exp, inv_transform=torch.log)
        size = len(family.lengthscale_factors)
        super().__init__(size, torch.Size(batch_shape), lengthscale_constraint=constraint)
        self.ard_num_dims = None  # GPyTorch would require it to be the number of features.
        self._family, self.learns_input_scale = family, learns_input_scale
        for name, mean, *_ in family.hyperparameters:
            value = torch.tensor(mean, dtype=torch.float64).view(1, -1).repeat(*batch_shape, 1, 1)
            self.register_parameter(name, torch.nn.Parameter(value))
        shape = (*batch_shape, 1, family.feature_count)
        self.register_buffer("input_offset", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("input_range", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("has_version_1_trend", torch.tensor(False))

    @property
    def family(self) -> PriorFamily:
        family, settings = self._family, self._family.settings
        if not (settings.trend_std and self.has_version_1_trend):
            return family
        return replace(family, settings=settings._replace(**VERSION_1_TREND))

    def learn_input_scale(self, x: Tensor, rescales_narrow_columns: bool) -> None:
        """Map the ranges of ``batch x n x d`` inputs to [0, 1], unless they are normalised.

        Inputs in the unit cube stay as they are, but for a column so narrow that points from all
        over the cube would almost never give it.
        """
        self.has_version_1_trend.fill_(False)
        if not self.learns_input_scale or not x.shape[-2]:
            return
        lowest, highest = x.aminmax(dim=-2, keepdim=True)
        span = highest - lowest
        is_outside = (lowest < -CUBE_TOLERANCE) | (highest > 1 + CUBE_TOLERANCE)
        is_rescaled = is_outside.any(-1, keepdim=True).expand_as(span)
        if rescales_narrow_columns:
            count = 1 + (x.sort(-2).values.diff(dim=-2) > 0).sum(-2, keepdim=True)
            is_unlikely = count * span ** (count - 1) < NARROW_PROBABILITY
            is_rescaled = is_rescaled | (is_unlikely & (span < MAX_NARROW_RANGE))
        span = span.where(is_rescaled & (span > 0), 1.0)
        offset = ((lowest + highest - span) / 2).where(is_rescaled, 0.0)
        self.input_offset = offset.to(self.input_offset)
        self.input_range = span.to(self.input_range)

    def get_values(self) -> Values:
        return {
            name: getattr(self, name).reshape(self.batch_shape.numel(), -1)
            for name, *_ in self.family.hyperparameters
        }

    def normalize(self, x: Tensor) -> Tensor:
        return (x - self.input_offset) / self.input_range

    def embed(self, prior: DefaultPrior, x: Tensor) -> Tensor:
        """``... x q x d`` inputs as ``prior`` embeds them."""
        return prior.embed(flatten_batch(self.normalize(x), self.batch_shape))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        prior = self.family.build_prior(self.get_values())
        first, second = self.embed(prior, x1), self.embed(prior, x2)
        if not diag:
            return unflatten_batch(prior.compute_covariance(first, second), self.batch_shape)
        first, second = (
            part.movedim(-2, 0).unsqueeze(-2) for part in torch.broadcast_tensors(first, second)
        )
        diagonal = prior.compute_covariance(first, second)[..., 0, 0].movedim(0, -1)
        return unflatten_batch(diagonal, self.batch_shape, -2)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Version 1 has only lengthscales, one for each feature. The other terms load as off."""
        key, indices = prefix + LENGTHSCALE, self.family.parameter_indices
        if key in state_dict and prefix + "input_range" not in state_dict:
            first_features = [indices.index(index) for index in dict.fromkeys(indices)]
            if state_dict[key].shape[-1] == len(indices):
                state_dict[key] = state_dict[key][..., first_features]
            for name, parameter in self.named_parameters():
                state_dict.setdefault(prefix + name, torch.full_like(parameter, DISABLED))
            state_dict[prefix + "input_offset"] = torch.zeros_like(self.input_offset)
            state_dict[prefix + "input_range"] = torch.ones_like(self.input_range)
            state_dict[prefix + "has_version_1_trend"] = torch.tensor(True)
        super()._load_from_state_dict(state_dict, prefix, *args)


class FunctionFeatureMap(FeatureMap):
    """BoTorch's wrapper for a ``function`` from ``... x q x d`` to ``... x q x num_outputs``."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], num_outputs: int, batch_shape: torch.Size
    ) -> None:
        super().__init__()
        self.function, self.num_outputs, self.batch_shape = function, num_outputs, batch_shape
        self.input_transform = self.output_transform = None

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


@GenKernelFeatures.register(DefaultKernel)
def _draw_features(kernel: DefaultKernel, *, num_inputs: int, num_outputs: int) -> FeatureMap:
    prior = kernel.family.build_prior(kernel.get_values())
    compute_features = prior.draw_features(num_outputs // 2)

    def function(x: Tensor) -> Tensor:
        return unflatten_batch(compute_features(kernel.embed(prior, x)), kernel.batch_shape)

    return FunctionFeatureMap(function, function(kernel.input_offset).shape[-1], kernel.batch_shape)
