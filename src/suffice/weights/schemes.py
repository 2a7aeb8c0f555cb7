"""The weighting schemes, each by the best route that the model and the distribution allow."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.context.query import Query, ask
from suffice.context.split_view import SplitView
from suffice.engines.oracles import whole_family
from suffice.engines.workspace import Workspace
from suffice.errors import A_ROW, InputError, unknown
from suffice.models.splits import LEAF
from suffice.results.question import Question, Unit
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.extras import require
from suffice.search.hitting.families import SetFamily
from suffice.values.engines import value_function
from suffice.values.function import ValueFunction
from suffice.values.means.coalitions import Index, Worth, by_enumeration
from suffice.weights import sampled
from suffice.weights.integers import positive_integers
from suffice.weights.tree_game import TreeGame

_STREAM = 0x7765
"""Keeps these random numbers apart from those of the searches."""
_SPLICES = 100_000
_LEAST_ROUNDS, _MOST_ROUNDS = 100, 5_000
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W\d_]+")


class Weights(NamedTuple):
    values: Floats | list[int]
    """A number for each unit. Integers, of any size, are used as they are."""
    sampled: bool = False


def weights_series(
    context: Workspace,
    name: str,
    row: Any,
    unit: Unit,
    time_limit: float | None,
    within: Any = None,
) -> pd.Series[Any]:
    """A scheme's weights as they are defined, before they are made integers."""
    asked: Unit = "feature" if row is None and unit == "split" else unit
    query = ask(context, row, "sufficient", unit=asked, within=within, time_limit=time_limit)
    # A tree has its tests even where no row is asked about.
    query = replace(query, question=replace(query.question, unit=unit))
    weights = Weigher(query).weights(name)
    series = pd.Series(weights.values, index=pd.Index(query.units.names, name=unit), name=name)
    series.attrs["sampled"] = weights.sampled
    return series


@dataclass(frozen=True, eq=False)
class Weigher:
    """Weighs the units of one question. Its schemes share what they work out."""

    query: Query[Workspace]

    def weights(self, name: str) -> Weights:
        if not isinstance(name, str) or name not in _SCHEMES:
            raise unknown("weighting scheme", name, SCHEMES)
        if name in _LOCAL and self.query.row is None:
            raise InputError(f"The weights {name!r} are about one decision. Pass " + A_ROW + ".")
        if not len(self.query.units):
            return Weights(np.empty(0))
        return _SCHEMES[name](self)

    def integers(self, name: str) -> list[int]:
        """The integer weights by which a scheme prefers reasons, one for each unit."""
        values = self.weights(name).values
        return values if isinstance(values, list) else positive_integers(values)

    @cached_property
    def family(self) -> SetFamily:
        """All the minimal sufficient reasons of the row."""
        return whole_family(self._plain)

    def _coalitions(self, index: Index) -> Weights:
        query, context = self.query, self.query.context
        fitted, size = context.fitted, len(context.features)
        if self._game is not None:
            return Weights(self._game.shapley() if index == "shap" else self._game.banzhaf())
        if fitted.background is not None and context.is_single_tree:
            keeps = 1.0 * (context.single_tree(index).leaf_classes == query.prediction)
            exact = context.mean_score.of_leaves(keeps, index, self._row, query.deadline)
            if exact is not None:
                return Weights(exact)
        if size <= sampled.MOST_ENUMERATED and not self._value.sampled:
            return Weights(by_enumeration(index, self._worth, size)[0])
        rng, rounds = self._rng(index), _LEAST_ROUNDS
        worth: Worth = self._worth
        if fitted.interventional:
            worth = sampled.on_fresh_rows(self._same_class, fitted.interventional, self._row, rng)
            rounds = min(max(_SPLICES // size, _LEAST_ROUNDS), _MOST_ROUNDS)
        return Weights(sampled.by_sampling(index, worth, size, rounds, rng, query.deadline), True)

    def _lime(self) -> Weights:
        if self._by_split and self._game is not None:
            return Weights(self._game.lime_on_tests())
        context, rng = self.query.context, self._rng("lime")
        slopes = sampled.lime(
            self._same_class, context.quartiles.binned, context.fitted, self._row, rng
        )
        return Weights(slopes, sampled=True)

    def _anchors(self) -> Weights:
        if self._game is not None:
            return Weights(self._game.anchors(self.query.deadline))
        each = np.eye(len(self.query.context.features), dtype=np.bool_)

        def gains(kept: Bools) -> tuple[float, Floats]:
            precision, *larger = self._worth(np.vstack([kept, kept | each])[None])[0]
            return precision, np.subtract(larger, precision)

        return Weights(
            sampled.anchor_gains(gains, each.diagonal(), self.query.deadline), self._value.sampled
        )

    def _explanatory(self) -> Weights:
        return Weights([int(count) for count in self.family.unit_counts(self.query.deadline)])

    def _importance(self) -> Weights:
        context = self.query.context
        column, gains = context.engine.split_gains()
        units = self._view.test_of_node if self._by_split else context.features.of_column[column]
        inner = column != LEAF
        return Weights(np.bincount(units[inner], gains[inner], len(self.query.units)).astype(float))

    def _wordfreq(self) -> Weights:
        """The Zipf frequency in English of each name, read as a phrase; 0 if a word is unknown."""
        wordfreq = require("wordfreq", "wordfreq", "The weighting 'wordfreq'")  # It caches phrases.
        phrases = (" ".join(words_of(name)) for name in self.query.units.owners)
        return Weights(np.array([wordfreq.zipf_frequency(phrase, "en") for phrase in phrases]))

    def _random(self, most: int) -> Weights:
        size = len(self.query.units)
        return Weights(self._rng(f"random{most}").integers(1, most + 1, size).tolist())

    @cached_property
    def _plain(self) -> Query[Workspace]:
        """The question of the row's sufficient reasons, whatever the weights are wanted for."""
        asked = self.query.question
        question = Question(
            "sufficient", asked.row, unit=asked.unit, epsilon=asked.epsilon, within=asked.within
        )
        return replace(self.query, question=question)

    @cached_property
    def _game(self) -> TreeGame | None:
        """The exact route, for one tree whose units are independent."""
        query = self.query
        paths = query.context.engine.paths(self._view if self._by_split else None)
        if paths is None:
            return None
        assert query.prediction is not None
        return TreeGame(paths, self._row, query.prediction)

    @cached_property
    def _value(self) -> ValueFunction:
        return value_function(self._plain)

    def _worth(self, kept: Bools) -> Floats:
        values = []
        for coalition in kept.reshape(-1, kept.shape[-1]):
            self.query.deadline.check()
            values.append(self._value(frozenset(np.flatnonzero(coalition).tolist())))
        return np.reshape(values, kept.shape[:-1])

    def _same_class(self, rows: Floats) -> Bools:
        query = self.query
        return np.asarray(query.context.predict_within(rows, query.deadline) == query.prediction)

    def _rng(self, scheme: str) -> np.random.Generator:
        return self.query.context.rng(_STREAM, *scheme.encode())

    @property
    def _row(self) -> Floats:
        assert self.query.row is not None
        return self.query.row

    @property
    def _by_split(self) -> bool:
        return self.query.question.unit == "split"

    @cached_property
    def _view(self) -> SplitView:
        return self.query.context.split_view(self.query.row)


def words_of(name: str) -> list[str]:
    """The words of a snake_case, camelCase or spaced name, without its digits."""
    return _WORD.findall(_HUMP.sub(" ", name).lower())


_LOCAL: dict[str, Callable[[Weigher], Weights]] = {
    "shap": partial(Weigher._coalitions, index="shap"),
    "banzhaf": partial(Weigher._coalitions, index="banzhaf"),
    "lime": Weigher._lime,
    "anchors": Weigher._anchors,
    "explanatory": Weigher._explanatory,
}
_SCHEMES: dict[str, Callable[[Weigher], Weights]] = {
    **_LOCAL,
    "importance": Weigher._importance,
    "wordfreq": Weigher._wordfreq,
    **{f"random{most}": partial(Weigher._random, most=most) for most in (10, 100, 1000)},
}
SCHEMES = tuple(_SCHEMES)
