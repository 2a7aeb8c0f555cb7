"""A notice in plain words: its reasons, what each adds, and how far they settle the decision."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from suffice.questions.reasons import wording
from suffice.results.estimate import Estimate
from suffice.results.numbers import number
from suffice.results.text import counted, labelled, named, percent, printable, unit_names
from suffice.results.wording import rows
from suffice.results.wording.contributions import Decimals, with_amounts
from suffice.results.wording.predictions import prediction_of
from suffice.results.wording.scope import provisos
from suffice.results.wording.statement import Statement

if TYPE_CHECKING:
    from suffice.questions.reasons.answer import Reason

NOTHING_PUSHES = "No feature that may be named pushes the score towards this decision."
_MOST_COLUMNS = 4
"""Of a group whose values a notice prints."""


def notice(reason: Reason) -> Statement:
    """The ranked features, each with its value and its contribution."""
    predicts = f"The model predicts {prediction_of(reason)}."
    if not reason.features:
        return Statement(f"{predicts} {no_reasons(reason)}")
    lead = f"{predicts} The main reasons, and what each adds to {added_to(reason)}"
    return with_amounts(lead, ranked_values(reason), effects(reason))


def added_to(reason: Reason) -> str:
    whole = "the score" if reason.question.within is None else "the prediction"
    return whole if _compounds(reason) else _scale_name(reason)


def effects(reason: Reason) -> list[str]:
    """A notice's contributions in words."""
    assert reason.contributions is not None
    amounts = [reason.contributions[name] for name in reason.ranked]
    return list(map(_in_percent if _compounds(reason) else Decimals.of(amounts).signed, amounts))


def _compounds(reason: Reason) -> bool:
    """Contributions to a logarithm are factors, such as a tariff's relativities."""
    return reason.reference is not None and reason.reference.scale == "log score"


def _in_percent(amount: float) -> str:
    return Decimals(1).signed(100 * math.expm1(amount)) + "%"


def no_reasons(reason: Reason) -> str:
    is_best = reason.question.method == "minimum"
    return str(wording.claim(reason)) if is_best else NOTHING_PUSHES


def ranked_values(reason: Reason) -> list[str]:
    """Each feature with the row's value. A wide group is one code, and stands by its name."""
    setting, lines = reason.setting, []
    if setting.images is not None:
        return unit_names(reason.ranked, "feature", setting.titles)
    for name in reason.ranked:
        width = len(setting.groups.get(name, ()))
        if width > _MOST_COLUMNS and name not in setting.one_hot:
            lines.append(f"{named(name, setting.titles)} ({counted(width, 'column')})")
        else:
            lines += rows.kept_values([name], reason.question.row or {}, setting)
    return lines


def notice_terms(reason: Reason) -> list[str]:
    """What the contributions are measured from, and how far the features settle the decision."""
    limits = [*provisos(reason.setting, held=False), *map(printable, reason.notes)]
    return [*_reconciled(reason), _measured_from(reason), *notice_guarantee(reason), *limits]


def _reconciled(reason: Reason) -> list[str]:
    """Leads from the base to a regressor's number, since the features left out may push back."""
    reference, amounts = reason.reference, reason.contributions
    adds_up = reason.setting.distribution.get("name") != "empirical"
    if not (amounts and adds_up and reference and reference.scale in ("score", "log score")):
        return []
    rest = reference.own - reference.mean - sum(amounts.values())
    if _compounds(reason):
        base = f"compound from a base of {number(math.exp(reference.mean), 4)}"
        added = f"{math.expm1(rest):+z,.1%}"
    else:
        decimals = Decimals.of(amounts.values())
        base, added = f"start from a base of {decimals.plain(reference.mean)}", decimals.plain(rest)
    about = "about " * bool(reference.error or reference.mean_error)
    return [f"They {base}, and all other features together add {about}{added}."]


def notice_guarantee(reason: Reason) -> list[str]:
    share, is_best = reason.estimate, reason.question.method == "minimum"
    lines = [_how_often(reason, share)] if reason.features and share else []
    return [" ".join([*lines, wording.guarantee(reason)])] if is_best else lines


def _measured_from(reason: Reason) -> str:
    reference, amounts = reason.reference, reason.contributions
    assert reference is not None
    assert amounts is not None
    decimals = Decimals.of([*amounts.values()] or [reference.own - reference.mean])
    of = (
        "" if reference.of is None else f" of class {labelled(reference.of, reason.setting.titles)}"
    )
    figures = (
        f"{_scale_name(reason)}{of}: {decimals.plain(reference.own)} here, against a mean of "
        f"{'about ' * bool(reference.mean_error)}{decimals.plain(reference.mean)} "
        f"({wording.distribution_named(reason.setting)})."
    )
    if not amounts:
        return f"That is judged by Shapley values of {figures}"
    return f"These are Shapley values{decimals.to_within(reference.error)} of {figures}"


def _scale_name(reason: Reason) -> str:
    assert reason.reference is not None
    scale = reason.reference.scale
    return "the chance of this decision" if scale == "decision" else f"the {scale}"


def _how_often(reason: Reason, share: Estimate) -> str:
    if share.low == 1:
        return wording.settling(reason)
    own, sure = prediction_of(reason), f"with {reason.question.confidence * 100:.10g}% confidence"
    stays = "it stands" if own.within is None else f"it stays {own.band}"
    if share.value == 1:
        least = percent(math.floor(share.low * 1000) / 1000)
        return f"{wording.settling(reason)} In at least {least} of cases {stays}, {sure}."
    sampled = f" ({wording.interval(share)}, {sure})" if share.sampled else ""
    often = f"with the rest set at random, {stays} in {wording.chance(share)} of cases{sampled}."
    return f"{wording.settling(reason).partition(':')[0]}: {often}"
