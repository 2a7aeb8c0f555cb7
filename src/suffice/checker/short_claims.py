"""The claims of a reason with `size`. Its own value stands in for a threshold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from suffice.checker.claims import Check
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.probable import ROUNDING
from suffice.checker.probable_claims import ProbableClaims
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import listed
from suffice.results.text import counted
from suffice.results.wording.probable import distribution_of


def short_checks(claims: ProbableClaims, query: Query[Context]) -> Iterator[Check]:
    yield Check(claims.reason.kind, partial(_value, claims))
    yield from claims.quoted_ends()
    if claims.reason.optimal or claims.reason.upper_bound is not None:
        name = "optimal" if claims.reason.optimal else "upper_bound"
        yield Check(name, partial(_bound, claims, query))


def _value(claims: ProbableClaims) -> str:
    """Short of 1, the reason also says that its features do not settle the decision."""
    reason, measure = claims.reason, claims.question.measure
    assert reason.estimate is not None
    found = claims.estimate(reason.estimate)
    if reason.kind == "sufficient" and reason.question.loss == "flip" and reason.estimate.value < 1:
        while not measure.gain(claims.members).high < 0:
            if not measure.value(claims.members).width:
                raise RefutedError("Its features settle the decision, though it says otherwise.")
            if not measure.narrow(claims.members):
                raise UncheckedError("No sample shows that the other features can matter.")
    return f"{found} {distribution_of(reason.setting)}"


def _bound(claims: ProbableClaims, query: Query[Context]) -> str:
    reason, units, size = claims.reason, query.units, query.question.size or 0
    bound = claims.delta if reason.upper_bound is None else reason.upper_bound
    assert reason.estimate is not None
    if reason.estimate.sampled or not bound >= claims.delta:
        raise RefutedError("It must be the bound of an exact value, and at least that value.")
    if reason.optimal and bound != claims.delta:
        raise RefutedError("It is called the best, but falls short of its own bound.")
    if bound + ROUNDING <= 1:
        question = replace(claims.question, delta=bound + ROUNDING)
        better = question.cheaper(np.ones(len(units), dtype=np.int64), query.allowed, size + 1)
        if better is not None:
            names = listed(units.named(better), 30) or "no feature at all"
            raise RefutedError(f"With {names}, it is {question.measure.value(better)}.")
    return f"No set of at most {counted(size, 'feature')} exceeds {bound:.6g}."
