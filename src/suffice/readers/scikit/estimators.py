"""The interface of whatever follows scikit-learn's conventions, or merely has a `predict`."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from suffice.errors import InputError
from suffice.readers import interface
from suffice.readers.interface import Interface, Predict, is_a
from suffice.readers.scikit.categories import known_levels
from suffice.runtime import internals
from suffice.schema.containers import is_table

_ENCODING = ("BaseDecisionTree", "BaseForest", "HistGradientBoostingClassifier")


def interface_of(model: Any) -> Interface:
    if not callable(getattr(model, "predict", None)):
        raise _no_model(model)
    if type(model).__module__.startswith("sklearn."):
        _require_fitted(model)
    if _is_multi_output(model):
        raise interface.multi_output(model)
    names, width = columns_of(model)
    classes = getattr(model, "classes_", None)
    regressor = is_a(model, "RegressorMixin") and not is_a(model, "ClassifierMixin")
    return Interface(
        call=Predict(model.predict, named=names is not None),
        score=score_of(model, regressor, named=names is not None),
        one_output=regressor,
        regressor=regressor,
        names=names,
        width=width,
        classes=tuple(classes) if isinstance(classes, Iterable) else (),
        levels=known_levels(model) if is_a(model, *_ENCODING) else {},
    )


def score_of(model: Any, regressor: bool, named: bool) -> Predict | None:
    method = getattr(model, "predict" if regressor else "predict_proba", None)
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


def _is_multi_output(model: Any) -> bool:
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) and any(isinstance(each, np.ndarray) for each in classes):
        return True
    return str(getattr(internals.label_binarizer(model), "y_type_", "")).startswith("multilabel")


def _no_model(thing: Any) -> InputError:
    if is_table(thing) or isinstance(thing, np.ndarray):
        remedy = "Pass the model first, then the data."
    elif isinstance(thing, (str, bytes)) or hasattr(thing, "__fspath__"):
        remedy = "If it names a file, pass suffice.load_model(path)."
    else:
        remedy = "Pass a fitted classifier, or a function from rows to labels."
    return InputError(f"A {type(thing).__name__} is not a model: it has no predict. {remedy}")
