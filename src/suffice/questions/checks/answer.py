"""The answer to a question about every row: whether the model has a property."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar, Literal, Self

from suffice._moved import pickled_by_name
from suffice.results.answer import Answer, Table
from suffice.results.condition import Condition
from suffice.results.formats.codec import malformed
from suffice.results.formats.tables import cells_by_row
from suffice.results.formats.values import require_number
from suffice.results.numbers import number
from suffice.results.question import Question, Setting
from suffice.results.text import few, joined, labelled, named, printable
from suffice.results.wording import rows
from suffice.results.wording.predictions import cut_offs
from suffice.results.wording.scope import proved, scope
from suffice.results.wording.statement import Statement, Wording

_CELLS_SHOWN = 14


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Answer):
    """Whether the model ignores some features, or is monotone in one. It is true if it `holds`.

    Attributes
    ----------
    kind
        "ignores" or "monotone".
    holds
        True if it is proved, False if two rows refute it, and None if neither was found.
    counterexample
        A table of those two rows, which the model's own methods confirm.
    predictions
        What the model gives them: their classes for "ignores", and their scores for "monotone".
    increasing, of
        For "monotone": which way the score should go, and the class whose probability it is.
    cause
        Why `holds` is None.
    domain
        The values of each feature that the check is about.
    """

    kind: Literal["ignores", "monotone"]
    features: tuple[str, ...]
    holds: bool | None
    counterexample: Table = None
    predictions: tuple[Any, ...] = ()
    increasing: bool = True
    of: Any = None
    cause: str | None = None
    domain: tuple[Condition, ...] | None = None
    notes: tuple[str, ...] = ()
    setting: Setting
    _kinds: ClassVar[tuple[str, ...]] = ("ignores", "monotone")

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
        return Wording("Check", [_claim(self)], _details(self))

    def __bool__(self) -> bool:
        return self.holds is True

    def __repr__(self) -> str:
        return f"<Check: {self.kind} {self.features!r}, holds={self.holds}>"

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        check, rows = super()._load(saved), saved.get("counterexample") or ()
        if not len(rows) == len(check.predictions) == 2 * (check.holds is False):
            raise malformed("counterexample", "does not have two rows, just if the check fails")
        if not check.features or (check.kind == "monotone" and check.features[1:]):
            raise malformed("features", "has the wrong number of names")
        for index, score in enumerate(check.predictions if check.kind == "monotone" else ()):
            require_number(score, f"predictions[{index}]")
        return check


def property_of(check: Check) -> str:
    """What is asserted if the check holds."""
    names = joined((named(name, check.setting.titles) for name in check.features), "or")
    if check.kind == "ignores":
        return f"no prediction depends on {names}"
    return f"raising {names} never {'lowers' if check.increasing else 'raises'} {_score(check)}"


def _violation(check: Check) -> str:
    names = joined((named(name, check.setting.titles) for name in check.features), "or")
    if check.kind == "ignores":
        return f"a prediction can depend on {names}"
    return f"raising {names} can {'lower' if check.increasing else 'raise'} {_score(check)}"


def headline(check: Check) -> str:
    if check.holds:
        rounding = ", beyond rounding" * (check.kind == "monotone")
        return f"{proved(check.setting).capitalize()}: {property_of(check)}{rounding}."
    if check.holds is None:
        return f"Neither proved nor refuted: that {property_of(check)}."
    return f"Failed: {_violation(check)}."


def _claim(check: Check) -> Statement:
    if check.holds is not False:
        return Statement(headline(check))
    first, second = cells_by_row(check.counterexample)
    changes = list(rows.changes(first, second, check.setting))
    before, after = _predictions(check)
    gives = "the model predicts" if check.kind == "ignores" else f"{_score(check)} is"
    return Statement(
        f"{headline(check)} For one row, {gives} {before} with "
        f"{joined(f'{c.name} = {c.before}' for c in changes)}, but {after} with "
        f"{joined(f'{c.name} = {c.after}' for c in changes)}."
    )


def _details(check: Check) -> list[str]:
    setting, lines = check.setting, [check.cause] if check.cause else []
    if check.holds is False:
        first, second = cells_by_row(check.counterexample)
        same = rows.cell_texts({n: x for n, x in first.items() if x == second[n]}, setting)
        cells = [f"{named(name, setting.titles)} = {text}" for name, text in same.items()]
        lines += [f"That row has {few(cells, _CELLS_SHOWN)}."] if cells else []
    elif check.holds:
        lines += scope(check)
    if setting.bands is not None:
        lines.append(cut_offs(setting.bands, setting.titles))
    return [*map(printable, (*lines, *check.notes))]


def _score(check: Check) -> str:
    if check.of is None:
        return "the score"
    return f"the probability of {labelled(check.of, check.setting.titles)}"


def _predictions(check: Check) -> list[str]:
    """Scores get as many digits as tell them apart."""
    if check.kind == "ignores":
        return [labelled(label, check.setting.titles) for label in check.predictions]
    pairs = ([number(score, digits) for score in check.predictions] for digits in count(3))
    return next(pair for pair in pairs if pair[0] != pair[1] or len(set(check.predictions)) < 2)
