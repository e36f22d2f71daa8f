"""The exact posterior as Ax's preference model. Importing this lets Ax save and load the models."""

from typing import Any

from ax.generators.torch.botorch_modular.surrogate import ModelConfig, SurrogateSpec
from ax.storage.botorch_modular_registry import register_mll, register_model
from ax.utils.common.constants import Keys

from hbtorch.models import DuelMarginalLogLikelihood, HallucinationBeliever, SkewGP

# Ax puts the model in a ModelListGP, whose Monte Carlo samples hold every hallucination.
DEFAULT_OPTIONS = {"num_samples": 256, "seed": 0}

register_model(HallucinationBeliever)
register_model(SkewGP)
register_mll(DuelMarginalLogLikelihood)


def create_surrogate_spec(
    metric_name: str = Keys.PAIRWISE_PREFERENCE_QUERY.value, **model_options: Any
) -> SurrogateSpec:
    """Model one metric by ``SkewGP``, and leave the others to Ax.

    Args:
        metric_name: The metric that holds the preferences.
        model_options: Arguments of ``SkewGP``. ``num_samples`` is 256 by default. ``seed`` is 0,
            so that the same data gives the same predictions.

    Returns:
        The ``surrogate_spec`` of a ``BoTorchGenerator``.
    """
    config = ModelConfig(
        botorch_model_class=SkewGP,
        model_options=DEFAULT_OPTIONS | model_options,
        mll_class=DuelMarginalLogLikelihood,
    )
    return SurrogateSpec(metric_to_model_configs={metric_name: [config]})
