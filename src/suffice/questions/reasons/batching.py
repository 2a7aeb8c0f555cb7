"""Reasons for many rows: their columns, those of notices, and their way back from a worker."""

from collections.abc import Callable, Iterator, Mapping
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
from suffice.questions.reasons.notice import counts_rows, notice_columns, title_of, values_of
from suffice.questions.reasons.notice_wording import no_reasons
from suffice.questions.reasons.probable import best_of_size
from suffice.questions.reasons.solver import find_reason
from suffice.questions.spec import CHANGE, DECISION, NOTES, Batching, Column


class _Detached(NamedTuple):
    """A reason that can leave a worker without its costly fields being worked out."""

    reason: Reason
    search: tuple[Any, ...]
    """What the search left for those fields to be worked out from."""


class _ReasonBatching(Batching):
    """Its `columns` are what a contrastive reason has in place of contributions."""

    def fitted(self, context: Context, options: Mapping[str, Any], evidence: bool) -> Batching:
        plain = (*_PLAIN, Column("conditions", "conditions")) if evidence else _PLAIN
        n_ranks = min(options.get("size") or 0, len(context.features))
        if not n_ranks:
            return replace(self, columns=(), format_1_columns=plain)
        contributes = not self.columns
        notice = [*DECISION, *ranks(n_ranks, contributes), _PROBABILITY]
        is_notice = contributes and options.get("method") != "minimum"
        at_once = is_notice and not counts_rows(context)
        return replace(
            self,
            columns=(*notice, *(self.columns or [_MESSAGE]), NOTES),
            format_1_columns=(*plain, *DECISION, *ranks(n_ranks, False), _PROBABILITY),
            at_once=notice_columns if at_once else None,
            earlier=("contributions", best_of_size) if is_notice else None,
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


def ranks(count: int, contributes: bool) -> Iterator[Column]:
    for rank in range(count):
        name = f"reason_{rank + 1}"
        yield Column(name, "text", partial(_at_rank, rank, _title))
        yield Column(f"{name}_value", "value", partial(_at_rank, rank, _value))
        if contributes:
            yield Column(f"{name}_contribution", "number", partial(_contribution, rank))


def _at_rank(rank: int, cell: Callable[..., Any], reason: Reason, query: Query[Any]) -> Any:
    names = reason.ranked[rank:]
    return cell(query, query.units.names.index(names[0])) if names else None


def _title(query: Query[Any], feature: int) -> str:
    return title_of(query.context, feature)


def _value(query: Query[Any], feature: int) -> Any:
    assert query.row is not None
    return values_of(query.context, feature, query.row[None])[0]


def _contribution(rank: int, reason: Reason, query: object) -> float | None:
    names, amounts = reason.ranked[rank:], reason.contributions
    return float(amounts[names[0]]) if names and amounts is not None else None


def _message(reason: Reason, query: object) -> str | None:
    return None if reason.features else no_reasons(reason)


_PROBABILITY, _MESSAGE = _estimated("probability", "value"), Column("message", "text", _message)
_PLAIN = (
    Column("minimality", "text"),
    Column("lower_bound", "number"),
    Column("undecided", "names"),
    *(_estimated(part, part) for part in ("value", "low", "high")),
    *CHANGE,
)
SUFFICIENT, CONTRASTIVE = _ReasonBatching(), _ReasonBatching(columns=CHANGE)
