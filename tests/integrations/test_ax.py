import json

import pytest
import torch

pytest.importorskip("ax")

from ax.core.search_space import SearchSpaceDigest
from ax.generators.torch.botorch_modular.generator import BoTorchGenerator
from ax.generators.torch.botorch_modular.surrogate import ModelConfig, SurrogateSpec
from ax.generators.torch_base import TorchOptConfig
from ax.storage.json_store.decoder import object_from_json
from ax.storage.json_store.encoder import object_to_json

from hbtorch import DuelMarginalLogLikelihood, HallucinationBeliever, SkewGP
from hbtorch.integrations.ax import create_surrogate_spec
from tests.models.helpers import create_ranking_dataset

pytestmark = pytest.mark.filterwarnings("ignore")
METRIC = "pairwise_pref_query"
DIGEST = SearchSpaceDigest(["a", "b", "c"], [(0.0, 10.0)] * 3)
X = 10 * torch.rand(60, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
QUERIES = torch.tensor([[2.0] * 3, [8.0] * 3], dtype=torch.float64)
BELIEVER_CONFIG = ModelConfig(
    botorch_model_class=HallucinationBeliever, mll_class=DuelMarginalLogLikelihood
)
SPECS = {
    SkewGP: create_surrogate_spec(),
    HallucinationBeliever: SurrogateSpec(metric_to_model_configs={METRIC: [BELIEVER_CONFIG]}),
}


def fit_generator(spec):
    """On duels under a utility that ignores the last parameter."""
    ranks = X[:, :2].sum(1).view(-1, 2).argsort(1, descending=True).tolist()
    generator = BoTorchGenerator(surrogate_spec=spec)
    generator.fit(
        [create_ranking_dataset(X, torch.arange(60).view(-1, 2).tolist(), ranks, METRIC)], DIGEST
    )
    return generator


def test_predictions_are_stable():
    first, second = (fit_generator(create_surrogate_spec()).predict(QUERIES) for _ in range(2))
    torch.testing.assert_close(first, second)
    mean, variance = fit_generator(create_surrogate_spec(seed=1)).predict(QUERIES)
    limit = 4 * (2 / 256) ** 0.5  # Standard errors of a difference between two runs of 256 draws.
    assert ((mean - first[0]).abs() < limit * variance[..., 0].sqrt()).all()
    torch.testing.assert_close(variance, first[1], atol=0, rtol=limit * 2**0.5)


@pytest.mark.parametrize("model_class", SPECS)
def test_a_spec_serialises_predicts_and_generates(model_class):
    spec = object_from_json(json.loads(json.dumps(object_to_json(SPECS[model_class]))))
    assert spec == SPECS[model_class]
    generator = fit_generator(spec)
    assert any(isinstance(module, model_class) for module in generator.surrogate.model.modules())
    means, _ = generator.predict(QUERIES)
    assert means[1] > means[0]
    importances = generator.feature_importances().ravel()
    assert (importances.sum(), importances.argmin()) == (pytest.approx(1), 2)
    options = {"optimizer_kwargs": {"num_restarts": 2, "raw_samples": 32}}
    config = TorchOptConfig(
        torch.ones(1, 1).double(), model_gen_options=options, opt_config_metrics={METRIC: None}
    )
    assert generator.gen(2, DIGEST, config).points[:, :2].sum(1).max() > 15
