"""The restrictions on a plan, and the same question with some of them lifted."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.context.context import C
from suffice.context.recourse import Recourse
from suffice.results.question import Restriction

_RANGES_BEYOND = 10
"""Lifting the data's range lets a number go this many ranges further, either way."""


def own_restrictions(recourse: Recourse[C]) -> list[Restriction]:
    """Those that came with the question."""
    query, question = recourse.query, recourse.query.question
    return [
        *(
            Restriction("fixed", name)
            for name in query.units.named(query.units.all - query.allowed)
        ),
        *(Restriction("increase", name) for name in question.increase),
        *(Restriction("decrease", name) for name in question.decrease),
        *(Restriction("bounds", name) for name in question.bounds or ()),
        *[Restriction("size")] * (question.size is not None),
        *[Restriction("neighbours")] * (question.neighbours is not None),
    ]


def standing_restrictions(recourse: Recourse[C]) -> list[Restriction]:
    """Those that come from the explainer and its data."""
    context = recourse.query.context
    numbers = (c.name for c in context.schema.columns if c.numeric and not c.dated)
    return [
        *(Restriction("constraint", constraint.text) for constraint in context.constraints),
        *(Restriction("domain", name) for name in context.stated_domain),
        *(Restriction("range", name) for name in numbers if name not in context.stated_domain),
    ]


def lifted(recourse: Recourse[C], restrictions: Collection[Restriction]) -> Recourse[C]:
    query, question, context = recourse.query, recourse.query.question, recourse.query.context

    def stays(kind: Any, name: str | None = None) -> bool:
        return Restriction(kind, name) not in restrictions

    fixed = query.units.named(query.units.all - query.allowed)
    beyond = {
        r.name: _beyond(recourse, r.name) for r in restrictions if r.kind == "range" and r.name
    }
    bounds = {name: b for name, b in (question.bounds or {}).items() if stays("bounds", name)}
    question = replace(
        question,
        only=None,
        exclude=tuple(name for name in fixed if stays("fixed", name)),
        increase=tuple(name for name in question.increase if stays("increase", name)),
        decrease=tuple(name for name in question.decrease if stays("decrease", name)),
        bounds={**beyond, **bounds},
        size=question.size if stays("size") else None,
        neighbours=question.neighbours if stays("neighbours") else None,
    )
    if any(restriction.kind in ("constraint", "domain") for restriction in restrictions):
        constraints = tuple(c for c in context.constraints if stays("constraint", c.text))
        stated = {n: values for n, values in context.stated_domain.items() if stays("domain", n)}
        context = replace(context, constraints=constraints, stated_domain=stated, origin=None)
    return replace(recourse, query=replace(query, question=question, context=context))


def _beyond(recourse: Recourse[C], name: str) -> tuple[float, float]:
    at = recourse.query.schema.position(name)
    known = np.append(recourse.query.context.observed[at], np.nan_to_num(recourse.row[at]))
    reach = _RANGES_BEYOND * float(recourse.widths[at])
    return float(known.min()) - reach, float(known.max()) + reach
