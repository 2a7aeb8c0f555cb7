"""Rules a class out of most of a region of a composite model, by branch and bound on boxes.

In a box, each tree is bounded as a function of the first feature that it still asks about. Those
functions are added up feature by feature, which bounds each member's sum, and interval arithmetic
then bounds the score. A box that stays open is split at a test. What is left are small boxes in
which no tree asks anything, and on those a program is quick.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from suffice.checker.instance import Budget, Instance, Radius, WantedRow, differs
from suffice.checker.programs.composite import alone, band_of, common_cells, rounding_of, same_ends
from suffice.checker.programs.program import cut_spans
from suffice.checker.programs.segments import segments_of
from suffice.checker.programs.solving import extended_region
from suffice.models.composite import Composite, Ends, Raw, Score, steps_of
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined, kernel
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet

FEW_TESTS = 100
"""With no more tests left in the trees, a program for the whole region is quick."""
_TIME_SHARE = 0.8
_MOST_PARTS = 100
_MOST_AT_ONCE = 256
_OWN_ROUNDING = 1e-11
_FIRST_TEST_BLAME = 2.0
"""A tree's first test makes no bound loose, but splitting there settles the most."""


@by_reference
class _Sums(NamedTuple):
    """The members' sums, on cells that are numbered through all features."""

    first_cell: Ints
    terms: Floats
    """(sums, 2, cells). The least and the greatest that a linear member adds in each."""
    first_tree: Ints
    roots: Ints
    feature: Ints
    """`LEAF` at a leaf. This and the next three are by node."""
    children: Ints
    value: Floats
    table: Ints
    """Added to a cell, it gives the node's place in the next two."""
    side: Bools
    run_end: Int32s
    """The last cell from here on that goes to the same side."""
    blame: Floats
    """What a unit of each sum counts for in choosing a split."""
    costs: Floats
    """(limits, cells). As shares of each limit, so that they must not add up to more than 1."""


def open_parts(
    instance: Instance, wanted: WantedRow, budget: Budget | None, radius: Radius | None
) -> Iterator[Domain]:
    """Parts of the region that hold all wanted rows. Failing small ones, it is the whole."""
    case, region = instance.extended(wanted.region.schema), extended_region(wanted.region)
    form, deadline = cast(Composite, case.form), instance.deadline.share(_TIME_SHARE)
    if wanted.or_absent or 0 in region.sizes or not form.ensembles:
        yield wanted.region
        return
    raws = [step for step in steps_of(form.scores) if isinstance(step, Raw)]
    cells, terms, offsets = _cells_and_terms(case, region, raws)
    sums = _laid_out(case, region, raws, cells, terms)
    sums = sums._replace(costs=_costs(instance, wanted.region, cells, budget, radius))
    waiting = [(np.column_stack([sums.first_cell[:-1], sums.first_cell[1:] - 1]), sums.roots)]
    classes, n_seen, n_parts = wanted.outcome.classes(form.n_classes), 0, 0
    is_large = _n_tests(sums) > FEW_TESTS
    while waiting and is_large and n_parts < _MOST_PARTS and not deadline.expired:
        count = min(_MOST_AT_ONCE, 2 + n_seen // 64)  # Few at first, to reach a row sooner.
        boxes, nodes = map(np.array, zip(*waiting[-count:], strict=True))
        del waiting[-count:]
        ends, splits = _bound(sums, boxes, nodes)
        if not n_seen:
            sums.blame[:] = 1 / np.maximum(np.ptp(ends[0], axis=1), 1e-300)
        hope, n_seen = _hope(form, raws, ends + offsets, classes), n_seen + len(boxes)
        order = np.argsort(hope)
        for at in order[(hope[order] >= 0) & ~np.isnan(ends[order, 0, 0])].tolist():
            box, (feature, cut) = boxes[at], splits[at].tolist()
            if feature == LEAF:
                n_parts += 1
                yield _part(wanted.region, cells, box - sums.first_cell[:-1, None])
            else:
                lower, upper = box, box.copy()
                lower[feature, 1], upper[feature, 0] = cut, cut + 1
                waiting += [(lower, nodes[at]), (upper, nodes[at])]
    if waiting:
        yield wanted.region


def _hope(form: Composite, raws: Sequence[Raw], ends: Floats, classes: Sequence[int]) -> Floats:
    """For each box, a number that is negative only if no row in it has one of the classes."""
    known: dict[Score, Ends] = {raw: (ends[:, k, 0], ends[:, k, 1]) for k, raw in enumerate(raws)}
    with np.errstate(all="ignore"):
        for step in steps_of(form.scores):
            if step not in known:
                known[step] = step.ends([known[part] for part in step.parts])
        low, high = (np.array([known[score][end] for score in form.scores]) for end in (0, 1))
        hopes = [np.full(len(ends), -np.inf)]
        for label in classes:
            if form.cuts is None:
                hopes.append(high[label] - np.delete(low, label, axis=0).max(axis=0))
            else:
                least, most = band_of(form, label)
                hopes.append(np.minimum(high[0] - least, most - low[0]))
    return np.asarray(np.nan_to_num(np.max(hopes, axis=0), nan=np.inf))


def _cells_and_terms(
    case: Instance, region: Domain, raws: Sequence[Raw]
) -> tuple[list[Floats], Floats, Floats]:
    """The ends of each feature's cells; `_Sums.terms`; and what each end of a sum starts from."""
    form, cells, terms = cast(Composite, case.form), list[Floats](), list[Floats]()
    bases, errors = np.zeros((2, len(raws)))
    for feature, (at, *others) in enumerate(region.features.columns):
        taken, cuts = common_cells(case, region, feature, np.empty(0))
        by_layer = {
            layer: segments_of(replace(case, form=alone(form, layer)), taken, feature, cuts, False)
            for layer in form.layers
        }
        if by_layer:
            cells.append(same_ends(list(by_layer.values())))
        elif others:
            cells.append(np.stack([region.values(feature)] * 2, axis=1))
        else:
            cells.append(_spans(region, at, cuts))
        terms.append(np.zeros((len(raws), 2, len(cells[-1]))))
        for k, raw in enumerate(raws):
            if not isinstance(raw.member, Trees):
                segments = by_layer[raw.member]
                terms[-1][k] = np.sort(segments.added[..., raw.index], axis=1).T
                errors[k] += segments.error[raw.index]
    for k, raw in enumerate(raws):
        if isinstance(member := raw.member, Trees):
            size = member.score_bound
            bases[k] = member.vote.base[raw.index]
            errors[k] = rounding_of(member, member.n_trees, size) + _OWN_ROUNDING * size
        else:
            bases[k], errors[k] = member.bias[raw.index], errors[k] + member.bias_error[raw.index]
    return cells, np.concatenate(terms, axis=2), np.column_stack([bases - errors, bases + errors])


def _spans(region: Domain, at: int, cuts: Floats) -> Floats:
    column, values = region.schema.columns[at], region.box[at]
    lows, highs = np.array(cut_spans(values, cuts)).reshape(-1, 2).T
    ends = np.column_stack([column.ceil(lows), column.floor(highs)])
    return np.vstack([ends[ends[:, 0] <= ends[:, 1]], np.full((int(values.missing), 2), np.nan)])[
        ..., None
    ]


def _laid_out(
    case: Instance, region: Domain, raws: Sequence[Raw], cells: Sequence[Floats], terms: Floats
) -> _Sums:
    """Each sum gets a copy of its member's trees, without the tests that the region settles."""
    members = [(raw.member, raw.index) for raw in raws if isinstance(raw.member, Trees)]
    splits = Splits.concatenate([trees.splits for trees, _ in members])
    places = [index - trees.vote.first_score for trees, index in members]
    adds = [
        (k >= 0) & (k < trees.vote.values.shape[1])
        for k, (trees, _) in zip(places, members, strict=True)
    ]
    value = [trees.vote.values[:, index % trees.vote.values.shape[1]] for trees, index in members]
    counts = np.zeros(len(raws), dtype=np.int64)
    counts[[isinstance(raw.member, Trees) for raw in raws]] = [each.sum() for each in adds]
    first_cell = np.cumsum([0, *map(len, cells)])
    feature, table = np.full((2, len(splits.column)), LEAF)
    children, onward = np.column_stack([splits.left, splits.right]), np.arange(len(feature))
    sides, run_ends, size = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)], 1
    for f, columns in enumerate(region.features.columns):
        for i, at in enumerate(columns):
            if (read := case.input_of(at)) is None:
                continue
            nodes = np.flatnonzero(splits.column == read)
            right, test = _sides(splits, nodes, cells[f][:, 0, i])
            turns = np.diff(right, axis=1, append=-1) != 0
            ends = np.where(turns, np.arange(right.shape[1]), right.shape[1])
            ends = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
            feature[nodes], table[nodes] = f, size + test * right.shape[1] - first_cell[f]
            settled = ends[test, 0] == right.shape[1] - 1
            onward[nodes[settled]] = children[nodes[settled], right[test[settled], 0]]
            sides.append(right.ravel())
            run_ends.append(ends.ravel() + first_cell[f])
            size += right.size
    while (onward != onward[onward]).any():
        onward = onward[onward]
    return _Sums(
        first_cell=first_cell,
        terms=terms,
        first_tree=np.cumsum([0, *counts]),
        roots=onward[splits.roots[np.concatenate(adds)]],
        feature=feature,
        children=onward[children],
        value=np.concatenate(value).astype(np.float64),
        table=table,
        side=np.concatenate(sides) > 0,
        run_end=np.concatenate(run_ends, dtype=np.int32),
        blame=np.ones(len(raws)),
        costs=np.empty((0, 0)),
    )


def _sides(splits: Splits, nodes: Ints, values: Floats) -> tuple[Ints, Ints]:
    """For each distinct test of some nodes, 1 where a value goes right; and each node's test."""
    is_set = splits.set_index[nodes] != NO_SET
    limits = np.where(is_set, splits.set_index[nodes], splits.threshold[nodes])
    keys = np.unique(limits, return_inverse=True)[1] * 4 + is_set * 2 + splits.missing_left[nodes]
    _, first, test = np.unique(keys, return_index=True, return_inverse=True)
    left: Bools = values <= splits.threshold[nodes[first], None]
    left[:, np.isnan(values)] = splits.missing_left[nodes[first], None]
    for at in np.flatnonzero(is_set[first]).tolist():
        left[at] = splits.left_values(nodes[first[at]]).has_each(values)
    return (~left).astype(np.int64), test


def _n_tests(sums: _Sums) -> int:
    count, level = 0, sums.roots
    while len(level := level[sums.feature[level] != LEAF]):
        count, level = count + len(level), sums.children[level].ravel()
    return count


def _costs(
    instance: Instance,
    region: Domain,
    cells: Sequence[Floats],
    budget: Budget | None,
    radius: Radius | None,
) -> Floats:
    """`_Sums.costs`: those of each cell's value that is nearest to the reference row."""
    costs = [np.zeros((2, len(ends))) for ends in cells]
    for feature, columns in enumerate(map(list, region.features.columns)):
        own, (low, high) = instance.reference[columns], cells[feature].swapaxes(0, 1)
        rows = np.tile(instance.reference, (len(low), 1))
        rows[:, columns] = np.where(np.isnan(own), low, np.clip(own, low, high))
        if budget is not None:
            share = min(budget.costs[feature], budget.limit) / (budget.limit - 0.5)
            costs[feature][0] = share * differs(rows, instance.reference).any(axis=1)
        if radius is not None and radius.limit > 0:
            costs[feature][1] = radius.distance.terms(rows).sum(axis=1) / radius.limit
    found = np.hstack(costs) * (1 - _OWN_ROUNDING)
    return np.ascontiguousarray(found[found.any(axis=1)])


def _part(region: Domain, cells: Sequence[Floats], box: Ints) -> Domain:
    """The rows of the region in a box. Its limits on derived columns are left out."""
    values, combinations = list(region.box), dict(region.combinations)
    for feature, (at, *others) in enumerate(region.features.columns):
        ends = cells[feature][box[feature, 0] : box[feature, 1] + 1]
        if others:
            combinations[feature] = ends[:, 0]
        else:
            present = ends[~np.isnan(ends)]
            low, high = float(present.min(initial=np.inf)), float(present.max(initial=-np.inf))
            values[at] &= ValueSet.between(low, high, missing=present.size < ends.size)
    return replace(region, combinations=combinations).within(tuple(values))


@kernel
def _bound(sums: _Sums, boxes: Ints, nodes: Ints) -> tuple[Floats, Ints]:
    """For each box, the ends of each sum, and the feature and the cell after which to split it.

    Boxes are narrowed to what their costs allow; the ends of one that they rule out are NaN.
    `nodes` has, for each box, how far down each tree it is known to go, and is moved on.
    """
    n_cells = sums.first_cell[-1]
    ends, splits = np.zeros((len(boxes), len(sums.terms), 2)), np.zeros((len(boxes), 2), np.int64)
    steps, blamed = np.zeros((2, n_cells)), np.zeros(n_cells)
    stack = np.empty(len(sums.feature), np.int64)
    for at in range(len(boxes)):
        box = boxes[at]
        if not _afford(sums.costs, box):
            ends[at] = np.nan
            continue
        for k in range(len(sums.terms)):
            for tree in range(sums.first_tree[k], sums.first_tree[k + 1]):
                node = nodes[at, tree] = _onward(sums, box, nodes[at, tree])
                if sums.feature[node] == LEAF:
                    ends[at, k, 0] += sums.value[node]
                    ends[at, k, 1] += sums.value[node]
                else:
                    _add_steps(sums, box, node, sums.blame[k], steps, blamed, stack)
            for feature in range(len(box)):
                low, high, least, most = 0.0, 0.0, np.inf, -np.inf
                for cell in range(box[feature, 0], box[feature, 1] + 1):
                    low, high = low + steps[0, cell], high + steps[1, cell]
                    least = min(least, low + sums.terms[k, 0, cell])
                    most = max(most, high + sums.terms[k, 1, cell])
                    steps[0, cell] = steps[1, cell] = 0.0
                ends[at, k, 0] += least
                ends[at, k, 1] += most
        splits[at, 0], splits[at, 1] = _most_blamed(box, blamed)
    return ends, splits


@inlined
def _onward(sums: _Sums, box: Ints, node: int) -> int:
    """The first node from here on that is a leaf, or a test that the box does not settle."""
    while sums.feature[node] != LEAF:
        feature = sums.feature[node]
        place = sums.table[node] + box[feature, 0]
        if sums.run_end[place] < box[feature, 1]:
            break
        node = sums.children[node, int(sums.side[place])]
    return node


@kernel
def _add_steps(
    sums: _Sums, box: Ints, root: int, blame: float, steps: Floats, blamed: Floats, stack: Ints
) -> None:
    """Adds by how much a tree's two bounds change at each cell of the feature of its first test."""
    feature = sums.feature[root]
    first, last = box[feature, 0], box[feature, 1]
    start, low, high, least, most = first, 0.0, 0.0, np.inf, -np.inf
    while start <= last:
        box[feature, 0], box[feature, 1], node = start, last, root
        while sums.feature[node] == feature:
            place = sums.table[node] + start
            box[feature, 1] = min(box[feature, 1], sums.run_end[place])
            node = _onward(sums, box, sums.children[node, int(sums.side[place])])
        below, above = _extremes(sums, box, node, stack)
        steps[0, start] += below - low
        steps[1, start] += above - high
        other = sums.feature[node]
        if other != LEAF:
            blamed[sums.run_end[sums.table[node] + box[other, 0]]] += blame * (above - below)
        low, high, start = below, above, box[feature, 1] + 1
        least, most = min(least, low), max(most, high)
    box[feature, 0], box[feature, 1] = first, last
    blamed[sums.run_end[sums.table[root] + first]] += _FIRST_TEST_BLAME * blame * (most - least)


@kernel
def _extremes(sums: _Sums, box: Ints, node: int, stack: Ints) -> tuple[float, float]:
    least, most, height = np.inf, -np.inf, 1
    stack[0] = node
    while height:
        height -= 1
        node = _onward(sums, box, stack[height])
        if sums.feature[node] == LEAF:
            least, most = min(least, sums.value[node]), max(most, sums.value[node])
        else:
            stack[height], stack[height + 1] = sums.children[node, 0], sums.children[node, 1]
            height += 2
    return least, most


@kernel
def _most_blamed(box: Ints, blamed: Floats) -> tuple[int, int]:
    """The feature with the most blame, and the cell at half of that; `LEAF` if there is none."""
    best, chosen, cut = 0.0, LEAF, 0
    for feature in range(len(box)):
        own = blamed[box[feature, 0] : box[feature, 1]]
        total = own.sum()
        if total > best:
            best, chosen, cut, passed = total, feature, 0, own[0]
            while passed < total / 2:
                cut += 1
                passed += own[cut]
            cut += box[feature, 0]
        own[:] = 0.0
    return chosen, cut


@kernel
def _afford(costs: Floats, box: Ints) -> bool:
    """Takes off the cells at each end that cost too much, however little the other features do."""
    for own in costs:
        least = np.empty(len(box))
        for feature in range(len(box)):
            least[feature] = own[box[feature, 0] : box[feature, 1] + 1].min()
        spare = 1 - least.sum()
        if not spare >= 0:
            return False
        for feature in range(len(box)):
            while own[box[feature, 0]] - least[feature] > spare:
                box[feature, 0] += 1
            while own[box[feature, 1]] - least[feature] > spare:
                box[feature, 1] -= 1
    return True
