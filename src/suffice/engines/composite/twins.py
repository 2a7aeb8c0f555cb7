"""A pair of rows of different classes, as one long row of one class of a larger composite.

That composite has two copies of each member. Its first score is 0, and the others are by how much
each row misses its class. So its first class is that of the pairs that are sought.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from suffice.engines.constraints.pairs import halves
from suffice.models.composite import (
    Composite,
    Curve,
    Member,
    Raw,
    Score,
    Weighted,
    scaled,
    weighted,
)
from suffice.models.form import BlackBox
from suffice.models.grid import run_starts
from suffice.models.layers import FirstLayer
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats, Ints

DIFFERENT = Outcome(0)


class _Judge(NamedTuple):
    """Tells, where rounding leaves it in doubt, whether a pair has two classes."""

    form: Composite
    varying: list[int]

    def predict(self, pairs: Floats) -> Ints:
        first, second = map(self.form.predict, halves(pairs, self.varying))
        return np.asarray(first == second, np.int64)


def twins(form: Composite, varying: list[int]) -> Iterator[Composite]:
    """One for each way in which two rows can differ. The second has its own `varying` columns."""
    width, own = form.n_columns + len(varying), np.arange(form.n_columns)
    copied = own.copy()
    copied[varying] = np.arange(form.n_columns, width)
    first, second = (_moved(form.scores, places, width) for places in (own, copied))
    zero, judge = scaled(first[0], 0), _Judge(form, varying)
    for misses in _misses(form, first, second):
        yield Composite((zero, *misses), cast(BlackBox, judge))


def _misses(form: Composite, first: list[Score], second: list[Score]) -> Iterator[list[Score]]:
    """The last of each list follows from the others, but lets the two copies bound each other."""

    def lead(one: Score, other: Score) -> Score:
        return weighted([one, other], [1, -1])

    if form.cuts is not None:
        for cut, error in np.broadcast(form.cuts, form.cut_errors):
            # A constant, `cut`, that is known only to within `error`.
            level = Weighted(
                (Weighted((first[0],), (0.0,), 4 * error, 0.25),), (1.0,), cut - 4 * error
            )
            yield [lead(first[0], level), lead(level, second[0]), lead(first[0], second[0])]
        return
    for a, b in combinations(range(form.n_classes), 2):
        misses = [lead(each, first[a]) for at, each in enumerate(first) if at != a]
        misses += [lead(each, second[b]) for at, each in enumerate(second) if at != b]
        yield [*misses, lead(lead(first[b], first[a]), lead(second[b], second[a]))]


def _moved(scores: Sequence[Score], places: Ints, width: int) -> list[Score]:
    """The same scores, of rows of this width that have each column at its place."""
    member = cache(lambda each: _moved_member(each, places, width))

    @cache
    def moved(score: Score) -> Score:
        if isinstance(score, Raw):
            return replace(score, member=member(score.member))
        if isinstance(score, Curve):
            return replace(score, inner=moved(score.inner))
        return replace(cast(Weighted, score), parts=tuple(map(moved, score.parts)))

    return list(map(moved, scores))


def _moved_member(member: Member, places: Ints, width: int) -> Member:
    if isinstance(member, Trees):
        column = np.where(member.splits.column == LEAF, LEAF, places[member.splits.column])
        return Trees(replace(member.splits, column=column), member.vote, width)
    return _moved_layer(member, places, width)


def _moved_layer(layer: FirstLayer, places: Ints, width: int) -> FirstLayer:
    """Each column that it does not read gets two pieces that add nothing: present, and missing."""
    n_pieces = len(layer.low)
    owned = [np.arange(n_pieces, n_pieces + 2)] * width
    for column, place in enumerate(places.tolist()):
        owned[place] = np.arange(*layer.first_piece[column : column + 2])
    pieces = np.concatenate(owned)

    def terms(values: Floats) -> Floats:
        return np.vstack([values, np.zeros((2, values.shape[1]))])[pieces]

    return replace(
        layer,
        first_piece=run_starts(list(map(len, owned))),
        low=np.append(layer.low, [-np.inf, np.nan])[pieces],
        high=np.append(layer.high, [np.inf, np.nan])[pieces],
        curved=np.append(layer.curved, [False, False])[pieces],
        offset=terms(layer.offset),
        slope=terms(layer.slope),
        offset_error=terms(layer.offset_error),
        slope_error=terms(layer.slope_error),
        curves={int(places[column]): curve for column, curve in layer.curves.items()},
    )
