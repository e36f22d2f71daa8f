"""``sample_truncated_mvn`` against independent truth, for each method on each backend."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from hbtorch import sample_truncated_mvn
from hbtorch.distributions.mcmc import Chains, Differences, Target
from hbtorch.distributions.mcmc.chains import compute_gibbs_directions
from hbtorch.distributions.mcmc.target import Moves
from tests.truth import assert_mean, assert_same_distribution, rejection_sample

INF = math.inf
COVARIANCE = [[1.0, 0.6, -0.3], [0.6, 2.0, 0.5], [-0.3, 0.5, 0.8]]
SINGULAR = [[1.0, 0.5, 1.5], [0.5, 1.0, 1.5], [1.5, 1.5, 3.0]]
POLYTOPE = [[1, 1, 0], [1, -1, 0], [0, 1, 1], [-1, 0, 1], [1, 1, 1]]
REGIONS = {
    "orthant": ([0, 0, 0], COVARIANCE, [0, 0, 0], [INF] * 3, None),
    "negative_orthant": ([0, 0, 0], COVARIANCE, [-INF] * 3, [0, 0, 0], None),
    "box": ([0.5, -1, 0], COVARIANCE, [-0.5, 0, -INF], [1.5, INF, 0.3], None),
    "polytope": ([0.2, 0, -0.2], COVARIANCE, [0, -2, -INF, -1, 0.5], [3, 1, 2, INF, INF], POLYTOPE),
    "half_space": ([0, 0, 0], COVARIANCE, [1], [INF], [[1, 1, 1]]),
    "singular": ([0, 0.3, 0], SINGULAR, [0, -1, -INF], [INF, INF, 1.5], None),
}


@pytest.fixture(params=["hmc", "tilting"])
def method(request):
    return request.param


def is_inside(x, lower, upper, A=None):
    values = x if A is None else x @ A.T
    return ((values >= lower) & (values <= upper)).all(-1)


@pytest.mark.parametrize(
    ("region", "dtype"),
    [
        *((name, torch.float64) for name in REGIONS),
        ("orthant", torch.float32),
        ("polytope", torch.float32),
    ],
    ids=str,
)
def test_matches_rejection_sampling(backend, method, region, dtype):
    mean, covariance, lower, upper, A = given = REGIONS[region]
    *tensors, matrix = (None if v is None else backend.tensor(v, dtype) for v in given)
    draws = sample_truncated_mvn(
        *tensors,
        A=matrix,
        num_samples=backend.draws(40_000, 240),
        num_chains=2,
        seed=1,
        method=method,
    )
    assert (draws.dtype, draws.device.type) == (dtype, backend.device.type)
    assert is_inside(draws, *tensors[2:], matrix).all()
    reference = rejection_sample(
        mean, covariance, lambda x: is_inside(x, lower, upper, A and np.array(A))
    )
    assert_same_distribution(draws, reference)


@pytest.mark.parametrize("region", ["box", "singular"])
def test_gibbs_alone_matches_rejection_sampling(backend, region):
    _, covariance, lower, upper, _ = REGIONS[region]
    values, vectors = np.linalg.eigh(covariance)
    factor = (vectors * np.sqrt(values.clip(0))).T[values > 1e-9]
    target = Target(
        *(backend.tensor(np.array(v))[None] for v in (lower, upper, covariance, factor))
    )
    reference = rejection_sample([0, 0, 0], covariance, lambda x: is_inside(x, lower, upper))
    start = backend.tensor(reference.mean(0))[None]
    chains, one = Chains(target, start, 1, 0), backend.tensor([1], torch.long)
    chains.moves = Moves(0 * one, one.double(), one, *compute_gibbs_directions(target, start))
    assert_same_distribution(chains.draw(backend.draws(40_000, 200))[0, :, 0], reference)


def test_rejecting_long_paths_keeps_the_target(backend):
    covariance = backend.tensor(COVARIANCE)[None]
    zeros = backend.tensor([[0, 0, 0]])
    target = Target(zeros, zeros + INF, covariance, torch.linalg.cholesky(covariance).mT)
    chains = Chains(target, zeros + 1, 1, 0)
    chains.moves.max_reflections.fill_(1)
    draws = chains.draw(backend.draws(100_000, 400))[0, :, 0]
    assert 0.1 < (draws.diff(dim=0) == 0).double().mean() < 0.9
    assert_same_distribution(draws, rejection_sample([0] * 3, COVARIANCE, lambda x: (x > 0).all(1)))


def test_implicit_covariance(backend):
    pairs, signs = [[0, 1], [0, 2], [2, 1]], np.array([[1, -1, 0], [1, 0, -1], [0, -1, 1.0]])
    noise = np.array([[0.4, 0.2, 0], [0.2, 0.4, 0], [0, 0, 0.4]])
    root = np.linalg.cholesky(noise)
    differences = Differences(
        backend.tensor(pairs, torch.long),
        backend.tensor([[0, 0.4, 0.2], [0.2, 0.4, 0], [0, 0.4, 0]]),
        backend.tensor(np.array([root.diagonal(), [*root.diagonal(-1), 0]])),
    )
    rows, factor = COVARIANCE @ signs.T, np.linalg.cholesky(COVARIANCE).T @ signs.T
    lower, upper = np.array([0.2, 0.2, -0.8]), np.array([INF, INF, 0.8])
    target = Target(*(backend.tensor(v)[None] for v in (lower, upper, rows, factor)), differences)
    chains = Chains(target, backend.tensor([[1, 1, 0]]), 1, 0)
    reference = rejection_sample(
        [0] * 3, signs @ rows + noise, lambda x: is_inside(x, lower, upper)
    )
    assert_same_distribution(chains.draw(backend.draws(40_000, 240))[0, :, 0], reference)


@pytest.mark.parametrize("bounds", [(10, 11), (-11, -10), (9, INF), (100, 101), (0.5, 0.500001)])
def test_tails_and_narrow_intervals(backend, method, bounds):
    if backend.interpreted and method == "hmc" and bounds != (9, INF):
        pytest.skip("too slow for the interpreter")
    zero = backend.tensor([0])
    draws = sample_truncated_mvn(
        zero, zero[None] + 1, *bounds, num_samples=backend.draws(20_000, 120), method=method
    )
    assert is_inside(draws, *bounds).all()
    quantiles = stats.truncnorm(*bounds).cdf(draws.cpu().numpy())
    assert_mean(quantiles ** np.array([1, 2]), [1 / 2, 1 / 3])
    if bounds == (10, 11):
        assert_mean(draws.cpu().numpy(), [10.098])


def test_each_batch_entry_has_its_own_moments(backend, method):
    scales, correlations = np.array([0.5, 1, 2, 30]), np.array([-0.6, 0, 0.5, 0.9])
    covariances = [
        s**2 * np.array([[1, r], [r, 1]]) for s, r in zip(scales, correlations, strict=True)
    ]
    count = backend.draws(20_000, 160)
    draws = sample_truncated_mvn(
        backend.tensor([0, 0]),
        backend.tensor(np.array(covariances)),
        0,
        num_samples=count,
        method=method,
    )
    assert draws.shape == (count, 4, 2)
    mass = 1 / 4 + np.arcsin(correlations) / (2 * np.pi)
    assert_mean(draws, (scales * (1 + correlations) / (2 * np.sqrt(2 * np.pi) * mass))[:, None])


def test_batch_of_means_shares_a_covariance(backend, method):
    means = np.array([[[-1.0], [0.0]], [[1.0], [3.0]]])
    count = backend.draws(20_000, 120)
    draws = sample_truncated_mvn(
        backend.tensor(means), backend.tensor([[1]]), 0, num_samples=count, method=method
    )
    assert_mean(draws, stats.truncnorm(-means, INF, loc=means).mean())


def test_batch_mixes_wide_and_thin_regions(compiled_backend, method):
    tensor, widths = compiled_backend.tensor, np.array([[1e-7, 1], [2, 2], [1, 1e-5]])
    draws = sample_truncated_mvn(
        tensor([0, 0]), tensor(np.eye(2)), 0, tensor(widths), num_samples=8000, method=method
    )
    assert_mean(
        draws, (stats.norm.pdf(0) * -np.expm1(-(widths**2) / 2)) / (stats.norm.cdf(widths) - 0.5)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_long_ordering_gives_order_statistics(compiled_backend, method, dtype):
    identity = compiled_backend.tensor(np.eye(200), dtype)
    draws = sample_truncated_mvn(
        0 * identity[0], identity, 0, A=-identity.diff(dim=0), num_samples=400, method=method
    )
    assert (draws.diff() <= 0).all()
    ordered = -np.sort(np.random.default_rng(0).standard_normal((20_000, 200)))
    assert_mean(draws, ordered.mean(0), ordered.std(0) / np.sqrt(20_000))


@pytest.mark.parametrize("noise", [1e-2, 1e-6])
def test_contradiction_beside_a_repeated_duel(compiled_backend, noise):
    signs = compiled_backend.tensor([[1, 0], [-1, 0]] + [[0, 1]] * 10)
    covariance = signs @ signs.T + noise**2 * compiled_backend.tensor(np.eye(12))
    draws = sample_truncated_mvn(0 * signs[:, 0], covariance, 0, num_samples=2000)
    # The sum of the contradictory margins is Rayleigh, and the repeated one nearly half-normal.
    assert_mean(draws[:, :2].sum(1) / noise, math.sqrt(math.pi))
    assert_mean(draws[:, 2], math.sqrt(2 / math.pi), noise)


def test_one_draw_calls_match_one_long_run():
    problem = torch.zeros(3).double(), torch.tensor(COVARIANCE).double(), torch.tensor([2.0, 0, 0])
    singles = torch.cat([sample_truncated_mvn(*problem, seed=seed) for seed in range(1000)])
    assert_same_distribution(singles, sample_truncated_mvn(*problem, num_samples=100_000))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_equalities_condition_the_draws(compiled_backend, method, dtype):
    A = np.array([[1, 1, 1], [2, 2, 2], [1, 0, 0.0]])  # The second row repeats the first.
    parameters = [0, 0, 0], COVARIANCE, [1, 2, 0.5], [1, 2, INF], A
    *tensors, matrix = (compiled_backend.tensor(value, dtype) for value in parameters)
    draws = sample_truncated_mvn(*tensors, A=matrix, num_samples=20_000, method=method)
    assert (draws.sum(1) - 1).abs().max() < 100 * torch.finfo(dtype).eps
    gain = COVARIANCE @ A[0] / (A[0] @ COVARIANCE @ A[0])
    covariance = COVARIANCE - np.outer(gain, A[0] @ COVARIANCE)
    assert_same_distribution(draws, rejection_sample(gain, covariance, lambda x: x[:, 0] > 0.5))


def test_batch_entries_fix_different_coordinates(backend):
    lower, upper = backend.tensor([[1, -INF], [-INF, 2]]), backend.tensor([[1, INF], [INF, 2]])
    covariance = backend.tensor([[1, 0.5], [0.5, 1]])
    draws = sample_truncated_mvn(
        0 * covariance[0], covariance, lower, upper, num_samples=backend.draws(4000, 40)
    )
    assert (draws.diagonal(dim1=1, dim2=2) == backend.tensor([1, 2])).all()
    assert_mean(draws, [[1, 0.5], [1, 2]])


def test_batch_is_split_between_tilting_and_hmc(compiled_backend):
    lags = np.abs(np.subtract.outer(range(60), range(60)))
    covariance = compiled_backend.tensor(np.array([np.eye(60), 0.999**lags]))
    upper = compiled_backend.tensor([[0.01], [INF]])
    draws = sample_truncated_mvn(0 * covariance[0, 0], covariance, 0, upper, num_samples=20_000)
    assert_mean(draws[:, 0], 0.005, 1e-7)
    reference = rejection_sample(np.zeros(60), covariance[1], lambda x: (x > 0).all(1), 40_000)
    assert_same_distribution(draws[:, 1, ::20], reference[:, ::20])


def test_default_method_is_exact_in_a_narrow_box():
    """Markov chains would repeat themselves or correlate here, and tilting's draws do not."""
    covariance = torch.linalg.inv((torch.eye(100) + 1).double() / 2)
    draws = sample_truncated_mvn(0 * covariance[0], covariance, 0, num_samples=20_000, num_chains=1)
    centred = draws - draws.mean(0)
    assert_mean((centred[1:] * centred[:-1]).mean(1), 0)


def test_shortened_paths_sample_a_small_simplex(compiled_backend):
    A = compiled_backend.tensor(np.vstack([np.eye(4), -np.ones(4)]))
    lower = compiled_backend.tensor([0, 0, 0, 0, -0.02])
    draws = sample_truncated_mvn(0 * A[0], A[:4], lower, A=A, num_samples=20_000, method="hmc")
    assert_same_distribution(
        draws / 0.02, np.random.default_rng(0).dirichlet([1] * 5, 20_000)[:, :4]
    )
    assert np.corrcoef(draws[1:, 0].cpu(), draws[:-1, 0].cpu())[0, 1] < 0.4


def test_tilting_refuses_a_region_that_it_would_never_hit():
    A = torch.randn(300, 20).double()
    with pytest.raises(ValueError, match="Tilting accepts under"):
        sample_truncated_mvn(0 * A[0], torch.eye(20), upper=torch.rand(300), A=A, method="tilting")
