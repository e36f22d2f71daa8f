"""The posterior must not depend on the inputs' units."""

import pytest
import torch
from botorch.models.transforms.input import ChainedInputTransform, InputStandardize, Normalize, Warp

from hbtorch import HallucinationBeliever
from tests.models.helpers import SQUARE, fit_model
from tests.truth import random_duels

X, DUELS = random_duels(20)
X = Normalize(2)(X)


def compute_means(model, points):
    return model.hallucinate(0).posterior(points[:5]).mean


@pytest.mark.parametrize(
    ("scale", "offset"),
    [((1, 0.01), 0), (1, 1e6), (1e-6, 0.5), ((1e5, 1e-3), (-3e5, 40)), (20, -10)],
    ids=str,
)
def test_the_default_kernel_scales_its_inputs(scale, offset):
    mapped = X * X.new_tensor(scale) + X.new_tensor(offset)
    actual, expected = (
        compute_means(fit_model(HallucinationBeliever(x, DUELS)), x) for x in (mapped, X)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [1, 3, 20])
def test_inputs_in_the_unit_cube_stay_as_they_are(count):
    points, duels = random_duels(count, dim=2, seed=count)
    points = 0.2 + 0.5 * points
    plain, fixed = (
        fit_model(HallucinationBeliever(points, duels, None, transform))
        for transform in (None, Normalize(2, bounds=SQUARE))
    )
    torch.testing.assert_close(compute_means(plain, X), compute_means(fixed, X))


def test_a_model_without_data_takes_its_scale_from_the_first_duels():
    def condition(points):
        model = HallucinationBeliever(points[:0], None)
        return model.condition_on_duels(points[:20], points[20:])

    torch.testing.assert_close(*(compute_means(condition(x), x) for x in (X, 300 * X)))


def test_training_mode_does_not_change_a_transform():
    plain, stretched = (
        fit_model(HallucinationBeliever(x, DUELS, None, Normalize(2), seed=0))
        for x in (X, 700 * X + 30)
    )
    torch.testing.assert_close(
        plain.posterior(X[:3]).mean, stretched.train().posterior(700 * X[:3] + 30).mean
    )


def test_a_transforms_parameters_are_fitted():
    warp = Warp(2, [0, 1], bounds=SQUARE)
    model = fit_model(HallucinationBeliever(X, DUELS, input_transform=warp))
    assert (warp.concentration0 != 1).all()
    assert (model.posterior(X).variance > 0).all()


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize(
    "create_transform",
    [
        lambda: Normalize(2),
        lambda: InputStandardize(2),
        lambda: ChainedInputTransform(first=Normalize(2)),
    ],
)
def test_each_fit_learns_a_transform_again(create_transform, is_reused):
    transform = create_transform()
    narrow = fit_model(HallucinationBeliever(0.01 * X[:2], [(0, 1)], None, transform))
    model = narrow.condition_on_duels(*(90 * X[DUELS.T]))
    if is_reused:
        model = HallucinationBeliever(model.datapoints, model.comparisons, None, transform)
    fresh = HallucinationBeliever(model.datapoints, model.comparisons, None, create_transform())
    torch.testing.assert_close(fit_model(model).prior.transform(X), fresh.prior.transform(X))
    torch.testing.assert_close(
        model.cross_validate(), fit_model(fresh).cross_validate(), atol=0.03, rtol=0
    )
