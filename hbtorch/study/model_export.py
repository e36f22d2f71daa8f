"""A study's data and fit as an independent BoTorch model, in the user's coordinates."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from botorch.models.transforms.input import InputTransform
from torch import Tensor

from hbtorch.gp.answers import Ranking
from hbtorch.gp.hyperparameters import Values
from hbtorch.models import HallucinationBeliever, SkewGP
from hbtorch.models.data import DuelData
from hbtorch.models.default_kernel import DefaultKernel
from hbtorch.models.fitting import fit_model
from hbtorch.models.hallucination_believer import configure_single_draw
from hbtorch.models.prior_module import JudgeOptions, PriorModule
from hbtorch.models.skew_gp import configure_sampling
from hbtorch.spaces.encoding import Encoding
from hbtorch.study.answer_data import collect_data, index_judges
from hbtorch.study.events import Event
from hbtorch.study.setup import StudySetup
from hbtorch.study.surrogate import Surrogate

MAX_FITS = 5


class Encode(InputTransform):
    """From a study's coordinates to its features."""

    transform_on_train = transform_on_eval = transform_on_fantasize = True

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.encoding, self.linear_encoding = encoding, copy.copy(encoding)
        self.linear_encoding.warp = None
        self.register_buffer("is_warped", torch.tensor(True))

    def transform(self, X: Tensor) -> Tensor:
        is_warped = self.encoding.warp is not None and self.is_warped
        return (self.encoding if is_warped else self.linear_encoding).transform(X)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Version 1 warped no column."""
        state_dict.setdefault(prefix + "is_warped", torch.tensor(False))
        super()._load_from_state_dict(state_dict, prefix, *args)


def convert_answers(setup: StudySetup, answers: Sequence[Event]) -> DuelData:
    """The comparisons and measurements among one study's answers, as a model's data."""
    search, judges = setup.search, index_judges(answers)
    keys, comparisons, measurements, _ = collect_data([a for a in answers if a.is_evidence], judges)
    rows = torch.tensor(keys, dtype=torch.float64, device=search.device).view(-1, search.row_size)
    datapoints = search.get_coordinates(rows)
    duels = [answer for answer in comparisons if len(answer.items) == 2 and answer.ranked_count]
    ties = [answer for answer in comparisons if not answer.ranked_count]
    rankings = [answer for answer in comparisons if len(answer.items) > 2]
    indices = (
        torch.tensor(
            [answer.items for answer in part], dtype=torch.long, device=search.device
        ).view(-1, 2)
        for part in (duels, ties)
    )
    details = [answer[2:] for answer in duels + ties + rankings]
    return DuelData(
        datapoints,
        next(indices),
        next(indices),
        tuple(Ranking(items[:count], items[count:]) for items, count, *_ in rankings),
        torch.tensor(details, dtype=torch.long).view(-1, 3),
        tuple(judges),
        datapoints[[measurement.item for measurement in measurements]],
        rows.new_tensor([measurement[1:] for measurement in measurements]).view(-1, 2),
    )


def _create_prior(setup: StudySetup, data: DuelData, values: Values) -> PriorModule:
    kernel = DefaultKernel(setup.search.family, data.batch_shape, learns_input_scale=False)
    options = JudgeOptions(None, None, 0.0 if setup.is_paper else None)
    prior = PriorModule(
        data, kernel, None, Encode(setup.search.encoding), options, is_default_kernel=True
    )
    names = {name.removeprefix("kernel."): name for name, _ in prior.named_parameters()}
    prior.set_values({names[name]: value for name, value in values.items() if name in names})
    return prior


def export_skew_gp(setup: StudySetup, data: DuelData, values: Values, seed: int) -> SkewGP:
    """The exact posterior, fitted from ``values`` until a further fit changes nothing."""
    model = SkewGP.assemble(
        data, _create_prior(setup, data, values), configure_sampling(data, None), seed
    )
    for _ in range(MAX_FITS):
        if not fit_model(model.draws, max_iterations=100):
            break
    return model


def export_believer(
    surrogate: Surrogate, answers: Sequence[Event], incumbent: Tensor
) -> HallucinationBeliever:
    """One hallucination under the study's hyperparameters, with a ``1 x d`` ``incumbent``."""
    setup, data = surrogate.setup, convert_answers(surrogate.setup, answers)
    prior = _create_prior(setup, data, surrogate.approximation.margin_prior.values)
    model = HallucinationBeliever.assemble(data, prior, configure_single_draw(setup.is_paper), None)
    model.draws.winner = incumbent.unsqueeze(0)
    return model
