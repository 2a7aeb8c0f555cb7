"""Arithmetic is that of pandas, and a model is handed its own dtypes and column labels."""

import json
from decimal import Decimal

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice import Explainer, InputError
from suffice.checker.programs.constraints import Intervals
from suffice.engines.constraints.intervals import Bounds
from suffice.engines.constraints.relations import Relations
from suffice.engines.constraints.relaxation import relax
from suffice.schema.column import Column
from suffice.schema.containers import PandasContainer
from suffice.schema.domain import Domain
from suffice.schema.expressions import Expression
from suffice.schema.features import Features
from suffice.schema.formulas import Constant, Constraint, LinearTest
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet
from tests.context.test_dates import assert_confirmed

RNG = np.random.default_rng(0)
DTYPES = {"f": "float32", "g": "Float32", "d": "float64", "s": "int16", "i": "int32", "b": "bool"}
MIXED = pd.DataFrame({name: RNG.integers(10, 60, 40) / 10 for name in DTYPES}).astype(DTYPES)
COLUMNS = tuple(Column.of(name, values) for name, values in MIXED.items())
SCHEMA = Schema(COLUMNS, PandasContainer({name: name for name in DTYPES}), tuple(DTYPES))
CODED = SCHEMA.encode(MIXED)


def formulas(leaves):
    def joined(parts):
        return st.builds("({} {} {})".format, parts, st.sampled_from("+-*/"), parts)

    return st.recursive(st.sampled_from(leaves), joined, max_leaves=5)


FORMULAS = formulas(["f", "f", "g", "-f", "d", "s", "i", "(b * f)", "0.1", "3", "-1.7"])


@settings(max_examples=80, deadline=None, derandomize=True)
@given(FORMULAS, st.sampled_from("+-*/"), st.sampled_from("fg"))
def test_formulas_are_worked_out_as_by_pandas_and_bounded_soundly(part, sign, name):
    text = f"{part} {sign} {name}"
    formula = Expression(text, "It").formula(COLUMNS)
    values = formula(CODED)
    if not np.isfinite(values).all():
        return
    assert values.tolist() == MIXED.eval(text).tolist()
    for row, value in zip(CODED[:3], values.tolist(), strict=False):
        box = tuple(
            c.tightened(ValueSet.between(x * (1 - 3e-7), x * (1 + 3e-7)))
            for c, x in zip(COLUMNS, row, strict=True)
        )
        exactly = LinearTest(formula, "==", Constant(value), if_missing=False)
        domain = Domain(SCHEMA, Features.of(SCHEMA, {}), box, {}, (Constraint("", exactly),))
        assert not Intervals(domain).is_empty
        point = Bounds(COLUMNS, map(ValueSet.point, row.tolist())).of(formula)
        assert (point.low, point.high) == (value, value)
        relations = Relations.of(domain)
        narrowed = relations.narrowed(box).box
        assert all(map(ValueSet.has, narrowed, row))
        assert relax(relations, narrowed, row, np.ones(len(row))).cost == 0


@pytest.mark.parametrize(
    "text", ["f <= 1.1", "f == 2.3", "2.3 > g", "f + g >= 6.7", "f * 3 <= d + 0.1", "f - s < 0.3"]
)
def test_constraints_hold_where_they_do_for_pandas(text):
    pairs = MIXED.sample(2000, replace=True, random_state=0).reset_index(drop=True)
    pairs["f"] = np.float32(np.arange(2000) % 60 / 10)
    held = Expression(text, "It").predicate(COLUMNS)(SCHEMA.encode(pairs))
    assert held.tolist() == pairs.eval(text).tolist()


@pytest.mark.parametrize("model", [DecisionTreeClassifier(max_depth=3), LogisticRegression()])
@pytest.mark.parametrize("computed_in", ["float32", "float64"])
def test_plans_work_when_pandas_recomputes_them(model, computed_in):
    rng, formula, limit = np.random.default_rng(1), "(a + b) * 1.2 / c", "a + 0.3 * b <= 9.1"
    data = pd.DataFrame(rng.uniform(1, 7, (200, 3)), columns=list("abc"), dtype="float32")
    data["r"] = data.astype(computed_in).eval(formula)
    model.fit(data, data.r > 2.5)
    explainer = Explainer(model, data, derived={"r": formula}, constraints=[limit], n_threads=1)
    for position in range(6):
        plan = explainer.recourse(data.iloc[[position]])
        changed = plan.counterfactual.copy()
        changed["r"] = changed.astype(computed_in).eval(formula)
        assert changed.eval(limit).all()
        assert model.predict(changed) != model.predict(data.iloc[[position]])
    assert_confirmed(plan, model, data)


TENTHS = np.float32(np.arange(1, 9) / 10)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.booleans(), st.sampled_from(["<=", "<", ">=", "=="]))
def test_answers_under_float32_constraints_agree_with_pandas_on_every_row(seed, linear, relation):
    """Sums of tenths fall on the constraint's edge, to one side or the other by rounding."""
    rng, formula = np.random.default_rng(seed), "(a + 0.1) * b / c"
    limit = f"a + b - c {relation} {rng.integers(2, 8) / 10}"
    every = pd.MultiIndex.from_product([TENTHS] * 3, names=list("abc")).to_frame(index=False)
    every = every.astype("float32").eval(f"r = {formula}").query(limit)
    scores = every.to_numpy() @ rng.normal(size=4) + rng.normal(0, 0.05, len(every))
    model = LogisticRegression(C=100) if linear else DecisionTreeClassifier(max_depth=4)
    model.fit(every, scores > np.median(scores))
    domain = dict.fromkeys("abc", TENTHS.tolist())
    explainer = Explainer(
        model, every, domain=domain, constraints=[limit], derived={"r": formula}, n_threads=1
    )
    row = every.iloc[[rng.integers(len(every))]]
    other = every[model.predict(every) != model.predict(row)][list("abc")]
    assume(len(other))
    moves = (other - row.iloc[0][list("abc")]).abs()
    reason = explainer.sufficient(row)
    assert moves[list(reason.features)].any(axis=1).all()
    for name in reason.features:
        assert not moves[list(set(reason.features) - {name})].any(axis=1).all()
    plan = explainer.recourse(row, effort=dict.fromkeys("abc", 1))
    assert plan.distance == pytest.approx(moves.sum(axis=1).min(), abs=1e-5)
    for answer in (reason, plan):
        assert not suffice.verify(answer, model, every).refuted


def test_no_plan_makes_a_small_integer_wrap_round():
    data = pd.DataFrame({"a": [0, 100, 20, 60], "b": [100, 0, 20, 60]}, dtype="int8")
    data["total"] = data.eval("a + b")

    def model(rows):
        return (rows.a >= 70) & (rows.b >= 70) | (rows.a >= 100) & (rows.b >= 27)

    explainer = Explainer(model, data, derived={"total": "a + b"}, n_threads=1)
    plan = explainer.recourse({"a": 60, "b": 60})
    assert plan.counterfactual.iloc[0].tolist() == [100, 27, 127]
    assert_confirmed(plan, model, data)
    with pytest.raises(InputError, match="wider integers"):
        Explainer(model, data.assign(total=data.a * 2), derived={"total": "a * 2"})


AMOUNTS = [Decimal(cents).scaleb(-2) for cents in range(1000, 9000, 37)]
DECIMALS = {
    "objects": pd.DataFrame({"amount": AMOUNTS}),
    "arrow": pd.DataFrame({"amount": pd.array(AMOUNTS, pd.ArrowDtype(pa.decimal128(6, 2)))}),
    "polars": pl.DataFrame({"amount": pl.Series(AMOUNTS, dtype=pl.Decimal(6, 2))}),
}


@pytest.mark.parametrize("name", DECIMALS)
def test_steps_get_decimals(name):
    data, seen = DECIMALS[name], set()

    def taxed(table):
        amounts = table["amount"].to_list()
        seen.update((str(table["amount"].dtype), type(x)) for x in amounts if pd.notna(x))
        return np.array([[float(x * Decimal("1.2")) if pd.notna(x) else np.nan] for x in amounts])

    step = suffice.columnwise(FunctionTransformer(taxed))
    model = make_pipeline(step, DecisionTreeClassifier()).fit(data, [x > 50 for x in AMOUNTS])
    explainer = Explainer(model, data, n_threads=1)
    plan = explainer.recourse(data[:1])
    assert explainer.form == "trees"
    assert plan.counterfactual["amount"].to_list() == [Decimal("50.15")]
    assert not suffice.verify(plan.to_dict(), model, data).refuted
    assert seen == {(str(data["amount"].dtype), Decimal)}


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(n_estimators=3, n_jobs=1, enable_categorical=True),
        catboost.CatBoostClassifier(3, cat_features=[2], verbose=0, allow_writing_files=False),
        HistGradientBoostingClassifier(max_iter=9, min_samples_leaf=5),
    ],
)
def test_multiindex_columns(model):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({("pay", "mean"): rng.random(90), ("pay", 2020): rng.random(90)})
    data["home", ""] = pd.Categorical(rng.choice(["own", "rent"], 90))
    model.fit(data, (data["pay", 2020] + 0.2 * (data["home", ""] == "own") > 0.6).astype(int))
    explainer = Explainer(model, data, n_threads=1)
    assert explainer.form == "trees"
    assert explainer.predict(data).tolist() == model.predict(data).tolist()
    plan = explainer.recourse(data.iloc[0], only=[("pay", 2020)])
    saved = json.loads(json.dumps(plan.to_dict()))
    for changed in (plan.counterfactual, suffice.Plan.from_dict(saved).counterfactual):
        assert changed.columns.equals(data.columns)
        assert model.predict(changed) != model.predict(data[:1])
    assert_confirmed(plan, model, data)


@pytest.mark.parametrize("library", ["pandas", "arrow"])
def test_names_may_repeat_among_the_columns_that_are_not_used(library):
    def table(names):
        cells = [[20, 50], [7, 2], [3, 0], [7.5, 2.5]]
        if library == "arrow":
            return pa.table(cells, names=names)
        return pd.DataFrame(dict(enumerate(cells))).set_axis(names, axis=1)

    model = DecisionTreeClassifier().fit(pd.DataFrame({"age": [20, 50], "visits": [3, 3]}), [1, 0])
    data = table(["age", "band", "visits", "band"])
    explainer = Explainer(model, data, n_threads=1)
    assert explainer.predict(data).tolist() == [1, 0]
    for row in (data[:1], [20, 7, 3, 7.5]):
        reason = explainer.sufficient(row)
        assert reason.features == ("age",)
    assert_confirmed(reason, model, data)
    with pytest.raises(InputError, match="duplicate columns: 'age'"):
        Explainer(model, table(["age", "band", "visits", "age"]))
    with pytest.raises(InputError, match="duplicate columns: 'age'"):
        explainer.predict(table(["age", "band", "visits", "age"]))
