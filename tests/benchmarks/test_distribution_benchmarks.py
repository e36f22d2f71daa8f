import json
import math
import subprocess
import sys

import pytest
import torch

from benchmarks.numpy_tilting import NumpyTilting
from benchmarks.regions import Region, create_equicorrelated, create_ordering
from tests.truth import assert_same_distribution, rejection_sample


@pytest.mark.parametrize("upper", [1.5, math.inf])
def test_numpy_baseline_matches_rejection_sampling(upper):
    covariance = create_equicorrelated(3)
    baseline = NumpyTilting(*(part.numpy() for part in Region(covariance, 0, upper).project()))
    expected = rejection_sample([0] * 3, covariance, lambda x: ((x > 0) & (x < upper)).all(1))
    assert_same_distribution(baseline.sample(20_000), expected)


def test_numpy_baseline_integrates_an_ordering():
    baseline = NumpyTilting(*(part.numpy() for part in create_ordering(10).project()))
    assert baseline.estimate_log_probability(0.002) == pytest.approx(-math.lgamma(11), abs=0.01)


def test_gpu_benchmark_runs_at_a_small_scale(tmp_path, pytestconfig):
    device = [] if torch.cuda.is_available() else ["--cpu-only"]
    options = [*device, "--scale", "0.001", "--output-directory", tmp_path]
    command = [sys.executable, "-m", "benchmarks.gpu_distribution", *options]
    subprocess.run(
        command, check=True, cwd=pytestconfig.rootpath
    )  # It forks, which pytest must not.
    rows = json.loads((tmp_path / "gpu_distribution.json").read_text())["rows"]
    assert [row["CPU processes /s"] > 0 for row in rows] == [True] * 4
