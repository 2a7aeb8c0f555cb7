"""Shapley values of any game, from the worth of its coalitions: all of them, or a sample."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import numpy as np

from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.values.means.game import Doubt, Game, Shapley

Index: TypeAlias = Literal["shap", "banzhaf"]
Worth: TypeAlias = Callable[[Bools], Floats]
"""The value of coalitions, given as (rounds, coalitions, units); it may err alike in a round."""
RowWorth: TypeAlias = Callable[[Floats, Bools, slice], Floats]
"""The same for a row's features, in the rounds of a slice. A round always has the same luck."""

_CELLS_PER_CALL = 2_000_000


def by_enumeration(index: Index, worth: Worth, size: int) -> tuple[Floats, Floats]:
    """The index of each unit, and the worth of every coalition, the empty one first."""
    numbers = np.arange(2**size)
    kept = (numbers[:, None] >> np.arange(size)) % 2 == 1
    values, sizes = worth(kept[None])[0], kept.sum(axis=1)
    shares = [
        1 / (size * math.comb(size - 1, k)) if index == "shap" else 2.0 ** (1 - size)
        for k in range(size)
    ]
    gains = np.empty(size)
    for unit in range(size):
        rest = numbers[~kept[:, unit]]
        gains[unit] = np.take(shares, sizes[rest]) @ (values[rest + 2**unit] - values[rest])
    return gains, values


def random_orders(shape: tuple[int, int], rng: np.random.Generator) -> Ints:
    """For each round, the place of each unit."""
    return rng.permuted(np.tile(np.arange(shape[1]), (shape[0], 1)), axis=1)


def along_orders(worth: Worth, places: Ints) -> tuple[Floats, Floats]:
    """For each round, the gain of each unit as it joins, and the worth of the empty coalition."""
    values = worth(places[:, None, :] < np.arange(places.shape[1] + 1)[:, None])
    return np.take_along_axis(np.diff(values), places, axis=1), values[:, 0]


class EnumeratedGame(Game):
    """Exact, for a few players and a worth that does not depend on the round."""

    costly = True
    _rounds = 1

    def __init__(self, worth: RowWorth, players: Bools) -> None:
        """`players` marks the features that can matter."""
        self._worth, self._players, self._size = worth, players, int(players.sum())

    def shapley(self, rows: Floats, deadline: Deadline) -> Shapley:
        return Shapley.stacked([self._of_row(row, deadline) for row in rows])

    def gains(self, rows: Floats, kept: Bools, wanted: Bools, deadline: Deadline) -> Floats:
        gains = np.zeros(kept.shape)
        for row, held, asked, found in zip(rows, kept, wanted, gains, strict=True):
            sets = np.vstack(
                [held, held | (np.flatnonzero(asked)[:, None] == np.arange(len(held)))]
            )
            for part in self._parts(len(sets), len(row), deadline):
                rounds = np.broadcast_to(sets, (part.stop - part.start, *sets.shape))
                values = self._worth(row, rounds, part).sum(axis=0) / self._rounds
                found[asked] += values[1:] - values[0]
        return gains

    def _of_row(self, row: Floats, deadline: Deadline) -> Shapley:
        deadline.check()
        gains, values = by_enumeration("shap", self._among_players(row, slice(0, 1)), self._size)
        return Shapley.exact(self._for_all(gains[None]), values[0], np.abs(values).max())

    def _among_players(self, row: Floats, part: slice) -> Worth:
        return lambda kept: self._worth(row, self._for_all(kept), part)

    def _for_all(self, of_players: np.ndarray) -> np.ndarray:
        """With a last axis over all the features."""
        if self._players.all():
            return of_players
        spread = np.zeros((*of_players.shape[:-1], len(self._players)), of_players.dtype)
        spread[..., self._players] = of_players
        return spread

    def _parts(self, n_sets: int, n_columns: int, deadline: Deadline) -> Iterator[slice]:
        for part in blocks(self._rounds, _CELLS_PER_CALL // (n_sets * n_columns) + 1):
            deadline.check()
            yield part


class SampledGame(EnumeratedGame):
    """Each round adds the players in an order of its own. All rows have the same rounds."""

    sampled = True

    def __init__(
        self,
        worth: RowWorth,
        players: Bools,
        rounds: int,
        draws: float,
        rng: np.random.Generator,
        spare: int = 0,
    ) -> None:
        """`draws` is the number of rows that a round redraws. `worth` has `spare` rounds more."""
        super().__init__(worth, players)
        self._rounds, self._draws = rounds, draws
        self._places = random_orders((rounds + spare, self._size), rng)

    def sharpen(self, rows: Floats, found: Shapley, in_doubt: Doubt, deadline: Deadline) -> None:
        """Doubles the rounds each time. A value that misses one step keeps its estimate."""
        start, wanted = self._rounds, in_doubt() & self._players
        while 2 * start <= len(self._places) and wanted.any():
            for at in np.flatnonzero(wanted.any(axis=1)):
                asked = wanted[at]
                gains = self._gains_of(rows[at], asked[self._players], start, deadline)
                values, errors, *_ = self._estimated(gains, gains[:, 0])
                found.values[at, asked] = (found.values[at, asked] + values[0]) / 2
                found.errors[at, asked] = np.hypot(found.errors[at, asked], errors[0]) / 2
            start, wanted = 2 * start, wanted & in_doubt()

    def _gains_of(self, row: Floats, players: Bools, start: int, deadline: Deadline) -> Floats:
        """Of some players, in as many rounds as come before `start`."""
        found = []
        for part in blocks(start, _CELLS_PER_CALL // (2 * int(players.sum()) * len(row)) + 1):
            deadline.check()
            rounds = slice(start + part.start, start + part.stop)
            places = self._places[rounds]
            ends = (places[:, players, None] + np.arange(2)).reshape(len(places), -1, 1)
            values = self._among_players(row, rounds)(places[:, None] < ends)
            found.append(values[:, 1::2] - values[:, ::2])
        return np.concatenate(found)

    def _of_row(self, row: Floats, deadline: Deadline) -> Shapley:
        found = [
            along_orders(self._among_players(row, part), self._places[part])
            for part in self._parts(self._size + 1, len(row), deadline)
        ]
        values, errors, *baseline = self._estimated(*map(np.concatenate, zip(*found, strict=True)))
        return Shapley(self._for_all(values), self._for_all(errors), *baseline)

    def _estimated(self, gains: Floats, baselines: Floats) -> Shapley:
        values, errors, baseline, error = Shapley.mean_of(gains[:, None], baselines[:, None])
        # A rare outcome may be missing from the sample, which then has too small a spread.
        sizes = np.abs(gains).max(axis=0) / (len(gains) * self._draws)
        unseen = sizes.max(initial=0)
        return Shapley(
            values, errors + np.where(sizes > 0, sizes, unseen), baseline, error + unseen
        )
