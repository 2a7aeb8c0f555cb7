"""The units that a reason is made of, features or a tree's tests, by name and by index."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from suffice.errors import InputError, unknown
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.table import Schema


@dataclass(frozen=True)
class Units:
    """Features, or a tree's tests. Searches know them by their index in `names`."""

    names: tuple[str, ...]
    owners: tuple[str, ...]
    """The feature that each belongs to; naming a feature stands for all of its tests."""

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def all(self) -> frozenset[int]:
        return frozenset(range(len(self.names)))

    def named(self, indices: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.names[index] for index in sorted(indices))

    def indices(self, names: Iterable[object]) -> frozenset[int]:
        return frozenset(index for name in names for index in self._lookup(name))

    def canonical(self, name: str) -> str:
        """The name in `names`, for a unit that has another spelling too."""
        return name

    def weights(self, given: Mapping[Any, Any], default: float, what: str) -> Floats:
        """A number for each unit. One given for a test outranks one given for its feature."""
        weights = np.full(len(self), default)
        for name, weight in sorted(given.items(), key=lambda item: item[0] not in self.owners):
            if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
                raise InputError(f"The {what} of {name!r} is {weight!r}. Give a finite number.")
            weights[list(self._lookup(name))] = weight
        return weights

    def _lookup(self, name: object) -> Sequence[int]:
        if str(name) not in self._indices:
            raise unknown("feature", name, self._indices)
        return self._indices[str(name)]

    @cached_property
    def _indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, names in enumerate(zip(self.owners, self.names, strict=True)):
            for name in dict.fromkeys(names):
                indices.setdefault(name, []).append(index)
        return indices


@dataclass(frozen=True)
class Features(Units):
    """Each feature is a column, or columns that are fixed and redrawn together: a group of a
    table, or a patch of an image."""

    columns: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, schema: Schema, groups: Mapping[str, Sequence[str]]) -> Features:
        group_of = _group_of_each_column(schema, groups)
        members: dict[str, list[int]] = {}
        for position, name in enumerate(schema.names):
            members.setdefault(group_of.get(position, name), []).append(position)
        return cls.having(members)

    @classmethod
    def having(cls, members: Mapping[str, Sequence[int]]) -> Features:
        """From the positions of each feature's columns."""
        return cls(tuple(members), tuple(members), tuple(map(tuple, members.values())))

    @cached_property
    def of_column(self) -> Ints:
        """The feature that each column belongs to."""
        owner = np.empty(sum(map(len, self.columns)), dtype=np.int64)
        for feature, columns in enumerate(self.columns):
            owner[list(columns)] = feature
        return owner

    def columns_of(self, features: Iterable[int]) -> list[int]:
        return sorted(column for feature in features for column in self.columns[feature])


def _group_of_each_column(schema: Schema, groups: Mapping[str, Sequence[str]]) -> dict[int, str]:
    group_of: dict[int, str] = {}
    for group, names in groups.items():
        if not names:
            raise InputError(f"Group {group!r} has no columns. List them, or remove the group.")
        for name in names:
            other = group_of.setdefault(schema.position(name), group)
            if other != group:
                raise InputError(
                    f"Column {name!r} is in both groups {other!r} and {group!r}. Keep it in one."
                )
    for group in groups:
        if group in schema.names and schema.position(group) not in group_of:
            raise InputError(f"Group {group!r} has the name of a column outside it. Rename it.")
    return group_of
