"""Turns cuts on what a model outputs into cuts on the one score that its form adds up.

Each wrapper between the two, such as a calibration, is monotone. So a cut is carried inwards by
composing it with the wrapper's own code, and is placed by bisection, to the last bit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from suffice.errors import InputError
from suffice.models.network import Network, Output
from suffice.models.splits import LEAF
from suffice.models.vote import CUT, Vote
from suffice.readers.ensemble import Ensemble, Link
from suffice.readers.interface import Interface, UnreadableError
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.floats import FLOAT32_MAX, last_true

_REACHES = (FLOAT32_MAX, 1e15, 1e6, 700.0, 80.0, 30.0, 10.0, 3.0, 1.0)
"""How far from zero a wrapper is tried, until it gives numbers: an exponential soon overflows."""
_GRID = 1025
_NEAR = 128
_STRAIGHT = 2e-6
"""Of a link's range: what rounding to float32 may take it off a straight line."""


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
        """The number that is cut, for each row of a table that the model takes."""
        assert self._inner.score is not None
        scores = np.asarray(self._inner.score(rows))
        if scores.dtype == object and all(isinstance(x, Number) for x in scores.flat):
            scores = scores.astype(np.float64)
        if scores.ndim == 2 and scores.shape[1] > 1 and self.of is not None:
            scores = scores[:, self._inner.classes.index(self.of)]
        if scores.size != len(scores) or scores.dtype.kind not in "fiu":
            raise InputError("The model gives no single number for each row, so it has no score.")
        if np.isnan(scores).any():
            raise InputError("The model's score is NaN for some rows. Fill in or leave out those.")
        return scores.astype(np.float64).ravel()

    def predict(self, rows: Any) -> NDArray[Any]:
        """The label of the band that holds each row's score."""
        mixed = len(set(map(type, self.labels))) > 1
        labels = np.array(self.labels, dtype=object if mixed else None)
        return np.asarray(labels[np.searchsorted(self.cuts, self.scores(rows))])

    @property
    def classes_(self) -> tuple[Any, ...]:
        return self.labels


@dataclass(frozen=True)
class Grading:
    """The class as a monotone function of what a method of the model returns."""

    method: str
    column: int | None
    """The class whose probability counts, if the method gives one for each."""
    grade: Callable[[NDArray[Any]], Ints]
    n_classes: int = 2
    knots: Floats | None = None
    """Where rounding could keep `grade` from being monotone."""
    probed: bool = False
    """Whether `grade` runs a user's own function, which only probes show to be monotone."""

    @classmethod
    def of(cls, banded: Banded, cuts: Floats) -> Grading:
        def grade(scores: NDArray[Any]) -> Ints:
            return np.where(np.isnan(scores), -1, np.searchsorted(cuts, scores.astype(np.float64)))

        if banded.of is None:
            return cls("predict", None, grade, len(cuts) + 1)
        return cls("predict_proba", banded._inner.classes.index(banded.of), grade, len(cuts) + 1)

    def after(self, function: Link, method: str, column: int | None = None) -> Grading:
        """The same classes, from what an inner model's `method` gives to `function`."""
        return replace(
            self, method=method, column=column, grade=lambda x: self.graded(function(x)), knots=None
        )

    def graded(self, response: NDArray[Any]) -> Ints:
        return self.grade(response[:, self.column or 0] if response.ndim == 2 else response)

    def on_trees(self, ensemble: Ensemble) -> Ensemble:
        vote, link = one_score(ensemble, self.method, self.column)
        low, high = _range_of(ensemble, vote)
        slack = 1e-4 * max(abs(low), abs(high))  # Far more than rounding adds to a sum.
        if self.knots is not None:
            self._boundaries(
                self.grade, float(self.knots.min()), float(self.knots.max()), self.knots
            )
        cuts, rising = self._boundaries(lambda x: self.graded(link(x)), low - slack, high + slack)
        vote = vote._replace(cuts=cuts, above=int(rising))
        return replace(ensemble, vote=vote, links={}, averages=False)

    def on_network(self, network: Network) -> Network:
        """The library's last bits are unknown, so each cut comes with how far it may be off."""
        function, error, least = self._output_of(network)
        climbs = bool(np.diff(function(np.array([-1.0, 1.0])))[0] > 0)
        sign = 1.0 if climbs else -1.0

        def margins_in(dtype: type[np.floating]) -> tuple[list[Floats], bool]:
            own = replace(self, grade=lambda scores: self.grade(scores.astype(dtype)))
            levels, rising = own._boundaries(own.grade, *own._reach(least > 0), self.knots)
            slack = error * np.maximum(np.abs(levels), least)

            def margin_at(level: Floats) -> Floats:
                def within(margins: Floats) -> NDArray[np.bool_]:
                    return function((sign * margins).astype(dtype)) <= level

                found = last_true(within, -FLOAT32_MAX, FLOAT32_MAX)
                return np.where(np.abs(levels) < FLOAT32_MAX, found, levels)

            return [margin_at(levels - slack), margin_at(levels + slack)], rising

        with np.errstate(over="ignore", under="ignore"):
            ends, rising = margins_in(np.float64)
            if network.is_single:  # Its link and its wrappers may then round to float32 too.
                ends += margins_in(np.float32)[0]
        below, above = np.min(ends, axis=0), np.max(ends, axis=0)
        middles, errors = sign * (below / 2 + above / 2), above - below
        order = slice(None, None, 1 if climbs else -1)
        return network.with_cuts(middles[order], errors[order], rising == climbs)

    def _output_of(self, network: Network) -> Output:
        if network.n_classes != 2:
            raise self._unreadable()
        if self.method == "decision_function":
            return Output(np.asarray)
        if (own := network.output) is not None and self.column != 0:
            return own
        if own is not None and own.least:
            return own._replace(function=lambda margins: 1 - own.function(margins))
        if network.link is None or self.method != "predict_proba":
            raise self._unreadable()
        scale = network.link.scale * (1 if self.column else -1)
        return Output(lambda margins: expit(scale * margins), network.link.error, least=1.0)

    def _reach(self, is_probability: bool) -> tuple[float, float]:
        def works(score: float) -> bool:
            try:
                with np.errstate(all="ignore"):
                    return bool(self.grade(np.array([score]))[0] >= 0)
            except ValueError:
                return False

        if is_probability:
            return 0.0, 1.0
        low, high = (next((s * x for x in _REACHES if works(s * x)), None) for s in (-1, 1))
        if low is None or high is None:
            raise UnreadableError("what follows its score is not defined for every score")
        return low, high

    def _boundaries(
        self, grade: Callable[[Floats], Ints], low: float, high: float, knots: Floats | None = None
    ) -> tuple[Floats, bool]:
        """The greatest score before each change of class, and whether the classes rise."""
        spread = np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), _GRID))
        near = [] if knots is None else [np.nextafter(knots, far) for far in (-np.inf, np.inf)]
        near += [] if knots is None else list(np.linspace(knots[:-1], knots[1:], _NEAR))
        points = np.concatenate([np.linspace(low, high, _GRID), spread, *near])
        points = np.unique(
            np.clip(points if knots is None else np.append(points, knots), low, high)
        )
        with np.errstate(all="ignore"):
            try:
                classes = grade(points)
            except ValueError:
                classes = np.array([-1])
            rising = bool(classes[-1] >= classes[0])
            ranks = classes if rising else self.n_classes - 1 - classes
            if classes.min() < 0 or (np.diff(ranks) < 0).any():
                raise UnreadableError("what follows its score is not monotone over its range")
            steps = np.arange(1, self.n_classes)
            after = np.searchsorted(ranks, steps)

            def before(scores: Floats) -> NDArray[np.bool_]:
                found = grade(scores)
                return np.asarray((found if rising else self.n_classes - 1 - found) < steps)

            ends = points[np.maximum(after - 1, 0)], points[np.minimum(after, len(points) - 1)]
            cuts = last_true(before, *ends)
            if knots is not None:  # Interpolation in float32 can step back by a last bit.
                around = cuts + np.outer(
                    np.arange(-_NEAR, _NEAR), np.spacing(np.abs(cuts).astype(np.float32))
                )
                beside = grade(np.clip(np.sort(around.ravel()), low, high))
                if (np.diff(beside) * (1 if rising else -1) < 0).any():
                    raise UnreadableError("what follows its score is not monotone beside a cut")
        cuts[after == 0], cuts[after == len(points)] = -FLOAT32_MAX, FLOAT32_MAX
        return cuts, rising

    def _unreadable(self) -> UnreadableError:
        return no_single_score(self.method)


def one_score(ensemble: Ensemble, method: str, column: int | None) -> tuple[Vote, Link]:
    """The vote of just the score that `method` follows from, and how it follows."""
    vote = ensemble.vote
    if method in ensemble.links:
        return vote, ensemble.links[method]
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
        scores = ensemble.links["predict"](np.linspace(*_range_of(ensemble, ensemble.vote), _GRID))
        line = np.linspace(float(scores[0]), float(scores[-1]), _GRID)
        return bool(np.abs(scores - line).max() / np.ptp(line) <= _STRAIGHT)


def is_linear(network: Network) -> bool:
    """Whether the one number that it gives is a sum of terms, one for each column."""
    output = network.output
    return not network.layers and output is not None and output.function is np.asarray


def _range_of(ensemble: Ensemble, vote: Vote) -> tuple[float, float]:
    """Bounds on the sum of a vote with one score."""
    leaves = np.where(ensemble.splits.column == LEAF, vote.values[:, 0], np.nan)
    low, high = (
        float(vote.base[0] + extreme.reduceat(leaves, ensemble.splits.roots).sum())
        for extreme in (np.fmin, np.fmax)
    )
    return low, high


def no_single_score(method: str) -> UnreadableError:
    return UnreadableError(f"the threshold on its {method} is no cut in a single score")
