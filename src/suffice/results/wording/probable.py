"""The wording of probabilistic reasons."""

import math

from suffice.results.estimate import Estimate
from suffice.results.fields import ReasonFields
from suffice.results.question import Question, Setting
from suffice.results.text import joined, labelled, named, percent, printable, unit_names
from suffice.results.wording.exact import changes
from suffice.results.wording.predictions import moved, prediction_of
from suffice.results.wording.rows import kept_values
from suffice.results.wording.scope import provisos
from suffice.results.wording.statement import Statement

_SOURCES = {
    "independent": "Random values follow the data feature by feature, ignoring links between them",
    "uniform": "Random values are spread evenly over all that each feature can be",
    "empirical": "Random values come from real rows that match on the fixed features",
    "marginal": "Random values are taken together from one background row at a time",
    "sampler": "Random values come from your own function",
    "conditional": "Random values are drawn to go with the fixed ones, by a model of the data",
}
_FITTED = "The figures hold under that fitted model, which may differ from the true population."
_IN_A_SENTENCE = 3


def claim(reason: ReasonFields) -> Statement:
    question, often, titles = reason.question, chance(reason.estimate), reason.setting.titles
    own, names = prediction_of(reason), unit_names(reason.ranked, "feature", titles)
    stays = f"{own.still} in {often} of cases."
    if not names:
        stays = stays if question.row else f"a prediction stays the same in {often} of cases."
        return Statement(f"No feature is needed: with all of them set at random, {stays}")
    if question.row is None and reason.kind == "sufficient":
        tail = f" fixed and the rest set at random, {often} of predictions stay the same."
        return Statement("With", names, tail)
    if question.row is None:
        return Statement("Setting", names, f" at random changes {often} of predictions.")
    if reason.kind == "sufficient":
        values = kept_values(reason.ranked, question.row, reason.setting)
        if len(values) > _IN_A_SENTENCE:
            lead = f"With these fixed and the rest set at random, {stays.removesuffix('.')}"
            return Statement(lead, values, itemised=True)
        return Statement("With", values, f" fixed and the rest set at random, {stays}")
    towards = "" if question.target is None else f" to {labelled(question.target, titles)}"
    effect = f"changes the prediction from {own}{towards}"
    if question.within is not None:
        effect = f"moves the prediction of {own} {moved(question.within, question.target)}"
    return Statement("Setting", names, f" at random {effect} in {often} of cases.")


def details(reason: ReasonFields) -> list[str]:
    question = reason.question
    lines = [f"{scale(reason)} {_aim(reason)}"]
    if reason.counterfactual is not None:
        lines.insert(0, example(reason))
    if not reason.features and not question.relative:
        lines.append("Raise delta, or pass relative=True to ask for a share of what is left.")
    elif not reason.features:
        lines.append("Keeping every feature does no better, so there is nothing to explain.")
    lines += terms(reason)
    if reason.ratio_bound is not None:
        most = math.ceil(reason.ratio_bound * 100) / 100
        measure = "size of the smallest" if question.cost is None else "cost of the cheapest"
        lines.append(f"It is at most {most:g} times the {measure} reason (Wolsey's bound).")
    return lines


def scale(reason: ReasonFields) -> str:
    """What no feature and all features give, to read the reason's own figure against."""
    state = "fixed" if reason.kind == "sufficient" else "set at random"
    return (
        f"For comparison, that share is {chance(reason.baseline)} with no feature {state} and "
        f"{chance(reason.ceiling)} with all."
    )


def terms(reason: ReasonFields) -> list[str]:
    """Where the random values come from, and how sure the share is."""
    lines = [distribution_of(reason.setting), *provisos(reason.setting, held=False)]
    lines.append(certainty(reason.estimate, reason.question.confidence))
    if reason.marginal is not None and reason.marginal != reason.estimate:
        lines.append(
            "If the random values are instead taken together from another real row, it is "
            f"{chance(reason.marginal)}."
        )
    return lines


def distribution_of(setting: Setting) -> str:
    """Its name and meaning, and what the user stated of it: that can make any set pass."""
    described, titles = setting.distribution, setting.titles
    name, stated = str(described.get("name")), ""
    if described.get("marginals"):
        columns = joined(named(column, titles) for column in described["marginals"])
        stated = f", with stated marginals for {columns}"
    elif name == "marginal" and len(described) > 1:
        stated = ", with a stated background"
    elif name == "uniform" and setting.domain:
        stated = f", with a stated domain for {joined(named(c, titles) for c in setting.domain)}"
    source = _SOURCES.get(name, "Random values come from a distribution of your own")
    caveat = f" {_FITTED}" if name == "conditional" else ""
    return f"{source} (distribution: {printable(name)}{stated}).{caveat}"


def example(reason: ReasonFields) -> str:
    own = prediction_of(reason)
    other = own.changed_to(reason.counterfactual_prediction, reason.counterfactual_score)
    changed = [f"{name} = {after} (now {before})" for name, before, after in changes(reason)]
    return f"For example, it would predict {other} with {joined(changed)}."


def certainty(share: Estimate | None, confidence: float) -> str:
    if share is None or not share.sampled:
        return "The share is computed exactly, not estimated from a sample."
    return (
        f"The share is estimated from a sample: it lies {interval(share)}, "
        f"with {confidence * 100:.10g}% confidence."
    )


def interval(share: Estimate) -> str:
    """Rounded outwards."""
    low, high = math.floor(share.low * 1e4) / 1e4, math.ceil(share.high * 1e4) / 1e4
    return f"between {low:.2%} and {high:.2%}"


def chance(share: Estimate | None) -> str:
    if share is None:
        return "unknown"
    return f"{'about ' if share.sampled else ''}{percent(share.value)}"


def aim_of_each(question: Question) -> str:
    """What `delta` asks of several reasons, whose own figures are not shown."""
    asked = percent(question.delta or 1)
    if question.relative:
        return f"Each closes at least {asked} of the gap between using no feature and using all."
    if question.loss != "flip":
        return f"Each reaches a share of at least {asked}."
    return f"Each holds in at least {asked} of cases."


def _aim(reason: ReasonFields) -> str:
    delta, threshold = reason.question.delta, reason.threshold
    asked = "unknown" if delta is None else percent(delta)
    if not reason.question.relative:
        return f"The aim was at least {asked}."
    needed = "" if threshold is None else f", which takes {percent(threshold)}"
    return f"The aim was to close {asked} of that gap{needed}."
