"""The gaps of `ignores` and `monotone`, and `versus`, against brute force."""

import copy
import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from suffice import Bands, Check, Explainer, InputError, Mean, Product, verify
from suffice.cli.main import main
from suffice.engines.gaps import Contrast
from tests.engines.constraints.brute import world_of
from tests.questions.scored import (
    OTHERS,
    SETTINGS,
    TREES,
    fitted,
    nothing_enumerated,
    scored,
    scores_of,
)
from tests.questions.test_review import saved
from tests.small import cart, grid

EXAMPLES = 12
WORLDS = st.builds(
    scored, st.sampled_from(2 * TREES + OTHERS), st.sampled_from(list(SETTINGS)), st.just(0)
)


def assert_bounds(gap, greatest):
    assert gap.low - 1e-6 <= greatest <= gap.high + 1e-6
    assert gap.high <= 1.01 * gap.low + 1e-4


def understated(check):
    """It claims half the gap, and so gives no rows."""
    return replace(
        check, gap=replace(check.gap, low=0.0, high=check.gap.low / 2, rows=None, scores=())
    )


def assert_verified(check, world, **options):
    assert verify(saved(check), world.model, world.rows, **options).ok
    if check.gap.low > 1e-3:
        refuted = verify(understated(check), world.model, world.rows, **options).refuted
        assert "gap bounded" in [claim.name for claim in refuted]


@settings(max_examples=EXAMPLES)
@given(WORLDS, st.data())
def test_the_gap_of_ignores_is_that_of_brute_force(world, data):
    features = data.draw(st.sets(st.sampled_from(list(world.columns)), min_size=1, max_size=2))
    lines = pd.Series(world.scores).groupby([c for _, c in world.others(features).items()])
    with nothing_enumerated():
        check = world.explainer.ignores(features)
        assert_verified(check, world)
    assert_bounds(check.gap, (lines.max() - lines.min()).max())
    if check.gap.low:
        assert scores_of(world.model, check.gap.rows) == pytest.approx(check.gap.scores)
    assert world.decides or check.holds == (check.gap.low == 0)


@pytest.mark.slow
@settings(max_examples=EXAMPLES)
@given(WORLDS, st.sampled_from(["a", "x"]), st.booleans())
def test_the_greatest_fall_is_that_of_brute_force(world, feature, increasing):
    present = world.rows[feature].notna()
    scores = pd.Series(world.scores * (1 if increasing else -1))[present]
    peaks = scores.groupby([c[present] for _, c in world.others([feature]).items()]).cummax()
    with nothing_enumerated():
        check = world.explainer.monotone(feature, increasing=increasing)
        assert_verified(check, world)
    assert_bounds(check.gap, (peaks - scores).max())
    assert check.holds == (check.gap.high == 0)


@pytest.mark.slow
@settings(max_examples=EXAMPLES)
@given(WORLDS, st.data())
def test_versus_is_that_of_brute_force(world, data):
    alike = [["xgboost", "forest", "isotonic", "logistic"], ["poisson", "glm"], ["bands"]]
    names = next((names for names in alike if world.name in names), [world.name])
    challenger = fitted(data.draw(st.sampled_from(names)), data.draw(st.integers(0, 1)))
    moves = np.abs(scores_of(challenger, world.rows) - world.scores)
    with nothing_enumerated():
        check = world.explainer.versus(challenger)
        assert_verified(check, world, challenger=challenger)
    differing = challenger.predict(world.rows) != world.labels
    differing = differing if world.decides else moves > check.tolerance
    assert (check.holds, check.share) == (not differing.any(), differing.mean())
    assert_bounds(check.gap, moves.max())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "setting"), [("tree", "chain"), ("forest", "logic"), ("xgboost", "group")]
)
def test_three_classes_and_derived_columns(form, setting):
    world, other = world_of(form, setting, 0), world_of(form, setting, 1).model
    own = pd.DataFrame(world.model.predict_proba(world.rows))
    lines = own.groupby([world.codes[c] for c in world.codes if c != "a"])
    with nothing_enumerated():
        ignoring, comparing = world.explainer.ignores(["a"]), world.explainer.versus(other)
        str(ignoring), str(comparing)
    assert_bounds(ignoring.gap, (lines.max() - lines.min()).max(axis=None))
    assert_bounds(comparing.gap, (own - other.predict_proba(world.rows)).abs().max(axis=None))
    for check in (ignoring, comparing):
        assert_verified(check, world, challenger=other)


@pytest.fixture(scope="module")
def policies():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 3)).astype("float32"), columns=["age", "power", "km"])
    data["male"] = (rng.random(500) < 0.5).astype("float32")
    return data, np.exp(data.age * data.power / 4 + data.male / 5 + rng.normal(size=500) / 9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["bands", "classes"])
def test_a_row_is_found_just_where_two_models_of_trees_part(seed, kind):
    """The data is one row, so that only the engine can tell."""
    rows, rng = grid(a=range(5), b=range(5), c=range(4)), np.random.default_rng(seed)
    target = rows.a + rows.b * rows.c / 3 + rng.normal(size=len(rows)) / 2
    if kind == "classes":
        models = (
            GradientBoostingClassifier(n_estimators=n, max_depth=2) for n in (6, 6 - seed % 2)
        )
        model, challenger = (each.fit(rows, pd.qcut(target, 3, labels=False)) for each in models)
    else:
        booster = GradientBoostingRegressor(n_estimators=9, max_depth=2).fit(rows, target)
        model, challenger = (Bands(booster, [3, 4 + x]) for x in (0, 0.03**seed))
    holds = (model.predict(rows) == challenger.predict(rows)).all()
    with nothing_enumerated():
        check = Explainer(model, rows[:1]).versus(challenger, time_limit=None)
        claimed = replace(check, holds=True, counterexample=None, predictions=(), gap=None)
        assert verify(claimed, model, rows[:1], challenger=challenger).ok == holds
    assert check.holds == holds


def test_a_tariff_is_told_by_how_much_it_depends(policies):
    data, claims = policies
    model = PoissonRegressor(alpha=0).fit(data, claims)
    check = Explainer(model, data).ignores(["male"])
    assert check.holds is False
    assert check.gap.high <= 1.01 * check.gap.low
    assert max(check.gap.scores) / min(check.gap.scores) == pytest.approx(np.exp(model.coef_[3]))
    assert (
        str(pickle.loads(pickle.dumps(check))) == str(Check.from_dict(saved(check))) == str(check)
    )
    assert verify(saved(check), model, data).ok
    assert not verify(understated(check), model, data).ok


def test_a_regressor_ignores_what_it_tests_only_outside_the_domain(policies):
    data, _ = policies
    model = DecisionTreeRegressor(max_depth=3).fit(data, (data.age > 1) * (9 + data.male))
    with nothing_enumerated():
        inside = Explainer(model, data, domain={"age": (-9, 0)}).ignores(["male"])
        assert (inside.holds, inside.gap.high) == (True, 0)
        assert verify(saved(inside), model, data).ok
        forged = replace(Explainer(model, data).ignores(["km"]), features=("male",))
        assert verify(forged, model, data).refuted


def test_the_bounds_hold_without_time(policies):
    data, claims = policies
    explainer = Explainer(GradientBoostingRegressor(n_estimators=20).fit(data, claims), data)
    with nothing_enumerated():
        full, hurried = (explainer.ignores(["age"], time_limit=t).gap for t in (None, 0))
    assert hurried.low <= full.high
    assert full.low <= hurried.high < np.inf


def test_the_verdict_does_not_wait_for_the_gap(policies):
    data, claims = policies
    explainer = Explainer(cart(data, claims > 1, max_depth=5), data)
    with mock.patch.object(Contrast, "widest", side_effect=AssertionError):
        checks = explainer.ignores(["age"]), explainer.monotone("age")
        assert [check.holds for check in checks] == [False, False]
    for check in checks:
        assert pickle.loads(pickle.dumps(check)).gap.low == check.gap.low > 0


def test_a_black_box_bounds_no_gap(policies):
    data, _ = policies
    explainer = Explainer(lambda rows: rows.age + rows.male / 2, data)
    check = explainer.ignores(["male"])
    assert (check.holds, check.gap.low, check.gap.high) == (False, pytest.approx(0.5, 1e-5), np.inf)
    assert "A greater gap is not ruled out" in str(check)
    assert explainer.ignores(["km"]).holds is None
    assert explainer.versus(lambda rows: rows.age + rows.male / 2).holds is None


@pytest.mark.slow
@pytest.mark.parametrize("kind", [GradientBoostingClassifier, GradientBoostingRegressor])
def test_a_conversion_to_onnx_is_proved_alike(policies, kind):
    skl2onnx = pytest.importorskip("skl2onnx")
    data, claims = policies[0].to_numpy(), policies[1]
    is_classifier = kind is GradientBoostingClassifier
    model = kind(n_estimators=8, random_state=0).fit(
        data, (claims > 1.1) * 1 if is_classifier else claims
    )
    converted = skl2onnx.to_onnx(
        model, data[:1], options={"zipmap": False} if is_classifier else None
    )
    with nothing_enumerated():
        check = Explainer(model, data).versus(converted)
        assert (check.holds, check.share) == (True, 0)
        assert check.gap.high < 1e-4
        assert verify(saved(check), model, data, challenger=converted).ok


def test_rules_say_where_a_challenger_with_another_column_differs(policies):
    data, _ = policies
    data = data.assign(zone=np.where(data.km > 0.8, "city", "land"))
    model = cart(data[["age"]], data.age > 0)
    challenger = cart(data[["age", "km"]], (data.age > 0) | (data.km > 0.8))
    check = Explainer(model, data).versus(challenger)
    assert check.share == ((data.age <= 0) & (data.km > 0.8)).mean()
    assert {condition.feature for condition in check.rules[0].conditions} == {"age", "km"}
    assert check.predictions == (False, True)
    assert verify(saved(check), model, data, challenger=challenger).ok
    rule = replace(check.rules[0], differing=1)
    for forged in (replace(check, share=0.01), replace(check, rules=(rule,))):
        assert verify(forged, model, data, challenger=challenger).refuted
    assert verify(check, model, data, challenger=model).refuted


def test_a_copy_of_a_linear_model_is_alike(policies):
    data, claims = policies
    model = LogisticRegression().fit(data, claims > 1.1)
    assert Explainer(model, data).versus(copy.deepcopy(model)).holds


def test_a_challenger_that_does_not_fit_is_refused(policies):
    data, claims = policies
    model = cart(data, claims > 1, max_depth=2)
    for challenger, cause in (
        (cart(data, np.where(claims > 1, "high", "low"), max_depth=2), "but the challenger 'high'"),
        (DecisionTreeRegressor(max_depth=2).fit(data, claims), "the challenger numbers"),
        (cart(data.assign(more=1), claims > 1, max_depth=2), "challenger does not suit.*'more'"),
    ):
        with pytest.raises(InputError, match=cause):
            Explainer(model, data).versus(challenger)
    with pytest.raises(InputError, match="Pass the second in challenger"):
        verify(Explainer(model, data).versus(model), model, data)


def test_versus_has_a_command(tmp_path, monkeypatch):
    data = grid(a=range(4), b=range(3))
    monkeypatch.chdir(tmp_path)
    for name, cut in (("old", 1), ("new", 2)):
        skops.io.dump(cart(data, data.a > cut), f"{name}.skops")
    data.to_csv("data.csv", index=False)
    assert main(["versus", "old.skops", "data.csv", "--challenger", "old.skops"]) == 0
    assert (
        main(["versus", "old.skops", "data.csv", "--challenger", "new.skops", "-o", "found.json"])
        == 1
    )
    assert main(["verify", "found.json", "old.skops", "data.csv", "--challenger", "new.skops"]) == 0
    assert main(["verify", "found.json", "old.skops", "data.csv", "--challenger", "old.skops"]) == 1


def test_two_regressors_are_told_apart_by_their_mean_gap():
    data = pd.DataFrame({"x": np.arange(40)})
    model, rival = (DecisionTreeRegressor().fit(data, 1900.0 + k * data.x) for k in (1, 3))
    check = Explainer(model, data).versus(rival)
    assert check.mean_gap == 39
    assert "of the data, and by 39 on average" in str(check)
    assert "the model gives 1,939, and the challenger 2,017" in str(check)
    assert verify(saved(check), model, data, challenger=rival).ok
    assert not verify(saved(check) | {"mean_gap": 30.0}, model, data, challenger=rival).ok


def test_rules_say_where_a_refitted_regressor_differs_most():
    data = pd.DataFrame({"x": np.arange(2000) % 50, "y": np.arange(2000) % 3})
    model, rival = (
        DecisionTreeRegressor().fit(data, y) for y in (data.y, data.y + 1 + data.x // 46)
    )
    check = Explainer(model, data).versus(rival)
    assert "by more than 1 on 160 of the 160 rows where x >= 46" in str(check)
    assert verify(saved(check), model, data, challenger=rival).ok
    edited = saved(check)
    edited["rules"][0]["beyond"] = 2.0
    assert not verify(edited, model, data, challenger=rival).ok


def test_a_trend_holds_if_its_gap_is_proved_to_be_0():
    data = pd.DataFrame({"x": np.arange(40.0), "y": np.arange(40.0) % 3})
    # The second factor falls only where the first is 0.
    factors = 3 * (data.x > 20), 1 + (data.x < 10)
    model = Product([DecisionTreeRegressor().fit(data, y) for y in factors])
    check = Explainer(model, data).monotone("x")
    assert (check.holds, check.gap.high) == (True, 0)
    assert verify(saved(check), model, data).ok
    falling = saved(check) | {"increasing": False}
    assert not verify(falling, model, data).ok


@pytest.mark.parametrize(
    "kind",
    ["tariff", "glms", "mixed"]
    + [pytest.param(kind, marks=pytest.mark.slow) for kind in ("mean", "chance", "softmax")],
)
def test_a_gap_is_bounded_from_those_of_its_sums(kind):
    """So large a domain is not tried in full."""
    rows, rng = grid(a=range(5), b=range(4), years=[1, 2, 3]), np.random.default_rng(0)
    y, x = np.exp(rows.a * (rows.b - 1) / 9 + rng.normal(size=len(rows)) / 4), rows[["a", "b"]]
    small = {"n_estimators": 3, "max_depth": 2, "learning_rate": 0.6, "n_jobs": 1}
    counts = [XGBRegressor(objective="count:poisson", **small).fit(x, t) for t in (y, 1 / y + x.a)]
    glms = [PoissonRegressor().fit(x, t) for t in (y, 9 - x.a + x.b)]
    chances = [XGBClassifier(**small).fit(rows, y > cut) for cut in (1, 1.3)]
    model = {
        "tariff": Product([*counts, 1.25, "years"]),
        "glms": Product([*glms, "years"]),
        "mixed": Product([counts[0], glms[1], "years"]),
        "mean": Mean(chances),
        "chance": Product([XGBClassifier(**small).fit(x, y > 1), counts[1], "years"]),
        "softmax": XGBClassifier(**small).fit(rows, pd.qcut(y, 3, labels=False)),
    }[kind]
    scores = pd.DataFrame(getattr(model, "predict_proba", model.predict)(rows))
    lines, last = scores.groupby([rows.b, rows.years]), scores.columns[-1]
    explainer, of = Explainer(model, rows), {"of": last} if last else {}
    with (
        nothing_enumerated(),
        mock.patch("suffice.engines.gaps.MAX_ENUMERATED", 0),
        mock.patch("suffice.checker.exact.gaps.MAX_ENUMERATED", 0),
    ):
        for check, greatest in (
            (explainer.ignores(["a"]), (lines.max() - lines.min()).max(axis=None)),
            (explainer.monotone("a", **of), (lines.cummax() - scores)[last].max()),
        ):
            slack = 1.01 if kind in ("tariff", "glms") else 6
            assert check.gap.low - 1e-5 <= greatest <= check.gap.high <= slack * greatest + 1e-4
            verdict = verify(saved(check), model, rows)
            assert verdict.ok, str(verdict)
            if check.gap.low:
                assert verify(understated(check), model, rows).refuted
