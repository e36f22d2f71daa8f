import os
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

CUDA = torch.cuda.is_available()
if not CUDA:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined.
os.environ.setdefault("MPLBACKEND", "Agg")
torch.set_num_threads(1)

# A GPU machine may run the checkout uninstalled. Collect there only what needs no more than it has.
if not all(map(find_spec, ("gmpy2", "arviz_stats"))):
    collect_ignore = ["exact", "cli", "integrations", "plots", "panel"]
    collect_ignore += ["benchmarks/test_regret.py"]
    collect_ignore += ["test_docs.py", "test_ground_truth.py", "test_packaging.py"]


@dataclass
class Backend:
    device: torch.device
    interpreted: bool

    def draws(self, compiled, interpreted):
        """The interpreter is thousands of times slower, so it gets fewer draws and wider limits."""
        return interpreted if self.interpreted else compiled

    def tensor(self, values, dtype=torch.float64):
        return torch.as_tensor(values, dtype=dtype).to(self.device)


@pytest.fixture(params=["numba", "triton"])
def backend(request, monkeypatch):
    """Runs a test on each kernel: Triton's on CUDA if there is any, else in its interpreter."""
    if request.param == "numba":
        return Backend(torch.device("cpu"), False)
    pytest.importorskip("triton")
    if CUDA:
        return Backend(torch.device("cuda"), False)
    monkeypatch.setattr("hbtorch.distributions.devices.uses_triton", lambda device: True)
    return Backend(torch.device("cpu"), True)


@pytest.fixture
def compiled_backend(backend):
    if backend.interpreted:
        pytest.skip("too slow for the interpreter")
    return backend


@pytest.fixture
def teas(tmp_path):
    """The path of a writable CSV file of six items."""
    return Path(shutil.copy(Path(__file__).parent / "cli/data/teas.csv", tmp_path))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
