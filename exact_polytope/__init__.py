"""Exact integration over polytopes, and exact Bayesian preference learning."""

from exact_polytope.budget import BudgetExceededError
from exact_polytope.comparison.comparator import compare
from exact_polytope.comparison.report import Check, Comparison
from exact_polytope.geometry.polytope import Polytope
from exact_polytope.preferences.posterior import PreferencePosterior
from exact_polytope.symbolic.integration import integrate
from exact_polytope.symbolic.xadd import XADD

__all__ = [
    "XADD",
    "BudgetExceededError",
    "Check",
    "Comparison",
    "Polytope",
    "PreferencePosterior",
    "compare",
    "integrate",
]
