import json
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from distributed import LocalCluster
from scipy.optimize import differential_evolution

from benchmarks.regret import optuna_baseline, results, suite, summary
from benchmarks.regret.__main__ import main
from benchmarks.regret.batch_loop import BatchFactory, run_batch
from benchmarks.regret.loop import MethodFailedError, Trace, run
from benchmarks.regret.methods import BOX_ONLY, get_factories
from benchmarks.regret.problems import FUNCTIONS, HELD_OUT, TUNING
from benchmarks.regret.results import Key
from benchmarks.regret.tasks import load_task


class Challenger:
    """A method without a model: a random point meets the last winner."""

    def __init__(self, bounds, seed, device="cpu", told=None):
        self.dim, self.rng = bounds.shape[1], np.random.default_rng([seed, 7])
        self.told = [] if told is None else told

    def ask(self):
        return self.best(), torch.from_numpy(self.rng.random(self.dim))

    def tell(self, winner, loser):
        self.told.append((winner, loser))

    def best(self):
        return self.told[-1][0]


def run_challenger(directory, seeds, **options):
    keys = suite.plan_runs(["challenger"], ["branin"], ["noisy"], range(seeds), {})
    options = {"duels": 10, "workers": 1, "use_gpu": False} | options
    suite.run_suite(keys, {"challenger": Challenger}, directory, paths={}, **options)
    return results.read_traces(directory)


def ending_at(regret, status="finished"):
    return Trace([0, 5], [9.0, regret], [0.0, 0.5], [0.0, 0.6], status)


@pytest.fixture
def replay_paths(tmp_path):
    """Six items on a line, each better than the one before."""
    paths = {"candy": tmp_path / "candy.csv", "gait": tmp_path / "gait.json"}
    paths["candy"].write_text("x,constant,win\n" + "".join(f"{i},1,{10 * i}\n" for i in range(6)))
    comparisons = [[winner, loser] for winner in range(6) for loser in range(winner)]
    recorded = {"datapoints": [[i] for i in range(6)], "comparisons": comparisons}
    paths["gait"].write_text(json.dumps(recorded))
    return paths


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_search_beats_the_optimum_and_the_centre_misses_it(name):
    problem = load_task(name).problem
    search = differential_evolution(
        lambda x: -problem.utility(x.T),
        [(0, 1)] * problem.dim,
        maxiter=40,
        vectorized=True,
        updating="deferred",
        rng=0,
    )
    assert -search.fun < problem.optimum + summary.FLOOR
    assert problem.regret(np.full(problem.dim, 0.5)) > 100 * summary.FLOOR


def test_no_held_out_family_is_tuned_on():
    tuned, held_out = ({name.rstrip("0123456789") for name in g} for g in (TUNING, HELD_OUT))
    assert tuned.isdisjoint(held_out)


def test_a_run_follows_the_protocol():
    told = []
    trace = run(partial(Challenger, told=told), "hartmann3", "exact", seed=4)
    problem = load_task("hartmann3").problem
    duels = np.array([[winner.numpy(), loser.numpy()] for winner, loser in told])
    initial = np.random.default_rng(4).random((9, 2, 3))
    np.testing.assert_array_equal(np.sort(duels[:9], axis=1), np.sort(initial, axis=1))
    assert (np.diff(problem.utility(duels)) < 0).all()
    assert trace.duels == list(range(0, 61, 5))
    assert trace.regret == pytest.approx(problem.regret(duels[8::5, 0]))


def test_the_latency_counts_a_subprocess_and_leaves_out_the_recommendation():
    class Remote(Challenger):
        subprocess_seconds = 0.0

        def tell(self, winner, loser):
            self.subprocess_seconds += 10
            super().tell(winner, loser)

        def ask(self):
            return self.told[-1]

        def best(self):
            self.subprocess_seconds += 1000
            time.sleep(0.2)
            return super().best()

    trace = run(Remote, "branin", "exact", seed=0, cap_seconds=25)
    assert (trace.status, trace.duels) == ("capped", [0, 3])
    assert trace.cpu_seconds == pytest.approx([0, 30], abs=1)
    assert trace.wall_seconds[-1] < 0.2


@pytest.mark.parametrize(
    ("error", "status"), [(TimeoutError, "capped"), (MethodFailedError, "failed")]
)
def test_a_method_that_stops_keeps_its_last_recommendation(error, status):
    class Stopping(Challenger):
        def ask(self):
            if len(self.told) == 6 + 7:
                raise error
            return super().ask()

    trace = run(Stopping, "branin", "exact", seed=0)
    assert (trace.status, trace.duels) == (status, [0, 5, 7])
    assert trace.regret == run(Challenger, "branin", "exact", seed=0, duels=7).regret


@pytest.mark.parametrize(
    "method", [name for name in get_factories(None, False) if name != "optuna"]
)
def test_each_method_runs_in_a_box_and_in_a_pool(method, replay_paths):
    if method == "top_choice_gp":
        pytest.importorskip("botorch", minversion="0.19")
    pool = load_task("gait", replay_paths["gait"])
    for task, judge in [("branin", "noisy"), (pool, "recorded")]:
        trace = run(get_factories(None, False)[method], task, judge, seed=0, duels=1)
        assert (trace.status, trace.duels) == ("finished", [0, 1])
        assert np.isfinite(trace.regret).all()


@pytest.mark.parametrize(
    "method", [n for n, f in get_factories().items() if isinstance(f, BatchFactory)]
)
def test_each_batched_method_improves_on_its_initial_duels(method, replay_paths):
    traces = run_batch(get_factories()[method], load_task("branin"), "exact", range(8), duels=20)
    assert [trace.duels for trace in traces] == [[0, 5, 10, 15, 20]] * 8
    first, *_, last = np.mean([trace.regret for trace in traces], 0)
    assert last < 0.8 * first
    if method not in BOX_ONLY:
        pool = load_task("gait", replay_paths["gait"])
        assert (
            run_batch(get_factories()[method], pool, "recorded", [0, 1], duels=8)[1].regret[-1] == 0
        )


def test_a_suite_runs_the_missing_seeds_of_a_batched_method_together(tmp_path):
    arguments = [
        "run",
        "--methods",
        "sign_descent",
        "--problems",
        "branin",
        "--judges",
        "noisy",
        "--workers",
        "1",
        "--cpu",
    ]
    for count in ("2", "5"):
        main([*arguments, "--seeds", count, "--results", str(tmp_path)])
    traces = results.read_traces(tmp_path)
    assert [key.seed for key in traces] == list(range(5))
    assert len({tuple(trace.regret) for trace in traces.values()}) == 5
    assert len({tuple(trace.wall_seconds) for trace in traces.values()}) == 2


def test_the_paper_command_draws_two_figures(tmp_path):
    main(["paper", "--seeds", "2", "--duels", "1", "--output", str(tmp_path)])
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "paper_by_duels.png",
        "paper_by_time.png",
    ]


def test_replays_score_by_win_rate_and_repeat_the_recorded_answers(replay_paths):
    candy, gait = (load_task(name, path) for name, path in replay_paths.items())
    expected = np.arange(5, -1, -1) / np.arange(6).std()
    for task in (candy, gait):
        assert [task.regret(item) for item in range(6)] == pytest.approx(expected)
    assert candy.space["choices"][-1].tolist() == [1, 0]
    prefers_first = gait.create_judge("recorded", seed=0)
    assert (prefers_first(4, 2), prefers_first(2, 4)) == (True, False)
    keys = suite.plan_runs(["optuna", "default"], ["gait"], ["exact", "noisy"], [0], replay_paths)
    assert keys == [Key("default", "gait", "recorded", 0)]


def test_a_replay_with_unanswered_pairs_is_refused(tmp_path):
    path = tmp_path / "gait.json"
    path.write_text(json.dumps({"datapoints": [[0], [1], [2]], "comparisons": [[0, 1]]}))
    with pytest.raises(ValueError, match="each pair"):
        load_task("gait", path)


def test_a_suite_resumes_and_records_its_environment(tmp_path):
    first, second = run_challenger(tmp_path, seeds=2), run_challenger(tmp_path, seeds=3)
    assert first.items() <= second.items()
    lines = [json.loads(line) for line in (tmp_path / "challenger.jsonl").read_text().splitlines()]
    assert [line["seed"] for line in lines if "seed" in line] == [0, 1, 2]
    assert lines[0]["environment"]["versions"]["numpy"] == np.__version__
    with pytest.raises(ValueError, match="runs of 10"):
        run_challenger(tmp_path, seeds=4, duels=20)


def test_processes_and_a_dask_cluster_agree_with_a_serial_suite(tmp_path):
    def regrets(directory, **options):
        traces = run_challenger(tmp_path / directory, seeds=3, **options)
        return {key.seed: trace.regret for key, trace in traces.items()}

    serial = regrets("serial")
    assert len(serial) == 3
    assert regrets("processes", workers=2) == serial
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        assert regrets("dask", workers=None, scheduler=cluster.scheduler_address) == serial


def test_workers_claim_different_gpu_slots(tmp_path):
    (first, lock), (second, _held) = suite.claim_slot(tmp_path), suite.claim_slot(tmp_path)
    lock.release()
    assert (first, second, suite.claim_slot(tmp_path)[0]) == (0, 1, 0)


def test_an_optuna_server_that_dies_is_explained(tmp_path, monkeypatch):
    script = tmp_path / "server.py"
    script.write_text("input(); raise SystemExit(3)")
    monkeypatch.setattr(optuna_baseline, "SERVER", script)
    with pytest.raises(RuntimeError, match=r"status 3.*optuna-dashboard"):
        run(get_factories(sys.executable)["optuna"], "branin", "exact", seed=0)


def test_the_geometric_mean_floors_regrets_and_weighs_problems_equally():
    runs = {"a": [ending_at(0), ending_at(1)], "b": [ending_at(1)] * 5}
    assert summary.estimate_regret(runs) == pytest.approx((0.1, np.log(100) / 2))
    assert summary.estimate_regret(runs, duels=4) == pytest.approx((9, 0))


def test_tables_and_figures_come_from_the_result_files(tmp_path, capsys):
    finals = {
        "default": {"branin": 0.01, "levy8": 0.1, "ackley4": 0.2},
        "optuna": {"branin": 0.0, "levy8": 0.4, "ackley4": 0.8},
        "pairwise_gp": {"branin": 1.0, "levy8": 1.6, "ackley4": 0.8},
    }
    writer = results.Writer(tmp_path)
    for method, regrets in finals.items():
        for problem, regret in regrets.items():
            for seed, status in enumerate(["finished", "capped"]):
                key = Key(method, problem, "noisy", seed)
                writer.append(key, ending_at(regret, status), {"versions": {}})
    main(["table", "--results", str(tmp_path)])
    table = capsys.readouterr().out
    assert "Compared on 2 of 3 problems" in table
    assert "default / the better baseline (optuna): 0.25 ± 0%" in table
    assert "a baseline below 0.001: branin\n" in table
    assert "default loses on: branin (100 ± 0% of optuna's regret)\n" in table
    assert "3 finished, 3 capped" in table
    assert "tuning" not in table
    main(["figures", "--results", str(tmp_path), "--output", str(tmp_path)])
    assert [path.read_bytes()[1:4] for path in tmp_path.glob("regret*.png")] == [b"PNG"] * 3


def test_the_latency_command_writes_its_report(tmp_path, monkeypatch):
    methods = {"default": Challenger, "pairwise_gp": Challenger}
    monkeypatch.setattr("benchmarks.regret.__main__.get_factories", lambda *_: methods)
    main(["latency", "--methods", *methods, "--output", str(tmp_path / "latency.json")])
    ours, baseline = json.loads((tmp_path / "latency.json").read_text())["rows"]
    assert ours["duels"] == 60
    assert ours["times faster than pairwise_gp"] == baseline["wall ms"] / ours["wall ms"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --problems nowhere", "got 'nowhere'"),
        ("run --problems replay", "pass --candy"),
        ("run --methods optuna", "needs --optuna-python"),
        ("run --seeds 0", "at least 1"),
        ("table", "No runs"),
    ],
)
def test_bad_commands_say_what_is_wrong(arguments, message, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([*arguments.split(), "--results", str(tmp_path)])
    assert message in capsys.readouterr().err
