"""What rules hold. Their wording and saved form are made from this, and `Rule` offers them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.question import Question, Setting


@dataclass(frozen=True)
class Header:
    """The names by which a `Schema` finds the model's columns in a table."""

    names: tuple[str, ...]
    data_names: tuple[str, ...]
    aliases: tuple[str, ...] | None


class Tally(NamedTuple):
    """Of the `rows` that meet a rule, `right` get its prediction."""

    right: int
    rows: int


@dataclass(frozen=True)
class Trials:
    """How a rule did on each kind of row. Its precision is that of the worst."""

    held_out: Tally
    made_up: Tally | None = None
    """None if the model refused such rows."""
    with_copies: Tally | None = None
    """The held-out rows and all the copies that were set aside, if there are any."""


@dataclass(frozen=True, kw_only=True, repr=False)
class RuleFields:
    """`Rule` documents these."""

    kind: ClassVar[Literal["rule"]] = "rule"
    features: tuple[str, ...]
    prediction: Any
    conditions: tuple[Condition, ...]
    precision: Estimate
    coverage: Estimate
    reached: bool
    held_out: int
    support: int
    tried: int
    trials: Trials | None = None
    score: float | None = None
    notes: tuple[str, ...] = ()
    question: Question
    setting: Setting
    header: Header


@dataclass(frozen=True, kw_only=True, repr=False)
class RuleSetFields:
    """`RuleSet` documents these."""

    kind: ClassVar[Literal["rules"]] = "rules"
    rules: tuple[RuleFields, ...]
    coverage: Estimate
    added: tuple[float, ...]
    agreement: float
    wanted: float

    @property
    def reached(self) -> bool:
        """Whether the precision of every rule was confirmed."""
        return all(rule.reached for rule in self.rules)

    @property
    def question(self) -> Question:
        return self.rules[0].question

    @property
    def setting(self) -> Setting:
        return self.rules[0].setting

    @property
    def notes(self) -> tuple[str, ...]:
        return self.rules[0].notes
