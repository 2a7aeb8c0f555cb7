"""The claims of a change: its two scores, its contributions, and that its features are the fewest.

All of them are about mixtures of the two rows, and are checked with the model's own `predict`.
"""

import math
from functools import partial
from itertools import combinations, islice

import numpy as np

from suffice.checker.claims.premises import check_quoted, is_score
from suffice.checker.claims.scope import groups_text, question_text, untitled
from suffice.checker.claims.verdict import Obligation, given_premises, on_model_notes, verdict_of
from suffice.checker.failures import RefutedError
from suffice.checker.instance import differs, of_features
from suffice.checker.shapley.games import along_orders, over_all_sets
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import listed
from suffice.questions.change.answer import SAME, Change
from suffice.questions.change.asking import both_rows
from suffice.questions.score import Score
from suffice.results.text import brief, counted
from suffice.results.verdict import Claim, Verdict
from suffice.results.wording.scope import provisos
from suffice.runtime.arrays import Bools, Floats

_MOST_ENUMERATED, _SETS_PER_CALL = 16, 4096
_ROUNDING = 1e-5
"""Of the greater score. A float32 sum differs by less from one call to the next."""


def verdict(change: Change, query: Query[Context], has_distribution: bool) -> Verdict:
    mixtures = _Mixtures(change, query)
    premises = [Obligation("features", mixtures.names), Obligation("scores", mixtures.scores)]
    rest = [
        Obligation("contributions", mixtures.contributions),
        Obligation("change", mixtures.enough),
        Obligation("fewest" if change.optimal else "lower_bound", mixtures.fewest),
        *on_model_notes(change.notes, query),
    ]
    unfit = Claim("change", "not checked", "The answer does not fit this model and these rows.")
    domain = ["Each feature has the value of one of the two rows."]
    domain += [*provisos(untitled(query), held=True), *groups_text(query.context)]
    return verdict_of(
        change,
        query,
        has_distribution,
        given_premises(premises, rest, unfit),
        question=question_text(query, "Which changes since the earlier row account for the score"),
        domain=" ".join(domain),
    )


class _Mixtures:
    """Rows with some of the changes made. A set of those is a line of marks on `moving`."""

    def __init__(self, change: Change, query: Query[Context]) -> None:
        self.change, self.query, self.context = change, query, query.context
        self.before, self.after = both_rows(query)
        self.score = Score(self.context, change.of)
        owner, changed = self.context.features.of_column, differs(self.before, self.after)
        self.changed = self.context.features.named(set(owner[changed].tolist()))
        if not query.domain.constraints:  # Else a change that is not read may let a row occur.
            changed &= self.context.form.tested
        self.moving = np.unique(owner[changed])
        self._columns = self.moving[:, None] == owner

    def names(self) -> str:
        change, named = self.change, self.change.features
        if (change.question.before or {}).keys() != set(self.context.schema.names):
            raise RefutedError("The earlier row does not have exactly the model's columns.")
        if sorted(change.contributions.index) != sorted(self.changed):
            raise RefutedError(f"The features that changed are {listed(self.changed) or 'none'}.")
        if len(set(named)) < len(named) or not set(named) <= set(self.changed):
            raise RefutedError("A feature is repeated, or did not change.")
        return "It has a contribution for each feature that changed."

    def scores(self) -> str:
        change, context, asked = self.change, self.context, self.change.question.of
        fits = change.measure == self.score.measure and change.of == self.score.of
        if not fits or (asked is not None and str(asked) != str(change.of)):
            raise RefutedError("It is about another score than the one that was asked for.")
        for row, prediction, quoted in (
            (self.before, change.prediction_before, change.score_before),
            (self.after, change.prediction, change.score),
        ):
            check_quoted(context, row, prediction, None)
            if not is_score(quoted, found := float(self.score.of_rows(row[None])[0]), context):
                raise RefutedError(f"The score is {', not '.join(brief(found, quoted))}.")
        return "The model gives both rows these scores and predictions."

    def contributions(self) -> str:
        change, count, deadline = self.change, len(self.moving), self.query.deadline
        if not 0 <= change.error < math.inf:
            raise RefutedError("Their error is no distance.")

        def worth(sets: Bools, _: object = None) -> Floats:
            made = sets.reshape(math.prod(sets.shape[:-1]), count)
            return self.score.of_rows(self._rows(made)).reshape(sets.shape[:-1])

        if count <= _MOST_ENUMERATED:
            found = over_all_sets(worth, count, deadline)
        else:
            found = along_orders(worth, count, change.error, deadline)
        names = self.context.features.named(self.moving.tolist())
        true = dict(zip(names, found.shapley.tolist(), strict=True))
        rounding = _ROUNDING * max(self._size, *map(abs, true.values()), 0)
        for name, amount in change.contributions.items():
            if not abs(amount - true.get(name, 0)) <= change.error + found.error + rounding:
                raise RefutedError(
                    f"That of {name!r} is {true.get(name, 0):.6g}, not {amount:.6g}."
                )
        if not abs(change.contributions.sum() - change.difference) <= rounding:
            raise RefutedError("They do not add up to the difference.")
        how = f"Fresh samples agree, to within {found.error:.2g}" if found.error else "They agree"
        return f"{how} with the Shapley values, and add up to the difference."

    def enough(self) -> str:
        members = list(self.context.features.indices(self.change.features))
        if not self._brings(np.isin(self.moving, members)[None])[0]:
            raise RefutedError("These changes alone do not bring the new prediction.")
        return "These changes alone bring the new prediction."

    def fewest(self) -> str:
        bound, count = self.change.lower_bound, len(self.moving)
        if not 0 <= bound <= len(self.change.features):
            raise RefutedError("It is not between 0 and the number of its own features.")
        for sets in map(partial(combinations, range(count)), range(bound)):
            while block := list(islice(sets, _SETS_PER_CALL)):
                self.query.deadline.check()
                made = np.zeros((len(block), count), dtype=np.bool_)
                made[np.arange(len(block))[:, None], np.array(block, dtype=np.int64)] = True
                for marks in made[self._brings(made)][:1]:
                    names = listed(self.context.features.named(self.moving[marks].tolist()))
                    raise RefutedError(f"{names or 'No change at all'} would do too.")
        return f"It takes at least {counted(bound, 'change')}."

    @property
    def _size(self) -> float:
        return max(abs(self.change.score), abs(self.change.score_before))

    def _rows(self, made: Bools) -> Floats:
        return np.where(made @ self._columns, self.after, self.before)

    def _brings(self, made: Bools) -> Bools:
        rows = self._rows(made)
        brings = self.query.domain.can_occur(rows) | ~made.any(axis=1) | made.all(axis=1)
        if not brings.any():
            return brings
        if self.context.regressor:
            below, above = self.change.question.within or (SAME * self._size, SAME * self._size)
            scores, new = self.context.scores(rows[brings]), self.change.score
            brings[brings] = (new - below <= scores) & (scores <= new + above)
        else:
            brings[brings] = of_features(self.query).predict(rows[brings]) == self.query.prediction
        return brings | made.all(axis=1)
