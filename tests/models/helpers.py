"""What the models' tests share."""

import torch
from botorch import fit_gpytorch_mll
from botorch.utils.containers import SliceContainer
from botorch.utils.datasets import RankingDataset
from gpytorch.kernels import MaternKernel

from hbtorch import DuelMarginalLogLikelihood
from tests.truth import matern

SQUARE = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
X = torch.tensor([[0.1, 0.2], [0.3, 0.5], [0.8, 0.4], [0.6, 0.9], [0.4, 0.3]], dtype=torch.float64)
K = matern(X, X, 0.5)


def create_kernel():
    """The kernel whose matrix on ``X`` is ``K``."""
    kernel = MaternKernel().double()
    kernel.lengthscale = 0.5
    return kernel


def fit_model(model, **options):
    fit_gpytorch_mll(DuelMarginalLogLikelihood(model.likelihood, model), **options)
    return model


def select_space(monkeypatch, uses_point_space):
    """Force the linear algebra that large data sets get: point space, with no stored matrix."""
    monkeypatch.setattr("hbtorch.gp.covariance.uses_point_space", lambda *_: uses_point_space)
    monkeypatch.setattr("hbtorch.gp.hallucination.MAX_STORED_MARGINS", 0)


def sample_utilities(model, points=X, **options):
    """One draw of the utilities under each of a ``SkewGP``'s hallucinations."""
    return model.posterior(points.to(model.datapoints), **options).rsample()[0, ..., 0]


def create_ranking_dataset(points, indices, ranks, name="preference"):
    shape = torch.Size([len(indices[0]) * points.shape[1]])
    container = SliceContainer(values=points, indices=torch.tensor(indices), event_shape=shape)
    return RankingDataset(container, torch.tensor(ranks), ["a", "b", "c"], [name])
