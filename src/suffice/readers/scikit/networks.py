"""scikit-learn's linear models and multi-layer perceptrons."""

from functools import reduce
from typing import Any

import numpy as np

from suffice.models.form import BlackBox
from suffice.models.layers import Layer, dense, rounding
from suffice.models.network import Network, Output
from suffice.readers.ensemble import Inputs
from suffice.readers.folding import LINK_STEPS, network_of
from suffice.readers.interface import UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.runtime import internals


def read_linear(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """A classifier that takes the sign, or the largest, of `X @ coef_.T + intercept_`."""
    weights = np.atleast_2d(dense(model.coef_))
    dtype = precision(weights)
    layer = Layer.of(weights.T, model.intercept_, dtype)
    scale = _logistic_scale(model)
    return network_of([layer], inputs.transforms, black_box, dtype, logistic_scale=scale)


def read_regression(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """A regressor that predicts `X @ coef_ + intercept_`, or the exponential of that."""
    weights = np.atleast_2d(dense(model.coef_))
    dtype, link = precision(weights), "IdentityLink"
    if is_a(model, "PoissonRegressor", "GammaRegressor", "TweedieRegressor"):
        link = type(internals.loss_link(model)).__name__
        require_known("link", [link], "IdentityLink LogLink")
    layer, output = Layer.of(weights.T, model.intercept_, dtype), _output(link == "LogLink", dtype)
    return network_of([layer], inputs.transforms, black_box, dtype, output=output)


def read_svm(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    """A linear kernel, which is summed over the support vectors and rounded accordingly."""
    if model.kernel != "linear":
        raise UnreadableError(f"its kernel {model.kernel!r} is not linear")
    output = Output(np.asarray) if is_a(model, "RegressorMixin") else None
    if len(getattr(model, "classes_", ())) > 2:
        raise UnreadableError("it votes on each pair of classes")
    kernel = Layer.of(dense(model.support_vectors_).T, 0.0, np.float64)
    total = Layer.of(dense(model.dual_coef_).T, model.intercept_, np.float64)
    return network_of([kernel.then(total)], inputs.transforms, black_box, np.float64, output=output)


def read_mlp(model: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    regressor, last = is_a(model, "RegressorMixin"), model.out_activation_
    require_known("output activation", [last], "identity exp" if regressor else "logistic softmax")
    dtype = precision(model.coefs_[0])
    layers = [
        Layer.of(weights, bias, dtype)
        for weights, bias in zip(model.coefs_, model.intercepts_, strict=True)
    ]
    if model.activation == "identity":
        layers = [reduce(Layer.then, layers)]
    elif model.activation != "relu" and len(layers) > 1:
        raise UnreadableError(f"its activation {model.activation!r} is not ReLU")
    if regressor:
        output = _output(last == "exp", dtype)
        return network_of(layers, inputs.transforms, black_box, dtype, output=output)
    return network_of(layers, inputs.transforms, black_box, dtype, logistic_scale=1.0)


def _output(exponential: bool, dtype: type[np.floating]) -> Output:
    return Output(np.exp, rounding(dtype, LINK_STEPS)) if exponential else Output(np.asarray)


def precision(weights: Any) -> type[np.floating]:
    """Float32 weights meet float64 inputs in float64, so this errs on the safe side."""
    return np.float32 if weights.dtype == np.float32 else np.float64


def _logistic_scale(model: Any) -> float | None:
    if not hasattr(model, "predict_proba") or getattr(model, "loss", "log_loss") != "log_loss":
        return None
    # Before scikit-learn 1.8, this option gave two classes the softmax of (-margin, margin).
    return 2.0 if getattr(model, "multi_class", None) == "multinomial" else 1.0
