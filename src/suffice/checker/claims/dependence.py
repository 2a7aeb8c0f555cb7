"""The claims of a `Dependence`: each line, that no value does more, and the sums by group."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from suffice.checker import instance
from suffice.checker.claims.scope import check_domain, groups_text, untitled
from suffice.checker.claims.verdict import Obligation, given_premises, verdict_of
from suffice.checker.exact.finder import RowFinder
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.grid import ProductGrid
from suffice.checker.instance import WantedRow
from suffice.checker.shapley.games import along_orders
from suffice.checker.sweeping import refute_any, telling_values, tolerance
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.rows import locate_all
from suffice.errors import InputError
from suffice.models.outcome import other_than
from suffice.questions.dependence.answer import Dependence, column_name, furthest_apart
from suffice.questions.dependence.summaries import summaries
from suffice.questions.dependence.terms import Cells, Protected, measure_of, scores_by_row
from suffice.results.formats.tables import save_table
from suffice.results.formats.values import save_value
from suffice.results.text import counted, joined, named
from suffice.results.verdict import Claim, Verdict
from suffice.results.wording.scope import Scope, scope
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.threads import blocks
from suffice.schema.column import MisfitError

_CELLS_PER_CALL = 2_000_000
_ERRORS = 4.0
"""How many of its own standard errors an amount may be off by."""


def dependence_verdict(
    answer: Dependence, query: Query[Context], has_distribution: bool
) -> Verdict:
    table, decode = _Table(answer, query), query.schema.decode
    skipped = Claim("gaps", "not checked", "The lines are not those of these rows.")
    claims = given_premises(
        [Obligation("rows", table.check_rows, decode)], _obligations(table, query), skipped
    )
    names = joined(map(named, answer.features), "or")
    covered = Scope(query.domain_conditions, query.question, untitled(query))
    return verdict_of(
        answer,
        query,
        has_distribution,
        claims,
        question=f"Which of {counted(len(answer), 'row')} depend on {names}, and by how much?",
        domain=" ".join([*scope(covered), *groups_text(query.context)]),
    )


def _obligations(table: "_Table", query: Query[Context]) -> Iterator[Obligation]:
    yield Obligation("domain", partial(check_domain, table.answer, query))
    yield Obligation("changes", table.check_changes, query.schema.decode)
    yield Obligation("gaps", table.check_limits, query.schema.decode)
    yield Obligation("groups", table.check_groups)
    if table.answer.carried is not None:
        yield Obligation("carried", table.check_carried)


class _Table:
    """The answer, beside the rows that it is about."""

    def __init__(self, answer: Dependence, query: Query[Context]) -> None:
        self.answer, self._query, self._deadline = answer, query, query.deadline

    def check_rows(self) -> str:
        """It comes first, and reads the rows for the other checks."""
        answer, context = self.answer, self._query.context
        if answer.measure is None:
            raise UncheckedError("It is from a release whose tables cannot be checked.")
        try:
            self._context, self._rows = context, context.data
            if answer.given is not None:
                self._context, self._rows = locate_all(context, answer.given)
            self._protected = Protected.of(self._context, answer.features)
            self._labels = self._context.black_box.predict(self._rows)
            self._scores = scores_by_row(self._context, answer.of, self._labels)
        except InputError as error:
            raise RefutedError(f"It cannot be asked. {error}") from None
        if len(self._rows) != len(answer) or self._protected.names != answer.features:
            raise RefutedError(
                "It does not have a line for each row, or names its features otherwise."
            )
        if save_value([*measure_of(self._scores)]) != save_value([answer.measure, answer.of]):
            raise RefutedError("It does not name the score as the model has it.")
        if answer.unread and not self._protected.unread:
            raise RefutedError("The model does read these features.")
        for column, codes in self._cells:
            said = save_value(self._column(column_name(column.name)).tolist())
            if said != save_value(pd.Series(column.decode(codes)).tolist()):
                raise RefutedError(f"It does not have the rows' values of {column.name!r}.")
        self._check_outcomes(self._rows, np.ones(len(answer), np.bool_), "prediction", "score")
        return "Each line has its row's values, prediction and score."

    def check_changes(self) -> str:
        answer, rows = self.answer, self._rows
        depends, gap = self._depends, answer["gap"].to_numpy(np.float64)
        scores, reached = (
            answer[name].to_numpy(np.float64) for name in ("score", "furthest_score")
        )
        refute_any(gap != abs(reached - scores), rows, "Its gap is not that of its two scores.")
        before, after = (
            answer[name].to_numpy(object) for name in ("prediction", "changed_prediction")
        )
        refute_any(depends & (before == after), rows, "Its prediction is not said to change.")
        if self._context.regressor:
            refute_any(depends != (gap > 0), rows, "It depends just if it has a gap.")
        self._check_outcomes(self._moved("changed", depends), depends, "changed_prediction", None)
        self._check_outcomes(self._moved("furthest", gap > 0), gap > 0, None, "furthest_score")
        return "The model confirms each changed row."

    def check_limits(self) -> str:
        """That no value changes a row that is said not to depend, or moves a score further."""
        answer, context = self.answer, self._context
        stands = ~answer["depends"].fillna(True).to_numpy(np.bool_)
        if self._protected.unread and not self._query.context.tested:
            return "The model never reads these features."
        if not answer.exhaustive:
            if context.regressor and stands.any():
                raise UncheckedError("It says that some rows stand, but not that all was tried.")
            self._check_by_search(stands)
            return "No value changes a row that is said not to depend. No gap is called the most."
        own, gap = (answer[name].to_numpy(np.float64) for name in ("score", "gap"))
        slack = 2 * self._tolerance
        for at, trials in self._trials():
            moves = abs(self._scored(trials, at) - own[at])
            refute_any(moves > gap[at] + slack, trials, "This row's score moves further.")
            if not context.regressor and (kept := stands[at]).any():
                changes = context.black_box.predict(trials[kept]) != self._labels[at[kept]]
                refute_any(changes, trials[kept], "This row gets another prediction.")
        return "No value moves a score further, or changes a row that is said not to depend."

    def check_groups(self) -> str:
        answer, groups = self.answer, self._protected.groups(self._cells)
        for name, due in summaries(answer, groups, self._context.regressor)._asdict().items():
            if not _agree(getattr(answer, name), due):
                raise RefutedError(f"Its {name} does not follow from its lines.")
        proxies = Protected.of(self._query.context, answer.features).proxies()
        if not _agree(answer.proxies.reset_index(name="share"), proxies.reset_index(name="share")):
            raise RefutedError("Its proxies are not those of the data.")
        return "The sums by group follow from the lines, and the proxies from the data."

    def check_carried(self) -> str:
        """By pairs of rows of its own, turned into each other in orders of its own."""
        answer, features = self.answer, self._context.features
        assert answer.carried is not None
        if (apart := furthest_apart(answer.by_group)) is None or self._scores[1:]:
            raise RefutedError("It has no two groups to compare.")
        said = answer.carried.set_index("feature").astype(float)
        if not said.index.is_unique or not set(said.index) <= set(features.names):
            raise RefutedError("It does not name each feature once.")
        of_row, said = self._protected.groups(self._cells).of_row, said.reindex(features.names)
        groups = [self._rows[of_row == group] for group in apart]

        def chains(sets: Bools, rng: np.random.Generator) -> Floats:
            high, low = (rng.choice(rows, len(sets))[:, None] for rows in groups)
            mixed = np.where(sets[..., features.of_column], high, low)
            scores = self._scores[0][0].of_rows(mixed.reshape(-1, mixed.shape[-1]))
            return scores.reshape(len(sets), -1)

        amounts, errors = said.fillna(0.0)[["amount", "error"]].to_numpy().T * [[1], [_ERRORS]]
        found = along_orders(chains, len(features), 3 * errors.max(), self._deadline)
        gap = np.subtract(*answer.by_group["mean_score"].iloc[list(apart)])
        is_near = abs(amounts - found.shapley) <= found.error + errors + self._tolerance
        if not is_near.all() or abs(amounts.sum() - gap) > 2 * self._tolerance:
            raise RefutedError("Other pairs of rows share out the gap otherwise.")
        return "They add up to the gap, and agree with other pairs of rows."

    @cached_property
    def _cells(self) -> list[Cells]:
        """Where rows were given, the lines alone have the columns that the model does not read."""
        answer = self.answer
        if answer.given is None:
            return self._protected.cells(self._rows)
        names = [
            *(self._context.schema.names[at] for at in self._protected.columns),
            *self._protected.others,
        ]
        rows = self._context.schema.select(answer.given).reset_index(drop=True)
        unread = [column.name for column, _ in self._context.unread.values()]
        stated = {n: self._column(column_name(n)) for n in names if n in unread or n not in rows}
        return self._protected.cells(self._rows, rows.assign(**stated))

    @cached_property
    def _depends(self) -> Bools:
        return np.asarray(self.answer["depends"].fillna(False), dtype=np.bool_)

    @cached_property
    def _tolerance(self) -> float:
        return tolerance(self._scores[0][0], self._scored(self._rows, np.arange(len(self._rows))))

    def _column(self, name: str) -> "pd.Series[Any]":
        if name not in self.answer:
            raise RefutedError(f"It lacks the column {name!r}.")
        return self.answer[name].reset_index(drop=True)

    def _scored(self, trials: Floats, at: Any) -> Floats:
        """The model's own score for rows that stand in for those `at` these lines."""
        found = np.empty(len(trials))
        for score, lines in self._scores:
            if (mine := np.isin(at, lines)).any():
                found[mine] = score.of_rows(trials[mine])
        return found

    def _moved(self, prefix: str, chosen: Bools) -> Floats:
        """The rows, with the values that the chosen lines quote."""
        rows, domain = self._rows.copy(), self._context.domain
        for at in self._protected.columns:
            column = self._context.schema.columns[at]
            try:
                quoted = self._column(f"{prefix}_{column_name(column.name)}")[chosen]
                rows[chosen, at] = column.encode(quoted.astype(object))
            except (MisfitError, InputError):
                raise RefutedError(f"It has a value that {column.name!r} cannot hold.") from None
        for unit in self._protected.members:
            columns = list(domain.features.columns[unit])
            moved = instance.differs(rows[:, columns], self._rows[:, columns]).any(axis=1)
            for at in np.flatnonzero(moved & ~domain.has_each(unit, rows)).tolist():
                if not self._around(at).has_each(unit, rows[[at]])[0]:
                    raise RefutedError("It lies outside the domain.", rows[[at]])
        refute_any(chosen & ~domain.can_occur(rows), rows, "This row cannot occur.")
        return rows

    def _around(self, at: int) -> Any:
        return self._context.domain.including(self._rows[at], self._context.stated_domain)

    def _check_outcomes(
        self, rows: Floats, chosen: Bools, label: str | None, score: str | None
    ) -> None:
        context, at = self._context, np.flatnonzero(chosen)
        if not len(rows := rows[at]):
            return
        for name in filter(None, (score, label if context.regressor else None)):
            said = pd.to_numeric(self.answer[name], errors="coerce").to_numpy(np.float64)[at]
            close = abs(self._scored(rows, at) - said) <= self._tolerance
            refute_any(~close, rows, "The model scores this row otherwise.")
        if label is not None and not context.regressor:
            true = context.classes.decode(context.black_box.predict(rows)).astype(object)
            wrong = true != self.answer[label].to_numpy(object)[at]
            refute_any(wrong, rows, "The model gives this row another prediction.")

    def _trials(self) -> Iterator[tuple[Any, Floats]]:
        """Every row with every setting that the model tells apart, each after its line."""
        context, rows, members = self._context, self._rows, self._protected.members
        domain, columns = context.domain, self._protected.columns
        values = [
            telling_values(context, domain, unit) if unit in members else rows[:1, list(each)]
            for unit, each in enumerate(context.features.columns)
        ]
        if not len(rows):
            return
        grid = ProductGrid(context.features, values)
        size = int(np.prod(grid.shape))
        for block in blocks(size * len(rows), _CELLS_PER_CALL // rows.shape[1] + 1):
            self._deadline.check()
            at, setting = np.divmod(np.arange(block.start, block.stop), size)
            trials = rows[at]
            trials[:, columns] = grid.rows(setting)[:, columns]
            occurs = domain.can_occur(trials)
            yield at[occurs], trials[occurs]

    def _check_by_search(self, stands: Bools) -> None:
        context = self._context
        finder = RowFinder(instance.of_features(replace(self._query, context=context)))
        for at in np.flatnonzero(stands).tolist():
            self._deadline.check()
            domain = self._around(at)
            box = domain.fixing(self._rows[at], context.features.all - self._protected.members)
            found = finder.find([WantedRow(domain.within(box), other_than(int(self._labels[at])))])
            if found is not None:
                raise RefutedError("This row gets another prediction.", found)


def _agree(said: pd.DataFrame, due: pd.DataFrame) -> bool:
    """Whether two tables are equal, but for the last bits of their numbers."""

    def cells(table: pd.DataFrame) -> list[Any]:
        return [cell for line in save_table(table) or () for cell in line.values()]

    ours, theirs = cells(due), cells(said)
    return len(ours) == len(theirs) and all(
        a == b or (isinstance(a, float) and isinstance(b, float) and np.isclose(a, b, 1e-9, 1e-15))
        for a, b in zip(ours, theirs, strict=True)
    )
