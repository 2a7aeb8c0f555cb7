"""The answer to a question about every row: whether the model has a property."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, ClassVar, Literal, Self

from suffice._moved import pickled_by_name
from suffice.results.answer import Answer, Table, layout_key
from suffice.results.condition import Condition
from suffice.results.first_use import on_first_use
from suffice.results.formats.codec import Keys, malformed, optional
from suffice.results.formats.parts import Added
from suffice.results.formats.tables import LAYOUT, TableLayout, cells_by_row, load_table
from suffice.results.formats.values import require_number
from suffice.results.numbers import number
from suffice.results.question import Question, Setting
from suffice.results.text import counted, few, joined, labelled, named, percent, printable
from suffice.results.wording import rows
from suffice.results.wording.amounts import DIGITS, at_most, score_name
from suffice.results.wording.predictions import cut_offs
from suffice.results.wording.scope import precision, proved, scope
from suffice.results.wording.statement import Statement, Wording, stated

_CELLS_SHOWN = 14
_CLOSE = 1.01
_VERBS = {
    ("ignores", True): "move",
    ("monotone", True): "fall",
    ("monotone", False): "rise",
    ("versus", True): "differ",
}


@pickled_by_name
@dataclass(frozen=True, eq=False)
class Gap:
    """The greatest move, fall or difference in the score lies between `low` and `high`.

    Attributes
    ----------
    low
        It is attained.
    high
        It is proved, beyond rounding. Where nothing is, it is 1 for a probability, else infinite.
    rows, scores
        A table of the two rows that attain `low`, and their scores; for "versus", one row, and the
        scores of the model and of the challenger. Nothing if no gap was found.
    of
        The class whose probability is the score there. `high` holds for every class.
    measure
        "prediction" for a regressor.
    """

    low: float
    high: float
    rows: Table = field(default=None, repr=False)
    scores: tuple[float, ...] = ()
    of: Any = None
    measure: Literal["score", "prediction"] = "score"


@pickled_by_name
@dataclass(frozen=True)
class Disagreement:
    """Of the `rows` of the data that meet all the `conditions`, two models part on `differing`.

    Where regressors differ on most rows, only those count on which they do by more than `beyond`.
    """

    conditions: tuple[Condition, ...]
    rows: int
    differing: int
    beyond: Added[float | None] = None


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Answer):
    """Whether the model ignores features, is monotone, or decides as another; true if it `holds`.

    Attributes
    ----------
    kind
        "ignores", "monotone" or "versus".
    holds
        True if it is proved, False if rows refute it, and None if neither was found.
    counterexample
        A table of those rows, which the model's own methods confirm: two, or one for "versus".
    predictions
        What the model gives them: their classes, or their scores for "monotone" and for a
        regressor. For "versus", what the model and the challenger give the row.
    gap
        By how much it can fail, in the score. None for a model that gives only labels. It is
        sought on first use, as by printing or saving, within a `time_limit` of its own.
    increasing, of
        For "monotone": which way the score should go, and the class whose probability it is.
    share, rules
        For "versus": the share of the data on which the two differ, and where that mostly is.
    tolerance, mean_gap
        For "versus" of regressors: how far apart their numbers may be, and still count as alike;
        and how far apart they are on the data, on average.
    challenger
        For "versus": the fingerprint of the second model.
    cause
        Why `holds` is None.
    domain
        The values of each feature that the check is about.
    """

    kind: Literal["ignores", "monotone", "versus"]
    features: tuple[str, ...]
    holds: bool | None
    counterexample: Table = None
    predictions: tuple[Any, ...] = ()
    gap: Added[Gap | None] = on_first_use(None)  # noqa: RUF009
    increasing: bool = True
    of: Any = None
    share: Added[float | None] = None
    rules: Added[tuple[Disagreement, ...]] = ()
    tolerance: Added[float | None] = None
    mean_gap: Added[float | None] = None
    challenger: Added[str | None] = None
    cause: str | None = None
    domain: tuple[Condition, ...] | None = None
    notes: tuple[str, ...] = ()
    setting: Setting
    _kinds: ClassVar[tuple[str, ...]] = ("ignores", "monotone", "versus")

    @property
    def question(self) -> Question:
        """It is exact and global, with no options."""
        return Question(self.kind)

    @property
    def fall(self) -> float | None:
        """For "monotone": how far the score of the counterexample moves the wrong way."""
        if self.kind != "monotone" or not self.predictions:
            return None
        return float(abs(self.predictions[0] - self.predictions[1]))

    def wording(self) -> Wording:
        return Wording("Check", [_claim(self), *_where(self), *_worst(self)], _details(self))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"gap": self.gap}

    def __bool__(self) -> bool:
        return self.holds is True

    def __repr__(self) -> str:
        return f"<Check: {self.kind} {self.features!r}, holds={self.holds}>"

    @classmethod
    def _keys(cls) -> Keys:
        layout = layout_key(lambda check: (check.counterexample, check.gap and check.gap.rows))
        return super()._keys() | {"layout": layout}

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        check, rows = super()._load(saved), saved.get("counterexample") or ()
        count = 1 if check.kind == "versus" else 2
        if (len(rows), len(check.predictions)) != ((count, 2) if check.holds is False else (0, 0)):
            raise malformed("counterexample", "does not have its rows, just if the check fails")
        if bool(check.features) != (count == 2) or (
            check.kind == "monotone" and check.features[1:]
        ):
            raise malformed("features", "has the wrong number of names")
        if (check.kind == "versus") != (check.share is not None):
            raise malformed("share", "belongs to a comparison of two models, and to each")
        for index, score in enumerate(check.predictions if _by_number(check) else ()):
            require_number(score, f"predictions[{index}]")
        if (gap := check.gap) is None:
            return check
        layout = optional(LAYOUT).load(saved.get("layout"), "layout") or TableLayout({}, {})
        table = load_table(gap.rows, "gap.rows", check.setting, layout)
        if (len(gap.rows or ()), len(gap.scores)) != ((count, 2) if gap.low else (0, 0)):
            raise malformed("gap", "does not have its rows and their scores, just if it is not 0")
        return replace(check, gap=replace(gap, rows=table))


def _by_number(check: Check) -> bool:
    """Whether its `predictions` are scores."""
    return check.kind == "monotone" or (check.gap is not None and check.gap.measure == "prediction")


def property_of(check: Check) -> str:
    """What is asserted if the check holds."""
    if check.kind == "versus":
        within = "" if check.tolerance is None else f", to within {number(check.tolerance)}"
        return f"the challenger always predicts as the model does{within}"
    if check.kind == "ignores":
        return f"no prediction depends on {_names(check)}"
    way = "lowers" if check.increasing else "raises"
    return f"raising {_names(check)} never {way} {_score(check)}"


def _violation(check: Check) -> str:
    if check.kind == "versus":
        within = "" if check.tolerance is None else f" by more than {number(check.tolerance)}"
        if not check.share:
            return f"the challenger can differ from the model{within}, though on no row of the data"
        mean = f", and by {number(check.mean_gap, DIGITS)} on average" if check.mean_gap else ""
        share = percent(check.share)
        return f"the challenger differs from the model{within} on {share} of the data{mean}"
    if check.kind == "ignores":
        return f"a prediction can depend on {_names(check)}"
    way = "lower" if check.increasing else "raise"
    return f"raising {_names(check)} can {way} {_score(check)}"


def headline(check: Check) -> str:
    if check.holds:
        rounding = ", beyond rounding" * (_by_number(check) and check.tolerance is None)
        return f"{proved(check.setting).capitalize()}: {property_of(check)}{rounding}."
    if check.holds is None:
        return f"Neither proved nor refuted: that {property_of(check)}."
    return f"Failed: {_violation(check)}."


def _claim(check: Check) -> Statement:
    if check.holds is not False or _is_worst(check):
        return Statement(headline(check))
    gives = "the model predicts"
    if check.kind == "monotone":
        gives = f"{_score(check)} is"
    texts = [labelled(label, check.setting.titles) for label in check.predictions]
    texts = _apart(check.predictions) if _by_number(check) else texts
    story = _story(check, check.counterexample, texts)
    return Statement(f"{headline(check)} For one row, {gives} {story}.")


def _is_worst(check: Check) -> bool:
    """Whether the counterexample is the worst case itself, and so is told once."""
    return _by_number(check) and check.gap is not None and check.gap.scores == check.predictions


def _story(check: Check, table: Any, texts: Sequence[str]) -> str:
    if check.kind == "versus":
        return f"{texts[0]}, and the challenger {texts[1]}"
    first, second = cells_by_row(table)
    changes = list(rows.changes(first, second, check.setting))
    before = joined(f"{c.name} = {c.before}" for c in changes)
    after = joined(f"{c.name} = {c.after}" for c in changes)
    return f"{texts[0]} with {before}, but {texts[1]} with {after}"


def _where(check: Check) -> list[Statement]:
    return [
        stated(
            f"They differ{f' by more than {number(rule.beyond)}' if rule.beyond else ''} on "
            f"{rule.differing:,} of the {counted(rule.rows, 'row')} where",
            rule.conditions,
            check.setting.titles,
        )
        for rule in check.rules
    ]


def _worst(check: Check) -> list[Statement]:
    """The gap, unless it only says again that the check holds."""
    gap, setting = check.gap, check.setting
    if gap is None or (check.holds and not gap.high and _by_number(check)):
        return []
    name = "the prediction" if gap.measure == "prediction" else score_name(gap.of, setting)
    verb, word = _VERBS[check.kind, check.increasing], proved(setting)
    if not gap.high:
        return [Statement(f"It is {word} that {name} does not {verb} at all, beyond rounding.")]
    if not gap.low:
        bound = f"It is {word} that {name} never {verb}s by more than {at_most(gap.high)}."
        return [Statement(bound)] * _is_bounded(gap)
    size = number(gap.low, DIGITS)
    if gap.of is None and min(gap.scores) > 0:
        size += f" ({percent(gap.low / gap.scores[0])})"
    opening = "At worst" if gap.high <= _CLOSE * gap.low else "In the worst case found"
    gives = "the model gives" if check.kind == "versus" else "it is"
    story = _story(check, gap.rows, _apart(gap.scores))
    bound = f" It is {word} never to {verb} by more than {at_most(gap.high)}."
    if not _is_bounded(gap):
        bound = " A greater gap is not ruled out." * (gap.high > _CLOSE * gap.low)
    return [Statement(f"{opening}, {name} {verb}s by {size}: {gives} {story}.{bound}")]


def _is_bounded(gap: Gap) -> bool:
    """Whether `high` says more than is true of any model."""
    return gap.high < (math.inf if gap.of is None else 1)


def _details(check: Check) -> list[str]:
    setting, lines = check.setting, [check.cause] if check.cause else []
    worst = None if check.gap is None else check.gap.rows
    if check.holds is False and not _is_worst(check):
        lines += _shared_cells(
            "That row" if worst is None else "The first example", check.counterexample, setting
        )
    if worst is not None:
        lines += _shared_cells("The worst case", worst, setting)
    if check.holds or (check.gap and _is_bounded(check.gap)):
        lines += scope(check)
    lines += precision(c for rule in check.rules for c in rule.conditions)
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*map(printable, (*lines, *check.notes))]


def _shared_cells(subject: str, table: Any, setting: Setting) -> list[str]:
    first, *others = cells_by_row(table)
    same = {name: x for name, x in first.items() if all(x == row[name] for row in others)}
    texts = rows.cell_texts(same, setting).items()
    cells = [f"{named(name, setting.titles)} = {text}" for name, text in texts]
    return [f"{subject} has {few(cells, _CELLS_SHOWN)}."] if cells else []


def _score(check: Check) -> str:
    """For "monotone", what is to rise or fall."""
    is_number = check.of is None and check.setting.bands is None
    return "the prediction" if is_number else score_name(check.of, check.setting)


def _names(check: Check) -> str:
    return joined((named(name, check.setting.titles) for name in check.features), "or")


def _apart(scores: Sequence[float]) -> list[str]:
    """Scores get as many digits as tell them apart."""
    pairs = ([number(score, digits) for score in scores] for digits in count(DIGITS))
    return next(pair for pair in pairs if pair[0] != pair[1] or len(set(scores)) < 2)
