"""Two sums of trees in one program: one model on two rows, or two models on one row.

Flows through equal tests are the same variables, so what the two share cancels. The program is a
relaxation: a solution is put to the models themselves, and cut off if they do not bear it out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Instance, Members
from suffice.checker.programs.constraints import Partition, Relaxation
from suffice.checker.programs.monotonicity import leaf_terms
from suffice.checker.programs.program import (
    ONE,
    Cells,
    Linear,
    MixedProgram,
    Quantity,
    combined,
    evaluated,
    minus,
    summed,
)
from suffice.checker.programs.solving import _with_derived, extended_region
from suffice.checker.programs.trees import CellChoice, TreesEncoding, breakpoints
from suffice.models.scale import Scale
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.formulas import ValueOf

STEPS = 2**18
"""Of the table of a link."""
_SHARES = 1 / (1 + np.exp(np.sinh(np.linspace(-3, 3, 121))))
_NORMALS = np.vstack([np.column_stack([_SHARES - 1, _SHARES]), [[-1, 0], [0, 1]]])
_FIRST_NORMALS = [*range(0, 121, 20), *range(48, 73, 3), -2, -1]


class Rival(NamedTuple):
    """A second model of the same row."""

    trees: Trees
    inputs: tuple[int, ...]
    """Where its columns are in an extended row."""


class TwoSums:
    """The second row differs from the first only in `free`, or goes to the `rival`."""

    def __init__(
        self, instance: Instance, domain: Domain, free: Members, rival: Rival | None = None
    ) -> None:
        self._domain, case = domain, instance.extended(domain.schema)
        self.program, self._region = MixedProgram(instance.deadline), extended_region(domain)
        other = case if rival is None else replace(case, form=rival.trees, inputs=rival.inputs)
        self._cases, self._partition = (case, other), Partition(domain, case.data)
        first = TreesEncoding(self.program, case, count_changes=False)
        self._encodings = first, first.sharing(other)
        features = range(len(self._region.features))
        shared = _with_derived(domain.features.all - free, domain)
        one = [self._unknown(feature) for feature in features]
        self.rows = one, [one[f] if f in shared else self._unknown(f) for f in features]
        quantities: dict[Cells, Quantity] = {}
        cells = ({at: c for each in row for at, c in each.cells.items()} for row in self.rows)
        self._relaxations = [
            Relaxation(self.program, domain, self._partition, each, quantities) for each in cells
        ]

    def require_order(self, feature: int, second_higher: bool) -> None:
        lower, higher = (row[feature] for row in self.rows[:: 1 if second_higher else -1])
        places = np.arange(len(lower.points))
        for place in places[:-1]:
            sides = (each.choice.among(places <= place) for each in (lower, higher))
            self.program.require(minus(*sides), low=0.0)

    def differing(
        self, own: int, others: Sequence[int], differ: Callable[[Floats], Any]
    ) -> Floats | None:
        """A row of class `own` to which the rival gives one of `others`; None if there is none."""
        cut_offs = [
            encoding.classify(self.rows[0], classes)
            for encoding, classes in zip(self._encodings, ([own], others), strict=True)
        ]
        margins = {encoding.least_margin: -1.0 for encoding in self._encodings}
        while (solution := self.program.minimise(margins, np.inf)) is not None:
            if (rows := self._rows(solution)) is None:
                continue
            labels = [c.form.predict(c.model_rows(rows[:1]))[0] for c in self._cases]
            if labels[0] != own or labels[1] not in others:
                cut_offs[int(labels[0] == own)](solution)
            elif differ(row := self._occurring(rows)[:1])[0]:
                return row
            else:
                raise UncheckedError(
                    "The models differ on a row as they were read, but not in fact."
                )
        return None

    def beyond(
        self, scales: Sequence[Scale], high: float, exceeds: Callable[[Floats], bool]
    ) -> Floats | None:
        """Two rows whose second score leads by more than `high`; None if there are none.

        The sums that do so lie above a staircase, which is added cut by cut as solutions miss it.
        """
        forests = [e.leaves(row) for e, row in zip(self._encodings, self.rows, strict=True)]
        sums, ranges = [], []
        for case, scale, forest in zip(self._cases, scales, forests, strict=True):
            trees = cast(Trees, case.form)
            worth, base = leaf_terms(trees, scale.weights[0])[0], scale.weights[0] @ trees.vote.base
            parts = [{flow: worth[leaf] for leaf, flow in leaves.items()} for leaves in forest]
            sums.append(summed({ONE: base}, *parts))
            ranges.append([base + sum(end(part.values()) for part in parts) for end in (min, max)])
        size = float(np.abs(ranges).max()) or 1.0
        doubt = sum(cast(Trees, case.form).rounding_error for case in self._cases)
        doubt += 100 * self.program.tolerance * size
        corners = staircase(scales, np.array(ranges), high, doubt) / size
        if not len(corners):
            return None
        u, v = (combined([(1 / size, each)]) for each in sums)
        offsets = np.array([(corners @ normal).min() for normal in _NORMALS])

        def require(k: int) -> None:
            self.program.require(combined(zip(_NORMALS[k], (u, v), strict=True)), low=offsets[k])

        for k in _FIRST_NORMALS:
            require(k)
        while (solution := self.program.minimise(minus(u, v), np.inf)) is not None:
            if (rows := self._rows(solution)) is None:
                continue
            point = np.array([evaluated(u, solution), evaluated(v, solution)])
            missed, slack = offsets - _NORMALS @ point, 10 * self.program.tolerance
            corner = int(np.searchsorted(corners[:, 0], point[0] - slack))
            if missed.max() > slack:
                require(int(missed.argmax()))
            elif corner < len(corners) and point[1] < corners[corner, 1] - slack:
                self._require_outside(u, v, corners, point, slack)
            elif exceeds(found := self._occurring(rows)):
                return found
            else:
                alike = [
                    e.alike(f, solution) for e, f in zip(self._encodings, forests, strict=True)
                ]
                self.program.require(summed(*alike[0], *alike[1]), high=sum(map(len, alike)) - 1.0)
        return None

    def _require_outside(
        self, u: Linear, v: Linear, corners: Floats, point: Floats, slack: float
    ) -> None:
        """Where the staircase is not convex: left of one of its corners, or above the next."""
        ends = (
            np.searchsorted(corners[:, 0], point[0] - slack),
            np.searchsorted(corners[:, 1], point[1] + slack, "right"),
        )
        corner, left = int(sum(ends) // 2), self.program.variable(whole=True)
        edge = corners[corner - 1, 0] if corner else -2.0
        self.program.require(summed(u, {left: 3.0}), high=edge + 3.0)
        self.program.require(summed(v, {left: 3.0}), low=corners[corner, 1])

    def _unknown(self, feature: int) -> CellChoice:
        column, other = self._region.features.columns[feature][0], self._cases[1]
        cuts = self._partition.cuts(ValueOf(column))
        if (read := other.input_of(column)) is not None:
            cuts = np.union1d(cuts, breakpoints(cast(Trees, other.form), read))
        return self._encodings[0].unknown(self._region, feature, cuts)

    def _rows(self, solution: Floats) -> Floats | None:
        """The two extended rows; None if they cannot occur, and have now been cut off."""
        for relaxation in () if self._domain.is_product else self._relaxations:
            if (impossible := relaxation.impossible(solution)) is not None:
                relaxation.forbid(impossible)
                return None
        order = np.argsort(np.concatenate(self._region.features.columns))
        return np.array([np.concatenate([u.value(solution) for u in row]) for row in self.rows])[
            :, order
        ]

    def _occurring(self, extended: Floats) -> Floats:
        rows = np.ascontiguousarray(extended[:, : len(self._domain.box)])
        derived = np.array_equal(self._domain.schema.extended(rows), extended, equal_nan=True)
        if not (derived and self._domain.can_occur(rows).all()):
            raise UncheckedError(
                "Only the constraints could rule a row out, and that is not shown."
            )
        return rows


def staircase(scales: Sequence[Scale], ranges: Floats, high: float, doubt: float) -> Floats:
    """The corners, rising, to the upper left of which the second score leads by more than `high`.

    It leaves out what lies within `doubt`, and two steps of the tables, of the true edge.
    """
    # The tables reach a little beyond the ranges, whose very ends may be attained.
    margins = 2 * (np.ptp(ranges, axis=1) / STEPS + doubt)[:, None] * [-1, 1]
    us, vs = (np.linspace(start, end, STEPS + 1) for start, end in ranges + margins)
    first, second = (
        np.maximum.accumulate(scale.of_margins(sums[:, None]))
        for scale, sums in zip(scales, (us, vs), strict=True)
    )
    if not np.isfinite(second - first).all():
        raise UncheckedError("The score has no finite bound on this domain.")
    places = np.searchsorted(second, first + high, side="right")
    kept = (places <= STEPS) & (np.diff(places, append=STEPS + 1) > 0)
    return np.column_stack([us[kept], vs[places[kept]] + doubt])
