"""Which rows a plan can reach, put to the finder just as a question of recourse defines it."""

import math
from dataclasses import replace

import numpy as np

from suffice.checker import instance
from suffice.checker.finder import RowFinder
from suffice.checker.instance import Members
from suffice.checker.wanted import Budget, Radius, WantedRow
from suffice.context.context import Context
from suffice.context.recourse import Recourse
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain


class Reach:
    def __init__(self, terms: Recourse[Context]) -> None:
        self.terms, self.query = terms, terms.query
        self.finder = RowFinder(instance.of_features(terms.query))
        self.domain = self.of_row(terms.domain)

    def of_row(self, domain: Domain) -> Domain:
        """With the schema that has the row's own values in the unread columns."""
        return replace(domain, schema=self.query.schema)

    def changed(self, row: Floats) -> Members:
        distance = self.terms.distance
        return frozenset(distance.owner[distance.changed(row)].tolist())

    def plan(self, fixed: Members = frozenset(), limit: float = math.inf) -> Floats | None:
        """A row with the outcome that keeps `fixed`, within a distance. None is a proof."""
        terms, size = self.terms, self.query.question.size
        region = self.domain.within(self.domain.fixing(terms.row, fixed))
        found = self.finder.find(
            [WantedRow(region, self.query.outcome)],
            budget=None if size is None else Budget(np.ones(len(region.features)), size + 1),
            radius=None if limit == math.inf else Radius(terms.distance, limit),
        )
        return None if found is None else np.asarray(found[0])
