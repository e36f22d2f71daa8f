"""A trial through HBSampler beside one through PreferentialGPSampler, SQLite included.

python -m benchmarks.optuna_trials [--baseline ENVIRONMENT]
"""

import argparse
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
from optuna.samplers import RandomSampler
from threadpoolctl import threadpool_limits

from benchmarks import optuna_trials_loop
from benchmarks.record import RESULTS, report
from hbtorch.integrations.optuna import HBSampler, create_study


def run_baseline(options: argparse.Namespace) -> tuple[dict[str, str], np.ndarray]:
    """Its libraries' versions, and ``trials x storages x 2`` times for the trials that it made."""
    arguments = map(str, (options.trials, options.seed, options.seconds))
    baseline = subprocess.run(
        [
            options.baseline / "bin/python",
            "-I",
            "-Wignore",
            optuna_trials_loop.__file__,
            *arguments,
        ],
        stdout=subprocess.PIPE,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    lines = [json.loads(line) for line in baseline.stdout.splitlines()]
    if baseline.returncode not in (0, -signal.SIGALRM) or len(lines) < 2:
        raise SystemExit(
            f"The baseline ended with status {baseline.returncode}, and gave no timing."
        )
    return lines[0], np.array(lines[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--baseline", type=Path, help="has optuna-dashboard, BoTorch and torch 2.15")
    add("--trials", type=int, default=60, help="at most")
    add("--seconds", type=int, default=48, help="after which the baseline stops")
    add("--seed", type=int, default=0)
    add("--output", type=Path, default=RESULTS / "optuna_trials.json")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "bin/python").exists():
        parser.error(f"{options.baseline} is not a virtual environment")

    versions, times, trial_count = None, {}, options.trials
    if options.baseline:
        versions, baseline = run_baseline(options)
        times, trial_count = {"PreferentialGPSampler": baseline}, len(baseline)
    samplers = {"HBSampler": HBSampler, "RandomSampler (storage alone)": RandomSampler}
    with threadpool_limits(1):
        for name, sampler in samplers.items():
            run = create_study, sampler, trial_count, options.seed
            times[name] = np.array(list(optuna_trials_loop.time_each_storage(*run)))
    rows = [
        {
            "storage": storage,
            "sampler": name,
            "mean ms a trial": 1000 * seconds[:, index, 0].mean(),
            "median": 1000 * np.median(seconds[:, index, 0]),
            "mean ms with its answer": 1000 * seconds[:, index].sum(1).mean(),
        }
        for index, storage in enumerate(optuna_trials_loop.STORAGES)
        for name, seconds in times.items()
    ]
    print(f"{trial_count} trials a study")
    report(options.output, rows, trials=trial_count, seed=options.seed, baseline_versions=versions)


if __name__ == "__main__":
    main()
