import numpy as np
import torch

from hbtorch import HallucinationBeliever, Ranking, SkewGP
from tests.models.helpers import K, X, create_kernel, select_space
from tests.truth import random_duels, simulate_answers

EP_TOLERANCE = 0.02


def test_each_kind_of_answer_gets_its_probability_given_the_others(monkeypatch):
    answers = {"duels": [(0, 1), (1, 3)], "ties": [(4, 0)], "rankings": [Ranking([0, 1], [3])]}

    def count_accepted(kind=None, index=None):
        rest = {
            k: [a for i, a in enumerate(v) if (k, i) != (kind, index)] for k, v in answers.items()
        }
        return len(simulate_answers(K, 0.4, 0.3, **rest))

    counts = [
        count_accepted(kind, index) for kind, rows in answers.items() for index in range(len(rows))
    ]
    arguments = {"ties": answers["ties"], "rankings": answers["rankings"], "tie_threshold": 0.3}
    model = HallucinationBeliever(X, answers["duels"], create_kernel(), noise_std=0.4, **arguments)
    expected = count_accepted() / np.array(counts)
    for uses_point_space in (False, True):
        select_space(monkeypatch, uses_point_space)
        np.testing.assert_allclose(model.cross_validate(), expected, atol=EP_TOLERANCE)


def test_the_default_model_agrees_with_leaving_each_duel_out():
    points, duels = random_duels(10, noise=0.5)
    expected = [
        SkewGP(points, duels[torch.arange(10) != index], num_samples=8000).duel_probability(
            *points[duel]
        )
        for index, duel in enumerate(duels)
    ]
    torch.testing.assert_close(
        SkewGP(points, duels).cross_validate(), torch.stack(expected), atol=0.05, rtol=0
    )


def test_no_answers_give_no_probabilities():
    assert SkewGP(X, None, train_X=X, train_Y=X[:, :1]).cross_validate().shape == (0,)
