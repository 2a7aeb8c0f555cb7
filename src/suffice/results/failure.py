"""A row of a batch that has no answer."""

from dataclasses import dataclass
from typing import Any

from suffice._moved import pickled_by_name
from suffice.errors import SufficeError
from suffice.results.formats.parts import FORMAT
from suffice.results.formats.tables import save_table
from suffice.results.text import printable


@pickled_by_name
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

    @property
    def counterexample(self) -> Any:
        """If no allowed features justify the decision, a table of the row that shows it."""
        return getattr(self.error, "counterexample", None)

    def to_dict(self) -> dict[str, Any]:
        """The failure as strict JSON."""
        answer, rows = getattr(self.error, "answer", None), save_table(self.counterexample)
        return {
            "format": FORMAT,
            "row": self.row,
            "error": type(self.error).__name__,
            "message": self.message,
            **({} if answer is None else {"answer": answer.to_dict()}),
            **({} if rows is None else {"counterexample": rows}),
        }

    def __str__(self) -> str:
        what = getattr(getattr(self.error, "answer", None), "sought", "reason")
        return f"Row {self.row} has no {what}. {printable(self.message)}"
