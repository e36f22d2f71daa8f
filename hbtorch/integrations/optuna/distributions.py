"""Converts between Optuna's distributions and an optimiser's named parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from hbtorch.spaces import Categorical, Float, Integer, Parameter

SearchSpace = dict[str, BaseDistribution]


def to_parameter(distribution: BaseDistribution) -> Parameter:
    """The optimiser's parameter with the same values."""
    match distribution:
        case CategoricalDistribution():
            return Categorical(_get_choices(distribution))
        case FloatDistribution(low=low, high=high, log=log, step=step):
            return Float(low, high, log, step)
        case IntDistribution(low=low, high=high, log=log, step=step):
            return Integer(low, high, log, None if step == 1 else step)
    raise ValueError(f"Expected a float, int or categorical distribution, got {distribution!r}.")


def to_item(params: dict[str, Any], space: dict[str, Any]) -> dict[str, Any] | None:
    """The optimiser's item for a trial's ``params``, or None if a value is out of range.

    A parameter that the trial lacks takes the centre of its range, or its first choice.
    """
    item = {}
    for name, distribution in space.items():
        if name not in params:
            value = _get_default(to_parameter(distribution))
        elif isinstance(distribution, CategoricalDistribution):
            value = _get_choices(distribution)[int(distribution.to_internal_repr(params[name]))]
        elif not distribution.low <= (value := params[name]) <= distribution.high:
            return None
        item[name] = value
    return item


def to_params(item: dict[str, Any], space: dict[str, Any]) -> dict[str, Any]:
    """The inverse of ``to_item``."""
    params = dict(item)
    for name, distribution in space.items():
        if isinstance(distribution, CategoricalDistribution):
            params[name] = distribution.choices[_get_choices(distribution).index(item[name])]
    return params


def _get_choices(distribution: CategoricalDistribution) -> Sequence[Any]:
    """The choices, or their indices if ``Categorical`` rejects one, such as infinity."""
    try:
        return Categorical(distribution.choices).choices
    except ValueError:
        return range(len(distribution.choices))


def _get_default(parameter: Parameter) -> Any:
    if isinstance(parameter, Categorical):
        return parameter.choices[0]
    low, high = parameter.low, parameter.high
    centre = math.sqrt(low) * math.sqrt(high) if parameter.log else (low + high) / 2
    return round(centre) if isinstance(parameter, Integer) else centre
