import json

import pytest
import torch

from benchmarks import gpu_studies, random_families
from benchmarks.regret.families import FAMILY_GROUPS, RandomUtilities


@pytest.mark.parametrize("group", FAMILY_GROUPS)
def test_regret_is_zero_at_the_maximum_and_has_unit_variance(group):
    utilities = RandomUtilities(FAMILY_GROUPS[group], 2, 2)
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 201, dtype=torch.float64)] * 2)
    regrets = utilities.compute_regret(grid.expand(utilities.size, -1, -1))
    assert regrets.amin(1).min() > -1e-3 and regrets.amin(1).max() < 0.03
    # The scale comes from 1,024 points, whose standard deviation has an error of about 3%.
    assert (regrets.std(1).log().abs() < 0.15).all()


def test_the_default_and_both_baselines_improve_on_the_centre(tmp_path):
    arguments = ["regret", "--dimensions", "4", "--judges", "exact", "--count", "2"]
    arguments += ["--methods", "default", "sign_descent", "one_plus_one_es", "--device", "cpu"]
    rows = random_families.main([*arguments, "--duels", "40", "--output", str(tmp_path / "a.json")])
    utilities = RandomUtilities(FAMILY_GROUPS["held_out"], 2, 4, seed=1)
    at_centre = utilities.compute_regret(torch.full((utilities.size, 1, 4), 0.5).double())
    default, *baselines = (row["regret"] for row in rows)
    assert default < min(baselines) and max(baselines) < at_centre.log().mean().exp() / 2


def test_the_batch_benchmark_runs_on_one_core(tmp_path):
    arguments = ["--parts", "one_core", "--core-studies", "2", "--duels", "2"]
    gpu_studies.main([*arguments, "--output", str(tmp_path)])
    rows = json.loads((tmp_path / "batch_one_core.json").read_text(encoding="utf-8"))["rows"]
    assert [row["policy"] for row in rows] == list(gpu_studies.POLICIES)
    assert gpu_studies.time_large_model(150, "cpu")["correlation with the truth"] > 0.5
