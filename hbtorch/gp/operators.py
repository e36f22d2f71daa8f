"""Sparse linear operators whose rows each combine the utilities of two points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class RowOperator:
    """``b`` matrices A of ``m x n``, with two entries in each row.

    Attributes:
        indices: ``b x m x 2``, the columns of the entries. Equal indices add their entries.
        point_count: ``n``.
        weights: ``b x m x 2``, the entries. None stands for (1, -1).
    """

    indices: Tensor
    point_count: int
    weights: Tensor | None = None

    @property
    def row_count(self) -> int:
        return self.indices.shape[1]

    @cached_property
    def flat_indices(self) -> tuple[Tensor, ...]:
        """Two ``(b m)`` tensors of indices into the ``(b n)`` points of the whole batch."""
        indices = self.indices
        if len(indices) > 1:
            entries = torch.arange(len(indices), device=indices.device).view(-1, 1, 1)
            indices = indices + self.point_count * entries
        return indices.reshape(-1, 2).T.contiguous().unbind()

    def get_weights(self) -> Tensor:
        """The ``b x m x 2`` entries, also if they are implicit."""
        if self.weights is not None:
            return self.weights
        signs = torch.tensor([1.0, -1.0], dtype=torch.float64, device=self.indices.device)
        return signs.expand(self.indices.shape)

    def apply(self, values: Tensor) -> Tensor:
        """``A @ values``, from ``b x n x k`` to ``b x m x k``."""
        flat = values.flatten(0, 1)
        shape = (len(values), self.row_count, values.shape[2])
        first, second = (_select_rows(flat, index).view(shape) for index in self.flat_indices)
        if self.weights is None:
            return first - second
        weights = self.weights.to(values.dtype)
        return torch.addcmul(first * weights[..., :1], second, weights[..., 1:])

    def apply_transpose(self, values: Tensor) -> Tensor:
        """``Aᵀ @ values``, from ``b x m x k`` to ``b x n x k``."""
        result = values.new_zeros(len(values) * self.point_count, values.shape[2])
        for side, index in enumerate(self.flat_indices):
            if self.weights is None:
                terms = -values if side else values
            else:
                terms = values * self.weights[..., side, None].to(values.dtype)
            _add_rows(result, index, terms.flatten(0, 1).contiguous())
        return result.view(len(values), self.point_count, values.shape[2])

    def concatenate(self, other: RowOperator) -> RowOperator:
        """The block-diagonal operator on this one's points followed by those of ``other``."""
        weights = None
        if self.weights is not None or other.weights is not None:
            weights = torch.cat([self.get_weights(), other.get_weights()], 1)
        indices = torch.cat([self.indices, other.indices + self.point_count], 1)
        return RowOperator(indices, self.point_count + other.point_count, weights)


class PairOperator(RowOperator):
    """``[I, -I]``: the first half of the points less the second half. It needs no indexing."""

    @classmethod
    def create(cls, batch_size: int, row_count: int, device: torch.device) -> PairOperator:
        indices = torch.arange(2 * row_count, device=device).view(2, row_count).T
        return cls(indices.expand(batch_size, -1, -1), 2 * row_count)

    def apply(self, values: Tensor) -> Tensor:
        return values[:, : self.row_count] - values[:, self.row_count :]

    def apply_transpose(self, values: Tensor) -> Tensor:
        return torch.cat([values, -values], 1)


def create_point_operator(batch_size: int, count: int, device: torch.device) -> RowOperator:
    """The identity on ``count`` points."""
    indices = torch.arange(count, device=device).view(1, -1, 1).expand(batch_size, -1, 2)
    weights = torch.tensor([1.0, 0.0], dtype=torch.float64, device=device)
    return RowOperator(indices, count, weights.expand(indices.shape))


# On CUDA, `index_add_` sums in an arbitrary order, and it is the gradient of `index_select`.
# Plain indexing is repeatable there, but slow on the CPU.
def _select_rows(matrix: Tensor, index: Tensor) -> Tensor:
    return (
        matrix[index] if matrix.is_cuda and matrix.requires_grad else matrix.index_select(0, index)
    )


def _add_rows(matrix: Tensor, index: Tensor, rows: Tensor) -> None:
    if matrix.is_cuda:
        matrix.index_put_((index,), rows, accumulate=True)
    else:
        matrix.index_add_(0, index, rows)
