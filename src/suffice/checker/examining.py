"""Puts each claim of a reason to its check."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suffice.checker.claims import Check, SizeClaims
from suffice.checker.counterfactual import check_counterfactual
from suffice.checker.exact_claims import ExactClaims
from suffice.checker.losses import experiment_for
from suffice.checker.note_claims import check_notes
from suffice.checker.premises import check_premises
from suffice.checker.probable_claims import ProbableClaims
from suffice.checker.scope import domain_text, question_text, titles_text
from suffice.checker.shares import share_checks
from suffice.checker.short_claims import short_checks
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.results.reason import Reason
from suffice.results.verdict import Claim, Verdict
from suffice.runtime.progress import Progress


def verdict_on(reason: Reason, query: Query[Context], drawn: bool) -> Verdict:
    verdict = partial(Verdict, question=question_text(query) + titles_text(reason.setting))
    claims, fits = check_premises(reason, query, drawn)
    if not fits:
        cause = "The reason does not fit this model and row."
    elif not drawn and not reason.question.is_exact:
        cause = "The distribution could not be saved. Pass it to verify() as distribution."
    else:
        domain = domain_text(reason, query)
        return verdict((*claims, *examine(reason, query)), domain=domain)
    return verdict((*claims, Claim(reason.kind, "not checked", cause)))


def examine(reason: Reason, query: Query[Context]) -> Iterator[Claim]:
    if query.question.is_exact:
        exact = ExactClaims(reason, query)
        checks = [*exact.checks(), *SizeClaims(reason, query, lambda: exact.on_units).checks()]
        checks += share_checks(reason.conditions, query.context)
    else:
        experiment = experiment_for(query)
        delta = query.question.delta
        claims = ProbableClaims(reason, delta or float(reason.estimate or 0.0), experiment)
        checks = [*(claims.checks() if delta else short_checks(claims, query))]
        checks += SizeClaims(reason, query, lambda: claims.question).checks()
        if reason.counterfactual is not None:
            domain = replace(query.domain, schema=query.schema)
            example = partial(check_counterfactual, reason, query, domain)
            checks.insert(0, Check("counterfactual", example, domain.schema.decode))
    if reason.notes:
        checks.append(Check("notes", partial(check_notes, reason, query)))
    with Progress("Checking claims", len(checks)) as progress:
        for check in checks:
            yield check.claim()
            progress.advance()
