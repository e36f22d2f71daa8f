"""Checks a model's training data and turns it into observations."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hbtorch.gp.answers import Answer, DataSet, Measurement, Ranking, build_observations
from hbtorch.gp.observations import Observations, check_row_count
from hbtorch.models import validation


@dataclass(frozen=True)
class DuelData:
    """A model's evidence. Its answers are the comparisons, then the ties, then the rankings.

    Attributes:
        datapoints: ``batch x n x d``, in the model's dtype.
        comparisons: ``batch x m x k``. In a batch, a row of -1 is padding.
        ties: ``batch x t x 2``, padded likewise.
        rankings: Of plain integers, for every batch entry.
        details: ``batch x answers x 3``: the judge's index, whether the preference is strong, and
            ``Answer.order_sign``.
        judge_names: By index. None is the judge of answers that name none.
        train_X: ``batch x v x d``, the measured points.
        train_Y: ``batch x v x 2`` float64 values and their noise variances, NaN where unknown.
    """

    datapoints: Tensor
    comparisons: Tensor
    ties: Tensor
    rankings: tuple[Ranking, ...]
    details: Tensor
    judge_names: tuple[Hashable, ...]
    train_X: Tensor
    train_Y: Tensor

    @classmethod
    def parse(
        cls,
        datapoints: Any,
        comparisons: Any,
        ties: Any,
        rankings: Sequence[Ranking] | None,
        details: tuple[Any, Any, Any],
        measurements: tuple[Any, Any, Any],
    ) -> DuelData:
        """Check the models' arguments.

        Args:
            datapoints: As the models take it, like the next three.
            comparisons: See ``datapoints``.
            ties: See ``datapoints``.
            rankings: See ``datapoints``.
            details: ``judges``, ``strengths`` and ``winner_shown_first``.
            measurements: ``train_X``, ``train_Y`` and ``train_Yvar``.
        """
        datapoints = validation.parse_points(datapoints, "datapoints")
        comparisons = validation.parse_index_rows(comparisons, datapoints, "comparisons")
        ties = validation.parse_index_rows(ties, datapoints, "ties")
        if ties.shape[-1] != 2:
            raise ValueError(f"ties must be t x 2, got {tuple(ties.shape)}.")
        parsed = validation.parse_rankings(rankings, datapoints.shape[-2])
        counts = comparisons.shape[-2], ties.shape[-2] + len(parsed)
        table, names = validation.parse_details(*details, datapoints.shape[:-2], *counts)
        measured = validation.parse_measurements(*measurements, datapoints)
        return cls(datapoints, comparisons, ties, parsed, table, names, *measured)

    def __post_init__(self) -> None:
        count = self.comparisons.shape[-2] * (self.comparisons.shape[-1] - 1) + self.ties.shape[-2]
        check_row_count(count + sum(len(order) + len(rest) - 1 for order, rest in self.rankings))

    @property
    def batch_shape(self) -> torch.Size:
        return self.datapoints.shape[:-2]

    @property
    def all_points(self) -> Tensor:
        """``batch x (n + v) x d``: the datapoints, then the measured points."""
        return torch.cat([self.datapoints, self.train_X], -2)

    @cached_property
    def is_answer(self) -> Tensor:
        """``b x answers``, False for padding."""
        rankings = self.ties.new_zeros(*self.batch_shape, len(self.rankings))
        first = torch.cat([self.comparisons[..., 0], self.ties[..., 0], rankings], -1)
        return (first >= 0).reshape(self.batch_shape.numel(), first.shape[-1])

    @cached_property
    def data_sets(self) -> list[DataSet]:
        """One for each batch entry, without the padding."""
        size, batch_size = self.datapoints.shape[-2], self.batch_shape.numel()
        parts = self.all_points, self.comparisons, self.ties, self.details, self.train_Y
        entries = (part.reshape(batch_size, *part.shape[-2:]).tolist() for part in parts)
        rankings = [((*order, *rest), len(order)) for order, rest in self.rankings]
        data_sets = []
        for points, comparisons, ties, details, values in zip(*entries, strict=True):
            rows = [*((row, 1) for row in comparisons), *((row, 0) for row in ties), *rankings]
            answers = [
                Answer(tuple(items), ranked_count, *detail)
                for (items, ranked_count), detail in zip(rows, details, strict=True)
                if items[0] >= 0
            ]
            measurements = [Measurement(size + index, *row) for index, row in enumerate(values)]
            data_sets.append(DataSet(list(map(tuple, points)), answers, measurements))
        return data_sets

    @cached_property
    def observations(self) -> Observations:
        dimension, device = self.datapoints.shape[-1], self.datapoints.device
        with torch.inference_mode(False):
            return build_observations(self.data_sets, dimension, device, len(self.judge_names))

    @cached_property
    def fingerprint(self) -> float:
        """Tells this evidence from other evidence, and survives rounding to float32.

        State dicts hold it, so its value for plain answers must never change.
        """
        points, indices = self.observations.points, self.observations.operator.indices
        pairs = points.float().take_along_dim(indices.flatten(1).unsqueeze(2), 1)
        # Each row's two noise terms, numbered over the items of all the answers in order.
        rows, first = [], 0
        for items, ranked_count, *_ in chain(*(data.answers for data in self.data_sets)):
            for index in range(1, len(items)):
                better = max(min(index, ranked_count) - 1, 0)
                rows.append((first + better, first + index, not ranked_count))
            first += len(items)
        table = np.array(rows, dtype=np.int64).reshape(-1, 3)
        parts = [pairs.cpu().numpy(), table[:, :2], table[:, 2] > 0]
        parts += [part.float().cpu().numpy() for part in (self.details, self.train_Y) if part.any()]
        digest = hashlib.blake2b(b"".join(part.tobytes() for part in parts), digest_size=6)
        return float(int.from_bytes(digest.digest()))

    def convert(self, function: Callable[[Tensor], Tensor]) -> DuelData:
        """The data in another dtype or on another device."""
        datapoints = function(self.datapoints)
        names = ("comparisons", "ties", "train_Y")
        moved = {name: getattr(self, name).to(datapoints.device) for name in names}
        return replace(self, datapoints=datapoints, train_X=function(self.train_X), **moved)

    def add_duels(self, winners: Any, losers: Any) -> DuelData:
        """The data with more duels, of ``batch x m x d`` points, by an unnamed judge."""
        size, dimension = self.datapoints.shape[-2:]
        winners, losers = (
            validation.parse_points(
                torch.atleast_2d(torch.as_tensor(points, dtype=torch.float64)), name
            )
            for points, name in ((winners, "winners"), (losers, "losers"))
        )
        count = winners.shape[-2]
        if not winners.shape == losers.shape == (*self.batch_shape, count, dimension):
            expected = " x ".join(map(str, [*self.batch_shape, "m", dimension]))
            raise ValueError(
                f"winners and losers must both be {expected}, "
                f"got {tuple(winners.shape)} and {tuple(losers.shape)}."
            )
        datapoints = torch.cat(
            [self.datapoints, *(x.to(self.datapoints) for x in (winners, losers))], -2
        )
        duels = size + torch.arange(2 * count, device=datapoints.device).view(2, -1).T
        comparisons, rankings, index = self.comparisons, self.rankings, self.details.shape[-2]
        if comparisons.shape[-1] == 2:
            index = comparisons.shape[-2]
            comparisons = torch.cat([comparisons, duels.expand(*self.batch_shape, -1, -1)], -2)
        else:
            rankings = (*rankings, *(Ranking(tuple(duel)) for duel in duels.tolist()))
        names = tuple(dict.fromkeys([*self.judge_names, None]))
        added = torch.tensor([names.index(None), 0, 0]).expand(*self.batch_shape, count, 3)
        details = torch.cat([self.details[..., :index, :], added, self.details[..., index:, :]], -2)
        return DuelData(
            datapoints, comparisons, self.ties, rankings, details, names, self.train_X, self.train_Y
        )

    def add_measurements(self, X: Tensor, Y: Tensor, variance: Tensor) -> DuelData:
        """The data with ``batch x v x 1`` values ``Y`` at ``batch x v x d`` points ``X``."""
        X, Y = validation.parse_measurements(X, Y, variance, self.datapoints, ("X", "Y", "noise"))
        return replace(
            self, train_X=torch.cat([self.train_X, X], -2), train_Y=torch.cat([self.train_Y, Y], -2)
        )

    def get_judge_index(self, judge: Hashable) -> int:
        """Raises a ``ValueError`` for a judge who gave no answer."""
        judge = judge.item() if isinstance(judge, Tensor | np.generic) else judge
        if judge not in self.judge_names:
            raise ValueError(
                f"judge={judge!r} gave no answer. Omit judge to predict for a new one."
            )
        return self.judge_names.index(judge)
