"""Hands rows to workers a few at a time, and gives back their answers in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import joblib
import pandas as pd

from suffice.batch.job import Chunk, ChunkResult, Job, Pool, WorkerDiedError
from suffice.batch.pools import ProcessPool
from suffice.context.query import Query, ask
from suffice.context.rows import single_rows
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, SufficeError, message_of, option, unknown, warn
from suffice.questions.reasons.answer import (
    KnownEvidence,
    Reason,
    evaluated,
    evidence_of,
    with_evidence,
)
from suffice.questions.reasons.evidence import ExactEvidence, ProbableEvidence
from suffice.results.failure import Failure
from suffice.results.question import Asked
from suffice.runtime.extras import require
from suffice.runtime.progress import Progress

_SECONDS_PER_CHUNK = 0.25
_MOST_ROWS_PER_CHUNK = 128
_CHUNKS_AHEAD = 8  # For each worker, so that one slow row does not leave the others idle.


def explain_rows(
    context: Workspace,
    rows: Any,
    kind: Asked,
    n_jobs: int,
    errors: str,
    client: Any,
    evidence: bool,
    options: Mapping[str, Any],
) -> list[Any]:
    if errors not in ("raise", "record"):
        raise unknown("value of errors", errors, ("raise", "record"))
    job = Job(context, kind, options, _evaluated if evidence else _Detached.of)
    answers = []
    with closing(answers_for(job, rows, n_jobs, client)) as stream:
        for answer in stream:
            if isinstance(answer, Failure) and errors == "raise":
                answer.error.args = (f"Row {answer.row}: " + message_of(answer.error),)
                raise answer.error
            answers.append(answer.attached(job) if isinstance(answer, _Detached) else answer)
    return answers


def answers_for(job: Job, rows: Any, n_jobs: int, client: Any) -> Generator[Any, None, None]:
    """For a table or a list of rows, with a progress bar."""
    if isinstance(rows, (Mapping, pd.Series)):
        raise InputError("batch takes a table or a list of rows. Put a single row in a list.")
    singles = rows if isinstance(rows, (list, tuple)) else single_rows(job.context, rows)
    job.check(n_jobs, on_cluster=client is not None)
    stream = stream_answers(job, singles, n_jobs, client)
    with closing(stream), Progress("Explaining rows", len(singles)) as progress:
        for answer in stream:
            yield answer
            progress.advance()


def stream_answers(
    job: Job, rows: Iterable[Any], n_jobs: int, client: Any, first: int = 0
) -> Generator[Any, None, None]:
    """The answer of a checked job for each row from position `first` on.

    Workers start on the first `next`, and stop on `close`.
    """
    numbered = islice(enumerate(rows), first, None)
    if client is not None:
        require("distributed", "dask", "Running on a cluster")
        from suffice.batch.pools import ClusterPool

        return _in_order(lambda: ClusterPool(job, client), numbered)
    if n_jobs != 1:
        size = joblib.cpu_count() if n_jobs == -1 else n_jobs
        return _in_order(lambda: ProcessPool(job, size), numbered)
    return (job.answer(position, row) for position, row in numbered)


def _in_order(
    open_pool: Callable[[], Pool], rows: Iterator[tuple[int, Any]]
) -> Generator[Any, None, None]:
    waiting: deque[tuple[Chunk, Callable[[], ChunkResult]]] = deque()
    warned: set[str] = set()
    size = 1
    with closing(open_pool()) as pool:
        while True:
            while len(waiting) < _CHUNKS_AHEAD * pool.size and (chunk := list(islice(rows, size))):
                waiting.append((chunk, pool.submit(chunk)))
            if not waiting:
                return
            chunk, result = waiting.popleft()
            try:
                outcome = result()
            except WorkerDiedError:
                outcome = _one_by_one(pool, chunk)
            fitting = int(len(chunk) * _SECONDS_PER_CHUNK / max(outcome.seconds, 1e-6))
            size = max(1, min(fitting, 2 * size, _MOST_ROWS_PER_CHUNK))
            for message in outcome.warnings:
                if message not in warned:
                    warned.add(message)
                    warn(message)
            yield from outcome.answers


def _one_by_one(pool: Pool, chunk: Chunk) -> ChunkResult:
    """Tries the rows of a lost chunk again, so that a row which kills workers fails alone."""
    outcomes = [_alone(pool, position, row) for position, row in chunk]
    return ChunkResult(
        [answer for outcome in outcomes for answer in outcome.answers],
        [message for outcome in outcomes for message in outcome.warnings],
        sum(outcome.seconds for outcome in outcomes),
    )


def _alone(pool: Pool, position: int, row: Any) -> ChunkResult:
    try:
        return pool.submit([(position, row)])()
    except WorkerDiedError:
        pass
    try:
        pool.submit([])()
    except WorkerDiedError:
        raise SufficeError(
            "The workers die as soon as they load the model. Check their memory, or use "
            + option("n_jobs", 1)
            + "."
        ) from None
    error = SufficeError(
        "The worker died each time it took this row. Give it more memory, or ask about the row "
        "alone to see why."
    )
    return ChunkResult([Failure(position, error)], [], _SECONDS_PER_CHUNK)


def _evaluated(answer: Any, query: Query[Workspace]) -> Any:
    """Only a reason has fields that wait for their first use."""
    return evaluated(answer) if isinstance(answer, Reason) else answer


class _Detached(NamedTuple):
    """A reason that can leave a worker without its costly fields being worked out."""

    reason: Reason
    search: tuple[Any, ...]
    """What the search left for those fields to be worked out from."""

    @classmethod
    def of(cls, reason: Any, query: Query[Workspace]) -> Any:
        evidence = evidence_of(reason) if isinstance(reason, Reason) else None
        if not isinstance(evidence, ExactEvidence):
            return reason
        search = (evidence.members, evidence.undecided, evidence.known)
        return cls(with_evidence(reason, KnownEvidence()), search)

    def attached(self, job: Job) -> Reason:
        row = job.context.schema.spelled(self.reason.question.row or {})
        query = ask(job.context, row, job.kind, **job.options)
        if query.centre not in (None, self.reason.prediction):  # A worker's last bits may differ.
            query = query.centred(self.reason.prediction)
        evidence = ExactEvidence if query.question.is_exact else ProbableEvidence
        return with_evidence(self.reason, evidence(query, *self.search))
