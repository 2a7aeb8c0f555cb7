"""Kernels for the mean score of a sum of trees against background rows.

A tree is a constant plus one *term* for each split: a number, which a row gets if it reaches the
split's *light* child, the one with fewer leaves. The *players* of a term are the features on the
path to that child, and a row's *pattern* has a bit for each player on which it leaves the path.

What a term gives to each player depends only on the row's pattern, so the rows of a batch that have
the same one share the work (as in Woodelf, by Nadel and Wettenstein). Of the background rows, a
term needs only a count of their patterns.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.models.grid import MISSING
from suffice.models.splits import LEAF, NO_SET
from suffice.models.trees import Nodes
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import borrowing, by_reference, inlined, kernel

Unsigned: TypeAlias = NDArray[np.uint32]
"""Unsigned, so that Numba emits no check for negative indices."""

PATTERN_BITS = 63
ROOT = -1
_DEAD = -1
_MIXING, _OTHER_MIXING = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9

TERM = np.dtype(
    [
        ("node", "i4"),
        ("parent", "i4"),
        ("earlier", "i4"),
        ("player", "i4"),
        ("slot", "i4"),
        ("width", "i4"),
        ("level", "i4"),
        ("light_terms", "i4"),
        ("light_left", "?"),
    ],
    align=True,
)
"""Terms come in preorder, light child first. `parent` is the term above, and `earlier` the last one
above with the same `player`; each is doubled, plus 1 if the path takes its light child. The player
has bit `slot` of `width`, and `level` counts the light children on the way to the `node`. The next
`light_terms` lie below its light child."""


@by_reference
class Terms(NamedTuple):
    records: NDArray[np.void]
    first_player: Ints
    players: Int32s
    """Those of term `t` are from `first_player[t]` up to `first_player[t + 1]`, by slot."""


@by_reference
class Reference(NamedTuple):
    first_pattern: Ints
    patterns: Ints
    """For each term, the distinct ones of the background rows, those with fewest bits first. The
    bits above the term's `width` count the rows that have it."""
    shares: Floats
    """What each of `a` players gets in a game that needs all of them and none of `b` others."""


@by_reference
class Scratch(NamedTuple):
    failed: Ints
    held: Ints
    """(levels, rows). The pattern of each row, and the bits of the players that it keeps."""
    table: Ints
    """An open-addressed table of the distinct pairs of those."""
    number: Unsigned
    distinct: Ints
    """Each row's pair, by its number; and the pairs, (2, rows)."""
    lines: Floats
    """(pairs, slots). What each pair gives to each player."""
    places: Ints
    matches: Unsigned


@kernel
def lay_out(nodes: Nodes, owner: Ints, records: NDArray[np.void]) -> Int32s:
    """Fills `records`, and gives for each node the leaf that it reaches by no light child."""
    column, left, right = nodes.column, nodes.left, nodes.right
    order, count = np.empty(len(column), np.int32), len(nodes.roots)
    for tree in range(count):
        order[tree] = nodes.roots[tree]
    for node in order:  # Parents come before their children.
        if column[node] != LEAF:
            order[count], order[count + 1] = left[node], right[node]
            count += 2
    size, end = np.empty(len(column), np.int32), np.empty(len(column), np.int32)
    for node in order[::-1]:
        size[node], end[node] = 1, node
        if column[node] != LEAF:
            size[node] = size[left[node]] + size[right[node]]
            end[node] = end[right[node] if size[left[node]] <= size[right[node]] else left[node]]

    waiting, above, count = order, np.empty(len(column), np.int32), 0
    for root in nodes.roots:
        waiting[0], above[0], depth = root, ROOT, 1
        while depth:
            depth -= 1
            node, parent = waiting[depth], above[depth]
            if column[node] == LEAF:
                continue
            term, earlier = records[count], parent
            term.node, term.parent, term.player = node, parent, owner[column[node]]
            term.light_left = size[left[node]] <= size[right[node]]
            term.light_terms = min(size[left[node]], size[right[node]]) - 1
            while earlier != ROOT and records[earlier // 2].player != term.player:
                earlier = records[earlier // 2].parent
            width = 0 if parent == ROOT else records[parent // 2].width
            term.earlier, term.width = earlier, width + (earlier == ROOT)
            term.slot = width if earlier == ROOT else records[earlier // 2].slot
            term.level = 0 if parent == ROOT else records[parent // 2].level + parent % 2
            for light in range(2):
                waiting[depth] = left[node] if light == term.light_left else right[node]
                above[depth] = 2 * count + light
                depth += 1
            count += 1
    return end


@kernel
def list_players(terms: Terms) -> None:
    records, first, players = terms.records, terms.first_player, terms.players
    for t in range(len(records)):
        above = records[t].parent // 2
        for slot in range(0 if above == ROOT else records[above].width):
            players[first[t] + slot] = players[first[above] + slot]
        players[first[t] + records[t].slot] = records[t].player


@borrowing
def count_patterns(
    nodes: Nodes, terms: Terms, start: int, stop: int, cells: Int32s, s: Scratch, into: Reference
) -> bool:
    """Appends the patterns of background rows for some whole trees. False if they do not fit."""
    first, patterns = into.first_pattern, into.patterns
    number, distinct, tallies, places = s.number, s.distinct[0], s.matches, s.places
    s.table.fill(-1)
    for t in range(start, stop):
        term = terms.records[t]
        _descend(nodes, term, cells[nodes.column[term.node]], s.failed)
        size = _number(s.failed[term.level + 1], s.held[0], t * len(number), s)
        first[t + 1] = first[t] + size
        if first[t + 1] > len(patterns):
            return False
        tallies[:size].fill(0)
        for row in range(len(number)):
            tallies[number[row]] += 1
        places[: term.width + 2].fill(0)
        for pair in range(size):
            places[_bit_count(distinct[pair]) + 1] += 1
        for bits in range(term.width):
            places[bits + 1] += places[bits]
        for pair in range(size):
            bits = _bit_count(distinct[pair])
            patterns[first[t] + places[bits]] = (
                distinct[pair] | np.int64(tallies[pair]) << term.width
            )
            places[bits] += 1
    return True


@borrowing
def add_values(
    nodes: Nodes,
    terms: Terms,
    start: int,
    stop: int,
    cells: Int32s,
    s: Scratch,
    reference: Reference,
    worths: Floats,
    kept: Bools,
    totals: Floats,
) -> None:
    """Adds to `totals` the gains, beside `kept`, in some whole trees; if it is empty, the Shapley
    values. `cells`, `kept` and `totals` have a column for each row."""
    records, first_player, players = terms.records, terms.first_player, terms.players
    failed, held, number, distinct = s.failed, s.held, s.number, s.distinct
    lines, n_rows, following = s.lines, cells.shape[1], start
    patterns, first_pattern = reference.patterns, reference.first_pattern
    s.table.fill(-1)
    while following < stop:
        t, term = following, records[following]
        level, width, first, following = term.level, term.width, first_player[t], t + 1
        _descend(nodes, term, cells[nodes.column[term.node]], failed)
        if len(kept):
            _hold(term, kept[term.player], held)
        size = _number(failed[level + 1], held[level + 1], t * n_rows, s)
        if size == 1 and distinct[0, 0] == _DEAD:
            following += term.light_terms
            continue
        if worths[t] == 0:
            continue
        own = patterns[first_pattern[t] : first_pattern[t + 1]]
        for pair in range(size):
            fails, holds, line = distinct[0, pair], distinct[1, pair], lines[pair, :width]
            if fails == _DEAD:
                line.fill(0)
            elif len(kept):
                _gains_on_rows(own, fails, holds, line)
            else:
                _shapley_on_rows(own, fails, reference.shares, s.matches, line)
        _spread(lines, number, worths[t], players[first : first + width], totals)


@inlined
def _spread(lines: Floats, number: Unsigned, worth: float, players: Int32s, totals: Floats) -> None:
    if len(number) == 1:  # Starting a loop over the rows would take longer than the sum.
        for slot in range(len(players)):
            totals[np.uint32(players[slot]), 0] += worth * lines[0, slot]
    else:
        for slot in range(len(players)):
            sums, values = totals[players[slot]], lines[:, slot]
            for row in range(len(number)):
                sums[row] += worth * values[number[row]]


@inlined
def _descend(nodes: Nodes, term: np.record, cells: Int32s, failed: Ints) -> None:
    """The patterns at the light child go one level down; the heavy child's replace the node's."""
    heavy, light = failed[term.level], failed[term.level + 1]
    if term.parent == ROOT:
        heavy.fill(0)
    bit, table, cut = 1 << term.slot, nodes.table[term.node], nodes.cut[term.node]
    if_left = 0 if term.light_left else bit
    if table == NO_SET:
        least = MISSING if nodes.missing_left[term.node] else MISSING + 1
        for row in range(len(cells)):
            off = if_left if (least <= cells[row]) & (cells[row] <= cut) else bit ^ if_left
            light[row], heavy[row] = heavy[row] | off, heavy[row] | (bit ^ off)
    else:
        sides = nodes.sides[table:]
        for row in range(len(cells)):
            off = if_left if sides[np.uint32(cells[row])] else bit ^ if_left
            light[row], heavy[row] = heavy[row] | off, heavy[row] | (bit ^ off)


@inlined
def _hold(term: np.record, kept: Bools, held: Ints) -> None:
    heavy, light, bit = held[term.level], held[term.level + 1], 1 << term.slot
    if term.parent == ROOT:
        heavy.fill(0)
    for row in range(len(kept)):
        light[row] = heavy[row] = heavy[row] | (bit if kept[row] else 0)


@inlined
def _number(failed: Ints, held: Ints, base: int, s: Scratch) -> int:
    """Numbers the distinct pairs. The table's entries below `base` are those of earlier terms.

    A row that keeps a player on which it leaves the path gets nothing, so all such are one pair.
    """
    table, number, distinct, size = s.table, s.number, s.distinct, 0
    last = np.uint64(len(table) - 1)
    for row in range(len(number)):
        dead = -np.int64((failed[row] & held[row]) != 0)
        fails, holds = failed[row] | dead, held[row] | dead
        at = np.uint64((fails * _MIXING + holds * _OTHER_MIXING) >> 36) & last
        while True:
            if table[at] < base:
                table[at], distinct[0, size], distinct[1, size] = base + size, fails, holds
                size += 1
            pair = np.uint64(table[at] - base)
            if (distinct[0, pair] == fails) & (distinct[1, pair] == holds):
                break
            at = (at + np.uint64(1)) & last
        number[row] = pair
    return size


@inlined
def _shapley_on_rows(
    patterns: Ints, fails: int, shares: Floats, matches: Unsigned, line: Floats
) -> None:
    """A splice reaches the term if it keeps all on which the background row leaves the path, and
    none on which the row does."""
    width, barred, found, loss = len(line), np.uint64(_bit_count(fails)), np.uint64(0), 0.0
    line.fill(0)
    for at in range(len(patterns)):
        matches[found] = at
        found += np.uint64((patterns[at] & fails) == 0)
    for match in range(np.int64(found)):
        entry = patterns[matches[match]]
        pattern, count = entry & (1 << width) - 1, entry >> width
        needed = np.uint64(_bit_count(pattern))
        gain, loss = count * shares[needed, barred], loss + count * shares[barred, needed]
        while pattern:
            line[lowest_bit(pattern)] += gain
            pattern &= pattern - 1
    for slot in range(width):
        line[slot] -= loss * (fails >> slot & 1)


@inlined
def _gains_on_rows(patterns: Ints, fails: int, holds: int, line: Floats) -> None:
    width, most, reaching = len(line), _bit_count(holds) + 1, 0.0
    line.fill(0)
    for entry in patterns:
        pattern, count = entry & (1 << width) - 1, entry >> width
        if _bit_count(pattern) > most:
            break
        rest = pattern & ~holds
        if rest == 0:
            reaching += count
        elif rest & (rest - 1) == 0:
            line[lowest_bit(rest)] += count
    for slot in range(width):
        line[slot] = -reaching if fails >> slot & 1 else line[slot]


@kernel
def _bit_count(bits: int) -> int:
    """LLVM turns this form into one instruction."""
    x, ones = np.uint64(bits), np.uint64(0x0101010101010101)
    x -= (x >> np.uint64(1)) & np.uint64(0x5555555555555555)
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((x * ones) >> np.uint64(56))  # type: ignore[return-value]


@inlined
def lowest_bit(bits: int) -> np.uint64:
    return np.uint64(_bit_count(~bits & (bits - 1)))
