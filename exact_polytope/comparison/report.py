"""The report that `compare` returns, as data, as text and as HTML."""

from dataclasses import dataclass
from html import escape
from math import copysign, inf, isclose
from typing import Literal, get_args

type Kind = Literal["mean", "covariance", "duel", "best", "support"]

_HEADER = ("quantity", "exact", "draws", "std. error", "z", "ESS", "")


@dataclass(frozen=True)
class Check:
    """One posterior expectation, exact and as the draws estimate it.

    Attributes:
        kind: the family of the quantity.
        name: the quantity, such as ``cov(w[0], w[1])``.
        exact: its true value.
        estimate: its weighted mean over the draws.
        standard_error: the Monte Carlo standard error of the estimate.
        effective_draws: the number of independent, unweighted draws that would estimate it as well.
    """

    kind: Kind
    name: str
    exact: float
    estimate: float
    standard_error: float
    effective_draws: float

    @property
    def z(self) -> float:
        """The error, in standard errors."""
        error = self.estimate - self.exact
        if isclose(self.estimate, self.exact, rel_tol=1e-12):
            return 0.0
        return error / self.standard_error if self.standard_error else copysign(inf, error)


@dataclass(frozen=True, repr=False)
class Comparison:
    """How some draws compare with an exact posterior. It is true if they passed.

    Attributes:
        checks: every quantity compared.
        threshold: the largest ``abs(z)`` that passes.
        false_alarm: a bound on the probability that exact draws exceed the threshold.
        num_draws: the number of draws.
        effective_draws: the lowest effective sample size among the means and covariances.
        min_effective_draws: the lowest that passes.
        best_item: the index of the item of highest expected utility.
        sampled_best_item: the same according to the draws.
    """

    checks: tuple[Check, ...]
    threshold: float
    false_alarm: float
    num_draws: int
    effective_draws: float
    min_effective_draws: float
    best_item: int
    sampled_best_item: int

    @property
    def failures(self) -> tuple[Check, ...]:
        """The checks beyond the threshold."""
        return tuple(check for check in self.checks if not abs(check.z) <= self.threshold)

    @property
    def passed(self) -> bool:
        """Whether no check fails, and there are enough effective draws."""
        return self.effective_draws >= self.min_effective_draws and not self.failures

    def max_error(self, *kinds: Kind) -> float:
        """Find the largest absolute error.

        Args:
            kinds: the kinds of check to include; by default all.

        Returns:
            The largest ``abs(estimate - exact)``.

        Raises:
            ValueError: if a kind is unknown, or no check has any of the kinds.
        """
        selected = [check for check in self.checks if not kinds or check.kind in kinds]
        if not selected or not set(kinds) <= set(get_args(Kind.__value__)):
            known = sorted({check.kind for check in self.checks})
            raise ValueError(f"the kinds of check in this report are {known}, got {list(kinds)}")
        return max(abs(check.estimate - check.exact) for check in selected)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        rows = [_HEADER, *self._format_rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]
            ).rstrip()
            for name, *cells in rows
        ]
        return "\n".join([*self._format_summary(), "", *lines])

    def _repr_html_(self) -> str:
        verdict, *details = map(escape, self._format_summary())
        header = "".join(f"<th>{title}</th>" for title in _HEADER)
        body = "".join(
            ('<tr style="color: #c0392b">' if row[-1] else "<tr>")
            + "".join(f"<td>{escape(cell)}</td>" for cell in row)
            + "</tr>"
            for row in self._format_rows()
        )
        return (
            f"<p><strong>{verdict}</strong><br>{'<br>'.join(details)}</p>"
            f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
        )

    def _format_summary(self) -> list[str]:
        limit = f"{self.threshold:.2f} standard errors"
        if self.effective_draws < self.min_effective_draws:
            verdict = (
                f"FAILED: fewer than {self.min_effective_draws:g} effective draws. A chain is "
                f"stuck, the weights are too uneven, or the run is too short to judge."
            )
        elif self.failures:
            verdict = (
                f"FAILED: {len(self.failures)} of {len(self.checks)} checks are beyond {limit}."
            )
        else:
            verdict = f"PASSED: all {len(self.checks)} checks are within {limit}."
        return [
            verdict,
            f"{self.num_draws:,} draws, effective sample size {self.effective_draws:,.0f}. "
            f"False-alarm rate {self.false_alarm:g}.",
            f"Best item: {self.best_item} exactly, {self.sampled_best_item} by the draws.",
        ]

    def _format_rows(self) -> list[tuple[str, ...]]:
        failures = self.failures
        return [
            (
                check.name,
                f"{check.exact:#.4g}",
                f"{check.estimate:#.4g}",
                f"{check.standard_error:#.2g}",
                f"{check.z:+.1f}",
                f"{check.effective_draws:,.0f}",
                "FAIL" * (check in failures),
            )
            for check in self.checks
        ]
