"""Requests that are alike, and wait at the same time, are answered as one block.

Most of what one row costs is paid once for a block. No request waits on an idle server: a block
grows only while earlier ones of its kind are being answered.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from suffice.engines.workspace import Workspace
from suffice.service.workers import Workers

Work: TypeAlias = Callable[[Workspace, list[Any]], list[Any]]
"""Gives an answer for each request."""

_ENOUGH, _PATIENCE_SECONDS = 8, 0.02
"""Two small blocks side by side take longer than one large one. So while one runs, the next starts
only once it has enough requests, or has waited this long."""


@dataclass
class _Block:
    requests: list[Any]
    answers: asyncio.Task[list[Any]]
    n_waiting: int = 0


@dataclass
class _Line:
    """The blocks of one kind: those that run, and the one that new requests join."""

    turns: asyncio.Semaphore
    growing: _Block | None = None
    n_running: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Blocks:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._lines: WeakValueDictionary[Hashable, _Line] = WeakValueDictionary()

    async def run(self, kind: Hashable, request: Any, work: Work) -> Any:
        """The work stops once all of a block's requests are cancelled."""
        key = asyncio.get_running_loop(), kind  # A test client has a loop for each request.
        line = self._lines.setdefault(key, _Line(asyncio.Semaphore(self._workers.n_quick)))
        if line.growing is None:
            requests: list[Any] = []
            line.growing = _Block(requests, asyncio.create_task(self._answer(line, requests, work)))
        block, place = line.growing, len(line.growing.requests)
        block.requests.append(request)
        block.n_waiting += 1
        line.changed.set()
        try:
            return (await asyncio.shield(block.answers))[place]
        finally:
            block.n_waiting -= 1
            if not block.n_waiting:
                block.answers.cancel()
                line.growing = None if line.growing is block else line.growing

    async def _answer(self, line: _Line, requests: list[Any], work: Work) -> list[Any]:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while line.n_running and len(requests) < _ENOUGH:
                    line.changed.clear()
                    await line.changed.wait()
        async with line.turns:
            line.growing = None
            line.n_running += 1
            try:
                return await self._workers.run(lambda x: work(x, requests), len(requests))
            finally:
                line.n_running -= 1
                line.changed.set()
