"""Pipelines, searches, frozen estimators and moved thresholds, around and inside one another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.errors import InputError
from suffice.models.network import Network
from suffice.readers.cuts import cut_where
from suffice.readers.ensemble import Ensemble
from suffice.readers.grading import Grading, no_single_score, one_score
from suffice.readers.interface import is_a, unfitted
from suffice.readers.known import require_known_parameters
from suffice.runtime import internals
from suffice.runtime.arrays import Ints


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
    def grading(self) -> Grading:
        def grade(response: NDArray[Any]) -> Ints:
            flipped = self.method == "decision_function" and not self.positive
            reached = (-response if flipped else response) >= self.level
            return np.asarray(reached == bool(self.positive), dtype=np.int64)

        return Grading(self.method, self.positive, grade)

    def on_trees(self, ensemble: Ensemble) -> Ensemble:
        if ensemble.averages and len(ensemble.vote.base) != 2:
            raise no_single_score(self.method)
        vote, link = one_score(ensemble, self.method, self.positive)
        vote = cut_where(vote, lambda scores: self.grading.graded(link(scores)) > 0)
        return replace(ensemble, vote=vote, links={}, averages=False)

    def on_network(self, network: Network) -> Network:
        level = float(self.level)
        if self.method == "decision_function":
            return network.cut_at_margin(level if self.positive else -level)
        moved = network.cut_at_probability(level if self.positive else 1 - level)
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
