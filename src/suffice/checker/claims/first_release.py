"""Checks a reason that version 0.1.0 saved.

That version listed the levels of unread columns, spelled tests without quotes, and overlooked some
levels that a model knows. Its fingerprints cover just the levels that it found.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, TypeGuard

from suffice.checker.claims.reasons import domain_text, examine, reason_verdict
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.validation import EarlierReading
from suffice.questions.reasons.answer import Reason, evaluated
from suffice.results.verdict import Claim, Verdict
from suffice.schema.features import Units


def wrote(answer: object) -> TypeGuard[Reason]:
    return isinstance(answer, Reason) and answer.setting.versions.get("suffice") == "0.1.0"


def verdict(
    reason: Reason,
    put: Callable[[EarlierReading], Query[Context]],
    earlier: EarlierReading,
    has_distribution: bool,
) -> Verdict:
    """`put` asks the reason's question of the model, read in a given way."""
    widest = put(earlier := earlier._replace(codes_all=True))
    narrower = (put(earlier._replace(levels=levels)) for levels in _levels_found(reason))
    query = next((q for q in chain([widest], narrower) if _fits(reason, q)), widest)
    reason = _with_canonical_names(reason, query.units)
    found = reason_verdict(reason, query, has_distribution)
    if query is widest or reason.question.delta is not None or not found.ok:
        return found
    # It speaks of every known category, so it must also hold on those that were overlooked.
    if widest.context.form.name != query.context.form.name:
        return replace(found, claims=(*found.claims, _unnamed_levels(reason, query)))
    wider = {claim.name: claim for claim in examine(evaluated(reason, domain=None), widest)}
    claims = tuple(wider.get(claim.name, claim) for claim in found.claims)
    return replace(found, claims=claims, domain=domain_text(reason, widest))


def _fits(reason: Reason, query: Query[Context]) -> bool:
    saved, found = reason.setting, query.context.setting
    return (saved.form, saved.data_fingerprint) == (found.form, found.data_fingerprint)


def _unnamed_levels(reason: Reason, query: Query[Context]) -> Claim:
    """For a model that knows levels which the data lacks, and keeps no names for them."""
    context = query.context
    columns = zip(context.schema.columns, context.form.tested, strict=True)
    categories = {column.name for column, tested in columns if tested and column.levels}
    if reason.kind == "sufficient" and reason.question.row and categories <= set(reason.features):
        return Claim("levels", "confirmed", "It fixes every category, so unnamed levels are moot.")
    if reason.kind == "contrastive" and len(reason.features) == 1 and not reason.question.cost:
        return Claim("levels", "confirmed", "No further level can give a smaller reason.")
    return Claim(
        "levels",
        "not checked",
        "The model knows levels that the data lacks. Add rows that hold them, and ask again.",
    )


def _levels_found(reason: Reason) -> Iterator[Mapping[str, Collection[Any]]]:
    """Guesses at the levels of each column, where the reason does not list them."""
    setting = reason.setting
    listed = {
        condition.feature: condition.values
        for condition in reason.domain or ()
        if condition.feature not in setting.domain
    }
    listed |= {n: dtype["levels"] for n, dtype in setting.dtypes.items() if isinstance(dtype, dict)}
    yield listed
    yield dict.fromkeys(setting.dtypes, ()) | listed


def _with_canonical_names(reason: Reason, units: Units) -> Reason:
    name = units.canonical
    conditions = reason.conditions and tuple(
        replace(condition, feature=name(condition.feature)) for condition in reason.conditions
    )
    return replace(
        evaluated(reason, conditions=conditions),
        features=tuple(map(name, reason.features)),
        undecided=tuple(map(name, reason.undecided)),
        steps=tuple(replace(step, feature=name(step.feature)) for step in reason.steps),
    )
