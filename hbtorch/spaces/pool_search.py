"""The search of a pool. A row holds an item's index."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray
from torch import Generator, Tensor

from hbtorch.gp.default_prior import PLAIN_SETTINGS, PriorFamily
from hbtorch.spaces.search import Objective, Search

if TYPE_CHECKING:
    from hbtorch.spaces.pool import Pool

CANDIDATE_COUNT = 2000  # More than for a box, because no gradient improves on them.
NEAR_CANDIDATE_COUNT, NEIGHBOR_COUNT = 128, 50
NEIGHBOR_RADIUS = 0.85  # In widths.
SHORTLIST_SIZE = 85  # The neighbours, and about as many promising items as the policy adds.
# More columns than this are usually an embedding, and a free lengthscale for each would overfit.
EMBEDDING_SIZE = 32
EXHAUSTIVE_STEP_COUNT = 10  # A maximisation with more steps than this evaluates every item.


class PoolSearch(Search):
    def __init__(self, pool: Pool, device: torch.device) -> None:
        self.pool, self.encoding, self.device = pool, pool.encoding, device
        self.row_size, self.has_repeats = 1, True
        self._indices = torch.arange(len(pool.choices), device=device)
        self._identities = (
            _number_duplicates(pool.choices) if pool.has_features else np.arange(pool.size) + 1
        )
        size = len(pool.names)
        own_std = PLAIN_SETTINGS.own_std * min(EMBEDDING_SIZE / size, 1) ** 0.5
        self.family = PriorFamily(
            tuple(pool.encoding.source.tolist()),
            (1.0,) * size,
            # Only an initial item gives a trend. It would rule out a switch between two values.
            tuple(
                name not in pool.categories and ((x > x.min()) & (x < x.max())).any().item()
                for name, x in zip(pool.names, pool.choices.T, strict=True)
            ),
            identity_std=(0.4 if pool.has_features else 1.0) * bool(self._identities.any()),
            settings=PLAIN_SETTINGS._replace(own_std=own_std),
        )

    @cached_property
    def _coordinates(self) -> Tensor:
        columns = [torch.from_numpy(self.pool.choices).to(self.device)]
        if self.compute_guess is not None:
            indices = torch.arange(len(columns[0]), dtype=torch.float64, device=self.device)
            columns.append(self.compute_guess(indices[:, None]))
        if self.family.has_identity:
            columns.append(columns[0].new_tensor(self._identities)[:, None])
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]

    @cached_property
    def _features(self) -> Tensor:
        return self.encoding.transform(self._coordinates)

    @cached_property
    def _distance_terms(self) -> Tensor:
        """``2f x n`` in float32: the allowed items' ``f`` own features, and their squares."""
        features = self._features[self._indices, : len(self.encoding.source)].T.float() - 0.5
        return torch.cat([features, features.square()]).contiguous()

    def get_coordinates(self, rows: Tensor) -> Tensor:
        return torch.nn.functional.embedding(rows[..., 0].long(), self._coordinates)

    def encode(self, rows: Tensor) -> Tensor:
        return torch.nn.functional.embedding(rows[..., 0].long(), self._features)

    def fix_parameters(self, fixed: Mapping[Any, Any]) -> PoolSearch:
        _ = self._features  # The copy shares them.
        search = copy.copy(self)
        search.__dict__.pop("_distance_terms", None)
        search._indices = torch.tensor(self.pool.find_items(fixed), device=self.device)
        return search

    def _to_rows(self, positions: Tensor) -> Tensor:
        return self._indices[positions].double().unsqueeze(2)

    def list_rows(self) -> Tensor:
        return self._indices.double().view(1, -1, 1)

    def sample(self, batch_size: int, count: int, generator: Generator) -> Tensor:
        """Distinct rows, in random order."""
        size = len(self._indices)
        if size <= 4 * count:
            return self._to_rows(
                self.draw_uniform(generator, batch_size, size).argsort(1)[:, :count]
            )
        # One item from each of `count` strata, after a random rotation.
        strata = self.draw_uniform(generator, batch_size, count).argsort(1)
        start, stop = strata * size // count, (strata + 1) * size // count
        offsets = self.draw_uniform(generator, batch_size, count) * (stop - start)
        rotation = self.draw_uniform(generator, batch_size, 1) * size
        return self._to_rows((start + offsets.long() + rotation.long()) % size)

    def repair(self, rows: Tensor) -> Tensor:
        if len(self._indices) == len(self.pool.choices):
            return rows
        positions = torch.searchsorted(self._indices, rows[..., 0].long().contiguous())
        return self._to_rows(positions.clamp_max(len(self._indices) - 1))

    def _compute_distances(self, center: Tensor, widths: Tensor) -> Tensor:
        """``b x n`` squared distances of the allowed items, in widths."""
        size = len(self.encoding.source)
        weights = widths[:, 0, :size].pow(-2).float()
        point = self.encode(center)[:, 0, :size].float() - 0.5
        distances = torch.cat([-2 * weights * point, weights], 1) @ self._distance_terms
        return distances + (weights * point.square()).sum(1, keepdim=True)

    def _find_nearest(self, distances: Tensor, count: int) -> Tensor:
        return self._to_rows(distances.topk(min(count, distances.shape[1]), 1, largest=False)[1])

    def sample_candidates(self, centers: Tensor, widths: Tensor, generator: Generator) -> Tensor:
        if len(self._indices) <= CANDIDATE_COUNT:
            return self.list_rows().expand(len(centers), -1, -1)
        nearest = self.sample_nearby(centers[:, :1], widths, generator)
        return torch.cat(
            [centers, nearest, self.sample(len(centers), CANDIDATE_COUNT, generator)], 1
        )

    def sample_neighbors(
        self, center: Tensor, widths: Tensor, noise_std: Tensor, generator: Generator
    ) -> Tensor:
        # A pool may be sparser than any radius, so the nearest items always take part.
        distances = self._compute_distances(center, widths)
        count = min(NEIGHBOR_COUNT // 2, distances.shape[1])
        noise = torch.rand(distances.shape, generator=generator, device=self.device)
        shuffled = distances.where(distances > NEIGHBOR_RADIUS**2, -noise)
        return torch.cat(
            [self._find_nearest(distances, count), self._find_nearest(shuffled, count)], 1
        )

    def sample_nearby(self, center: Tensor, widths: Tensor, generator: Generator) -> Tensor:
        return self._find_nearest(self._compute_distances(center, widths), NEAR_CANDIDATE_COUNT)

    def create_probes(self, point: Tensor, lengthscales: Tensor) -> tuple[Tensor, Tensor]:
        """A slope matters only for the share of the items that a shortlist leaves out."""
        probes, weights = super().create_probes(point, lengthscales)
        return probes, weights * max(1 - SHORTLIST_SIZE / len(self._indices), 0) ** 0.5

    def maximize(
        self,
        objective: Objective,
        starts: Tensor,
        widths: Tensor,
        step_count: int,
        generator: Generator,
    ) -> tuple[Tensor, Tensor]:
        if step_count > EXHAUSTIVE_STEP_COUNT or len(self._indices) <= 2 * NEAR_CANDIDATE_COUNT:
            rows = self.list_rows().expand(len(starts), -1, -1)
        else:
            rows = self.sample_nearby(starts[:, :1], widths, generator)
        rows = torch.cat([starts, rows], 1)
        return rows, self.evaluate_rows(objective.evaluate, rows)


def _number_duplicates(choices: ndarray) -> ndarray:
    """1 plus the index of each row that has an equal row, and 0 for the others."""
    rows = np.ascontiguousarray(choices + 0.0)  # Adding turns -0.0 into 0.0.
    keys = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1])))[:, 0]
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return (counts[groups] > 1) * np.arange(1, len(rows) + 1)
