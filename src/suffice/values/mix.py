"""The mix of classes that a distribution draws, and trials that favour a class which it makes rare.

Under independence, a row and its redraw could swap places. So with two classes, half of all
changes start from the rare class, and only its rows need to be redrawn.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from suffice.results.estimate import Estimate
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.valued.objective import Shape
from suffice.values.batches import Holdout, SampleBatch
from suffice.values.function import ValueFunction, interval
from suffice.values.sequential import SampledLoss

if TYPE_CHECKING:
    from suffice.values.redrawn import RedrawnModel

DRAWS = 4096
"""The rows on which a distribution's mix is measured."""
_NOTABLE, _FAR = 0.02, 3
"""A class with this share on one side is far off if the other has under a third of that."""
_FEWEST_ROWS = 10
"""A share that is worth fewer rows of the data tells nothing."""
_RARE = 0.05
_SEEDS, _SWEEPS, _MOVED_SHARE = 256, 6, 0.3
_QUOTED_ROWS = 2000
"""Of the rare class, behind each end of the scale, from which a relative threshold follows."""
_CELLS_PER_BATCH = 2_000_000
_MOST_DRAWS, _TEST_SHARE, _SEEDING_SHARE = 1 << 20, 0.1, 0.05


class ClassMix(NamedTuple):
    """The share of each class among the model's predictions."""

    data: Floats
    drawn: Floats
    n_rows: int
    """Of the data."""

    @classmethod
    def of(cls, model: RedrawnModel) -> ClassMix:
        drawn = model.predict(model.coded.draw(DRAWS, np.random.default_rng(0)))
        size = 1 + max(drawn.max(), model.predictions.max())
        own, other = (np.bincount(x, minlength=size) / len(x) for x in (model.predictions, drawn))
        return cls(own, other, len(model.predictions))

    @property
    def distorted(self) -> int | None:
        """The class whose share among drawn rows is furthest from the data's, if that is far."""
        least, most = np.sort([self.data, self.drawn], axis=0)
        is_notable = most >= max(_NOTABLE, _FEWEST_ROWS / self.n_rows)
        gaps = np.where(is_notable & (most > _FAR * least), most - least, 0.0)
        return int(gaps.argmax()) if gaps.any() else None

    @property
    def kept(self) -> bool:
        return self.distorted is None


def class_mix(model: RedrawnModel, deadline: Deadline | None = None) -> ClassMix | None:
    """None if the model is too slow for it to be measured in a moment."""
    is_quick = deadline is None or model.fitting(DRAWS, deadline) == DRAWS
    return model.mix if is_quick else None


def has_rare_class(model: RedrawnModel, deadline: Deadline) -> bool:
    """Whether `RareClassValue` applies."""
    if not model.fitted.modular or getattr(model.form, "n_classes", 0) != 2:
        return False
    mix = class_mix(model, deadline)
    return mix is not None and len(mix.drawn) == 2 and 0 < mix.drawn.min() < _RARE


class RareClassValue(ValueFunction):
    """A global value. A trial of the holdout is one drawn row, which counts twice if it changes."""

    worth = 0.5

    def __init__(
        self,
        model: RedrawnModel,
        trials: int,
        rngs: tuple[np.random.Generator, np.random.Generator],
        deadline: Deadline,
        contrastive: bool,
        shape: Shape,
    ) -> None:
        """`trials` of the rare class steer the search. `rngs` are for it and for the holdout."""
        label, share = int(model.mix.drawn.argmin()), float(model.mix.drawn.min())
        self.most_trials = model.pace.fitting(_MOST_DRAWS, deadline.renewed(), _TEST_SHARE)
        self._least_trials = min(round(_QUOTED_ROWS / share), self.most_trials // 2)
        batch = max(DRAWS, _CELLS_PER_BATCH // len(model.example))
        draws = model.pace.fitting(round(_SEEDS / share), deadline.renewed(), _SEEDING_SHARE)
        # The rows on which the mix was measured are among these, so there is at least one.
        seeds = [_rare_rows(model, label, np.random.default_rng(0), DRAWS)]
        seeds += [_rare_rows(model, label, rngs[0], DRAWS) for _ in range(draws // DRAWS)]
        rows = np.concatenate(seeds)
        loss = SampledLoss(
            partial(_steering_batch, model, label, rows, trials, rngs[0]),
            len(model.fitted.features),
            frugal=False,
            weight=2 * len(rows) / (len(seeds) * DRAWS),
        )
        holdout = Holdout(partial(_RareTrials, model, label, rngs[1]), batch, model.pace, drawing=0)
        super().__init__(loss, holdout, model.units(None), contrastive, shape)

    def estimates(
        self, sets: Sequence[Subset], trials: int, error: float, deadline: Deadline
    ) -> list[Estimate]:
        return super().estimates(sets, max(trials, self._least_trials), error, deadline)

    def observed(self, members: Subset, changes: Any, trials: int, error: float) -> Estimate:
        if not self.needs_trials(self.kept(members)):
            return Estimate.exact(self.of_loss(0.0))
        half = interval(changes, trials, error)
        low, value, high = sorted(self.of_loss(2 * x) for x in (half.low, half.value, half.high))
        return Estimate(value, low, high, sampled=True)


class _RareTrials(SampleBatch):
    """Of `size` drawn rows, those of the rare class are redrawn. It is only ever used whole."""

    def __init__(
        self, model: RedrawnModel, label: int, rng: np.random.Generator, size: int
    ) -> None:
        rows = _rare_rows(model, label, rng, size)
        self.size, self._rare = size, _spliced(model, rows, rng) if len(rows) else None

    def changed(self, kept: Subset) -> Bools:
        return np.zeros(0, np.bool_) if self._rare is None else self._rare.changed(kept)

    def extra_changes(
        self, kept: Subset, candidates: Sequence[int], part: slice, deadline: Deadline
    ) -> Ints:
        if self._rare is None:
            return np.zeros(len(candidates), np.int64)
        return self._rare.extra_changes(kept, candidates, slice(0, self._rare.size), deadline)


def _rare_rows(model: RedrawnModel, label: int, rng: np.random.Generator, draws: int) -> Floats:
    rows = model.coded.draw(draws, rng)
    return np.asarray(rows[model.predict(rows) == label])


def _spliced(model: RedrawnModel, rows: Floats, rng: np.random.Generator) -> SampleBatch:
    return model.spliced(rows, model.coded.draw(len(rows), rng), None)


def _steering_batch(
    model: RedrawnModel, label: int, seeds: Floats, trials: int, rng: np.random.Generator
) -> SampleBatch:
    """Copies of the seeds wander within their class (Metropolis), which keeps their distribution.

    That is far cheaper than drawing each anew. They are not independent, so no claim rests on them.
    """
    rows, owner = seeds[np.arange(trials) % len(seeds)], model.fitted.features.of_column
    for _ in range(_SWEEPS):
        moving = rng.random((trials, len(model.fitted.features))) < _MOVED_SHARE
        moved = np.where(moving[:, owner], model.coded.draw(trials, rng), rows)
        stays = model.predict(moved) == label
        rows[stays] = moved[stays]
    return _spliced(model, rows, rng)
