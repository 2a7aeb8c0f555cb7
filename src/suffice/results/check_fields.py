"""What a check holds. Its wording is made from this, and `Check` offers it."""

from dataclasses import dataclass
from typing import Any, Literal

from suffice.results.condition import Condition
from suffice.results.question import Question, Setting


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CheckFields:
    """`Check` documents these."""

    kind: Literal["ignores", "monotone"]
    features: tuple[str, ...]
    holds: bool | None
    counterexample: Any = None
    predictions: tuple[Any, ...] = ()
    increasing: bool = True
    of: Any = None
    cause: str | None = None
    domain: tuple[Condition, ...] | None = None
    notes: tuple[str, ...] = ()
    setting: Setting

    @property
    def question(self) -> Question:
        """It is exact and global, with no options."""
        return Question("sufficient")
