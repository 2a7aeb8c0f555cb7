"""Rules in plain words."""

import math
from collections.abc import Sequence
from dataclasses import replace

from suffice.results.rule_fields import RuleFields, RuleSetFields
from suffice.results.text import counted, joined, labelled, percent, printable
from suffice.results.wording.conditions import stated
from suffice.results.wording.predictions import cut_offs, prediction_of
from suffice.results.wording.scope import provisos, restriction
from suffice.results.wording.statement import Statement


def claim(rule: RuleFields) -> Statement:
    own, within = prediction_of(rule), rule.question.within
    share = f"{percent(rule.precision.value)} of"
    if not rule.support:
        return _stated(f"The model predicts {own}. No held-out row is among those where", rule)
    if rule.question.row is None:
        lead = f"The model predicts {own} for {share}"
    elif within is None:
        lead = f"The model predicts {own}, as it does for {share}"
    else:
        lead = f"{own.predicts} for {share}"
    rows = counted(rule.support, "held-out row")
    if not rule.conditions:
        return Statement(f"{lead} all {rows}. The rule has no condition.")
    return _stated(f"{lead} the {rows} where", rule)


def details(rule: RuleFields) -> list[str]:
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
    return [among, bounds, verdict, *_terms([rule])]


def headline(found: RuleSetFields) -> str:
    count, share = len(found.rules), found.coverage.value
    short = f", short of the {_in_full(found.wanted)} asked for" if share < found.wanted else ""
    rules = counted(count, "rule" if found.reached else "unconfirmed rule")
    return f"{rules} cover{'s' * (count == 1)} {percent(share)} of the data{short}."


def numbered(found: RuleSetFields) -> list[Statement]:
    statements = []
    for number, (rule, added) in enumerate(zip(found.rules, found.added, strict=True), 1):
        adds = f"{'adds' if number > 1 else 'covers'} {percent(added)}"
        title = f"Rule {number} ({adds}, precision {_interval(rule)})."
        statement = claim(rule)
        statements.append(statement._replace(lead=f"{title} {statement.lead}"))
    return statements


def set_details(found: RuleSetFields) -> list[str]:
    first, question = found.rules[0], found.question
    several = len(found.rules) > 1
    ranges = "all the ranges of precision hold" if several else "the range of precision holds"
    lines = [
        f"{first.held_out:,} rows were held out from the search to test the rules. "
        f"With {_in_full(question.confidence)} confidence, {ranges}."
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


def _stated(lead: str, rule: RuleFields) -> Statement:
    titles = rule.setting.titles
    if titles is not None:  # One column of a group is not to be called by the group's title.
        groups = rule.setting.groups
        parted = {
            c.feature
            for c in rule.conditions
            if len(c.columns) == 1 < len(groups.get(c.feature, ()))
        }
        kept = {name: title for name, title in titles.features.items() if name not in parted}
        titles = replace(titles, features=kept)
    return stated(lead, rule.conditions, titles)


def _shortfall(rule: RuleFields) -> str:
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


def _terms(rules: Sequence[RuleFields]) -> list[str]:
    """What the rules of one answer share."""
    question, setting = rules[0].question, rules[0].setting
    size = "" if question.size is None else f" of at most {counted(question.size, 'feature')}"
    limits = size + restriction(question, setting.titles)
    lines = [f"The search was for rules{limits}."] if limits else []
    if any(condition.others for rule in rules for condition in rule.conditions):
        lines.append("A category that the data lacks meets no condition.")
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*lines, *provisos(setting, held=False), *map(printable, rules[0].notes)]


def _interval(rule: RuleFields) -> str:
    """Rounded outwards."""
    low, high = math.floor(rule.precision.low * 1e4), math.ceil(rule.precision.high * 1e4)
    return f"{low / 100:g}% to {high / 100:g}%"


def _in_full(share: float) -> str:
    return f"{share * 100:.12g}%"
