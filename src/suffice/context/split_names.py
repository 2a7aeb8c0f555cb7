"""The names of a tree's tests. Saved reasons and users' options hold them, so they never change."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from suffice.results.condition import Condition
from suffice.results.numbers import rounded_towards
from suffice.results.text import named, printable, verbatim
from suffice.schema.column import Column
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_TOLERANCE = 1e-7
_LONGEST_LIST = 600


class Spelling(NamedTuple):
    column: Callable[[Any], str]
    level: Callable[[Any], str]


QUOTED = Spelling(named, verbatim)
BARE = Spelling(printable, lambda level: (printable if isinstance(level, str) else verbatim)(level))
"""Without the quotes that keep a name from being misread. Such a name is understood too."""


def escaped(name: str) -> str:
    """With unusual spaces and marks spelled out, as in saved reasons. It is understood too."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def split_name(
    column: Column, stated: float, passing: ValueSet, present: Condition, spelling: Spelling
) -> str:
    """`present` has the values that pass, the missing one aside."""
    name = spelling.column(column.name)
    if passing == ValueSet.between(-math.inf, math.inf):
        return f"{name} is not missing"
    if column.kind != "category" and stated < math.inf and passing.spans:
        text = f"{name} {_comparison(stated, passing.spans[0][1])}"
    elif present.values:
        text = f"{name} {_membership(column, present.values, spelling)}"
    elif present.runs:
        text = replace(present, columns=(column.name,)).text()
    elif present.ranges:
        text = " or ".join(_range(name, low, high) for low, high in present.ranges)
    else:
        return f"{name} is missing" if passing.missing else f"{name} in {{}}"
    return f"{text} or missing" if passing.missing else text


def _comparison(stated: float, cut: float) -> str:
    """A threshold in the digits that matter: a model that rounds to float32 needs no more."""
    strict = cut < stated == float(np.float32(stated))
    if strict and cut == math.nextafter(stated, -math.inf):
        return f"< {verbatim(stated)}"
    if strict:
        return f"< {verbatim(float(str(np.float32(stated))))}"
    if cut == float32_cut(stated):
        return f"<= {verbatim(float(str(np.float32(cut))))}"
    return f"<= {verbatim(rounded_towards(cut, cut - _TOLERANCE * min(1.0, abs(cut))))}"


def _membership(column: Column, values: tuple[Any, ...], spelling: Spelling) -> str:
    texts = list(map(spelling.level, values))
    if len(texts) == 1:
        return f"= {texts[0]}"
    if len(column.levels) == len(values) + 1:
        return f"!= {spelling.level(*set(column.levels).difference(values))}"
    if sum(map(len, texts)) > _LONGEST_LIST and len(texts) > 5:
        texts = [*texts[:5], f"and {len(texts) - 5:,} more"]
    return f"in {{{', '.join(texts)}}}"


def _range(name: str, low: float, high: float) -> str:
    if low == high:
        return f"{name} = {verbatim(low)}"
    upper = rounded_towards(high, low)
    if low == -math.inf:
        return f"{name} is any number" if upper == math.inf else f"{name} <= {verbatim(upper)}"
    below = math.nextafter(low, -math.inf)
    strict = len(repr(below)) < len(repr(low)) - 3
    lower, equal = verbatim(below if strict else rounded_towards(low, upper)), "" if strict else "="
    if upper == math.inf:
        return f"{name} >{equal} {lower}"
    return f"{lower} <{equal} {name} <= {verbatim(upper)}"
