"""The wrappers that put a monotone function after a model's score: calibration, target scaling."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.readers.ensemble import Ensemble, Inputs, with_complement
from suffice.readers.functions import is_monotone
from suffice.readers.grading import Grading
from suffice.readers.interface import UnreadableError, package_of, unfitted
from suffice.readers.known import require_known
from suffice.readers.scikit.wrappers import is_idle
from suffice.runtime import internals

_MONOTONE = (
    "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler PowerTransformer QuantileTransformer"
)


def calibrated_model(wrapper: Any) -> Any:
    """The one model of two classes that it calibrates, if that is what it does."""
    if not hasattr(wrapper, "calibrated_classifiers_"):
        raise unfitted(wrapper)
    first, *others = wrapper.calibrated_classifiers_
    return None if others or len(wrapper.classes_) != 2 else first.estimator


def refuse_calibration(wrapper: Any, inputs: Inputs) -> Ensemble:
    if len(wrapper.classes_) != 2:
        raise UnreadableError("it calibrates more than two classes, each against the others")
    raise UnreadableError(
        f"it averages {len(wrapper.calibrated_classifiers_)} calibrated models (fit it with "
        "ensemble=False, or on a FrozenEstimator)"
    )


def before_calibration(wrapper: Any, outer: Grading | None) -> Grading:
    (member,) = wrapper.calibrated_classifiers_
    require_known("calibration method", [member.method], "sigmoid isotonic")
    (calibrator,) = member.calibrators
    method, prepared = internals.calibrator_input(member)

    def probabilities(scores: NDArray[Any]) -> NDArray[Any]:
        both = with_complement(np.asarray(calibrator.predict(prepared(scores)), dtype=np.float64))
        return np.asarray(np.minimum(both, 1.0))

    if outer is None:
        inner = Grading(method, 1, lambda scores: probabilities(scores).argmax(axis=1))
    else:
        inner = outer.after(probabilities, method, 1)
    if (knots := getattr(calibrator, "X_thresholds_", None)) is None:
        return inner
    beside = [np.nextafter(knots, knots.dtype.type(far)) for far in (-np.inf, np.inf)]
    return replace(inner, knots=np.unique([knots, *beside]).astype(np.float64))


def transformed_regressor(wrapper: Any) -> Any:
    if not hasattr(wrapper, "regressor_"):
        raise unfitted(wrapper)
    return wrapper.regressor_


def before_inverse(wrapper: Any, outer: Grading | None) -> Grading:
    if outer is None:
        raise UnreadableError("it averages a member whose target is transformed")

    def inverse(scores: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(wrapper.transformer_.inverse_transform(scores[:, None])).ravel()

    probed = outer.probed or not _has_known_inverse(wrapper.transformer_)
    return replace(outer.after(inverse, "predict"), probed=probed)


def _has_known_inverse(transformer: Any, alone: bool = True) -> bool:
    """Whether its class tells that the inverse is monotone wherever it is defined."""
    kind = type(transformer)
    if package_of(kind) != "sklearn":
        return False
    if kind.__name__ == "Pipeline":
        steps = [step for _, step in transformer.steps if not is_idle(step)]
        return all(_has_known_inverse(step, alone=len(steps) == 1) for step in steps)
    if kind.__name__ == "FunctionTransformer":
        function = transformer.inverse_func
        # One that turns at zero is tried there, unless another step moves that point.
        turns = function is np.square or function is np.abs
        return is_monotone(function) and (alone or not turns) and not transformer.inv_kw_args
    return kind.__name__ in _MONOTONE.split()
