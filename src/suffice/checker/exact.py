"""The four exact questions, each put to the finder just as it is defined."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from suffice.checker.bounds import Cut, cheaper_reason
from suffice.checker.encoding import differs
from suffice.checker.finder import Budget, Finder, Members, Wanted
from suffice.checker.outcomes import Flaw
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain


@dataclass(frozen=True, eq=False)
class ExactQuestion(ABC):
    finder: Finder
    domain: Domain
    _known: list[Members] = field(default_factory=list, init=False)
    """Sets of which every reason has a member."""
    monotone = True

    @abstractmethod
    def flaw(self, members: Members) -> Flaw | None:
        """None if it is proved that `members` is a reason."""

    def is_ruled_out(self, members: Members) -> bool:
        """Whether `members` is no reason, by what was found before if that is enough."""
        return any(not needed & members for needed in self._known) or bool(self.flaw(members))

    def cheaper(self, costs: Floats, allowed: Members, limit: float) -> Members | None:
        """A reason that costs less than `limit`."""

        def objections(members: Members) -> list[Cut]:
            return [] if self.flaw(members) is None else [Cut.one_of(self._known[-1])]

        known = map(Cut.one_of, self._known)
        return cheaper_reason(costs, allowed, limit, objections, self.finder.deadline, known)

    @property
    def units(self) -> Members:
        return frozenset(range(len(self.domain.features)))

    def changed(self, row: Floats, other: Floats) -> Members:
        return frozenset(self.domain.features.of_column[differs(row, other)].tolist())

    def freeing(self, row: Floats, free: Members) -> Domain:
        """The rows that differ from `row` only on `free`."""
        return self.domain.within(self.domain.fixing(row, self.units - free))

    def drawn_back(self, other: Floats, row: Floats, wanted: Wanted) -> Floats:
        """`other`, with as many of the values of `row` as it can take and still be wanted."""
        owner = self.domain.features.of_column
        while not self.finder.deadline.expired:
            alone = np.array(sorted(self.changed(row, other)))[:, None] == owner
            alone = alone[wanted.met(self.finder.judge(np.where(alone, row, other)))]
            if not len(alone):
                break
            together = np.where(np.logical_or.accumulate(alone), row, other)
            other = together[wanted.met(self.finder.judge(together))][-1]
        return other


@dataclass(frozen=True, eq=False)
class LocalSufficient(ExactQuestion):
    prediction: int

    def flaw(self, members: Members) -> Flaw | None:
        found = self.counterexample(self.freeing(self.finder.anchor, self.units - members))
        if found is None:
            return None
        return Flaw("This row agrees with the reason, but is classified otherwise.", found[None])

    def counterexample(self, region: Domain) -> Floats | None:
        """A row of another class in a region around the explained row."""
        wanted = Wanted(region, self.prediction, equal=False)
        found = self.finder.find([wanted])
        if found is None:
            return None
        other = self.drawn_back(found[0], self.finder.anchor, wanted)
        self.learn(other)
        return other

    def learn(self, counterexample: Floats) -> None:
        self._known.append(self.changed(self.finder.anchor, counterexample))


@dataclass(frozen=True, eq=False)
class LocalContrastive(ExactQuestion):
    prediction: int
    target: int | None
    examples: list[Members] = field(default_factory=list, init=False)
    """Sets that a row has already shown to be contrastive."""

    def wanted(self, free: Members) -> Wanted:
        label = self.prediction if self.target is None else self.target
        return Wanted(self.freeing(self.finder.anchor, free), label, equal=self.target is not None)

    def flaw(self, members: Members) -> Flaw | None:
        if any(shown <= members for shown in self.examples):
            return None
        if self.finder.find([self.wanted(members)]) is not None:
            return None
        goal = "another class" if self.target is None else "the target"
        return Flaw(f"No values of these features take the row to {goal}.", None)

    def cheaper(self, costs: Floats, allowed: Members, limit: float) -> Members | None:
        if limit <= costs[list(allowed)].min(initial=np.inf):
            return None  # The empty set changes nothing.
        found = self.finder.find([self.wanted(allowed)], budget=Budget(costs, limit))
        return None if found is None else self.changed(self.finder.anchor, found[0])


class GlobalSufficient(ExactQuestion):
    def flaw(self, members: Members) -> Flaw | None:
        for label in self.finder.classes(self.domain)[:-1]:
            inside, outside = (Wanted(self.domain, label, equal) for equal in (True, False))
            found = self.finder.find([inside, outside], shared=members)
            if found is not None:
                found[1] = self.drawn_back(found[1], found[0], outside)
                self._known.append(self.changed(*found))
                return Flaw("These rows agree on the reason, but are classified apart.", found)
        return None


class GlobalContrastive(ExactQuestion):
    def flaw(self, members: Members) -> Flaw | None:
        for label in self.finder.classes(self.domain):
            row = self._stuck_row(members, label)
            if row is not None:
                self._known.append(self.units - self._grown(members, row, label))
                return Flaw("No values of these features change the class of this row.", row[None])
        return None

    def _stuck_row(self, members: Members, label: int) -> Floats | None:
        """Look for a row that withstands every change seen so far, and then for one that works."""
        withstood: list[Wanted] = []
        rest = self.units - members
        while True:
            found = self.finder.find(withstood or [Wanted(self.domain, label, True)], shared=rest)
            if found is None:
                return None
            escape = self.finder.find([Wanted(self.freeing(found[0], members), label, equal=False)])
            if escape is None:
                return np.asarray(found[0])
            withstood.append(Wanted(self.freeing(escape[0], rest), label, equal=True))

    def _grown(self, members: Members, row: Floats, label: int) -> Members:
        """A maximal set that cannot change the class of the row either."""
        for unit in sorted(self.units - members):
            if (
                self.finder.find([Wanted(self.freeing(row, members | {unit}), label, equal=False)])
                is None
            ):
                members |= {unit}
        return members
