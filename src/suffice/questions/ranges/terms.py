"""The terms of a question about uncertain values: the row, and the rows that it may stand for."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Generic

import numpy as np
import pandas as pd

from suffice.context.context import C, Context
from suffice.context.query import C_co, Query, ask_of_score
from suffice.errors import InputError, option
from suffice.questions.ranges.spec import RangeQuestion
from suffice.questions.score import Score
from suffice.results.numbers import decimal, shortest
from suffice.results.option_checks import names_of
from suffice.runtime.scalars import is_missing
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet

_STAND_INS = 20


def ask(context: C, row: Any, kind: str, declaring: Any, /, **given: Any) -> Query[C]:
    """If the model refuses the gaps in the unknown features, usual values stand in for them.

    The question keeps the row with its gaps.
    """
    if (images := context.schema.images) is not None:  # Each value has a range of its own.
        named = names_of(given.get("unknown", ()), "unknown")
        each = ([images.columns[j] for j in images.patches.get(n, ())] or [n] for n in named)
        context, given["unknown"] = context.by_column, tuple(chain.from_iterable(each))
    unknown = context.features.indices(names_of(given.get("unknown", ()), "unknown"))
    names = [context.schema.names[at] for at in context.features.columns_of(unknown)]
    if isinstance(row, Mapping):
        row = {**dict.fromkeys(set(names) - set(map(str, row)), np.nan), **row}
    elif isinstance(row, pd.Series) and not set(row.index).isdisjoint(context.schema.names):
        row = row.reindex([*row.index, *(n for n in names if n not in row.index)])
    try:
        return ask_of_score(context, row, kind, declaring, **given)
    except InputError:
        cells = dict(zip(context.schema.names, context.schema.cells(row), strict=True))
        gaps = [name for name in names if is_missing(cells[name])]
        for usual in _usual_rows(context) if gaps else ():
            with suppress(InputError):
                filled = cells | {name: usual[name] for name in gaps}
                query = ask_of_score(context, filled, kind, declaring, **given)
                asked = {**(query.question.row or {}), **dict.fromkeys(gaps)}
                return replace(query, question=replace(query.question, row=asked))
        raise


def _usual_rows(context: Context) -> Iterator[dict[str, Any]]:
    """Each feature's median or commonest value; then real rows, in case constraints forbid that."""
    usual = context.data[0].copy()
    for columns in map(list, context.features.columns):
        values = context.data[:, columns]
        values = values[~np.isnan(values).any(axis=1)]
        if len(values) and not columns[1:] and context.schema.columns[columns[0]].numeric:
            usual[columns] = np.quantile(values, 0.5, method="lower")
        elif len(values):
            distinct, counts = np.unique(values, axis=0, return_counts=True)
            usual[columns] = distinct[counts.argmax()]
    yield context.schema.plain(usual)
    yield from map(context.row_at, context.occurring[:_STAND_INS].tolist())


@dataclass(frozen=True, eq=False)
class Uncertainty(Generic[C_co]):
    query: Query[C_co]

    def __post_init__(self) -> None:
        _ = self.region

    @property
    def question(self) -> RangeQuestion:
        return self.query.asked(RangeQuestion)

    @cached_property
    def score(self) -> Score:
        return Score.of_row(self.query.context, self.question.of, self.query.prediction)

    @cached_property
    def features(self) -> frozenset[int]:
        """Those that may differ from the row's."""
        return frozenset(self.query.context.features.of_column[list(self._values)].tolist())

    @cached_property
    def region(self) -> Domain:
        """The rows that it may stand for. Where it has a gap, it is not one of them."""
        domain, row = self.query.domain, self.query.row
        assert row is not None
        box = (self._values.get(at) or ValueSet.point(x) for at, x in enumerate(row.tolist()))
        region = domain.within(tuple(box))
        for feature in self.features:
            if not region.sizes[feature]:
                raise InputError(
                    f"No value of {domain.features.names[feature]!r} is known that it could have. "
                    "State some in " + option("domain") + "."
                )
        return region

    def freeing(self, features: frozenset[int]) -> Domain:
        """The rows in which these features are as in `region`, and the others as in the row."""
        assert self.query.row is not None
        fixed = self.region.fixing(self.query.row, self.features - features)
        return self.query.domain.within(fixed)

    @cached_property
    def either(self) -> Domain:
        """The rows in which each feature is as in `region`, or as in the row."""
        assert self.query.row is not None
        own = self.query.row.tolist()
        pairs = zip(self.region.box, own, strict=True)
        box = tuple(v if v.has(x) else v | ValueSet.point(x) for v, x in pairs)
        return self.query.domain.within(box)

    @property
    def assumed(self) -> dict[str, Any]:
        """The values that stand in for gaps which the model refuses."""
        assert self.query.row is not None
        asked, used = self.question.row or {}, self.query.schema.plain(self.query.row)
        return {name: x for name, x in used.items() if asked[name] is None and x is not None}

    @cached_property
    def _values(self) -> dict[int, ValueSet]:
        """By column."""
        context, domain, question = self.query.context, self.query.domain, self.question
        unknown = context.features.columns_of(context.features.indices(question.unknown))
        values = {at: ValueSet(domain.box[at].spans) for at in unknown}
        for name, distance in (question.tolerance or {}).items():
            if (at := context.schema.position(name)) in values:
                raise InputError(f"{name!r} is both unknown and given a tolerance. Keep it in one.")
            values[at] = self._around(at, context.schema.columns[at], distance)
        return values

    def _around(self, at: int, column: Column, distance: float) -> ValueSet:
        """An error of measurement may reach beyond the data, though not beyond a stated domain."""
        if not column.numeric:
            kind = "booleans" if column.kind == "boolean" else "categories"
            raise InputError(
                f"Column {column.name!r} holds {kind}, which cannot be off by a distance. Name it "
                "in " + option("unknown") + " instead."
            )
        context, row = self.query.context, self.query.row
        assert row is not None
        own, radius = float(row[at]), distance / column.unit
        if not np.isfinite(own):
            return ValueSet.point(own)
        # The ends as a person would add them up, and as the column would then hold them, count too.
        typed = decimal(shortest(own, column.storage))
        ends = np.array([float(typed + side * decimal(radius)) for side in (-1, 1)])
        with np.errstate(over="ignore"):
            ends = ends.astype(column.storage) if column.is_narrow else ends
        values = ValueSet.between(
            min(own - radius, float(ends[0])), max(own + radius, float(ends[1]))
        )
        values &= ValueSet.between(*column.float32_extent)
        if column.name in context.stated_domain:
            values &= self.query.domain.box[at]
        elif at in context.form.accepted:
            values &= context.form.accepted[at]
        return column.tightened(values | ValueSet.point(own))
