"""The map from an item's attributes to the features in which its utility is linear."""

import re
from collections.abc import Mapping
from typing import Any

import sympy

from exact_polytope.polynomials import is_variable, parse_expression, parse_symbols
from exact_polytope.printing import to_sympy
from exact_polytope.rationals import Rational, parse_rational, parse_sequence, parse_vector

_SIGNIFICANT_DIGITS = 15


class FeatureMap:
    """Evaluates SymPy ``features`` of ``attributes``, or is the identity if they are None."""

    def __init__(self, dimension: int, features: Any = None, attributes: Any = None) -> None:
        self._dimension = dimension
        self.features: tuple[sympy.Basic, ...] | None = None
        self.attributes: tuple[sympy.Expr, ...] | None = None
        if features is None:
            if attributes is not None:
                raise ValueError("attributes names the symbols of features, but features is None")
            return
        if isinstance(features, sympy.MatrixBase):
            features = features.flat()
        self.features = tuple(
            parse_expression(feature, f"features[{index}]")
            for index, feature in enumerate(parse_sequence(features, "features"))
        )
        if len(self.features) != dimension:
            raise ValueError(
                f"dimension is the number of weights, so it must equal the number of features: "
                f"got dimension={dimension} and {len(self.features)} features"
            )
        variables = list(dict.fromkeys(v for f in self.features for v in _find_variables(f)))
        if attributes is not None:
            self.attributes = parse_symbols(attributes, "attributes")
            if missing := [variable for variable in variables if variable not in self.attributes]:
                raise ValueError(f"features contain {missing}, which attributes does not list")
        elif variables == sorted(variables, key=_get_sort_key):
            self.attributes = tuple(variables)
        else:
            raise ValueError(
                f"the order of an item's attributes is ambiguous: features introduce them as "
                f"{variables}, which is not alphabetical. Pass the order as attributes=[...]"
            )

    def parse_item(self, item: Any, name: str) -> tuple[Rational, ...]:
        """Convert an item's attributes exactly. With features, they may be a mapping by symbol."""
        if self.attributes is None:
            return parse_vector(item, name, self._dimension)
        if isinstance(item, Mapping):
            values = {str(key): value for key, value in item.items()}
            if missing := [a for a in map(str, self.attributes) if a not in values]:
                raise ValueError(f"{name} has no value for the attributes {missing}")
            item = [values[str(attribute)] for attribute in self.attributes]
        name = f"{name}, which has the attributes {self.attributes},"
        return parse_vector(item, name, len(self.attributes))

    def evaluate(self, item: tuple[Rational, ...]) -> tuple[Rational, ...]:
        """The features of a parsed item. An irrational value is rounded."""
        if self.features is None or self.attributes is None:
            return item
        point = dict(zip(self.attributes, map(to_sympy, item), strict=True))
        return tuple(_evaluate_feature(feature, point) for feature in self.features)

    def parse_features(self, item: Any, name: str) -> tuple[Rational, ...]:
        return self.evaluate(self.parse_item(item, name))

    def parse_pool(self, items: Any, min_count: int) -> list[tuple[Rational, ...]]:
        """The features of each of at least ``min_count`` items."""
        rows = parse_sequence(items, "items")
        if len(rows) < min_count:
            raise ValueError(f"items must have at least {min_count} rows, got {len(rows)}")
        return [self.parse_features(row, f"items[{index}]") for index, row in enumerate(rows)]


def _evaluate_feature(feature: sympy.Basic, point: dict[sympy.Expr, sympy.Expr]) -> Rational:
    value = feature.xreplace(point)
    if isinstance(value, sympy.logic.boolalg.BooleanAtom):
        return int(bool(value))
    if not value.is_Rational:
        value = value.evalf(_SIGNIFICANT_DIGITS)
        if not (value.is_Float or value.is_zero):
            raise ValueError(f"the feature {feature} is not a finite real number at {point}")
        value = str(value)
    return parse_rational(value, f"the feature {feature}")


def _find_variables(expression: sympy.Basic) -> list[sympy.Expr]:
    """The variables of an expression in alphabetical order, with ``x[0]`` as one variable."""
    if is_variable(expression):
        return [expression]
    variables = {variable for part in expression.args for variable in _find_variables(part)}
    return sorted(variables, key=_get_sort_key)


def _get_sort_key(variable: sympy.Expr) -> list[str | int]:
    """Alphabetical order, in which x2 precedes x10."""
    parts = re.split(r"(\d+)", str(variable))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
