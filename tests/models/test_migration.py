"""State dicts of release 0.1.0, each saved with the posterior that the release gave."""

from pathlib import Path

import pytest
import torch
from botorch.models.transforms import Normalize
from gpytorch.kernels import RBFKernel, RFFKernel, ScaleKernel

from hbtorch import (
    Categorical,
    DuelOptimizer,
    Float,
    HallucinationBeliever,
    Integer,
    Ranking,
    SkewGP,
)
from tests.models.helpers import fit_model

DATA = Path(__file__).parent / "data"
SAVED = torch.load(DATA / "states_v1.pt")
X, DUELS = SAVED["datapoints"], SAVED["comparisons"]
RANKINGS = [Ranking([2, 0], [1, 3]), Ranking([3, 4, 5]), Ranking([6], [1, 7, 8])]
REPEATED_RANKINGS = [Ranking([0, 2, 1]), Ranking([1], [4, 5, 3]), Ranking([3, 1], [4, 0])]
PARAMETERS = {"a": Float(1, 9, log=True), "b": Categorical(["x", "y", "z"]), "c": Integer(0, 5)}


def create_study_model(items, **space):
    optimizer = DuelOptimizer(**space, seed=0)
    optimizer.tell(items[0], items[1])
    optimizer.tell(items[2], items[0])
    optimizer.tell_tie(items[3], items[4])
    return optimizer.model


MODELS = {
    "skew_gp": lambda: SkewGP(X, DUELS, num_samples=8),
    "default_draw_count": lambda: SkewGP(X, DUELS[:1]),
    "best_of_three": lambda: HallucinationBeliever(
        X, [(0, 1, 2), (3, 0, 4)], ties=[(5, 1), (2, 6)]
    ),
    "rankings": lambda: SkewGP(X, DUELS[:3], ties=[(4, 2)], rankings=RANKINGS, num_samples=8),
    "repeated_rows": lambda: HallucinationBeliever(
        X[[0, 1, 0, 2, 1, 1]], None, ties=[(2, 1)], rankings=REPEATED_RANKINGS
    ),
    "user_kernel": lambda: HallucinationBeliever(
        X, DUELS, ScaleKernel(RBFKernel(ard_num_dims=2)), noise_std=0.3
    ),
    "random_features": lambda: HallucinationBeliever(X, DUELS, RFFKernel(8, num_dims=2)),
    "wide_inputs": lambda: HallucinationBeliever(2.5 * X, DUELS),
    "float32": lambda: HallucinationBeliever(X.float(), DUELS),
    "no_answers": lambda: HallucinationBeliever(X, None),
    "study_box": lambda: create_study_model(
        (X * torch.tensor([1, 2])).tolist(), bounds=[[0.0, 0.0], [1.0, 2.0]]
    ),
    "study_named": lambda: create_study_model(
        [{"a": 1.0 + i, "b": "xyz"[i % 3], "c": i} for i in range(6)], bounds=PARAMETERS
    ),
    "study_pool": lambda: create_study_model(range(9), choices=X),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_state_dict_gives_its_old_posterior(name):
    model, saved = MODELS[name](), SAVED[name]
    model.load_state_dict(saved["state"])
    points = saved["points"]
    posterior = model.posterior(points)
    torch.testing.assert_close(posterior.mean[:8], saved["mean"])
    torch.testing.assert_close(posterior.variance[:8], saved["variance"])
    torch.testing.assert_close(model.duel_probability(points[:2], points[2:]), saved["probability"])


def test_a_state_dict_with_a_transform_and_a_hallucinated_winner_loads():
    saved = torch.load(DATA / "state_v1.pt")
    model = HallucinationBeliever(
        **saved["data"], input_transform=Normalize(2), hallucinate_winner=True
    )
    model.load_state_dict(saved["state"])
    torch.testing.assert_close(model.posterior(model.datapoints).mean, saved["mean"])


def test_a_fit_turns_the_new_terms_on():
    loaded, fresh = MODELS["skew_gp"](), fit_model(MODELS["skew_gp"]())
    loaded.load_state_dict(SAVED["skew_gp"]["state"])
    assert loaded.flip_probability < 1e-15
    for pair in zip(fit_model(loaded).parameters(), fresh.parameters(), strict=True):
        torch.testing.assert_close(*pair, atol=0.3, rtol=0)
