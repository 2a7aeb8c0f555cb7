"""The answer to one question."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Protocol, TypeAlias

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


@dataclass(frozen=True, eq=False)
class KnownEvidence:
    """Evidence that is already worked out."""

    conditions: tuple[Condition, ...] | None = None
    witnesses: Any = None
    counterfactual: Any = None
    counterfactual_prediction: Any = None
    domain: tuple[Condition, ...] | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Reason:
    """A set of features that answers a question, with what was established about it.

    Attributes
    ----------
    features
        Names, in column order.
    prediction
        The class of the explained row; None when the question is global.
    minimality
        "minimum" (no reason is smaller, or cheaper), "subset" (no part of it is a reason),
        "single" (no one feature can go, but a smaller part might do) or "unproven".
    lower_bound
        No reason has fewer features or, with `cost`, costs less.
    estimate, threshold
        The value of the features and the value they had to reach; None for exact questions.
    baseline, ceiling
        The values of no feature and of all features.
    marginal
        For a global probabilistic reason, its value on real rows spliced together.
    steps
        What the search added or removed.
    ratio_bound
        Wolsey's guarantee for a grown global contrastive reason under independence.
    undecided
        The features that were neither dropped nor proved needed.
    notes
        What else a reader should know before relying on the answer.
    """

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
    _evidence: Evidence = field(default=KnownEvidence(), compare=False)

    @property
    def kind(self) -> Kind:
        return self.question.kind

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
        """Local exact contrastive: a table of one row, changed only inside `features`."""
        return self._evidence.counterfactual

    @property
    def counterfactual_prediction(self) -> Any:
        """The class of the counterfactual."""
        return self._evidence.counterfactual_prediction

    @property
    def domain(self) -> tuple[Condition, ...] | None:
        """Exact questions: the values of each feature over which the answer holds."""
        return self._evidence.domain

    def to_dict(self) -> dict[str, Any]:
        """The reason as strict JSON."""
        from suffice.results.formats.reason import reason_to_dict

        return reason_to_dict(self)

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Reason:
        """The reason that `to_dict` saved. Its tables come back as pandas frames or arrays."""
        from suffice.results.formats.reason import reason_from_dict

        return reason_from_dict(saved)

    def __str__(self) -> str:
        from suffice.results.wording import describe

        return describe(self)

    def __repr__(self) -> str:
        return f"<Reason: {self.kind} {self.features!r}, {self.minimality}>"

    def _repr_html_(self) -> str:
        from suffice.results.markup import reason_html

        return reason_html(self)

    def __hash__(self) -> int:
        return hash((self.features, self.kind))

    def __getstate__(self) -> dict[str, Any]:
        known = {part.name: getattr(self._evidence, part.name) for part in fields(KnownEvidence)}
        return {**self.__dict__, "_evidence": KnownEvidence(**known)}
