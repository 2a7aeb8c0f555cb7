"""What it takes to check a reason that version 0.1.0 saved.

That version listed the levels of unread columns, spelled tests without quotes, and overlooked some
levels that a model knows. Its fingerprints cover just the levels that it found.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from suffice.context.context import Context
from suffice.context.query import Query
from suffice.results.reason import Reason, evaluated
from suffice.results.verdict import Claim
from suffice.schema.features import Units


def is_from_first_release(reason: Reason) -> bool:
    return reason.setting.versions.get("suffice") == "0.1.0"


def fits(reason: Reason, query: Query[Context]) -> bool:
    saved, found = reason.setting, query.context.setting
    return (saved.form, saved.data_fingerprint) == (found.form, found.data_fingerprint)


def unnamed_levels(reason: Reason, query: Query[Context]) -> Claim:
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


def levels_found(reason: Reason) -> Iterator[Mapping[str, Collection[Any]]]:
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


def without_domain(reason: Reason) -> Reason:
    """To be checked over more levels than it lists."""
    return evaluated(reason, domain=None)


def with_canonical_names(reason: Reason, units: Units) -> Reason:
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
