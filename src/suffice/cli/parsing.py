"""Turns the text of options into the values that the Python interface takes."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from suffice.errors import InputError, unknown
from suffice.files.columns import Levels
from suffice.files.spelling import folded, number, spells_missing
from suffice.schema.column import Column

_RANGE = re.compile(r":|\.\.")
_TIME = re.compile(r"(?<=\d[T ])\d\d?(:\d\d(?!\d)){1,2}(\.\d+)?([-+]\d\d:\d\d(?!\d))?")


def distances(text: str | None) -> float | list[float] | None:
    """One for both sides, or one for below and one for above."""
    if text is None:
        return None
    sides = numbers("--within", text)
    return sides if sides[1:] else sides[0]


def count_or_none(option: str, text: str) -> int | None:
    if folded(text) == "none":
        return None
    if not text.isdecimal() or not 0 < float(text) < 2**63:
        raise InputError(f"{option} is {text!r}. Give a whole number of at least 1, or none.")
    return int(text)


def numbers(option: str, text: str) -> list[float]:
    return [_number(option, part) for part in names([text])]


def seconds(text: str) -> float | None:
    return None if folded(text) == "none" else _number("--time-limit", text)


def names(given: Iterable[str] | None, known: Collection[str] = ()) -> list[str]:
    """Names separated by commas. A known name may hold commas itself."""
    return [
        name
        for text in given or ()
        for name in ([text] if text in known else [part.strip() for part in text.split(",")])
    ]


def weights(option: str, given: Iterable[str], known: Collection[str]) -> dict[str, float]:
    """`a=1` or `a=1,b=2`. The name of a test, such as `age <= 30`, may hold "=" itself."""
    pairs = []
    for text in given:
        whole = text.rpartition("=")[0] in known or not all("=" in p for p in text.split(","))
        for pair in [text] if whole else text.split(","):
            name, _, value = pair.rpartition("=")
            if not name:
                raise InputError(f"{option} is {text!r}. Write it as FEATURE=NUMBER.")
            pairs.append((name if name in known else name.strip(), value))
    return {name: _number(f"{option} of {name!r}", text) for name, text in _once(option, pairs)}


def preference(given: list[str] | None, features: Collection[str], schemes: Collection[str]) -> Any:
    """The name of a scheme, weights by feature, or tiers of features."""
    if not given:
        return None
    if len(given) == 1 and given[0] in schemes:
        return given[0]
    if any("=" in text and text not in features for text in given):
        return weights("--prefer", given, features)
    if len(given) == 1 and "," not in given[0] and given[0] not in features:
        raise unknown("scheme or feature", given[0], [*schemes, *features])
    return [names([tier], features) for tier in given]


def groups(given: list[str] | None, columns: Collection[str]) -> dict[str, list[str]]:
    pairs = [_split("--groups", text, "NAME=COLUMN,COLUMN") for text in given or ()]
    return {name: names([members], columns) for name, members in _once("--groups", pairs)}


def derived(given: list[str] | None) -> dict[str, str]:
    pairs = [_split("--derived", text, "COLUMN=FORMULA") for text in given or ()]
    return dict(_once("--derived", [(name.strip(), formula) for name, formula in pairs]))


def domain(given: list[str] | None, data: pd.DataFrame, option: str = "--domain") -> dict[str, Any]:
    shape = "COLUMN=LOW:HIGH or COLUMN=VALUE,VALUE"
    pairs = [_split(option, text, shape, data.columns) for text in given or ()]
    stated: dict[str, Any] = {}
    for name, text in _once(option, pairs):
        column = column_of(data, name)
        levels = [str(level) for level in column.levels]
        ends = _ends(text) if column.ordered and column.kind != "boolean" else None
        if ends is None or text in levels:
            stated[name] = [value_of(column, value, option) for value in names([text], levels)]
        elif column.kind == "category":
            stated[name] = tuple(value_of(column, end, option) if end else None for end in ends)
        else:
            bounds = (ends[0] or "-inf", ends[1] or "inf")
            stated[name] = tuple(_number(f"{option} of {name!r}", end) for end in bounds)
    return stated


def _ends(text: str) -> tuple[str, str] | None:
    """LOW:HIGH or LOW..HIGH. The colons within a time of day part nothing."""
    times = [time.span() for time in _TIME.finditer(text)]
    for mark in _RANGE.finditer(text):
        if not any(start <= mark.start() < end for start, end in times):
            return text[: mark.start()], text[mark.end() :]
    return None


def column_of(data: pd.DataFrame, name: str) -> Column:
    if name not in data:
        raise unknown("column", name, data.columns)
    return Column.of(name, data[name]).typed(data[name], None, None)


def value_of(column: Column, text: str, option: str) -> Any:
    """A value of a column, as it is typed."""
    if column.kind in ("category", "boolean"):
        levels = column.levels if column.kind == "category" else (False, True)
        value = Levels(column.name, levels).read(text, option)
        return None if pd.isna(value) else value
    if spells_missing(text):
        return None
    value = _number(f"{option} of {column.name!r}", text)
    return int(value) if column.whole and value.is_integer() else value


def _split(option: str, text: str, shape: str, known: Iterable[str] = ()) -> tuple[str, str]:
    fitting = [name for name in known if text.startswith(f"{name}=")]
    name = max(fitting, key=len, default=text.partition("=")[0])
    if not name or len(name) + 1 >= len(text):
        raise InputError(f"{option} is {text!r}. Write it as {shape}.")
    return name, text[len(name) + 1 :]


def _once(option: str, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    seen = set()
    for name, _ in pairs:
        if name in seen:
            raise InputError(f"{option} names {name!r} twice. Give it once.")
        seen.add(name)
    return pairs


def _number(option: str, text: str) -> float:
    value = None if "," in text else number(text, ".")
    if value is None:
        raise InputError(f"{option} is {text!r}. Give a number, such as 2 or 0.5.")
    return value
