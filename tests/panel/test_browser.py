"""Runs the panel in JupyterLab, and answers with a real mouse and keyboard."""

import os
import secrets
import sys
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest

from hbtorch import DuelOptimizer
from tests.browser import CHROMIUM, find_free_port, open_page, run_server

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

CELL = """
import PIL.Image, plotly.graph_objects as go
from hbtorch import DuelOptimizer
from hbtorch.panel import DuelPanel
def render(item):
    if len(optimizer.history) == 1:
        return go.Figure(go.Bar(y=[1, 2, item]))
    return PIL.Image.new("RGB", (100 + item, 50), "teal")
optimizer = DuelOptimizer(choices=[[i] for i in range(8)], seed=0, autosave="study.json")
DuelPanel(optimizer, render, question="Is <b>$1</b> or $2 nicer?", max_duels=4)
"""


@contextmanager
def run_notebook(cell, directory):
    """Yields the page and the panel that ``cell`` displays."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python"}
    nbformat.write(notebook, directory / "panel.ipynb")
    port, token = find_free_port(), secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"]
    command += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        environment[name] = str(directory / name)
    url = f"http://127.0.0.1:{port}/doc/tree/panel.ipynb?token={token}"
    with run_server(command, port, cwd=directory, env=environment), open_page(url) as page:
        # The indicator is idle before there is a kernel, too. A run would then open a dialog.
        page.locator(".jp-Toolbar-kernelName", has_text="Python").wait_for()
        page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for()
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        panel = page.locator(".hbtorch-panel[tabindex='0']")
        panel.wait_for()
        yield page, panel


def test_a_participant_clicks_and_types(tmp_path):
    with run_notebook(CELL, tmp_path) as (page, panel):

        def wait_for_status(text):
            panel.get_by_text(text).wait_for()
            page.wait_for_timeout(700)  # Beyond the debounce interval.

        def get_displayed_pair():
            panel.locator("img").nth(1).wait_for()
            widths = panel.locator("img").evaluate_all(
                "images => Promise.all(images.map(i => i.decode().then(() => i.naturalWidth)))"
            )
            return tuple(width - 100 for width in widths)

        assert panel.get_by_text("Is <b>$1</b> or $2 nicer?").is_visible()
        first_pair, button = get_displayed_pair(), panel.get_by_text("Left is better")
        button.scroll_into_view_if_needed()
        box = button.bounding_box()
        page.mouse.dblclick(box["x"] + 10, box["y"] + 10, delay=60)
        panel.locator(".js-plotly-plot .bars").nth(1).wait_for()
        wait_for_status("Answers: 1 of 4")
        assert button.bounding_box() == box

        page.keyboard.press("t")
        wait_for_status("Answers: 2 of 4")
        third_pair = get_displayed_pair()
        page.keyboard.press("1")
        wait_for_status("Answers: 3 of 4")
        page.keyboard.press("u")
        wait_for_status("Answers: 2 of 4")
        page.keyboard.press("ArrowRight")
        wait_for_status("Answers: 3 of 4")
        page.keyboard.press("ArrowLeft")
        wait_for_status("last duel")
        assert button.is_disabled()
        assert button.bounding_box() == box

    history = DuelOptimizer.load(tmp_path / "study.json").history
    assert [record.kind for record in history] == ["choice", "tie", "choice", "choice"]
    assert (history[0].items, history[2].items) == (first_pair, third_pair[::-1])
