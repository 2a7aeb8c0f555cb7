"""Gathers the answers that a report shows, within one time limit."""

import datetime
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from suffice.context.query import Query, deadline_of
from suffice.context.rows import locate_all, single_rows
from suffice.distributions.independent import Independent
from suffice.distributions.marginal import Marginal
from suffice.engines.workspace import Workspace
from suffice.errors import (
    InputError,
    NoReasonError,
    TimeLimitError,
    UnsupportedError,
    message_of,
    unknown,
)
from suffice.questions.checks.answer import Check
from suffice.questions.checks.rivals import rivals_of
from suffice.questions.checks.spec import IGNORES, MONOTONE, VERSUS
from suffice.questions.checks.terms import Trend
from suffice.questions.dependence.answer import Dependence
from suffice.questions.dependence.spec import DEPENDENCE
from suffice.questions.dependence.terms import Protected
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.reason_set import ReasonSet
from suffice.questions.reasons.spec import CONTRASTIVE, CURVE, REASONS, SUFFICIENT
from suffice.questions.recourse.answer import NoRecourse, Plan
from suffice.questions.recourse.spec import RECOURSE
from suffice.questions.recourse.terms import Recourse
from suffice.questions.rules.answer import RuleSet
from suffice.questions.rules.spec import RULES
from suffice.questions.spec import A, Spec
from suffice.readers.nesting import unbanded
from suffice.report.page import (
    Attempt,
    Fairness,
    Findings,
    Overview,
    Rarer,
    RowFindings,
    Unanswered,
    Usage,
    render,
)
from suffice.results.option_checks import mapping, names_of, whole_number
from suffice.results.text import level
from suffice.results.wording.predictions import Prediction
from suffice.runtime.arrays import Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.files import replacing
from suffice.runtime.progress import Progress
from suffice.schema.containers import is_table, open_table
from suffice.values.mix import class_mix

T = TypeVar("T")

_ALTERNATIVES = 1000
_SAMPLING = 0x5EED
_SHARES_OF_WHY = 4
"""The reason codes of the rarer decision open the report, and count for this many questions."""
_GLOBAL_QUESTIONS, _QUESTIONS_A_ROW = 6 + _SHARES_OF_WHY, 4
_NOTICE_SIZE, _RULES = 4, 5
_PRECISIONS = (0.7, 0.5)
"""Of the rules for the rarer decision. Few rows get it, so a sample confirms less than usual."""
_DECILES = (0.1, 0.5, 0.9)
_ASKING_SHARE = 0.75
"""Of the time limit. The rest is for the overtime of the last question, and for the page."""
_SEARCH_SHARE = 0.5
"""Of the time for a row's reason, since widening it takes a time limit of its own."""
_FIRST_SHARE, _SHARE_A_SAMPLED_ROW = 0.5, 0.1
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
    protected: Iterable[Any],
    increasing: Iterable[Any],
    decreasing: Iterable[Any],
    challenger: Any,
    time_limit: float | None,
) -> Path:
    """Writes one self-contained HTML file. A question that gets no answer is shown as such."""
    deadline = Deadline(deadline_of(time_limit).seconds * _ASKING_SHARE)
    probable: dict[str, Any] = {"delta": delta, "relative": relative}
    SUFFICIENT.query(context, context.row_at(0), delta=delta, within=within)
    context = context if within is None or context.regressor else context.as_regressor or context
    protected = names_of(protected, "protected")
    sensitive = Protected.of(context, protected).names if protected else ()
    fixed = [name for name in sensitive if name in context.features.names]
    restrictions = _restrictions(context, recourse, within, fixed)
    trends = [
        (name, rises)
        for rises, names in (
            (True, names_of(increasing, "increasing")),
            (False, names_of(decreasing, "decreasing")),
        )
        for name in names
    ]
    for name, rises in trends:
        terms = Trend(MONOTONE.query(context, feature=name, time_limit=None), name, None, rises)
        _ = terms.column, terms.of
    chosen, sample = _chosen_rows(context, rows), whole_number("sample", sample, 1)
    rivals = None if challenger is None else rivals_of(context, challenger)
    # A black box can be asked exact questions only by trying every point of the domain.
    exact = context.engine.covers(context.domain)
    n_checks = 2 * len(sensitive) + len(trends) + (challenger is not None)
    n_questions = _GLOBAL_QUESTIONS + n_checks + _QUESTIONS_A_ROW * len(chosen)
    with (
        replacing(path) as scratch,
        Progress("Report", n_questions) as progress,
        deadline.enclosing(),
    ):
        scratch.touch()  # A path that cannot be written fails before the work, not after it.
        local = {"within": within} | ({} if exact else probable)
        asker = _Asker(context, local, deadline, n_questions, progress)
        # The quick questions come first, so that the time which they leave goes to the others.
        overview, rarer = _overview_of(context), asker.rarer(sample)
        rules = None if context.regressor else asker.rules(context, limit=_RULES)
        of = rarer.label if rarer and overview.scored is not None else None
        dependence = [asker.answer(DEPENDENCE, None, features=[name], of=of) for name in sensitive]
        decisions = [asker.decision(name, row, prefer, restrictions) for name, row in chosen]
        drawing = _keeping_mix(context, deadline.share(_FIRST_SHARE))
        findings = Findings(
            title=str(title),
            date=datetime.date.today(),
            overview=overview,
            rarer=rarer,
            rules=rules,
            decisions=decisions,
            versus=asker.answer(VERSUS, None, _worded(VERSUS, challenger=rivals))
            if rivals
            else None,
            fairness=list(map(asker.fairness, sensitive, dependence)),
            monotone=[asker.monotone(name, rises) for name, rises in trends],
            curve=asker.answer(CURVE, None, on=drawing),
            sufficient=asker.answer(SUFFICIENT, None, _worded(SUFFICIENT), on=drawing, **probable),
            contrastive=asker.answer(
                CONTRASTIVE, None, _worded(CONTRASTIVE), on=drawing, **probable
            ),
            drawn=drawing.setting,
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
        self,
        spec: Spec[Any],
        row: Any,
        find: Callable[[Any], Any] | None = None,
        *,
        on: Workspace | None = None,
        **given: Any,
    ) -> Any:
        """`find` takes the query, and stands in for the question's own solver."""
        query = spec.query(on or self.context, row, time_limit=self._share(), **given)
        with query.deadline.enclosing():
            return _attempt(find or partial(spec.solved, given=given), query)

    def rules(
        self, context: Workspace, precisions: Sequence[float] = (0.95,), **given: Any
    ) -> Attempt[RuleSet]:
        """At the first of the precisions that the data confirms."""
        found: Attempt[RuleSet] = Unanswered("The data has too few such rows to test a rule.")
        deadline, given = Deadline(self._share()), given | {"coverage": 0.9}
        for precision in precisions:
            with deadline.enclosing(), suppress(InputError):
                query = RULES.query(context, precision=precision, time_limit=deadline.remaining)
                found = _attempt(partial(RULES.solved, given=given), query)
            if deadline.expired or (isinstance(found, RuleSet) and found.reached):
                break
        return found

    def rarer(self, sample: int) -> Rarer | None:
        context, above = self.context, None
        if context.regressor:
            scores = context.data_scores
            # More than a tenth of the rows may share the highest prediction, as in a small table.
            second = np.unique(scores)[-2:][0]
            above = float(min(np.quantile(scores, _DECILES[-1]), second))
            context = replace(context.around(above, (math.inf, 0.0)), regressor=False, origin=None)
        counts = np.bincount(context.predictions)
        if np.count_nonzero(counts) < 2:
            self.n_left -= 1 + _SHARES_OF_WHY
            return None
        index = int(np.where(counts, counts, np.inf).argmin()) if above is None else 1
        label, members = context.classes.labels[index], np.flatnonzero(context.predictions == index)
        rules, reached = self.rules(context, _PRECISIONS, limit=_RULES, target=label), []
        if isinstance(rules, RuleSet):
            table = context.schema.decode(context.data[members])
            reached = [float(each.holds(table).mean()) for each in (*rules, rules)]
        deadline, ranked = (
            Deadline(self._share(_SHARES_OF_WHY)),
            partial(SUFFICIENT.solved, given={}),
        )
        reasons = self._sampled(context, members, sample, deadline, ranked, size=_NOTICE_SIZE)
        return Rarer(label, above, len(members), rules, reached, reasons)

    def fairness(self, name: str, dependence: Attempt[Dependence]) -> Fairness:
        if isinstance(dependence, Dependence) and dependence.unread:
            self.n_left -= 1
            return Fairness(name, dependence, None)
        return Fairness(
            name, dependence, self.answer(IGNORES, None, _worded(IGNORES, features=[name]))
        )

    def monotone(self, name: str, increasing: bool) -> Check:
        query = MONOTONE.query(self.context, time_limit=self._share())
        with query.deadline.enclosing():
            return _worded(MONOTONE, feature=name, increasing=increasing)(query)

    def _share(self, count: int = 1) -> float:
        self.n_left -= count
        self.progress.advance(count)
        return self.deadline.remaining * count / (self.n_left + count)

    def decision(
        self, name: str, row: Any, prefer: Any, restrictions: Mapping[str, Any]
    ) -> RowFindings:
        query = SUFFICIENT.query(self.context, row, **self.local)
        context, setting = query.context, self.context.setting
        bands = setting.bands
        assert query.row is not None
        score = None if bands is None else float(context.scores(query.row[None])[0])
        preferred = partial(_preferred, prefer=prefer)
        return RowFindings(
            name=name,
            values=query.schema.plain(query.row),
            prediction=Prediction(query.label, query.question.within, score, bands, setting.titles),
            score=context.own_score(query.row) if _scored_class(context) is not None else None,
            short=self.answer(SUFFICIENT, row, size=_NOTICE_SIZE, within=query.question.within),
            sufficient=self.answer(SUFFICIENT, row, _with_evidence, **self.local),
            recourse=self.answer(RECOURSE, row, _recourse, **restrictions),
            alternatives=self.answer(REASONS, row, preferred, **self.local),
        )

    def usage(self, sample: int) -> Attempt[Usage]:
        context, every = self.context, np.arange(len(self.context.data))
        return self._sampled(context, every, sample, self.deadline, _with_evidence, **self.local)

    def _sampled(
        self,
        context: Workspace,
        positions: Ints,
        sample: int,
        deadline: Deadline,
        find: Callable[[Query[Workspace]], Reason],
        **options: Any,
    ) -> Attempt[Usage]:
        """A reason for each of some of these rows of the data, while there is time."""
        drawn, seconds = context.rng(_SAMPLING).permutation(positions)[:sample], deadline.remaining
        outcomes: list[Attempt[Reason]] = []
        for position in drawn.tolist():
            if outcomes and deadline.expired:
                break
            # The first reason may have to build what the others share.
            is_first = not any(isinstance(outcome, Reason) for outcome in outcomes)
            limit = min(
                seconds * (_FIRST_SHARE if is_first else _SHARE_A_SAMPLED_ROW), deadline.remaining
            )
            query = SUFFICIENT.query(context, context.row_at(position), time_limit=limit, **options)
            outcomes.append(_attempt(find, query))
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
        return Unanswered("Its share of the report's time ran out.")
    except (NoReasonError, UnsupportedError) as error:
        return Unanswered(message_of(error).for_page or "It cannot be worked out for this model.")


def _with_evidence(query: Query[Workspace]) -> Reason:
    searching = Deadline(query.deadline.remaining * _SEARCH_SHARE)
    reason = SUFFICIENT.solved(replace(query, deadline=searching), {})
    _ = reason.conditions
    return reason


def _worded(spec: Spec[A], **given: Any) -> Callable[[Query[Workspace]], A]:
    """A reason's ranking and a check's gap take time too, which must come out of its own share."""

    def find(query: Query[Workspace]) -> A:
        answer = spec.solved(query, given)
        getattr(answer, "gap" if isinstance(answer, Check) else "ranked")
        return answer

    return find


def _keeping_mix(context: Workspace, deadline: Deadline) -> Workspace:
    """Where independent values all but lose a class, real rows take their place."""
    is_default = context.distribution.describe() == Independent().describe()
    mix = (
        class_mix(context.redrawn_model, deadline) if is_default and not context.regressor else None
    )
    return context if mix is None or mix.kept else replace(context, distribution=Marginal())


def _restrictions(
    context: Workspace, given: Any, within: Any, protected: Sequence[str]
) -> dict[str, Any]:
    """The options of recourse, checked before any work is done."""
    options = {"within": within} | dict(mapping("recourse", given, '{"exclude": ["sex"]}'))
    for name in options.keys() - set(RECOURSE.options):
        raise unknown("option of recourse:", name, RECOURSE.options)
    excluded = names_of(options.get("exclude", ()), "exclude")
    options["exclude"] = tuple(dict.fromkeys([*excluded, *protected]))
    Recourse(RECOURSE.query(context, context.row_at(0), **options)).check()
    return options


def _recourse(query: Query[Workspace]) -> Plan | NoRecourse:
    try:
        return RECOURSE.solved(query, {})
    except NoReasonError as error:
        return cast(NoRecourse, error.answer)


def _preferred(query: Query[Workspace], prefer: Any) -> ReasonSet:
    reasons = REASONS.solved(query, {"prefer": prefer, "limit": _ALTERNATIVES})
    if not reasons and not reasons.complete:
        raise query.deadline.error()
    return reasons


def _chosen_rows(context: Workspace, rows: Any) -> list[tuple[str, Any]]:
    """Each row with its name: its number in the data, its label in a frame, or its place."""
    if isinstance(rows, (pd.Series, Mapping, numbers.Integral)):
        rows = [rows]
    if is_table(rows) or issparse(rows):
        count = len(locate_all(context, rows)[1])
        labels = rows.index if isinstance(rows, pd.DataFrame) else range(count)
        pairs = zip(labels, single_rows(context, rows), strict=True)
        return [(f"Row {level(label)}", row) for label, row in pairs]
    if isinstance(rows, str) or not isinstance(rows, (Sequence, np.ndarray, pd.Index)):
        raise InputError(
            f"rows is {rows!r}. Give a table, a list of rows or a list of row numbers."
        )
    return [_named(context, place, row) for place, row in enumerate(rows)]


def _named(context: Workspace, place: int, row: Any) -> tuple[str, Any]:
    if not isinstance(row, numbers.Integral):
        label = getattr(row, "name", None)
        return f"Row {level(place if label is None else label)}", row
    if not 0 <= int(row) < len(context.data):
        raise InputError(
            f"The data has no row {row}. Give a number from 0 to {len(context.data) - 1}."
        )
    return f"Row {row}", context.row_at(int(row))


def _overview_of(context: Workspace) -> Overview:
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
        scored=_scored_class(context),
        spread=tuple(np.quantile(context.data_scores, _DECILES)) if context.regressor else (),
    )


def _model_name(model: Any) -> str:
    """With its steps, and the models that it wraps."""
    if steps := [
        step for _, step in getattr(model, "steps", ()) if not isinstance(step, str | None)
    ]:
        return ", then ".join(map(_model_name, steps))
    own = getattr(model, "__name__", type(model).__name__)
    parts = [part for _, part, _ in getattr(model, "transformers", ()) if not isinstance(part, str)]
    inner = getattr(model, "estimator", getattr(model, "regressor", None))
    if own == "FrozenEstimator":
        return _model_name(inner)
    parts += [inner] * (inner is not None and not hasattr(model, "n_estimators"))
    return f"{own} ({'; '.join(map(_model_name, parts))})" if parts else own


def _scored_class(context: Workspace) -> Any:
    is_plain = context.bands is None and not context.regressor and context.classes.declared
    return context.classes.labels[1] if is_plain and len(context.classes) == 2 else None
