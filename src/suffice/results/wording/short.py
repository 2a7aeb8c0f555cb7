"""The wording of the best few features, and of how near to minimal a sampled reason is."""

import math

from suffice.results.fields import ReasonFields
from suffice.results.text import counted, few, percent, unit_names
from suffice.results.wording import probable
from suffice.results.wording.predictions import prediction_of
from suffice.results.wording.scope import restriction
from suffice.results.wording.statement import Statement


def claim(reason: ReasonFields) -> Statement:
    if reason.features:
        return probable.claim(reason)
    start = f"No {_choice(reason)} was found to do better than none"
    if reason.question.loss != "flip" or reason.kind == "contrastive":
        return Statement(f"{start}, which gives a share of {probable.chance(reason.estimate)}.")
    stays = prediction_of(reason).still if reason.question.row else "a prediction stays the same"
    often = probable.chance(reason.estimate)
    return Statement(f"{start}: with every feature set at random, {stays} in {often} of cases.")


def details(reason: ReasonFields) -> list[str]:
    lines = [] if reason.counterfactual is None else [probable.example(reason)]
    keeps = reason.kind == "sufficient" and reason.question.loss == "flip"
    if keeps and reason.features and reason.estimate is not None:
        lines.append(_settling(reason))
    return [*lines, probable.scale(reason), *probable.terms(reason)]


def guarantee(reason: ReasonFields) -> str:
    choice, bound = _choice(reason), reason.upper_bound
    if reason.optimal:
        return f"Proved the best: no {choice} does better."
    text = f"This is the best {choice} that was found, but it is not proved the best."
    if bound is not None and _up(bound) < 1:
        return f"{text} None reaches more than {percent(_up(bound))}."
    return text


def near_minimal(reason: ReasonFields) -> str:
    """For a reason with `slack`, some of whose features are undecided."""
    assert reason.threshold is not None
    assert reason.slack is not None
    names = unit_names(reason.undecided, "feature", reason.setting.titles)
    return (
        f"Not proved minimal: sampling could not tell whether {few(names)} "
        f"{'is' if len(names) == 1 else 'are'} needed. But without any one feature, the share is "
        f"at most {percent(_up(reason.threshold + reason.slack))}, against an aim of "
        f"{percent(reason.threshold)}."
    )


def _settling(reason: ReasonFields) -> str:
    """A sample can show that the rest matter, but never that they do not."""
    share, one = reason.estimate, len(reason.features) == 1
    assert share is not None
    these = "This feature" if one else f"These {len(reason.features):,} features"
    what = "the decision" if reason.question.row else "every decision"
    if share.value < 1:
        return f"{these} {'does' if one else 'do'} not settle {what}: the rest can change it."
    if share.sampled:
        return f"{these} may settle {what}: no sampled case differed, but a sample is no proof."
    return f"{these} settle{'s' * one} {what}, whichever of the random values the rest take."


def _choice(reason: ReasonFields) -> str:
    question = reason.question
    scope = restriction(question, reason.setting.titles)
    return f"set of at most {counted(question.size or 0, 'feature')}{scope}"


def _up(share: float) -> float:
    """Rounded so that it still is a bound when printed."""
    return math.ceil(share * 1000) / 1000
