"""The costly fields of a reason with `delta` or `size`, worked out on first use."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from suffice.engines.oracles import case_of
from suffice.errors import TimeLimitError, UnsupportedError
from suffice.evidence.exact import ExactEvidence
from suffice.evidence.examples import nearest, tidy
from suffice.evidence.ranking import ranking
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import distinct_rows

_DRAWS = (64, 1024, *[8192] * 8)
_SEED = 103


class ProbableEvidence(ExactEvidence):
    """Of an exact reason's evidence, it has only the ranks, the scores and the counterfactual."""

    @cached_property
    def ranked(self) -> tuple[str, ...]:
        """Nothing for a short reason, whose steps are in that order already."""
        return () if self.query.question.size else ranking(self.query, self.members)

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
        kept, rng = context.features.all - self.members, context.rng(_SEED)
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
