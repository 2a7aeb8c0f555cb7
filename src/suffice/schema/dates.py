"""Dates, durations and periods, and the calendar on which the values of a column lie."""

import datetime
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

MAX_STEPS = 40_000
"""A century of days."""
KNOWN = "known"
"""In place of a step: the column has no values but those of the data, the model and the row."""

_DAY = pd.Timedelta(days=1)
_EPOCH = np.datetime64(0, "s")
_STEPS = (
    ("year", "YS", 365 * _DAY),
    ("year", "YE", 365 * _DAY),
    ("quarter", "QS", 90 * _DAY),
    ("quarter", "QE", 90 * _DAY),
    ("month", "MS", 28 * _DAY),
    ("month", "ME", 28 * _DAY),
    ("week", "7D", 7 * _DAY),
    ("day", "D", _DAY),
    ("hour", "h", _DAY / 24),
    ("minute", "min", _DAY / 1440),
    ("second", "s", _DAY / 86_400),
)
"""Each with its name in pandas, and its least length."""
_TYPES = (datetime.date, datetime.timedelta, pd.Period)


def are_dates(values: Sequence[Any]) -> bool:
    """Whether all are dates, or all durations, or all periods, and can be put in order."""
    with suppress(TypeError, ValueError):
        return all(isinstance(value, _TYPES) for value in values) and bool(sorted(values))
    return False


def like(value: Any, example: Any) -> Any:
    """Any spelling of a date, text included, in the type of `example`. Raises `ValueError`."""
    if isinstance(example, pd.Period):
        if isinstance(value, str | datetime.date) or getattr(value, "freq", None) == example.freq:
            return pd.Period(value, example.freqstr)
    elif isinstance(example, datetime.timedelta):
        is_bare = not str(value).strip("+-. 0123456789")  # pandas would take it for nanoseconds.
        if isinstance(value, str | datetime.timedelta | np.timedelta64) and not is_bare:
            return _typed(pd.TimedeltaIndex([pd.Timedelta(value)]), example)[0]
    elif isinstance(value, str | datetime.date | np.datetime64):
        if isinstance(value, str):
            datetime.datetime.fromisoformat(value)  # pandas would guess at 01/02/2022.
        moment, zone = pd.Timestamp(value), getattr(example, "tzinfo", None)
        if zone is not None:
            moment = moment.tz_convert(zone) if moment.tz else _in_zone([moment], zone)[0]
        has_time = isinstance(example, datetime.datetime)
        if (zone is None) == (moment.tz is None) and (has_time or moment == moment.normalize()):
            return _typed(pd.DatetimeIndex([moment]), example)[0]
    raise ValueError(value)


def within(value: Any, low: Any, high: Any) -> bool:
    """Whether any spelling of a date lies in a closed range. An infinity is no bound."""
    with suppress(OverflowError, TypeError, ValueError):
        above = low == -math.inf or low <= like(value, low)
        return bool(above and (high == math.inf or like(value, high) <= high))
    return False


def calendar(values: Sequence[Any], ends: Sequence[Any] = ()) -> tuple[list[Any], str]:
    """The values and every step between them, or as far as `ends`, in order; and that step.

    It is the longest step that all the values keep to. Times that keep to none are joined by
    each "midnight". Where there would be too many steps, nothing is added.
    """
    with suppress(OverflowError, ValueError):  # Beyond the years that pandas can count.
        if filled := _steps_between(sorted(values), min([*values, *ends]), max([*values, *ends])):
            return sorted({*values, *filled[0]}), filled[1]
    return sorted(set(values)), KNOWN


def days_between(first: Any, last: Any) -> float:
    span = last.start_time - first.start_time if isinstance(first, pd.Period) else last - first
    return float(span.total_seconds() / _DAY.total_seconds())


def _steps_between(values: list[Any], low: Any, high: Any) -> tuple[list[Any], str] | None:
    """The coarsest grid from `low` to `high` that the sorted values lie on, and its step."""
    example = values[0]
    if isinstance(example, pd.Period):
        few = high.ordinal - low.ordinal < MAX_STEPS
        return (list(pd.period_range(low, high)), "period") if few else None
    times = _wall_times([*values, low, high])
    observed, (start, stop) = times[: len(values)], times[len(values) :]
    # Durations have no months, and one or two dates are some weeks apart by chance.
    longest = _DAY if isinstance(example, datetime.timedelta) or len(values) < 3 else 365 * _DAY
    candidates = [(*step, observed) for step in _STEPS if step[2] <= longest]
    candidates.append(("midnight", "D", _DAY, observed[:1].normalize()))
    for name, frequency, length, required in candidates:
        offset = pd.tseries.frequencies.to_offset(frequency)
        if (stop - start) / length < MAX_STEPS and offset.is_on_offset(required[0]):
            steps_back = (required[0] - start) // length + 1
            grid = pd.date_range(required[0] - offset * steps_back, stop, freq=offset)
            if required.isin(grid).all():
                return _from_wall_times(grid[grid >= start], example), name
    return None


def _wall_times(values: list[Any]) -> pd.DatetimeIndex:
    """Local times without their zone, so that all days are equal. Durations count from 1970."""
    if isinstance(values[0], datetime.timedelta):
        return pd.TimedeltaIndex(values) + _EPOCH
    zone = getattr(values[0], "tzinfo", None)
    times = pd.DatetimeIndex(pd.to_datetime(values, utc=zone is not None))
    return times if zone is None else times.tz_convert(zone).tz_localize(None)


def _from_wall_times(times: pd.DatetimeIndex, example: Any) -> list[Any]:
    if isinstance(example, datetime.timedelta):
        return _typed(times - _EPOCH, example)
    zone = getattr(example, "tzinfo", None)
    return _typed(times if zone is None else _in_zone(times, zone), example)


def _in_zone(clock: Any, zone: Any) -> pd.DatetimeIndex:
    """A time that occurs twice, as the clocks go back, gives both moments."""
    early, late = (
        pd.DatetimeIndex(clock).tz_localize(zone, np.full(len(clock), summer), "shift_forward")
        for summer in (True, False)
    )
    return pd.DatetimeIndex(early.union(late))


def _typed(index: Any, example: Any) -> list[Any]:
    if isinstance(example, (pd.Timestamp, pd.Timedelta)):
        return list(index.as_unit(example.unit))
    if isinstance(example, datetime.timedelta):
        return list(index.to_pytimedelta())
    return list(index.to_pydatetime() if isinstance(example, datetime.datetime) else index.date)
