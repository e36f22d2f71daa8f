import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from hbtorch.distributions.likelihoods import FlipLikelihood, GaussianLikelihood, IntervalLikelihood


def convert(value):
    return torch.tensor([[value]], dtype=torch.float64)


def compute_moments(likelihood, mean=0.0, std=1.0):
    return [part.item() for part in likelihood.compute_moments(convert(mean), convert(std))]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.floats(-12, 12), st.floats(0.05, 30) | st.just(math.inf) | st.none())
def test_truncated_moments_match_scipy(lower, width):
    likelihood = IntervalLikelihood(convert(lower), width and convert(lower + width))
    log_mass, mean, variance = compute_moments(likelihood)
    truth = stats.truncnorm(lower, lower + (width or math.inf))
    assert log_mass == pytest.approx(stats.norm.logpdf(mean) - truth.logpdf(mean), abs=1e-6)
    assert (mean, variance) == pytest.approx(truth.stats(), rel=1e-4, abs=1e-8)


@pytest.mark.parametrize("lower", [100.0, 1e3, 1e6])
@pytest.mark.parametrize("upper", [None, math.inf])
def test_a_far_tail_is_exponential(lower, upper):
    _, mean, variance = compute_moments(
        IntervalLikelihood(convert(lower), upper and convert(upper))
    )
    assert ((mean - lower) * lower, variance * lower**2) == pytest.approx((1, 1), rel=2e-3)


INTERVAL = IntervalLikelihood(convert(-0.2), convert(0.9))
LIKELIHOODS = {
    "flip": (
        FlipLikelihood(INTERVAL, convert(0.8), convert(0.1)),
        lambda x: 0.8 if -0.2 < x < 0.9 else 0.1,
    ),
    "no_flip": (FlipLikelihood(INTERVAL, convert(1.0), convert(0.0)), lambda x: -0.2 < x < 0.9),
    "gaussian": (
        GaussianLikelihood(convert(1.5), convert(0.25), convert(3.0)),
        lambda x: stats.norm.pdf(1.5, 3 * x, 1.5),
    ),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.parametrize(("mean", "std"), [(0.3, 2.0), (-1.5, 0.5)])
def test_moments_match_quadrature(name, mean, std):
    likelihood, compute_likelihood = LIKELIHOODS[name]

    def compute_terms(z):
        return compute_likelihood(mean + std * z) * math.exp(-z * z / 2) * z ** np.arange(3)

    terms = integrate.quad_vec(
        compute_terms, -9, 9, points=[(x - mean) / std for x in (-0.2, 0.9)]
    )[0]
    mass, (first, second) = terms[0] / math.sqrt(2 * math.pi), terms[1:] / terms[0]
    assert compute_moments(likelihood, mean, std) == pytest.approx(
        [math.log(mass), first, second - first**2]
    )
