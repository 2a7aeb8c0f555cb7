"""Worker processes on this machine."""

import functools
import os
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import distributed
from joblib.externals import loky

from suffice.batch.job import Chunk, ChunkResult, Job, WorkerDiedError
from suffice.errors import InputError, SufficeError, summary

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}

_packed_job = b""
"""Set in each worker as it starts."""


class ProcessPool:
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


# JOINED
# The workers of a Dask cluster. Import this only once `distributed` is known to be there.


class ClusterPool:
    def __init__(self, job: Job, client: Any) -> None:
        if not isinstance(client, distributed.Client):
            raise InputError(f"client is a {type(client).__name__}. Pass a distributed.Client.")
        self._client = client
        self._name = f"suffice-{uuid.uuid4().hex}"
        self._futures: set[Any] = set()
        holder = _JobHolder(job.packed())
        try:
            # Dask gives a plugin to each worker once, and to any that joins or restarts later.
            client.register_plugin(holder, name=self._name)
        except Exception as error:
            raise InputError(
                f"The model could not be sent to the cluster ({summary(error)}). Check that the "
                "client is open, and that the workers have suffice installed."
            ) from error

    @property
    def size(self) -> int:
        try:
            return max(1, sum(self._client.nthreads().values()))
        except (OSError, RuntimeError) as error:
            raise _lost(error) from error

    def submit(self, chunk: Chunk) -> Callable[[], ChunkResult]:
        # Wrapped, since Dask would search a bare list for tasks and keys.
        future = self._client.submit(_Task(self._name, chunk), pure=False)
        self._futures.add(future)

        def result() -> ChunkResult:
            try:
                outcome: ChunkResult = future.result()
            except distributed.KilledWorker:
                raise WorkerDiedError from None
            except (CancelledError, OSError) as error:
                raise _lost(error) from error
            self._futures.discard(future)
            return outcome

        return result

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.cancel(list(self._futures))
                self._client.unregister_worker_plugin(self._name)


class _JobHolder(distributed.WorkerPlugin):  # type: ignore[misc]
    """Keeps the job on a worker. Each thread gets its own, since searches keep scratch space."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._jobs: dict[int, Job] = {}

    def job(self) -> Job:
        thread = threading.get_ident()
        if thread not in self._jobs:
            self._jobs[thread] = Job.unpacked(self._packed)
        return self._jobs[thread]


class _Task:
    def __init__(self, name: str, chunk: Chunk) -> None:
        self.__name__ = "explain-rows"
        self._name, self._chunk = name, chunk

    def __call__(self) -> ChunkResult:
        holder: _JobHolder = distributed.get_worker().plugins[self._name]
        return holder.job().run(self._chunk)


def _lost(error: BaseException) -> SufficeError:
    return SufficeError(
        f"The Dask scheduler was lost ({summary(error)}). Connect again and rerun the batch."
    )
