"""The claims of an exact reason: that it holds, and that its evidence is sound."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from suffice.checker import instance, regions
from suffice.checker.claims.premises import check_outcome, check_quoted
from suffice.checker.claims.scope import check_domain, check_match
from suffice.checker.claims.verdict import Obligation
from suffice.checker.exact.finder import give_up_on_probes
from suffice.checker.exact.questions import GLOBAL, LOCAL, LocalContrastive, LocalSufficient
from suffice.checker.failures import RefutedError
from suffice.checker.instance import Members, differs
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.questions.reasons.answer import Reason
from suffice.results.condition import Condition
from suffice.results.text import counted
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain


class ExactClaims:
    def __init__(self, reason: Reason, query: Query[Context]) -> None:
        self.reason, self.query, self.units = reason, query, query.units
        self._members = self.units.indices(reason.features)
        # That schema has the row's own values in the unread columns.
        self._domain = replace(query.domain, schema=query.schema)
        question = (GLOBAL if query.row is None else LOCAL)[query.question.kind]
        self.on_features = question(instance.of_features(query), self._domain)
        """The question with features for units, as the evidence is given in features."""
        self.on_units = self.on_features
        """The question as it was asked, of features or of a tree's tests."""
        self.sides: list[regions.SplitSide] = []
        if query.question.unit == "split":
            of_tests, domain, self.sides = instance.of_tests(query)
            self.on_units = question(of_tests, domain)

    def obligations(self) -> Iterator[Obligation]:
        """Quoted rows come first, since a row that is confirmed can spare a later search."""
        reason, decode = self.reason, self._domain.schema.decode
        yield Obligation("domain", partial(check_domain, reason, self.query))
        if reason.witnesses is not None:
            yield Obligation("witnesses", self._witnesses, decode)
        if reason.counterfactual is not None:
            yield Obligation("counterfactual", self._counterfactual, decode)
        yield Obligation(reason.kind, self._holds, self.on_units.domain.schema.decode)
        if reason.conditions is not None:
            yield Obligation("conditions", self._conditions, decode)

    def _holds(self) -> str:
        if (refutation := self.on_units.refutation(self._members)) is not None:
            raise refutation
        question = self.reason.question
        if self.sides and self.query.context.tested:
            give_up_on_probes()  # The tests come from the form, which was only probed.
        if self.sides and isinstance(self.on_units, LocalContrastive):
            self._check_reversal(self.on_units)
        verb = "settle" if question.kind == "sufficient" else "can change"
        return f"The features {verb} {'every' if question.row is None else 'the'} prediction."

    def _check_reversal(self, question: LocalContrastive) -> None:
        """Such a reason is printed as reversing all of its tests, not some of them."""
        row, tests = question.instance.reference.copy(), sorted(self._members)
        row[tests] = 1 - row[tests]
        if not question.instance.outcome.met(question.instance.predict(row[None]))[0]:
            raise RefutedError("Reversing all of the tests together does not.", row[None])

    def _conditions(self) -> str:
        question, conditions = self.on_features, self.reason.conditions or ()
        if not isinstance(question, LocalSufficient):
            raise RefutedError("Only a sufficient reason for a row has conditions.")
        if question is self.on_units:
            check_match(conditions, self.reason.features, self._domain, self.query.row)
        else:
            self._check_sides(conditions)
        region = regions.narrowed(self._domain, conditions)
        if not regions.contains(region, question.instance.reference):
            raise RefutedError("The explained row itself does not meet them.")
        found = question.counterexample(region)
        if found is not None:
            raise RefutedError("This row meets them all, but is classified otherwise.", found[None])
        return "Every row that meets them has the same class."

    def _check_sides(self, conditions: Sequence[Condition]) -> None:
        """One condition for each test. They are free of the stated domain, as the tests are."""
        if [condition.feature for condition in conditions] != list(self.reason.features):
            raise RefutedError("There is not one condition for each test, in order.")
        for condition in conditions:
            (test,) = self.units.indices([condition.feature])
            regions.check_wording(condition, self._domain, self.query.row, self.sides[test])
            if not regions.is_side(condition, self._domain, self.sides[test]):
                raise RefutedError(f"{condition} is not the row's side of {condition.feature}.")

    def _witnesses(self) -> str:
        """A witness is a row which shows that one feature cannot be dropped."""
        question = self.on_units
        if not isinstance(question, LocalSufficient) or question is not self.on_features:
            raise RefutedError("Only a sufficient set of features for a row has witnesses.")
        names = [name for name in self.reason.features if name not in self.reason.undecided]
        rows = regions.coded_rows(self._domain, self.reason.witnesses)
        if len(rows) != len(names):
            raise RefutedError(f"There are {len(rows)} for {counted(len(names), 'feature')}.")
        for name, row, label in zip(names, rows, question.instance.predict(rows), strict=True):
            free = (question.units - self._members) | self._domain.features.indices([name])
            self._check_changes(f"The witness of {name!r}", row, free)
            if not question.instance.outcome.met(label):
                raise RefutedError(f"The witness of {name!r} has the row's own class.", row[None])
            question.learn(row)
        return "Each agrees with the rest of the reason, and the model classifies it otherwise."

    def _counterfactual(self) -> str:
        confirmed = check_counterfactual(self.reason, self.query, self._domain)
        question = self.on_features
        (row,) = regions.coded_rows(self._domain, self.reason.counterfactual)
        question.examples.append(question.changed(question.instance.reference, row))
        return confirmed

    def _check_changes(self, what: str, row: Floats, free: Members) -> None:
        question = self.on_features
        stray = question.changed(question.instance.reference, row) - free
        if stray:
            name = self._domain.features.names[min(stray)]
            raise RefutedError(f"{what} changes {name!r}, which it should keep.", row[None])
        if not regions.contains(self._domain, row):
            raise RefutedError(f"{what} lies outside the domain of the question.", row[None])


def check_counterfactual(reason: Reason, query: Query[Context], domain: Domain) -> str:
    """For an exact or a probabilistic reason. `domain` has the row's values in unread columns."""
    question, context, features = query.question, query.context, domain.features
    if query.row is None or question.kind != "contrastive" or question.unit != "feature":
        raise RefutedError("Only a contrastive set of features for a row has a counterfactual.")
    rows = regions.coded_row(domain, reason.counterfactual, reason.question.row or ())[None]
    changed = frozenset(features.of_column[differs(query.row, rows[0])].tolist())
    if stray := changed - features.indices(reason.features):
        raise RefutedError(
            f"It changes {features.names[min(stray)]!r}, which it should keep.", rows
        )
    # A distribution may draw beyond the domain, which binds exact questions only.
    if question.is_exact and not regions.contains(domain, rows[0]):
        raise RefutedError("It lies outside the domain of the question.", rows)
    check_outcome(query, rows[0])
    quoted = check_quoted(
        context, rows[0], reason.counterfactual_prediction, reason.counterfactual_score
    )
    return f"It changes only the reason's features, and the model predicts {quoted}."
