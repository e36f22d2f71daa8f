"""Truncated normals to benchmark on, all with a zero mean."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Region(NamedTuple):
    """``N(0, covariance)`` under ``lower <= A x <= upper``, in float64."""

    covariance: Tensor
    lower: Tensor | float = -math.inf
    upper: Tensor | float = math.inf
    A: Tensor | None = None

    @property
    def mean(self) -> Tensor:
        return torch.zeros_like(self.covariance[0])

    def project(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the covariance and the bounds of ``A x``, for baselines that take only boxes."""
        covariance = self.covariance if self.A is None else self.A @ self.covariance @ self.A.T
        zeros = torch.zeros_like(covariance[0])
        return covariance, zeros + self.lower, zeros + self.upper


def create_equicorrelated(size: int, correlation: float = 0.5) -> Tensor:
    return correlation + (1 - correlation) * torch.eye(size).double()


def create_ordering(size: int) -> Region:
    """Independent normals in increasing order, which has probability 1 / size!."""
    identity = torch.eye(size).double()
    return Region(identity, 0, A=identity.diff(dim=0))


def create_autoregressive(size: int, correlation: float) -> Tensor:
    indices = torch.arange(size).double()
    return correlation ** (indices[:, None] - indices).abs()


def create_wishart(size: int, seed: int) -> Tensor:
    root = torch.randn(size, 2 * size, generator=torch.Generator().manual_seed(seed)).double()
    return root @ root.T / (2 * size)


def create_polytope(size: int, row_count: int = 1000, seed: int = 0) -> Region:
    """``A x <= A z + u``, with standard normal A and z, and uniform u."""
    generator = torch.Generator().manual_seed(seed)
    A = torch.randn(row_count, size, generator=generator).double()
    point = torch.randn(size, generator=generator).double()
    upper = A @ point + torch.rand(row_count, generator=generator)
    return Region(torch.eye(size).double(), upper=upper, A=A)
