"""The terms of a question of recourse: which rows a plan may reach, and how far each is."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from suffice.context.query import C_co, Query
from suffice.errors import InputError, listed, option, unknown
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column, MisfitError
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain, is_range, stated_set
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

_PRESENT = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX)
_NO_VALUES = np.empty(0)


@dataclass(frozen=True, eq=False)
class Recourse(Generic[C_co]):
    query: Query[C_co]

    @property
    def row(self) -> Floats:
        assert self.query.row is not None
        return self.query.row

    @cached_property
    def numeric(self) -> Bools:
        return np.array([c.kind in ("number", "integer") for c in self._columns])

    @cached_property
    def widths(self) -> Floats:
        """Each column's range in the data; 1 where it has none."""
        widths = np.array([v[-1] - v[0] if len(v) else 0.0 for v in self.query.context.observed])
        return np.where(widths > 0, widths, 1.0)

    @cached_property
    def distance(self) -> Distance:
        question, effort = self.query.question, np.full(len(self.row), math.nan)
        # One given for a column outranks one given for its group.
        for name in sorted(question.effort or {}, key=self.query.schema.names.__contains__):
            effort[self.columns_named(name)] = (question.effort or {})[name]
        once = np.where(np.isnan(effort), 1.0, effort)
        slope = np.where(np.isnan(effort), 1 / self.widths, effort) * self.numeric
        owner = self.query.context.features.of_column
        return Distance(self.row, slope, once * ~self.numeric, once, owner, question.size)

    @cached_property
    def _margins(self) -> Floats:
        """By how much each changed number may be off."""
        margins = self.query.question.margin * self.widths * self.numeric
        return np.where([column.whole for column in self._columns], np.floor(margins), margins)

    @cached_property
    def domain(self) -> Domain:
        """The rows that a plan may reach, the row itself among them."""
        context = self.query.context
        domain = self._narrowed(context.bounded_domain.including(self.row, context.stated_domain))
        if self.query.question.neighbours is None:
            return domain
        spans = map(self._spanned, self._neighbours(self.query.question.neighbours).T, self.numeric)
        return self._including_row(domain, [a & b for a, b in zip(domain.box, spans, strict=True)])

    @cached_property
    def outer_domain(self) -> Domain:
        """Where advice may range: as `domain`, but as far as the model's exact questions do."""
        return self._narrowed(self.query.domain)

    def check(self) -> None:
        """Raises what would be wrong with the options whatever the row."""
        _ = self.distance, self.outer_domain

    def allows(self, row: Floats) -> bool:
        domain, rows = self.domain, row[None]
        inside = all(domain.has_each(feature, rows)[0] for feature in range(len(domain.features)))
        return inside and bool(domain.can_occur(rows)[0]) and self.distance.of(row) < math.inf

    def margins_of(self, row: Floats) -> Floats:
        """Those of the numbers that the row changes. A group's columns have none."""
        owner = self.query.context.features.of_column
        return np.where(
            self.distance.changed(row) & (np.bincount(owner)[owner] == 1), self._margins, 0.0
        )

    def near(self, row: Floats) -> Domain:
        """The rows whose changed numbers are off by no more than the margin."""
        return self.query.domain.including(row, ()).around(row, self.margins_of(row))

    def columns_named(self, name: str) -> list[int]:
        """A column, or those of a group."""
        schema, groups = self.query.schema, self.query.context.groups
        is_group = name in groups and name not in schema.names
        return list(map(schema.position, groups[name] if is_group else [name]))

    @property
    def _columns(self) -> tuple[Column, ...]:
        return self.query.context.schema.columns

    def _narrowed(self, domain: Domain) -> Domain:
        context, question = self.query.context, self.query.question
        # No plan advises making a value missing, unless its bounds list that.
        box = [values & _PRESENT if values.missing else values for values in domain.box]
        for name, stated in (question.bounds or {}).items():
            at = context.schema.position(name)
            limits = (
                domain.box[at] if name in context.stated_domain else context.form.accepted.get(at)
            )
            bounds = _bounds(self._columns[at], stated)
            box[at] = bounds if limits is None else bounds & limits
        for at, side in self._one_way().items():
            box[at] &= side
        fixed = context.features.columns_of(context.features.all - self.query.allowed)
        for at in (*fixed, *np.flatnonzero(np.isinf(self.row))):
            box[at] = ValueSet()
        return self._including_row(domain, box)

    def _one_way(self) -> dict[int, ValueSet]:
        """A missing value has no side, so it stays."""
        question, sides = self.query.question, {}
        if both := [name for name in question.increase if name in question.decrease]:
            raise InputError(
                f"{listed(both)} can neither rise nor fall, being in both "
                + option("increase")
                + " and "
                + option("decrease")
                + ". Exclude what must not change."
            )
        for name in (*question.increase, *question.decrease):
            at = self.query.schema.position(name)
            column, own = self._columns[at], float(self.row[at])
            if column.kind == "category" and not getattr(column.dtype, "ordered", False):
                raise InputError(
                    f"Column {name!r} holds categories with no order, so it cannot rise or fall. "
                    "List the values that it may take in " + option("bounds") + "."
                )
            ends = (own, FLOAT32_MAX) if name in question.increase else (-FLOAT32_MAX, own)
            sides[at] = ValueSet.between(*ends)
        return sides

    def _including_row(self, domain: Domain, box: list[ValueSet]) -> Domain:
        for at, (column, own) in enumerate(zip(self._columns, self.row.tolist(), strict=True)):
            if box[at] is not domain.box[at]:
                box[at] = column.tightened(box[at] | ValueSet.point(own))
        return domain.within(tuple(box))

    def _neighbours(self, count: int) -> Floats:
        """The real rows nearest to the row, among those that have the outcome."""
        context = self.query.context
        passing = context.occurring[self.query.outcome.met(context.predictions[context.occurring])]
        if not len(passing):
            raise InputError(
                "No row of the data has the outcome that is wanted, so a plan has no real rows "
                "to stay near. Leave out " + option("neighbours") + ", or pass more data."
            )
        rows = context.data[passing]
        distances = self.distance.terms(rows).sum(axis=1)
        return rows[np.argsort(distances, kind="stable")[:count]]

    @staticmethod
    def _spanned(values: Floats, numeric: bool) -> ValueSet:
        finite = values[np.isfinite(values)].tolist()
        if not numeric or not finite:
            return ValueSet.of(finite)
        return ValueSet.between(min(finite), max(finite))


def _bounds(column: Column, stated: tuple[float, float] | list[object]) -> ValueSet:
    for value in () if is_range(stated) else stated:
        try:
            column.code(value)
        except MisfitError:
            if column.kind == "category":
                raise unknown(f"value of {column.name!r}:", value, column.levels) from None
            raise InputError(
                f"The bounds of {column.name!r} list {value!r}, which its dtype {column.dtype} "
                "cannot hold. List values like those of the data."
            ) from None
    return stated_set(column, stated, _NO_VALUES, "bounds")
