"""Independent references to test against, and comparisons in units of Monte Carlo error."""

import numpy as np
import torch

BATCHES = 40
LIMIT = 5.0  # A right sampler exceeds this t statistic in about 1 comparison of 80,000.


def _to_array(values):
    return values.detach().cpu().double().numpy() if torch.is_tensor(values) else np.asarray(values)


def mean_and_error(draws):
    """The mean over the first axis, and its standard error from the means of batches."""
    draws = _to_array(draws).astype(float)
    means = np.stack([batch.mean(0) for batch in np.array_split(draws, BATCHES)])
    return draws.mean(0), means.std(0, ddof=1) / np.sqrt(BATCHES)


def assert_mean(draws, expected, expected_error=0.0):
    mean, error = mean_and_error(draws)
    scores = (mean - _to_array(expected)) / (np.hypot(error, expected_error) + 1e-14)
    assert np.abs(scores).max() < LIMIT, f"{mean} is {scores} standard errors from {expected}"


def assert_same_distribution(draws, reference):
    """Means, covariances and the mass below each median agree."""
    draws, reference = _to_array(draws), _to_array(reference)
    center, median = reference.mean(0), np.median(reference, 0)
    for statistic in (
        lambda x: x,
        lambda x: (x - center)[:, :, None] * (x - center)[:, None],
        lambda x: x < median,
    ):
        assert_mean(statistic(draws), *mean_and_error(statistic(reference)))


def rejection_sample(mean, covariance, accept, proposals=400_000):
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal(
        _to_array(mean), _to_array(covariance), proposals, method="eigh"
    )
    accepted = draws[accept(draws)]
    assert len(accepted) > 2000
    return accepted


def matern(x1, x2, lengthscale):
    r = 5**0.5 * ((x1[..., :, None, :] - x2[..., None, :, :]) / lengthscale).norm(dim=-1)
    return (1 + r + r**2 / 3) * torch.exp(-r)


def simulate_answers(covariance, noise_std, threshold=0.0, duels=(), ties=(), rankings=()):
    """Utilities from the prior, accepted if a simulated judge then gives exactly these answers."""
    rng = np.random.default_rng(1)

    def accept(utilities):
        def observe(items):
            return utilities[:, items] + noise_std * rng.standard_normal(
                (len(utilities), len(items))
            )

        accepted = np.ones(len(utilities), dtype=bool)
        for order, rest in [*(([row[0]], row[1:]) for row in duels), *rankings]:
            observed, ranked = observe([*order, *rest]), len(order)
            accepted &= (-np.diff(observed[:, :ranked]) > threshold).all(1)
            accepted &= (observed[:, ranked - 1 : ranked] - observed[:, ranked:] > threshold).all(1)
        for pair in ties:
            accepted &= np.abs(np.diff(observe(list(pair))))[:, 0] <= threshold
        return accepted

    return rejection_sample(np.zeros(len(covariance)), covariance, accept, 1_000_000)


def sample_posterior(covariance, compute_likelihood, mean=0.0):
    """Utilities from the prior, accepted in proportion to their likelihood."""

    def accept(utilities):
        likelihood = compute_likelihood(utilities)
        return np.random.default_rng(1).uniform(0, likelihood.max(), len(utilities)) < likelihood

    return rejection_sample(np.zeros(len(covariance)) + _to_array(mean), covariance, accept)


def random_duels(count, dim=2, points=None, noise=0.1, seed=0):
    """Points of the unit cube, and (winner, loser) rows under a utility with one maximum."""
    generator = torch.Generator().manual_seed(seed)
    size = points or max(2 * count, 2)
    X = torch.rand(size, dim, generator=generator, dtype=torch.float64)
    first = torch.randint(size, (count,), generator=generator)
    pairs = torch.stack(
        [first, (first + torch.randint(1, size, (count,), generator=generator)) % size], 1
    )
    observed = -4 * (X - 0.3).norm(dim=1)[pairs] + noise * torch.randn(
        count, 2, generator=generator
    )
    return X, pairs.gather(1, observed.argsort(1, descending=True))
