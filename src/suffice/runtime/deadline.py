"""The time that a question may take, and calls to a model that are sized to fit in it."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from suffice.errors import Message, TimeLimitError, option
from suffice.runtime.arrays import Floats, Ints

_OVERTIME_SHARE = 0.25
_MOMENT = 0.2
"""The seconds that an answer may take to be put together, however small the limit."""
_enclosing: ContextVar[Deadline | None] = ContextVar("enclosing", default=None)
_watch: ContextVar[Callable[[float], None] | None] = ContextVar("watch", default=None)


class Clock:
    """Seconds, leaving out those spent compiling, so that a first run answers as later ones do."""

    skipped = 0.0

    @classmethod
    def now(cls) -> float:
        now = time.monotonic() - cls.skipped
        if (watch := _watch.get()) is not None:
            watch(now)
        return now

    @staticmethod
    def watched(watch: Callable[[float], None]) -> AbstractContextManager[None]:
        """Searches read the clock often, so `watch` can stop one in any thread, by raising."""
        return _set(_watch, watch)


@contextmanager
def _set(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Deadline:
    """A moment at which searches stop and return what they have established.

    It can also cap their *work*, which the searches of trees count in nodes visited. What stops at
    such a cap is the same on every machine, and in every run.
    """

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._end = Clock.now() + self.seconds
        self._last = self._end + max(_OVERTIME_SHARE * self.seconds, _MOMENT)
        if (outer := _enclosing.get()) is not None:
            self._end, self._last = min(self._end, outer._end), min(self._last, outer._last)
        self._meter, self._most = [0], math.inf  # Its shares and its overtime use the same meter.

    @property
    def work(self) -> int:
        """What has been spent so far."""
        return self._meter[0]

    @property
    def work_left(self) -> float:
        return max(0.0, self._most - self._meter[0])

    def spend(self, work: int) -> None:
        self._meter[0] += work

    def capped(self, work: float) -> Deadline:
        """The same moment, or that at which so much more work is spent, if that comes first."""
        capped = copy.copy(self)
        capped._most = min(self._most, self.work + work)
        return capped

    @property
    def remaining(self) -> float:
        return max(0.0, self._end - Clock.now())

    @property
    def expired(self) -> bool:
        return Clock.now() >= self._end or self._meter[0] >= self._most

    def check(self) -> None:
        """Raise if time is up; a search that holds a true partial answer catches this."""
        if Clock.now() >= self._end or self._meter[0] >= self._most:
            raise self.error()

    def error(self, known: str = "", so_far: object = None) -> TimeLimitError:
        """`known` tells what was established, and `so_far` holds it."""
        return TimeLimitError(
            f"No {'full ' * bool(known)}answer could be established within the time limit of "
            f"{self.seconds:g} s. {known and known + ' '}Raise "
            + option("time_limit")
            + Message(", or pass None for no limit.", ", or pass 'none' for no limit."),
            so_far,
        )

    def share(self, fraction: float) -> Deadline:
        """An earlier deadline, for a step that must leave time to the steps after it."""
        earlier = Deadline(self.remaining * fraction)
        earlier.seconds, earlier._last = self.seconds, min(earlier._last, self._last)
        earlier._meter, earlier._most = self._meter, self.work + self.work_left * fraction
        return earlier

    @property
    def overtime(self) -> Deadline:
        """A little later: for the steps without which there would be no answer at all."""
        later = Deadline(self.seconds)
        later._end = later._last = self._last
        later._meter = self._meter
        return later

    def renewed(self) -> Deadline:
        """The same limit from now on, for what is worked out on first use."""
        return Deadline(max(self.seconds, _MOMENT))

    def enclosing(self) -> AbstractContextManager[None]:
        """No deadline that is set meanwhile ends later, so many answers can share one limit."""
        return _set(_enclosing, self)


def check_enclosing() -> None:
    """Between the rows that share a limit: even to read one can take long."""
    if (outer := _enclosing.get()) is not None:
        outer.overtime.check()


_FIRST_ROWS = 4
_GROWTH = 4
_MEASURING_SHARE = 1 / 8
_INSTANT = 0.02
"""The seconds that a call may take even when none are left."""


class Pace:
    """The time that a row takes. It is measured on rows of its own, so it alters no answer."""

    def __init__(self, run: Callable[[int], object]) -> None:
        """`run` does the work for so many rows."""
        self._run, self._measured, self._each = run, 0, math.inf

    def fitting(self, wanted: int, deadline: Deadline, share: float = 1.0) -> int:
        """As many of `wanted` rows as fit in a share of the time left, but one in any case."""
        while wanted * self._each > (seconds := max(share * deadline.remaining, _INSTANT)):
            # The cost of a call makes few rows look slow, so more are tried while that is cheap.
            size = min(wanted, _GROWTH * self._measured or _FIRST_ROWS)
            costly = size * self._each > max(_MEASURING_SHARE * deadline.remaining, 2 * _INSTANT)
            if self._measured and (costly or size <= self._measured):
                return max(1, int(seconds / self._each))
            start = Clock.now()
            self._run(size)
            self._measured, self._each = size, min(self._each, (Clock.now() - start) / size)
        return wanted

    def blocks(self, count: int, most: int, deadline: Deadline) -> Iterator[slice]:
        """Slices of at most `most` rows that cover `range(count)`; raises if time ends first."""
        start = 0
        while start < count:
            if start:
                deadline.check()
            stop = start + self.fitting(min(most, count - start), deadline.overtime)
            yield slice(start, stop)
            start = stop

    def predict(self, model: Callable[[Floats], Ints], rows: Floats, deadline: Deadline) -> Ints:
        """The class of each row, or `TimeLimitError`."""
        labels = np.empty(len(rows), dtype=np.int64)
        for block in self.blocks(len(rows), len(rows), deadline):
            labels[block] = model(rows[block])
        return labels
