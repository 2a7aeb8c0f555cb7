"""A sentence with a list in it, kept in parts so that each medium can lay it out."""

from collections.abc import Sequence
from typing import NamedTuple

from suffice.results.text import joined

FEW = 12
_WIDTH = 100


class Statement(NamedTuple):
    lead: str
    items: Sequence[str] = ()
    tail: str = "."
    disjunctive: bool = False
    """Whether an item has an "or" of its own, which a running "and" would make ambiguous."""
    itemised: bool = False
    """Whether the lead is written for a list below it."""

    @property
    def sentence(self) -> str:
        return f"{self.lead} {joined(self.items)}{self.tail}" if self.items else self.lead

    @property
    def is_list(self) -> bool:
        """Whether each item needs a line of its own."""
        crowded = self.disjunctive or self.itemised or len(self.sentence) > _WIDTH
        return self.tail == "." and len(self.items) > 1 and crowded

    def for_page(self) -> tuple[str, Sequence[str]]:
        """A heading, and the items to show below it."""
        if self.is_list:
            return f"{self.lead}:", self.items
        if len(self.items) > FEW:
            return f"{self.lead} the {len(self.items):,} features below{self.tail}", self.items
        return self.sentence, ()

    def __str__(self) -> str:
        return "\n  ".join([f"{self.lead}:", *self.items]) if self.is_list else self.sentence
