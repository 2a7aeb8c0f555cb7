"""Pictures of one decision, in Matplotlib: its conditions, a plan, and a reason as a mask."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from suffice.errors import InputError, summary
from suffice.questions.reasons.answer import Reason
from suffice.questions.recourse.answer import Plan, goal, searched
from suffice.report.charts import LITERAL, open_axes, set_title, shortened
from suffice.report.strips import Strip
from suffice.report.style import BLUE, GREY, INK, ORANGE, PALE, QUIET, percent
from suffice.results.text import counted, labelled
from suffice.results.wording.contributions import Decimals
from suffice.results.wording.predictions import prediction_of
from suffice.results.wording.scope import precision, scope
from suffice.runtime.arrays import Bools, Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STRIP_HEIGHT = 0.56
"""Of the unit of height that each condition has."""
_LETTERS_ACROSS = 58


def draw_conditions(reason: Reason, strips: Sequence[Strip], total: int, ax: Axes | None) -> Axes:
    titles = reason.setting.titles
    ax = _draw_strips(ax, strips, [strip.condition.text(titles) for strip in strips])
    key = "Blue: rows of the data that meet the condition, and their share. Orange: this row."
    if len(strips) < total:
        key += f"\nThe first {len(strips)} of {total:,} conditions; the reason needs them all."
    terms = [*scope(reason), *precision(strip.condition for strip in strips)]
    key += f"\n{_wrapped(' '.join(terms), 90)}"
    ax.set_xlabel(key if strips else "No condition is needed.", loc="right", fontsize=8, **LITERAL)
    own = prediction_of(reason)
    label = f"The model predicts {shortened(labelled(own.value, titles))}"
    set_title(ax, _wrapped(f"{own.predicts if own.within else label} when all these hold", 54))
    return ax


def draw_plan(plan: Plan, strips: Sequence[Strip], ax: Axes | None) -> Axes:
    ax = _draw_strips(ax, strips, plan.advice)
    lines = [
        "Orange: this row. Black: the plan. Blue: rows of the data with a value that works.",
        " ".join(searched(plan)),
        plan.wording().terms[-1],
    ]
    key = "\n".join(_wrapped(line, 90) for line in lines)
    ax.set_xlabel(key, loc="right", fontsize=8, **LITERAL)
    lead = goal(prediction_of(plan), plan.counterfactual_prediction)
    set_title(ax, _wrapped(f"{lead}{', do all of these' * (len(strips) > 1)}:", 54))
    return ax


def draw_contributions(
    labels: Sequence[str],
    amounts: Sequence[float],
    title: str,
    terms: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """A bar for each amount: orange if it raises the score, and blue if it lowers it."""
    ax, places = open_axes(ax, 7.6, 1.7 + 0.42 * max(len(amounts), 1)), range(len(amounts))
    bars = ax.barh(places, amounts, 0.62, color=[ORANGE if x > 0 else BLUE for x in amounts])
    texts = list(map(Decimals.of(amounts).signed, amounts))
    ax.bar_label(bars, texts, padding=4, fontsize=9, color=INK)
    ax.set_yticks(places, list(map(_wrapped, labels)), **LITERAL)
    low, high = min([0.0, *amounts]), max([0.0, *amounts])
    room = 0.16 * (high - low) or 1.0
    ax.set_xlim(low - room * (low < 0), high + room * (high > 0 or not low))
    ax.set_ylim(max(len(amounts), 1) - 0.4, -0.6)
    ax.axvline(0, color=QUIET, lw=0.8)
    key = "\n".join(_wrapped(line, 80) for line in terms)
    ax.set_xlabel(key, loc="right", fontsize=8, **LITERAL)
    set_title(ax, _wrapped(title, 54))
    return ax


def _draw_strips(ax: Axes | None, strips: Sequence[Strip], labels: Sequence[str]) -> Axes:
    ax = open_axes(ax, 8.4, 1.2 + 0.66 * max(len(strips), 1))
    for position, strip in enumerate(strips):
        _draw_strip(ax, strip, -position - _STRIP_HEIGHT / 2)
    ax.set_yticks(-np.arange(len(strips)), list(map(_wrapped, labels)), **LITERAL)
    ax.set(xlim=(-0.01, 1.11), ylim=(0.4 - max(len(strips), 1), 0.5), xticks=[])
    ax.spines["bottom"].set_visible(False)
    return ax


def _draw_strip(ax: Axes, strip: Strip, floor: float) -> None:
    lefts, widths, heights, met = np.array([bar[:4] for bar in strip.bars]).T
    heights, middle = heights * _STRIP_HEIGHT, floor + _STRIP_HEIGHT / 2
    gaps = np.minimum(widths / 4, 0.003)
    for low, high in strip.bands:
        ax.bar(low, _STRIP_HEIGHT, high - low, floor, align="edge", color=PALE)
    for color, tall in ((GREY, heights), (BLUE, heights * met)):
        ax.bar(lefts, tall, widths - gaps, floor, align="edge", color=color)
    for bar in strip.bars:
        room = int(bar.width * _LETTERS_ACROSS)
        if bar.label and room >= min(4, len(bar.label) + 1):
            text, color = shortened(bar.label, room), "white" if bar.met > 0.5 else INK
            look = {"ha": "center", "va": "center", "fontsize": 8, "color": color, **LITERAL}
            ax.text(bar.left + bar.width / 2, middle, text, **look)
    if strip.ends is not None:
        ax.hlines(floor, 0, 1, color=GREY, lw=0.8)
        for at, side, text in zip((0, 1), ("left", "right"), strip.ends, strict=True):
            ax.text(at, floor - 0.05, text, ha=side, va="top", fontsize=7.5, color=QUIET)
    for tick, text in strip.ticks or ():
        ax.text(tick, floor - 0.05, text, ha="center", va="top", fontsize=7.5, color=QUIET)
    top = floor + _STRIP_HEIGHT
    for place, color in ((strip.marker, ORANGE), (strip.goal, INK)):
        if place is not None:
            ax.plot(place, top + 0.05, "v", color=color, ms=6, clip_on=False)
        if place is not None and strip.ends is not None:
            ax.vlines(place, floor, top, color=color, lw=1.2)
    if strip.marker is not None and strip.goal is not None:
        ax.hlines(top + 0.08, strip.marker, strip.goal, color=INK, lw=0.8, zorder=1, clip_on=False)
    ax.text(1.11, middle, percent(strip.share), ha="right", va="center", fontsize=9, color=BLUE)


def _wrapped(text: str, width: int = 38) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder=" …", break_on_hyphens=False)


def draw_mask(reason: Reason, image: Floats, inside: Bools, ax: Axes | None) -> Axes:
    """`inside` marks the pixels of the reason."""
    ax = open_axes(ax, 4.4, 4.7)
    finite = image[np.isfinite(image)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    scaled = np.clip(np.nan_to_num((image - low) / ((high - low) or 1.0)), 0, 1)
    ax.imshow(scaled, cmap="gray_r", vmin=0, vmax=1.4, interpolation="nearest")
    tint = np.ma.masked_array(np.ones(inside.shape), ~inside)
    ax.imshow(tint, cmap="Oranges", vmin=0, vmax=2, alpha=0.5, interpolation="nearest")
    padded = np.pad(inside, 1)
    rows, columns = np.nonzero(padded[1:, 1:-1] != padded[:-1, 1:-1])
    ax.hlines(rows - 0.5, columns - 0.5, columns + 0.5, color=ORANGE, lw=1.2, clip_on=False)
    rows, columns = np.nonzero(padded[1:-1, 1:] != padded[1:-1, :-1])
    ax.vlines(columns - 0.5, rows - 0.5, rows + 0.5, color=ORANGE, lw=1.2, clip_on=False)
    height, width = inside.shape
    ax.set(xticks=[], yticks=[], xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    ax.spines[:].set(visible=True, color=GREY, zorder=1)
    ax.set_xlabel(f"Orange: {int(inside.sum()):,} of {counted(inside.size, 'pixel')}")
    predicted = shortened(labelled(reason.prediction, reason.setting.titles), 16)
    about = "for the model" if reason.question.row is None else f"for {predicted}"
    set_title(ax, f"A {reason.kind} reason {about}")
    return ax


def pixels_of(reason: Reason, shape: Sequence[int] | None, image: Any) -> tuple[Floats, Bools]:
    """The image, and the pixels of which any channel is in the reason."""
    columns, row = list(reason.setting.dtypes), reason.question.row
    if image is None:
        image = [0.0] * len(columns) if row is None else [row[name] for name in columns]
    if shape is None:
        shape = np.shape(image) if np.ndim(image) > 1 else [math.isqrt(len(columns))] * 2
    groups = reason.setting.groups
    members = {column for name in reason.features for column in groups.get(name, (name,))}
    try:
        inside = np.reshape([name in members for name in columns], shape)
        values: Floats = np.array(image, dtype=np.float64).reshape(inside.shape)
    except (TypeError, ValueError) as error:
        raise _not_an_image(len(columns), summary(error)) from None
    if values.ndim < 2 or values.shape[2:] not in ((), (1,), (3,)):
        raise _not_an_image(len(columns), f"the shape is {values.shape}")
    return values, np.asarray(np.atleast_3d(inside).any(axis=2))


def _not_an_image(n_columns: int, cause: str) -> InputError:
    return InputError(
        f"The model's {n_columns:,} columns do not make an image ({cause}). They must be numbers, "
        "and shape must be (height, width) or (height, width, 3), with one cell for each."
    )
