"""Runs a fitted step on coded rows of our own, and codes what it gives."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import summary
from suffice.readers.interface import UnreadableError
from suffice.readers.step import FittedStep, number_type
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column, dtype_holding
from suffice.schema.containers import open_table

_NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean", "decimal")


class RefusedRowsError(UnreadableError):
    """The step's `transform` raised an error."""


class MixingError(UnreadableError):
    """An output of the step is no function of one input."""


class StepProbe:
    """A step as a function from coded inputs to coded outputs, coded as by `ColumnTransform`."""

    def __init__(self, fitted: FittedStep) -> None:
        self._step, self._inputs = fitted.step, fitted.transforms
        frame, self._container = open_table(fitted.sample)
        self.input_names = list(frame.columns)
        outputs = open_table(fitted.output)[0]
        self.names = list(outputs.columns)
        self.levels = [_first_levels(values) for _, values in outputs.items()]
        """For each output that is a category, the codes of its levels so far."""
        self.blanks: dict[int, Any] = {}
        """How outputs spell a missing category."""

    def __call__(self, rows: Floats) -> Floats:
        columns = map(_decoded, self._inputs, rows.T)
        table = self._container.build(dict(zip(self.input_names, columns, strict=True)))
        try:
            with np.errstate(all="ignore"):
                found = self._step.transform(table)
        except Exception as error:
            raise RefusedRowsError(f"its transform failed ({summary(error)})") from error
        frame = open_table(found)[0]
        if list(frame.columns) != self.names or len(frame) != len(rows):
            raise MixingError("the shape of its output depends on the rows of the batch")
        return np.column_stack([self._coded(j, x) for j, (_, x) in enumerate(frame.items())])

    def _coded(self, output: int, values: "pd.Series[Any]") -> Floats:
        codes = self.levels[output]
        if codes is None:
            if _first_levels(values) is not None and values.notna().any():
                raise UnreadableError(f"its output {self.names[output]!r} mixes numbers and text")
            return values.to_numpy(dtype=np.float64, na_value=np.nan)
        positions, distinct = pd.factorize(values)
        if (positions < 0).any():
            self.blanks[output] = values.iloc[int(positions.argmin())]
        known = [codes.setdefault(level, len(codes)) for level in distinct.tolist()]
        return np.array([*known, np.nan])[positions]


def _first_levels(values: "pd.Series[Any]") -> dict[Any, int] | None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return {level: code for code, level in enumerate(values.dtype.categories.tolist())}
    return None if pd.api.types.infer_dtype(values, skipna=True) in _NUMBERS else {}


def _decoded(transform: ColumnTransform, values: Floats) -> Any:
    """An input as the step receives it. Its dtype was seen on a few rows, and may have to widen."""
    dtype, blank = transform.dtype, transform.blank
    if transform.levels is not None:
        levels = transform.levels
        return Column("", "category", dtype_holding(dtype, levels), levels, blank).decode(values)
    if transform.is_direct and transform.source.step == "decimal" and dtype.kind == "O":
        return replace(transform.source, dtype=dtype, blank=blank).decode(values)
    kind = transform.source.kind if transform.is_direct else "number"
    if dtype.kind in "iub":
        held = values if isinstance(dtype, np.dtype) else values[~np.isnan(values)]
        with np.errstate(invalid="ignore"):
            fits = (held.astype(number_type(dtype)) == held).all()
        dtype = dtype if fits else np.dtype(np.float64)
    return Column("", kind, dtype, (), blank).decode(values)
