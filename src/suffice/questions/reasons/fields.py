"""What a reason holds. Its wording and saved form are made from this, and `Reason` offers them."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, cast

from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.question import Kind, Question, Setting

Minimality: TypeAlias = Literal["minimum", "subset", "single", "unproven"]


@dataclass(frozen=True)
class Step:
    """One move of a search, and the value of the set after it (None for an exact question)."""

    action: Literal["add", "remove"]
    feature: str
    value: float | None = None


class Evidence(Protocol):
    """Provides the costly fields of a reason; an engine's provider works them out on first use."""

    @property
    def conditions(self) -> tuple[Condition, ...] | None: ...
    @property
    def witnesses(self) -> Any: ...
    @property
    def counterfactual(self) -> Any: ...
    @property
    def counterfactual_prediction(self) -> Any: ...
    @property
    def domain(self) -> tuple[Condition, ...] | None: ...
    @property
    def score(self) -> float | None: ...
    @property
    def counterfactual_score(self) -> float | None: ...
    @property
    def ranked(self) -> tuple[str, ...] | None: ...


@dataclass(frozen=True, eq=False)
class KnownEvidence:
    """Evidence that is already worked out."""

    conditions: tuple[Condition, ...] | None = None
    witnesses: Any = None
    counterfactual: Any = None
    counterfactual_prediction: Any = None
    domain: tuple[Condition, ...] | None = None
    score: float | None = None
    counterfactual_score: float | None = None
    ranked: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class ReasonFields:
    """`Reason` documents these."""

    features: tuple[str, ...]
    prediction: Any
    minimality: Minimality
    lower_bound: float
    question: Question
    setting: Setting
    estimate: Estimate | None = None
    threshold: float | None = None
    baseline: Estimate | None = None
    ceiling: Estimate | None = None
    marginal: Estimate | None = None
    steps: tuple[Step, ...] = ()
    ratio_bound: float | None = None
    undecided: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    slack: float | None = None
    optimal: bool = False
    upper_bound: float | None = None
    _evidence: Evidence = field(default=KnownEvidence(), compare=False)

    @property
    def kind(self) -> Kind:
        return cast(Kind, self.question.kind)

    @property
    def ranked(self) -> tuple[str, ...]:
        """The features, strongest first; in column order if it was saved without their ranks."""
        added = [step.feature for step in self.steps] if self.question.size else []
        place = {name: at for at, name in enumerate(self._evidence.ranked or added)}
        return tuple(sorted(self.features, key=lambda name: place.get(name, math.inf)))

    @property
    def conditions(self) -> tuple[Condition, ...] | None:
        """Local exact sufficient: each feature's values, widened as far as they hold together."""
        return self._evidence.conditions

    @property
    def witnesses(self) -> Any:
        """Local exact sufficient: a table with a row for each feature that is not `undecided`.

        The row agrees with the rest of the reason and is classified otherwise.
        """
        return self._evidence.witnesses

    @property
    def counterfactual(self) -> Any:
        """Local contrastive: a table of one row, changed only inside `features`."""
        return self._evidence.counterfactual

    @property
    def counterfactual_prediction(self) -> Any:
        """The class of the counterfactual, or the number that a regressor predicts for it."""
        return self._evidence.counterfactual_prediction

    @property
    def domain(self) -> tuple[Condition, ...] | None:
        """Exact questions: the values of each feature over which the answer holds."""
        return self._evidence.domain

    @property
    def score(self) -> float | None:
        """Local questions on `Bands`: the row's score."""
        return self._evidence.score

    @property
    def counterfactual_score(self) -> float | None:
        """On `Bands`: the score of the counterfactual."""
        return self._evidence.counterfactual_score
