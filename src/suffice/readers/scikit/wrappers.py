"""Pipelines, searches, frozen estimators and moved thresholds, around and inside one another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from suffice.errors import InputError
from suffice.models.network import Network
from suffice.models.vote import CUT, Vote
from suffice.readers.ensemble import Ensemble, Link, cut_where
from suffice.readers.interface import UnreadableError, is_a, unfitted
from suffice.readers.known import require_known_parameters
from suffice.runtime.arrays import Bools, Floats

MAX_NESTING = 32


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
            level, label = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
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


class Unwrapped(NamedTuple):
    wrappers: list[Any]
    """From the outside in."""
    steps: list[tuple[str, Any]]
    """The transformers that run before `core`."""
    core: Any

    def threshold(self) -> Threshold | None:
        """The outermost one decides, since it asks those within for scores, not labels."""
        for wrapper, inner in zip(self.wrappers, [*self.wrappers, self.core][1:], strict=True):
            if is_a(wrapper, "BaseThresholdClassifier"):
                return Threshold.of(wrapper, inner)
        return None


def unwrap(model: Any) -> Unwrapped:
    wrappers: list[Any] = []
    steps: list[tuple[str, Any]] = []
    while (inner := _inside(model)) is not None:
        if len(wrappers) == MAX_NESTING:
            raise too_deep()
        wrappers.append(model)
        if is_a(model, "Pipeline"):
            steps += [step for step in model.steps[:-1] if step[1] not in (None, "passthrough")]
        model = inner
    return Unwrapped(wrappers, steps, model)


def too_deep() -> InputError:
    return InputError(
        f"The model is nested more than {MAX_NESTING} deep. Flatten it, or pass its predict "
        "method to treat it as a black box."
    )


def _inside(model: Any) -> Any:
    if is_a(model, "Pipeline"):
        return model.steps[-1][1] if model.steps else None
    if is_a(model, "FrozenEstimator"):
        return model.estimator
    if is_a(model, "FixedThresholdClassifier"):
        return getattr(model, "estimator_", model.estimator)
    if is_a(model, "BaseSearchCV") and not model.refit:
        raise InputError(
            f"The {type(model).__name__} has refit=False, so it holds no fitted model. "
            "Fit one with its best_params_ and pass that."
        )
    for kind, name in (
        ("BaseSearchCV", "best_estimator_"),
        ("BaseThresholdClassifier", "estimator_"),
    ):
        if is_a(model, kind):
            if not hasattr(model, name):
                raise unfitted(model)
            return getattr(model, name)
    return None
