"""`compare`: test a sampler's draws of the weights against the exact posterior."""

from math import inf, sqrt
from typing import Any

import numpy as np
lazy from arviz_stats.base import array_stats
lazy from scipy.special import ndtri

from exact_polytope.comparison.quantities import Floats, Pairs, Quantity, QuantityFactory
from exact_polytope.comparison.report import Check, Comparison
from exact_polytope.preferences.distribution import Vector
from exact_polytope.preferences.features import FeatureMap
from exact_polytope.preferences.posterior import PreferencePosterior
from exact_polytope.rationals import parse_sequence

MIN_EFFECTIVE_DRAWS = 100


def compare(
    posterior: PreferencePosterior,
    draws: Any,
    *,
    weights: Any = None,
    prior_std: Any = None,
    items: Any = None,
    duels: Any = None,
    false_alarm: float = 0.01,
) -> Comparison:
    """Check draws of w against the exact mean, covariance, duel probabilities and best item.

    Args:
        posterior: the exact posterior.
        draws: n x dimension, with each chain's draws consecutive and in order.
        weights: n importance weights, in any scale.
        prior_std: if the draws have the prior N(0, prior_std²) and the same likelihood, that
            standard deviation, one or one for each weight. They are then reweighted to the uniform
            prior. A flat prior needs draws that are conditioned on its equalities.
        items: the candidates for the best item. By default, the items of the posterior's duels
            in order of appearance, then each unit vector of features, then the zero vector.
        duels: pairs ``(a, b)`` whose answers' probabilities to check. By default, the six most
            uncertain duels among the items.
        false_alarm: the largest probability with which a correct sampler may fail.

    Returns:
        The report, which is true if the draws pass.

    Raises:
        ValueError: if an argument has the wrong shape or is not finite.
    """
    if not isinstance(posterior, PreferencePosterior):
        raise ValueError(f"posterior must be a PreferencePosterior, got {type(posterior).__name__}")
    if not 0 < false_alarm < 1:
        raise ValueError(f"false_alarm must be between 0 and 1, got {false_alarm}")
    draws = _parse_floats(draws, "draws")
    if draws.ndim != 2 or draws.shape[1] != posterior.dimension or len(draws) < 4:
        raise ValueError(
            f"draws must have shape n x {posterior.dimension} with n >= 4, got {draws.shape}"
        )
    distribution, feature_map = posterior._distribution, posterior._feature_map
    factory = QuantityFactory(distribution)
    weights = _parse_weights(weights, len(draws))
    if prior_std is not None:
        is_outside = factory.find_violations(draws, distribution.prior.get_rows(), tolerance=0)
        weights = _reweight_to_uniform(draws, weights * ~is_outside, prior_std)
    weights = weights / weights.max()
    weights = weights / weights.mean()
    pool = _build_default_items(posterior) if items is None else feature_map.parse_pool(items, 1)
    best = distribution.find_best(pool)
    pairs = factory.select_duels(pool) if duels is None else _parse_duels(duels, feature_map)
    moments = factory.build_moments()
    # An answer that is certain only restates the support, so it is checked only on request.
    answers = [q for q in factory.build_answers(pairs) if q.variance or duels is not None]
    others = [*answers, *factory.build_best_margin(pool, best), factory.build_support()]
    threshold = -float(ndtri(false_alarm / (len(moments) + len(others)) / 2))  # Bonferroni
    checks = [_estimate_quantity(quantity, draws, weights, threshold) for quantity in moments]
    effective = min([check.effective_draws for check in checks], default=len(draws))
    # A rare event occurs too seldom to show the chain's autocorrelation, but the moments show it.
    checks += [_estimate_quantity(q, draws, weights, threshold, effective) for q in others]
    return Comparison(
        checks=tuple(checks),
        threshold=threshold,
        false_alarm=false_alarm,
        num_draws=len(draws),
        effective_draws=effective,
        min_effective_draws=MIN_EFFECTIVE_DRAWS,
        best_item=best,
        sampled_best_item=int(np.argmax(np.array(pool, dtype=float) @ (weights @ draws))),
    )


def _parse_floats(values: Any, name: str) -> Floats:
    try:
        array = np.asarray(values).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise ValueError(f"{name} must be finite, but {name}[{index}] has NaN or infinity")
    return array


def _parse_duels(duels: Any, feature_map: FeatureMap) -> Pairs:
    pairs = {}
    for index, duel in enumerate(parse_sequence(duels, "duels")):
        name = f"duels[{index}]"
        if len(pair := parse_sequence(duel, name)) != 2:
            raise ValueError(f"{name} must be a pair of items, got {len(pair)} items")
        a, b = (feature_map.parse_features(item, f"{name}[{i}]") for i, item in enumerate(pair))
        pairs[f"duel {index}"] = a, b
    return pairs


def _parse_weights(weights: Any, draw_count: int) -> Floats:
    weights = np.ones(draw_count) if weights is None else _parse_floats(weights, "weights")
    if weights.shape != (draw_count,):
        raise ValueError(f"weights must have shape ({draw_count},), got {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("weights must not be negative, nor all zero; exponentiate log weights")
    return weights


def _reweight_to_uniform(draws: Floats, weights: Floats, prior_std: Any) -> Floats:
    """Divide ``weights``, which are 0 outside the uniform prior, by the Gaussian density."""
    std, dimension = _parse_floats(prior_std, "prior_std"), draws.shape[1]
    if std.shape not in ((), (dimension,)) or std.min() <= 0:
        raise ValueError(f"prior_std must be one positive number or {dimension}, got {prior_std}")
    if not weights.any():
        raise ValueError("no draw lies within the bounds of the prior, so none can be reweighted")
    log_ratios = np.where(weights > 0, ((draws / std) ** 2).sum(axis=1) / 2, -np.inf)
    return weights * np.exp(log_ratios - log_ratios.max())


def _build_default_items(posterior: PreferencePosterior) -> list[Vector]:
    evaluate, size = posterior._feature_map.evaluate, posterior.dimension
    duel_items = [evaluate(item) for duel in posterior.duels for item in (duel.a, duel.b)]
    units = map(tuple, np.eye(size + 1, size, dtype=int).tolist())
    return list(dict.fromkeys([*duel_items, *units]))


def _estimate_quantity(
    quantity: Quantity,
    draws: Floats,
    weights: Floats,
    threshold: float,
    max_effective: float = inf,
) -> Check:
    """A self-normalised importance estimate, with at most ``max_effective`` effective draws."""
    values = quantity.function(draws)
    weighted_values = values[weights > 0]
    if weighted_values.min() == weighted_values.max():
        estimate = float(weighted_values[0])
        effective = 1.0 if max_effective == inf else max_effective
        error = sqrt(quantity.variance / effective)
    else:
        estimate = float(np.mean(weights * values))
        variance = float(np.mean(weights * (values - estimate) ** 2))
        residuals = weights * (values - estimate)  # the delta method
        std = float(residuals.std())
        chain_ess = float(array_stats.ess(residuals[None] / std, method="mean"))
        effective = min(chain_ess * variance / std**2, max_effective)
        # A skewed or short sample underestimates its variance when its mean has the largest error.
        skewness = abs(float(np.mean((residuals / std) ** 3)))
        inflation = 1 + (skewness * threshold / 3 + 1) / sqrt(chain_ess)
        error = inflation * sqrt(max(variance, quantity.variance) / effective)
    return Check(quantity.kind, quantity.name, quantity.exact, estimate, error, effective)
