"""The posteriors' accuracy on simulated answers: ``python -m benchmarks.accuracy [part ...]``."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from botorch import models
from botorch.models import PairwiseGP
from gpytorch.kernels import Kernel, LinearKernel, MaternKernel, ScaleKernel
from joblib import Memory
from torch import Tensor

from benchmarks.duels import judged
from benchmarks.models import Rows, create_fitted_model, run_parts
from exact_polytope import PreferencePosterior
from hbtorch import SkewGP

PRIOR_STD = 0.65  # Of the weights, whose exact prior is uniform on [-1, 1].


def create_pairwise_gp(X: Tensor, duels: Tensor, kernel: Kernel, noise_std: float) -> PairwiseGP:
    """The same model under Laplace's approximation. Its utilities are in units of ``noise_std``."""
    scaled = ScaleKernel(kernel).double()
    scaled.outputscale = noise_std**-2
    return PairwiseGP(X, duels, covar_module=scaled).eval()


@torch.no_grad()
def compute_ep_moments(model: SkewGP, X: Tensor) -> tuple[Tensor, Tensor]:
    """EP's mean and covariance at ``... x q x d``, for the model's answers and hyperparameters."""
    evidence, vector = model.prior.create_evidence(model.draws.data)
    gp = evidence.approximate(vector).gp
    projection = gp.project(X.unsqueeze(-3))
    covariance = gp.get_covariance(projection, projection)
    return gp.get_means(projection)[..., 0, :, 0], covariance.squeeze(-3)


def compute_moments(model: Any, X: Tensor) -> tuple[Tensor, Tensor]:
    posterior = model.posterior(X).distribution
    return posterior.mean.detach(), posterior.covariance_matrix.detach()


def compute_probit(mean: Tensor, covariance: Tensor, noise_std: float) -> Tensor:
    """The probability that the first of each Gaussian pair wins."""
    signs = torch.tensor([1.0, -1.0]).double()
    return torch.special.ndtr(mean @ signs / (signs @ covariance @ signs + 2 * noise_std**2).sqrt())


def measure_probabilities() -> Rows:
    """RMS error of duel probabilities among the observed points, against 200,000 other draws."""
    for count, noise in ((10, 0.01), (30, 0.1), (100, 0.03), (100, 0.3)):
        X, duels, _ = judged(count, 1, points=count, noise=noise, problem="hartmann3")
        kernel = MaternKernel().double()
        kernel.lengthscale = 0.35
        pairs = X[torch.cat([duels, judged(200, 2, points=count)[1]])]
        model, reference = (
            SkewGP(X, duels, kernel, noise_std=noise, num_samples=n) for n in (None, 200_000)
        )
        expected = reference.duel_probability(*pairs.unbind(1))
        predictions = {
            "SkewGP": model.duel_probability(*pairs.unbind(1)),
            "EP": compute_probit(*compute_ep_moments(model, pairs), noise),
            "PairwiseGP": predict_choices(create_pairwise_gp(X, duels, kernel, noise), pairs),
        }
        errors = {
            name: float((probabilities - expected).square().mean().sqrt())
            for name, probabilities in predictions.items()
        }
        yield {"duels": count, "noise": noise, **errors}


def _create_weight_samplers(X: Tensor, duels: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Each gives draws of the weights under a Gaussian prior and an almost noise-free judge."""
    identity, kernel = torch.eye(X.shape[1]).double(), LinearKernel().double()
    kernel.variance = PRIOR_STD**2

    def create_model(count: int) -> SkewGP:
        return SkewGP(X, duels, kernel, noise_std=1e-4, num_samples=count)

    def sample_exact(count: int) -> Tensor:
        return create_model(count).posterior(identity).rsample()[0, ..., 0]

    def sample_gaussian(mean: Tensor, covariance: Tensor, scale: float = 1) -> Tensor:
        normal = torch.distributions.MultivariateNormal(mean, covariance, validate_args=False)
        return scale * normal.sample((100_000,))

    return {
        **{f"SkewGP, {n:,} draws": partial(sample_exact, n) for n in (2048, 200_000)},
        "EP": lambda: sample_gaussian(*compute_ep_moments(create_model(1), identity)),
        "Laplace (PairwiseGP)": lambda: sample_gaussian(
            *compute_moments(create_pairwise_gp(X, duels, kernel, 1e-2), identity), 1e-2
        ),
    }


def measure_exact_errors() -> Rows:
    """The largest errors against the exact posterior of a linear utility, after 8 duels."""
    for dim in (2, 3, 4, 5):
        items = torch.randint(-9, 10, (36, dim)).double() / 10
        truth, pairs = torch.rand(dim).double() * 2 - 1, torch.arange(16).view(8, 2)
        duels = pairs.gather(1, (items @ truth)[pairs].argsort(1, descending=True))
        exact, tests = PreferencePosterior(dim), items[16:].view(10, 2, dim)
        for a, b in items[duels].tolist():
            exact = exact.update(a, b, "a")
        mean = np.array(exact.mean(), dtype=float).ravel()
        expected = np.array([float(exact.probability(a, b)[0]) for a, b in tests.tolist()])
        for name, sample in _create_weight_samplers(items, duels).items():
            sample()
            start = time.perf_counter()
            draws = sample().numpy()
            seconds = time.perf_counter() - start
            weights = (np.abs(draws) <= 1).all(1) * np.exp(
                (draws.clip(-1, 1) ** 2).sum(1) / (2 * PRIOR_STD**2)
            )
            weights /= weights.sum()
            wins = draws @ (tests[:, 0] - tests[:, 1]).numpy().T > 0
            errors = {"mean": weights @ draws - mean, "probability": weights @ wins - expected}
            errors = {f"{key} error": float(np.abs(error).max()) for key, error in errors.items()}
            yield {"attributes": dim, "method": name, "ms": 1000 * seconds, **errors}


def compute_log_loss(probabilities: Tensor) -> float:
    return float(-probabilities.clamp_min(1e-9).log().mean())


@torch.no_grad()
def predict_choices(model: Any, groups: Tensor) -> Tensor:
    """The probability that the first of each of ``n x q x d`` groups wins, by the model's link."""
    if isinstance(model, PairwiseGP):
        return compute_probit(*compute_moments(model, groups), 1)
    if not isinstance(model, SkewGP):
        utilities = model.posterior(groups).rsample(torch.Size([2048]))[..., 0]
        return utilities.softmax(-1)[..., 0].mean(0)
    if groups.shape[1] == 2:
        return model.duel_probability(*groups.unbind(1))
    utilities = model.posterior(groups).rsample()[0, ..., 0] / model.noise_std
    differences = utilities[..., :1] - utilities[..., 1:] + torch.randn_like(utilities[..., :1])
    return torch.special.ndtr(differences).prod(-1).mean(-1)


def summarize_losses(losses: dict[str, list[float]]) -> dict[str, Any]:
    """Each method's mean loss, and the paired differences from the first with standard errors."""
    (_, ours), *baselines = losses.items()
    row: dict[str, Any] = {name: f"{np.mean(values):.3f}" for name, values in losses.items()}
    for name, values in baselines:
        differences = np.subtract(ours, values)
        error = differences.std(ddof=1) / math.sqrt(len(differences))
        row[f"ours − {name}"] = f"{differences.mean():+.3f} ± {error:.3f}"
    return row


def measure_ties(split_count: int) -> Rows:
    """The closest fifth of duels are ties. The loss is on decisive duels, given no tie."""
    for count in (30, 100):
        losses: dict[str, list[float]] = {"with ties": [], "ties discarded": []}
        for split in range(split_count):
            X, duels, utilities = judged(count + 500, split, problem="hartmann3")
            margins = utilities[:, 0] - utilities[:, 1]
            is_tie = margins < margins.quantile(0.2)
            is_known = torch.arange(len(duels)) < count
            a, b = X[duels[~is_tie & ~is_known].T]
            for values, ties in zip(losses.values(), (duels[is_tie & is_known], None), strict=True):
                model = create_fitted_model(SkewGP, X, duels[~is_tie & is_known], ties=ties)
                win, loss = model.duel_probability(a, b), model.duel_probability(b, a)
                values.append(compute_log_loss(win / (win + loss)))
        yield {"duels": count, "splits": split_count, **summarize_losses(losses)}


def evaluate_best_of_four(model_class: type, count: int, seed: int) -> tuple[float, float]:
    """The log loss on 300 further choices, and the CPU seconds of the fit."""
    torch.manual_seed(seed)
    X, choices, _ = judged(count + 300, seed, 100, q=4, noise=0.3, problem="hartmann3")
    start = time.process_time()
    model = create_fitted_model(model_class, X, choices[:count])
    seconds = time.process_time() - start
    return compute_log_loss(predict_choices(model, X[choices[count:]])), seconds


def measure_best_of_four(split_count: int, evaluate_baseline: Callable) -> Rows:
    """Choices among 100 points. With 600, one of the baseline's fits takes minutes."""
    methods = {SkewGP: evaluate_best_of_four, models.VariationalTopChoiceGP: evaluate_baseline}
    evaluate_best_of_four(SkewGP, 5, 0)
    for count, seed_count in ((30, split_count), (150, max(split_count // 4, 2))):
        losses, seconds = {}, []
        for model_class, evaluate in methods.items():
            results = np.array([evaluate(model_class, count, seed) for seed in range(seed_count)])
            losses[model_class.__name__] = results[:, 0].tolist()
            seconds.append(float(np.median(results[:, 1])))
        yield {
            "answers": count,
            "splits": seed_count,
            "baseline's fit time / ours": seconds[1] / seconds[0],
            **summarize_losses(losses),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", choices=["probabilities", "exact", "ties", "best_of_four"]
    )
    parser.add_argument("--splits", type=int, default=16)
    parser.add_argument(
        "--cache", help="a directory that keeps the baseline's results between runs"
    )
    options = parser.parse_args()
    baseline = Memory(options.cache, verbose=0).cache(evaluate_best_of_four)
    parts = {
        "probabilities": measure_probabilities,
        "exact": measure_exact_errors,
        "ties": partial(measure_ties, options.splits),
        "best_of_four": partial(measure_best_of_four, options.splits, baseline),
    }
    run_parts("accuracy", parts, options.parts)
