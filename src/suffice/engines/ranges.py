"""The least and the greatest score in a part of the domain, for any form.

Trees with one margin have a search of their own, and a small part is tried in full. Any other form
gives a bound on a box, which is halved until that meets the best row. A black box is only sampled.
"""

import heapq
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, cast

import numpy as np

from suffice.engines.ascent import Trials, halved, tops_inside
from suffice.engines.base import BoxOracle
from suffice.engines.trees.bound_domain import bound_in
from suffice.engines.trees.engine import TreeEngine
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.models.composite import Composite, Raw, scaled, softmax
from suffice.models.scale import Scale
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.schema.valueset import Box, ValueSet

_FEW_ROWS, _STARTS = 20_000, 512
_MOST_BOXES = 4000
_CLOSE = 1e-7
"""A bound that is within this share of the best score, beyond rounding, is as good as attained."""
_SEED = 108


class Measure(NamedTuple):
    """A score as the engines need it."""

    of_rows: Callable[[Floats], Floats]
    """The model's own numbers."""
    scale: Scale | None
    limits: tuple[float, float]
    rounding: float
    """As a share of the score."""

    @classmethod
    def of(cls, score: Any) -> "Measure":
        """From anything that has these four."""
        return cls(*(getattr(score, name) for name in cls._fields))

    def negated(self) -> "Measure":
        scale, (low, high) = self.scale and self.scale.negated(), self.limits
        return Measure(lambda rows: -self.of_rows(rows), scale, (-high, -low), self.rounding)


class Extreme(NamedTuple):
    bound: float
    row: Floats | None
    """The best that was found. None if no row is known to occur."""
    score: float
    """That of the row."""
    tight: bool


def score_range(
    context: Workspace, measure: Measure, domain: Domain, near: Floats, deadline: Deadline
) -> tuple[Extreme, Extreme]:
    """The least score, and the greatest."""
    scale, search = measure.scale, _by_trees
    if not (isinstance(context.engine, TreeEngine) and scale and len(scale.weights) == 1):
        trials = Trials.of(context, domain, context.form.breakpoints)
        if trials.size <= (_FEW_ROWS if scale else MAX_ENUMERATED):
            with suppress(TimeLimitError):
                return _by_enumeration(measure, trials, deadline.share(0.8))
        search = _by_halving if scale else _by_sampling
        if scale and isinstance(context.form, Trees):
            context, measure = _as_composite(context, context.form, measure)
    least = search(context, measure.negated(), domain, near, deadline.share(0.5))
    greatest = search(context, measure, domain, near, deadline)
    return least._replace(bound=0.0 - least.bound, score=0.0 - least.score), greatest


def _as_composite(context: Workspace, trees: Trees, measure: Measure) -> tuple[Workspace, Measure]:
    """Under a softmax, that engine bounds all the leads of a class together."""
    label = int(cast(Scale, measure.scale).weights[0].argmax())

    def made() -> Workspace:
        sums = [scaled(Raw(trees, k), 1 / trees.vote.divisor) for k in range(trees.n_classes)]
        score = softmax(sums, label, measure.rounding)
        form = Composite((score,), context.black_box, cuts=np.array([0.5]))
        return replace(context, form=form, origin=context.origin or context)

    other = context._variants.get(("softmax", label), made)
    values = cast(Composite, other.form).values
    return other, measure._replace(scale=Scale(values, np.ones((1, 1)), lambda x: x[:, 0]))


def _by_trees(
    context: Workspace, measure: Measure, domain: Domain, near: Floats, deadline: Deadline
) -> Extreme:
    scale, oracle = cast(Scale, measure.scale), context.engine.box_oracle(domain, deadline)
    upper, row = bound_in(domain, cast(EnsembleOracle, oracle), scale.weights[0], near, deadline)
    if row is None:
        return Extreme(measure.limits[1], None, math.nan, False)
    sums = scale.sums(domain.schema.model_rows(row[None]))
    reached = float(sums[0] @ scale.weights[0])
    score, bound = scale.of_margins(np.array([[reached], [upper]])).tolist()
    bound = min(bound, measure.limits[1])
    rounding = 4 * cast(TreeEngine, context.engine).trees.rounding_error
    return Extreme(max(bound, score), row, score, bound <= score or upper <= reached + rounding)


def _by_enumeration(
    measure: Measure, trials: Trials, deadline: Deadline
) -> tuple[Extreme, Extreme]:
    ends = []
    for rows in trials.every_row(deadline):
        scores = measure.of_rows(rows)
        for at in (scores.argmin(), scores.argmax()):
            ends.append(Extreme(float(scores[at]), rows[at], float(scores[at]), True))
    ends = sorted(ends, key=lambda end: end.score) or [Extreme(math.nan, None, math.nan, False)]
    return ends[0], ends[-1]


def _by_sampling(
    context: Workspace, measure: Measure, domain: Domain, near: Floats, deadline: Deadline
) -> Extreme:
    trials, rng = Trials.of(context, domain, context.form.breakpoints), context.rng(_SEED)
    starts = trials.moved_in(np.vstack([near, rng.choice(context.data, _STARTS)]), rng)
    if not len(starts):
        return Extreme(measure.limits[1], None, math.nan, False)
    row = trials.ascend(measure.of_rows, starts[measure.of_rows(starts).argmax()], rng, deadline)
    score = float(measure.of_rows(row[None])[0])
    return Extreme(measure.limits[1], row, score, score == measure.limits[1])


def _by_halving(
    context: Workspace, measure: Measure, domain: Domain, near: Floats, deadline: Deadline
) -> Extreme:
    """Best-first branch and bound."""
    search = _Halving(context, cast(Scale, measure.scale), domain, near, deadline)
    bound, tight = search.run()
    if search.row is None:
        return _by_sampling(context, measure, domain, near, deadline.overtime)
    score = float(measure.of_rows(search.row[None])[0])
    bound = min(bound + measure.rounding * abs(bound), measure.limits[1])
    return Extreme(max(bound, score), search.row, score, tight)


class _Halving:
    def __init__(
        self, context: Workspace, scale: Scale, domain: Domain, near: Floats, deadline: Deadline
    ) -> None:
        self._scale, self._domain, self._near, self._deadline = scale, domain, near, deadline
        self._oracle: BoxOracle = context.engine.oracle(domain, deadline)
        columns = domain.schema.columns
        free = [at for at, values in enumerate(domain.box) if halved(columns[at], values, None)]
        self._tops = {at: context.form.breakpoints(at) for at in free}
        self.row: Floats | None = None
        self._score = self._enough = -math.inf

    def run(self) -> tuple[float, bool]:
        """The bound, and whether the best row attains it."""
        order, box, closed = count(), self._domain.box, -math.inf
        waiting = [(-self._relaxed(box, self._deadline.share(0.5)), next(order), box)]
        while waiting and -waiting[0][0] > self._enough:
            if self._deadline.expired or next(order) > 3 * _MOST_BOXES:
                break
            negated, _, box = heapq.heappop(waiting)
            halves = self._split(box)
            closed = closed if halves else max(closed, -negated)
            for half in halves:
                upper = min(self._relaxed(half, self._deadline.share(0.25)), -negated)
                heapq.heappush(waiting, (-upper, next(order), half))
        bound = max(closed, -waiting[0][0] if waiting else closed)
        return bound, bound <= self._enough

    def _relaxed(self, box: Box, deadline: Deadline) -> float:
        """A bound on the score in a box. The rows that come with it may be the best so far."""
        upper, rows = self._bound(box, deadline)
        if rows:
            scores = self._scale.of_sums(
                self._scale.sums(self._domain.schema.model_rows(np.array(rows)))
            )
            if scores.max() > self._score:
                self.row, self._score = rows[scores.argmax()], float(scores.max())
                # No bound can be lower than the one on that row alone, which is all rounding.
                alone = self._bound(
                    tuple(map(ValueSet.point, self.row.tolist())), deadline.overtime
                )[0]
                alone = max(alone, self._score) if math.isfinite(alone) else self._score
                self._enough = 2 * alone - self._score + _CLOSE * abs(self._score)
        return upper

    def _bound(self, box: Box, deadline: Deadline) -> tuple[float, list[Floats]]:
        bounds = self._oracle.bounds(box, self._scale.weights, self._near, deadline)
        uppers = np.array([[each.upper for each in bounds]])
        rows = [each.row for each in bounds if each.row is not None]
        if uppers.min() == -math.inf:
            return -math.inf, []
        upper = float(self._scale.of_margins(uppers)[0]) if uppers.max() < math.inf else math.inf
        return math.inf if math.isnan(upper) else upper, rows

    def _split(self, box: Box) -> list[Box]:
        """In the column that has the greatest share of its values left."""
        best: tuple[float, int, tuple[ValueSet, ...]] = (0.0, 0, ())
        for at, tops in self._tops.items():
            if halves := halved(self._domain.schema.columns[at], box[at], tops):
                best = max(
                    best, (_size(box[at], tops) / _size(self._domain.box[at], tops), at, halves)
                )
        _, at, halves = best
        return [(*box[:at], half, *box[at + 1 :]) for half in halves]


def _size(values: ValueSet, tops: Floats | None) -> float:
    """How many cells it has beyond the first or, in a column without cells, how wide it is."""
    if tops is not None:
        return len(tops_inside(values, tops)) + values.missing
    return values.spans[-1][1] / 2 - values.spans[0][0] / 2 or 1.0
