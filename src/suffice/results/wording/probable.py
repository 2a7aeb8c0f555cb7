"""The wording of probabilistic reasons."""

import math

from suffice.results.estimate import Estimate
from suffice.results.fields import ReasonFields
from suffice.results.question import Setting
from suffice.results.text import joined, named, printable, shown
from suffice.results.wording.exact import changes
from suffice.results.wording.predictions import moved, prediction_of
from suffice.results.wording.rows import kept_values
from suffice.results.wording.statement import Statement

_DRAWN = {
    "independent": "each feature is redrawn on its own",
    "uniform": "each feature is redrawn evenly over its domain",
    "empirical": "rows are compared with the real rows that match them",
    "marginal": "the redrawn features come from one background row",
    "sampler": "your function redraws the features",
}


def claim(reason: ReasonFields) -> Statement:
    question, chance = reason.question, _chance(reason.estimate)
    own, names = prediction_of(reason), list(map(named, reason.features))
    stays = f"{own.still} {chance} of the time."
    if not names:
        stays = stays if question.row else f"a prediction stays the same {chance} of the time."
        return Statement(f"No feature is needed: with all of them redrawn, {stays}")
    if question.row is None and reason.kind == "sufficient":
        tail = f" kept and the rest redrawn, {chance} of predictions stay the same."
        return Statement("With", names, tail)
    if question.row is None:
        return Statement("Redrawing", names, f" changes {chance} of predictions.")
    if reason.kind == "sufficient":
        values = kept_values(reason.features, question.row, reason.setting)
        return Statement("With", values, f" kept and the rest redrawn, {stays}")
    towards = "" if question.target is None else f" to {shown(question.target)}"
    tail = f" changes the prediction from {own}{towards} {chance} of the time."
    if question.within is not None:
        far = moved(question.within, question.target)
        tail = f" moves the prediction of {own} {far}, {chance} of the time."
    return Statement("Redrawing", names, tail)


def details(reason: ReasonFields) -> list[str]:
    question = reason.question
    verb = "kept" if reason.kind == "sufficient" else "redrawn"
    scale = f"{_chance(reason.baseline)} with no feature {verb}, {_chance(reason.ceiling)} with all"
    if question.relative:
        asked = f"{_percent(question.delta)} of the way, which is {_percent(reason.threshold)}"
        lines = [f"The value is {scale}; asked for {asked}."]
    else:
        lines = [f"The value is {scale}; asked for {_percent(question.delta)}."]
    if reason.counterfactual is not None:
        lines.insert(0, _example(reason))
    if not reason.features and not question.relative:
        lines.append("Raise delta, or pass relative=True to ask for a share of what is left.")
    elif not reason.features:
        lines.append("Keeping every feature does no better, so there is nothing to explain.")
    lines.append(f"{distribution_of(reason.setting)} {_certainty(reason)}")
    if reason.marginal is not None and reason.marginal != reason.estimate:
        lines.append(f"On real rows spliced together, the value is {_chance(reason.marginal)}.")
    if reason.ratio_bound is not None:
        most = math.ceil(reason.ratio_bound * 100) / 100
        lines.append(f"By Wolsey's bound it is within a factor of {most:g} of the minimum.")
    return lines


def distribution_of(setting: Setting) -> str:
    """Its name and meaning, and what the user stated of it: that can make any set pass."""
    described = setting.distribution
    name = str(described.get("name"))
    drawn = f" ({_DRAWN[name]})" if name in _DRAWN else ""
    stated = ""
    if described.get("marginals"):
        stated = f", with stated marginals for {joined(map(named, described['marginals']))}"
    elif name == "marginal" and len(described) > 1:
        stated = ", with a stated background"
    elif name == "uniform" and setting.domain:
        stated = f", with a stated domain for {joined(map(named, setting.domain))}"
    return f"Distribution: {printable(name)}{drawn}{stated}."


def _example(reason: ReasonFields) -> str:
    own = prediction_of(reason)
    other = own.changed_to(reason.counterfactual_prediction, reason.counterfactual_score)
    changed = [f"{name} = {after} (now {before})" for name, before, after in changes(reason)]
    return f"For example, it would predict {other} with {joined(changed)}."


def _certainty(reason: ReasonFields) -> str:
    value = reason.estimate
    if value is None or not value.sampled:
        return "The value is exact."
    low, high = math.floor(value.low * 1e4) / 1e4, math.ceil(value.high * 1e4) / 1e4
    confidence = f"{reason.question.confidence * 100:.10g}%"
    return f"Sampled: from {low:.2%} to {high:.2%}, with {confidence} confidence."


def _chance(value: Estimate | None) -> str:
    if value is None:
        return "unknown"
    return f"{'about ' if value.sampled else ''}{_percent(value.value)}"


def _percent(share: float | None) -> str:
    """With as many digits as it takes not to read as 0% or 100% when it is neither."""
    if share is None:
        return "unknown"
    digits = 1
    while 0 < share < 1 and round(share * 100, digits) in (0, 100) and digits < 14:
        digits += 1
    return f"{share * 100:.{digits}f}".rstrip("0").removesuffix(".") + "%"
