"""A fixed batch of rows and redraws, on which any set of kept features can be tried."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from suffice.distributions.base import FittedDistribution
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.runtime.threads import blocks
from suffice.schema.features import Features
from suffice.search import Subset
from suffice.values.loss import Decision

_CELLS_PER_CALL = 4_000_000


class Trials(ABC):
    size: int
    round_size = 4096
    """How many trials one round of a race may spend, over all its candidates."""

    @abstractmethod
    def changed(self, kept: Subset) -> Bools:
        """In which trials the decision changes."""

    @abstractmethod
    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        """For each candidate, how many more trials of `part` change once it is toggled."""


class _PredictedTrials(Trials):
    def __init__(
        self, predict: Callable[[Floats], Ints], pace: Pace, rows: Floats, decision: Decision | None
    ) -> None:
        self.size, self._predict, self._pace, self._rows = len(rows), predict, pace, rows
        self._decision = decision
        self._last: tuple[Subset, Bools] | None = None

    @cached_property
    def _labels(self) -> Ints:
        return self._predict(self._rows)

    @abstractmethod
    def _redrawn(self, kept: Subset) -> Floats: ...

    def changed(self, kept: Subset) -> Bools:
        if self._last is None or self._last[0] != kept:
            self._last = kept, self._differ(self._predict(self._redrawn(kept)), slice(None))
        return self._last[1]

    def _differ(self, labels: Ints, trials: Ints | slice) -> Bools:
        if self._decision is None:
            return np.asarray(labels != self._labels[trials])
        return self._decision.outcome.met(labels)

    def _classes(self, pieces: list[Floats], deadline: Deadline) -> Ints:
        return self._pace.predict(self._predict, np.concatenate(pieces), deadline)


class SplicedTrials(_PredictedTrials):
    """For any model: each row has one donor, and the splices go to `predict` in large batches."""

    def __init__(
        self,
        predict: Callable[[Floats], Ints],
        pace: Pace,
        features: Features,
        rows: Floats,
        donors: Floats,
        decision: Decision | None,
    ) -> None:
        super().__init__(predict, pace, rows, decision)
        self._features, self._donors = features, donors
        self._differing = (rows != donors) & ~(np.isnan(rows) & np.isnan(donors))
        self.round_size = min(self.round_size, max(1024, 400_000 // rows.shape[1]))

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
                after = self._differ(self._classes([rows for _, rows in toggled], deadline), trials)
                owner = np.repeat(np.arange(len(toggled)), [len(rows) for _, rows in toggled])
                extra[batch] = np.bincount(owner, 1.0 * after - before[trials], len(toggled))
        return extra

    def _redrawn(self, kept: Subset, part: slice = slice(None)) -> Floats:
        from_row = np.isin(self._features.of_column, list(kept))
        return np.where(from_row, self._rows[part], self._donors[part])

    def _toggled(
        self, spliced: Floats, part: slice, kept: Subset, feature: int
    ) -> tuple[Ints, Floats]:
        """The trials whose row and donor differ in the feature, and their splices once toggled."""
        columns = list(self._features.columns[feature])
        touched = np.flatnonzero(self._differing[part, columns].any(axis=1))
        rows, source = spliced[touched], self._donors if feature in kept else self._rows
        rows[:, columns] = source[part, columns][touched]
        return touched + part.start, rows


class RedrawnTrials(_PredictedTrials):
    """For any fitted. Every redraw starts from one seed, which is as common as its draws can be."""

    def __init__(
        self,
        predict: Callable[[Floats], Ints],
        pace: Pace,
        fitted: FittedDistribution,
        rows: Floats,
        seed: int,
        decision: Decision | None,
    ) -> None:
        super().__init__(predict, pace, rows, decision)
        self._law, self._seed = fitted, seed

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
            after = self._differ(self._classes(redrawn, deadline), trials)
            extra[batch] = after.reshape(len(redrawn), -1).sum(axis=1) - before
        return extra

    def _redrawn(self, kept: Subset, part: slice = slice(None)) -> Floats:
        rng = np.random.default_rng([self._seed, part.start or 0])
        return self._law.redraw(self._rows[part], kept, rng)
