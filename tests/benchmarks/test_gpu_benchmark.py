import json

import pytest
import torch

from benchmarks import gpu


def test_a_small_size_runs_and_records_what_it_skips(tmp_path):
    path, device = tmp_path / "gpu.json", [] if torch.cuda.is_available() else ["--cpu-only"]
    sizes = ["--duels", "20", "--chains", "1", "4", "10000000", "--cell-seconds", "0.2"]
    gpu.main([*device, *sizes, "--output", str(path)])
    results = json.loads(path.read_text())
    rows = results["rows"]
    assert [call["draws"] for call in results["default_calls"][:2]] == [1, 10]
    assert rows[0]["ESS/s"] > 0
    assert rows[2]["skipped"] == "too many numbers"


def test_effective_size_sees_autocorrelation():
    independent = torch.randn(4, 2000, 3)
    assert gpu.estimate_effective_size(independent) == pytest.approx(8000, rel=0.1)
    # Holding each draw for 5 steps gives a lag-one autocorrelation of 0.8.
    assert gpu.estimate_effective_size(independent.repeat_interleave(5, 1)) == pytest.approx(
        40_000 / 9, rel=0.1
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_it_exits_without_cuda_unless_cpu_only_is_set():
    with pytest.raises(SystemExit):
        gpu.main([])
