"""Turns cut-offs on what a model outputs into cuts on the one score that its form adds up.

Each function between the two, such as a link or a calibration, is monotone. So a cut-off is carried
inwards by composing it with that function's own code, and is placed by bisection, to the last bit.

In floating point, the composition may be undefined far out, may never reach a class, and may fail
to be monotone right beside a cut. The scores where it does so are called *strays*.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from suffice.errors import InputError
from suffice.models.form import Classes
from suffice.models.network import OVERFLOW, Network, Output
from suffice.models.splits import LEAF
from suffice.models.vote import CUT, NO_STRAYS, Vote
from suffice.readers.ensemble import Ensemble, Link
from suffice.readers.interface import Interface, UnreadableError
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.floats import FLOAT32_MAX, last_true, rank, unrank

_STRAIGHT = 2e-6
"""How far rounding to float32 may take a link off a straight line, relative to its range."""

_Classify: TypeAlias = Callable[[Floats], Ints]
"""From scores to classes. Where it is undefined, it gives -1 or raises `ValueError`."""

_GRID = 1025
_NEAR = 128
_OFFSETS = np.outer(8.0 ** np.arange(-19, -6), np.arange(-_NEAR, _NEAR + 1)).ravel()
"""Where to probe around a cut, relative to its size: every float close by, fewer further out."""
_MOST_STRAY_DISTANCE = 1e-4
"""Relative to the size of a cut. Rounding explains no stray further off, even in float32."""
_DENSITIES = (4096, 5000, 8191, 16_381)
"""How many scores each round tries around a cut. They differ, so that each round tries others."""
_MOST_STRAYS = 1024


@dataclass(frozen=True, eq=False)
class Banded:
    """A model whose score is cut into bands. `Bands` makes one, and checks its parts."""

    model: Any
    cuts: tuple[float, ...]
    labels: tuple[Any, ...]
    of: Any
    """The class whose probability is cut; None if the model gives one number."""
    _inner: Interface

    def scores(self, rows: Any) -> Floats:
        """The number that is cut, for each row of a table."""
        scores = self._numbers(rows)
        if np.isnan(scores).any():
            raise InputError("The model's score is NaN for some rows. Fill in or leave out those.")
        return scores

    def _numbers(self, rows: Any) -> Floats:
        assert self._inner.score is not None
        scores = np.asarray(self._inner.score(self._own_columns(rows)))
        if scores.dtype == object and all(isinstance(x, Number) for x in scores.flat):
            scores = scores.astype(np.float64)
        if scores.ndim == 2 and scores.shape[1] > 1 and self.of is not None:
            scores = scores[:, self._inner.classes.index(self.of)]
        if scores.size != len(scores) or scores.dtype.kind not in "fiu":
            raise InputError("The model gives no single number for each row, so it has no score.")
        return scores.astype(np.float64).ravel()

    def _own_columns(self, rows: Any) -> Any:
        """Leaves out the other columns of a frame, such as an ID, as `Explainer` does."""
        names = self._inner.names
        if not (names and isinstance(rows, pd.DataFrame) and rows.shape[1] > len(names)):
            return rows
        header = list(map(str, rows.columns))
        wanted = self._inner.names_in(header) or ()
        is_clear = all(header.count(name) == 1 for name in wanted)
        return rows.iloc[:, list(map(header.index, wanted))] if is_clear else rows

    def predict(self, rows: Any) -> NDArray[Any]:
        """The label of the band that holds each row's score."""
        return Classes(self.labels).decode(np.searchsorted(self.cuts, self.scores(rows)))

    @property
    def classes_(self) -> tuple[Any, ...]:
        return self.labels


@dataclass(frozen=True)
class Cutoffs:
    """Cut-offs on what a method of the model returns: the class as a monotone function of it."""

    method: str
    column: int | None
    """The class whose probability counts, if the method gives one for each."""
    classify: Callable[[NDArray[Any]], Ints]
    n_classes: int = 2
    knots: Floats | None = None
    """Where rounding could keep `classify` from being monotone, in order."""
    probed: bool = False
    """Whether `classify` runs a user's own function, which only probes show to be monotone."""

    @classmethod
    def of(cls, banded: Banded, cuts: Floats) -> Cutoffs:
        def classify(scores: NDArray[Any]) -> Ints:
            return np.where(np.isnan(scores), -1, np.searchsorted(cuts, scores.astype(np.float64)))

        if banded.of is None:
            return cls("predict", None, classify, len(cuts) + 1)
        return cls("predict_proba", banded._inner.classes.index(banded.of), classify, len(cuts) + 1)

    def after(self, function: Link, method: str, column: int | None = None) -> Cutoffs:
        """The same classes, from what an inner model's `method` gives to `function`."""
        return replace(
            self,
            method=method,
            column=column,
            classify=lambda x: self.classify_response(function(x)),
            knots=None,
        )

    def classify_response(self, response: NDArray[Any]) -> Ints:
        return self.classify(self._own_column(response))

    def _own_column(self, response: NDArray[Any]) -> NDArray[Any]:
        return response[:, self.column or 0] if response.ndim == 2 else response

    def on_trees(self, ensemble: Ensemble) -> Ensemble:
        vote, link = one_score(ensemble, self.method, self.column)
        low, high = _score_range(ensemble, vote)
        slack = 1e-4 * max(abs(low), abs(high))  # Far more than rounding adds to a sum.
        low, high = low - slack, high + slack
        knots = None if self.knots is None else self._sums_at(self.knots, link, low, high)
        cuts = place_cuts(
            lambda x: self.classify_response(link(x)), self.n_classes, low, high, knots
        )
        return replace(ensemble, vote=cuts.on(vote), links={}, averages=False, partial=cuts.partial)

    def on_network(self, network: Network) -> Network:
        """The library's last bits are unknown, so each cut comes with how far it may be off."""
        function, error, least = self._output_of(network)
        climbs = bool(np.diff(function(np.array([-1.0, 1.0])))[0] > 0)
        sign = 1.0 if climbs else -1.0
        reach = (0.0, 1.0) if least else (-FLOAT32_MAX, FLOAT32_MAX)
        # Its link and its wrappers may round to float32 if it does.
        placed = {
            dtype: place_cuts(partial(self._classify_as, dtype), self.n_classes, *reach, self.knots)
            for dtype in (np.float64, np.float32)[: 1 + network.is_single]
        }

        def margins(dtype: type[np.floating], with_strays: bool) -> Floats:
            """The least and the greatest margin at which each cut may lie."""
            levels = placed[dtype].tops
            slack = (
                error * np.maximum(np.abs(levels), least)
                + placed[dtype].stray_distances * with_strays
            )
            ends = np.array([levels - slack, levels + slack])
            found = last_true(
                lambda x: function((sign * x).astype(dtype)) <= ends,
                np.full_like(ends, -FLOAT32_MAX),
                FLOAT32_MAX,
            )
            return np.where(np.abs(levels) < FLOAT32_MAX, found, levels)

        def cut_network(with_strays: bool) -> Network:
            with np.errstate(over="ignore", under="ignore"):
                ends = np.vstack([margins(dtype, with_strays) for dtype in placed])
            below, above = ends.min(axis=0), ends.max(axis=0)
            middles, errors = sign * (below / 2 + above / 2), above - below
            if (errors >= OVERFLOW).any():
                raise UnreadableError("a cut is within rounding of an end of its score's range")
            order, cuts = slice(None, None, 1 if climbs else -1), placed[np.float64]
            found = network.with_cuts(middles[order], errors[order], cuts.rising == climbs)
            return replace(found, partial=cuts.partial)

        plain = cut_network(with_strays=False)
        if any(len(cuts.strays) for cuts in placed.values()):
            return replace(cut_network(with_strays=True), known_as=plain)
        return plain

    def _classify_as(self, dtype: type[np.floating], scores: Floats) -> Ints:
        return self.classify(scores.astype(dtype))

    def _sums_at(self, knots: Floats, link: Link, low: float, high: float) -> Floats:
        """The sums on each side of those at which the link passes each knot."""

        def below(sums: Floats) -> Bools:
            return np.asarray(self._own_column(link(sums)) <= knots)

        at_low = below(np.full(len(knots), low))
        tops = last_true(lambda sums: below(sums) == at_low, np.full(len(knots), low), high)
        return np.union1d(tops, np.nextafter(tops, np.inf))

    def _output_of(self, network: Network) -> Output:
        if network.n_classes != 2:
            raise (no_single_score(self.method) if network.layers else SeveralScoresError)
        if self.method == "decision_function":
            return Output(np.asarray)
        if (own := network.output) is not None and self.column != 0:
            return own
        if own is not None and own.least:
            return own._replace(function=lambda margins: 1 - own.function(margins))
        if network.link is None or self.method != "predict_proba":
            raise no_single_score(self.method)
        scale = network.link.scale * (1 if self.column else -1)
        return Output(lambda margins: expit(scale * margins), network.link.error, least=1.0)


def one_score(ensemble: Ensemble, method: str, column: int | None) -> tuple[Vote, Link]:
    """The vote of just the score that `method` follows from, and how it follows."""
    vote = ensemble.vote
    if method in ensemble.links:
        return vote, ensemble.links[method]
    if not ensemble.averages and len(vote.base) > 1:
        raise SeveralScoresError
    if not ensemble.averages or column is None or vote.values.shape[1] != len(vote.base):
        raise no_single_score(method)
    own = slice(column, column + 1)
    single = vote._replace(
        values=vote.values[:, own].copy(),
        base=vote.base[own].copy(),
        rule=CUT,
        divisor=1.0,
        stages=vote.stages._replace(values=vote.stages.values[:, own].copy()),
    )
    return single, lambda sums: np.column_stack([sums / vote.divisor] * len(vote.base))


def is_plain_sum(ensemble: Ensemble) -> bool:
    """Whether its prediction, or its probabilities, are the sums of its leaves on another scale."""
    if "predict" not in ensemble.links:
        return ensemble.averages
    with np.errstate(all="ignore"):
        scores = ensemble.links["predict"](
            np.linspace(*_score_range(ensemble, ensemble.vote), _GRID)
        )
        line = np.linspace(float(scores[0]), float(scores[-1]), _GRID)
        return bool(np.abs(scores - line).max() / np.ptp(line) <= _STRAIGHT)


def is_linear(network: Network) -> bool:
    """Whether the one number that it gives is a sum of terms, one for each column."""
    output = network.output
    return not network.layers and output is not None and output.function is np.asarray


def _score_range(ensemble: Ensemble, vote: Vote) -> tuple[float, float]:
    """Bounds on the sum of a vote with one score."""
    leaves = np.where(ensemble.splits.column == LEAF, vote.values[:, 0], np.nan)
    low, high = (
        float(vote.base[0] + extreme.reduceat(leaves, ensemble.splits.roots).sum())
        for extreme in (np.fmin, np.fmax)
    )
    return low, high


class SeveralScoresError(UnreadableError):
    """A cut-off is on a function of several scores, as a softmax is."""

    def __init__(self) -> None:
        super().__init__("its threshold is no cut in a single score")


def no_single_score(method: str) -> UnreadableError:
    return UnreadableError(f"the threshold on its {method} is no cut in a single score")


class ScoreCuts(NamedTuple):
    """Where the class changes along one score."""

    tops: Floats
    """The greatest score before each change of class; `FLOAT32_MAX`, signed, if none is reached."""
    rising: bool
    strays: Floats = NO_STRAYS
    """As `Vote.strays`: intervals beside a cut that rounding puts in another class."""
    partial: bool = False
    """Whether some scores have no class. They count as the nearest score that has one."""

    def classes(self, scores: Floats) -> Ints:
        """The class of each score, ignoring the strays."""
        passed = np.searchsorted(self.tops, scores)
        return passed if self.rising else len(self.tops) - passed

    @property
    def stray_distances(self) -> Floats:
        """For each cut, the distance to the furthest stray on its wrong side; 0 if it has none."""
        # The arrays have a row for each end of a stray interval, and a column for each cut.
        scores, classes = self.strays[:, :2].reshape(-1, 1), self.strays[:, 2].repeat(2)[:, None]
        bands = classes if self.rising else len(self.tops) - classes
        lies_above, belongs_above = scores > self.tops, bands > np.arange(len(self.tops))
        distances = np.abs(scores - self.tops) + np.abs(np.spacing(self.tops))
        wrong_side = np.where(lies_above != belongs_above, distances, 0.0)
        return np.asarray(wrong_side.max(axis=0, initial=0.0))

    def on(self, vote: Vote) -> Vote:
        return vote._replace(cuts=self.tops, above=int(self.rising), strays=self.strays)


def place_cuts(
    classify: _Classify, n_classes: int, low: float, high: float, knots: Floats | None = None
) -> ScoreCuts:
    """Bisects for the scores from `low` to `high` at which the class changes.

    Between `knots`, the underlying function may be flat, so that rounding alone decides the class.
    """

    def defined(scores: Floats) -> Ints:
        classes = _classes_or_undefined(classify, scores)
        if classes.min() < 0:
            raise UnreadableError("what follows its score is undefined inside its range")
        return classes

    with np.errstate(all="ignore"):
        first, last = _defined_part(classify, low, high)
        spread = np.sinh(np.linspace(np.arcsinh(first), np.arcsinh(last), _GRID))
        grid = np.unique(np.clip(np.append(np.linspace(first, last, _GRID), spread), first, last))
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
        cuts = ScoreCuts(top, not lowest)
        points = _beside(cuts, size=1.0)
        if len(points):
            cuts = _with_strays(cuts, lambda x: second_class(x).astype(np.int64), points, size=1.0)
    return cuts.on(vote)


def _beside(cuts: ScoreCuts, size: float) -> Floats:
    reached = cuts.tops[np.abs(cuts.tops) < FLOAT32_MAX]
    return np.ravel(reached[:, None] + np.outer(np.maximum(np.abs(reached), size), _OFFSETS))


def _with_strays(cuts: ScoreCuts, classify: _Classify, points: Floats, size: float) -> ScoreCuts:
    """Adds the strays among `points`, and probes around them until no more are found."""
    if (classify(points) == cuts.classes(points)).all():
        return cuts
    low, high = points.min(), points.max()
    points = np.concatenate([points, cuts.tops, np.nextafter(cuts.tops, np.inf)])
    for density in _DENSITIES:
        points, classes = _with_boundaries(classify, np.unique(np.clip(points, low, high)))
        before, cuts = cuts.strays, cuts._replace(strays=_stray_runs(points, classes, cuts))
        distances = cuts.stray_distances
        if (distances > _MOST_STRAY_DISTANCE * np.maximum(np.abs(cuts.tops), size)).any():
            raise UnreadableError("what follows its score is not monotone over its range")
        if np.array_equal(before, cuts.strays):
            # Searches take a band between equal cuts to be empty.
            if not np.isin(classes, cuts.classes(points)).all():
                break
            return cuts
        closer = cuts.tops + np.outer(np.linspace(-3, 3, density), distances)
        points = np.append(points, closer[:, distances > 0])
    raise UnreadableError("what follows its score is not monotone beside a cut")


def _classes_or_undefined(classify: _Classify, scores: Floats) -> Ints:
    try:
        return classify(scores)
    except ValueError:
        return np.full(len(scores), -1)


def _defined_part(classify: _Classify, low: float, high: float) -> tuple[float, float]:
    """The interval of scores that have a class. The inverse of Box-Cox, say, is partial."""

    def works(scores: Floats | list[float]) -> Bools:
        return _classes_or_undefined(classify, np.asarray(scores)) >= 0

    if works([low, high]).all():
        return low, high
    usual = np.clip([0.0, 1.0, -1.0, *np.linspace(low, high, 17)], low, high)
    inside = next((score for score in usual.tolist() if works([score])[0]), None)
    if inside is None:
        raise UnreadableError("what follows its score is undefined over its range")
    first = low if works([low])[0] else -last_true(lambda x: works(-x), -inside, -low).item()
    return first, high if works([high])[0] else last_true(works, inside, high).item()


def _bisected(classify: _Classify, n_classes: int, grid: Floats) -> ScoreCuts:
    classes = classify(grid)
    rising, steps = bool(classes[-1] >= classes[0]), np.arange(1, n_classes)

    def bands(found: Ints) -> Ints:
        return found if rising else n_classes - 1 - found

    after = np.searchsorted(np.maximum.accumulate(bands(classes)), steps)
    ends = grid[np.maximum(after - 1, 0)], grid[np.minimum(after, len(grid) - 1)]
    tops = last_true(lambda scores: bands(classify(scores)) < steps, *ends)
    tops[after == 0], tops[after == len(grid)] = -FLOAT32_MAX, FLOAT32_MAX
    return ScoreCuts(tops, rising)


def _with_boundaries(classify: _Classify, points: Floats) -> tuple[Floats, Ints]:
    """Points and classes, bisected until the class changes only between adjacent floats."""
    classes = classify(points)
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
        classes = np.insert(classes, changes[apart] + 1, classify(middles))


def _stray_runs(points: Floats, classes: Ints, cuts: ScoreCuts) -> Floats:
    """The runs of points whose class is not that of `cuts`."""
    wrong = np.where(classes == cuts.classes(points), -1, classes)
    edges = np.flatnonzero(np.diff(wrong, prepend=-2, append=-2))
    runs = np.column_stack([points[edges[:-1]], points[edges[1:] - 1], wrong[edges[:-1]]])
    return np.ascontiguousarray(runs[runs[:, 2] >= 0])
