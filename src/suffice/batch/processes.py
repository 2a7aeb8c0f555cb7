"""Worker processes on this machine."""

import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe

from joblib.externals import loky

from suffice.batch.job import Chunk, ChunkResult, Job, WorkerDiedError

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
