from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hbtorch.gp.answers import Answer
from hbtorch.gp.covariance import build_covariance
from tests.gp.helpers import POINTS, create_dense_operators, create_evidence
from tests.models.helpers import select_space

assert_close = partial(torch.testing.assert_close, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("uses_point_space", [False, True])
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 30), st.sampled_from([0.003, 0.3]))
def test_both_spaces_match_dense_algebra(uses_point_space, seed, count, noise_std):
    rng = np.random.default_rng(seed)
    answers = [
        Answer(tuple(rng.integers(6, size=k)), rng.integers(1, k))
        for k in rng.integers(2, 5, count)
    ]
    evidence, vector = create_evidence(answers)
    margin_prior, (A, B) = evidence.build_margin_prior(vector), create_dense_operators(answers)
    prior, extra = margin_prior.prior, torch.tensor(rng.choice([0, 0.1, 1e4], len(A)))
    kernel = prior.compute_covariance(*[prior.embed(POINTS[None])] * 2)[0]
    matrix = A @ kernel @ A.T + noise_std**2 * B @ B.T + extra.diag()
    inverse = matrix.inverse()
    values = torch.linalg.cholesky(matrix) @ torch.tensor(rng.standard_normal((len(A), 1)))

    with pytest.MonkeyPatch.context() as monkeypatch:
        select_space(monkeypatch, uses_point_space)
        row_std = extra.new_full((1, len(A)), noise_std * 2**0.5)
        covariance = build_covariance(prior, margin_prior.embedded, evidence.observations, row_std)
    factorization = covariance.factorize(extra[None])
    assert_close(covariance.variance[0], matrix.diagonal() - extra)
    assert_close(factorization.log_determinant[0], matrix.logdet())
    # In point space, that diagonal is a difference of terms with the squared noise precision.
    rounding = 1e-14 / noise_std**4
    assert torch.allclose(factorization.inverse_diagonal[0], inverse.diagonal(), atol=rounding)
    solution = inverse @ values  # A solve's rounding error scales with the largest element.
    assert_close(factorization.solve(values[None])[0], solution, atol=1e-6 * solution.abs().max())
    cross = covariance.operator.apply(
        prior.compute_covariance(margin_prior.embedded, prior.embed(POINTS[None]))
    )[0]
    weights = covariance.compute_weights(factorization, values[None])[0]
    explained = factorization.whitening[0] @ cross
    assert_close(cross.T @ weights, kernel @ A.T @ inverse @ values)
    assert_close(explained.T @ explained, kernel @ A.T @ inverse @ A @ kernel)
