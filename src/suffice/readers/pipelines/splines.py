"""scikit-learn's `SplineTransformer`, evaluated by its own `transform`."""

import copy
from functools import partial
from typing import Any

import numpy as np
import sklearn

from suffice.readers.interface import UnreadableError
from suffice.readers.polynomials import as_spline, fit_splines
from suffice.readers.transforms import PRESENT, ColumnTransform, FittedStep, number_type
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.runtime.memo import Recent
from suffice.schema.valueset import ValueSet


def read_splines(fitted: FittedStep) -> list[ColumnTransform]:
    step, dtype, outputs = fitted.step, number_type(fitted.dtypes[0]), []
    for position, transform in enumerate(map(ColumnTransform.numeric, fitted.transforms)):
        basis = _Basis(step, position, dtype)
        if len(basis.knots) < 2:
            raise UnreadableError(f"its knots for column {transform.source.name!r} are all alike")
        if not basis.takes_gaps:
            fitted.require(transform, PRESENT)
        fitted.require(transform, ValueSet.between(basis.ends[0], basis.ends[1], missing=True))
        splines = fit_splines(basis.in_type, basis.knots, max(step.degree, 1))
        outputs += [
            as_spline(transform, partial(basis.column, index), spline)
            for index, spline in enumerate(splines)
        ]
    return outputs


class _Basis:
    """The transformer, cut down to one input. Its splines are mostly wanted at the same values."""

    def __init__(self, step: Any, position: int, dtype: np.dtype[Any]) -> None:
        self._step = single = copy.copy(step)
        single.bsplines_ = step.bsplines_[position : position + 1]
        single.n_features_in_, single.sparse_output = 1, False
        single.n_features_out_ = step.n_features_out_ // step.n_features_in_
        for name in ("feature_names_in_", internals.OUTPUT_CONFIG):
            vars(single).pop(name, None)
        every = single.bsplines_[0].t
        self.knots = np.unique(every[step.degree : len(every) - step.degree])
        bounded = step.extrapolation == "error"
        self.ends = (self.knots[0], self.knots[-1]) if bounded else (-np.inf, np.inf)
        self.takes_gaps = getattr(step, "handle_missing", "error") == "zeros"
        self._dtype, self._latest = dtype, Recent[Floats](1)

    def column(self, index: int, values: Floats) -> Floats:
        found = self._latest.get(values.tobytes(), lambda: self.in_type(values.astype(self._dtype)))
        return found[:, index].copy()

    def in_type(self, values: Floats) -> Floats:
        """NaN for the values that it refuses."""
        taken = np.isfinite(values) & (self.ends[0] <= values) & (values <= self.ends[1])
        taken |= np.isnan(values) & self.takes_gaps
        found = np.full((len(values), self._step.n_features_out_), np.nan)
        if taken.any():
            with sklearn.config_context(assume_finite=True, transform_output="default"):
                found[taken] = self._step.transform(values[taken, None])
        return found
