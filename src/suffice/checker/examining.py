"""Puts each claim of a reason to its check."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suffice.checker import exact, instance
from suffice.checker.chances import experiment_on
from suffice.checker.claims import Check, SizeClaims
from suffice.checker.exact_claims import ExactClaims
from suffice.checker.note_claims import check_notes
from suffice.checker.premises import check_premises
from suffice.checker.probable_claims import ProbableClaims
from suffice.checker.regions import SplitSide
from suffice.checker.scope import check_scope, domain_text, question_text
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.results.reason import Reason
from suffice.results.verdict import Claim, Verdict
from suffice.runtime.progress import Progress


def verdict_on(reason: Reason, query: Query[Context], drawn: bool) -> Verdict:
    verdict = partial(Verdict, question=question_text(query))
    claims, fits = check_premises(reason, query, drawn)
    if not fits:
        cause = "The reason does not fit this model and row."
    elif not drawn and reason.question.delta is not None:
        cause = "The distribution could not be saved. Pass it to verify() as distribution."
    else:
        domain = domain_text(reason, query)
        return verdict((*claims, *examine(reason, query)), domain=domain)
    return verdict((*claims, Claim(reason.kind, "not checked", cause)))


def examine(reason: Reason, query: Query[Context]) -> Iterator[Claim]:
    checks = _checks(reason, query)
    if reason.notes:
        checks.append(Check("notes", partial(check_notes, reason, query)))
    with Progress("Checking claims", len(checks)) as progress:
        for check in checks:
            yield check.claim()
            progress.advance()


def _checks(reason: Reason, query: Query[Context]) -> list[Check]:
    context, units, delta = query.context, query.units, query.question.delta
    size_claims = partial(SizeClaims, reason, units, query.costs, query.allowed)
    of_features = instance.of_features(query)
    if delta is not None:
        probable = ProbableClaims(reason, delta, experiment_on(of_features, context.fitted))
        return [*probable.checks(), *size_claims(lambda: probable.question).checks()]
    question = (exact.GLOBAL if query.row is None else exact.LOCAL)[query.question.kind]
    domain = replace(query.domain, schema=query.schema)  # With the row's values in unread columns.
    on_units = on_features = question(of_features, domain)
    sides: list[SplitSide] = []
    if query.question.unit == "split":
        of_tests, domain, sides = instance.of_tests(query)
        on_units = question(of_tests, domain)
    scope = partial(check_scope, reason, query)
    claims = ExactClaims(reason, context.classes, units, on_units, on_features, scope, sides)
    return [*claims.checks(), *size_claims(lambda: on_units).checks()]
