"""The exact posterior after duels, as a mixture of many hallucinations."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.exceptions import SamplingWarning, UnsupportedError
from botorch.models.transforms.input import InputTransform
from botorch.posteriors import GPyTorchPosterior
from botorch.posteriors.fully_bayesian import GaussianMixturePosterior
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from torch import Tensor

from hbtorch.gp.answers import Ranking
from hbtorch.gp.hallucination import MarginSampler
from hbtorch.models.batches import unflatten_batch
from hbtorch.models.data import DuelData
from hbtorch.models.duel_model import DuelModel, add_noise
from hbtorch.models.hallucinations import SamplingConfig
from hbtorch.models.mixture import SharedCovarianceMixture
from hbtorch.models.prior_module import JudgeOptions, PriorModule

CHAIN_COUNT = 4
DEFAULT_SAMPLE_COUNT = 2048
MAX_AUTOCORRELATION_TIME, MAX_THINNING = 3.5, 64
MAX_WORK = 1e11  # Reflections times margins, over all chains of one data set.
MAX_VALUES = 2**28
BLOCK_SIZE = 16


class Diagnostics(NamedTuple):
    """The lowest bulk effective sample size and the highest rank R-hat over the margins."""

    ess: float
    r_hat: float


def _estimate_autocorrelation_time(draws: Tensor) -> float:
    """The worst margin's, from the means of blocks of ``chains x n x b x m`` draws.

    Of a batch it takes the median entry's, since the highest would grow with the batch by chance.
    """
    blocks = draws.unflatten(1, (-1, BLOCK_SIZE)).mean(2)
    times = (BLOCK_SIZE * blocks.var((0, 1)) / draws.var((0, 1))).nan_to_num(BLOCK_SIZE)
    return float(times.amax(1).median())


def _draw_many(sampler: MarginSampler, count: int | None) -> Tensor:
    """``count`` draws. For None, thin the chains until the draws are close to independent."""
    if count is not None:
        return sampler.draw(-(-count // CHAIN_COUNT)).flatten(0, 1)[:count]
    batch_size, size = sampler.shift.shape
    step_cost = (size + 100) * (sampler.chains.max_mean_reflections + size)
    max_steps = int(MAX_WORK / CHAIN_COUNT / step_cost)
    length = DEFAULT_SAMPLE_COUNT // CHAIN_COUNT
    if (max_length := min(max_steps, MAX_VALUES // (CHAIN_COUNT * batch_size * size))) < length:
        draws = sampler.draw(max(max_length, BLOCK_SIZE))
        cause = f"{DEFAULT_SAMPLE_COUNT} draws of {batch_size * size:,} margins would take minutes"
    else:
        draws, thin = sampler.draw(length), 1
        while _estimate_autocorrelation_time(draws[..., :size]) > MAX_AUTOCORRELATION_TIME:
            thin *= 2
            if thin > min(MAX_THINNING, max_steps // length):
                break
            draws = torch.cat([draws[:, 1::2], sampler.draw(length // 2, thin)], 1)
        else:
            return draws.flatten(0, 1)
        cause = "the chains mix slowly, as they do when noise_std or tie_threshold is tiny"
    warnings.warn(
        f"SkewGP stopped at {draws.shape[0] * draws.shape[1]} draws, because {cause}. "
        "Check diagnostics(), or set num_samples.",
        SamplingWarning,
        stacklevel=2,
    )
    return draws.flatten(0, 1)


def configure_sampling(data: DuelData, count: int | None) -> SamplingConfig:
    if count is not None:
        limit = MAX_VALUES // max(data.observations.operator.indices.shape[:2].numel(), 1)
        if not (isinstance(count, numbers.Integral) and 1 <= count <= limit):
            raise ValueError(f"num_samples must be from 1 to {limit:,}, got {count!r}.")
    return SamplingConfig(count, CHAIN_COUNT, _draw_many)


class SkewGP(DuelModel):
    """The exact posterior: an ensemble of hallucinations that share one covariance.

    ``posterior(X)`` is a ``GaussianMixturePosterior`` with the hallucinations at dimension -3.
    The other arguments are those of ``HallucinationBeliever``.

    Args:
        num_samples: The number of hallucinations. None takes 2,048 nearly independent ones, or
            warns and says why it could not.
    """

    _is_ensemble = True
    _is_fully_bayesian = True
    _supports_cache_root = False  # The cached factor would be copied for each hallucination.

    def __init__(
        self,
        datapoints: Tensor,
        comparisons: Tensor | None,
        covar_module: Kernel | None = None,
        input_transform: InputTransform | None = None,
        *,
        ties: Tensor | None = None,
        rankings: Sequence[Ranking] | None = None,
        judges: Tensor | Sequence[Hashable] | None = None,
        strengths: Tensor | Sequence[int] | None = None,
        winner_shown_first: Tensor | Sequence[bool | None] | None = None,
        train_X: Tensor | None = None,
        train_Y: Tensor | None = None,
        train_Yvar: Tensor | None = None,
        mean_module: Mean | None = None,
        noise_std: float | None = None,
        tie_threshold: float | None = None,
        flip_probability: float | None = None,
        num_samples: int | None = None,
        seed: int | None = None,
    ) -> None:
        details = (judges, strengths, winner_shown_first)
        measurements = (train_X, train_Y, train_Yvar)
        data = DuelData.parse(datapoints, comparisons, ties, rankings, details, measurements)
        options = JudgeOptions(noise_std, tie_threshold, flip_probability)
        prior = PriorModule(data, covar_module, mean_module, input_transform, options)
        self._assemble(data, prior, configure_sampling(data, num_samples), seed)

    @classmethod
    def from_model(
        cls, model: DuelModel, *, num_samples: int | None = None, seed: int | None = None
    ) -> Self:
        """The exact posterior for another model's data and fit.

        Args:
            model: A ``HallucinationBeliever`` or a ``SkewGP``.
            num_samples: As in the constructor.
            seed: None follows ``torch.manual_seed``.

        Returns:
            An independent model with copies of the kernel, mean, transform and judges.
        """
        if not isinstance(model, DuelModel):
            raise TypeError(
                f"model must be a HallucinationBeliever or SkewGP, got {type(model).__name__}."
            )
        data = model.draws.data
        return model._derive(cls, data, configure_sampling(data, num_samples), seed)

    @property
    def num_samples(self) -> int:
        return len(self.draws.get_current().margins)

    @property
    def _input_batch_shape(self) -> torch.Size:  # type: ignore[override]
        return self.draws.data.batch_shape + (self.num_samples,)  # noqa: RUF005

    def _build_posterior(
        self, X: Tensor, noise: Tensor | None, judge: int | None
    ) -> GPyTorchPosterior:
        gp, (embedded, basis, _), covariance = self._project(X, judge)
        batch_shape, count = self.draws.data.batch_shape, gp.weights.shape[2]
        mean, basis = (
            unflatten_batch(x, batch_shape) for x in (gp.prior.compute_mean(embedded), basis)
        )
        parts = mean, basis, gp.weights.view(*batch_shape, *gp.weights.shape[1:])
        # As for BoTorch's fully Bayesian models, noise may have a dimension for the components.
        shape = () if noise is None else noise.shape[:-2]
        if len(shape) <= basis.ndim - 2 and shape != (*batch_shape, count):
            return SharedCovarianceMixture(*parts, add_noise(covariance, noise))
        components = SharedCovarianceMixture(*parts, covariance).distribution
        covariance = add_noise(components.lazy_covariance_matrix, noise)
        return GaussianMixturePosterior(MultivariateNormal(components.mean, covariance))

    def _transform_posterior(
        self, posterior: GPyTorchPosterior, transform: PosteriorTransform, X: Tensor
    ) -> GPyTorchPosterior:
        result = transform(GaussianMixturePosterior(posterior.distribution), X=X.unsqueeze(-3))
        return (
            GaussianMixturePosterior(result.distribution)
            if type(result) is GPyTorchPosterior
            else result
        )

    def diagnostics(self) -> Diagnostics:
        """Check the chains with arviz-stats.

        Returns:
            The worst values over all margins. Trust an ESS above 400 with an R-hat below 1.01.
        """
        from arviz_stats.base import array_stats

        count = self.draws.data.observations.comparison_count
        margins = self.draws.get_current().margins[..., :count].flatten(1).cpu()
        if not margins.numel():  # Without answers, the posterior is Gaussian exactly.
            return Diagnostics(float("inf"), 1.0)
        length = -(-len(margins) // CHAIN_COUNT)
        chains = margins[: len(margins) // length * length].T.unflatten(1, (-1, length)).numpy()
        return Diagnostics(
            float(array_stats.ess(chains).min()), float(array_stats.rhat(chains).max())
        )

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **kwargs: Any
    ) -> Self:
        """Add measurements of the utility, and draw the margins again.

        Args:
            X: ``batch x n x d``.
            Y: ``batch x n x 1``, in the units of the posterior.
            noise: Their variance, by default the judge's.
            kwargs: Ignored.

        Returns:
            A new model with these hyperparameters.
        """
        self._check_values(X, Y)
        if max(X.ndim, Y.ndim) > self.datapoints.ndim:
            self.fantasize()
        return self._condition_on_measurements(X, Y, noise)

    def fantasize(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "SkewGP takes no batch of fantasies: each would need hallucinations of its own. "
            "Use HallucinationBeliever to look ahead."
        )

    get_fantasy_model = fantasize
