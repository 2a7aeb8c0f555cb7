"""The range of a score over uncertain values, against brute force."""

import pickle
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from suffice import Bands, Explainer, InputError, ScoreRange, verify
from suffice.cli.main import main
from tests.engines.constraints.brute import world_of
from tests.questions.scored import OTHERS, SETTINGS, TREES, nothing_enumerated, scored
from tests.questions.test_review import saved
from tests.small import cart, grid, linear

WORLDS = st.builds(
    scored, st.sampled_from(TREES + OTHERS), st.sampled_from(list(SETTINGS)), st.just(0)
)


def minimal(sets):
    return {one for one in sets if not any(other < one for other in sets)}


@settings(max_examples=20)
@given(WORLDS, st.booleans(), st.data())
def test_the_range_and_the_deciders_are_those_of_brute_force(world, searching, data):
    at, rows = data.draw(st.integers(0, len(world.rows) - 1)), world.rows
    unknown = data.draw(st.sets(st.sampled_from(sorted(set(world.columns) - {"a"}))))
    distance, row = data.draw(st.sampled_from([0, 1, 2.5])), rows.iloc[[at]]
    with nothing_enumerated() if searching else nullcontext():
        found = world.explainer.score_range(row, unknown=unknown, tolerance={"a": distance})
        assert verify(saved(found), world.model, rows).ok

    moved = world.codes != world.codes.iloc[at]
    moved = pd.DataFrame({name: moved[of].any(axis=1) for name, of in world.columns.items()})
    near = (abs(rows.a - rows.a[at]) <= distance) & ~moved.drop(columns=["a", *unknown]).any(axis=1)
    inside = near & (rows.x.notna() | ("x" not in unknown))
    ends = world.scores[inside].min(), world.scores[inside].max()
    assert found.tight
    assert (found.low, found.high) == pytest.approx(ends, abs=2e-5)
    assert found.low - 1e-12 <= ends[0] <= ends[1] <= found.high + 1e-12
    if not world.decides:
        assert (found.settled, found.deciders) == (None, ())
        return
    assert found.settled == (len(set(world.labels[inside])) == 1)
    changing = near & (rows.x.notna() | ~moved.x) & (world.labels != world.labels[at])
    sets = {frozenset(moved.columns[line]) for line in moved[changing].to_numpy()}
    assert set(map(frozenset, found.deciders)) == (set() if found.settled else minimal(sets))
    assert {each.features for each in found.thresholds} == set(found.deciders)
    for threshold in found.thresholds:
        meets = ~moved.drop(columns=list(threshold.features)).any(axis=1)
        for condition in threshold.conditions:
            cells = rows[list(condition.columns)].itertuples(index=False, name=None)
            meets &= np.array([condition.holds(c if c[1:] else c[0]) for c in cells])
        assert set(world.labels[meets]) == {threshold.prediction}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "setting"),
    [("forest", "chain"), ("xgboost", "order"), ("linear", "group"), ("network", "chain")],
)
def test_each_of_three_classes_has_its_range(form, setting):
    world = world_of(form, setting, 0)
    for at, of in zip(world.some(3), range(3), strict=True):
        with nothing_enumerated():
            found = world.explainer.score_range(world.rows.iloc[[at]], unknown=["a", "b"], of=of)
        inside = world.agreeing(at, set(world.columns) - {"a", "b"})
        scores = world.model.predict_proba(world.rows[inside])[:, of]
        assert found.tight
        assert (found.low, found.high) == pytest.approx((scores.min(), scores.max()), abs=2e-5)
        assert verify(saved(found), world.model, world.rows).ok


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 4)).round(2), columns=["lactate", "k", "age", "id"])
    ill = (data.lactate > 1) | (data.k.abs() > 1.2) | (data.age > 1.5)
    return Bands(XGBClassifier(n_estimators=15, max_depth=3, n_jobs=1).fit(data, ill), 0.5), data


WELL = {"age": 0.0, "id": 0.0}


def test_it_names_the_missing_tests_that_matter_and_both_thresholds(clinic):
    found = Explainer(*clinic).score_range(
        WELL | {"lactate": 0.0, "k": 0.0}, unknown=["lactate", "k", "id"]
    )
    assert (found.settled, found.deciders) == (False, (("lactate",), ("k",)))
    ends = [end for each in found.thresholds for end in each.conditions[0].ranges[0]]
    assert [end for end in ends if np.isfinite(end)] == pytest.approx([1, -1.2, 1.2], abs=0.05)
    assert "never a need for id" in str(found)
    assert pickle.loads(pickle.dumps(found)) == ScoreRange.from_dict(saved(found)) == found
    assert "Not settled" in found._repr_html_()


@pytest.mark.parametrize(
    "forged",
    [
        lambda found: {"high": found.high - 0.01, "scores": (found.scores[0], found.high - 0.01)},
        lambda found: {"low": 0.0},
        lambda found: {"deciders": found.deciders[:1], "thresholds": found.thresholds[:1]},
        lambda found: {"deciders": (("lactate", "k"),), "thresholds": (), "complete": False},
        lambda found: {"deciders": (*found.deciders, ("id",))},
        lambda found: {"thresholds": (replace(found.thresholds[0], prediction=0),)},
        lambda found: {"settled": True, "decision": 0, "deciders": (), "thresholds": ()},
        lambda found: {"ranges": found.ranges[1:]},
        lambda found: {"score": 0.4},
    ],
)
def test_a_false_claim_is_refuted(clinic, forged):
    row = WELL | {"lactate": 0.0, "k": 0.0}
    found = Explainer(*clinic).score_range(row, unknown=["lactate", "k", "id"])
    assert verify(replace(found, **forged(found)), *clinic).refuted


def test_a_bound_that_does_not_hold_is_refuted_without_enumeration(clinic):
    explainer = Explainer(*clinic)
    wide, narrow = (
        explainer.score_range(WELL, unknown=["lactate", "k"], tolerance={"age": x}) for x in (3, 0)
    )
    forged = replace(narrow, question=wide.question, ranges=wide.ranges)
    with nothing_enumerated():
        assert verify(wide, *clinic).ok
        assert "bounds" in [claim.name for claim in verify(forged, *clinic).refuted]


def test_the_bounds_hold_without_time(clinic):
    explainer, unknown = Explainer(*clinic), list(clinic[1])
    full, hurried = (explainer.score_range({}, unknown=unknown, time_limit=t) for t in (None, 0))
    assert hurried.low <= full.low <= hurried.scores[0] <= hurried.scores[1] <= full.high
    assert full.high <= hurried.high
    assert (full.tight, hurried.tight) == (True, False)
    assert not verify(hurried, *clinic).refuted


def test_a_model_that_takes_no_gap_is_given_a_usual_value():
    data = pd.DataFrame({"a": [0.123, 1.0, 4.0], "b": [0.0, 1.0, 2.0]})
    model = linear(data, [1, 1], -3)
    found = Explainer(model, data).score_range({"a": None, "b": 1.0}, unknown="a")
    assert (found.assumed, found.prediction, found.deciders) == ({"a": 1.0}, 0, (("a",),))
    assert [each.conditions[0].ranges[0] for each in found.thresholds] == [
        (pytest.approx(2, 0.01), 4)
    ]
    assert verify(saved(found), model, data).ok


def test_an_error_of_measurement_reaches_beyond_the_data_but_not_the_stated_domain():
    data = pd.DataFrame({"a": [0.0, 1.0, 4.0], "b": [0.0, 1.0, 2.0]})
    model, row = linear(data, [1, 1], -9), data.iloc[2]
    for domain, top in ((None, 6.0), ({"a": (0, 5)}, 5.0)):
        found = Explainer(model, data, domain=domain).score_range(row, tolerance={"a": 2})
        assert list(found.examples.a) == [2.0, top]
        assert (found.settled, found.decision) == (True, 0)
        assert str(found).startswith("Settled: with a off by up to 2, the model always predicts 0.")


def test_a_black_box_claims_only_what_it_tried(clinic):
    model, data = clinic
    boxed = Bands(lambda rows: model.scores(rows), 0.5)
    row, explainer = WELL | {"lactate": 0.0, "k": 0.0}, Explainer(boxed, data)
    found = explainer.score_range(row, unknown=["lactate", "id"])
    assert (found.low, found.high, found.tight) == (-np.inf, np.inf, False)
    assert (found.settled, found.deciders, found.complete) == (False, (("lactate",),), False)
    assert not verify(saved(found), boxed, data).refuted
    assert explainer.score_range(row, unknown=["id"]).settled is None


def test_a_model_without_probabilities_has_a_decision_alone(clinic):
    model, data = LinearSVC().fit(clinic[1], clinic[1].age > 0), clinic[1]
    found = Explainer(model, data).score_range(data.iloc[0] * 0 + 2, tolerance={"age": 0.1})
    assert (found.settled, found.low, found.high) == (True, 1, 1)
    assert "probability" not in str(found)
    assert verify(found, model, data).ok


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"unknown": ["aa"]}, "Did you mean 'a'"),
        ({"tolerance": {"aa": 1}}, "Did you mean 'a'"),
        ({"tolerance": {"a": -1}}, "tolerance of 'a' is -1"),
        ({"tolerance": {"kind": 1}}, "'kind' holds categories"),
        ({"tolerance": 1}, "Give a dict"),
        ({"unknown": ["a"], "tolerance": {"a": 1}}, "both unknown and"),
        ({"of": 7}, "class"),
    ],
)
def test_bad_questions_are_refused(options, cause):
    world = scored("xgboost", "free", 0)
    with pytest.raises(InputError, match=cause):
        world.explainer.score_range(world.rows.iloc[[0]], **options)
    with pytest.raises(InputError, match=cause):
        world.explainer.batch(world.rows[:2], kind="score_range", errors="record", **options)


def test_it_has_a_command_and_a_batch(tmp_path, monkeypatch, capsys):
    data = grid(a=range(3), b=range(3))
    monkeypatch.chdir(tmp_path)
    skops.io.dump(cart(data, (data.a > 1) & (data.b > 0)), "model.skops")
    data.to_csv("data.csv", index=False)
    asked = "score-range model.skops data.csv --unknown a --tolerance b=0"
    assert main(f"{asked} --row 1".split()) == 0
    assert "True if a >= 2" in capsys.readouterr().out
    for name in ("out.csv", "out.jsonl"):
        assert main(f"{asked} --rows data.csv -o {name}".split()) == 0
    table = pd.read_csv("out.csv")
    assert list(table.settled) == list(data.b == 0)
    assert table.thresholds[1] == "True if a >= 2"
    assert main(["verify", "out.jsonl", "model.skops", "data.csv"]) == 0


@pytest.mark.parametrize("jobs", [["clerk", "cook", "nurse"], ["clerk", "cook"]])
def test_an_unknown_category_with_gaps_lists_the_values_that_it_may_have(jobs):
    data = pd.DataFrame({"job": pd.Categorical(["clerk", "cook", "nurse", None] * 10)})
    model = XGBClassifier(n_estimators=2, enable_categorical=True).fit(data, data.job == "cook")
    explainer = Explainer(model, data, domain={"job": [*jobs, None]})
    found, listed = explainer.score_range(data[:1], unknown=["job"]), ", ".join(jobs)
    assert f"Proved over these possible values: job in {{{listed}}}." in str(found)
    assert verify(found, model, data).domain == f"job in {{{listed}}}."
