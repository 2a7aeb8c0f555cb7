"""Hands rows to workers a few at a time, and gives back their answers in order."""

import functools
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from typing import Any

import joblib
from joblib.externals import loky

from suffice.batch.job import Chunk, ChunkResult, Job, Pool, WorkerDiedError
from suffice.errors import SufficeError, option, warn
from suffice.results.failure import Failure
from suffice.runtime.extras import require

_SECONDS_PER_CHUNK = 0.25
_MOST_ROWS_PER_CHUNK = 128
_CHUNKS_AHEAD = 8  # For each worker, so that one slow row does not leave the others idle.
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}

_packed_job = b""
"""Set in each worker as it starts."""


def stream_answers(
    job: Job, rows: Iterable[Any], n_jobs: int, client: Any, first: int = 0
) -> Generator[Any, None, None]:
    """The answer of a checked job for each row from position `first` on.

    Workers start on the first `next`, and stop on `close`.
    """
    numbered = islice(enumerate(rows), first, None)
    if client is not None:
        require("distributed", "dask", "Running on a cluster")
        from suffice.batch.cluster import ClusterPool

        return _in_order(lambda: ClusterPool(job, client), numbered)
    if n_jobs != 1:
        size = joblib.cpu_count() if n_jobs == -1 else n_jobs
        return _in_order(lambda: _ProcessPool(job, size), numbered)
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


class _ProcessPool:
    """Worker processes on this machine."""

    def __init__(self, job: Job, size: int) -> None:
        self.size = size
        self._packed = job.packed()
        self._start()

    def submit(self, chunk: Chunk) -> Callable[[], ChunkResult]:
        executor, future = self._executor, None
        with suppress(loky.BrokenProcessPool), _interrupts_held():
            future = executor.submit(_run, chunk)

        def result() -> ChunkResult:
            if future is not None:
                with suppress(loky.BrokenProcessPool):
                    outcome: ChunkResult = future.result()
                    return outcome
            # One death ends every worker. Chunks that were merely waiting go to the next ones.
            if executor is not self._executor:
                return self.submit(chunk)()
            self.close()
            self._start()
            raise WorkerDiedError

        return result

    def close(self) -> None:
        self._lifeline.close()
        self._executor.shutdown()

    def _start(self) -> None:
        # Workers live as long as this pipe is open, so they also end if this process is killed.
        held, self._lifeline = Pipe(duplex=False)
        self._executor = loky.ProcessPoolExecutor(
            self.size, initializer=_begin, initargs=(self._packed, held), env=_ONE_THREAD
        )


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers inherit the mask, so Ctrl-C reaches only their parent, even while they start."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _begin(packed: bytes, lifeline: Connection) -> None:
    global _packed_job
    _packed_job = packed
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(lifeline,), daemon=True).start()


def _exit_with(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(0)


@functools.cache
def _job() -> Job:
    return Job.unpacked(_packed_job)


def _run(chunk: Chunk) -> ChunkResult:
    return _job().run(chunk)
