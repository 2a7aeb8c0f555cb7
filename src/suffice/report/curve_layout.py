"""Places the curve in a unit square, so that a page can stretch it to any width."""

import math
from typing import NamedTuple

import pandas as pd

from suffice.report.style import whole_ticks

_MOST_MARKED = 30
_ROUNDING = 1e-12


class CurveLayout(NamedTuple):
    """Lines are SVG point lists; positions run from the left and from the top."""

    line: str
    bound: str
    interval: str
    proved: bool
    """Whether every value meets its bound."""
    dots: list[tuple[float, float]]
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, float]]


def curve_layout(curve: pd.DataFrame) -> CurveLayout:
    end = last_size_shown(curve)
    curve = curve[curve["size"] <= end]
    # In steps of 5%, or of 10% or 25% where there would be too many lines.
    lowest = min(float(curve["low"].min()), 0.95)
    step = 5 if lowest >= 0.7 else 10 if lowest >= 0.4 else 25
    floor = math.floor(lowest * 100 / step) * step

    def height(value: float) -> float:
        return (100 - value * 100) / (100 - floor)

    def points(name: str) -> list[tuple[float, float]]:
        pairs = zip(curve["size"], curve[name], strict=True)
        return [(size / end, height(value)) for size, value in pairs if pd.notna(value)]

    sampled = (curve["high"] > curve["low"]).any()
    return CurveLayout(
        line=_listed(points("value")),
        bound=_listed(points("bound")),
        interval=_listed(points("high") + points("low")[::-1]) if sampled else "",
        proved=bool((curve["low"] >= curve["bound"] - _ROUNDING).all()),
        dots=points("value") if len(curve) <= _MOST_MARKED else [],
        x_ticks=[(size / end, size) for size in whole_ticks(end, most=10)],
        y_ticks=[(height(at / 100), at / 100) for at in range(floor, 101, step)],
    )


def last_size_shown(curve: pd.DataFrame) -> int:
    """A little past the peak: a long flat tail would squeeze the part that matters."""
    sizes = curve["size"].tolist()
    peak = sizes[int(curve["value"].argmax())]
    return int(max(1, min(max(sizes), peak + 2 + peak // 10)))


def _listed(points: list[tuple[float, float]]) -> str:
    return " ".join(f"{x:.4f},{y:.4f}" for x, y in points)
