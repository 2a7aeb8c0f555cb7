"""The wrappers in which people deploy a model: MLflow's pyfunc and FLAML's AutoML."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from suffice.readers.interface import Interface, Predict, is_a, unfitted
from suffice.readers.transforms import levels_in
from suffice.runtime import internals

_PLAIN_FLAVOURS = ("sklearn", "xgboost", "lightgbm", "catboost", "statsmodels")
_FLAML_BLANK = "__NAN__"


def is_plain(flavour: Mapping[str, Any]) -> bool:
    """Whether a pyfunc, so described, only hands the table on to its model's own `predict`."""
    is_known = flavour["loader_module"].removeprefix("mlflow.") in _PLAIN_FLAVOURS
    return is_known and flavour.get("predict_fn", "predict") == "predict"


def pyfunc_model(pyfunc: Any) -> Any:
    return pyfunc.get_raw_model() if is_plain(pyfunc.metadata.flavors["python_function"]) else None


def pyfunc_interface(pyfunc: Any, inner: Interface) -> Interface:
    """A pyfunc puts a table's columns in the order of its signature, if that names them."""
    signature = pyfunc.metadata.get_input_schema()
    if inner.names is None and signature is not None and signature.has_input_names():
        inner = replace(inner, names=tuple(map(str, signature.input_names())))
    # The labels of a bare booster or a GLM are ours: its `predict` gives probabilities.
    is_estimator = is_a(pyfunc.get_raw_model(), "BaseEstimator")
    return replace(inner, call=Predict(pyfunc.predict, True)) if is_estimator else inner


@dataclass(frozen=True)
class FlamlInputs:
    """What `AutoML` does to a table before its model: it orders columns, and fills gaps."""

    transformer: Any
    preprocess: Callable[[Any], Any]

    def transform(self, table: Any) -> Any:
        return self.preprocess(self.transformer.transform(table) if self.transformer else table)


def flaml_model(automl: Any) -> Any:
    """None for an ensemble, whose members are wrapped one by one."""
    if automl.model is None:
        raise unfitted(automl)
    return getattr(automl.model, "estimator", None)


def flaml_steps(automl: Any) -> list[tuple[str, Any]]:
    step = FlamlInputs(automl.feature_transformer, internals.flaml_preprocessor(automl.model))
    return [("preprocessing", step)]


def flaml_interface(automl: Any, inner: Interface) -> Interface:
    names, levels = None, {}
    if hasattr(automl.feature_transformer, "transformer"):  # It was fitted on a table.
        columns, categories = internals.flaml_columns(automl.feature_transformer)
        names = tuple(map(str, columns))
        for name, known in categories.items():
            levels[str(name)] = tuple(x for x in levels_in(known) if x != _FLAML_BLANK)
    named = names is not None
    return Interface(
        call=Predict(automl.predict, named),
        score=Predict(automl.predict if inner.regressor else automl.predict_proba, named),
        names=names,
        width=None if named else inner.width,
        classes=() if inner.regressor else tuple(automl.classes_),
        levels=dict(levels.items()),
        one_output=inner.regressor,
        regressor=inner.regressor,
    )
