"""Chooses how the mean score of a model is computed, and keeps the tables that this takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from suffice.context.context import Context
from suffice.distributions.base import Interventional
from suffice.distributions.conditional import FittedConditional, seed_from
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.product import FittedProduct
from suffice.errors import InputError
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline, Pace
from suffice.runtime.memo import Recent
from suffice.runtime.threads import blocks
from suffice.schema.floats import same
from suffice.values.function import flags
from suffice.values.means import redraws
from suffice.values.means.coalitions import EnumeratedGame, Index, RowWorth, SampledGame
from suffice.values.means.game import Game, MeanOfGames, Shapley, SumOfGames
from suffice.values.means.linear import LinearGame
from suffice.values.means.probability import Probability
from suffice.values.means.scale import Margin, ScoreScale
from suffice.values.means.trees import (
    PATTERNS_PER_SPLIT,
    TreeSumGame,
    TreeTables,
    TreeTerms,
    leaf_values,
)
from suffice.values.redrawn import RedrawnModel

_SAMPLE_SEED, _ROUND_SEED = 122, 123
_GAMES_KEPT = 8
_SAMPLES, _ROWS_PER_SAMPLE = 8, (512, 64)
"""If a background is too large for its tables. Patterns never outnumber rows, so the last fits."""
_SCORES_PER_ROW, _CONDITIONED_PER_ROW = 10_000, 3072
_FEWEST_ROUNDS, _LEAST_ROUNDS, _MOST_ROUNDS = 4, 64, 1024
_SHARPENING, _SETS_IN_DOUBT = 8, 8
"""A value that is in doubt gets up to so many times the rounds, if there is time for these sets."""
_SAMPLER_ROUNDS, _SAMPLER_DRAWS = 16, 32
_MOST_ENUMERATED_SCORES, _MOST_MATCHED_PLAYERS, _MOST_CHANGES = 65_536, 11, 14
_MOST_TERMS_HELD = 4_000_000
_TIME_SHARE = 0.4


class MeanScore:
    """`m(S)`: the mean score of the rows that the distribution redraws from a row, keeping `S`.

    That is the game under every distribution. Where redraws depend on what is kept, a column that
    the model never reads can therefore have a Shapley value.
    """

    def __init__(self, context: Context, model: RedrawnModel) -> None:
        self.context, self._model, self._fitted = context, model, model.fitted
        if self._fitted.background is not None:
            context.check_accepted(self._fitted.background)
        self.scale = ScoreScale(context)
        self._games: Recent[Game] = Recent(_GAMES_KEPT)

    @cached_property
    def probability(self) -> Probability:
        return Probability(self.context, self._model, self.scale)

    def shapley(self, rows: Floats, deadline: Deadline, label: int | None = None) -> Shapley:
        """If each class has a score, `label` names one; by default, each row's own."""
        labels = self.context.predict(rows) if label is None else np.full(len(rows), label)
        places, _, games = zip(*self.games_for(labels, deadline), strict=True)
        found = [game.shapley(rows[at], deadline) for at, game in zip(places, games, strict=True)]
        order = np.argsort(np.concatenate(places))
        return Shapley(*(part[order] for part in Shapley.stacked(found)))

    def games_for(self, labels: Ints, deadline: Deadline) -> Iterator[tuple[Ints, int, Game]]:
        """For rows of these classes: the places of those that share a score, its class and game."""
        scored = self.scale.scored_class(labels)
        for label in np.unique(scored).tolist():
            game = self._games.get((label, deadline.seconds), partial(self._game, label, deadline))
            yield np.flatnonzero(scored == label), label, game

    def between(
        self, before: Floats, after: Floats, score: redraws.Scorer, deadline: Deadline
    ) -> tuple[Floats, Floats]:
        """The Shapley values of `after` against the one row `before`, and their standard errors."""
        owner = self.context.features.of_column
        changed = np.isin(np.arange(len(self.context.features)), owner[~same(before, after)])
        rounds = self._rounds(changed, 4 * _SCORES_PER_ROW, deadline)
        worth = redraws.by_splicing(score, owner, np.broadcast_to(before, (rounds, len(before))))
        game: Game = EnumeratedGame(worth, changed)
        if changed.sum() > _MOST_CHANGES or not self._affords(2 ** int(changed.sum()), deadline):
            game = SampledGame(worth, changed, rounds, math.inf, self.context.rng(_ROUND_SEED))
        found = game.shapley(after[None], deadline.overtime)
        return found.values[0], found.errors[0]

    def of_leaves(
        self, by_leaf: Floats, index: Index, row: Floats, deadline: Deadline
    ) -> Floats | None:
        """For trees against background rows: the exact index in the game of other numbers in the
        leaves. None if their paths are too long."""
        trees, background = self.context.trees, self._fitted.background
        if trees is None or background is None or not self._references:
            return None
        whole = self._references[0][1][trees]
        parts: Iterable[TreeTables | None] = [whole]
        if len(self._references) > 1:  # They are samples, so go through the rows, keeping nothing.
            layout, pieces = whole.layout, blocks(len(background), PATTERNS_PER_SPLIT)
            parts = (layout.against(background[piece], layout.room) for piece in pieces)
        total = np.zeros(len(self.context.features))
        for tables in parts:
            if tables is None:
                return None
            game = TreeSumGame(tables.for_index(index), by_leaf, 0.0, 1)
            total += game.shapley(row[None], deadline).values[0] * tables.whole
        return total / len(background)

    @property
    def table_bytes(self) -> int:
        """The memory that the tables of its trees take."""
        return sum(t.n_bytes for _, by_trees in self._references for t in by_trees.values())

    def _game(self, label: int, deadline: Deadline) -> Game:
        margin = self.scale.margin(label)
        if margin is None or not self._references:
            return self._game_of_coalitions(label, deadline)
        games = [self._game_of_sum(margin, *each) for each in self._references]
        return games[0] if len(games) == 1 else MeanOfGames(games)

    def _game_of_sum(
        self, margin: Margin, reference: FittedProduct | Floats, tables: dict[Trees, TreeTables]
    ) -> Game:
        context = self.context
        games = [
            TreeSumGame(tables[member], *leaf_values(member, weights), context.n_threads)
            if isinstance(member, Trees)
            else LinearGame(member, weights, context.features, reference)
            for member, weights in margin.members.items()
        ]
        return SumOfGames(games, margin.bias)

    @cached_property
    def _references(self) -> list[tuple[FittedProduct | Floats, dict[Trees, TreeTables]]]:
        """For a plain sum: the reference with its tables, or several samples of it with theirs."""
        context, fitted, margin = self.context, self._fitted.interventional, self.scale.margin(1)
        if margin is None or fitted is None or context.form is not context.form.on_inputs:
            return []
        layouts = [TreeTerms(m, context.features) for m in margin.members if isinstance(m, Trees)]
        if not all(layout.fit for layout in layouts):
            return []
        if isinstance(fitted, FittedProduct):
            return [(fitted, {x.trees: x.under(fitted.in_cells(x.trees.grid)) for x in layouts})]
        for samples in self._backgrounds(fitted):
            if found := _with_tables(layouts, samples):
                return found
        return []

    def _backgrounds(self, fitted: Interventional) -> Iterator[list[Floats]]:
        if fitted.background is not None:
            yield [fitted.background]
        rng = self.context.rng(_SAMPLE_SEED)
        for size in _ROWS_PER_SAMPLE:
            yield [fitted.background_rows(size, rng) for _ in range(_SAMPLES)]

    def _game_of_coalitions(self, label: int, deadline: Deadline) -> Game:
        fitted, players, rng = self._fitted, self._players, self.context.rng(_ROUND_SEED)
        score, size = _finite(partial(self.scale.of, label=label)), int(players.sum())
        if isinstance(fitted, FittedEmpirical):
            worth = redraws.by_matching(score, fitted)
            if size <= _MOST_MATCHED_PLAYERS:
                return EnumeratedGame(worth, players)
            rounds, draws = 2 * _LEAST_ROUNDS, len(fitted.data)
        elif isinstance(fitted, FittedConditional):
            worth = redraws.by_conditioning(score, fitted, seed_from(rng))
            rounds, draws = self._rounds(players, _CONDITIONED_PER_ROW, deadline), 1
        elif fitted.interventional is None:
            worth = redraws.by_redrawing(score, fitted, _SAMPLER_DRAWS, seed_from(rng))
            rounds, draws = _SAMPLER_ROUNDS, _SAMPLER_DRAWS
        else:
            if listed := self.probability.listed:
                count = 2**size * len(listed[0])
                if count <= _MOST_ENUMERATED_SCORES and self._affords(count, deadline):
                    worth = self._spliced(label, score, listed[0])
                    return EnumeratedGame(redraws.over_all_rounds(worth, listed[1]), players)
            rounds, draws = self._rounds(players, _SCORES_PER_ROW, deadline), 1
            background = fitted.interventional.background_rows(_SHARPENING * rounds, rng)
            worth = self._spliced(label, score, background)
        sharpens = self._affords(rounds * (size + _SHARPENING * _SETS_IN_DOUBT), deadline)
        return SampledGame(
            worth, players, rounds, draws, rng, (_SHARPENING - 1) * rounds * sharpens
        )

    def _spliced(self, label: int, score: redraws.Scorer, background: Floats) -> RowWorth:
        network, owner, scale = self.context.form, self.context.features.of_column, self.scale
        plain = redraws.by_splicing(score, owner, background)
        if not isinstance(network, Network) or not network.layers:
            return plain
        score(background)  # It refuses rows that have no score.
        if network.is_convolutional or network.layers[0].bypass is not None:
            return plain
        held = _MOST_TERMS_HELD // (len(owner) * len(network.first.bias))
        weights = scale.slope * scale.weights(label)
        quick = redraws.through_first_layer(
            network, weights, scale.offset, owner, background[:held]
        )
        return lambda row, kept, rounds: (quick if rounds.stop <= held else plain)(
            row, kept, rounds
        )

    @cached_property
    def _players(self) -> Bools:
        """The features that can matter."""
        features, tested = self.context.features, self.context.form.tested
        if self._fitted.interventional:
            return np.isin(np.arange(len(features)), features.of_column[tested])
        return flags(self._fitted.informative(tested), len(features))

    def _rounds(self, players: Bools, n_scores: int, deadline: Deadline) -> int:
        """As many as give about `n_scores`; fewer if the model is too slow for the time limit."""
        each = int(players.sum()) + 1
        wanted = each * min(max(n_scores // each, _LEAST_ROUNDS), _MOST_ROUNDS)
        return max(_FEWEST_ROUNDS, self._fitting(wanted, deadline) // each)

    def _affords(self, n_scores: int, deadline: Deadline) -> bool:
        return self._fitting(n_scores, deadline) == n_scores

    def _fitting(self, n_scores: int, deadline: Deadline) -> int:
        return self._pace.fitting(n_scores, deadline.renewed(), _TIME_SHARE)

    @cached_property
    def _pace(self) -> Pace:
        """A convolutional network gives scores far more slowly than its library gives classes."""
        form, data = self.context.form.on_inputs, self.context.data
        if isinstance(form, Network) and form.is_convolutional:
            return Pace(lambda count: self.scale.of(data[np.arange(count) % len(data)], 1))
        return self.context.pace


def _with_tables(
    layouts: Sequence[TreeTerms], samples: Sequence[Floats]
) -> list[tuple[FittedProduct | Floats, dict[Trees, TreeTables]]] | None:
    """None if they do not all fit."""
    found: list[tuple[FittedProduct | Floats, dict[Trees, TreeTables]]] = []
    for rows in samples:
        by_trees = {}
        for layout in layouts:
            if (tables := layout.against(rows, layout.room // len(samples))) is None:
                return None
            by_trees[layout.trees] = tables
        found.append((rows, by_trees))
    return found


def _finite(score: Callable[[Floats], Floats]) -> redraws.Scorer:
    def checked(rows: Floats) -> Floats:
        if not np.isfinite(scores := score(rows)).all():
            raise InputError(
                "The model has no finite score for some mixes of this row and the reference, so "
                "they have no mean. Fill in missing values, or pass other reference rows."
            )
        return scores

    return checked
