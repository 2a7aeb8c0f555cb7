"""Models that hold one other model: how to reach it, and what each does to its score.

Pipelines, searches and scorecards leave the score alone. A threshold classifier moves its cut-off.
Calibration and target scaling put a monotone function after it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.errors import InputError
from suffice.models.network import Network
from suffice.readers.cutoffs import Cutoffs, cut_where, no_single_score, one_score
from suffice.readers.ensemble import Ensemble, with_complement
from suffice.readers.functions import is_monotone
from suffice.readers.interface import UnreadableError, is_a, package_of, unfitted
from suffice.readers.known import require_known, require_known_parameters
from suffice.runtime import internals
from suffice.runtime.arrays import Ints

_MONOTONE = (
    "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler PowerTransformer QuantileTransformer"
)


@dataclass(frozen=True)
class Threshold:
    """The class numbered `positive` wins where `method` gives it at least `level`."""

    method: str
    level: Any
    positive: int

    @classmethod
    def of(cls, wrapper: Any, inner: Any) -> Threshold:
        require_known_parameters(wrapper)
        method = wrapper.response_method
        if method == "auto":
            method = "predict_proba" if hasattr(inner, "predict_proba") else "decision_function"
        if is_a(wrapper, "TunedThresholdClassifierCV"):
            level, label = wrapper.best_threshold_, internals.tuned_positive_label(wrapper)
        else:
            level, label = wrapper.threshold, wrapper.pos_label
        if isinstance(level, str):
            level = 0.5 if method == "predict_proba" else 0.0
        return cls(method, level, int(label is None or label != inner.classes_[0]))

    @property
    def cutoffs(self) -> Cutoffs:
        def classify(response: NDArray[Any]) -> Ints:
            flipped = self.method == "decision_function" and not self.positive
            reached = (-response if flipped else response) >= self.level
            return np.asarray(reached == bool(self.positive), dtype=np.int64)

        return Cutoffs(self.method, self.positive, classify)

    @property
    def level_of_second(self) -> float:
        """The same threshold, on what `method` gives the second class."""
        level = float(self.level)
        return level if self.positive else (self.method != "decision_function") - level

    def on_trees(self, ensemble: Ensemble) -> Ensemble:
        if ensemble.averages and len(ensemble.vote.base) != 2:
            raise no_single_score(self.method)
        vote, link = one_score(ensemble, self.method, self.positive)
        vote = cut_where(vote, lambda scores: self.cutoffs.classify_response(link(scores)) > 0)
        return replace(ensemble, vote=vote, links={}, averages=False)

    def on_network(self, network: Network) -> Network:
        if self.method == "decision_function":
            return network.cut_at_margin(self.level_of_second)
        moved = network.cut_at_probability(self.level_of_second)
        if moved is None:
            raise no_single_score(self.method)
        return moved


def last_step(pipeline: Any) -> Any:
    return pipeline.steps[-1][1] if pipeline.steps else None


def first_steps(pipeline: Any) -> list[tuple[str, Any]]:
    return [step for step in pipeline.steps[:-1] if not is_idle(step[1])]


def is_idle(step: Any) -> bool:
    """Whether a pipeline skips it when it predicts. A resampler acts in training only."""
    return step is None or isinstance(step, str) or hasattr(step, "fit_resample")


def best_estimator(search: Any) -> Any:
    if not search.refit:
        raise InputError(
            f"The {type(search).__name__} has refit=False, so it holds no fitted model. "
            "Fit one with its best_params_ and pass that."
        )
    if not hasattr(search, "best_estimator_"):
        raise unfitted(search)
    return search.best_estimator_


def thresholded(wrapper: Any) -> Any:
    """A fixed threshold needs no fitting, if the model that it was given is fitted."""
    if not hasattr(wrapper, "estimator_") and not is_a(wrapper, "FixedThresholdClassifier"):
        raise unfitted(wrapper)
    return getattr(wrapper, "estimator_", wrapper.estimator)


def calibrated_model(wrapper: Any) -> Any:
    """The one model of two classes that it calibrates, if that is what it does."""
    if not hasattr(wrapper, "calibrated_classifiers_"):
        raise unfitted(wrapper)
    first, *others = wrapper.calibrated_classifiers_
    is_one = not others and len(wrapper.classes_) == 2 and first.method != "temperature"
    return first.estimator if is_one else None


def before_calibration(wrapper: Any, outer: Cutoffs | None) -> Cutoffs:
    (member,) = wrapper.calibrated_classifiers_
    require_known("calibration method", [member.method], "sigmoid isotonic")
    (calibrator,) = member.calibrators
    method, prepared = internals.calibrator_input(member)

    def probabilities(scores: NDArray[Any]) -> NDArray[Any]:
        both = with_complement(np.asarray(calibrator.predict(prepared(scores)), dtype=np.float64))
        return np.asarray(np.minimum(both, 1.0))

    if outer is None:
        inner = Cutoffs(method, 1, lambda scores: probabilities(scores).argmax(axis=1))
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


def before_inverse(wrapper: Any, outer: Cutoffs | None) -> Cutoffs:
    if outer is None:
        raise UnreadableError("it averages a member whose target is transformed")

    def inverse(scores: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(wrapper.transformer_.inverse_transform(scores[:, None])).ravel()

    probed = outer.probed or not has_known_inverse(wrapper.transformer_)
    return replace(outer.after(inverse, "predict"), probed=probed)


def has_known_inverse(transformer: Any, alone: bool = True) -> bool:
    """Whether its class tells that the inverse is monotone wherever it is defined."""
    kind = type(transformer)
    if package_of(kind) != "sklearn":
        return False
    if kind.__name__ == "Pipeline":
        steps = [step for _, step in transformer.steps if not is_idle(step)]
        return all(has_known_inverse(step, alone=len(steps) == 1) for step in steps)
    if kind.__name__ == "FunctionTransformer":
        function = transformer.inverse_func
        # One that turns at zero is tried there, unless another step moves that point.
        turns = function is np.square or function is np.abs
        return is_monotone(function) and (alone or not turns) and not transformer.inv_kw_args
    return kind.__name__ in _MONOTONE.split()


@dataclass(frozen=True)
class ScorecardBinning:
    """The first step of optbinning's `Scorecard`, and its codes for missing and special values."""

    scorecard: Any

    @property
    def process(self) -> Any:
        return self.scorecard.binning_process_

    @property
    def feature_names_in_(self) -> list[str]:
        return list(self.process.variable_names)

    def transform(self, table: Any) -> Any:
        return internals.scorecard_inputs(self.scorecard, table)


def scorecard_estimator(scorecard: Any) -> Any:
    if scorecard.estimator_ is None:
        raise unfitted(scorecard)
    return scorecard.estimator_


def scorecard_steps(scorecard: Any) -> list[tuple[str, Any]]:
    return [("binning", ScorecardBinning(scorecard))]
