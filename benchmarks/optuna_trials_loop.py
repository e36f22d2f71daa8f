"""Times the trials of a preferential study in SQLite.

As a script, it does so for optuna-dashboard's own sampler and prints the result as JSON. It then
runs in the baseline's environment, where hbtorch is not installed.
"""

import json
import runpy
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import optuna
import torch
from botorch.test_functions import Hartmann

# Run from its file, so that the baseline gets the same storage without importing hbtorch.
STORAGE_MODULE = Path(__file__).parents[1] / "hbtorch/integrations/optuna/storage.py"
STORAGES = {
    "sqlite_storage": runpy.run_path(str(STORAGE_MODULE))["sqlite_storage"],
    "sqlite:/// URL": "sqlite:///{}".format,
}


def time_trials(
    create_study: Callable[..., Any],
    sampler: optuna.samplers.BaseSampler,
    storage: Callable[[str], Any],
    count: int,
) -> Iterator[tuple[float, float]]:
    """The seconds that each trial on Hartmann-6 took to make, and its answer to store.

    The first two trials are not timed: no answer precedes them.
    """
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    objective = Hartmann(6)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        study = create_study(
            n_generate=2, storage=storage(f"{directory}/study.db"), sampler=sampler
        )
        active_trials: list[tuple[float, int, optuna.Trial]] = []
        for number in range(count + 2):
            start = time.perf_counter()
            if not study.should_generate():
                raise RuntimeError("should_generate() is False, although a trial has just lost.")
            trial = study.ask()
            point = [trial.suggest_float(f"x{i}", 0, 1) for i in range(6)]
            ask_seconds = time.perf_counter() - start

            active_trials = sorted(
                [*active_trials, (float(objective(torch.tensor([point]))), trial.number, trial)]
            )
            start = time.perf_counter()
            if len(active_trials) == 2:
                study.report_preference(active_trials[0][2], active_trials.pop()[2])
            if number >= 2:
                yield ask_seconds, time.perf_counter() - start


def time_each_storage(
    create_study: Callable[..., Any], sampler_class: Callable[..., Any], count: int, seed: int
) -> Iterator[tuple[tuple[float, float], ...]]:
    """One study for each of ``STORAGES``, in turns. A short one first takes the compilation."""
    list(time_trials(create_study, sampler_class(seed=seed + 1), lambda _: None, 3))
    studies = (
        time_trials(create_study, sampler_class(seed=seed), storage, count)
        for storage in STORAGES.values()
    )
    return zip(*studies, strict=True)


def main() -> None:
    from optuna_dashboard.preferential import create_study
    from optuna_dashboard.preferential.samplers.gp import PreferentialGPSampler

    count, seed, seconds = map(int, sys.argv[1:])
    signal.alarm(seconds)  # Ends the process, even where the sampler is stuck in TorchScript.
    libraries = ("botorch", "optuna", "optuna-dashboard", "torch")
    print(json.dumps({name: metadata.version(name) for name in libraries}), flush=True)
    for times in time_each_storage(create_study, PreferentialGPSampler, count, seed):
        print(json.dumps(times), flush=True)


if __name__ == "__main__":
    main()
