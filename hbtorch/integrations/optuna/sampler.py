"""Proposes Optuna trials from the answers on the preference page."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import Any, Literal, overload

import torch
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from hbtorch.integrations.optuna.distributions import (
    SearchSpace,
    to_item,
    to_parameter,
    to_params,
)
from hbtorch.integrations.optuna.page import IS_PREFERENTIAL, Page
from hbtorch.spaces import Item
from hbtorch.study import Confidence, DuelOptimizer

MAX_AVOIDED = 64  # Only the newest skipped, failed and active trials are avoided.
_lock = threading.Lock()  # Not an attribute, so that samplers can be pickled.


class HBSampler(BaseSampler):
    """Proposes each trial as a challenger for the incumbent, by the Hallucination Believer.

    The storage is the only record. Undone answers are forgotten, and skipped trials are avoided.

    Args:
        seed: None follows ``torch.manual_seed``.
        acquisition: ``"default"``, ``"ei"``, ``"ucb"``, a BoTorch acquisition class, or a function
            from a ``HallucinationBeliever`` to an acquisition function.
        hallucinate_winner: Run the paper's algorithm as published.
        device: The device of the models.
    """

    def __init__(
        self,
        seed: int | None = None,
        *,
        acquisition: Any = "ei",
        hallucinate_winner: bool = False,
        device: torch.device | str | None = None,
    ) -> None:
        self._create_optimizer = partial(
            DuelOptimizer,
            acquisition=acquisition,
            hallucinate_winner=hallucinate_winner,
            device=device,
        )
        self._optimizer = self._create_optimizer([[0], [1]], seed=seed)  # Validates the options.
        self.seed = self._optimizer.seed
        self._space: SearchSpace = {}
        self._told_duels: list[tuple[Item, Item]] = []
        self._pages: dict[int, Page] = {}  # By trial number, so that a trial reads only once.

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> SearchSpace:
        page = self._pages[trial.number] = Page.read(study)
        has_values = any(other.state == TrialState.COMPLETE for other in page.trials)
        if has_values and not page.duels and IS_PREFERENTIAL not in page.attributes:
            raise ValueError(
                "HBSampler learns from preferences, and not from objective values. "
                "Create the study with hbtorch.integrations.optuna.create_study."
            )
        return _get_search_space(page)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: SearchSpace
    ) -> dict[str, Any]:
        page = self._pages.pop(trial.number, None) or Page.read(study)
        if not search_space:
            return {}
        with _lock:
            self._synchronize_answers(page, search_space)
            return to_params(self._propose_challenger(page, trial.number), search_space)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        # A seed for each value, so that a restart repeats none.
        seed = Random(f"{self.seed} {trial.number} {param_name}").getrandbits(32)
        return RandomSampler(seed).sample_independent(study, trial, param_name, param_distribution)

    @overload
    def recommend(self, study: Study, *, with_confidence: Literal[False] = False) -> dict: ...
    @overload
    def recommend(
        self, study: Study, *, with_confidence: Literal[True]
    ) -> tuple[dict, Confidence]: ...
    def recommend(self, study: Study, *, with_confidence: bool = False) -> Any:
        """Find the parameters of highest posterior mean, whether or not a trial has had them.

        Args:
            study: A preferential study.
            with_confidence: Also return the ``Confidence`` in the recommendation.

        Returns:
            A value for every parameter of the judged and active trials, or that dict and its
            ``Confidence``.

        Raises:
            ValueError: The study has no answer yet.
        """
        page, space = _read_answered_page(study)
        with _lock:
            self._synchronize_answers(page, space)
            best = self._optimizer.best()
            confidence = self._optimizer.best(with_confidence=True)[1] if with_confidence else None
        constants = {name: value for t in page.modelled_trials for name, value in t.params.items()}
        params = constants | to_params(best, space)
        return (params, confidence) if with_confidence else params

    def get_optimizer(self, study: Study) -> DuelOptimizer:
        """Copy the study's answers into a new optimiser, for ``hbtorch.plots`` and its model.

        Args:
            study: A preferential study. Later changes to it or to the copy do not affect the other.

        Returns:
            An optimiser with the study's parameter names and units.

        Raises:
            ValueError: The study has no answer yet.
        """
        page, space = _read_answered_page(study)
        optimizer = self._create_empty_optimizer(space)
        for duel in _get_duels(page, space):
            optimizer.tell(*duel)
        return optimizer

    def _create_empty_optimizer(self, space: SearchSpace) -> DuelOptimizer:
        parameters = {name: to_parameter(distribution) for name, distribution in space.items()}
        return self._create_optimizer(parameters, seed=self.seed)

    def _synchronize_answers(self, page: Page, space: SearchSpace) -> None:
        """Make the optimiser's answers those of the page, keeping their common prefix."""
        if space != self._space or not self._told_duels:  # A new optimiser has no stale asks.
            self._optimizer = self._create_empty_optimizer(space)
            self._space, self._told_duels = space, []
        duels = _get_duels(page, space)
        matches = [told == duel for told, duel in zip(self._told_duels, duels, strict=False)]
        prefix_length = [*matches, False].index(False)
        while len(self._told_duels) > prefix_length:
            self._optimizer.undo()
            self._told_duels.pop()
        for duel in duels[prefix_length:]:
            self._optimizer.tell(*duel)
            self._told_duels.append(duel)

    def _propose_challenger(self, page: Page, number: int) -> Item:
        def get_items(trials: Iterable[FrozenTrial]) -> list[Item]:
            others = (trial for trial in trials if trial.params and trial.number != number)
            return [item for trial in others if (item := to_item(trial.params, self._space))]

        active, last_winner = page.active_trials, [winner for winner, _ in self._told_duels[-1:]]
        # With no active trial, the new one must still differ from those that were skipped.
        opponents = get_items(page.incumbents + active) or last_winner or get_items(page.trials)
        if not opponents:
            return self._optimizer.ask()[1]
        opponent = opponents[0]
        failed = (TrialState.FAIL, TrialState.PRUNED)
        dropped = [t for t in page.trials if t.state in failed or page.is_skipped(t)]
        avoided = sorted({t.number for t in dropped + active if t.number < number})
        unjudged = {trial.number for trial in active} - page.judged_numbers
        with ExitStack() as undo_stack:
            for trial in (page.trials[index] for index in avoided[-MAX_AVOIDED:]):
                items = get_items([trial])
                if trial.number in unjudged and not trial.params.keys() >= self._space.keys():
                    # Another worker has yet to store this trial's parameters. A proposal depends
                    # only on earlier trials, so with an equal seed that worker proposes this.
                    items = [self._optimizer.ask(against=opponent)[1]]
                if items and items != [opponent]:
                    self._optimizer.skip(opponent, *items)  # Excludes it, and adds no evidence.
                    undo_stack.callback(self._optimizer.undo)
            return self._optimizer.ask(against=opponent)[1]


def _get_search_space(page: Page) -> SearchSpace:
    """Every parameter with more than one value, with its range in the newest trial that has it."""
    newest = {n: d for trial in page.modelled_trials for n, d in trial.distributions.items()}
    return {name: newest[name] for name in sorted(newest) if not newest[name].single()}


def _read_answered_page(study: Study) -> tuple[Page, SearchSpace]:
    page = Page.read(study)
    if not page.duels or not (space := _get_search_space(page)):
        raise ValueError("The study needs an answer about trials with parameters.")
    return page, space


def _get_duels(page: Page, space: SearchSpace) -> list[tuple[Item, Item]]:
    """The (winner, loser) items of the duels between different items within ``space``."""
    items = {number: to_item(page.trials[number].params, space) for number in page.judged_numbers}
    duels = [(items[better], items[worse]) for better, worse in page.duels]
    return [(winner, loser) for winner, loser in duels if winner and loser and winner != loser]
