"""Compares a form with the model's own `predict`, on the data and where a misreading would show."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import joblib
import numpy as np

from suffice.errors import InputError, summary
from suffice.models.form import BlackBox, Form
from suffice.models.network import UNSURE, Network
from suffice.readers.cutoffs import Banded
from suffice.readers.interface import UnreadableError
from suffice.readers.probes import MOST_CELLS, PROBES, REACHES, ROWS_PER_VALUE, OddValue, Probes
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.table import Schema

_DATA_WALKS = 5_000_000
"""All the data is compared, unless its rows times the model's trees come to more."""
_LEAST_DATA_ROWS = 512
_STRICT_ROUNDS = 8
_CALLS_ON_ODD_VALUES = 32
_BESIDE_A_CUT = 16


class SelfCheck:
    def __init__(self, form: Form, black_box: BlackBox, data: Floats, n_threads: int) -> None:
        self._black_box, self._data, self._n_threads = black_box, data, n_threads
        self._columns = black_box.schema.columns
        self._probes = PROBES[type(form)](form, self._columns, data)

    def run(self, *, strict: bool = False) -> None:
        """Raise `UnreadableError` if the two differ, `InputError` if the model refuses the data.

        A `strict` check compares several times as many rows.
        """
        rounds = _STRICT_ROUNDS if strict else 1
        count = rounds * max(_LEAST_DATA_ROWS, _DATA_WALKS // self._probes.walks_per_row)
        rows = _representatives(self._data, count)
        self._compare(rows, self._classes(rows), "of the data")
        # The rows from here on are ours, so what the library thinks of them is not for the user.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for _ in range(rounds):
                self._compare_probes(self._probes)

    def _compare_probes(self, probes: Probes[Any]) -> None:
        critical = probes.critical().items()
        bases = np.vstack([self._compare_furthest(draw, which) for which, draw in critical])
        self._compare_furthest(partial(probes.at_every_value, bases), "with each small value")
        self._compare_furthest(probes.anywhere, "drawn from the whole domain")
        self._compare_odd_values(probes, bases)

    def _compare_furthest(self, draw: Callable[[int], Floats], which: str) -> Floats:
        """Goes as far beyond the data's range as the model lets it. Returns the rows."""
        for reach in REACHES:
            rows = draw(reach)
            try:
                self._compare_ours(rows, which)
            except InputError as error:
                refusal = error.__cause__ or error
            else:
                return rows
        raise UnreadableError(
            f"its predict refuses rows within the data's range ({summary(refusal)})"
        )

    def _compare_ours(self, rows: Floats, which: str) -> None:
        """Rows on which a network claims nothing are left out: the model may overflow on them."""
        ours = self._classes(rows)
        self._compare(rows[ours != UNSURE], ours[ours != UNSURE], which)

    def _classes(self, rows: Floats) -> Ints:
        if not len(rows):
            return np.empty(0, dtype=np.int64)
        return self._probes.classes(rows, self._n_threads)

    def _compare(self, rows: Floats, ours: Ints, which: str) -> None:
        differing = np.flatnonzero((ours != self._black_box.predict(rows)) & (ours != UNSURE))
        if not len(differing):
            return
        # A forest on several threads sums its trees in any order, so its ties fall either way.
        with joblib.parallel_config(backend="sequential"):
            wrong = ours[differing] != self._black_box.predict(rows[differing])
        if wrong.any():
            raise UnreadableError(
                f"what was read differs from its own predict on {wrong.sum():,} of "
                f"{len(rows):,} rows {which}"
            )

    def _compare_odd_values(self, probes: Probes[Any], bases: Floats) -> None:
        """Values that the model refuses are isolated by halving, and left out."""
        odd = probes.odd_values()
        kinds = [
            [(j, value) for j, value in odd if is_kind(value)]
            for is_kind in (math.isfinite, math.isnan, math.isinf)
        ]
        most = max(1, MOST_CELLS // (ROWS_PER_VALUE * len(self._columns)))
        for values in kinds:
            batches = [values[:most]] if values else []
            for _ in range(_CALLS_ON_ODD_VALUES):
                if batches:
                    batches += self._halves_if_refused(partial(probes.some, bases), batches.pop())

    def _halves_if_refused(
        self, some_rows: Callable[[int], Floats], batch: list[OddValue]
    ) -> list[list[OddValue]]:
        positions, values = (np.repeat(part, ROWS_PER_VALUE) for part in zip(*batch, strict=True))
        rows = some_rows(len(values))
        rows[np.arange(len(rows)), positions] = values
        try:
            self._compare(rows, self._classes(rows), "with unseen, missing or infinite values")
        except InputError as error:
            if len(batch) > 1:
                return [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            column = self._columns[positions[0]]
            if np.isfinite(values[0]):  # Every level is in the domain of exact questions.
                raise UnreadableError(
                    f"its predict refuses the category {column.value(values[0])!r} of column "
                    f"{column.name!r}"
                ) from error
        return []


class CutCheck:
    """The self-check of other cuts on the same model, cheap enough for every question.

    The model scores many rows once. Classes follow scores in order, so a cut that is lost or
    misplaced shows on the rows whose scores are nearest to it, or on the extremes.
    """

    def __init__(self, form: Form, model: Banded, schema: Schema, data: Floats) -> None:
        probes = PROBES[type(form)](form, schema.columns, data)
        drawn = [_representatives(data, _LEAST_DATA_ROWS), *map(probes.anywhere, REACHES)]
        rows, scores = [data[:0]], [np.empty(0)]
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for some in drawn:
                # It may refuse rows beyond the data. On one thread, its sums have one order.
                with suppress(Exception), joblib.parallel_config(backend="sequential"):
                    scores.append(model._numbers(schema.decode_for_model(some)))
                    rows.append(some)
        found, first = np.unique(np.concatenate(scores), return_index=True)
        self._scores, self._rows = found[~np.isnan(found)], np.vstack(rows)[first[~np.isnan(found)]]

    def run(self, form: Form, cuts: Floats) -> None:
        """Raise `UnreadableError` if the form with these cuts differs from the model."""
        places = np.append(np.searchsorted(self._scores, cuts), [0, len(self._scores)])
        near = np.unique(places[:, None] + np.arange(-_BESIDE_A_CUT, _BESIDE_A_CUT))
        near = near[(near >= 0) & (near < len(self._scores))]
        ours = (form.sure_classes if isinstance(form, Network) else form.predict)(self._rows[near])
        if ((ours != np.searchsorted(cuts, self._scores[near])) & (ours != UNSURE)).any():
            raise UnreadableError("what was read differs from its own predict beside a cut")


def _representatives(data: Floats, count: int) -> Floats:
    """Evenly spread rows, with those that hold a column's extremes or first missing value."""
    if len(data) <= count:
        return data
    missing = np.isnan(data)
    present = np.where(missing, 0.0, data)
    spread = np.linspace(0, len(data) - 1, count).astype(np.int64)
    chosen = [spread, missing.argmax(axis=0), present.argmin(axis=0), present.argmax(axis=0)]
    return np.take(data, np.unique(np.concatenate(chosen)), axis=0)
