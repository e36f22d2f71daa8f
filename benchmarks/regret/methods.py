"""The methods that the suite compares. To add one, add a factory to ``get_factories``."""

from functools import partial
from pathlib import Path
from typing import Any

from botorch import models
from torch import Tensor

from benchmarks.regret.batch_loop import BatchFactory
from benchmarks.regret.eubo_baseline import EuboBaseline
from benchmarks.regret.loop import Factory, Optimizer
from benchmarks.regret.model_free import OnePlusOneES, SignDescent
from benchmarks.regret.optuna_baseline import OptunaBaseline
from hbtorch import BatchDuelOptimizer, DuelOptimizer

BASELINES = ("pairwise_gp", "top_choice_gp", "optuna", "sign_descent", "one_plus_one_es")
BOX_ONLY = ("optuna", "sign_descent", "one_plus_one_es")
OUR_OPTIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "hb_ei": {"hallucinate_winner": True, "acquisition": "ei"},
    "hb_ucb": {"hallucinate_winner": True, "acquisition": "ucb"},
}


def create_top_choice_gp(**arguments: Any) -> Optimizer:
    # New in BoTorch 0.19. The other methods also run on 0.18.
    from botorch.models.top_choice_gp import TopChoiceVariationalELBO, VariationalTopChoiceGP

    return EuboBaseline(VariationalTopChoiceGP, TopChoiceVariationalELBO, **arguments)


class RandomDuels(BatchDuelOptimizer):
    """Asks uniformly random pairs, and recommends as the default does."""

    def ask(self) -> Tensor:
        generator = self._setup.create_generator(int(self.num_answers.max()))
        return self.space.convert_rows(self._setup.search.sample(self.num_studies, 2, generator))


def get_factories(
    optuna_python: Path | None = None, is_batched: bool = True
) -> dict[str, Factory | BatchFactory]:
    """Every method by name. The suite also passes each the keyword ``device``.

    Args:
        optuna_python: The interpreter of the ``optuna`` method.
        is_batched: If not, our methods run one study at a time, and those with only a batched
            form are left out.
    """
    serial = {
        "pairwise_gp": partial(
            EuboBaseline, models.PairwiseGP, models.PairwiseLaplaceMarginalLogLikelihood
        ),
        "top_choice_gp": create_top_choice_gp,
        "optuna": partial(OptunaBaseline, optuna_python),
    }
    if not is_batched:
        return {
            name: partial(DuelOptimizer, **options) for name, options in OUR_OPTIONS.items()
        } | serial
    batched = {
        name: partial(BatchDuelOptimizer, **options) for name, options in OUR_OPTIONS.items()
    }
    batched |= {"random": RandomDuels, "sign_descent": SignDescent, "one_plus_one_es": OnePlusOneES}
    return {name: BatchFactory(create) for name, create in batched.items()} | serial
