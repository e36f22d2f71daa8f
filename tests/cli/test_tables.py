import csv
import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hbtorch import Categorical, DuelOptimizer, Float, Integer, Pool
from hbtorch.cli.tables import escape_cell, unescape_cell
from tests.cli.conftest import get_field

ANSWERS = """winner,loser,tie,judge
Gyokuro,Assam,,taster 1
Sencha,"Earl Grey, strong",no,taster 2
Assam,Crème,yes,taster 1
"""
EXPECTED = [
    ("choice", (3, 4), "taster 1"),
    ("choice", (0, 1), "taster 2"),
    ("tie", (4, 2), "taster 1"),
]
INTERPRETED_TEXTS = [
    "=1+1",
    "+1",
    "-a",
    "@SUM(A1)",
    "007",
    "7",
    "1e5",
    "3/4",
    "Mar 1",
    "SEPT2",
    "TRUE",
]
INTERPRETED_TEXTS += ["#N/A", " =1", "\t=1", "(5)", "$5", "'quoted'"]
LABELS = [*INTERPRETED_TEXTS, "n/a", "a,b", 'say "a"', "two\nlines", "茶", "space ", "twin", "twin"]


@pytest.fixture
def import_text(run, teas):
    def import_text(text, *options):
        (path := teas.with_name("answers.csv")).write_text(text, "utf-8", newline="")
        return run(teas, "--import-answers", path, *options)

    return import_text


def load_answers(teas):
    history = DuelOptimizer.load(teas.with_suffix(".study.json")).history
    return [(*record, record.judge) for record in history]


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "text",
    [
        ANSWERS,
        "\ufeffLast year\r\n\r\n" + ANSWERS.replace("\n", "\r\n\r\n"),
        "Judge;Loser;Winner;Tie;Notes\ntaster 1; assam ;GYOKURO;FALSE;\n"
        "taster 2;Earl Grey, strong;Sencha;0;bitter\nTaster 1;Cre\u0300me;Assam;1;\n;;;;\n",
    ],
)
def test_a_typed_table_imports_without_a_question(import_text, teas, text):
    status, output, _ = import_text(text)
    assert (status, load_answers(teas)) == (0, EXPECTED)
    assert "Duel" not in output
    assert ("'Notes'" in output) == ("Notes" in text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "Assam,Crème",
            "Asam,Crème",
            "line 4, column 'winner': 'Asam' is not in the study, which has 'Assam'",
        ),
        ("Assam,Crème", "2,Crème", "line 4, column 'winner'"),
        ("Assam,Crème", "Assam,", "line 4: expected an item in the column 'loser'"),
        ("Assam,Crème", "Assam,Assam", "line 4: Expected distinct items"),
        ("no,", "maybe,", "line 3: tie must be"),
        ("winner,loser", "first,second", "expected the columns ['winner', 'loser']"),
        ("tie,", "Winner,", "two columns are called 'winner'"),
        (ANSWERS, "", "expected the columns"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(import_text, teas, old, new, cause):
    status, _, errors = import_text(ANSWERS.replace(old, new))
    assert (status, list(teas.parent.glob("*.json"))) == (2, [])
    assert cause in errors


def test_repeating_the_command_does_not_double_the_evidence(import_text, teas):
    import_text(ANSWERS)
    assert "Nothing" in get_field(import_text(ANSWERS)[1], "Imported")
    assert load_answers(teas) == EXPECTED
    import_text(ANSWERS, "--import-again")
    assert load_answers(teas) == EXPECTED * 2


def test_bounds_import_decimal_commas_and_reject_a_missing_number(run, tmp_path):
    study, table = tmp_path / "study.json", tmp_path / "answers.csv"
    DuelOptimizer({"sugar": Float(0, 30), "cup": Categorical(["glass", 0.5])}).save(study)
    text = "Winner sugar;Winner cup;Loser sugar;Loser cup\n12,5 g;Glass;1,250 g;0,50\n"
    table.write_text(text + "n/a;glass;3 g;glass\n")
    assert "line 3" in run(study, "--import-answers", table)[2]
    table.write_text(text)
    run(study, "--import-answers", table)
    items = {"sugar": 12.5, "cup": "glass"}, {"sugar": 1.25, "cup": 0.5}
    assert DuelOptimizer.load(study).history == [("choice", items)]


POOL = {"choices": Pool([[index] for index in range(len(LABELS))], LABELS)}
CHOICES = [*LABELS[:-1], 7, None, True, ""]
BOUNDS = {"bounds": {"=x": Float(-1, 2), "T": Integer(0, 99), "t": Categorical(CHOICES)}}


@pytest.mark.parametrize(
    ("space", "items"),
    [
        (POOL, list(range(len(LABELS)))),
        (BOUNDS, [{"=x": 1.125 - i / 21, "T": i, "t": c} for i, c in enumerate(CHOICES)]),
        ({"bounds": [[0], [2000]]}, [[x] for x in (1.125, 1e-7, 1000.0, 2.5, 0.0)]),
    ],
    ids=["pool", "named", "plain"],
)
def test_an_export_keeps_text_as_text_and_imports_unchanged(run, tmp_path, space, items):
    source = DuelOptimizer(**space, seed=0, autosave=tmp_path / "source.json")
    for index, (winner, loser) in enumerate(itertools.pairwise(items)):
        source.tell(winner, loser, judge=["007", 7, "7", "=a", "A", "a", None][index % 7])
    source.tell(*items[:2], strength=2, shown=items[1::-1])
    source.tell(*items[:3])
    source.tell_ranking(*items[:4])
    source.tell_tie(*items[1:3])
    source.skip(*items[2:4])
    source.tell_value(items[0], -1.125, 0.5)
    source.tell_invalid(items[1])
    answers, ranking, target = (tmp_path / n for n in ("answers.csv", "ranking.csv", "target.json"))
    run(tmp_path / "source.json", "--export-answers", answers, "--export-ranking", ranking)
    for path in (answers, ranking):
        text_cells = re.findall(r'"((?:[^"]|"")*)"', path.read_text("utf-8-sig"))
        assert text_cells and not set(text_cells) & {*INTERPRETED_TEXTS, "=a"}
    DuelOptimizer(**space, seed=0).save(target)
    assert run(target, "--import-answers", answers)[::2] == (0, "")
    assert DuelOptimizer.load(target).get_answers() == source.get_answers()


def test_the_ranking_is_that_of_the_optimizer(import_text, teas):
    import_text(ANSWERS, "--export-ranking", path := teas.with_name("ranking.csv"))
    expected = DuelOptimizer.load(teas.with_suffix(".study.json")).get_ranking()
    rows = read_rows(path)
    assert [row["item_label"] for row in rows] == [entry["label"] for entry in expected]
    assert [float(row["lower"]) for row in rows] == pytest.approx([e["lower"] for e in expected])


@settings(derandomize=True, deadline=None)
@given(st.text("'=-+@ 01aM\n"))
def test_escaping_is_reversible_and_starts_no_formula(text):
    assert unescape_cell(escape_cell(text)) == text
    assert escape_cell(text)[0] in "'aM"


def test_the_report_shows_a_column_of_categories_as_one_parameter(import_text, teas):
    output = import_text(ANSWERS, "--initial", "Assam", "--report", teas.with_suffix(".html"))[1]
    page = teas.with_suffix(".html").read_text("utf-8")
    assert set(re.findall(r"<b>(.*?)</b>", page)) == {"origin", "price", "leaves", "rating"}
    assert all(f"<td>{origin}</td>" in page for origin in ("India", "Japan", "Kenya"))
    assert get_field(output, "Gain") in page


def test_integers_that_pandas_wrote_as_floats_are_integers(import_text, teas):
    import_text("winner,loser,tie,judge\nAssam,Sencha,1.0,2.0\nAssam,Gyokuro,,\n")
    assert load_answers(teas) == [("tie", (4, 0), 2), ("choice", (4, 3), None)]
