"""The fitted state of one study, which undo, save and load reproduce exactly.

An ask makes a checkpoint: hyperparameters and EP's sites, advanced from the checkpoint before it.
In a long study only some asks do, and the others extend the last checkpoint's factorisation. So a
checkpoint follows from the answers and the positions in the history of the earlier checkpoints.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hbtorch.distributions.ep import Sites
from hbtorch.gp.evidence import Approximation, Evidence
from hbtorch.gp.fit import fit_hyperparameters, step_hyperparameters
from hbtorch.gp.hyperparameters import Values
from hbtorch.gp.judges import ORDER_BIAS
from hbtorch.gp.posterior import ConditionalGP
from hbtorch.study import tracking
from hbtorch.study.answer_data import index_judges, observe_answers
from hbtorch.study.events import Event
from hbtorch.study.history import History
from hbtorch.study.migration import Document
from hbtorch.study.setup import StudySetup

MIN_EXTENDED_COUNT, MAX_EXTENSION_ROWS, EXTENSION_FRACTION = 128, 64, 1 / 16
SUBSET_ROWS = 256  # A study that is too large to fit gets its first hyperparameters from this many.
MIN_FIT_ITERATIONS, PREFIX_ITERATIONS = 8, 5
# An order bias over the noise, and the standard score of the first position's wins.
MIN_FITTED_BIAS, MIN_BIAS_SCORE = 0.7, 2.5


class State(NamedTuple):
    """Hyperparameters, and EP's sites under them."""

    values: Values
    sites: Sites | None


@dataclass(eq=False)
class Checkpoint:
    """The state after the first ``event_count`` events, which end with ``last_event``.

    Attributes:
        answer_count: The number of ``History.evidence`` among those events.
        state: None until it is needed, if a file did not hold it.
        document: The JSON form of ``state``, once a save has needed it.
    """

    event_count: int
    last_event: Event
    answer_count: int
    state: State | None = None
    document: Document | None = None

    def precedes(self, history: History) -> bool:
        """Whether ``history`` starts with these events. A retraction would move the last one."""
        events = history.events
        return self.event_count <= len(events) and events[self.event_count - 1] is self.last_event


@dataclass(frozen=True)
class Solution:
    """EP's posterior for some answers, and the ``1 x n x k`` rows of its points."""

    evidence: Evidence
    approximation: Approximation
    rows: Tensor

    @cached_property
    def next_values(self) -> Values:
        """The hyperparameters after one more step."""
        vector = step_hyperparameters(self.evidence, self.approximation)
        return self.evidence.hyperprior.unflatten(vector)

    def to_posterior(self) -> Posterior:
        return Posterior(self, self.approximation.gp, self.rows)


class Posterior(NamedTuple):
    """A ``solution``, and its ``gp`` and ``rows`` after any later answers."""

    solution: Solution
    gp: ConditionalGP
    rows: Tensor


class CheckpointChain:
    """A study's checkpoints, oldest first.

    Args:
        setup: The space and the prior.
        may_extend: If not, every ask after a new answer is a checkpoint, as a hallucination needs.
    """

    def __init__(self, setup: StudySetup, may_extend: bool) -> None:
        self.setup, self.may_extend = setup, may_extend
        self.checkpoints: list[Checkpoint] = []
        self._latest: tuple[Checkpoint, Solution] | None = None

    def advance(self, history: History) -> Posterior:
        """Return the posterior for an ask. This makes a checkpoint if one is due."""
        self._discard_stale(history)
        answers, index = history.evidence, len(self.checkpoints) - 1
        if not answers:
            return self._solve(answers, -1).to_posterior()
        is_due = index < 0 or self.is_checkpoint_due(self.checkpoints[index], answers)
        if not is_due and (posterior := self._extend(index, answers)) is not None:
            return posterior
        self.checkpoints.append(Checkpoint(len(history.events), history.events[-1], len(answers)))
        return self._restore(index + 1, answers).to_posterior()

    def converge(self, history: History) -> Solution:
        """Return the posterior for results. It is the same before and after the next ask."""
        self._discard_stale(history)
        count = len(history.evidence)
        index = sum(checkpoint.answer_count < count for checkpoint in self.checkpoints) - 1
        return self._solve(history.evidence, index, is_result=True)

    def is_checkpoint_due(self, last: Checkpoint, answers: Sequence[Event]) -> bool:
        """Whether the answers after ``last`` are too many to extend it, or need a new parameter."""
        count = last.answer_count
        if not (added := answers[count:]):
            return False
        if not self.may_extend or count < MIN_EXTENDED_COUNT:
            return True
        max_row_count = min(count * EXTENSION_FRACTION, MAX_EXTENSION_ROWS)
        return (
            sum(answer.margin_count for answer in added) >= max_row_count
            or any(answer.kind == "value" for answer in added)
            or not _list_features(added) <= _list_features(answers[:count])
        )

    def _discard_stale(self, history: History) -> None:
        while self.checkpoints and not self.checkpoints[-1].precedes(history):
            self.checkpoints.pop()

    def _is_far(self, index: int, count: int) -> bool:
        return index < 0 or tracking.is_fit_due(self.checkpoints[index].answer_count, count)

    def _replay(self, index: int, answers: tuple[Event, ...]) -> State:
        """The state at ``index``, after computing those that it follows from, oldest first."""
        start = index
        while start >= 0 and self.checkpoints[start].state is None:
            start -= 1
            if self._is_far(start, self.checkpoints[start + 1].answer_count):
                break  # `_solve` decides whether it needs that parent.
        for parent, checkpoint in enumerate(self.checkpoints[start + 1 : index + 1], start):
            solution = self._solve(answers[: checkpoint.answer_count], parent)
            approximation, self._latest = solution.approximation, (checkpoint, solution)
            checkpoint.state = State(approximation.margin_prior.values, approximation.ep.sites)
        state = self.checkpoints[index].state
        assert state is not None
        return state

    def _restore(self, index: int, answers: tuple[Event, ...]) -> Solution:
        checkpoint, state = self.checkpoints[index], self._replay(index, answers)
        if self._latest is None or self._latest[0] is not checkpoint:
            self._latest = None  # Frees its matrices before the next ones are made.
            evidence, rows = self._create_evidence(answers[: checkpoint.answer_count])
            vector = evidence.hyperprior.flatten(state.values, 1)
            approximation = evidence.approximate(vector, state.sites, max_iterations=0)
            self._latest = checkpoint, Solution(evidence, approximation, rows)
        return self._latest[1]

    def _create_evidence(self, answers: Sequence[Event]) -> tuple[Evidence, Tensor]:
        observations, rows = observe_answers(self.setup.search, answers, index_judges(answers))
        return self.setup.create_evidence(observations), rows

    def _solve(self, answers: tuple[Event, ...], index: int, is_result: bool = False) -> Solution:
        """From the checkpoint at ``index``, or from the prior for -1."""
        evidence, rows = self._create_evidence(answers)
        is_far = self._is_far(index, len(answers))
        iterations = tracking.get_fit_iterations(evidence)
        is_large = iterations < MIN_FIT_ITERATIONS
        if is_far and is_large:  # A distant checkpoint would save less than its replay may cost.
            parent_count, refits = len(answers) // 2, iterations > 0
            values, sites = self._start_large(answers, evidence, parent_count)
        else:
            parent_count = self.checkpoints[index].answer_count if index >= 0 else 0
            values, sites = self._replay(index, answers) if index >= 0 else State({}, None)
            is_step = tracking.is_step_due(parent_count, len(answers))
            is_stiff = tracking.prefers_fit(evidence) or (is_step and _is_biased(evidence, values))
            refits = is_far or (is_stiff and not is_large)
            if is_step and not (refits or is_result):
                values = self._restore(index, answers).next_values
        if sites is not None and evidence.observations.values is not None:
            # Measurements are the last rows, so their sites have moved.
            comparisons = (answer for answer in answers[:parent_count] if answer.value is None)
            sites = sites.resize(sum(answer.margin_count for answer in comparisons))
        vector = evidence.hyperprior.flatten(values, 1)
        if is_result and answers and not is_large:
            # To the tolerance of a model's fit, so that the study's `model` has this posterior.
            vector, sites, *_ = fit_hyperparameters(
                evidence, vector, sites, max_iterations=iterations
            )
            approximation = tracking.track(evidence, vector, sites, tracking.COLD_ITERATIONS)
        else:
            solve = tracking.refit if refits or is_result else tracking.track
            approximation = solve(evidence, vector, sites)
        return Solution(evidence, approximation, rows)

    def _start_large(self, answers: tuple[Event, ...], evidence: Evidence, count: int) -> State:
        """A state for the first ``count`` answers. Half the answers cost an eighth of EP's time."""
        values = self._fit_subset(answers, evidence)
        prefix, _ = self._create_evidence(answers[:count])
        vector = prefix.hyperprior.flatten(values, 1)
        return State(values, tracking.track(prefix, vector, None, PREFIX_ITERATIONS).ep.sites)

    def _fit_subset(self, answers: tuple[Event, ...], evidence: Evidence) -> Values:
        """Fit to the latest answers and to a few runs of earlier ones, which share their items."""
        size = len(answers) * SUBSET_ROWS // evidence.observations.row_count // 4 + 1
        stops = np.linspace(size, len(answers), 4).astype(int).tolist()
        indices = {index for stop in stops for index in range(stop - size, stop)}
        # The units of measurements are relative to all of them.
        subset = [a for index, a in enumerate(answers) if index in indices or a.value is not None]
        is_personal = evidence.observations.point_judges is not None
        search, judges = self.setup.search, index_judges(answers)
        evidence = self.setup.create_evidence(
            observe_answers(search, subset, judges, is_personal)[0]
        )
        approximation = tracking.refit(evidence, evidence.hyperprior.flatten({}, 1), None)
        return approximation.margin_prior.values

    def _extend(self, index: int, answers: tuple[Event, ...]) -> Posterior | None:
        """The checkpoint's posterior after any later answers, or None if its numbers fail."""
        solution = self._restore(index, answers)
        if not (added := answers[self.checkpoints[index].answer_count :]):
            return solution.to_posterior()
        is_personal = solution.evidence.observations.point_judges is not None
        search, judges = self.setup.search, index_judges(answers)
        observations, rows = observe_answers(search, added, judges, is_personal)
        gp = solution.approximation.extend(observations)
        if not gp.weights.isfinite().all():
            return None
        _ = solution.next_values  # Now, so that the next checkpoint's ask does not pay for it too.
        return Posterior(solution, gp, torch.cat([solution.rows, rows], 1))


def _is_biased(evidence: Evidence, values: Values) -> bool:
    """Whether one position wins too often. Single steps would take long to fit such a bias."""
    if (signs := evidence.observations.order_signs) is None:
        return False
    is_fitted = abs(float(values.get(ORDER_BIAS.name, 0.0))) > MIN_FITTED_BIAS
    return is_fitted or bool(signs.sum().abs() > MIN_BIAS_SCORE * signs.norm())


def _list_features(answers: Sequence[Event]) -> set[object]:
    """What needs a hyperparameter of its own: each judge, ties and strong preferences."""
    facts = {(a.judge, a.kind == "tie", a.strength) for a in answers if a.kind != "value"}
    return {feature for fact in facts for feature in enumerate(fact)}
