"""A row of a batch that has no reason."""

from dataclasses import dataclass
from typing import Any

from suffice.errors import SufficeError
from suffice.results.formats.parts import FORMAT
from suffice.results.text import printable


@dataclass(frozen=True)
class Failure:
    """Takes the place of an answer in a batch.

    Attributes
    ----------
    row
        The position of the row, from 0.
    error
        The error that asking about this row alone would raise.
    """

    row: int
    error: SufficeError

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return str(self.error)

    def to_dict(self) -> dict[str, Any]:
        """The failure as strict JSON."""
        answer = getattr(self.error, "answer", None)
        return {
            "format": FORMAT,
            "row": self.row,
            "error": type(self.error).__name__,
            "message": self.message,
            **({} if answer is None else {"answer": answer.to_dict()}),
        }

    def __str__(self) -> str:
        what = "plan" if getattr(self.error, "answer", None) else "reason"
        return f"Row {self.row} has no {what}. {printable(self.message)}"
