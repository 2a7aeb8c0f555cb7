"""The claims that every reason makes, whatever its question."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Members
from suffice.checker.programs.program import WholeCosts
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import SufficeError, TimeLimitError, listed
from suffice.questions.reasons.answer import Reason
from suffice.results.text import shown
from suffice.results.verdict import Claim
from suffice.runtime.arrays import Floats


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
    def cheaper(self, costs: WholeCosts, allowed: Members, limit: int) -> Members | None: ...


class SizeClaims:
    """What a reason says of its own size: its label and its bounds."""

    def __init__(self, reason: Reason, query: Query[Context], decider: Callable[[], Decider]):
        self.reason, self.decider = reason, decider
        self.units, self.allowed = query.units, query.allowed
        self.costs, self._unit = _whole(query.costs)
        self._members = self.units.indices(reason.features)
        self._cost = int(self.costs[list(self._members)].sum())
        self._proved = 0
        """No reason costs less."""

    def checks(self) -> Iterator[Check]:
        reason = self.reason
        if reason.minimality != "unproven" or reason.question.is_exact or reason.undecided:
            yield Check("minimality", self._minimality)
        yield Check("lower_bound", self._lower_bound)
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
            self._rule_out_below(self._cost)
            return (
                f"No reason {'is smaller' if self.reason.question.cost is None else 'costs less'}."
            )
        if label == "subset" and not self.decider().monotone:
            ones = np.ones(len(self.units), dtype=np.int64)
            self._refute(self.decider().cheaper(ones, members, len(members)))
        return {
            "subset": "No part of it is a reason.",
            "single": "No single feature can go.",
            "unproven": "No feature can go, unless it is listed as undecided.",
        }[label]

    def _lower_bound(self) -> str:
        """It is saved as a float, so 0.30000000000000004 may stand for 0.1 + 0.2."""
        bound = self.reason.lower_bound
        if not math.isfinite(bound):
            raise RefutedError("It is not a finite number.")
        self._rule_out_below(math.ceil(Fraction(bound - 2 * math.ulp(bound)) / self._unit))
        if self.reason.question.cost is None:
            return f"No reason is smaller than {shown(bound)}."
        return f"No reason costs less than {shown(bound)}."

    def _ratio(self) -> str:
        ratio = self.reason.ratio_bound
        if ratio is None or not ratio >= 1:
            raise RefutedError("No reason can be smaller than the minimum.")
        if ratio < math.inf:
            self._rule_out_below(math.ceil(self._cost / Fraction(ratio + 2 * math.ulp(ratio))))
        return f"It is within {ratio:.3g} times the minimum."

    def _rule_out_below(self, limit: int) -> None:
        limit = min(limit, int(self.costs.sum()) + 1)
        if limit > self._proved:
            self._refute(self.decider().cheaper(self.costs, self.allowed, limit))
            self._proved = limit

    def _refute(self, smaller: Members | None) -> None:
        if smaller is not None:
            names = listed(self.units.named(smaller), 30) or "No feature at all"
            raise RefutedError(f"{names} is a reason too.")


def _whole(costs: Floats) -> tuple[WholeCosts, Fraction]:
    """The decimals that were written, as whole numbers of one unit; and that unit."""
    written = {cost: Fraction(repr(cost)) for cost in set(costs.tolist())}
    unit = Fraction(
        math.gcd(*(cost.numerator for cost in written.values())) or 1,
        math.lcm(*(cost.denominator for cost in written.values())),
    )
    whole = [int(written[cost] / unit) for cost in costs.tolist()]
    return np.array(whole, dtype=np.int64 if sum(whole) < 2**62 else object), unit
