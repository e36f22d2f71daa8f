"""What a study concludes from its answers. Each result is computed once, on first use."""

from __future__ import annotations

__lazy_modules__ = ["hbtorch.models", "hbtorch.study.model_export"]

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from hbtorch.gp.evidence import Evidence
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.models import SkewGP
from hbtorch.spaces.search import find_repeats
from hbtorch.spaces.space import Key
from hbtorch.study import diagnostics, randomness
from hbtorch.study.answer_data import index_judges
from hbtorch.study.ask_builder import find_incumbent_key
from hbtorch.study.confidence import Assessment, assess_item, find_valid_rows
from hbtorch.study.events import Judge
from hbtorch.study.history import History
from hbtorch.study.model_export import convert_answers, export_skew_gp
from hbtorch.study.ranking import predict_differences, rank_items, select_contenders
from hbtorch.study.surrogate import THOROUGH_SEARCH, Surrogate

MIN_RECOMMENDED_VALIDITY = 0.98
MAX_ALTERNATIVES = 768
# The initial item stays until another's mean exceeds it by a standard deviation and by this much,
# in the prior's units, or else by that many standard deviations.
MIN_REPLACEMENT_GAIN, DECISIVE_REPLACEMENT_SCORE = 0.2, 3.0


@dataclass(frozen=True)
class StudyResults:
    """The results of one study's answers, for one judge or for all.

    Attributes:
        surrogate: With converged hyperparameters.
        evidence: What they maximise.
        history: Whose answers these are.
        judge: The index of the judge whose own utility counts, or None for the shared one.
    """

    surrogate: Surrogate
    evidence: Evidence
    history: History
    judge: int | None = None

    def restrict(self, fixed: Mapping[Any, Any] | None, judge: Judge | None) -> StudyResults:
        """The results among the items with ``fixed`` values, for the judge of that name."""
        results = self
        if fixed is not None:
            search = self.surrogate.search.fix_parameters(fixed)
            results = replace(results, surrogate=replace(self.surrogate, search=search))
        if judge is not None:
            indices = index_judges(self.history.answers)
            if not isinstance(judge, Judge) and hasattr(judge, "item"):
                judge = judge.item()
            if not isinstance(judge, Judge) or isinstance(judge, bool) or judge not in indices:
                known = [name for name in indices if name is not None][:20]
                raise ValueError(f"judge={judge!r} gave no answer. The judges include {known}.")
            results = replace(results, judge=indices[judge])
        return results

    def _create_generator(self) -> Generator:
        return self.surrogate.setup.create_generator(len(self.history.answers))

    def _convert(self, keys: Sequence[Key]) -> Tensor:
        return self.surrogate.rows.new_tensor([keys]).view(
            1, len(keys), self.surrogate.search.row_size
        )

    @cached_property
    def _gp(self) -> ConditionalGP:
        return self.surrogate.joint_gp.select_judge(self.judge)

    @cached_property
    def _known_rows(self) -> Tensor:
        """A whole pool, or else the recommendation and the items with answers."""
        if (rows := self.surrogate.search.list_rows()) is not None:
            return rows
        rows = torch.cat([self._convert([self.recommendation]), self.surrogate.rows], 1)
        return rows[:, ~find_repeats(rows).flatten()]

    @cached_property
    def _known_differences(self) -> tuple[Tensor, Tensor]:
        return self._compare_rows(self._known_rows, None)

    def _compare_rows(self, rows: Tensor, reference: Key | None) -> tuple[Tensor, Tensor]:
        base = self._convert([reference or self.recommendation])
        return predict_differences(self.surrogate.search, self._gp, rows, base)

    @cached_property
    def recommendation(self) -> Key:
        surrogate, generator = self.surrogate, self._create_generator()
        if surrogate.setup.is_paper:
            return find_incumbent_key(surrogate, self.history)
        objective = surrogate.get_mean_objective(MIN_RECOMMENDED_VALIDITY, self.judge)
        ranked = surrogate.rank_rows(objective, generator)
        row = surrogate.find_maximizer(objective, ranked, THOROUGH_SEARCH, generator)
        if (initial := surrogate.setup.initial) is not None:
            initial = surrogate.search.repair(initial)
            pair = surrogate.search.encode(torch.cat([initial, row], 1))
            gain = objective.evaluate(pair).diff(dim=1)
            std = predict_differences(surrogate.search, self._gp, row, initial)[1]
            threshold = (std + MIN_REPLACEMENT_GAIN).minimum(DECISIVE_REPLACEMENT_SCORE * std)
            row = row if gain > threshold and self.history.answers else initial
        return tuple(row.flatten().tolist())

    @cached_property
    def assessment(self) -> Assessment:
        surrogate, rows = self.surrogate, self._known_rows
        if rows.shape[1] > MAX_ALTERNATIVES:
            mean, std = self._known_differences
            mean = mean.where(find_valid_rows(surrogate, rows), -torch.inf)
            rows = rows[:, select_contenders(mean, std, MAX_ALTERNATIVES)]
        row, generator = self._convert([self.recommendation]), self._create_generator()
        alternatives = surrogate.search.repair(rows)
        return assess_item(surrogate, self.evidence, row, alternatives, self.judge, generator)

    @cached_property
    def answers_look_random(self) -> bool:
        return randomness.do_answers_look_random(self.evidence, self.surrogate.approximation)

    def diagnose(self) -> diagnostics.StudyDiagnostics:
        indices = index_judges(self.history.answers)
        judges = diagnostics.describe_judges(self.surrogate, indices, self._create_generator())
        at_bound = self.history.space.find_parameters_at_bound(self.recommendation)
        return diagnostics.StudyDiagnostics(self.answers_look_random, *judges, at_bound)

    def rank_items(self, keys: Sequence[Key] | None, reference: Key | None) -> list[dict[str, Any]]:
        """``keys=None`` ranks ``_known_rows``, and ``reference=None`` is the recommendation."""
        rows = self._known_rows if keys is None else self._convert(list(dict.fromkeys(keys)))
        if not rows.shape[1]:
            return []
        is_default = keys is None and reference is None
        differences = self._known_differences if is_default else self._compare_rows(rows, reference)
        return rank_items(self.surrogate, self._gp, rows, differences, self._create_generator())

    @cached_property
    def model(self) -> SkewGP:
        """With its hallucinations drawn, so that copies share them."""
        setup, seed = self.surrogate.setup, self._create_generator().initial_seed()
        data = convert_answers(setup, self.history.answers)
        model = export_skew_gp(setup, data, self.surrogate.approximation.margin_prior.values, seed)
        model.draws.get_current()
        return model
