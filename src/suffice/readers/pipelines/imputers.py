"""The simple imputer and the missing indicator."""

from dataclasses import replace
from typing import Any

import numpy as np

from suffice.readers.interface import UnreadableError
from suffice.readers.step import PRESENT, FittedStep, number_type
from suffice.readers.transforms import ColumnTransform, edges_of, is_number
from suffice.runtime import internals
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.scalars import is_missing
from suffice.schema.valueset import ValueSet


def read_imputer(fitted: FittedStep) -> list[ColumnTransform]:
    step = fitted.step
    transforms = fitted.transforms
    if not (fitted.dtypes[0] == np.dtype(object) or step.statistics_.dtype == object):
        transforms = [replace(transform.numeric(), blank=np.nan) for transform in transforms]
    gaps = [_Gaps(fitted, transform, number_type(fitted.dtypes[0])) for transform in transforms]
    outputs = [
        gaps[position].filled(step.statistics_[position]) for position in filled_inputs(step)
    ]
    if step.indicator_ is not None:
        outputs += [gaps[position].indicator() for position in step.indicator_.features_]
    return outputs


def read_indicator(fitted: FittedStep) -> list[ColumnTransform]:
    step = fitted.step
    gaps = [_Gaps(fitted, each, number_type(each.dtype)) for each in fitted.transforms]
    if step.error_on_new:
        for position in np.setdiff1d(np.arange(len(gaps)), step.features_):
            fitted.require(gaps[position].indicator(), ValueSet.point(0.0))
    return [gaps[position].indicator() for position in step.features_]


def filled_inputs(imputer: Any) -> list[int]:
    """The inputs that have an output: one that was all missing in training vanishes."""
    return [
        position
        for position, fill in enumerate(imputer.statistics_)
        if imputer.keep_empty_features or fill == fill
    ]


class _Gaps:
    """The values of one input that a step counts as missing."""

    def __init__(
        self, fitted: FittedStep, transform: ColumnTransform, dtype: np.dtype[Any]
    ) -> None:
        self._step, self._dtype = fitted.step, dtype
        wanted = fitted.step.missing_values
        # NaN does not match None, nor None NaN; pandas.NA matches both.
        self._takes_blanks = is_missing(wanted) and (
            not (wanted is None or isinstance(wanted, (float, np.floating)))
            or (wanted is None) == (transform.blank is None)
        )
        self._marker = np.nan
        if transform.levels is not None:
            if not is_missing(wanted) and wanted in transform.levels:
                self._marker = float(transform.levels.index(wanted))
        elif is_number(wanted):
            self._marker = float(dtype.type(wanted) if dtype.kind == "f" else wanted)
            transform = transform.broken_at(edges_of(self._marker, self._marker))
        if not is_missing(wanted) and transform.blank is not None:
            fitted.require(transform, PRESENT)
        self._transform = transform

    def indicator(self) -> ColumnTransform:
        marks = replace(self._transform.then(self._find), affine=True)
        return replace(marks, stored=marks)

    def filled(self, fill: Any) -> ColumnTransform:
        levels = self._transform.levels
        if levels is None:
            code = self._number(fill)
        elif is_missing(fill):
            code = np.nan
        else:
            levels = levels if fill in levels else (*levels, fill)
            code = levels.index(fill)
        filled = self._transform.then(lambda values: np.where(self._find(values), code, values))
        return replace(filled, levels=levels)

    def _number(self, fill: Any) -> float:
        if not (is_number(fill) or is_missing(fill)):
            raise UnreadableError(
                f"it fills the numbers of {self._transform.source.name!r} with text"
            )
        fitted_in = number_type(internals.fill_dtype(self._step, self._dtype))
        return float(np.array(fill).astype(fitted_in).astype(self._dtype))

    def _find(self, values: Floats) -> Bools:
        return np.asarray(np.isnan(values) if self._takes_blanks else values == self._marker)
