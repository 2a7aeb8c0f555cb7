"""The amounts of `dependence`, and `what_if`, against brute force; and their checkers."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from suffice import Bands, Dependence, Explainer, InputError, WhatIf, verify
from tests.questions.test_review import WORLDS, saved
from tests.small import grid

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GRID = grid(a=range(12), b=[0.5, 1.5, 2.5, 4.0, np.nan], kind=range(6)).astype({"b": "float32"})
SMALL = {"min_child_samples": 3, "min_data_per_group": 3, "verbose": -1, "n_jobs": 1}
MODELS = {
    "forest": lambda: RandomForestClassifier(4, random_state=0),  # Its votes often tie.
    "shallow": lambda: RandomForestClassifier(4, max_depth=4, random_state=0),
    "xgboost": lambda: XGBClassifier(n_estimators=8, max_depth=3, n_jobs=1),
    "three classes": lambda: XGBClassifier(n_estimators=5, max_depth=3, n_jobs=1),
    "sets": lambda: LGBMClassifier(n_estimators=8, cat_smooth=1, **SMALL),
    "bands": lambda: LGBMClassifier(n_estimators=8, **SMALL),
    "regressor": lambda: LGBMRegressor(n_estimators=8, objective="poisson", **SMALL),
}


@cache
def fitted(name):
    """A model on `GRID`, its explainer, and its score and prediction for every row."""
    rows = GRID.astype({"kind": "category"}) if name in ("sets", "regressor") else GRID
    noise = np.random.default_rng(0).normal(size=len(rows))
    risk = abs(GRID.a - 5) / 2 + GRID.b.fillna(3) + GRID.kind % 2 + noise
    target = pd.qcut(risk, 2 + (name == "three classes"), labels=False)
    model = MODELS[name]().fit(rows, np.exp(risk / 4) if name == "regressor" else target)
    scores = model.predict(rows)[:, None] if name == "regressor" else model.predict_proba(rows)
    model = Bands(model, [0.3, 0.6]) if name == "bands" else model
    return model, rows, Explainer(model, rows, domain={"b": (0.5, 4)}), scores, model.predict(rows)


def alike(rows, free):
    """For each pair of rows, whether they differ only in these columns."""
    kept = rows.drop(columns=list(free)).astype(float).fillna(-9).to_numpy()
    return (kept[:, None] == kept).all(axis=2)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("free", [["a"], ["b"], ["kind"], ["a", "kind"]], ids="+".join)
def test_gaps_of_trees_are_those_of_brute_force(name, free):
    model, rows, explainer, scores, predictions = fitted(name)
    own = scores[:, predictions].T if name == "three classes" else scores[None, :, -1]
    own = np.broadcast_to(own, (len(rows), len(rows)))
    gaps = np.where(alike(rows, free), abs(own - own.diagonal()[:, None]), 0).max(axis=1)
    changes = alike(rows, free) & (predictions != predictions[:, None])
    found = explainer.dependence(free)
    assert found.exhaustive
    assert found.gap.to_numpy() == pytest.approx(gaps, abs=1e-6)
    assert list(found.depends) == list(changes.any(axis=1))
    assert found.by_group.greatest_gap.max() == pytest.approx(gaps.max(), abs=1e-6)
    if free == ["a"] and name != "regressor":  # A number rises no further than it must.
        a, new = rows.a.to_numpy(), found.changed_a.to_numpy(float)
        assert not (changes & (a[:, None] < a) & (a < new[:, None])).any()
    if free == ["b"]:
        assert verify(saved(found), model, rows).ok


@settings(max_examples=15)
@given(WORLDS, st.data())
@pytest.mark.slow
def test_gaps_heed_constraints_and_groups_and_verify(world, data):
    features = data.draw(st.sampled_from([s for s in world.subsets if 0 < len(s) < 3]))
    chosen = world.some(12)
    found = world.explainer.dependence(features, world.rows.iloc[chosen], of=1)
    is_function = world.form == "function"
    scores = (
        1.0 * (world.labels == 1) if is_function else world.model.predict_proba(world.rows)[:, 1]
    )
    for at, gap in zip(chosen, found.gap, strict=True):
        others = scores[world.agreeing(at, set(world.columns) - features)]
        assert gap == pytest.approx(abs(others - scores[at]).max(), abs=1e-6)
    loaded = Dependence.from_dict(saved(found))
    assert (str(loaded), loaded.to_dict()) == (str(found), found.to_dict())
    assert (verdict := verify(loaded, world.explained, world.rows)).ok, str(verdict)


@pytest.mark.parametrize("name", MODELS)
def test_what_if_gives_each_value_its_own_score(name):
    model, rows, explainer, scores, predictions = fitted(name)
    for at, feature in ((7, "a"), (29, "b"), (100, "b"), (200, "kind")):
        found = explainer.what_if(rows.iloc[[at]], feature)
        assert found.exhaustive
        assert found.condition[found.own].holds(rows[feature][at])
        for other in np.flatnonzero(alike(rows, [feature])[at]):
            (line,) = [x for x in found.lines if x.condition.holds(rows[feature][other])]
            column = predictions[at] if name == "three classes" else -1
            assert line.score == pytest.approx(scores[other, column], abs=1e-6)
            assert line.prediction == pytest.approx(predictions[other])
    found = explainer.what_if(rows.iloc[[29]], "b")
    assert (
        str(pickle.loads(pickle.dumps(found))) == str(WhatIf.from_dict(saved(found))) == str(found)
    )
    assert (verdict := verify(saved(found), model, rows)).ok, str(verdict)


@settings(max_examples=15)
@given(WORLDS, st.data())
@pytest.mark.slow
def test_what_if_covers_the_rows_that_can_occur(world, data):
    feature, (at,) = data.draw(st.sampled_from(list(world.columns))), world.some(1)
    found = world.explainer.what_if(world.rows.iloc[[at]], feature)
    others = world.agreeing(at, set(world.columns) - {feature})
    held = [others & world.meeting([line.condition]) for line in found.lines]
    assert (np.sum(held, axis=0) == others).all()
    for line, inside in zip(found.lines, held, strict=True):
        assert (world.labels[inside] == line.prediction).all()
    assert (verdict := verify(saved(found), world.explained, world.rows)).ok, str(verdict)


def test_what_if_on_a_smooth_model_claims_only_the_values_that_it_tried():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    model = LogisticRegression().fit(rows, rows.a > rows.b)
    found = Explainer(model, rows).what_if(rows.iloc[0], "a")
    values = np.array([condition.ranges[0][0] for condition in found.condition])
    (turn,) = np.flatnonzero(np.diff(found.prediction))
    crossing = -(model.intercept_[0] + model.coef_[0, 1] * rows.b[0]) / model.coef_[0, 0]
    assert values[turn] <= crossing <= values[turn + 1] < values[turn] + 1e-3
    assert not found.exhaustive
    assert "may do otherwise" in str(found)
    assert verify(saved(found), model, rows).ok
    assert verify(saved(found) | {"exhaustive": True}, model, rows).refuted


def forged(answer, path, value):
    *outer, key = path
    changed = part = copy.deepcopy(saved(answer))
    for each in outer:
        part = part[each]
    part[key] = value(part[key]) if callable(value) else value
    return changed


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["lines", 1, "score"], lambda score: score + 0.01),
        (["lines", 1, "prediction"], lambda label: 1 - label),
        (["lines"], lambda lines: lines[:-1]),
        (["lines", 0, "condition", "ranges", 0, "high"], 11),
        (["own"], 1),
        (["of"], 0),
    ],
)
def test_a_false_what_if_is_refuted(path, value):
    model, rows, explainer, *_ = fitted("xgboost")
    found = explainer.what_if(rows.iloc[[0]], "a")
    assert verify(forged(found, path, value), model, rows).refuted


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["rows", 0, "changed_a"], None),
        (["rows", 0, "furthest_score"], 0.5),
        (["rows", 0, "a"], 7),
        (["other_rows", 0, "score"], 0.5),
        (["by_group", 0, "mean_gap"], 0.001),
        (["summary", 0, "rows"], 1),
        (["proxies"], {"b": 0.5}),
        (["unread"], True),
        (["features"], ["b"]),
    ],
)
def test_a_false_dependence_is_refuted(path, value):
    model, rows, explainer, *_ = fitted("xgboost")
    assert verify(forged(explainer.dependence(["a"]), path, value), model, rows).refuted


def test_a_hidden_change_or_gap_is_refuted_though_all_else_fits():
    model, rows, explainer, *_ = fitted("xgboost")
    narrow = Explainer(model, rows, domain={"a": (0, 3), "b": (0.5, 4)}).dependence(
        ["a"], rows[:20]
    )
    whole = saved(explainer.dependence(["a"], rows[:20]))
    verdict = verify(
        saved(narrow) | {key: whole[key] for key in ("domain", "setting")}, model, rows
    )
    assert [claim.name for claim in verdict.claims if claim.status == "refuted"] == ["gaps"]


@cache
def tariff(dropped):
    """Men drive stronger cars. A unit of power costs 10, and the model does not take sex."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"bonus": rng.integers(50, 150, 600), "sex": rng.choice(["F", "M"], 600)})
    data["power"] = rng.integers(4, 9, 600) + 4 * (data.sex == "M")
    price, used = data.bonus + 10 * data.power, ["bonus", "power"]
    if dropped:
        columns = make_column_transformer(("passthrough", used))
        return make_pipeline(columns, LinearRegression()).fit(data, price), data
    return LinearRegression().fit(data[used], price), data


@pytest.mark.parametrize("dropped", [False, True])
def test_a_column_that_the_model_lacks_has_groups_proxies_and_carriers(dropped):
    model, data = tariff(dropped)
    found = Explainer(model, data).dependence(["sex"])
    means = data.groupby("sex")[["bonus", "power"]].mean()
    assert found.unread
    assert not found.depends.any()
    assert list(found.sex) == list(data.sex)
    assert list(found.by_group.group) == ["sex = F", "sex = M"]
    assert list(found.by_group.mean_score) == pytest.approx(list(means.bonus + 10 * means.power))
    assert list(found.proxies.index) == ["power"]
    carried = found.carried.set_index("feature").amount[["bonus", "power"]]
    assert list(carried) == pytest.approx(list(means.diff().iloc[1] * [1, 10]), abs=0.5)
    assert "power carries about 40" in str(found) or "power carries about 39" in str(found)
    assert (verdict := verify(saved(found), model, data)).ok, str(verdict)
    swapped = forged(found, ["carried", 0, "feature"], "bonus")
    swapped["carried"][1]["feature"] = "power"
    assert verify(swapped, model, data).refuted
    some = Explainer(model, data).dependence(["sex", "bonus"], data[5:9])
    assert list(some.sex) == list(data.sex[5:9])
    assert (verdict := verify(saved(some), model, data)).ok, str(verdict)


@pytest.mark.parametrize("cuts", [None, [200]])
def test_a_column_that_the_model_lacks_is_proved_ignored(cuts):
    model, data = tariff(False)
    explainer = Explainer(model := Bands(model, cuts) if cuts else model, data)
    check = explainer.ignores(["sex"])
    assert (check.holds, check.gap.high) == (True, 0)
    assert (verdict := verify(saved(check), model, data)).ok, str(verdict)
    assert verify(saved(check) | {"features": ["sex", "power"]}, model, data).refuted
    assert explainer.ignores(["sex", "power"]).holds is False


def test_a_sampled_gap_is_not_called_the_most():
    model, data = tariff(False)
    found = Explainer(model, data.astype({"bonus": float})).dependence(["bonus"])
    assert not found.exhaustive
    assert "the amounts may be greater" in str(found)
    assert list(found.gap) == pytest.approx(list(np.maximum(data.bonus - 50, 149 - data.bonus)))


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda explainer, data: explainer.dependence(["sexe"]), "Did you mean 'sex'"),
        (lambda explainer, data: explainer.dependence("sex", data.drop(columns="sex")), "lack"),
        (lambda explainer, data: explainer.dependence("power", of=1), "only one score"),
        (lambda explainer, data: explainer.what_if(data.iloc[0], "powr"), "Did you mean 'power'"),
        (lambda explainer, data: explainer.what_if(None, "power"), "Pass a row"),
    ],
)
def test_bad_questions_are_refused(ask, cause):
    model, data = tariff(False)
    with pytest.raises(InputError, match=cause):
        ask(Explainer(model, data), data)


def test_dates_and_many_levels_still_make_groups():
    at = np.arange(400)
    data = pd.DataFrame({"x": at / 400, "town": np.where(at < 300, at // 100, at).astype(str)})
    data["born"] = pd.Timestamp("2000-01-01") + pd.to_timedelta(at, "D")
    model = LinearRegression().fit(data[["x"]], data.x)
    towns, ages = (Explainer(model, data).dependence([name]) for name in ("town", "born"))
    assert towns.by_group["rows"].tolist() == ages.by_group["rows"].tolist() == [100] * 4
    assert towns.by_group["group"].iloc[-1] == "all other rows"
    assert ages.by_group["group"].iloc[0] == "2000-01-01 <= born <= 2000-04-09"
    assert towns.carried["amount"].tolist() == pytest.approx([0.75])
    assert verify(saved(towns), model, data).ok
    assert verify(saved(ages), model, data).ok
