"""The weighting schemes, each by the best route that the model and the distribution allow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.distributions.base import Law, SplicingLaw
from suffice.distributions.empirical import EmpiricalLaw
from suffice.distributions.marginal import MarginalLaw
from suffice.distributions.product import ProductLaw
from suffice.errors import InputError, UnsupportedError, unknown
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.questions import probable
from suffice.questions.exact.single_tree import is_single_tree, split_view, units_of
from suffice.questions.exact.splitting import SplitView
from suffice.questions.pacing import predict_within
from suffice.questions.query import Query, ask
from suffice.questions.spaces import space_of
from suffice.questions.subject import Subject
from suffice.results.question import Question, Unit
from suffice.runtime.arrays import Bools, Floats
from suffice.search.hitting.space import Space
from suffice.values.risk import Value
from suffice.weights import coalitions, lime
from suffice.weights.anchors import anchor_gains
from suffice.weights.background import against_background
from suffice.weights.impurity import impurity_decreases
from suffice.weights.integers import positive_integers
from suffice.weights.paths import Paths
from suffice.weights.tree_game import TreeGame, feature_paths, split_paths
from suffice.weights.words import word_frequencies

_STREAM = 0x7765
"""Keeps these random numbers apart from those of the searches."""
_SPLICES = 100_000
_LEAST_ROUNDS, _MOST_ROUNDS = 100, 5_000


class Weights(NamedTuple):
    values: Floats | list[int]
    """A number for each unit. Integers, of any size, are used as they are."""
    sampled: bool = False


def weights_series(
    subject: Subject, name: str, row: Any, unit: Unit, time_limit: float | None
) -> pd.Series[Any]:
    """A scheme's weights as they are defined, before they are made integers."""
    query = ask(
        subject,
        row,
        "sufficient",
        unit="feature" if row is None and unit == "split" else unit,
        time_limit=time_limit,
    )
    # A tree has its tests even where no row is asked about.
    query = replace(query, question=replace(query.question, unit=unit))
    values, sampled = Weigher(query).weights(name)
    series = pd.Series(values, index=pd.Index(units_of(query).names, name=unit), name=name)
    series.attrs["sampled"] = sampled
    return series


def scheme_weights(query: Query, name: str) -> list[int]:
    """The integer weights by which a scheme prefers reasons, one for each unit."""
    return Weigher(query).integers(name)


@dataclass(frozen=True, eq=False)
class Weigher:
    """Weighs the units of one question. Its schemes share what they work out."""

    query: Query

    def weights(self, name: str) -> Weights:
        if not isinstance(name, str) or name not in _SCHEMES:
            raise unknown("weighting scheme", name, SCHEMES)
        if name in _LOCAL and self.query.row is None:
            raise InputError(f"The weights {name!r} are about one decision. Pass a row.")
        if not len(units_of(self.query)):
            return Weights(np.empty(0))
        return _SCHEMES[name](self)

    def integers(self, name: str) -> list[int]:
        values = self.weights(name).values
        return values if isinstance(values, list) else positive_integers(values)

    @cached_property
    def space(self) -> Space:
        """All the minimal sufficient reasons of the row."""
        return space_of(self._plain)

    def _coalitions(self, index: coalitions.Index) -> Weights:
        query, law, size = self.query, self._law, len(self.query.subject.features)
        if self._game is not None:
            return Weights(self._game.shapley() if index == "shap" else self._game.banzhaf())
        if isinstance(law, MarginalLaw) and is_single_tree(query):
            tree = self._trees(index)
            return Weights(
                against_background(
                    index, tree, law.features, self._row, law.background, query.deadline
                )
            )
        if size <= coalitions.MOST_ENUMERATED and not self._value.sampled:
            return Weights(coalitions.enumerated(index, self._worth, size))
        rng, rounds = self._rng(index), _LEAST_ROUNDS
        worth: coalitions.Worth = self._worth
        if isinstance(law, SplicingLaw):
            worth = coalitions.by_splicing(self._same_class, law, self._row, rng)
            rounds = min(max(_SPLICES // size, _LEAST_ROUNDS), _MOST_ROUNDS)
        return Weights(coalitions.sampled(index, worth, size, rounds, rng, query.deadline), True)

    def _lime(self) -> Weights:
        if self._by_split and self._game is not None:
            return Weights(self._game.lime_on_tests())
        binned = self.query.subject.shared(_quartiles).binned
        return Weights(
            lime.lime(self._same_class, binned, self._law, self._row, self._rng("lime")), True
        )

    def _anchors(self) -> Weights:
        if self._game is not None:
            return Weights(self._game.anchors(self.query.deadline))
        each = np.eye(len(self.query.subject.features), dtype=np.bool_)

        def gains(kept: Bools) -> tuple[float, Floats]:
            precision, *larger = self._worth(np.vstack([kept, kept | each])[None])[0]
            return precision, np.subtract(larger, precision)

        return Weights(
            anchor_gains(gains, each.diagonal(), self.query.deadline), self._value.sampled
        )

    def _explanatory(self) -> Weights:
        return Weights([int(count) for count in self.space.unit_counts(self.query.deadline)])

    def _importance(self) -> Weights:
        subject, column = self.query.subject, self._trees("importance").splits.column
        units = self._view.test_of_node if self._by_split else subject.features.of_column[column]
        inner, decreases = column != LEAF, subject.shared(_decreases)
        return Weights(
            np.bincount(units[inner], decreases[inner], len(units_of(self.query))).astype(float)
        )

    def _wordfreq(self) -> Weights:
        known = self.query.subject.shared(_word_frequencies)
        return Weights(np.array([known[owner] for owner in units_of(self.query).owners]))

    def _random(self, most: int) -> Weights:
        size = len(units_of(self.query))
        return Weights(self._rng(f"random{most}").integers(1, most + 1, size).tolist())

    @cached_property
    def _plain(self) -> Query:
        """The question of the row's sufficient reasons, whatever the weights are wanted for."""
        asked = self.query.question
        question = Question("sufficient", asked.row, unit=asked.unit, epsilon=asked.epsilon)
        return replace(self.query, question=question)

    @cached_property
    def _game(self) -> TreeGame | None:
        """The exact route, for one tree whose units are independent."""
        query = self.query
        if self._by_split:
            paths = _paths_of_tests(query.subject, self._view)
        elif is_single_tree(query) and isinstance(self._law, ProductLaw):
            paths = query.subject.shared(_paths_of_features)
        else:
            return None
        assert query.prediction is not None
        return TreeGame(paths, self._row, query.prediction)

    @cached_property
    def _value(self) -> Value:
        return probable.value_function(self._plain)

    def _worth(self, kept: Bools) -> Floats:
        values = []
        for coalition in kept.reshape(-1, kept.shape[-1]):
            self.query.deadline.check()
            values.append(self._value(frozenset(np.flatnonzero(coalition).tolist())))
        return np.reshape(values, kept.shape[:-1])

    def _same_class(self, rows: Floats) -> Bools:
        query = self.query
        return np.asarray(predict_within(query.subject, rows, query.deadline) == query.prediction)

    def _trees(self, scheme: str) -> Trees:
        form = self.query.subject.form
        if not isinstance(form, Trees):
            raise UnsupportedError(
                f"The weights {scheme!r} are those of trees, but this model has form "
                f"{form.name!r}. Use 'shap', 'banzhaf' or 'lime'."
            )
        return form

    def _rng(self, scheme: str) -> np.random.Generator:
        return self.query.subject.rng(_STREAM, *scheme.encode())

    @property
    def _row(self) -> Floats:
        assert self.query.row is not None
        return self.query.row

    @property
    def _law(self) -> Law:
        return self.query.subject.shared(_law)

    @property
    def _by_split(self) -> bool:
        return self.query.question.unit == "split"

    @cached_property
    def _view(self) -> SplitView:
        return split_view(self.query.subject, self.query.row)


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


def _law(subject: Subject) -> Law:
    return subject.distribution.law(subject.data, subject.bounded_domain)


def _quartiles(subject: Subject) -> EmpiricalLaw:
    return EmpiricalLaw(subject.data, subject.bounded_domain, lime.BINS)


def _decreases(subject: Subject) -> Floats:
    assert isinstance(subject.form, Trees)
    return impurity_decreases(subject.model, subject.form, subject.data, subject.predictions)


def _word_frequencies(subject: Subject) -> dict[str, float]:
    names = subject.features.names
    return dict(zip(names, word_frequencies(names).tolist(), strict=True))


def _paths_of_features(subject: Subject) -> Paths:
    law = subject.shared(_law)
    assert isinstance(subject.form, Trees)
    assert isinstance(law, ProductLaw)
    return feature_paths(subject.form, law)


def _paths_of_tests(subject: Subject, view: SplitView) -> Paths:
    usual = view is split_view(subject)
    return subject.shared(_usual_test_paths) if usual else _test_paths(subject, view)


def _usual_test_paths(subject: Subject) -> Paths:
    return _test_paths(subject, split_view(subject))


def _test_paths(subject: Subject, view: SplitView) -> Paths:
    tested = {test.column for test in view.tests}
    tallies = {column: np.unique(subject.data[:, column], return_counts=True) for column in tested}
    passing = []
    for test in view.tests:
        values, counts = tallies[test.column]
        passing.append(counts[test.passing.has_each(values)].sum())
    return split_paths(view.source, view.test_of_node, np.array(passing) / len(subject.data))
