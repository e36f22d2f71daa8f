"""Checks and broadcasts the parameters of a truncated multivariate normal."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hbtorch.distributions import devices

MAX_SIZE = 16_384  # Coordinates plus rows of A. One such matrix takes 2 GB.
PRINTED_RELATIVE_ERROR = 5e-6  # Of a number with six significant digits.
PRINTED_DECIMALS = range(4, 9)
MAX_EIGENVALUE_ERROR = 1e-2  # Of a correlation matrix. No rounding excuses more.


@dataclass(frozen=True)
class Arguments:
    """Float64 tensors with one flat batch dimension, which is 1 for matrices that are shared.

    Attributes:
        mean: ``b x n``.
        covariance: ``b x n x n``.
        lower: ``b x k``.
        upper: ``b x k``.
        A: ``b x k x n``, or None for the identity.
        batch_shape: The shape that ``b`` flattens.
        dtype: Of the results.
    """

    mean: Tensor
    covariance: Tensor
    lower: Tensor
    upper: Tensor
    A: Tensor | None
    batch_shape: torch.Size
    dtype: torch.dtype

    @classmethod
    def parse(cls, mean: Any, covariance: Any, lower: Any, upper: Any, A: Any) -> Arguments:
        """Convert the arguments of ``sample_truncated_mvn``, keeping their gradients.

        Raises:
            ValueError: A shape, dtype, device or value is invalid.
        """
        named = {"mean": mean, "covariance": covariance, "lower": lower, "upper": upper, "A": A}
        found = {value.device for value in named.values() if isinstance(value, Tensor)}
        if len(found) > 1:
            raise ValueError(f"All tensors must be on one device, got {sorted(map(str, found))}.")
        device = found.pop() if found else torch.device("cpu")
        devices.uses_triton(device)  # Raises for a device that has no kernel.
        dtype = torch.promote_types(torch.as_tensor(mean).dtype, torch.as_tensor(covariance).dtype)
        if not dtype.is_floating_point:
            dtype = torch.get_default_dtype()
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"mean and covariance must be float32 or float64, got {dtype}.")

        def convert(value: Any) -> Tensor:
            return torch.as_tensor(value, dtype=torch.float64, device=device)

        mean, covariance = convert(mean), convert(covariance)
        if mean.ndim < 1 or not mean.shape[-1] or covariance.shape[-2:] != mean.shape[-1:] * 2:
            raise ValueError(
                "mean must be ... x n and covariance ... x n x n, with n >= 1. "
                f"Got {tuple(mean.shape)} and {tuple(covariance.shape)}."
            )
        size = row_count = mean.shape[-1]
        matrices = [covariance]
        if A is not None:
            A = convert(A)
            if A.ndim < 2 or A.shape[-1] != size:
                raise ValueError(f"A must be ... x k x {size}, got {tuple(A.shape)}.")
            row_count = A.shape[-2]
            matrices.append(A)
        if (total := size + (0 if A is None else row_count)) > MAX_SIZE:
            raise ValueError(f"Coordinates plus rows of A are limited to {MAX_SIZE:,}: {total:,}.")
        lower = convert(-math.inf if lower is None else lower)
        upper = convert(math.inf if upper is None else upper)
        for name, bound in (("lower", lower), ("upper", upper)):
            if bound.ndim and bound.shape[-1] not in (1, row_count):
                raise ValueError(f"{name} must be ... x {row_count}, got {tuple(bound.shape)}.")
        shapes = [v.shape[:-1] for v in (mean, lower, upper)] + [m.shape[:-2] for m in matrices]
        try:
            batch_shape = torch.Size(np.broadcast_shapes(*shapes))
        except ValueError:
            listed = ", ".join(f"{name} {tuple(s)}" for name, s in zip(named, shapes, strict=False))
            raise ValueError(f"The batch shapes do not broadcast: {listed}.") from None

        def flatten(tensor: Tensor, *shape: int) -> Tensor:
            if len(shape) == 2 and tensor.shape[:-2].numel() == 1:
                return tensor.reshape(1, *shape)
            return tensor.expand(*batch_shape, *shape).reshape(batch_shape.numel(), *shape)

        if not row_count:
            A = None
            row_count = size
            lower = convert(-math.inf)
            upper = convert(math.inf)
        parsed = cls(
            flatten(mean, size),
            flatten(covariance, size, size),
            flatten(lower, row_count),
            flatten(upper, row_count),
            None if A is None else flatten(A, row_count, size),
            batch_shape,
            dtype,
        )
        parsed._check_values()
        return parsed

    def describe_entry(self, entry: int) -> str:
        """Return the suffix of an error message that names a flat batch index."""
        index = tuple(map(int, np.unravel_index(entry, self.batch_shape)))
        return f" (batch entry {index[0] if len(index) == 1 else index})" if index else ""

    def raise_if_any(self, is_invalid: Tensor, message: str) -> None:
        """Raise if any of ``is_invalid`` (``b x ...``) is set. ``{row}`` is its second index."""
        if is_invalid.any():
            entry, *indices = is_invalid.nonzero()[0].tolist()
            raise ValueError(
                message.format(row=indices and indices[0]) + self.describe_entry(entry)
            )

    def project(self, points: Tensor) -> Tensor:
        """Map ``b x s x n`` points to the ``b x s x k`` values that the bounds apply to."""
        return points if self.A is None else points @ self.A.mT.squeeze(0)

    def factorize_covariance(self) -> tuple[Tensor, bool]:
        """Return ``b x r x n`` with ``root.mT @ root = covariance``, and whether it is Cholesky's.

        Raises:
            ValueError: The matrix is no covariance, even allowing for rounding.
        """
        covariance, size = self.covariance, self.mean.shape[1]
        variance = covariance.diagonal(dim1=1, dim2=2)
        prefix = "covariance is not a covariance matrix: "
        self.raise_if_any(variance < 0, prefix + "its diagonal is negative in row {row}")
        scale = torch.where(variance > 0, variance, 1).sqrt()[:, None]
        correlation = covariance / scale / scale.mT
        tolerance = torch.finfo(self.dtype).eps ** 0.5
        is_asymmetric = correlation - correlation.mT > max(tolerance, 2 * PRINTED_RELATIVE_ERROR)
        self.raise_if_any(is_asymmetric, prefix + "it is not symmetric")
        correlation = correlation.lerp(correlation.mT, 0.5)
        root, failure = torch.linalg.cholesky_ex(correlation)
        if not failure.any() and (root.diagonal(dim1=1, dim2=2) ** 2 > 2e-15 * size).all():
            return root.mT * scale, True
        values, vectors = torch.linalg.eigh(correlation.detach())
        if (values < -tolerance).any():
            error = torch.linalg.matrix_norm(_bound_rounding_error(covariance) / scale / scale.mT)
            is_indefinite = values[:, 0] < -error.clamp(tolerance, MAX_EIGENVALUE_ERROR)
            self.raise_if_any(is_indefinite, prefix + "it is not positive semi-definite")
        is_kept = values > (1e-14 * values[:, -1:]).maximum(-2 * values[:, :1])
        lengths = values.where(is_kept, 1).sqrt()[..., None]
        axes = (vectors * is_kept[:, None]).mT
        root = lengths * axes
        if correlation.requires_grad:
            # eigh has no gradient at repeated eigenvalues. This term is zero, and has the root's
            # gradient along changes that keep the rank.
            change = axes / lengths @ (correlation - correlation.detach())
            root = root + change - change @ axes.mT @ axes / 2
        root = root * (variance > 0)[:, None] * scale
        return root[:, size - max(int(is_kept.sum(1).max()), 1) :], False

    def _check_values(self) -> None:
        for name in ("mean", "covariance", "A"):
            value = getattr(self, name)
            if value is not None and not math.isfinite(value.detach().sum()):
                self.raise_if_any(~value.isfinite(), f"{name} holds NaN or infinity in row {{row}}")
        lower, upper = self.lower, self.upper
        if not (lower < upper).all():
            self.raise_if_any(lower.isnan(), "lower holds NaN in row {row}")
            self.raise_if_any(upper.isnan(), "upper holds NaN in row {row}")
            self.raise_if_any(lower > upper, "The region is empty: lower > upper in row {row}")
            self.raise_if_any(
                (lower == upper) & lower.isinf(),
                "The region is empty: lower and upper are the same infinity in row {row}",
            )


def _bound_rounding_error(matrices: Tensor) -> Tensor:
    """The most that printing can have changed each element of ``b x n x n`` matrices."""
    error = PRINTED_RELATIVE_ERROR * matrices.abs()
    for decimals in PRINTED_DECIMALS:
        scaled = matrices * 10**decimals
        is_rounded = ((scaled - scaled.round()).abs() <= 1e-7 * scaled.abs()).all((1, 2), True)
        error = error.maximum(is_rounded * (matrices != 0) * 0.5 / 10**decimals)
    return error
