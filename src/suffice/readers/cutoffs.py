"""Turns cuts on what a model outputs into cuts on the one score that its form adds up.

Each wrapper between the two, such as a calibration, is monotone. So a cut is carried inwards by
composing it with the wrapper's own code, and is placed by bisection, to the last bit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from suffice.errors import InputError
from suffice.models.network import OVERFLOW, Network, Output
from suffice.models.splits import LEAF
from suffice.models.vote import CUT, Vote
from suffice.readers.cuts import GRID, place_cuts
from suffice.readers.ensemble import Ensemble, Link
from suffice.readers.interface import Interface, UnreadableError
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.floats import FLOAT32_MAX, last_true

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
        scores = self._numbers(rows)
        if np.isnan(scores).any():
            raise InputError("The model's score is NaN for some rows. Fill in or leave out those.")
        return scores

    def _numbers(self, rows: Any) -> Floats:
        assert self._inner.score is not None
        scores = np.asarray(self._inner.score(rows))
        if scores.dtype == object and all(isinstance(x, Number) for x in scores.flat):
            scores = scores.astype(np.float64)
        if scores.ndim == 2 and scores.shape[1] > 1 and self.of is not None:
            scores = scores[:, self._inner.classes.index(self.of)]
        if scores.size != len(scores) or scores.dtype.kind not in "fiu":
            raise InputError("The model gives no single number for each row, so it has no score.")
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
    """Where rounding could keep `grade` from being monotone, in order."""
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
        return self.grade(self._own(response))

    def _own(self, response: NDArray[Any]) -> NDArray[Any]:
        return response[:, self.column or 0] if response.ndim == 2 else response

    def on_trees(self, ensemble: Ensemble) -> Ensemble:
        vote, link = one_score(ensemble, self.method, self.column)
        low, high = _range_of(ensemble, vote)
        slack = 1e-4 * max(abs(low), abs(high))  # Far more than rounding adds to a sum.
        low, high = low - slack, high + slack
        knots = None if self.knots is None else self._sums_at(self.knots, link, low, high)
        cuts = place_cuts(lambda x: self.graded(link(x)), self.n_classes, low, high, knots)
        return replace(ensemble, vote=cuts.on(vote), links={}, averages=False, partial=cuts.partial)

    def on_network(self, network: Network) -> Network:
        """The library's last bits are unknown, so each cut comes with how far it may be off."""
        function, error, least = self._output_of(network)
        climbs = bool(np.diff(function(np.array([-1.0, 1.0])))[0] > 0)
        sign = 1.0 if climbs else -1.0
        reach = (0.0, 1.0) if least else (-FLOAT32_MAX, FLOAT32_MAX)
        # Its link and its wrappers may round to float32 if it does.
        placed = {
            dtype: place_cuts(partial(self._grade_as, dtype), self.n_classes, *reach, self.knots)
            for dtype in (np.float64, np.float32)[: 1 + network.is_single]
        }

        def margins(dtype: type[np.floating], with_strays: bool) -> Floats:
            """The least and the greatest margin at which each cut may lie."""
            levels = placed[dtype].tops
            slack = error * np.maximum(np.abs(levels), least) + placed[dtype].spreads * with_strays
            ends = np.array([levels - slack, levels + slack])
            found = last_true(
                lambda x: function((sign * x).astype(dtype)) <= ends,
                np.full_like(ends, -FLOAT32_MAX),
                FLOAT32_MAX,
            )
            return np.where(np.abs(levels) < FLOAT32_MAX, found, levels)

        def banded(with_strays: bool) -> Network:
            with np.errstate(over="ignore", under="ignore"):
                ends = np.vstack([margins(dtype, with_strays) for dtype in placed])
            below, above = ends.min(axis=0), ends.max(axis=0)
            middles, errors = sign * (below / 2 + above / 2), above - below
            if (errors >= OVERFLOW).any():
                raise UnreadableError("a cut is within rounding of an end of its score's range")
            order, cuts = slice(None, None, 1 if climbs else -1), placed[np.float64]
            found = network.with_cuts(middles[order], errors[order], cuts.rising == climbs)
            return replace(found, partial=cuts.partial)

        plain = banded(with_strays=False)
        if any(len(cuts.strays) for cuts in placed.values()):
            return replace(banded(with_strays=True), known_as=plain)
        return plain

    def _grade_as(self, dtype: type[np.floating], scores: Floats) -> Ints:
        return self.grade(scores.astype(dtype))

    def _sums_at(self, knots: Floats, link: Link, low: float, high: float) -> Floats:
        """The sums on each side of those at which the link passes each knot."""

        def below(sums: Floats) -> Bools:
            return np.asarray(self._own(link(sums)) <= knots)

        at_low = below(np.full(len(knots), low))
        tops = last_true(lambda sums: below(sums) == at_low, np.full(len(knots), low), high)
        return np.union1d(tops, np.nextafter(tops, np.inf))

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
        scores = ensemble.links["predict"](np.linspace(*_range_of(ensemble, ensemble.vote), GRID))
        line = np.linspace(float(scores[0]), float(scores[-1]), GRID)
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
