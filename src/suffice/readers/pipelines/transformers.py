"""scikit-learn's encoders, discretiser, imputers and scalers, each as functions of one column.

Encoders and imputers are read from their fitted attributes. Scalers and other monotone transformers
are evaluated by their own `transform`, so that they round as they really do.
"""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
import sklearn
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from suffice.readers.interface import UnreadableError
from suffice.readers.polynomials import as_line
from suffice.readers.preimages import Function
from suffice.readers.transforms import (
    PRESENT,
    ColumnTransform,
    FittedStep,
    edges_of,
    is_number,
    levels_in,
    number_type,
)
from suffice.runtime import internals
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.scalars import is_missing
from suffice.schema.valueset import ValueSet

_UNKNOWN = -1.0

_BY_COLUMN = ("mean_", "center_", "scale_", "min_", "lambdas_", "quantiles_")
"""The fitted arrays that `transform` reads, whose last axis runs over the inputs."""
_ABOUT_THE_TABLE = ("feature_names_in_", internals.OUTPUT_CONFIG)


def read_one_hot(fitted: FittedStep) -> list[ColumnTransform]:
    step, outputs = fitted.step, []
    for position, categories in enumerate(step.categories_):
        slots, n_frequent = _slots(levels_in(categories), _infrequent(step, position))
        pooled = n_frequent in slots and _pools_unknown(step.handle_unknown)
        coded = _encode(fitted, position, slots, n_frequent if pooled else _UNKNOWN)
        dropped = None if step.drop_idx_ is None else step.drop_idx_[position]
        kept = sorted(set(slots) - (set() if dropped is None else {slots[dropped]}))
        outputs += _indicators(coded, kept)
    return outputs


def read_ordinal(fitted: FittedStep) -> list[ColumnTransform]:
    step, outputs = fitted.step, []
    dtype = number_type(fitted.dtypes[0])
    unknown = _UNKNOWN if step.handle_unknown == "error" else float(dtype.type(step.unknown_value))
    for position, categories in enumerate(step.categories_):
        present = [level for level in levels_in(categories) if not _is_nan(level)]
        codes = _slots(present, _infrequent(step, position))[0]
        codes += [step.encoded_missing_value] * (len(categories) - len(present))
        outputs.append(_encode(fitted, position, np.array(codes).astype(dtype).tolist(), unknown))
    return outputs


def read_target(fitted: FittedStep) -> list[ColumnTransform]:
    """With several classes, each input has an output for each class."""
    means = np.atleast_1d(fitted.step.target_mean_)
    return [
        _encode(fitted, output // len(means), codes.tolist(), float(means[output % len(means)]))
        for output, codes in enumerate(fitted.step.encodings_)
    ]


def read_bins(fitted: FittedStep) -> list[ColumnTransform]:
    step, outputs = fitted.step, []
    dtype = number_type(fitted.dtypes[0])
    numeric = map(ColumnTransform.numeric, fitted.transforms)
    for transform, edges in zip(numeric, step.bin_edges_, strict=True):
        fitted.require(transform, PRESENT)
        tops = np.nextafter(edges[1:-1].astype(np.float64), -np.inf)
        bins = np.arange(len(tops) + 1.0)
        binned = transform.then(lambda values: values.astype(dtype).astype(np.float64))
        binned = binned.stepwise(tops, bins, np.nan)
        outputs += [binned] if step.encode == "ordinal" else _indicators(binned, bins.tolist())
    return outputs


def _encode(
    fitted: FittedStep, position: int, codes: Sequence[float], unknown: float
) -> ColumnTransform:
    """An input with each of the step's categories turned into its code."""
    transform, categories = (
        fitted.transforms[position],
        levels_in(fitted.step.categories_[position]),
    )
    if getattr(fitted.step, "handle_unknown", None) == "error":
        known = transform.looked_up(categories, [1.0] * len(categories), 0.0)
        fitted.require(known, ValueSet.point(1.0))
    return transform.looked_up(categories, codes, unknown)


@cache
def _pools_unknown(handle_unknown: str) -> bool:
    """Whether an unknown level counts as infrequent. For "warn" that depends on the release."""
    if handle_unknown == "error":
        return False
    encoder = OneHotEncoder(handle_unknown=handle_unknown, min_frequency=2, sparse_output=False)
    return bool(np.any(encoder.fit([[0], [0], [1]]).transform([[2]])))


def _slots(categories: list[Any], infrequent: list[Any]) -> tuple[list[float], int]:
    """The frequent categories numbered in order, and the others sharing the next number."""
    rare = set(map(_comparable, infrequent))
    is_frequent = np.array([_comparable(level) not in rare for level in categories], dtype=np.bool_)
    n_frequent = int(is_frequent.sum())
    return np.where(is_frequent, np.cumsum(is_frequent) - 1, n_frequent).tolist(), n_frequent


def _infrequent(step: Any, position: int) -> list[Any]:
    by_input = getattr(step, "infrequent_categories_", None)
    return [] if by_input is None or by_input[position] is None else levels_in(by_input[position])


def _indicators(coded: ColumnTransform, slots: Iterable[float]) -> list[ColumnTransform]:
    """`coded` is constant on each of its pieces, so these need no breaks of their own."""

    def indicator(slot: float) -> ColumnTransform:
        return coded.then(lambda found: found == slot)

    return [indicator(slot) for slot in slots]


def _is_nan(level: Any) -> bool:
    return level is not None and is_missing(level)


def _comparable(level: Any) -> Any:
    """A set finds a NaN only if it is the very same object."""
    return math.nan if _is_nan(level) else level


def read_imputer(fitted: FittedStep) -> list[ColumnTransform]:
    step = fitted.step
    transforms = fitted.transforms
    if not (fitted.dtypes[0] == np.dtype(object) or step.statistics_.dtype == object):
        transforms = [replace(transform.numeric(), blank=np.nan) for transform in transforms]
    gaps = [
        _MissingValues(fitted, transform, number_type(fitted.dtypes[0])) for transform in transforms
    ]
    outputs = [
        gaps[position].filled(step.statistics_[position]) for position in filled_inputs(step)
    ]
    if step.indicator_ is not None:
        outputs += [gaps[position].indicator() for position in step.indicator_.features_]
    return outputs


def read_indicator(fitted: FittedStep) -> list[ColumnTransform]:
    step = fitted.step
    gaps = [_MissingValues(fitted, each, number_type(each.dtype)) for each in fitted.transforms]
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


class _MissingValues:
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


def read_scaler(fitted: FittedStep) -> list[ColumnTransform]:
    outputs = _transformed(fitted)
    if not getattr(fitted.step, "clip", False):
        scale = getattr(fitted.step, "scale_", None)
        slopes = np.ones(len(outputs)) if scale is None else scale.astype(np.float64)
        slopes = slopes if isinstance(fitted.step, MinMaxScaler) else 1 / slopes
        return list(map(as_line, fitted.transforms, outputs, slopes.tolist()))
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
