"""What ``HallucinationBeliever`` and ``SkewGP`` share."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, Self

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.exceptions import UnsupportedError
from botorch.models import SingleTaskGP
from botorch.posteriors import GPyTorchPosterior
from botorch.utils.datasets import SupervisedDataset
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood
from gpytorch.mlls import MarginalLogLikelihood
from gpytorch.models import GP
from linear_operator.operators import DenseLinearOperator, DiagLinearOperator, LinearOperator
from torch import Tensor

from hbtorch.distributions.mcmc import resolve_seed
from hbtorch.gp import judges
from hbtorch.gp.answers import Ranking
from hbtorch.gp.cross_validation import compute_loo_probabilities
from hbtorch.gp.posterior import ConditionalGP, Projection
from hbtorch.models.batches import flatten_batch, unflatten_batch
from hbtorch.models.conditioned import ConditionedKernel, ConditionedMean
from hbtorch.models.data import DuelData
from hbtorch.models.fitting import fit_model, parse_fit_options
from hbtorch.models.hallucinations import HallucinationCache, SamplingConfig
from hbtorch.models.prior_module import PriorModule, compute_log
from hbtorch.models.rankings import read_ranking_dataset

INERT_VARIANCE = 1e12
MAX_DENSE_POINTS = 256  # The covariance of more points is computed only if it is asked for.
MAX_CHUNK_VALUES = 2**22
CONSTRUCTOR_ARGUMENTS = {
    "mean_module": "mean_module",
    "covar_module": "covar_module",
    "prior_covar_module": "covar_module",
    "input_transform": "input_transform",
    "tie_threshold": "tie_threshold",
    "flip_probability": "flip_probability",
    "likelihood": "noise_std",
    "outcome_transform": "train_Y",
}


class InertLikelihood(FixedNoiseGaussianLikelihood):
    """The noise of the training targets that BoTorch needs. The posterior does not depend on it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "noise":
            raise UnsupportedError("likelihood.noise has no effect. Set model.noise_std.")
        super().__setattr__(name, value)


class DuelModel(SingleTaskGP):
    """A fixed-noise ``SingleTaskGP`` whose mean and kernel are conditioned on hallucinated margins.

    BoTorch needs a training point. Ours is the winner, with so much noise that it changes nothing.
    """

    _num_outputs = 1
    prediction_strategy = None

    def _assemble(
        self, data: DuelData, prior: PriorModule, config: SamplingConfig, seed: int | None
    ) -> None:
        GP.__init__(self)  # SingleTaskGP's would need the training point, and so a draw, up front.
        self.prior = prior
        self.draws = HallucinationCache(data, prior, config, resolve_seed(seed))
        noise = data.datapoints.new_full(
            (*data.batch_shape, *[1] * self._has_ensemble_batch, 1), INERT_VARIANCE
        )
        self._modules["mean_module"] = ConditionedMean(self.draws, self._is_ensemble)
        self._modules["likelihood"] = InertLikelihood(noise)
        self.eval()

    @classmethod
    def assemble(
        cls, data: DuelData, prior: PriorModule, config: SamplingConfig, seed: int | None
    ) -> Self:
        """A model of parts that are already checked."""
        model = cls.__new__(cls)
        model._assemble(data, prior, config, seed)
        return model

    @property
    def _has_ensemble_batch(self) -> bool:
        return self._is_ensemble and bool(self.draws.data.batch_shape)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in CONSTRUCTOR_ARGUMENTS:
            raise UnsupportedError(
                f"{name} follows from the model's data and prior, so setting it would have no "
                f"effect. Build a new model with the argument {CONSTRUCTOR_ARGUMENTS[name]}."
            )
        super().__setattr__(name, value)

    @property
    def covar_module(self) -> Kernel:
        """The covariance given the margins."""
        return ConditionedKernel(self.draws, self.batch_shape[-1] if self._is_ensemble else None)

    @property
    def prior_covar_module(self) -> Kernel:
        """The covariance before any observation."""
        return self.prior.kernel

    @property
    def noise_std(self) -> Tensor:
        """The standard deviation of a typical judge's noise on each item, in the prior's units."""
        return self.prior.raw_noise_std.detach().exp()

    @noise_std.setter
    def noise_std(self, value: float) -> None:
        self.prior.raw_noise_std.data.fill_(compute_log("noise_std", value))

    @property
    def tie_threshold(self) -> Tensor:
        """The judge calls a tie when two noisy utilities lie within this."""
        return self.prior.raw_tie_threshold.detach().exp() * self.prior.has_threshold

    @property
    def flip_probability(self) -> Tensor:
        """The probability that a typical judge's answer to a duel is the opposite of its margin."""
        if not self.prior.has_flips:
            return torch.zeros_like(self.noise_std)
        return self.prior.raw_flip_probability.detach().sigmoid() / 2

    @property
    def order_bias(self) -> Tensor:
        """The utility that an item gains from being shown first, in the prior's units."""
        bias = judges.compute_order_bias(self.prior.get_values())
        return bias.detach().view_as(self.noise_std).to(self.noise_std)

    @property
    def datapoints(self) -> Tensor:
        return self.draws.data.datapoints

    @property
    def comparisons(self) -> Tensor:
        return self.draws.data.comparisons

    @property
    def ties(self) -> Tensor:
        return self.draws.data.ties

    @property
    def rankings(self) -> Sequence[Ranking]:
        return self.draws.data.rankings

    @property
    def dim(self) -> int:
        return self.datapoints.shape[-1]

    @property
    def winner(self) -> Tensor:
        """``batch x 1 x d``: the last winner if every duel involved the winner before it.

        Otherwise it is the observed point of highest posterior mean.
        """
        winner = self.draws.get_current().winner.to(self.datapoints, copy=True)
        return winner.view(*self.draws.data.batch_shape, 1, -1)

    @property
    def best_f(self) -> Tensor:
        """The posterior mean at the winner, for each data set."""
        current = self.draws.get_current()
        mean = current.gp.compute_means(current.winner).mean((1, 2))
        return mean.view(self.draws.data.batch_shape).to(self.datapoints)

    @property
    def train_inputs(self) -> tuple[Tensor]:  # type: ignore[override]
        return (self.winner.unsqueeze(-3) if self._has_ensemble_batch else self.winner,)

    @property
    def train_targets(self) -> Tensor:  # type: ignore[override]
        return self.mean_module(DuelModel.train_inputs.fget(self)[0])  # type: ignore[attr-defined]

    @property
    def _aug_batch_shape(self) -> torch.Size:  # type: ignore[override]
        return self._input_batch_shape

    def check_points(self, X: Tensor, name: str = "X", min_dims: int = 2) -> None:
        """Raise a ``ValueError`` unless the argument ``name`` holds points of this model."""
        if X.ndim < min_dims or X.shape[-1] != self.dim or not X.is_floating_point():
            shape = "... x q" if min_dims == 2 else "..."
            raise ValueError(
                f"{name} must be floats of shape {shape} x {self.dim}, "
                f"got {X.dtype} of {tuple(X.shape)}."
            )

    def _project(
        self, X: Tensor, judge: int | None
    ) -> tuple[ConditionalGP, Projection, LinearOperator]:
        """The process, its projection of ``... x q x d`` points, and their covariance."""
        current, batch_shape = self.draws.get_current(), self.draws.data.batch_shape
        gp = current.gp if judge is None else current.get_gp(judge)
        projection = gp.project(flatten_batch(X.double(), batch_shape))
        if X.shape[-2] > MAX_DENSE_POINTS:
            return gp, projection, ConditionedKernel(self.draws, judge=judge)(X)
        covariance = unflatten_batch(gp.get_covariance(projection, projection), batch_shape)
        return gp, projection, DenseLinearOperator(covariance.to(X.dtype))

    def _get_noise_variance(self) -> Tensor:
        """``batch x 1 x 1``, the judge's, in the units of the posterior."""
        variance = self.noise_std.square()[..., None, None]
        if not self.prior.has_units or (units := self.draws.get_current().units) is None:
            return variance
        return variance * units[0].square().view_as(variance).to(variance)

    @abstractmethod
    def _build_posterior(
        self, X: Tensor, noise: Tensor | None, judge: int | None
    ) -> GPyTorchPosterior:
        """The posterior at ``... x q x d`` points, plus ``... x q x 1`` noise variances."""

    def posterior(  # type: ignore[override]
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
        *,
        judge: Hashable = None,
    ) -> GPyTorchPosterior:
        """The utilities at some points.

        Args:
            X: ``... x batch x q x d``.
            output_indices: None or ``[0]``.
            observation_noise: True adds the judge's noise, and a ``... x q x 1`` tensor its own.
            posterior_transform: Applied to the result.
            judge: One of ``judges``, for that judge's own utility. None is the shared one.

        Returns:
            A ``GPyTorchPosterior``. A ``SkewGP`` gives a ``GaussianMixturePosterior``.
        """
        self.check_points(X)
        if output_indices not in (None, [0]):
            raise UnsupportedError(f"The utility is the only output, got {output_indices=}.")
        noise = None if observation_noise is False else observation_noise
        noise = self._get_noise_variance() if noise is True else noise
        index = None if judge is None else self.draws.data.get_judge_index(judge)
        posterior = self._build_posterior(X, noise, index)
        return (
            posterior
            if posterior_transform is None
            else self._transform_posterior(posterior, posterior_transform, X)
        )

    def _transform_posterior(
        self, posterior: GPyTorchPosterior, transform: PosteriorTransform, X: Tensor
    ) -> GPyTorchPosterior:
        return transform(posterior, X=X)

    def forward(self, x: Tensor) -> NoReturn:
        raise UnsupportedError(
            "This model has no Gaussian prior over training targets, which loo_cv and "
            "ExactMarginalLogLikelihood need. Use posterior(X), or cross_validate()."
        )

    def __call__(self, x: Tensor) -> MultivariateNormal:
        return self.posterior(x).distribution

    def duel_probability(self, a: Tensor, b: Tensor, *, judge: Hashable = None) -> Tensor:
        """The probability that the judge picks ``a`` over ``b``, with no bias from their order.

        Args:
            a: ``... x batch x d``.
            b: The same, or broadcasting with it.
            judge: One of ``judges``. None is a new judge.

        Returns:
            ``... x batch``. A tie has the probability ``1 - p(a, b) - p(b, a)``.
        """
        self.check_points(a, "a", min_dims=1)
        self.check_points(b, "b", min_dims=1)
        current, data = self.draws.get_current(), self.draws.data
        pairs = flatten_batch(
            torch.stack(torch.broadcast_tensors(a, b), -2).double(), data.batch_shape
        )
        gp, indices = current.shared_gp, None
        if judge is not None or len(data.judge_names) > 1:
            index = len(data.judge_names) if judge is None else data.get_judge_index(judge)
            gp = current.joint_gp.select_judge(index)
            indices = (
                None if judge is None else data.comparisons.new_full((len(gp.weights), 1), index)
            )
        behavior, results = judges.Judge.build(current.margin_prior.values, indices), []
        size = max(MAX_CHUNK_VALUES // len(gp.weights) // max(gp.weights.shape[1:]), 1)
        for chunk in pairs.reshape(-1, *pairs.shape[-3:]).split(size):
            moments = gp.get_difference_moments(gp.project(chunk))
            results.append(behavior.predict_win(*moments)[0].mean((-1, -2)))
        probabilities = torch.cat(results).view(pairs.shape[:-2]).to(a.dtype)
        return unflatten_batch(probabilities, data.batch_shape, -1)

    @torch.no_grad()
    def cross_validate(self) -> Tensor:
        """The probability of each answer given all the others, by EP, at these hyperparameters.

        Returns:
            ``batch x answers``: the comparisons, then the ties, then the rankings. Padding is NaN.
        """
        draws, data = self.draws, self.draws.data
        result = torch.full_like(data.is_answer, torch.nan, dtype=torch.float64)
        if data.observations.comparison_count:
            approximation = draws.approximate(*self.prior.create_evidence(data), tolerance=1e-4)
            probabilities = compute_loo_probabilities(approximation)
            result[data.is_answer] = probabilities[data.observations.find_first_rows()]
        return result.view(*data.batch_shape, result.shape[1]).to(self.datapoints)

    def hallucinate(self, seed: int | None = None) -> Self:
        """Draw the margins again.

        Args:
            seed: None follows ``torch.manual_seed``.

        Returns:
            A new model with the same data and hyperparameters.
        """
        return self._derive(type(self), self.draws.data, self.draws.config, seed)

    def condition_on_duels(self, winners: Tensor, losers: Tensor, seed: int | None = None) -> Self:
        """Add duels.

        Args:
            winners: ``batch x m x d``.
            losers: ``batch x m x d``, each beaten by its winner.
            seed: None follows ``torch.manual_seed``.

        Returns:
            A new model with these hyperparameters, from which a further fit starts.
        """
        return self._derive(
            type(self), self.draws.data.add_duels(winners, losers), self.draws.config, seed
        )

    def _condition_on_measurements(self, X: Tensor, Y: Tensor, noise: Tensor | None) -> Self:
        """A new model that also has these measurements, with margins that are drawn again."""
        noise = (self._get_noise_variance() if noise is None else noise).expand_as(Y)
        data = self.draws.data.add_measurements(X, Y, noise)
        model = self._derive(type(self), data, self.draws.config, None)
        values = self.prior.get_values()
        model.prior.set_values(
            judges.keep_units(self.draws.data.observations, data.observations, values)
        )
        return model

    def _check_values(self, X: Tensor, Y: Tensor) -> None:
        self.check_points(X)
        if not Y.is_floating_point() or Y.shape[-2:] != (X.shape[-2], 1):
            raise UnsupportedError(
                f"Y must hold utilities, as floats of shape ... x {X.shape[-2]} x 1, got {Y.dtype} "
                f"of {tuple(Y.shape)}. To add comparisons, use condition_on_duels."
            )

    def _derive[Model: DuelModel](
        self, model_class: type[Model], data: DuelData, config: SamplingConfig, seed: int | None
    ) -> Model:
        prior = copy.deepcopy(self.prior)
        if data is not self.draws.data:
            prior.add_judge_parameters(data)
            if not self.draws.data.all_points.numel():
                prior.learn_input_scale(data)
        model = model_class.assemble(data, prior, config, seed)
        # Sites stay a warm start as long as the new rows come last.
        if data is self.draws.data or not (
            data.ties.numel() or data.train_X.numel() or data.rankings
        ):
            model.draws.sites = self.draws.sites
        return model

    def custom_fit(
        self,
        mll: MarginalLogLikelihood,
        optimizer_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> MarginalLogLikelihood:
        """Fit by EP's evidence. ``fit_gpytorch_mll`` calls this, whatever the class of ``mll``.

        Args:
            mll: Is returned, in evaluation mode.
            optimizer_kwargs: May hold ``timeout_sec`` and ``options={"maxiter": ...}``.
            kwargs: The other arguments of ``fit_gpytorch_mll``.

        Raises:
            UnsupportedError: An option does not apply to this fit.
        """
        fit_model(self.draws, **parse_fit_options(optimizer_kwargs, kwargs))
        return mll.eval()

    @classmethod
    def construct_inputs(cls, training_data: SupervisedDataset, **options: Any) -> dict[str, Any]:
        """Build the constructor's arguments.

        Args:
            training_data: A ``RankingDataset``, whose ``Y`` holds ranks.
            options: Further arguments of the constructor.

        Returns:
            All the arguments by name.

        Raises:
            UnsupportedError: ``training_data`` is another kind of data set.
        """
        return read_ranking_dataset(training_data) | options

    def load_state_dict(self, state_dict: Any, strict: bool = True, *_: Any, **options: Any) -> Any:
        """Takes the hyperparameters, and the draws too if they are of the same answers."""
        options.pop("keep_transforms", None)
        return GP.load_state_dict(self, state_dict, strict, **options)

    def set_train_data(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "This model learns from duels. Use condition_on_duels, or build a new model and "
            "load_state_dict this one's hyperparameters."
        )

    def subset_output(self, idcs: list[int]) -> Self:
        if idcs != [0]:
            raise UnsupportedError(f"The utility is the only output, got {idcs=}.")
        return copy.deepcopy(self)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Analytic acquisitions call `to` on every evaluation, nearly always to no effect.
        if fn(self.datapoints) is not self.datapoints:
            with self.draws.convert(fn):
                GP._apply(self, fn)
        return self


def add_noise(covariance: LinearOperator, noise: Tensor | None) -> LinearOperator:
    """A ``... x q x q`` covariance plus ``... x q x 1`` variances, which may broadcast."""
    if noise is None:
        return covariance
    shape = torch.broadcast_shapes(noise.shape[:-1], covariance.shape[:-1])
    variances = noise[..., 0].to(covariance.dtype).expand(shape)
    if isinstance(covariance, DenseLinearOperator):
        return DenseLinearOperator(covariance.tensor + variances.diag_embed())
    return covariance + DiagLinearOperator(variances)
