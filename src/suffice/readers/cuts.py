"""Finds, to the last bit, the scores at which a monotone function of a score changes class.

As computed, such a function may be undefined further out, may never reach a class, and may step
back in its last bit.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.models.vote import NO_STRAYS, Vote
from suffice.readers.interface import UnreadableError
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.floats import FLOAT32_MAX, last_true, rank, unrank

Grade: TypeAlias = Callable[[Floats], Ints]
"""From scores to classes. Where it is undefined, it gives -1 or raises `ValueError`."""

GRID = 1025
_NEAR = 128
_STEPS = np.outer(8.0 ** np.arange(-19, -6), np.arange(-_NEAR, _NEAR + 1)).ravel()
"""Around a cut, in shares of its size: every float at first, and then ever fewer."""
_LAST_BITS = 1e-4
"""Of a cut's size: further off, a step back is more than rounding, even in float32."""
_DENSITIES = (4096, 5000, 8191, 16_381)
"""How many scores each round tries around a cut. They differ, so that each round tries others."""
_MOST_STRAYS = 1024


class Cuts(NamedTuple):
    tops: Floats
    """The greatest score before each change of class; `FLOAT32_MAX`, signed, if none is reached."""
    rising: bool
    strays: Floats = NO_STRAYS
    """The runs of scores beside a cut at which the link steps back into another class."""
    partial: bool = False
    """Whether some scores have no class. They count as the nearest score that has one."""

    def classes(self, scores: Floats) -> Ints:
        """As the tops alone would have it."""
        passed = np.searchsorted(self.tops, scores)
        return passed if self.rising else len(self.tops) - passed

    @property
    def spreads(self) -> Floats:
        """For each cut, how far off its furthest stray lies."""
        ends, bands = self.strays[:, :2].reshape(-1, 1), self.strays[:, 2].repeat(2)[:, None]
        bands = bands if self.rising else len(self.tops) - bands
        misplaced = (ends > self.tops) != (bands > np.arange(len(self.tops)))
        distances = np.abs(ends - self.tops) + np.abs(np.spacing(self.tops))
        return np.asarray(np.where(misplaced, distances, 0.0).max(axis=0, initial=0.0))

    def on(self, vote: Vote) -> Vote:
        return vote._replace(cuts=self.tops, above=int(self.rising), strays=self.strays)


def place_cuts(
    grade: Grade, n_classes: int, low: float, high: float, knots: Floats | None = None
) -> Cuts:
    """Among the scores from `low` to `high`. Between `knots`, `grade` may be flat, and waver."""

    def defined(scores: Floats) -> Ints:
        classes = _tried(grade, scores)
        if classes.min() < 0:
            raise UnreadableError("what follows its score is undefined inside its range")
        return classes

    with np.errstate(all="ignore"):
        first, last = _defined_part(grade, low, high)
        spread = np.sinh(np.linspace(np.arcsinh(first), np.arcsinh(last), GRID))
        grid = np.unique(np.clip(np.append(np.linspace(first, last, GRID), spread), first, last))
        cuts = _bisected(defined, n_classes, grid)._replace(partial=(first, last) != (low, high))
        size = min(1.0, max(abs(low), abs(high)))
        points = [grid, np.zeros(1), _beside(cuts, size)]  # A square turns at zero.
        if knots is not None:
            points += [knots, np.linspace(knots[:-1], knots[1:], _NEAR).ravel()]
        return _with_strays(cuts, defined, np.clip(np.concatenate(points), first, last), size)


def cut_where(vote: Vote, second_class: Callable[[Floats], Bools]) -> Vote:
    """The vote, cut at the very score where a monotone test of it changes its answer."""
    with np.errstate(over="ignore", under="ignore"):
        lowest = second_class(np.array([-FLOAT32_MAX]))[0]
        top = last_true(lambda scores: second_class(scores) == lowest, -FLOAT32_MAX, FLOAT32_MAX)
        cuts = Cuts(top, not lowest)
        points = _beside(cuts, size=1.0)
        if len(points):
            cuts = _with_strays(cuts, lambda x: second_class(x).astype(np.int64), points, size=1.0)
    return cuts.on(vote)


def _beside(cuts: Cuts, size: float) -> Floats:
    reached = cuts.tops[np.abs(cuts.tops) < FLOAT32_MAX]
    return np.ravel(reached[:, None] + np.outer(np.maximum(np.abs(reached), size), _STEPS))


def _with_strays(cuts: Cuts, grade: Grade, points: Floats, size: float) -> Cuts:
    """Looks ever more closely at the cuts that some points belie, until nothing new shows."""
    if (grade(points) == cuts.classes(points)).all():
        return cuts
    low, high = points.min(), points.max()
    points = np.concatenate([points, cuts.tops, np.nextafter(cuts.tops, np.inf)])
    for density in _DENSITIES:
        points, classes = _sharpened(grade, np.unique(np.clip(points, low, high)))
        before, cuts = cuts.strays, cuts._replace(strays=_runs(points, classes, cuts))
        spreads = cuts.spreads
        if (spreads > _LAST_BITS * np.maximum(np.abs(cuts.tops), size)).any():
            raise UnreadableError("what follows its score is not monotone over its range")
        if np.array_equal(before, cuts.strays):
            # Searches take a band between equal cuts to be empty.
            if not np.isin(classes, cuts.classes(points)).all():
                break
            return cuts
        closer = cuts.tops + np.outer(np.linspace(-3, 3, density), spreads)
        points = np.append(points, closer[:, spreads > 0])
    raise UnreadableError("what follows its score is not monotone beside a cut")


def _tried(grade: Grade, scores: Floats) -> Ints:
    try:
        return grade(scores)
    except ValueError:
        return np.full(len(scores), -1)


def _defined_part(grade: Grade, low: float, high: float) -> tuple[float, float]:
    """The stretch of scores that have a class. Box-Cox's inverse, for one, has an end."""

    def works(scores: Floats | list[float]) -> Bools:
        return _tried(grade, np.asarray(scores)) >= 0

    if works([low, high]).all():
        return low, high
    usual = np.clip([0.0, 1.0, -1.0, *np.linspace(low, high, 17)], low, high)
    inside = next((score for score in usual.tolist() if works([score])[0]), None)
    if inside is None:
        raise UnreadableError("what follows its score is undefined over its range")
    first = low if works([low])[0] else -last_true(lambda x: works(-x), -inside, -low).item()
    return first, high if works([high])[0] else last_true(works, inside, high).item()


def _bisected(grade: Grade, n_classes: int, grid: Floats) -> Cuts:
    classes = grade(grid)
    rising, steps = bool(classes[-1] >= classes[0]), np.arange(1, n_classes)

    def bands(found: Ints) -> Ints:
        return found if rising else n_classes - 1 - found

    after = np.searchsorted(np.maximum.accumulate(bands(classes)), steps)
    ends = grid[np.maximum(after - 1, 0)], grid[np.minimum(after, len(grid) - 1)]
    tops = last_true(lambda scores: bands(grade(scores)) < steps, *ends)
    tops[after == 0], tops[after == len(grid)] = -FLOAT32_MAX, FLOAT32_MAX
    return Cuts(tops, rising)


def _sharpened(grade: Grade, points: Floats) -> tuple[Floats, Ints]:
    """More points, and their classes, so that those of different classes are neighbours."""
    classes = grade(points)
    while True:
        changes = np.flatnonzero(np.diff(classes))
        if len(changes) > 2 * _MOST_STRAYS:
            raise UnreadableError("what follows its score is not monotone over its range")
        below, above = rank(points[changes]), rank(points[changes + 1])
        apart = below + 1 < above
        if not apart.any():
            return points, classes
        middles = unrank((below >> 1) + (above >> 1) + (below & above & 1))[apart]
        points = np.insert(points, changes[apart] + 1, middles)
        classes = np.insert(classes, changes[apart] + 1, grade(middles))


def _runs(points: Floats, classes: Ints, cuts: Cuts) -> Floats:
    """The runs of points whose class is not that of `cuts`."""
    wrong = np.where(classes == cuts.classes(points), -1, classes)
    edges = np.flatnonzero(np.diff(wrong, prepend=-2, append=-2))
    runs = np.column_stack([points[edges[:-1]], points[edges[1:] - 1], wrong[edges[:-1]]])
    return np.ascontiguousarray(runs[runs[:, 2] >= 0])
