"""The estimators of scikit-learn that are linear without being of its linear models.

Each is read in the order in which it computes, so that the bounds on rounding hold.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from suffice.models.form import BlackBox
from suffice.models.layers import Layer, dense, rounding
from suffice.models.network import Network, Output
from suffice.readers.ensemble import Inputs
from suffice.readers.folding import network_of
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.readers.polynomials import bound_of
from suffice.readers.scikit import estimators
from suffice.readers.scikit.networks import precision
from suffice.readers.transforms import ColumnTransform, FittedStep, accepted_values
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.schema.valueset import ValueSet

_USUAL = 16
"""Values up to this many times the largest centroid share one bound on the rounding of squares."""


def read_projection(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """Partial least squares and canonical correlation, which centre a row first."""
    mean, dtype = internals.projection_mean(model), _coarsest(inputs)
    centred = Layer.of(np.eye(len(mean)), -mean, dtype)
    return _regressor(
        centred.then(Layer.of(model.coef_.T, model.intercept_, dtype)), inputs, black_box
    )


def read_kernel_ridge(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    if model.kernel != "linear":
        raise UnreadableError(f"its kernel {model.kernel!r} is not linear")
    return _regressor(_dual(model.X_fit_, 0.0, model.dual_coef_, inputs), inputs, black_box)


def read_gaussian_process(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """With a dot product for its kernel. White noise adds nothing to a prediction."""
    kernel = getattr(model, "kernel_", None)
    parts: list[Any] = (
        [kernel.k1, kernel.k2] if kernel is not None and is_a(kernel, "Sum") else [kernel]
    )
    signal = [part for part in parts if not is_a(part, "WhiteKernel")]
    if [type(part).__name__ for part in signal] != ["DotProduct"]:
        raise UnreadableError(f"its kernel {kernel} is not linear")
    layer = _dual(model.X_train_, signal[0].sigma_0 ** 2, model.alpha_, inputs)
    scale, mean = internals.process_target_scale(model)
    return _regressor(
        layer.then(Layer.of(np.reshape(scale, (1, 1)), mean, np.float64)), inputs, black_box
    )


def read_counting_bayes(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    prior = 0.0 if is_a(model, "ComplementNB") else model.class_log_prior_
    layer = Layer.of(model.feature_log_prob_.T, prior, precision(model.feature_log_prob_))
    return _bayes(layer, list(inputs.transforms), black_box)


def read_bernoulli_bayes(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    absent = np.log(1 - np.exp(model.feature_log_prob_))
    bias = model.class_log_prior_ + absent.sum(axis=1)
    layer = Layer.of((model.feature_log_prob_ - absent).T, bias, precision(absent))
    transforms = [each.numeric() for each in inputs.transforms]
    if model.binarize is not None:
        transforms = [_above(each, model.binarize) for each in transforms]
    return _bayes(layer, transforms, black_box)


def read_categorical_bayes(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """It cuts off a number's fraction, and refuses a code that it has not seen."""
    step, indicators = FittedStep(model, (), (), accepted_values(inputs.transforms)), []
    for given, count in zip(inputs.transforms, model.n_categories_, strict=True):
        step.require(given.numeric(), ValueSet.between(0.0, np.nextafter(count, 0.0)))
        tops = np.nextafter(np.arange(1.0, count), 0.0)
        indicators += [given.numeric().stepwise(tops, each, np.nan) for each in np.eye(count)]
    layer = Layer.of(np.hstack(model.feature_log_prob_).T, model.class_log_prior_, np.float64)
    return _bayes(layer, [replace(x, accepted=step.accepted) for x in indicators], black_box)


def read_centroids(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """Squared distances, less the square of the row, which all classes share but for rounding."""
    if model.metric != "euclidean":
        raise UnreadableError(f"its metric {model.metric!r} is not Euclidean")
    centres, dtype = np.asarray(model.centroids_, dtype=np.float64), _coarsest(inputs)
    weighs = not np.isclose(model.class_prior_, 1 / len(centres)).all()
    units = model.within_class_std_dev_ * weighs
    units = np.where(units == 0, 1.0, units)
    layer = _nearness(centres / units, 2 * np.log(model.class_prior_) * weighs, dtype, units)
    transforms, share = [x.numeric() for x in inputs.transforms], rounding(dtype, len(units) + 16)
    usual = _USUAL * np.maximum(np.abs(centres).max(axis=0), units)
    squares = [_square_over(*pair) for pair in zip(transforms, usual.tolist(), strict=True)]
    bounds = [bound_of([each], np.ones(1), each.breaks) for each in squares]
    errors = np.outer(share * (usual / units) ** 2, np.ones(len(centres)))
    layer = replace(
        layer,
        weights=np.vstack([layer.weights, 0 * errors]),
        weight_error=np.vstack([layer.weight_error, errors]),
    )
    scale = 1.0 if weighs else None  # Otherwise its probabilities are not what it decides by.
    return network_of([layer], transforms + bounds, black_box, dtype, logistic_scale=scale)


def read_clusters(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    dtype = precision(model.cluster_centers_)
    layer = _nearness(model.cluster_centers_.astype(np.float64), 0.0, dtype, 1.0)
    return network_of([layer], inputs.transforms, black_box, dtype)


def cluster_interface(model: Any) -> Interface:
    return replace(estimators.interface_of(model), classes=tuple(range(model.n_clusters)))


def read_one_class(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    dtype = precision(model.coef_)
    layer = Layer.of(model.coef_.reshape(-1, 1), -model.offset_, dtype)
    return network_of([layer], inputs.transforms, black_box, dtype)


def outlier_interface(model: Any) -> Interface:
    return replace(estimators.interface_of(model), classes=(-1, 1))


def _coarsest(inputs: Inputs) -> type[np.floating]:
    return np.float32 if any(x.dtype == np.float32 for x in inputs.transforms) else np.float64


def _regressor(layer: Layer, inputs: Inputs, black_box: BlackBox) -> Network:
    return network_of([layer], inputs.transforms, black_box, np.float64, output=Output(np.asarray))


def _dual(rows: Any, shift: float, weights: Floats, inputs: Inputs) -> Layer:
    """A weighted sum of a row's products with those of training."""
    products = Layer.of(dense(rows).T, shift, _coarsest(inputs))
    return products.then(Layer.of(np.reshape(weights, (-1, 1)), 0.0, _coarsest(inputs)))


def _bayes(layer: Layer, transforms: list[ColumnTransform], black_box: BlackBox) -> Network:
    return network_of([layer], transforms, black_box, np.float64, logistic_scale=1.0)


def _above(transform: ColumnTransform, level: float) -> ColumnTransform:
    top = float(np.float32(level)) if transform.dtype == np.float32 else float(level)
    return transform.stepwise(np.array([top]), np.array([0.0, 1.0]), np.nan)


def _nearness(centres: Floats, bonus: Any, dtype: type[np.floating], units: Any) -> Layer:
    sizes = (centres**2).sum(axis=1)
    layer = Layer.of((2 * centres / units).T, bonus - sizes, dtype)
    share = rounding(dtype, centres.shape[1] + 16)
    errors = layer.weight_error + share * np.abs(layer.weights), layer.bias_error + share * sizes
    return Layer(layer.weights, layer.bias, *errors)


def _square_over(transform: ColumnTransform, unit: float) -> ColumnTransform:
    return transform.then(lambda values: (values / unit) ** 2, (0.0,))
