"""The form of a model some of whose inputs are derived from other columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from suffice.models.form import BlackBox, Form
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.derivation import Derivation
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet


@dataclass(frozen=True, eq=False)
class Deriving(Form):
    """It takes rows of the sources, and hands `inner` those of the model."""

    inner: Form
    schema: Schema
    derivation: Derivation
    accepted: Mapping[int, ValueSet]
    unbounded: bool
    tried: Mapping[int, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, inner: Form, schema: Schema, derivation: Derivation) -> "Deriving":
        by_position = {derivation.inputs[at]: values for at, values in inner.accepted.items()}
        accepted = {at: values for at, values in by_position.items() if at < len(schema.columns)}
        tried, n_columns = {}, len(schema.columns)
        # Derived columns come last, and no value of their sources is known to have been tried.
        for at in sorted(inner.tried, key=derivation.inputs.__getitem__):
            position = derivation.inputs[at]
            if position < n_columns:
                tried[position] = inner.tried[at]
            elif schema.of_model.columns[at].kind != "boolean":
                tried |= dict.fromkeys(derivation.sources(position, n_columns), np.empty(0))
        return cls(inner, schema, derivation, accepted, inner.unbounded, tried)

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        return self.inner.predict(self.schema.model_rows(rows), n_threads)

    @property
    def on_inputs(self) -> Form:
        return self.inner

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def description(self) -> str:
        return self.inner.description

    @property
    def content(self) -> list[Any] | None:
        return self.inner.content

    @cached_property
    def tested(self) -> Bools:
        tested = np.zeros(len(self.schema.columns), dtype=np.bool_)
        for position in np.array(self.derivation.inputs)[self.inner.tested].tolist():
            tested[list(self.derivation.sources(position, len(tested)))] = True
        return tested

    def recut(self, cuts: Floats, black_box: BlackBox) -> Form:
        direct = replace(black_box, schema=black_box.schema.of_model)
        return replace(self, inner=self.inner.recut(cuts, direct))

    def breakpoints(self, column: int) -> Floats | None:
        derived, inputs = self.derivation.derived, self.derivation.inputs
        if any(column in each.formula.columns for each in derived):
            return None
        return self.inner.breakpoints(inputs.index(column))
