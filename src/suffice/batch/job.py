"""One question, to be put to many rows by whichever process holds it."""

from __future__ import annotations

import pickle
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from suffice.context.query import Query, ask
from suffice.engines.workspace import Workspace
from suffice.errors import (
    InputError,
    NoReasonError,
    SufficeError,
    SufficeWarning,
    TimeLimitError,
    message_of,
    option,
    summary,
    unknown,
)
from suffice.questions.reasons.solver import find_reason
from suffice.questions.recourse.solver import find_plan
from suffice.questions.recourse.terms import Recourse
from suffice.questions.rules.solver import find_rule
from suffice.results.failure import Failure
from suffice.results.option_checks import whole_number
from suffice.results.question import KEYWORDS, REASONS, Asked
from suffice.runtime import internals

Chunk: TypeAlias = list[tuple[int, Any]]
"""Rows, each after its position. A row that could not be read is the error that says why."""

_ANSWERING: dict[Asked, Callable[[Query[Workspace]], Any]] = {
    **dict.fromkeys(REASONS, find_reason),
    "rule": find_rule,
    "recourse": find_plan,
}


class ChunkResult(NamedTuple):
    answers: list[Any]
    warnings: list[str]
    seconds: float


class WorkerDiedError(Exception):
    """A worker process ended while it held a chunk."""


class Pool(Protocol):
    """Workers that each hold a job."""

    @property
    def size(self) -> int: ...

    def submit(self, chunk: Chunk) -> Callable[[], ChunkResult]:
        """Start on a chunk. The result waits for it, and may raise `WorkerDiedError`."""

    def close(self) -> None:
        """Stop at once, dropping unfinished work."""


@dataclass(frozen=True)
class Job:
    context: Workspace
    kind: Asked
    options: Mapping[str, Any]
    finish: Callable[[Any, Query[Workspace]], Any]
    """Takes what the caller needs of an answer, so that only that is worked out and sent back."""

    def check(self, n_jobs: int, on_cluster: bool) -> None:
        """Raise once, before anything is written, what would otherwise fail for every row."""
        if n_jobs != -1:
            whole_number(option("n_jobs"), n_jobs, least=1)
        if on_cluster and n_jobs != 1:
            raise InputError(
                "A Dask cluster brings its own workers. Leave out " + option("n_jobs") + "."
            )
        for name in self.options:
            if name not in KEYWORDS:
                raise unknown("option", name, KEYWORDS)
        context = self.context
        query = ask(context, context.row_at(int(context.occurring[0])), self.kind, **self.options)
        question = query.question
        _ = query.costs, query.allowed
        if self.kind == "recourse":
            Recourse(query).check()
        everywhere = self.kind in REASONS and question.is_exact and question.epsilon is None
        if everywhere and context.form.opaque and not context.domain.enumerable:
            with suppress(NoReasonError, TimeLimitError):  # Those are this row's own.
                find_reason(query)

    def answer(self, position: int, row: Any) -> Any:
        """The finished answer, or a `Failure`."""
        if isinstance(row, SufficeError):
            return Failure(position, row.with_traceback(None))
        try:
            query = ask(self.context, row, self.kind, **self.options)
            return self.finish(_ANSWERING[self.kind](query), query)
        except SufficeError as error:
            return Failure(position, error.with_traceback(None))
        except Exception as error:
            failed = SufficeError(f"The search failed ({summary(error)}). Please report this.")
            failed.__cause__ = error
            return Failure(position, failed)

    def run(self, chunk: Chunk) -> ChunkResult:
        start = time.perf_counter()
        with warnings.catch_warnings(record=True, action="always") as caught:
            answers = [self.answer(position, row) for position, row in chunk]
        ours = [message_of(w.message) for w in caught if issubclass(w.category, SufficeWarning)]
        return ChunkResult(answers, list(dict.fromkeys(ours)), time.perf_counter() - start)

    def packed(self) -> bytes:
        """For a worker, which gets one thread. Functions travel by value, lambdas too."""
        job = replace(self, context=replace(self.context, n_threads=1))
        try:
            return internals.pickled_by_value((_version(), job))
        except Exception as error:
            raise InputError(
                f"The model cannot be sent to workers ({summary(error)}). Make it picklable, or "
                "use " + option("n_jobs", 1) + "."
            ) from error

    @staticmethod
    def unpacked(packed: bytes) -> Job:
        try:
            version, job = pickle.loads(packed)
        except Exception as error:
            raise InputError(
                f"A worker cannot load the model ({summary(error)}). Give the workers the same "
                "libraries and modules as this process."
            ) from error
        if version != _version():
            raise InputError(
                f"A worker runs suffice {_version()}, but this process runs {version}. "
                "Install the same version on both."
            )
        assert isinstance(job, Job)
        return job


def _version() -> str:
    return str(sys.modules["suffice"].__version__)
