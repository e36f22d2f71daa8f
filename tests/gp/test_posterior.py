import torch

from hbtorch.gp.answers import Answer
from hbtorch.gp.judges import NOISE
from hbtorch.gp.paths import PosteriorFeatures
from tests.gp.helpers import MIXED_ANSWERS, POINTS, create_evidence, create_observations
from tests.truth import assert_mean


def compute_moments(gp):
    projection = gp.project(POINTS[None])
    return gp.get_means(projection)[0, :, 0], gp.get_covariance(projection, projection)[0]


def approximate(answers=MIXED_ANSWERS):
    evidence, vector = create_evidence(answers)
    return evidence.approximate(vector)


def test_a_pending_duel_lowers_the_covariance_and_keeps_the_means():
    gp = approximate().gp
    means, covariance = compute_moments(gp)
    column = covariance[2] - covariance[5]
    expected = covariance - column.outer(column) / (column[2] - column[5] + 2 * 0.3**2)
    pending = gp.condition_on_pending(POINTS[[2, 5]].view(1, 1, 2, 3), means.new_full((1, 1), 0.3))
    torch.testing.assert_close(compute_moments(pending), (means, expected))


def test_extending_by_a_duel_matches_its_closed_form():
    approximation = approximate(MIXED_ANSWERS[:2])
    means, covariance = compute_moments(approximation.gp)
    column = covariance[1] - covariance[2]
    noise_std = approximation.margin_prior.values[NOISE.name].exp()
    std = (column[1] - column[2] + 2 * noise_std.item() ** 2).sqrt()
    score = (means[1] - means[2]) / std
    ratio = torch.distributions.Normal(0, 1).log_prob(score).exp() / torch.special.ndtr(score)
    expected = (
        means + column * ratio / std,
        covariance - column.outer(column) * ratio * (ratio + score) / std**2,
    )
    actual = compute_moments(approximation.extend(create_observations([Answer((1, 2), 1)])))
    torch.testing.assert_close(actual, expected, atol=0.03, rtol=0)


def test_paths_have_the_posterior_moments():
    gp, generator, draws = approximate().gp, torch.Generator().manual_seed(0), []
    for _ in range(40):
        paths = PosteriorFeatures.create(gp, gp.prior.draw_features(128, generator)).draw_paths(
            100, generator
        )
        draws.append(paths.evaluate(POINTS[None])[0].T)
    torch.testing.assert_close(paths.evaluate_each(POINTS.expand(1, 100, -1, -1))[0], draws[-1])
    means, covariance = compute_moments(gp)
    assert_mean(torch.cat(draws), means)
    assert_mean((torch.cat(draws) - means).square(), covariance.diagonal())
