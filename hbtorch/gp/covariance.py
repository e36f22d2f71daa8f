"""The margins' covariance Σ = A K Aᵀ + noise, in duel space or in point space.

Both answer one question: what follows from seeing each margin through extra independent noise?
That noise is EP's site variance, and it is zero for a hallucination. Duel space costs m³ and
point space n³, so point space is for many comparisons of few points.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from hbtorch.distributions.linear_algebra import (
    DenseCovariance,
    DenseFactorization,
    add_diagonal,
    compute_cholesky,
)
from hbtorch.gp.observations import NoiseBlocks, Observations
from hbtorch.gp.operators import RowOperator
from hbtorch.gp.priors import Prior

# Kernel matrices are made in chunks of this many entries, to stay in the cache or within memory.
CPU_CHUNK_SIZE, CUDA_CHUNK_SIZE = 2**17, 2**28
MIN_CHUNK_WIDTH = 64
POINT_SPACE_COST = 2.4  # The cube root of its constant, over that of duel space.
MATRIX_COPIES = 7  # The most square matrices that inference holds at once.


def uses_point_space(row_count: int, point_count: int) -> bool:
    """Whether n³ work with its larger constant is less than m³ work."""
    return row_count > max(POINT_SPACE_COST * point_count, 150)


def get_rank(observations: Observations) -> int:
    """The size of the matrices that inference factorises."""
    sizes = observations.row_count, observations.operator.point_count
    return sizes[uses_point_space(*sizes)]


def get_equivalent_size(observations: Observations) -> float:
    """The number of rows for which duel space costs as much as these observations do."""
    return min(observations.row_count, POINT_SPACE_COST * observations.operator.point_count)


def get_total_memory(device: torch.device) -> float:
    """In bytes, or infinity if the system does not say."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type != "cpu" or not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_memory(observations: Observations) -> None:
    """Raise a ``MemoryError`` if inference cannot fit into the device's memory."""
    points = observations.points
    needed = 8 * MATRIX_COPIES * len(points) * get_rank(observations) ** 2
    if needed > 2**30 and needed > (total := get_total_memory(points.device)):
        raise MemoryError(
            f"{len(points):,} x {observations.row_count:,} comparisons among {points.shape[1]:,} "
            f"distinct points need {needed / 2**30:.0f} GiB, and {points.device} has "
            f"{total / 2**30:.0f} GiB."
        )


def get_chunk_width(embedded: Tensor) -> int:
    """The number of columns in one chunk of a kernel matrix on ``b x n x e`` points."""
    chunk_size = CPU_CHUNK_SIZE if embedded.is_cpu else CUDA_CHUNK_SIZE
    return max(chunk_size // max(embedded.shape[:2].numel(), 1), MIN_CHUNK_WIDTH)


def compute_cross_covariance(
    prior: Prior, embedded: Tensor, operator: RowOperator, other: Tensor
) -> Tensor:
    """``b x q x m``, of ``b x q x e`` points with the rows, without holding all of the kernel."""
    width = get_chunk_width(embedded)
    # GPyTorch centres on its first argument. Were that `other`, one NaN gradient would spoil all.
    if width >= other.shape[1] or other.requires_grad:
        return operator.apply(prior.compute_covariance(embedded, other)).mT
    result = other.new_empty(*other.shape[:2], operator.row_count)
    for start in range(0, other.shape[1], width):
        chunk = slice(start, start + width)
        result[:, chunk] = operator.apply(prior.compute_covariance(embedded, other[:, chunk])).mT
    return result


def compute_row_covariance(prior: Prior, embedded: Tensor, operator: RowOperator) -> Tensor:
    """``A K Aᵀ``, ``b x m x m``."""
    return operator.apply(compute_cross_covariance(prior, embedded, operator, embedded))


def compute_noise_blocks(blocks: NoiseBlocks, noise_std: Tensor) -> Tensor:
    """The ``g x k x k`` noise covariances of some answers, from the ``b x m`` ``noise_std``."""
    std = noise_std.flatten()[blocks.rows]
    return blocks.correlation * std.unsqueeze(2) * std.unsqueeze(1)


def add_noise(matrix: Tensor, observations: Observations, noise_std: Tensor) -> Tensor:
    """Add the noise's covariance to a contiguous ``b x m x m`` matrix in place, and return it."""
    size = matrix.shape[1]
    for blocks in observations.noise_blocks:
        noise = compute_noise_blocks(blocks, noise_std)
        noise.diagonal(dim1=1, dim2=2).zero_()
        matrix.view(-1, size)[blocks.rows.unsqueeze(2), blocks.rows.unsqueeze(1) % size] += noise
    return add_diagonal(matrix, noise_std.square())


@dataclass(frozen=True)
class DuelSpaceCovariance(DenseCovariance):
    """Σ as a matrix. The posterior is conditioned on the rows of ``operator``, which is A."""

    operator: RowOperator

    def compute_weights(self, factorization: DenseFactorization, values: Tensor) -> Tensor:
        """``ConditionalGP.weights`` for ``b x m x s`` observed values."""
        return factorization.solve(values)

    def compute_inverse_blocks(self, factorization: DenseFactorization, rows: Tensor) -> Tensor:
        """The ``g x k x k`` blocks of C⁻¹ at ``NoiseBlocks.rows``."""
        columns = factorization.whitening.mT.flatten(0, 1)[rows]
        return columns @ columns.mT


@dataclass(frozen=True)
class PointSpaceCovariance:
    """Σ by its parts, for Woodbury's identity. K is never inverted.

    Comparisons say nothing of the level of a connected set of points. So each point is taken
    relative to a reference in its set, which makes their information matrix positive definite.

    Attributes:
        observations: The rows.
        noise_std: ``b x m``.
        operator: ``n`` rows, each point less its reference. The posterior is conditioned on them.
        kernel: ``b x n x n``, the prior covariance of those rows.
    """

    observations: Observations
    noise_std: Tensor
    operator: RowOperator
    kernel: Tensor

    @cached_property
    def groups(self) -> tuple[NoiseBlocks, ...]:
        """The noise blocks, and one of size 1 for each other row."""
        is_in_ranking = self.observations.is_in_ranking
        rows = torch.arange(self.noise_std.numel(), device=self.kernel.device)
        rows = rows if is_in_ranking is None else rows[~is_in_ranking.flatten()]
        singles = NoiseBlocks(rows[:, None], self.kernel.new_ones(len(rows), 1, 1))
        return (singles, *self.observations.noise_blocks)

    @cached_property
    def variance(self) -> Tensor:
        rows = torch.arange(self.noise_std.numel(), device=self.kernel.device)[:, None]
        signal = self.gather_blocks(self.kernel, rows).view(self.noise_std.shape)
        return signal.clamp_min(0) + self.noise_std.square()

    def locate_blocks(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """``g x k x 2 x k x 2`` flat indices into ``b x n x n``, and A's weights on them."""
        operator = self.observations.operator
        size = operator.point_count
        indices = torch.stack(operator.flat_indices, 1)[rows]
        weights = operator.get_weights().reshape(-1, 2)[rows]
        return (
            size * indices[..., None, None] + indices[:, None, None] % size,
            weights[..., None, None] * weights[:, None, None],
        )

    def gather_blocks(self, matrix: Tensor, rows: Tensor) -> Tensor:
        """The ``g x k x k`` blocks of ``A @ matrix @ Aᵀ`` at ``g x k`` rows."""
        indices, weights = self.locate_blocks(rows)
        return (matrix.reshape(-1)[indices] * weights).sum((2, 4))

    def factorize(self, extra_variance: Tensor) -> PointSpaceFactorization:
        information, precisions = torch.zeros_like(self.kernel), []
        log_determinants = torch.zeros_like(extra_variance).flatten()
        for group in self.groups:
            noise = compute_noise_blocks(group, self.noise_std)
            add_diagonal(noise, extra_variance.flatten()[group.rows])
            is_scalar = group.rows.shape[1] == 1
            root = noise.sqrt() if is_scalar else compute_cholesky(noise)
            precisions.append(noise.reciprocal() if is_scalar else torch.cholesky_inverse(root))
            log_determinants[group.rows] = 2 * root.diagonal(dim1=1, dim2=2).log()
            indices, weights = self.locate_blocks(group.rows)
            terms = weights * precisions[-1][:, :, None, :, None]
            information.view(-1).index_put_((indices,), terms, accumulate=True)
        # A reference is exactly zero, so more information about it changes nothing.
        diagonal = information.diagonal(dim1=1, dim2=2)
        is_reference = self.operator.get_weights()[..., 0] == 0
        add_diagonal(information, (diagonal + 1).where(is_reference, 1e-14 * diagonal))
        root = compute_cholesky(information).mT
        root_kernel = root @ self.kernel
        inner_root = compute_cholesky(add_diagonal(root_kernel @ root.mT, 1.0))
        log_determinant = log_determinants.view(extra_variance.shape).sum(1)
        log_determinant += 2 * inner_root.diagonal(dim1=1, dim2=2).log().sum(1)
        parts = tuple(precisions), root, root_kernel, inner_root
        return PointSpaceFactorization(self, *parts, log_determinant)

    def compute_weights(self, factorization: PointSpaceFactorization, values: Tensor) -> Tensor:
        """``ConditionalGP.weights`` for ``b x m x s`` observed values."""
        natural_mean = self.observations.operator.apply_transpose(factorization.solve_noise(values))
        root = factorization.root
        scores = torch.linalg.solve_triangular(root.mT, natural_mean, upper=False)
        return root.mT @ torch.cholesky_solve(scores, factorization.inner_root)

    def compute_inverse_blocks(
        self, factorization: PointSpaceFactorization, rows: Tensor
    ) -> Tensor:
        """The ``g x k x k`` blocks of C⁻¹ at ``NoiseBlocks.rows``."""
        sizes = [group.rows.shape[1] for group in self.groups]
        precision = factorization.noise_precisions[sizes.index(rows.shape[1])]
        posterior = self.gather_blocks(factorization.point_covariance, rows)
        return precision - precision @ posterior @ precision


@dataclass(frozen=True)
class PointSpaceFactorization:
    """A ``Factorization`` around the block-diagonal ``D = C - A K Aᵀ``.

    Attributes:
        covariance: What was factorised.
        noise_precisions: The blocks of D⁻¹, for each of ``covariance.groups``.
        root: ``b x n x n``, an upper triangular R with ``RᵀR = Aᵀ D⁻¹ A``.
        root_kernel: ``R K``.
        inner_root: The lower Cholesky factor of ``I + R K Rᵀ``.
        log_determinant: ``b``.
    """

    covariance: PointSpaceCovariance
    noise_precisions: tuple[Tensor, ...]
    root: Tensor
    root_kernel: Tensor
    inner_root: Tensor
    log_determinant: Tensor

    @cached_property
    def whitening(self) -> Tensor:
        return torch.linalg.solve_triangular(self.inner_root, self.root, upper=False)

    @cached_property
    def point_covariance(self) -> Tensor:
        explained = torch.linalg.solve_triangular(self.inner_root, self.root_kernel, upper=False)
        return torch.baddbmm(self.covariance.kernel, explained.mT, explained, alpha=-1)

    @cached_property
    def inverse_diagonal(self) -> Tensor:
        covariance = self.covariance
        diagonal = self.root.new_empty(covariance.noise_std.shape)
        for rows, _ in covariance.groups:
            blocks = covariance.compute_inverse_blocks(self, rows)
            diagonal.view(-1)[rows] = blocks.diagonal(dim1=1, dim2=2)
        return diagonal

    def solve_noise(self, values: Tensor) -> Tensor:
        """``D⁻¹ values``, for ``b x m x s`` values."""
        flat = values.flatten(0, 1)
        result = torch.empty_like(flat)
        for (rows, _), precision in zip(self.covariance.groups, self.noise_precisions, strict=True):
            is_scalar = rows.shape[1] == 1
            result[rows] = precision * flat[rows] if is_scalar else precision @ flat[rows]
        return result.reshape(values.shape)

    def solve(self, values: Tensor) -> Tensor:
        covariance = self.covariance
        utilities = covariance.kernel @ covariance.compute_weights(self, values)
        return self.solve_noise(values - covariance.observations.operator.apply(utilities))


def build_covariance(
    prior: Prior, embedded: Tensor, observations: Observations, noise_std: Tensor
) -> DuelSpaceCovariance | PointSpaceCovariance:
    """The margins' covariance in the cheaper space.

    Args:
        prior: Of the utility.
        embedded: ``b x n x e``, the observations' points.
        observations: The rows.
        noise_std: ``b x m``.
    """
    operator = observations.operator
    if uses_point_space(operator.row_count, operator.point_count):
        operator = _subtract_references(observations)
        kernel = compute_row_covariance(prior, embedded, operator)
        return PointSpaceCovariance(observations, noise_std, operator, kernel)
    matrix = compute_row_covariance(prior, embedded, operator).contiguous()
    return DuelSpaceCovariance(add_noise(matrix, observations, noise_std), operator)


def _subtract_references(observations: Observations) -> RowOperator:
    """Each point less the first point of its connected set, unless a measurement fixes that set."""
    operator = observations.operator
    batch_size = len(operator.indices)
    size = operator.point_count
    device = operator.indices.device
    edges = tuple(index.cpu().numpy() for index in operator.flat_indices)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(batch_size * size,) * 2)
    labels = connected_components(graph, directed=False)[1]
    points = np.arange(len(labels))
    references = np.unique(labels, return_index=True)[1][labels]
    is_absolute = (operator.get_weights().sum(2) != 0).flatten().cpu().numpy()
    is_relative = ~np.isin(labels, labels[edges[0][is_absolute]])
    weights = np.stack([np.ones(len(labels)), -1.0 * is_relative], 1)
    weights[is_relative & (points == references)] = 0
    parts = np.stack([points, references], 1) % size, weights
    indices, entries = (
        torch.tensor(part, device=device).view(batch_size, size, 2) for part in parts
    )
    return RowOperator(indices, size, entries)
