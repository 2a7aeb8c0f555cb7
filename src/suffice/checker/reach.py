"""Which rows a plan can reach, put to the finder just as a question of recourse defines it."""

import math
from dataclasses import replace

import numpy as np

from suffice.checker import instance
from suffice.checker.failures import UncheckedError
from suffice.checker.finder import RowFinder
from suffice.checker.instance import Members
from suffice.checker.wanted import Budget, Radius, WantedRow
from suffice.context.context import Context
from suffice.context.recourse import Recourse
from suffice.models.network import Network
from suffice.models.outcome import other_than
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.steps import on_steps
from suffice.schema.valueset import ValueSet


class Reach:
    def __init__(self, terms: Recourse[Context]) -> None:
        self.terms, self.query = terms, terms.query
        self.domain, case = self.of_row(terms.domain), instance.of_features(terms.query)
        # The finder borrows values from the data, and those must be on the steps too.
        self._finder = RowFinder(replace(case, data=on_steps(self.domain.schema, case.data)))
        self._nearest: dict[Members, Floats | None] = {}

    def of_row(self, domain: Domain) -> Domain:
        """With the schema that has the row's own values in the unread columns."""
        own = {at: self.query.schema.columns[at] for at in self.query.context.unread}
        return replace(domain, schema=domain.schema.with_columns(own))

    def changed(self, row: Floats) -> Members:
        distance = self.terms.distance
        return frozenset(distance.owner[distance.changed(row)].tolist())

    def plan(self, fixed: Members = frozenset(), limit: float = math.inf) -> Floats | None:
        """A row with the outcome that keeps `fixed`, within a distance. None is a proof."""
        terms, size = self.terms, self.query.question.size
        region = self.domain.within(self.domain.fixing(terms.row, fixed))
        found = self._finder.find(
            [WantedRow(region, self.query.outcome)],
            budget=None
            if size is None
            else Budget(np.ones(len(region.features), np.int64), size + 1),
            radius=None if limit == math.inf else Radius(terms.distance, limit),
        )
        return None if found is None else np.asarray(found[0])

    def nearest(self, fixed: Members, share: float) -> Floats | None:
        """A plan that keeps `fixed`, and than which none is nearer by this share."""
        if fixed not in self._nearest:
            row, low, halving = self.plan(fixed), 0.0, False  # On trees, it is the nearest.
            while row is not None and low < (high := self.terms.distance.of(row) * (1 - share)):
                limit = (low + high) / 2 if halving and low < high * (1 - share) else high
                nearer = self.plan(fixed, limit)
                row, low = (row, limit) if nearer is None else (nearer, low)
                halving = True
            self._nearest[fixed] = row
        return self._nearest[fixed]

    def exception(self, region: Domain, label: int) -> Floats | None:
        """A table of a row in the region that has another class. None is a proof."""
        try:
            return self._finder.find([WantedRow(region, other_than(label))])
        except UncheckedError:
            # The nearest plan lies on the edge of its class, too close for a solver to call.
            corners = _corners(self.query.context, region)
            if (
                corners is None
                or self._finder.find([WantedRow(corners, other_than(label))]) is not None
            ):
                raise
            return None


def _corners(context: Context, region: Domain) -> Domain | None:
    """For a linear model, whose classes are convex: rows that have one class only if all do."""
    form = context.form
    if not isinstance(form, Network) or form.layers or context.setting.tested:
        return None
    first, box = form.first, []
    for at, (column, values) in enumerate(zip(region.schema.columns, region.box, strict=True)):
        if column.kind != "category" and at not in region.features.columns_of(region.combinations):
            pieces = slice(*first.first_piece[at : at + 2])
            ranges = map(ValueSet.between, first.low[pieces], first.high[pieces])
            spans = [span for piece in ranges for span in column.tightened(values & piece).spans]
            box.append(ValueSet.of([*np.ravel(spans), *[math.nan] * values.missing]))
        else:
            box.append(values)
    corners = replace(region, box=tuple(box), constraints=())
    return corners if corners.enumerable else None
