"""Cuts a column into pieces on which every input that is made from it is affine."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.layers import rounding
from suffice.readers.interface import UnreadableError
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.floats import FLOAT32_MAX, last_true

_FAR = 2.0**60
"""Far enough out to measure a slope to the last bit, and near enough not to overflow float32."""
_SCALER_ROUNDINGS = 16
"""The roundings allowed for in a chain of scalers, and in measuring the line that they make."""
_BENT = 1e-4
"""An input that strays from its line by this share of its size is no line."""
_MOST_CELLS = 10_000_000
"""Of a column's pieces times its inputs: a one-hot code of some 3,000 levels."""
_DISTANCES = 1.37 ** np.arange(-30, 130)


class PiecewiseAffine(NamedTuple):
    """As `FirstLayer`, for one column: a row for each piece, and a column for each input."""

    low: Floats
    high: Floats
    curved: Bools
    offset: Floats
    slope: Floats
    offset_error: Floats
    slope_error: Floats
    curve: Callable[[Floats], Floats] | None


def fit_piecewise_affine(column: Column, transforms: Sequence[ColumnTransform]) -> PiecewiseAffine:
    """Values at which some input is not finite belong to no piece."""
    with np.errstate(all="ignore"):
        low, high = _finite_pieces(column, transforms)
        offset, at_high = _inputs(transforms, np.array([low, high]))
        varying = offset != at_high
        slope, offset_error, slope_error = np.zeros((3, *offset.shape))
        curved, curve = np.zeros(len(low), dtype=np.bool_), None
        for position in np.flatnonzero(varying.any(axis=0)).tolist():
            transform, on = transforms[position], varying[:, position]
            if transform.is_direct:
                fit = _AffineFit(0.0, 1.0, 0.0, 0.0)
            elif transform.affine:
                fit = _measured(transform, low[on], high[on])
            elif curve is None and varying[on].sum() == on.sum():
                fit, curved, curve = _AffineFit(0.0, 1.0, 0.0, 0.0), on, transform.apply
            else:
                raise UnreadableError(
                    f"column {column.name!r} reaches it both through the curve {transform.name!r} "
                    "and in another way"
                )
            for part, values in zip((offset, slope, offset_error, slope_error), fit, strict=True):
                part[on, position] = values
    return PiecewiseAffine(low, high, curved, offset, slope, offset_error, slope_error, curve)


def _inputs(transforms: Sequence[ColumnTransform], values: Floats) -> Floats:
    """With a last axis over the transforms. A call to one is costly, however few the values."""
    inputs = np.empty((values.size, len(transforms)))
    for position, transform in enumerate(transforms):
        inputs[:, position] = transform.apply(values.ravel())
    return inputs.reshape(*values.shape, len(transforms))


def _finite_pieces(column: Column, transforms: Sequence[ColumnTransform]) -> tuple[Floats, Floats]:
    """Inputs are monotone on a piece, so only its ends can be infinite, as log is at 0."""

    def finite(values: Floats) -> Bools:
        return np.asarray(np.isfinite(_inputs(transforms, column.floor(values))).all(axis=-1))

    low, high = (np.append(ends, np.nan) for ends in _pieces(column, transforms))
    if len(low) * len(transforms) > _MOST_CELLS:
        raise UnreadableError(f"column {column.name!r} is spread over {len(transforms):,} inputs")
    tried = np.array([low, high, low / 2 + high / 2, np.clip(0, low, high), np.clip(1, low, high)])
    passed = finite(tried)
    inside, kept = tried[passed.argmax(axis=0), np.arange(len(low))], passed.any(axis=0)
    if (cut := kept & ~passed[0]).any():
        low[cut] = column.ceil(-last_true(lambda x: finite(-x), -inside[cut], -low[cut]))
    if (cut := kept & ~passed[1]).any():
        high[cut] = column.floor(last_true(finite, inside[cut], high[cut]))
    return low[kept], high[kept]


def _pieces(column: Column, transforms: Sequence[ColumnTransform]) -> tuple[Floats, Floats]:
    least, most = max(column.extent[0], -FLOAT32_MAX), min(column.extent[1], FLOAT32_MAX)
    if transforms and column.kind in ("category", "boolean"):
        levels = np.arange(most + 1)
        return levels, levels
    breaks = {top for transform in transforms for top in transform.breaks}
    tops = np.array(sorted(top for top in breaks if least <= top < most))
    low = column.ceil(np.append(least, np.nextafter(tops, np.inf)))
    high = column.floor(np.append(tops, most))
    return low[low <= high], high[low <= high]


class _AffineFit(NamedTuple):
    offset: Floats | float
    slope: Floats | float
    offset_error: Floats | float
    slope_error: Floats | float


def _measured(transform: ColumnTransform, low: Floats, high: Floats) -> _AffineFit:
    """The line through two far points of each piece, tried on values of every magnitude."""
    near = np.clip(0.0, low, high)
    far = np.where(high - near >= near - low, high, low)
    far = transform.source.floor(
        np.clip(far, 2 * np.minimum(near, -_FAR), 2 * np.maximum(near, _FAR))
    )
    others = np.clip(near + np.append(-_DISTANCES, _DISTANCES)[:, None], low, high)
    probes = np.vstack([near, far, transform.source.floor(others)])
    inputs = _inputs([transform], probes)[..., 0]
    slope = (inputs[1] - inputs[0]) / (far - near)
    offset = inputs[0] - slope * near
    strayed = np.abs(inputs - (offset + slope * probes))
    # The 1 stands for the shifts inside a chain of scalers, which can cancel in the offset.
    floor = np.abs(offset) + 1
    measured = (strayed / (floor + np.abs(slope * probes))).max(axis=0)
    if not (measured < _BENT).all():
        raise UnreadableError(f"its input {transform.name!r} is rounded too coarsely to follow")
    share = np.maximum(4 * measured, rounding(_coarsest(transform), _SCALER_ROUNDINGS))
    return _AffineFit(offset, slope, share * floor, share * np.abs(slope))


def _coarsest(transform: ColumnTransform) -> type[np.floating]:
    narrow = any(dtype == np.float32 for dtype in (transform.dtype, transform.source.storage))
    return np.float32 if narrow else np.float64
