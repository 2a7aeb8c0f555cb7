"""Finds the columns that look like the dummies of one category, and keeps them so."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.features import Features
from suffice.schema.formulas import (
    Arithmetic,
    Constant,
    Constraint,
    Formula,
    Junction,
    LinearTest,
    Membership,
    Relation,
    ValueOf,
)
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

# The part before the last separator: "colour" in "colour_" and in "colour=r".
_STEM = re.compile(r"(.*\w)[_=:. \[-]+[^_=:. \[-]*")
_TELLING_OVERLAP = 8
"""Flags count as exclusive if, were they independent, this many rows would have two on."""
_FLAG = ValueSet.of([0, 1])


class Dummies(NamedTuple):
    """The columns of one category."""

    name: str
    positions: tuple[int, ...]
    complete: bool
    """Whether each level has a column, so that a row with none on has a missing value."""

    def kept_from(self, row: Floats) -> Constraint | None:
        """The constraint that keeps a changed row one-hot; None if the row itself is not."""
        own = row[list(self.positions)]
        if not _FLAG.has_each(own).all() or own.sum() > 1:
            return None
        relation: Relation = "==" if self.complete and own.any() else "<="
        one_on = LinearTest(_sum(self.positions), relation, Constant(1.0), if_missing=False)
        flags = (Membership(position, _FLAG) for position in self.positions)
        return Constraint(self.name, Junction((*flags, one_on)))


def _sum(positions: Sequence[int]) -> Formula:
    """By halves, which keeps the formula shallow."""
    if not (half := len(positions) // 2):
        return ValueOf(positions[0])
    return Arithmetic(_sum(positions[:half]), "+", _sum(positions[half:]))


def ungrouped_dummies(schema: Schema, features: Features, data: Floats) -> tuple[Dummies, ...]:
    grouped = [schema.names[at] for columns in features.columns if columns[1:] for at in columns]
    found = {
        name: tuple(map(schema.position, names))
        for name, names in dummy_groups(schema, data, grouped).items()
    }
    # A table's categories are all coded alike, so if one has no level dropped, none has.
    complete = any(data[:, at].any(axis=1).all() for at in found.values())
    return tuple(Dummies(name, at, complete) for name, at in found.items())


def is_one_hot(columns: Sequence[Column], values: Floats) -> bool:
    """Whether several columns hold only 0 and 1, with at most one 1 in each row."""
    if len(columns) < 2 or any(column.levels for column in columns):
        return False
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all())


def one_hot_groups(schema: Schema, features: Features, data: Floats) -> tuple[str, ...]:
    return tuple(
        name
        for name, positions in zip(features.names, features.columns, strict=True)
        if positions[1:] and schema.images is None
        if is_one_hot([schema.columns[j] for j in positions], data[:, positions])
    )


def dummy_groups(schema: Schema, data: Floats, taken: Collection[str]) -> dict[str, list[str]]:
    """The groups to suggest, among the columns that are not `taken`."""
    if schema.images is not None:
        return {}
    groups: dict[str, list[str]] = {}
    flags = ((data == 0) | (data == 1)).all(axis=0)
    candidates = [
        position
        for position, column in enumerate(schema.columns)
        if flags[position] and column.kind != "category" and column.name not in taken
    ]
    for run in _exclusive_runs(schema, data, sorted(candidates, key=schema.names.__getitem__)):
        counts = data[:, run].sum(axis=0)
        overlap = (counts.sum() ** 2 - (counts**2).sum()) / 2 / len(data)
        if len(run) > 1 and (counts.sum() == len(data) or overlap >= _TELLING_OVERLAP):
            names = [schema.names[position] for position in sorted(run)]
            name = _stem(names)
            while name in groups or name in schema.names:
                name += "_"
            groups[name] = names
    return groups


def _exclusive_runs(schema: Schema, data: Floats, positions: list[int]) -> Iterator[list[int]]:
    """Runs of columns that share a stem, and of which no two are on together."""
    run: list[int] = []
    active = np.zeros(len(data))
    for position in positions:
        related = run and _stem([schema.names[run[0]], schema.names[position]])
        if not related or (active * data[:, position]).any():
            yield run
            run, active = [], np.zeros(len(data))
        run.append(position)
        active += data[:, position]
    yield run


def _stem(names: list[str]) -> str:
    """What the names share, up to a separator."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    match = _STEM.fullmatch("".join(letters[0] for letters in shared))
    return match[1].rstrip("_") if match else ""
