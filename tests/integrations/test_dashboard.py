"""Runs the example, and clicks on the real page."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hbtorch.integrations.optuna import (
    HBSampler,
    load_study,
    register_preference_feedback_component,
    save_note,
    sqlite_storage,
)
from tests.browser import CHROMIUM, find_free_port, is_listening, open_page, run_server, wait_until

ROOT = Path(__file__).parents[2]
DASHBOARD = os.environ.get("HBTORCH_DASHBOARD")

pytestmark = pytest.mark.skipif(
    not (DASHBOARD and CHROMIUM),
    reason="needs chromium on PATH, and the optuna-dashboard executable in HBTORCH_DASHBOARD",
)


@pytest.fixture
def example(tmp_path):
    port = find_free_port()
    options = ["--dashboard", DASHBOARD, "--directory", tmp_path, "--port", str(port)]
    command = [sys.executable, "-m", "examples.pick_a_colour", *options]
    with (
        run_server(command, port, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process,
        open_page(f"http://127.0.0.1:{port}/dashboard/studies/1") as tab,
    ):
        yield process, port, tab


def test_a_person_clicks_undoes_and_skips(example, tmp_path):
    process, port, tab = example
    study = load_study(study_name="colour", storage=sqlite_storage(tmp_path / "study.db"))

    def get_card(number):
        return tab.locator(".MuiCard-root", has=tab.get_by_text(f"Trial {number}", exact=True))

    def click_worst(number, displayed):
        for shown in displayed:
            get_card(shown).locator("img").wait_for()
        get_card(number).get_by_role("button", name="Worst").click()

    def get_duels():
        return [(better.number, worse.number) for better, worse in study.preferences]

    click_worst(0, displayed=[0, 1])
    get_card(2).locator("img").wait_for()
    assert get_duels() == [(1, 0)]
    first_recommendation = HBSampler(seed=0).recommend(study)

    tab.get_by_role("button", name="Undo").click()
    wait_until(lambda: get_duels() == [])
    get_card(0).wait_for()
    get_card(2).get_by_role("button", name="skip trial").click()
    get_card(2).wait_for(state="detached")
    click_worst(1, displayed=[0, 1])
    get_card(3).locator("img").wait_for()
    assert get_duels() == [(0, 1)]
    assert study.best_trial.number == 0
    assert len({tuple(trial.params.values()) for trial in study.trials}) == len(study.trials) == 4

    # What is written from code shows on the page too.
    register_preference_feedback_component(study, "note")
    extra = study.ask(study.trials[0].distributions)
    save_note(extra, "A **bold** note")
    study.report_preference(extra, study.trials[3])
    tab.reload()
    assert get_card(4).locator("strong").inner_text() == "bold"
    assert get_card(3).count() == 0

    process.terminate()
    recommendation = HBSampler(seed=0).recommend(study)
    assert process.communicate()[0].splitlines()[-1] == f"Recommendation: {recommendation}"
    assert recommendation != first_recommendation
    assert not is_listening(port)
