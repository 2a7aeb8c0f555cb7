"""Checks of single options. Each takes a value and its name, and gives the value to keep.

`suffice --help` reads this module, so it imports no numerical library.
"""

import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from suffice.errors import InputError, option, unknown


def names_of(names: Any, what: str) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, Iterable):
        raise InputError(f"{what} is {names!r}. Give a list of feature names.")
    texts = tuple(map(str, names))
    return tuple(sorted(texts)) if isinstance(names, (set, frozenset)) else texts


def at_least_zero(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= _float(value) < math.inf:
        raise InputError(what + f" is {value!r}. Give a finite number that is not negative.")
    return float(value)


def among(*choices: Any) -> Callable[[Any, str], Any]:
    def check(value: Any, what: str) -> Any:
        if value not in choices:
            raise unknown(what, value, choices)
        return value

    return check


def flag(value: Any, what: str) -> bool:
    return bool(among(False, True)(value, f"value of {what}"))


def above_zero_to_one(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < _float(value) <= 1:
        raise InputError(f"{what} is {value!r}. Give a number above 0 and at most 1, such as 0.95.")
    return float(value)


def between_zero_and_one(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < _float(value) < 1:
        raise InputError(f"{what} is {value!r}. Give a number between 0 and 1, such as 0.99.")
    return float(value)


def by_feature(cost: Any, what: str) -> dict[str, float]:
    if not hasattr(cost, "items"):
        raise InputError(f"{what} is a {type(cost).__name__}. Give a dict of feature to {what}.")
    return {str(name): at_least_zero(c, f"The {what} of {name!r}") for name, c in cost.items()}


def one_class(label: Any, what: str) -> Any:
    from suffice.runtime.scalars import is_missing, plain  # It imports NumPy.

    if not isinstance(label, Hashable):
        raise InputError(f"{what} is {label!r}. Name one class, or leave it out for any other.")
    return label if is_missing(label) else plain(label)  # None would mean any other class.


def distances(given: Any, what: str) -> tuple[float, float]:
    sides = list(given) if isinstance(given, (tuple, list)) else [given, given]
    numeric = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in sides)
    if len(sides) != 2 or not numeric or not all(side >= 0 for side in sides):
        raise InputError(
            option(what) + f" is {given!r}. Give a distance that is not negative, or a pair of "
            "them: how far the prediction may fall, and how far it may rise."
        )
    below, above = map(_float, sides)
    if min(below, above) == math.inf:
        raise InputError(option(what) + " is infinite on both sides. Make one of them finite.")
    return below, above


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(name + f" is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def at_least_one(value: Any, what: str) -> int:
    return whole_number(option(what), value, least=1)


def mapping(name: str, given: Mapping[Any, Any] | None, shape: str) -> Mapping[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{name} is a {type(given).__name__}. Give a dict: {shape}.")
    return given or {}


def stated_values(given: Mapping[Any, Any] | None, what: str) -> dict[str, Any]:
    """By column, `(low, high)` or a list of values."""
    from suffice.runtime.scalars import plain  # It imports NumPy.

    stated = {}
    for name, values in mapping(what, given, "{column: (low, high) or [values]}").items():
        if isinstance(values, (str, Mapping)) or not isinstance(values, Iterable):
            raise InputError(
                f"The {what} of {name!r} is {values!r}. Give (low, high) or a list of values."
            )
        ordered = sorted(values, key=repr) if isinstance(values, (set, frozenset)) else values
        cells = list(map(plain, ordered))
        stated[str(name)] = _as_range(cells) if isinstance(values, tuple) else cells
    return stated


def _float(number: Any) -> float:
    """A whole number may be too large for one."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _as_range(values: list[Any]) -> Any:
    """Two numbers as `(low, high)`, where None is no bound. Of another pair, the column decides."""
    if len(values) != 2:
        return values
    unbounded = (-math.inf, math.inf)
    ends = tuple(far if end is None else end for end, far in zip(values, unbounded, strict=True))
    return ends if all(isinstance(end, numbers.Real) for end in ends) else tuple(values)
