"""A reason in plain words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from suffice.results.text import counted, joined, printable, shown
from suffice.results.wording import exact, probable

if TYPE_CHECKING:
    from suffice.results.reason import Reason


def describe(reason: Reason) -> str:
    return "\n".join([claim(reason), *details(reason), guarantee(reason)])


def claim(reason: Reason) -> str:
    """What the features do."""
    return exact.claim(reason) if reason.estimate is None else probable.claim(reason)


def details(reason: Reason) -> list[str]:
    """The terms on which the claim holds."""
    return exact.details(reason) if reason.estimate is None else probable.details(reason)


def guarantee(reason: Reason) -> str:
    """What was established about the size of the reason."""
    noun = "test" if reason.question.unit == "split" else "feature"
    priced = reason.question.cost is not None
    scope = ""
    if reason.question.exclude:
        scope = f" without {joined(map(printable, reason.question.exclude), 'or')}"
    if reason.minimality == "minimum" or not reason.features:
        return f"Minimum: no reason{scope} {'costs less' if priced else f'has fewer {noun}s'}."
    if reason.minimality == "subset":
        text = "Subset-minimal: no part of it is a reason."
    elif reason.minimality == "single":
        text = f"No single {noun} can be dropped, though a smaller part of it might be a reason."
    elif reason.undecided:
        text = f"Not proved minimal: {_few(reason.undecided)} may be spare."
    else:
        text = "Not proved minimal."
    if priced and reason.lower_bound > 0:
        return f"{text} Every reason{scope} costs at least {shown(reason.lower_bound)}."
    if reason.lower_bound > 1:
        return f"{text} Every reason{scope} has at least {counted(int(reason.lower_bound), noun)}."
    return text


def _few(names: tuple[str, ...]) -> str:
    rest = [f"{len(names) - 5} more"] if len(names) > 6 else list(names[5:])
    return joined(map(printable, [*names[:5], *rest]))
