"""A notebook panel in which a person answers duels. It needs the extra ``notebook``."""

from __future__ import annotations

import base64
import html
import math
import numbers
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

try:
    import anywidget
    import ipywidgets as widgets
except ModuleNotFoundError as error:
    error.add_note("hbtorch.panel needs the extra 'notebook': pip install anywidget ipywidgets")
    raise
from IPython.core.formatters import DisplayFormatter
from IPython.core.getipython import get_ipython
from IPython.core.pylabtools import print_figure
from IPython.display import display
from IPython.utils.capture import capture_output
from matplotlib.artist import Artist

from hbtorch.spaces import Item
from hbtorch.study import DuelOptimizer
from hbtorch.study.events import Judge
from hbtorch.study.questions import (
    REPLIES,
    Pair,
    can_undo,
    count_answers,
    format_item,
    get_next_pair,
    record_reply,
)
from hbtorch.study.summary import NoticeMonitor

__all__ = ["DuelPanel"]

BUTTON_LABELS = ("← Left is better", "Right is better →", "Tie (T)", "Skip (S)", "Undo (U)")


class BrowserScript(anywidget.AnyWidget):
    """Runs ``panel.js``, which handles the keyboard and stops the panel from shrinking."""

    _esm = Path(__file__).with_name("panel.js").read_text(encoding="utf-8")


class DuelPanel(widgets.VBox):
    """Displays two items in random order, and tells the optimiser the person's answer.

    Args:
        optimizer: Give it ``autosave`` to keep the answers if the kernel stops.
        render: From an item to a widget, a figure, an image, or anything else that a notebook can
            display. A string is plain text. By default, the item's label or values.
        question: The plain text above the buttons.
        judge: The name or number of the person, recorded with each answer. Only that judge's
            answers are then counted, or can be undone.
        max_duels: Stop at this many answers. Skips do not count.
        debounce_seconds: Ignore a reply that arrives this soon after the pair changed, such as
            the second click of a double click. A script that presses the buttons passes 0.

    Attributes:
        pair: The left and the right item, or empty if none is displayed.
        buttons: By reply: ``"1"`` (left), ``"2"`` (right), ``"tie"``, ``"skip"`` and ``"undo"``.
        status: The line below the buttons, with the number of answers or an error.
        notices: The lines below the items. They say that the study can stop, that the answers
            look random, or that the recommendation is at a bound. A thread updates them.

    Raises:
        ValueError: ``max_duels`` is not a positive integer or None, or ``judge`` is invalid.
    """

    def __init__(
        self,
        optimizer: DuelOptimizer,
        render: Callable[[Item], Any] | None = None,
        *,
        question: str = "Which is better?",
        judge: Judge | None = None,
        max_duels: int | None = None,
        debounce_seconds: float = 0.5,
    ) -> None:
        if not (max_duels is None or (isinstance(max_duels, numbers.Integral) and max_duels > 0)):
            raise ValueError(f"max_duels must be a positive integer or None, got {max_duels!r}.")
        if isinstance(judge, bool) or not isinstance(judge, str | numbers.Integral | None):
            raise ValueError(f"judge must be a string, an integer or None, got {judge!r}.")
        self.optimizer, self.judge = optimizer, judge
        self.render = render or (lambda item: format_item(optimizer.space, item))
        self.max_duels, self.debounce_seconds = max_duels, debounce_seconds
        self.pair: Pair = ()
        self.sides = [widgets.VBox(layout={"flex": "1 1 0", "padding": "8px"}) for _ in range(2)]
        self.status, self.notices = widgets.HTML(), widgets.HTML()
        self._monitor = NoticeMonitor(optimizer, self._set_notices)
        self.progress = widgets.IntProgress(max=max_duels or 1, layout={"width": "auto"})
        self.progress.layout.display = None if max_duels else "none"
        self.buttons = dict(zip(REPLIES, map(self._create_button, REPLIES), strict=True))
        left, right, *others = self.buttons.values()
        button_row = widgets.HBox([left, *others, right])
        button_row.layout.justify_content = "space-around"
        heading = widgets.HTML(_to_html(question), style={"font_size": "1.4em"})
        # The items come last, so that their height never moves the buttons.
        rows = [heading, self.progress, button_row, self.status, widgets.HBox(self.sides)]
        super().__init__([*rows, self.notices, BrowserScript()])
        self.add_class("hbtorch-panel")
        self._owned_views: list[widgets.Widget] = []
        self._last_reply, self._last_reply_time = "", -math.inf
        self._display_next_pair()

    def _create_button(self, reply: str) -> widgets.Button:
        label = BUTTON_LABELS[REPLIES.index(reply)]
        style = "primary" if reply.isdigit() else ""
        button = widgets.Button(description=label, button_style=style)
        button.on_click(partial(self._handle_click, reply))
        return button.add_class(f"hbtorch-reply-{reply}")

    def _handle_click(self, reply: str, button: widgets.Button) -> None:
        is_too_soon = time.monotonic() - self._last_reply_time < self.debounce_seconds
        is_correction = reply == "undo" != self._last_reply
        if button.disabled or (is_too_soon and not is_correction):
            return
        enabled_replies = [name for name, each in self.buttons.items() if not each.disabled]
        self._enable_buttons()
        try:
            record_reply(self.optimizer, self.pair, reply, self.judge)
        except Exception as error:  # A notebook would hide it in its log.
            self._enable_buttons(*enabled_replies)
            self._set_status(f"That was not recorded. {type(error).__name__}: {error}")
            return
        try:
            self._display_next_pair()
        except BaseException as error:  # An interrupted kernel must leave usable buttons, too.
            self._enable_buttons("undo", *["skip"] * bool(self.pair))
            self._set_status(f"Recorded, but the next pair failed. {type(error).__name__}: {error}")
        # Taken after rendering, because a second click waits in the kernel's queue until then.
        self._last_reply, self._last_reply_time = reply, time.monotonic()

    def _display_next_pair(self) -> None:
        self.pair = ()
        for side in self.sides:
            side.children = ()
        while self._owned_views:
            self._owned_views.pop().close()
        self.progress.value = count = count_answers(self.optimizer, self.judge)
        if self.max_duels and count >= self.max_duels:
            self._enable_buttons("undo")
            self._set_status(f"Answers: {count}. That was the last duel. Thank you!")
            self._monitor.request_update()
            return
        self.pair = get_next_pair(self.optimizer)
        for side, item in zip(self.sides, self.pair, strict=True):
            view = self.render(item)
            if not isinstance(view, widgets.Widget):
                self._owned_views.append(view := _to_widget(view))
            side.children = (view,)
        self._enable_buttons(*REPLIES)
        self._set_status(f"Answers: {count}" + (f" of {self.max_duels}" if self.max_duels else ""))
        self._monitor.request_update()

    def _enable_buttons(self, *replies: str) -> None:
        """Disable all the others."""
        for reply, button in self.buttons.items():
            is_impossible = reply == "undo" and not can_undo(self.optimizer, self.judge)
            button.disabled = reply not in replies or is_impossible

    def _set_status(self, text: str) -> None:
        self.status.value = _to_html(text)

    def _set_notices(self, notices: dict[str, str]) -> None:
        self.notices.value = "".join(map(_to_html, notices.values()))


def _to_html(text: str) -> str:
    """Widgets typeset what lies between dollar signs, except inside ``pre``."""
    return f'<pre style="font: inherit; white-space: pre-wrap">{html.escape(text)}</pre>'


def _to_widget(view: Any) -> widgets.Widget:
    if view is None:
        raise TypeError("render returned None. It must return the object to display.")
    if isinstance(view, str):
        return widgets.HTML(_to_html(view))
    if isinstance(view, Artist):
        from matplotlib import pyplot

        figure = view.get_figure(root=True)
        pyplot.close(figure)  # Or the notebook would display it again below the panel.
        return widgets.Image(value=print_figure(figure), layout={"object_fit": "contain"})
    if get_ipython() is None:
        bundles = [DisplayFormatter().format(view)]
    else:
        # Some objects, such as Plotly figures, publish their output instead of returning it.
        with capture_output(stdout=False, stderr=False) as captured:
            display(view)
        bundles = [(output.data, output.metadata) for output in captured.outputs]
    outputs = (
        {"output_type": "display_data", "data": _encode_binary(data), "metadata": metadata}
        for data, metadata in bundles
    )
    return widgets.Output(outputs=tuple(outputs))


def _encode_binary(data: dict[str, Any]) -> dict[str, Any]:
    """A notebook's outputs hold images as base64, where formatters may return bytes."""
    return {k: base64.b64encode(v).decode() if isinstance(v, bytes) else v for k, v in data.items()}
