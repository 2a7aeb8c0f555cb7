"""scikit-learn's linear classifiers and multi-layer perceptron."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import Network
from suffice.readers.folding import network_of
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known
from suffice.readers.transforms import ColumnTransform

_CLASSES = """
    LinearClassifierMixin LogisticRegression LogisticRegressionCV RidgeClassifier RidgeClassifierCV
    SGDClassifier Perceptron PassiveAggressiveClassifier LinearDiscriminantAnalysis LinearSVC SVC
    NuSVC MLPClassifier
"""
_FAMILIES = ("LinearClassifierMixin", "BaseSVC", "MLPClassifier")
_PARAMETERS = """
    C Cs activation alpha alphas average batch_size beta_1 beta_2 break_ties cache_size
    class_weight coef0 copy_X covariance_estimator cv decision_function_shape degree dual
    early_stopping epsilon eta0 fit_intercept gamma hidden_layer_sizes intercept_scaling kernel
    l1_ratio l1_ratios learning_rate learning_rate_init loss max_fun max_iter momentum multi_class
    n_components n_iter_no_change n_jobs nesterovs_momentum nu penalty positive power_t priors
    probability random_state refit scoring shrinkage shrinking shuffle solver store_covariance
    store_cv_results store_cv_values tol use_legacy_attributes validation_fraction verbose
    warm_start
"""
"""Those of these classes, which are either read here or have no effect after fitting."""


def read_network(model: Any, transforms: Sequence[ColumnTransform], black_box: BlackBox) -> Network:
    """A `LinearClassifierMixin`, an `SVC` or `NuSVC`, or an `MLPClassifier`."""
    _require_known(model)
    if hasattr(model, "coefs_"):
        return _read_mlp(model, transforms, black_box)
    if hasattr(model, "support_vectors_"):
        return _read_svc(model, transforms, black_box)
    return _read_linear(model, transforms, black_box)


def _require_known(model: Any) -> None:
    """A parameter that a later release adds may stay at its default, which predicts as before."""
    kind = next(kind for kind in type(model).__mro__ if _is_family(kind))
    require_known("class", [kind.__name__], _CLASSES)
    defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    changed = [name for name, d in defaults.items() if repr(getattr(model, name, d)) != repr(d)]
    require_known("parameter", changed, _PARAMETERS)


def _is_family(kind: type) -> bool:
    """Whether the class is scikit-learn's own, and not a mixin that has no say in predicting."""
    own = kind.__module__.startswith("sklearn.")
    return own and any(base.__name__ in _FAMILIES for base in kind.__mro__)


def _read_linear(model: Any, transforms: Sequence[ColumnTransform], black_box: BlackBox) -> Network:
    """A classifier that takes the sign, or the largest, of `X @ coef_.T + intercept_`."""
    weights = np.atleast_2d(_dense(model.coef_))
    _refuse_multilabel(getattr(model, "_label_binarizer", None))
    dtype = _precision(weights)
    layer = Layer.of(weights.T, model.intercept_, dtype)
    return network_of([layer], transforms, black_box, dtype, logistic_scale=_logistic_scale(model))


def _read_svc(model: Any, transforms: Sequence[ColumnTransform], black_box: BlackBox) -> Network:
    """A linear kernel, which is summed over the support vectors and rounded accordingly."""
    if model.kernel != "linear":
        raise UnreadableError(f"its kernel {model.kernel!r} is not linear")
    if len(model.classes_) != 2:
        raise UnreadableError("it votes on each pair of classes")
    kernel = Layer.of(_dense(model.support_vectors_).T, 0.0, np.float64)
    total = Layer.of(_dense(model.dual_coef_).T, model.intercept_, np.float64)
    return network_of([kernel.then(total)], transforms, black_box, np.float64)


def _read_mlp(model: Any, transforms: Sequence[ColumnTransform], black_box: BlackBox) -> Network:
    _refuse_multilabel(model._label_binarizer)
    require_known("output activation", [model.out_activation_], "logistic softmax")
    dtype = _precision(model.coefs_[0])
    layers = [
        Layer.of(weights, bias, dtype)
        for weights, bias in zip(model.coefs_, model.intercepts_, strict=True)
    ]
    if model.activation == "identity":
        layers = [reduce(Layer.then, layers)]
    elif model.activation != "relu" and len(layers) > 1:
        raise UnreadableError(f"its activation {model.activation!r} is not ReLU")
    return network_of(layers, transforms, black_box, dtype, logistic_scale=1.0)


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _precision(weights: Any) -> type[np.floating]:
    """Float32 weights meet float64 inputs in float64, so this errs on the safe side."""
    return np.float32 if weights.dtype == np.float32 else np.float64


def _refuse_multilabel(binarizer: Any) -> None:
    if binarizer is not None and binarizer.y_type_.startswith("multilabel"):
        raise UnreadableError("it predicts several labels for a row")


def _logistic_scale(model: Any) -> float | None:
    if not hasattr(model, "predict_proba") or getattr(model, "loss", "log_loss") != "log_loss":
        return None
    # Before scikit-learn 1.8, this option gave two classes the softmax of (-margin, margin).
    return 2.0 if getattr(model, "multi_class", None) == "multinomial" else 1.0
