"""Odd but legitimate models, tables and rows: each is answered truly, or refused clearly."""

import copy
import itertools
import json
import pickle
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.clock import FakeClock

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


def cart(X, y, **options):
    return DecisionTreeClassifier(random_state=0, **options).fit(X, y)


def grid(**columns):
    return pd.DataFrame(list(itertools.product(*columns.values())), columns=list(columns))


def linear(X, coef, intercept):
    model = LogisticRegression().fit(X, np.arange(len(X)) % 2)
    model.coef_, model.intercept_ = np.array([coef], float), np.array([intercept], float)
    return model


def test_groups_are_named_in_the_printed_scope():
    X = grid(a=[0.0, 1.0], b=[0.0, 1.0], c=[0.0, 1.0])
    model = cart(X, (X.c == 1) & (X.a == X.b))
    data = X[X.a == X.b]
    ex = suffice.Explainer(model, data, groups={"ab": ["a", "b"]})
    reason = ex.sufficient({"a": 1.0, "b": 1.0, "c": 1.0})
    assert reason.features == ("c",)
    assert not model.predict(pd.DataFrame({"a": [0.0], "b": [1.0], "c": [1.0]}))[0]
    assert "combination" in str(reason) or "group" in str(reason), str(reason)


def test_epsilon_scope_admits_that_it_is_clipped_to_the_data():
    X = grid(a=[0.0, 0.5, 1.0], b=[0.0, 0.5, 1.0])
    model = linear(X, [1, 1], -0.85)
    reason = suffice.Explainer(model, X).sufficient({"a": 1.0, "b": 0.0}, epsilon=0.1)
    assert model.predict(pd.DataFrame({"a": [0.91], "b": [-0.09]}))[0] != reason.prediction
    assert reason.features or "data" in str(reason), str(reason)


def test_whole_numbers_are_not_printed_as_all_numbers():
    train = pd.DataFrame({"a": [0.0, 0.5, 1.0]})
    model = cart(train, [0, 1, 0])
    reason = suffice.Explainer(model, pd.DataFrame({"a": [0, 1]})).sufficient({"a": 0})
    assert reason.features or "whole" in str(reason), str(reason)


def test_a_condition_on_uint8_keeps_the_bound_that_the_model_needs():
    X = pd.DataFrame({"a": np.array([0, 5, 10, 20], "uint8"), "b": [0.0, 1.0, 0.0, 1.0]})
    train = pd.DataFrame({"a": [-60, -40, 0, 5, 10, 20], "b": 0.0})
    model = cart(train, [0, 0, 1, 1, 0, 0])
    ex = suffice.Explainer(model, X)
    reason = ex.sufficient(X.iloc[[1]])
    assert ex.predict([{"a": -50, "b": 1.0}])[0] != reason.prediction
    assert not reason.conditions[0].holds(-50), str(reason)


def test_an_open_ended_domain_is_not_read_as_two_values():
    X = grid(a=[0.0, 1.0, 2.0], b=[0.0, 1.0])
    model = cart(X, X.a > 1.5)
    ex = suffice.Explainer(model, X, domain={"a": (0, None)})
    assert ex.sufficient({"a": 0.0, "b": 0.0}).features == ("a",)


def test_a_fraction_in_an_integer_column_that_was_widened_for_missing():
    X = grid(a=[0, 1, 2, 3], b=[0, 1])
    model = cart(X, X.a > 1)
    ex = suffice.Explainer(model, X, domain={"a": [0, 1, 2, 3, None]})
    (reason,) = ex.batch(pd.DataFrame({"a": [1.7], "b": [0]}))
    assert reason.question.row["a"] == 1.7
    assert reason.features == ex.sufficient({"a": 1.7, "b": 0}).features


def test_a_namedtuple_is_matched_by_name():
    X = grid(a=[0, 1, 2], b=[0, 5])
    y = (X.a > 1).astype(int)
    ex = suffice.Explainer(cart(X, y), X.assign(label=y))
    row = list(X.itertuples())[3]
    reason = ex.sufficient(row)
    assert dict(reason.question.row) == {"a": row.a, "b": row.b}


def test_a_prohibitive_cost_does_not_blur_the_minimum():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 2, (400, 12)), columns=list("abcdefghijkl"))
    ex = suffice.Explainer(cart(X, rng.random(400) < 0.15), X)
    cost = {name: 1 + float(rng.random()) for name in X} | {"l": 1e18}
    for i in range(15):
        row = X.iloc[i]
        best = min(sum(cost[f] for f in s) for s in ex.reasons(row).feature_sets())
        reason = ex.sufficient(row, method="minimum", cost=cost, time_limit=None)
        assert reason.lower_bound <= best * (1 + 1e-9)
        if reason.minimality == "minimum" or best < 1e18:
            assert sum(cost[f] for f in reason.features) == pytest.approx(best, rel=1e-9)


def test_split_names_are_in_raw_units():
    X = pd.DataFrame({"a": np.arange(100.0, 200.0)})
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(X, X.a > 150)
    (name,) = suffice.Explainer(model, X).sufficient(X.iloc[0], unit="split").features
    assert 150 <= float(name.split()[-1]) <= 151, name


@pytest.mark.parametrize("target", [[1, 2], {1, 2}, np.array([1, 2])], ids=str)
def test_several_targets_get_a_clear_error(target):
    X = grid(a=[0, 1, 2], b=[0, 1])
    with pytest.raises(suffice.InputError):
        suffice.Explainer(cart(X, X.a), X).contrastive(X.iloc[0], target=target)


def test_verify_knows_a_target_that_the_data_never_shows():
    def rule(t):
        return np.where((t.a == 1) & (t.b == 1), "both", np.where(t.a == 1, "a", "none"))

    X = pd.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1]})
    reason = suffice.Explainer(rule, X).contrastive(X.iloc[0], target="both")
    assert reason.features == ("a", "b")
    verdict = suffice.verify(reason, rule, X)
    assert verdict.ok, str(verdict)


def test_a_sampled_target_that_the_data_never_shows():
    def rule(t):
        return np.where((t.a == 1) & (t.b == 1), "both", np.where(t.a == 1, "a", "none"))

    X = pd.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1]})
    reason = suffice.Explainer(rule, X).contrastive(X.iloc[0], target="both", delta=0.05)
    assert reason.features == ("a", "b")


def test_a_function_that_depends_on_the_batch_gets_a_clear_error():
    X = grid(a=[0, 1, 2, 3], b=[0, 1])
    with pytest.raises(suffice.InputError, match="depend on each row alone"):
        suffice.Explainer(lambda t: t.a > t.a.mean(), X).contrastive(X.iloc[-1])


def test_no_time_still_gives_a_true_reason_for_a_black_box():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (40, 16)).astype(bool))
    ex = suffice.Explainer(lambda t: t[0] & t[1], X)
    assert ex.sufficient(X.iloc[0], time_limit=0).minimality == "unproven"


def test_a_list_that_holds_one_array_is_a_row():
    X = grid(a=[0.0, 1.0], b=[0.0, 1.0]).to_numpy()
    ex = suffice.Explainer(cart(X, X[:, 0]), X)
    assert ex.sufficient([X[0]]).features == ("x0",)


def test_ragged_rows_get_a_clear_error():
    X = grid(a=[0.0, 1.0], b=[0.0, 1.0]).to_numpy()
    with pytest.raises(suffice.InputError):
        suffice.Explainer(cart(X, X[:, 0]), X).sufficient([[0.0, 1.0], [1.0]])


def test_a_missing_value_is_widened_as_far_as_it_holds():
    X = pd.DataFrame({"a": [np.nan, np.nan, 0, 1, 2, 3, 4, 5]})
    model = cart(X, [1, 1, 1, 1, 0, 0, 0, 0])
    (condition,) = suffice.Explainer(model, X).sufficient(X.iloc[0]).conditions
    assert condition.holds(None)
    assert condition.holds(0.0), str(condition)


def test_a_group_of_measurements_prints_briefly():
    X = pd.DataFrame(np.random.default_rng(0).random((300, 2)), columns=["lat", "lon"])
    ex = suffice.Explainer(cart(X, X.lat > 0.1), X, groups={"place": ["lat", "lon"]})
    assert len(str(ex.sufficient(X[X.lat > 0.5].iloc[0], time_limit=3))) < 1000


N = 40
_rng = np.random.default_rng(1)
K, B, U = _rng.integers(0, 3, N), _rng.integers(0, 2, N), _rng.random(N)
K[:3], B[:3] = [0, 1, 2], [1, 0, 1]
GAP = np.arange(N) % 7 == 3


def refusals(model, constant, near):
    """The calls of a sweep that have no answer. `near`: another class lies within epsilon = 0."""
    unanswerable = ["contrastive", "global contrastive"] if constant else ["exclude all"]
    due = dict.fromkeys(
        unanswerable + ["epsilon 0"] * (constant or not near), suffice.NoReasonError
    )
    if not isinstance(model, DecisionTreeClassifier):
        due |= dict.fromkeys(["split", "direct"], suffice.UnsupportedError)
    if isinstance(model, Pipeline):
        due |= dict.fromkeys(["global", "global contrastive"], suffice.UnsupportedError)
    return due


def sweep(model, data, row, tmp_path=None, *, constant=False, near=True, **opening):
    """Each call is answered and verified, or refused for the very reason that is due."""
    ex = suffice.Explainer(model, data, **opening)
    names, faults, refused, limit = ex.features, [], {}, {"time_limit": None}
    calls = {
        "sufficient": lambda: ex.sufficient(row, **limit),
        "minimum": lambda: ex.sufficient(row, method="minimum", **limit),
        "no time": lambda: ex.sufficient(row, time_limit=0),
        "epsilon": lambda: ex.sufficient(row, epsilon=0.2, **limit),
        "split": lambda: ex.sufficient(row, unit="split", **limit),
        "contrastive": lambda: ex.contrastive(row, method="grow", **limit),
        "epsilon 0": lambda: ex.contrastive(row, epsilon=0, **limit),
        "exclude all": lambda: ex.sufficient(row, exclude=names, **limit),
        "global": lambda: ex.sufficient(**limit),
        "global contrastive": lambda: ex.contrastive(**limit),
        "delta": lambda: ex.sufficient(row, delta=0.9, **limit),
        "direct": lambda: ex.direct(row),
        "reasons": lambda: ex.reasons(row, prefer="smallest", **limit),
        "reasons, none allowed": lambda: ex.reasons(row, exclude=names, **limit),
        "reasons, no time": lambda: ex.reasons(row, kind="contrastive", time_limit=0),
        "count": lambda: ex.count(row, **limit),
        "relevance": lambda: ex.relevance(row, **limit),
        "audit": lambda: ex.audit(names[-1:], row, **limit),
        "value": lambda: ex.value(names[:1], row),
        "curve": lambda: ex.curve(row, **limit),
        "weights": lambda: ex.weights("shap", row, **limit),
        "batch": lambda: ex.batch(data[:2], **limit),
        "compare": lambda: ex.compare(data[:2], ["random10", "random100"], **limit),
        "pickled": lambda: pickle.loads(pickle.dumps(ex)).sufficient(row, **limit),
    }
    if tmp_path is not None:
        calls["report"] = lambda: ex.report(tmp_path / "r.html", [0], sample=2, **limit)
    checked = ("sufficient", "epsilon", "split", "contrastive", "global", "no time")
    for name, call in calls.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                try:
                    answer = call()
                except (suffice.NoReasonError, suffice.UnsupportedError) as error:
                    refused[name] = type(pickle.loads(pickle.dumps(error)))
                    continue
                str(answer)
                str(pickle.loads(pickle.dumps(answer)))
                if isinstance(answer, suffice.ReasonSet):
                    answer.to_frame(), answer.attribution(), list(answer.diverse(2))
                if isinstance(answer, suffice.Reason):
                    saved = json.loads(json.dumps(answer.to_dict(), allow_nan=False))
                    str(suffice.Reason.from_dict(saved)), answer._repr_html_()
                    if name in checked:
                        verdict = suffice.verify(copy.copy(answer), model, data, **limit)
                        assert verdict.ok, str(verdict)
        except Exception as error:
            faults.append(f"{name}: {type(error).__name__}: {str(error)[:400]}")
    assert not faults, "\n".join(faults)
    assert refused == refusals(model, constant, near)


class Rule:
    """A picklable black box that takes any dtype."""

    def __init__(self, level):
        self.level = level

    def __call__(self, table):
        cells = list(table["k"].to_list())
        same = np.array([(not pd.isna(c)) and bool(c == self.level) for c in cells])
        return np.where(same & (np.asarray(table["b"]) == 1), "yes", "no")


def _arrow(values, kind):
    pytest.importorskip("pyarrow")
    return pd.Series(values).astype(f"{kind}[pyarrow]")


COLUMNS = {
    "interval": lambda: pd.Series(pd.cut(K, 3)),
    "datetime": lambda: pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(K, "D")).mask(GAP),
    "tz": lambda: pd.Series(pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(K, "D")),
    "Int8": lambda: pd.Series(K, dtype="Int8").mask(GAP),
    "boolean": lambda: pd.Series(K == 0, dtype="boolean").mask(GAP),
    "object bool": lambda: pd.Series([None if g else bool(k) for k, g in zip(K, GAP, strict=True)]),
    "string": lambda: pd.Series(K.astype(str), dtype="string").mask(GAP),
    "mixed": lambda: pd.Series([[1, "two", 3.5][k] for k in K]),
    "sparse bool": lambda: pd.Series(pd.arrays.SparseArray(K == 0)),
    "sparse int": lambda: pd.Series(pd.arrays.SparseArray(K)),
    "arrow bool": lambda: _arrow(K == 0, "bool"),
    "arrow int": lambda: _arrow(K, "int32"),
    "all None": lambda: pd.Series([None] * N, dtype=object),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_sweep_black_box_dtypes(kind):
    data = pd.DataFrame({"k": COLUMNS[kind](), "b": B})
    constant = kind == "all None"
    rule = Rule(0 if constant else data["k"].iloc[0])
    numbers = kind in ("Int8", "sparse int", "arrow int")
    sweep(rule, data, data.iloc[[0]], constant=constant, near=not numbers)


def test_sweep_polars():
    pl = pytest.importorskip("polars")
    cells = [None if g else "pqr"[k] for k, g in zip(K, GAP, strict=True)]
    data = pl.DataFrame({"k": pl.Series(cells, dtype=pl.Categorical), "b": B})
    sweep(Rule("p"), data, data[0])


Y = (U > 0.4) & (B == 1) | (K == 2)
FRAME = pd.DataFrame({"u": U, "k": K, "b": B == 1})
NUMERIC = {
    "one class": (FRAME, np.zeros(N, int), {}),
    "constant and empty": (FRAME.assign(c=1.0, e=np.nan), Y, {}),
    "narrow": (FRAME.astype({"u": "float16", "k": "uint8"}), Y, {}),
    "decimal": (FRAME.assign(u=[Decimal(f"{u:.2f}") for u in U]), Y, {}),
    "group with gaps": (FRAME.assign(k=np.where(GAP, np.nan, K)), Y, {"groups": {"g": ["k", "b"]}}),
    "stated": (FRAME, K + Y, {"domain": {"u": (0, np.inf), "k": [1, 7]}}),
}


@pytest.mark.parametrize("forest", [False, True], ids=["tree", "forest"])
@pytest.mark.parametrize("case", NUMERIC)
def test_sweep_trees(case, forest, tmp_path):
    data, y, opening = NUMERIC[case]
    model = RandomForestClassifier(3, max_depth=3, random_state=0) if forest else None
    model = model.fit(data, y) if forest else cart(data, y)
    report = tmp_path if case == "one class" and not forest else None
    near = not (forest and case == "group with gaps")
    sweep(model, data, data.iloc[[0]], report, constant=case == "one class", near=near, **opening)


def test_sweep_unseen_values():
    sweep(cart(FRAME, Y), FRAME, {"u": None, "k": 1.5, "b": None})


def test_sweep_infinities():
    data = FRAME.assign(u=np.where(GAP, np.inf, np.where(K == 1, -np.inf, U)))
    model = HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2, learning_rate=1)
    sweep(model.fit(data, Y), data, data.iloc[[3]], near=False)


def test_sweep_linear_with_constant_and_nearly_constant_columns():
    data = FRAME.assign(c=1.0, n=np.where(B, 0.3, 0.1 + 0.2))
    sweep(make_pipeline(StandardScaler(), LogisticRegression()).fit(data, Y), data, data.iloc[[0]])


def test_sweep_one_row_of_data():
    sweep(cart(FRAME, Y), FRAME[:1], FRAME.iloc[[5]])
