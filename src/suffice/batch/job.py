"""One question, to be put to many rows by whichever process holds it."""

from __future__ import annotations

import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

from suffice.context.context import Context
from suffice.context.query import Query
from suffice.errors import (
    InputError,
    SufficeError,
    SufficeWarning,
    message_of,
    option,
    summary,
    unknown,
)
from suffice.questions import SPECS
from suffice.questions.spec import Spec, resolved
from suffice.results.failure import Failure
from suffice.results.option_checks import whole_number
from suffice.results.question import Question
from suffice.results.text import counted
from suffice.runtime import internals
from suffice.runtime.deadline import check_enclosing

Chunk: TypeAlias = list[tuple[int, Any]]
"""Rows, each after its position. A row that could not be read is the error that says why."""


class _Paired(NamedTuple):
    """A row with options of its own, such as the earlier row that it is compared with."""

    row: Any
    options: Mapping[str, Any]


class Rows(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...


def paired(rows: Rows, name: str, partners: Rows) -> Iterator[Any]:
    """Each row with the partner at its position, as the option of that name."""
    if len(partners) != len(rows):
        raise InputError(
            option(name) + f" has {counted(len(partners), 'row')}, but there are {len(rows):,} to "
            "explain. Give one for each, in the same order."
        )
    return (
        next((each for each in pair if isinstance(each, SufficeError)), None)
        or _Paired(pair[0], {name: pair[1]})
        for pair in zip(rows, partners, strict=True)
    )


@dataclass(frozen=True)
class Job:
    context: Context
    spec: Spec[Any]
    options: Mapping[str, Any]
    finish: Callable[..., Any]
    """Takes what the caller needs of an answer, so that only that is worked out and sent back."""

    def query(self, row: Any) -> Query[Any]:
        if isinstance(row, _Paired):
            return self.spec.query(self.context, row.row, **{**self.options, **row.options})
        return self.spec.query(self.context, row, **self.options)

    @cached_property
    def sample_query(self) -> Query[Any]:
        """The question, put to a row of the data."""
        return self.query(self.context.row_at(int(self.context.occurring[0])))

    def check(self, n_jobs: int, on_cluster: bool) -> None:
        """Raise once, before anything is written, what would otherwise fail for every row."""
        if n_jobs != -1:
            whole_number(option("n_jobs"), n_jobs, least=1)
        if on_cluster and n_jobs != 1:
            raise InputError(
                "A Dask cluster brings its own workers. Leave out " + option("n_jobs") + "."
            )
        for name in self.options:
            self._check_taken(name)
        query = self.sample_query
        _ = query.costs, query.allowed
        resolved(self.spec.batch).check(query)

    def _check_taken(self, name: str) -> None:
        taken = [*self.spec.declared, "time_limit"]
        if name in taken or name in Question.options():  # A question refuses those by itself.
            return
        owners = [each.name for each in SPECS.values() if each.batch and name in each.options]
        if not owners:
            raise unknown("option", name, taken)
        raise InputError(
            option(name) + f" belongs to {' and '.join(owners)} questions, not to "
            f"{self.spec.name}. Leave it out."
        )

    def answer(self, position: int, row: Any) -> Any:
        """The finished answer, or a `Failure`."""
        if isinstance(row, SufficeError):
            return failure_of(position, row)
        try:
            check_enclosing()
            query = self.query(row)
            return self.finish(self.spec.solved(query, self.options), query)
        except Exception as error:
            return failure_of(position, error)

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


def failure_of(position: int, error: Exception) -> Failure:
    if isinstance(error, SufficeError):
        return Failure(position, error.with_traceback(None))
    failed = SufficeError(f"The search failed ({summary(error)}). Please report this.")
    failed.__cause__ = error
    return Failure(position, failed)


def _version() -> str:
    return str(sys.modules["suffice"].__version__)
