"""Rules in plain words."""

import math
from dataclasses import replace

from suffice.results.rule_fields import RuleFields, RuleSetFields
from suffice.results.text import counted, labelled, percent, printable
from suffice.results.wording.conditions import stated
from suffice.results.wording.predictions import Prediction, cut_offs
from suffice.results.wording.scope import provisos, restriction
from suffice.results.wording.statement import Statement


def claim(rule: RuleFields) -> Statement:
    setting, within = rule.setting, rule.question.within
    own = Prediction(rule.prediction, within, rule.score, setting.bands, setting.titles)
    share = f"{percent(rule.precision.value)} of"
    if not rule.support:
        return _stated(f"The model predicts {own}. No held-out row meets the rule", rule)
    if rule.question.row is None:
        lead = f"The model predicts {own} for {share}"
    elif within is None:
        lead = f"The model predicts {own}, as it does for {share}"
    else:
        lead = f"{own.predicts} for {share}"
    if not rule.conditions:
        return Statement(f"{lead} all held-out rows. The rule has no condition.")
    return _stated(f"{lead} the held-out rows where", rule)


def details(rule: RuleFields) -> list[str]:
    asked, confidence = _in_full(rule.question.precision), _in_full(rule.question.confidence)
    among = (
        f"The rule covers {percent(rule.coverage.value)} of rows: {rule.support:,} of the "
        f"{rule.held_out:,} that were held out from the search to test it."
    )
    bounds = f"With {confidence} confidence, the model agrees on {_interval(rule)} of such rows."
    if rule.reached:
        verdict = f"So the precision asked for, {asked}, is confirmed."
    else:
        verdict = f"Not reached by the best rule found: {_shortfall(rule)}"
    return [among, bounds, verdict, *_terms(rule)]


def headline(found: RuleSetFields) -> str:
    count, share = len(found.rules), found.coverage.value
    short = f", short of the {_in_full(found.wanted)} asked for" if share < found.wanted else ""
    covers = f"{counted(count, 'rule')} cover{'s' * (count == 1)} {percent(share)} of the data"
    first = "the first rule that applies" if count > 1 else "it"
    return f"{covers}{short}. The model agrees with {first} on {percent(found.agreement)} of those rows."


def numbered(found: RuleSetFields) -> list[Statement]:
    statements = []
    for number, (rule, added) in enumerate(zip(found.rules, found.added, strict=True), 1):
        adds = f", adds {percent(added)}" if number > 1 else ""
        figures = f"covers {percent(rule.coverage.value)}{adds}, precision {_interval(rule)}"
        title = f"Rule {number} ({figures}{'' if rule.reached else ', not confirmed'})."
        statement = claim(rule)
        statements.append(statement._replace(lead=f"{title} {statement.lead}"))
    return statements


def set_details(found: RuleSetFields) -> list[str]:
    first, question = found.rules[0], found.question
    bounds = (
        f"Each rule was measured on {counted(first.held_out, 'row')} held out from the search. "
        f"With {_in_full(question.confidence)} confidence, all the ranges hold together."
    )
    missed = [rule for rule in found.rules if not rule.reached]
    if not missed:
        verdict = f"The precision of {_in_full(question.precision)} is confirmed for each."
    else:
        best = max(missed, key=lambda rule: rule.precision.value)
        verdict = f"Not reached by {counted(len(missed), 'rule')}: {_shortfall(best)}"
    lines = [bounds, verdict]
    if found.coverage.value < 1 and all(r.prediction == first.prediction for r in found.rules):
        label = labelled(first.prediction, found.setting.titles)
        lines.append(f"No rule here says when the model predicts anything but {label}.")
    return [*lines, *_terms(first)]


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
    asked = rule.question.precision
    if asked == 1:
        return "no sample can confirm a precision of 100%; a sufficient reason is a proof."
    cause = f"a precision of {_in_full(asked)} could not be confirmed"
    if rule.precision.value >= asked:
        return f"{cause} on so few rows; pass more data, or lower precision or confidence."
    question = rule.question
    limited = question.exclude or question.only is not None or len(rule.features) == question.size
    return f"{cause}; lower precision{', or allow more features' if limited else ''}."


def _terms(rule: RuleFields) -> list[str]:
    question, setting = rule.question, rule.setting
    size = "" if question.size is None else f" of at most {counted(question.size, 'feature')}"
    limits = size + restriction(question, setting.titles)
    lines = [f"The search was for rules{limits}."] if limits else []
    if any(condition.others for condition in rule.conditions):
        lines.append("A category that the data lacks meets no condition.")
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*lines, *provisos(setting, held=False), *map(printable, rule.notes)]


def _interval(rule: RuleFields) -> str:
    """Rounded outwards."""
    low, high = math.floor(rule.precision.low * 1e4), math.ceil(rule.precision.high * 1e4)
    return f"{low / 100:g}% to {high / 100:g}%"


def _in_full(share: float) -> str:
    return f"{share * 100:.12g}%"
