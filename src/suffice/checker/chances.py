"""The chance that a decision changes when some features are kept and the rest are redrawn."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.checker.encoding import differs
from suffice.checker.enumeration import Lattice
from suffice.checker.finder import Members
from suffice.checker.leaves import Leaves
from suffice.checker.support import Support, supports_of
from suffice.distributions.base import Law
from suffice.distributions.empirical import EmpiricalLaw
from suffice.distributions.marginal import MarginalLaw
from suffice.distributions.product import ProductLaw
from suffice.models.form import Form
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.domain import MAX_ENUMERATED

_CELLS_PER_CALL = 1_000_000


@dataclass(frozen=True, eq=False)
class Experiment:
    """Redraw a row, the explained one or else any, and see whether the decision changes."""

    form: Form
    judge: Callable[[Floats], Ints]
    law: Law
    row: Floats | None
    target: int | None
    deadline: Deadline

    def changed(self, before: Ints, after: Ints) -> Bools:
        return np.asarray(after != before if self.target is None else after == self.target)

    def count_changes(self, kept: Members, trials: int, rng: np.random.Generator) -> int:
        changes = 0
        for block in self._blocks(trials):
            size = block.stop - block.start
            rows = self.law.draw(size, rng) if self.row is None else np.tile(self.row, (size, 1))
            before = self.judge(rows if self.row is None else rows[:1])
            changes += int(self.changed(before, self.judge(self.law.redraw(rows, kept, rng))).sum())
        return changes

    def exact_chance(self) -> Callable[[Members], float] | None:
        """The chance of a change for any kept features, where it can be had without sampling."""
        law = self.law
        if isinstance(law, EmpiricalLaw):
            return self._among_real_rows(law)
        if isinstance(law, MarginalLaw):
            rows = _tallied(law.data if self.row is None else self.row[None])
            donors = _tallied(law.background)
            few = self.row is not None or len(rows.values) * len(donors.values) <= MAX_ENUMERATED
            return partial(self._over_splices, rows, donors) if few else None
        supports = supports_of(law, self.form, self.row) if isinstance(law, ProductLaw) else None
        if supports is None:
            return None
        if isinstance(self.form, Trees) and self.form.n_trees == 1:
            return self._over_leaves(Leaves(self.form, law.features, supports))
        few = math.prod(len(support.values) for support in supports) <= 2 * MAX_ENUMERATED
        return self._over_all_points(supports) if few else None

    def _among_real_rows(self, law: EmpiricalLaw) -> Callable[[Members], float]:
        rows = law.data
        if self.row is not None and differs(rows, self.row).any(axis=1).all():
            rows = np.vstack([rows, self.row])
        binned, labels = law.binned(rows), self.judge(rows)
        if self.row is None:
            return lambda kept: 1 - _agreement(binned[:, law.features.columns_of(kept)], labels)
        apart = differs(binned, law.binned(self.row[None]))
        changed = self.changed(self.judge(self.row[None]), labels)
        return lambda kept: changed[~apart[:, law.features.columns_of(kept)].any(axis=1)].mean()

    def _over_splices(self, rows: Support, donors: Support, kept: Members) -> float:
        is_kept, before = np.isin(self.law.features.of_column, list(kept)), self.judge(rows.values)
        chance = 0.0
        for block in self._blocks(len(rows.values) * len(donors.values)):
            own, donor = np.divmod(np.arange(block.start, block.stop), len(donors.values))
            after = self.judge(np.where(is_kept, rows.values[own], donors.values[donor]))
            weights = rows.probabilities[own] * donors.probabilities[donor]
            chance += float(weights[self.changed(before[own], after)].sum())
        return chance

    def _over_leaves(self, leaves: Leaves) -> Callable[[Members], float]:
        if self.row is None:
            return lambda kept: 1 - leaves.agreement(kept)
        return partial(leaves.chance, self.changed(self.judge(self.row[None]), leaves.labels))

    def _over_all_points(self, supports: Sequence[Support]) -> Callable[[Members], float]:
        lattice = Lattice(self.law.features, [support.values for support in supports])
        labels = lattice.labels(self.judge, self.deadline).reshape(lattice.shape)

        def mean(table: NDArray[Any], over: Members) -> Floats:
            for axis, feature in enumerate(lattice.axes):
                if feature in over:
                    table = np.average(table, axis, supports[feature].probabilities, keepdims=True)
            return table

        def chance(kept: Members) -> float:
            free = frozenset(lattice.axes) - kept
            if self.row is not None:  # The explained row is the first point.
                return float(mean(self.changed(labels.ravel()[0], labels) * 1.0, free).flat[0])
            squares = [mean((labels == label) * 1.0, free) ** 2 for label in np.unique(labels)]
            return 1 - float(mean(np.sum(squares, axis=0), kept).flat[0])

        return chance

    def _blocks(self, count: int) -> Iterator[slice]:
        for block in blocks(count, _CELLS_PER_CALL // len(self.law.features.of_column) + 1):
            self.deadline.check()
            yield block


def _tallied(rows: Floats) -> Support:
    bits = np.ascontiguousarray(rows).view(np.int64)
    _, first, counts = np.unique(bits, axis=0, return_index=True, return_counts=True)
    return Support(rows[first], counts / len(rows))


def _agreement(keys: Floats, labels: Ints) -> float:
    """The chance that a row, and another drawn among those with its keys, have the same class."""
    by = [np.zeros(len(labels)), *keys.T]
    rows = pd.Series(labels)
    alike = rows.groupby([*by, labels], dropna=False).transform("size")
    return float((alike / rows.groupby(by, dropna=False).transform("size")).mean())
