"""One step of many studies that fit into memory together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from hbtorch.acquisition.criteria import CRITERIA
from hbtorch.distributions.ep import Sites
from hbtorch.gp.evidence import Approximation, Evidence
from hbtorch.gp.fit import step_hyperparameters
from hbtorch.gp.observations import Observations
from hbtorch.spaces.search import MAX_CHUNK_ROWS, select_best
from hbtorch.study import policies, tracking
from hbtorch.study.setup import StudySetup
from hbtorch.study.surrogate import THOROUGH_SEARCH, Surrogate


class DuelTable(NamedTuple):
    """The answers of ``b`` studies, padded to ``m`` duels each.

    Attributes:
        winners: ``b x m x k`` rows. Padding repeats one allowed row, as winner and as loser.
        losers: ``b x m x k``.
        order_signs: ``b x m``, as in ``Answer``.
        counts: ``b x 1``, the number of real duels.
        was_asked: ``b x 1``, whether the last duel was the one that had been asked.
    """

    winners: Tensor
    losers: Tensor
    order_signs: Tensor
    counts: Tensor
    was_asked: Tensor


class FitState(NamedTuple):
    """What ``b`` studies keep from one ask to the next: ``b x p`` hyperparameters, and sites."""

    vector: Tensor
    precision: Tensor
    natural_mean: Tensor


@dataclass(frozen=True)
class BatchEngine:
    """Fits and asks without any work on the host for each study.

    Attributes:
        setup: The space and the prior.
        acquisition: ``"default"`` or a key of ``CRITERIA``.
    """

    setup: StudySetup
    acquisition: str

    def get_order_signs(self, table: DuelTable) -> Tensor | None:
        """Those of a random order. An incumbent that is always first would mimic a bias."""
        return table.order_signs if self.acquisition == "default" else None

    def estimate_bytes(self, table: DuelTable) -> int:
        """Roughly the peak memory of one study's step."""
        count, search = table.winners.shape[1] + 1, self.setup.search
        listed = search.list_rows()
        candidates = 400 if listed is None else min(listed.shape[1] + 100, MAX_CHUNK_ROWS)
        searching = candidates * (40 * count + 50 * search.family.feature_count) + 600_000
        return 60 * count**2 + max(searching, 200 * count**2)

    def create_evidence(self, table: DuelTable) -> Evidence:
        winners, losers = map(self.setup.search.encode, table[:2])
        is_padding = torch.arange(winners.shape[1], device=winners.device) >= table.counts
        signs = self.get_order_signs(table)
        observations = Observations.from_duels(
            winners, losers, is_padding=is_padding, order_signs=signs
        )
        return self.setup.create_evidence(observations)

    def create_state(self, table: DuelTable) -> FitState:
        """The state of studies before any fit."""
        vector = self.create_evidence(table).hyperprior.flatten({}, len(table.counts))
        return FitState(vector, vector[:, :0], vector[:, :0])

    def ask(
        self,
        table: DuelTable,
        state: FitState,
        previous_count: int,
        count: int,
        generator: Generator,
    ) -> tuple[Tensor, FitState]:
        """``b x 2 x k`` rows after ``count`` tells. ``state`` is from ``previous_count``."""
        evidence, sites = self.create_evidence(table), Sites(*state[1:])
        if tracking.is_fit_due(previous_count, count):
            approximation = tracking.refit(evidence, state.vector, sites)
        else:
            approximation = tracking.track(evidence, state.vector, sites)
        surrogate = self._create_surrogate(table, approximation)
        vector = approximation.vector
        if self.acquisition == "default":
            pairs = policies.list_best_item_candidates(
                surrogate, surrogate.gp, None, 0, generator
            ).select_duels()
            is_swapped = self.setup.search.draw_uniform(generator, len(pairs), 1, 1) < 0.5
            pairs = pairs.flip(1).where(is_swapped, pairs)
        else:
            incumbent = surrogate.find_incumbent(table.was_asked)
            gp = policies.draw_believed_gp(surrogate, incumbent, generator)
            scored = policies.score_challengers(
                surrogate, gp, CRITERIA[self.acquisition], incumbent, generator
            )
            pairs = torch.cat([incumbent, select_best(*scored)], 1)
        if count > previous_count and tracking.is_step_due(count, count + 1):
            vector = step_hyperparameters(evidence, approximation)
        return pairs, FitState(vector, *approximation.ep.sites)

    def recommend(self, table: DuelTable, state: FitState, generator: Generator) -> Tensor:
        """``b x 1 x k``, each study's recommendation."""
        surrogate = self._create_surrogate(table, self.refit(table, state))
        if self.setup.is_paper and table.winners.shape[1]:
            return surrogate.find_incumbent(table.was_asked)
        objective = surrogate.get_mean_objective(0.0)
        ranked = surrogate.rank_rows(objective, generator)
        return surrogate.find_maximizer(objective, ranked, THOROUGH_SEARCH, generator)

    def refit(self, table: DuelTable, state: FitState) -> Approximation:
        return tracking.refit(self.create_evidence(table), state.vector, Sites(*state[1:]))

    def _create_surrogate(self, table: DuelTable, approximation: Approximation) -> Surrogate:
        rows, counts = torch.cat(table[:2], 1), table.counts.double()
        return Surrogate(
            self.setup, self.setup.search, approximation, approximation.gp, rows, counts
        )
