"""Reads BoTorch's ``RankingDataset`` as the models' arguments."""

from __future__ import annotations

from itertools import groupby, pairwise
from typing import Any, cast

from botorch.exceptions import UnsupportedError
from botorch.utils.containers import SliceContainer
from botorch.utils.datasets import RankingDataset, SupervisedDataset

from hbtorch.gp.answers import Ranking


def read_ranking_dataset(dataset: SupervisedDataset) -> dict[str, Any]:
    """Items of equal rank tie, unless they share the last of several ranks: those are unordered."""
    if not isinstance(dataset, RankingDataset):
        raise UnsupportedError(f"Expected a RankingDataset, got {type(dataset).__name__}.")
    items = cast(SliceContainer, dataset._X)
    ranks, order = dataset.Y.sort(dim=-1, stable=True)
    rows = items.indices.gather(-1, order)
    if rows.shape[-1] == 2:
        is_tie = ranks[:, 0] == ranks[:, 1]
        return {"datapoints": items.values, "comparisons": rows[~is_tie], "ties": rows[is_tie]}
    ties, rankings = [], []
    for row, row_ranks in zip(rows.tolist(), ranks.tolist(), strict=True):
        by_rank = groupby(zip(row_ranks, row, strict=True), lambda pair: pair[0])
        groups = [[item for _, item in group] for _, group in by_rank]
        row_ties = [pair for group in groups[:-1] or groups for pair in pairwise(group)]
        ties += row_ties
        if row_ties:
            rankings += [
                Ranking([item], worse) for better, worse in pairwise(groups) for item in better
            ]
        else:
            rankings.append(Ranking([group[0] for group in groups[:-1]], groups[-1]))
    return {"datapoints": items.values, "comparisons": None, "ties": ties, "rankings": rankings}
