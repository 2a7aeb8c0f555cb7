"""The columns that are asked about, which the model need not take, and their groups."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from suffice.context.context import Context
from suffice.distributions.binning import bin_of, row_numbers
from suffice.errors import InputError, listed, unknown
from suffice.questions.dependence.answer import LEAST_ROWS, Measure
from suffice.questions.score import Score
from suffice.results.condition import Condition
from suffice.results.option_checks import names_of
from suffice.results.wording.rows import kept_values
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.column import Column
from suffice.schema.containers import open_table

_MOST_GROUPS, _MOST_NUMBERS = 50, 10
_QUARTILES = (0.25, 0.5, 0.75)
_ROWS, _BINS = 4000, 10
_LEAST_SHARE = 0.05
_SEED = 107


class Cells(NamedTuple):
    """One column of some rows."""

    column: Column
    codes: Floats

    @classmethod
    def of(cls, name: str, values: "pd.Series[Any]") -> Self:
        column = Column.of(name, values)
        return cls(column, column.encode(values))


class Groups(NamedTuple):
    of_row: Ints
    names: list[str]


@dataclass(frozen=True, eq=False)
class Protected:
    """Features of the model, or other columns of the data."""

    context: Context
    members: frozenset[int]
    others: tuple[str, ...]

    @classmethod
    def of(cls, context: Context, given: Any, option: str = "features") -> Self:
        names, features = list(dict.fromkeys(map(str, names_of(given, option)))), context.features
        if not names:
            raise InputError("No feature is named. Name at least one, such as ['sex'].")
        others = tuple(name for name in names if name not in features.names)
        for name in set(others) - set(context.others):
            raise unknown("feature", name, [*features.names, *context.others])
        return cls(context, features.indices(set(names) - set(others)), others)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.context.features.named(self.members), *self.others)

    @property
    def columns(self) -> list[int]:
        return [at for unit in sorted(self.members) for at in self.context.features.columns[unit]]

    @property
    def unread(self) -> bool:
        """Whether the model never reads them."""
        context, tested = self.context, self.context.form.tested
        return all(at in context.unread or not tested[at] for at in self.columns)

    def cells(self, coded: Floats, rows: Any = None) -> list[Cells]:
        """Their columns in a table, by default the data. `coded` is that table."""
        return list(self._cells(coded, rows))

    def _cells(self, coded: Floats, rows: Any) -> Iterator[Cells]:
        context, schema = self.context, self.context.schema
        for at in self.columns:
            if at not in context.unread:
                yield Cells(schema.columns[at], coded[:, at])
            elif rows is None:
                yield Cells(*context.unread[at])
            else:
                yield Cells.of(schema.names[at], schema.select(rows).iloc[:, at])
        table = context.others if rows is None or not self.others else _as_frame(rows)
        if absent := [name for name in self.others if name not in table]:
            raise InputError(f"The rows lack the columns {listed(absent)}. Add them.")
        yield from (Cells.of(name, table[name]) for name in self.others)

    def groups(self, cells: list[Cells]) -> Groups:
        """Rows that agree on them, with numbers and dates cut at their quartiles."""
        features = self.context.features
        alone = [len(features.columns[features.of_column[at]]) == 1 for at in self.columns]
        alone += [True] * len(self.others)
        edges = {
            each.column.name: _quantiles(each.codes, _QUARTILES)
            for each, is_alone in zip(cells, alone, strict=True)
            if is_alone and (each.column.numeric or each.column.dtype.kind == "M")
            if len(pd.unique(each.codes)) > _MOST_NUMBERS
        }
        keys = [bin_of(x, edges[c.name]) if c.name in edges else x for c, x in cells]
        of_row = row_numbers(np.column_stack(keys).astype(np.float64), sort=True)
        sizes = np.bincount(of_row)
        kept = np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]
        kept = np.sort(kept if len(sizes) <= _MOST_GROUPS else kept[sizes[kept] >= LEAST_ROWS])
        parts = ([Cells(c, codes[of_row == group]) for c, codes in cells] for group in kept)
        names = [self._group_name(part, edges) for part in parts]
        if len(kept) < len(sizes):  # Of too many groups, the small ones make one.
            of_row = np.where(np.isin(of_row, kept), np.searchsorted(kept, of_row), len(kept))
            names.append("all other rows" if names else "all rows")
        return Groups(of_row, names)

    def _group_name(self, cells: list[Cells], ranged: Iterable[str]) -> str:
        setting, row = self.context.setting, {c.name: c.value(codes[0]) for c, codes in cells}
        texts = dict(zip(self.names, kept_values(self.names, row, setting), strict=True))
        for column, codes in cells:
            if column.name in ranged and row[column.name] is not None:
                span, name = (float(codes.min()), float(codes.max())), column.name
                if column.kind == "category":
                    first, last = map(column.value, span)
                    condition = Condition(name, (name,), None, runs=((first, last),))
                else:
                    condition = Condition(name, (name,), None, (span,), dtype=column.storage.name)
                owner = (f for f in self.names if name in setting.groups.get(f, (f,)))
                texts[next(owner)] = condition.text(setting.titles)
        return " and ".join(texts.values())

    def proxies(self) -> "pd.Series[float]":
        """Which other features tell most about these, in the data; the greatest first.

        The measure is Theil's uncertainty coefficient, less that of shuffled rows.
        """
        context = self.context
        rng, features, columns = context.rng(_SEED), context.features, context.schema.columns
        chosen = rng.permutation(len(context.data))[:_ROWS]
        rows = context.data[chosen]
        target = _jointly([Cells(c, codes[chosen]) for c, codes in self.cells(context.data)])
        shuffled, entropy, shares = rng.permutation(target), _entropy(target), {}
        for unit in sorted(features.all - self.members) if entropy else ():
            other = _jointly([Cells(columns[at], rows[:, at]) for at in features.columns[unit]])
            other *= target.max() + 1
            told = _entropy(other + shuffled) - _entropy(other + target)
            shares[features.names[unit]] = told / entropy
        found = pd.Series(shares, dtype=float).sort_values(ascending=False, kind="stable")
        return found[found >= _LEAST_SHARE]


def scores_by_row(context: Context, of: Any, labels: Ints) -> list[tuple[Score, Ints]]:
    """Each score with the rows for which it counts: among many classes, by default their own."""
    has_one = of is not None or context.regressor or context.bands or len(context.classes) == 2
    if has_one or not len(labels):
        return [(Score.of_row(context, of, 0), np.arange(len(labels)))]
    classes = np.unique(labels).tolist()
    return [(Score.of_row(context, of, each), np.flatnonzero(labels == each)) for each in classes]


def measure_of(scores: list[tuple[Score, Ints]]) -> tuple[Measure, Any]:
    """`Dependence.measure` and `Dependence.of`."""
    (score, _), *others = scores
    if not others:
        return score.measure, score.of
    return "label" if score.is_label else "own class", None


def _as_frame(rows: Any) -> pd.DataFrame:
    return open_table(pd.DataFrame(rows) if isinstance(rows, list) else rows, "table of rows")[0]


def _quantiles(values: Floats, shares: Any) -> Floats:
    finite = values[np.isfinite(values)]
    return np.quantile(finite, shares) if len(finite) else np.zeros(1)


def _jointly(cells: list[Cells]) -> Ints:
    """A number for each combination of values, with those of a number in bins."""
    shares = np.linspace(0, 1, _BINS + 1)[1:-1]
    keys = [bin_of(x, _quantiles(x, shares)) if column.numeric else x for column, x in cells]
    return row_numbers(np.column_stack(keys).astype(np.float64))


def _entropy(codes: Ints) -> float:
    shares = np.bincount(pd.factorize(codes)[0]) / len(codes)
    return float(-shares @ np.log(shares))
