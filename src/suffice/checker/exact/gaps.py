"""Checks a bound on a gap in the score: between two rows, or between two models.

A small domain is tried in full. Otherwise trees have certificates or go into a program, and a
linear model is bounded column by column.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations
from typing import cast

import numpy as np

from suffice.checker import linear
from suffice.checker.exact.scores import FEW_ROWS, allowance, rows_of, small_grid, steps_of
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.grid import ProductGrid
from suffice.checker.instance import Members, differs, of_features
from suffice.checker.programs.composite_gaps import pairs_beyond
from suffice.checker.programs.gaps import Rival, TwoSums, staircase
from suffice.checker.programs.monotonicity import leaf_terms
from suffice.checker.programs.segments import pieces_of
from suffice.checker.proofs.differences import gain_beyond
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.composite import Composite, Raw, scaled, softmax
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.models.scale import Scale
from suffice.models.trees import Trees
from suffice.questions.checks.rivals import Rivals
from suffice.questions.score import Score
from suffice.runtime.arrays import Floats
from suffice.runtime.threads import blocks
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.schema.valueset import ValueSet

_POINTS_AT_ONCE, _FEW_VALUES = 20_000, 12


@dataclass(frozen=True, eq=False)
class Contrast(ABC):
    """Two scores whose gap is claimed."""

    query: Query[Context]
    score: Score

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @property
    def both(self) -> tuple[Score, Score]:
        return self.score, self.score

    @abstractmethod
    def scores(self, rows: Floats) -> Floats:
        """The two of a worst case. It raises if these rows are no such case."""

    def check_bound(self, high: float) -> None:
        """Raises unless no gap exceeds it, beyond rounding."""
        least, most = self.score.limits
        if high >= most - least:
            return
        contexts, scales = zip(*((score.context, score.scale) for score in self.both), strict=True)
        forms = [context.form.on_inputs for context in contexts]
        is_summed = all(scale is not None and len(scale.weights) == 1 for scale in scales)
        is_summed &= not any(context.tested for context in contexts)
        are_trees = is_summed and all(isinstance(form, Trees) for form in forms)
        size = FEW_ROWS if are_trees else MAX_ENUMERATED
        if (grid := small_grid(self.domain, steps_of(contexts), size)) is not None:
            self._enumerate(grid, high)
        elif are_trees:
            self._solve(cast(Sequence[Scale], scales), high)
        elif is_summed and all(isinstance(form, Network) and not form.layers for form in forms):
            self._add_up(cast(Sequence[Scale], scales), high)
        else:
            self._compose(high)

    def _compose(self, high: float) -> None:
        raise UncheckedError("The domain is too large to try, and this model allows no proof.")

    @abstractmethod
    def _enumerate(self, grid: ProductGrid, high: float) -> None: ...

    @abstractmethod
    def _solve(self, scales: Sequence[Scale], high: float) -> None: ...

    @abstractmethod
    def _leads(self, at: int, sums: Floats) -> Floats:
        """What a column can add to the second sum less the first, and to the first less the second.

        `sums` has what it adds to each, for each of its values.
        """

    @abstractmethod
    def _inputs(self, rows: Floats) -> Sequence[Floats]:
        """The rows as each model takes them."""

    def _slack(self, *scores: float) -> float:
        return max(allowance(score, *scores) for score in self.both)

    def _exceeds(self, rows: Floats, high: float) -> bool:
        scores = self.scores(rows)
        return bool(np.ptp(scores) > high + self._slack(*scores))

    def _refute(self, rows: Floats | None, high: float) -> None:
        if rows is not None and self._exceeds(rows, high):
            raise RefutedError(f"Here the gap is {np.ptp(self.scores(rows)):.6g}.", rows)

    def _add_up(self, scales: Sequence[Scale], high: float) -> None:
        contexts, domain = [score.context for score in self.both], self.domain
        forms = [cast(Network, context.form.on_inputs) for context in contexts]
        if domain.schema.derivation or (
            forms[0] is not forms[1] and any(f.first.curves for f in forms)
        ):
            raise UncheckedError("Its terms cannot be bounded column by column.")

        def sums(rows: Floats) -> Floats:
            parts = zip(scales, self._inputs(rows), strict=True)
            return np.column_stack([scale.sums(x) @ scale.weights[0] for scale, x in parts])

        row = self.query.context.data[0]
        own = sums(row[None])[0]
        ranges, leads = np.column_stack([own, own]), np.diff(own) * [1, -1]
        for at, (column, values) in enumerate(zip(domain.schema.columns, domain.box, strict=True)):
            ends = [np.ravel(values.spans), np.full(int(values.missing), np.nan)]
            for context, form in zip(contexts, forms, strict=True):
                if column.name in (names := context.schema.names):
                    pieces = pieces_of(form, names.index(column.name))
                    ends.append(linear._ends(column, values, pieces))
            rows = np.tile(row, (sum(map(len, ends)), 1))
            rows[:, at] = np.concatenate(ends)
            moves = sums(rows) - own
            ranges += np.column_stack([moves.min(axis=0), moves.max(axis=0)])
            leads += self._leads(at, moves)
        for lead, step in zip(leads, (1, -1), strict=True):
            corners = staircase(scales[::step], ranges[::step], high + self._slack(high), 0.0)
            inside = (corners[:, 0] >= ranges[::step][0, 0]) & (
                corners[:, 1] <= ranges[::step][1, 1]
            )
            if not np.isfinite(lead) or (np.diff(corners[inside]) <= lead).any():
                raise UncheckedError("It does not follow from what each column can add.")


@dataclass(frozen=True, eq=False)
class TwoRows(Contrast):
    free: Members
    increasing: bool | None = None
    """If not None, only a move of the score against this way counts, as the feature rises."""

    @property
    def domain(self) -> Domain:
        domain, box = self.query.domain, list(self.query.domain.box)
        for at in self._columns if self.increasing is not None else ():
            box[at] = ValueSet(box[at].spans)
        return domain.within(tuple(box))

    def scores(self, rows: Floats) -> Floats:
        shared = np.delete(rows, self._columns, axis=1)
        if len(rows) != 2 or differs(*shared).any():
            raise RefutedError("Its rows differ in other features too.", rows)
        scores = self.score.of_rows(rows)
        if self.increasing is not None:
            rises, falls = (
                rows[0, self._columns[0]] < rows[1, self._columns[0]],
                scores[0] > scores[1],
            )
            if not rises or falls != self.increasing:
                raise RefutedError("The score does not move the wrong way between them.", rows)
        return scores

    def check_bound(self, high: float) -> None:
        if self.query.context.form.tested[self._columns].any():
            super().check_bound(high)

    @property
    def _columns(self) -> list[int]:
        return self.query.context.features.columns_of(self.free)

    def _enumerate(self, grid: ProductGrid, high: float) -> None:
        domain, lines = self.domain, grid.lines(self.domain.features.all - self.free)
        for block in blocks(len(lines), _POINTS_AT_ONCE // lines.shape[1] + 1):
            self.query.deadline.check()
            rows = grid.rows(lines[block].ravel())
            if not (occurs := domain.can_occur(rows)).any():
                continue
            scores: Floats = np.full(len(rows), np.nan)
            scores[occurs] = self.score.of_rows(rows[occurs])
            scores = (-scores if self.increasing is False else scores).reshape(-1, lines.shape[1])
            peaks = np.fmax.accumulate(scores, axis=1)
            falls = (peaks[:, -1:] if self.increasing is None else peaks) - scores
            line, second = np.unravel_index(np.nanargmax(falls), falls.shape)
            first = np.nanargmax(scores[line, : None if self.increasing is None else second + 1])
            if falls[line, second] > high:
                self._refute(grid.rows(lines[block][line, [first, second]]), high)

    def _solve(self, scales: Sequence[Scale], high: float) -> None:
        if self._is_certified(scales, high + self._slack(high)):
            return
        program = TwoSums(of_features(self.query), self.domain, self.free)
        step = -1 if self.increasing else 1
        if self.increasing is not None:
            program.require_order(min(self.free), second_higher=not self.increasing)

        def exceeds(rows: Floats) -> bool:
            at = self._columns[0]
            in_order = self.increasing is None or rows[::step][0, at] < rows[::step][1, at]
            return in_order and self._exceeds(rows[::step], high)

        rows = program.beyond(scales, high + self._slack(high), exceeds)
        self._refute(None if rows is None else rows[::step], high)

    def _compose(self, high: float) -> None:
        case, domain, scale = of_features(self.query), self.domain, self.score.scale
        form, way = case.form, None if self.increasing is None else 1 - 2 * self.increasing
        if scale is None or domain.schema.derivation or not isinstance(form, Composite | Trees):
            return super()._compose(high)
        at, weights = int(np.abs(scale.weights.sum(axis=0)).argmax()), scale.weights[0]
        if isinstance(form, Trees):
            sums = [scaled(Raw(form, k), 1 / form.vote.divisor) for k in range(form.n_classes)]
            score = softmax(sums, int(weights.argmax()), self.score.rounding)
            case = replace(case, form=Composite((score,), self.query.context.black_box))
        else:
            score = scaled(form.scores[at], weights[at])
        for rows in pairs_beyond(case, domain, self.free, score, high + self._slack(high), way):
            with suppress(RefutedError):  # It may be no such pair.
                if domain.can_occur(rows).all() and self._exceeds(rows, high):
                    break
        else:
            return None
        return self._refute(rows, high)

    def _is_certified(self, scales: Sequence[Scale], high: float) -> bool:
        """Whether, for each two of a few values, the sum is proved to gain too little for that."""
        case, domain, columns = of_features(self.query), self.domain, self._columns
        one_row = domain.within(domain.fixing(case.reference, domain.features.all - self.free))
        if case.proofs is None or not domain.is_product or 0 in one_row.sizes:
            return False
        if (grid := small_grid(one_row, steps_of([self.query.context]), _FEW_VALUES)) is None:
            return False
        trees, weights = cast(Trees, case.form), scales[0].weights[0]
        worth, rows = leaf_terms(trees, weights)[0], grid.rows(grid.numbers.ravel())
        reach = np.abs(weights).sum() * trees.score_bound
        corners = staircase(scales, np.array([[-reach, reach]] * 2), high, 2 * trees.rounding_error)
        cut = float(np.diff(corners).min(initial=2 * reach))
        for first, second in permutations(range(len(rows)), 2):
            if self.increasing is not None and (first > second) != self.increasing:
                continue
            move = {at: rows[[first, second], at] for at in columns}
            if (gain := gain_beyond(trees, worth, move, cut)) is not None:
                region = domain.within(domain.fixing(rows[first], self.free))
                name, terms = f"{self.score.label} {second}", (None, rows[first], case.deadline)
                if case.proofs.settle(gain, region, Outcome(1), *terms, name) is not True:
                    return False
        return True

    def _leads(self, at: int, sums: Floats) -> Floats:
        return np.full(2, np.ptp(sums[:, 0]) * (at in self._columns))

    def _inputs(self, rows: Floats) -> Sequence[Floats]:
        return rows, rows


@dataclass(frozen=True, eq=False)
class TwoModels(Contrast):
    other: Score
    rivals: Rivals[Context]

    @property
    def domain(self) -> Domain:
        return self.rivals.domain

    @property
    def both(self) -> tuple[Score, Score]:
        return self.score, self.other

    def scores(self, rows: Floats) -> Floats:
        return self._scores(rows[:1]).ravel()

    def _scores(self, rows: Floats) -> Floats:
        return np.column_stack(
            [self.score.of_rows(rows), self.other.of_rows(self.rivals.rows(rows))]
        )

    def _enumerate(self, grid: ProductGrid, high: float) -> None:
        for rows in rows_of(grid, self.domain, self.query.deadline):
            self._refute(rows[[np.ptp(self._scores(rows), axis=1).argmax()]], high)

    def _solve(self, scales: Sequence[Scale], high: float) -> None:
        for both in (scales, [scale.negated() for scale in scales]):
            program = two_models(self.query, self.rivals)
            rows = program.beyond(both, high + self._slack(high), lambda x: self._exceeds(x, high))
            self._refute(None if rows is None else rows[:1], high)

    def _leads(self, at: int, sums: Floats) -> Floats:
        return np.array([np.diff(sums).max(), -np.diff(sums).min()])

    def _inputs(self, rows: Floats) -> Sequence[Floats]:
        return rows, self.rivals.rows(rows)


def two_models(query: Query[Context], rivals: Rivals[Context]) -> TwoSums:
    """For two models of trees."""
    rival = Rival(cast(Trees, rivals.challenger.form), tuple(rivals.inputs))
    return TwoSums(of_features(query), rivals.domain, frozenset(), rival)
