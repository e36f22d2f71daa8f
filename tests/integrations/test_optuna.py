import json
import math
import pickle

import optuna
import pytest
from matplotlib.figure import Figure
from optuna.trial import TrialState

from hbtorch import DuelOptimizer, Float
from hbtorch.integrations.optuna import (
    HBSampler,
    create_study,
    load_study,
    page,
    register_preference_feedback_component,
    save_note,
    sqlite_storage,
)
from hbtorch.plots import plot_utility


def suggest_quadratic(trial):
    return -((trial.suggest_float("x", 0, 1) - 0.3) ** 2) - trial.suggest_float("y", -2, 2) ** 2


def run_duels(study, duels, suggest=suggest_quadratic):
    """Fills the page and clicks on its worst trial, ``duels`` times, and fills it again."""
    for remaining in range(duels, -1, -1):
        while study.should_generate():
            trial = study.ask()
            trial.set_user_attr("utility", suggest(trial))
        if remaining:
            worst, *others = sorted(
                get_active_trials(study), key=lambda trial: trial.user_attrs["utility"]
            )
            study.report_preference(others, worst)
    return study


def get_active_trials(study):
    return page.Page.read(study).active_trials


def skip_trial(study, trial):
    page.write_attribute(study, f"{page.SKIP}{trial._trial_id}", True)


def undo_answer(study, loser):
    for key, value in page.read_attributes(study).items():
        if key.startswith(page.ANSWER) and value and value[0][1] == loser.number:
            page.write_attribute(study, key, [])


def test_it_finds_the_optimum():
    sampler = HBSampler(seed=0)
    study = run_duels(create_study(sampler=sampler), 30)
    judged = study.trials[:-1]
    assert study.best_trial.number == max(judged, key=lambda t: t.user_attrs["utility"]).number
    for params in (study.best_params, sampler.recommend(study)):
        assert math.dist((params["x"], params["y"]), (0.3, 0)) < 0.1


def test_every_distribution_is_modelled(monkeypatch):
    def suggest(trial):
        trial.suggest_float("single", 1, 1)
        trial.suggest_int("layers", 1, 1000, log=True)
        trial.suggest_categorical("odd", [None, math.inf, "a", 2.5])
        return (
            -abs(math.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) + 4)
            + 2 * trial.suggest_float("share", 0.1, 0.7, step=0.1)
            + trial.suggest_int("size", -10, 20, step=5) / 30
            + (trial.suggest_categorical("kind", ["a", "b", "c"]) == "b")
        )

    study = run_duels(create_study(sampler=HBSampler(seed=0)), 0, suggest)
    monkeypatch.setattr(HBSampler, "sample_independent", None)
    trials = run_duels(study, 40, suggest).trials[1:]
    assert {t.params["share"] for t in trials} <= {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7}
    assert {t.params["size"] for t in trials} <= set(range(-10, 21, 5))
    assert all(type(t.params["layers"]) is type(t.params["size"]) is int for t in trials)
    assert 1e-5 < study.best_params["rate"] < 1e-3


@pytest.mark.parametrize("n_generate", [2, 4])
def test_a_restart_keeps_the_answers_and_repeats_no_trial(tmp_path, n_generate):
    uninterrupted = run_duels(create_study(n_generate=n_generate, sampler=HBSampler(seed=1)), 6)
    for duels in (0, 3, 3):
        options = {"storage": sqlite_storage(tmp_path / "a.db"), "study_name": "a"}
        restarted = create_study(
            n_generate=n_generate, sampler=HBSampler(seed=1), load_if_exists=True, **options
        )
        run_duels(restarted, duels)
    # A restarted sampler fits from the prior, so only the trials before that fit are identical.
    params, expected = ([t.params for t in study.trials] for study in (restarted, uninterrupted))
    assert params[: n_generate + 3] == expected[: n_generate + 3]
    assert len({tuple(each.values()) for each in params}) == len(expected)
    answers = HBSampler(seed=1).get_optimizer(restarted).history
    assert len(answers) == len(uninterrupted.preferences)
    assert len({trial.params["x"] for trial in get_active_trials(restarted)}) == n_generate


def test_only_new_answers_are_told(monkeypatch):
    told, tell = [], DuelOptimizer.tell
    monkeypatch.setattr(DuelOptimizer, "tell", lambda *call: (told.append(call), tell(*call)))
    run_duels(create_study(sampler=HBSampler(seed=0)), 8)
    assert len(told) == 8
    assert len({id(call[0]) for call in told}) == 1


def test_an_undone_answer_is_forgotten():
    sampler = HBSampler(seed=0)
    study = run_duels(create_study(sampler=sampler), 6)
    before, (_, loser) = sampler.recommend(study), study.preferences[2]
    undo_answer(study, loser)
    assert loser.number in [trial.number for trial in get_active_trials(study)]
    assert len(study.preferences) == 5
    assert before != (after := sampler.recommend(study))
    assert after == pytest.approx(HBSampler(seed=0).recommend(study), abs=0.02)  # Another start.


@pytest.mark.parametrize(
    "drop", [skip_trial, lambda study, t: study.tell(t.number, state=TrialState.FAIL)]
)
def test_skipped_and_failed_trials_add_no_evidence_and_do_not_return(drop):
    def suggest(trial):
        return trial.suggest_int("n", 0, 7)

    sampler = HBSampler(seed=0)
    study = run_duels(create_study(sampler=sampler), 1, suggest)
    before = sampler.recommend(study)
    for _ in range(6):
        drop(study, get_active_trials(study)[-1])
        run_duels(study, 0, suggest)
    values = [trial.params["n"] for trial in [study.best_trial, *study.trials[2:]]]
    assert sorted(values) == list(range(8))
    assert sampler.recommend(study) == before


@pytest.mark.parametrize("duels", [0, 2])
def test_the_whole_page_can_be_skipped(duels):
    study = run_duels(create_study(sampler=HBSampler(seed=0)), duels)
    for trial in get_active_trials(study):
        skip_trial(study, trial)
    assert study.best_trials == []
    run_duels(study, 0)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == duels + 4


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_equal_and_out_of_range_trials_do_not_stop_it():
    study = create_study(sampler=HBSampler(seed=0))
    for x in (0.5, 0.5, 7.0):
        study.enqueue_trial({"x": x, "y": 0.0})
    assert 0 <= run_duels(study, 4).trials[-1].params["x"] <= 1


def test_a_widened_range_is_searched():
    study = create_study(sampler=HBSampler(seed=0))
    run_duels(study, 3, lambda trial: trial.suggest_float("x", 0, 1))
    run_duels(study, 10, lambda trial: trial.suggest_float("x", 0, 3))
    assert study.best_params["x"] > 1


def test_a_late_parameter_is_recommended_at_once_and_then_modelled():
    def suggest_old(trial):  # The new parameter is fixed at 0, for a penalty of 0.9.
        return -abs(trial.suggest_float("x", 0, 1) - 0.3) - 0.9 * trial.suggest_int("one", 1, 1)

    def suggest_new(trial):
        return suggest_old(trial) + 0.9 - abs(trial.suggest_float("late", 0, 1) - 0.9)

    sampler = HBSampler(seed=0)
    study = run_duels(create_study(sampler=sampler), 25, suggest_old)
    skip_trial(study, get_active_trials(study)[-1])
    assert sampler.recommend(run_duels(study, 0, suggest_new)).keys() == {"x", "one", "late"}
    recommendation = sampler.recommend(run_duels(study, 25, suggest_new))
    assert recommendation == pytest.approx({"x": 0.3, "one": 1, "late": 0.9}, abs=0.12)
    optimizer = sampler.get_optimizer(study)
    good, bad = optimizer.coordinates([{"x": 0.3, "late": late} for late in (0.9, 0.1)])[:, None]
    assert optimizer.model.duel_probability(good, bad) > 0.75


@pytest.mark.parametrize("acquisition", ["ei", "default"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_workers_with_one_seed_propose_different_trials(acquisition, order):
    options = {"storage": optuna.storages.InMemoryStorage(), "study_name": "a"}
    run_duels(create_study(sampler=HBSampler(seed=0), **options), 4)
    workers = [load_study(sampler=HBSampler(0, acquisition=acquisition), **options) for _ in order]
    trials = [worker.ask() for worker in workers]
    for name, low, high in (("x", 0, 1), ("y", -2, 2)):  # No trial is complete when another starts.
        for index in order:
            trials[index].suggest_float(name, low, high)
    assert len({tuple(trial.params.values()) for trial in trials}) == 3


@pytest.mark.parametrize("name", ["what?.db", "a%20b.db", "{a} #1.db", "é;@.db", ":memory:"])
def test_sqlite_storage_opens_the_named_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    storage = sqlite_storage(name)
    create_study(study_name="a", storage=storage)
    storage.engine.dispose()
    assert [path.name for path in tmp_path.iterdir()] == [name]
    reopened = optuna.storages.RDBStorage(storage.url)  # As the dashboard does.
    assert optuna.get_all_study_names(reopened) == ["a"]
    reopened.engine.dispose()


def test_the_sampler_gives_confidence_and_an_optimizer_for_plots():
    def suggest(trial):
        is_dark = trial.suggest_categorical("roast", ["light", "dark"]) == "dark"
        return is_dark + trial.suggest_float("grams", 12, 24, step=0.5) / 12

    sampler = HBSampler(seed=0)
    study = run_duels(create_study(sampler=sampler), 8, suggest)
    params, confidence = sampler.recommend(study, with_confidence=True)
    assert params == sampler.recommend(study)
    assert confidence.probability_beats_random > 0.7
    optimizer = sampler.get_optimizer(study)
    assert optimizer.space.parameters[0] == Float(12, 24, step=0.5)
    assert optimizer.history[0].items == tuple(trial.params for trial in study.preferences[0])
    ax = plot_utility(optimizer, "roast", ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["light", "dark"]
    optimizer.undo()
    assert params == sampler.recommend(study)


def test_a_pickled_sampler_continues():
    study = run_duels(create_study(sampler=HBSampler(seed=0)), 3)
    unpickled = pickle.loads(pickle.dumps(study))
    assert run_duels(unpickled, 2).trials[-1].params == run_duels(study, 2).trials[-1].params


def test_an_answer_from_code_looks_like_a_click():
    study = run_duels(create_study(n_generate=3), 1)
    attributes = page.read_attributes(study)
    (click,) = (json.loads(v) for k, v in attributes.items() if k.startswith("preference:history"))
    assert sorted(click["candidates"]) == [0, 1, 2]
    assert click["clicked"] == study.preferences[0][1].number
    assert click["preferences"] == [list(d) for d in attributes[f"preference:values{click['id']}"]]


def test_a_shorter_note_replaces_a_long_one():
    study = create_study()
    trial = study.ask()
    for note in ("long" * 2000, "short"):
        save_note(trial, note)
        chunks = [v for k, v in page.read_attributes(study).items() if ":note_str:" in k]
        assert "".join(chunks) == note


def test_invalid_input_raises(tmp_path):
    storage = optuna.storages.InMemoryStorage()
    scored = optuna.create_study(study_name="scored", storage=storage, sampler=HBSampler())
    study = run_duels(create_study(), 0)
    first = study.trials[0]
    calls = {
        "not from objective values": lambda: scored.optimize(suggest_quadratic, 2),
        "not preferential": lambda: load_study(study_name="scored", storage=storage),
        "exists, but": lambda: create_study(study_name="scored", storage=storage, load_if_exists=1),
        "n_generate": lambda: create_study(n_generate=1),
        "acquisition": lambda: HBSampler(acquisition="magic"),
        "different trials": lambda: study.report_preference(first, first),
        "neither running": lambda: study.report_preference(first, optuna.create_trial(value=0)),
        "won a duel": lambda: study.best_params,
        "needs an answer": lambda: study.sampler.recommend(study),
        "artifact_key": lambda: register_preference_feedback_component(study, "artifact"),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(FileNotFoundError, match="directory"):
        sqlite_storage(tmp_path / "missing" / "a.db")
