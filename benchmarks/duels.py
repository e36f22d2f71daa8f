"""Duels to benchmark on, and the sampling problems that they pose."""

import json
from pathlib import Path

import torch
from gpytorch.kernels import MaternKernel, RBFKernel
from torch import Tensor

from hbtorch.problems import PROBLEMS

DUEL_SETS = Path(__file__).parent / "data" / "duel_sets.json"


def judged(
    count: int,
    seed: int,
    points: int | None = None,
    q: int = 2,
    noise: float = 0.1,
    problem: str = "hartmann6",
) -> tuple[Tensor, Tensor, Tensor]:
    """Random points, ``count x q`` rows of them sorted best first, and the utilities as seen.

    With ``points=None``, every row has points of its own.
    """
    generator, function = torch.Generator().manual_seed(seed), PROBLEMS[problem]()
    X = torch.rand(points or q * count, function.dim, dtype=torch.float64, generator=generator)
    if points is None:
        rows = torch.arange(q * count).view(count, q)
    else:
        rows = torch.multinomial(torch.ones(count, points), q, generator=generator)
    utilities = torch.from_numpy(function.utility(X))[rows]
    seen = utilities + noise * torch.randn(count, q, generator=generator)
    seen, order = seen.sort(1, descending=True)
    return X, rows.gather(1, order), seen


def margin_covariance(
    datapoints: object, comparisons: object, kernel: str, lengthscale: list[float], noise_std: float
) -> Tensor:
    """The covariance of the duels' margins, all of which the duels say are positive."""
    module = {"rbf": RBFKernel, "matern52": MaternKernel}[kernel](
        ard_num_dims=len(lengthscale)
    ).double()
    module.lengthscale = torch.tensor(lengthscale, dtype=torch.float64)
    matrix = module(torch.as_tensor(datapoints, dtype=torch.float64)).to_dense().detach()
    winners, losers = torch.as_tensor(comparisons).T
    rows = matrix[winners] - matrix[losers]
    return rows[:, winners] - rows[:, losers] + 2 * noise_std**2 * torch.eye(len(rows)).double()


def recorded_covariances() -> dict[str, Tensor]:
    sets = json.loads(DUEL_SETS.read_text(encoding="utf-8"))
    return {name: margin_covariance(**fields) for name, fields in sets.items()}


def fresh_covariance(count: int, seed: int = 0, problem: str = "hartmann6") -> Tensor:
    """Of ``count`` duels among half as many points."""
    X, comparisons, _ = judged(count, seed, points=count // 2, problem=problem)
    return margin_covariance(
        X, comparisons, "matern52", [0.2 * X.shape[1] ** 0.5] * X.shape[1], 0.1
    )
