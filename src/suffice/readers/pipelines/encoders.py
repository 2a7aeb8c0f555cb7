"""One-hot, ordinal and target encoders, and the discretiser."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder

from suffice.readers.step import PRESENT, FittedStep, number_type
from suffice.readers.transforms import ColumnTransform, levels_in
from suffice.runtime.scalars import is_missing
from suffice.schema.valueset import ValueSet

_UNKNOWN = -1.0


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
