"""Whether a challenger decides as the model does, where it does not, and by how much."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.context.query import Query
from suffice.engines import gaps
from suffice.engines.ascent import Trials
from suffice.engines.constraints.relations import inputs_of
from suffice.engines.gaps import Contrast, Side
from suffice.engines.pairs import likely_rows
from suffice.engines.ranges import Measure
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, TimeLimitError
from suffice.models.form import BlackBox, Classes
from suffice.questions.checks.answer import Check, Disagreement, Gap
from suffice.questions.checks.gaps import SEED, STARTS, greatest_gap
from suffice.questions.checks.rivals import Rivals, rivals_of
from suffice.questions.checks.solver import NO_PROOF, cause_of, later
from suffice.questions.rules.spec import RULES
from suffice.questions.score import Score
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED
from suffice.search.oracle import UndecidedError

_FEW_ROWS = 30_000
_RULES = {"limit": 3, "size": 3, "precision": 0.6, "target": True}
_MOST_ROWS, _WORST_ROWS = 0.5, 0.1
_FEWEST_ROWS, _TELLING = 5, 2.0
"""A rule is shown if it adds so many differing rows, and they are so much commoner inside it."""
_RULES_SHARE = 0.2


def versus(query: Query[Workspace], challenger: Any) -> Check:
    rivals, deadline = rivals_of(query.context, challenger), query.deadline
    context, domain, search = rivals.context, rivals.domain, _Search(rivals)
    differing = rivals.differ(context.data, as_read=True)
    rules = tuple(_rules(rivals, differing, deadline.share(_RULES_SHARE)))
    rows = context.data[differing]
    row, cause = next(iter(rows[domain.has_all(rows) & domain.can_occur(rows)]), None), None
    if row is None and not context.regressor:
        try:
            row = search.differing_row(deadline)
        except (TimeLimitError, UndecidedError) as error:
            cause = cause_of(error, context) if search.are_trees else NO_PROOF
    gap = later(query, search.gap, row)
    if row is None and rivals.tolerance is not None:
        gap = search.gap(None, deadline)
        assert gap is not None, "regressors have a score"
        row = search.worst if gap.low > rivals.tolerance else None
        timely = cause_of(deadline.error(), context) if deadline.expired else NO_PROOF
        cause = None if row is not None or gap.high <= rivals.tolerance else timely
    found = () if row is None else rivals.predictions(row[None])
    return Check(
        kind="versus",
        features=(),
        holds=None if cause else row is None,
        counterexample=None if row is None else context.schema.decode(row[None]),
        predictions=tuple(each.tolist()[0] for each in found),
        gap=gap,
        share=float(differing.mean()),
        rules=rules,
        tolerance=rivals.tolerance,
        mean_gap=rivals.mean_gap,
        challenger=rivals.challenger.setting.model_fingerprint,
        cause=cause,
        domain=as_conditions(domain, domain, None, range(len(domain.features))),
        notes=context.notes,
        setting=context.setting,
    )


class _Search:
    def __init__(self, rivals: Rivals[Workspace]) -> None:
        context, challenger = rivals.context, rivals.challenger
        self._rivals, self._rng = rivals, context.rng(SEED)
        # Where a step of the challenger's own was only tried, nothing rests on how it was read.
        self._forms = (
            context.form.on_inputs,
            challenger.black_box if challenger.tested else challenger.form,
        )
        self.are_trees = gaps.are_trees(self._forms)
        self._trials = Trials.of(context, rivals.domain, self._breakpoints)
        self._scores = dict(rivals.scores)
        self.worst: Floats | None = None

    def differing_row(self, deadline: Deadline) -> Floats | None:
        """None is a proof. Raises `TimeLimitError` or `UndecidedError`."""
        rivals, trials = self._rivals, self._trials
        if rivals.are_twins:
            return None
        is_small = trials.size <= (_FEW_ROWS if self.are_trees else MAX_ENUMERATED)
        for rows in (
            trials.every_row(deadline) if is_small else likely_rows(rivals.context, deadline)
        ):
            rows = trials.moved_in(rows, self._rng)
            if len(rows) and (differing := rivals.differ(rows)).any():
                return np.asarray(rows[differing.argmax()])
        if is_small:
            return None
        row = gaps.differing_row(
            trials, self._sides(None), rivals.classes, rivals.context.data[0], deadline
        )
        if row is not None and not rivals.differ(row[None])[0]:
            raise UndecidedError
        return row

    def gap(self, row: Floats | None, deadline: Deadline) -> Gap | None:
        starts = self._trials.moved_in(
            self._rng.choice(self._rivals.context.data, STARTS), self._rng
        )
        contrasts = (
            (score, Contrast(self._trials, lower, upper, self._rng))
            for score in self._scores
            for lower, upper in permutations(self._sides(score))
        )
        starts = starts if row is None else np.vstack([starts, row])
        return greatest_gap(contrasts, starts, self._shown, deadline)

    def _shown(self, score: Score, row: Floats) -> tuple[Floats, Floats]:
        self.worst = row
        return row[None], np.ravel([side.measure.of_rows(row[None]) for side in self._sides(score)])

    def _sides(self, score: Score | None) -> tuple[Side, Side]:
        rivals, (own, other) = self._rivals, self._forms
        measures = [gaps.NO_MEASURE] * 2
        if score is not None:
            theirs = self._scores[score]
            measures = [Measure.of(score), Measure.of(theirs)]
            measures[1] = measures[1]._replace(
                of_rows=lambda rows: theirs.of_rows(rivals.rows(rows)),
                scale=None if other.opaque else theirs.scale,
            )
        inputs = inputs_of(rivals.context.schema).tolist()
        return Side(measures[0], own, inputs), Side(measures[1], other, rivals.inputs)

    def _breakpoints(self, at: int) -> Floats | None:
        context, inputs = self._rivals.context, self._rivals.inputs
        derivation = context.schema.derivation
        if derivation and any(at in each.formula.columns for each in derivation.derived):
            return None
        both = zip(self._forms, (inputs_of(context.schema).tolist(), inputs), strict=True)
        found = [form.breakpoints(read.index(at)) for form, read in both if at in read]
        known = [tops for tops in found if tops is not None]
        return np.unique(np.concatenate(known)) if found and len(known) == len(found) else None


class _Comparison(BlackBox):
    """Its `call` takes coded rows."""

    def _labels(self, rows: Floats) -> Any:
        return self.call(rows)


def _rules(
    rivals: Rivals[Workspace], differing: Bools, deadline: Deadline
) -> Iterator[Disagreement]:
    """Whether the two differ is itself a model, whose rules are sought. Then they are counted."""
    context, beyond = rivals.context, None
    if context.regressor and differing.mean() > _MOST_ROWS:  # As after a refit. Where is it worst?
        beyond = float(f"{np.quantile(rivals.data_gaps, 1 - _WORST_ROWS):.2g}")
        differing = rivals.data_gaps > beyond
    if differing.all() or not differing.any():
        return
    schema, differ = context.schema, partial(rivals.differ, beyond=beyond, as_read=True)
    both = _Comparison(differ, schema, Classes([False, True]))
    compared = replace(context, model=both.call, black_box=both, form=both, regressor=False)
    covered = np.zeros_like(differing)
    with suppress(InputError, TimeLimitError):  # There may be too few rows for a rule.
        found = RULES.answer(compared, time_limit=deadline.remaining, **_RULES)
        for rule in found:
            inside = rule.holds(schema.decode(context.data))
            outside = differing[~inside].mean() if not inside.all() else 1.0
            hits = inside & differing
            if (
                hits & ~covered
            ).sum() >= _FEWEST_ROWS and hits.sum() >= _TELLING * outside * inside.sum():
                yield Disagreement(rule.conditions, int(inside.sum()), int(hits.sum()), beyond)
                covered |= hits
