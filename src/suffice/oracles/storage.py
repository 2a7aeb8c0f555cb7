"""Rounds the values of many columns at once to those that each can hold."""

import numpy as np

from suffice.runtime.arrays import Floats, Ints
from suffice.schema.table import Schema


class ColumnTypes:
    def __init__(self, schema: Schema) -> None:
        types = np.array(["whole" if c.whole else c.storage.name for c in schema.columns])
        examples = dict(zip(types.tolist(), schema.columns, strict=True))
        self._coarse = [(c, types == name) for name, c in examples.items() if name != "float64"]
        """For each type that holds fewer values than float64: a column of it, and all of them."""

    def floor(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """`Column.floor` of each value, by its own column. By default, the values are a row."""
        for example, alike in self._coarse:
            values = np.where(alike[columns], example.floor(values), values)
        return values

    def ceil(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        return 0.0 - self.floor(-values, columns)
