"""SymPy integrands, split into the terms that each integration formula takes."""

from functools import partial

import sympy

from exact_polytope.budget import check_limit
from exact_polytope.geometry.integrals import Exponents, integrate_polynomials
from exact_polytope.geometry.linear_forms import (
    expand_form,
    integrate_exponential,
    integrate_power,
)
from exact_polytope.geometry.regions import Region
from exact_polytope.polynomials import (
    build_ring,
    expand_polynomial,
    find_atoms,
    require_polynomial,
    to_affine_form,
)
from exact_polytope.printing import to_sympy
from exact_polytope.rationals import Rational, parse_rational

# Below these exponents, of a sum and of one variable, expansion is cheaper than a separate pass.
_MIN_SUM_EXPONENT = 3
_MIN_VARIABLE_EXPONENT = 8


class Integrand:
    """A polynomial, plus multiples of powers and of exponentials of affine forms.

    Raises:
        ValueError: if ``expression`` has another kind of term.
        BudgetExceededError: if the polynomial has more than ``max_terms`` terms.
    """

    def __init__(
        self, expression: sympy.Expr, variables: tuple[sympy.Expr, ...], max_terms: int
    ) -> None:
        self._variables, self._max_terms = variables, max_terms
        # Each is a coefficient, a form, and an exponent or None for the exponential.
        self._form_terms: list[tuple[sympy.Expr, list[Rational], int | None]] = []
        list(find_atoms(expression))  # Validates that it is a finite scalar expression.
        remainder = self._extract_form_terms(expression, sympy.S.One)
        ring = build_ring(find_atoms(remainder), variables)
        require_polynomial(ring.symbols, variables)
        check = partial(check_limit, limit=max_terms, unit="terms")
        size = len(variables)
        self._constants = ring.symbols[size:]
        self._polynomials: dict[Exponents, dict[Exponents, Rational]] = {}
        for powers, value in expand_polynomial(remainder, ring, check).items():
            polynomial = self._polynomials.setdefault(powers[size:], {})
            polynomial[powers[:size]] = parse_rational(value, "a coefficient")

    def integrate(self, region: Region) -> sympy.Expr:
        """The integral over a bounded region, in the measure of its chart."""
        chart, cells = region
        polynomials = list(self._polynomials.values())
        values = integrate_polynomials(cells, chart.coordinates, polynomials, None, self._max_terms)
        terms = [
            sympy.Mul(*map(pow, self._constants, powers, strict=True)) * to_sympy(value)
            for powers, (value,) in zip(self._polynomials, values, strict=True)
        ]
        for coefficient, form, exponent in self._form_terms:
            expansion = expand_form(cells, chart.restrict_form(form))
            if exponent is None:
                terms += [
                    coefficient * to_sympy(factor) * sympy.exp(to_sympy(value))
                    for value, factor in integrate_exponential(expansion).items()
                ]
            else:
                value = integrate_power(expansion, exponent, self._max_terms)
                terms.append(coefficient * to_sympy(value))
        total = sympy.Add(*terms)
        return to_sympy(total) if total.is_Rational else total

    def _extract_form_terms(self, expression: sympy.Expr, multiplier: sympy.Expr) -> sympy.Expr:
        """Record the powers and exponentials in ``multiplier * expression``; return the rest."""
        if expression.is_Add:
            terms = [self._extract_form_terms(term, multiplier) for term in expression.args]
            return expression if tuple(terms) == expression.args else sympy.Add(*terms)
        factors = sympy.Mul.make_args(expression)
        varying = [factor for factor in factors if factor.has(*self._variables)]
        if not varying:
            return expression
        if len(varying) == 1 and varying[0].is_Add:
            constant = sympy.Mul(*[factor for factor in factors if factor is not varying[0]])
            return constant * self._extract_form_terms(varying[0], multiplier * constant)
        if all(isinstance(factor, sympy.exp) for factor in varying):
            argument = sympy.expand_mul(sympy.Add(*[factor.exp for factor in varying]))
            offset, base = argument.as_independent(*self._variables, as_Add=True)
            multiplier, exponent = multiplier * sympy.exp(offset), None
        elif len(varying) == 1 and varying[0].is_Pow and varying[0].exp.is_Integer:
            base, exponent = varying[0].base, int(varying[0].exp)
            if exponent < (_MIN_SUM_EXPONENT if base.is_Add else _MIN_VARIABLE_EXPONENT):
                return expression
        else:
            return expression
        if (form := to_affine_form(base, self._variables)) is None:
            return expression
        constant = sympy.Mul(*[factor for factor in factors if factor not in varying])
        self._form_terms.append((multiplier * constant, form, exponent))
        return sympy.S.Zero
