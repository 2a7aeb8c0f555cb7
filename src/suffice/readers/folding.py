"""Makes a `Network` of an estimator's layers, folding its transforms into the first of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice.models.form import BlackBox
from suffice.models.layers import FirstLayer, Layer, rounding, shifted
from suffice.models.network import Link, Network, Output
from suffice.readers.interface import UnreadableError
from suffice.readers.piecewise import PiecewiseAffine, fit_piecewise_affine
from suffice.readers.transforms import ColumnTransform, accepted_values
from suffice.runtime.arrays import Floats

LINK_STEPS = 16
"""Ample for the roundings in a sigmoid or a softmax."""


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
    layers = [*layers[:-1], _with_every_class(layers[-1])]
    n_classes = len(layers[-1].bias)
    if output is None and black_box.classes.declared and n_classes != len(black_box.classes):
        raise UnreadableError("its last layer does not give one score for each class")
    if len(layers[0].weights) != len(transforms):
        raise UnreadableError("its first layer does not take one input for each column")
    if not all(np.isfinite(x.weights).all() and np.isfinite(x.bias).all() for x in layers):
        raise UnreadableError("some of its weights are not finite")
    link_error = rounding(dtype, LINK_STEPS)
    layers[-1] = shifted(layers[-1], np.zeros(n_classes), link_error)
    link = Link(logistic_scale, link_error) if logistic_scale and n_classes == 2 else None
    first = _first_layer(layers[0], transforms, black_box)
    return Network(first, tuple(layers[1:]), link, black_box, accepted_values(transforms), output)


def _with_every_class(last: Layer) -> Layer:
    """A lone score is the second class's, and the first class scores zero."""
    if len(last.bias) != 1:
        return last
    parts = last.weights, last.bias, last.weight_error, last.bias_error
    return Layer(*(np.concatenate([np.zeros_like(part), part], axis=-1) for part in parts))


def _first_layer(
    layer: Layer, transforms: Sequence[ColumnTransform], black_box: BlackBox
) -> FirstLayer:
    columns = black_box.schema.columns
    inputs: list[list[int]] = [[] for _ in columns]
    for position, transform in enumerate(transforms):
        inputs[transform.column].append(position)
    fits = [
        fit_piecewise_affine(column, [transforms[position].numeric() for position in positions])
        for column, positions in zip(columns, inputs, strict=True)
    ]
    terms = [_terms(layer, *pair) for pair in zip(inputs, fits, strict=True)]
    offset, slope, offset_error, slope_error = map(np.concatenate, zip(*terms, strict=True))
    return FirstLayer(
        first_piece=np.cumsum([0] + [len(fit.low) for fit in fits]),
        low=np.concatenate([fit.low for fit in fits]),
        high=np.concatenate([fit.high for fit in fits]),
        curved=np.concatenate([fit.curved for fit in fits]),
        offset=offset,
        slope=slope,
        bias=layer.bias,
        offset_error=offset_error,
        slope_error=slope_error,
        bias_error=layer.bias_error,
        curve_marks=np.concatenate([_marks(fit) for fit in fits]),
        curves={j: fit.curve for j, fit in enumerate(fits) if fit.curve is not None},
    )


def _terms(layer: Layer, inputs: list[int], fit: PiecewiseAffine) -> tuple[Floats, ...]:
    """What the pieces of one column add to the outputs: offsets, slopes, and their errors."""
    rows = Layer(
        layer.weights[inputs], 0 * layer.bias, layer.weight_error[inputs], 0 * layer.bias_error
    )
    none = np.zeros(len(inputs))
    offset = Layer(fit.offset, none, fit.offset_error, none).then(rows)
    slope = Layer(fit.slope, none, fit.slope_error, none).then(rows)
    return offset.weights, slope.weights, offset.weight_error, slope.weight_error


def _marks(fit: PiecewiseAffine) -> Floats:
    """Rounded, since libraries differ in the last bits of a logarithm."""
    if fit.curve is None:
        return np.empty(0)
    probes = np.array([-math.inf, -8, -1, 0, 1, 2, 8, 64, 4096, math.inf])[:, None]
    values = np.clip(probes, fit.low[fit.curved], fit.high[fit.curved]).ravel()
    return np.asarray(np.round(np.arcsinh(fit.curve(values)), 4) + 0.0)
