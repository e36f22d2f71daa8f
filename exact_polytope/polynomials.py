"""SymPy expressions as sparse polynomials with rational coefficients.

A subexpression that is not a number, a sum, a product or a non-negative integer power is an *atom*,
and becomes a generator of the ring: symbols, but also √2 or sin(c). Symbolic coefficients are
represented this way.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from math import comb, prod
from typing import Any

import sympy
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.polys.rings import PolyElement, PolyRing

from exact_polytope.budget import MAX_TERMS, check_limit
from exact_polytope.printing import to_sympy
from exact_polytope.rationals import (
    Rational,
    Row,
    parse_rational,
    parse_sequence,
    scale_to_integers,
)

type TermCheck = Callable[[int], None]
"""Raises ``BudgetExceededError`` if a number of terms is too large."""

VARIABLE_TYPES = sympy.Symbol, sympy.Indexed, MatrixElement
INFINITIES = frozenset({sympy.oo, -sympy.oo})
_BITS_PER_TERM = 2048  # A longer coefficient counts as several terms.
_PRODUCTS_PER_TERM = 64  # This many products of two terms count as one term.


def is_variable(expression: Any) -> bool:
    """Whether ``expression`` is a symbol, or an element of an ``IndexedBase`` or matrix symbol."""
    return isinstance(expression, VARIABLE_TYPES)


def parse_expression(expression: Any, name: str) -> sympy.Basic:
    """Replace floats by the decimals that they print as, and evaluate comparisons with ±oo."""
    if isinstance(expression, bool):
        return sympy.true if expression else sympy.false
    if not isinstance(expression, sympy.Basic):
        return to_sympy(parse_rational(expression, name))
    if isinstance(expression, sympy.Poly):
        expression = expression.as_expr()
    if expression.is_Matrix:
        raise ValueError(f"{name} must be a scalar expression, got a matrix")
    nodes, pending = set(), [expression]
    while pending:
        if (node := pending.pop()) not in nodes:
            nodes.add(node)
            pending += node.args
    if sympy.nan in nodes:
        raise ValueError(f"{name} contains NaN")
    floats = {node: to_sympy(parse_rational(node, name)) for node in nodes if node.is_Float}
    expression = expression.xreplace(floats)
    if any(isinstance(node, sympy.Contains) for node in nodes):
        expression = expression.replace(sympy.Contains, _expand_membership)
    if not INFINITIES.isdisjoint(nodes):
        expression = expression.replace(lambda node: node.is_Relational, _evaluate_infinite_bound)
    return expression


def _expand_membership(element: sympy.Expr, domain: sympy.Set) -> sympy.Basic:
    if not hasattr(domain, "as_relational"):
        raise ValueError(f"conditions must be linear inequalities, got membership in {domain}")
    return domain.as_relational(element)


def _evaluate_infinite_bound(relation: sympy.Rel) -> sympy.Basic:
    """Evaluate a relation such as ``x < oo``, in which every variable is a finite real number."""
    infinite = [INFINITIES.intersection(sympy.Add.make_args(side)) for side in relation.args]
    if any(infinite) and not all(infinite):
        return relation.func(*[sum(terms, sympy.S.Zero) for terms in infinite])
    return relation


def parse_symbols(symbols: Any, name: str = "symbols") -> tuple[sympy.Expr, ...]:
    """Convert one variable, or a sequence of distinct variables, to a tuple."""
    if isinstance(symbols, sympy.MatrixSymbol | sympy.MatrixBase):
        symbols = sympy.Matrix(symbols).flat()
    variables = [symbols] if is_variable(symbols) else parse_sequence(symbols, name)
    if not all(map(is_variable, variables)) or len(set(variables)) < len(variables):
        raise ValueError(f"{name} must be different SymPy symbols, got {symbols!r}")
    return tuple(variables)


def is_arithmetic(expression: sympy.Basic) -> bool:
    """Whether polynomials are closed under the outermost operation of ``expression``."""
    if expression.is_Pow:
        return bool(expression.exp.is_Integer and expression.exp >= 0)
    return expression.is_Add or expression.is_Mul


def find_atoms(expression: sympy.Basic, containers: tuple[type, ...] = ()) -> Iterator[sympy.Expr]:
    """Yield the atoms of ``expression``, descending into the types in ``containers`` as well."""
    if expression.is_Symbol:
        yield expression
    elif expression.is_Rational:
        return
    elif is_arithmetic(expression) or isinstance(expression, containers):
        for argument in expression.args:
            yield from find_atoms(argument, containers)
    elif not isinstance(expression, sympy.Expr):
        raise ValueError(f"expected a polynomial, got {expression}")
    elif expression.has(*INFINITIES, sympy.zoo):
        raise ValueError(f"values must be finite, got {expression}")
    else:
        yield expression


def build_ring(atoms: Iterable[sympy.Expr], variables: Sequence[sympy.Expr] = ()) -> PolyRing:
    """The ring whose generators are ``variables``, followed by the other ``atoms``."""
    return _build_cached_ring(tuple(variables), frozenset(atoms).difference(variables))


@lru_cache(maxsize=64)
def _build_cached_ring(variables: tuple[sympy.Expr, ...], atoms: frozenset[sympy.Expr]) -> PolyRing:
    return PolyRing([*variables, *sorted(atoms, key=sympy.default_sort_key)], sympy.QQ)


def expand_polynomial(expression: sympy.Expr, ring: PolyRing, check: TermCheck) -> PolyElement:
    """Expand an expression whose atoms generate ``ring``, calling ``check`` before each product."""
    if expression.is_Rational:
        return ring.ground_new(ring.domain(expression.p, expression.q))
    if not is_arithmetic(expression):
        return ring.gens[ring.symbols.index(expression)]
    if expression.is_Pow:
        base = expand_polynomial(expression.base, ring, check)
        return raise_to_power(base, int(expression.exp), check)
    first, *others = expression.args
    if expression.is_Mul and first.is_Rational and len(others) == 1:
        return expand_polynomial(others[0], ring, check).mul_ground(ring.domain(first.p, first.q))
    parts = [expand_polynomial(argument, ring, check) for argument in expression.args]
    if expression.is_Mul:
        return reduce(partial(multiply_polynomials, check=check), parts)
    total = sum(parts[1:], parts[0])
    check(len(total))
    return total


def multiply_polynomials(left: PolyElement, right: PolyElement, check: TermCheck) -> PolyElement:
    """Multiply two polynomials, after passing a bound on the size and the cost to ``check``."""
    if len(left) > 1 and len(right) > 1:
        product_count = len(left) * len(right)
        if product_count > _PRODUCTS_PER_TERM:
            term_count = min(product_count, _count_monomials([(left, 1), (right, 1)]))
            check(max(term_count, product_count // _PRODUCTS_PER_TERM))
    return left * right


def raise_to_power(base: PolyElement, exponent: int, check: TermCheck) -> PolyElement:
    """Compute ``base ** exponent``, after passing a bound on its size to ``check``."""
    if exponent == 0 or not base:
        return base if exponent else base.ring.one
    term_count = estimate_power_size(base, exponent, check)
    if len(base) <= 5 and comb(len(base) + exponent - 1, exponent) <= term_count:
        return base**exponent  # SymPy enumerates the multinomial terms of so short a base.
    if (len(base) - 1) * 4 >= exponent:
        return reduce(partial(multiply_polynomials, check=check), [base] * exponent)
    root = raise_to_power(base, exponent // 2, check)
    square = multiply_polynomials(root, root, check)
    return multiply_polynomials(square, base, check) if exponent % 2 else square


def estimate_power_size(base: PolyElement, exponent: int, check: TermCheck) -> int:
    """Bound the number of terms of ``base ** exponent``, and pass its size to ``check``."""
    check(exponent)
    term_count = min(comb(len(base) + exponent - 1, exponent), _count_monomials([(base, exponent)]))
    bits = max(int(value.numerator * value.denominator).bit_length() for value in base.values())
    check(term_count * (1 + exponent * bits // _BITS_PER_TERM))
    return term_count


def _count_monomials(factors: Sequence[tuple[PolyElement, int]]) -> int:
    """Count the monomials within the degrees of a product of (base, exponent) pairs."""
    scaled = [[exponent * degree for degree in base.degrees()] for base, exponent in factors]
    degrees = list(filter(None, map(sum, zip(*scaled, strict=True))))
    low, high = (
        sum(exponent * extreme(map(sum, base)) for base, exponent in factors)
        for extreme in (min, max)
    )
    size = len(degrees)
    in_degree_range = comb(high + size, size) - (comb(low - 1 + size, size) if low else 0)
    return min(in_degree_range, prod(degree + 1 for degree in degrees))


def require_polynomial(atoms: Iterable[sympy.Expr], variables: Iterable[sympy.Expr]) -> None:
    """Raise ``ValueError`` if an atom contains one of ``variables``, as sin(x) and 1/x do."""
    variables = set(variables)
    for atom in atoms:
        if atom.is_Symbol or atom in variables:
            continue
        if contained := [variable for variable in variables if atom.has_free(variable)]:
            names = ", ".join(sorted(map(str, contained)))
            raise ValueError(
                f"the integrand must be a polynomial in {names}, and any condition linear, "
                f"but it contains {atom}"
            )


def to_row(form: PolyElement) -> Row:
    """Convert ``form >= 0`` to a row over all generators of its ring."""
    symbols = form.ring.symbols
    row = [0] * (len(symbols) + 1)
    for exponents, value in form.items():
        index = exponents.index(max(exponents)) if any(exponents) else -1
        if index >= 0 and (
            sum(exponents) > 1 or not (is_variable(symbols[index]) or symbols[index].is_comparable)
        ):
            raise ValueError(
                f"conditions must be linear with rational coefficients, but one compares "
                f"{form.as_expr()} with 0, which is non-linear"
            )
        row[index] = parse_rational(value, "a coefficient")
    return scale_to_integers(row)


def to_affine_form(
    expression: sympy.Expr, variables: Sequence[sympy.Expr]
) -> list[Rational] | None:
    """The rational coefficients of ``variables`` and the constant term, or None if not affine."""
    ring = build_ring(find_atoms(expression), variables)
    check = partial(check_limit, limit=MAX_TERMS, unit="terms")
    size = len(variables)
    form = [0] * (size + 1)
    for exponents, value in expand_polynomial(expression, ring, check).items():
        if sum(exponents) > 1 or any(exponents[size:]):
            return None
        form[exponents.index(1) if any(exponents) else -1] = parse_rational(value, "a coefficient")
    return form
