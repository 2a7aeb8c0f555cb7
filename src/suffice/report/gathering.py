"""Gathers the answers that a report shows, within one time limit."""

import datetime
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from suffice.context.query import Query, ask, deadline_of
from suffice.context.recourse import Recourse
from suffice.context.rows import locate_all, single_rows
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, NoReasonError, TimeLimitError, UnsupportedError, unknown
from suffice.questions.curve import curve
from suffice.questions.reasons import find_reason, list_reasons
from suffice.questions.recourse import find_plan
from suffice.readers.nesting import unbanded
from suffice.report.findings import Attempt, Findings, Overview, RowFindings, Unanswered, Usage
from suffice.report.page import render
from suffice.results.option_checks import mapping, whole_number
from suffice.results.plan import NoRecourse, Plan
from suffice.results.question import Asked, options_of
from suffice.results.reason import Reason
from suffice.results.reason_set import ReasonSet
from suffice.results.text import shown
from suffice.results.wording.predictions import Prediction
from suffice.runtime.deadline import Deadline
from suffice.runtime.files import replacing
from suffice.runtime.progress import Progress
from suffice.schema.containers import is_table, open_table

T = TypeVar("T")

_ALTERNATIVES = 1000
_SAMPLING = 0x5EED
_GLOBAL_QUESTIONS, _QUESTIONS_A_ROW = 4, 3
_SEARCH_SHARE = 0.5
"""Of the time for a row's reason, since widening it takes a time limit of its own."""
_SHARE_A_SAMPLED_ROW = 0.1
"""Of the sample's time, so that a few hard rows cannot take it all."""


def write_report(
    context: Workspace,
    path: str | os.PathLike[str],
    rows: Any,
    *,
    delta: float,
    relative: bool,
    prefer: Any,
    sample: int,
    title: str,
    within: Any,
    recourse: Mapping[str, Any] | None,
    time_limit: float | None,
) -> Path:
    """Writes one self-contained HTML file. A question that gets no answer is shown as such."""
    probable = {"delta": delta, "relative": relative}
    ask(context, context.row_at(0), "sufficient", delta=delta, within=within)
    context = context if within is None or context.regressor else context.as_regressor or context
    restrictions = _restrictions(context, recourse, within)
    deadline = deadline_of(time_limit)
    chosen, sample = _chosen(context, rows), whole_number("sample", sample, 1)
    # A black box can be asked exact questions only by trying every point of the domain.
    exact = not context.form.opaque or context.domain.enumerable
    n_questions = _GLOBAL_QUESTIONS + _QUESTIONS_A_ROW * len(chosen)
    with (
        replacing(path) as scratch,
        Progress("Report", n_questions) as progress,
        deadline.enclosing(),
    ):
        scratch.touch()  # A path that cannot be written fails before the work, not after it.
        local = {"within": within} | ({} if exact else probable)
        asker = _Asker(context, local, deadline, n_questions, progress)
        findings = Findings(
            title=str(title),
            date=datetime.date.today(),
            overview=_overview(context),
            decisions=[asker.decision(name, row, prefer, restrictions) for name, row in chosen],
            sufficient=asker.answer(find_reason, None, "sufficient", **probable),
            contrastive=asker.answer(find_reason, None, "contrastive", **probable),
            curve=asker.answer(curve, None, "sufficient"),
            usage=asker.usage(sample),
        )
        scratch.write_text(render(findings), encoding="utf-8")
    return Path(path)


@dataclass
class _Asker:
    """Gives each question an equal share of the time that is left."""

    context: Workspace
    local: Mapping[str, Any]
    """The options of questions about a row."""
    deadline: Deadline
    n_left: int
    progress: Progress

    def answer(
        self, find: Callable[[Query[Workspace]], T], row: Any, kind: Asked, **options: Any
    ) -> Attempt[T]:
        if row is None and self.context.regressor:
            options["loss"] = "variance"
        seconds = self.deadline.remaining / self.n_left
        query = ask(self.context, row, kind, time_limit=seconds, **options)
        with query.deadline.enclosing():
            outcome = _attempt(find, query)
        self.n_left -= 1
        self.progress.advance()
        return outcome

    def decision(
        self, name: str, row: Any, prefer: Any, restrictions: Mapping[str, Any]
    ) -> RowFindings:
        query = ask(self.context, row, "sufficient", **self.local)
        context, setting = query.context, self.context.setting
        bands = setting.bands
        assert query.row is not None
        score = None if bands is None else float(context.scores(query.row[None])[0])
        preferred = partial(_preferred, prefer=prefer)
        return RowFindings(
            name=name,
            values=query.schema.plain(query.row),
            prediction=Prediction(query.label, query.question.within, score, bands, setting.titles),
            sufficient=self.answer(_with_evidence, row, "sufficient", **self.local),
            recourse=self.answer(_recourse, row, "recourse", **restrictions),
            alternatives=self.answer(preferred, row, "sufficient", **self.local),
        )

    def usage(self, sample: int) -> Attempt[Usage]:
        context, seconds = self.context, self.deadline.remaining * _SHARE_A_SAMPLED_ROW
        drawn = context.rng(_SAMPLING).permutation(len(context.data))[:sample]
        outcomes: list[Attempt[Reason]] = []
        for position in drawn.tolist():
            if outcomes and self.deadline.expired:
                break
            row, limit = context.row_at(position), min(seconds, self.deadline.remaining)
            query = ask(context, row, "sufficient", time_limit=limit, **self.local)
            outcomes.append(_attempt(_with_evidence, query))
            self.progress.advance(1 / len(drawn))
        reasons = [outcome for outcome in outcomes if isinstance(outcome, Reason)]
        failure = outcomes[0]
        if not reasons and isinstance(failure, Unanswered):
            return failure
        return Usage(reasons, len(drawn))


def _attempt(find: Callable[[Query[Workspace]], T], query: Query[Workspace]) -> Attempt[T]:
    try:
        query.deadline.overtime.check()
        return find(query)
    except TimeLimitError:
        return Unanswered("Its share of the report's time ran out. Raise time_limit.")
    except (NoReasonError, UnsupportedError) as error:
        return Unanswered(str(error))


def _with_evidence(query: Query[Workspace]) -> Reason:
    searching = Deadline(query.deadline.remaining * _SEARCH_SHARE)
    reason = find_reason(replace(query, deadline=searching))
    _ = reason.conditions
    return reason


def _restrictions(context: Workspace, given: Any, within: Any) -> dict[str, Any]:
    """The options of recourse, checked before any work is done."""
    options = {"within": within} | dict(mapping("recourse", given, '{"exclude": ["sex"]}'))
    for name in options.keys() - options_of("recourse").keys():
        raise unknown("option of recourse:", name, options_of("recourse"))
    Recourse(ask(context, context.row_at(0), "recourse", **options)).check()
    return options


def _recourse(query: Query[Workspace]) -> Plan | NoRecourse:
    try:
        return find_plan(query)
    except NoReasonError as error:
        return cast(NoRecourse, error.answer)


def _preferred(query: Query[Workspace], prefer: Any) -> ReasonSet:
    reasons = list_reasons(query, prefer, _ALTERNATIVES)
    if not reasons and not reasons.complete:
        raise query.deadline.error()
    return reasons


def _chosen(context: Workspace, rows: Any) -> list[tuple[str, Any]]:
    """Each row with its name: its number in the data, its label in a frame, or its place."""
    if isinstance(rows, (pd.Series, Mapping, numbers.Integral)):
        rows = [rows]
    if is_table(rows) or issparse(rows):
        count = len(locate_all(context, rows)[1])
        labels = rows.index if isinstance(rows, pd.DataFrame) else range(count)
        pairs = zip(labels, single_rows(context, rows), strict=True)
        return [(f"Row {shown(label)}", row) for label, row in pairs]
    if isinstance(rows, str) or not isinstance(rows, (Sequence, np.ndarray, pd.Index)):
        raise InputError(
            f"rows is {rows!r}. Give a table, a list of rows or a list of row numbers."
        )
    return [_named(context, place, row) for place, row in enumerate(rows)]


def _named(context: Workspace, place: int, row: Any) -> tuple[str, Any]:
    if not isinstance(row, numbers.Integral):
        label = getattr(row, "name", None)
        return f"Row {shown(place if label is None else label)}", row
    if not 0 <= int(row) < len(context.data):
        raise InputError(
            f"The data has no row {row}. Give a number from 0 to {len(context.data) - 1}."
        )
    return f"Row {row}", context.row_at(int(row))


def _overview(context: Workspace) -> Overview:
    tally = np.bincount(context.predictions, minlength=len(context.classes))
    counts = dict(zip(context.classes.labels, tally.tolist(), strict=True))
    schema, data = context.whole_data()
    return Overview(
        model=_model_name(unbanded(context.model)),
        form=context.form.description,
        data=open_table(schema.decode(data))[0],
        n_features=len(context.features),
        predicted={} if context.regressor else counts,
        setting=context.setting,
    )


def _model_name(model: Any) -> str:
    steps = [step for _, step in getattr(model, "steps", ()) if not isinstance(step, str | None)]
    own = getattr(model, "__name__", type(model).__name__)
    return ", then ".join(map(_model_name, steps)) or own
