"""What a set of reasons offers, and the distances between two."""

import json
import pickle
import statistics
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

import suffice
from tests.search.hitting.brute import as_sets, boolean_table, loan, pairs

collections = st.lists(
    st.frozensets(st.sampled_from("abcdef")), min_size=1, max_size=6, unique=True
)


def test_it_is_a_sequence_of_reasons():
    explainer, row = loan()
    reasons = explainer.reasons(row)
    assert reasons[-1].features == ("x2", "x3", "x4")
    assert reasons[1:] == list(reasons)[1:]
    assert reasons[0] in reasons
    assert [condition.feature for condition in reasons[0].conditions] == ["x1", "x2", "x4"]
    with pytest.raises(IndexError):
        reasons[3]


def test_its_table_shares_text_and_json():
    explainer, row = loan()
    reasons = explainer.reasons(row, prefer={"x2": 1})
    frame = reasons.to_frame()
    assert list(frame.columns) == list(explainer.features)
    assert frame.dtypes.eq(bool).all()
    assert frame.astype(int).to_numpy().tolist() == [[1, 1, 0, 1], [0, 1, 1, 1]]
    assert reasons.attribution().to_dict() == {"x1": 0.5, "x2": 1, "x3": 0.5, "x4": 1}
    assert str(reasons) == (
        "2 minimal sufficient reasons for the prediction refuse, of greatest weight.\n"
        "  x4, x1, x2\n"
        "  x4, x3, x2\n"
        "Exact, over every known category and all numbers (whole ones in integer columns).\n"
        "Rows with missing values are not covered."
    )
    assert "x4" in reasons._repr_html_()
    saved = json.loads(json.dumps(reasons.to_dict(), allow_nan=False))
    assert saved["reasons"] == [["x1", "x2", "x4"], ["x2", "x3", "x4"]]
    assert (saved["complete"], saved["total"], saved["prediction"]) == (True, 2, "refuse")


def test_a_cut_list_says_so_and_its_shares_are_of_all_reasons():
    explainer, row = loan()
    reasons = explainer.reasons(row, limit=1)
    assert not reasons.complete
    assert str(reasons).startswith("1 of 3 minimal sufficient reasons")
    assert "limit" in reasons.notes[0]
    assert reasons.attribution().tolist() == pytest.approx([2 / 3, 2 / 3, 2 / 3, 1])
    assert explainer.reasons(row, limit=3).complete


def test_it_is_pickled_without_the_model():
    data = boolean_table(3)
    explainer = suffice.Explainer(lambda rows: rows.x1 | (rows.x2 & rows.x3), data)
    reasons = explainer.reasons(data.iloc[-1])
    copy = pickle.loads(pickle.dumps(reasons))
    assert list(copy) == list(reasons)
    assert copy[1].conditions == reasons[1].conditions


def test_a_long_list_is_pickled_with_the_evidence_of_its_first_reasons(monkeypatch):
    monkeypatch.setattr("suffice.questions.reasons.reason_set.PICKLED_WITH_EVIDENCE", 2)
    explainer, row, switches = pairs(12)
    reasons = explainer.reasons(row, exclude=switches, limit=1000)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(reasons))))
    assert list(copy.feature_sets()) == list(reasons.feature_sets())
    assert copy.attribution().equals(reasons.attribution())
    assert copy[1].conditions == reasons[1].conditions
    assert (copy[-1].features, copy[-1].conditions) == (reasons[-1].features, None)
    assert "left behind" in copy[-1].notes[0]


def test_diverse_takes_the_furthest_reason_each_time():
    explainer, row, switches = pairs(5)
    reasons = explainer.reasons(row, exclude=switches)
    picked = [frozenset(names) for names in reasons.diverse(4).feature_sets()]
    assert len(picked) == 4
    for turn in range(1, 4):
        gaps = {s: min(len(s ^ earlier) for earlier in picked[:turn]) for s in as_sets(reasons)}
        assert gaps[picked[turn]] == max(gaps.values())
    assert not reasons.diverse(4).complete
    assert len(reasons.diverse(99)) == 32
    with pytest.raises(suffice.InputError, match="k is 0"):
        reasons.diverse(0)


def test_diverse_looks_beyond_a_cut_list():
    explainer, row, switches = pairs(30)
    first, second = explainer.reasons(row, exclude=switches, limit=10).diverse(2)
    assert suffice.distance(first, second) == 60


def test_the_distances_of_the_loan():
    explainer, row = loan()
    sets = [
        explainer.reasons(row, prefer=dict(zip(explainer.features, weights, strict=True)))
        for weights in [(5, 1, 8, 4), (1, 1, 1, 10), (1, 10, 1, 10)]
    ]
    assert [suffice.distance(a, b) for a, b in combinations(sets, 2)] == [0, 2, 0]
    assert suffice.distance(sets[0], sets[1], "hausdorff") == 2
    assert suffice.distance(sets[0], sets[1], "mean") == pytest.approx(4 / 3)
    assert suffice.distance(sets[0][0], [{"x4", "other"}]) == 3


@given(collections, collections)
def test_distances_match_their_definitions(a, b):
    gaps = [[len(x ^ y) for y in b] for x in a]
    assert suffice.distance(a, b) == min(map(min, gaps))
    furthest = max(*map(min, gaps), *map(min, zip(*gaps, strict=True)))
    assert suffice.distance(a, b, "hausdorff") == furthest
    mean = statistics.mean(gap for line in gaps for gap in line)
    assert suffice.distance(a, b, "mean") == pytest.approx(mean)


def test_distances_between_sets_too_large_to_list():
    explainer, row, switches = pairs(40)
    a, b = (
        explainer.reasons(row, exclude=switches, prefer=dict.fromkeys(names, 1), limit=3)
        for names in (["a0", "a1", "a2", "a38"], ["b0", "b1", "b2", "b39"])
    )
    assert a.total == b.total == 2**36
    assert suffice.distance(a, b) == 6
    assert suffice.distance(a, b, "mean") == 6 + 37
    assert suffice.distance([{"other", *(f"b{i}" for i in range(40))}], a) == 9
    with pytest.raises(suffice.InputError, match="Hausdorff distance needs every reason"):
        suffice.distance(a, b, "hausdorff")


def test_a_cut_list_with_nothing_behind_it_has_no_distance():
    data = boolean_table(5)
    explainer = suffice.Explainer(lambda rows: rows.sum(axis=1) >= 3, data)
    cut = explainer.reasons(data.iloc[-1], limit=2)
    assert suffice.distance(cut, cut[0]) == 0
    with pytest.raises(suffice.InputError, match="a was cut short"):
        suffice.distance(cut, [{"x1"}])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], [{"a"}]), "a holds no reason"),
        (([{"a"}], ["a", "b"]), "b holds 'a', which is not a reason"),
        ((3, [{"a"}]), "a holds 3"),
        (([{"a"}], [{"a"}], "max"), "Unknown distance 'max'"),
    ],
)
def test_bad_distances_are_refused(arguments, message):
    with pytest.raises(suffice.InputError, match=message):
        suffice.distance(*arguments)
