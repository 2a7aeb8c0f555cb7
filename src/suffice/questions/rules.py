"""Rules: boxes whose real rows nearly all get one class.

The search names its candidates on one part of the data. Only then are they measured on the rest.
"""

from dataclasses import replace

import numpy as np
from scipy.special import betainc

from suffice.context import holdout
from suffice.context.query import Query
from suffice.engines.rule_search import Candidate, RuleSearch
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, option
from suffice.results.condition import Condition
from suffice.results.estimate import Estimate
from suffice.results.option_checks import above_zero_to_one, at_least_one
from suffice.results.rule import Rule
from suffice.results.rule_fields import Header
from suffice.results.rule_set import RuleSet
from suffice.results.text import counted

_NEARLY_NEVER = 1e-3
"""The share of wrong rows that stands in for none, when rules are compared at precision 1."""


def find_rule(query: Query[Workspace]) -> Rule:
    _check_enough_rows(query)
    search = RuleSearch(query)
    candidates = search.around_row()
    return HoldoutTest(query, search, holdout.CANDIDATES).best(candidates)[0]


def covering_rules(query: Query[Workspace], limit: int, coverage: float) -> RuleSet:
    """The confirmed rules or, if there is none, the best that were found."""
    limit, wanted = at_least_one(limit, "limit"), above_zero_to_one(coverage, option("coverage"))
    _check_enough_rows(query)
    search = RuleSearch(query)
    rounds = search.covering(limit, wanted)
    test = HoldoutTest(query, search, holdout.CANDIDATES * len(rounds))
    found = [test.best(candidates) for candidates in rounds]
    rules: list[Rule] = []
    added: list[float] = []
    covered, right = np.zeros(len(query.context.data), dtype=np.bool_), 0
    for rule, candidate in [pair for pair in found if pair[0].reached] or found:
        new = search.inside(candidate) & ~covered
        if not rules or (covered.mean() < wanted and new.any()):
            rules.append(rule)
            added.append(float(new.mean()))
            covered |= new
            right += int(np.count_nonzero(query.context.predictions[new] == candidate.label))
    return RuleSet(
        rules=tuple(rules),
        coverage=Estimate.exact(float(covered.mean())),
        added=tuple(added),
        agreement=right / max(int(np.count_nonzero(covered)), 1),
        wanted=wanted,
    )


class HoldoutTest:
    """Measures at most `tried` candidates on the rows that the search did not see."""

    def __init__(self, query: Query[Workspace], search: RuleSearch, tried: int) -> None:
        self._query, self._search, self._tried = query, search, tried
        self._rows = holdout.held_out_rows(query.context.data, search.data.searched, query.row)
        self._n_rows = int(np.count_nonzero(self._rows))

    def best(self, candidates: list[Candidate]) -> tuple[Rule, Candidate]:
        query, context = self._query, self._query.context
        best = max(candidates, key=self._merit)
        right, support = self._counts(best)
        precision, conditions = self._share(right, support), self._conditions(best)
        features, schema = context.features, context.schema
        cut_short = [holdout.CUT_SHORT] if self._search.cut_short else []
        rule = Rule(
            features=features.named(features.indices(c.feature for c in conditions)),
            prediction=context.classes.labels[best.label] if query.row is None else query.label,
            conditions=conditions,
            precision=precision,
            coverage=self._share(support, self._n_rows),
            reached=precision.low >= query.question.precision,
            held_out=self._n_rows,
            support=support,
            tried=self._tried,
            score=query.score,
            notes=(*cut_short, *self._search.data.notes, *context.notes),
            question=query.question,
            setting=context.setting,
            header=Header(schema.names, schema.data_names, schema.aliases),
        )
        return rule, best

    def _merit(self, candidate: Candidate) -> tuple[bool, float]:
        """The widest that is confirmed; else width times the chance that it has the precision."""
        right, support = self._counts(candidate)
        asked = self._query.question.precision
        if self._share(right, support).low >= asked:
            return True, candidate.hits
        chance = betainc(support - right + 1, right + 1, max(1 - asked, _NEARLY_NEVER))
        return False, candidate.hits * float(chance)

    def _counts(self, candidate: Candidate) -> tuple[int, int]:
        inside = self._search.inside(candidate) & self._rows
        right = inside & (self._query.context.predictions == candidate.label)
        return int(np.count_nonzero(right)), int(np.count_nonzero(inside))

    def _share(self, successes: int, trials: int) -> Estimate:
        return holdout.share_of(successes, trials, self._query.question.confidence, self._tried)

    def _conditions(self, candidate: Candidate) -> tuple[Condition, ...]:
        """The strongest is the one that alone keeps out the most rows of other classes."""
        context, row = self._query.context, self._query.row
        tests = self._search.tests(candidate)
        failures = np.sum([~met for _, _, met in tests], axis=0, dtype=np.int32)
        nearly_in = (failures == 1) & (context.predictions != candidate.label)
        tests.sort(key=lambda test: np.count_nonzero(nearly_in & test[2]))
        return tuple(
            replace(
                axis.condition(context.features.names[axis.feature], kept, row),
                share=int(np.count_nonzero(met)) / len(met),
            )
            for axis, kept, met in tests
        )


def _check_enough_rows(query: Query[Workspace]) -> None:
    question, n_rows = query.question, len(query.context.data)
    if n_rows < (least := holdout.rows_needed(question.precision, question.confidence)):
        raise InputError(
            f"The data has {counted(n_rows, 'row')}, too few to confirm any rule at "
            + option("precision", question.precision)
            + " and "
            + option("confidence", question.confidence)
            + f": that takes {least:,}, even if the rule covers them all and is never wrong. "
            "Pass more rows (they need no labels), or lower one of the two."
        )
