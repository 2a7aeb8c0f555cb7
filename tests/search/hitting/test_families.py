"""The ZDD, MMCS and MaxSAT, on bare families of sets."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice.errors import TimeLimitError
from suffice.runtime.bitsets import BitsetMatrix
from suffice.runtime.deadline import Deadline
from suffice.search.costs import exact_integers
from suffice.search.hitting import families, mmcs, nearest, zdd
from suffice.search.hitting.families import HittingSets, ListedSets
from suffice.search.hitting.maxsat import WeightedFormula
from suffice.search.oracle import FamilyOracle, minimal
from tests.clock import FakeClock
from tests.search.hitting.brute import heaviest, minimal_reasons

SIZE = 9
FOREVER = Deadline()
raw_families = st.lists(st.frozensets(st.integers(0, SIZE - 1), min_size=1, max_size=4), max_size=9)
FAMILIES = raw_families.map(minimal)
weights = st.lists(st.integers(-3, 3), min_size=SIZE, max_size=SIZE)
routes = pytest.mark.parametrize("room", [1 << 20, 0], ids=["zdd", "no zdd"])


def with_room(entries):
    return patch.multiple(
        families, MAX_ENTRIES=entries, PREFERRING_ENTRIES=entries, LISTING_ENTRIES=entries
    )


def hitting(sets, by=None):
    found = minimal_reasons("sufficient", range(SIZE), sets)
    return found if by is None else heaviest(found, lambda members: sum(by[u] for u in members))


def disjoint_pairs(n):
    return HittingSets.of(2 * n, [frozenset({2 * i, 2 * i + 1}) for i in range(n)])


def tangle(size=150):
    rng = np.random.default_rng(0)
    return minimal(frozenset(rng.choice(size, 4, replace=False).tolist()) for _ in range(5 * size))


@given(raw_families)
def test_minimal_keeps_the_sets_that_hold_no_other(sets):
    kept = minimal(sets)
    assert set(kept) == {s for s in sets if not any(other < s for other in sets)}
    assert list(map(len, kept)) == sorted(map(len, set(kept)))


@given(FAMILIES, st.permutations(range(SIZE)))
def test_shrink_is_deletion_in_the_given_order(sets, order):
    oracle = FamilyOracle(SIZE, sets)
    kept = oracle.units
    for unit in order:
        if all(members & (kept - {unit}) for members in sets):
            kept -= {unit}
    assert oracle.shrink(oracle.units, order, FOREVER).members == kept
    assert oracle.shrink(oracle.units, None, FOREVER).members in hitting(sets)


@routes
@settings(max_examples=120)
@given(FAMILIES, st.none() | weights)
def test_lists_and_counts_match_exhaustion(room, sets, by):
    expected = hitting(sets, by)
    whole = HittingSets.of(SIZE, sets)
    whole = whole if by is None else whole.preferred(by)
    with with_room(room):
        listing = whole.listed(None, FOREVER)
        assert sorted(map(sorted, listing.sets)) == sorted(map(sorted, expected))
        assert listing[1:] == (None, len(expected), True)
        assert whole.count(FOREVER) == len(expected)
        assert whole.unit_counts(FOREVER) == [sum(u in s for s in expected) for u in range(SIZE)]
        assert whole.listed(len(expected), FOREVER).stopped is None
        if len(expected) > 1:
            cut = whole.listed(len(expected) - 1, FOREVER)
            assert (cut.stopped, len(cut.sets)) == ("limit", len(expected) - 1)
            assert set(cut.sets) < expected


@routes
@pytest.mark.parametrize(("sets", "expected"), [([], [frozenset()]), ([frozenset()], [])])
def test_families_with_nothing_to_hit_or_no_way_to(room, sets, expected):
    with with_room(room):
        whole = HittingSets.of(2, sets)
        for part in (whole, whole.preferred([1, 2])):
            assert list(part.listed(None, FOREVER).sets) == expected
            assert part.count(FOREVER) == len(expected)


@routes
@settings(max_examples=60)
@given(FAMILIES, weights, FAMILIES, weights, st.booleans())
def test_least_distance_needs_no_list(room, sets, by, others, other_by, same):
    others = sets if same else others
    a = HittingSets.of(SIZE, sets).preferred(by)
    b = HittingSets.of(SIZE, others).preferred(other_by)
    theirs = hitting(others, other_by)
    expected = min(len(x ^ y) for x in hitting(sets, by) for y in theirs)
    with with_room(room):
        assert nearest.least_distance(a, b, FOREVER) == expected
        assert (
            nearest.least_distance(ListedSets(SIZE, BitsetMatrix.of([*theirs])), a, FOREVER)
            == expected
        )


@given(FAMILIES, raw_families.filter(bool))
def test_least_distance_from_sets_that_hold_one_another(sets, others):
    expected = min(len(x ^ y) for x in hitting(sets) for y in others)
    a, b = HittingSets.of(SIZE, sets), ListedSets(SIZE, BitsetMatrix.of(others))
    assert nearest.least_distance(a, b, FOREVER) == expected
    with patch.object(nearest, "MAX_PAIRS", 0):
        assert nearest.least_distance(a, b, FOREVER) == expected


def test_counts_and_weights_go_beyond_machine_words():
    whole = disjoint_pairs(100)
    assert whole.count(FOREVER) == 2**100
    assert whole.unit_counts(FOREVER) == [2**99] * 200
    by = [10**30 + unit % 2 for unit in range(200)]
    odd = frozenset(range(1, 200, 2))
    assert list(whole.preferred(by).listed(None, FOREVER).sets) == [odd]
    both = ListedSets(200, BitsetMatrix.of([frozenset(range(0, 200, 2)), odd]))
    assert list(both.preferred(by).sets) == [odd]


def test_the_zdd_and_mmcs_agree_across_pauses():
    sets = [*tangle(24), *(frozenset({unit}) for unit in range(24, 100))]
    with patch.object(zdd, "SETS_PER_BATCH", 7):
        spelled = HittingSets.of(100, sets).listed(None, FOREVER).sets
    with with_room(0), patch.object(mmcs, "SETS_PER_BATCH", 7):
        searched = HittingSets.of(100, sets).listed(None, FOREVER).sets
    assert len(spelled) == len(searched) == len(set(spelled)) > 1000
    assert set(spelled) == set(searched)


def test_a_list_stops_before_it_fills_the_memory():
    with patch.object(families, "MAX_LISTED_BYTES", 800):
        listing = disjoint_pairs(20).listed(None, FOREVER)
    assert (len(listing.sets), listing.stopped, listing.total) == (100, "memory", 2**20)


def test_what_is_too_large_to_count_raises(monkeypatch):
    FakeClock(monkeypatch, tick=0.01)
    whole = HittingSets.of(150, tangle())
    with pytest.raises(TimeLimitError, match="time limit"):
        whole.count(Deadline(0.05))
    with (
        with_room(1 << 11),
        patch.object(families, "COUNTED_BY_LISTING", 100),
        pytest.raises(TimeLimitError, match="over 100 reasons"),
    ):
        HittingSets.of(150, tangle()).count(FOREVER)


def test_maxsat_is_interrupted_at_the_deadline(monkeypatch):
    FakeClock(monkeypatch, tick=0.1)
    formula = WeightedFormula()
    chosen = formula.minimal_hitting_set(tangle())
    formula.gains = dict.fromkeys(chosen.values(), 1)
    with pytest.raises(TimeLimitError):
        next(formula.optima([chosen], Deadline(0.55)))


def test_an_unfinished_preference_gives_true_reasons_and_says_so(monkeypatch):
    FakeClock(monkeypatch, tick=0.03)
    sets = tangle()
    listing = HittingSets.of(150, sets).preferred([1] * 150).listed(5, Deadline(0.2))
    assert (listing.stopped, listing.total, listing.proved) == ("time", None, False)
    assert len(listing.sets)
    for members in listing.sets:
        hits = [members & other for other in sets]
        assert all(hits)
        assert frozenset().union(*(hit for hit in hits if len(hit) == 1)) == members


def test_a_family_is_pickled_without_its_zdd():
    whole = HittingSets.of(24, tangle(24)).preferred([1] * 24)
    bare = len(pickle.dumps(whole))
    count = whole.count(FOREVER)
    assert len(pickle.dumps(whole)) == bare
    assert pickle.loads(pickle.dumps(whole)).count(FOREVER) == count


def test_weights_are_scaled_exactly():
    assert exact_integers([0.1, 0.2, 0.3, -0.5, 0]) == [1, 2, 3, -5, 0]
    assert exact_integers([1e-20, 1e20]) == [1, 10**40]
