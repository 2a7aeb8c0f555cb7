"""Labels, levels and cells as strict JSON. What JSON lacks is saved as `{"$type", "value"}`."""

import base64
import datetime
import math
import reprlib
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice._moved import pickled_by_name
from suffice.results.formats.codec import Codec, by_name, entry, expect, malformed, sequence
from suffice.runtime.scalars import plain

_TAG = "$type"


@pickled_by_name
@dataclass(frozen=True)
class OpaqueValue:
    """Stands for a saved object of a class that the format lacks, and equals that object."""

    text: str

    def __eq__(self, other: object) -> bool:
        return bool(save_value(other) == save_value(self))

    def __str__(self) -> str:
        return self.text


class _Tagged(NamedTuple):
    kind: type
    save: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _save_moment(moment: datetime.datetime) -> list[str | None]:
    """The offset fixes the instant. The zone's name is kept too, where it has one."""
    zone = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return [moment.isoformat(), zone]


def _load_moment(parts: list[Any]) -> pd.Timestamp:
    text, zone = parts
    datetime.datetime.fromisoformat(text)  # pandas would also take "now".
    moment: pd.Timestamp = pd.Timestamp(text)
    return moment if zone is None else moment.tz_convert(zone)


def _save_duration(duration: datetime.timedelta) -> list[int]:
    rest = duration.microseconds * 1000 + getattr(duration, "nanoseconds", 0)
    return [duration.days * 86_400 + duration.seconds, rest]


def _load_duration(parts: list[int]) -> datetime.timedelta:
    seconds, rest = parts
    if rest % 1000:
        return pd.Timedelta(seconds * 10**9 + rest, "ns")
    return pd.Timedelta(datetime.timedelta(seconds=seconds, microseconds=rest // 1000))


# A subclass comes before its base: a timestamp is also a date.
_TAGGED = {
    "float": _Tagged(
        float,
        lambda number: "inf" if number > 0 else "-inf",
        {"inf": math.inf, "-inf": -math.inf}.__getitem__,
    ),
    "timestamp": _Tagged(datetime.datetime, _save_moment, _load_moment),
    "date": _Tagged(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": _Tagged(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": _Tagged(datetime.timedelta, _save_duration, _load_duration),
    "period": _Tagged(
        pd.Period, lambda p: [str(p), p.freqstr], lambda parts: pd.Period(parts[0], parts[1])
    ),
    "interval": _Tagged(
        pd.Interval, lambda i: [i.left, i.right, i.closed], lambda parts: pd.Interval(*parts)
    ),
    "decimal": _Tagged(Decimal, str, Decimal),
    "fraction": _Tagged(
        Fraction, lambda f: [f.numerator, f.denominator], lambda parts: Fraction(*map(int, parts))
    ),
    "bytes": _Tagged(bytes, lambda b: base64.b64encode(b).decode(), base64.b64decode),
    "uuid": _Tagged(uuid.UUID, str, uuid.UUID),
    "tuple": _Tagged(tuple, list, tuple),
    "map": _Tagged(Mapping, lambda m: [list(pair) for pair in m.items()], dict),
    "object": _Tagged(object, str, lambda text: OpaqueValue(str(text))),
}


def save_value(value: Any) -> Any:
    """Any value as strict JSON. Every spelling of a missing value becomes null."""
    value = value.tolist() if isinstance(value, np.ndarray) else plain(value)
    if value is None:
        return None
    if isinstance(value, str):
        return str.__str__(value)  # An enumeration of strings is saved as its string.
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, list):
        return [save_value(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) and key != _TAG for key in value):
        return {key: save_value(item) for key, item in value.items()}
    tag = next(tag for tag, tagged in _TAGGED.items() if isinstance(value, tagged.kind))
    return {_TAG: tag, "value": save_value(_TAGGED[tag].save(value))}


def _load_value(saved: Any, place: str) -> Any:
    if isinstance(saved, list):
        return list(sequence(VALUE).load(saved, place))
    if isinstance(saved, Mapping):
        return _load_tagged(saved, place) if _TAG in saved else by_name(VALUE).load(saved, place)
    if isinstance(saved, float) and not math.isfinite(saved):
        raise malformed(place, f"is {saved}, which strict JSON does not allow")
    if saved is None or isinstance(saved, bool):
        return saved
    return expect(saved, place, (str, int, float), "a JSON value")


def _load_tagged(saved: Mapping[str, Any], place: str) -> Any:
    content = _load_value(entry(saved, place, "value"), place)
    try:
        return _TAGGED[saved[_TAG]].load(content)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise malformed(place, f"is {reprlib.repr(saved)}, which is no value") from None


def _load_cell(saved: Any, place: str) -> Any:
    value = _load_value(saved, place)
    try:
        hash(value)
    except TypeError:
        raise malformed(place, f"is {reprlib.repr(saved)}, not a single value") from None
    return value


def _load_number(saved: Any, place: str) -> float:
    number: float = expect(_load_value(saved, place), place, (int, float), "a number")
    try:
        float(number)
    except OverflowError:
        raise malformed(place, "is too large a number") from None
    return number


def require_number(value: Any, place: str) -> float:
    """A value that is already loaded, unless it is no number."""
    return _load_number(save_value(value), place)


def _tagged_schema(title: str, tags: list[str], value: Any) -> dict[str, Any]:
    keys = {_TAG: {"enum": tags}, "value": value}
    return {"title": title, "type": "object", "properties": keys, "required": [*keys]}


_PLAIN = {"type": ["string", "number", "boolean", "null"]}
_OTHER = _tagged_schema("OtherValue", [*_TAGGED], {"type": ["string", "array"], "items": {}})
_INFINITE = _tagged_schema("Infinite", ["float"], {"enum": ["inf", "-inf"]})

VALUE = Codec(save_value, _load_value)
"""Anything, lists and dicts included."""
CELL = Codec(save_value, _load_cell, {"title": "Cell", "anyOf": [_PLAIN, _OTHER]})
"""One label, level or number."""
NUMBER = Codec(
    save_value, _load_number, {"title": "Real", "anyOf": [{"type": "number"}, _INFINITE]}
)
