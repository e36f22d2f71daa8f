import numpy as np
import pytest
import torch
from scipy import stats

from hbtorch.acquisition.criteria import (
    CRITERIA,
    compute_log_expected_improvement,
    differentiate_criterion,
    differentiate_mean,
    evaluate_criterion,
)
from tests.gp.helpers import create_evidence


@pytest.mark.parametrize("name", [None, *CRITERIA])
def test_closed_form_gradients_match_autograd(name):
    evidence, vector = create_evidence()
    gp, x = evidence.approximate(vector).gp, torch.rand(1, 4, 3).double()
    incumbent = x.new_ones(1, 1, 1)
    if name is None:
        actual, expected = differentiate_mean(gp, x), gp.compute_means(x.requires_grad_())
    else:
        actual = differentiate_criterion(gp, CRITERIA[name], incumbent, x)
        expected = evaluate_criterion(gp, CRITERIA[name], incumbent, x.requires_grad_())
    torch.testing.assert_close(actual, (expected, *torch.autograd.grad(expected.sum(), x)))


def test_log_expected_improvement():
    mean, std = np.array([-3.0, 0.0, 1.0, 40.0]), np.array([0.5, 1.0, 2.0, 1.0])
    expected = mean * stats.norm.cdf(mean / std) + std * stats.norm.pdf(mean / std)
    actual = compute_log_expected_improvement(torch.tensor(mean), torch.tensor(std))[0]
    np.testing.assert_allclose(actual, np.log(expected))
