"""The searches on plain functions of a set."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import suffice
from tests.values.brute import subsets

SETS = subsets("abc")
tables = st.lists(st.integers(0, 5), min_size=8, max_size=8).map(
    lambda values: dict(zip(SETS, values, strict=True))
)


@given(table=tables, delta=st.integers(1, 5))
def test_a_reason_is_found_whenever_one_exists(table, delta):
    if max(table.values()) < delta:
        for search in (suffice.shrink, suffice.grow):
            with pytest.raises(suffice.NoReasonError) as raised:
                search(table.get, ["a", "b", "c"], delta)
            assert raised.value.best_value == max(table.values())
        return
    shrunk, grown = (
        frozenset(f(table.get, list("abc"), delta)) for f in (suffice.shrink, suffice.grow)
    )
    assert min(table[shrunk], table[grown]) >= delta
    assert all(table[shrunk - {name}] < delta for name in shrunk)


def test_the_best_move_is_made():
    def total(members):
        return sum(members)

    assert suffice.shrink(total, [1, 5, 2, 4], 9) == suffice.grow(total, [1, 5, 2, 4], 9) == (5, 4)
    assert suffice.grow(total, [1, 2], 0) == ()
    assert suffice.shrink(lambda members: 0.7 + 0.1 * len(members), ["a"], 0.8) == ("a",)


@given(table=tables | st.sampled_from([{S: len(S) ** p for S in SETS} for p in (0.5, 1, 2)]))
def test_properties_follow_their_definitions(table):
    def growth(smaller, larger, name):
        return table[larger | {name}] - table[larger] - table[smaller | {name}] + table[smaller]

    found = suffice.properties(table.get, list("abc"))
    pairs = [(A, B) for A, B in itertools.product(SETS, SETS) if A <= B]
    growths = [growth(A, B, name) for A, B in pairs for name in set("abc") - B]
    assert found.monotone == all(table[A] <= table[B] for A, B in pairs)
    assert (found.submodular, found.supermodular) == (max(growths) < 1e-9, min(growths) > -1e-9)
    examples = found.counterexamples
    assert found.monotone or table[examples["monotone"][0]] > table[examples["monotone"][1]]
    assert found.submodular or growth(*examples["submodular"]) > 0
    assert found.supermodular or growth(*examples["supermodular"]) < 0


@pytest.mark.parametrize(
    ("value", "curvature"),
    [(len, 0), (bool, 1), (lambda S: len(S) ** 2, 0.8), (lambda S: len(S) % 2, None)],
)
def test_curvature(value, curvature):
    assert suffice.properties(value, range(3)).curvature == pytest.approx(curvature)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: suffice.shrink(3, ["a"], 1), "Give a function"),
        (lambda: suffice.shrink(len, "abc", 1), "list of features"),
        (lambda: suffice.grow(len, ["a", "a"], 1), "twice"),
        (lambda: suffice.grow(len, ["a"], float("nan")), "delta is nan"),
        (lambda: suffice.shrink(lambda _: None, ["a"], 1), "finite number"),
        (lambda: suffice.properties(len, range(17)), "at most 16"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(suffice.InputError, match=message):
        call()
