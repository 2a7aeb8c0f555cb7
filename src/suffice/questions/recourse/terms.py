"""The terms of a question of recourse: which rows a plan may reach, and how far each is."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.context.context import C
from suffice.context.query import C_co, Query
from suffice.errors import InputError, listed, option, unknown
from suffice.questions.recourse.answer import Restriction, SearchTerms
from suffice.questions.recourse.spec import RecourseQuestion
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column, MisfitError
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain, is_range, stated_set
from suffice.schema.features import Features
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.formulas import Junction, LinearTest, Predicate
from suffice.schema.steps import Stepped, on_steps, step_of
from suffice.schema.valueset import ValueSet

_PRESENT = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX)
_NO_VALUES = np.empty(0)
_RANGES_BEYOND = 10
"""Lifting the data's range lets a number go this many ranges further, either way."""


@dataclass(frozen=True, eq=False)
class Recourse(Generic[C_co]):
    query: Query[C_co]
    by_range: bool = False
    """For a plan that was saved without its efforts: those go by ranges, and there are no steps."""

    @property
    def question(self) -> RecourseQuestion:
        return self.query.asked(RecourseQuestion)

    @property
    def row(self) -> Floats:
        assert self.query.row is not None
        return self.query.row

    @cached_property
    def numeric(self) -> Bools:
        return np.array([c.numeric for c in self._columns])

    @cached_property
    def widths(self) -> Floats:
        """Each column's range in the data; 1 where it has none."""
        widths = np.array([v[-1] - v[0] if len(v) else 0.0 for v in self.query.context.observed])
        return np.where(widths > 0, widths, 1.0)

    @cached_property
    def distance(self) -> Distance:
        question, effort = self.question, np.full(len(self.row), math.nan)
        # One given for a column outranks one given for its group.
        for name in sorted(question.effort or {}, key=self.query.schema.names.__contains__):
            effort[self.columns_named(name)] = (question.effort or {})[name]
        once = np.where(np.isnan(effort), 1.0, effort)
        spreads = self.widths if self.by_range else self.query.context.spreads
        slope = np.where(np.isnan(effort), 1 / spreads, effort * self._units) * self.numeric
        owner = self.query.context.features.of_column
        return Distance(self.row, slope, once * ~self.numeric, once, owner, question.size)

    @property
    def stated(self) -> SearchTerms:
        """These terms, as an answer states them."""
        query, names = self.query, self.query.schema.names
        domain = replace(self.ranges, schema=query.schema)
        efforts = self.distance.slope / self._units + self.distance.fee
        numbers = [c for c in self.domain.schema.columns if c.numeric and not c.dated]
        bounded = sorted(map(query.schema.position, self.question.bounds or ()))
        return SearchTerms(
            prediction=query.label,
            score=query.score,
            notes=query.context.notes,
            question=self.question,
            setting=query.setting,
            domain=as_conditions(domain, domain, self.row, range(len(domain.features))),
            efforts=None if self.by_range else dict(zip(names, efforts.tolist(), strict=True)),
            steps=None if self.by_range else {c.name: step_of(c) for c in numbers},
            outside=tuple(names[at] for at in bounded if not self._bounds(at).has(self.row[at])),
        )

    @cached_property
    def domain(self) -> Domain:
        """The rows that a plan may reach, the row itself among them."""
        domain = self.ranges
        stepped = {
            at: Stepped.over(domain.schema.columns[at], per_unit, float(self.row[at]))
            for at, per_unit in self._steps_per_unit().items()
        }
        if not stepped:
            return domain
        box = (stepped[at].tightened(v) if at in stepped else v for at, v in enumerate(domain.box))
        return replace(domain, schema=domain.schema.with_columns(stepped), box=tuple(box))

    @cached_property
    def ranges(self) -> Domain:
        """As `domain`, with the numbers between the steps."""
        domain = self._narrowed(self.query.around_row(self.query.context.bounded_domain))
        if self._nearby is None:
            return domain
        box = [a & b for a, b in zip(domain.box, self._nearby, strict=True)]
        return self._including_row(domain, box)

    @cached_property
    def outer_domain(self) -> Domain:
        """Where advice may range: as `domain`, but as far as the model's exact questions do."""
        return self._narrowed(self.query.domain)

    def of_size(self, size: int) -> Self:
        """The same terms for at most so many features. The domains are not worked out again."""
        query = replace(self.query, question=replace(self.question, size=size))
        limited = replace(self, query=query)
        vars(limited).update(domain=self.domain, ranges=self.ranges, outer_domain=self.outer_domain)
        return limited

    def check(self) -> None:
        """Raises what would be wrong with the options whatever the row."""
        _ = self.distance, self.outer_domain

    def allows(self, row: Floats) -> bool:
        domain, rows = self.domain, row[None]
        inside = bool(domain.has_all(rows)[0])
        inside &= np.array_equal(on_steps(domain.schema, row), row, equal_nan=True)
        return inside and bool(domain.can_occur(rows)[0]) and self.distance.of(row) < math.inf

    def margins_of(self, row: Floats) -> Floats:
        """By how much each number that the row changes may be off."""
        with np.errstate(over="ignore"):
            margins = np.minimum(self.question.margin * self.widths, FLOAT32_MAX)
        whole = np.array([column.whole for column in self._columns])
        whole |= np.equal(self.query.context.steps_per_unit, 1) & (not self.by_range)
        moved = self.distance.changed(row) & self.numeric
        return np.where(moved, np.where(whole, np.floor(margins), margins), 0.0)

    def near(self, row: Floats) -> Domain:
        """The rows whose changed numbers are off by no more than the margin.

        A number can be off in a group too, so these are not held to the data's combinations.
        """
        domain = self.query.domain.including(row, ())
        apart = replace(domain, features=Features.of(domain.schema, {}), combinations={})
        # A hair wider, so that 3.7 - 0.086 reaches 3.614 and can be printed so.
        return apart.around(row, self.margins_of(row) * (1 if self.by_range else 1 + 1e-9))

    def columns_named(self, name: str) -> list[int]:
        """A column, or those of a group."""
        schema, groups = self.query.schema, self.query.context.groups
        is_group = name in groups and name not in schema.names
        return list(map(schema.position, groups[name] if is_group else [name]))

    @property
    def _columns(self) -> tuple[Column, ...]:
        return self.query.context.schema.columns

    @property
    def _units(self) -> Floats:
        return np.array([column.unit for column in self._columns])

    def _steps_per_unit(self) -> dict[int, float]:
        """For the columns of floats, but for those whose values are settled in another way."""
        context, bounds = self.query.context, self.question.bounds or {}
        if self.by_range:
            return {}
        choices = {context.schema.position(name): s for name, s in context.stated_domain.items()}
        choices |= {context.schema.position(name): stated for name, stated in bounds.items()}
        free = {at for at, stated in choices.items() if not is_range(stated)}
        free |= {at for columns in context.features.columns if columns[1:] for at in columns}
        for at, values in enumerate(self._nearby or ()):
            free |= {at} if all(low == high for low, high in values.spans) else set()
        # Short decimals cannot balance an equation among numbers that have all their digits.
        for columns in (c for each in context.constraints for c in _equated(each.predicate)):
            sources = [at for at in columns if at < len(self.row)]
            free |= set() if all(map(self._is_in_steps, sources)) else set(sources)
        return {at: n for at, n in enumerate(context.steps_per_unit) if n and at not in free}

    def _is_in_steps(self, at: int) -> bool:
        context = self.query.context
        if not (per_unit := context.steps_per_unit[at]):
            return True
        seen = context.observed[at]
        return np.array_equal(Stepped.over(self._columns[at], per_unit, math.nan).floor(seen), seen)

    def _bounds(self, at: int) -> ValueSet:
        column = self._columns[at]
        return _bounds(column, (self.question.bounds or {})[column.name])

    def _narrowed(self, domain: Domain) -> Domain:
        context, question = self.query.context, self.question
        # No plan advises making a value missing, unless its bounds list that.
        box = [values & _PRESENT if values.missing else values for values in domain.box]
        for name in question.bounds or ():
            at = context.schema.position(name)
            limits = (
                domain.box[at] if name in context.stated_domain else context.form.accepted.get(at)
            )
            bounds = self._bounds(at)
            box[at] = bounds if limits is None else bounds & limits
        for at, side in self._one_way().items():
            box[at] &= side
        fixed = context.features.columns_of(context.features.all - self.query.allowed)
        for at in (*fixed, *np.flatnonzero(np.isinf(self.row))):
            box[at] = ValueSet()
        return self._including_row(domain, box)

    def _one_way(self) -> dict[int, ValueSet]:
        """A missing value has no side, so it stays."""
        question, sides = self.question, {}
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
            if not column.ordered:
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

    @cached_property
    def _nearby(self) -> list[ValueSet] | None:
        """The values of each column among the neighbours, if the question keeps to those."""
        if (count := self.question.neighbours) is None:
            return None
        return list(map(self._spanned, self._neighbours(count).T, self.numeric))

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


def _equated(predicate: Predicate) -> list[frozenset[int]]:
    """The columns of each equation in it."""
    if isinstance(predicate, Junction):
        return [columns for part in predicate.parts for columns in _equated(part)]
    return [predicate.columns] * (isinstance(predicate, LinearTest) and predicate.relation == "==")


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


def own_restrictions(recourse: Recourse[C]) -> list[Restriction]:
    """Those that came with the question."""
    query, question = recourse.query, recourse.question
    return [
        *(
            Restriction("fixed", name)
            for name in query.units.named(query.units.all - query.allowed)
        ),
        *(Restriction("increase", name) for name in question.increase),
        *(Restriction("decrease", name) for name in question.decrease),
        *(Restriction("bounds", name) for name in question.bounds or ()),
        *[Restriction("size")] * (question.size is not None),
        *[Restriction("neighbours")] * (question.neighbours is not None),
    ]


def standing_restrictions(recourse: Recourse[C]) -> list[Restriction]:
    """Those that come from the explainer and its data."""
    context = recourse.query.context
    numbers = (c.name for c in context.schema.columns if c.numeric and not c.dated)
    return [
        *(Restriction("constraint", constraint.text) for constraint in context.constraints),
        *(Restriction("domain", name) for name in context.stated_domain),
        *(Restriction("range", name) for name in numbers if name not in context.stated_domain),
    ]


def lifted(recourse: Recourse[C], restrictions: Collection[Restriction]) -> Recourse[C]:
    query, question, context = recourse.query, recourse.question, recourse.query.context

    def stays(kind: Any, name: str | None = None) -> bool:
        return Restriction(kind, name) not in restrictions

    fixed = query.units.named(query.units.all - query.allowed)
    beyond = {
        r.name: _beyond(recourse, r.name) for r in restrictions if r.kind == "range" and r.name
    }
    bounds = {name: b for name, b in (question.bounds or {}).items() if stays("bounds", name)}
    question = replace(
        question,
        only=None,
        exclude=tuple(name for name in fixed if stays("fixed", name)),
        increase=tuple(name for name in question.increase if stays("increase", name)),
        decrease=tuple(name for name in question.decrease if stays("decrease", name)),
        bounds={**beyond, **bounds},
        size=question.size if stays("size") else None,
        neighbours=question.neighbours if stays("neighbours") else None,
    )
    if any(restriction.kind in ("constraint", "domain") for restriction in restrictions):
        constraints = tuple(c for c in context.constraints if stays("constraint", c.text))
        stated = {n: values for n, values in context.stated_domain.items() if stays("domain", n)}
        context = replace(context, constraints=constraints, stated_domain=stated, origin=None)
    return replace(recourse, query=replace(query, question=question, context=context))


def _beyond(recourse: Recourse[C], name: str) -> tuple[float, float]:
    at = recourse.query.schema.position(name)
    known = np.append(recourse.query.context.observed[at], np.nan_to_num(recourse.row[at]))
    reach = _RANGES_BEYOND * float(recourse.widths[at])
    return float(known.min()) - reach, float(known.max()) + reach
