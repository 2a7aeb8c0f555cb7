"""Reasons for many rows: their columns, those of notices, and their way back from a worker."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import NoReasonError, TimeLimitError
from suffice.questions.reasons.answer import (
    KnownEvidence,
    Reason,
    evaluated,
    evidence_of,
    with_evidence,
)
from suffice.questions.reasons.evidence import ExactEvidence, ProbableEvidence
from suffice.questions.reasons.solver import find_reason
from suffice.questions.spec import CHANGE, DECISION, NOTES, Batching, Column
from suffice.results.numbers import shortest
from suffice.results.wording.rows import cell_texts


class _Detached(NamedTuple):
    """A reason that can leave a worker without its costly fields being worked out."""

    reason: Reason
    search: tuple[Any, ...]
    """What the search left for those fields to be worked out from."""


class _ReasonBatching(Batching):
    """Its `columns` are what it adds to a notice."""

    def fitted(self, context: Context, options: Mapping[str, Any], evidence: bool) -> Batching:
        plain = (*_PLAIN, Column("conditions", "conditions")) if evidence else _PLAIN
        n_ranks = min(options.get("size") or 0, len(context.features))
        if not n_ranks:
            return replace(self, columns=(), format_1_columns=plain)
        notice = list(DECISION)
        for rank in range(n_ranks):
            notice.append(Column(f"reason_{rank + 1}", "text", partial(_title, rank)))
            notice.append(Column(f"reason_{rank + 1}_value", "value", partial(_value, rank)))
        notice.append(_estimated("probability", "value"))
        return replace(
            self, columns=(*notice, *self.columns, NOTES), format_1_columns=(*plain, *notice)
        )

    def check(self, query: Query[Any]) -> None:
        """A black box on a domain too large to enumerate has no exact reason for any row."""
        question, context = query.question, query.context
        everywhere = question.is_exact and question.epsilon is None
        if everywhere and not context.engine.covers(context.domain):
            with suppress(NoReasonError, TimeLimitError):  # Those are this row's own.
                find_reason(query)

    def sent(self, answer: Reason, evidence: bool) -> Reason | _Detached:
        if evidence:
            return evaluated(answer)
        pending = evidence_of(answer)
        if not isinstance(pending, ExactEvidence):
            return answer
        search = (pending.members, pending.undecided, pending.known)
        return _Detached(with_evidence(answer, KnownEvidence()), search)

    def received(
        self, sent: Reason | _Detached, ask: Callable[[Mapping[str, Any]], Query[Any]]
    ) -> Reason:
        if not isinstance(sent, _Detached):
            return sent
        reason = sent.reason
        query = ask(reason.question.row or {})
        if query.centre not in (None, reason.prediction):  # A worker's last bits may differ.
            query = query.centred(reason.prediction)
        evidence = ExactEvidence if query.question.is_exact else ProbableEvidence
        return with_evidence(reason, evidence(query, *sent.search))


def _estimated(name: str, part: str) -> Column:
    return Column(name, "number", lambda reason, _: getattr(reason.estimate, part, None))


def _title(rank: int, reason: Reason, query: object) -> str | None:
    """Titles stand bare, since they may be codes that another system reads."""
    if rank >= len(reason.ranked):
        return None
    feature, titles = reason.ranked[rank], reason.setting.titles
    return (titles and titles.features.get(feature)) or feature


def _value(rank: int, reason: Reason, query: object) -> Any:
    if rank >= len(reason.ranked):
        return None
    feature, setting, row = reason.ranked[rank], reason.setting, reason.question.row or {}
    if feature in setting.groups:
        texts = cell_texts({column: row[column] for column in setting.groups[feature]}, setting)
        return texts.get(feature) or "; ".join(f"{name} = {text}" for name, text in texts.items())
    value = shortest(row[feature], setting.dtypes[feature])
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return "missing" if value is None else value


_PLAIN = (
    Column("minimality", "text"),
    Column("lower_bound", "number"),
    Column("undecided", "names"),
    *(_estimated(part, part) for part in ("value", "low", "high")),
    *CHANGE,
)
SUFFICIENT, CONTRASTIVE = _ReasonBatching(), _ReasonBatching(columns=CHANGE)
