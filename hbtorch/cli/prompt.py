"""The interactive prompt, where a person is the judge."""

from pathlib import Path

from hbtorch.cli.output import print_fields, print_line
from hbtorch.spaces import Pool, Space
from hbtorch.study import DuelOptimizer
from hbtorch.study.questions import (
    REPLIES,
    Pair,
    can_undo,
    count_answers,
    format_values,
    get_next_pair,
    record_reply,
)
from hbtorch.study.summary import NoticeMonitor
from hbtorch.text import truncate_text

PROMPT = "Which is better? [1] [2] [t]ie [s]kip [u]ndo [q]uit: "
REPLY_BY_INPUT = {text: reply for reply in (*REPLIES, "quit") for text in (reply, reply[0])}
CELL_WIDTH = 60

Details = dict[str, list[str]]


def run_prompt(
    optimizer: DuelOptimizer,
    study_path: Path,
    max_duels: int | None,
    details: Details | None,
    judge: str | None,
) -> None:
    """Ask until the person quits.

    Args:
        optimizer: It must autosave to ``study_path``.
        study_path: The study file.
        max_duels: Stop at this many answers.
        details: The CSV cells to display, by column. None displays the values in the study.
        judge: The person's name. If it is given, only that judge's answers count.
    """
    notices: list[dict[str, str]] = [{}]  # The monitor's thread appends to it.
    monitor, printed = NoticeMonitor(optimizer, notices.append), notices[0]
    try:
        while (count := count_answers(optimizer, judge)) < (max_duels or count + 1):
            pair = get_next_pair(optimizer)
            optimizer.save(study_path)  # Includes the open ask.
            print_line()
            if (latest := notices[-1]) != printed:
                print_fields(printed := latest)
            print_line(f"Duel {count + 1}")
            _print_pair(optimizer.space, pair, details)
            monitor.request_update()
            if (reply := _read_reply(can_undo(optimizer, judge))) == "quit":
                break
            record_reply(optimizer, pair, reply, judge)
    except (EOFError, KeyboardInterrupt):
        print_line()
    print_line()


def _print_pair(space: Space, pair: Pair, details: Details | None) -> None:
    labels = [space.label(item) if isinstance(space, Pool) else "" for item in pair]
    rows = [["", *(f"[{number}] {label}" for number, label in enumerate(labels, 1))]]
    if details is None:
        left, right = (format_values(space, item) for item in pair)
        rows += [[name, left[name], right[name]] for name in space.names]
        if isinstance(space, Pool):  # Omit the indicators of other categories.
            rows = [row for row in rows if row[1:] != ["0", "0"]]
    else:
        rows += [[name, *(cells[item] for item in pair)] for name, cells in details.items()]
    rows = [[truncate_text(cell, CELL_WIDTH) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_line("  " + "   ".join(map(str.ljust, row, widths)).rstrip())


def _read_reply(is_undo_allowed: bool) -> str:
    while True:
        reply = REPLY_BY_INPUT.get(input(PROMPT).strip().lower())
        if reply is None:
            print_line("Type 1, 2, t, s, u or q, and press Enter.")
        elif reply == "undo" and not is_undo_allowed:
            print_line("There is nothing to undo.")
        else:
            return reply
