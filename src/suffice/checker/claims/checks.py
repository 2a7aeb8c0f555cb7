"""The claims of a check of a whole model, `ignores` or `monotone`: a proof, or a counterexample."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from suffice.checker import instance, regions
from suffice.checker.claims import gaps, premises
from suffice.checker.claims.scope import check_domain, groups_text, untitled
from suffice.checker.claims.verdict import Obligation, check_each, on_model_notes, verdict_of
from suffice.checker.exact.gaps import Contrast, TwoRows
from suffice.checker.exact.monotonicity import check_monotonicity
from suffice.checker.exact.questions import GlobalSufficient
from suffice.checker.exact.scores import check_scores
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import Members, differs
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import listed
from suffice.questions.checks import answer as wording
from suffice.questions.checks.answer import Check
from suffice.questions.checks.terms import Trend, scores_of
from suffice.questions.score import Score
from suffice.results.formats.tables import save_table
from suffice.results.formats.values import save_value
from suffice.results.text import brief, joined, shown
from suffice.results.verdict import Verdict
from suffice.results.wording.scope import scope
from suffice.runtime.arrays import Floats

_ROUNDINGS = 32
"""A score may differ from one machine to the next by this many times its rounding error."""


def check_verdict(answer: Check, query: Query[Context], has_distribution: bool) -> Verdict:
    claims = check_each(_obligations(answer, query))
    rebuilt = replace(answer, setting=untitled(query), domain=query.domain_conditions)
    question = f"Is it true that {wording.property_of(rebuilt)}?"
    domain = " ".join([*scope(rebuilt), *groups_text(query.context)])
    return verdict_of(answer, query, has_distribution, claims, question=question, domain=domain)


def _obligations(answer: Check, query: Query[Context]) -> Iterator[Obligation]:
    decode = query.schema.decode
    if answer.domain is not None:
        yield Obligation("domain", partial(check_domain, answer, query))
    if answer.holds is False:
        yield Obligation("counterexample", partial(_counterexample, answer, query), decode)
    else:
        yield Obligation(answer.kind, partial(_proof, answer, query), decode)
    if answer.gap is not None:
        attained, bounded = gaps.obligations(answer.gap, partial(_contrasts, answer, query), decode)
        # That a trend holds is the same claim as that its gap is 0.
        yield from [attained] if answer.holds and answer.kind == "monotone" else [attained, bounded]
    yield from on_model_notes(answer.notes, query)


def _contrasts(answer: Check, query: Query[Context]) -> list[Contrast]:
    members = _members(answer, query)
    if answer.kind == "ignores":
        return [TwoRows(query, score, members) for score in scores_of(query.context)]
    terms = _trend(answer, query)
    return [TwoRows(query, terms.score, members, terms.increasing)]


def _proof(answer: Check, query: Query[Context]) -> str:
    if answer.holds is None:
        raise UncheckedError("The answer does not say whether it holds.")
    if answer.cause is not None:
        raise RefutedError("It gives a cause for having no proof, and claims one.")
    members = _members(answer, query)
    if answer.kind == "monotone":
        try:
            check_monotonicity(_trend(answer, query))
        except UncheckedError:
            if answer.gap is None:
                raise
            _contrasts(answer, query)[0].check_bound(0.0)
        return "No two rows move the score the wrong way, beyond rounding."
    if query.context.regressor:
        if answer.gap is None or answer.gap.high:
            raise RefutedError("It does not say that the gap is 0.")
        return "That is what a gap of 0 says."
    question = GlobalSufficient(instance.of_features(query), query.domain)
    if refutation := question.refutation(query.units.all - members):
        raise RefutedError(
            "These rows differ only there, but are classified apart.", refutation.rows
        )
    return "No two rows that differ only there are classified apart."


def _counterexample(answer: Check, query: Query[Context]) -> str:
    domain = query.domain
    pair = regions.coded_rows(domain, answer.counterexample)
    if save_table(answer.counterexample) != save_table(domain.schema.decode(pair)):
        raise RefutedError("Its rows are not written in the data's columns.", pair)
    changed = frozenset(domain.features.of_column[differs(*pair)].tolist())
    if not changed <= _members(answer, query) or answer.cause is not None:
        raise RefutedError("Its rows differ in other features too, or it has a cause.", pair)
    if not all(regions.contains(domain, row) for row in pair):
        raise RefutedError("It lies outside the domain.", pair)
    (_scores if answer.kind == "monotone" else _classes)(answer, query, pair)
    return f"The model gives its rows {joined(brief(*answer.predictions))}."


def _members(answer: Check, query: Query[Context]) -> Members:
    """Features must be named exactly: a column would stand for its group, but print as itself."""
    others = query.context.others if answer.kind == "ignores" else {}
    if strange := set(answer.features) - set(query.units.names) - set(others):
        raise RefutedError(f"The model has no feature {listed(sorted(strange))}.")
    return query.units.indices(set(answer.features) & set(query.units.names))


def _classes(answer: Check, query: Query[Context], pair: Floats) -> None:
    if query.context.regressor:
        score = Score(query.context)
        scores = check_scores(score, score.of_rows(pair), answer.predictions, pair)
        if not score.beyond_rounding(scores.max(), scores.min()):
            raise RefutedError("Its rows get the same number.", pair)
        return
    for row, quoted in zip(pair, answer.predictions, strict=True):
        premises.check_quoted(query.context, row, quoted, None)
    if answer.predictions[0] == answer.predictions[1]:
        raise RefutedError("Its rows are not of different classes.", pair)


def _scores(answer: Check, query: Query[Context], pair: Floats) -> None:
    terms = _trend(answer, query)
    scores = terms.score.of_rows(pair)
    quoted = np.array(answer.predictions, dtype=np.float64)
    if not np.allclose(scores, quoted, rtol=_ROUNDINGS * terms.score.rounding, atol=0):
        raise RefutedError(f"The scores are {' and '.join(map(shown, scores.tolist()))}.", pair)
    violations = terms.is_violation(*np.column_stack([scores, quoted]))
    if not (pair[0, terms.column] < pair[1, terms.column] and violations.all()):
        raise RefutedError("The score does not move the wrong way between them.", pair)


def _trend(answer: Check, query: Query[Context]) -> Trend[Context]:
    terms = Trend(query, answer.features[0], answer.of, answer.increasing)
    if save_value(terms.of) != save_value(answer.of):
        raise RefutedError("It does not name the score as the model has it.")
    return terms
