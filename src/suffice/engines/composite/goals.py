"""States an outcome as goals: formulas over a few sums, whose tops must each reach a level."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from suffice.engines.composite.formula import SUM, TIMES, WEIGHTED, Formula, Ranges, new_ranges
from suffice.engines.composite.members import Pool
from suffice.models.composite import Composite, Curve, Raw, Score, Times, Weighted
from suffice.models.grid import run_starts
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats
from suffice.runtime.memo import Recent

_FORMULAS_KEPT = 256
_NO_KNOTS = np.empty(0)


class Goal(NamedTuple):
    formula: Formula
    rounding: Floats
    """For each sum: its error for a unit of each channel's size, and then a constant error."""
    needed: Floats
    enough: Floats
    """As `Ranges` has them."""

    def ranges(self, sizes: Floats, errors: Floats) -> Ranges:
        """For channels of at most these sizes and errors."""
        total = np.abs(self.formula.mix) @ errors + self.rounding @ np.append(sizes + errors, 1.0)
        return new_ranges(self.formula, self.needed, self.enough, total)


class Goals:
    """Those of one composite."""

    def __init__(self, form: Composite, pool: Pool) -> None:
        self._form, self._pool = form, pool

    def of(self, outcome: Outcome) -> list[Goal]:
        """A row that has the outcome meets one of them, and one that surely meets one has it."""
        form, wanted = self._form, outcome.met(np.arange(self._form.n_classes))
        if wanted.all():
            return [self.greatest(np.ones(len(form.scores)))]
        if form.cuts is not None:
            return list(self._within_bands((wanted if form.rising else wanted[::-1]).tolist()))
        each = np.eye(form.n_classes)
        leads = [each[rival] - each[~wanted] for rival in np.flatnonzero(wanted)]
        return [Goal(*self._compiled(lead), *np.zeros((2, len(lead)))) for lead in leads]

    def greatest(self, weights: Floats) -> Goal:
        """Any row meets it, until a search raises the level of `weights @ scores`."""
        return Goal(*self._compiled(weights[None]), *np.full((2, 1), -math.inf))

    def past_cuts(self, sides: Sequence[tuple[int, int]]) -> Goal:
        """The score is above (1) or below (-1) each of the cuts with these numbers."""
        cuts, (numbers, signs) = self._form.cuts, np.array(sides).T
        assert cuts is not None
        levels, errors = signs * cuts[numbers], (self._form.cut_errors + 0 * cuts)[numbers]
        return Goal(*self._compiled(signs[:, None] * 1.0), levels - errors, levels + errors)

    def _within_bands(self, wanted: list[bool]) -> Iterator[Goal]:
        for is_wanted, run in groupby(range(len(wanted)), wanted.__getitem__):
            if is_wanted:
                bands = list(run)
                sides = [(bands[0] - 1, 1), (bands[-1], -1)]
                yield self.past_cuts([side for side in sides if 0 <= side[0] < len(wanted) - 1])

    def _compiled(self, lines: Floats) -> tuple[Formula, Floats]:
        """Each top is a line of weights on the form's scores."""
        tops = [Weighted(self._form.scores, tuple(line)) for line in lines.tolist()]
        recent = self._form.shared(_recent_formulas)
        return recent.get(lines.tobytes(), lambda: _Compiler(self._pool).compiled(tops))


def _recent_formulas(form: Composite) -> Recent[tuple[Formula, Floats]]:
    return Recent(_FORMULAS_KEPT)


class _Step(NamedTuple):
    kind: int
    parts: Sequence[_Step | int] = ()
    """A number is that of a sum."""
    weights: Sequence[float] = (1.0,)
    constant: float = 0.0
    error: float = 0.0
    least: float = 0.0
    knots: Floats = _NO_KNOTS
    heights: Floats = _NO_KNOTS


class _Compiler:
    """Gathers whatever is linear in the channels into sums, and lists the other steps."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._width = pool, len(pool.channels) + 1
        self._sums: dict[bytes, tuple[int, Floats]] = {}
        self._steps: list[_Step] = []
        self._line, self._step = cache(self._as_line), cache(self._as_step)

    def compiled(self, tops: Sequence[Score]) -> tuple[Formula, Floats]:
        found = list(map(self._step, tops))
        lines = np.array([line for _, line in self._sums.values()])
        mix, rounding = np.ascontiguousarray(lines[:, 0, :-1]), lines[:, 1]
        starts = lines[:, 0] @ np.append(self._pool.bases, 1.0)
        steps = [*(_Step(SUM, (), (), start) for start in starts.tolist()), *self._steps]
        numbers = {id(step): at for at, step in enumerate(steps)}

        def numbered(parts: Sequence[_Step | int]) -> list[int]:
            return [part if isinstance(part, int) else numbers[id(part)] for part in parts]

        formula = Formula(
            kind=np.array([step.kind for step in steps], np.int64),
            constant=np.array([step.constant for step in steps], np.float64),
            error=np.array([step.error for step in steps], np.float64),
            least=np.array([step.least for step in steps], np.float64),
            first_part=run_starts([len(step.parts) for step in steps]),
            part=np.array([at for step in steps for at in numbered(step.parts)], np.int64),
            weight=np.array([weight for step in steps for weight in step.weights], np.float64),
            first_knot=run_starts([len(step.knots) for step in steps]),
            knots=np.concatenate([step.knots for step in steps], dtype=np.float64),
            heights=np.concatenate([step.heights for step in steps], dtype=np.float64),
            mix=mix,
            tops=np.array(numbered(found), np.int64),
        )
        return formula, rounding

    def _as_line(self, score: Score) -> Floats | None:
        """If it is linear: its weights on the channels and on 1, and below them their errors."""
        line = np.zeros((2, self._width))
        if isinstance(score, Raw):
            line[0, self._pool.channels[score.member, score.index]] = 1.0
            return line
        if not isinstance(score, Weighted):
            return None
        line[:, -1] = score.bias, score.error * abs(score.bias)
        for part, weight in _terms(score):
            if (own := self._line(part)) is None:
                return None
            line[0] += weight * own[0]
            line[1] += abs(weight) * (own[1] + score.error * (np.abs(own[0]) + own[1]))
        return line

    def _as_step(self, score: Score) -> _Step | int:
        if (line := self._line(score)) is not None:
            return self._sums.setdefault(line.tobytes(), (len(self._sums), line))[0]
        if isinstance(score, Weighted):
            step = self._mixed(score)
        elif isinstance(score, Times):
            step = _Step(TIMES, list(map(self._step, score.parts)), (1.0, 1.0), error=score.error)
        else:
            assert isinstance(score, Curve)
            shape = score.exponent, score.error, score.least, score.knots, score.values
            step = _Step(score.shape, [self._step(score.inner)], (1.0,), *shape)
        self._steps.append(step)
        return step

    def _mixed(self, score: Weighted) -> _Step:
        """Its linear parts make one sum."""
        terms = [(part, weight) for part, weight in _terms(score) if self._line(part) is None]
        if linear := [term for term in _terms(score) if term not in terms]:
            terms.append((Weighted(*zip(*linear, strict=True), 0.0, score.error), 1.0))  # type: ignore[call-arg, arg-type]
        parts, weights = zip(*terms, strict=True)
        return _Step(WEIGHTED, list(map(self._step, parts)), weights, score.bias, score.error)


def _terms(score: Weighted) -> list[tuple[Score, float]]:
    return [term for term in zip(score.parts, score.weights, strict=True) if term[1]]
