"""Rules in plain words."""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from suffice.results.rule_fields import RuleFields, RuleSetFields, Tally
from suffice.results.text import counted, joined, labelled, percent, printable, titled
from suffice.results.wording.conditions import stated
from suffice.results.wording.predictions import cut_offs, prediction_of
from suffice.results.wording.scope import precision, provisos, restriction
from suffice.results.wording.statement import Statement


def claim(rule: RuleFields) -> Statement:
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
    return [among, *_fairness([rule]), bounds, verdict, *_terms([rule])]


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


def _stated(lead: str, rule: RuleFields) -> Statement:
    titles, conditions = rule.setting.titles, list(rule.conditions)
    for at, condition in enumerate(conditions):
        if len(condition.columns) == 1 < len(rule.setting.groups.get(condition.feature, ())):
            names = (titled(x, "feature", titles) for x in (condition.feature, *condition.columns))
            name = "{} ({})".format(*names)
            conditions[at] = replace(condition, feature=name, columns=(name,))
    return stated(lead, conditions, titles)


def _fairness(rules: Sequence[RuleFields]) -> list[str]:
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
    lines += precision(condition for rule in rules for condition in rule.conditions)
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*lines, *provisos(setting, held=False), *map(printable, rules[0].notes)]


def _interval(rule: RuleFields) -> str:
    """Rounded outwards."""
    low, high = (Decimal(str(end)) * 10_000 for end in (rule.precision.low, rule.precision.high))
    return f"{math.floor(low) / 100:g}% to {math.ceil(high) / 100:g}%"


def _in_full(share: float) -> str:
    return f"{share * 100:.12g}%"
