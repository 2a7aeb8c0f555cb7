"""Puts each claim of a reason to its check."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from suffice.checker.claims.base import Check, SizeClaims
from suffice.checker.claims.exact import ExactClaims, check_counterfactual
from suffice.checker.claims.notes import check_notes
from suffice.checker.claims.premises import check_premises
from suffice.checker.claims.probable import ProbableClaims, short_checks
from suffice.checker.claims.scope import domain_text, question_text, titles_text
from suffice.checker.failures import RefutedError
from suffice.checker.probabilities.losses import experiment_for
from suffice.checker.regions import narrowed
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.questions.reasons.answer import Reason
from suffice.results.condition import Condition
from suffice.results.verdict import Claim, Verdict
from suffice.runtime.arrays import Bools
from suffice.runtime.progress import Progress

# JOINED
# Counts again how much of the data meets each condition.


def share_checks(conditions: Sequence[Condition] | None, context: Context) -> Iterator[Check]:
    """One check, unless no share is quoted."""
    quoted = [condition for condition in conditions or () if condition.share is not None]
    if quoted:
        yield Check("shares", partial(_shares, quoted, context))


def _shares(conditions: Sequence[Condition], context: Context) -> str:
    for condition in conditions:
        met = np.count_nonzero(_meeting(condition, context))
        if not math.isclose(condition.share or 0.0, met / len(context.data), rel_tol=1e-12):
            raise RefutedError(
                f"{condition} is met by {met:,} of the {len(context.data):,} rows, which is not "
                f"a share of {condition.share}."
            )
    return "Each condition is met by the share of the data that it quotes."


def _meeting(condition: Condition, context: Context) -> Bools:
    # This also refutes a condition on columns or values that do not exist.
    part = narrowed(context.domain, [condition])
    position = context.schema.position(condition.columns[0])
    if len(condition.columns) > 1:
        return part.has_each(int(context.features.of_column[position]), context.data)
    # A tree's test is free of the stated domain, so `part` would count too few.
    column, cells = context.schema.columns[position], context.data[:, position]
    met = np.isin(cells, [column.code(value) for value in condition.values]) | condition.unread
    runs = [span for ends in condition.runs for span in column.between(*ends).spans]
    for low, high in (*condition.ranges, *runs):
        met |= (low <= cells) & (cells <= high)
    return met | (np.isnan(cells) & condition.missing)


# JOINED
# Puts each claim of a reason to its check.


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
