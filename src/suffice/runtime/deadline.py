"""The time that a question may take."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from suffice.errors import Message, TimeLimitError, option

_OVERTIME_SHARE = 0.25
_MOMENT = 0.2
"""The seconds that an answer may take to be put together, however small the limit."""
_enclosing: ContextVar[Deadline | None] = ContextVar("enclosing", default=None)


class Clock:
    """Seconds, leaving out those spent compiling, so that a first run answers as later ones do."""

    skipped = 0.0

    @classmethod
    def now(cls) -> float:
        return time.monotonic() - cls.skipped


class Deadline:
    """A moment at which searches stop and return what they have established."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._end = Clock.now() + self.seconds
        self._last = self._end + max(_OVERTIME_SHARE * self.seconds, _MOMENT)
        if (outer := _enclosing.get()) is not None:
            self._end, self._last = min(self._end, outer._end), min(self._last, outer._last)

    @property
    def remaining(self) -> float:
        return max(0.0, self._end - Clock.now())

    @property
    def expired(self) -> bool:
        return Clock.now() >= self._end

    def check(self) -> None:
        """Raise if time is up; a search that holds a true partial answer catches this."""
        if Clock.now() >= self._end:
            raise self.error()

    def error(self) -> TimeLimitError:
        return TimeLimitError(
            f"No answer could be established within the time limit of {self.seconds:g} s. "
            "Raise "
            + option("time_limit")
            + Message(", or pass None for no limit.", ", or pass 'none' for no limit.")
        )

    def share(self, fraction: float) -> Deadline:
        """An earlier deadline, for a step that must leave time to the steps after it."""
        earlier = Deadline(self.remaining * fraction)
        earlier.seconds, earlier._last = self.seconds, min(earlier._last, self._last)
        return earlier

    @property
    def overtime(self) -> Deadline:
        """A little later: for the steps without which there would be no answer at all."""
        later = Deadline(self.seconds)
        later._end = later._last = self._last
        return later

    def renewed(self) -> Deadline:
        """The same limit from now on, for what is worked out on first use."""
        return Deadline(max(self.seconds, _MOMENT))

    @contextmanager
    def enclosing(self) -> Iterator[None]:
        """No deadline that is set meanwhile ends later, so many answers can share one limit."""
        token = _enclosing.set(self)
        try:
            yield
        finally:
            _enclosing.reset(token)
