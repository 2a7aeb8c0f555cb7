"""How a check ends when it does not confirm its claim."""

from suffice.runtime.arrays import Floats


class RefutedError(Exception):
    """The claim is false. The message says why, and `rows` may show it."""

    def __init__(self, message: str, rows: Floats | None = None) -> None:
        super().__init__(message)
        self.rows = rows


class UncheckedError(Exception):
    """The claim can be neither confirmed nor refuted. The message says why."""
