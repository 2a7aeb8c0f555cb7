"""Makes a `Network` of an estimator's layers, folding its preprocessing into the first of them.

Each input is a piecewise affine function of one column, so its composition with the first layer is
a sum of such functions, with a bound on the rounding error of each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from suffice.models.form import BlackBox
from suffice.models.layers import FirstLayer, Layer, rounding, shifted
from suffice.models.network import Link, Network, Output
from suffice.readers.interface import UnreadableError
from suffice.readers.polynomials import with_one_curve_each
from suffice.readers.transforms import ColumnTransform, accepted_values
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.floats import last_true

_FAR = 2.0**60
"""Far enough out to measure a slope to the last bit, and near enough not to overflow float32."""
_SCALER_ROUNDINGS = 16
"""The roundings allowed for in a chain of scalers, and in measuring the line that they make."""
_BENT = 1e-4
"""An input is not affine if its relative deviation from the fitted line is this large."""
_MOST_CELLS = 10_000_000
"""The limit on a column's pieces times its inputs: a one-hot code of some 3,000 levels."""
_DISTANCES = 1.37 ** np.arange(-30, 130)

LINK_STEPS = 16
"""Ample for the roundings in a sigmoid, a softmax or an exponential."""


def network_of(
    layers: Sequence[Layer],
    transforms: Sequence[ColumnTransform],
    black_box: BlackBox,
    dtype: Any,
    *,
    logistic_scale: float | None = None,
    output: Output | None = None,
) -> Network:
    """The form of `layers` with a ReLU between each two, computed in `dtype`.

    The last layer gives a score for each class or, for two, the second one's margin. With
    `logistic_scale`, that class has probability `expit(logistic_scale * margin)`.
    """
    if layers[0].weights.shape[0] != len(transforms):
        raise UnreadableError("its first layer does not take one input for each column")
    if not all(np.isfinite(abs(x.weights).sum()) and np.isfinite(x.bias).all() for x in layers):
        raise UnreadableError("some of its weights are not finite")
    accepted = accepted_values(transforms)
    if len(layers) == len(layers[0].bias) == 1:
        only, transforms = with_one_curve_each(layers[0], transforms)
        layers = [only]
    layers = [*layers[:-1], _with_every_class(layers[-1])]
    n_classes = len(layers[-1].bias)
    if output is None and black_box.classes.declared and n_classes != len(black_box.classes):
        raise UnreadableError("its last layer does not give one score for each class")
    link_error = rounding(dtype, LINK_STEPS)
    layers[-1] = shifted(layers[-1], np.zeros(n_classes), link_error)
    link = Link(logistic_scale, link_error) if logistic_scale and n_classes == 2 else None
    first = _first_layer(layers[0], transforms, black_box)
    return Network(first, tuple(layers[1:]), link, black_box, accepted, output)


def _with_every_class(last: Layer) -> Layer:
    """A lone score is the second class's, and the first class scores zero."""
    if len(last.bias) != 1:
        return last
    weights, bias, weight_error, bias_error = (np.insert(x, 0, 0.0, axis=-1) for x in last.parts)
    return Layer(weights, bias, weight_error, bias_error, last.bypass)


def _first_layer(
    layer: Layer, transforms: Sequence[ColumnTransform], black_box: BlackBox
) -> FirstLayer:
    columns = black_box.schema.columns
    inputs: list[list[int]] = [[] for _ in columns]
    for position, transform in enumerate(transforms):
        inputs[transform.column].append(position)
    fits, known = [], dict[Column, _PiecewiseAffine]()
    for column, positions in zip(columns, inputs, strict=True):
        own = [transforms[position].numeric() for position in positions]
        if len(own) != 1 or not own[0].is_direct or own[0].breaks:
            fits.append(_fit_piecewise_affine(column, own))
        elif (alike := replace(column, name="")) in known:  # As the pixels of an image are.
            fits.append(known[alike])
        else:
            fits.append(known.setdefault(alike, _fit_piecewise_affine(column, own)))
    order = [position for positions in inputs for position in positions]
    rows = Layer(layer.weights[order], layer.bias, layer.weight_error[order], layer.bias_error)
    offset = _blocks([x.offset for x in fits], [x.offset_error for x in fits]).then(rows)
    slope = _blocks([x.slope for x in fits], [x.slope_error for x in fits]).then(rows)
    return FirstLayer(
        first_piece=np.cumsum([0] + [len(fit.low) for fit in fits]),
        low=np.concatenate([fit.low for fit in fits]),
        high=np.concatenate([fit.high for fit in fits]),
        curved=np.concatenate([fit.curved for fit in fits]),
        offset=offset.weights,
        slope=slope.weights,
        bias=layer.bias,
        offset_error=offset.weight_error,
        slope_error=slope.weight_error,
        bias_error=layer.bias_error,
        curve_marks=np.concatenate([_marks(fit) for fit in fits]),
        curves={j: fit.curve for j, fit in enumerate(fits) if fit.curve is not None},
    )


def _blocks(values: list[Floats], errors: list[Floats]) -> Layer:
    """From the pieces of all columns to their inputs, given a block for each column."""
    heights, widths = np.array([block.shape for block in values]).T
    lengths, stops = np.repeat(widths, heights), np.repeat(widths.cumsum(), heights)
    ends = lengths.cumsum()
    index = np.arange(lengths.sum()) + np.repeat(stops - ends, lengths), np.append(0, ends)
    weights, error = (
        sparse.csr_array((np.concatenate(x, axis=None), *index), (len(ends), widths.sum()))
        for x in (values, errors)
    )
    return Layer(weights, np.zeros(weights.shape[1]), error, np.zeros(weights.shape[1]))


def _marks(fit: _PiecewiseAffine) -> Floats:
    """`FirstLayer.curve_marks`, rounded, as libraries differ in the last bits of a logarithm."""
    if fit.curve is None:
        return np.empty(0)
    probes = np.array([-math.inf, -8, -1, 0, 1, 2, 8, 64, 4096, math.inf])[:, None]
    values = np.clip(probes, fit.low[fit.curved], fit.high[fit.curved]).ravel()
    return np.asarray(np.round(np.arcsinh(fit.curve(values)), 4) + 0.0)


class _PiecewiseAffine(NamedTuple):
    """As `FirstLayer`, for one column: a row for each piece, and a column for each input."""

    low: Floats
    high: Floats
    curved: Bools
    offset: Floats
    slope: Floats
    offset_error: Floats
    slope_error: Floats
    curve: Callable[[Floats], Floats] | None


def _fit_piecewise_affine(
    column: Column, transforms: Sequence[ColumnTransform]
) -> _PiecewiseAffine:
    """Cuts a column into pieces on which every input that is made from it is affine.

    Values at which some input is not finite belong to no piece.
    """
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
    return _PiecewiseAffine(low, high, curved, offset, slope, offset_error, slope_error, curve)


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
    least, most = column.float32_extent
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
