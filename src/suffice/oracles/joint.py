"""Keeps groups of columns to their combinations, over any oracle that knows only boxes."""

import numpy as np

from suffice.models.outcome import Outcome
from suffice.oracles.base import BoxOracle
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain, rows_inside
from suffice.schema.valueset import Box, ValueSet


def respecting_groups(oracle: BoxOracle, domain: Domain) -> BoxOracle:
    return _JointOracle(oracle, domain) if domain.combinations else oracle


class _JointOracle(BoxOracle):
    """Asks about the box around the combinations, and halves them while the answer is not one."""

    def __init__(self, oracle: BoxOracle, domain: Domain) -> None:
        self._oracle = oracle
        self._columns = [list(domain.features.columns[group]) for group in domain.combinations]
        self._combinations = list(domain.combinations.values())

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        inside = [
            rows_inside(rows, [box[column] for column in columns])
            for rows, columns in zip(self._combinations, self._columns, strict=True)
        ]
        waiting = [inside] if all(len(rows) for rows in inside) else []
        while waiting:
            deadline.check()
            groups = waiting.pop()
            found = self._oracle.find(self._around(box, groups), outcome, near, deadline)
            if found is None:
                continue
            stray = self._stray_group(found, groups)
            if stray is None:
                return found
            waiting += [[*groups[:stray], h, *groups[stray + 1 :]] for h in _halves(groups[stray])]
        return None

    def _around(self, box: Box, groups: list[Floats]) -> Box:
        narrowed = list(box)
        for rows, columns in zip(groups, self._columns, strict=True):
            for values, column in zip(rows.T, columns, strict=True):
                narrowed[column] = _covering(values)
        return tuple(narrowed)

    def _stray_group(self, row: Floats, groups: list[Floats]) -> int | None:
        for group, (rows, columns) in enumerate(zip(groups, self._columns, strict=True)):
            same = (rows == row[columns]) | (np.isnan(rows) & np.isnan(row[columns]))
            if not same.all(axis=1).any():
                return group
        return None


def _covering(values: Floats) -> ValueSet:
    distinct = np.unique(values)
    if len(distinct) <= 32:
        return ValueSet.of(distinct)
    finite = np.isfinite(distinct)
    return ValueSet.of(distinct[~finite]) | ValueSet.between(*distinct[finite][[0, -1]].tolist())


def _halves(rows: Floats) -> list[Floats]:
    """Cut along the column with the most values, so that the halves' boxes are apart."""
    ranks = [np.unique(values, return_inverse=True)[1] for values in rows.T]
    widest = max(ranks, key=np.max)
    lower = widest <= widest.max() // 2
    return [rows[~lower], rows[lower]]
