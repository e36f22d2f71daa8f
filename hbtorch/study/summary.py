"""A study's conclusions as sentences, which the terminal, the panel and the report share."""

import copy
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from hbtorch.spaces import Pool
from hbtorch.study import DuelOptimizer
from hbtorch.study.questions import count_answers, format_item, format_values

MIN_MONITORED_ANSWERS = 5  # With fewer, the recommendation is nearly always at a bound.
RANDOM_ANSWERS_WARNING = (
    "The answers look random, so there is no recommendation. Check that the judge understands the "
    "question and can tell the items apart."
)


def format_probability(probability: float) -> str:
    """A percentage that never rounds to certainty."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.0%}"
    return "over 99%" if probability > 0.5 else "under 1%"


def get_notices(optimizer: DuelOptimizer) -> dict[str, str]:
    """What the person who runs the study should act on, by heading. Often empty."""
    diagnostics, notices = optimizer.get_diagnostics(), {}
    if diagnostics.answers_look_random:
        return {"Warning": RANDOM_ANSWERS_WARNING}
    if optimizer.should_stop():
        notices["Stopping"] = "You can stop: more duels are unlikely to find a much better item."
    if names := diagnostics.parameters_at_bound:
        values = format_values(optimizer.space, optimizer.best())
        listed = ", ".join(f"{name}={values[name]}" for name in names[:10])
        listed += f" and {len(names) - 10} more" * (len(names) > 10)
        notices["At a bound"] = (
            f"The recommendation is at a bound: {listed}. A wider range may hold a better item."
        )
    return notices


def summarize_study(optimizer: DuelOptimizer) -> dict[str, str]:
    """The recommendation, its gain, its confidence and the notices, by heading.

    Empty before the first answer, and only a warning if the answers look random.
    """
    if not any(record.kind not in ("skip", "invalid") for record in optimizer.history):
        return {}
    if "Warning" in (notices := get_notices(optimizer)):
        return notices
    best, confidence = optimizer.best(with_confidence=True)
    fields = {"Recommendation": format_item(optimizer.space, best)}
    if optimizer.initial is not None:
        fields["Gain"] = _describe_gain(optimizer)
    text = f"{format_probability(confidence.probability_beats_random)} that it beats a random item"
    if isinstance(optimizer.space, Pool):  # For bounds, it would only be the best of a sample.
        text = f"{format_probability(confidence.probability_best)} that it is the best, {text}"
    fields["Probability"] = text
    fields["Expected regret"] = (
        f"{confidence.expected_regret:.2f} standard deviations of the utility below the best item"
    )
    fields["Stopping"] = "More duels may find a better item."
    return fields | notices


def _describe_gain(optimizer: DuelOptimizer) -> str:
    space, best, initial = optimizer.space, optimizer.best(), optimizer.initial
    ranking = optimizer.get_ranking([best, initial], initial)
    if len(ranking) == 1:
        return "None: the answers do not favour another item over the initial one."
    entry = next(each for each in ranking if space.key(each["item"], False) == space.key(best))
    return (
        f"{entry['mean']:.3g} in utility over the initial item, {format_item(space, initial)} "
        f"(90% interval {entry['lower']:.3g} to {entry['upper']:.3g}; "
        f"{format_probability(entry['probability_best'])} that it is better)"
    )


class NoticeMonitor:
    """Computes ``get_notices`` in a thread, on a copy of the study, so that no duel waits for it.

    Args:
        optimizer: The study.
        handle_notices: Receives each result, in that thread.
    """

    def __init__(
        self, optimizer: DuelOptimizer, handle_notices: Callable[[dict[str, str]], object]
    ) -> None:
        self._optimizer, self._handle_notices = optimizer, handle_notices
        self._executor = ThreadPoolExecutor(1, "hbtorch-notices")
        self._pending: Future[None] | None = None

    def request_update(self) -> None:
        """Return at once. This replaces an earlier request that has not started."""
        if self._pending is not None:
            self._pending.cancel()
        self._pending = self._executor.submit(self._update_notices)

    def _update_notices(self) -> None:
        try:
            study = copy.copy(self._optimizer)
            notices = get_notices(study) if count_answers(study) >= MIN_MONITORED_ANSWERS else {}
        except Exception as error:  # The future would hide it.
            notices = {"Error": f"The study could not be checked. {type(error).__name__}: {error}"}
        self._handle_notices(notices)
