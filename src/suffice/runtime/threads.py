"""Runs kernels side by side; they release the GIL, so plain threads are enough."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from suffice.runtime.deadline import Clock

T = TypeVar("T")
R = TypeVar("R")

_POLL_SECONDS = 0.05


def map_threads(work: Callable[[T], R], pieces: Sequence[T], n_threads: int) -> list[R]:
    """`work` on each piece, in order. Ctrl-C waits only for the pieces already started."""
    if n_threads == 1 or len(pieces) < 2:
        return _collected(work(piece) for piece in pieces)
    pool = ThreadPoolExecutor(n_threads)
    try:
        return _collected(pool.map(work, pieces))
    finally:
        pool.shutdown(cancel_futures=True)


def _collected(results: Iterable[R]) -> list[R]:
    found = []
    for result in results:
        found.append(result)
        Clock.now()  # Whoever watches it can stop work that has no deadline, such as reading.
    return found


def run_aside(solve: Callable[[], R], interrupt: Callable[[], Any], check: Callable[[], Any]) -> R:
    """Runs a solver that ignores signals in another thread, until `check` or Ctrl-C raises."""
    with ThreadPoolExecutor(1) as aside:
        work = aside.submit(solve)
        try:
            while not wait([work], _POLL_SECONDS).done:
                check()
        finally:
            # An interrupt that falls between two calls of a SAT solver is lost, so insist.
            while not work.done():
                interrupt()
                wait([work], _POLL_SECONDS)
    return work.result()


def blocks(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
