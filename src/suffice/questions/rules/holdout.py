"""The rows that a search for rules may see, those that test it, and what they confirm.

Two things can make a held-out row no fair test. It may be a copy of another, so copies are set
aside before the split. And the model may know it by heart, so a rule must also hold on made-up
rows. `verify` draws the same rows again: saved rules rest on every choice that is made here.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from suffice.context.context import Context
from suffice.distributions.binning import row_numbers
from suffice.questions.rules.answer import Tally
from suffice.results.estimate import Estimate
from suffice.runtime.arrays import Bools, Floats, Ints

CANDIDATES = 6
"""The most rules that are tried on the held-out rows for each that is returned."""
SEQUENCE, LOWER, UPPER = 0.7, 0.2, 0.1
"""Shares of the chance of error: for testing candidates in order, and for the intervals' ends."""
_MOST_SEARCHED, _MOST_MADE_UP = 10_000, 50_000
_NEIGHBOURS = 16
_LEVELS_COMPARED = 8
_SPLIT, _CHANCE, _MIXING = 0x72756C65, 0x636F7079, 0x6D697865


class Holdout(NamedTuple):
    searched: Bools
    held_out: Bools
    """A row of the data that is neither is a copy."""
    made_up: Floats
    """Held-out rows, with their values exchanged among neighbours."""

    @classmethod
    def of(cls, context: Context) -> Self:
        sample = _without_copies(context)
        searched = np.zeros_like(sample)
        searched[sample] = searched_rows(int(sample.sum()), context.random_state)
        held_out = sample & ~searched
        return cls(searched, held_out, made_up_rows(context, held_out, _MOST_MADE_UP, _NEIGHBOURS))


def searched_rows(n_rows: int, random_state: int, one_in: int = 3) -> Bools:
    """A third, up to a limit: the search can make up more rows, and the test cannot."""
    searched = np.zeros(n_rows, dtype=np.bool_)
    order = _shuffled(n_rows, np.random.PCG64([random_state, _SPLIT]))
    searched[order[: min(max(n_rows // one_in, 1), _MOST_SEARCHED)]] = True
    return searched


def without_row(held_out: Bools, data: Floats, row: Floats | None) -> Bools:
    """Without one copy of the explained row, which meets its rule and is right by construction."""
    held_out = held_out.copy()
    if row is not None:
        copies = np.flatnonzero(held_out)
        for values, own in zip(data.T, row.tolist(), strict=True):
            copies = copies[np.isnan(values[copies]) if math.isnan(own) else values[copies] == own]
            if not len(copies):
                break
        held_out[copies[:1]] = False
    return held_out


def made_up_rows(
    context: Context, among: Bools, most: int, neighbours: int, rounds: int = 1
) -> Floats:
    """Rows like real ones that no model has seen: each value is dealt anew among a few neighbours.

    Every value is used once a round, so each column keeps its distribution.
    """
    bits = np.random.PCG64([context.random_state, _MIXING])
    positions = np.flatnonzero(among)
    real = context.data[positions[_shuffled(len(positions), bits)[:most]]]
    parts = list(_neighbourhoods(_coordinates(context, real), np.arange(len(real)), neighbours))
    real = np.tile(real[np.concatenate(parts)], (rounds, 1))
    part = np.repeat(np.arange(len(parts) * rounds), [*map(len, parts)] * rounds)
    rows, blocks, domain = real.copy(), _blocks(context), context.bounded_domain
    for block in blocks:
        rows[:, block] = real[:, block][np.lexsort((bits.random_raw(len(real)), part))]
    broken = np.flatnonzero(~domain.can_occur(rows))[:, None]
    tied = {column for each in domain.constraints for column in each.predicate.columns}
    for block in filter(tied.intersection, blocks):
        rows[broken, block] = real[broken, block]
    return np.asarray(rows[domain.can_occur(rows)])


def share_of(tally: Tally, confidence: float, tried: int) -> Estimate:
    """A Clopper-Pearson interval that holds together with those of all the rules `tried`."""
    (right, rows), error = tally, (1 - confidence) / tried
    high = 1 - _least_share(rows - right, rows, error * UPPER)
    return Estimate(right / max(rows, 1), _least_share(right, rows, error * LOWER), high, True)


def passes(tally: Tally, precision: float, confidence: float, tried: int) -> bool:
    """A fixed-sequence test: it ends at the first failure, so its candidates share one error."""
    return _least_share(*tally, (1 - confidence) * SEQUENCE * CANDIDATES / tried) >= precision


def rows_needed(precision: float, confidence: float) -> int:
    """The fewest rows of data that could confirm a precision.

    No number confirms 1. The answer says so, and needs only a row to measure.
    """
    error = (1 - confidence) * SEQUENCE
    right = 1 if precision == 1 else math.ceil(math.log(error) / math.log(precision))
    return right + 1 + min(right // 2, _MOST_SEARCHED)


def _least_share(right: int, rows: int, error: float) -> float:
    return float(betaincinv(right, rows - right + 1, error)) if right else 0.0


def _without_copies(context: Context) -> Bools:
    """Each distinct row, and as many repeats as chance explains.

    Where columns have few values, honest rows repeat. So shuffle each column by itself, and see
    how many such rows have no more variety than the data: it is worth that many.
    """
    data, bits = context.data, np.random.PCG64([context.random_state, _CHANCE])
    sample = _is_first(data)
    if len(repeats := np.flatnonzero(~sample)):
        n_distinct, free = len(data) - len(repeats), _free_blocks(context, sample)
        drawn = np.hstack([data[:, block][_shuffled(len(data), bits)] for block in free])
        worth = np.count_nonzero(_is_first(drawn).cumsum() <= n_distinct)
        sample[repeats[_shuffled(len(repeats), bits)[: worth - n_distinct]]] = True
    return sample


def _free_blocks(context: Context, distinct: Bools) -> list[list[int]]:
    """Less those that follow from others, as a country does from its town.

    That tells nothing of a block with a value for nearly every row, from which all else follows.
    """
    rows, free = context.data[distinct], []
    coded = [(block, row_numbers(rows[:, block], sort=True)) for block in _blocks(context)]
    known = np.zeros(len(rows), dtype=np.int64)
    for block, codes in sorted(coded, key=lambda each: -each[1].max()):
        if codes.max() < len(rows) // 4:
            before, known = known.max(), pd.factorize(known * len(rows) + codes)[0]
            if known.max() == before:
                continue
        free.append(block)
    return free


def _is_first(rows: Floats) -> Bools:
    return np.asarray(~pd.DataFrame(rows).duplicated().to_numpy())


def _shuffled(count: int, bits: np.random.PCG64) -> Ints:
    # NumPy promises the raw stream for ever, and not what `permutation` makes of it.
    return np.argsort(bits.random_raw(count), kind="stable")


def _blocks(context: Context) -> list[list[int]]:
    """The columns whose values stay together: a group's, or the dummies of a category."""
    dummies = [list(each.positions) for each in context.dummies]
    taken = {position for block in dummies for position in block}
    return dummies + [list(each) for each in context.features.columns if taken.isdisjoint(each)]


def _coordinates(context: Context, rows: Floats) -> Ints:
    """Ranks, and marks for common levels. In whole numbers, so that every machine agrees."""
    axes = []
    for column, values in zip(context.schema.columns, rows.T, strict=True):
        if column.numeric:
            ranks = pd.Series(values).rank(na_option="bottom").to_numpy()
            axes.append(ranks * 256 // max(len(rows), 1))
        else:
            codes = pd.factorize(values, use_na_sentinel=False)[0]
            common = np.argsort(-np.bincount(codes), kind="stable")[:_LEVELS_COMPARED]
            axes += [90 * (codes == code) for code in common]
    return np.array(axes, dtype=np.int64).reshape(len(axes), len(rows)).T


def _neighbourhoods(points: Ints, members: Ints, most: int) -> Iterator[Ints]:
    """Halves them again and again, across the direction in which they spread most."""
    if len(members) <= most:
        yield members
        return
    centred, half = points[members], len(members) // 2
    centred -= centred.sum(axis=0) // len(members)
    direction = centred[(centred**2).sum(axis=1).argmax()]
    for _ in range(3):
        low, high = np.split(np.argsort(centred @ direction, kind="stable"), [half])
        direction = centred[high].sum(axis=0) - centred[low].sum(axis=0)
    del centred
    yield from _neighbourhoods(points, members[low], most)
    yield from _neighbourhoods(points, members[high], most)
