import io
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from matplotlib.image import imread

from hbtorch import DuelOptimizer, Float, __version__
from hbtorch.problems import PROBLEMS
from hbtorch.study import summary
from tests.browser import wait_until
from tests.cli.conftest import get_field
from tests.studies import create_monotone_study, create_random_study


def get_pairs(output):
    return re.findall(r"\[1\] (.*?) +\[2\] (.*)", output)


def load_study(teas):
    return DuelOptimizer.load(teas.with_name("teas.study.json"))


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_regret_is_that_of_the_printed_point(run, name):
    status, output, progress = run(name, "--duels", 4, "--noise", 0.1, "--seed", 0)
    point = [float(value) for value in re.findall(r"=([^,]+)", get_field(output, "Recommendation"))]
    regret = float(get_field(output, "Regret").split()[0])
    assert status == 0
    assert regret == pytest.approx(PROBLEMS[name]().regret(point), abs=0.02)
    assert "ms (median of 4)" in get_field(output, "Latency per duel")
    assert "4/4" in progress


def test_the_printed_seed_repeats_a_run_and_options_change_it(run):
    def get_recommendation(*options):
        return get_field(run("hartmann3", "--duels", 12, *options)[1], "Recommendation")

    first = run("hartmann3", "--duels", 12)[1]
    assert get_recommendation("--seed", get_field(first, "Seed")) == get_field(
        first, "Recommendation"
    )
    choices = [[], ["--paper"], ["--acquisition", "ucb"], ["--noise", 5]]
    assert len({get_recommendation("--seed", 1, *options) for options in choices}) == 4


def test_a_column_simulates_the_judge(run, teas, tmp_path):
    plot = tmp_path / "teas.PNG"
    status, output, _ = run(teas, "--judge", "rating", "--duels", 15, "--seed", 0, "--plot", plot)
    assert status == 0
    assert get_field(output, "Recommendation") == "Gyokuro"
    assert get_field(output, "Regret") == "0 (rating 9.4, rank 1 of 6)"
    assert get_field(output, "Numbers") == "price, leaves"
    assert imread(plot).std() > 0
    assert not list(tmp_path.glob("*.json"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required"),
        ("hartman6", "hartmann6"),
        ("branin --duels 0", "--duels"),
        ("branin --duels 1000000", "20,000"),
        ("branin --noise nan", "--noise"),
        ("branin --seed -1", "--seed"),
        ("branin --acquisition magic", "magic"),
        ("branin --device tpu", "tpu"),
        ("branin --plot missing/plot.png", "does not exist"),
        ("branin --plot plot.txt", ".png"),
        ("branin --judge rating", "needs a CSV"),
        ("branin --study a.json", "simulated"),
        ("branin --judge-name A", "simulated"),
        ("branin --studies 4 --report a.html", "single study"),
        ("teas.csv --studies 4", "--judge"),
        ("teas.csv --export-ranking teas.csv", "would replace"),
        ("teas.csv --export-ranking a.csv --export-answers ./a.csv", "would replace"),
        ("teas.csv --report teas.study.json", ".html"),
        ("teas.csv --import-answers missing.csv", "missing.csv"),
        ("teas.csv --initial Oolong", "Oolong"),
        ("teas.csv --noise 1", "--judge"),
        ("teas.csv --judge taste", "no column 'taste'"),
        ("teas.csv --judge origin", "line 2"),
        ("teas.csv --study teas.csv", "not JSON"),
        ("teas.csv --acquisition magic", "magic"),
        ("teas.csv --delimiter tab", "one character"),
        (".", "directory"),
    ],
)
def test_bad_input_gives_one_line_before_any_work(run, teas, monkeypatch, arguments, cause):
    monkeypatch.chdir(teas.parent)
    before = teas.read_bytes()
    status, output, errors = run(*arguments.split())
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors
    assert "Duel" not in output
    assert [path.read_bytes() for path in teas.parent.iterdir()] == [before]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_missing_cuda_is_an_error(run):
    status, output, errors = run("branin", "--device", "cuda")
    assert (status, output) == (2, "")
    assert "CUDA" in errors


def test_a_person_answers_and_undoes(run, teas):
    status, output, _ = run(teas, replies=["u", "?", "1", " 2 ", "t", "SKIP", "1", "undo", "q"])
    study, asked = load_study(teas), get_pairs(output)
    told = [(kind, *map(study.space.label, items)) for kind, items in study.history]
    assert status == 0
    assert told == [
        ("choice", *asked[0]),
        ("choice", *asked[1][::-1]),
        ("tie", *asked[2]),
        ("skip", *asked[3]),
    ]
    assert [tuple(map(study.space.label, record.shown)) for record in study.history] == asked[:4]
    assert asked[4] == asked[6]
    assert "nothing to undo" in output
    assert "Type 1, 2" in output
    assert get_field(output, "Recommendation") == study.space.label(study.best())


@pytest.mark.parametrize("ending", ["q", EOFError(), KeyboardInterrupt()], ids=repr)
def test_an_interruption_changes_nothing(run, teas, tmp_path, ending):
    uninterrupted = run(
        teas, "--seed", 3, "--study", tmp_path / "uninterrupted.json", replies="1221"
    )[1]
    status, before, _ = run(teas, "--seed", 3, replies=["1", "2", ending])
    assert (status, len(load_study(teas).open_asks)) == (0, 1)
    after = run(teas, replies="21")[1]
    assert get_pairs(before)[-1] == get_pairs(after)[0]
    assert get_pairs(before)[:-1] + get_pairs(after) == get_pairs(uninterrupted)


def test_duels_counts_the_answers_of_earlier_runs(run, teas):
    run(teas, replies="1s")
    run(teas, "--duels", 3, replies="1111")
    assert [record.kind for record in load_study(teas).history].count("choice") == 3


@pytest.mark.parametrize(
    ("old", "new", "options", "cause"),
    [
        ("12.5", "13", [], "'price' of 'Sencha' is 13, and was 12.5"),
        ("Assam", "Oolong", [], "item 5 is 'Oolong', and was 'Assam'"),
        ("Assam,India,5.1,800,4.75\n", "", [], "5 items, and the study 6"),
        ("", "", ["--ignore", "price"], "['price']"),
        ("", "", ["--seed", 1], "has seed 0"),
        ("", "", ["--paper"], "without --paper"),
        ("", "", ["--initial", "Assam"], "without this --initial"),
    ],
)
def test_a_study_that_no_longer_matches_is_not_modified(run, teas, old, new, options, cause):
    run(teas, "--seed", 0, replies="s")
    study = teas.with_name("teas.study.json")
    before = study.read_bytes()
    teas.write_text(teas.read_text("utf-8").replace(old, new), "utf-8")
    status, _, errors = run(teas, *options, replies="1")
    assert status == 2
    assert cause in errors
    assert study.read_bytes() == before


def test_a_file_saved_again_by_a_spreadsheet_resumes(run, teas):
    run(teas, replies="s")
    text = teas.read_text("utf-8").replace("price", "Price").replace("12.5", "12.50")
    teas.write_text(f"My teas\n\n{text}", "utf-8-sig", newline="\r\n")
    assert run(teas, replies="s")[0] == 0
    assert len(load_study(teas).history) == 2


def test_another_terminal_is_not_overwritten(run, teas):
    def answer_in_another_process():
        other = load_study(teas)
        other.tell_tie(0, 1)
        other.save(teas.with_name("teas.study.json"))
        return "1"

    status, _, errors = run(teas, replies=[answer_in_another_process])
    assert status == 2
    assert "another writer" in errors
    assert load_study(teas).history == [("tie", (0, 1))]


def test_labels_cannot_control_or_crash_the_terminal(run, tmp_path, monkeypatch):
    path = tmp_path / "odd.csv"
    path.write_text('name,\x1b[1msize\n\x1b[2Ja,1\n"b\n茶",2\n', "utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert run(path)[0] == 0
    output = terminal.buffer.getvalue().decode()
    assert "\x1b" not in output
    assert set(get_pairs(output)[0]) == {r"\x1b[2Ja", r"b\n\u8336"}


def test_the_module_runs_without_importing_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "hbtorch", "branin", "--duels", "2"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Recommendation" in result.stdout
    assert "hbtorch.cli.main" in result.stderr
    assert "matplotlib" not in {line.split()[-1] for line in result.stderr.splitlines() if line}


@pytest.mark.parametrize(
    ("option", "expected"), [("--help", "hartmann6"), ("--version", f"hbtorch {__version__}")]
)
def test_help_and_version_import_no_numerical_library(option, expected):
    command = [sys.executable, "-X", "importtime", "-m", "hbtorch", option]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert expected in result.stdout
    assert "hbtorch.cli.main" in imported
    assert not imported & {"torch", "numpy"}


def test_a_missing_cell_is_reported(run, teas):
    teas.write_text(teas.read_text("utf-8").replace("4.2", "n/a"), "utf-8")
    assert "line 4, column 'price'" in get_field(run(teas, replies="s")[1], "Warning")
    assert run(teas, replies="s")[0] == 0


def test_a_bare_list_needs_its_option_only_once(run, tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("Up\nJaws\nAlien\nHeat\n")
    assert "'no-header'" in run(path)[2]
    assert get_field(run(path, "--no-header", replies="1")[1], "Items") == "4"
    assert get_field(run(path, replies="1")[1], "Answers").startswith("2,")


def test_a_study_file_resumes_without_its_csv_file(run, teas):
    open_pair = get_pairs(run(teas, replies="1")[1])[-1]
    teas.unlink()
    status, output, _ = run(teas.with_suffix(".study.json"), replies="2")
    assert (status, get_pairs(output)[0]) == (0, open_pair)
    assert "price" in output
    assert load_study(teas).space.label(load_study(teas).history[1].items[0]) == open_pair[1]


def test_a_study_over_bounds_resumes(run, tmp_path):
    path = tmp_path / "coffee"
    DuelOptimizer({"sugar": Float(0, 30)}, seed=0).save(path)
    displayed = re.search(r"sugar +(\S+) +(\S+)", run(path, replies="2")[1])
    winner, _ = DuelOptimizer.load(path).history[0].items
    assert winner["sugar"] == pytest.approx(float(displayed[2]), rel=1e-3)


@pytest.mark.parametrize(
    "name", ["bare_list", "codes", "duplicates", "durations", "footer", "pipes"]
)
def test_a_version_1_study_resumes_although_its_file_now_reads_differently(run, tmp_path, name):
    """Release 0.1.0 wrote each study, with the command ``NAME.csv`` and two answers."""
    for source in (Path(__file__).parent / "data/v1").glob(f"{name}.*"):
        shutil.copy(source, tmp_path)
    path, study_path = tmp_path / f"{name}.csv", tmp_path / f"{name}.study.json"
    original = DuelOptimizer.load(study_path)
    for _ in range(2):  # The second run reads what the first one saved.
        assert run(path, replies="1")[::2] == (0, "")
    resumed = DuelOptimizer.load(study_path)
    assert (len(resumed.history), resumed.history[:2]) == (4, original.history)
    assert resumed.space.labels == original.space.labels
    path.write_text(path.read_text().replace("Jaws", "Rocky").replace("283", "284"))
    assert "no longer matches" in run(path)[2]


def test_a_batch_prints_the_distribution_of_regret(run, teas):
    status, output, progress = run("branin", "--studies", 12, "--duels", 15, "--seed", 0)
    percentiles = [float(x) for x in re.findall(r"%: ([^,]+)", get_field(output, "Percentiles"))]
    assert status == 0
    assert "15/15" in progress
    assert sum(map(int, re.findall(r"^\S+ to \S+ +(\d+)", output, re.MULTILINE))) == 12
    random_regrets = PROBLEMS["branin"]().regret(torch.rand(1000, 2))
    assert percentiles == sorted(set(percentiles))
    assert percentiles[-1] < random_regrets.mean() / 2
    output = run(teas, "--judge", "rating", "--studies", 5, "--duels", 15, "--seed", 0)[1]
    assert "50%: 0," in get_field(output, "Percentiles")


def test_a_named_judge_counts_and_undoes_only_their_own_answers(run, teas):
    run(teas, "--judge-name", "taster 1", "--duels", 2, replies="1t11")
    output = run(teas, "--judge-name", "taster 2", "--duels", 1, replies="u211")[1]
    assert "nothing to undo" in output
    assert [record.judge for record in load_study(teas).history] == ["taster 1"] * 2 + ["taster 2"]


def test_the_terminal_says_when_to_stop_and_names_a_bound(run, tmp_path, monkeypatch):
    create_monotone_study().save(path := tmp_path / "study.json")

    is_asked, updates = threading.Event(), []
    get_notices, update_notices = summary.get_notices, summary.NoticeMonitor._update_notices

    def check_study(study):
        assert is_asked.wait(60)  # The duel is displayed without waiting for this.
        return get_notices(study)

    def skip_duel():
        is_asked.set()
        wait_until(lambda: updates)
        return "s"

    monkeypatch.setattr(summary, "get_notices", check_study)
    monkeypatch.setattr(
        summary.NoticeMonitor, "_update_notices", lambda self: updates.append(update_notices(self))
    )
    output = run(path, replies=[skip_duel])[1]
    for part in output.split("Answers:"):  # Between the duels, and at the end.
        assert "You can stop" in get_field(part, "Stopping")
        assert "sugar=30" in get_field(part, "At a bound")


def test_random_answers_give_no_recommendation(run, tmp_path):
    create_random_study().save(path := tmp_path / "study.json")
    output = run(path)[1]
    assert "look random" in get_field(output, "Warning")
    assert not re.search("^(Recommendation|Probability|Stopping)", output, re.MULTILINE)
