"""A reason in plain words: its claim, the terms on which that holds, and its guarantee.

There are four sorts: exact, probabilistic, a share of a score's variance or information, and the
best few features. `notice_wording` adds their contributions.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from suffice.errors import advised
from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.formats.tables import first_row
from suffice.results.question import Question, Setting
from suffice.results.text import (
    counted,
    few,
    joined,
    labelled,
    named,
    percent,
    printable,
    shown,
    unit_names,
)
from suffice.results.wording import rows
from suffice.results.wording.picture import Picture, marked
from suffice.results.wording.predictions import cut_offs, moved, prediction_of
from suffice.results.wording.scope import precision, provisos, restriction, scope
from suffice.results.wording.statement import Statement, is_common, shortened, stated
from suffice.schema.images import MAX_IMAGES

if TYPE_CHECKING:
    from suffice.questions.reasons.answer import Reason

_SOURCES = {
    "independent": "Random values follow the data feature by feature, ignoring links between them",
    "uniform": "Random values are spread evenly over all that each feature can be",
    "empirical": "Random values come from real rows that match on the fixed features",
    "marginal": "Random values are taken together from one background row at a time",
    "sampler": "Random values come from your own function",
    "conditional": "Random values are drawn to go with the fixed ones, by a model of the data",
}
_FITTED = "The figures hold under that fitted model, which may differ from the true population."
_STOPPED_SHORT = "Widening these ranges stopped short; it goes further with no time limit."
_APPROXIMATE = (
    "That confidence is approximate: it rests on the sample being large, and very rare, very "
    "large scores can escape it."
)
_IN_A_SENTENCE = 3
_MOST_WIDENED = 64
"""A longer reason prints the row's own values, since widening them all would take too long."""
_MOST_OF_THE_IMAGE = (
    "That is most of the image. For a smaller reason, let the other pixels move only a little, "
    "with an epsilon such as 0.05, or ask for the few parts that count most, with a size such as 4."
)
_QUANTITIES = {
    "variance": "the variance of the model's score",
    "kl": "the information in the model's probabilities",
}


def claim(reason: Reason) -> Statement:
    """What the features do."""
    if reason.question.loss != "flip":
        return _share_claim(reason)
    if reason.question.size is not None:
        return _best_few_claim(reason)
    return _exact_claim(reason) if reason.estimate is None else _probable_claim(reason)


def details(reason: Reason) -> list[str]:
    """The terms on which the claim holds."""
    notes = list(map(printable, reason.notes))
    if reason.question.loss != "flip":
        return [*_share_details(reason), *notes]
    if reason.question.size is not None:
        terms = _best_few_details(reason)
    else:
        terms = exact_details(reason) if reason.estimate is None else _probable_details(reason)
    bands = reason.setting.bands
    if bands is not None and (bands.of is not None or reason.score is None):
        terms = [cut_offs(bands, reason.setting.titles), *terms]
    return [*terms, *notes]


def picture(reason: Reason) -> Picture | None:
    images = reason.setting.images
    return Picture.of(images, reason.question.row, reason.features) if images else None


def guarantee(reason: Reason) -> str:
    """What was established about the size of the reason."""
    if reason.question.size is not None:
        return _best_few_guarantee(reason)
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
        text = _near_minimal(reason)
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


def established(reason: Reason) -> list[str]:
    """Those of its terms that say what is guaranteed, and over which rows."""
    if reason.question.is_exact:
        return [*exact_details(reason), guarantee(reason)]
    rough = [_APPROXIMATE] * (_APPROXIMATE in details(reason))
    return [_certainty(reason.estimate, reason.question.confidence), *rough, guarantee(reason)]


def asked(question: Question) -> str:
    """What was asked, and with what aim."""
    sufficient, whole = question.kind == "sufficient", _QUANTITIES.get(question.loss)
    if whole is None:
        what = "tests" if question.unit == "split" else "features"
        verb = "settle" if sufficient else "can change"
        text = f"Which {what} {verb} {'every' if question.row is None else 'the'} prediction"
    elif sufficient:
        text = f"Which features account for {whole}"
    else:
        text = f"Which features, if unknown, leave {whole} unexplained"
    if question.delta is not None:
        text += f", at {'relative ' * question.relative}delta = {shown(question.delta)}"
    if question.size is not None:
        text += f", as far as {question.size:,} or fewer can"
    return text


def _exact_claim(reason: Reason) -> Statement:
    if reason.question.row is None:
        return _global_claim(reason)
    if reason.kind == "contrastive":
        return _contrastive_claim(reason)
    predicts = prediction_of(reason).predicts
    if not reason.features:
        return Statement(f"{predicts} all over the domain, so no feature is needed.")
    lead = f"{predicts}, whatever the rest, when"
    if reason.setting.images is not None:
        stay = "stay" if reason.features[1:] else "stays"
        return Statement(lead, _names(reason), f" {stay} as in this image.")
    if _printed_conditions(reason):
        strongest, rest = shortened(in_order(reason), "condition")
        statement = stated(lead, strongest, reason.setting.titles)
        return statement._replace(items=[*statement.items, *rest])
    if reason.question.unit == "split":
        return Statement(f"{lead} these tests come out as for this row:", _names(reason))
    return Statement(lead, _values(reason))


def _printed_conditions(reason: Reason) -> tuple[Condition, ...]:
    return (reason.conditions or ()) if len(reason.features) <= _MOST_WIDENED else ()


def exact_details(reason: Reason) -> list[str]:
    conditions, images = _printed_conditions(reason), reason.setting.images
    lines = [*scope(reason), *precision([*conditions, *(reason.domain or ())])]
    unconfined = reason.kind == "sufficient" and reason.question.epsilon is None
    if images and unconfined and 2 * len(reason.features) > len(images.patches):
        lines.append(advised("", _MOST_OF_THE_IMAGE))
    return [*lines, *[_STOPPED_SHORT] * bool(conditions and reason.may_widen)]


def in_order(reason: Reason) -> list[Condition]:
    """Strongest first, except that those which nearly all rows meet come last."""
    ranks = {name: rank for rank, name in enumerate(reason.ranked)}
    return sorted(
        reason.conditions or (), key=lambda c: (is_common(c), ranks.get(c.feature, len(ranks)))
    )


def _changes(reason: Reason) -> list[str]:
    """What the counterfactual changes, strongest first."""
    if reason.setting.images is not None:
        return [f"other values in {_names(reason)[0]}"]
    before, groups = reason.question.row or {}, reason.setting.groups
    cells = dict(zip(reason.setting.dtypes, first_row(reason.counterfactual), strict=True))
    after = {name: cells[name] for name in before}  # A row has no derived columns.
    ranked = [c for name in reason.ranked for c in groups.get(name, (name,)) if c in after]
    changes = rows.changes(before, dict.fromkeys(ranked) | after, reason.setting)
    strongest, rest = shortened(list(changes), "change")
    return [*(f"{name} = {new} (now {old})" for name, old, new in strongest), *rest]


def _names(reason: Reason) -> list[str]:
    if reason.features and reason.setting.images is not None:
        return [marked(reason.features, reason.setting.images)]
    strongest, rest = shortened(
        reason.ranked, "test" if reason.question.unit == "split" else "feature"
    )
    return [*unit_names(strongest, reason.question.unit, reason.setting.titles), *rest]


def _values(reason: Reason) -> list[str]:
    """The features, with the row's values."""
    if reason.setting.images is not None:
        return _names(reason)
    strongest, rest = shortened(reason.ranked, "value")
    kept = rows.kept_values(strongest, reason.question.row or {}, reason.setting)
    return [*kept, *(f"{count} of this row" for count in rest)]


def _global_claim(reason: Reason) -> Statement:
    names = _names(reason)
    if reason.kind == "contrastive":
        return Statement("Every prediction can be changed through", names)
    if not names:
        return Statement(
            "The model predicts one class all over the domain, so no feature is needed."
        )
    return Statement("Every prediction is settled by", names)


def _contrastive_claim(reason: Reason) -> Statement:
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
    return Statement(f"{predicts}, but would predict {other} with", _changes(reason))


def _probable_claim(reason: Reason) -> Statement:
    question, often, titles = reason.question, chance(reason.estimate), reason.setting.titles
    own, names = prediction_of(reason), _names(reason)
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
        values = _values(reason)
        if len(values) > _IN_A_SENTENCE:
            lead = f"With these fixed and the rest set at random, {stays.removesuffix('.')}"
            return Statement(lead, values, itemised=True)
        return Statement("With", values, f" fixed and the rest set at random, {stays}")
    towards = "" if question.target is None else f" to {labelled(question.target, titles)}"
    effect = f"changes the prediction from {own}{towards}"
    if question.within is not None:
        effect = f"moves the prediction of {own} {moved(question.within, question.target)}"
    return Statement("Setting", names, f" at random {effect} in {often} of cases.")


def _probable_details(reason: Reason) -> list[str]:
    question = reason.question
    lines = [f"{_scale(reason)} {_aim(reason)}"]
    if reason.counterfactual is not None:
        lines.insert(0, _example(reason))
    if not reason.features and not question.relative:
        advice = "Raise delta, or pass relative=True to ask for a share of what is left."
        lines.append(advised("", advice))
    elif not reason.features:
        lines.append("Keeping every feature does no better, so there is nothing to explain.")
    lines += _randomness(reason)
    if reason.ratio_bound is not None:
        most = math.ceil(reason.ratio_bound * 100) / 100
        measure = "size of the smallest" if question.cost is None else "cost of the cheapest"
        lines.append(f"It is at most {most:g} times the {measure} reason (Wolsey's bound).")
    return lines


def _scale(reason: Reason) -> str:
    """What no feature and all features give, to read the reason's own figure against."""
    state = "fixed" if reason.kind == "sufficient" else "set at random"
    return (
        f"For comparison, that share is {chance(reason.baseline)} with no feature {state} and "
        f"{chance(reason.ceiling)} with all."
    )


def _randomness(reason: Reason) -> list[str]:
    """Where the random values come from, and how sure the share is."""
    lines = [distribution_of(reason.setting), *provisos(reason.setting, held=False)]
    lines.append(_certainty(reason.estimate, reason.question.confidence))
    if reason.marginal is not None and reason.marginal != reason.estimate:
        lines.append(
            "If the random values are instead taken together from another real row, it is "
            f"{chance(reason.marginal)}."
        )
    return lines


def distribution_of(setting: Setting) -> str:
    """Its name and meaning, and what the user stated of it: that can make any set pass."""
    name = setting.distribution.get("name")
    source = _SOURCES.get(str(name), "Random values come from a distribution of your own")
    caveat = f" {_FITTED}" if name == "conditional" else ""
    return f"{source} ({distribution_named(setting)}).{caveat}"


def distribution_named(setting: Setting) -> str:
    described, titles = setting.distribution, setting.titles
    name, stated = str(described.get("name")), ""
    if described.get("marginals"):
        columns = joined(named(column, titles) for column in described["marginals"])
        stated = f", with stated marginals for {columns}"
    elif name == "marginal" and len(described) > 1:
        stated = ", with a stated background"
    elif name == "uniform" and setting.domain:
        stated = f", with a stated domain for {joined(named(c, titles) for c in setting.domain)}"
    if setting.images is not None and setting.images.count > MAX_IMAGES:
        stated += f", from {MAX_IMAGES:,} of the {setting.images.count:,} images"
    return f"distribution: {printable(name)}{stated}"


def _example(reason: Reason) -> str:
    own = prediction_of(reason)
    other = own.changed_to(reason.counterfactual_prediction, reason.counterfactual_score)
    return f"For example, it would predict {other} with {joined(_changes(reason))}."


def _certainty(share: Estimate | None, confidence: float) -> str:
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


def _aim(reason: Reason) -> str:
    delta, threshold = reason.question.delta, reason.threshold
    asked = "unknown" if delta is None else percent(delta)
    if not reason.question.relative:
        return f"The aim was at least {asked}."
    needed = "" if threshold is None else f", which takes {percent(threshold)}"
    return f"The aim was to close {asked} of that gap{needed}."


def _share_claim(reason: Reason) -> Statement:
    names = _names(reason)
    share = f"{chance(reason.estimate)} of {_QUANTITIES[reason.question.loss]}"
    if not names:
        return Statement(f"No feature is named: that makes {share}.")
    if reason.kind == "contrastive":
        return Statement("Without", names, f", {share} can no longer be accounted for.")
    if len(reason.features) == 1:
        return Statement("On its own,", names, f" accounts for {share}.")
    return Statement("Together,", names, f" account for {share}.")


def _share_details(reason: Reason) -> list[str]:
    lines = [*_score(reason), *_share_aim(reason), *_randomness(reason)]
    if reason.setting.distribution.get("name") == "marginal":
        lines.append("The variance is here half the mean squared change of the score.")
    if reason.estimate is not None and reason.estimate.sampled:
        lines.append(_APPROXIMATE)
    return lines


def _score(reason: Reason) -> list[str]:
    bands = reason.setting.bands
    if bands is None:
        return []
    score = "the model's number"
    if bands.of is not None:
        score = f"the probability of {labelled(bands.of, reason.setting.titles)}"
    return [f"This is about {score} before it is cut into bands; the cut-offs play no part."]


def _share_aim(reason: Reason) -> list[str]:
    question, ceiling, lines = reason.question, reason.ceiling, []
    short = ceiling is not None and ceiling.value < 1
    if short:
        lines.append(
            f"All features together account for {chance(ceiling)}, as numbers are matched in bins."
        )
    if question.delta is not None:
        of = " of that" if short and question.relative else ""
        lines.append(f"The aim was at least {percent(question.delta)}{of}.")
    return lines


def _best_few_claim(reason: Reason) -> Statement:
    if reason.features:
        return _probable_claim(reason)
    start = f"No {_choice(reason)} was found to do better than none"
    if reason.question.loss != "flip" or reason.kind == "contrastive":
        return Statement(f"{start}, which gives a share of {chance(reason.estimate)}.")
    stays = prediction_of(reason).still if reason.question.row else "a prediction stays the same"
    often = chance(reason.estimate)
    return Statement(f"{start}: with every feature set at random, {stays} in {often} of cases.")


def _best_few_details(reason: Reason) -> list[str]:
    lines = [] if reason.counterfactual is None else [_example(reason)]
    keeps = reason.kind == "sufficient" and reason.question.loss == "flip"
    if keeps and reason.features and reason.estimate is not None:
        lines.append(settling(reason))
    return [*lines, _scale(reason), *_randomness(reason)]


def _best_few_guarantee(reason: Reason) -> str:
    choice, bound = _choice(reason), reason.upper_bound
    if reason.optimal:
        return f"Proved the best: no {choice} does better."
    text = f"This is the best {choice} that was found, but it is not proved the best."
    if bound is not None and _up(bound) < 1:
        return f"{text} None reaches more than {percent(_up(bound))}."
    return text


def _near_minimal(reason: Reason) -> str:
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


def settling(reason: Reason) -> str:
    """A sample can show that the rest matter, but never that they do not."""
    share, one = reason.estimate, len(reason.features) == 1
    assert share is not None
    these = "This feature" if one else f"These {len(reason.features):,} features"
    noun = "decision" if reason.question.within is None else "prediction"
    what = f"the {noun}" if reason.question.row else f"every {noun}"
    if share.value < 1:
        return f"{these} {'does' if one else 'do'} not settle {what}: the rest can change it."
    if share.sampled:
        return f"{these} may settle {what}: no sampled case differed, but a sample is no proof."
    return f"{these} settle{'s' * one} {what}, whichever of the random values the rest take."


def _choice(reason: Reason) -> str:
    question = reason.question
    scope = restriction(question, reason.setting.titles)
    return f"set of at most {counted(question.size or 0, 'feature')}{scope}"


def _up(share: float) -> float:
    """Rounded so that it still is a bound when printed."""
    return math.ceil(share * 1000) / 1000
