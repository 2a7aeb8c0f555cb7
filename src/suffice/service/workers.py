"""The threads that answer, of which some are always left for quick questions.

Nobody knows beforehand whether a question is slow. So each starts at once, and one that is still
running after a moment needs one of a few places for slow ones. If all are taken, it stops, waits
for a place and starts again.
"""

import asyncio
import math
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import cached_property
from typing import TypeVar

from starlette.exceptions import HTTPException

from suffice.engines.workspace import Workspace
from suffice.runtime.deadline import Clock

T = TypeVar("T")

MOST_QUEUED = 64
"""Requests that are being read, waiting or being answered. Slow ones may be half of them."""
_QUICK_SECONDS = 0.2


class _Stopped(BaseException):
    """Like Ctrl-C, it passes every search that would go on after an error."""


class Workers:
    """Engines keep state between questions, so a workspace serves one thread at a time."""

    def __init__(self, workspaces: Sequence[Workspace]) -> None:
        _unlock_properties()
        self._idle, slow = list(workspaces), len(workspaces) // 2
        self.n_quick = len(workspaces) - slow
        """The workers that slow questions leave free."""
        self._threads = ThreadPoolExecutor(len(workspaces))
        self._waiting_room = ThreadPoolExecutor(slow)
        self._slow_places = threading.Semaphore(slow)
        self._slow_queue = _Places(MOST_QUEUED // 2)
        self.queue = _Places(MOST_QUEUED)
        """A request holds a place here from before its body is read."""

    async def run(self, work: Callable[[Workspace], T], n_requests: int = 1) -> T:
        """Cancelling this stops the work."""
        quick = _QUICK_SECONDS * n_requests
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        try:
            try:
                return await loop.run_in_executor(self._threads, self._try, work, abandoned, quick)
            except _Stopped:
                with self._slow_queue:
                    return await loop.run_in_executor(
                        self._waiting_room, self._again, work, abandoned
                    )
        finally:
            abandoned.set()

    def _again(self, work: Callable[[Workspace], T], abandoned: threading.Event) -> T:
        with self._slow_places:
            return self._threads.submit(self._try, work, abandoned, math.inf).result()

    def _try(self, work: Callable[[Workspace], T], abandoned: threading.Event, quick: float) -> T:
        """After `quick` seconds, it needs a place."""
        slow_from = Clock.now() + quick

        def watch(now: float) -> None:
            nonlocal slow_from
            if abandoned.is_set():
                raise _Stopped
            if now > slow_from:
                if not self._slow_places.acquire(blocking=False):
                    raise _Stopped
                slow_from = math.inf
                held.callback(self._slow_places.release)

        with ExitStack() as held, Clock.watched(watch):
            workspace = self._idle.pop()  # The last one used has the warmest caches.
            held.callback(self._idle.append, workspace)
            return work(workspace)


def _unlock_properties() -> None:
    """Python 3.11 computes a cached property under one lock for all instances, so one row's slow
    conditions would hold up every other's. Later versions have no lock."""
    ours = [module for name, module in sys.modules.copy().items() if name.startswith("suffice.")]
    for kind in {x for module in ours for x in vars(module).values() if isinstance(x, type)}:
        for each in vars(kind).values():
            if isinstance(each, cached_property) and kind.__module__.startswith("suffice."):
                vars(each)["lock"] = nullcontext()


class _Places:
    """Admits so many at once, and refuses the next."""

    def __init__(self, count: int) -> None:
        self._free = threading.Semaphore(count)

    def __enter__(self) -> None:
        if not self._free.acquire(blocking=False):
            raise HTTPException(503, "The queue is full. Try again soon.", {"Retry-After": "1"})

    def __exit__(self, *exception: object) -> None:
        self._free.release()
