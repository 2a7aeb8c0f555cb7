"""Pictures of a whole model in Matplotlib, and the axes and titles that all pictures share."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from suffice.report.curve_layout import last_size_shown
from suffice.report.style import BLUE, GREY, INK, PALE, PEACH, QUIET, RULE, percent, whole_ticks
from suffice.report.tally import COMMON, TELLING, Tally
from suffice.results.question import Titles
from suffice.results.text import counted, printable, titled
from suffice.runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds the user's own: a pair of dollar signs is not a formula."""
_MOST_MARKED = 40
_MOST_NAMED = 6
_NOTABLE_GAIN = 0.05
"""Of the curve's whole rise: a smaller step leaves no room for its label."""
_MOST_ANNOTATED = 14
_MEASURES = {
    "sufficient": "Predictions that stay the same",
    "contrastive": "Predictions that change",
    "variance": "Share of the score's variance explained",
    "kl": "Share of the model's information kept",
}


def open_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """The given axes, or those of a new figure of this size in inches, without their frame."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot", "suffice.plot")
        figure = pyplot.figure(figsize=(width, height))
        figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.12)
        ax = cast("Axes", figure.subplots())
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9, left=False)
    ax.set_axisbelow(True)
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set(color=QUIET, fontsize=9)
    return ax


def set_title(ax: Axes, text: str, pad: float = 10) -> None:
    ax.set_title(text, loc="left", color=INK, fontsize=11, fontweight="bold", pad=pad, **LITERAL)


def shortened(name: object, most: int = 32) -> str:
    text = printable(name)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def draw_curve(curve: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = open_axes(ax, 6.8, 4.0)
    sizes, values, low, high, bound = (
        curve[name].to_numpy(np.float64, na_value=np.nan)
        for name in ("size", "value", "low", "high", "bound")
    )
    end = last_size_shown(curve)
    marker = "o" if end <= _MOST_MARKED else ""
    ax.plot(sizes, values, color=BLUE, marker=marker, ms=4, zorder=3, label="Best set found")
    if (high > low).any():
        ax.fill_between(sizes, low, high, color=PALE, label="Sampling interval")
    if not np.isnan(bound).all():
        ax.plot(sizes, bound, color=PEACH, lw=5, label="No set does better")
    _name_additions(ax, curve)
    ax.set_xticks(whole_ticks(end, most=15 if end < 100 else 8))
    ax.set_xlim(-0.03 * end, 1.03 * end)
    ax.yaxis.set_major_formatter(lambda value, _: f"{round(value * 100, 6):g}%")
    ax.grid(axis="y", color=RULE, lw=0.7)
    measure = _MEASURES.get(curve.attrs.get("measure", ""), "Probability")
    ax.set(xlabel="Number of features", ylabel=measure)
    ax.legend(loc="lower right", frameon=False, fontsize=9)
    set_title(ax, "The best set of each size")
    return ax


def _name_additions(ax: Axes, curve: pd.DataFrame) -> None:
    """Names the feature that each large step adds, where it only adds one."""
    rise, titles = np.ptp(curve["value"].to_numpy()), Titles(curve.attrs.get("titles", {}), {})
    points = zip(curve["size"], curve["value"], map(set, curve["features"]), strict=True)
    for (_, before, fewer), (size, value, more) in list(pairwise(points))[:_MOST_NAMED]:
        if fewer < more and len(more - fewer) == 1 and value - before > _NOTABLE_GAIN * rise:
            ax.annotate(
                f"+ {shortened(titled(min(more - fewer), 'feature', titles))}",
                (size, value),
                xytext=(5, -4),
                textcoords="offset points",
                va="top",
                fontsize=8,
                color=QUIET,
                **LITERAL,
            )


def draw_attribution(tally: Tally, top: int, ax: Axes | None) -> Axes:
    used, drawn = tally.uses, tally.uses[:top]
    places, telling = range(len(drawn)), [use.telling for use in drawn]
    common = [use.common for use in drawn]
    ax = open_axes(ax, 6.8, 1.2 + 0.4 * any(common) + 0.28 * max(len(drawn), 2))
    bars = ax.barh(places, telling, height=0.68, color=BLUE, label=TELLING)
    if any(common):
        judged = f" (judged on {counted(tally.examined, 'reason')})"
        bars = ax.barh(places, common, left=telling, height=0.68, color=GREY, label=COMMON + judged)
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize=8, borderpad=0)
    ax.bar_label(bars, [percent(use.share) for use in drawn], padding=4, fontsize=9, color=QUIET)
    ax.set_yticks(places, [shortened(use.name, 40) for use in drawn], **LITERAL)
    ax.set_xticks(np.linspace(0, 1, 5), [percent(share) for share in np.linspace(0, 1, 5)])
    ax.set(xlim=(0, 1.1), ylim=(max(len(drawn), 1) - 0.4, -0.6))
    ax.grid(axis="x", color=RULE, lw=0.7)
    cut = f" (top {len(drawn)} of {len(used):,})" if len(drawn) < len(used) else ""
    ax.set_xlabel(f"Share of the reasons{cut}")
    set_title(ax, "How often each feature is in a reason", pad=36 if any(common) else 10)
    return ax


def draw_distances(matrix: pd.DataFrame, ax: Axes | None) -> Axes:
    size = min(len(matrix), 2 * _MOST_ANNOTATED)
    ax = open_axes(ax, 3.8 + 0.42 * size, 2.4 + 0.42 * size)
    values = matrix.to_numpy(np.float64, na_value=np.nan)
    greatest = float(np.nanmax(values, initial=0.0)) or 1.0
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=greatest)
    ticks = range(len(matrix))
    ax.set_yticks(ticks, [shortened(name, 24) for name in matrix.index], **LITERAL)
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor", **LITERAL}
    ax.set_xticks(ticks, [shortened(name, 24) for name in matrix.columns], **slanted)
    ax.spines["bottom"].set_visible(False)
    ax.tick_params(bottom=False)
    if len(matrix) <= _MOST_ANNOTATED:
        for (row, column), value in np.ndenumerate(values):
            text = "n/a" if np.isnan(value) else f"{value:.{2 if greatest < 10 else 1}f}"
            color = "white" if value > 0.55 * greatest else INK
            ax.text(column, row, text, ha="center", va="center", fontsize=9, color=color)
    scale = ax.figure.colorbar(image, ax=ax, shrink=0.7)
    scale.ax.spines["outline"].set_visible(False)
    scale.ax.tick_params(labelsize=8, length=0, labelcolor=QUIET)
    set_title(ax, "Distance between preferred reasons")
    return ax
