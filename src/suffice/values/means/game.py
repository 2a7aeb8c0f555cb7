"""What the search for reason codes needs of the mean score, however it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy.special import ndtri, stdtrit

from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline

Doubt: TypeAlias = Callable[[], Bools]
"""Marks the Shapley values that are, as they now stand, too rough for their purpose."""

_ROUNDING = 1e-13
_FAR_TAIL = 5e-7


class Shapley(NamedTuple):
    values: Floats
    """(rows, features)"""
    errors: Floats
    """Their standard errors, widened so that normal quantiles apply; 0 where they are exact."""
    baseline: Floats
    """For each row, the mean score with nothing kept."""
    baseline_error: Floats

    @classmethod
    def exact(cls, values: Floats, baseline: float, size: float | Floats) -> Self:
        """`size` is that of the numbers which were added up, and so tells rounding from a value."""
        count, errors = len(values), np.zeros(values.shape)
        return cls(_cleaned(values, size), errors, np.full(count, baseline), np.zeros(count))

    @classmethod
    def mean_of(cls, values: Floats, baselines: Floats) -> Self:
        """From independent estimates, which lie along the first axis."""
        size = np.abs(values).max(axis=(0, 2), initial=0) + np.abs(baselines).max(axis=0)
        mean, errors = (_cleaned(part, size[:, None]) for part in _mean_and_error(values))
        return cls(mean, errors, *_mean_and_error(baselines))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Game(ABC):
    """The mean of one score, with a row's features as the players."""

    sampled = False
    additive = False
    """Whether a feature gains its Shapley value, whatever else is kept."""
    costly = False
    """Whether `gains` takes time for each feature that is wanted."""

    @abstractmethod
    def shapley(self, rows: Floats, deadline: Deadline) -> Shapley: ...

    @abstractmethod
    def gains(self, rows: Floats, kept: Bools, wanted: Bools, deadline: Deadline) -> Floats:
        """How much the mean score rises if a feature is kept too. Only the `wanted` are valid."""

    def sharpen(self, rows: Floats, found: Shapley, in_doubt: Doubt, deadline: Deadline) -> None:
        """If more samples can be had, improves `found` in place while any value is in doubt."""
        return


class SumOfGames(Game):
    """That of a sum of scores, each of which has an exact game."""

    def __init__(self, games: Sequence[Game], bias: float) -> None:
        self._games, self._bias = games, bias
        self.additive = all(game.additive for game in games)

    def shapley(self, rows: Floats, deadline: Deadline) -> Shapley:
        values, _, baselines, _ = zip(
            *(g.shapley(rows, deadline) for g in self._games), strict=True
        )
        baseline = self._bias + sum(each[0] for each in baselines)
        return Shapley.exact(np.asarray(sum(values)), baseline, sum(map(np.abs, values)))

    def gains(self, rows: Floats, kept: Bools, wanted: Bools, deadline: Deadline) -> Floats:
        return np.asarray(sum(game.gains(rows, kept, wanted, deadline) for game in self._games))


class MeanOfGames(Game):
    """Exact games, each against its own sample of the reference. Their spread is the error."""

    sampled = True

    def __init__(self, games: Sequence[Game]) -> None:
        self._games = games
        self.additive = all(game.additive for game in games)

    def shapley(self, rows: Floats, deadline: Deadline) -> Shapley:
        values, _, baselines, _ = zip(
            *(g.shapley(rows, deadline) for g in self._games), strict=True
        )
        return Shapley.mean_of(np.array(values), np.array(baselines))

    def gains(self, rows: Floats, kept: Bools, wanted: Bools, deadline: Deadline) -> Floats:
        """They only guide a search, for which one sample is enough."""
        return self._games[0].gains(rows, kept, wanted, deadline)


def _cleaned(values: Floats, size: float | Floats) -> Floats:
    return np.where(np.abs(values) > _ROUNDING * size, values, 0.0)


def _mean_and_error(estimates: Floats) -> tuple[Floats, Floats]:
    # Unlike `sum`, `cumsum` adds in one order, so a row's result does not depend on its batch.
    count = len(estimates)
    mean = estimates.cumsum(axis=0)[-1] / count
    variance = ((estimates - mean) ** 2).cumsum(axis=0)[-1] / (count * (count - 1))
    return mean, np.sqrt(variance) * stdtrit(count - 1, _FAR_TAIL) / ndtri(_FAR_TAIL)
