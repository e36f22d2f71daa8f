"""The normaliser and the GP's evidence, against ``exact_polytope``'s integrals of polynomials."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from hbtorch import DuelMarginalLogLikelihood, SkewGP, TruncatedMultivariateNormal
from tests.truth import LIMIT

pytest.importorskip("gmpy2")

DIFFERENCES = [[3, -1, 2], [1, 2, 0], [-1, 1, 4], [2, 1, -1]]  # Winners' attributes less losers'.


def integrate_exactly(A, b, variance, degree):
    """The log mass of ``N(0, variance I)`` under ``A x <= b``, by the density's Taylor series."""
    import sympy

    from exact_polytope import Polytope

    variables = sympy.symbols(f"x:{len(A[0])}")
    energy = sum(variable**2 for variable in variables) / (2 * variance)
    series = sum((-energy) ** power / math.factorial(power) for power in range(degree + 1))
    integral = Polytope(A, b).integrate(series, variables)
    return math.log(integral) - len(variables) / 2 * math.log(2 * math.pi * variance)


def test_normalizer_of_duels_within_a_cube():
    A = np.vstack([-np.array(DIFFERENCES), np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    b = [0] * 4 + [1] * 6
    expected = integrate_exactly(
        A.tolist(), b, variance=2, degree=6
    )  # The remainder is below 1e-4.
    covariance = 2 * torch.eye(3).double()
    distribution = TruncatedMultivariateNormal(
        0 * covariance[0], covariance, upper=torch.tensor(b), A=torch.tensor(A)
    )
    assert distribution.log_partition.item() == pytest.approx(expected, abs=LIMIT * 1e-3)


def test_evidence_of_a_linear_gp():
    from gpytorch.kernels import LinearKernel

    # The duels cut out a cone, which has the same share of every ball. A polygon of 48 sides
    # stands for the ball, so that the share is a ratio of exact areas.
    differences = np.array(DIFFERENCES)[:, :2]
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    sides = [[Fraction(round(1e4 * f(angle)), 10**4) for f in (np.cos, np.sin)] for angle in angles]
    cone = integrate_exactly([*sides, *(-differences).tolist()], [1] * 48 + [0] * 4, 1, 0)
    expected = cone - integrate_exactly(sides, [1] * 48, 1, 0)

    A = torch.tensor(differences, dtype=torch.float64)
    distribution = TruncatedMultivariateNormal(0 * A[0], torch.eye(2).double(), 0, A=A)
    assert distribution.log_partition.item() == pytest.approx(expected, abs=LIMIT * 1e-3)

    datapoints, duels = torch.cat([A, 0 * A[:1]]), torch.tensor([[row, 4] for row in range(4)])
    model = SkewGP(datapoints, duels, covar_module=LinearKernel().double(), noise_std=1e-3)
    evidence = DuelMarginalLogLikelihood(model.likelihood, model)()
    assert evidence.item() == pytest.approx(expected, abs=0.1)  # EP is an approximation.
