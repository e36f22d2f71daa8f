"""Computes one study's asks and results from its history, and caches the fits behind them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from hbtorch.spaces.search import Search
from hbtorch.spaces.space import Key
from hbtorch.study.ask_builder import AskBuilder
from hbtorch.study.botorch_policy import Acquisition
from hbtorch.study.checkpoints import CheckpointChain, Posterior
from hbtorch.study.events import Event
from hbtorch.study.history import History
from hbtorch.study.results import StudyResults
from hbtorch.study.setup import StudySetup, run_without_autograd
from hbtorch.study.surrogate import Surrogate
from hbtorch.study.validity import fit_validity


class StudyEngine:
    """Serves the histories of one study while its space stays the same. It is not thread-safe.

    Args:
        setup: The space and the prior.
        acquisition: The result of ``resolve_acquisition``.
        goal: One of ``GOALS``.
    """

    def __init__(self, setup: StudySetup, acquisition: Acquisition, goal: str) -> None:
        self.setup, self.acquisition, self.goal = setup, acquisition, goal
        self.chain = CheckpointChain(setup, may_extend=acquisition == "default")
        self._results: StudyResults | None = None
        self._validity: tuple[tuple[Event, ...], Callable[[Tensor], Tensor] | None] = (), None

    @run_without_autograd
    def add_asks(
        self, history: History, count: int, q: int, first: Key | None, fixed: Mapping | None
    ) -> History:
        """Return ``history`` with ``count`` more open asks of ``q`` items, led by any ``first``."""
        search, checkpoints = self._select_search(fixed), self.chain.checkpoints.copy()
        try:
            surrogate = self._create_surrogate(history, self.chain.advance(history), search)
            builder = AskBuilder(surrogate, history, self.acquisition, self.goal)
            asks = builder.build_asks(count, q, first)
        except BaseException:
            self.chain.checkpoints = checkpoints
            raise
        is_shuffled = self.acquisition == "default" and first is None
        return history.add_asks(
            map(builder.shuffle_ask, asks) if is_shuffled else asks, is_shuffled
        )

    @run_without_autograd
    def get_results(self, history: History) -> StudyResults:
        """Return what follows from the answers in ``history``, whatever asks are open."""
        if self._results is None or self._results.history.events is not history.events:
            self._results = None  # Frees its matrices before the next ones are made.
            solution = self.chain.converge(history)
            surrogate = self._create_surrogate(history, solution.to_posterior(), self.setup.search)
            self._results = StudyResults(surrogate, solution.evidence, history)
        return self._results

    def _select_search(self, fixed: Mapping[Any, Any] | None) -> Search:
        return self.setup.search if fixed is None else self.setup.search.fix_parameters(fixed)

    def _create_surrogate(
        self, history: History, posterior: Posterior, search: Search
    ) -> Surrogate:
        if self._validity[0] is not history.answers:
            self._validity = history.answers, fit_validity(self.setup.search, history.answers)
        solution, gp, rows = posterior
        count = rows.new_full((1, 1), len(history.answers))
        approximation = solution.approximation
        return Surrogate(self.setup, search, approximation, gp, rows, count, self._validity[1])
