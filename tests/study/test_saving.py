import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch
from botorch.acquisition import UpperConfidenceBound

from hbtorch import (
    Categorical,
    DuelOptimizer,
    Float,
    Integer,
    LinearConstraint,
    Pool,
    StudyConflictError,
    StudyFileError,
)
from tests.study.test_ask_and_tell import SQUARE, play

VERSION_1 = Path(__file__).parent / "data" / "v1_named.json"
NAMED = {
    'sugar "g"\n': Float(0.1, 50, log=True),
    "=eggs": Integer(0, 6),
    "风味": Categorical(["007", "true", None, 1.5, "<b>"]),
}
CONFIGURATIONS = {
    "float32": {
        "bounds": SQUARE.float() * 0.7,
        "constraints": [LinearConstraint({0: 1, 1: 2}, 0.1)],
    },
    "paper": {"bounds": SQUARE, "hallucinate_winner": True},
    "botorch": {"bounds": SQUARE, "acquisition": UpperConfidenceBound},
    "named": {"bounds": NAMED, "constraints": [LinearConstraint({"=eggs": 1}, upper=5)]},
    "pool": {"choices": Pool(torch.arange(40.0).view(20, 2).sin(), [f"№{i}" for i in range(20)])},
}
requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.json"


def describe_state(optimizer):
    torch.set_printoptions(precision=17)
    try:
        return str([optimizer.history, optimizer.open_asks, optimizer.ask(), optimizer.best()])
    finally:
        torch.set_printoptions(profile="default")


@pytest.mark.parametrize("setup", CONFIGURATIONS)
def test_loading_continues_as_if_uninterrupted(path, setup):
    optimizer = DuelOptimizer(**CONFIGURATIONS[setup])
    play(optimizer, 17, str)
    optimizer.ask()
    optimizer.tell_ranking(*optimizer.ask(3)[::-1])
    optimizer.skip(*optimizer.ask())
    optimizer.tell_tie(*optimizer.ask(4)[1:3])
    optimizer.ask()
    optimizer.save(path)
    loaded = DuelOptimizer.load(path)
    for _ in range(4):
        assert describe_state(loaded) == describe_state(optimizer)
        loaded.undo(), optimizer.undo()


def test_version_1_loads_completely(path):
    optimizer = DuelOptimizer.load(VERSION_1)
    assert [record.kind for record in optimizer.history] == [
        "choice",
        "ranking",
        "tie",
        "skip",
        "choice",
    ]
    assert optimizer.history[-1].items[0] == {'sugar "g"\n': 12.5, "=eggs": 2, "风味": "007"}
    assert len(optimizer.open_asks) == 1
    optimizer.save(path)
    assert DuelOptimizer.load(path).history == optimizer.history
    assert optimizer.best()["=eggs"] <= 5


def test_a_file_resaved_by_an_editor_opens(path):
    path.write_bytes(
        VERSION_1.read_text(encoding="utf-8").replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert DuelOptimizer.load(path).history == DuelOptimizer.load(VERSION_1).history


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:300], "damaged"),
        (lambda text: b"\x80\x04pickle\xff", "not JSON"),
        (lambda text: b'{"cells": []}', "not an hbtorch study"),
        (lambda text: b"[1]", "not an hbtorch study"),
        (lambda text: text.replace(b'"version": 1', b'"version": 3'), "version 3.*newer"),
        (lambda text: text.replace(b'"seed"', b'"sead"'), "settings.*seed"),
        (lambda text: text.replace(b'"tie"', b'"draw"'), "log entry 2"),
        (lambda text: text.replace(b"12.5", b"125"), "(?s)log entry 4.*outside the bounds"),
        (lambda text: text.replace(b'"integer"', b'"int"'), "its space"),
    ],
)
def test_other_files_raise_an_error_and_stay_unchanged(path, damage, message):
    content = damage(VERSION_1.read_bytes())
    path.write_bytes(content)
    for action in (DuelOptimizer.load, DuelOptimizer(SQUARE).save):
        with pytest.raises(StudyFileError, match=message):
            action(path)
    assert path.read_bytes() == content


def test_the_users_own_acquisition_must_be_passed_again(path):
    def create_acquisition(model):
        return UpperConfidenceBound(model, 1.0)

    optimizer = DuelOptimizer(SQUARE, acquisition=create_acquisition, autosave=path)
    play(optimizer, 2)
    with pytest.raises(ValueError, match="own acquisition"):
        DuelOptimizer.load(path)
    assert describe_state(
        DuelOptimizer.load(path, acquisition=create_acquisition)
    ) == describe_state(optimizer)


@pytest.mark.parametrize("change", [lambda other: other.tell(3, 4), DuelOptimizer.undo])
def test_a_second_writer_is_rejected_and_loses_nothing(path, tmp_path, change):
    optimizer = DuelOptimizer(choices=torch.eye(5), autosave=path)
    optimizer.tell(0, 1)
    change(DuelOptimizer.load(path, autosave=True))
    expected = path.read_bytes()
    with pytest.raises(StudyConflictError):
        optimizer.tell(1, 2)
    assert path.read_bytes() == expected
    assert len(optimizer.history) == 1
    optimizer.save(path, overwrite=True)
    optimizer.tell(1, 2)
    assert len(DuelOptimizer.load(path).history) == 2


def test_a_new_study_does_not_replace_an_old_one(path):
    DuelOptimizer(choices=torch.eye(5), autosave=path).tell(0, 1)
    with pytest.raises(StudyConflictError):
        DuelOptimizer(choices=torch.eye(5), autosave=path)


def test_a_full_disk_fails_the_tell_and_keeps_the_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    optimizer = DuelOptimizer(choices=torch.eye(5), autosave=path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        optimizer.tell(0, 1)
    assert optimizer.history == DuelOptimizer.load(path).history == []


def tell_until_killed(optimizer, told):
    while True:
        optimizer.tell(told.value % 7, 7)
        told.value += 1


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_200_kills_lose_no_answer(path):
    context, rng = multiprocessing.get_context("fork"), random.Random(0)
    for _ in range(200):
        path.unlink(missing_ok=True)
        told = context.RawValue("i", 0)
        child = context.Process(
            target=tell_until_killed,
            args=(DuelOptimizer(choices=torch.eye(8), autosave=path), told),
        )
        child.start()
        while not told.value and child.is_alive():
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.005))
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        winners = [record.items[0] for record in DuelOptimizer.load(path).history]
        assert told.value <= len(winners) <= told.value + 1
        assert winners == [i % 7 for i in range(len(winners))]


def tell_twenty(path, winner):
    told = 0
    while told < 20:
        try:
            DuelOptimizer.load(path, autosave=True).tell(winner, 2)
            told += 1
        except StudyConflictError:
            pass


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_racing_writers_lose_no_answer(path):
    DuelOptimizer(choices=[[0], [1], [2]], autosave=path)
    writers = [
        multiprocessing.get_context("fork").Process(target=tell_twenty, args=(path, w))
        for w in (0, 1)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(60)
    assert (
        sorted(record.items[0] for record in DuelOptimizer.load(path).history)
        == [0] * 20 + [1] * 20
    )
