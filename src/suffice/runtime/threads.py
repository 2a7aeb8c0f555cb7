"""Runs kernels side by side; they release the GIL, so plain threads are enough."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_threads(work: Callable[[T], R], pieces: Sequence[T], n_threads: int) -> list[R]:
    """`work` on each piece, in order. Ctrl-C waits only for the pieces already started."""
    if n_threads == 1 or len(pieces) < 2:
        return [work(piece) for piece in pieces]
    pool = ThreadPoolExecutor(n_threads)
    try:
        return list(pool.map(work, pieces))
    finally:
        pool.shutdown(cancel_futures=True)


def blocks(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
