"""The models and tensors from which the acquisition cases are built."""

import functools

import torch
from botorch.acquisition.multi_objective.utils import compute_sample_box_decomposition
from botorch.models import ModelListGP
from botorch.utils.multi_objective.box_decompositions import (
    FastNondominatedPartitioning,
)
from botorch.utils.transforms import is_ensemble

DIM = 2
F64 = {"dtype": torch.float64}
BOUNDS = torch.tensor([[0.0] * DIM, [1.0] * DIM], **F64)


def create_duels(center: float, n: int = 8, m: int = 10, d: int = DIM):
    """Fixed points, and noiseless duels under a quadratic utility, maximal at ``center``."""
    generator = torch.Generator().manual_seed(0)
    X = torch.rand(n, d, generator=generator, **F64)
    utility = -(X - center).square().sum(-1)
    first = torch.arange(m) % n
    second = (first + torch.randint(1, n, (m,), generator=generator)) % n
    pairs = torch.stack([first, second], -1)
    return X, torch.where((utility[first] > utility[second])[:, None], pairs, pairs.flip(-1))


class Inputs:
    """Fresh models for one case, so that no case inherits another's caches."""

    def __init__(self, create_model):
        self.create_model = create_model
        self.X = create_duels(0.3)[0]
        self.grid = torch.rand(24, DIM, **F64)

    @functools.cached_property
    def model(self):
        return self.create_model(*create_duels(0.3))

    @functools.cached_property
    def other_model(self):
        return self.create_model(*create_duels(0.7))

    @functools.cached_property
    def model_list(self):
        return ModelListGP(self.model, self.other_model)

    def compute_means(self, model):
        with torch.no_grad():
            mean = model.posterior(self.X).mean
        return mean.reshape(-1, *mean.shape[-2:]).mean(0)  # averages an ensemble dimension

    @property
    def best_f(self):
        return self.compute_means(self.model).max()

    @property
    def ref_point(self):
        return self.compute_means(self.model_list).min(0).values - 1.0

    def create_partitioning(self, cls=FastNondominatedPartitioning):
        return cls(ref_point=self.ref_point, Y=self.compute_means(self.model_list))

    def sample_optima(self, model, keep_ensemble: bool = False):
        """Three maximisers and their values, from joint draws on a grid (no pathwise support)."""
        with torch.no_grad():
            draws = model.posterior(self.grid).rsample(torch.Size([3]))
        if is_ensemble(model) and not keep_ensemble:
            draws = draws[:, 0]
        index = draws.sum(-1).argmax(-1)
        values = draws.take_along_dim(index[..., None, None], dim=-2).squeeze(-2)
        return self.grid[index], values

    def sample_pareto_sets(self):
        """Three one-point Pareto sets, their fronts and their box decompositions."""
        sets, fronts = (t.unsqueeze(-2) for t in self.sample_optima(self.model_list))
        return sets, fronts, compute_sample_box_decomposition(fronts)
