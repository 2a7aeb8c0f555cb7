"""A clock that the machine's load cannot move."""

from suffice.runtime.deadline import Clock


class FakeClock:
    """Time passes by `tick` each time it is read, so that searches end, and as tests say."""

    def __init__(self, monkeypatch, tick=1e-5):
        self.seconds, self.tick = 0.0, tick
        monkeypatch.setattr(Clock, "now", self._read)

    def _read(self):
        self.seconds += self.tick
        return self.seconds
