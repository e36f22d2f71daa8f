"""With a linear kernel, the Gaussian models must agree with the exact polytope posterior."""

import numpy as np
import pytest
import torch
from gpytorch.kernels import LinearKernel

import exact_polytope
from hbtorch import HallucinationBeliever, SkewGP

PRIOR_STD = 0.65


def create_problem(backend, dim, epsilon, count=6, flip=0):
    """The exact posterior after ``count`` answers, the same answers for a GP, and test duels."""
    rng = np.random.default_rng(dim)
    truth, items = rng.uniform(-0.9, 0.9, dim), rng.integers(-9, 10, (2 * count + 12, dim)) / 10
    margins = (items[::2] - items[1::2])[:count] @ truth
    epsilon = epsilon and round(abs(margins).min() + epsilon, 2)  # So that at least one duel ties.
    posterior = exact_polytope.PreferencePosterior(dim, epsilon=epsilon, flip=flip)
    duels = []
    ties = []
    for index, margin in enumerate(margins):
        pair = (2 * index, 2 * index + 1)[:: 1 if margin > 0 else -1]
        is_tie = abs(margin) <= epsilon
        (ties if is_tie else duels).append(pair)
        posterior = posterior.update(*items[list(pair)], "tie" if is_tie else "a")
    kernel = LinearKernel().double()
    kernel.variance = PRIOR_STD**2
    answers = {"datapoints": backend.tensor(items), "comparisons": duels, "ties": ties}
    settings = {
        "covar_module": kernel,
        "noise_std": 1e-4,
        "tie_threshold": epsilon,
        "flip_probability": flip,
    }
    return posterior, answers | settings, items[2 * count :].reshape(-1, 2, dim).tolist()


def sample_weights(model):
    identity = torch.eye(model.dim).to(model.datapoints)
    return model.posterior(identity).rsample().view(-1, model.dim).cpu()


@pytest.mark.parametrize("epsilon", [0, 0.15])
@pytest.mark.parametrize("dim", [2, 3, 4, 5])
def test_skew_gp_matches_the_exact_posterior(backend, dim, epsilon):
    if backend.interpreted and (dim, epsilon) not in [(2, 0), (3, 0.15)]:
        pytest.skip("too slow for the interpreter")
    posterior, arguments, duels = create_problem(backend, dim, epsilon, backend.draws(6, 2))
    draws = sample_weights(SkewGP(**arguments, num_samples=backend.draws(150_000, 720)))
    report = exact_polytope.compare(
        posterior, draws, prior_std=PRIOR_STD, duels=duels, false_alarm=1e-3
    )
    assert report.passed, str(report)
    if not backend.interpreted:  # The interpreter's few draws would pass almost any bound.
        assert report.max_error("mean", "duel") < 0.01


@pytest.mark.parametrize(("dim", "epsilon"), [(2, 0), (3, 0.15), (4, 0)])
def test_flipped_answers_match_the_exact_posterior(compiled_backend, dim, epsilon):
    posterior, arguments, duels = create_problem(compiled_backend, dim, epsilon, flip=0.1)
    for flip in (0.1, 0.05):
        model = SkewGP(**arguments | {"flip_probability": flip}, num_samples=60_000)
        report = exact_polytope.compare(
            posterior, sample_weights(model), prior_std=PRIOR_STD, duels=duels, false_alarm=1e-3
        )
        assert report.passed == (flip == 0.1), str(report)


@pytest.mark.parametrize(("dim", "epsilon"), [(2, 0.15), (3, 0), (4, 0.15), (5, 0)])
def test_repeated_hallucinations_match_the_exact_posterior(compiled_backend, dim, epsilon):
    posterior, arguments, duels = create_problem(compiled_backend, dim, epsilon)
    model = HallucinationBeliever(**arguments)
    draws = torch.cat([sample_weights(model.hallucinate()) for _ in range(220 * dim)])
    report = exact_polytope.compare(
        posterior, draws, prior_std=PRIOR_STD, duels=duels, false_alarm=1e-3
    )
    assert report.passed, str(report)
