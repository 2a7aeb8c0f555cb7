"""Scalers and other monotone transformers, evaluated by their own `transform`."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from suffice.readers.interface import UnreadableError
from suffice.readers.preimages import Function
from suffice.readers.step import PRESENT, FittedStep, number_type
from suffice.readers.transforms import ColumnTransform
from suffice.runtime import internals
from suffice.runtime.arrays import Floats

_BY_COLUMN = ("mean_", "center_", "scale_", "min_", "lambdas_", "quantiles_")
"""The fitted arrays that `transform` reads, whose last axis runs over the inputs."""
_ABOUT_THE_TABLE = ("feature_names_in_", internals.OUTPUT_CONFIG)


def read_scaler(fitted: FittedStep) -> list[ColumnTransform]:
    outputs = _transformed(fitted)
    if not getattr(fitted.step, "clip", False):
        return outputs
    dtype = number_type(fitted.dtypes[0])
    low, high = np.array(getattr(fitted.step, "feature_range", (-1, 1)), dtype=dtype).tolist()
    return [transform.broken_at((low, math.nextafter(high, -math.inf))) for transform in outputs]


def read_curve(fitted: FittedStep) -> list[ColumnTransform]:
    """A power or quantile transformer."""
    if fitted.transforms[0].sparse:
        raise UnreadableError("it skips the zeros of a sparse matrix")
    positive = getattr(fitted.step, "method", None) == "box-cox"
    return [replace(transform, affine=False) for transform in _transformed(fitted, positive)]


def read_binarizer(fitted: FittedStep) -> list[ColumnTransform]:
    for transform in fitted.transforms:
        fitted.require(transform, PRESENT)
    outputs = [replace(output.broken_at((0.5,)), affine=True) for output in _transformed(fitted)]
    return [replace(transform, stored=transform) for transform in outputs]


def _transformed(fitted: FittedStep, positive: bool = False) -> list[ColumnTransform]:
    outputs = []
    for position, transform in enumerate(map(ColumnTransform.numeric, fitted.transforms)):
        dtype = number_type(fitted.dtypes[position])
        curve = _on_one_column(_only(fitted.step, position), dtype, transform.sparse, positive)
        outputs.append(transform.then(curve, (0.0,) if positive else ()))
        fitted.require_finite(transform, outputs[-1])
    return outputs


def _only(step: Any, position: int) -> Any:
    """The fitted transformer, cut down to one input."""
    single = copy.copy(step)
    state = vars(single)
    for name in _BY_COLUMN:
        if state.get(name) is not None:
            state[name] = state[name][..., position : position + 1]
    for name in _ABOUT_THE_TABLE:
        state.pop(name, None)
    if internals.INNER_SCALER in state:
        state[internals.INNER_SCALER] = _only(state[internals.INNER_SCALER], position)
    state["n_features_in_"] = 1
    return single


def _on_one_column(step: Any, dtype: np.dtype[Any], sparse: bool, positive: bool) -> Function:
    def curve(values: Floats) -> Floats:
        defined = values > 0 if positive else ~np.isnan(values)
        results = np.full(len(values), np.nan)
        if defined.any():
            column = values[defined].astype(dtype)[:, None]
            with sklearn.config_context(assume_finite=True, transform_output="default"):
                found = step.transform(scipy.sparse.csr_matrix(column) if sparse else column)
            results[defined] = (found.toarray() if sparse else found)[:, 0]
        return results

    return curve
