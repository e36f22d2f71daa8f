"""``TruncatedMultivariateNormal`` against closed forms, SciPy and rejection sampling."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.distributions import MultivariateNormal, biject_to

from hbtorch import TruncatedMultivariateNormal
from hbtorch.distributions import IntegrationError
from tests.distributions.test_sampling import COVARIANCE, REGIONS, is_inside
from tests.truth import LIMIT, assert_mean, rejection_sample

INF = math.inf
ZERO, EYE = torch.zeros(2).double(), torch.eye(2).double()


def create_distribution(backend, *parameters, **options):
    tensors = (None if value is None else backend.tensor(value) for value in parameters)
    return TruncatedMultivariateNormal(*tensors, **options)


def assert_log_partition(distribution, expected, expected_error=1e-9):
    error = distribution.log_partition_std_error.cpu().numpy()
    assert (error <= distribution.tolerance).all()
    difference = distribution.log_partition.detach().cpu().numpy() - expected
    assert (np.abs(difference) < LIMIT * np.hypot(error, expected_error)).all()


@pytest.mark.parametrize("size", [2, 10, 100])
def test_orthants_and_orderings(backend, size):
    if backend.interpreted and size > 2:
        pytest.skip("too slow for the interpreter")
    zeros, identity = np.zeros(size), np.eye(size)
    assert_log_partition(
        create_distribution(backend, zeros, (identity + 1) / 2, 0), -math.log(size + 1)
    )
    ordering = create_distribution(backend, zeros, identity, 0, None, np.diff(identity, axis=0))
    assert_log_partition(ordering, -math.lgamma(size + 1))


@pytest.mark.parametrize("region", REGIONS)
def test_partition_and_moments_match_rejection_sampling(compiled_backend, region):
    mean, covariance, lower, upper, A = REGIONS[region]
    distribution = create_distribution(compiled_backend, *REGIONS[region])
    draws = rejection_sample(
        mean, covariance, lambda x: is_inside(x, lower, upper, A and np.array(A))
    )
    assert_log_partition(distribution, math.log(len(draws) / 400_000), len(draws) ** -0.5)
    error = 0.004 * draws.std(0)
    assert_mean(draws, distribution.mean, error)
    assert_mean((draws - draws.mean(0)) ** 2, distribution.variance, 2 * error * draws.std(0))


@pytest.mark.parametrize("bounds", [(-1, 2), (-INF, -40), (300, INF), (0.5, 0.51), (-INF, INF)])
def test_one_dimension_matches_scipy(bounds):
    lower, upper = (1 + 2 * bound for bound in bounds)
    distribution = TruncatedMultivariateNormal(ZERO[:1] + 1, 4 * EYE[:1, :1], lower, upper)
    expected = stats.truncnorm(*bounds, loc=1, scale=2)
    std = expected.std() if bounds[0] < 100 else 2 / bounds[0]  # SciPy's cancels that far out.
    assert distribution.mean.item() == pytest.approx(expected.mean(), abs=0.02 * std)
    assert distribution.stddev.item() == pytest.approx(std, rel=0.02)
    value = torch.tensor([expected.median()])
    assert distribution.log_prob(value).item() == pytest.approx(
        expected.logpdf(value.item()), abs=1e-6
    )


def test_variance_of_a_narrow_box_does_not_cancel():
    distribution = TruncatedMultivariateNormal(ZERO, EYE + 1, 0.5, 0.5 + 1e-9)
    assert (distribution.stddev * 1e9).tolist() == pytest.approx([12**-0.5] * 2, rel=0.02)


def test_tolerance_tightens_the_estimate():
    correlation = np.array(COVARIANCE) / np.sqrt(np.outer(*[np.diag(COVARIANCE)] * 2))
    expected = math.log(1 / 8 + np.arcsin(correlation[np.triu_indices(3, 1)]).sum() / (4 * math.pi))
    covariance = torch.tensor(COVARIANCE, dtype=torch.float64)
    assert_log_partition(
        TruncatedMultivariateNormal(0 * covariance[0], covariance, 0, tolerance=1e-6), expected
    )


def test_gradient_matches_the_closed_form(backend):
    rho, loc = backend.tensor(0.4).requires_grad_(), backend.tensor([0, 0]).requires_grad_()
    covariance = rho + (1 - rho) * backend.tensor(np.eye(2))
    TruncatedMultivariateNormal(loc, covariance, 0).log_partition.backward()
    mass = 1 / 4 + math.asin(0.4) / (2 * math.pi)
    assert rho.grad.item() == pytest.approx(1 / (2 * math.pi * math.sqrt(0.84) * mass), abs=2e-3)
    assert loc.grad.tolist() == pytest.approx([stats.norm.pdf(0) / 2 / mass] * 2, abs=2e-3)


@pytest.mark.parametrize("region", [*REGIONS, "equality"])
def test_gradient_matches_finite_differences(compiled_backend, region):
    equality = (
        [0.1, 0, 0],
        COVARIANCE,
        [0.3, 0, -1],
        [0.3, INF, 1],
        [[1, 1, 0], [0, 1, 1], [1, 0, 2]],
    )
    mean, covariance, lower, upper, A = REGIONS.get(region, equality)
    values, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-9]
    lower, upper = compiled_backend.tensor(lower), compiled_backend.tensor(upper)

    def compute_log_partition(mean, root, shift, stretch, A=None):
        widened = upper + shift + stretch * (lower < upper)
        distribution = TruncatedMultivariateNormal(
            mean, root @ root.T, lower + shift, widened, A, tolerance=4e-3
        )
        return distribution.log_partition

    inputs = [mean, root, *np.zeros((2, len(lower))), *([A] if A else [])]
    inputs = [compiled_backend.tensor(value).requires_grad_() for value in inputs]
    # Finite differences also move EP's sites, which changes the estimate within its error.
    atol = 0.03 if region == "polytope" else 1e-3
    assert torch.autograd.gradcheck(compute_log_partition, inputs, atol=atol, nondet_tol=1e-9)


def test_lbfgs_maximises_the_likelihood_of_truncated_data():
    covariance = torch.tensor(COVARIANCE, dtype=torch.float64)
    data = torch.tensor(
        rejection_sample([0.5, -0.5, 0], covariance, lambda x: (x > 0).all(1), 40_000)
    )
    loc = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([loc], line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        loss = -TruncatedMultivariateNormal(loc, covariance, 0).log_prob(data).mean()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    assert loc.tolist() == pytest.approx([0.5, -0.5, 0], abs=0.15)
    fitted_mean = TruncatedMultivariateNormal(loc, covariance, 0).mean
    torch.testing.assert_close(fitted_mean, data.mean(0), rtol=0, atol=0.01)


def test_equalities_give_the_censored_likelihood(compiled_backend):
    lower, upper = [[0.7, 0], [0.7, -0.2], [-INF, 1.0]], [[0.7, INF], [0.7, -0.2], [0, 1.0]]
    covariance, std = [[1, 0.6], [0.6, 1]], 0.8
    distribution = create_distribution(compiled_backend, [0, 0], covariance, lower, upper)
    expected = [
        stats.norm.logpdf(0.7) + stats.norm.logcdf(0.42 / std),
        stats.multivariate_normal(cov=covariance).logpdf([0.7, -0.2]),
        stats.norm.logpdf(1) + stats.norm.logcdf(-0.6 / std),
    ]
    assert_log_partition(distribution, np.array(expected), 1e-7)
    conditional = stats.truncnorm(-0.42 / std, INF, loc=0.42, scale=std)
    log_probs = distribution.log_prob(compiled_backend.tensor([0.7, 0.5])).tolist()
    assert log_probs == pytest.approx([conditional.logpdf(0.5), -INF, -INF])
    assert distribution.mean[0].tolist() == pytest.approx([0.7, conditional.mean()], abs=0.01)
    assert distribution.variance[0].tolist() == pytest.approx([0, conditional.var()], abs=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_shapes_and_expand(compiled_backend, dtype):
    loc = compiled_backend.tensor([[[-30, 0]], [[30, 0]]], dtype)
    identity = compiled_backend.tensor(np.eye(2), dtype)
    base = TruncatedMultivariateNormal(loc, identity, -50, A=identity.flip(0))
    expanded = base.expand((4, 2, 3))
    assert (base.batch_shape, expanded.batch_shape, expanded.event_shape) == (
        (2, 1),
        (4, 2, 3),
        (2,),
    )
    draws = expanded.sample((5,))
    assert (draws.shape, draws.dtype) == ((5, 4, 2, 3, 2), dtype)
    assert draws[..., 1].unique().numel() == 120
    assert (draws - loc).abs().max() < 6
    assert expanded.support.check(draws).all()
    torch.testing.assert_close(
        expanded.log_prob(draws), MultivariateNormal(loc, identity).log_prob(draws)
    )
    assert expanded.log_prob(loc[0, 0]).shape == expanded.log_partition.shape == (4, 2, 3)
    assert expanded.mean.shape == expanded.variance.shape == expanded.sample().shape == (4, 2, 3, 2)


def test_empty_batch():
    distribution = TruncatedMultivariateNormal(torch.zeros(0, 2), EYE, 0)
    assert distribution.log_partition.shape == (0,)
    assert distribution.mean.shape == distribution.sample().shape == (0, 2)


@pytest.mark.parametrize("bounds", [(0, None), (None, 1), (0, 1), (None, None)])
def test_box_support_has_a_bijection(bounds):
    distribution = TruncatedMultivariateNormal(ZERO, EYE, *bounds)
    values = biject_to(distribution.support)(3 * torch.randn(20, 2).double())
    assert distribution.log_prob(values).isfinite().all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"tolerance": 0}, ValueError, "tolerance must be"),
        ({"tolerance": 1e-13}, IntegrationError, "standard error of 1e-13.*Raise tolerance"),
        ({"A": [[1, 1], [-1, -1]], "lower": [[-1], [1]]}, IntegrationError, "empty.*batch entry 1"),
        ({"A": [[1, 1], [2, 2]], "upper": 0}, ValueError, "no joint density"),
        ({"covariance_matrix": torch.ones(2, 2)}, ValueError, "singular"),
    ],
)
def test_errors_name_their_cause(changes, error, message):
    parameters = {"loc": ZERO, "covariance_matrix": EYE + 1, "lower": 0} | changes
    with pytest.raises(error, match=message):
        TruncatedMultivariateNormal(**parameters).log_prob(ZERO)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), size=st.integers(1, 5), row_count=st.integers(1, 7))
def test_splitting_a_region_splits_its_probability(seed, size, row_count):
    rng = np.random.default_rng(seed)
    root, A = rng.standard_normal((size, size + 1)), rng.standard_normal((row_count, size))
    values = A @ root @ (2 * rng.standard_normal(size + 1))
    lower, upper = (
        np.tile(values + side * rng.choice([0.3, 2, INF], row_count), (3, 1)) for side in (-1, 1)
    )
    lower[1, 0] = upper[2, 0] = values[0]
    tensors = map(torch.tensor, (np.zeros(size), root @ root.T, lower, upper, A))
    log_partition = TruncatedMultivariateNormal(*tensors, tolerance=0.004).log_partition
    assert abs(log_partition[0] - log_partition[1:].logsumexp(0)) < LIMIT * 0.004
