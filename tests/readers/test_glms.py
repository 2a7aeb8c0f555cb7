"""Generalised linear models: statsmodels, splines, and each linear estimator of scikit-learn."""

import itertools
import pickle
import warnings

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFE
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, WhiteKernel
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.naive_bayes import BernoulliNB, CategoricalNB
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators

from suffice import Bands, Explainer, InputError, Product, SufficeError, SufficeWarning, verify
from tests.readers.fitting import assert_read_exactly, black_box_cause, numbers, opened

RNG = np.random.default_rng(0)
POLICIES = pd.DataFrame(
    {
        "age": RNG.integers(18, 81, 600),
        "bonus": RNG.integers(50, 121, 600),
        "density": RNG.lognormal(4, 1, 600).round(1),
        "region": RNG.choice(["north", "south", "west"], 600),
        "car class": RNG.integers(1, 4, 600),
    }
)
EXPOSURE = RNG.uniform(0.1, 1, 600)
RISK = ((POLICIES.age - 50) / 25) ** 2 + POLICIES.bonus / 60 + (POLICIES.region == "west") - 2
CLAIMS = RNG.poisson(np.exp(RISK))
FITTED_ON = POLICIES.assign(claims=CLAIMS, claimed=(CLAIMS > 0).astype(int))
TARIFF = "claims ~ bs(age, df=6) + bonus + np.log(density) + C(region)"


def poisson(formula, data=FITTED_ON, **options):
    return smf.glm(formula, data, family=sm.families.Poisson(), **options).fit()


def mixed_rows(data, count=400):
    rng = np.random.default_rng(1)
    return pd.DataFrame({name: rng.choice(data[name], count) for name in data}).astype(data.dtypes)


def assert_same_sums(results, data=POLICIES, link=np.log):
    """The form's sum lies within its own error of the library's, and that error is small."""
    rows = mixed_rows(data)
    context = opened(Bands(results, [1.0]), data)
    assert context.form.name == "linear"
    scores, errors = context.form.scores(context.schema.encode(rows))
    expected = link(np.asarray(results.predict(rows))) - link(1.0)
    assert (np.abs(scores[:, 1] - scores[:, 0] - expected) <= errors.sum(axis=1) + 1e-13).all()
    assert errors.max() < 1e-4
    return context


def assert_monotone_pieces(context):
    first = context.form.first
    for column, curve in first.curves.items():
        ends = context.data[:, column].min(), context.data[:, column].max()
        for piece in range(*first.first_piece[column : column + 2]):
            low, high = max(first.low[piece], ends[0]), min(first.high[piece], ends[1])
            if first.curved[piece] and low < high:
                steps = np.diff(curve(np.linspace(low, high, 200)))
                assert steps.min() > -1e-9 or steps.max() < 1e-9


@pytest.mark.parametrize(
    "terms",
    [
        "bs(age, df=6) + bonus + np.log(density) + C(region)",
        "age + np.log(age) + I(age**2) + I(age**3) + I(age**4) + region",
        "cr(np.log(density), df=4) + C(Q('car class'), Sum) + I(age > 25) - 1",
        "C(pd.cut(age, [0, 25, 60, 99])) + np.minimum(bonus, 100) + I(region == 'west')",
        "center(age) + I(center(age) ** 2) + standardize(bonus) + np.sqrt(density)",
        "I(1 / density) + bonus.clip(upper=90) + C(region, Treatment('west')) + I(age / 10 - 2)",
    ],
)
def test_formulas_are_read_to_within_their_rounding(terms):
    context = assert_same_sums(poisson(f"claims ~ {terms}"))
    assert_monotone_pieces(context)
    pickle.loads(cloudpickle.dumps(context.form.first))


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("age * region", "interaction"),
        ("I(age * bonus)", "one column"),
        ("np.sin(age)", "np.sin"),
        ("cc(age, df=4)", "cc"),
        ("I(age**11)", "overflow"),
    ],
)
def test_unknown_terms_make_a_black_box_that_names_them(terms, cause):
    assert cause in black_box_cause(smf.ols(f"claims ~ {terms}", FITTED_ON).fit(), POLICIES)


def test_a_name_is_taken_for_what_it_stands_for():
    def log(values):
        return np.cos(values)

    assert "log(age)" in black_box_cause(smf.ols("claims ~ log(age)", FITTED_ON).fit(), POLICIES)


@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog", "LogLog"])
def test_a_binomial_model_decides_at_one_half_unless_it_is_cut(link):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    results = smf.glm("claimed ~ cr(age, df=4) + bonus", FITTED_ON, family=family).fit()
    for model, cut in ((results, 0.5), (Bands(results, [0.7]), 0.7)):
        context, rows = opened(model, POLICIES), mixed_rows(POLICIES)
        assert context.form.name == "linear"
        found = context.predict(context.schema.encode(rows))
        np.testing.assert_array_equal(found, results.predict(rows) > cut)


def test_a_link_with_a_pole_is_not_read():
    with warnings.catch_warnings(action="ignore"):
        results = smf.glm("density ~ age", FITTED_ON, family=sm.families.Gamma()).fit()
    assert "InversePower" in black_box_cause(results, POLICIES)


@pytest.mark.parametrize("kind", [sm.OLS, sm.Logit, sm.Poisson, sm.NegativeBinomial])
@pytest.mark.parametrize("as_array", [False, True])
def test_without_a_formula_the_data_may_hold_the_constant_or_not(kind, as_array):
    plain = POLICIES[["age", "bonus"]].astype(float)
    plain = plain.to_numpy() if as_array else plain
    whole = sm.add_constant(plain)
    with warnings.catch_warnings(action="ignore"):
        results = kind(FITTED_ON.claimed if kind is sm.Logit else CLAIMS, whole).fit(disp=0)
    cut = np.median(results.predict(whole)) + 1e-6
    for data in (plain, whole):
        context = opened(Bands(results, [cut]), data)
        assert context.form.name == "linear"
        np.testing.assert_array_equal(context.predictions, results.predict(whole) > cut)


@pytest.mark.parametrize("stated", [{"exposure": EXPOSURE}, {"offset": np.log(EXPOSURE)}])
def test_an_offset_must_be_stated(stated):
    results, data = poisson(TARIFF, **stated), POLICIES.assign(exposure=EXPOSURE)
    for model in (results, Bands(results, [1.0])):
        with pytest.raises(InputError, match=r'Product\(\[model, "exposure"\]\)'):
            Explainer(model, data)
    explainer = Explainer(Product([results, "exposure"]), data)
    assert explainer.form != "black box"
    np.testing.assert_allclose(explainer.predict(data), results.fittedvalues)


def test_an_offset_on_another_link_is_refused():
    with pytest.raises(InputError, match="offset=X"):
        Explainer(smf.logit("claimed ~ age", FITTED_ON, offset=EXPOSURE).fit(disp=0), POLICIES)


def test_one_coefficient_is_proved_monotone_and_a_spline_is_not():
    results = poisson(TARIFF)
    explainer = Explainer(results, POLICIES)
    assert explainer.monotone("bonus").holds
    fall = explainer.monotone("age")
    assert fall.holds is False
    assert verify(fall, results, POLICIES).ok


@pytest.fixture(scope="module")
def small_tariff():
    domain = {
        "age": range(18, 81),
        "bonus": range(50, 121, 10),
        "region": ["north", "south", "west"],
    }
    points = pd.DataFrame(itertools.product(*domain.values()), columns=list(domain))
    results = poisson("claims ~ bs(age, df=6) + bonus + I(bonus**2) + region")
    model = Bands(results, [1.0, 2.0])
    explainer = Explainer(model, POLICIES, domain={"bonus": list(domain["bonus"])})
    return explainer, model, points, model.predict(points)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(position=st.integers(0, 63 * 8 * 3 - 1))
def test_reasons_match_brute_force(small_tariff, position):
    explainer, model, points, labels = small_tariff
    row = points.iloc[position]

    def suffices(names):
        return (labels[(points[names] == row[names]).all(axis=1)] == labels[position]).all()

    reason = explainer.sufficient(row)
    kept = list(reason.features)
    assert suffices(kept)
    assert not any(suffices([x for x in kept if x != name]) for name in kept)
    assert verify(reason, model, POLICIES).ok


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 1, "extrapolation": "linear", "include_bias": False},
        {"degree": 2, "extrapolation": "continue", "knots": "quantile"},
        {"extrapolation": "error", "sparse_output": True},
    ],
)
def test_spline_transformer(options):
    steps = make_column_transformer(
        (SplineTransformer(**options), ["age"]),
        (make_pipeline(SplineTransformer(), StandardScaler()), ["density"]),
        (StandardScaler(), ["age", "bonus"]),
        (OneHotEncoder(), ["region"]),
    )
    model = make_pipeline(steps, PoissonRegressor(alpha=1e-4, max_iter=999)).fit(POLICIES, CLAIMS)
    assert_monotone_pieces(assert_same_sums(model))


def test_splines_before_a_tree_and_periodic_ones():
    X, y = numbers()
    tree = make_pipeline(SplineTransformer(3, 2), DecisionTreeClassifier(max_depth=3)).fit(X, y)
    assert_read_exactly(tree, X)
    cycle = make_pipeline(SplineTransformer(extrapolation="periodic"), Ridge()).fit(X, y)
    assert "periodic" in black_box_cause(cycle, X)


X, Y = numbers()
COUNTS = np.abs(X).round() % 5


def is_affine(scores, rows):
    values = np.reshape(scores(rows), (len(rows), -1))
    values = values - values[:, :1] * (values.shape[1] > 1)  # A softmax hides a common term.
    design = np.column_stack([rows, np.ones(len(rows))])
    missed = design @ np.linalg.lstsq(design, values)[0] - values
    return np.ptp(values, axis=0).max() > 1e-6 and np.abs(missed).max() < 1e-7


def assert_linear(model, data):
    if is_regressor(model):
        model = Bands(model, [np.median(model.predict(data)) + 1e-6])
    context, rows = opened(model, data), mixed_rows(pd.DataFrame(data)).to_numpy()
    assert context.form.name == "linear"
    np.testing.assert_array_equal(
        context.classes.decode(context.predict(rows)), model.predict(rows)
    )


@pytest.mark.slow
def test_every_estimator_whose_prediction_is_linear_is_read():
    read = []
    for name, kind in all_estimators(["classifier", "regressor"]):
        with warnings.catch_warnings(action="ignore"):
            try:
                model = kind(**{"n_components": 1} if name in ("CCA", "PLSCanonical") else {})
                model.fit(COUNTS, Y + X[:, 0] / 9 if is_regressor(model) else Y)
                ways = ("decision_function", "predict_log_proba") if is_classifier(model) else ()
                method = next((x for x in ways if hasattr(model, x)), "predict")
                linear = is_affine(getattr(model, method), COUNTS[:60] + np.abs(X[:60]) % 0.9)
            except (AttributeError, TypeError, ValueError):  # It needs a member, or other data.
                continue
        if linear:
            assert_linear(model, COUNTS)
            read.append(name)
    assert {"PLSRegression", "RANSACRegressor", "KernelRidge", "MultinomialNB"} <= set(read)


@pytest.mark.parametrize(
    "model",
    [
        BernoulliNB(binarize=1.0),
        CategoricalNB(),
        NearestCentroid(),
        NearestCentroid(priors="empirical"),
        GaussianProcessRegressor(DotProduct() + WhiteKernel(), optimizer=None, normalize_y=True),
        RFE(LogisticRegression()),
    ],
    ids=repr,
)
def test_estimators_that_are_linear_by_an_option_or_after_a_step(model):
    assert_linear(model.fit(COUNTS, numbers(classes=3)[1]), COUNTS)


def test_clusters_and_one_class_machines():
    from sklearn.cluster import KMeans
    from sklearn.linear_model import SGDOneClassSVM
    from sklearn.svm import OneClassSVM

    for model in KMeans(3, random_state=0), SGDOneClassSVM(), OneClassSVM(kernel="linear"):
        assert_linear(model.fit(COUNTS), COUNTS)


@pytest.mark.parametrize("named", ["claims ~ density + bonus + age", "claims ~ bonus", "ridge"])
def test_a_member_without_names_gets_the_same_columns_in_an_explainer(named):
    table = POLICIES[["age", "bonus", "density"]]
    unnamed = Ridge().fit(table.to_numpy(), RISK)
    first = Ridge().fit(table, CLAIMS) if named == "ridge" else poisson(named)
    expected = np.asarray(first.predict(table)) * unnamed.predict(table.to_numpy())
    data = table[["density", "age", "bonus"]] if named == "ridge" else table
    model = Bands(Product([first, unnamed]), [1.0])
    np.testing.assert_array_equal(model.predict(data), expected > 1)
    np.testing.assert_array_equal(Explainer(model, data).predict(data), expected > 1)


def test_a_function_among_the_members_may_read_any_column():
    model = Bands(Product([poisson("claims ~ bonus"), lambda rows: rows["age"] / 50]), [2.0])
    with pytest.warns(SufficeWarning, match="function"):
        explainer = Explainer(model, POLICIES)
    np.testing.assert_array_equal(explainer.predict(POLICIES), model.predict(POLICIES))


@pytest.mark.slow
def test_a_tariff_of_two_curved_models_is_proved_and_verified():
    """Both bend in age, with different pieces; a square's rounding is vast far beyond the data."""
    frequency = poisson(TARIFF, exposure=EXPOSURE)
    severity = poisson("claims ~ age + I(age**2) + cr(bonus, df=3, constraints='center')")
    data, premium = (
        POLICIES.assign(years=EXPOSURE.round(1)),
        Product([frequency, severity, "years"]),
    )
    model = Bands(premium, [5.0])
    explainer, row = Explainer(model, data), data.iloc[premium.predict(data).argmax()]
    ages = premium.predict(pd.DataFrame([row] * 63).assign(age=range(18, 81)))
    found = explainer.score_range(row, unknown=["age"], time_limit=20)
    np.testing.assert_allclose([found.low, found.high], [ages.min(), ages.max()], rtol=1e-5)
    plan = explainer.recourse(row, exclude=["years"], time_limit=20)
    assert "Proved closest" in str(plan)
    assert verify(plan, model, data).ok


def test_the_term_that_refuses_a_row_is_named():
    young = poisson("claims ~ bs(age, df=4) + bonus", FITTED_ON[FITTED_ON.age < 60])
    with pytest.raises(InputError, match=r"bs\(age, df=4\) refuses.*outermost knots"):
        Explainer(Bands(young, [1.0]), POLICIES)


def test_a_margin_does_not_ask_a_spline_beyond_its_knots():
    results = smf.ols("I(bonus + age) ~ bs(bonus, df=3) + age", POLICIES).fit()
    explainer, row = Explainer(Bands(results, [90.5]), POLICIES), {"bonus": 100, "age": 40}
    assert explainer.recourse(row, exclude=["age"]).distance > 0  # To 50, its first knot.
    with pytest.raises(SufficeError, match="margin"):
        explainer.recourse(row, exclude=["age"], margin=0.1)
