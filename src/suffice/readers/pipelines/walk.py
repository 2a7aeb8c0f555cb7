"""Follows the user's columns through a pipeline's transformers.

A few real rows go along, since only running a step tells its output's dtypes and container.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn import impute, preprocessing
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import _safe_indexing

from suffice.errors import summary
from suffice.readers.ensemble import is_arrow
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known_parameters
from suffice.readers.pipelines import encoders, functions, imputers, scalers
from suffice.readers.pipelines.levels import known_levels
from suffice.readers.pipelines.parts import Branch, branches_of, in_sequence
from suffice.readers.pipelines.stage import Stage, number_type
from suffice.readers.transforms import ColumnTransform, accepted_values
from suffice.schema.containers import is_table, open_table
from suffice.schema.valueset import ValueSet

__all__ = ["flow_through", "known_levels"]

_READERS: dict[type, Callable[[Stage], list[ColumnTransform]]] = {
    preprocessing.OneHotEncoder: encoders.read_one_hot,
    preprocessing.OrdinalEncoder: encoders.read_ordinal,
    preprocessing.TargetEncoder: encoders.read_target,
    preprocessing.KBinsDiscretizer: encoders.read_bins,
    preprocessing.StandardScaler: scalers.read_scaler,
    preprocessing.MinMaxScaler: scalers.read_scaler,
    preprocessing.MaxAbsScaler: scalers.read_scaler,
    preprocessing.RobustScaler: scalers.read_scaler,
    preprocessing.PowerTransformer: scalers.read_curve,
    preprocessing.QuantileTransformer: scalers.read_curve,
    preprocessing.Binarizer: scalers.read_binarizer,
    preprocessing.FunctionTransformer: functions.read_function,
    impute.SimpleImputer: imputers.read_imputer,
    impute.MissingIndicator: imputers.read_indicator,
}
"""By exact type, since a subclass may transform otherwise."""


class Flow(NamedTuple):
    """A table between two steps."""

    transforms: list[ColumnTransform]
    sample: Any


def flow_through(steps: Sequence[Any], transforms: Sequence[ColumnTransform], sample: Any) -> Flow:
    """The outputs of fitted transformers, run in turn on `transforms`.

    `sample` holds a few rows as the first step takes them. Raises `UnreadableError` if an output
    is not a known function of one column.
    """
    accepted = accepted_values(transforms)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        flow = _walk(list(steps), Flow(_received(transforms, sample), sample), accepted)
    return Flow(
        [replace(transform, accepted=accepted) for transform in flow.transforms], flow.sample
    )


def _walk(steps: Any, flow: Flow, accepted: dict[int, ValueSet]) -> Flow:
    for step in in_sequence(steps):
        branches = branches_of(step)
        if branches is None:
            flow = _read_step(step, flow, accepted)
        else:
            require_known_parameters(step)
            transforms = [
                transform
                for branch in branches
                for transform in _read_branch(branch, flow, accepted)
            ]
            sample = _run(step, flow.sample)
            flow = Flow(_received(transforms, sample), sample)
    return flow


def _read_step(step: Any, flow: Flow, accepted: dict[int, ValueSet]) -> Flow:
    try:
        read = _reader_of(step)
        require_known_parameters(step)
        sample = _run(step, flow.sample)
        transforms = (
            read(Stage(step, flow.transforms, _dtypes(sample), accepted)) if flow.transforms else []
        )
        return Flow(_received(transforms, sample), sample)
    except UnreadableError as error:
        raise UnreadableError(f"the pipeline's {type(step).__name__} step: {error}") from None


def _reader_of(step: Any) -> Callable[[Stage], list[ColumnTransform]]:
    if type(step) in _READERS:
        return _READERS[type(step)]
    if isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn."):
        return _read_selector
    raise UnreadableError("it may mix columns, and is not known to treat each alone")


def _read_selector(stage: Stage) -> list[ColumnTransform]:
    return [stage.transforms[position] for position in stage.step.get_support(indices=True)]


def _read_branch(
    branch: Branch, flow: Flow, accepted: dict[int, ValueSet]
) -> list[ColumnTransform]:
    if branch.inputs is not None:
        sample = _safe_indexing(flow.sample, list(branch.inputs), axis=1)
        flow = Flow([flow.transforms[position] for position in branch.inputs], sample)
    flow = _walk(branch.step, flow, accepted)
    if branch.weight is None:
        return flow.transforms
    stage = Stage(branch.step, flow.transforms, _dtypes(flow.sample * branch.weight), accepted)
    return [_weighted(stage, position, branch.weight) for position in range(len(flow.transforms))]


def _weighted(stage: Stage, position: int, weight: float) -> ColumnTransform:
    transform, dtype = stage.transforms[position].numeric(), number_type(stage.dtypes[position])
    working = dtype if dtype.kind == "f" else np.dtype(np.float64)
    weighted = transform.then(lambda values: values.astype(working) * working.type(weight))
    stage.require_finite(transform, weighted)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        stage.require(weighted, ValueSet.between(limits.min, limits.max, missing=True))
    return weighted


def _run(step: Any, sample: Any) -> Any:
    try:
        # A step made with copy=False overwrites its input.
        return step.transform(copy.deepcopy(sample))
    except Exception as error:
        raise UnreadableError(f"its transform failed ({summary(error)})") from error


def _dtypes(table: Any) -> list[Any]:
    if is_table(table):
        return list(open_table(table)[0].dtypes)
    if getattr(table, "ndim", None) != 2:
        raise UnreadableError("it does not give a table")
    return [table.dtype] * int(table.shape[1])


def _received(transforms: Sequence[ColumnTransform], table: Any) -> list[ColumnTransform]:
    """The transforms with the names, dtypes and storage that they have in a step's output."""
    dtypes = _dtypes(table)
    if len(dtypes) != len(transforms):
        raise UnreadableError(
            f"it gives {len(dtypes)} columns where {len(transforms)} were expected"
        )
    names = (
        open_table(table)[0].columns
        if is_table(table)
        else [transform.name for transform in transforms]
    )
    return [
        _stored_in(table, replace(transform, name=name, dtype=dtype))
        for transform, name, dtype in zip(transforms, names, dtypes, strict=True)
    ]


def _stored_in(table: Any, transform: ColumnTransform) -> ColumnTransform:
    if scipy.sparse.issparse(table):
        transform = replace(transform.numeric(), blank=math.nan)
        return transform if transform.sparse else replace(transform, stored=transform)
    if is_arrow(table):
        blank = math.nan if transform.levels is None else None
    else:
        blank = transform.blank if transform.dtype == np.dtype(object) else math.nan
    return replace(transform, blank=blank, stored=None)
