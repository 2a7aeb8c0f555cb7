"""A model and its challenger, read so that both take the same coded rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic

import numpy as np
import pandas as pd

from suffice.context.context import Context
from suffice.context.query import C_co
from suffice.context.validation import open_context
from suffice.errors import InputError, listed
from suffice.questions.checks.terms import scores_of
from suffice.questions.score import Score
from suffice.readers.nesting import unbanded
from suffice.readers.registry import interface_of
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column, dtype_holding
from suffice.schema.derivation import Derivation
from suffice.schema.domain import Domain
from suffice.schema.features import Features

_ALIKE = 1e-4
"""Two regressors are alike if they differ by less than this share of the greatest prediction in the
data. That is clear of what single precision does to a sum of many trees."""


@dataclass(frozen=True, eq=False)
class Rivals(Generic[C_co]):
    context: C_co
    """The model's, with any more columns that the challenger reads."""
    challenger: Context
    inputs: list[int]
    """Where the challenger's columns are in an extended row."""

    def rows(self, rows: Floats) -> Floats:
        """Coded rows, as the challenger takes them."""
        taken = self.context.schema.extended(rows)[:, self.inputs]
        taken[:, list(self.challenger.unread)] = 0
        return np.ascontiguousarray(taken)

    def predictions(self, rows: Floats, as_read: bool = False) -> tuple[Any, Any]:
        """Labels, or numbers: those of the models themselves, or of their faster forms."""

        def of(each: Context, rows: Floats) -> Any:
            predict = each.predict if as_read and not each.tested else each.black_box.predict
            return each.scores(rows) if each.regressor else each.classes.decode(predict(rows))

        return of(self.context, rows), of(self.challenger, self.rows(rows))

    def differ(self, rows: Floats, beyond: float | None = None, as_read: bool = False) -> Bools:
        """Regressors differ if they are further apart than `beyond`, or else the `tolerance`."""
        own, other = self.predictions(rows, as_read)
        if self.tolerance is not None:
            return np.asarray(np.abs(own - other) > (beyond or self.tolerance))
        return np.asarray(own.astype(object) != other.astype(object))

    @cached_property
    def data_gaps(self) -> Floats:
        """For regressors: how far apart they are on each row of the data."""
        return np.asarray(np.abs(np.subtract(*self.predictions(self.context.data))))

    @property
    def mean_gap(self) -> float | None:
        return float(self.data_gaps.mean()) if self.context.regressor else None

    @cached_property
    def tolerance(self) -> float | None:
        """For regressors."""
        if not self.context.regressor:
            return None
        return float(f"{_ALIKE * np.abs(self.context.data_scores).max():.1g}")

    @cached_property
    def domain(self) -> Domain:
        """The rows that lie in the domain of both."""
        domain, box = self.context.domain, list(self.context.domain.box)
        for own, at in enumerate(self.inputs):
            stated = at >= len(box) or domain.schema.names[at] in self.context.stated_domain
            if not stated and own not in self.challenger.unread:
                box[at] &= self.challenger.domain.box[own]
        return domain.within(tuple(box))

    @cached_property
    def scores(self) -> list[tuple[Score, Score]]:
        """Each score of the model, with the challenger's that means the same."""
        challenger, pairs = self.challenger, []
        others = {score.of: score for score in scores_of(challenger)}
        for score in scores_of(self.context):
            if score.of in others:
                pairs.append((score, others[score.of]))
        return pairs

    @property
    def classes(self) -> list[int]:
        """The challenger's number for each of the model's classes, if both declare theirs."""
        return list(map(self.challenger.classes.labels.index, self.context.classes.labels))

    @cached_property
    def are_twins(self) -> bool:
        """Whether they were read as the very same classifier."""
        forms = self.context.form.on_inputs, self.challenger.form
        names = self.context.schema.of_model.names, self.challenger.schema.names
        labels = self.context.classes.labels, self.challenger.classes.labels
        kinds = {type(unbanded(each.model)) for each in (self.context, self.challenger)}
        if (
            self.context.regressor
            or self.challenger.tested
            or names[0] != names[1]
            or len(kinds) > 1
        ):
            return False
        first, second = (form.content for form in forms)
        return first is not None and labels[0] == labels[1] and _equal(first, second)


def rivals_of(context: C_co, challenger: Any) -> Rivals[C_co]:  # type: ignore[misc]
    if isinstance(challenger, Rivals):  # A report reads it before it shares out its time.
        return challenger
    schema, data = context.whole_data()
    table, interface = schema.decode(data), interface_of(challenger)
    if isinstance(table, pd.DataFrame) and interface.names is not None:
        wanted = interface.names_in([*schema.whole.names, *context.others]) or ()
        table = table.assign(**{n: context.others[n].array for n in wanted if n in context.others})
    try:
        seeds = context.random_state, context.n_threads
        second = open_context(Context, challenger, table, "independent", None, None, *seeds)
    except InputError as error:
        raise InputError(
            "The challenger does not suit the model's data. " + error.args[0]
        ) from error
    _check_classes(context, second)
    context = _reading(context, second)
    names = [column.name for column in context.schema.extended_columns]
    inputs = list(map(names.index, second.schema.names))
    return Rivals(context, _coded_like(second, context, inputs), inputs)


def _check_classes(context: Context, challenger: Context) -> None:
    if context.regressor != challenger.regressor:
        kinds = "numbers, and the challenger classes", "classes, and the challenger numbers"
        raise InputError(
            f"The model gives {kinds[challenger.regressor]}. Cut the numbers into the same classes "
            "with Bands."
        )
    own, other = (set(each.classes.labels) for each in (context, challenger))
    # A function tells only the labels that it has given so far.
    fits = (own <= other or not challenger.classes.declared) and own & other
    if not context.regressor and not (fits and (other <= own or not context.classes.declared)):
        raise InputError(
            f"The model has the classes {listed(context.classes.labels)}, but the challenger "
            f"{listed(challenger.classes.labels)}. Give both the same labels, as Bands can."
        )


def _reading(context: C_co, challenger: Context) -> C_co:  # type: ignore[misc]
    """The context with the columns that only the challenger reads."""
    theirs, codes = challenger.whole_data()
    read = {name for at, name in enumerate(theirs.names) if at not in challenger.unread}
    known = {column.name for column in context.schema.extended_columns}
    added = [at for at, name in enumerate(theirs.names) if name not in known]
    restored = {at: kept for at, kept in context.unread.items() if kept[0].name in read}
    if not added and not restored:
        return context
    schema = context.schema.with_columns({at: column for at, (column, _) in restored.items()})
    data = np.hstack([context.data, codes[:, added]])
    for at, (_, values) in restored.items():
        data[:, at] = values
    if added and schema.derivation is not None:
        raise InputError(
            f"Only the challenger takes {listed(theirs.names[at] for at in added)}, and some "
            "columns are derived. Explain the challenger instead, and compare it with the model."
        )
    if added:
        columns = (*schema.columns, *(theirs.columns[at] for at in added))
        derivation = Derivation((), tuple(range(len(schema.columns))))
        schema = replace(schema, columns=columns, derivation=derivation)
    unread = {at: kept for at, kept in context.unread.items() if at not in restored}
    features = Features.of(schema, context.groups)
    return replace(context, data=data, unread=unread, features=features)._read_on(schema=schema)


def _coded_like(challenger: Context, context: Context, inputs: list[int]) -> Context:
    """The challenger's context, with the model's codes for the categories."""
    changed: dict[int, Column] = {}
    for own, at in enumerate(inputs):
        column, levels = challenger.schema.columns[own], context.schema.extended_columns[at].levels
        if not column.unread and column.levels[: len(levels)] != levels:
            levels = tuple(dict.fromkeys([*levels, *column.levels]))
            changed[own] = replace(column, levels=levels, dtype=dtype_holding(column.dtype, levels))
    if not changed:
        return challenger
    data = Rivals(context, challenger, inputs).rows(context.data)
    return replace(challenger, data=data)._read_on(schema=challenger.schema.with_columns(changed))


def _equal(first: Any, second: Any) -> bool:
    """Of nested lists of arrays and plain values."""
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_equal, first, second))
    return type(first) is type(second) and bool(first == second)
