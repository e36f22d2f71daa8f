"""The duel loop that the terminal and the notebook panel share."""

from random import Random

from hbtorch.spaces import Box, Float, Item, Pool, Space
from hbtorch.study import DuelOptimizer
from hbtorch.study.events import Judge
from hbtorch.text import escape_text

Pair = tuple[Item, ...]
REPLIES = ("1", "2", "tie", "skip", "undo")


def count_answers(optimizer: DuelOptimizer, judge: Judge | None = None) -> int:
    """The number of comparisons in ``optimizer.history``, by ``judge`` if one is given."""
    return sum(
        record.kind in ("choice", "ranking", "tie") and judge in (None, record.judge)
        for record in optimizer.history
    )


def can_undo(optimizer: DuelOptimizer, judge: Judge | None) -> bool:
    """Whether there is a last record, and it is not another judge's. A skip names no judge."""
    return any(r.kind == "skip" or judge in (None, r.judge) for r in optimizer.history[-1:])


def get_next_pair(optimizer: DuelOptimizer) -> Pair:
    """The oldest open ask of two items, or else a new one, shuffled for display.

    The order follows from the seed and the length of the history, so that a resumed or undone
    duel is displayed as before.
    """
    pair = next((ask for ask in optimizer.open_asks if len(ask) == 2), None) or optimizer.ask()
    swap = Random(f"display order {optimizer.seed} {len(optimizer.history)}").getrandbits(1)
    return pair[::-1] if swap else pair


def record_reply(optimizer: DuelOptimizer, pair: Pair, reply: str, judge: Judge | None) -> None:
    """Apply one of ``REPLIES`` to ``pair``, which is in display order."""
    match reply:
        case "1":
            optimizer.tell(*pair, judge=judge, shown=pair)
        case "2":
            optimizer.tell(*reversed(pair), judge=judge, shown=pair)
        case "tie":
            optimizer.tell_tie(*pair, judge=judge, shown=pair)
        case "skip":
            optimizer.skip(*pair, shown=pair)
        case "undo":
            if not can_undo(optimizer, judge):
                raise ValueError(f"The last answer is not by judge={judge!r}.")
            optimizer.undo()


def format_values(space: Space, item: Item) -> dict[str, str]:
    """The item's parameters or features as text, by name."""
    assert isinstance(space, Box | Pool)
    is_pool = isinstance(space, Pool)
    row = space.choices[item] if isinstance(space, Pool) else space.key(item, check_bounds=False)
    texts = {}
    for name, parameter, coordinate in zip(space.names, space.parameters, row, strict=True):
        value = parameter.value(coordinate)
        digits = 4 if type(parameter) is Float and not (is_pool or parameter.step) else 15
        texts[name] = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
    return texts


def format_item(space: Space, item: Item) -> str:
    """One printable line: the label of a pool's item, or else the values of the parameters."""
    if isinstance(space, Pool):
        return escape_text(space.label(item))
    return escape_text(", ".join(map("=".join, format_values(space, item).items())))
