"""The objective that ``fit_gpytorch_mll`` takes."""

from typing import Any

from gpytorch.likelihoods import Likelihood
from gpytorch.mlls import MarginalLogLikelihood
from torch import Tensor

from hbtorch.models.duel_model import DuelModel


class DuelMarginalLogLikelihood(MarginalLogLikelihood):
    """EP's log evidence of the model's data, plus the log prior of its hyperparameters.

    Args:
        likelihood: ``model.likelihood``.
        model: A ``HallucinationBeliever`` or a ``SkewGP``.
    """

    def __init__(self, likelihood: Likelihood, model: DuelModel) -> None:
        if not isinstance(model, DuelModel):
            raise TypeError(
                f"Expected a HallucinationBeliever or SkewGP, got {type(model).__name__}."
            )
        super().__init__(likelihood, model)

    def forward(self, *_: Any) -> Tensor:
        """Evaluate on the model's own data. No argument is used.

        Returns:
            One value for each data set, in the datapoints' batch shape, with a first derivative.

        Raises:
            ValueError: EP does not converge at these hyperparameters.
        """
        draws = self.model.draws
        evidence, vector = draws.prior.create_evidence(draws.data)
        total = 0 * vector.sum(1)
        if evidence.observations.row_count:
            approximation = draws.approximate(evidence, vector.detach(), tolerance=1e-6)
            change = (vector - vector.detach()) * evidence.compute_gradient(approximation)
            total = evidence.compute_value(approximation) + change.sum(1)
        return total.view(draws.data.batch_shape).to(self.model.datapoints)
