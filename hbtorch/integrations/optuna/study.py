"""An Optuna study whose trials are compared, and not scored."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Sequence

import optuna
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from hbtorch.integrations.optuna import page
from hbtorch.integrations.optuna.page import Page
from hbtorch.integrations.optuna.sampler import HBSampler

Trials = FrozenTrial | Trial | Sequence[FrozenTrial | Trial]


class PreferentialStudy(optuna.Study):
    """Get one from ``create_study`` or ``load_study``, and make trials with ``ask``."""

    def should_generate(self) -> bool:
        """Whether the page has fewer than ``n_generate`` trials to show."""
        snapshot = Page.read(self)
        return len(snapshot.active_trials) < snapshot.attributes[page.N_GENERATE]

    @property
    def preferences(self) -> list[tuple[FrozenTrial, FrozenTrial]]:
        """The (better, worse) pairs that have not been undone."""
        snapshot = Page.read(self)
        return copy.deepcopy([(snapshot.trials[a], snapshot.trials[b]) for a, b in snapshot.duels])

    @property
    def best_trials(self) -> list[FrozenTrial]:
        """The trials that have won, never lost and not been skipped, the latest winner first."""
        return copy.deepcopy(Page.read(self).incumbents)

    @property
    def best_trial(self) -> FrozenTrial:
        """The first of ``best_trials``. ``best_params`` follows it."""
        if not (best := self.best_trials):
            raise ValueError("No trial on the page has won a duel yet.")
        return best[0]

    def report_preference(self, better_trials: Trials, worse_trials: Trials) -> None:
        """Record an answer from code, as a click on the page would.

        Args:
            better_trials: One trial or several. Each beats each of ``worse_trials``.
            worse_trials: One trial or several.

        Raises:
            ValueError: A side is empty, or a trial is on both sides or has failed.
        """
        better, worse = (
            sorted({trial.number for trial in (given if isinstance(given, Sequence) else [given])})
            for given in (better_trials, worse_trials)
        )
        if not better or not worse or set(better) & set(worse):
            raise ValueError(f"Expected different trials on each side, got {better} and {worse}.")
        states = {trial.number: trial.state for trial in self.get_trials(deepcopy=False)}
        for number in better + worse:
            if states.get(number) not in page.ACTIVE_STATES:
                raise ValueError(f"Trial {number} is neither running nor complete in this study.")
        for number in worse:
            page.write_answer(self, better, number)
        for number in better + worse:
            if states[number] == TrialState.RUNNING:
                self.tell(number, 0.0, skip_if_finished=True)  # The value that the page gives.


def create_study(
    *,
    n_generate: int = 2,
    storage: str | BaseStorage | None = None,
    sampler: BaseSampler | None = None,
    study_name: str | None = None,
    load_if_exists: bool = False,
) -> PreferentialStudy:
    """Create a study that Optuna Dashboard opens on its preference page.

    Args:
        n_generate: How many trials the page shows at once.
        storage: Such as ``"sqlite:///study.db"``. None keeps the study in memory.
        sampler: By default, an ``HBSampler``.
        study_name: By default, a unique one.
        load_if_exists: Continue the study of that name, if there is one.

    Returns:
        The study.

    Raises:
        ValueError: ``n_generate`` is below 2, or the existing study is not preferential.
    """
    if not (isinstance(n_generate, numbers.Integral) and n_generate >= 2):
        raise ValueError(f"n_generate must be an integer of 2 or more, got {n_generate!r}.")
    storage, sampler = optuna.storages.get_storage(storage), sampler or HBSampler()
    base_study = optuna.create_study(
        storage=storage, sampler=sampler, study_name=study_name, load_if_exists=load_if_exists
    )
    is_preferential = page.read_attributes(base_study).get(page.IS_PREFERENTIAL)
    if is_preferential or not base_study.get_trials(deepcopy=False):
        page.write_attribute(base_study, page.N_GENERATE, int(n_generate))
        page.write_attribute(base_study, page.IS_PREFERENTIAL, True)
    return load_study(study_name=base_study.study_name, storage=storage, sampler=sampler)


def load_study(
    *, study_name: str | None, storage: str | BaseStorage, sampler: BaseSampler | None = None
) -> PreferentialStudy:
    """Continue a study from ``create_study``, or from the dashboard's function of that name.

    Args:
        study_name: None selects the only study in ``storage``.
        storage: A storage or its URL.
        sampler: By default, an ``HBSampler``.

    Returns:
        The study.

    Raises:
        ValueError: The study is not preferential.
    """
    storage, sampler = optuna.storages.get_storage(storage), sampler or HBSampler()
    base_study = optuna.load_study(study_name=study_name, storage=storage, sampler=sampler)
    if not page.read_attributes(base_study).get(page.IS_PREFERENTIAL):
        raise ValueError(f"The study {base_study.study_name!r} exists, but is not preferential.")
    return PreferentialStudy(base_study.study_name, storage, sampler)
