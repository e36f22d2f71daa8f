"""Results as SymPy numbers that are printable at any length.

Python raises on str() of an int of more than 4,300 digits, and so do SymPy's printers.
The subclasses here print through GMP, which leaves the interpreter's limit unchanged.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from gmpy2 import mpq, mpz
from sympy.polys.domains import EXRAW
from sympy.polys.matrices import DomainMatrix
from sympy.printing.pretty.stringpict import prettyForm

from exact_polytope.rationals import Rational

# The fewest digits that an interpreter may be limited to, at over three bits each.
_SAFE_BITS = 3 * sys.int_info.str_digits_check_threshold


def to_sympy(value: Rational) -> sympy.Rational:
    """Convert a reduced fraction to SymPy without recomputing the gcd."""
    p, q = int(value.numerator), int(value.denominator)
    if max(p.bit_length(), q.bit_length()) <= _SAFE_BITS:
        return sympy.Rational.from_coprime_ints(p, q)
    return LongInteger(p) if q == 1 else LongRational.from_coprime_ints(p, q)


def to_sympy_matrix(rows: Sequence[Sequence[Rational]]) -> sympy.Matrix:
    """Build a matrix of printable entries, which ``sympy.Matrix(rows)`` would convert back."""
    entries = [[to_sympy(value) for value in row] for row in rows]
    return DomainMatrix(entries, (len(entries), len(entries[0])), EXRAW).to_Matrix()


def _wrap_printable(method: Callable[..., Any]) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        result = method(*operands)
        return to_sympy(result) if isinstance(result, sympy.Rational) else result

    return operate


class _LongNumber:
    """Printing and arithmetic for a number of any length."""

    __slots__ = ()
    p: int
    q: int

    def __init_subclass__(cls) -> None:
        binary = ["add", "sub", "mul", "truediv"]
        for name in [*binary, *(f"r{name}" for name in binary), "neg", "abs", "pow"]:
            base = getattr(cls.__bases__[-1], f"__{name}__")
            setattr(cls, f"__{name}__", _wrap_printable(base))

    def __hash__(self) -> int:
        return hash(sympy.Rational.from_coprime_ints(self.p, self.q))

    def _sympystr(self, printer: Any) -> str:
        return str(mpq(self.p, self.q))

    def _sympyrepr(self, printer: Any) -> str:
        return f"Rational({mpz(self.p)}, {mpz(self.q)})"

    def _pretty(self, printer: Any) -> prettyForm:
        return prettyForm(self._sympystr(printer))

    def _latex(self, printer: Any) -> str:
        sign, numerator = "- " * (self.p < 0), mpz(abs(self.p))
        return (
            f"{sign}{numerator}" if self.q == 1 else rf"{sign}\frac{{{numerator}}}{{{mpz(self.q)}}}"
        )

    def _repr_latex_(self) -> str:
        """Show the leading digits and the digit count, since long LaTeX renders slowly."""
        digits = len(str(mpz(max(abs(self.p), self.q))))
        value = sympy.latex(sympy.N(self))
        return rf"$\displaystyle {value}\ldots \quad \text{{(exact, {digits:,} digits)}}$"


class LongRational(_LongNumber, sympy.Rational):
    """A ``sympy.Rational`` that may be too long for ``str(int)``."""

    __slots__ = ()


class LongInteger(_LongNumber, sympy.Integer):
    """A ``sympy.Integer`` that may be too long for ``str(int)``."""

    __slots__ = ()
