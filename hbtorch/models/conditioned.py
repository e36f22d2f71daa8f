"""The hallucinated GP's mean, kernel and random features, for BoTorch code that asks for them."""

from __future__ import annotations

from typing import Any, cast

import torch
from botorch.sampling.pathwise.features.generators import GenKernelFeatures
from botorch.sampling.pathwise.features.maps import FeatureMap
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from torch import Tensor

from hbtorch.gp.paths import PosteriorFeatures
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.models.batches import flatten_batch, unflatten_batch
from hbtorch.models.default_kernel import FunctionFeatureMap
from hbtorch.models.hallucinations import HallucinationCache
from hbtorch.models.module_prior import TransformedPrior


class _Conditioned:
    """Converts inputs for the core. An ensemble's hallucinations are its last batch dimension."""

    draws: HallucinationCache
    is_ensemble: bool

    def attach(self, draws: HallucinationCache, is_ensemble: bool) -> None:
        self.__dict__.update(draws=draws, is_ensemble=is_ensemble)  # The model owns that module.

    def convert_inputs(self, *inputs: Tensor) -> list[Tensor]:
        """``... x batch [x s] x q x d`` to float64 ``[s x] ... x b x q x d``."""
        batch_shape = self.draws.data.batch_shape
        if self.is_ensemble:
            ndim = max(len(batch_shape) + 3, *(x.ndim for x in inputs))
            inputs = tuple(x[(None,) * (ndim - x.ndim)].movedim(-3, 0) for x in inputs)
        return [flatten_batch(x.double(), batch_shape) for x in inputs]

    def convert_output(self, result: Tensor) -> Tensor:
        """The inverse of ``convert_inputs``, for a result with two trailing dimensions."""
        result = unflatten_batch(result, self.draws.data.batch_shape)
        return result.movedim(0, -3) if self.is_ensemble else result


class ConditionedMean(_Conditioned, Mean):
    """The mean given the hallucinations."""

    def __init__(self, draws: HallucinationCache, is_ensemble: bool) -> None:
        super().__init__()
        self.attach(draws, is_ensemble)

    def forward(self, x: Tensor) -> Tensor:
        gp = self.draws.get_current().gp
        embedded, cross, _ = gp.project(*self.convert_inputs(x))
        weights = gp.weights
        if self.is_ensemble:
            weights = weights.movedim(2, 0)[(slice(None), *[None] * (cross.ndim - 4), ..., None)]
        means = torch.einsum("...qr,...rk->...qk", cross, weights) + gp.prior.compute_mean(embedded)
        return self.convert_output(means).squeeze(-1).to(x.dtype)


class ConditionedKernel(_Conditioned, Kernel):
    """The covariance given the margins. It does not depend on their values.

    Args:
        draws: The model's.
        ensemble_size: The number of hallucinations, if they are a batch dimension.
        judge: Whose utility it is of. None is the shared one.
    """

    def __init__(
        self, draws: HallucinationCache, ensemble_size: int | None = None, judge: int | None = None
    ) -> None:
        sizes = () if ensemble_size is None else (ensemble_size,)
        super().__init__(batch_shape=draws.data.batch_shape + sizes)
        self.attach(draws, bool(sizes))
        self.judge = judge

    @property
    def dtype(self) -> torch.dtype:
        return self.draws.data.datapoints.dtype

    @property
    def device(self) -> torch.device:
        return self.draws.data.datapoints.device

    @property
    def lengthscale(self) -> Tensor | None:
        """The prior kernel's, from which Ax reads feature importances."""
        kernel = self.draws.prior.kernel
        return getattr(kernel, "base_kernel", kernel).lengthscale

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        gp: ConditionalGP = self.draws.get_current().get_gp(self.judge)
        first, second = self.convert_inputs(x1, x2)
        if not diag:
            result = self.convert_output(gp.get_covariance(gp.project(first), gp.project(second)))
        elif torch.equal(x1, x2):
            result = self.convert_output(gp.get_variance(gp.project(first)).unsqueeze(-1))[..., 0]
        else:
            pairs = (x.movedim(-2, 0).unsqueeze(-2) for x in torch.broadcast_tensors(first, second))
            diagonal = gp.get_covariance(*map(gp.project, pairs))[..., 0].movedim(0, -2)
            result = self.convert_output(diagonal)[..., 0]
        event_shape = result.shape[-1:] if diag else result.shape[-2:]
        shape = torch.broadcast_shapes(result.shape, self.batch_shape + event_shape)
        return result.to(x1.dtype).expand(shape)


@GenKernelFeatures.register(ConditionedKernel)
def _draw_features(kernel: ConditionedKernel, *, num_inputs: int, num_outputs: int) -> FeatureMap:
    current = kernel.draws.get_current()
    gp = current.shared_gp
    scale = 1 if current.units is None else current.units[0].unsqueeze(2)
    prior_features = cast(TransformedPrior, gp.prior).draw_features(num_outputs // 2, gp.embedded)
    features = PosteriorFeatures.create(gp, prior_features)

    def function(x: Tensor) -> Tensor:
        return kernel.convert_output(
            scale * features.compute_features(*kernel.convert_inputs(x))
        ).to(x.dtype)

    return FunctionFeatureMap(function, features.correction.shape[2], kernel.batch_shape)
