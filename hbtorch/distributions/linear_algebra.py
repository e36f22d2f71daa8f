"""Covariance matrices as EP needs them: factorised after adding a diagonal."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

MAX_DIRECT_INVERSE_SIZE = 128
RELATIVE_JITTER = 1e-10


class Factorization(Protocol):
    """Of ``C = Σ + diag(extra_variance)``, for ``b`` matrices of ``m x m``.

    The results are NaN for a batch entry that is not positive definite.
    """

    @property
    def log_determinant(self) -> Tensor:
        """``b``."""

    @property
    def inverse_diagonal(self) -> Tensor:
        """``b x m``, the diagonal of C⁻¹."""

    def solve(self, values: Tensor) -> Tensor:
        """``C⁻¹ values``, for ``b x m x s`` values."""


class Covariance[F: Factorization](Protocol):
    """``b`` covariance matrices Σ of ``m x m``, which may be implicit."""

    @property
    def variance(self) -> Tensor:
        """``b x m``, the diagonal of Σ."""

    def factorize(self, extra_variance: Tensor) -> F:
        """Factorise Σ after adding ``b x m`` values to its diagonal."""


@dataclass(frozen=True)
class DenseFactorization:
    """A ``Factorization`` by ``whitening``, the ``b x m x m`` inverse of C's Cholesky factor."""

    whitening: Tensor

    @property
    def log_determinant(self) -> Tensor:
        return -2 * self.whitening.diagonal(dim1=1, dim2=2).log().sum(1)

    @cached_property
    def inverse_diagonal(self) -> Tensor:
        return self.whitening.square().sum(1)

    def solve(self, values: Tensor) -> Tensor:
        return self.whitening.mT.bmm(self.whitening.bmm(values))


@dataclass(frozen=True)
class DenseCovariance:
    """A ``Covariance`` that is stored as a ``b x m x m`` ``matrix``."""

    matrix: Tensor

    @property
    def variance(self) -> Tensor:
        return self.matrix.diagonal(dim1=1, dim2=2)

    def factorize(self, extra_variance: Tensor) -> DenseFactorization:
        root = compute_cholesky(add_diagonal(self.matrix.clone(), extra_variance))
        return DenseFactorization(invert_triangular(root))


def add_diagonal(matrix: Tensor, diagonal: Tensor | float) -> Tensor:
    """Add ``... x m`` values to the diagonal of a ``... x m x m`` matrix in place."""
    matrix.diagonal(dim1=-2, dim2=-1).add_(diagonal)
    return matrix


def compute_cholesky(matrix: Tensor) -> Tensor:
    """The lower factors of ``b x m x m`` matrices. A failure gives NaN, and spares the others."""
    root, failure = torch.linalg.cholesky_ex(matrix)
    root.diagonal(dim1=1, dim2=2).masked_fill_(failure.bool().unsqueeze(1), torch.nan)
    return root


def invert_triangular(root: Tensor) -> Tensor:
    """Invert ``b x m x m`` lower triangular matrices, in a third of the work of a plain solve."""
    size = root.shape[1]
    if size <= MAX_DIRECT_INVERSE_SIZE * (16 if root.is_cuda else 1):
        identity = torch.eye(size, dtype=root.dtype, device=root.device)
        return torch.linalg.solve_triangular(root, identity, upper=False)
    half, inverse = size // 2, torch.zeros_like(root)
    first, second = root[:, :half, :half], root[:, half:, half:]
    inverse[:, :half, :half] = invert_triangular(first)
    inverse[:, half:, half:] = invert_triangular(second)
    block = torch.linalg.solve_triangular(first, root[:, half:, :half], upper=False, left=False)
    inverse[:, half:, :half] = torch.linalg.solve_triangular(second, block.neg_(), upper=False)
    return inverse


def compute_psd_root(matrix: Tensor) -> Tensor:
    """A ``... x m x m`` root R with ``R @ R.mT = matrix``, which may be singular."""
    jitter = RELATIVE_JITTER * matrix.diagonal(dim1=-2, dim2=-1)
    root, failure = torch.linalg.cholesky_ex(add_diagonal(matrix.clone(), jitter))
    return compute_principal_axes(matrix) if failure.any() else root


def compute_principal_axes(matrix: Tensor) -> Tensor:
    """The root whose columns are orthogonal, in order of increasing length. It is much slower."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(0).sqrt().unsqueeze(-2)
