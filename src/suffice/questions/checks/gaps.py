"""The size of what a check finds: the greatest gap in the score between two rows, or two models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from suffice.engines.ascent import Trials
from suffice.engines.constraints.pairs import doubled, halves
from suffice.engines.constraints.relations import inputs_of
from suffice.engines.gaps import Contrast, Side
from suffice.engines.ranges import Measure
from suffice.engines.workspace import Workspace
from suffice.questions.checks.answer import Gap
from suffice.questions.checks.terms import Trend
from suffice.questions.score import Score
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet
from suffice.search import Subset

STARTS, SEED = 1024, 109


def no_gap(scores: Sequence[Score]) -> Gap | None:
    if not scores or scores[0].is_label:
        return None
    score = scores[0]
    return Gap(0.0, 0.0, of=score.of, measure="prediction" if score.context.regressor else "score")


def greatest_gap(
    contrasts: Iterable[tuple[Score, Contrast]],
    starts: Floats,
    shown: Callable[[Score, Floats], tuple[Floats, Floats]],
    deadline: Deadline,
) -> Gap | None:
    """`shown` gives, for a long row, the rows to show and the models' own two scores."""

    def promise(each: tuple[Score, Contrast]) -> float:
        return float(each[1].gaps(starts).max()) if len(starts) else 0.0

    waiting = list(contrasts)
    waiting = sorted(waiting, key=promise) if waiting[1:] else waiting
    if (gap := no_gap([score for score, _ in waiting])) is None:
        return None
    while waiting:
        score, contrast = waiting.pop()
        row, bound = contrast.widest(starts, gap.low, deadline.share(1 / (len(waiting) + 1)))
        if row is not None and contrast.gaps(row[None])[0] > gap.low:
            rows, scores = shown(score, row)
            if score.beyond_rounding(scores.max(), scores.min()):
                table, low = score.context.schema.decode(rows), float(np.ptp(scores))
                gap = replace(gap, low=low, rows=table, scores=tuple(scores.tolist()), of=score.of)
            else:
                bound = 0.0 if bound <= np.ptp(scores) else bound
        gap = replace(gap, high=max(gap.high, gap.low, float(bound)))
        # Without a start, the others get the limits of the score, and no search is set up.
        starts = starts[:0] if deadline.overtime.expired else starts
    return gap


def gap_between_rows(
    context: Workspace,
    scores: Sequence[Score],
    members: Subset,
    pair: Floats | None,
    deadline: Deadline,
) -> Gap | None:
    """Of two rows that differ only in these features. `pair` is one to start from."""
    if not context.engine.column_uses()[context.features.columns_of(members)].any():
        return no_gap(scores)
    rows = _TwoRows(context, context.domain, members, pair)
    contrasts = ((score, rows.contrast(score, second_higher=True)) for score in scores)
    return greatest_gap(contrasts, rows.starts, rows.shown, deadline)


def greatest_fall(terms: Trend[Workspace], pair: Floats | None, deadline: Deadline) -> Gap | None:
    """How far the score can move the wrong way. `pair` is one at which it does."""
    context, at, box = terms.query.context, terms.column, list(terms.query.domain.box)
    box[at] = ValueSet(box[at].spans)
    members = frozenset([int(context.features.of_column[at])])
    rows = _TwoRows(context, terms.query.domain.within(tuple(box)), members, pair)
    contrast = rows.contrast(terms.score, second_higher=not terms.increasing)
    ordered = replace(contrast, order=(at, len(box)))
    return greatest_gap([(terms.score, ordered)], rows.starts, rows.shown, deadline)


class _TwoRows:
    """Rows that differ only in some features, as long rows."""

    def __init__(
        self, context: Workspace, domain: Domain, members: Subset, pair: Floats | None
    ) -> None:
        self._context, self._pairs, self._rng = context, doubled(domain, members), context.rng(SEED)
        long, copied = self._pairs.domain, self._pairs.copied
        one = Trials.of(context, domain, context.form.breakpoints)
        values = [*one.values, *(one.values[feature] for feature in sorted(members))]
        self._trials = Trials(long, values, one.complete)
        real = self._rng.choice(context.data, STARTS)
        copies = range(len(domain.features), len(long.features))
        self.starts = self._trials.moved_in(np.hstack([real, real[:, copied]]), self._rng, copies)
        if pair is not None:
            given = [np.append(first, second[copied]) for first, second in (pair, pair[::-1])]
            self.starts = np.vstack([self.starts, given])

    def contrast(self, score: Score, second_higher: bool) -> Contrast:
        form, positions = self._context.form.on_inputs, inputs_of(self._pairs.domain.schema)
        first, second = (
            positions[: len(positions) - len(self._pairs.varying)].copy() for _ in "12"
        )
        second[self._pairs.varying] = positions[len(first) :]
        sides = [
            Side(
                Measure.of(score)._replace(of_rows=partial(self._half, score, k)), form, at.tolist()
            )
            for k, at in enumerate((first, second))
        ]
        lower, upper = sides if second_higher else sides[::-1]
        return Contrast(self._trials, lower, upper, self._rng)

    def shown(self, score: Score, row: Floats) -> tuple[Floats, Floats]:
        rows = self._pairs.parted(row)
        return rows, score.of_rows(rows)

    def _half(self, score: Score, which: int, rows: Floats) -> Floats:
        return score.of_rows(halves(rows, self._pairs.copied)[which])
