"""Samples for any model. A *trial* is a row and its redraw, and a *batch* a fixed set of trials.

Any set of kept features can be evaluated on a batch, so sets are compared on common random numbers.
The batches here call `predict`; those for trees, in other modules, avoid most of that work.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from suffice.distributions.base import FittedDistribution
from suffice.models.outcome import Outcome, other_than
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline, Pace
from suffice.runtime.threads import blocks
from suffice.schema.features import Features
from suffice.schema.floats import same
from suffice.search import Subset

_CELLS_PER_CALL = 4_000_000
_CELLS_PER_ROUND, _LEAST_ROUND = 400_000, 1024

_BYTES_KEPT = 64_000_000
_BYTES_PER_ENTRY = 100  # Beside the row itself.


def other_than_each(labels: Ints) -> Outcome:
    """The outcomes of the trials of a global question, which `met` compares one by one."""
    return other_than(cast(int, labels))


class SampleBatch(ABC):
    """Without an outcome, the trials are those of a global question."""

    size: int
    round_size = 4096
    """How many trials one round of a race may spend, over all its candidates."""

    @abstractmethod
    def changed(self, kept: Subset) -> NDArray[Any]:
        """In which trials the decision changes or, under another loss, what each one loses."""

    @abstractmethod
    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> NDArray[Any]:
        """For each candidate, how many more trials of `part` change once it is toggled."""


class Holdout(NamedTuple):
    """A source of trials that no search has seen."""

    draw: Callable[[int], SampleBatch]
    batch: int
    """How many to draw at a time."""
    pace: Pace
    """How fast one set is evaluated."""
    drawing: int
    """What a draw costs, in evaluations of one set."""
    frugal: bool = False
    """Whether trials are so costly that tests should begin with a few."""

    def batches(self, count: int, n_sets: int, deadline: Deadline) -> Iterator[SampleBatch]:
        """Until there are `count` trials or time is up; the first batch comes in any case."""
        cost = n_sets + self.drawing
        while count:
            size = min(self.batch, count)
            fitting = self.pace.fitting(size * cost, deadline.overtime) // cost
            size = size if fitting == size else max(1, fitting // 2)
            yield self.draw(size)
            count = 0 if deadline.expired else count - size


class _PredictedBatch(SampleBatch):
    def __init__(
        self, predict: Callable[[Floats], Ints], pace: Pace, rows: Floats, outcome: Outcome | None
    ) -> None:
        self.size, self._predict, self._pace, self._rows = len(rows), predict, pace, rows
        self._outcome = outcome
        self._last: tuple[Subset, Bools] | None = None

    @cached_property
    def _labels(self) -> Ints:
        return self._predict(self._rows)

    @abstractmethod
    def _redrawn(self, kept: Subset) -> Floats: ...

    def changed(self, kept: Subset) -> Bools:
        if self._last is None or self._last[0] != kept:
            self._last = kept, self._met(self._predict(self._redrawn(kept)), slice(None))
        return self._last[1]

    def _met(self, labels: Ints, trials: Ints | slice) -> Bools:
        return (self._outcome or other_than_each(self._labels[trials])).met(labels)

    def _classes(self, pieces: list[Floats], deadline: Deadline) -> Ints:
        return self._pace.predict(self._predict, np.concatenate(pieces), deadline)


class SplicedBatch(_PredictedBatch):
    """For any model: each row has one background row, and splices are predicted in bulk."""

    def __init__(
        self,
        predict: Callable[[Floats], Ints],
        pace: Pace,
        features: Features,
        rows: Floats,
        background: Floats,
        outcome: Outcome | None,
    ) -> None:
        super().__init__(predict, pace, rows, outcome)
        self._features, self._background = features, background
        self._differing = ~same(rows, background)
        self.round_size = min(self.round_size, max(_LEAST_ROUND, _CELLS_PER_ROUND // rows.shape[1]))

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        before, extra = self.changed(kept), np.zeros(len(candidates), dtype=np.int64)
        spliced = self._redrawn(kept, part)
        for batch in blocks(len(candidates), max(1, _CELLS_PER_CALL // spliced.size)):
            deadline.check()
            toggled = [self._toggled(spliced, part, kept, f) for f in candidates[batch]]
            trials = np.concatenate([trials for trials, _ in toggled])
            if len(trials):
                after = self._met(self._classes([rows for _, rows in toggled], deadline), trials)
                owner = np.repeat(np.arange(len(toggled)), [len(rows) for _, rows in toggled])
                extra[batch] = np.bincount(owner, 1.0 * after - before[trials], len(toggled))
        return extra

    def _redrawn(self, kept: Subset, part: slice = slice(None)) -> Floats:
        from_row = np.isin(self._features.of_column, list(kept))
        return np.where(from_row, self._rows[part], self._background[part])

    def _toggled(
        self, spliced: Floats, part: slice, kept: Subset, feature: int
    ) -> tuple[Ints, Floats]:
        """The trials whose two rows differ in the feature, and their splices once toggled."""
        columns = list(self._features.columns[feature])
        touched = np.flatnonzero(self._differing[part, columns].any(axis=1))
        rows, source = spliced[touched], self._background if feature in kept else self._rows
        rows[:, columns] = source[part, columns][touched]
        return touched + part.start, rows


class RedrawnBatch(_PredictedBatch):
    """For any distribution: each set has its own redraw, all from the same seed."""

    def __init__(
        self,
        predict: Callable[[Floats], Ints],
        pace: Pace,
        fitted: FittedDistribution,
        rows: Floats,
        seed: int,
        outcome: Outcome | None,
    ) -> None:
        super().__init__(predict, pace, rows, outcome)
        self._fitted, self._seed = fitted, seed

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        before, extra = self.changed(kept)[part].sum(), np.empty(len(candidates), dtype=np.int64)
        for batch in blocks(len(candidates), max(1, _CELLS_PER_CALL // self._rows[part].size)):
            redrawn = []
            for feature in candidates[batch]:
                deadline.check()
                redrawn.append(self._redrawn(kept ^ {feature}, part))
            trials = np.tile(np.arange(part.start, part.stop), len(redrawn))
            after = self._met(self._classes(redrawn, deadline), trials)
            extra[batch] = after.reshape(len(redrawn), -1).sum(axis=1) - before
        return extra

    def _redrawn(self, kept: Subset, part: slice = slice(None)) -> Floats:
        rng = np.random.default_rng([self._seed, part.start or 0])
        return self._fitted.redraw(self._rows[part], kept, rng)


class Remembering:
    """A memoised `predict`, which spares a costly model the rows that it has already classified."""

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
