"""A batch's step stays on its device, as the meta device proves without a GPU.

A meta tensor has no values. Any operation that mixes it with a CPU tensor, or that reads it on
the host, raises. The compiled kernels are replaced, since each is one launch for the whole batch.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hbtorch.acquisition import shortlist
from hbtorch.gp import hallucination
from hbtorch.spaces import Box, Pool
from hbtorch.study.batch_engine import BatchEngine, DuelTable
from hbtorch.study.setup import StudySetup

META = torch.device("meta")
SPACES = {"box": lambda: Box([[0, 0, 0], [1, 2, 3]]), "pool": lambda: Pool(torch.rand(3000, 3))}


class ScalarReadCounter(TorchDispatchMode):
    """Answers each read of one number with 1, and counts it as a wait for the device."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_read = function in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.is_nonzero.default,
            torch.ops.aten.item.default,
        )
        if is_read and args[0].is_meta:
            self.count += 1
            return True
        return function(*args, **(kwargs or {}))


class ConstantChains:
    def __init__(self, target, start, *arguments, **options):
        assert {part.device for part in (target.lower, target.upper, target.rows, start)} == {META}
        self.start = start

    def draw(self, count, thin):
        return self.start[None, None]


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("acquisition", ["default", "ei", "ucb"])
def test_a_step_waits_for_the_device_at_most_twice(space, acquisition, monkeypatch):
    monkeypatch.setattr(shortlist, "compute_pair_maxima", lambda *parts: torch.empty_like(parts[2]))
    monkeypatch.setattr(hallucination, "Chains", ConstantChains)
    setup = StudySetup.create(SPACES[space](), META, 0, acquisition != "default")
    engine, size = BatchEngine(setup, acquisition), 1000
    rows = torch.empty(size, 19, setup.search.row_size, dtype=torch.float64, device=META)
    counts = torch.empty(size, 1, dtype=torch.long, device=META)
    table = DuelTable(rows, rows, rows[..., 0], counts, counts > 0)
    state = engine.create_state(table)
    for count in range(20, 24):  # The hyperparameters take a step at one of these.
        with ScalarReadCounter() as reads, torch.no_grad():
            pairs, state = engine.ask(table, state, count - 1, count, torch.Generator())
        assert reads.count <= 2
        assert pairs.shape == (size, 2, setup.search.row_size)
        assert {part.device for part in (pairs, *state)} == {META}
