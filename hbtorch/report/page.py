"""The sections of the report."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from hbtorch.report.effects import Effect, compute_pool_effects, compute_slice_effects
from hbtorch.report.markup import (
    Limits,
    Markup,
    create_element,
    create_table,
    draw_curve,
    draw_interval,
    get_limits,
)
from hbtorch.spaces import Box, Pool
from hbtorch.study import DuelOptimizer
from hbtorch.study.events import Kind
from hbtorch.study.summary import format_probability, summarize_study

MAX_RANKED_ITEMS, MAX_DRAWN_EFFECTS = 10, 12
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 58em; margin: 2em auto; padding: 0 1em;
  color: #1c2126; background: white; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 .3em; border-bottom: 1px solid #d5dae0 }
p { color: #505a64; margin: .4em 0 .8em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { text-align: left; padding: .15em 1.2em .15em 0; overflow-wrap: normal }
.fields td { vertical-align: top } .fields td:first-child { font-weight: 600; white-space: nowrap }
.fields td:last-child, .ranking td:nth-child(2), .levels td { overflow-wrap: anywhere }
.warning { background: #fdecea; color: #8a1c12; padding: .8em 1em; font-weight: 600 }
.ranking, .levels { width: 100% } .levels td { width: 50%; padding-right: .4em }
.ranking td:last-child { width: 25% }
.effects { display: grid; grid-template-columns: repeat(auto-fill, minmax(16em, 1fr)); gap: 1.5em }
figure { margin: 0; break-inside: avoid } figcaption { margin-bottom: .3em }
.axis { display: flex; justify-content: space-between; color: #505a64; font-size: .85em }
svg { display: block; width: 100%; fill: #1f6fb2 } svg * { vector-effect: non-scaling-stroke }
.interval { height: 1.3em } .curve { height: 8em; background: #f5f7f9 }
.zero { stroke: #9aa3ac } .range { stroke: #9cc2e3; stroke-width: 3 }
polygon { opacity: .2 } polyline { fill: none; stroke: #1f6fb2; stroke-width: 2 }
"""
RECORD_NOUNS: dict[Kind, str] = {
    "choice": "Choices",
    "ranking": "Rankings",
    "tie": "Ties",
    "skip": "Skips",
    "value": "Measurements",
    "invalid": "Invalid outcomes",
}


def save_report(
    optimizer: DuelOptimizer, path: str | os.PathLike[str], *, title: str = "Preference study"
) -> None:
    """Write one HTML file, which has no script and loads nothing else.

    It holds the recommendation, its gain over the initial item, the confidence, the best items,
    each parameter's effect and the judges' diagnostics. If the answers look random, it holds only
    that warning and the diagnostics.

    Args:
        optimizer: The study.
        path: The file, which is replaced if it exists.
        title: The heading, as plain text.
    """
    counts = Counter(record.kind for record in optimizer.history)
    totals = [f"{noun}: {counts[kind]:,}." for kind, noun in RECORD_NOUNS.items() if counts[kind]]
    body = [create_element("h1", title), create_element("p", " ".join(totals))]
    if "Recommendation" in (fields := summarize_study(optimizer)):
        ranking = optimizer.get_ranking()
        body += [create_table((), fields.items(), "fields")]
        units = "the measurements' units" if counts["value"] else "prior standard deviations"
        body += [create_element("p", f"The utility is the model's score for an item, in {units}.")]
        body += _describe_effects(optimizer, ranking) + _describe_ranking(optimizer, ranking)
    else:
        warning = fields.get("Warning", "There is no recommendation before the first answer.")
        body += [create_element("p", warning, class_="warning")]
    body += _describe_judges(optimizer)
    head = Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">')
    styles = create_element("style", Markup(STYLE))
    page = create_element(
        "html",
        create_element("head", head, create_element("title", title), styles),
        create_element("body", *body),
        lang="en",
    )
    Path(path).expanduser().write_text(f"<!DOCTYPE html>\n{page}\n", encoding="utf-8")


def _create_section(heading: str, explanation: str, *content: Markup) -> list[Markup]:
    return [create_element("h2", heading), create_element("p", explanation), *content]


def _describe_ranking(optimizer: DuelOptimizer, ranking: list[dict[str, Any]]) -> list[Markup]:
    top = ranking[:MAX_RANKED_ITEMS]
    statistics = np.array([[entry[name] for name in ("mean", "lower", "upper")] for entry in top])
    limits = get_limits([statistics])
    rows = [
        (str(rank), entry["label"], f"{entry['mean']:z.2f}", draw_interval(interval, limits))
        for rank, (entry, interval) in enumerate(zip(top, statistics, strict=True), 1)
    ]
    scope = "items" if isinstance(optimizer.space, Pool) else "recommended and judged items"
    return _create_section(
        "Best items",
        f"The best {len(top)} of the {len(ranking):,} {scope}. The recommendation is at 0.",
        create_table(("Rank", "Item", "Utility", "90% interval"), rows, "ranking"),
    )


def _describe_effects(optimizer: DuelOptimizer, ranking: list[dict[str, Any]]) -> list[Markup]:
    if isinstance(space := optimizer.space, Pool):
        effects = compute_pool_effects(space, ranking)
        method = (
            "The average utility of the items with each value, and the range of the middle 90% of "
            "them. Columns that vary together share their effects."
        )
    else:
        assert isinstance(space, Box)
        effects = compute_slice_effects(optimizer, space)
        method = (
            "The utility and its 90% interval as one parameter changes. The others stay at the "
            "recommendation, unless an equality constraint moves them."
        )
    if not effects:
        return []
    effects.sort(key=lambda effect: -effect.size)
    drawn, others = effects[:MAX_DRAWN_EFFECTS], effects[MAX_DRAWN_EFFECTS:]
    limits = get_limits(effect.statistics for effect in drawn)
    content = [create_element("div", *(_draw_effect(e, limits) for e in drawn), class_="effects")]
    if others:
        rows = ((e.name, f"{e.size:.2f}", e.labels[e.statistics[0].argmax()]) for e in others)
        table = create_table(("Parameter", "Effect", "Best value"), rows, "others")
        heading = create_element("summary", f"{len(others):,} smaller effects")
        content.append(create_element("details", heading, table))
    explanation = (
        f"{method} An effect is the highest utility less the lowest. All charts span "
        f"{limits[0]:.2f} to {limits[1]:.2f}, with a grey line at 0."
    )
    return _create_section("Effect of each parameter", explanation, *content)


def _draw_effect(effect: Effect, limits: Limits) -> Markup:
    name, labels, statistics, positions = effect
    caption = create_element("figcaption", create_element("b", name), f": effect {effect.size:.2f}")
    if positions is None:
        rows = zip(labels, (draw_interval(column, limits) for column in statistics.T), strict=True)
        return create_element("figure", caption, create_table((), rows, "levels"))
    ticks = labels[0], f"highest near {labels[statistics[0].argmax()]}", labels[-1]
    axis = create_element("div", *(create_element("span", tick) for tick in ticks), class_="axis")
    return create_element("figure", caption, draw_curve(positions, statistics, limits), axis)


def _describe_judges(optimizer: DuelOptimizer) -> list[Markup]:
    comparisons = [r for r in optimizer.history if r.kind in ("choice", "ranking", "tie")]
    if not (counts := Counter(record.judge for record in comparisons)):
        return []
    diagnostics = optimizer.get_diagnostics()
    rows = [
        ["(unnamed)" if judge is None else str(judge), f"{count:,}"]
        + [format_probability(diagnostics.judge_reliability[judge])]
        * (not diagnostics.answers_look_random)
        for judge, count in counts.items()
    ]
    bias = (
        f"The item that is shown first gains {diagnostics.order_bias:z.2f} standard deviations of "
        "the utility."
        if any(record.shown for record in comparisons)
        else "The answers do not record which item was shown first."
    )
    reliability = (
        "A judge's reliability is the probability of ordering two random items as the shared "
        "utility does. Random answers give 50%. "
    ) * (not diagnostics.answers_look_random)
    header = ("Judge", "Answers", "Reliability")[: len(rows[0])]
    return _create_section("Judges", reliability + bias, create_table(header, rows, "judges"))
