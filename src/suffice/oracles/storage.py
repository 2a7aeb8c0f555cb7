"""Rounds the values of many columns at once to those that each can hold."""

import numpy as np

from suffice.runtime.arrays import Floats, Ints
from suffice.schema.column import Column
from suffice.schema.steps import Stepped, step_below
from suffice.schema.table import Schema


class ColumnTypes:
    def __init__(self, schema: Schema) -> None:
        columns = schema.columns
        types = np.array(["whole" if c.whole else c.storage.name for c in columns])
        examples = dict(zip(types.tolist(), columns, strict=True))
        self._coarse = [
            (c if c.whole else Column(c.name, c.kind, c.dtype), types == name)
            for name, c in examples.items()
            if name != "float64"
        ]
        """For each type that holds fewer values than float64: a column of it, and all of them."""
        steps = [(c.per_unit, c.own) if isinstance(c, Stepped) else (0, 0) for c in columns]
        self._per_unit, self._own = np.array(steps, dtype=np.float64).reshape(-1, 2).T
        self._whole = types == "whole"
        stepped = (self._per_unit > 0) & ~self._whole
        self._stepped = [(np.dtype(t), stepped & (types == t)) for t in np.unique(types[stepped])]

    def floor(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """`Column.floor` of each value, by its own column. By default, the values are a row."""
        return self._floor(values, columns, self._own)

    def ceil(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        return 0.0 - self._floor(-values, columns, -self._own)

    def nearest(self, rows: Floats) -> Floats:
        rows = np.where(self._whole, np.round(rows), rows)
        below, above = self.floor(rows), self.ceil(rows)
        with np.errstate(invalid="ignore"):
            return np.where((self._per_unit > 0) & (above - rows < rows - below), above, below)

    def _floor(self, values: Floats, columns: Ints | slice, own: Floats) -> Floats:
        for example, alike in self._coarse:
            values = np.where(alike[columns], example.floor(values), values)
        for storage, alike in self._stepped:
            below = step_below(values, storage, self._per_unit[columns], own[columns])
            values = np.where(alike[columns], below, values)
        return values
