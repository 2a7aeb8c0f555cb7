"""Pipelines, searches, frozen estimators and moved thresholds, around and inside one another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suffice.errors import InputError
from suffice.models.network import Network
from suffice.models.vote import CUT, Vote
from suffice.readers.ensemble import Ensemble, Link, cut_where
from suffice.readers.interface import UnreadableError, is_a, unfitted
from suffice.readers.known import require_known_parameters
from suffice.runtime import internals
from suffice.runtime.arrays import Bools, Floats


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

    def on_trees(self, ensemble: Ensemble) -> Ensemble:
        vote, link = self._one_score(ensemble)

        def second_class(scores: Floats) -> Bools:
            response = link(scores)
            if response.ndim == 2:
                response = response[:, self.positive]
            elif not self.positive:
                response = -response
            return np.asarray((response >= self.level) == bool(self.positive))

        return replace(ensemble, vote=cut_where(vote, second_class), links={}, averages=False)

    def on_network(self, network: Network) -> Network:
        level = float(self.level)
        if self.method == "decision_function":
            return network.cut_at_margin(level if self.positive else -level)
        moved = network.cut_at_probability(level if self.positive else 1 - level)
        if moved is None:
            raise self._unreadable()
        return moved

    def _one_score(self, ensemble: Ensemble) -> tuple[Vote, Link]:
        vote = ensemble.vote
        if self.method in ensemble.links:
            return vote, ensemble.links[self.method]
        if not ensemble.averages or len(vote.base) != 2:
            raise self._unreadable()
        own = slice(self.positive, self.positive + 1)
        single = vote._replace(
            values=vote.values[:, own].copy(),
            base=vote.base[own].copy(),
            rule=CUT,
            divisor=1.0,
            stages=vote.stages._replace(values=vote.stages.values[:, own].copy()),
        )
        return single, lambda sums: np.column_stack([sums / vote.divisor] * 2)

    def _unreadable(self) -> UnreadableError:
        return UnreadableError(f"the threshold on its {self.method} is no cut in a single score")


def last_step(pipeline: Any) -> Any:
    return pipeline.steps[-1][1] if pipeline.steps else None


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
