"""The preference page's state, which Optuna Dashboard keeps in a study's system attributes.

Optuna has no public accessor for those attributes or to a trial's id, so this is the one module
that uses its private ones.
"""

from __future__ import annotations

import datetime
import json
import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from optuna import Study, Trial
from optuna.trial import FrozenTrial, TrialState

IS_PREFERENTIAL = "preference:is_preferential"
N_GENERATE = "preference:n_generate"
COMPONENT = "preference:component"
ANSWER = "preference:values"  # Followed by an id. An undone answer is an empty list.
HISTORY = "preference:history"  # Followed by the same id.
SKIP = "preference:skip_trial:"  # Followed by a trial's id, which is not its number.
NOTE_CHUNK_LENGTH = 2045  # The characters that the dashboard puts in one attribute.
ACTIVE_STATES = (TrialState.RUNNING, TrialState.COMPLETE)


def read_attributes(study: Study) -> dict[str, Any]:
    return study._storage.get_study_system_attrs(study._study_id)


def write_attribute(study: Study, key: str, value: Any) -> None:
    study._storage.set_study_system_attr(study._study_id, key, value)


@dataclass(frozen=True)
class Page:
    """A snapshot of the storage.

    Attributes:
        attributes: The study's system attributes.
        trials: All of them, by number.
        duels: The (better, worse) numbers that are not undone. The storage has no order for
            them, so they are sorted by their newer trial, which tends to put new answers last.
    """

    attributes: dict[str, Any]
    trials: list[FrozenTrial]
    duels: list[tuple[int, int]]

    @classmethod
    def read(cls, study: Study) -> Page:
        attributes = read_attributes(study)  # First, so that it mentions no unknown trial.
        answers = (value for key, value in attributes.items() if key.startswith(ANSWER))
        duels = [(better, worse) for answer in answers for better, worse in answer]
        duels.sort(key=lambda duel: (max(duel), duel))
        return cls(attributes, study.get_trials(deepcopy=False), duels)

    def is_skipped(self, trial: FrozenTrial) -> bool:
        """Whether the judge skipped ``trial`` on the page."""
        return f"{SKIP}{trial._trial_id}" in self.attributes

    @property
    def active_trials(self) -> list[FrozenTrial]:
        """The trials that have neither lost nor been skipped, oldest first."""
        losers = {worse for _, worse in self.duels}
        candidates = (trial for trial in self.trials if trial.state in ACTIVE_STATES)
        return [
            trial
            for trial in candidates
            if trial.number not in losers and not self.is_skipped(trial)
        ]

    @cached_property
    def judged_numbers(self) -> set[int]:
        """The numbers of the trials that are in a duel."""
        return set().union(*self.duels)

    @property
    def modelled_trials(self) -> list[FrozenTrial]:
        """The judged and the active trials, oldest first."""
        numbers = self.judged_numbers | {trial.number for trial in self.active_trials}
        return [self.trials[number] for number in sorted(numbers)]

    @property
    def incumbents(self) -> list[FrozenTrial]:
        """The active trials that have won a duel, the latest winner first."""
        active_numbers = {trial.number for trial in self.active_trials}
        winners = dict.fromkeys(better for better, _ in reversed(self.duels))
        return [self.trials[number] for number in winners if number in active_numbers]


def write_answer(study: Study, better: list[int], worse: int) -> None:
    """Store what a click on "Worst" would, so that the page can list it and undo it."""
    identifier, duels = str(uuid.uuid4()), [(number, worse) for number in better]
    click = {
        "mode": "ChooseWorst",
        "id": identifier,
        "timestamp": datetime.datetime.now().isoformat(),
        "candidates": [*better, worse],
        "clicked": worse,
        "preferences": duels,
    }
    write_attribute(study, ANSWER + identifier, duels)
    write_attribute(study, HISTORY + identifier, json.dumps(click))


def save_note(trial: Trial, markdown: str) -> None:
    """Set the text that the page shows for a trial.

    Args:
        trial: From ``study.ask``.
        markdown: The text. It replaces any earlier note.
    """
    prefix, study = f"dashboard:{trial._trial_id}:note_", trial.study
    attributes = read_attributes(study)
    old_chunk_count = sum(key.startswith(f"{prefix}str:") for key in attributes)
    for index in range(max(old_chunk_count, -(-len(markdown) // NOTE_CHUNK_LENGTH))):
        chunk = markdown[index * NOTE_CHUNK_LENGTH : (index + 1) * NOTE_CHUNK_LENGTH]
        write_attribute(study, f"{prefix}str:{index}", chunk)
    write_attribute(study, f"{prefix}ver", attributes.get(f"{prefix}ver", 0) + 1)


def register_preference_feedback_component(
    study: Study, component_type: Literal["note", "artifact"], artifact_key: str | None = None
) -> None:
    """Choose what the page shows for each trial.

    Args:
        study: A preferential study.
        component_type: ``"note"`` for the text of ``save_note``, or ``"artifact"`` for a file.
        artifact_key: The user attribute in which each trial stores its artifact's id.

    Raises:
        ValueError: ``component_type`` is unknown, or is ``"artifact"`` without ``artifact_key``.
    """
    if component_type == "note":
        write_attribute(study, COMPONENT, {"output_type": "note"})
    elif component_type == "artifact" and artifact_key:
        write_attribute(study, COMPONENT, {"output_type": "artifact", "artifact_key": artifact_key})
    else:
        raise ValueError(
            "Expected 'note', or 'artifact' with an artifact_key, "
            f"got {component_type!r} with {artifact_key!r}."
        )
