import time

import ipywidgets
import pytest
from IPython.display import Markdown
from matplotlib import pyplot

from hbtorch import DuelOptimizer, Pool
from hbtorch.panel import DuelPanel
from hbtorch.study.questions import get_next_pair
from tests.browser import wait_until
from tests.studies import create_monotone_study, create_random_study


@pytest.fixture
def optimizer():
    return DuelOptimizer(choices=[[float(size)] for size in range(8)], seed=0)


def get_views(panel):
    return [side.children[0] for side in panel.sides]


def test_each_button_tells_the_displayed_pair(optimizer):
    panel = DuelPanel(optimizer, lambda item: ipywidgets.IntText(item), debounce_seconds=0)
    assert panel.buttons["undo"].disabled
    shown = []
    for reply in ("1", "2", "tie", "skip"):
        shown.append(tuple(view.value for view in get_views(panel)))
        panel.buttons[reply].click()
    assert optimizer.history == [
        ("choice", shown[0]),
        ("choice", shown[1][::-1]),
        ("tie", shown[2]),
        ("skip", shown[3]),
    ]
    assert [record.shown for record in optimizer.history] == shown
    assert "Answers: 3" in panel.status.value
    for pair in reversed(shown):
        panel.buttons["undo"].click()
        assert tuple(view.value for view in get_views(panel)) == pair
    assert optimizer.history == []
    assert panel.buttons["undo"].disabled


def test_a_new_panel_shows_the_open_question(optimizer):
    assert DuelPanel(optimizer).pair == DuelPanel(optimizer).pair


def test_labels_stay_text():
    panel = DuelPanel(DuelOptimizer(choices=Pool([[0.0], [1.0]], ["<b>$1$</b>", "\x1b[1m"])))
    text = "".join(view.value for view in get_views(panel))
    assert "&lt;b&gt;$1$&lt;/b&gt;" in text
    assert r"\x1b[1m" in text


def test_plain_bounds_show_their_values():
    panel = DuelPanel(DuelOptimizer([[0, 0], [1, 1]], seed=0))
    assert f"x1={panel.pair[0][1]:.4g}" in get_views(panel)[0].value


def test_figures_and_rich_objects_show(optimizer):
    open_figures = pyplot.get_fignums()
    panel = DuelPanel(optimizer, lambda item: pyplot.subplots(figsize=(1, 1))[0])
    assert bytes(get_views(panel)[0].value).startswith(b"\x89PNG")
    assert pyplot.get_fignums() == open_figures
    panel = DuelPanel(optimizer, lambda item: Markdown(f"**{item}**"))
    assert get_views(panel)[1].outputs[0]["data"]["text/markdown"] == f"**{panel.pair[1]}**"


def test_a_pair_that_failed_to_render_cannot_be_judged(optimizer):
    panel = DuelPanel(optimizer, debounce_seconds=0)
    panel.render = lambda item: 1 / 0
    panel.buttons["1"].click()
    assert "ZeroDivisionError" in panel.status.value
    panel.buttons["1"].click()
    panel.render = str
    panel.buttons["skip"].click()
    assert [record.kind for record in optimizer.history] == ["choice", "skip"]
    assert not panel.buttons["1"].disabled


def test_a_failed_save_is_shown_and_can_be_repeated(tmp_path):
    directory = tmp_path / "here"
    directory.mkdir()
    panel = DuelPanel(DuelOptimizer([[0], [1]], autosave=directory / "study.json"))
    moved = directory.rename(tmp_path / "away")
    panel.buttons["1"].click()
    assert "not recorded" in panel.status.value
    moved.rename(directory)
    panel.buttons["1"].click()
    assert len(DuelOptimizer.load(directory / "study.json").history) == 1


def test_a_double_click_is_one_answer_even_if_rendering_is_slow(optimizer):
    def render(item):
        time.sleep(0.3)
        return str(item)

    panel = DuelPanel(optimizer)
    panel.render = render
    for reply in ("1", "1", "2"):
        panel.buttons[reply].click()
    assert len(optimizer.history) == 1
    panel.render = str
    time.sleep(0.5)
    for reply in ("1", "undo", "undo"):
        panel.buttons[reply].click()
    assert len(optimizer.history) == 1


def test_the_display_order_is_random_even_if_the_ask_is_not():
    left_count = 0
    for seed in range(64):
        optimizer = DuelOptimizer(choices=[[0.0], [1.0]], seed=seed)
        optimizer.ask(against=0)
        left_count += get_next_pair(optimizer)[0] == 0
    assert abs(left_count - 32) <= 3 * 4  # Three binomial standard deviations.


def test_the_panel_stops_at_max_duels_and_undo_reopens_it(optimizer):
    panel = DuelPanel(optimizer, max_duels=2, debounce_seconds=0)
    for reply in ("1", "skip", "tie", "1", "skip"):
        panel.buttons[reply].click()
    assert [record.kind for record in optimizer.history] == ["choice", "skip", "tie"]
    assert (panel.pair, panel.progress.value, optimizer.open_asks) == ((), 2, [])
    panel.buttons["undo"].click()
    assert "1 of 2" in panel.status.value
    assert not panel.buttons["1"].disabled
    with pytest.raises(ValueError, match="max_duels"):
        DuelPanel(optimizer, max_duels=0)


def test_named_judges_take_turns(optimizer):
    first = DuelPanel(optimizer, judge="taster 1", max_duels=2, debounce_seconds=0)
    for reply in ("1", "tie", "1"):
        first.buttons[reply].click()
    second = DuelPanel(optimizer, judge=2, max_duels=2, debounce_seconds=0)
    assert second.buttons["undo"].disabled
    second.buttons["2"].click()
    first.buttons["undo"].click()
    assert [record.judge for record in optimizer.history] == ["taster 1", "taster 1", 2]
    assert "1 of 2" in second.status.value
    with pytest.raises(ValueError, match="judge"):
        DuelPanel(optimizer, judge=1.5)


def test_notices_arrive_after_the_pair():
    panel = DuelPanel(create_monotone_study())
    wait_until(lambda: panel.notices.value)
    assert "You can stop" in panel.notices.value
    assert "at a bound: sugar=30" in panel.notices.value
    panel = DuelPanel(create_random_study())
    wait_until(lambda: panel.notices.value)
    assert "look random" in panel.notices.value
    assert "can stop" not in panel.notices.value
