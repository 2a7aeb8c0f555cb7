"""A reason: the features that answer a question, and the evidence for them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, cast

from suffice._moved import pickled_by_name
from suffice.questions.reasons.notice_wording import notice, notice_terms
from suffice.questions.reasons.wording import claim, details, guarantee, picture
from suffice.results.answer import Answer, Table, field_keys, field_loader
from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.formats.codec import Keys, malformed
from suffice.results.formats.parts import Added
from suffice.results.formats.values import require_number
from suffice.results.question import REASONS, Kind, Question, Setting
from suffice.results.wording.statement import Wording

Minimality: TypeAlias = Literal["minimum", "subset", "single", "unproven"]


@pickled_by_name
@dataclass(frozen=True)
class Step:
    """One move of a search, and the value of the set after it (None for an exact question)."""

    action: Literal["add", "remove"]
    feature: str
    value: float | None = None


@pickled_by_name
@dataclass(frozen=True)
class Reference:
    """What contributions are measured from. Those of all features add up to `own - mean`.

    Under `Empirical`, they add up to the mean score of the row's own bins, less `mean`.

    Attributes
    ----------
    scale
        What they are parts of: the "log-odds", their mean against each of several other classes
        ("pairwise log-odds"), the "probability", the model's own "score", the "log score", its
        "raw score" before a link that has no name, or the "decision" as 1 or 0.
    of
        The class whose score that is, if it is one's.
    own, mean
        The row's score on that scale, and the mean score under the distribution.
    error, mean_error
        If sampled, how far a contribution can be from the truth, and how far `mean` can.
    """

    scale: Literal[
        "log-odds",
        "pairwise log-odds",
        "probability",
        "score",
        "log score",
        "raw score",
        "decision",
    ]
    of: Any
    own: float
    mean: float
    error: float
    mean_error: float


class Evidence(Protocol):
    """Provides the costly fields of a reason; an engine's provider works them out on first use."""

    @property
    def conditions(self) -> tuple[Condition, ...] | None: ...
    @property
    def may_widen(self) -> bool: ...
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


@pickled_by_name
@dataclass(frozen=True, eq=False)
class KnownEvidence:
    """Evidence that is already worked out."""

    conditions: tuple[Condition, ...] | None = None
    witnesses: Table = None
    counterfactual: Table = None
    counterfactual_prediction: Any = None
    domain: tuple[Condition, ...] | None = None
    score: Added[float | None] = None
    counterfactual_score: Added[float | None] = None
    ranked: Added[tuple[str, ...] | None] = None
    may_widen: Added[bool] = False


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False)
class Reason(Answer):
    """A set of features that answers a question, with what was established about it.

    Attributes
    ----------
    features
        Names, in column order.
    ranked
        The same, strongest first.
    contributions, reference
        For `sufficient(row, size=)`: the Shapley value of each, and what it is measured from.
    prediction
        The class of the explained row, or a regressor's number; None when the question is global.
    minimality
        "minimum" (no reason is smaller, or cheaper), "subset" (no part of it is a reason),
        "single" (no one feature can go, but a smaller part might do) or "unproven".
    lower_bound
        No reason has fewer features or, with `cost`, costs less.
    estimate, threshold
        The value of the features and the value they had to reach; None for exact questions.
        With `size` there is no threshold, and a reason is any set whose value is as great.
    optimal, upper_bound
        With `size`: whether it is proved the best of that size, and a value that none exceeds.
    slack
        If sampled: without any one feature, the value is at most `threshold` plus this.
    baseline, ceiling
        The values of no feature and of all features.
    marginal
        For a global probabilistic reason, its value under the marginal distribution.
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
    estimate: Estimate | None = None
    threshold: float | None = None
    baseline: Estimate | None = None
    ceiling: Estimate | None = None
    marginal: Estimate | None = None
    steps: tuple[Step, ...] = ()
    ratio_bound: float | None = None
    undecided: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    slack: Added[float | None] = None
    optimal: Added[bool] = False
    upper_bound: Added[float | None] = None
    contributions: Added[Mapping[str, float] | None] = None
    reference: Added[Reference | None] = None
    question: Question
    setting: Setting
    _evidence: Evidence = field(default=KnownEvidence(), compare=False)
    _kinds: ClassVar[tuple[str, ...]] = REASONS

    @property
    def kind(self) -> Kind:
        return cast(Kind, self.question.kind)

    @property
    def ranked(self) -> tuple[str, ...]:
        """The features, strongest first; in column order if it was saved without their ranks."""
        added = [step.feature for step in self.steps] if self.question.size else []
        order = self._evidence.ranked or self.contributions or added
        place = {name: at for at, name in enumerate(order)}
        return tuple(sorted(self.features, key=lambda name: place.get(name, math.inf)))

    @property
    def conditions(self) -> tuple[Condition, ...] | None:
        """Local exact sufficient: each feature's values, widened as far as they hold together."""
        return self._evidence.conditions

    @property
    def may_widen(self) -> bool:
        """Whether the widening of `conditions` stopped short. A higher `time_limit` goes on."""
        return self._evidence.may_widen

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

    def wording(self) -> Wording:
        title = f"{'Global' if self.question.row is None else 'Local'} {self.kind} reason"
        if self.contributions is not None:
            return Wording(title, [notice(self)], notice_terms(self), picture(self))
        return Wording(title, [claim(self)], [*details(self), guarantee(self)], picture(self))

    @classmethod
    def _keys(cls) -> Keys:
        """Saving a reason works out its evidence."""
        return super()._keys() | field_keys(KnownEvidence)

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        reason = replace(super()._load(saved), _evidence=field_loader(KnownEvidence)(saved, ""))
        if saved["kind"] != reason.kind:
            raise malformed("kind", "differs from question.kind")
        if reason.setting.images and (reason.conditions or reason.domain):
            raise malformed("conditions", "or domain is given for an image, which has neither")
        if reason.question.within is not None:  # Its wording computes with them.
            if not math.isfinite(require_number(reason.prediction, "prediction")):
                raise malformed("prediction", "is not finite")
            if reason.counterfactual_prediction is not None:
                require_number(reason.counterfactual_prediction, "counterfactual_prediction")
        return reason

    def __repr__(self) -> str:
        return f"<Reason: {self.kind} {self.features!r}, {self.minimality}>"

    def __hash__(self) -> int:
        return hash((self.features, self.kind))

    def __getstate__(self) -> dict[str, Any]:
        return vars(evaluated(self))


def evaluated(reason: Reason, **evidence: Any) -> Reason:
    """The reason with its costly fields worked out, or as `evidence` gives them."""
    missing = (part.name for part in fields(KnownEvidence) if part.name not in evidence)
    known = {name: getattr(reason, name) for name in missing}
    return with_evidence(reason, KnownEvidence(**known, **evidence))


def with_evidence(reason: Reason, evidence: Evidence) -> Reason:
    return replace(reason, _evidence=evidence)


def evidence_of(reason: Reason) -> Evidence:
    """What provides the costly fields. Nothing is worked out."""
    return reason._evidence
