"""The wording of reasons that account for a share of a score's variance or information."""

from suffice.results.fields import ReasonFields
from suffice.results.question import Question
from suffice.results.text import labelled, percent, unit_names
from suffice.results.wording.probable import chance, terms
from suffice.results.wording.statement import Statement

_QUANTITIES = {
    "variance": "the variance of the model's score",
    "kl": "the information in the model's probabilities",
}


def quantity(reason: ReasonFields) -> str:
    return _QUANTITIES[reason.question.loss]


def asked(question: Question) -> str:
    whole = _QUANTITIES[question.loss]
    if question.kind == "sufficient":
        return f"Which features account for {whole}"
    return f"Which features, if unknown, leave {whole} unexplained"


def claim(reason: ReasonFields) -> Statement:
    names = unit_names(reason.ranked, "feature", reason.setting.titles)
    share = f"{chance(reason.estimate)} of {quantity(reason)}"
    if not names:
        return Statement(f"No feature is named: that makes {share}.")
    if reason.kind == "contrastive":
        return Statement("Without", names, f", {share} can no longer be accounted for.")
    if len(names) == 1:
        return Statement("On its own,", names, f" accounts for {share}.")
    return Statement("Together,", names, f" account for {share}.")


def details(reason: ReasonFields) -> list[str]:
    lines = [*_score(reason), *_aim(reason), *terms(reason)]
    if reason.setting.distribution.get("name") == "marginal":
        lines.append("The variance is here half the mean squared change of the score.")
    if reason.estimate is not None and reason.estimate.sampled:
        lines.append(
            "That confidence is approximate: it rests on the sample being large, and very rare, "
            "very large scores can escape it."
        )
    return lines


def _score(reason: ReasonFields) -> list[str]:
    bands = reason.setting.bands
    if bands is None:
        return []
    score = "the model's number"
    if bands.of is not None:
        score = f"the probability of {labelled(bands.of, reason.setting.titles)}"
    return [f"This is about {score} before it is cut into bands; the cut-offs play no part."]


def _aim(reason: ReasonFields) -> list[str]:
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
