"""Everything that an explainer knows: the model, the data and how to range over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from suffice.distributions.base import Distribution
from suffice.errors import InputError
from suffice.models.form import BlackBox, Classes, Form
from suffice.models.trees import Trees
from suffice.questions.provenance import setting_of
from suffice.readers.registry import read_form
from suffice.readers.versions import untested_notes
from suffice.results.question import Setting
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

T = TypeVar("T")

_WIDENINGS_KEPT = 8


@dataclass(frozen=True, eq=False)
class Subject:
    model: Any
    black_box: BlackBox
    """The model's own `predict`."""
    form: Form
    data: Floats
    features: Features
    groups: Mapping[str, tuple[str, ...]]
    stated_domain: Mapping[str, Any]
    distribution: Distribution
    random_state: int
    n_threads: int
    unread: Mapping[int, tuple[Column, Floats]] = field(default_factory=dict)
    """The categories that the model never reads, such as IDs, as the data has them.

    `schema` and `data` give each a single code, so that their levels cost nothing.
    """
    levels_settled: bool = False
    """Whether the model is read even if it knows levels that it cannot name."""
    _shared: dict[Callable[[Subject], Any], Any] = field(default_factory=dict, init=False)
    _widenings: dict[str, Subject] = field(default_factory=dict, init=False)

    @property
    def schema(self) -> Schema:
        return self.black_box.schema

    @property
    def classes(self) -> Classes:
        return self.black_box.classes

    @cached_property
    def predictions(self) -> Ints:
        """The class of each row of the data."""
        return self.predict(self.data)

    @cached_property
    def domain(self) -> Domain:
        """The domain of exact questions."""
        return self._domain(unbounded=True) if isinstance(self.form, Trees) else self.bounded_domain

    @cached_property
    def bounded_domain(self) -> Domain:
        """The stated domain and, elsewhere, each column's levels or range in the data."""
        return self._domain(unbounded=False)

    @cached_property
    def setting(self) -> Setting:
        return setting_of(self)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What every answer says of how the model was read."""
        return () if isinstance(self.form, BlackBox) else untested_notes(self.model)

    def predict(self, rows: Floats) -> Ints:
        return self.form.predict(rows, self.n_threads)

    def shared(self, build: Callable[[Subject], T]) -> T:
        """What `build` makes of this subject, made once: an engine's tables, say."""
        if build not in self._shared:
            self._shared[build] = build(self)
        return cast(T, self._shared[build])

    def widened(self, values: Mapping[Any, Iterable[Any]]) -> Subject:
        """A subject whose columns also hold these values."""
        schema = self.schema.widened(values)
        key = repr(schema.columns)
        if key not in self._widenings:
            if len(self._widenings) >= _WIDENINGS_KEPT:
                del self._widenings[next(iter(self._widenings))]
            self._widenings[key] = self._on(schema)
        return self._widenings[key]

    @cached_property
    def in_float64(self) -> Subject | None:
        """The subject that rounds no number; None if the model refuses such tables."""
        try:
            precise = self._on(self.schema.in_float64)
            precise.black_box.predict(self.data[:1])
        except InputError:
            return None
        return precise

    def holding(self, cells: Sequence[Any]) -> Subject:
        """This subject with a row's own values in the unread columns. It shares all its work."""
        if not self.unread:
            return self
        _ = self.domain, self.setting, self.notes, self._has_gaps
        held = {j: self.schema.columns[j].holding(cells[j]) for j in self.unread}
        own = object.__new__(Subject)
        black_box = replace(self.black_box, schema=self.schema.with_columns(held))
        vars(own).update(vars(self), black_box=black_box)
        return own

    def row_at(self, position: int) -> dict[str, Any]:
        """A row of the data, as a question takes it."""
        row = self.schema.plain(self.data[position])
        row |= {
            column.name: column.value(codes[position]) for column, codes in self.unread.values()
        }
        return self.schema.spelled(row)

    def whole_data(self) -> tuple[Schema, Floats]:
        """The coded data with the values of its unread columns."""
        data = self.data.copy() if self.unread else self.data
        for position, (_, codes) in self.unread.items():
            data[:, position] = codes
        return self.schema.with_columns({j: c for j, (c, _) in self.unread.items()}), data

    def rng(self, *purpose: int) -> np.random.Generator:
        """A generator that depends on the seed and the purpose alone, not on earlier questions."""
        return np.random.default_rng([self.random_state, *purpose])

    @property
    def accepted(self) -> Mapping[int, ValueSet]:
        """By column, the values that the model's pipeline takes, where it refuses some."""
        return getattr(self.form, "accepted", None) or {}

    def _domain(self, *, unbounded: bool) -> Domain:
        stated, accepted = self.stated_domain, self.accepted
        return Domain.of(
            self.schema, self.features, self.data, stated, accepted, unbounded=unbounded
        )

    def check_accepted(self, rows: Floats) -> None:
        """A form has an answer for any row, so let the library refuse the ones that it would."""
        doubtful = ~(np.abs(rows) <= FLOAT32_MAX)
        for column, values in self.accepted.items():
            doubtful[:, column] |= ~values.has_each(rows[:, column])
        if doubtful.any():
            doubtful &= ~(np.isnan(rows) & self._has_gaps)
            self.black_box.predict(rows[doubtful.any(axis=1)])

    @cached_property
    def _has_gaps(self) -> Bools:
        return np.asarray(np.isnan(self.data).any(axis=0))

    def _on(self, schema: Schema) -> Subject:
        black_box = replace(self.black_box, schema=schema)
        if isinstance(self.form, BlackBox):
            form: Form = replace(self.form, schema=schema)
        else:
            form = read_form(self.model, black_box, self.data, self.n_threads, self.levels_settled)
        return replace(self, black_box=black_box, form=form)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_shared": {}, "_widenings": {}}
