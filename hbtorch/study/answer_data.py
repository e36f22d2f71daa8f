"""A study's answers as the model core takes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from hbtorch.gp.answers import Answer, DataSet, Measurement, build_observations
from hbtorch.gp.observations import Observations
from hbtorch.spaces.search import Search
from hbtorch.spaces.space import Key
from hbtorch.study.events import Event, Judge

type JudgeIndices = dict[Judge | None, int]
ORDER_SIGNS = {True: 1, False: -1, None: 0}


def index_judges(answers: Sequence[Event]) -> JudgeIndices:
    """Number the judges in order of appearance. None is the judge of answers that name none."""
    names = dict.fromkeys(answer.judge for answer in answers if len(answer.keys) > 1) or [None]
    return {name: index for index, name in enumerate(names)}


def collect_data(answers: Sequence[Event], judges: JudgeIndices) -> DataSet:
    """The comparisons and measurements among ``answers``, on their distinct keys."""
    indices: dict[Key, int] = {}
    comparisons, measurements = [], []
    for event in answers:
        items = tuple([indices.setdefault(key, len(indices)) for key in event.keys])
        if event.value is not None:
            variance = math.nan if event.std is None else event.std**2
            measurements.append(Measurement(items[0], event.value, variance))
        else:
            details = (
                judges[event.judge],
                event.strength == 2,
                ORDER_SIGNS[event.is_winner_shown_first],
            )
            comparisons.append(Answer(items, event.ranked_count, *details))
    return DataSet(list(indices), comparisons, measurements, is_distinct=True)


def observe_answers(
    search: Search, answers: Sequence[Event], judges: JudgeIndices, is_personal: bool | None = None
) -> tuple[Observations, Tensor]:
    """The observations of features, and the ``1 x n x k`` rows of their points."""
    data = collect_data(answers, judges)
    observations = build_observations(
        [data], search.row_size, search.device, len(judges), is_personal
    )
    return replace(observations, points=search.encode(observations.points)), observations.points
