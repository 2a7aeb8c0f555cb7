"""All that a model gives many rows as one column runs through its values, by one walk of each tree.

A tree is walked with the other columns fixed, and down both sides of each test of the free one. The
leaves that a row reaches then share out the values between them, in *runs*. Passing along the
values, a row's sums change only where a run ends and the next begins.
"""

from typing import Any, NamedTuple

import numpy as np

from suffice.engines.steps import Steps
from suffice.models.grid import MISSING
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes, Trees, goes_left
from suffice.models.vote import CUT, Vote, band_of, tally
from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.jit import borrowing, inlined, kernel

_SOFTMAX_DOUBT = 2.0**-18
"""Of the divisor: scores that are closer may have the same rounded probability."""
_WHOLE_IN_FLOAT32 = 2.0**24
_DOUBTFUL = -1


class _Runs(NamedTuple):
    """For each leaf that is reached: the values and the rows that reach it."""

    tree: Ints
    leaf: Ints
    first: Ints
    end: Ints
    """The positions of the values, as a range."""
    start: Ints
    stop: Ints
    """The rows, as a slice of `members`."""
    members: Int32s


def sweep(trees: Trees, rows: Floats, column: int, values: Floats) -> Steps:
    if len(values) == 1 or not len(rows):
        return _one_value(trees, rows, column, values[0])
    cells = np.ascontiguousarray(trees.grid.cells(rows).T)
    found, members = _walk(trees.nodes, cells, column, trees.grid.column_cells(column, values))
    runs = _Runs(*np.ascontiguousarray(found.T), members)  # type: ignore[call-arg]
    if len(rows) == 1:
        return _tallied(trees, runs)
    entering, leaving = (np.argsort(at, kind="stable") for at in (runs.first, runs.end))
    doubt = _doubt(trees, len(found))
    row, first, sums = _running_sums(trees.vote, runs, entering, leaving, len(rows), not doubt)
    labels = _classes(trees.vote, sums, doubt)
    if len(close := np.flatnonzero(labels == _DOUBTFUL)):
        trials = rows[row[close]]
        trials[:, column] = values[first[close]]
        labels[close] = trees.predict(trials)
    return Steps(row, first, labels, sums)


def _one_value(trees: Trees, rows: Floats, column: int, value: float) -> Steps:
    trials, each = rows.copy(), np.arange(len(rows), dtype=np.int32)
    trials[:, column] = value
    sums, labels = tally(trees.vote, trees.leaves(trials))
    return Steps(each, np.zeros_like(each), labels, sums.T)


def _tallied(trees: Trees, runs: _Runs) -> Steps:
    """One row has few enough steps to add up each in the library's own order."""
    firsts, order = np.unique(runs.first), np.lexsort((runs.first, runs.tree))
    lengths = np.searchsorted(firsts, runs.end) - np.searchsorted(firsts, runs.first)
    leaves = np.repeat(runs.leaf[order].astype(np.uint32), lengths[order])
    sums, labels = tally(trees.vote, leaves.reshape(trees.n_trees, -1))
    return Steps(np.zeros(len(firsts), np.int32), firsts.astype(np.int32), labels, sums.T)


def _doubt(trees: Trees, n_runs: int) -> float:
    """How near to a tie a running sum can be, and the library's sum lie on its other side."""
    if trees.shared(_counts_votes):
        return 0.0
    drift = 4 * n_runs * trees.score_bound * 2.0**-53
    tying = 0.0 if trees.vote.rule == CUT else _SOFTMAX_DOUBT * trees.vote.divisor
    return trees.rounding_error + drift + tying


def _counts_votes(trees: Trees) -> bool:
    """Whether all sums are whole, and so exact. Such forests tie too often to walk them again."""
    vote = trees.vote
    terms = np.append(vote.values[trees.splits.column == LEAF], vote.base)
    small = trees.score_bound < _WHOLE_IN_FLOAT32 and not len(vote.stages.ends)
    return bool(small and (terms == terms.round()).all())


@kernel
def _walk(nodes: Nodes, cells: Int32s, free: int, swept: Int32s) -> tuple[Ints, Int32s]:
    """The fields of `_Runs`. `cells` has a line for each column; `swept` has each value's cell.

    The rows go down a tree together, as a slice of `order` that each test partitions in place.
    """
    n_rows = cells.shape[1]
    order, members = np.arange(n_rows).astype(np.int32), np.empty(0, np.int32)
    found, n_found, n_members = np.empty(0, np.int64), 0, 0
    for tree, root in enumerate(nodes.roots):
        waiting: list[tuple[Any, ...]] = [(np.int64(root), 0, len(swept), 0, n_rows)]
        while waiting:
            node, first, end, start, stop = waiting.pop()
            while nodes.column[node] != LEAF:
                column = nodes.column[node]
                left, right = np.int64(nodes.left[node]), np.int64(nodes.right[node])
                if column == free:
                    turn = _turn(nodes, node, swept, first, end)
                    if turn < end:
                        waiting.append((node, turn, end, start, stop))
                    node, end = left if goes_left(nodes, node, swept[first]) else right, turn
                    continue
                middle = _partition(nodes, node, cells[column], order[start:stop]) + start
                if start < middle < stop:
                    waiting.append((right, first, end, middle, stop))
                node, stop = (left, middle) if start < middle else (right, stop)
            size = stop - start
            if n_members + size > len(members):
                members = np.concatenate((members, np.empty(n_members + size, np.int32)))
            if n_found == len(found):
                found = np.concatenate((found, np.empty(n_found + 6, np.int64)))
            for at in range(size):
                members[n_members + at] = order[start + at]
            for at, field in enumerate((tree, node, first, end, n_members, n_members + size)):
                found[n_found + at] = field
            n_found, n_members = n_found + 6, n_members + size
    return found[:n_found].reshape(-1, 6), members[:n_members]


@borrowing
def _partition(nodes: Nodes, node: int, cells: Int32s, rows: Int32s) -> int:
    """Moves the rows that go left to the front, with no branch, and counts them."""
    n_left = np.uint64(0)
    if nodes.table[node] == NO_SET:
        # Less one, the missing cell wraps round to the greatest of all.
        shift = np.int32(not nodes.missing_left[node])
        cut = np.uint32(nodes.cut[node] - shift)
        for at in range(len(rows)):
            row = rows[at]
            rows[at], rows[n_left] = rows[n_left], row
            n_left += np.uint64(np.uint32(cells[np.uint32(row)] - shift) <= cut)
    else:
        for at in range(len(rows)):
            row = rows[at]
            rows[at], rows[n_left] = rows[n_left], row
            n_left += np.uint64(goes_left(nodes, node, cells[row]))
    return np.int64(n_left)  # type: ignore[return-value]


@borrowing
def _turn(nodes: Nodes, node: int, swept: Int32s, first: int, end: int) -> int:
    """The position of the first value after `first` that goes the other way, or else `end`."""
    side, turn = goes_left(nodes, node, swept[first]), first + 1
    if nodes.table[node] == NO_SET:  # Present values turn once at most, so bisect.
        last = end - (swept[end - 1] == MISSING)
        while turn < last:
            middle = (turn + last) // 2
            if goes_left(nodes, node, swept[middle]) == side:
                turn = middle + 1
            else:
                last = middle
    while turn < end and goes_left(nodes, node, swept[turn]) == side:
        turn += 1
    return turn


@kernel
def _running_sums(
    vote: Vote, runs: _Runs, entering: Ints, leaving: Ints, n_rows: int, exact: bool
) -> tuple[Int32s, Int32s, Floats]:
    """The row, `first` and sums of each step, given the runs in order of `first` and of `end`.

    Where the sums are `exact`, a step that does not change them is left out.
    """
    n_scores, most = len(vote.base), len(runs.members)
    row_of, first_of = np.empty(most, np.int32), np.empty(most, np.int32)
    sums, now = np.empty((most, n_scores)), np.empty((n_scores, n_rows))
    shown = np.full((n_rows, n_scores), np.nan)
    for score in range(n_scores):
        now[score] = vote.base[score]
    latest, n_steps, n_entered, n_left = np.full(n_rows, -1), 0, 0, 0
    while n_entered < len(entering):
        first, before = runs.first[entering[n_entered]], n_entered
        while runs.end[leaving[n_left]] <= first:
            _add(vote, runs, leaving[n_left], -1.0, now)
            n_left += 1
        while n_entered < len(entering) and runs.first[entering[n_entered]] == first:
            _add(vote, runs, entering[n_entered], 1.0, now)
            n_entered += 1
        for run in entering[before:n_entered]:
            for at in range(runs.start[run], runs.stop[run]):
                row, differs = np.uint32(runs.members[at]), not exact
                row_of[n_steps], first_of[n_steps] = row, first
                for score in range(n_scores):
                    differs |= shown[row, score] != now[score, row]
                    sums[n_steps, score] = shown[row, score] = now[score, row]
                n_steps += differs & (latest[row] != first)  # Else the next overwrites this one.
                latest[row] = first
    return row_of[:n_steps], first_of[:n_steps], sums[:n_steps]


@inlined
def _add(vote: Vote, runs: _Runs, run: int, sign: float, sums: Floats) -> None:
    for k in range(vote.values.shape[1]):
        value = sign * vote.values[runs.leaf[run], k]
        if value != 0:
            score = vote.first_score[runs.tree[run]] + k
            for at in range(runs.start[run], runs.stop[run]):
                sums[score, np.uint32(runs.members[at])] += value


@kernel
def _classes(vote: Vote, sums: Floats, doubt: float) -> Ints:
    """The class of each line of sums; `_DOUBTFUL` where it is less than `doubt` from changing."""
    labels = np.empty(len(sums), np.int64)
    for step in range(len(sums)):
        lead = np.inf
        if vote.rule == CUT:
            label = band_of(vote, sums[step, 0])
            for cut in vote.cuts:
                lead = min(lead, abs(sums[step, 0] - cut))
        else:
            label, best = 0, sums[step, 0]
            for score in range(1, sums.shape[1]):
                ahead = sums[step, score] - best
                label, lead = (score, ahead) if ahead > 0 else (label, min(lead, -ahead))
                best = max(best, sums[step, score])
        labels[step] = _DOUBTFUL if lead < doubt else label
    return labels
