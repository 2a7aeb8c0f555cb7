"""The answer to one question."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from suffice.questions.reasons.fields import Evidence, KnownEvidence, Minimality, ReasonFields, Step
from suffice.questions.reasons.saving import load_reason, save_reason
from suffice.questions.reasons.wording import claim, describe, details, guarantee
from suffice.results.formats.parts import read_saved
from suffice.results.formats.tagged import well_formed
from suffice.results.markup import statements_html

# Released pickles look for `KnownEvidence` and `Step` here.
__all__ = ["KnownEvidence", "Minimality", "Reason", "Step"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Reason(ReasonFields):
    """A set of features that answers a question, with what was established about it.

    Attributes
    ----------
    features
        Names, in column order.
    ranked
        The same, strongest first: each adds most to the probability that those before it give.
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

    def to_dict(self) -> dict[str, Any]:
        """The reason as strict JSON."""
        return save_reason(self)

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Reason:
        """The reason that `to_dict` saved. Its tables come back as pandas frames or arrays."""
        return well_formed(Reason(**vars(load_reason(saved))))

    def __str__(self) -> str:
        return describe(self)

    def __repr__(self) -> str:
        return f"<Reason: {self.kind} {self.features!r}, {self.minimality}>"

    def _repr_html_(self) -> str:
        title = f"{'Global' if self.question.row is None else 'Local'} {self.kind} reason"
        return statements_html(title, [claim(self)], [*details(self), guarantee(self)])

    def __hash__(self) -> int:
        return hash((self.features, self.kind))

    def __getstate__(self) -> dict[str, Any]:
        return vars(evaluated(self))


def read_reason(path: str | os.PathLike[str]) -> Reason:
    """The reason in a JSON file."""
    return Reason.from_dict(read_saved(path))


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
