"""Scores, and bounds on them, in words."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

from suffice.results.numbers import decimal, number
from suffice.results.question import Setting
from suffice.results.text import labelled

DIGITS = 3


def score_name(of: Any, setting: Setting) -> str:
    """`of` is the class whose probability the score is, if it is one."""
    return "the score" if of is None else f"the probability of {labelled(of, setting.titles)}"


def at_least(bound: float, digits: int = DIGITS) -> str:
    """A lower bound, rounded down so that it still holds."""
    return _outwards(bound, digits, ROUND_FLOOR)


def at_most(bound: float, digits: int = DIGITS) -> str:
    """An upper bound, rounded up so that it still holds."""
    return _outwards(bound, digits, ROUND_CEILING)


def _outwards(bound: float, digits: int, rounding: str) -> str:
    if not math.isfinite(bound):
        return number(bound)
    exact = decimal(bound)
    return number(Context(max(digits, exact.adjusted() + 1), rounding).plus(exact))
