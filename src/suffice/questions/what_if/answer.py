"""The score and the decision of one row, over all the values of one feature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, ClassVar, Literal, Self

from suffice._moved import pickled_by_name
from suffice.results.answer import field_keys, field_loader
from suffice.results.condition import Condition, value_text
from suffice.results.formats.codec import Keys, malformed
from suffice.results.numbers import number
from suffice.results.question import Question, Setting
from suffice.results.table import TableAnswer
from suffice.results.text import counted, few, labelled, named
from suffice.results.wording.amounts import DIGITS, score_name
from suffice.results.wording.predictions import Prediction, cut_offs
from suffice.results.wording.scope import precision, provisos
from suffice.results.wording.statement import Statement, Wording

_LINES_SHOWN = 12


@dataclass(frozen=True)
class Line:
    condition: Condition
    score: float
    prediction: Any


@dataclass(frozen=True)
class _Saved:
    lines: tuple[Line, ...]
    own: int
    exhaustive: bool
    measure: Literal["score", "prediction", "label"]
    of: Any
    question: Question
    setting: Setting


@pickled_by_name
class WhatIf(TableAnswer):
    """A table with a line for each range or level of a feature, in rising order.

    Its columns are the `condition`, and the `score` and `prediction` that the row gets there. It
    prints as an outline, and any part of it is a plain table.

    Attributes
    ----------
    own
        The position of the line that holds the row's own value.
    exhaustive
        Whether the lines cover all the values. If not, each is a single value that was tried.
    measure, of
        What the score is: "score", the probability of the class `of` or what `Bands` cuts; a
        regressor's "prediction"; or, for a model that gives only a "label", 1 for that class.
    """

    kind: ClassVar[str] = "what_if"
    _metadata: ClassVar[list[str]] = ["own", "exhaustive", "measure", "of", "question", "setting"]
    own: int
    exhaustive: bool
    measure: Literal["score", "prediction", "label"]
    of: Any
    question: Question = Question("what_if")
    setting: Setting

    @property
    def feature(self) -> str:
        return str(self["condition"].iloc[0].feature)

    @property
    def lines(self) -> list[Line]:
        columns = (self[name].tolist() for name in ("condition", "score", "prediction"))
        return list(map(Line, *columns))

    @property
    def score_name(self) -> str:
        is_number = self.measure == "prediction"
        return "the prediction" if is_number else score_name(self.of, self.setting)

    @property
    def outline(self) -> list[str]:
        """Neighbouring lines that print alike are joined; if many remain, so are longer runs."""
        lines = self.lines
        runs = _runs(lines, [self._outcome([line]) for line in lines])
        if len(runs) > _LINES_SHOWN:
            keys, size = [line.prediction for line in lines], -(-len(lines) // _LINES_SHOWN)
            if self.measure == "prediction" or len(set(keys)) == 1:
                keys = [at // size for at in range(len(lines))]
            runs = _runs(lines, keys)
        return [f"{self._outcome(run)} {self._where([x.condition for x in run])}" for run in runs]

    def wording(self) -> Wording:
        own, setting, outline = self.lines[self.own], self.setting, self.outline
        if len(outline) > 2 * _LINES_SHOWN:
            more = len(outline) - _LINES_SHOWN
            outline[_LINES_SHOWN:] = [f"and {more:,} more changes of the decision, in the table"]
        name, held = named(self.feature, setting.titles), own.condition
        value = value_text(held.value, held.columns, held.dtype, setting.titles)
        now = Statement(f"With {name} = {value}, the model predicts {self._prediction(own)}.")
        lead = "With all else the same, it predicts"
        return Wording("What if", [now, Statement(lead, outline, itemised=True)], self._terms())

    def _prediction(self, line: Line) -> str:
        if self.measure == "prediction":
            return number(line.score, DIGITS + 1)
        bands, titles = self.setting.bands, self.setting.titles
        if bands is not None or self.measure == "label":
            return str(Prediction(line.prediction, None, line.score, bands, titles))
        return f"{labelled(line.prediction, titles)} (score {number(line.score, DIGITS)})"

    def _outcome(self, run: Sequence[Line]) -> str:
        digits, titles = DIGITS + (self.measure == "prediction"), self.setting.titles
        scores = [line.score for line in run]
        amount = " to ".join(dict.fromkeys(number(x, digits) for x in (min(scores), max(scores))))
        label = labelled(run[0].prediction, titles)
        outcomes = {"prediction": amount, "label": label, "score": f"{label} (score {amount})"}
        return outcomes[self.measure]

    def _where(self, conditions: list[Condition]) -> str:
        first, last, titles = conditions[0], conditions[-1], self.setting.titles
        if len(conditions) == 1:
            return f"if {first.text(titles)}"
        if first.ranges and last.ranges:
            joined = replace(first, ranges=((first.ranges[0][0], last.ranges[0][1]),))
        elif first.runs and last.runs:
            joined = replace(first, runs=((first.runs[0][0], last.runs[0][1]),))
        else:
            values = [
                value_text(v, c.columns, c.dtype, titles) for c in conditions for v in c.values
            ]
            return f"if {named(first.feature, titles)} is {few(values, _LINES_SHOWN, 'or')}"
        tried = f"at the {len(conditions):,} values tried with"
        return f"{'if' if self.exhaustive else tried} {joined.text(titles)}"

    def _terms(self) -> list[str]:
        setting, name = self.setting, named(self.feature, self.setting.titles)
        if not self.exhaustive:
            lines = [
                f"Only {counted(len(self), 'value')} of {name} were tried. Between them, the model "
                "may do otherwise."
            ]
        else:
            opening = "Tested" if setting.tested else "Exact"
            lines = [
                f"{opening}, over the values of {name} in the domain.",
                *precision(self["condition"]),
            ]
        if setting.bands is not None:
            lines.append(cut_offs(setting.bands, setting.titles))
        elif self.measure == "score":
            lines.append(f"The score is {self.score_name}.")
        return [*lines, *provisos(setting, held=True)]

    @classmethod
    def _keys(cls) -> Keys:
        return cls._envelope() | field_keys(_Saved)

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        held: _Saved = field_loader(_Saved)(saved, "")
        if not 0 <= held.own < len(held.lines) or held.question.row is None:
            raise malformed("", "lacks the row, or its own line")
        table = cls([vars(line) for line in held.lines])
        for name in cls._metadata:
            setattr(table, name, getattr(held, name))
        return table


def turns(found: WhatIf) -> list[tuple[Any, str]]:
    """Each stretch of values with one decision: that decision, and the stretch in words."""
    lines = [line for line in found.lines if not line.condition.missing]
    runs = _runs(lines, [line.prediction for line in lines])
    return [(run[0].prediction, found._where([x.condition for x in run])) for run in runs]


def _runs(lines: list[Line], keys: list[Any]) -> list[list[Line]]:
    """The lines that follow each other with one key. Levels need not follow each other."""
    pairs = [((key, line.condition.missing), line) for key, line in zip(keys, lines, strict=True)]
    if not any(line.condition.ranges or line.condition.runs for line in lines):
        places = {key: at for at, key in enumerate(dict.fromkeys(key for key, _ in pairs))}
        pairs.sort(key=lambda pair: places[pair[0]])
    return [[line for _, line in run] for _, run in groupby(pairs, lambda pair: pair[0])]
