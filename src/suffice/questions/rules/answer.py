"""Rules: boxes in which real rows nearly all get one prediction, and how they did in a test."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from suffice._moved import pickled_by_name
from suffice.questions.rules.spec import RuleQuestion
from suffice.results.answer import Answer, field_keys, field_loader
from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.formats.codec import (
    FLAG,
    WHOLE,
    Keys,
    computed,
    entry,
    expect,
    malformed,
    object_of,
    sequence,
)
from suffice.results.formats.parts import Added, codec_of
from suffice.results.formats.values import NUMBER, require_number
from suffice.results.question import Setting
from suffice.results.text import counted, joined, labelled, percent, printable, titled
from suffice.results.wording.predictions import cut_offs, prediction_of
from suffice.results.wording.scope import precision, provisos, restriction
from suffice.results.wording.statement import Statement, Wording, stated
from suffice.runtime.arrays import Bools
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer, PandasContainer
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

pickled_by_name(RuleQuestion)

_OBJECT = np.dtype(object)
_MOST = 2**53
_SHARED = ("notes", "question", "setting", "header")
"""A set saves these once for all its rules, and the codes of the notes with them."""


def _load_estimate(saved: Any, place: str) -> Any:
    estimate = codec_of(Estimate).load(saved, place)
    if not 0 <= estimate.low <= estimate.value <= estimate.high <= 1:
        raise malformed(place, "does not have 0 <= low <= value <= high <= 1")
    return estimate


def _load_tally(saved: Any, place: str) -> Tally:
    counts = sequence(WHOLE).load(saved, place)
    if len(counts) != 2 or not 0 <= counts[0] <= counts[1] < _MOST:
        raise malformed(place, "is not a count of right rows and a count of all")
    return Tally(*counts)


def _load_share(saved: Any, place: str) -> Any:
    if not 0 <= (share := NUMBER.load(saved, place)) <= 1:
        raise malformed(place, "is not between 0 and 1")
    return share


@pickled_by_name
@dataclass(frozen=True)
class Header:
    """The names by which a `Schema` finds the model's columns in a table."""

    names: tuple[str, ...]
    data_names: tuple[str, ...]
    aliases: tuple[str, ...] | None


@pickled_by_name
class Tally(NamedTuple):
    """Of the `rows` that meet a rule, `right` get its prediction."""

    right: int
    rows: int


_Share: TypeAlias = Annotated[float, replace(NUMBER, load=_load_share)]
_Estimate: TypeAlias = Annotated[Estimate, replace(codec_of(Estimate), load=_load_estimate)]
_Tally: TypeAlias = Annotated[Tally, replace(sequence(WHOLE), load=_load_tally)]


@pickled_by_name
@dataclass(frozen=True)
class Trials:
    """How a rule did on each kind of row. Its precision is that of the worst."""

    held_out: _Tally
    made_up: Added[_Tally | None] = None
    """None if the model refused such rows."""
    with_copies: Added[_Tally | None] = None
    """The held-out rows and all the copies that were set aside, if there are any."""


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False)
class Rule(Answer):
    """Conditions under which real rows nearly all get one prediction.

    Attributes
    ----------
    features
        Those that it tests, in column order.
    prediction
        A class, or a regressor's number for the explained row.
    conditions
        Strongest first, each with the `share` of the data that meets it.
    precision
        Of the rows that meet the conditions, the share that gets the prediction: the least of
        the `trials`, with an interval for new rows.
    coverage
        The share of real rows that meets the conditions.
    reached
        Whether `precision.low` is at least the precision that was asked for.
    held_out, support
        The search did not see `held_out` rows, and `support` of them meet the conditions.
    tried
        How many rules may have been tried on those rows. The intervals hold for all together.
    trials
        `(right, rows)` inside the rule: for the `held_out` rows, for `made_up` ones that the model
        cannot have seen, and `with_copies` counted. None in a rule that an earlier release saved.
    score
        On `Bands`: the row's score.
    notes
        What else a reader should know before relying on the answer.
    """

    kind: ClassVar[Literal["rule"]] = "rule"
    features: tuple[str, ...]
    prediction: Any
    conditions: tuple[Condition, ...]
    precision: _Estimate
    coverage: _Estimate
    reached: bool
    held_out: int
    support: int
    tried: int
    trials: Added[Trials | None] = None
    score: Added[float | None] = None
    notes: tuple[str, ...] = ()
    question: RuleQuestion
    setting: Setting
    header: Header

    def holds(self, rows: Any) -> Bools:
        """For each row of a table, whether it meets all the conditions."""
        header = self.header
        columns = tuple(Column(name, "category", _OBJECT) for name in header.names)
        container = ArrayContainer(_OBJECT) if self.setting.array else PandasContainer({})
        frame = Schema(columns, container, header.data_names, header.aliases).select(rows)
        inside = np.ones(len(frame), dtype=np.bool_)
        for condition in self.conditions:
            inside &= _meets(condition, frame)
        return inside

    def wording(self) -> Wording:
        return Wording("Rule", [_claim(self)], _details(self))

    def __repr__(self) -> str:
        return (
            f"<Rule: {self.features!r}, precision {percent(self.precision.value)}, "
            f"coverage {percent(self.coverage.value)}, {'' if self.reached else 'not '}reached>"
        )

    def __hash__(self) -> int:
        return hash((self.features, self.kind))

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        rule = super()._load(saved)
        _check_rule(rule, "")
        return rule


_OWN_KEYS = field_keys(Rule)
_SHARED_KEYS = {name: _OWN_KEYS.pop(name) for name in (*_SHARED, "note_codes")}
_RULE_OF_SET = replace(object_of("RuleOfSet", **_OWN_KEYS), load=field_loader(Rule))
"""`RuleSet._load` first gives each rule the shared keys back."""


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False)
class RuleSet(Answer):
    """One or more rules, of any class. Their intervals of precision hold all together.

    Attributes
    ----------
    rules
        Each adds the most to those before it. They may overlap, and each is true by itself.
    coverage
        The share of the data's rows that meets at least one, counted exactly.
    added
        For each rule, the share of the data's rows that meets it and no earlier one.
    agreement
        Of the held-out rows that meet a rule, the share that gets the class of the first they meet.
        It can be below each rule's precision, since they share rows that are easy to get right.
    wanted
        The coverage that was asked for.
    """

    kind: ClassVar[Literal["rules"]] = "rules"
    rules: tuple[Annotated[Rule, _RULE_OF_SET], ...]
    coverage: _Estimate
    added: tuple[_Share, ...]
    agreement: _Share
    wanted: _Share

    @property
    def reached(self) -> bool:
        """Whether the precision of every rule was confirmed."""
        return all(rule.reached for rule in self.rules)

    @property
    def question(self) -> RuleQuestion:
        return self.rules[0].question

    @property
    def setting(self) -> Setting:
        return self.rules[0].setting

    @property
    def notes(self) -> tuple[str, ...]:
        return self.rules[0].notes

    def holds(self, rows: Any) -> Bools:
        """For each row of a table, whether it meets at least one rule."""
        return np.asarray(np.any([rule.holds(rows) for rule in self], axis=0))

    def to_frame(self) -> pd.DataFrame:
        """A table with a line for each rule."""
        return pd.DataFrame(
            {
                "prediction": rule.prediction,
                "conditions": "; ".join(map(str, rule.conditions)),
                "precision": rule.precision.value,
                "precision_low": rule.precision.low,
                "coverage": rule.coverage.value,
                "added": added,
                "reached": rule.reached,
            }
            for rule, added in zip(self, self.added, strict=True)
        )

    def wording(self) -> Wording:
        return Wording(_headline(self), _numbered(self), _set_details(self))

    @classmethod
    def _keys(cls) -> Keys:
        header = computed(lambda found: found.rules[0].header, _SHARED_KEYS["header"])
        return super()._keys() | {"reached": FLAG} | _SHARED_KEYS | {"header": header}

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        shared = {key: entry(saved, "", key) for key in _SHARED}
        shared["note_codes"] = saved.get("note_codes", [])
        rules = [
            {**expect(rule, f"rules[{index}]", Mapping, "an object"), **shared}
            for index, rule in enumerate(expect(entry(saved, "", "rules"), "rules", list, "a list"))
        ]
        found = super()._load({**saved, "rules": rules})
        for index, rule in enumerate(found):
            _check_rule(rule, f"rules[{index}]")
        if not found.rules:
            raise malformed("rules", "is empty")
        if found.question.row is not None:
            raise malformed("question.row", "is not null, though a set of rules is about no row")
        if len(found.added) != len(found.rules):
            raise malformed("added", "does not have a share for each rule")
        if FLAG.load(entry(saved, "", "reached"), "reached") != found.reached:
            raise malformed("reached", "differs from what its rules say")
        return found

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __getitem__(self, position: int) -> Rule:
        return self.rules[position]

    def __str__(self) -> str:
        return f"{_headline(self)}\n{super().__str__()}"

    def __repr__(self) -> str:
        return f"<RuleSet: {counted(len(self), 'rule')}, coverage {percent(self.coverage.value)}>"


def _meets(condition: Condition, frame: pd.DataFrame) -> Bools:
    name, *others = condition.columns
    if others:
        cells = frame[list(condition.columns)].itertuples(index=False, name=None)
        return np.fromiter(map(condition.holds, cells), np.bool_, len(frame))
    if condition.ranges:
        dtype = np.dtype(np.float32 if condition.dtype == "float32" else np.float64)
        numbers = Column(name, "number", dtype).encode(frame[name])
        return ValueSet(condition.ranges, condition.missing).has_each(numbers)
    positions, distinct = pd.factorize(frame[name])
    return np.array([*map(condition.holds, distinct.tolist()), condition.missing])[positions]


def _check_rule(rule: Rule, place: str) -> None:
    if rule.question.kind != rule.kind:
        raise malformed("question.kind", "is not 'rule'")
    header, row = rule.header, rule.question.row
    if any(not c.columns or set(c.columns) - set(header.names) for c in rule.conditions):
        raise malformed(f"{place}.conditions", "names no column, or one that the header lacks")
    if len(header.aliases or header.names) != len(header.names):
        raise malformed("header.aliases", "does not have a name for each column")
    if row is not None and any(set(c.columns) - set(row) for c in rule.conditions):
        raise malformed("question.row", "lacks a column of the conditions")
    if not 0 <= rule.support <= rule.held_out < _MOST or not 0 < rule.tried < _MOST:
        raise malformed(place, "has an impossible count in support, held_out or tried")
    numeric = rule.question.within is not None  # Its wording computes with the prediction.
    if numeric and not math.isfinite(require_number(rule.prediction, "prediction")):
        raise malformed("prediction", "is not finite")


def _claim(rule: Rule) -> Statement:
    own, within, trials = prediction_of(rule), rule.question.within, rule.trials
    if not rule.support:
        return _stated(f"The model predicts {own}. No held-out row is among those where", rule)
    if rule.question.row is None:
        lead = f"The model predicts {own} for"
    elif within is None:
        lead = f"The model predicts {own}, as it does for"
    else:
        lead = f"{own.predicts} for"
    share = percent(rule.precision.value) if trials is None else _share(trials.held_out)
    rows = f"{'the' if rule.conditions else 'all'} {counted(rule.support, 'held-out row')}"
    if trials and trials.made_up and trials.made_up.rows:
        rows += f" and {_share(trials.made_up)} of {counted(trials.made_up.rows, 'made-up row')}"
    if not rule.conditions:
        return Statement(f"{lead} {share} of {rows}. The rule has no condition.")
    return _stated(f"{lead} {share} of {rows} where", rule)


def _details(rule: Rule) -> list[str]:
    asked, confidence = _in_full(rule.question.precision), _in_full(rule.question.confidence)
    among = (
        f"The rule covers {percent(rule.coverage.value)} of the {rule.held_out:,} rows that were "
        "held out from the search to test it."
    )
    bounds = (
        f"With {confidence} confidence, it is right for {_interval(rule)} of the rows it covers."
    )
    if rule.reached:
        verdict = f"So the precision asked for, {asked}, is confirmed."
    else:
        verdict = f"This is the best rule found. {_shortfall(rule)}"
    return [among, *_fairness([rule]), bounds, verdict, *_terms([rule])]


def _headline(found: RuleSet) -> str:
    count, share = len(found.rules), found.coverage.value
    short = f", short of the {_in_full(found.wanted)} asked for" if share < found.wanted else ""
    rules = counted(count, "rule" if found.reached else "unconfirmed rule")
    return f"{rules} cover{'s' * (count == 1)} {percent(share)} of the data{short}."


def _numbered(found: RuleSet) -> list[Statement]:
    statements = []
    for number, (rule, added) in enumerate(zip(found.rules, found.added, strict=True), 1):
        adds = f"{'adds' if number > 1 else 'covers'} {percent(added)}"
        title = f"Rule {number} ({adds}, precision {_interval(rule)})."
        statement = _claim(rule)
        statements.append(statement._replace(lead=f"{title} {statement.lead}"))
    return statements


def _set_details(found: RuleSet) -> list[str]:
    first, question = found.rules[0], found.question
    several = len(found.rules) > 1
    ranges = "all the ranges of precision hold" if several else "the range of precision holds"
    lines = [
        f"{first.held_out:,} rows were held out from the search to test the rules.",
        *_fairness(found.rules),
        f"With {_in_full(question.confidence)} confidence, {ranges}.",
    ]
    if missed := [rule for rule in found.rules if not rule.reached]:
        best = max(missed, key=lambda rule: rule.precision.low)
        lines.append(f"These are the best rules found. {_shortfall(best)}")
    else:
        lines.append(f"So the precision asked for, {_in_full(question.precision)}, is confirmed.")
    if several:
        lines.append(
            f"The first rule that applies is right for {percent(found.agreement)} of the held-out "
            "rows that are covered."
        )
    if found.coverage.value < 1 and all(r.prediction == first.prediction for r in found.rules):
        label = labelled(first.prediction, found.setting.titles)
        lines.append(f"No rule here says when the model predicts anything but {label}.")
    return [*lines, *_terms(found.rules)]


def _stated(lead: str, rule: Rule) -> Statement:
    titles, conditions = rule.setting.titles, list(rule.conditions)
    for at, condition in enumerate(conditions):
        if len(condition.columns) == 1 < len(rule.setting.groups.get(condition.feature, ())):
            names = (titled(x, "feature", titles) for x in (condition.feature, *condition.columns))
            name = "{} ({})".format(*names)
            conditions[at] = replace(condition, feature=name, columns=(name,))
    return stated(lead, conditions, titles)


def _fairness(rules: Sequence[Rule]) -> list[str]:
    """Why the rows of the test stand for new ones, or what must be assumed for that."""
    trials = [rule.trials for rule in rules if rule.trials]
    untrained = "What follows assumes that the model was not trained on the data"
    if len(trials) < len(rules):
        return [f"{untrained}, and that no row is a copy of another."]
    lines = []
    if trials[0].with_copies:
        lines.append("Rows that repeat more often than chance explains are no further evidence.")
    if not all(each.made_up for each in trials):
        return [*lines, f"{untrained}."]
    mixed = (
        "Made-up rows mix the values of similar ones, in case the model knows the data by heart."
    )
    return [*lines, mixed]


def _share(tally: Tally) -> str:
    return percent(tally.right / max(tally.rows, 1))


def _shortfall(rule: Rule) -> str:
    question = rule.question
    if question.precision == 1:
        return "No sample can confirm a precision of 100%; a sufficient reason is a proof."
    remedies = ["ask for a lower precision"]
    if rule.precision.high >= question.precision:  # The rule may well have it.
        remedies.insert(0, "pass more rows")
    if question.exclude or question.only is not None or len(rule.features) == question.size:
        remedies.append("allow more features")
    return (
        f"The precision asked for, {_in_full(question.precision)}, is not reached: "
        f"{joined(remedies, 'or')}."
    )


def _terms(rules: Sequence[Rule]) -> list[str]:
    """What the rules of one answer share."""
    question, setting = rules[0].question, rules[0].setting
    size = "" if question.size is None else f" of at most {counted(question.size, 'feature')}"
    limits = size + restriction(question, setting.titles)
    lines = [f"The search was for rules{limits}."] if limits else []
    if any(condition.others for rule in rules for condition in rule.conditions):
        lines.append("A category that the data lacks meets no condition.")
    lines += precision(condition for rule in rules for condition in rule.conditions)
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*lines, *provisos(setting, held=False), *map(printable, rules[0].notes)]


def _interval(rule: Rule) -> str:
    """Rounded outwards."""
    low, high = (Decimal(str(end)) * 10_000 for end in (rule.precision.low, rule.precision.high))
    return f"{math.floor(low) / 100:g}% to {math.ceil(high) / 100:g}%"


def _in_full(share: float) -> str:
    return f"{share * 100:.12g}%"
