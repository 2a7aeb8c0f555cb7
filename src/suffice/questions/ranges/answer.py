"""The answer on uncertain values: the range of the score, and what could change the decision."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from suffice._moved import pickled_by_name
from suffice.questions.ranges.spec import RangeQuestion
from suffice.results.answer import Answer, Table
from suffice.results.condition import Condition, is_disjunction
from suffice.results.first_use import on_first_use
from suffice.results.formats.codec import malformed
from suffice.results.numbers import digits_apart, number
from suffice.results.question import Setting
from suffice.results.text import few, joined, labelled, named, printable
from suffice.results.wording.amounts import DIGITS, at_least, at_most, score_name
from suffice.results.wording.picture import Picture, marked
from suffice.results.wording.predictions import Prediction, cut_offs
from suffice.results.wording.rows import cell_texts
from suffice.results.wording.scope import Scope, each_pixel, precision, proved, valid_rows
from suffice.results.wording.statement import FEW, Statement, Wording
from suffice.schema.images import Images

pickled_by_name(RangeQuestion)


@pickled_by_name
@dataclass(frozen=True)
class Threshold:
    """With these `conditions` met, and all else as in the row, the model gives `prediction`.

    The `value` of each condition is an example.
    """

    conditions: tuple[Condition, ...]
    prediction: Any

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(condition.feature for condition in self.conditions)


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ScoreRange(Answer):
    """What a row's score and decision can be, when some of its values are unknown or not exact.

    Attributes
    ----------
    low, high
        The score is proved to lie between them, but for its last bits.
    tight
        Whether both are attained.
    examples, scores
        A table of the rows with the least and the greatest score that were found, and those scores.
    settled
        Whether the decision is the same throughout. None if that is not known, or for a regressor.
    decision
        That decision, if it is settled.
    deciders
        Otherwise, the minimal sets of those features that can change `prediction`, shortest first.
    complete
        Whether those are all.
    thresholds
        For each of them, values at which it does. These three are sought on first use.
    prediction, score
        Those of the row as it is.
    assumed
        The usual values that stand in for its gaps, if the model takes none.
    of
        The class whose probability is the score, if it is one.
    measure
        "prediction" for a regressor, and "label" for a model that gives only labels: its score is 1
        for that class, and else 0.
    ranges
        The values over which each uncertain feature ranges.
    """

    kind: ClassVar[Literal["score_range"]] = "score_range"
    low: float
    high: float
    tight: bool
    examples: Table = on_first_use(None)  # noqa: RUF009
    scores: tuple[float, ...]
    settled: bool | None
    decision: Any = None
    deciders: tuple[tuple[str, ...], ...] = on_first_use(())
    complete: bool = on_first_use(True)
    thresholds: tuple[Threshold, ...] = on_first_use(())
    prediction: Any
    score: float
    assumed: Mapping[str, Any] = field(default_factory=dict)
    of: Any = None
    measure: Literal["score", "prediction", "label"] = "score"
    ranges: tuple[Condition, ...]
    notes: tuple[str, ...] = ()
    question: RangeQuestion
    setting: Setting

    @property
    def decides(self) -> bool:
        """Whether the model gives classes, and not only a number."""
        return self.measure != "prediction"

    @property
    def decision_text(self) -> str | None:
        """For a batch: the decision throughout if it is settled, and else as the row is."""
        label, titles = self.decision if self.settled else self.prediction, self.setting.titles
        return str((titles and titles.classes.get(label)) or label) if self.decides else None

    @property
    def thresholds_text(self) -> str:
        return "; ".join(_threshold(self, each) for each in self.thresholds)

    def wording(self) -> Wording:
        claims = [*_decision(self), *_range(self), *_deciders(self)]
        images, pixels = _unknown_pixels(self)
        picture = Picture.of(images, self.question.row, pixels) if images else None
        return Wording("Score range", list(map(_printable, claims)), _terms(self), picture)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScoreRange) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.low, self.high, self.deciders))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in list(vars(self))}

    def __repr__(self) -> str:
        return f"<ScoreRange: {self.low:.4g} to {self.high:.4g}, settled={self.settled}>"

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        found = super()._load(saved)
        if found.examples is None or not found.examples.shape[0] == len(found.scores) == 2:
            raise malformed("examples", "does not have two rows, each with a score")
        if found.question.row is None or found.question.kind != cls.kind:
            raise malformed("question", "is not that of a row's score range")
        return found


def uncertainty(question: RangeQuestion, setting: Setting) -> str:
    """What is not known of the row, as a phrase."""
    titles, tolerance = setting.titles, question.tolerance or {}
    parts = (
        [f"{few([named(n, titles) for n in question.unknown], FEW)} unknown"]
        if question.unknown
        else []
    )
    off = [f"{named(name, titles)} off by up to {number(x)}" for name, x in tolerance.items()]
    parts += [few(off, FEW)] if off else []
    return ", and ".join(parts) or "every value known"


def _unknown_pixels(found: ScoreRange) -> tuple[Images | None, set[str]]:
    """Where only whole pixels of an image are uncertain, a picture stands for their names."""
    images, question = found.setting.images, found.question
    if images is None or question.tolerance or not question.unknown:
        return None, set()
    images, pixels = replace(images, patch=1), {n.partition(".")[0] for n in question.unknown}
    columns = {images.columns[j] for name in pixels for j in images.patches.get(name, ())}
    return (images, pixels) if columns == set(question.unknown) else (None, set())


def _given(found: ScoreRange) -> str:
    images, pixels = _unknown_pixels(found)
    if images is None:
        return uncertainty(found.question, found.setting)
    return f"{marked(pixels, images)} unknown"


def _printable(statement: Statement) -> Statement:
    return statement._replace(lead=printable(statement.lead))


def _decision(found: ScoreRange) -> list[Statement]:
    titles, given = found.setting.titles, _given(found)
    if not found.decides:
        return []
    if found.settled:
        label = labelled(found.decision, titles)
        return [Statement(f"Settled: with {given}, the model always predicts {label}.")]
    if found.settled is None:
        return [Statement(f"Not known to be settled: with {given}, no other decision was found.")]
    return [Statement(f"Not settled: with {given}, the decision can go more than one way.")]


def _range(found: ScoreRange) -> list[Statement]:
    name, digits = score_name(found.of, found.setting), [_digits(found, x) for x in found.scores]
    if not found.decides:
        name = f"with {_given(found)}, the prediction"
    name, (least, most) = name[0].upper() + name[1:], map(number, found.scores, digits)
    low, high = at_least(found.low, digits[0]), at_most(found.high, digits[1])
    if found.measure == "label":
        return []
    if found.low == found.high:
        return [Statement(f"{name} stays at {least}.")]
    if found.tight:
        return [
            Statement(f"{name} can be as low as {least} and as high as {most}, and no further.")
        ]
    limits = (0, 1) if found.of is not None else (-float("inf"), float("inf"))
    if found.low <= limits[0] and found.high >= limits[1]:
        return [
            Statement(f"{name} ran from {least} to {most} in the rows tried; it may go further.")
        ]
    return [Statement(f"{name} lies between {low} and {high}; {least} and {most} were reached.")]


def _digits(found: ScoreRange, score: float) -> int:
    """As many as tell it from the other end, from the cut-offs and from certainty."""
    cuts = found.setting.bands.cuts if found.setting.bands else (0.5,) * (found.of is not None)
    return digits_apart(score, [*cuts, *found.scores, *(1.0,) * (found.of is not None)], DIGITS)


def _deciders(found: ScoreRange) -> list[Statement]:
    setting = found.setting
    own = Prediction(found.prediction, None, found.score, setting.bands, setting.titles)
    texts, noun = cell_texts(found.assumed, setting).items(), "image" if setting.images else "row"
    usual = [f"{named(name, setting.titles)} = {text}" for name, text in texts]
    state = f"At the usual {joined(usual)}" if usual else f"As the {noun} is"
    if not found.decides:
        return [Statement(f"{state}, it is {number(found.score, _digits(found, found.score))}.")]
    if found.settled and found.decision == found.prediction:
        return []
    lead = f"{state}, the model predicts {own}."
    if setting.images is not None:  # Its deciders are too many to seek or to print unasked.
        return [Statement(lead)]
    lines = [_threshold(found, each) for each in found.thresholds]
    shown = {each.features for each in found.thresholds}
    lines += [
        f"another decision for some values of {joined(named(n, setting.titles) for n in names)}"
        for names in found.deciders
        if names not in shown
    ]
    if not lines:
        return [Statement(lead)]
    lines[FEW:] = [f"and {len(lines) - FEW:,} more, in thresholds"] * (len(lines) > FEW)
    return [Statement(f"{lead} With all else as it is, it predicts", lines, itemised=True)]


def _threshold(found: ScoreRange, threshold: Threshold) -> str:
    titles, several = found.setting.titles, len(threshold.conditions) > 1
    texts = (
        f"({c.text(titles)})" if several and is_disjunction(c) else c.text(titles)
        for c in threshold.conditions
    )
    return f"{labelled(threshold.prediction, titles)} if {joined(texts)}"


def _terms(found: ScoreRange) -> list[str]:
    setting, lines = found.setting, []
    word = proved(setting).capitalize() if found.tight or found.settled else "Searched"
    lists_deciders = found.settled is False and setting.images is None
    if lists_deciders and not found.complete:
        lines.append("Other sets of these features may change it too.")
    elif lists_deciders:
        needed = {name for names in found.deciders for name in names}
        idle = [named(c.feature, setting.titles) for c in found.ranges if c.feature not in needed]
        lines += (
            [f"To change it, there is never a need for {few(idle, word='or')}."] if idle else []
        )
    if images := _unknown_pixels(found)[0]:
        scope = Scope(None, found.question, setting)
        lines.append(f"{word}, {each_pixel(scope, images, 'marked')}.")
    elif found.ranges:
        # Categories are listed, since "is not missing" reads oddly of a value that is unknown.
        ranges = [replace(each, others=()).text(setting.titles) for each in found.ranges]
        ranges[FEW:] = [f"and {len(ranges) - FEW:,} more"] * (len(ranges) > FEW)
        lines.append(f"{word} over these possible values: {'; '.join(ranges)}.")
    if lists_deciders:
        lines += precision(c for each in found.thresholds for c in each.conditions)
    lines += valid_rows(setting)
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*map(printable, (*lines, *found.notes))]
