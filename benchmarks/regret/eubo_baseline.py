"""BoTorch's preference models, choosing duels by the expected utility of the best option."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from botorch.acquisition.preference import AnalyticExpectedUtilityOfBestOption
from botorch.exceptions.errors import ModelFittingError
from botorch.fit import fit_gpytorch_mll
from botorch.models.model import Model
from botorch.optim import optimize_acqf
from gpytorch.mlls import MarginalLogLikelihood
from torch import Tensor

from benchmarks.regret.tasks import Item

FIT_SECONDS = 20  # A fit takes about one second, but now and then it takes many minutes.


class EuboBaseline:
    """Refits its model for every duel, and recommends the seen item of highest posterior mean."""

    def __init__(
        self,
        model_class: Callable[[Tensor, Tensor], Model],
        objective_class: Callable[..., MarginalLogLikelihood],
        bounds: Tensor | None = None,
        *,
        choices: Tensor | None = None,
        seed: int,
        device: str = "cpu",
    ) -> None:
        # BoTorch draws from both global generators.
        torch.manual_seed(seed)
        np.random.seed(seed)
        self.model_class, self.objective_class = model_class, objective_class
        self.bounds, self.choices, self.device = bounds, choices, device
        self.seen: list[Item] = []  # each duel's winner, then its loser
        self._model: Model | None = None

    def ask(self) -> tuple[Item, Item]:
        eubo = AnalyticExpectedUtilityOfBestOption(self._fit_model())
        if self.choices is None:
            (a, b), _ = optimize_acqf(
                eubo, self.bounds.to(self.device), q=2, num_restarts=3, raw_samples=256
            )
            return a.cpu(), b.cpu()
        pairs = torch.combinations(torch.arange(len(self.choices)))
        with torch.no_grad():
            values = [eubo(self.choices[part].to(self.device)) for part in pairs.split(256)]
        return tuple(pairs[int(torch.cat(values).argmax())].tolist())

    def tell(self, winner: Item, loser: Item) -> None:
        self.seen += [winner, loser]
        self._model = None

    def best(self) -> Item:
        model = self._fit_model()
        with torch.no_grad():
            return self.seen[int(model.posterior(self._stack_points()).mean.argmax())]

    def _stack_points(self) -> Tensor:
        points = torch.stack(self.seen) if self.choices is None else self.choices[self.seen]
        return points.to(self.device)

    def _fit_model(self) -> Model:
        if self._model is None:
            comparisons = torch.arange(len(self.seen), device=self.device).view(-1, 2)
            model = self.model_class(self._stack_points(), comparisons)
            # A user would go on with the initial hyperparameters, which a failed fit restores.
            with suppress(ModelFittingError):
                objective = self.objective_class(model.likelihood, model)
                fit_gpytorch_mll(objective, optimizer_kwargs={"timeout_sec": FIT_SECONDS})
            self._model = model.eval()
        return self._model
