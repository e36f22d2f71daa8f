"""The posterior of one or many studies, as the policies and the results use it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import torch
from torch import Generator, Tensor

from hbtorch.acquisition.criteria import differentiate_mean
from hbtorch.gp.default_prior import DefaultPrior
from hbtorch.gp.evidence import Approximation
from hbtorch.gp.incumbent import find_incumbent
from hbtorch.gp.judges import Judge
from hbtorch.gp.matern import DISTANCE_SCALE
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.spaces.search import Objective, Search, select_best, select_rows
from hbtorch.study.setup import StudySetup

MAX_WIDTH = 1.5
RANKED_ROW_COUNT = 256
# Starts and steps of the search for the mean's maximizer: for an ask, and for a recommendation.
QUICK_SEARCH, THOROUGH_SEARCH = (6, 3), (12, 25)
PENALTY_SLOPE = 10.0  # The utility lost for each unit of probability that an item lacks.


@dataclass(frozen=True)
class Surrogate:
    """EP's posterior for ``b`` studies of one space.

    Attributes:
        setup: The space and the prior.
        search: That of ``setup``, or of the items with some fixed parameters.
        approximation: Holds the hyperparameters. It may lack the last few answers.
        joint_gp: Given all the answers, for all the judges.
        rows: ``b x n x k``, the items at the points of ``joint_gp``.
        answer_count: ``b x 1``.
        predict_validity: From ``b x q x d`` features to the ``b x q x 1`` probabilities that their
            trials work, or None if none has failed.
    """

    setup: StudySetup
    search: Search
    approximation: Approximation
    joint_gp: ConditionalGP
    rows: Tensor
    answer_count: Tensor
    predict_validity: Callable[[Tensor], Tensor] | None = None

    @cached_property
    def gp(self) -> ConditionalGP:
        """The utility that all the judges share."""
        return self.joint_gp.select_judge(None)

    @cached_property
    def judge(self) -> Judge:
        """A typical judge."""
        return Judge.build(self.approximation.margin_prior.values)

    @cached_property
    def lengthscales(self) -> Tensor:
        """``b x 1 x d``."""
        return DISTANCE_SCALE / cast(DefaultPrior, self.gp.prior).scale

    @cached_property
    def widths(self) -> Tensor:
        """``b x 1 x d``, the natural length of a step along each feature."""
        return self.lengthscales.clamp_max(MAX_WIDTH)

    def compute_penalty(self, x: Tensor, min_validity: float) -> Tensor | None:
        """``b x q x 1``, positive where a trial works with less than ``min_validity``."""
        if self.predict_validity is None:
            return None
        return PENALTY_SLOPE * (min_validity - self.predict_validity(x.double())).clamp_min(0)

    def penalize(self, objective: Objective, min_validity: float) -> Objective:
        """``objective`` less ``compute_penalty``."""
        if self.predict_validity is None:
            return objective

        def evaluate(x: Tensor) -> Tensor:
            return objective.evaluate(x) - cast(Tensor, self.compute_penalty(x, min_validity))

        def differentiate(x: Tensor) -> tuple[Tensor, Tensor]:
            value, gradient = objective.differentiate(x)
            return value - cast(Tensor, self.compute_penalty(x, min_validity)), gradient

        return Objective(evaluate, differentiate, is_smooth=False)

    def get_mean_objective(self, min_validity: float, judge: int | None = None) -> Objective:
        gp = self.gp
        if judge is not None and gp is not self.joint_gp:
            # Only the mean matters here, so the personal prior's scale moves into the weights.
            personal = self.joint_gp.select_judge(judge)
            weights = personal.weights * personal.prior.variance_scale  # type: ignore[attr-defined]
            gp = replace(personal, prior=gp.prior, weights=weights)
        return self.penalize(
            Objective(gp.compute_means, partial(differentiate_mean, gp)), min_validity
        )

    def rank_rows(self, objective: Objective, generator: Generator) -> tuple[Tensor, Tensor]:
        """Rows to start from, which may not be allowed, and their ``b x n x 1`` values.

        They are the observed rows and any initial one, and a sample where those say too little. Of
        a long study they are the latest rows and a random choice of the others.
        """
        rows, batch_size, search = self.rows, len(self.rows), self.search
        has_initial = self.setup.initial is not None
        is_sparse = rows.shape[1] < 2 or search.compute_guess is not None
        if rows.shape[1] > 2 * RANKED_ROW_COUNT:
            fractions = search.draw_uniform(generator, batch_size, RANKED_ROW_COUNT, 1)
            earlier = select_rows(rows, (fractions * (rows.shape[1] - RANKED_ROW_COUNT)).long())
            rows = torch.cat([earlier, rows[:, -RANKED_ROW_COUNT:]], 1)
        elif objective.evaluate == self.gp.compute_means and not (has_initial or is_sparse):
            return rows, self.gp.compute_point_means()
        if self.setup.initial is not None:
            rows = torch.cat([self.setup.initial.expand(batch_size, -1, -1), rows], 1)
        if is_sparse:
            rows = torch.cat([rows, search.sample(batch_size, 128, generator)], 1)
        rows = search.repair(rows)
        return rows, search.evaluate_rows(objective.evaluate, rows)

    def find_maximizer(
        self,
        objective: Objective,
        ranked: tuple[Tensor, Tensor],
        effort: tuple[int, int],
        generator: Generator,
    ) -> Tensor:
        """``b x 1 x k``, the best row that a search from the result of ``rank_rows`` finds."""
        starts = self.search.blend_starts(self.search.repair(select_best(*ranked, effort[0])))
        return select_best(
            *self.search.maximize(objective, starts, self.widths, effort[1], generator)
        )

    def find_incumbent(self, is_last_winner: Tensor | None) -> Tensor:
        """``b x 1 x k``, the paper's incumbent among the rows of ``approximation``."""
        observations = self.approximation.margin_prior.observations
        index = find_incumbent(self.gp, observations, is_last_winner)
        return self.search.repair(select_rows(self.rows, index.unsqueeze(2)))
