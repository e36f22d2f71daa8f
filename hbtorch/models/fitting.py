"""What ``fit_gpytorch_mll`` does with a model of duels."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from botorch.exceptions import OptimizationWarning, UnsupportedError

from hbtorch.gp.fit import fit_hyperparameters
from hbtorch.models.hallucinations import HallucinationCache

# Tighter ones take longer, for a gain in evidence that is far below its statistical error.
TOLERANCES: dict[str, Any] = {"tolerance": 5e-3, "ep_tolerance": 5e-2}
# BoTorch's options for retrying a failed fit. This fit recovers by itself, so they are satisfied.
RETRY_OPTIONS = {"max_attempts", "warning_handler", "caught_exception_types"}


def parse_fit_options(
    optimizer_kwargs: dict[str, Any] | None, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of ``fit_gpytorch_mll`` as limits for ``fit_hyperparameters``."""
    given = dict(optimizer_kwargs or {})
    options = dict(given.pop("options", None) or {})
    limits = {
        "timeout": given.pop("timeout_sec", None),
        "max_iterations": options.pop("maxiter", None),
    }
    unknown = [name for name, value in (kwargs | given | options).items() if value is not None]
    if unknown := sorted(set(unknown) - RETRY_OPTIONS):
        raise UnsupportedError(
            f"The fit by EP's evidence does not take {unknown}. Its options are "
            "optimizer_kwargs={'timeout_sec': ..., 'options': {'maxiter': ...}}."
        )
    return {name: limit for name, limit in limits.items() if limit is not None}


def fit_model(draws: HallucinationCache, **limits: Any) -> bool:
    """Maximise the evidence of a model's data, and return whether any hyperparameter changed.

    Raises:
        ValueError: EP converges at no setting that the fixed hyperparameters allow.
    """
    prior, data = draws.prior, draws.data
    cache_key = prior.get_cache_key()
    prior.learn_input_scale(data)
    if data.observations.row_count:
        with torch.no_grad():
            evidence, start = prior.create_evidence(data)
        result = fit_hyperparameters(evidence, start, draws.sites, **TOLERANCES, **limits)
        if not result.is_valid.all():
            raise draws.describe_failure("EP does not converge.")
        if not limits and not result.is_converged.all():
            message = "The fit reached its iteration limit. Fit again to continue from this point."
            warnings.warn(message, OptimizationWarning, stacklevel=4)
        if not torch.equal(result.vector, start):
            prior.set_values(evidence.hyperprior.unflatten(result.vector))
            draws.sites = result.sites
    return prior.get_cache_key() != cache_key
