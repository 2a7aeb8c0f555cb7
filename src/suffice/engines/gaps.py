"""The greatest amount by which one score exceeds another: of two rows, or of two models.

Either way it is a function of one long row. Local search finds a row for any form, and a small
domain is tried in full. Trees are then searched for a greater gap until there is none, and a linear
model is bounded column by column. A composite or a softmax is bounded from the gaps of its sums.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import permutations
from typing import NamedTuple, cast

import numpy as np

from suffice.engines.ascent import Trials, halved, tops_inside
from suffice.engines.composite.gaps import FormulaGap, Input, Sum, ends_of_pieces
from suffice.engines.constraints.relations import Relations
from suffice.engines.ranges import Measure
from suffice.engines.trees.bound_domain import AmongCells, find_in
from suffice.engines.trees.bounds import SumSearch, climb
from suffice.engines.trees.gap_search import NORMALS, Part, PlaneSearch
from suffice.engines.trees.gap_trees import Summand, paired
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.errors import TimeLimitError
from suffice.models.composite import Composite, Curve
from suffice.models.form import Form
from suffice.models.network import Network
from suffice.models.scale import Scale
from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.schema.valueset import Box
from suffice.search.oracle import UndecidedError

PRECISION = 0.008
"""The search ends once no gap can exceed the best one by this share."""
_FEW_ROWS, _ASCENTS = 30_000, 3
_ASCENT_SHARE = 0.2
_FEWEST_STEPS, _MOST_STEPS, _STEPS_A_GAP = 2**12, 2**19, 2000
_NO_DIFFERENCE = 2.0**-29
"""For each tree, a share of the sums that is too small for a search to tell from zero."""
_FIRST_WORK, _MORE_WORK = 4_000_000, 4
_RANGE_WORK, _PART_WORK = 5_000_000, 400_000_000
"""What a sum may cost if it is one of several, whose bounds need not be attained together."""
_NARROW = 100
"""Sums that differ by less than this many times their rounding are taken for nearly the same."""


NO_MEASURE = Measure(np.asarray, None, (-math.inf, math.inf), 0.0)
"""For a side of which only the classes count."""


class Side(NamedTuple):
    """One of the two scores."""

    measure: Measure
    """Its `of_rows` takes long rows."""
    form: Form
    """Over the model's own columns."""
    inputs: list[int]
    """Where those are in an extended long row."""

    @property
    def margin(self) -> Floats | None:
        """The weights of the one sum that sets the score, if there is one."""
        scale = self.measure.scale
        return scale.weights[0] if scale is not None and len(scale.weights) == 1 else None


class Widest(NamedTuple):
    row: Floats | None
    """The long row with the greatest gap that was found."""
    bound: float


@dataclass(frozen=True, eq=False)
class Contrast:
    """The score of `upper` less that of `lower`, over the domain of `trials`."""

    trials: Trials
    lower: Side
    upper: Side
    rng: np.random.Generator
    order: tuple[int, int] | None = None
    """Only rows count in which the first of these columns lies below the second."""

    def gaps(self, rows: Floats) -> Floats:
        gaps = self._scores(self.upper, rows) - self._scores(self.lower, rows)
        if self.order is None:
            return gaps
        return np.where(rows[:, self.order[0]] < rows[:, self.order[1]], gaps, -np.inf)

    def widest(self, starts: Floats, known: float, deadline: Deadline) -> Widest:
        """`starts` are some long rows of the domain. No bound below `known` is of use."""
        sides, best = (self.lower, self.upper), starts[:0]
        searched = all(isinstance(s.form, Trees) and s.margin is not None for s in sides)
        if self.trials.size <= (_FEW_ROWS if searched else MAX_ENUMERATED):
            with suppress(TimeLimitError):
                for rows in self.trials.every_row(deadline.share(0.8)):
                    best = np.vstack([best, rows[self.gaps(rows).argmax()]])
                row = self._best(best)
                return Widest(row, 0.0 if row is None else float(self.gaps(row[None])[0]))
        early = deadline.share(_ASCENT_SHARE)
        starts = starts[np.argsort(-self.gaps(starts))[:_ASCENTS]] if len(starts) else starts
        climbed = [self.trials.ascend(self.gaps, row, self.rng, early) for row in starts]
        row = self._best(np.vstack([best, *climbed]))
        bound = self.upper.measure.limits[1] - self.lower.measure.limits[0]
        with suppress(UndecidedError):
            if row is not None and searched:
                row, proved = _TreeGap(self, row).run(known, deadline)
                bound = min(bound, proved)
            elif row is not None and all(_is_linear(side) for side in sides):
                bound = min(bound, _linear_bound(self, row))
            elif row is not None and self.lower.form is self.upper.form:
                row, proved = _PartsGap(self, row, deadline).run()
                bound = min(bound, proved)
        return Widest(row, bound)

    def _best(self, rows: Floats) -> Floats | None:
        gaps = self.gaps(rows) if len(rows) else np.array([-np.inf])
        return rows[gaps.argmax()] if gaps.max() > -np.inf else None

    def _scores(self, side: Side, rows: Floats) -> Floats:
        """Trees with one margin give the model's own numbers, and sooner."""
        if not isinstance(side.form, Trees) or side.margin is None:
            return side.measure.of_rows(rows)
        scale = cast(Scale, side.measure.scale)
        return scale.of_sums(scale.sums(self.inputs_of(side, rows)))

    def inputs_of(self, side: Side, rows: Floats) -> Floats:
        return np.ascontiguousarray(self.trials.domain.schema.extended(rows)[:, side.inputs])


class _Axis(NamedTuple):
    """What is known of a score, given the exact value of its sum."""

    measure: Measure
    error: float
    """How far the library's sum may be from that."""
    low: float
    high: float
    """The range of the sum."""

    def ends(self, sums: Floats, side: int) -> Floats:
        """The least that the score can be, for `side` -1, or the greatest, for 1."""
        measure = self.measure
        sums = np.clip(sums, self.low, self.high)[:, None] + side * self.error
        scores = cast(Scale, measure.scale).of_margins(sums)
        sizes = np.maximum(np.abs(scores), math.isfinite(measure.limits[1]))
        return np.asarray(scores + side * measure.rounding * sizes)


class _Plane:
    """The gap as a function of the two sums. A table of each link gives the bounds."""

    def __init__(self, lower: _Axis, upper: _Axis, sums: Floats) -> None:
        """The steps of the tables are small beside the gap at these two `sums`, on both scales."""
        self._lower, self._upper = lower, upper
        width = max(lower.high - lower.low, upper.high - upper.low)
        span = np.ptp(upper.ends(np.array([upper.low, upper.high]), 0))
        with np.errstate(all="ignore"):
            ratios = np.array([width, span]) / np.abs([sums[1] - sums[0], self.gaps(sums[None])[0]])
        wanted = _STEPS_A_GAP * np.nan_to_num(ratios, posinf=_MOST_STEPS).max()
        steps = int(np.clip(wanted, _FEWEST_STEPS, _MOST_STEPS))
        self.step = width / steps
        self._us, self._vs = (
            np.linspace(axis.low, axis.high, steps + 1) for axis in (lower, upper)
        )
        self._least = np.minimum.accumulate(lower.ends(self._us, -1)[::-1])[::-1]
        self._most = np.maximum.accumulate(upper.ends(self._vs, 1))
        if not np.isfinite(self._most - self._least).all():
            raise UndecidedError

    def gaps(self, sums: Floats) -> Floats:
        """The most that they can be, for a line of two sums each."""
        return self._upper.ends(sums[:, 1], 1) - self._lower.ends(sums[:, 0], -1)

    def ceiling(self, difference: float) -> float:
        """The greatest gap, if the second sum exceeds the first by at most this."""
        return float((self._upper.ends(self._us[1:] + difference, 1) - self._least[:-1]).max())

    def part(self, level: float) -> Part | None:
        """Where the gap exceeds a level; None if it cannot."""
        places = np.searchsorted(self._most, self._least[:-1] + level, side="right")
        # Of the steps of the first sum that need the same of the second, the last is the corner.
        corners = (places < len(self._vs)) & (np.diff(places, append=len(self._vs)) > 0)
        if not corners.any():
            return None
        sums = np.array([self._us[1:][corners], self._vs[np.maximum(places[corners] - 1, 0)]])
        offsets = np.array([(normal @ sums).min() for normal in NORMALS])
        return Part(offsets, partial(self._exceeds, level))

    def _exceeds(self, level: float, rows: Floats, sums: Floats) -> Bools:
        """A link may be slow to call, so the tables rule out most."""
        below = (np.searchsorted(self._us, sums[:, 0], side="right") - 1).clip(0)
        above = np.searchsorted(self._vs, sums[:, 1]).clip(max=len(self._vs) - 1)
        found: Bools = self._most[above] - self._least[below] > level
        if found.any():
            found[found] = self.gaps(sums[found]) > level
        return found


@dataclass(eq=False)
class _Case:
    """A box, in which the columns that differ between the two rows have some of their values."""

    box: Box
    work: float
    """What a search of it may spend, before it is put off."""
    cleared: float = math.inf
    """The least level at which it is known to hold no wanted row."""


class _Paired:
    """Two sums of trees, searched over a domain of long rows.

    Until the columns that differ between two rows are all but fixed, each tree picks its own values
    for them, and no bound is close. So a case that takes long is halved in those columns first.
    """

    def __init__(
        self,
        domain: Domain,
        sides: Sequence[Side],
        margins: Sequence[Floats],
        near: Floats,
        order: tuple[int, int] | None = None,
    ) -> None:
        """The values in `near` are preferred. `order` is as for a `Contrast`."""
        schema = domain.schema
        self._domain, self._inputs = domain, sorted({*sides[0].inputs, *sides[1].inputs})
        self.summands = [
            Summand(cast(Trees, side.form), weights, np.searchsorted(self._inputs, side.inputs))
            for side, weights in zip(sides, margins, strict=True)
        ]
        relations = Relations.of(domain)
        whole = relations.narrowed(relations.extended(domain.box)).box
        derived = [at for at in self._inputs if at >= len(domain.box)]
        # The order of two columns says nothing of those that are derived from them.
        if whole is None or (order is not None and order[0] in relations.sources(derived)):
            raise UndecidedError
        columns = tuple(schema.extended_columns[at] for at in self._inputs)
        box = tuple(whole[at] for at in self._inputs)
        inputs = replace(schema, columns=columns, derivation=None)
        if (trees := paired(self.summands[0], self.summands[1], inputs, box)) is None:
            raise UndecidedError
        self.trees, first = trees, self.summands[0].trees
        self._hinges = {
            at: first.breakpoints(read)
            for read, both in enumerate(zip(sides[0].inputs, sides[1].inputs, strict=False))
            if sides[0].form is sides[1].form and both[0] != both[1]
            for at in both
            if at < len(domain.box)
        }
        boxes = [domain.box] if order is None else self._in_order(domain.box, *order)
        self._cases = [_Case(box, _FIRST_WORK if self._hinges else math.inf) for box in boxes]
        self._oracle = EnsembleOracle(self.trees, inputs, self.inputs_of(near))
        self.search = PlaneSearch(self.trees)
        self._cells = self._oracle.values.inside(box)[1]
        self._start = self.trees.grid.cells(self.inputs_of(near[:1]))[0]

    def inputs_of(self, rows: Floats) -> Floats:
        return np.ascontiguousarray(self._domain.schema.extended(rows)[:, self._inputs])

    def ceiling(self, weights: Sequence[float]) -> float:
        """Of a weighted sum of the two, by the best leaf of each tree."""
        search = SumSearch(self._oracle.model, self.trees, np.array(weights, dtype=np.float64))
        return search.ceiling(self._cells, self._start) + search.error

    def greatest(self, weights: Sequence[float], deadline: Deadline) -> float:
        """As `ceiling`, by a search of the box."""
        search = SumSearch(self._oracle.model, self.trees, np.array(weights, dtype=np.float64))
        return search.maximum(self._cells, self._start, deadline)[0]

    def find(
        self, among: AmongCells, level: float, near: Floats, deadline: Deadline
    ) -> Floats | None:
        """The rows that are wanted at one `level` must include those that are at a higher one."""
        waiting = deque(case for case in self._cases if case.cleared > level)
        while waiting:
            case = waiting.popleft()
            domain, limit = self._domain.within(case.box), deadline.capped(case.work)
            try:
                row = find_in(domain, self._inputs, self._oracle, among, near, limit)
            except TimeLimitError:
                deadline.check()
                self._cases.remove(case)
                self._cases += (halves := self._halves(case))
                waiting += halves
                continue
            if row is not None:
                self._cases.sort(key=lambda each: each is not case)
                return row
            case.cleared = level
        return None

    def _halves(self, case: _Case) -> list[_Case]:
        """Or else the same case, with more time."""
        box, columns = case.box, self._domain.schema.columns
        sizes = {at: len(tops_inside(box[at], tops)) for at, tops in self._hinges.items()}
        for at in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if halves := halved(columns[at], box[at], self._hinges[at]):
                return [replace(case, box=(*box[:at], half, *box[at + 1 :])) for half in halves]
        return [replace(case, work=case.work * _MORE_WORK)]

    def _in_order(self, box: Box, lower: int, higher: int) -> Iterator[Box]:
        """Boxes that hold just the rows in which `lower` lies in a lower cell than `higher`."""
        waiting = deque([box[lower]])
        while waiting:
            column = self._domain.schema.columns[lower]
            if halves := halved(column, waiting.popleft(), self._hinges[lower]):
                waiting += halves
                yield tuple(
                    {lower: halves[0], higher: halves[1]}.get(at, x) for at, x in enumerate(box)
                )


class _TreeGap:
    def __init__(self, contrast: Contrast, row: Floats) -> None:
        self._contrast, self._row, self._sides = contrast, row, (contrast.lower, contrast.upper)
        margins = [cast(Floats, side.margin) for side in self._sides]
        trials = contrast.trials
        self._paired = _Paired(
            trials.domain, self._sides, margins, trials.sample(row), contrast.order
        )

    def run(self, known: float, deadline: Deadline) -> tuple[Floats, float]:
        """The best row, and a bound."""
        with suppress(TimeLimitError):
            if self._never_differs(deadline.share(0.5)):
                return self._row, 0.0
        ceiling = self._plane.ceiling(self._paired.ceiling([-1, 1]))
        level = max(self._beyond(self._row), known * (1 + PRECISION))
        bound = climb(self._exceed, level, ceiling, deadline)
        return self._row, bound

    def _never_differs(self, deadline: Deadline) -> bool:
        """For two copies of one model, where no gap has been seen: whether their sums are equal."""
        trees, (lower, upper) = self._paired.trees, self._sides
        if lower.form is not upper.form or self._contrast.gaps(self._row[None])[0] > 0:
            return False
        least = _NO_DIFFERENCE * trees.n_trees * trees.score_bound

        def above(cells: Bools, near: Int32s, deadline: Deadline) -> Int32s | None:
            return self._paired.search.difference(cells).above(least, cells, near, deadline)

        return self._paired.find(above, 0.0, self._row, deadline) is None

    @cached_property
    def _plane(self) -> _Plane:
        axes = []
        for side, summand in zip(self._sides, self._paired.summands, strict=True):
            leaves, splits = summand.leaves, summand.trees.splits
            leaves[splits.left >= 0], base = np.nan, summand.weights @ summand.trees.vote.base
            low, high = (
                base + end.reduceat(leaves, splits.roots).sum() for end in (np.fmin, np.fmax)
            )
            error = summand.error + self._paired.trees.rounding_error
            axes.append(_Axis(side.measure, error, low, high))
        return _Plane(axes[0], axes[1], self._sums(self._row)[0])

    def _sums(self, row: Floats) -> Floats:
        return self._paired.trees.scores(self._paired.inputs_of(row[None]))

    def _beyond(self, row: Floats) -> float:
        """The next level to try: clear of this row's gap, of its rounding and of the tables'."""
        gap, sums = float(self._contrast.gaps(row[None])[0]), self._sums(row)
        doubt = float(self._plane.gaps(sums + self._plane.step * np.array([-1, 1]))[0]) - gap
        return gap + max(PRECISION * abs(gap), 2 * doubt)

    def _exceed(self, level: float, deadline: Deadline) -> float | None:
        contrast = self._contrast
        if (part := self._plane.part(level)) is None:
            return None
        row = self._paired.find(partial(self._paired.search.find, part), level, self._row, deadline)
        if row is None:
            return None
        reached = float(self._plane.gaps(self._sums(row))[0])
        row = contrast.trials.ascend(contrast.gaps, row, contrast.rng, deadline.share(0.5))
        self._row = max(self._row, row, key=lambda each: float(contrast.gaps(each[None])[0]))
        return max(self._beyond(row), self._beyond(self._row), reached)


class _PartsGap(FormulaGap):
    """For two rows of one model whose score has several sums."""

    def __init__(self, contrast: Contrast, row: Floats, deadline: Deadline) -> None:
        self._contrast, self._rows, self._deadline = contrast, [row], deadline
        lower, upper, domain = contrast.lower, contrast.upper, contrast.trials.domain
        has_terms = isinstance(lower.form, Composite) and lower.form.layers
        if lower.measure.scale is None or (has_terms and domain.schema.derivation):
            raise UndecidedError
        inputs = []
        for first, second in zip(lower.inputs, upper.inputs, strict=True) if has_terms else ():
            ways = [way for way in (1, -1) if contrast.order in (None, (first, second)[::way])]
            ways *= first != second
            inputs.append(Input(domain.schema.columns[first], domain.box[first], ways))
        super().__init__(inputs, contrast.inputs_of(lower, row[None])[0])
        self._searches = self._left = 1

    def run(self) -> tuple[Floats, float]:
        """The best row, and a bound."""
        contrast, (measure, form, _) = self._contrast, self._contrast.lower
        margins = cast(Scale, measure.scale).weights
        if isinstance(form, Composite):
            score = form.scores[np.abs(margins[0]).argmax()]
            self._searches = self._left = self.count_searches(score)
            bound = self.rise(score, margins.sum())
        elif isinstance(form, Trees):
            # Under a softmax, a class's log-odds rise by no more than one of its leads does.
            self._searches = self._left = len(margins)
            lead = max(self.rise_of_trees(Sum({form: w}).trees(), None, 1) for w in margins)
            bound = lead and math.tanh(lead / form.vote.divisor / 4) + 4 * measure.rounding
        else:
            raise UndecidedError
        rows = np.array(self._rows)
        row, late = rows[contrast.gaps(rows).argmax()], self._deadline.overtime.share(0.3)
        row = contrast.trials.ascend(contrast.gaps, row, contrast.rng, late)
        # A solver cannot confirm a bound that a pair attains, so it is left some room.
        return row, bound * (1 + PRECISION / 8)

    def range_of_trees(self, trees: Trees) -> tuple[float, float]:
        trials, side = self._contrast.trials, self._contrast.lower._replace(form=trees)
        both = _Paired(trials.domain, [side] * 2, [np.ones(1)] * 2, trials.sample(self._rows[0]))
        least, most = (
            both.greatest([way, 0], self._deadline.share(0.1).capped(_RANGE_WORK))
            for way in (-1, 1)
        )
        error = trees.rounding_error + both.trees.rounding_error
        return -least - error, most + error

    def rise_of_trees(self, trees: Trees, curve: Curve | None, sign: float) -> float:
        whole, link = self._contrast, curve or np.asarray
        scale = Scale(trees.scores, np.ones((1, 1)), lambda sums: link(sums[:, 0]))
        limits = (0.0, 1.0) if curve and curve.least else NO_MEASURE.limits
        measure = NO_MEASURE._replace(
            scale=scale, limits=limits, rounding=curve.error if curve else 0.0
        )
        lower, upper = (Side(measure, trees, side.inputs) for side in (whole.lower, whole.upper))
        lower, upper = (lower, upper) if sign > 0 else (upper, lower)
        part = replace(whole, lower=lower, upper=upper)
        deadline, self._left = self._deadline.share(1 / max(self._left, 1)), self._left - 1
        if self._searches > 1:
            deadline = deadline.capped(_PART_WORK / self._searches)
        start = part.trials.ascend(part.gaps, self._rows[0], part.rng, deadline.share(0.2))
        row, bound = _TreeGap(part, start).run(0.0, deadline)
        self._rows.append(row)
        return max(bound, 0.0)


def are_trees(forms: Iterable[Form]) -> bool:
    """Whether their classes and sums can be compared on a domain of any size."""
    return all(isinstance(form, Trees) for form in forms)


def differing_row(
    trials: Trials, sides: Sequence[Side], classes: Sequence[int], near: Floats, deadline: Deadline
) -> Floats | None:
    """For two models of trees: a row that they classify apart, or None as a proof.

    `classes` has the second's number for each class of the first. Raises `TimeLimitError` or
    `UndecidedError`.
    """
    if not are_trees(side.form for side in sides):
        raise UndecidedError
    first, second = (cast(Trees, side.form) for side in sides)
    doubt, samples = False, trials.sample(near)
    for own, other in permutations(range(len(classes)), 2):
        (loses, most), (wins, least) = (
            _contest(first, own, other, classes=None),
            _contest(second, own, other, classes),
        )
        if most == -math.inf or least == math.inf:
            continue
        both = _Paired(trials.domain, sides, [loses, wins], samples)
        errors = [each.error + both.trees.rounding_error for each in both.summands]
        most, least = most + errors[0], least - errors[1]

        def wanted(rows: Floats, sums: Floats, both: _Paired = both) -> Bools:
            one, two = (each.trees.predict(rows[:, each.columns]) for each in both.summands)
            return np.asarray(np.asarray(classes)[one] != two)

        part, lead = Part(NORMALS @ [most, least], wanted), both.ceiling([-1, 1])
        among: AmongCells = partial(both.search.find, part)
        if least - lead < most < least - lead + _NARROW * sum(errors):
            among = partial(both.search.find_within, part, least - lead - errors[0], most)
        try:
            if (row := both.find(among, 0.0, near, deadline)) is not None:
                return row
        except UndecidedError:
            doubt = True
    if doubt:
        raise UndecidedError
    return None


def _contest(
    trees: Trees, own: int, other: int, classes: Sequence[int] | None
) -> tuple[Floats, float]:
    """A sum that rises from class `own` to `other`, and the most that it is in `own`.

    With `classes`, which renumber them, it gives the least that the sum is in `other` instead.
    """
    vote, (own, other) = (
        trees.vote,
        (own, other) if classes is None else (classes[own], classes[other]),
    )
    if vote.rule != CUT:
        each = np.eye(trees.n_classes)
        return each[other] - each[own], 0.0
    start, end = (band if vote.above else len(vote.cuts) - band for band in (own, other))
    sign, band = (1 if end > start else -1), (start if classes is None else end)
    is_top = (sign > 0) == (classes is None)
    return np.array([float(sign)]), sign * float(vote.cuts[band if is_top else band - 1])


def _is_linear(side: Side) -> bool:
    return isinstance(side.form, Network) and not side.form.layers and side.margin is not None


def _linear_bound(contrast: Contrast, row: Floats) -> float:
    """Each column adds to the two sums by itself, and most at an end of one of its pieces."""
    domain, sides = contrast.trials.domain, (contrast.lower, contrast.upper)
    forms = [cast(Network, side.form) for side in sides]
    if domain.schema.derivation or (
        forms[0] is not forms[1] and any(f.first.curves for f in forms)
    ):
        raise UndecidedError

    def evaluated(rows: Floats) -> Floats:
        """For each row: the two sums, their difference, and the error of each sum."""
        found = [form.scores(rows[:, side.inputs]) for form, side in zip(forms, sides, strict=True)]
        margins = [cast(Floats, side.margin) for side in sides]
        u, v = (sums @ weights for (sums, _), weights in zip(found, margins, strict=True))
        errors = (each @ np.abs(w) for (_, each), w in zip(found, margins, strict=True))
        return np.column_stack([u, v, v - u, *errors])

    least = most = own = evaluated(row[None])[0]
    for at, values in enumerate(domain.box):
        reads = [
            (form.first, side.inputs.index(at))
            for form, side in zip(forms, sides, strict=True)
            if at in side.inputs
        ]
        tried = ends_of_pieces(domain.schema.columns[at], values, reads)
        rows = np.tile(row, (len(tried), 1))
        rows[:, at] = tried
        moves = evaluated(rows) - own
        least, most = least + moves.min(axis=0), most + moves.max(axis=0)
    if not np.isfinite(most - least).all():
        raise UndecidedError
    errors = most[3:] * (2 + len(domain.box))  # Our own sums are rounded too.
    lower, upper = (
        _Axis(side.measure, errors[k], least[k], most[k]) for k, side in enumerate(sides)
    )
    return _Plane(lower, upper, own[:2]).ceiling(most[2])
