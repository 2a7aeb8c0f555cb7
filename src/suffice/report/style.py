"""The colours and the short numbers that the plots and the report share."""

import math

from suffice.results.numbers import number

INK = "#1c2430"
QUIET = "#5b6675"
RULE = "#dfe3e9"
GREY = "#c4cad3"
BLUE = "#2465b4"
PALE = "#e3edfa"
ORANGE = "#c9500f"
PEACH = "#f8cfb0"


def percent(share: float, digits: int = 0) -> str:
    """A share, never rounded to all or nothing unless it is so."""
    text, least = f"{share:.{digits}%}", 10.0 ** -(digits + 2)
    if 0 < share < least:
        return f"<{least:.{digits}%}"
    return f">{1 - least:.{digits}%}" if 1 - least < share < 1 else text


def brief(value: float) -> str:
    """A number for a scale, where a few digits are enough."""
    return number(value, 4)


def whole_ticks(end: int, most: int = 8) -> range:
    """Round numbers from 0 up to `end`."""
    unit = 10 ** max(0, math.floor(math.log10(max(end, 1) / most)))
    step = next(unit * factor for factor in (1, 2, 5, 10) if end <= unit * factor * most)
    return range(0, end + 1, step)
