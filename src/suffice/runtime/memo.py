"""Keeps the few results that were used last."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """For results too large to keep them all, whose key is no argument of what makes them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        found = self._kept.pop(key, None)
        if found is None:
            for old in list(self._kept)[: max(0, len(self._kept) + 1 - self._size)]:
                self._kept.pop(old, None)
            found = make()
        self._kept[key] = found
        return found

    def __getstate__(self) -> dict[str, object]:
        """A copy starts empty: the keys may be rows that somebody asked about."""
        return vars(self) | {"_kept": {}}
