"""The event log: its fields, its file, concurrent use, retractions and changes of the space."""

import copy
import json
import math
import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch

from hbtorch import (
    Categorical,
    DuelOptimizer,
    Float,
    Integer,
    Pool,
    StudyConflictError,
    StudyFileError,
)
from hbtorch.study.storage import StudyFile
from tests.study.test_ask_and_tell import SQUARE, play

DATA = Path(__file__).parent / "data"
LABELS = ["a", "b", "c", "d", "e"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.json"


def create_study(**options):
    """Return a study with every kind of log entry."""
    optimizer = DuelOptimizer(choices=LABELS, seed=0, **options)
    optimizer.tell(*optimizer.ask(), judge="Zoë", strength=2)
    optimizer.tell_ranking("a", "b", "c", judge=0, shown=["c", "d", "a", "b"])
    optimizer.tell("a", "e")
    optimizer.tell_tie("b", "d", judge="0")
    optimizer.retract_answer(2)
    optimizer.update_space(["f", *LABELS])
    optimizer.tell_value("f", 0.0, std=0.5)
    optimizer.tell_invalid("e")
    optimizer.ask()
    optimizer.skip("a", "f")
    return optimizer


def to_lists(items):
    return [item.tolist() if isinstance(item, torch.Tensor) else item for item in items]


@pytest.mark.parametrize("name", ["named", "pool", "float32", "paper"])
def test_version_1_migrates_without_loss(path, name):
    path.write_bytes((DATA / f"v1_{name}.json").read_bytes())
    expected = json.loads(path.read_bytes())
    DuelOptimizer.load(path).save(path)
    assert json.loads(path.read_bytes())["version"] == 2
    optimizer = DuelOptimizer.load(path)
    assert (optimizer.seed, optimizer.hallucinate_winner) == (expected["seed"], name == "paper")
    for record, entry in zip(optimizer.history, expected["history"], strict=True):
        assert (record.kind, to_lists(record.items)) == (entry["kind"], entry["items"])
        ask = entry.get("ask", {"order": []})
        items = entry["items"] + ask.get("others", [])
        assert to_lists(record.shown or ()) == [items[index] for index in ask["order"]]
        assert record.time is None
    assert list(map(to_lists, optimizer.open_asks)) == [a["items"] for a in expected["open_asks"]]
    assert len(optimizer.ask()) == 2


def test_every_field_survives_the_file(path):
    start = datetime.now(UTC)
    optimizer, loaded = create_study(autosave=path), DuelOptimizer.load(path)
    assert loaded.history == optimizer.history
    assert list(map(vars, loaded.history)) == list(map(vars, optimizer.history))
    choice, ranking, tie, value, invalid, _ = loaded.history
    assert (choice.judge, choice.strength, ranking.judge, tie.judge) == ("Zoë", 2, 0, "0")
    assert (ranking, invalid) == (("ranking", (1, 2, 3)), ("invalid", (5,)))
    assert (value.value, value.std) == (0.0, 0.5)
    assert start <= choice.time <= invalid.time <= datetime.now(UTC)
    assert loaded.ask() == optimizer.ask()
    log = json.loads(path.read_bytes())["log"]
    assert (log[2]["items"], log[4]["kind"], log[4]["index"]) == ([0, 4], "retraction", 2)


def test_settings_and_the_fit_cache_survive_the_file(path):
    create_study(autosave=path)
    file = StudyFile(path)
    snapshot, writer = file.load("cpu"), DuelOptimizer.load(path)
    changed = {"goal": "ranking", "initial": (2.0,), "has_prior_mean": True}
    file.save(snapshot._replace(settings=replace(snapshot.settings, **changed), fit={"x": [1.5]}))
    assert StudyFile(path).load("cpu").fit == {"x": [1.5]}
    DuelOptimizer.load(path, prior_mean=float).tell("a", "b")
    settings, history, _ = StudyFile(path).load("cpu")
    assert changed.items() <= vars(settings).items()
    assert history.initial == (3.0,)
    file.save(snapshot._replace(fit={"x": 0}), overwrite=True)
    writer.tell("c", "d")
    assert len(DuelOptimizer.load(path).history) == 7


def iterate_fields(node):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for name, child in list(children):
        yield node, name
        if isinstance(child, dict | list):
            yield from iterate_fields(child)


@pytest.mark.parametrize("version", [1, 2])
def test_any_damaged_field_is_a_study_file_error(path, version):
    create_study(autosave=path)
    document = json.loads((DATA / "v1_named.json" if version == 1 else path).read_bytes())
    if version == 1:  # Solving the constraints on each of 400 loads is slow.
        document["space"]["constraints"] = []
    rejected = set()
    for node, name in iterate_fields(document):
        original = node[name]
        for node[name] in (None, "damaged", -1, [[]], 10**400):
            path.write_text(json.dumps(document))
            try:
                DuelOptimizer.load(path)
            except StudyFileError:
                rejected.add((name, str(node[name])))
        node[name] = original
    assert {("acquisition", "damaged"), ("seed", "-1"), ("order", "None")} <= rejected


def test_threads_lose_no_answer(path):
    optimizer = DuelOptimizer(choices=LABELS, autosave=path)

    def tell_fifty(judge):
        for count in range(50):
            optimizer.tell(*(optimizer.ask() if count % 10 == 0 else (judge, 4)), judge=judge)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(tell_fifty, range(4)))
    judges = [record.judge for record in DuelOptimizer.load(path).history]
    assert sorted(judges) == sorted([0, 1, 2, 3] * 50)


def test_equal_answers_of_two_writers_conflict(path):
    optimizer = DuelOptimizer(choices=LABELS, autosave=path)
    DuelOptimizer.load(path).tell("a", "b")
    with pytest.raises(StudyConflictError):
        optimizer.tell("a", "b")


def test_a_second_run_of_a_script_may_save_again(path):
    for _ in range(2):
        create_study().save(path)
    assert len(DuelOptimizer.load(path).history) == 6


def test_load_continues_autosave_only_for_the_autosaved_file(path, tmp_path):
    DuelOptimizer(choices=LABELS, autosave=path).save(backup := tmp_path / "backup.json")
    DuelOptimizer.load(path).tell("a", "b")
    DuelOptimizer.load(path, autosave=False).tell("a", "c")
    DuelOptimizer.load(backup).tell("a", "d")
    assert DuelOptimizer.load(path).history == [("choice", (0, 1))]
    assert DuelOptimizer.load(backup).history == []


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda study: pickle.loads(pickle.dumps(study))]
)
def test_a_copy_is_detached_from_the_file(path, clone):
    optimizer = create_study(autosave=path)
    content, duplicate = path.read_bytes(), clone(optimizer)
    assert duplicate.ask() == optimizer.ask()
    duplicate.undo()
    assert (path.read_bytes(), len(optimizer.history)) == (content, 6)


@pytest.mark.skipif(os.name != "posix", reason="needs fsync of a directory")
def test_a_save_syncs_the_file_and_then_its_directory(path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: calls.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.exists()))
    )
    DuelOptimizer(choices=LABELS, autosave=path)
    assert calls == [(False, False), (True, True)]


def test_the_order_of_an_ask_is_random():
    optimizer, first_count = DuelOptimizer(choices=torch.rand(12, 2), seed=0), 0
    for _ in range(60):
        optimizer.tell(*sorted(pair := optimizer.ask()))
        first_count += optimizer.get_answers()[-1]["is_winner_shown_first"]
        assert optimizer.history[-1].shown == pair
    assert abs(first_count - 30) < 4 * math.sqrt(60) / 2


def test_only_a_given_or_random_order_counts_as_shown():
    optimizer = DuelOptimizer(choices=LABELS, seed=0)
    optimizer.tell(*optimizer.ask(against="a"))
    optimizer.tell("a", "b", shown=["b", "a"])
    optimizer.tell(*(pair := optimizer.ask()), shown=pair[::-1])
    optimizer.tell(*optimizer.ask())
    optimizer.tell_tie(*optimizer.ask())
    actual = [row["is_winner_shown_first"] for row in optimizer.get_answers()]
    assert actual == [None, False, False, True, None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.tell("a", "b", judge=1.5), "judge must"),
        (lambda study: study.tell("a", "b", strength=3), "strength must"),
        (lambda study: study.tell("a", "b", shown=["a", "c"]), "shown must"),
        (lambda study: study.tell("a", "z"), "Item 2.*'z'"),
        (lambda study: study.tell_value("a", math.nan), "value must"),
        (lambda study: study.tell_value("a", 1, -1), "std must"),
        (lambda study: study.retract_answer(6), "index must"),
        (lambda study: study.update_space(["e", "c", "b"]), "lack the item"),
    ],
)
def test_an_invalid_argument_is_named_and_changes_nothing(path, call, message):
    optimizer = create_study(autosave=path)
    content, rows = path.read_bytes(), optimizer.get_answers()
    with pytest.raises(ValueError, match=message):
        call(optimizer)
    assert (path.read_bytes(), optimizer.get_answers()) == (content, rows)


def test_a_retracted_answer_is_no_evidence():
    optimizer = DuelOptimizer(choices=LABELS, seed=0)
    for winner, loser in ["ab", "ac", "ad", "be"]:
        optimizer.tell(winner, loser)
    pair = optimizer.ask()
    assert [optimizer.retract_answer(0).items for _ in range(3)] == [(0, 1), (0, 2), (0, 3)]
    assert (optimizer.best(), optimizer.open_asks) == (1, [pair])


def test_answers_outside_narrowed_bounds_remain_evidence(path):
    bounds = {"x": Float(0, 10), "c": Categorical(["u", "v"])}
    optimizer = DuelOptimizer(bounds, seed=0, autosave=path)
    play(optimizer, 15, lambda item: item["x"] + 5 * (item["c"] == "v"))
    history = optimizer.history
    optimizer.update_space({"c": Categorical(["w", "v", "u"]), "x": Float(0, 4, step=0.5)})
    optimizer = DuelOptimizer.load_or_create(path, bounds)
    assert optimizer.history == history
    assert optimizer.best() == {"x": 4, "c": "v"}
    assert optimizer.coordinates([{"x": 9, "c": "u"}]).tolist() == [[2, 9]]
    optimizer.undo()
    assert all(item["x"] <= 4 for ask in [optimizer.ask(), *optimizer.open_asks] for item in ask)
    for invalid in ({"x": Float(0, 1)}, bounds | {"x": Integer(0, 10)}):
        with pytest.raises(ValueError, match="The new bounds"):
            optimizer.update_space(invalid)


def test_pool_items_are_added_renamed_and_reordered(path):
    optimizer = DuelOptimizer(choices=Pool([[0], [1], [2]], ["a", "b", "c"]), autosave=path)
    optimizer.tell_ranking("a", "b", "c")
    optimizer.update_space(Pool([[7], [2.5], [0], [1]], ["new", "c", "renamed", "b"]))
    assert DuelOptimizer.load(path).history == [("ranking", (2, 3, 1))]


def test_load_or_create_resumes_only_the_same_study(path):
    for count in (1, 2):
        optimizer = DuelOptimizer.load_or_create(path, SQUARE, seed=1)
        play(optimizer, 1)
        assert len(DuelOptimizer.load_or_create(path).history) == count
    with pytest.raises(ValueError, match="other bounds"):
        DuelOptimizer.load_or_create(path, 2 * SQUARE)
    with pytest.raises(ValueError, match="seed=1, got 2"):
        DuelOptimizer.load_or_create(path, SQUARE, seed=2)
