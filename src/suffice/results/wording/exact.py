"""The wording of exact reasons."""

from suffice.results.fields import ReasonFields
from suffice.results.formats.tables import first_row
from suffice.results.text import unit_names
from suffice.results.wording import rows
from suffice.results.wording.conditions import in_order, stated
from suffice.results.wording.predictions import prediction_of
from suffice.results.wording.scope import precision, scope
from suffice.results.wording.statement import Statement


def claim(reason: ReasonFields) -> Statement:
    if reason.question.row is None:
        return _global_claim(reason)
    if reason.kind == "contrastive":
        return _contrastive_claim(reason)
    predicts = prediction_of(reason).predicts
    if not reason.features:
        return Statement(f"{predicts} all over the domain, so no feature is needed.")
    lead = f"{predicts}, whatever the rest, when"
    if reason.conditions:
        return stated(lead, in_order(reason), reason.setting.titles)
    if reason.question.unit == "split":
        return Statement(f"{lead} these tests come out as for this row:", _names(reason))
    return Statement(lead, rows.kept_values(reason.ranked, reason.question.row, reason.setting))


def details(reason: ReasonFields) -> list[str]:
    return [*scope(reason), *precision([*(reason.conditions or ()), *(reason.domain or ())])]


def changes(reason: ReasonFields) -> list[rows.Change]:
    """What the counterfactual changes, strongest first."""
    before, groups = reason.question.row or {}, reason.setting.groups
    cells = dict(zip(reason.setting.dtypes, first_row(reason.counterfactual), strict=True))
    after = {name: cells[name] for name in before}  # A row has no derived columns.
    ranked = [c for name in reason.ranked for c in groups.get(name, (name,)) if c in after]
    return list(rows.changes(before, dict.fromkeys(ranked) | after, reason.setting))


def _names(reason: ReasonFields) -> list[str]:
    return unit_names(reason.ranked, reason.question.unit, reason.setting.titles)


def _global_claim(reason: ReasonFields) -> Statement:
    names = _names(reason)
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
        return Statement(lead, _names(reason), disjunctive=True)
    if reason.counterfactual is None:
        lead = f"{predicts}, but {would_not} with other values of"
        return Statement(lead, _names(reason))
    other = own.changed_to(reason.counterfactual_prediction, reason.counterfactual_score)
    return Statement(
        f"{predicts}, but would predict {other} with",
        [f"{name} = {after} (now {before})" for name, before, after in changes(reason)],
    )
