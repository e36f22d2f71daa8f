"""Every kind of evidence as rows of a sparse linear operator on the utility, plus noise.

The noisy value of a row is its margin. An answer bounds its margins, and a measurement fixes one.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hbtorch.gp.operators import PairOperator, RowOperator

MAX_ROWS = 30_000


class NoiseBlocks(NamedTuple):
    """``g`` answers of ``k`` rows each. The judge sees an item once, so its rows share that noise.

    Attributes:
        rows: ``g x k`` indices into the ``(b m)`` rows of the whole batch.
        correlation: ``g x k x k``, of the rows' noise.
    """

    rows: Tensor
    correlation: Tensor


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise ValueError(f"The limit is {MAX_ROWS:,} comparisons, got {row_count:,}.")


@dataclass(frozen=True)
class Observations:
    """``b`` data sets of ``m`` rows on ``n`` points. The last ``t`` rows are measurements.

    The optional tensors are ``b x m``. None stands for all False or all zero.

    Attributes:
        points: ``b x n x d``, in float64.
        operator: Maps the points' utilities to the rows.
        is_padding: Rows that observe nothing, so that data sets may differ in length.
        is_tie: Rows whose margin lies within the tie threshold. Others' margins exceed it.
        is_strong: Rows of strong preferences.
        answer_offsets: The number of earlier rows in the same answer.
        is_in_ranking: Rows of answers about more than two items.
        order_signs: As in ``Answer``.
        judges: Each row's judge.
        judge_count: The number of judges.
        noise_blocks: The rows of answers about more than two items, grouped by their number.
        point_judges: ``b x n``. If it is set, judges have personal utilities, and each point is
            of one judge's utility, or of the shared one for -1.
        values: ``b x t`` measured values, or None.
        value_variances: ``b x t``, NaN where unknown.
    """

    points: Tensor
    operator: RowOperator
    is_padding: Tensor | None = None
    is_tie: Tensor | None = None
    is_strong: Tensor | None = None
    answer_offsets: Tensor | None = None
    is_in_ranking: Tensor | None = None
    order_signs: Tensor | None = None
    judges: Tensor | None = None
    judge_count: int = 1
    noise_blocks: tuple[NoiseBlocks, ...] = ()
    point_judges: Tensor | None = None
    values: Tensor | None = None
    value_variances: Tensor | None = None

    @property
    def row_count(self) -> int:
        return self.operator.row_count

    @property
    def measurement_count(self) -> int:
        return 0 if self.values is None else self.values.shape[1]

    @property
    def comparison_count(self) -> int:
        """The number of rows that are not measurements."""
        return self.row_count - self.measurement_count

    def get_inputs(self) -> Tensor:
        """The points, followed by any judges, as a ``PersonalPrior`` takes them."""
        if self.point_judges is None:
            return self.points
        return torch.cat([self.points, self.point_judges.unsqueeze(2)], 2)

    def count_rows(self) -> Tensor | int:
        """The number of rows that are not padding: ``b x 1``, or one number for all entries."""
        if self.is_padding is None:
            return self.row_count
        return self.row_count - self.is_padding.sum(1, keepdim=True)

    def find_first_rows(self) -> Tensor:
        """``b x (m - t)``, which rows begin an answer."""
        is_first = torch.ones_like(self.operator.indices[..., 0], dtype=torch.bool)
        for column in (self.answer_offsets, self.is_padding):
            is_first = is_first if column is None else is_first & (column == 0)
        return is_first[:, : self.comparison_count]

    def repeat(self, count: int) -> Observations:
        """A batch of ``count`` copies of a single data set."""

        def expand(record: Any) -> Any:
            members = {field.name: getattr(record, field.name) for field in fields(record)}
            tensors = {name: value for name, value in members.items() if torch.is_tensor(value)}
            return replace(record, **{k: v.expand(count, *v.shape[1:]) for k, v in tensors.items()})

        offsets = self.row_count * torch.arange(count, device=self.points.device).view(-1, 1, 1)
        blocks = tuple(
            NoiseBlocks((rows + offsets).flatten(0, 1), correlation.repeat(count, 1, 1))
            for rows, correlation in self.noise_blocks
        )
        return replace(expand(self), operator=expand(self.operator), noise_blocks=blocks)

    @classmethod
    def from_duels(cls, winners: Tensor, losers: Tensor, **columns: Any) -> Observations:
        """Build rows from ``b x m x d`` winners and losers, without leaving their device."""
        operator = PairOperator.create(len(winners), winners.shape[1], winners.device)
        return cls(torch.cat([winners, losers], 1), operator, **columns)
