"""A reason in plain words."""

from suffice.results.fields import ReasonFields
from suffice.results.text import counted, few, printable, shown, unit_names
from suffice.results.wording import exact, losses, probable, short
from suffice.results.wording.predictions import cut_offs
from suffice.results.wording.scope import restriction
from suffice.results.wording.statement import Statement


def describe(reason: ReasonFields) -> str:
    return "\n".join([str(claim(reason)), *details(reason), guarantee(reason)])


def claim(reason: ReasonFields) -> Statement:
    """What the features do."""
    if reason.question.loss != "flip":
        return losses.claim(reason)
    if reason.question.size is not None:
        return short.claim(reason)
    return exact.claim(reason) if reason.estimate is None else probable.claim(reason)


def details(reason: ReasonFields) -> list[str]:
    """The terms on which the claim holds."""
    notes = list(map(printable, reason.notes))
    if reason.question.loss != "flip":
        return [*losses.details(reason), *notes]
    if reason.question.size is not None:
        terms = short.details(reason)
    else:
        terms = exact.details(reason) if reason.estimate is None else probable.details(reason)
    bands = reason.setting.bands
    if bands is not None and (bands.of is not None or reason.score is None):
        terms = [cut_offs(bands, reason.setting.titles), *terms]
    return [*terms, *notes]


def guarantee(reason: ReasonFields) -> str:
    """What was established about the size of the reason."""
    if reason.question.size is not None:
        return short.guarantee(reason)
    unit, titles = reason.question.unit, reason.setting.titles
    noun = "test" if unit == "split" else "feature"
    priced = reason.question.cost is not None
    scope = restriction(reason.question, titles)
    if reason.minimality == "minimum" or not reason.features:
        return f"Minimum: no reason{scope} {'costs less' if priced else f'has fewer {noun}s'}."
    if reason.minimality == "subset":
        text = "Subset-minimal: no part of it is a reason."
    elif reason.minimality == "single":
        text = f"No single {noun} can be dropped, though a smaller part of it might be a reason."
    elif reason.undecided and reason.slack is not None:
        text = short.near_minimal(reason)
    elif reason.undecided:
        text = (
            f"Not proved minimal: {few(unit_names(reason.undecided, unit, titles))} may be spare."
        )
    else:
        text = "Not proved minimal."
    if priced and reason.lower_bound > 0:
        return f"{text} Every reason{scope} costs at least {shown(reason.lower_bound)}."
    if reason.lower_bound > 1:
        return f"{text} Every reason{scope} has at least {counted(int(reason.lower_bound), noun)}."
    return text
