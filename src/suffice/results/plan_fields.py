"""What answers about recourse hold. Their wording is made from this, and `Plan` offers it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from suffice.results.condition import Condition
from suffice.results.question import Question, Setting


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AboutRow:
    """The terms of the search. `Plan` documents them."""

    prediction: Any
    question: Question
    setting: Setting
    score: float | None = None
    notes: tuple[str, ...] = ()
    domain: tuple[Condition, ...] | None = None
    efforts: Mapping[str, float] | None = None
    steps: Mapping[str, float] | None = None
    outside: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PlanFields(AboutRow):
    """`Plan` documents these."""

    features: tuple[str, ...]
    counterfactual: Any = None
    counterfactual_prediction: Any
    conditions: tuple[Condition, ...]
    distance: float
    lower_bound: float
    optimal: bool
    counterfactual_score: float | None = None
