"""Copies, saved state, and bad input."""

import copy
import io
import math
import pickle

import pytest
import torch
from botorch.cross_validation import loo_cv
from botorch.exceptions import UnsupportedError
from botorch.models.transforms import Normalize
from gpytorch.kernels import RFFKernel
from gpytorch.means import LinearMean

from hbtorch import HallucinationBeliever, Ranking, SkewGP
from tests.models.helpers import fit_model
from tests.truth import random_duels

X, DUELS = random_duels(12)
MODELS = [
    lambda *duels: HallucinationBeliever(
        *duels, input_transform=Normalize(2), hallucinate_winner=True
    ),
    lambda *duels: SkewGP(*duels, num_samples=6),
    lambda *duels: HallucinationBeliever(*duels, RFFKernel(16), noise_std=0.3),
]


def compute_moments(model):
    posterior = model.posterior(X[:4].to(model.datapoints))
    return torch.cat([posterior.mean, posterior.variance]).double().cpu()


def copy_by_state_dict(parent, create_model):
    file = io.BytesIO()
    torch.save(parent.state_dict(), file)
    clone = torch.nn.ModuleList([create_model(X, DUELS)])
    compute_moments(clone[0])
    clone.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return clone


def create_full_model(X, duels):
    return SkewGP(
        50 * X,
        duels,
        ties=[(0, 1)],
        judges=list("abc") * 4,
        strengths=[1, 2] * 6,
        winner_shown_first=[True, None, False] * 4,
        train_X=50 * X[:3],
        train_Y=X[:3, :1],
        num_samples=6,
    )


@pytest.mark.parametrize("create_model", [*MODELS, create_full_model])
@pytest.mark.parametrize(
    "convert",
    [
        copy_by_state_dict,
        lambda parent, _: pickle.loads(pickle.dumps(parent)),
        lambda parent, _: copy.deepcopy(parent),
        lambda parent, _: parent.float(),
        lambda parent, _: parent.float().double(),
        lambda parent, _: parent.to("cuda" if torch.cuda.is_available() else "cpu"),
    ],
    ids=["state_dict", "pickle", "deepcopy", "float", "float_and_back", "device"],
)
def test_the_posterior_survives(create_model, convert):
    model = fit_model(create_model(X, DUELS))
    before = compute_moments(model)
    torch.testing.assert_close(
        compute_moments(convert(torch.nn.ModuleList([model]), create_model)[0]),
        before,
        atol=1e-5,
        rtol=0,
    )


@pytest.mark.parametrize("create_model", MODELS)
@pytest.mark.parametrize("duels", [DUELS[:5], DUELS.flip(1)], ids=["fewer", "as_many"])
def test_state_of_other_duels_brings_only_hyperparameters(create_model, duels):
    source, model = fit_model(create_model(X, DUELS)), create_model(X, duels)
    before = compute_moments(model)
    model.load_state_dict(source.state_dict())
    assert model.noise_std == source.noise_std
    assert torch.equal(model.comparisons, duels)
    assert not torch.allclose(compute_moments(model), before)
    margins = model.posterior(X).mean[..., 0][..., duels].diff()
    assert margins.mean() < 0


def test_a_changed_hyperparameter_redraws_and_leaves_copies_unchanged():
    model = HallucinationBeliever(X, DUELS, seed=0)
    before, clone = compute_moments(model), copy.deepcopy(model)
    fresh = HallucinationBeliever(X, DUELS, seed=0)
    for changed in (model, fresh):
        changed.prior_covar_module.lengthscale = 0.05
    assert torch.equal(compute_moments(model), compute_moments(fresh))
    assert torch.equal(compute_moments(clone), before)
    assert not torch.allclose(compute_moments(model), before)


def test_derived_models_leave_the_original_unchanged():
    model = fit_model(HallucinationBeliever(X, DUELS))
    before = compute_moments(model)
    assert not torch.allclose(compute_moments(model.hallucinate()), before)
    assert torch.equal(compute_moments(model.hallucinate(1)), compute_moments(model.hallucinate(1)))
    longer = model.condition_on_duels(X[:2], X[2:4])
    assert (len(longer.comparisons), longer.noise_std) == (14, model.noise_std)
    assert torch.equal(longer.datapoints[longer.comparisons[-1]], X[[1, 3]])
    fit_model(longer)
    assert torch.equal(compute_moments(model), before)


def test_duels_join_wider_comparisons():
    model = HallucinationBeliever(X, [(0, 1, 2)], ties=[(3, 4)]).condition_on_duels(X[5], X[6])
    assert model.draws.get_current().margins.shape == (1, 1, 4)


def test_first_use_in_inference_mode_keeps_gradients():
    model = HallucinationBeliever(X, DUELS)
    with torch.inference_mode():
        compute_moments(model)
    x = X[:1].clone().requires_grad_()
    assert torch.autograd.grad(model.posterior(x).mean.sum(), x)[0].abs().sum() > 0


@pytest.mark.parametrize("model_class", [HallucinationBeliever, SkewGP])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"datapoints": X.index_fill(0, torch.tensor(3), math.nan)}, "datapoints row 3"),
        ({"datapoints": X[0]}, "datapoints must be n x d"),
        ({"datapoints": None}, "datapoints must be n x d"),
        ({"comparisons": [(0, 1), (2, 99)]}, "comparisons row 1.*out of range"),
        ({"comparisons": [(0, -1)]}, "comparisons row 0.*negative"),
        ({"comparisons": [(0, 1), (2, 2)]}, "comparisons row 1.*itself"),
        ({"comparisons": [(0, 1.5)]}, "comparisons row 0.*fraction"),
        ({"comparisons": [(0, math.nan)]}, "comparisons row 0.*NaN"),
        ({"comparisons": DUELS[None]}, "comparisons must be m x k"),
        ({"comparisons": [0, 1]}, "comparisons must be m x k"),
        ({"comparisons": DUELS.repeat(3000, 1)}, "limit is 30,000"),
        ({"ties": [(0, 1), (4, 4)]}, "ties row 1"),
        ({"ties": [(0, 1, 2)]}, "ties must be t x 2"),
        ({"ties": [(0, 1)], "tie_threshold": 0}, "tie_threshold must be positive"),
        ({"rankings": [Ranking([0, 1]), Ranking([0], [1, 0])]}, "rankings row 1.*itself"),
        ({"rankings": [Ranking([], [0, 1])]}, "rankings row 0"),
        ({"rankings": [(0, 1)]}, "must be a hbtorch.Ranking"),
        ({"noise_std": 0}, "noise_std must be positive"),
        ({"flip_probability": 0.5}, "flip_probability must be"),
        ({"judges": ["a", "b"]}, "judges must have one entry for each of the 12"),
        ({"judges": [math.nan] * 12}, "judges must hold"),
        ({"strengths": [1] * 11 + [3]}, "strengths row 11"),
        ({"winner_shown_first": [True] * 13}, "winner_shown_first must have one entry"),
        ({"winner_shown_first": [2] * 12}, "winner_shown_first row 0"),
        ({"train_X": X[:2]}, "both train_X and train_Y"),
        ({"train_X": X[:2, :1], "train_Y": [0, 1]}, "train_X must have"),
        ({"train_X": X[:2], "train_Y": [0, 1, 2]}, "train_Y must be 2 x 1"),
        ({"train_X": X[:2], "train_Y": [0, math.inf]}, "train_Y row 1 must be finite"),
        ({"train_X": X[:2], "train_Y": [0, 1], "train_Yvar": [-1, 1]}, "train_Yvar row 0"),
    ],
)
def test_bad_input_names_its_argument_and_row(model_class, changes, message):
    with pytest.raises(ValueError, match=message):
        model_class(**{"datapoints": X, "comparisons": DUELS} | changes)


@pytest.mark.parametrize(
    "name",
    [
        "mean_module",
        "covar_module",
        "prior_covar_module",
        "input_transform",
        "likelihood",
        "tie_threshold",
        "flip_probability",
    ],
)
def test_setting_a_derived_member_raises(name):
    with pytest.raises(UnsupportedError, match=name):
        setattr(HallucinationBeliever(X, DUELS), name, LinearMean(2))


def test_setting_the_likelihoods_noise_raises():
    with pytest.raises(UnsupportedError, match="noise_std"):
        HallucinationBeliever(X, DUELS).likelihood.noise = torch.ones(1)


@pytest.mark.parametrize("model_class", [HallucinationBeliever, SkewGP])
def test_loo_cv_raises(model_class):
    with pytest.raises(UnsupportedError, match="cross_validate"):
        loo_cv(model_class(X, DUELS))


def test_from_model_carries_everything_and_shares_nothing():
    def create_model(model_class, **options):
        torch.manual_seed(0)
        arguments = {
            "ties": [(0, 1)],
            "judges": list("ab") * 6,
            "mean_module": LinearMean(2),
            "train_X": 9 * X[:2],
            "train_Y": X[:2, :1],
        }
        return fit_model(model_class(9 * X, DUELS, None, Normalize(2), **arguments, **options))

    source = create_model(HallucinationBeliever)
    converted = SkewGP.from_model(source, num_samples=8, seed=0)
    source.noise_std, source.prior_covar_module.lengthscale = 5.0, 5.0
    expected = compute_moments(create_model(SkewGP, num_samples=8, seed=0))
    torch.testing.assert_close(compute_moments(converted), expected)


def test_data_beyond_the_memory_raises_before_it_allocates(monkeypatch):
    monkeypatch.setattr("hbtorch.gp.covariance.get_total_memory", lambda device: 2**30)
    model = HallucinationBeliever(torch.rand(20_000, 2), torch.arange(20_000).view(-1, 2))
    with pytest.raises(MemoryError, match="10,000 comparisons among 20,000"):
        model.posterior(X)
