"""A network as a mixed-integer linear program on HiGHS (big-M ReLUs: Tjeng et al., 2019).

`MarginProgram` takes over when branch and bound stalls, and `solve_leaf` settles its linear nodes.
`relaxation` builds the program for the nearest row from the same parts.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import highspy
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from suffice.engines.networks.bounds import Node, Scratch, backward
from suffice.engines.networks.problem import Problem
from suffice.engines.networks.region import InputRegion, Point
from suffice.models.layers import dense
from suffice.models.network import Network
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.highs import quiet_highs, run_until
from suffice.search.oracle import UndecidedError

_TOLERANCE = 1e-8
SOLVER_ERROR = 100 * _TOLERANCE
"""The error that we allow HiGHS in each variable and each constraint."""
_MOST_STEPS = 10_000
"""An integer variable with a wider range is relaxed to a real, which is better conditioned."""
_MOST_CELLS = 2_000_000
_PENALTY = 1e3
"""For breaking the signs of a leaf, which may have no point. It caps the multipliers."""


def unrolled(network: Network) -> Network:
    """The network with dense matrices, as the programs need it. Undecided if it is too large."""
    matrices = [network.first.slope, *(layer.weights for layer in network.layers)]
    if sum(math.prod(x.shape) for x in matrices if sparse.issparse(x)) > _MOST_CELLS:
        raise UndecidedError

    def filled(layer: Any) -> Any:
        return replace(layer, **{k: dense(x) for k, x in vars(layer).items() if sparse.issparse(x)})

    return replace(network, first=filled(network.first), layers=tuple(map(filled, network.layers)))


class NetworkProgram:
    """The layers of a network over some variables, given bounds on the hidden units.

    Each unit is scaled to a range of about 1, so that the solver's absolute tolerances mean the
    same everywhere.
    """

    def __init__(self) -> None:
        self._highs = quiet_highs()
        for kind in ("mip", "primal", "dual"):
            self._highs.setOptionValue(f"{kind}_feasibility_tolerance", _TOLERANCE)
        self._highs.setOptionValue("small_matrix_value", 1e-12)
        self._switches: list[int] = []
        """The binary variable of each unstable ReLU."""

    def add_variables(self, most: Any, whole: Any) -> Ints:
        """Each runs from 0 to its `most`."""
        highs, count = self._highs, len(most)
        added = np.arange(count) + highs.getNumCol()
        highs.addVars(count, np.zeros(count), np.asarray(most, dtype=np.float64))
        highs.changeColsIntegrality(count, added.astype(np.int32), np.asarray(whole, np.uint8))
        return np.asarray(added)

    def require(self, variables: ArrayLike, weights: ArrayLike, least: float, most: float) -> None:
        indices, values = np.asarray(variables, np.int32), np.asarray(weights, np.float64)
        status = self._highs.addRow(least, most, len(indices), indices, values)
        if status == highspy.HighsStatus.kError:
            raise UndecidedError

    def _add_margin(
        self,
        network: Network,
        problem: Problem,
        inputs: Ints,
        weights: Floats,
        bias: Floats,
        node: Node,
    ) -> tuple[int, float]:
        """A variable for the margin, and how far from 0 it must be for its sign to be sure.

        The first layer is `inputs @ weights + bias`.
        """
        # How far a unit moves by rounding, and if every earlier variable and constraint is off.
        starts = problem.first_unit
        error = problem.noise[: starts[1]] + SOLVER_ERROR * np.abs(weights).sum(axis=0)
        for first, last, end, layer in zip(
            starts, starts[1:], starts[2:], network.layers, strict=False
        ):
            # Less its least value, a unit that bypasses the ReLU is an active one.
            shift = np.where(problem.floor[first:last] < 0, node.lower[first:last], 0.0)
            lower, upper = node.lower[first:last] - shift, node.upper[first:last] - shift
            units = np.flatnonzero(upper > 0)
            outputs = [
                self._add_unit(inputs, weights[:, u], bias[u] - shift[u], lower[u], upper[u])
                for u in units
            ]
            inputs, outgoing = np.array(outputs, np.int64), layer.weights[units]
            weights, bias = upper[units, None] * outgoing, layer.bias + shift @ layer.weights
            error += SOLVER_ERROR * np.maximum(upper, -lower)
            error = error[units] @ np.abs(outgoing) + problem.noise[last:end]
        weights, leads = weights @ problem.leads.T, problem.leads
        scale = float(np.abs(weights).max(initial=0.0)) or 1.0
        margin = int(self.add_variables([np.inf], [False])[0])
        for row, constant in zip(weights.T, leads @ bias, strict=True):
            self.require(
                np.append(inputs, margin), np.append(row / scale, -1.0), -constant / scale, np.inf
            )
        return margin, (np.abs(leads) @ error).max() / scale + SOLVER_ERROR

    def _add_unit(
        self, inputs: Ints, weights: Floats, bias: float, lower: float, upper: float
    ) -> int:
        """A variable for the unit's output, as a share of `upper`."""
        size = max(upper, -lower)
        output = self.add_variables([1.0], [False])[0]
        variables, excess = np.append(inputs, output), np.append(-weights, upper) / size
        if lower >= 0:
            self.require(variables, excess, bias / size, bias / size)
            return int(output)
        on = self.add_variables([1.0], [True])[0]
        self._switches.append(int(on))
        self.require(variables, excess, bias / size, np.inf)
        self.require([output, on], [1.0, -1.0], -np.inf, 0.0)
        variables, excess = np.append(variables, on), np.append(excess, -lower / size)
        self.require(variables, excess, -np.inf, (bias - lower) / size)
        return int(output)


class SegmentVariables:
    """For each segment, a binary for whether it is taken, and steps up and down from `anchor`."""

    def __init__(
        self,
        program: NetworkProgram,
        first_segment: Ints,
        ends: Floats,
        anchor: Floats,
        step: Floats,
    ) -> None:
        """`ends` has a row of the least values and one of the greatest. A `step` may be 0."""
        self._first_segment, self._ends, self._anchor = first_segment, ends, anchor
        reach = np.subtract(ends, anchor, out=np.zeros(ends.shape), where=ends[0] < ends[1])
        self._counted = (step > 0) & (np.abs(reach) <= _MOST_STEPS * step)
        counts = np.round(
            np.divide(np.abs(reach), step, out=np.zeros(ends.shape), where=self._counted)
        )
        self._steps = np.maximum(counts, reach != 0)
        self.step = reach / np.maximum(self._steps, 1)
        self.taken = program.add_variables(np.ones(len(anchor)), np.ones(len(anchor)))
        self.along = program.add_variables(self._steps.ravel(), self._counted.ravel()).reshape(
            2, -1
        )
        for first, last in pairwise(first_segment):
            program.require(self.taken[first:last], np.ones(last - first), 1.0, 1.0)
        for side, segment in np.argwhere(reach).tolist():
            pair = [self.along[side, segment], self.taken[segment]]
            program.require(pair, [1.0, -self._steps[side, segment]], -np.inf, 0.0)

    def linear(self, at_anchor: Floats, slope: Floats) -> tuple[Ints, Floats]:
        """The variables and coefficients of some functions that are linear on each segment."""
        along = (self.step[..., None] * slope).reshape(-1, slope.shape[1])
        return np.append(self.taken, self.along), np.vstack([at_anchor, along])

    def point(self, solution: Floats) -> Point:
        taken, along = solution[self.taken], solution[self.along]
        columns = pairwise(self._first_segment)
        segment = np.array(
            [first + taken[first:last].argmax() for first, last in columns], np.int64
        )
        along = np.where(self._counted | (along < _TOLERANCE), np.round(along), along)
        position = np.clip(self._anchor + (along * self.step).sum(axis=0), *self._ends)
        return Point(segment, position[segment])


class MarginProgram(NetworkProgram):
    """Maximises the margin."""

    def __init__(self, network: Network, region: InputRegion, problem: Problem, root: Node) -> None:
        super().__init__()
        start, ends, first = region.start, np.array([region.start, region.stop]), network.first
        step = region.whole.astype(np.float64)
        self._segments = SegmentVariables(self, problem.first_segment, ends, start, step)
        offset, slope = first.offset[region.piece], first.slope[region.piece]
        inputs, weights = self._segments.linear(offset + slope * start[:, None], slope)
        margin, tolerance = self._add_margin(network, problem, inputs, weights, first.bias, root)
        self._highs.changeColCost(margin, -1.0)
        self._highs.changeColBounds(margin, -tolerance, 4 * tolerance + 1e-4)

    def solve(self, deadline: Deadline) -> Point | None:
        """A point whose margin is clearly positive, or else greatest. None if surely negative."""
        outcome, status = run_until(self._highs, deadline), highspy.HighsModelStatus
        if outcome == status.kInfeasible:
            return None
        if outcome == status.kTimeLimit:
            raise deadline.error()
        if outcome != status.kOptimal:
            raise UndecidedError
        return self._segments.point(np.array(self._highs.getSolution().col_value))


def solve_leaf(
    problem: Problem, node: Node, work: Scratch, deadline: Deadline
) -> tuple[Point, float]:
    """The best point and margin of a node with all ReLUs fixed, in the segments of `work.corner`.

    That is a linear program. Its multipliers become the node's duals, so a bound confirms them.
    """
    point, starts, signed = work.corner.copy(), problem.first_unit, np.flatnonzero(node.sign)
    segments, node.dual[signed] = point.segment[problem.columns], 0.0
    layers = np.searchsorted(starts, signed, "right") - 1
    sums = [
        (k, node.sign[unit] * (np.arange(starts[k], starts[k + 1]) == unit))
        for k, unit in zip(layers.tolist(), signed, strict=True)
    ]
    highs, width = quiet_highs(), len(segments)
    highs.setOptionValue("presolve", "off")
    # After the positions come the margin, and how far the signs are broken.
    lower, upper = (
        np.append(node.start[segments], [-np.inf, 0]),
        np.append(node.stop[segments], [np.inf] * 2),
    )
    highs.addVars(width + 2, lower, upper)
    highs.changeColsCost(2, np.array([width, width + 1], np.int32), np.array([-1.0, _PENALTY]))
    for at, (k, objective) in enumerate(sums + [(len(starts) - 2, x) for x in problem.leads]):
        work.before[starts[k] : starts[k + 1]] = objective
        constant = backward(problem, node, work, k, False) - work.tolerance[0]
        constant += work.after[problem.taken_input[segments]].sum()
        row = np.append(
            work.after[problem.position_input[segments]], [0, 1] if at < len(sums) else [-1, 0]
        )
        highs.addRow(-constant, np.inf, len(row), np.arange(len(row), dtype=np.int32), row)
    if run_until(highs, deadline) != highspy.HighsModelStatus.kOptimal:
        return point, -np.inf
    solution = highs.getSolution()
    point.position[problem.columns] = solution.col_value[:width]
    signs, shares = np.split(np.abs(solution.row_dual), [len(signed)])
    node.dual[signed], node.dual[len(problem.bias) :] = signs, shares / shares.sum()
    return point, -highs.getObjectiveValue()
