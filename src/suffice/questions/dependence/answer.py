"""Which rows' predictions depend on some features, and by how much."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np
import pandas as pd

from suffice._moved import pickled_by_name
from suffice.results.answer import Table, layout_key
from suffice.results.condition import Condition
from suffice.results.formats.codec import (
    FLAG,
    TEXT,
    WHOLE,
    Codec,
    Keys,
    by_name,
    computed,
    entry,
    malformed,
    object_schema,
    one_of,
    optional,
    sequence,
)
from suffice.results.formats.parts import CONDITION, SETTING
from suffice.results.formats.tables import LAYOUT, RECORDS, TABLE, load_table, save_table
from suffice.results.formats.values import CELL, NUMBER
from suffice.results.numbers import number
from suffice.results.question import Question, Setting
from suffice.results.table import TableAnswer, load_lines
from suffice.results.text import counted, few, joined, labelled, named, percent, printable
from suffice.results.wording.amounts import DIGITS, score_name
from suffice.results.wording.scope import scope
from suffice.results.wording.statement import Statement, Wording

Measure: TypeAlias = Literal["score", "prediction", "own class", "label"]

_LINES_SHOWN, _CARRIERS_SHOWN = 12, 5
_SURE = 3.0
"""An amount is named only if it is this many standard errors from zero."""
LEAST_ROWS = 30
"""The mean of a smaller group is too much a matter of chance to be compared."""
_OWN_COLUMNS = ("prediction", "depends", "score", "gap")
_AMOUNTS = ["mean_score", "affected", "mean_gap", "mean_shift", "greatest_gap", "greatest_ratio"]
_PARTS = ("rows", "other_rows")
_TABLES = {
    "summary": ["group", "from", "to", "rows", "share"],
    "by_group": ["group", "rows", *_AMOUNTS],
    "decisions": ["group", "prediction", "rows", "share"],
    "carried": ["feature", "amount", "error"],
}
_FIELDS: dict[str, Codec] = {
    "features": sequence(TEXT),
    "measure": optional(one_of(*get_args(Measure))),
    "of": CELL,
    "unread": FLAG,
    "exhaustive": FLAG,
    "domain": optional(sequence(CONDITION)),
    "setting": SETTING,
}


def column_name(name: str) -> str:
    """That of a feature's column in the table."""
    return f"input_{name}" if name in _OWN_COLUMNS else name


def furthest_apart(by_group: pd.DataFrame) -> tuple[int, int] | None:
    """The groups with the highest and the lowest mean score, if two can be compared."""
    is_known = ~by_group["group"].astype(str).str.contains(" = missing(?: and |$)")
    means = by_group["mean_score"][is_known & (by_group["rows"] >= LEAST_ROWS)].dropna()
    order = means.sort_values(kind="stable").index.tolist()
    return (order[-1], order[0]) if means.nunique() > 1 else None


@pickled_by_name
class Dependence(TableAnswer):
    """A table with a line for each row, which prints as a summary. Any part of it is a plain table.

    Its columns are the rows' own values of the features; `prediction`; and `depends`, which is
    missing where that is not known. With `changed_` before their names come nearby values that
    change the prediction, and what the model's own `predict` then gives. Last come the `score`; the
    `gap`, the most that it can move; and with `furthest_`, the values and the score of that move.

    Attributes
    ----------
    features
        Those that were asked about.
    measure, of
        What the score is: "score", the probability of the class `of` or what `Bands` cuts; a
        regressor's "prediction"; the probability of each row's "own class"; or, for a model that
        gives only a "label", 1 for that class and else 0.
    unread
        Whether the model never reads the features, as when they are not among its columns.
    exhaustive
        Whether every value that the model tells apart was tried. If not, a gap may be greater.
    summary
        For each `group` of rows and each change `from` one prediction `to` another: how many
        `rows` it applies to, and their `share` of the group.
    by_group
        For each `group`: its `rows`, their `mean_score`, how many are `affected` by a gap, the
        `mean_gap`, the `mean_shift` (the same with its sign), the `greatest_gap`, and the
        `greatest_ratio` of a gap to its score.
    decisions
        For each `group` and `prediction`: the `rows`, and their `share` of the group.
    proxies
        The other features that tell most about these: the share of their uncertainty in the data
        that each removes, where that is a twentieth or more.
    carried
        If they are `unread`: the `amount` that each `feature` carries of the gap between the
        highest and the lowest mean score of a group, with its standard `error`. Else None.
    given
        The rows, if they are not the data.
    """

    kind: ClassVar[str] = "dependence"
    _metadata: ClassVar[list[str]] = [*_FIELDS, *_TABLES, "proxies", "given"]
    features: tuple[str, ...]
    summary: pd.DataFrame
    proxies: pd.Series[float]
    setting: Setting
    domain: tuple[Condition, ...] | None = None
    # The pickles of earlier releases lack the rest.
    measure: Measure | None = None
    of: Any = None
    unread = exhaustive = False
    by_group = decisions = pd.DataFrame()
    carried: pd.DataFrame | None = None
    given: Table = None

    @property
    def question(self) -> Question:
        """It is exact and global, with no options."""
        return Question(self.kind)

    @property
    def headline(self) -> str:
        if self.unread:
            return f"The model never reads {self._names}"
        least = "at least " * bool(self["depends"].isna().any())
        size = self._size(self["gap"].mean(), self.by_group) if self.measure == "prediction" else ""
        return (
            f"The prediction depends on {self._names} for {least}"
            f"{self._out_of_all(int(self['depends'].sum()))}{size}"
        )

    @property
    def amounts(self) -> str | None:
        """The headline of the scores, where it says more than that of the predictions."""
        if self.unread:
            return self._difference()
        if self.measure not in ("score", "own class"):
            return None
        count, least = int((self["gap"] > 0).sum()), "at least " * (not self.exhaustive)
        return (
            f"{self.score_name[0].upper()}{self.score_name[1:]} depends on {self._names} for "
            f"{least}{self._out_of_all(count)}{self._size(self['gap'].mean(), self.by_group)}"
        )

    @property
    def score_name(self) -> str:
        if self.measure == "label":
            return f"the share of {labelled(self.of, self.setting.titles)}"
        names = {
            "prediction": "the prediction",
            "own class": "the probability of a row's own class",
        }
        return names.get(self.measure or "") or score_name(self.of, self.setting)

    @property
    def carriers(self) -> list[tuple[str, float, float]]:
        """The features that surely carry most of the gap, with the amount and share of each."""
        if (table := self.carried) is None:
            return []
        sure = table[table["amount"].abs() > _SURE * table["error"]]
        first = sure.loc[sure["amount"].abs().nlargest(_CARRIERS_SHOWN).index]
        gap = float(table["amount"].sum())
        return [(name, x, x / gap) for name, x in zip(first.feature, first.amount, strict=True)]

    def direction(self, line: Mapping[Any, Any]) -> str | None:
        """Which way the scores on a line of `by_group` move, if there is one other group."""
        if len(self.by_group) != 2 or not abs(line["mean_shift"]) > line["mean_gap"] / 2:
            return None
        is_mixed = bool(abs(line["mean_shift"]) < line["mean_gap"] * (1 - 1e-9))
        return "mostly " * is_mixed + ("up" if line["mean_shift"] > 0 else "down")

    def wording(self) -> Wording:
        if self.unread:
            lead = f"{self.headline}, so changing only that changes no prediction. By group"
            claims = [(lead, self._outcomes()), (self.amounts, self._carrying())]
        elif self.measure == "prediction":
            claims = [(self.headline, self._gaps())]
        else:
            claims = [(self.headline, self._changes()), (self.amounts, self._gaps())]
        statements = [_listing(lead, list(lines)) for lead, lines in claims if lead]
        return Wording("Dependence", statements, [*self.remarks, *self.guarantee])

    @property
    def remarks(self) -> list[str]:
        """What helps to read it."""
        titles = self.setting.titles
        shares = [f"{named(name, titles)} ({percent(x)})" for name, x in self.proxies.items()]
        meaning = f"That is, changing only {self._names} can change the prediction."
        return [
            *([meaning] if self["depends"].any() else []),
            f"Likely proxies, with how much each tells of {self._names}: {few(shares)}. "
            "A prediction can depend on those instead."
            if shares
            else f"No other feature alone tells much of {self._names}.",
        ]

    @property
    def guarantee(self) -> list[str]:
        if self.unread:
            setting = self.setting
            return [
                f"Proved for every row: {self._names} has no effect of its own. The figures for "
                "the groups describe these rows, and name no cause.",
                *(scope(self) if {*self.features} & {*setting.dtypes, *setting.groups} else ()),
            ]
        unknown, lines = int(self["depends"].isna().sum()), []
        is_decided = not unknown or not self["depends"].all()
        is_exact = self.exhaustive or (is_decided and self.measure != "prediction")
        if unknown:
            lines.append(f"For {counted(unknown, 'row')}, no change was found, but one may exist.")
        if not self.exhaustive and self.measure not in (None, "label"):
            rest = " What follows is about the predictions." * is_exact
            lines.append(f"Not every value was tried, so the amounts may be greater.{rest}")
        return lines + (scope(self) if is_exact else [])

    @property
    def _names(self) -> str:
        return joined((named(name, self.setting.titles) for name in self.features), "or")

    def _out_of_all(self, count: int) -> str:
        return f"{count:,} of {counted(len(self), 'row')} ({percent(count / max(len(self), 1))})"

    def _size(self, mean: float, groups: pd.DataFrame) -> str:
        """A probability is not put as a share of itself."""
        if not mean > 0:
            return ""
        greatest, ratio = groups["greatest_gap"].max(), groups["greatest_ratio"].max(skipna=False)
        is_amount = self.of is None and self.measure != "own class" and np.isfinite(ratio)
        relative = f" (in relative terms, up to {percent(ratio)})" if is_amount else ""
        size = f"by {number(mean, DIGITS)} on average and up to {number(greatest, DIGITS)}"
        return f", {size}{relative}{'' if self.exhaustive else ', among the values tried'}"

    def _changes(self) -> Iterator[str]:
        for line in self.summary.to_dict("records"):
            before, after = (labelled(line[side], self.setting.titles) for side in ("from", "to"))
            yield (
                f"{printable(line['group'])}: {counted(line['rows'], 'row')} "
                f"({percent(line['share'])} of these) would go from {before} to {after}"
            )

    def _gaps(self) -> Iterator[str]:
        for at, line in enumerate(self.by_group.to_dict("records") * (len(self.by_group) > 1)):
            if line["affected"]:
                way = f"would move {way}" if (way := self.direction(line)) else "can move"
                share = percent(line["affected"] / line["rows"])
                size = self._size(line["mean_gap"], self.by_group[at : at + 1])
                yield f"{printable(line['group'])}: for {share} of these it {way}{size}"

    def _outcomes(self) -> Iterator[str]:
        totals = self.decisions.groupby("prediction", sort=False)["rows"].sum().astype(int)
        shown = totals.nsmallest(1).index if len(totals) == 2 else totals.nlargest(3).index
        shares = self.decisions.set_index(["group", "prediction"])["share"].to_dict()
        for line in self.by_group.to_dict("records"):
            parts = [
                f"{percent(shares.get((line['group'], label), 0))} get "
                + labelled(label, self.setting.titles)
                for label in shown
            ]
            if self.measure != "label":
                parts.append(
                    f"{self.score_name} is {number(line['mean_score'], DIGITS)} on average"
                )
            yield f"{printable(line['group'])}: {counted(line['rows'], 'row')}; {'; '.join(parts)}"

    def _difference(self) -> str | None:
        if (apart := furthest_apart(self.by_group)) is None:
            return None
        high, low = (self.by_group.iloc[group] for group in apart)
        gap = number(high["mean_score"] - low["mean_score"], DIGITS)
        return (
            f"On average, {self.score_name} is {gap} higher for {printable(high['group'])} than "
            f"for {printable(low['group'])}"
        )

    def _carrying(self) -> Iterator[str]:
        for name, amount, share in self.carriers:
            verb = "carries" if amount > 0 else "offsets"
            yield (
                f"{named(name, self.setting.titles)} {verb} about {number(abs(amount), 2)} of that "
                f"({abs(share):.0%})"
            )

    @classmethod
    def _keys(cls) -> Keys:
        tables = {name: _table_of(name, columns) for name, columns in _TABLES.items()}
        tables["carried"] = optional(tables["carried"])
        return {
            **cls._envelope(),
            **_FIELDS,
            "n_rows": computed(len, WHOLE),
            **tables,
            "proxies": by_name(NUMBER),
            "columns": sequence(TEXT),
            "index": computed(_own_index, optional(sequence(CELL))),
            "rows": _part(depends=True),
            "other_rows": _part(depends=False),
            "given": TABLE,
            "layout": layout_key(lambda table: [table.given]),
        }

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        if saved.get("measure") is None:
            raise malformed("", "is from a release that saved only a summary of the table")
        table = cls(_load_lines(saved))
        for name, codec in _FIELDS.items():
            setattr(table, name, codec.load(entry(saved, "", name), name))
        for name, columns in _TABLES.items():
            if name != "carried" or saved.get(name) is not None:
                setattr(table, name, load_lines(saved, name, columns))
        amounts = table.by_group[_AMOUNTS].drop(columns="affected")
        table.by_group[amounts.columns] = _numbers(amounts, "by_group")
        proxies = by_name(NUMBER).load(entry(saved, "", "proxies"), "proxies")
        table.proxies = pd.Series(proxies, dtype=float)
        layout = LAYOUT.load(entry(saved, "", "layout"), "layout")
        table.given = load_table(saved.get("given"), "given", table.setting, layout)
        return table


def _listing(lead: str, lines: list[str]) -> Statement:
    if len(lines) > _LINES_SHOWN + 1:
        lines[_LINES_SHOWN:] = [f"and {len(lines) - _LINES_SHOWN:,} more lines"]
    return Statement(lead, lines, itemised=True) if lines else Statement(f"{lead}.")


def _position(columns: Any) -> str:
    """The key of a line's position in the table."""
    return "row number" if "row" in columns else "row"


def _table_of(name: str, columns: list[str]) -> Codec:
    line = object_schema(f"{name}_line", **dict.fromkeys(columns, CELL))
    return Codec(save_table, schema={"type": "array", "items": line})


def _own_index(table: Dependence) -> pd.Index[Any] | None:
    return None if table.index.equals(pd.RangeIndex(len(table))) else table.index


def _part(*, depends: bool) -> Codec:
    """The key of the lines that depend or may, or of the others. Each has its position."""

    def lines_of(table: Dependence) -> pd.DataFrame:
        lines = pd.DataFrame(table).reset_index(drop=True)
        return lines[lines["depends"].fillna(True) == depends].reset_index(names=_position(lines))

    return computed(lines_of, Codec(save_table, schema=RECORDS))


def _load_lines(saved: Mapping[str, Any]) -> pd.DataFrame:
    columns = list(sequence(TEXT).load(entry(saved, "", "columns"), "columns"))
    numeric, key = ["score", "gap", "furthest_score"], _position(columns)
    if not {*_OWN_COLUMNS, *numeric, "changed_prediction"} <= set(columns):
        raise malformed("columns", "lacks some of the table's own")
    parts = [load_lines(saved, part, [key, *columns]).astype(object) for part in _PARTS]
    lines = pd.concat(parts).set_index(key).rename_axis(None)
    if set(lines.index) != set(range(len(lines))) or saved.get("n_rows") != len(lines):
        raise malformed("rows", "and other_rows do not have one line for each row")
    flags = [set(part["depends"]) for part in parts]
    if not (flags[0] <= {True, None} and flags[1] <= {False}):
        raise malformed("rows", "does not hold just the rows that depend, or may")
    lines = lines.sort_index().reset_index(drop=True).infer_objects()
    lines["depends"] = lines["depends"].astype("boolean" if None in flags[0] else "bool")
    lines[numeric] = _numbers(lines[numeric], "rows")
    if (index := optional(sequence(CELL)).load(saved.get("index"), "index")) is not None:
        if len(index) != len(lines):
            raise malformed("index", "does not have a label for each row")
        lines.index = pd.Index(index)
    return lines


def _numbers(table: pd.DataFrame, place: str) -> pd.DataFrame:
    try:
        return table.astype(np.float64)
    except (OverflowError, TypeError, ValueError):
        raise malformed(place, "has an amount that is no number") from None
