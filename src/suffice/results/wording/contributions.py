"""Contributions to a score, in words: signed, and all to the same decimal places."""

from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Decimal
from typing import NamedTuple, Self

from suffice.results.numbers import EXACT, decimal
from suffice.results.wording.statement import Statement

STANDARD_ERRORS = 5
"""A sampled contribution is said to be right to within this many."""
_DIGITS = 3


class Decimals(NamedTuple):
    places: int

    @classmethod
    def of(cls, amounts: Iterable[float]) -> Self:
        """Those that give the greatest of some amounts three digits."""
        greatest = max(map(abs, amounts), default=0.0) or 1.0
        return cls(max(0, _DIGITS - 1 - decimal(greatest).adjusted()))

    def plain(self, amount: float) -> str:
        return f"{self._rounded(amount):z,f}"

    def signed(self, amount: float) -> str:
        """One that would round to zero gets the places that show its first digit."""
        shown = self._rounded(amount) or Decimals(-decimal(amount).adjusted())._rounded(amount)
        return f"{shown:+,f}" if amount else self.plain(0)

    def to_within(self, error: float) -> str:
        """An aside for amounts that were sampled."""
        return f", estimated to within {self._rounded(error, ROUND_CEILING):,f}," if error else ""

    def _rounded(self, amount: float, rounding: str = ROUND_HALF_EVEN) -> Decimal:
        return decimal(amount).quantize(Decimal(1).scaleb(-self.places), rounding, EXACT)


def with_amounts(lead: str, items: Sequence[str], amounts: Sequence[str]) -> Statement:
    """A list with a column of amounts before it."""
    width = max(map(len, amounts))
    lines = [f"{amount:>{width}}  {item}" for amount, item in zip(amounts, items, strict=True)]
    return Statement(lead, lines, itemised=True)
