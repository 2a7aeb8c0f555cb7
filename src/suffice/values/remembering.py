"""Spares a costly model the rows that it has already classified."""

from collections.abc import Callable

import numpy as np

from suffice.runtime.arrays import Floats, Ints

_BYTES_KEPT = 64_000_000
_BYTES_PER_ENTRY = 100  # Beside the row itself.


class Remembering:
    """A `predict` that passes on each distinct row once, as far as its memory reaches."""

    def __init__(self, predict: Callable[[Floats], Ints]) -> None:
        self._predict = predict
        self._known: dict[bytes, int] = {}

    def __call__(self, rows: Floats) -> Ints:
        known, width = self._known, rows.shape[1] * rows.itemsize
        if len(known) * (width + _BYTES_PER_ENTRY) > _BYTES_KEPT:
            known.clear()
        keys = np.ascontiguousarray(rows).view(f"V{width}").ravel().tolist()
        new = {key: position for position, key in enumerate(keys) if key not in known}
        if new:
            known.update(zip(new, self._predict(rows[list(new.values())]).tolist(), strict=True))
        return np.fromiter(map(known.__getitem__, keys), np.int64, len(keys))
