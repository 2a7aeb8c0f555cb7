"""Orthogonal DNFs: rules of which no two can fire together."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from suffice.errors import InputError, unknown
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Bools, Ints
from suffice.schema.column import Column
from suffice.schema.containers import check_distinct, open_table
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

_Term: TypeAlias = dict[int, bool]

MAX_NODES = 200_000
_TRUE_ABOVE = 0.5


class OrthogonalDNF:
    """A classifier that gives 1 where one of its terms holds, and 0 elsewhere.

    Parameters
    ----------
    terms
        Each a dict of column to bool. Every two must disagree on some column. The columns hold
        booleans, or numbers of which those above 0.5 are true; a missing value is false.
    """

    classes_ = (0, 1)

    def __init__(self, terms: Iterable[Mapping[Any, bool]]) -> None:
        if isinstance(terms, (str, Mapping)) or not isinstance(terms, Iterable):
            raise InputError(f"terms is {terms!r}. Give a list of dicts of column to bool.")
        self.terms = tuple(_checked(index, term) for index, term in enumerate(terms))
        _refuse_overlaps(self.terms)

    def predict(self, rows: Any) -> Ints:
        """The label of each row of a table, or of an array with columns x0, x1, ..."""
        frame, _ = open_table(rows, "table of rows", repeats=True)
        positions = _positions(self.terms, list(frame.columns))
        used = frame.columns[list(positions.values())]
        check_distinct((name for name in frame.columns if name in used), "The table of rows")
        truth = {name: _truth(name, frame.iloc[:, at]) for name, at in positions.items()}
        labels = np.zeros(len(frame), dtype=np.int64)
        for term in self.terms:
            labels |= np.all([truth[name] == wanted for name, wanted in term.items()], axis=0)
        return labels

    def __repr__(self) -> str:
        return f"OrthogonalDNF({list(self.terms)!r})"


def dnf_trees(dnf: OrthogonalDNF, schema: Schema) -> Trees:
    """The DNF as one decision tree or, if that grows too large, as a chain for each term."""
    positions = _positions(dnf.terms, schema.names)
    terms = [{positions[name]: wanted for name, wanted in term.items()} for term in dnf.terms]
    tree = _Tree(terms, MAX_NODES)
    trees = [tree] if tree.finished else [_Tree([term], np.inf) for term in terms]
    false_levels = {
        position: _false_levels(schema.columns[position])
        for position in positions.values()
        if schema.columns[position].kind == "category"
    }
    vote = Vote(
        values=np.concatenate([tree.labels for tree in trees], dtype=np.float64)[:, None],
        first_score=np.zeros(len(trees), dtype=np.int64),
        base=np.zeros(1),
        rule=CUT,
        cuts=np.array([0.5]),
    )
    splits = Splits.concatenate([tree.splits(false_levels) for tree in trees])
    return Trees(splits, vote, len(schema.columns))


class _Tree:
    """Shannon's expansion, always on the column that most of the remaining terms test."""

    def __init__(self, terms: list[_Term], max_nodes: float) -> None:
        self.columns: list[int] = []
        self.labels: list[bool] = []
        self.right: list[int] = []
        waiting: list[tuple[list[_Term], int | None]] = [(terms, None)]
        while waiting and len(self.columns) < max_nodes:
            live, right_of = waiting.pop()
            node = len(self.columns)
            if right_of is not None:
                self.right[right_of] = node
            tested = Counter(column for term in live for column in term)
            column = tested.most_common(1)[0][0] if tested else LEAF
            self.columns.append(column)
            self.labels.append(bool(live) and not tested)
            self.right.append(-1)
            if tested:
                waiting += [(_given(live, column, True), node), (_given(live, column, False), None)]
        self.finished = not waiting

    def splits(self, false_levels: Mapping[int, ValueSet]) -> Splits:
        column, size = np.array(self.columns), len(self.columns)
        set_of = {position: index for index, position in enumerate(false_levels)}
        return Splits(
            roots=np.zeros(1, dtype=np.int64),
            column=column,
            left=np.where(column == LEAF, -1, np.arange(size) + 1),
            right=np.array(self.right),
            threshold=np.full(size, _TRUE_ABOVE),
            missing_left=np.ones(size, dtype=np.bool_),
            stated=np.full(size, _TRUE_ABOVE),
            set_index=np.array([set_of.get(position, NO_SET) for position in self.columns]),
            sets=list(false_levels.values()),
        )


def _given(terms: list[_Term], column: int, value: bool) -> list[_Term]:
    """What is left to meet of the terms that allow this value."""
    return [
        {other: wanted for other, wanted in term.items() if other != column}
        for term in terms
        if term.get(column, value) == value
    ]


def _checked(index: int, term: Any) -> dict[str, bool]:
    if not isinstance(term, Mapping):
        raise InputError(f"Term {index} is {term!r}. Give a dict of column to bool.")
    for name, wanted in term.items():
        if not isinstance(wanted, (numbers.Real, np.bool_)) or wanted not in (0, 1):
            raise InputError(
                f"Term {index} gives {name!r} the value {wanted!r}. Use True or False."
            )
    return {str(name): bool(wanted) for name, wanted in term.items()}


def _refuse_overlaps(terms: Sequence[Mapping[str, bool]]) -> None:
    holders: Counter[tuple[str, bool]] = Counter()  # For each literal, a bitset of terms.
    for index, term in enumerate(terms):
        compatible = (1 << index) - 1
        for name, wanted in term.items():
            compatible &= ~holders[name, not wanted]
            holders[name, wanted] |= 1 << index
        if compatible:
            other = compatible.bit_length() - 1
            raise InputError(
                f"Terms {other} and {index} overlap: a row can meet both {terms[other]} and "
                f"{term}. Make every two terms disagree on some column."
            )


def _positions(terms: Sequence[Mapping[str, bool]], names: Sequence[str]) -> dict[str, int]:
    known = {name: position for position, name in enumerate(names)}
    try:
        return {name: known[name] for term in terms for name in term}
    except KeyError as error:
        raise unknown("column", error.args[0], names) from None


def _truth(name: str, values: pd.Series[Any]) -> Bools:
    if not all(isinstance(v, (numbers.Real, np.bool_)) for v in values.dropna().unique()):
        raise InputError(f"Column {name!r} is not Boolean. Convert it to True and False.")
    return values.astype("Float64").to_numpy(dtype=np.float64, na_value=0.0) > _TRUE_ABOVE


def _false_levels(column: Column) -> ValueSet:
    truth = _truth(column.name, pd.Series(column.levels, dtype=object))
    return ValueSet.of(np.flatnonzero(~truth))
