"""The workers of a Dask cluster. Import this only once `distributed` is known to be there."""

import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import distributed

from suffice.batch.job import Chunk, ChunkResult, Job, WorkerDiedError
from suffice.errors import InputError, SufficeError, summary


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
