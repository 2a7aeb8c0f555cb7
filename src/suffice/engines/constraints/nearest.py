"""Best-first branch and bound for the nearest row.

It keeps the incumbent, the open nodes and the global lower bound. A subclass says what a node is,
and how to bound it, find rows in it and branch on it.
"""

import heapq
import math
from abc import ABC, abstractmethod
from itertools import count
from typing import Generic, TypeVar

import numpy as np

from suffice.engines.base import DISTANCE_ROUNDING, Closest
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.valueset import Box, ValueSet

Node = TypeVar("Node")


class NearestSearch(ABC, Generic[Node]):
    gap = DISTANCE_ROUNDING / 2
    """A node is pruned if its bound is within this share of the cutoff."""
    max_nodes = math.inf
    max_queued = math.inf
    """Nodes that do not fit in the queue are searched depth first."""
    newest_first = True
    """The order among nodes of equal bound."""

    def __init__(self, distance: Distance, below: float) -> None:
        self.distance = distance
        self.incumbent: Floats | None = None
        self.cutoff = below
        """Only nearer rows are wanted. It is the incumbent's distance, once there is one."""
        self._queue: list[tuple[float, int, Node]] = []
        self._stack: list[tuple[float, int, Node]] = []
        self._serial = count()
        self._leaf_bound = math.inf

    @abstractmethod
    def visit(self, node: Node, bound: float, deadline: Deadline) -> None:
        """Must `push` nodes that cover the node's rows below the cutoff, or else call `leaf`."""

    def run(self, deadline: Deadline) -> Closest:
        """The lower bound holds however early the search stops."""
        visited = 0
        while (self._stack or self._queue) and visited < self.max_nodes and not deadline.expired:
            bound, _, node = self._stack.pop() if self._stack else heapq.heappop(self._queue)
            visited += 1
            if self.prunes(bound):
                self.leaf(bound)
            else:
                self.visit(node, bound, deadline)
        open_bounds = (bound for bound, _, _ in (*self._queue, *self._stack))
        return Closest(self.incumbent, min(self.cutoff, self._leaf_bound, *open_bounds))

    def push(self, node: Node, bound: float) -> None:
        serial = next(self._serial)
        entry = bound, -serial if self.newest_first else serial, node
        if len(self._queue) < self.max_queued:
            heapq.heappush(self._queue, entry)
        else:
            self._stack.append(entry)

    def leaf(self, bound: float) -> None:
        """Records the bound of a node that is not branched on, whether pruned or given up."""
        self._leaf_bound = min(self._leaf_bound, bound)

    def offer(self, row: Floats) -> None:
        """A feasible row becomes the incumbent if it is nearer than the cutoff."""
        if (distance := self.distance.of(row)) < self.cutoff:
            self.incumbent, self.cutoff = row, distance

    def prunes(self, bound: float) -> bool:
        return bound >= self.cutoff * (1 - self.gap)


def nearest_point(box: Box, distance: Distance) -> Floats:
    """The nearest row of the box, whether or not it can occur."""
    point = np.array(list(map(nearest_value, box, distance.row.tolist())))
    gaps = np.array([values.missing for values in box]) & (distance.gap < distance.terms(point))
    return np.where(gaps, np.nan, point)


def nearest_value(values: ValueSet, own: float) -> float:
    if values.has(own):
        return own
    own = 0.0 if math.isnan(own) else own
    ends = (min(max(own, low), high) for low, high in values.spans)
    return min(ends, key=lambda end: abs(end - own), default=math.nan)


def zero_distance(row: Floats) -> Distance:
    """Under it every row is nearest, so a search for the nearest stops at the first it finds."""
    zeros = np.zeros(len(row))
    return Distance(row, zeros, zeros, zeros, zeros.astype(np.int64))
