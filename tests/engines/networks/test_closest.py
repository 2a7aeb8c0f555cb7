"""The nearest row, and rows under constraints, against enumeration and closed forms."""

import itertools
import math
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import suffice
from suffice.engines.networks.closest import PROVED_GAP
from suffice.engines.networks.oracle import NetworkOracle
from suffice.models.outcome import ANY_CLASS, Outcome
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from tests.engines.networks.brute import classifier, finite_case, fit, inside, oracle_of, random_box


def random_distance(rng, context):
    width = context.data.shape[1]
    category = np.array([column.kind == "category" for column in context.schema.columns])
    slope = rng.random(width) * (rng.random(width) < 0.85) * ~category
    fee = rng.random(width) * (category | (rng.random(width) < 0.3))
    owner = np.where(rng.random(width) < 0.9, context.features.of_column, -1)
    size = rng.choice([None, None, 1, 2])
    return Distance(rng.choice(context.data), slope, fee, rng.random(width), owner, size)


def among(row, rows):
    return np.isclose(rows, row, 0, 0, equal_nan=True).all(axis=1).any()


def assert_least(found, distance, rows, below=math.inf):
    """`rows` are all those that count."""
    least = min([below, *map(distance.of, rows)])
    assert found.proved
    assert least * (1 - PROVED_GAP) <= found.lower_bound <= least
    assert (found.row is None) == (least == below)
    if found.row is not None:
        assert distance.of(found.row) == pytest.approx(least, rel=1e-4)
        assert among(found.row, rows)


@pytest.mark.parametrize(
    ("seed", "hidden", "n_classes"),
    [(0, (), 2), (1, (), 3), (2, (6,), 2), (3, (5, 4), 3), (5, (4,), 2)],
)
def test_the_nearest_row_is_that_of_enumeration(seed, hidden, n_classes):
    model, table = finite_case(seed, hidden, n_classes)
    explainer, labels = suffice.Explainer(model, table), model.predict(table)
    context, rng = explainer._context, np.random.default_rng(seed)
    for _ in range(12):
        box = random_box(rng, context.data) if rng.random() < 0.6 else context.domain.box
        outcome = Outcome(int(rng.integers(n_classes)), rng.random() < 0.5)
        distance, below = random_distance(rng, context), rng.choice([math.inf, math.inf, 1.0])
        found = oracle_of(explainer).closest(box, outcome, distance, below, Deadline())
        rows = context.data[inside(box, context.data) & outcome.met(labels)]
        assert_least(found, distance, rows, below)


TIES = [
    (["a <= b", "kind != 'x' or c > 1"], {}, None),
    (["a + b == 3 or not (c < b)", "a != b"], {}, {"pair": ["kind", "c"]}),
    (["share <= 1 or kind == 'y'"], {"share": "a / b"}, None),
    (["2 * a - b / 3 < area + 1"], {"total": "a + c", "area": "total * (b - 1)"}, None),
    ([], {"share": "(a + c) / (b - 1)"}, {"pair": ["a", "kind"]}),
]


def tied_case(seed, hidden, constraints, derived, groups):
    """An explainer on a small grid, whose rows that can occur are told by pandas alone."""
    values = {"a": range(-2, 4), "b": range(5), "c": [0, 1, 2, 3, None], "kind": ["x", "y", "z"]}
    table = pd.DataFrame(itertools.product(*values.values()), columns=list(values))
    table = table.astype({"c": "Int64"})
    for columns in (groups or {}).values():
        table = table[table.groupby(columns, dropna=False).ngroup() % 4 != 1]
    plain = table.astype({"c": float})
    for name, formula in derived.items():
        table[name] = plain[name] = plain.eval(formula).replace([np.inf, -np.inf], 9.0)
    numbers = [name for name in table if name != "kind" and not (derived and name == "b")]
    columns = make_column_transformer(
        (OneHotEncoder(), ["kind"]), (make_pipeline(SimpleImputer(), StandardScaler()), numbers)
    )
    sample = table.sample(40, random_state=seed)
    model = fit(make_pipeline(columns, classifier(hidden, seed)), sample, np.arange(40) % 2)
    for constraint in constraints:
        plain = plain.query(constraint)
    with warnings.catch_warnings(action="ignore"):
        explainer = suffice.Explainer(
            model, table, constraints=constraints, derived=derived, groups=groups
        )
    return explainer, table.index.isin(plain.index), model.predict(table)


def constrained_oracle(explainer):
    context = explainer._context
    schema = context.schema
    oracle = NetworkOracle(context.form.on_inputs, schema.of_model, schema.model_rows(context.data))
    return oracle.within(context.domain)


@pytest.mark.parametrize("seed", range(len(TIES)))
def test_rows_that_can_occur_agree_with_enumeration(seed):
    explainer, occurs, labels = tied_case(seed, (4,) * (seed % 2), *TIES[seed % len(TIES)])
    context, oracle = explainer._context, constrained_oracle(explainer)
    rng = np.random.default_rng(seed)
    for _ in range(8):
        box = random_box(rng, context.data) if rng.random() < 0.7 else context.domain.box
        outcome = Outcome(int(rng.integers(2))) if rng.random() < 0.9 else ANY_CLASS
        rows = context.data[inside(box, context.data) & outcome.met(labels) & occurs]
        distance = random_distance(rng, context)
        assert_least(oracle.closest(box, outcome, distance, math.inf, Deadline()), distance, rows)
        found = oracle.find(box, outcome, distance.row, Deadline())
        assert among(found, rows) if len(rows) else found is None


def plain_distance(row, slope):
    nothing = np.zeros(len(row))
    return Distance(
        np.array(row, float), np.array(slope, float), nothing, nothing, np.arange(len(row))
    )


def closest(explainer, label, distance, seconds=None):
    oracle, box = constrained_oracle(explainer), explainer._context.domain.box
    return oracle.closest(box, Outcome(label), distance, math.inf, Deadline(seconds))


def scorecard(X, weights, cut):
    model = LinearRegression().fit(X, X.iloc[:, 0])
    model.coef_, model.intercept_ = np.array(weights, X.to_numpy().dtype), 0.0
    return suffice.Bands(model, [cut])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_real_columns_move_in_order_of_their_worth(dtype):
    X = pd.DataFrame([[0, 0, 0], [1, 1, 1]], columns=list("abc"), dtype=dtype)
    model, distance = scorecard(X, [4, 2, 1], 5), plain_distance([0, 0, 0], [1, 1, 1])
    found = closest(suffice.Explainer(model, X), 1, distance)
    assert found.proved
    assert found.row == pytest.approx([1, 0.5, 0], abs=1e-5)
    assert 1.5 - 1e-4 < found.lower_bound <= 1.5 < distance.of(found.row)
    assert model.predict(pd.DataFrame([found.row], columns=X.columns, dtype=dtype)) == 1


def test_an_equation_of_real_columns_holds_to_the_last_digit():
    X = pd.DataFrame([[0, 0, 0], [1, 1, 2]], columns=list("abc"), dtype=float)
    explainer = suffice.Explainer(scorecard(X, [3, 1, 0], 3.3), X, constraints=["a + b == c"])
    found = closest(explainer, 1, plain_distance([0.1, 0.1, 0.2], [1, 1, 1]))
    assert found.proved
    assert found.row == pytest.approx([1, 0.3, 1.3], abs=1e-4)
    assert found.row[0] + found.row[1] == found.row[2]


def test_scores_exactly_at_the_cut_go_as_the_model_says():
    X = pd.DataFrame(itertools.product(range(5), repeat=3), columns=list("abc"))
    model = scorecard(X, [3, 2, 1], 9)
    explainer, labels = suffice.Explainer(model, X), model.predict(X)
    for label, row in ((1, [0, 0, 0]), (0, [4, 4, 4])):
        distance = plain_distance(row, [3, 2.1, 1.2])
        assert_least(closest(explainer, label, distance), distance, X[labels == label].to_numpy())


def loans(hidden, step):
    """A model of a ratio of real numbers, and a fine grid of its rows."""
    grid = pd.DataFrame(itertools.product(*[np.linspace(0, 4, 121)] * 2), columns=["bill", "limit"])
    grid = grid.query("bill <= limit and limit > 0.5").eval("usage = bill / limit")
    sample = grid.sample(80, random_state=0)
    y = (sample.usage + 0.1 * sample.bill > 0.7).astype(int)
    model = fit(make_pipeline(step, classifier(hidden, 0)), sample, y)
    ties = {"constraints": ["bill <= limit"], "derived": {"usage": "bill / limit"}}
    return suffice.Explainer(model, grid, **ties), model, grid


@pytest.mark.parametrize(
    ("hidden", "step"), [((4,), StandardScaler()), ((), FunctionTransformer(np.log1p))]
)
def test_no_point_of_a_fine_grid_beats_the_row_under_a_ratio(hidden, step):
    explainer, model, grid = loans(hidden, step)
    labels, rows = model.predict(grid), explainer._context.data
    for start in (500, 3000):
        distance, label = plain_distance(rows[start], [1, 0.7]), 1 - labels[start]
        found = closest(explainer, label, distance)
        on_grid = distance.terms(rows[labels == label]).sum(axis=1).min()
        assert found.proved
        assert on_grid - 0.06 < found.lower_bound <= distance.of(found.row) <= on_grid
        bill, limit = found.row
        assert bill <= limit
        assert (
            model.predict(pd.DataFrame([[bill, limit, bill / limit]], columns=grid.columns))
            == label
        )


def test_without_time_nothing_is_claimed():
    explainer, model, grid = loans((4,), StandardScaler())
    row, label = explainer._context.data[500], 1 - model.predict(grid)[500]
    found = closest(explainer, label, plain_distance(row, [1, 1]), seconds=0)
    assert (found.lower_bound, found.proved) == (0, False)
