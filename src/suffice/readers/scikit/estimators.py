"""The interface of whatever follows scikit-learn's conventions, or merely has a `predict`."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from suffice.errors import InputError
from suffice.readers import interface
from suffice.readers.interface import Interface, Predict, is_a
from suffice.readers.scikit.trees import known_levels
from suffice.runtime import internals
from suffice.schema.containers import is_table

_ENCODING = ("BaseDecisionTree", "BaseForest", "BaseHistGradientBoosting")
_LABELLING = ("ClassifierMixin", "ClusterMixin", "OutlierMixin")


def interface_of(model: Any) -> Interface:
    if not callable(getattr(model, "predict", None)):
        raise _no_model(model)
    if type(model).__module__.startswith("sklearn."):
        _require_fitted(model)
    regressor = is_a(model, "RegressorMixin") and not is_a(model, "ClassifierMixin")
    targets = ((),) * _n_numbers(model) if regressor else _classes_of_each(model)
    names, width = columns_of(model)
    isolating = is_a(model, "IsolationForest")
    classes = (-1, 1) if isolating else () if targets else getattr(model, "classes_", None)
    # As with a function, only its outputs tell whether they are labels or numbers.
    plain = not (isinstance(classes, Iterable) or hasattr(model, "predict_proba"))
    numeric = regressor or (plain and not is_a(model, *_LABELLING))
    return Interface(
        call=Predict(model.predict, named=names is not None),
        score=score_of(model, numeric, named=names is not None),
        one_output=numeric or isolating,
        regressor=regressor,
        names=names,
        width=width,
        targets=targets,
        classes=tuple(classes) if isinstance(classes, Iterable) else (),
        levels=known_levels(model) if is_a(model, *_ENCODING) else {},
    )


def score_of(model: Any, numeric: bool, named: bool) -> Predict | None:
    """`numeric` says that its `predict` may give numbers."""
    last = model
    while is_a(last, "Pipeline"):
        last = last[-1]
    name = "decision_function" if is_a(last, "IsolationForest") else "predict_proba"
    method = getattr(model, "predict" if numeric else name, None)
    return None if method is None else Predict(method, named)


def columns_of(estimator: Any) -> tuple[tuple[str, ...] | None, int | None]:
    """The names and the number of the columns that it was fitted on, if it knows them."""
    names = getattr(estimator, "feature_names_in_", None)
    width = getattr(estimator, "n_features_in_", None)
    return (
        None if names is None else tuple(map(str, names)),
        int(width) if isinstance(width, numbers.Integral) else None,
    )


def _require_fitted(model: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        raise interface.unfitted(model) from None


def _n_numbers(regressor: Any) -> int:
    """How many it predicts for each row, if it has several targets; else 0."""
    if is_a(regressor, "MultiOutputRegressor", "RegressorChain"):
        return len(regressor.estimators_)
    shape: tuple[int, ...] = getattr(getattr(regressor, "coef_", None), "shape", ())
    count = int(getattr(regressor, "n_outputs_", shape[0] if len(shape) == 2 else 1))
    return count if count > 1 else 0


def _classes_of_each(model: Any) -> tuple[tuple[Any, ...], ...]:
    """If it has several targets."""
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) and any(isinstance(each, np.ndarray) for each in classes):
        return tuple(map(tuple, classes))
    binarizer = internals.label_binarizer(model)
    has_several = str(getattr(binarizer, "y_type_", "")).startswith("multilabel")
    return ((0, 1),) * len(binarizer.classes_) if has_several else ()


def _no_model(thing: Any) -> InputError:
    if is_table(thing) or isinstance(thing, np.ndarray):
        remedy = "Pass the model first, then the data."
    elif isinstance(thing, (str, bytes)) or hasattr(thing, "__fspath__"):
        remedy = "If it names a file, pass suffice.load_model(path)."
    else:
        remedy = "Pass a fitted classifier or regressor, or a function of rows."
    return InputError(f"A {type(thing).__name__} is not a model: it has no predict. {remedy}")
