"""A prediction in words: a band with its score, or a regressor's number with its distances.

Numbers get as many digits as it takes for each comparison to read as it is.
"""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from itertools import count
from typing import Any, NamedTuple, Protocol

from suffice.results.numbers import EXACT, decimal, number
from suffice.results.question import Banding, Distances, Question, Setting, Titles, ends_of
from suffice.results.text import joined, labelled

_DIGITS, _DISTANCE_DIGITS = 3, 4


class Prediction(NamedTuple):
    value: Any
    within: Distances = None
    score: float | None = None
    bands: Banding | None = None
    titles: Titles | None = None

    def __str__(self) -> str:
        if self.within is not None:
            return _about(self.value, self._places(self.within))
        return self._label()

    @property
    def predicts(self) -> str:
        """The start of a sentence on what holds for many rows."""
        stays = "" if self.within is None else f", and stays {self.band}"
        return f"The model predicts {self}{stays}"

    @property
    def still(self) -> str:
        """The clause for a prediction that is kept."""
        if self.within is not None:
            return f"the model, which predicts {self}, stays {self.band}"
        return f"the model still predicts {self._label('this row has ')}"

    @property
    def band(self) -> str:
        """For a regressor, what counts as the same. Its ends are rounded outwards."""
        assert self.within is not None
        (below, above), places = self.within, self._places(self.within)
        if not below and not above:
            return "at exactly that"
        ends = zip(ends_of(self.value, self.within), (ROUND_FLOOR, ROUND_CEILING), strict=True)
        low, high = (number(_rounded(end, places, rounding)) for end, rounding in ends)
        if below == math.inf:
            return f"at most {number(above)} above that ({high} or less)"
        if above == math.inf:
            return f"at most {number(below)} below that ({low} or more)"
        if below == above:
            return f"within {number(below)} of that ({low} to {high})"
        return f"from {number(below)} below that to {number(above)} above ({low} to {high})"

    def changed_to(self, value: Any, score: float | None = None) -> str:
        """The prediction for another row, which counts as a change."""
        if self.within is None or value is None:
            return str(Prediction(value, None, score, self.bands, self.titles))
        rises = value > self.value
        distance, first = decimal(self.within[rises]), self._places(self.within)
        own = _rounded(self.value, first)
        for places in range(first, first + 20):
            if EXACT.subtract(_rounded(value, places), own).copy_abs() > distance:
                break
        return f"{_about(value, places)} ({moved(self.within, 'above' if rises else 'below')})"

    def _label(self, whose: str = "") -> str:
        label = labelled(self.value, self.titles)
        if self.score is None or self.bands is None:
            return label
        return f"{label} ({whose}{_against(self.score, self.bands.cuts)})"

    def _places(self, within: tuple[float, float]) -> int:
        """The decimal places that resolve the prediction and the distances."""
        if not any(within):
            return -int(decimal(self.value).as_tuple().exponent)
        sizes = [(self.value, _DIGITS), *((far, _DISTANCE_DIGITS) for far in within)]
        return max([0, *(_places(x, digits) for x, digits in sizes if 0 < abs(x) < math.inf)])


class Predicted(Protocol):
    """An answer about one row."""

    @property
    def prediction(self) -> Any: ...
    @property
    def score(self) -> float | None: ...
    @property
    def question(self) -> Question: ...
    @property
    def setting(self) -> Setting: ...


def prediction_of(reason: Predicted) -> Prediction:
    setting, within = reason.setting, reason.question.within
    return Prediction(reason.prediction, within, reason.score, setting.bands, setting.titles)


def moved(within: tuple[float, float], target: str | None = None) -> str:
    """How far a regressor's prediction must move to count as changed."""
    below, above = within
    if below == above and target is None:
        return f"by more than {number(below)}"
    sides = (("below", "down", below), ("above", "up", above))
    return " or ".join(
        f"{way} by more than {number(far)}"
        for side, way, far in sides
        if target in (None, side) and far < math.inf
    )


def cut_offs(bands: Banding, titles: Titles | None = None) -> str:
    """What the score is, and where it is cut."""
    cuts = joined(map(number, bands.cuts))
    if bands.of is None:
        return f"The model's score is cut at {cuts}."
    return f"The score is the probability of {labelled(bands.of, titles)}, cut at {cuts}."


def _against(score: float, cuts: Sequence[float]) -> str:
    def sides(x: float) -> list[tuple[bool, bool]]:
        return [(x < mark, x > mark) for mark in (*cuts, 0.0, 1.0)]

    first = max(0, _places(score, _DIGITS))
    shorter = (_rounded(score, places) for places in count(first))
    text = number(next(short for short in shorter if sides(float(short)) == sides(score)))
    lower = [f"above the cut-off {number(cut)}" for cut in cuts if score > cut][-1:]
    upper = [f"not above the cut-off {number(cut)}" for cut in cuts if score <= cut][:1]
    return f"score {text}, {' and '.join(lower + upper)}"


def _about(value: float, places: int) -> str:
    short = _rounded(value, places)
    return f"{'about ' * (short != decimal(value))}{number(short)}"


def _places(value: float, digits: int) -> int:
    return digits - 1 - decimal(value).adjusted()


def _rounded(value: float, places: int, rounding: str = ROUND_HALF_EVEN) -> Decimal:
    if math.isinf(value):
        return decimal(value)
    return decimal(value).quantize(Decimal(1).scaleb(-places), rounding, EXACT)
