"""HTML and SVG elements. A ``str`` is escaped as text, and only ``Markup`` is inserted as it is."""

import html
from collections.abc import Iterable, Sequence

import numpy as np
from numpy import ndarray

from hbtorch.text import escape_text

Limits = tuple[float, float]


class Markup(str):
    """Text that is HTML already."""


def create_element(tag: str, *children: str, **attributes: object) -> Markup:
    """An element. A trailing underscore is removed from an attribute's name."""
    opening = "".join(f' {k.rstrip("_")}="{html.escape(str(v))}"' for k, v in attributes.items())
    parts = (c if isinstance(c, Markup) else html.escape(escape_text(c)) for c in children)
    return Markup(f"<{tag}{opening}>{''.join(parts)}</{tag}>")


def create_table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str) -> Markup:
    """A table of the CSS class ``kind``. ``header`` may be empty."""
    head = [create_element("tr", *(create_element("th", cell) for cell in header))] * bool(header)
    body = (create_element("tr", *(create_element("td", cell) for cell in row)) for row in rows)
    return create_element("table", *head, *body, class_=kind)


def get_limits(statistics: Iterable[ndarray]) -> Limits:
    """An interval that holds 0 and all the values, with a margin."""
    values = np.concatenate([[0], *(part.ravel() for part in statistics)])
    margin = 0.04 * np.ptp(values) or 1
    return values.min() - margin, values.max() + margin


def draw_interval(statistics: ndarray, limits: Limits) -> Markup:
    """A point for the mean on a line from the lower to the upper end, beside a mark at 0."""
    zero, mean, lower, upper = (f"{x:.1f}%" for x in np.interp([0, *statistics], limits, (0, 100)))
    return create_element(
        "svg",
        create_element("line", class_="zero", x1=zero, x2=zero, y1=0, y2="100%"),
        create_element("line", class_="range", x1=lower, x2=upper, y1="50%", y2="50%"),
        create_element("circle", cx=mean, cy="50%", r=3.5),
        create_element("title", "{:.2f} ({:.2f} to {:.2f})".format(*statistics)),
        class_="interval",
    )


def draw_curve(positions: ndarray, statistics: ndarray, limits: Limits) -> Markup:
    """The ``3 x n`` means, lower ends and upper ends as a curve in a band, with a line at 0."""
    mean, lower, upper = (
        [f"{100 * x:.1f},{y:.1f}" for x, y in zip(positions, heights, strict=True)]
        for heights in np.interp(statistics, limits, (100, 0))
    )
    zero = f"{np.interp(0, limits, (100, 0)):.1f}"
    return create_element(
        "svg",
        create_element("polygon", points=" ".join(lower + upper[::-1])),
        create_element("line", class_="zero", x1=0, x2=100, y1=zero, y2=zero),
        create_element("polyline", points=" ".join(mean)),
        class_="curve",
        viewBox="0 0 100 100",
        preserveAspectRatio="none",
    )
