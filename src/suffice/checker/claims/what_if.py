"""The claims of a `WhatIf`: what the model gives on each line, and that the lines leave no gap."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from suffice.checker import instance, regions
from suffice.checker.claims.scope import question_text
from suffice.checker.claims.verdict import Obligation, check_each, verdict_of
from suffice.checker.exact.finder import RowFinder
from suffice.checker.failures import RefutedError
from suffice.checker.instance import WantedRow
from suffice.checker.sweeping import refute_any, telling_values, tolerance
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.outcome import ANY_CLASS
from suffice.questions.score import Score
from suffice.questions.what_if.answer import WhatIf
from suffice.results.formats.values import save_value
from suffice.results.text import counted, named
from suffice.results.verdict import Verdict
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet


def what_if_verdict(answer: WhatIf, query: Query[Context], has_distribution: bool) -> Verdict:
    claims = check_each(_obligations(answer, query))
    question = question_text(query, f"What does the model give for each {named(answer.feature)}")
    return verdict_of(answer, query, has_distribution, claims, question=question)


def _obligations(answer: WhatIf, query: Query[Context]) -> Iterator[Obligation]:
    yield Obligation("lines", partial(_lines, answer, query), query.schema.decode)
    if answer.exhaustive:
        yield Obligation("coverage", partial(_coverage, answer, query), query.schema.decode)


def _parts(answer: WhatIf, query: Query[Context]) -> tuple[int, Domain, list[Domain]]:
    """The feature, the rows that differ from the row only there, and those of each line."""
    assert query.row is not None
    domain = replace(query.domain, schema=query.schema)
    if answer.feature not in domain.features.names:
        raise RefutedError(f"The model has no feature {answer.feature!r}.")
    unit = domain.features.names.index(answer.feature)
    for condition in answer["condition"]:
        regions.check_owners([condition], domain, [answer.feature])
        regions.check_wording(condition, domain, query.row)
        if regions.exceeds(condition, domain):
            raise RefutedError(f"{condition} reaches beyond the domain.")
    free = domain.within(domain.fixing(query.row, domain.features.all - {unit}))
    return unit, free, [regions.narrowed(free, [condition]) for condition in answer["condition"]]


def _lines(answer: WhatIf, query: Query[Context]) -> str:
    context, row = query.context, query.row
    assert row is not None
    unit, _, parts = _parts(answer, query)
    score = Score(context, answer.of)
    if (score.measure, save_value(score.of)) != (answer.measure, save_value(answer.of)):
        raise RefutedError("It does not name the score as the model has it.")
    if not regions.contains(parts[answer.own], row):
        raise RefutedError("The row is not on the line that is called its own.")
    if any(not part.sizes[unit] for part in parts):
        raise RefutedError("A line holds no value.")
    each = [telling_values(context, part, unit) for part in parts]
    line = np.repeat(np.arange(len(each)), list(map(len, each)))
    rows = np.tile(row, (len(line), 1))
    rows[:, context.features.columns[unit]] = np.vstack(each)
    query.deadline.check()
    found, scores = score.of_rows(rows), answer["score"].to_numpy(np.float64)[line]
    refute_any(
        ~(abs(found - scores) <= tolerance(score, found)), rows, "This row scores otherwise."
    )
    said = answer["prediction"].to_numpy(object)[line]
    true = scores if context.regressor else context.classes.decode(context.black_box.predict(rows))
    refute_any(said != true.astype(object), rows, "This row gets another prediction.")
    return f"The model gives just that at {counted(len(rows), 'value')}, which stand for all."


def _coverage(answer: WhatIf, query: Query[Context]) -> str:
    unit, free, parts = _parts(answer, query)
    at, *others = free.features.columns[unit]
    if others:
        rows = np.tile(np.asarray(query.row), (len(free.values(unit)), 1))
        rows[:, [at, *others]] = free.values(unit)
        covered = np.any([part.has_each(unit, rows) for part in parts], axis=0)
        refute_any(~covered & free.can_occur(rows), rows, "No line holds this row.")
        return "Every combination has a line."
    spans = [span for part in parts for span in part.box[at].spans]
    held = ValueSet.joining(spans, any(part.box[at].missing for part in parts))
    rest = free.schema.columns[at].tightened(free.box[at] & ~held)
    left_out = WantedRow(replace(free, box=(*free.box[:at], rest, *free.box[at + 1 :])), ANY_CLASS)
    if (found := RowFinder(instance.of_features(query)).find([left_out])) is not None:
        raise RefutedError("No line holds this row.", found)
    return "Every value that can occur has a line."
