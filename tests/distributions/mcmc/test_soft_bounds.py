"""Both kernels under ``Target.step_heights``, against rejection sampling.

The Triton interpreter is too slow for most of this; ``test_triton_kernel`` checks its soft paths.
"""

import math

import numpy as np
import pytest
import torch

from hbtorch.distributions.mcmc import Chains, Differences, Target
from hbtorch.distributions.mcmc.chains import compute_gibbs_directions
from hbtorch.distributions.mcmc.target import Moves
from tests.truth import assert_same_distribution, rejection_sample

INF = math.inf
COVARIANCE = np.array([[1.0, 0.6, -0.3], [0.6, 2.0, 0.5], [-0.3, 0.5, 0.8]])
BOUNDS = {  # lower, upper, heights
    "cone": ([0, 0, 0], [INF] * 3, [2, 1, 3]),
    "padded": ([0.5, -INF, 0.3], [INF] * 3, [2, 2, INF]),
    "ties": ([-0.2, 0.5, -INF], [0.3, 2, 0], [2.5, INF, 1]),
}


def sample_reference(covariance, lower, upper, heights, proposals=400_000):
    def accept(x):
        energy = np.where((x < lower) | (x > upper), heights, 0).sum(1)
        return energy < np.random.default_rng(1).exponential(size=len(x))

    return rejection_sample(np.zeros(len(covariance)), covariance, accept, proposals)


def create_target(backend, covariance, *bounds):
    """A batch with one entry for each (lower, upper, heights)."""
    lower, upper, heights = backend.tensor(np.array(bounds, dtype=float)).unbind(1)
    covariance = backend.tensor(covariance)[None]
    factor = torch.linalg.cholesky(covariance).mT
    return Target(lower, upper, covariance, factor, step_heights=heights)


@pytest.mark.parametrize("names", [("cone", "padded"), ("ties",)], ids="+".join)
def test_batch_matches_rejection_sampling(compiled_backend, names):
    target = create_target(compiled_backend, COVARIANCE, *(BOUNDS[name] for name in names))
    start = compiled_backend.tensor([[-1, 1, 1]] * len(names))  # Outside the first row's interval.
    draws = Chains(target, start, 1, 0).draw(60_000)[0]
    for entry, name in enumerate(names):
        assert_same_distribution(draws[:, entry], sample_reference(COVARIANCE, *BOUNDS[name]))


def test_gibbs_alone_matches_rejection_sampling(backend, monkeypatch):
    monkeypatch.setattr("hbtorch.distributions.mcmc.chains.WARMUP_STEPS", 4)
    monkeypatch.setattr("hbtorch.distributions.mcmc.chains.MAX_SOFT_WARMUP_WORK", 0)
    target, start = create_target(backend, COVARIANCE, BOUNDS["ties"]), backend.tensor([[0, 1, 1]])
    chains, one = Chains(target, start, 1, 0), backend.tensor([1], torch.long)
    chains.moves = Moves(0 * one, one.double(), one, *compute_gibbs_directions(target, start))
    draws = chains.draw(backend.draws(100_000, 40))[0, :, 0]
    assert 0 < (draws[:, 0].abs() > 0.3).double().mean() < 1
    assert (draws[:, 1] >= 0.5).all()
    if not backend.interpreted:
        assert_same_distribution(draws, sample_reference(COVARIANCE, *BOUNDS["ties"]))


def test_narrow_hard_row_beside_a_soft_row(compiled_backend):
    bounds = [0, 0.5], [1e-7, INF], [INF, 2]
    target = create_target(compiled_backend, np.eye(2), bounds)
    chains = Chains(target, compiled_backend.tensor([[5e-8, 0]]), 1, 0)
    reference = sample_reference(np.eye(1), [0.5], [INF], [2])
    assert_same_distribution(chains.draw(4000)[0, :, 0, 1:], reference)


def test_implicit_covariance(compiled_backend):
    pairs, signs = [[0, 1], [0, 2], [2, 1]], np.array([[1, -1, 0], [1, 0, -1], [0, -1, 1.0]])
    noise = compiled_backend.tensor([[0.1]] * 3)
    differences = Differences(compiled_backend.tensor(pairs, torch.long), noise, noise.T.sqrt())
    rows, factor = COVARIANCE @ signs.T, np.linalg.cholesky(COVARIANCE).T @ signs.T
    lower, upper, heights = (compiled_backend.tensor([values]) for values in BOUNDS["ties"])
    matrices = compiled_backend.tensor(rows)[None], compiled_backend.tensor(factor)[None]
    target = Target(lower, upper, *matrices, differences, step_heights=heights)
    draws = Chains(target, compiled_backend.tensor([[1, 1, 1]]), 1, 0).draw(60_000)
    reference = sample_reference(signs @ rows + 0.1 * np.eye(3), *BOUNDS["ties"])
    assert_same_distribution(draws[0, :, 0], reference)


@pytest.mark.parametrize("height", [2, 7])
def test_first_draws_with_contradictions_and_little_noise(compiled_backend, height):
    signs = np.array([[1, 0], [-1, 0], [0, 1], [0, 1], [1, -1]])
    covariance, bounds = signs @ signs.T + 0.003**2 * np.eye(5), ([0] * 5, [INF] * 5, [height] * 5)
    target = create_target(compiled_backend, covariance, *[bounds] * 2000)
    start = compiled_backend.tensor([0.5, -0.5, 0.3, 0.3, 0.2]).expand(2000, -1)
    chains = Chains(target, start, 1, 0, strict=False)
    assert not chains.is_failed.any()
    # Importance resampling, because rejection accepts too little at the larger height.
    rng = np.random.default_rng(0)
    proposals = rng.multivariate_normal(np.zeros(5), covariance, 2_000_000)
    weights = np.exp(-height * (proposals < 0).sum(1))
    reference = rng.choice(proposals, 4000, p=weights / weights.sum())
    assert_same_distribution(chains.draw(1)[0, 0], reference)
