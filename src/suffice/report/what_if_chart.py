"""The picture of a `WhatIf`, in Matplotlib: a row's score over the values of one feature."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from suffice.questions.what_if.answer import Line, WhatIf
from suffice.report.charts import LITERAL, open_axes, set_title, shortened
from suffice.report.strips import skewed_unit
from suffice.report.style import BLUE, GREY, ORANGE, QUIET, RULE, brief
from suffice.results.text import labelled, named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEVELS = 30
_OVERHANG = 0.05
"""How far an open range is drawn, as a share of the axis."""


def draw_what_if(found: WhatIf, ax: Axes | None) -> Axes:
    """Blue keeps the row's decision, and grey changes it."""
    lines, titles = found.lines, found.setting.titles
    own, name = lines[found.own], shortened(named(found.feature, titles))
    is_kept = [found.measure == "prediction" or x.prediction == own.prediction for x in lines]
    colored = [(line, BLUE if kept else GREY) for line, kept in zip(lines, is_kept, strict=True)]
    score = shortened(found.score_name[0].upper() + found.score_name[1:], 48)
    key = "Orange: this row."
    if not all(is_kept):
        key += f" Blue: {shortened(labelled(own.prediction, titles))}. Grey: another decision."
    if any(line.condition.ranges for line in lines):
        ax, cut_at = _draw_numbers(found, colored, ax), "axhline"
        ax.set_ylabel(score, **LITERAL)
        gaps = [f" Where missing: {brief(x.score)}." for x in lines if x.condition.missing]
        ax.set_xlabel(f"{name}\n{key}{''.join(gaps)}", **LITERAL)
    else:
        ax, cut_at = _draw_levels(found, colored, ax), "axvline"
        ax.set_xlabel(f"{score}\n{key}", **LITERAL)
    for cut in found.setting.bands.cuts if found.setting.bands else ():
        getattr(ax, cut_at)(cut, color=QUIET, lw=0.8, ls="--")
    set_title(ax, f"What if {name} were different?")
    return ax


def _draw_numbers(found: WhatIf, colored: list[tuple[Line, str]], ax: Axes | None) -> Axes:
    ax, own = open_axes(ax, 6.8, 4.0), found.lines[found.own]
    ranged = [(x.condition.ranges[0], x.score, color) for x, color in colored if x.condition.ranges]
    spans, scores, colors = (np.array(part) for part in zip(*ranged, strict=True))
    value = own.condition.value
    ends = np.append(spans[np.abs(spans) < 1e30], [] if value is None else [value])
    low, high = (ends.min(), ends.max()) if len(ends) else (0.0, 1.0)
    room = _OVERHANG * ((high - low) or 1.0)
    if (unit := skewed_unit(ends, low, high)) is not None:
        ax.set_xscale("symlog", linthresh=10.0 ** math.ceil(math.log10(unit)))
        ax.xaxis.set_major_formatter(lambda value, _: brief(value))
    starts, stops = spans.clip(low - (room if unit is None else unit), high + room).T
    if found.exhaustive:
        corners = np.column_stack([starts, stops]).ravel()
        ax.plot(corners, scores.repeat(2), color=RULE, lw=1, zorder=1)
        ax.hlines(scores, starts, stops, colors=list(colors), lw=2.5)
    points = starts == stops
    ax.scatter(starts[points], scores[points], c=list(colors[points]), s=12)
    if value is not None:
        ax.plot(value, own.score, "o", color=ORANGE, zorder=3)
    ax.grid(axis="y", color=RULE, lw=0.7)
    return ax


def _draw_levels(found: WhatIf, colored: list[tuple[Line, str]], ax: Axes | None) -> Axes:
    """If there are many, the row's own and some from all over the range of the score."""
    places = np.arange(len(colored))
    if len(colored) > _MOST_LEVELS:
        order = np.argsort([line.score for line, _ in colored])
        spread = np.linspace(0, len(order) - 1, _MOST_LEVELS).astype(np.int64)
        places = np.union1d(order[spread], [found.own])
    ax = open_axes(ax, 6.8, 1.4 + 0.28 * max(len(places), 2))
    lines, titles = [colored[at][0] for at in places], found.setting.titles
    colors = [ORANGE if at == found.own else colored[at][1] for at in places]
    ax.barh(range(len(lines)), [line.score for line in lines], height=0.68, color=colors)
    labels = [shortened(line.condition.text(titles), 40) for line in lines]
    ax.set_yticks(range(len(lines)), labels, **LITERAL)
    ax.invert_yaxis()
    ax.grid(axis="x", color=RULE, lw=0.7)
    return ax
