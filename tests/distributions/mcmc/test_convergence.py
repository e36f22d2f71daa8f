"""A chain's first draw is in equilibrium, however far the region lies from the mean."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

from hbtorch import sample_truncated_mvn
from hbtorch.distributions.mcmc import Chains, MixingError, Target
from tests.truth import assert_mean


def compute_excess_energy(draws, mean, covariance):
    """Nats above the mode of the positive orthant, which SciPy's NNLS finds."""
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    mode = nnls(whitening, whitening @ mean, maxiter=10_000)[0]
    step = (draws.numpy() - mode) @ whitening.T
    return step @ whitening @ (mode - mean) + (step**2).sum(1) / 2


def draw_once_each(mean, covariance, count, seed=0):
    """One draw for each of ``count`` batch entries, each with its own pilot chain."""
    means = torch.tensor(mean).expand(count, -1)
    return sample_truncated_mvn(means, torch.tensor(covariance), 0, seed=seed, method="hmc")[0]


def create_target(backend, covariance, lower):
    covariance, lower = backend.tensor(covariance), backend.tensor(lower)
    factor = torch.linalg.cholesky_ex(covariance).L.mT
    return Target(lower, torch.full_like(lower, math.inf), covariance, factor)


@pytest.mark.parametrize("distance", [30, 300, 30_000])
def test_correlated_tail(distance):
    draws = draw_once_each(np.full(2, -float(distance)), np.array([[1, 0.5], [0.5, 1]]), 400)
    assert_mean(draws * distance / 1.5, 1, 0.01)  # The excess is exponential in the limit.


def test_smooth_gp_far_below_its_bound():
    x = np.linspace(0, 1, 20)
    kernel = np.exp(-((x[:, None] - x) ** 2) / (2 * 0.2**2)) + 1e-6 * np.eye(20)
    problem = np.sin(6 * x), 0.005**2 * kernel
    excess = compute_excess_energy(draw_once_each(*problem, 40), *problem)
    assert excess.max() < 40
    assert 8 < excess.mean() < 20


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    size=st.integers(2, 12),
    log_condition=st.integers(0, 6),
    distance=st.sampled_from([3, 30, 300]),
)
def test_first_draw_has_a_typical_energy(seed, size, log_condition, distance):
    rng = np.random.default_rng(seed)
    root = np.linalg.qr(rng.standard_normal((size, size))).Q * np.logspace(
        0, -log_condition / 2, size
    )
    covariance = root @ root.T
    mean = distance * np.sqrt(covariance.diagonal()) * rng.standard_normal(size)
    excess = compute_excess_energy(draw_once_each(mean, covariance, 4, seed), mean, covariance)
    # A log-concave density's excess energy is dominated by a gamma variable of shape `size`.
    assert excess.min() > -1e-3
    assert excess.max() < size + 6 * size**0.5 + 10


def test_start_far_above_the_mode_is_cooled(compiled_backend):
    target = create_target(compiled_backend, [[[1, 0.5], [0.5, 1]]], [[100, 100]] * 400)
    draws = Chains(target, target.lower + 500, 1, 0).draw(1)[0, 0]
    assert_mean((draws - 100) * 100 / 1.5, 1)


def test_unresolvable_target_raises(compiled_backend):
    target = create_target(compiled_backend, [[[1.0]]], [[0], [1e10]])
    with pytest.raises(MixingError, match="did not converge") as error:
        Chains(target, target.lower + 1e-5, 1, 0)
    assert error.value.entry == 1


def test_non_strict_chains_flag_degenerate_entries(backend):
    opposed = 1e-14 - 1
    covariances = [np.eye(2), np.full((2, 2), math.nan), [[1, opposed], [opposed, 1]], np.eye(2)]
    target = create_target(backend, np.array(covariances), np.zeros((4, 2)))
    start = backend.tensor([[1, 1], [1, 1], [1e-7, 1e-7], [math.nan, 1]])
    chains = Chains(target, start, 1, 0, strict=False, extra_reflections=backend.draws(2**15, -300))
    draws = chains.draw(backend.draws(4000, 80))[0]
    assert chains.is_failed.tolist() == [False, True, True, True]
    torch.testing.assert_close(draws[-1, 1:], start[1:], rtol=0, atol=0, equal_nan=True)
    assert_mean(draws[:, 0], math.sqrt(2 / math.pi))


def test_float32_draws_stay_feasible_under_reduced_precision(backend):
    A = backend.tensor([[1, 1, 0], [0, 1, -1], [1, -1, 1], [1, 1, 1]], torch.float32) / 3
    identity, precision = torch.eye(3).to(A), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(A.device.type, torch.bfloat16):
            draws = sample_truncated_mvn(
                identity[0] + 5, identity, 1.9, A=A, num_samples=backend.draws(50_000, 20)
            )
    finally:
        torch.set_float32_matmul_precision(precision)
    assert draws.dtype == torch.float32
    assert (draws.double() @ A.double().T >= 1.9).all()
    assert len(draws.unique(dim=0)) == len(draws)
