"""GPyTorch kernels and means, and BoTorch input transforms, as a ``Prior`` of the core."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from botorch.sampling.pathwise.features.generators import gen_kernel_features
from gpytorch.kernels import Kernel
from linear_operator import to_dense
from torch import Tensor

from hbtorch.gp.default_prior import DefaultPrior
from hbtorch.models.batches import flatten_batch, unflatten_batch

# Calls a function, while the modules' parameters may be replaced by tensors that carry a gradient.
type Caller = Callable[..., Any]


@dataclass(frozen=True)
class KernelPrior:
    """A prior of mean zero with any GPyTorch kernel. A point is its own embedding."""

    kernel: Kernel
    batch_shape: torch.Size
    call: Caller

    def embed(self, x: Tensor) -> Tensor:
        return x

    def compute_mean(self, embedded: Tensor) -> Tensor:
        return embedded.new_zeros(*embedded.shape[:-1], 1)

    def compute_variance(self, embedded: Tensor) -> Tensor:
        x = self._select_columns(embedded)
        variance = self.call(lambda: to_dense(self.kernel.forward(x, x, diag=True)))
        if variance.ndim == x.ndim:  # Some kernels ignore `diag`.
            variance = variance.diagonal(dim1=-2, dim2=-1)
        return flatten_batch(variance.unsqueeze(-1), self.batch_shape).squeeze(-1)

    def compute_covariance(self, first: Tensor, second: Tensor) -> Tensor:
        x1, x2 = self._select_columns(first), self._select_columns(second)
        if not (x1.numel() and x2.numel()):
            return 0 * first[..., :1] * second[..., :1].mT
        if x1.shape[:-2] != x2.shape[:-2]:
            batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
            x1, x2 = x1.expand(*batch, -1, -1), x2.expand(*batch, -1, -1)
        return flatten_batch(
            self.call(lambda: to_dense(self.kernel.forward(x1, x2))), self.batch_shape
        )

    def draw_features(self, count: int, dimension: int) -> Callable[[Tensor], Tensor]:
        """As ``DefaultPrior.draw_features``, for embeddings of ``dimension`` columns."""
        features = gen_kernel_features(self.kernel, dimension, 2 * count)
        return lambda x: flatten_batch(
            features(unflatten_batch(x, self.batch_shape)), self.batch_shape
        )

    def _select_columns(self, embedded: Tensor) -> Tensor:
        x = unflatten_batch(embedded, self.batch_shape)
        columns = self.kernel.active_dims
        return x if columns is None else x.index_select(-1, columns)


@dataclass(frozen=True)
class TransformedPrior:
    """``base`` on transformed inputs, plus an optional mean, which ends the embedding.

    Attributes:
        base: The prior on the transformed inputs.
        transform: Applied first. ``mean`` takes its result.
        normalize: Applied after it, for ``base`` alone.
        mean: From ``... x q x d`` to ``... x q``.
        batch_shape: Of the modules.
        call: Runs the modules.
    """

    base: DefaultPrior | KernelPrior
    transform: Callable[[Tensor], Tensor] | None
    normalize: Callable[[Tensor], Tensor] | None
    mean: Callable[[Tensor], Tensor] | None
    batch_shape: torch.Size
    call: Caller

    def embed(self, x: Tensor) -> Tensor:
        if self.transform is None and self.normalize is None and self.mean is None:
            return self.base.embed(x)
        x = unflatten_batch(x, self.batch_shape)
        x = x if self.transform is None else self.call(self.transform, x)
        features = x if self.normalize is None else self.normalize(x)
        embedded = self.base.embed(flatten_batch(features, self.batch_shape))
        if self.mean is None:
            return embedded
        mean = flatten_batch(self.call(self.mean, x).unsqueeze(-1), self.batch_shape)
        return torch.cat([embedded, mean], -1)

    def compute_mean(self, embedded: Tensor) -> Tensor:
        mean = self.base.compute_mean(*self._strip_means(embedded))
        return mean if self.mean is None else mean + embedded[..., -1:]

    def compute_variance(self, embedded: Tensor) -> Tensor:
        return self.base.compute_variance(*self._strip_means(embedded))

    def compute_covariance(self, first: Tensor, second: Tensor) -> Tensor:
        return self.base.compute_covariance(*self._strip_means(first, second))

    def draw_features(self, count: int, embedded: Tensor) -> Callable[[Tensor], Tensor]:
        """As ``DefaultPrior.draw_features``, for embeddings like ``embedded``."""
        if isinstance(self.base, DefaultPrior):
            compute_features = self.base.draw_features(count)
        else:
            compute_features = self.base.draw_features(
                count, self._strip_means(embedded)[0].shape[-1]
            )
        return lambda x: compute_features(*self._strip_means(x))

    def _strip_means(self, *embedded: Tensor) -> Sequence[Tensor]:
        return embedded if self.mean is None else [part[..., :-1] for part in embedded]
