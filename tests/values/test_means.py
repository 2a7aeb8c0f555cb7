"""The mean score, its Shapley values and the reason codes, against their definitions."""

import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import logit
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import suffice
from suffice import Bands, Explainer
from suffice.runtime.deadline import Deadline
from suffice.values.means import probability, score, trees
from suffice.values.means.search import reason_codes
from tests.values.brute import subsets

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FOREVER = Deadline()
WITHIN = (0.7, 0.4)


class Opaque:
    """A classifier that cannot be read."""

    def __init__(self, model):
        self.predict, self.predict_proba = model.predict, model.predict_proba
        self.classes_ = model.classes_


def log_odds(model):
    def of(rows, label):
        p = model.predict_proba(rows).astype(float)
        if p.shape[1] == 2:
            return logit(p[:, 1])
        return np.log(p[:, label]) - np.log(np.delete(p, label, axis=1)).mean(axis=1)

    return "pairwise " * (len(model.classes_) > 2) + "log-odds", of


def chance(model):
    several = len(model.classes_) > 2
    return "probability", lambda rows, label: model.predict_proba(rows)[:, label if several else 1]


@cache
def case(name):
    """A model on five small dependent columns, its data, and its scale and score by definition."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.binomial(2, [0.3, 0.5, 0.6, 0.4, 0.5], (200, 5)), columns=list("abcde"))
    X = X.assign(d=np.where(rng.random(200) < 0.6, X.a, X.d))
    number = X.a * X.b - X.c + X.d / 2 + (X.e == 1) + rng.normal(0, 0.5, 200)
    two, three = (number > 0.5).astype(int), np.digitize(number, [-0.5, 1])
    if name in ("xgboost", "lightgbm", "grades"):
        X["b"] = X.b.where(rng.random(200) < 0.8)
    if name == "lightgbm":
        X["e"] = pd.Categorical(X.e.map({0: "x", 1: "y", 2: "z"}))
        options = {"min_child_samples": 3, "min_data_per_group": 3, "verbose": -1}
        model = LGBMClassifier(n_estimators=6, **options).fit(X, two)
        return model, X, *log_odds(model)
    if name in ("xgboost", "grades"):
        model = XGBClassifier(n_estimators=5).fit(X, three if name == "xgboost" else two)
        return model if name == "xgboost" else Bands(model, [0.3, 0.6]), X, *log_odds(model)
    if name in ("forest", "three in a forest", "cut forest", "opaque", "labels"):
        labels = three if name.startswith("three") else two
        model = RandomForestClassifier(4, random_state=0).fit(X, labels)
        if name == "labels":
            return (
                model.predict,
                X,
                "decision",
                lambda rows, label: 1.0 * (model.predict(rows) == label),
            )
        wrapped = {"cut forest": Bands(model, [0.25], of=1), "opaque": Opaque(model)}
        return wrapped.get(name, model), X, *chance(model)
    if name == "tree":
        model = DecisionTreeClassifier(min_samples_leaf=3, random_state=0).fit(X, two)
        return model, X, *chance(model)
    if name in ("logistic", "softmax", "network"):
        model = MLPClassifier((12, 8), max_iter=60, learning_rate_init=0.02, random_state=0)
        model = model if name == "network" else LogisticRegression()
        model.fit(X, three if name == "softmax" else two)
        return Bands(model, [0.2, 0.5]) if name == "logistic" else model, X, *log_odds(model)
    if name == "poisson":
        model = PoissonRegressor(alpha=0.1).fit(X, np.exp(number / 2))
        return model, X, "log score", lambda rows, label: np.log(model.predict(rows))
    if name == "product":
        counts = LGBMRegressor(objective="poisson", n_estimators=5, min_child_samples=5, verbose=-1)
        model = suffice.Product([counts.fit(X, np.exp(X.a * X.c)), case("poisson")[0], 2.0])
        return model, X, "log score", lambda rows, label: np.log(model.predict(rows))
    if name == "mean":
        model = suffice.Mean([case("forest")[0], LogisticRegression().fit(X, two)])
        return model, X, *chance(model)
    model = GradientBoostingRegressor(n_estimators=8) if name == "boosted" else LinearRegression()
    model.fit(X, 3 * number)
    return model, X, "score", lambda rows, label: model.predict(rows)


MODELS = [
    *("xgboost", "lightgbm", "grades", "forest", "three in a forest", "cut forest", "tree"),
    *("opaque", "labels", "logistic", "softmax", "network", "poisson", "boosted", "linear"),
    *("product", "mean"),
]


class Truth:
    """By definition, on the grid of all the combinations of the columns' values."""

    def __init__(self, name, distribution, groups, position):
        model, X, self.scale, score_of = case(name)
        codes = np.column_stack([pd.factorize(X[c], use_na_sentinel=False)[0] for c in X])
        self.shape, self.own = codes.max(axis=0) + 1, codes[position]
        self.points = np.array(list(itertools.product(*map(range, self.shape))))
        firsts = [np.unique(column, return_index=True)[1] for column in codes.T]
        grid = pd.DataFrame({c: X[c].array[firsts[j][self.points[:, j]]] for j, c in enumerate(X)})
        at = np.ravel_multi_index(self.own, self.shape)
        predictions = getattr(model, "predict", model)(grid)
        self.prediction = own = predictions[at]
        self.regressor = predictions.dtype.kind == "f"
        self.stays = predictions == own
        if self.regressor:
            self.stays = (own - WITHIN[0] <= predictions) & (predictions <= own + WITHIN[1])
        self.scores = score_of(grid, own)
        self.total = self.scores[at]
        self.columns = [[0, 3], [1], [2], [4]] if groups else [[j] for j in range(5)]
        self.matching, agree = distribution == "empirical", self.points[:, None] == codes
        self.weights = agree.all(axis=2).sum(axis=1).astype(float)
        if distribution in ("independent", "uniform"):
            counts = np.array([agree[:, :, c].all(axis=2).sum(axis=1) for c in self.columns])
            self.weights = (counts if distribution == "independent" else counts > 0).prod(axis=0)

    def mean(self, kept, values=None):
        values = self.scores if values is None else values
        held = np.isin(range(5), [c for feature in kept for c in self.columns[feature]])
        if self.matching:
            alike = (self.points == self.own)[:, held].all(axis=1)
            return np.average(values, weights=self.weights * alike)
        spliced = np.ravel_multi_index(np.where(held, self.own, self.points).T, self.shape)
        return np.average(values[spliced], weights=self.weights)

    def shapley(self):
        return shapley_of(cache(self.mean), len(self.columns))


def shapley_of(mean, size):
    return np.array(
        [
            sum(
                (mean(part | {i}) - mean(part)) / (size * math.comb(size - 1, len(part)))
                for part in subsets([j for j in range(size) if j != i])
            )
            for i in range(size)
        ]
    )


@cache
def context_of(name, distribution, groups=False):
    model, X, *_ = case(name)
    groups = {"a": ["a", "d"]} if groups else None
    return Explainer(model, X, distribution=distribution, groups=groups, n_threads=1)._context


def codes_of(context, rows, size, **options):
    within = WITHIN if context.regressor else None
    return reason_codes(context.mean_score, rows, size, FOREVER, within=within, **options)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=3, phases=[Phase.generate])
@given(
    distribution=st.sampled_from(["marginal", "independent", "empirical", "uniform"]),
    groups=st.booleans(),
    position=st.integers(0, 199),
    size=st.integers(1, 3),
)
def test_values_codes_and_probability_are_as_defined(name, distribution, groups, position, size):
    if distribution == "uniform" and case(name)[1].b.hasnans:  # It would draw fractions.
        distribution = "independent"
    context, truth = (
        context_of(name, distribution, groups),
        Truth(name, distribution, groups, position),
    )
    rows, mean = context.data[[position]], context.mean_score
    expected, found = truth.shapley(), mean.shapley(rows, FOREVER)
    assert mean.scale.name == truth.scale
    assert found.values[0] == pytest.approx(expected, abs=1e-5)
    assert found.baseline[0] == pytest.approx(truth.mean(()), abs=1e-5)
    assert not found.errors.any()

    codes = codes_of(context, rows, size)
    chosen = [feature for feature in codes.features[0].tolist() if feature >= 0]
    top = 2 if name in ("grades", "logistic") else 1
    towards = np.sign(truth.total - truth.mean(()))
    if not truth.regressor and truth.prediction in (0, top):
        towards = 1 if truth.prediction else -1
    towards = 1 if name in ("xgboost", "three in a forest", "softmax", "labels") else towards
    pushes = expected * towards
    assert codes.total[0] == pytest.approx(truth.total, abs=1e-5)
    assert min(size, (pushes > 1e-5).sum()) <= len(chosen) <= size
    assert codes.contributions[0, : len(chosen)] == pytest.approx(expected[chosen], abs=1e-5)
    assert (pushes[chosen] > 0).all()
    assert (np.diff(pushes[chosen]) < 1e-5).all()
    assert not chosen or pushes[chosen[0]] == pytest.approx(pushes.max(), abs=1e-5)
    if size == 2 and len(chosen) == 2:
        means = {f: towards * truth.mean({chosen[0], f}) for f in np.flatnonzero(pushes > 1e-5)}
        del means[chosen[0]]
        assert means[chosen[1]] == pytest.approx(max(means.values()), abs=1e-5)
    assert codes.trials == 0
    shares = [truth.mean(kept, truth.stays) for kept in (chosen, ())]
    assert [codes.probability[0], codes.unaided[0]] == pytest.approx(shares, abs=1e-9)


@pytest.mark.parametrize("distribution", ["independent", "marginal"])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "forest", "logistic", "network"])
def test_gains_add_up_to_the_mean_score_of_every_set(name, distribution):
    context, truth = context_of(name, distribution), Truth(name, distribution, False, 7)
    sets = subsets(range(5))
    kept = np.array([np.isin(range(5), list(members)) for members in sets])
    ((*_, game),) = context.mean_score.games_for(context.predictions[[7]], FOREVER)
    gains = game.gains(context.data[[7] * len(sets)], kept, ~kept, FOREVER)
    mean = cache(truth.mean)
    expected = [[mean(members | {f}) - mean(members) for f in range(5)] for members in sets]
    assert np.where(kept, 0, gains) == pytest.approx(np.array(expected), abs=1e-5)


def test_a_row_may_take_branches_that_no_redraw_takes():
    model, X, _, score_of = case("forest")
    data, row = X[(X.a == 0) & (X.b < 2)], np.array([2.0, 2, 1, 2, 0])
    shares = [data[c].value_counts(normalize=True) for c in X]
    grid = np.array(list(itertools.product(*(each.index for each in shares))))
    weights = np.prod(list(itertools.product(*shares)), axis=1)

    @cache
    def mean(kept):
        spliced = np.where(np.isin(range(5), list(kept)), row, grid)
        return weights @ score_of(pd.DataFrame(spliced, columns=X.columns), 1)

    context = Explainer(model, data, distribution="independent")._context
    ((*_, game),) = context.mean_score.games_for(np.ones(1, int), FOREVER)
    assert game.shapley(row[None], FOREVER).values[0] == pytest.approx(shapley_of(mean, 5))
    for members in subsets(range(5)):
        kept = np.isin([range(5)], list(members))
        gains = np.where(kept, 0, game.gains(row[None], kept, ~kept, FOREVER))[0]
        assert gains == pytest.approx([mean(members | {f}) - mean(members) for f in range(5)])


@pytest.mark.parametrize(
    ("name", "distribution"),
    [("xgboost", "marginal"), ("lightgbm", "independent"), ("boosted", "uniform"),
     ("softmax", "marginal"), ("grades", "conditional")],
)  # fmt: skip
def test_a_row_has_the_same_codes_in_any_batch(name, distribution):
    context = context_of(name, distribution)
    rows = context.data[: 6 if distribution == "conditional" else 200]
    together = codes_of(context, rows, 2)
    for position in (0, 3, 5):
        alone = codes_of(context, rows[[position]], 2)
        for ours, theirs in zip(alone[:-2], together[:-2], strict=True):
            np.testing.assert_array_equal(ours[0], theirs[position])


def assert_near(context, truth, position, widest):
    rows = context.data[[position]]
    found, codes = context.mean_score.shapley(rows, FOREVER), codes_of(context, rows, 2)
    assert codes.errors[0, 0] > 0
    assert (np.abs(found.values[0] - truth.shapley()) <= 4 * found.errors[0]).all()
    assert abs(found.baseline[0] - truth.mean(())) <= 4 * found.baseline_error[0]
    assert found.errors.max() < widest * np.ptp(truth.scores)
    assert found.values.sum() + found.baseline[0] == pytest.approx(truth.total, abs=1e-5)
    assert codes.trials == 512
    share = truth.mean([f for f in codes.features[0] if f >= 0], truth.stays)
    assert codes.probability[0] == pytest.approx(share, abs=0.08)


@pytest.mark.parametrize("name", ["network", "opaque", "labels"])
def test_sampled_values_lie_within_their_errors(name, monkeypatch):
    monkeypatch.setattr(probability, "_MOST_LISTED", 0)
    assert_near(
        context_of.__wrapped__(name, "independent"), Truth(name, "independent", 0, 3), 3, 0.02
    )


def test_sampled_reasons_all_push_and_the_largest_is_first():
    """The first rounds have an error of 0.06, which blurs the lead and the third push."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5000, 30))).add_prefix("x")
    model = Bands(lambda rows: rows.sum(axis=1).to_numpy(), [-10])
    pushes = np.array([rng.permutation([0.6, 0.5, 0.2, *[-0.03] * 27]) for _ in range(20)])
    table = Explainer(model, X).notices(pd.DataFrame(pushes, columns=X.columns) + X.mean())
    named = [list(line.dropna()) for _, line in table.filter(regex=r"^reason_\d$").iterrows()]
    assert named == [list(X.columns[np.argsort(-line)[:3]]) for line in pushes]


def test_a_background_too_large_for_its_tables_is_sampled_within_their_bound(monkeypatch):
    monkeypatch.setattr(probability, "_MOST_LISTED", 0)
    n_splits = sum(tree.get_n_leaves() - 1 for tree in case("forest")[0].estimators_)
    monkeypatch.setattr(trees, "_MOST_VISITS", 199 * n_splits)
    context = context_of.__wrapped__("forest", "marginal")
    assert_near(context, Truth("forest", "marginal", False, 3), 3, 0.08)


def test_a_sampler_is_the_distribution_of_the_game():
    model, X, *_ = case("forest")

    def matching(rows, fixed, rng):
        alike = X[(X[fixed] == rows[fixed].iloc[0]).all(axis=1)]
        return alike.iloc[rng.integers(len(alike), size=len(rows))]

    context = Explainer(model, X, distribution=suffice.Sampler(matching))._context
    assert_near(context, Truth("forest", "empirical", False, 3), 3, 0.1)


def test_the_conditional_game_is_that_of_its_redraws():
    context = context_of("forest", "conditional")
    row, mean, rng = context.data[3], context.mean_score, np.random.default_rng(0)

    @cache
    def redrawn(kept):
        return mean.scale.of(context.fitted.redraw(np.tile(row, (8000, 1)), kept, rng), 1).mean()

    found = mean.shapley(row[None], FOREVER)
    assert (np.abs(found.values[0] - shapley_of(redrawn, 5)) < 4 * found.errors[0]).all()
    assert found.errors.max() < 0.03


@cache
def wide():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(1500, 24)) + rng.normal(size=(1500, 1))).add_prefix("x")
    return X, (X.x0 * X.x1 + X.x2 + rng.normal(0, 2, 1500) > 1).astype(int)


@pytest.mark.parametrize("distribution", ["independent", "marginal", "uniform"])
def test_an_additive_model_names_the_factors_furthest_from_the_average(distribution):
    X, y = wide()
    model = LogisticRegression().fit(X, y)
    context = Explainer(model, X, distribution=distribution)._context
    average = (X.min() + X.max()) / 2 if distribution == "uniform" else X.mean()
    terms = ((X - average) * model.coef_[0]).to_numpy()[:50]
    codes = codes_of(context, context.data[:50], 4)
    pushes = terms * np.where(model.predict(X[:50]), 1, -1)[:, None]
    np.testing.assert_array_equal(codes.features, np.argsort(-pushes, axis=1)[:, :4])
    assert codes.contributions == pytest.approx(np.take_along_axis(terms, codes.features, 1))
    only = codes_of(context, context.data[:50], 4, allowed=frozenset({2, 5}))
    assert set(only.features.ravel()) == {-1, 2, 5}


@pytest.mark.parametrize("distribution", ["independent", "marginal"])
def test_full_depth_forests_have_bounded_tables_and_true_trials(distribution, monkeypatch):
    monkeypatch.setattr(trees, "_PATTERNS_FOR_ANY_MODEL", 0)
    X, y = wide()
    model = RandomForestClassifier(4, random_state=0).fit(X, y)
    context = Explainer(model, X, distribution=distribution)._context
    mean, rows = context.mean_score, context.data[:20]
    found, codes = mean.shapley(rows, FOREVER), codes_of(context, rows, 4)
    assert found.values.sum(axis=1) + found.baseline == pytest.approx(codes.total)
    assert np.array_equal(mean.shapley(rows[7:8], FOREVER).values[0], found.values[7])
    assert mean.table_bytes < 4500 * sum(tree.get_n_leaves() for tree in model.estimators_)
    sample = mean.probability._sample
    for row, label, features, share in zip(
        rows, codes.labels, codes.features, codes.probability, strict=True
    ):
        spliced = np.where(np.isin(range(24), features), row, sample)
        assert share == (context.predict(spliced) == label).mean()


def test_one_tree_has_an_exact_probability():
    X, y = wide()
    explainer = Explainer(DecisionTreeClassifier(max_depth=6, random_state=0).fit(X, y), X)
    codes = codes_of(explainer._context, explainer._context.data[:1], 2)
    exact = explainer.value(X.columns[codes.features[0]], X.iloc[0])
    assert (codes.trials, codes.probability[0]) == (0, pytest.approx(exact.value))


@pytest.mark.parametrize("distribution", ["independent", "marginal", "conditional", "empirical"])
@pytest.mark.parametrize("opaque", [False, True])
def test_nothing_pushes_in_a_constant_model(distribution, opaque):
    X, y = (part[:60] for part in wide())
    model = DecisionTreeClassifier(min_samples_split=100).fit(X, y)
    explainer = Explainer(Opaque(model) if opaque else model, X, distribution=distribution)
    codes = codes_of(explainer._context, explainer._context.data[:2], 2)
    assert (codes.features == -1).all()
    assert (codes.probability == 1).all()


def test_weights_of_one_tree_stay_exact_where_its_tables_are_sampled(monkeypatch):
    X, y = wide()
    model = DecisionTreeClassifier(max_depth=7, random_state=0).fit(X, y)
    ask = lambda: Explainer(model, X, distribution="marginal").weights("shap", X.iloc[0])  # noqa: E731
    whole = ask()
    monkeypatch.setattr(trees, "_MOST_VISITS", 600 * model.get_n_leaves())
    in_pieces = ask()
    assert not in_pieces.attrs["sampled"]
    assert in_pieces.tolist() == pytest.approx(whole.tolist())


def test_a_derived_column_moves_with_its_sources():
    _, X, *_ = case("linear")
    whole = X.assign(ab=X.a * X.b)
    model = LinearRegression().fit(whole, 3 * whole.ab + X.c)
    context = Explainer(model, whole, derived={"ab": "a * b"}, distribution="marginal")._context
    row = X.iloc[5]

    def mean(kept):
        rows = X.assign(**{X.columns[j]: row.iloc[j] for j in kept})
        return (3 * rows.a * rows.b + rows.c).mean()

    found = context.mean_score.shapley(context.data[[5]], FOREVER)
    assert found.values[0] == pytest.approx(shapley_of(mean, 5), abs=1e-9)


@pytest.mark.parametrize("n_changed", [0, 3, 24])
def test_values_between_two_rows_add_up_to_the_difference(n_changed):
    X, y = wide()
    context = Explainer(LogisticRegression().fit(X, y), X)._context
    before, after = np.ones(24), np.where(np.arange(24) < n_changed, 2.0, 1.0)

    def product(rows):
        return rows[:, 0] * rows[:, 1] + rows[:, 2]

    values, errors = context.mean_score.between(before, after, product, FOREVER)
    expected = np.append([1.5, 1.5, 1], np.zeros(21)) * (n_changed > 0)
    assert (np.abs(values - expected) <= 4 * errors + 1e-12).all()
    assert values.sum() == pytest.approx(expected.sum())
    assert errors.any() == (n_changed > score._MOST_CHANGES)


def test_a_reference_that_cannot_serve_is_refused_with_its_cause():
    model, X, *_ = case("softmax")
    faults = {
        "is empty": X[:0],
        "lacks the columns 'c'": X.drop(columns="c"),
        "NaN|missing": X.assign(c=X.c.where(X.a > 0)),
    }
    for cause, reference in faults.items():
        with pytest.raises(suffice.InputError, match=cause):
            Explainer(model, X, distribution=suffice.Marginal(reference)).sufficient(
                X.iloc[0], size=2
            )
