"""Small sufficient reasons for a network, by an anytime search that frees many features at once.

If a rival's lead were linear, freeing a feature would add a fixed *price* to it, and the smallest
reason would solve a knapsack with a constraint for each rival. The search takes such lines first
from the linear bounds, which soon give a true reason (FAME, arXiv 2603.10661), and then from the
network's tangents at the worst points that an attack finds, which give a far smaller one for
branch and bound to prove. Prices only choose what to try: every set is proved on its own box.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from suffice.engines.base import BoxOracle, Case, RowOracle
from suffice.engines.networks.region import InputRegion, Point
from suffice.engines.networks.search import LinearBound, RegionQuery, RegionSearch, wins_tie
from suffice.errors import TimeLimitError
from suffice.models.network import UNSURE
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.search import Subset
from suffice.search.oracle import Shrunk, UndecidedError, delete_in_turn

_ROUNDS = 6
"""How often the prices are taken again, on the box that the last ones chose."""
_PACKINGS = 12
_TUNING_STEPS = 10
_PLANS = 4
_SWAPS = 4
"""How many other reasons are tried, and how much larger one may be, to get one proved minimal."""
_FEW = 40
"""Up to this many features are quicker to try one by one than to plan for."""
_FEW_HIDDEN = 64
"""With more hidden units, a table keeps the order of its bounds, whose proofs are far easier."""
_GAP_DEGREE = 2
"""A relaxation's gap grows about as the square of the box's width, so its slope counts twice."""
_PROOF_WORK = 5_600_000
"""The most that the proof of one batch may take, before a smaller batch is tried."""
_ROWS_AT_ONCE = 32
_SEARCH_SHARE = 0.99
"""Of the time limit; the rest is for the last kernel call and for wording the answer."""


class _Prices(NamedTuple):
    leads: Floats
    """Of each rival, with some features free."""
    of_features: Floats
    """A line for each rival: what freeing each feature adds to its lead."""


class NetworkRow(RowOracle):
    """For a domain that is a box. A feature may have several columns, which vary freely."""

    def __init__(self, oracle: BoxOracle, search: RegionSearch, case: Case) -> None:
        super().__init__(oracle, case)
        self._search, self._feature = search, case.domain.features.of_column
        self.n_hidden = int(search.flat.first_unit[-2])
        self._wanted = case.outcome.classes(search.network.n_classes)
        self._rivals, self._others = search.network.contest(self._wanted)
        self._whole = search.regions.of_box(case.domain.box)
        self._own = search.regions.of_row(case.row)
        self._starts = np.flatnonzero(np.diff(self._whole.column, prepend=-1))
        both = InputRegion._make(map(np.concatenate, zip(self._whole, self._own, strict=True)))
        order = np.argsort(both.column, kind="stable")
        self._segments, self._is_own = both.taking(order), order >= len(self._whole.column)

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        return self._search.find(self._region(free), self._wanted, self.case.row, deadline)

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        """Attacks cost far less than the searches that would shrink a large change."""
        # In a large network, even the first bound on a box takes longer than an attack.
        hasty = len(free) > _FEW and not self.known and self._search.network.is_convolutional
        changed = self._attacked(free, self.case.row, deadline) if hasty and self._rivals else None
        changed = changed or super().change(free, deadline)
        with suppress(TimeLimitError, UndecidedError):
            while changed and len(changed) > _FEW:
                if (fewer := self._fewer(changed, free, deadline)) is None:
                    break
                changed = fewer
        return changed

    def removal_order(self) -> Sequence[int]:
        return self._by_sensitivity

    def shrink(self, kept: Subset, order: Sequence[int] | None, deadline: Deadline) -> Shrunk:
        if not self._rivals:
            return Shrunk(frozenset())
        return _Deletion(self, kept, order, deadline.share(_SEARCH_SHARE)).run()

    def bounds(self, free: Subset, deadline: Deadline) -> _Prices:
        """By the linear bounds. A feature also pays for the gap that it opens under the ReLUs."""
        query, whole = self._query(free, deadline), self._whole
        lines = [query.linear_bound(rival) for rival in self._rivals]
        gaps = abs(self._search.network.first.slope) @ np.transpose([line.gap for line in lines])
        widening = _GAP_DEGREE * gaps[whole.piece].T * (whole.stop - whole.start)
        return self._priced(lines, widening)

    def bounded(self, free: Subset, deadline: Deadline, steps: int = _TUNING_STEPS) -> bool:
        """Whether linear bounds, tuned by so many steps, prove that these features can be free."""
        query = self._query(free, deadline)
        return all(query.linear_bound(rival, steps).upper < 0 for rival in self._rivals)

    def tangents(self, examples: Sequence[Floats], free: Subset, deadline: Deadline) -> _Prices:
        """By the gradients where attacks end: for each rival from the row, then from examples."""
        query = self._query(free, deadline)
        start = self._search.regions.holding(query.region, self.case.row)
        lines = [_worst(query, rival, start)[1] for rival in self._rivals]
        return self._priced(lines + [self._worst_near(query, each)[1] for each in examples])

    def witnessed(self, free: Subset, example: Floats, units: Subset, deadline: Deadline) -> Subset:
        """Those of `units` that a counterexample for another one shows to be needed too.

        This is model rotation, as in the search for minimal unsatisfiable sets: from the worst
        point near the example, one more feature is moved as far as the gradient says.
        """
        search, row, query = self._search, self.case.row, self._query(free, deadline)
        point, line = self._worst_near(query, example)
        worst = search.regions.row_at(query.region, point, row)
        corner = search.regions.row_at(self._whole, self._corner(line), row)
        enough = line.upper + self._priced([line]).of_features[0] > 0
        hopeful, needed = np.array([unit for unit in sorted(units) if enough[unit]]), set()
        for block in blocks(len(hopeful), _ROWS_AT_ONCE):
            rows = np.where(self._feature == hopeful[block, None], corner, worst)
            won = self._are_wanted(rows)
            self.known.update((self.case.changed(each), each) for each in rows[won])
            needed.update(hopeful[block][won].tolist())
            if deadline.expired:
                break
        return frozenset(needed)

    @cached_property
    def _by_sensitivity(self) -> list[int]:
        with suppress(UndecidedError):
            if self._rivals:
                leads, prices = self.tangents((), frozenset(), Deadline())
                return list(_pack(prices, -leads, np.arange(len(self.units)))[0].tolist())
        return sorted(self.units)

    def _fewer(self, changed: Subset, free: Subset, deadline: Deadline) -> Subset | None:
        """A smaller change than a known one, by bisection on the dearest features of `free`."""
        example, fewer = self.known[changed], None
        prices = self._priced([self._worst_near(self._query(changed, deadline), example)[1]])
        order = sorted(free, key=lambda unit: -prices.of_features[0, unit])
        low, high = 0, len(changed)
        while high - low > 1:
            middle = (low + high) // 2
            if found := self._attacked(frozenset(order[:middle]), example, deadline):
                fewer, high = found, middle
            else:
                low = middle
        return fewer

    def _attacked(self, free: Subset, start: Floats, deadline: Deadline) -> Subset | None:
        """The features that a counterexample changes, if gradient steps find one."""
        point, line = self._worst_near(query := self._query(free, deadline), start)
        row = self._search.regions.row_at(query.region, point, self.case.row)
        if line.upper < 0 or not self._are_wanted(row[None])[0]:
            return None
        self.known[changed := self.case.changed(row)] = row
        return changed

    def _are_wanted(self, rows: Floats) -> Bools:
        labels = self._search.network.sure_classes(rows)
        wanted = np.isin(labels, self._wanted)
        for tie in np.flatnonzero(labels == UNSURE):
            with suppress(UndecidedError):
                wanted[tie] = wins_tie(self._search.network, rows[tie], self._wanted)
        return wanted

    def _mask(self, free: Subset) -> Bools:
        """Which columns these features have."""
        is_free = np.zeros(len(self.units), dtype=np.bool_)
        is_free[list(free)] = True
        return is_free[self._feature]

    def _region(self, free: Subset) -> InputRegion:
        return self._segments.taking(self._mask(free)[self._segments.column] != self._is_own)

    def _query(self, free: Subset, deadline: Deadline) -> RegionQuery:
        deadline.check()
        return RegionQuery(self._search, self._region(free), self._wanted, self.case.row, deadline)

    def _worst_near(self, query: RegionQuery, example: Floats) -> tuple[Point, LinearBound]:
        rival = self._search.likeliest_first(self._rivals, example)[0]
        return _worst(query, rival, self._search.regions.holding(query.region, example))

    def _priced(self, lines: Sequence[LinearBound], extra: Floats | float = 0.0) -> _Prices:
        """`extra` is added for each line and segment."""
        gains = np.array([_highest(line, self._whole) for line in lines]) + extra
        gains = np.maximum.reduceat(gains, self._starts, axis=1)
        gains -= [_highest(line, self._own) for line in lines]
        prices = np.array([np.bincount(self._feature, each) for each in gains], dtype=np.float64)
        return _Prices(np.array([line.upper for line in lines]), prices)

    def _corner(self, line: LinearBound) -> Point:
        """The point of the whole domain at which a line is highest."""
        whole = self._whole
        segment = np.lexsort((-_highest(line, whole), whole.column))[self._starts]
        ends = np.where(line.slope[whole.piece] > 0, whole.stop, whole.start)
        return Point(segment, ends[segment])


def _worst(query: RegionQuery, rival: int, start: Point) -> tuple[Point, LinearBound]:
    """The point that an attack reaches, and the tangent there."""
    point = query.attack(rival, start, enough=np.inf)[1]
    return point, query.tangent(rival, point)


def _highest(line: LinearBound, region: InputRegion) -> Floats:
    """The most that each segment adds to a line."""
    slope = line.slope[region.piece]
    return line.offset[region.piece] + np.maximum(slope * region.start, slope * region.stop)


class _Deletion:
    """One search. `free` is proved at all times, and is a prefix of `order` until the last stage.

    With an order that is given, the result is that of deleting the features in turn.
    """

    def __init__(
        self, row: NetworkRow, kept: Subset, order: Sequence[int] | None, deadline: Deadline
    ) -> None:
        self._row, self._deadline, self._is_ordered = row, deadline, order is not None
        self._given = row.units - kept
        self._candidates = np.array([u for u in order or sorted(kept) if u in kept], np.int64)
        self.free, self.order = self._given, [*self._given, *self._candidates.tolist()]
        self._needed: Subset = frozenset()
        self._hard: set[Subset] = set()

    def run(self) -> Shrunk:
        row = self._row
        with suppress(TimeLimitError, UndecidedError):
            self._extend(*self._plan(row.bounds, row.units, proves=True), row.bounded)
        with suppress(TimeLimitError, UndecidedError):
            left = 0 if self._is_ordered else len(row.units - self.free)
            if left > _FEW:
                self._follow_tangents()
            elif left and row.n_hidden <= _FEW_HIDDEN:
                self._rank_rest()
            self._extend(self.order, 0, self._proved)
        first = self._delete_rest()
        needed = [unit for unit in self.order if unit in self._needed]
        if first.undecided and not self._is_ordered:
            with suppress(TimeLimitError):
                for unit in needed[:: len(needed) // _SWAPS + 1][::-1]:
                    other = self._swapped(first.members, unit)
                    if not other.undecided and len(other.members) <= len(first.members) + _SWAPS:
                        return other
        return first

    def _delete_rest(self) -> Shrunk:
        rest, self._needed = [unit for unit in self.order if unit not in self.free], frozenset()
        members, undecided = delete_in_turn(frozenset(rest), rest, self._without, self._deadline)
        return Shrunk(members, undecided - self._needed)

    def _swapped(self, kept: Subset, unit: int) -> Shrunk:
        """A reason without `unit`, and so with another margin, which may be clear of rounding."""
        order = sorted(self.order, key=lambda u: (u not in self._given, u != unit, u in kept))
        self.free = self._given
        self._extend(order, len(order) - len(kept), self._proved)
        return self._delete_rest()

    def _rank_rest(self) -> None:
        """A few features can move far, so their prices on the whole domain count too."""
        near, far = (
            self._row.tangents((), f, self._deadline) for f in (self.free, self._row.units)
        )
        rest = np.array(sorted(self._row.units - self.free))
        ranked = _pack(near.of_features + far.of_features, -near.leads, rest)[0]
        self.order = [*self.free, *ranked.tolist()]

    def _follow_tangents(self) -> None:
        """A counterexample to one plan adds a constraint to the next."""
        examples: list[Floats] = []
        trial = self.free
        for _ in range(_PLANS):
            order, count = self._plan(partial(self._row.tangents, examples), trial, proves=False)
            if count <= len(self.free):
                break
            trial = frozenset(order[:count])
            try:
                example = self._row.counterexample(trial, self._deadline.capped(_PROOF_WORK))
            except UndecidedError:
                break
            except TimeLimitError:  # The network is too large: creep up from what is proved.
                self._extend(self.order, count := 0, self._proved)
                break
            if example is None:
                self.free, self.order = trial, order
                break
            examples.append(example)
        self._extend(order, count, self._proved)

    def _plan(
        self, priced: Callable[[Subset, Deadline], _Prices], trial: Subset, proves: bool
    ) -> tuple[list[int], int]:
        """An order of all the features, and how many of its first ones are likely to be spare.

        If `priced` `proves`, its leads are upper bounds.
        """
        order, prices = self.order, None
        for left in reversed(range(_ROUNDS)):
            leads, latest = priced(trial, self._deadline)
            if proves and leads.max() < 0 and len(trial) > len(self.free):
                self.free, self.order = trial, order
            # Prices swing as the box changes, which their running mean damps.
            prices = latest if prices is None else (prices + latest) / 2
            own = list(trial - self._given)
            room = prices[:, own].sum(axis=1) - leads
            if proves and self.free == self._given and trial != self._row.units:
                room -= np.maximum(leads, 0)  # Overshoots, to have a true reason soon.
            chosen, count = _pack(prices, room, self._candidates, self._is_ordered)
            if not left and not self._is_ordered:
                # Prices hold only near the last trial, so the last plan swaps nothing with it.
                chosen = chosen[np.argsort(~np.isin(chosen, list(trial)), kind="stable")]
                count = _pack(latest, latest[:, own].sum(axis=1) - leads, chosen, True)[1]
            order, count = [*self._given, *chosen.tolist()], len(self._given) + count
            if trial == (trial := frozenset(order[:count])):
                break
        return order, count

    def _extend(
        self, order: list[int], guess: int, holds: Callable[[Subset, Deadline], bool]
    ) -> None:
        """Frees the longest prefix that `holds` proves, by galloping from a guess at its length."""
        low, high, step = len(self.free), len(order) + 1, 1
        while high - low > 1:
            count = min(max(guess, low + 1), high - 1)
            if holds(trial := frozenset(order[:count]), self._deadline):
                self.free, self.order, low, guess = trial, order, count, count + step
            else:
                high, guess = count, count - step
            guess, step = guess if low < guess < high else (low + high) // 2, 2 * step

    def _proved(self, free: Subset, deadline: Deadline) -> bool:
        deadline.check()
        try:
            capped = deadline.capped(_PROOF_WORK)
            return free not in self._hard and self._row.counterexample(free, capped) is None
        except (TimeLimitError, UndecidedError):
            self._hard.add(free)
            return False

    def _without(self, members: Subset, unit: int, deadline: Deadline) -> Subset | None:
        if unit in self._needed:
            return None
        row, free = self._row, self._row.units - members
        if (example := row.counterexample(free | {unit}, deadline)) is None:
            return members - {unit}
        self._needed |= {unit}
        with suppress(TimeLimitError, UndecidedError):
            if rest := members - self._needed:
                self._needed |= row.witnessed(free, example, rest, self._deadline)
        return None


def _pack(prices: Floats, room: Floats, units: Ints, in_order: bool = False) -> tuple[Ints, int]:
    """A knapsack: an order of `units` with a long prefix that fits every room, and its length.

    Units are sorted by a weighted sum of their prices. The weight moves to whichever constraint
    ends the prefix, and so approaches the Lagrange multipliers.
    """
    with np.errstate(all="ignore"):
        shares = prices[:, units] / np.maximum(room, np.finfo(np.float32).tiny)[:, None]
        weighted, best = shares[shares.sum(axis=1).argmax()], (units, -1)
        for turn in range(1 if in_order or len(room) == 1 else _PACKINGS):
            order = np.arange(len(units)) if in_order else np.argsort(weighted, kind="stable")
            fitting = (shares[:, order].cumsum(axis=1) < 1).sum(axis=1)
            best = max(best, (units[order], int(fitting.min())), key=lambda each: each[1])
            weighted = weighted + (shares[fitting.argmin()] - weighted) / (turn + 2)
    return best
