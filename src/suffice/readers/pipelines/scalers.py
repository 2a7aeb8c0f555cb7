"""Scalers and other monotone transformers, evaluated by their own `transform`."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from suffice.readers.interface import UnreadableError
from suffice.readers.pipelines.stage import PRESENT, Stage, number_type
from suffice.readers.preimages import Function
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats

_BY_COLUMN = ("mean_", "center_", "scale_", "min_", "lambdas_", "quantiles_")
"""The fitted arrays that `transform` reads, whose last axis runs over the inputs."""
_ABOUT_THE_TABLE = ("feature_names_in_", "_sklearn_output_config")


def read_scaler(stage: Stage) -> list[ColumnTransform]:
    outputs = _transformed(stage)
    if not getattr(stage.step, "clip", False):
        return outputs
    dtype = number_type(stage.dtypes[0])
    low, high = np.array(getattr(stage.step, "feature_range", (-1, 1)), dtype=dtype).tolist()
    return [transform.broken_at((low, math.nextafter(high, -math.inf))) for transform in outputs]


def read_curve(stage: Stage) -> list[ColumnTransform]:
    """A power or quantile transformer."""
    if stage.transforms[0].sparse:
        raise UnreadableError("it skips the zeros of a sparse matrix")
    positive = getattr(stage.step, "method", None) == "box-cox"
    return [replace(transform, affine=False) for transform in _transformed(stage, positive)]


def read_binarizer(stage: Stage) -> list[ColumnTransform]:
    for transform in stage.transforms:
        stage.require(transform, PRESENT)
    outputs = [
        replace(transform.broken_at((0.5,)), affine=True) for transform in _transformed(stage)
    ]
    return [replace(transform, stored=transform) for transform in outputs]


def _transformed(stage: Stage, positive: bool = False) -> list[ColumnTransform]:
    outputs = []
    for position, transform in enumerate(map(ColumnTransform.numeric, stage.transforms)):
        dtype = number_type(stage.dtypes[position])
        curve = _on_one_column(_only(stage.step, position), dtype, transform.sparse, positive)
        outputs.append(transform.then(curve, (0.0,) if positive else ()))
        stage.require_finite(transform, outputs[-1])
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
    if "_scaler" in state:
        state["_scaler"] = _only(state["_scaler"], position)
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
