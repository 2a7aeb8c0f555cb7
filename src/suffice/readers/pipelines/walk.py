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
from suffice.readers.feeds import Feed, accepted_values
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known_parameters
from suffice.readers.pipelines import encoders, functions, imputers, scalers
from suffice.readers.pipelines.levels import known_levels
from suffice.readers.pipelines.parts import Branch, branches_of, in_sequence
from suffice.readers.pipelines.stage import Stage, number_type
from suffice.schema.containers import is_table, open_table
from suffice.schema.valueset import ValueSet

__all__ = ["flow_through", "known_levels"]

_READERS: dict[type, Callable[[Stage], list[Feed]]] = {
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

    feeds: list[Feed]
    sample: Any


def flow_through(steps: Sequence[Any], feeds: Sequence[Feed], sample: Any) -> Flow:
    """The outputs of fitted transformers, run in turn on `feeds`.

    `sample` holds a few rows as the first step takes them. Raises `UnreadableError` if an output
    is not a known function of one column.
    """
    accepted = accepted_values(feeds)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        flow = _walk(list(steps), Flow(_received(feeds, sample), sample), accepted)
    return Flow([replace(feed, accepted=accepted) for feed in flow.feeds], flow.sample)


def _walk(steps: Any, flow: Flow, accepted: dict[int, ValueSet]) -> Flow:
    for step in in_sequence(steps):
        branches = branches_of(step)
        if branches is None:
            flow = _read_step(step, flow, accepted)
        else:
            require_known_parameters(step)
            feeds = [feed for branch in branches for feed in _read_branch(branch, flow, accepted)]
            sample = _run(step, flow.sample)
            flow = Flow(_received(feeds, sample), sample)
    return flow


def _read_step(step: Any, flow: Flow, accepted: dict[int, ValueSet]) -> Flow:
    try:
        read = _reader_of(step)
        require_known_parameters(step)
        sample = _run(step, flow.sample)
        feeds = read(Stage(step, flow.feeds, _dtypes(sample), accepted)) if flow.feeds else []
        return Flow(_received(feeds, sample), sample)
    except UnreadableError as error:
        raise UnreadableError(f"the pipeline's {type(step).__name__} step: {error}") from None


def _reader_of(step: Any) -> Callable[[Stage], list[Feed]]:
    if type(step) in _READERS:
        return _READERS[type(step)]
    if isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn."):
        return _read_selector
    raise UnreadableError("it may mix columns, and is not known to treat each alone")


def _read_selector(stage: Stage) -> list[Feed]:
    return [stage.feeds[position] for position in stage.step.get_support(indices=True)]


def _read_branch(branch: Branch, flow: Flow, accepted: dict[int, ValueSet]) -> list[Feed]:
    if branch.inputs is not None:
        sample = _safe_indexing(flow.sample, list(branch.inputs), axis=1)
        flow = Flow([flow.feeds[position] for position in branch.inputs], sample)
    flow = _walk(branch.step, flow, accepted)
    if branch.weight is None:
        return flow.feeds
    stage = Stage(branch.step, flow.feeds, _dtypes(flow.sample * branch.weight), accepted)
    return [_weighted(stage, position, branch.weight) for position in range(len(flow.feeds))]


def _weighted(stage: Stage, position: int, weight: float) -> Feed:
    feed, dtype = stage.feeds[position].numeric(), number_type(stage.dtypes[position])
    working = dtype if dtype.kind == "f" else np.dtype(np.float64)
    weighted = feed.then(lambda values: values.astype(working) * working.type(weight))
    stage.require_finite(feed, weighted)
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


def _received(feeds: Sequence[Feed], table: Any) -> list[Feed]:
    """The feeds with the names, dtypes and storage that they have in a step's output."""
    dtypes = _dtypes(table)
    if len(dtypes) != len(feeds):
        raise UnreadableError(f"it gives {len(dtypes)} columns where {len(feeds)} were expected")
    names = open_table(table)[0].columns if is_table(table) else [feed.name for feed in feeds]
    return [
        _stored_in(table, replace(feed, name=name, dtype=dtype))
        for feed, name, dtype in zip(feeds, names, dtypes, strict=True)
    ]


def _stored_in(table: Any, feed: Feed) -> Feed:
    if scipy.sparse.issparse(table):
        feed = replace(feed.numeric(), blank=math.nan)
        return feed if feed.sparse else replace(feed, stored=feed)
    if is_arrow(table):
        blank = math.nan if feed.levels is None else None
    else:
        blank = feed.blank if feed.dtype == np.dtype(object) else math.nan
    return replace(feed, blank=blank, stored=None)
