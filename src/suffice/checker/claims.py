"""The claims that every reason makes, whatever its question."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Members
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import SufficeError, TimeLimitError, listed
from suffice.results.reason import Reason
from suffice.results.text import shown
from suffice.results.verdict import Claim
from suffice.runtime.arrays import Floats

_COST_ROUNDING = 2.0**-48
"""Totals that differ by a smaller share are equal, as 0.1 + 0.2 and 0.3 are."""


class Check(NamedTuple):
    name: str
    run: Callable[[], str]
    """Says what it confirmed, or raises `RefutedError` or `UncheckedError`."""
    decode: Callable[[Floats], Any] | None = None
    """Makes a table of the rows that refute the claim."""

    def claim(self) -> Claim:
        try:
            return Claim(self.name, "confirmed", self.run())
        except RefutedError as error:
            rows = None if error.rows is None or self.decode is None else self.decode(error.rows)
            return Claim(self.name, "refuted", str(error), rows)
        except TimeLimitError:
            return Claim(self.name, "not checked", "Time ran out. Raise time_limit.")
        except (UncheckedError, SufficeError) as error:
            return Claim(self.name, "not checked", str(error))


class Decider(Protocol):
    """Tells which sets answer a question."""

    @property
    def monotone(self) -> bool: ...
    def refutation(self, members: Members) -> RefutedError | None: ...
    def is_ruled_out(self, members: Members) -> bool: ...
    def cheaper(self, costs: Floats, allowed: Members, limit: float) -> Members | None: ...


class SizeClaims:
    """What a reason says of its own size: its label and its bounds."""

    def __init__(self, reason: Reason, query: Query[Context], decider: Callable[[], Decider]):
        self.reason, self.decider = reason, decider
        self.units, self.costs, self.allowed = query.units, query.costs, query.allowed
        self._members = self.units.indices(reason.features)
        self._cost = math.fsum(self.costs[list(self._members)])
        self._proved = 0.0
        """No reason costs less."""

    def checks(self) -> Iterator[Check]:
        reason = self.reason
        if reason.minimality != "unproven" or reason.question.is_exact or reason.undecided:
            yield Check("minimality", self._minimality)
        yield Check("lower_bound", lambda: self._bound(reason.lower_bound))
        if reason.ratio_bound is not None:
            yield Check("ratio_bound", self._ratio)

    def _minimality(self) -> str:
        label, members = self.reason.minimality, self._members
        if self.reason.undecided and label != "unproven":
            raise RefutedError(f"It is labelled {label!r}, but has features that are undecided.")
        for unit in sorted(members - self.units.indices(self.reason.undecided)):
            is_free = label == "minimum" and not self.costs[unit]
            if not is_free and not self.decider().is_ruled_out(members - {unit}):
                raise RefutedError(f"It is still a reason without {self.units.names[unit]!r}.")
        if label == "minimum":
            return self._bound(self._cost)
        if label == "subset" and not self.decider().monotone:
            self._refute(self.decider().cheaper(np.ones(len(self.units)), members, len(members)))
        return {
            "subset": "No part of it is a reason.",
            "single": "No single feature can go.",
            "unproven": "No feature can go, unless it is listed as undecided.",
        }[label]

    def _bound(self, bound: float) -> str:
        if bound > self._proved:
            limit = min(bound * (1 - _COST_ROUNDING), 2 * math.fsum(self.costs) + 1)
            self._refute(self.decider().cheaper(self.costs, self.allowed, limit))
            self._proved = bound
        if self.reason.question.cost is None:
            return f"No reason is smaller than {shown(bound)}."
        return f"No reason costs less than {shown(bound)}."

    def _ratio(self) -> str:
        ratio = self.reason.ratio_bound
        if ratio is None or ratio < 1:
            raise RefutedError("No reason can be smaller than the minimum.")
        self._bound(self._cost / ratio)
        return f"It is within {ratio:.3g} times the minimum."

    def _refute(self, smaller: Members | None) -> None:
        if smaller is not None:
            names = listed(self.units.named(smaller), 30) or "No feature at all"
            raise RefutedError(f"{names} is a reason too.")
