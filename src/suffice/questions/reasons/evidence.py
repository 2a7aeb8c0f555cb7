"""The costly fields of a reason, worked out on first use: conditions, examples and ranks."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from suffice.context.conditions import as_conditions, with_share, with_shares
from suffice.context.query import Query
from suffice.distributions.base import pick
from suffice.engines.base import RowOracle
from suffice.engines.oracles import by_paths, case_of, row_oracle
from suffice.engines.widening import Widened, widen
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError, UnsupportedError
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.examples import nearest, tidy
from suffice.results.condition import Condition
from suffice.results.text import few
from suffice.results.wording.predictions import Prediction
from suffice.results.wording.rows import changes
from suffice.results.wording.statement import FEW
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import distinct_rows
from suffice.schema.features import Features
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle, UndecidedError
from suffice.search.valued.greedy import by_strength
from suffice.values.batches import Holdout, SampleBatch, SplicedBatch
from suffice.values.engines import value_function
from suffice.values.function import ValueFunction
from suffice.values.sequential import BatchLoss

_SEARCH_SHARE = 0.8
"""Of the time for examples; the rest is for making them plain."""
_DRAWS = (64, 1024, *[8192] * 8)
_REDRAW_SEED = 103
_DEPTH = 4  # As many as a notice gives. Each place costs a trial of every feature that is left.
_ROWS_PER_PLACE, _LEAST_TRIALS, _MOST_TRIALS = 2048, 32, 1024
_VALUE_TRIALS = 2048
_RANKING_SHARE = 0.25
_RANKING_SEED = 104


def reason_of(
    query: Query[Workspace], members: Subset, notes: Iterable[str] = (), **fields: Any
) -> Reason:
    """The reason made of `members`, with the fields that the search established."""
    return Reason(
        features=query.units.named(members),
        prediction=query.label,
        question=query.question,
        setting=query.setting,
        notes=(*notes, *query.context.notes),
        **fields,
    )


def examples_of(oracle: ChangeOracle | None) -> Mapping[Subset, Floats]:
    """The counterexamples that a search left with its oracle."""
    return oracle.known if isinstance(oracle, RowOracle) else {}


def counterexample(
    query: Query[Workspace], kept: Subset, oracle: ChangeOracle | None
) -> tuple[Any, str]:
    """A table of one row that shows `kept` to be insufficient, and the same in words."""
    context, schema = query.context, query.schema
    free = context.features.all - kept
    with query.deadline.overtime.enclosing():
        row = ExactEvidence(query, free, frozenset(), examples_of(oracle)).changed_row
    if row is None:
        raise query.deadline.error()
    before, after = query.question.row or {}, schema.plain(row)
    changed = [f"{c.name} = {c.after}" for c in changes(before, after, context.setting)]
    own = Prediction(query.label, query.question.within, bands=context.bands, titles=context.titles)
    other = own.changed_to(context.prediction_for(row), context.score_for(row))
    story = f"with {few(changed, 2 * FEW)} and all else the same, the model predicts {other}"
    return schema.decode(row[None]), story


@dataclass(frozen=True, eq=False)
class ExactEvidence:
    query: Query[Workspace]
    members: Subset
    undecided: Subset
    known: Mapping[Subset, Floats]
    """Counterexamples from the search, by the features that they change."""

    @cached_property
    def conditions(self) -> tuple[Condition, ...] | None:
        if not self._is_local("sufficient") or self.query.schema.images:
            return None  # A picture shows pixels, and has no use for their ranges.
        case = case_of(self.query)
        if self.query.question.unit == "split":
            view = self.query.context.split_view(case.row)
            tests = (view.condition(test, case.row) for test in sorted(self.members))
            return tuple(with_share(test, view.schema, self.query.context.data) for test in tests)
        widened = self._widened.proved
        conditions = as_conditions(widened, case.domain, case.row, sorted(self.members))
        return with_shares(conditions, widened, self.query.context.data)

    @cached_property
    def may_widen(self) -> bool:
        by_feature = self.query.question.unit == "feature"
        return by_feature and self.conditions is not None and self._widened.cut_short

    @cached_property
    def _widened(self) -> Widened:
        query = self.query
        return widen(query.context, case_of(query), self.members, query.deadline.renewed())

    @cached_property
    def ranked(self) -> tuple[str, ...]:
        return _ranking(self.query, self.members)

    @cached_property
    def witnesses(self) -> Any:
        if not self._is_local("sufficient") or self.query.question.unit == "split":
            return None
        free = self.query.context.features.all - self.members
        by_member: dict[Subset, Floats] = {}
        for changed, row in self.known.items():
            by_member.setdefault(changed & self.members, row)
        needed = [frozenset([member]) for member in sorted(self.members - self.undecided)]
        wanted = ((by_member.get(member), free | member) for member in needed)
        rows = self._examples(wanted, self.query.deadline.renewed())
        return None if rows is None else self.query.schema.decode(rows)

    @cached_property
    def counterfactual(self) -> Any:
        if not self._is_local("contrastive") or self.query.question.unit == "split":
            return None
        row = self.changed_row
        return None if row is None else self.query.schema.decode(row[None])

    @cached_property
    def counterfactual_prediction(self) -> Any:
        if self.counterfactual is None or self.changed_row is None:
            return None
        return self.query.context.prediction_for(self.changed_row)

    @property
    def score(self) -> float | None:
        return self.query.score

    @cached_property
    def counterfactual_score(self) -> float | None:
        if self.counterfactual is None:
            return None
        return self.query.context.score_for(self.changed_row)

    @cached_property
    def domain(self) -> tuple[Condition, ...] | None:
        return self.query.domain_conditions

    @cached_property
    def changed_row(self) -> Floats | None:
        """A row of a rival class that differs inside `members`, as little as was found."""
        deadline = self.query.deadline.renewed()
        known = next((row for changed, row in self.known.items() if changed <= self.members), None)
        rows = self._examples([(known, self.members)], deadline)
        if rows is None:
            return None
        return nearest(self.query.context, case_of(self.query), rows[0], deadline)

    def _examples(
        self, wanted: Iterable[tuple[Floats | None, Subset]], deadline: Deadline
    ) -> Floats | None:
        """For each set of free features, the row that the search kept or else a new one, tidied."""
        context, searching = self.query.context, deadline.share(_SEARCH_SHARE)
        rows = []
        for known, free in wanted:
            row = self._example(free, searching) if known is None else known
            if row is None:
                return None
            rows.append(row)
        stacked = np.reshape(rows, (-1, context.data.shape[1]))
        return tidy(context, case_of(self.query), stacked, deadline)

    def _example(self, free: Subset, deadline: Deadline) -> Floats | None:
        """Only one tree and a linear model prove that a row exists without finding it."""
        if by_paths(self.query):
            deadline = Deadline()  # The search is one walk over the tree.
        with suppress(TimeLimitError, UndecidedError):
            deadline.check()
            return self._oracle.search(free, deadline)
        return self._oracle.proved_example(free)

    @cached_property
    def _oracle(self) -> RowOracle:
        return row_oracle(self.query, self.query.deadline.renewed(), free=frozenset())

    def _is_local(self, kind: str) -> bool:
        return self.query.row is not None and self.query.question.kind == kind


class ProbableEvidence(ExactEvidence):
    """Of an exact reason's evidence, it has only the ranks, the scores and the counterfactual."""

    @cached_property
    def ranked(self) -> tuple[str, ...]:
        """Nothing for a short reason, whose steps are in that order already."""
        return () if self.query.question.size else _ranking(self.query, self.members)

    @cached_property
    def conditions(self) -> None:
        return None

    @cached_property
    def witnesses(self) -> None:
        return None

    @cached_property
    def domain(self) -> None:
        return None

    @cached_property
    def changed_row(self) -> Floats | None:
        """A tidied redraw, if the model's own `predict` confirms it."""
        context, case = self.query.context, case_of(self.query)
        deadline = self.query.deadline.renewed()
        if not self.members or (found := self._redraw(deadline)) is None:
            return None
        plain = nearest(context, case, tidy(context, case, found[None], deadline)[0], deadline)
        for row in (plain, found):
            label = context.black_box.predict(row[None])
            confirmed = case.outcome.met(label)[0] and label[0] == context.predict(row[None])[0]
            if confirmed and self._keeps_dummies(row[None])[0]:
                return row
        return None

    def _keeps_dummies(self, rows: Floats) -> Bools:
        """A distribution may draw two levels of a category at once, but no example shows that."""
        own, kept = case_of(self.query).row, np.ones(len(rows), dtype=np.bool_)
        for constraint in filter(
            None, (each.kept_from(own) for each in self.query.context.dummies)
        ):
            kept &= constraint.predicate(rows)
        return kept

    def _redraw(self, deadline: Deadline) -> Floats | None:
        """The redraw that changes the decision with the fewest new values."""
        context, case = self.query.context, case_of(self.query)
        kept, rng = context.features.all - self.members, context.rng(_REDRAW_SEED)
        columns = context.features.columns_of(kept)
        with suppress(TimeLimitError, UnsupportedError):
            for count in _DRAWS:
                rows = context.fitted.redraw(np.tile(case.row, (count, 1)), kept, rng)
                rows[:, columns] = case.row[columns]  # A redraw may keep only their bins.
                rows = distinct_rows(rows[self._keeps_dummies(rows)])
                rows = rows[case.outcome.met(context.predict_within(rows, deadline))]
                if len(rows):
                    return np.asarray(rows[(rows != case.row).sum(axis=1).argmin()])
                deadline.check()
            # The change is too rare to be drawn, but an oracle can look for it.
            with deadline.enclosing():
                return ExactEvidence(self.query, self.members, frozenset(), {}).changed_row
        return None


def _ranking(query: Query[Workspace], members: Subset) -> tuple[str, ...]:
    """The strongest first: each feature adds most to the value of those before it."""
    if len(members) < 2:
        return query.units.named(members)
    deadline = query.deadline.renewed().share(_RANKING_SHARE)
    if query.question.is_exact:
        value = _on_real_rows(query, len(members), deadline)
    else:
        value = value_function(replace(query, deadline=deadline), trials=_VALUE_TRIALS)
    return tuple(query.units.names[unit] for unit in by_strength(value, members, _DEPTH, deadline))


def _on_real_rows(query: Query[Workspace], size: int, deadline: Deadline) -> ValueFunction:
    """The chance that the decision stands when all but a set come from a row of the data.

    It needs no distribution, and no engine but `predict`. It serves an exact contrastive reason
    too, no part of which has any chance of changing the decision.
    """
    pace, draw = query.context.pace, partial(_spliced, query)
    trials = min(max(_ROWS_PER_PLACE // size, _LEAST_TRIALS), _MOST_TRIALS)
    trials = max(1, pace.fitting(trials * size, deadline, 1 / _DEPTH) // size)
    loss, holdout = BatchLoss(partial(draw, trials), affordable=0), Holdout(draw, trials, pace, 0)
    return ValueFunction(loss, holdout, query.units.all, contrastive=False, shape="arbitrary")


def _spliced(query: Query[Workspace], count: int) -> SampleBatch:
    context, rng, row = query.context, query.context.rng(_RANKING_SEED), query.row
    background = pick(context.data, count, rng)
    rows = pick(context.data, count, rng) if row is None else np.tile(row, (count, 1))
    outcome = None if row is None else query.outcome
    if query.question.unit == "split":
        view, units = context.split_view(row), query.units
        tests = Features(units.names, units.owners, tuple((test,) for test in range(len(units))))
        coded = view.code(rows), view.code(background)
        return SplicedBatch(view.trees.predict, context.pace, tests, *coded, outcome)
    return context.marginal_model.spliced_rows(rows, background, outcome)
