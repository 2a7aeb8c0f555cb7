"""What every Matplotlib picture needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from suffice.report.style import GREY, INK, QUIET
from suffice.results.text import printable
from suffice.runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds the user's own: a pair of dollar signs is not a formula."""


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
