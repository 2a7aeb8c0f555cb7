"""The wording of exact reasons."""

from suffice.results.condition import is_disjunction
from suffice.results.fields import ReasonFields
from suffice.results.formats.tables import first_row
from suffice.results.text import named, printable
from suffice.results.wording import rows
from suffice.results.wording.predictions import prediction_of
from suffice.results.wording.scope import decimal_places, scope
from suffice.results.wording.statement import Statement


def claim(reason: ReasonFields) -> Statement:
    if reason.question.row is None:
        return _global_claim(reason)
    if reason.kind == "contrastive":
        return _contrastive_claim(reason)
    predicts = prediction_of(reason).predicts
    if not reason.features:
        return Statement(f"{predicts} all over the domain, so no feature is needed.")
    lead, conditions = f"{predicts}, whatever the rest, when", reason.conditions
    if conditions:
        several = any(map(is_disjunction, conditions))
        return Statement(lead, list(map(str, conditions)), disjunctive=several)
    if reason.question.unit == "split":
        tests = list(map(printable, reason.features))
        return Statement(f"{lead} these tests come out as for this row:", tests)
    return Statement(lead, rows.kept_values(reason.features, reason.question.row, reason.setting))


def details(reason: ReasonFields) -> list[str]:
    split = ["Exact, with each of the tree's tests free to come out either way."]
    return [*(split if reason.question.unit == "split" else scope(reason)), *decimal_places(reason)]


def changes(reason: ReasonFields) -> list[rows.Change]:
    """What the counterfactual changes."""
    before = reason.question.row or {}
    after = dict(zip(before, first_row(reason.counterfactual), strict=True))
    return list(rows.changes(before, after, reason.setting))


def _global_claim(reason: ReasonFields) -> Statement:
    names = list(map(named, reason.features))
    if reason.kind == "contrastive":
        return Statement("Every prediction can be changed through", names)
    if not names:
        return Statement(
            "The model predicts one class all over the domain, so no feature is needed."
        )
    return Statement("Every prediction is settled by", names)


def _contrastive_claim(reason: ReasonFields) -> Statement:
    own = prediction_of(reason)
    predicts = f"The model predicts {own}"
    would_not = "would not" if own.within is None else f"would not stay {own.band}"
    if reason.question.unit == "split":
        lead = f"{predicts}, but {would_not} with the reverse of"
        return Statement(lead, list(map(printable, reason.features)), disjunctive=True)
    if reason.counterfactual is None:
        lead = f"{predicts}, but {would_not} with other values of"
        return Statement(lead, list(map(named, reason.features)))
    other = own.changed_to(reason.counterfactual_prediction, reason.counterfactual_score)
    return Statement(
        f"{predicts}, but would predict {other} with",
        [f"{name} = {after} (now {before})" for name, before, after in changes(reason)],
    )
