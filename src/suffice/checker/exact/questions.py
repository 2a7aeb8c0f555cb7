"""The four exact questions, sufficient or contrastive and local or global, by their definitions."""

from abc import ABC, abstractmethod
from functools import partial
from typing import TypeAlias

import numpy as np

from suffice.checker.exact.finder import RowFinder
from suffice.checker.failures import RefutedError
from suffice.checker.instance import (
    Budget,
    Instance,
    Members,
    WantedRow,
    WholeCosts,
    differs,
    labels_of,
)
from suffice.checker.programs.bounds import Inequality, cheaper_reason
from suffice.checker.programs.constraints import related_columns
from suffice.models.outcome import Outcome, other_than
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain


class ExactQuestion(ABC):
    """Decides which sets of units are reasons. Any superset of a reason is one too."""

    monotone = True

    def __init__(self, instance: Instance, domain: Domain) -> None:
        self.instance, self.domain, self.finder = instance, domain, RowFinder(instance)
        self.units: Members = domain.features.all
        self.examples: list[Members] = []
        """Sets that a row has already shown to be reasons."""
        self._dual_sets: list[Members] = []
        """Sets that every reason must intersect, learnt from counterexamples."""

    @abstractmethod
    def refutation(self, members: Members) -> RefutedError | None:
        """None if it is proved that `members` is a reason."""

    def is_ruled_out(self, members: Members) -> bool:
        """Whether `members` is no reason. Earlier counterexamples may spare a search."""
        misses_one = any(map(members.isdisjoint, self._dual_sets))
        return misses_one or self.refutation(members) is not None

    def cheaper(self, costs: WholeCosts, allowed: Members, limit: int) -> Members | None:
        """A reason that costs less than `limit`."""

        def violated_cuts(members: Members) -> list[Inequality]:
            refuted = self.refutation(members) is not None
            return [Inequality.one_of(self._dual_sets[-1])] if refuted else []

        known = map(Inequality.one_of, self._dual_sets)
        return cheaper_reason(costs, allowed, limit, violated_cuts, self.instance.deadline, known)

    def changed(self, row: Floats, other: Floats) -> Members:
        return frozenset(self.domain.features.of_column[differs(row, other)].tolist())

    def freeing(self, row: Floats, free: Members) -> Domain:
        """The rows that differ from `row` only on `free`."""
        return self.domain.within(self.domain.fixing(row, self.units - free))

    def minimised(self, other: Floats, row: Floats, outcome: Outcome) -> Floats:
        """`other`, greedily given the values of `row` for as long as it meets the outcome."""
        owner, wanted = self.domain.features.of_column, WantedRow(self.domain, outcome)
        classify = partial(labels_of, self.instance, self.domain)
        while not self.instance.deadline.expired:
            alone = np.array(sorted(self.changed(row, other)))[:, None] == owner
            alone = alone[wanted.met(classify(np.where(alone, row, other)))]
            if not len(alone):
                break
            together = np.where(np.logical_or.accumulate(alone), row, other)
            other = together[wanted.met(classify(together))][-1]
        return other


class LocalSufficient(ExactQuestion):
    """Every row that agrees with the explained one on the set has its class."""

    def refutation(self, members: Members) -> RefutedError | None:
        found = self.counterexample(self.freeing(self.instance.reference, self.units - members))
        if found is None:
            return None
        return RefutedError(
            "This row agrees with the reason, but is classified otherwise.", found[None]
        )

    def counterexample(self, region: Domain) -> Floats | None:
        """A row of another class in a region around the explained row."""
        found = self.finder.find([WantedRow(region, self.instance.outcome)])
        if found is None:
            return None
        other = self.minimised(found[0], self.instance.reference, self.instance.outcome)
        self.learn(other)
        return other

    def learn(self, counterexample: Floats) -> None:
        self._dual_sets.append(self.changed(self.instance.reference, counterexample))


class LocalContrastive(ExactQuestion):
    """Some row that differs from the explained one only on the set has the outcome."""

    def wanted(self, free: Members) -> WantedRow:
        return WantedRow(self.freeing(self.instance.reference, free), self.instance.outcome)

    def refutation(self, members: Members) -> RefutedError | None:
        if any(shown <= members for shown in self.examples):
            return None
        if self.finder.find([self.wanted(members)]) is not None:
            return None
        goal = "another class" if self.instance.outcome.negated else "the target"
        return RefutedError(f"No values of these features take the row to {goal}.")

    def cheaper(self, costs: WholeCosts, allowed: Members, limit: int) -> Members | None:
        if limit <= min(costs[list(allowed)], default=limit):
            return None  # The empty set changes nothing.
        found = self.finder.find([self.wanted(allowed)], budget=Budget(costs, limit))
        return None if found is None else self.changed(self.instance.reference, found[0])


class GlobalSufficient(ExactQuestion):
    """Any two rows that agree on the set have the same class."""

    def refutation(self, members: Members) -> RefutedError | None:
        if all(map(self._is_idle, self.units - members)):
            return None  # The two scores are equal, which a program could not tell from a near-tie.
        for label in self.finder.classes(self.domain)[:-1]:
            pair = [
                WantedRow(self.domain, Outcome(label)),
                WantedRow(self.domain, other_than(label)),
            ]
            found = self.finder.find(pair, shared=members)
            if found is not None:
                found[1] = self.minimised(found[1], found[0], other_than(label))
                self._dual_sets.append(self.changed(*found))
                return RefutedError(
                    "These rows agree on the reason, but are classified apart.", found
                )
        return None

    def _is_idle(self, unit: int) -> bool:
        """Whether it has one value, or the model is known never to read it."""
        is_read = self.instance.form.tested[self.domain.features.of_column == unit].any()
        return self.domain.sizes[unit] == 1 or not (is_read or self.instance.probed)


class GlobalContrastive(ExactQuestion):
    """For every row, some change of the set gives another class."""

    def refutation(self, members: Members) -> RefutedError | None:
        for label in self.finder.classes(self.domain):
            row = self._stuck_row(members, label)
            if row is not None:
                self._dual_sets.append(self.units - self._grown(members, row, label))
                return RefutedError(
                    "No values of these features change the class of this row.", row[None]
                )
        return None

    def _stuck_row(self, members: Members, label: int) -> Floats | None:
        """A row of this class that no change of `members` moves out of it.

        Counterexample-guided: take a row that withstands every change seen so far, and look for a
        change that it does not withstand.
        """
        rest, own = self.units - members, Outcome(label)
        # A change that leads to a row which cannot occur is withstood too.
        tied = not related_columns(self.domain).isdisjoint(self.domain.features.columns_of(members))
        anywhere = [WantedRow(self.domain, own)]
        withstood = anywhere * tied
        while (found := self.finder.find(withstood or anywhere, rest)) is not None:
            escape = self._escape(found[0], members, label)
            if escape is None:
                return np.asarray(found[0])
            withstood.append(WantedRow(self.freeing(escape[0], rest), own, or_absent=tied))
        return None

    def _grown(self, members: Members, row: Floats, label: int) -> Members:
        """A maximal set that cannot change the class of the row either."""
        for unit in sorted(self.units - members):
            if self._escape(row, members | {unit}, label) is None:
                members |= {unit}
        return members

    def _escape(self, row: Floats, free: Members, label: int) -> Floats | None:
        return self.finder.find([WantedRow(self.freeing(row, free), other_than(label))])


_ByKind: TypeAlias = dict[str, type[ExactQuestion]]
LOCAL: _ByKind = {"sufficient": LocalSufficient, "contrastive": LocalContrastive}
GLOBAL: _ByKind = {"sufficient": GlobalSufficient, "contrastive": GlobalContrastive}
