"""The nearest feasible row of some classes, by branch and bound over a MILP relaxation.

A node is a rival class and a box. It is searched within a radius that grows geometrically: a small
ball bounds the units tightly, and an empty one raises the lower bound. The MILP's bound holds, but
its point counts only once it is repaired. While a gap remains, the relaxation is refined by spatial
branching, by more breakpoints on curves, or by a no-good cut.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suffice.engines.base import Closest
from suffice.engines.constraints.nearest import NearestSearch, nearest_value
from suffice.engines.constraints.relations import Definition, Group, Relations, inputs_of
from suffice.engines.networks.ball import Ball, RowSegments
from suffice.engines.networks.region import Point, spans_of
from suffice.engines.networks.relaxation import RowProgram
from suffice.engines.networks.repair import Repair, leaves
from suffice.engines.networks.search import RegionQuery, RegionSearch
from suffice.errors import TimeLimitError
from suffice.models.layers import NO_PIECE, FirstLayer
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.formulas import Arithmetic, Formula, Junction, Membership, Predicate
from suffice.schema.steps import Stepped
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet
from suffice.search.oracle import UndecidedError

PROVED_GAP = 1e-3
"""The relative gap at which a row counts as proved nearest. Rounding may leave this much."""
_GROWTH = {"network": 1.5, "linear": 4.0}
"""Of the radius. Only unstable ReLUs make a wide ball slow to search."""
_FIRST_RADIUS = 1 / 32
_FIRST_ROW_SHARE = 0.25
_INTEGRALITY = 1e-3
_MOST_NO_GOODS = 200
_OUTWARDS = 1 + 1e-12
_PARTS = 8
_FINEST = 1e-9
"""A range is not split once it is this small a share of the whole, or of the move along a curve."""
_MISMATCH = 1e-5
"""The share of its range by which a relaxed derived value may differ from the true one."""
_LEAST_SHARE = 0.1
_FINITE = ValueSet.between(-np.finfo(np.float64).max, np.finfo(np.float64).max)


class _Node(NamedTuple):
    rival: int
    box: Box


class ClosestSearch(NearestSearch[_Node]):
    gap = 1e-4
    max_nodes = 2_000
    newest_first = False

    def __init__(
        self,
        search: RegionSearch,
        domain: Domain | None,
        box: Box,
        classes: Sequence[int],
        distance: Distance,
        below: float,
    ) -> None:
        """Without a `domain`, every row of the box can occur."""
        super().__init__(distance, below)
        self._search, self._box, self._classes = search, box, classes
        self._schema = schema = search.regions.schema if domain is None else domain.schema
        self._relations = Relations(schema.columns, []) if domain is None else Relations.of(domain)
        self._extended = self._relations.extended_distance(distance)
        self._repair = Repair(
            search.network, schema, domain, self._relations, box, classes, distance
        )
        self._growth = _GROWTH[search.network.name]
        self._farthest = _farthest(box, distance)
        self._breakpoints, self._no_goods = _Breakpoints(schema), 0
        self._predicates: list[Predicate] = []

    def run(self, deadline: Deadline) -> Closest:
        self._start(deadline)
        found = super().run(deadline)
        return found._replace(proved=self._proves(found.lower_bound))

    def visit(self, node: _Node, bound: float, deadline: Deadline) -> None:
        try:
            self._widen(node, bound, deadline)
        except (TimeLimitError, UndecidedError):
            self.leaf(bound)

    def _start(self, deadline: Deadline) -> None:
        """Pushes the roots, unless plain verification shows that the box has no wanted row.

        If it finds one, that often repairs into a first incumbent.
        """
        search = self._search
        box = self._within(self._box, self.cutoff)
        if box is None:
            return
        inputs = inputs_of(self._schema)
        region = search.regions.of_box(tuple(box[j] for j in inputs))
        with suppress(TimeLimitError, UndecidedError):
            near = self._extended.row[inputs]
            found = search.find(region, self._classes, near, deadline.share(_FIRST_ROW_SHARE))
            if found is None:
                return
            values = np.array(list(map(nearest_value, box, self._extended.row.tolist())))
            values[inputs] = found
            self._offer_near(values, deadline)
        if self.prunes(0.0):
            return
        d = self.distance
        apart = (d.fee > 0) | ((d.owner >= 0) & (d.size is not None))
        # An own value that is off the steps gets its own segment, so the others can be integers.
        apart |= [isinstance(c, Stepped) and c.is_between for c in self._schema.columns]
        for j in np.flatnonzero(apart).tolist():
            self._breakpoints.around(j, ValueSet.point(self._extended.row[j]))
        for relation in self._relations.all:
            if not isinstance(relation, Definition):
                self._require(_one_of(relation) if isinstance(relation, Group) else relation)
        rivals = search.network.contest(self._classes)[0]
        for rival in search.likeliest_first(rivals, self._extended.row[inputs]):
            self.push(_Node(rival, self._box), 0.0)

    def _widen(self, node: _Node, bound: float, deadline: Deadline) -> None:
        """Solves the node's relaxation in the next ball beyond its bound."""
        top = min(self.cutoff, self._farthest)
        radius = max(self._growth * bound, _FIRST_RADIUS * min(top, 1.0))
        radius = top if radius * math.sqrt(self._growth) > top else radius
        beyond = math.inf if radius >= self._farthest else radius
        box = self._within(node.box, radius)
        try:
            relaxation = (
                None if box is None else self._relaxation(box, node.rival, radius, deadline)
            )
            point, least = relaxation[1].solve(deadline) if relaxation else (None, math.inf)
        except UndecidedError:
            # A divisor near zero gives values too large to work with.
            formulas = (each.derived.formula for each in self._relations.definitions.values())
            divisors = [j for formula in formulas for j in _divisors(formula)]
            if self._branch(node, bound, divisors, self._extended.row):
                return
            raise
        bound = max(bound, min(least, beyond))
        if relaxation is None or point is None:
            self.push(node, bound)
            return
        self._offer_near(point.position, deadline)
        if self.prunes(bound) or deadline.expired or radius > 2 * self._growth * self.cutoff:
            self.push(node, bound)
        elif not self._refine(node, bound, *relaxation, point, deadline):
            self.leaf(bound)

    def _relaxation(
        self, box: Box, rival: int, radius: float, deadline: Deadline
    ) -> tuple[RowSegments, RowProgram] | None:
        """None if bounds alone show that the rival cannot win within the radius."""
        search, network, box = self._search, self._search.unrolled, self._breakpoints.applied(box)
        segments = RowSegments.of(search.regions, network.first, self._schema, box, self._extended)
        if segments is None or segments.cost[segments.nearest].sum() > radius * _OUTWARDS:
            return None
        near = self._extended.row[inputs_of(self._schema)]
        query = RegionQuery(search, segments.region, self._classes, near, deadline)
        problem, node = query.problem(rival), query.root
        if Ball(segments, radius).tighten(problem, node, query.work, deadline) < 0:
            return None
        program = RowProgram(segments, network, problem, node, radius)
        program.restrict(self._schema, self._predicates, self.distance)
        return segments, program

    def _refine(
        self,
        node: _Node,
        bound: float,
        segments: RowSegments,
        program: RowProgram,
        point: Point,
        deadline: Deadline,
    ) -> bool:
        """Cuts off a relaxed optimum that beats the incumbent. False if nothing can."""
        schema, values, width = self._schema, point.position, len(node.box)
        curved = self._breakpoints.along_curves(segments, point, self._extended.row)
        wrong = _misderived(schema, segments, values)
        factors = [j for at in wrong for j in program.encoder.inexact.get(at, ())]
        if self._branch(node, bound, factors, values):
            return True
        if not curved:
            if (strict := program.solve_strictly(deadline)) is not None:
                self._offer_near(strict.position, deadline)
            if self._proves(bound):
                return False
            row = self._repair.rounded(values[:width])
            step = segments.step[point.segment][:width]
            between = (step > 0) & ~np.isclose(row, values[:width], 0, _INTEGRALITY * step, True)
            fractional = np.flatnonzero(between).tolist()
            if segments.finite and self._branch(node, bound, fractional, values):
                return True
            if not self._exclude(row, segments):
                return False
        self.push(node, bound)
        return True

    def _exclude(self, row: Floats, segments: RowSegments) -> bool:
        """Adds a no-good cut for an infeasible point that only the tolerances let through."""
        extended = self._schema.extended(row[None])
        broken = [clause for clause in self._repair.clauses if not clause(extended)[0]]
        self._no_goods += 1
        if self._no_goods > _MOST_NO_GOODS:
            return False
        if broken:
            self._require(_other_than_row(row, self._sources(broken[0].columns)))
        elif not self._repair.occurring(row[None])[0]:
            self._require(_other_than_row(row, range(len(row))))
        elif segments.finite and not self._repair.is_feasible(row):
            first = self._search.unrolled.first
            self._require(_other_than_inputs(first, self._schema, extended[0]))
        else:
            return False
        return True

    def _offer_near(self, values: Floats, deadline: Deadline) -> None:
        if (row := self._repair.feasible_near(values[: len(self._box)], deadline)) is not None:
            self.offer(row)

    def _require(self, predicate: Predicate) -> None:
        self._predicates.append(predicate)
        for test in leaves([predicate]):
            if isinstance(test, Membership):
                self._breakpoints.around(test.column, test.values)

    def _branch(self, node: _Node, bound: float, columns: Iterable[int], at: Floats) -> bool:
        """Spatial branching on a source of these columns. False if none can be split."""
        reached = self._near(node.box, self.cutoff)
        parts = _split(reached, self._sources(columns), self._box, at, self.distance.row)
        for part in parts:
            self.push(_Node(node.rival, part), bound)
        return bool(parts)

    def _sources(self, columns: Iterable[int]) -> list[int]:
        return sorted(j for j in self._relations.sources(columns) if j < len(self._box))

    def _proves(self, bound: float) -> bool:
        return bound >= self.cutoff * (1 - PROVED_GAP)

    def _within(self, box: Box, radius: float) -> Box | None:
        """The box cut to a radius, extended and narrowed. None if that is infeasible."""
        near, relations = self._near(box, radius), self._relations
        if any(values.empty for values in near):
            return None
        return relations.narrowed(relations.extended(near)).box

    def _near(self, box: Box, radius: float) -> Box:
        """Without the values that alone cost more than the radius."""
        d = self.distance
        costs = zip(*(part.tolist() for part in (d.row, d.slope, d.fee, d.gap)), strict=True)
        return tuple(
            column.tightened(values & _affordable(radius * _OUTWARDS, *cost))
            for column, values, cost in zip(self._schema.columns, box, costs, strict=True)
        )


def _affordable(radius: float, own: float, slope: float, fee: float, gap: float) -> ValueSet:
    numbers = ValueSet.between(-math.inf, math.inf)
    if math.isnan(own):
        return ValueSet(numbers.spans if gap <= radius else (), missing=True)
    if fee > radius:
        numbers = ValueSet.point(own)
    elif slope and (reach := (radius - fee) / slope) < math.inf:
        ends = math.nextafter(own - reach, -math.inf), math.nextafter(own + reach, math.inf)
        numbers = ValueSet.between(*ends)
    return ValueSet(numbers.spans, missing=gap <= radius)


def _farthest(box: Box, distance: Distance) -> float:
    """No row of the box is farther, unless it is infinitely far."""
    column, low, high = spans_of(box)
    costs = distance.on(column.tolist()).terms(np.array([low, high])).max(axis=0)
    most = np.zeros(len(box))
    np.maximum.at(most, column, np.where(np.isinf(costs) & (low == high), 0.0, costs))
    return float(most.sum()) * _OUTWARDS


def _one_of(group: Group) -> Predicate:
    cells = (map(ValueSet.point, row) for row in group.combinations.tolist())
    rows = (Junction(tuple(map(Membership, group.positions, each))) for each in cells)
    return Junction(tuple(rows), either=True)


class _Breakpoints:
    """For each column of an extended row, values after which a new segment begins."""

    def __init__(self, schema: Schema) -> None:
        self._columns = schema.extended_columns
        self._cuts: dict[int, Floats] = {}

    def around(self, column: int, values: ValueSet) -> None:
        for low, high in values.spans:
            self._add(column, [math.nextafter(low, -math.inf), high])

    def along_curves(self, segments: RowSegments, point: Point, row: Floats) -> bool:
        """Cuts the curved segments of a point into parts. Whether there were any."""
        low, high = segments.ends[:, point.segment]
        curved = np.flatnonzero(segments.band[point.segment].any(axis=1))
        moves = np.nan_to_num(np.abs(high[curved] - row[curved]), posinf=0.0)
        coarse = curved[high[curved] - low[curved] > _FINEST * moves].tolist()
        for column in coarse:
            self._add(column, np.linspace(low[column], high[column], _PARTS + 1))
        return bool(coarse)

    def applied(self, box: Box) -> Box:
        """The same values, in spans that may touch."""
        return tuple(
            _cut(self._columns[j], values, self._cuts[j]) if j in self._cuts else values
            for j, values in enumerate(box)
        )

    def _add(self, column: int, values: Iterable[float]) -> None:
        self._cuts[column] = np.union1d(self._cuts.get(column, []), list(values))


def _cut(column: Column, values: ValueSet, cuts: Floats) -> ValueSet:
    spans: list[tuple[float, float]] = []
    for low, high in values.spans:
        inner = cuts[(low <= cuts) & (cuts < high)]
        lows = column.ceil(np.append(low, np.nextafter(inner, np.inf)))
        highs = column.floor(np.append(inner, high))
        spans += zip(lows[lows <= highs].tolist(), highs[lows <= highs].tolist(), strict=True)
    return ValueSet(tuple(spans), values.missing)


def _other_than_row(row: Floats, columns: Iterable[int]) -> Predicate:
    return Junction(tuple(~Membership(j, ValueSet.point(row[j])) for j in columns), either=True)


def _other_than_inputs(first: FirstLayer, schema: Schema, row: Floats) -> Predicate:
    """A no-good cut for all rows that give the network the same inputs as this extended row."""
    inputs, alike = inputs_of(schema), []
    for column, piece in zip(inputs.tolist(), first.locate(row[None, inputs])[0][0], strict=True):
        flat = piece != NO_PIECE and not np.any([first.slope[piece], first.slope_error[piece]])
        whole_piece = ValueSet.between(first.low[piece], first.high[piece]) if flat else ValueSet()
        alike.append(Membership(column, whole_piece | ValueSet.point(row[column])))
    return ~Junction(tuple(alike))


def _misderived(schema: Schema, segments: RowSegments, values: Floats) -> list[int]:
    """The derived columns whose relaxed values are not what their sources give."""
    true, wrong = schema.extended(values[None, : len(schema.columns)])[0], []
    for column in range(len(schema.columns), len(values)):
        ends = segments.ends[:, segments.of_column(column)]
        width = np.ptp(ends[np.isfinite(ends)]) if np.isfinite(ends).any() else 0.0
        if not np.isclose(true[column], values[column], 0.0, _MISMATCH * width, equal_nan=True):
            wrong.append(column)
    return wrong


def _divisors(formula: Formula) -> frozenset[int]:
    if not isinstance(formula, Arithmetic):
        return frozenset()
    right = formula.right.columns if formula.sign == "/" else _divisors(formula.right)
    return _divisors(formula.left) | right


def _split(box: Box, columns: Iterable[int], whole: Box, at: Floats, row: Floats) -> list[Box]:
    """Splits the column whose range is widest relative to `whole`. Nothing if all are tiny."""
    parts = {j: found for j in sorted(columns) if (found := _parts(box[j], at[j], row[j]))}
    share, j = max(((_share(box[j], whole[j]), j) for j in parts), default=(0.0, 0))
    if share < _FINEST:
        return []
    return [(*box[:j], part, *box[j + 1 :]) for part in parts[j]]


def _share(values: ValueSet, whole: ValueSet) -> float:
    if values & _FINITE != values:
        return math.inf
    (low, high), (least, most) = _hull(values), _hull(whole & _FINITE)
    return (high - low) / (most - least)


def _hull(values: ValueSet) -> tuple[float, float]:
    return values.spans[0][0], values.spans[-1][1]


def _parts(values: ValueSet, at: float, own: float) -> list[ValueSet]:
    """Splits off missing and infinite values first, then by sign, and only then near `at`."""
    odd = [ValueSet.point(each) for each in (math.nan, -math.inf, math.inf)]
    by_sign = [ValueSet.point(0.0), *(ValueSet((span,)) for span in (~ValueSet.point(0.0)).spans)]
    for sides in ([*odd, _FINITE], by_sign):
        if len(parts := _within(values, sides)) > 1:
            return parts
    if not values.spans or len(set(_hull(values))) == 1:
        return []
    low, high = _hull(values)
    if at != own or not low < at < high:
        margin = _LEAST_SHARE * (high - low)
        at = min(max(low + margin, at), high - margin, math.nextafter(high, -math.inf))
    below = ValueSet.between(-math.inf, at)
    return _within(values, [below, ~below])


def _within(values: ValueSet, sides: list[ValueSet]) -> list[ValueSet]:
    return [part for side in sides if not (part := values & side).empty]
