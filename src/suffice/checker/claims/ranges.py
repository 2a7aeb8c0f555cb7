"""The claims of a `ScoreRange`: its bounds, its examples, and what can change the decision."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from suffice.checker import regions
from suffice.checker.claims.scope import groups_text, question_text, untitled
from suffice.checker.claims.verdict import Obligation, check_each, on_model_notes, verdict_of
from suffice.checker.exact.finder import RowFinder
from suffice.checker.exact.scores import allowance, check_bounds, check_scores
from suffice.checker.failures import RefutedError
from suffice.checker.instance import Members, WantedRow, of_features
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import InputError, listed
from suffice.models.network import Network
from suffice.models.outcome import Outcome, other_than
from suffice.questions.ranges.answer import ScoreRange, Threshold, uncertainty
from suffice.questions.ranges.terms import Uncertainty
from suffice.results.formats.values import save_value
from suffice.results.text import brief, joined, shown
from suffice.results.verdict import Verdict
from suffice.results.wording.scope import valid_rows
from suffice.runtime.arrays import Floats
from suffice.schema.column import MisfitError
from suffice.schema.domain import Domain

_ATTAINED = 1e-5
"""A tight bound lies within this share of an example's score, beyond the rounding of a score."""
_SUM_ROUNDINGS = 64
"""A bound on a network allows for the rounding of all its sums, which is this many times more."""


def verdict(answer: ScoreRange, query: Query[Context], has_distribution: bool) -> Verdict:
    claims, setting = _Claims(answer, query), untitled(query)
    opening = (
        f"What can the score and the decision be, with {uncertainty(answer.question, setting)}"
    )
    ranges = [f"{replace(condition, others=())}." for condition in answer.ranges]
    return verdict_of(
        answer,
        query,
        has_distribution,
        check_each(claims.obligations()),
        question=question_text(query, opening),
        domain=" ".join([*ranges, *valid_rows(setting), *groups_text(query.context)]),
    )


class _Claims:
    def __init__(self, answer: ScoreRange, query: Query[Context]) -> None:
        assert query.row is not None
        self._answer, self._query, self._row = answer, query, query.row
        self._terms, self._context = Uncertainty(query), query.context

    def obligations(self) -> Iterator[Obligation]:
        answer, checks = self._answer, {"prediction": self._prediction, "ranges": self._ranges}
        checks |= {"examples": self._examples, "settled": self._settled}
        if answer.settled is False:
            checks |= {"thresholds": self._thresholds, "deciders": self._deciders}
        for name, check in (checks | {"bounds": self._bounds}).items():
            yield Obligation(name, check, self._query.schema.decode)
        yield from on_model_notes(answer.notes, self._query)

    def _prediction(self) -> str:
        answer, score = self._answer, self._terms.score
        said = [answer.of, answer.measure, dict(answer.assumed)]
        if save_value(said) != save_value([score.of, score.measure, self._terms.assumed]):
            raise RefutedError("It does not name the score, or the assumed values, as they are.")
        self._check_scores(self._row[None], [answer.score])
        due = answer.score if self._context.regressor else self._label(self._row)
        if answer.prediction != due:
            raise RefutedError(f"The model predicts {shown(due)}, not {shown(answer.prediction)}.")
        return f"The model predicts {brief(due)[0]}."

    def _ranges(self) -> str:
        terms, schema = self._terms, self._query.schema
        region, conditions = replace(terms.region, schema=schema), self._answer.ranges
        regions.check_owners(conditions, region, region.features.named(terms.features))
        for condition in conditions:
            regions.check_wording(condition, replace(self._query.domain, schema=schema), self._row)
            if regions.exceeds(condition, region):
                raise RefutedError(f"{condition} reaches beyond what was asked.")
        if not regions.same_values(region, regions.narrowed(region, conditions)):
            raise RefutedError("They lack values that the data and the question allow.")
        return "They follow from the data and the question."

    def _examples(self) -> str:
        answer, region = self._answer, replace(self._terms.region, schema=self._query.schema)
        rows = regions.coded_rows(region, answer.examples)
        if not all(regions.contains(region, row) for row in rows):
            raise RefutedError("An example differs from the row by more than was asked.", rows)
        self._check_scores(rows, list(answer.scores))
        (least, most), score = answer.scores, self._terms.score
        if not answer.low <= least <= most <= answer.high:
            raise RefutedError("Their scores do not lie between the bounds, in order.", rows)
        near = _SUM_ROUNDINGS * allowance(score, least, most) + _ATTAINED * max(-least, most)
        if isinstance(form := self._context.form, Network) and (scale := score.scale) is not None:
            sums, errors = form.scores(rows)  # Many inputs make for much rounding.
            margins, blur = sums @ scale.weights.T, errors @ np.abs(scale.weights.T)
            near += np.max(
                scale.of_margins(margins + 2 * blur) - scale.of_margins(margins - 2 * blur)
            )
        if answer.tight and max(least - answer.low, answer.high - most) > near:
            raise RefutedError("They do not attain the bounds, which are called tight.", rows)
        return f"The model gives them {joined(brief(least, most))}."

    def _bounds(self) -> str:
        answer, terms = self._answer, self._terms
        slack = check_bounds(self._query, terms.score, terms.region, answer.low, answer.high)
        return "No row scores beyond them" + (f" by more than {slack:.1g}." if slack else ".")

    def _settled(self) -> str:
        answer, region = self._answer, self._terms.region
        if answer.settled is not False and (answer.deciders or answer.thresholds):
            raise RefutedError("It names what changes the decision, and does not say that it can.")
        if not answer.settled and answer.decision is not None:
            raise RefutedError("It names the decision, and does not say that it is settled.")
        if answer.settled is None:
            return "It does not say."
        if self._context.regressor:
            raise RefutedError("A regressor has no decision.")
        examples = regions.coded_rows(replace(region, schema=self._query.schema), answer.examples)
        first, second = self._context.black_box.predict(examples).tolist()
        other = examples[1:] if first != second else self._find(region, other_than(first))
        if not answer.settled and other is None:
            raise RefutedError("The decision is the same throughout.")
        if answer.settled and (other is not None or answer.decision != self._label(examples[0])):
            rows = examples[:1] if other is None else np.vstack([examples[:1], other])
            raise RefutedError(f"The model does not give {shown(answer.decision)} to all.", rows)
        return (
            "The decision is the same throughout." if answer.settled else "Two rows differ in it."
        )

    def _thresholds(self) -> str:
        for threshold in self._answer.thresholds:
            if threshold.features not in self._answer.deciders:
                raise RefutedError(f"{listed(threshold.features)} is not one of the deciders.")
            domain = self._terms.freeing(self._members(threshold.features))
            row, region = self._example(threshold), regions.narrowed(domain, threshold.conditions)
            regions.check_owners(threshold.conditions, domain, threshold.features)
            for condition in threshold.conditions:
                regions.check_wording(condition, self._query.domain, row)
                if regions.exceeds(condition, domain):
                    raise RefutedError(f"{condition} reaches beyond what was asked.")
            label = int(self._context.black_box.predict(row[None])[0])
            if not regions.contains(region, row) or not self._changes.met(label):
                raise RefutedError("Its example does not meet it, or changes nothing.", row[None])
            other = self._find(region, other_than(label))
            if other is not None or threshold.prediction != self._label(row):
                rows = row[None] if other is None else other
                raise RefutedError(f"This row does not get {shown(threshold.prediction)}.", rows)
            self._shown.add(threshold.features)
        return "Each brings the decision that it names."

    def _deciders(self) -> str:
        answer = self._answer
        sets = list(map(self._members, answer.deciders))
        for names, members in zip(answer.deciders, sets, strict=True):
            if names not in self._shown and not self._can_change(members):
                raise RefutedError(f"{listed(names)} cannot change the decision.")
            if any(self._can_change(members - {member}) for member in members):
                raise RefutedError(f"A part of {listed(names)} can change the decision.")
        if not answer.complete:
            return "Each can change the decision, and no part of it can."
        for members in _maximal_without(sets, self._terms.features):
            if self._can_change(members):
                others = listed(self._context.features.named(members))
                raise RefutedError(f"They are not all: some of {others} can change it too.")
        return "They are all the minimal sets that can change the decision."

    def _can_change(self, members: Members) -> bool:
        if not members:
            return False
        domain = self._terms.either
        region = domain.within(domain.fixing(self._row, self._terms.features - members))
        return self._find(region, self._changes) is not None

    def _example(self, threshold: Threshold) -> Floats:
        row, schema = self._row.copy(), self._context.schema
        for condition in threshold.conditions:
            values = condition.value if condition.columns[1:] else [condition.value]
            try:
                for at, value in zip(map(schema.position, condition.columns), values, strict=True):
                    row[at] = schema.columns[at].code(value)
            except (InputError, MisfitError, TypeError, ValueError):
                raise RefutedError(f"{condition.feature!r} cannot have its example.") from None
        return row

    def _members(self, names: tuple[str, ...]) -> Members:
        features = self._context.features
        if not names or not set(names) <= set(features.named(self._terms.features)):
            raise RefutedError(f"{listed(names)} is no set of the uncertain features.")
        return features.indices(names)

    def _check_scores(self, rows: Floats, quoted: list[float]) -> None:
        score = self._terms.score
        check_scores(score, score.of_rows(rows), quoted, rows)

    def _label(self, row: Floats) -> object:
        return self._context.classes.labels[self._context.black_box.predict(row[None])[0]]

    def _find(self, region: Domain, outcome: Outcome) -> Floats | None:
        return self._finder.find([WantedRow(region, outcome)])

    @cached_property
    def _changes(self) -> Outcome:
        return other_than(int(self._context.black_box.predict(self._row[None])[0]))

    @cached_property
    def _finder(self) -> RowFinder:
        return RowFinder(of_features(self._query))

    @cached_property
    def _shown(self) -> set[tuple[str, ...]]:
        """The deciders of which a threshold's example has changed the decision."""
        return set()


def _maximal_without(sets: list[Members], features: Members) -> set[Members]:
    """The greatest sets of features that hold none of `sets`."""
    found = {features}
    for members in sets:
        split = {each - {member} for each in found if members <= each for member in members}
        found = {each for each in found if not members <= each} | split
        found = {each for each in found if not any(each < other for other in found)}
    return found
