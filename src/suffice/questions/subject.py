"""Everything that an explainer knows: the model, the data and how to range over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from suffice.distributions.base import Distribution
from suffice.models.form import BlackBox, Classes, Form
from suffice.models.trees import Trees
from suffice.questions.provenance import setting_of
from suffice.readers.registry import read_form
from suffice.results.question import Setting
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.column import MisfitError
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

    def predict(self, rows: Floats) -> Ints:
        return self.form.predict(rows, self.n_threads)

    def shared(self, build: Callable[[Subject], T]) -> T:
        """What `build` makes of this subject, made once: an engine's tables, say."""
        if build not in self._shared:
            self._shared[build] = build(self)
        return cast(T, self._shared[build])

    def locate(self, row: Any) -> tuple[Subject, Floats]:
        """A row coded, and the subject to ask: a wider one if the row has an unseen value."""
        cells = self.schema.cells(row)
        try:
            subject, coded = self, self.schema.encode_cells(cells)
        except MisfitError:
            subject = self._widened(dict(zip(self.schema.names, ([c] for c in cells), strict=True)))
            coded = subject.schema.encode_cells(cells)
        subject.check_accepted(coded[None])
        return subject, coded

    def locate_all(self, rows: Any) -> tuple[Subject, Floats]:
        """As `locate`, for a table."""
        frame = self.schema.select(rows)
        try:
            subject, coded = self, self.schema.encode(frame)
        except MisfitError:
            subject = self._widened({name: frame[name].unique().tolist() for name in frame})
            coded = subject.schema.encode(frame)
        subject.check_accepted(coded)
        return subject, coded

    def rng(self, *purpose: int) -> np.random.Generator:
        """A generator that depends on the seed and the purpose alone, not on earlier questions."""
        return np.random.default_rng([self.random_state, *purpose])

    @property
    def _accepted(self) -> Mapping[int, ValueSet]:
        """By column, the values that the model's pipeline takes, where it refuses some."""
        return getattr(self.form, "accepted", None) or {}

    def _domain(self, *, unbounded: bool) -> Domain:
        stated, accepted = self.stated_domain, self._accepted
        return Domain.of(
            self.schema, self.features, self.data, stated, accepted, unbounded=unbounded
        )

    def check_accepted(self, rows: Floats) -> None:
        """A form has an answer for any row, so let the library refuse the ones that it would."""
        doubtful = ~(np.abs(rows) <= FLOAT32_MAX)
        for column, values in self._accepted.items():
            doubtful[:, column] |= ~values.has_each(rows[:, column])
        if doubtful.any():
            doubtful &= ~(np.isnan(rows) & self._has_gaps)
            self.black_box.predict(rows[doubtful.any(axis=1)])

    @cached_property
    def _has_gaps(self) -> Bools:
        return np.asarray(np.isnan(self.data).any(axis=0))

    def _widened(self, values: Mapping[Any, Iterable[Any]]) -> Subject:
        schema = self.schema.widened(values)
        key = repr(schema.columns)
        if key not in self._widenings:
            if len(self._widenings) >= _WIDENINGS_KEPT:
                del self._widenings[next(iter(self._widenings))]
            black_box = replace(self.black_box, schema=schema)
            if isinstance(self.form, BlackBox):
                form: Form = replace(self.form, schema=schema)
            else:
                form = read_form(self.model, black_box, self.data, self.n_threads)
            self._widenings[key] = replace(self, black_box=black_box, form=form)
        return self._widenings[key]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_shared": {}, "_widenings": {}}
