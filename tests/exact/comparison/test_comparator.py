"""`compare` must pass correct samplers at its stated rate, and fail the usual wrong ones."""

import pickle

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_ndtr
from scipy.stats import binom, norm

from exact_polytope import PreferencePosterior, compare

# Each row is winner minus loser.
DIFFERENCES = np.array([[0.9, -0.4, 0.1], [-0.2, 0.7, 0.3], [0.5, 0.2, -0.8], [-0.3, 0.6, -0.1]])
PRIOR_STD = 0.65


def build_posterior(**settings):
    posterior = PreferencePosterior(3, **settings)
    for difference in DIFFERENCES:
        posterior = posterior.update(difference, [0, 0, 0], "a")
    return posterior


POSTERIOR = build_posterior()


def sample_by_rejection(rng, count, differences=DIFFERENCES, gaussian=False):
    shape = 20 * count, 3
    proposals = rng.normal(0, PRIOR_STD, shape) if gaussian else rng.uniform(-1, 1, shape)
    accepted = proposals[(proposals @ differences.T > 0).all(axis=1)]
    assert len(accepted) >= count
    return accepted[:count]


def sample_by_metropolis(rng, chains, length, step=0.3):
    """Random-walk chains from the posterior, as chains x length x 3."""
    state, path = sample_by_rejection(rng, max(chains, 500))[:chains], []
    for _ in range(length):
        proposal = state + step * rng.normal(size=state.shape)
        allowed = (proposal @ DIFFERENCES.T > 0).all(axis=1) & (np.abs(proposal) < 1).all(axis=1)
        state = np.where(allowed[:, None], proposal, state)
        path.append(state)
    return np.stack(path, axis=1)


def generate_independent_runs(rng, runs):
    return [(sample_by_rejection(rng, 500), {}) for _ in range(runs)]


def generate_correlated_runs(rng, runs):
    return [(draws, {}) for draws in sample_by_metropolis(rng, 4 * runs, 2000).reshape(runs, -1, 3)]


def generate_reweighted_runs(rng, runs):
    return [
        (sample_by_rejection(rng, 1500, gaussian=True), {"prior_std": PRIOR_STD})
        for _ in range(runs)
    ]


@pytest.mark.parametrize(
    "sampler", [generate_independent_runs, generate_correlated_runs, generate_reweighted_runs]
)
@pytest.mark.parametrize(("rate", "runs"), [(0.01, 150), (0.2, 50)])
def test_false_alarms_stay_within_the_stated_rate(sampler, rate, runs):
    reports = [
        compare(POSTERIOR, draws, false_alarm=rate, **options)
        for draws, options in sampler(np.random.default_rng(0), runs)
    ]
    assert sum(not report.passed for report in reports) <= binom.ppf(0.999, runs, rate)
    # Nor are the standard errors inflated: z should be nearly standard normal.
    scores = [check.z for report in reports for check in report.checks if check.kind != "support"]
    assert 0.7 < np.std(scores) < 1.05


def test_rare_answers_in_correlated_draws_raise_no_false_alarms():
    rare = [([0.9, -0.405, 0.1], [0, 0, 0])]
    assert 0.001 < POSTERIOR.probability(*rare[0])[1] < 0.02
    rng = np.random.default_rng(7)
    runs = [sample_by_rejection(rng, 400).repeat(20, axis=0) for _ in range(60)]
    alarms = sum(not compare(POSTERIOR, draws, duels=rare).passed for draws in runs)
    assert alarms <= binom.ppf(0.999, len(runs), 0.01)


def test_laplace_approximation_fails():
    noise = 0.1

    def compute_loss(w):
        return w @ w / (2 * PRIOR_STD**2) - log_ndtr(DIFFERENCES @ w / noise).sum()

    mode = minimize(compute_loss, np.zeros(3)).x
    z = DIFFERENCES @ mode / noise
    ratio = np.exp(norm.logpdf(z) - log_ndtr(z))
    precision = (
        np.eye(3) / PRIOR_STD**2 + DIFFERENCES.T * (ratio * (z + ratio) / noise**2) @ DIFFERENCES
    )
    draws = np.random.default_rng(0).multivariate_normal(mode, np.linalg.inv(precision), 4000)
    report = compare(POSTERIOR, draws, prior_std=PRIOR_STD)
    assert report.effective_draws > 500
    assert {"mean", "support"} <= {check.kind for check in report.failures}
    assert not report.passed


def test_gaussian_with_the_exact_moments_fails():
    mean, covariance = (
        np.array(m, dtype=float) for m in (POSTERIOR.mean(), POSTERIOR.covariance())
    )
    report = compare(
        POSTERIOR, np.random.default_rng(0).multivariate_normal(mean, covariance, 2000)
    )
    assert {check.kind for check in report.failures} - {"duel"} == {"support"}


@pytest.mark.parametrize(
    "failure_mode", ["frozen", "frozen at the mean", "small steps", "one of four"]
)
def test_stuck_chain_fails(failure_mode):
    rng = np.random.default_rng(1)
    chains = sample_by_metropolis(rng, 4, 3000, step=1e-3 if failure_mode == "small steps" else 0.3)
    if failure_mode == "frozen":
        chains[:] = chains[0, 0]
    elif failure_mode == "frozen at the mean":
        chains[:] = np.array(POSTERIOR.mean(), dtype=float)
    elif failure_mode == "one of four":
        chains[2] = chains[2, 0]
    report = compare(POSTERIOR, chains.reshape(-1, 3))
    assert not report.passed
    assert "stuck" in str(report)


@pytest.mark.parametrize("dropped", range(len(DIFFERENCES)))
def test_dropped_constraint_fails(dropped):
    draws = sample_by_rejection(
        np.random.default_rng(dropped), 4000, np.delete(DIFFERENCES, dropped, axis=0)
    )
    report = compare(POSTERIOR, draws)
    assert "support" in {check.kind for check in report.failures}
    assert not report


def test_gaussian_prior_draws_pass_only_when_reweighted():
    draws = sample_by_rejection(np.random.default_rng(2), 20_000, gaussian=True)
    in_box = draws[(np.abs(draws) < 1).all(axis=1)]
    assert not compare(POSTERIOR, draws).passed
    assert not compare(POSTERIOR, in_box).passed
    assert not compare(POSTERIOR, draws, prior_std=2 * PRIOR_STD).passed
    report = compare(POSTERIOR, draws, prior_std=PRIOR_STD)
    assert report.passed
    manual_report = compare(
        POSTERIOR, in_box, weights=1 / norm.pdf(in_box, 0, PRIOR_STD).prod(axis=1)
    )
    assert [c.estimate for c in manual_report.checks] == pytest.approx(
        [c.estimate for c in report.checks]
    )


@pytest.mark.parametrize(("epsilon", "flip"), [(0.1, 0), (0, 0.1), (0.1, 0.2)])
def test_ties_and_noise_by_importance_sampling(epsilon, flip):
    posterior = build_posterior(bound=[1, 2, 0.5], epsilon=epsilon, flip=flip)
    draws = np.random.default_rng(3).uniform(-1, 1, (40_000, 3)) * [1, 2, 0.5]
    is_correct = draws @ DIFFERENCES.T > epsilon
    if epsilon:
        posterior = posterior.update([0.2, 0, 0], [0, 0.1, 0], "tie")
        is_correct = np.column_stack([is_correct, np.abs(draws @ [0.2, -0.1, 0]) <= epsilon])
    weights = np.where(is_correct, 1 - flip, flip).prod(axis=1)
    extra_duels = [([1, 0, 0], [1, 0, 0]), ([0, 0, 1], [0, 0, 0])]
    assert compare(posterior, draws, weights=weights).passed
    assert compare(posterior, draws, weights=weights, duels=extra_duels).passed
    assert not compare(posterior, draws, weights=weights + 0.02).passed


def test_correlation_lowers_the_effective_draws():
    draws = sample_by_rejection(np.random.default_rng(4), 2000)
    independent, repeated = compare(POSTERIOR, draws), compare(POSTERIOR, draws.repeat(10, axis=0))
    assert repeated.passed
    assert repeated.effective_draws == pytest.approx(independent.effective_draws, rel=0.25)


def test_report():
    draws = sample_by_rejection(np.random.default_rng(5), 2000).astype(np.float32)
    items = [[0, 0, 1], [1, 1, 0], [1, 0, 0]]
    report = compare(POSTERIOR, draws, items=items, duels=[(items[0], items[2])])
    assert (report.best_item, report.sampled_best_item, report.num_draws) == (1, 1, 2000)
    (duel,) = [check for check in report.checks if check.kind == "duel"]
    assert duel.exact == float(POSTERIOR.probability(items[0], items[2])[0])
    assert duel.estimate == pytest.approx(np.mean(draws[:, 2] > draws[:, 0]))
    error = np.abs(draws.mean(axis=0, dtype=float) - np.array(POSTERIOR.mean(), dtype=float)).max()
    assert report.max_error("mean") == pytest.approx(error)
    assert str(report).startswith("PASSED")
    assert report._repr_html_().count("<tr") == len(report.checks) + 1
    assert pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(ValueError, match="kinds"):
        report.max_error("means")


def test_one_attribute_and_no_duels():
    draws = np.random.default_rng(6).uniform(-1e-9, 1e-9, (1000, 1))
    assert compare(PreferencePosterior(1, bound=1e-9), draws).passed
    assert not compare(PreferencePosterior(1, bound=2e-9), draws).passed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": np.zeros((10, 2))}, "n x 3"),
        ({"draws": np.zeros((2, 10, 3))}, "n x 3"),
        ({"draws": np.full((10, 3), np.nan)}, r"draws\[0\] has NaN"),
        ({"weights": np.ones(9)}, "weights must have shape"),
        ({"weights": -np.ones(10)}, "negative"),
        ({"prior_std": [1, 1]}, "prior_std"),
        ({"prior_std": 1, "draws": np.full((10, 3), 5)}, "bound"),
        ({"duels": [[[1, 0, 0]]]}, "pair"),
        ({"false_alarm": 0}, "false_alarm"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(POSTERIOR, **{"draws": np.zeros((10, 3))} | arguments)
