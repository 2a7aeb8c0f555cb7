"""The nearest row of some classes, among those that can occur: best-first branch and bound.

A node is a rival class and a box. It is searched within a radius that grows, since the units are
then tightly bounded and each empty ball raises the lower bound. The 0/1 program is a relaxation:
what it proves holds, but its point counts only once it is repaired into a real row.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suffice.engines.base import Closest
from suffice.engines.constraints.relations import Definition, Group, Relations
from suffice.engines.networks import repair as refining
from suffice.engines.networks.options import Ball, RowOptions, inputs_of, on_columns
from suffice.engines.networks.region import Point, Varying, spans_of
from suffice.engines.networks.relaxation import RowProgram
from suffice.engines.networks.repair import Repair, leaves
from suffice.engines.networks.search import RegionSearch
from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.formulas import Junction, Membership, Predicate
from suffice.schema.steps import Stepped
from suffice.schema.table import Schema
from suffice.schema.valueset import Box, ValueSet
from suffice.search.oracle import UndecidedError

PROVED_GAP = 1e-3
"""The share of the distance that rounding may leave between it and the bound of a proof."""
_CLOSED_GAP = 1e-4
_GROWTH = {"network": 1.5, "linear": 4.0}
"""Of the radius. Only units that may be on or off make a wide ball slow to search."""
_FIRST_RADIUS = 1 / 32
_FIRST_ROW_SHARE = 0.25
_ON_A_STEP = 1e-3
_MOST_NODES = 2_000
_MOST_EXCLUDED = 200
_OUTWARDS = 1 + 1e-12


class _Node(NamedTuple):
    bound: float
    turn: int
    rival: int
    box: Box


class ClosestSearch:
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
        self._search, self._box = search, box
        self._schema = schema = search.regions.schema if domain is None else domain.schema
        self._relations = Relations(schema.columns, []) if domain is None else Relations.of(domain)
        self._classes, self._distance = classes, distance
        self._extended = _on_extended_rows(distance, schema)
        self._repair = Repair(
            search.network, schema, domain, self._relations, box, classes, distance
        )
        self._row: Floats | None = None
        self._limit = below
        """The distance of `_row`, once there is one."""
        self._growth = _GROWTH[search.network.name]
        self._farthest = _farthest(box, distance)
        self._waiting: list[_Node] = []
        self._turns = itertools.count()
        self._given_up = math.inf
        """The least bound of a node that nothing more can be done for."""
        self._cuts, self._excluded = refining.Cuts(schema), 0
        self._predicates: list[Predicate] = []

    def run(self, deadline: Deadline) -> Closest:
        self._start(deadline)
        for _ in range(_MOST_NODES):
            if not self._waiting or self._closed(self._waiting[0].bound) or deadline.expired:
                break
            node = heapq.heappop(self._waiting)
            try:
                self._visit(node, deadline)
            except (TimeLimitError, UndecidedError):
                self._given_up = min(self._given_up, node.bound)
        bound = min(self._limit, self._given_up, *(node.bound for node in self._waiting[:1]))
        return Closest(self._row, bound, self._closed(bound, PROVED_GAP))

    def _start(self, deadline: Deadline) -> None:
        """The oracle for boxes often shows at once that there is no row, or leads to a first."""
        search, row = self._search, self._distance.row
        box = self._within(self._box, self._limit)
        if box is None:
            return
        inputs = inputs_of(self._schema)
        region = search.regions.of_box(tuple(box[j] for j in inputs))
        with suppress(TimeLimitError, UndecidedError):
            near = self._extended.row[inputs]
            found = search.find(region, self._classes, near, deadline.share(_FIRST_ROW_SHARE))
            if found is None:
                return
            values = np.array(
                [_nearest(*pair) for pair in zip(box, self._extended.row, strict=True)]
            )
            values[inputs] = found
            self._offer(values[: len(row)], deadline)
        if self._closed(0.0):
            return
        d = self._distance
        apart = (d.fee > 0) | ((d.owner >= 0) & (d.size is not None))
        # A value between two steps is an option to itself, so that the others can be counted.
        apart |= [isinstance(c, Stepped) and c.is_between for c in self._schema.columns]
        for j in np.flatnonzero(apart).tolist():
            self._cuts.around(j, ValueSet.point(self._extended.row[j]))
        for relation in self._relations.all:
            if not isinstance(relation, Definition):
                self._require(_one_of(relation) if isinstance(relation, Group) else relation)
        rivals = search.network.contest(self._classes)[0]
        for rival in search.likeliest_first(rivals, self._extended.row[inputs]):
            self._push(0.0, rival, self._box)

    def _visit(self, node: _Node, deadline: Deadline) -> None:
        top = min(self._limit, self._farthest)
        radius = max(self._growth * node.bound, _FIRST_RADIUS * min(top, 1.0))
        radius = top if radius * math.sqrt(self._growth) > top else radius
        beyond = math.inf if radius >= self._farthest else radius
        box = self._within(node.box, radius)
        try:
            relaxation = (
                None if box is None else self._relaxation(box, node.rival, radius, deadline)
            )
            point, bound = relaxation[1].solve(deadline) if relaxation else (None, math.inf)
        except UndecidedError:
            # A divisor near zero gives values too large to work with.
            formulas = (each.derived.formula for each in self._relations.definitions.values())
            divisors = [j for formula in formulas for j in refining.divisors(formula)]
            if self._split(node, divisors, self._extended.row):
                return
            raise
        node = node._replace(bound=max(node.bound, min(bound, beyond)))
        if relaxation is None or point is None:
            self._push(node.bound, node.rival, node.box)
            return
        self._offer(point.position[: len(node.box)], deadline)
        if self._closed(node.bound) or deadline.expired or radius > 2 * self._growth * self._limit:
            self._push(node.bound, node.rival, node.box)
        elif not self._refine(node, *relaxation, point, deadline):
            self._given_up = min(self._given_up, node.bound)

    def _relaxation(
        self, box: Box, rival: int, radius: float, deadline: Deadline
    ) -> tuple[RowOptions, RowProgram] | None:
        """None if bounds alone show that the rival cannot win within the radius."""
        search, network = self._search, self._search.network
        options = RowOptions.of(
            search.regions, self._schema, self._cuts.applied(box), self._extended
        )
        if options is None or options.cost[options.nearest].sum() > radius * _OUTWARDS:
            return None
        # If every class is wanted, the rival need only equal itself.
        margins = search.margin_network(rival, network.contest(self._classes)[1] or (rival,))
        problem = margins.problem(Varying(network, options.region))
        base = margins.first_units(options.base)
        problem = problem._replace(bias=np.append(base, problem.bias[len(base) :]))
        lower, upper = Ball(options, margins, radius).bounds(problem, deadline)
        lower, upper = lower - problem.error, upper + problem.error
        if upper[problem.first_unit[-2] :].min() < 0:
            return None
        program = RowProgram(options, margins, problem, (lower, upper), radius)
        program.restrict(self._schema, self._predicates, self._distance)
        return options, program

    def _refine(
        self,
        node: _Node,
        options: RowOptions,
        program: RowProgram,
        point: Point,
        deadline: Deadline,
    ) -> bool:
        """Deals with a point that is nearer than any row so far. False if nothing more helps."""
        schema, values, width = self._schema, point.position, len(node.box)
        curved = self._cuts.along_curves(options, point, self._extended.row)
        wrong = refining.misderived(schema, options, values)
        if self._split(node, [j for at in wrong for j in program.rules.loose.get(at, ())], values):
            return True
        if not curved:
            if (clear := program.solve_clearly(deadline)) is not None:
                self._offer(clear.position[:width], deadline)
            if self._closed(node.bound, PROVED_GAP):
                return False
            row = self._repair.stored(values[:width])
            step = options.step[point.option][:width]
            between = (step > 0) & ~np.isclose(row, values[:width], 0, _ON_A_STEP * step, True)
            if options.finite and self._split(node, np.flatnonzero(between).tolist(), values):
                return True
            if not self._exclude(row, options):
                return False
        self._push(node.bound, node.rival, node.box)
        return True

    def _exclude(self, row: Floats, options: RowOptions) -> bool:
        """Rules out a point that only rounding let through, if it then has no near twin."""
        extended = self._schema.extended(row[None])
        broken = [clause for clause in self._repair.clauses if not clause(extended)[0]]
        self._excluded += 1
        if self._excluded > _MOST_EXCLUDED:
            return False
        if broken:
            self._require(refining.other_than_row(row, self._sources(broken[0].columns)))
        elif not self._repair.occurring(row[None])[0]:
            self._require(refining.other_than_row(row, range(len(row))))
        elif options.finite and not self._repair.counts(row):
            first = self._search.network.first
            self._require(refining.other_than_inputs(first, self._schema, extended[0]))
        else:
            return False
        return True

    def _offer(self, values: Floats, deadline: Deadline) -> None:
        repair = self._repair
        row: Floats | None = repair.mended(repair.stored(values))
        assert row is not None
        counts = False
        with suppress(UndecidedError):
            counts = repair.counts(row)
        if (row := row if counts else repair.nudged(row)) is not None:
            row = repair.pulled_in(row, deadline)
            if (distance := self._distance.of(row)) < self._limit:
                self._row, self._limit = row, distance

    def _require(self, predicate: Predicate) -> None:
        self._predicates.append(predicate)
        for test in leaves([predicate]):
            if isinstance(test, Membership):
                self._cuts.around(test.column, test.values)

    def _split(self, node: _Node, columns: Iterable[int], at: Floats) -> bool:
        """In one of the sources of these columns."""
        reached = self._near(node.box, self._limit)
        parts = refining.split(reached, self._sources(columns), self._box, at, self._distance.row)
        for part in parts:
            self._push(node.bound, node.rival, part)
        return bool(parts)

    def _sources(self, columns: Iterable[int]) -> list[int]:
        return sorted(j for j in self._relations.sources(columns) if j < len(self._box))

    def _push(self, bound: float, rival: int, box: Box) -> None:
        heapq.heappush(self._waiting, _Node(bound, next(self._turns), rival, box))

    def _closed(self, bound: float, gap: float = _CLOSED_GAP) -> bool:
        return bound >= self._limit * (1 - gap)

    def _within(self, box: Box, radius: float) -> Box | None:
        """A box around the extended rows that may occur within a radius, if there are any."""
        near, relations = self._near(box, radius), self._relations
        if any(values.empty for values in near):
            return None
        return relations.narrowed(relations.extended(near)).box

    def _near(self, box: Box, radius: float) -> Box:
        """Without the values that alone cost more than the radius."""
        d = self._distance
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
    costs = on_columns(distance, column).terms(np.array([low, high])).max(axis=0)
    most = np.zeros(len(box))
    np.maximum.at(most, column, np.where(np.isinf(costs) & (low == high), 0.0, costs))
    return float(most.sum()) * _OUTWARDS


def _nearest(values: ValueSet, value: float) -> float:
    if values.has(value) or not values.spans:
        return value if values.spans else math.nan
    return min((end for span in values.spans for end in span), key=lambda end: abs(end - value))


def _on_extended_rows(distance: Distance, schema: Schema) -> Distance:
    """Derived columns cost nothing themselves."""
    d, row = distance, schema.extended(distance.row[None])[0]
    extra = 0, len(row) - len(d.row)
    slope, fee, gap = (np.pad(part, extra) for part in (d.slope, d.fee, d.gap))
    return Distance(row, slope, fee, gap, np.pad(d.owner, extra, constant_values=-1))


def _one_of(group: Group) -> Predicate:
    cells = (map(ValueSet.point, row) for row in group.combinations.tolist())
    rows = (Junction(tuple(map(Membership, group.positions, each))) for each in cells)
    return Junction(tuple(rows), either=True)
