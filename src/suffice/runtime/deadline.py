"""The time that a question may take."""

from __future__ import annotations

import math
import time

from suffice.errors import TimeLimitError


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
            "Raise time_limit, or pass None for no limit."
        )

    def share(self, fraction: float) -> Deadline:
        """An earlier deadline, for a step that must leave time to the steps after it."""
        return self.capped(self.remaining * fraction)

    def capped(self, seconds: float) -> Deadline:
        """This deadline, or `seconds` from now if that comes first."""
        earlier = Deadline(min(seconds, self.remaining))
        earlier.seconds = self.seconds
        return earlier
