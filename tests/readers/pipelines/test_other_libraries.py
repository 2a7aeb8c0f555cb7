"""Steps of category_encoders, feature-engine, optbinning and imbalanced-learn."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.readers.nesting import untested_notes
from suffice.readers.registry import interface_of
from tests.readers.pipelines.applicants import CORES, applicants, assert_exact, assert_same_outputs
from tests.readers.pipelines.cases import Case

pytestmark = pytest.mark.filterwarnings("ignore", "error::suffice.SufficeWarning")

ENCODERS = (
    "BackwardDifference BaseN Binary CatBoost Count Gray Helmert JamesStein LeaveOneOut MEstimate "
    "OneHot Ordinal Polynomial Quantile RankHot Sum Summary Target WOE GLMM"
)
CATEGORIES, NUMBERS = ["job", "home"], ["debt", "kids"]


def engine(module, name, **options):
    return getattr(pytest.importorskip(f"feature_engine.{module}"), name)(**options)


def encoder(name, **options):
    return getattr(pytest.importorskip("category_encoders"), f"{name}Encoder")(**options)


def binning(X):
    """Its variables are not in the order of the table."""
    process = pytest.importorskip("optbinning").BinningProcess
    return process(
        list(X)[::-1], max_n_prebins=5, special_codes=[-9], categorical_variables=CATEGORIES
    )


@pytest.mark.parametrize("name", ENCODERS.split())
def test_category_encoders_are_tabulated_with_their_levels(name):
    X, y = applicants(gaps=True)
    X = X[["job", "kids"]]
    step = encoder(name, cols=list(X)).fit(X, y)
    assert_same_outputs(step, X, unseen={"job": ["new"]})
    model = make_pipeline(step, DecisionTreeClassifier(max_depth=2).fit(step.transform(X), y))
    assert set(interface_of(model).levels[0]) == set("abcd")


@pytest.mark.parametrize(
    ("module", "name", "options", "columns"),
    [
        ("encoding", "CountFrequencyEncoder", {}, CATEGORIES),
        ("encoding", "DecisionTreeEncoder", {"regression": False, "cv": 2}, ["job"]),
        ("encoding", "MeanEncoder", {"unseen": "encode"}, CATEGORIES),
        ("encoding", "OneHotEncoder", {"top_categories": 2}, CATEGORIES),
        ("encoding", "OrdinalEncoder", {"ignore_format": True}, ["job", "kids"]),
        ("encoding", "WoEEncoder", {}, CATEGORIES),
        ("imputation", "AddMissingIndicator", {}, NUMBERS),
        ("imputation", "ArbitraryNumberImputer", {}, NUMBERS),
        ("imputation", "EndTailImputer", {}, NUMBERS),
        ("imputation", "MeanMedianImputer", {}, NUMBERS),
        ("discretisation", "ArbitraryDiscretiser", {"binning_dict": {"kids": [-1, 1, 9]}}, NUMBERS),
        ("discretisation", "DecisionTreeDiscretiser", {"regression": False, "cv": 2}, ["debt"]),
        ("discretisation", "EqualFrequencyDiscretiser", {}, NUMBERS),
        ("discretisation", "EqualWidthDiscretiser", {}, NUMBERS),
        ("discretisation", "GeometricWidthDiscretiser", {}, NUMBERS),
        ("outliers", "ArbitraryOutlierCapper", {"max_capping_dict": {"kids": 1.5}}, NUMBERS),
        ("outliers", "Winsorizer", {"tail": "both", "fold": 1, "add_indicators": True}, NUMBERS),
        ("selection", "DropFeatures", {"features_to_drop": ["debt"]}, NUMBERS),
    ],
)
def test_feature_engine_steps_give_the_same_outputs(module, name, options, columns):
    X, y = applicants(gaps=module == "imputation")
    step = engine(module, name, **options).fit(X[columns], y)
    assert_same_outputs(step, X[columns], unseen={"job": ["new"]} if "job" in columns else {})


@pytest.mark.parametrize("core", CORES)
def test_weights_of_evidence(core):
    X, y = applicants(gaps=True)
    X = X.fillna({"debt": 0.5})
    step = encoder("WOE", cols=[*CATEGORIES, "kids"])
    assert_exact(make_pipeline(step, CORES[core]()).fit(X, y), X, job=["new"])


@pytest.mark.parametrize("core", CORES)
def test_a_chain_of_feature_engine_steps(core):
    X, y = applicants(gaps=True)
    model = make_pipeline(
        engine("imputation", "CategoricalImputer"),
        engine("imputation", "MeanMedianImputer"),
        engine("outliers", "Winsorizer", tail="both", fold=1, variables=["kids"]),
        engine(
            "discretisation", "EqualWidthDiscretiser", bins=3, variables="debt", return_object=True
        ),
        engine("encoding", "RareLabelEncoder", tol=0.22, n_categories=2, variables="job"),
        engine("encoding", "MeanEncoder"),
        StandardScaler(),
        CORES[core](),
    ).fit(X, y)
    assert_exact(model, X, job=["new"])
    assert set(interface_of(model).levels[0]) == set(model[4].encoder_dict_["job"]) - {"Missing"}


def test_levels_that_only_the_encoder_knows_can_flip_a_row():
    X, _ = applicants()
    branch = (encoder("Target", min_group_size=45), ["home", "job"])
    model = make_pipeline(make_column_transformer(branch), DecisionTreeClassifier())
    model.fit(X, X.job == "d")
    assert set(interface_of(model).levels[0]) == set("abcd")
    data = X[X.job != "d"]
    assert suffice.Explainer(model, data).sufficient(data.iloc[0]).features == ("job",)


def test_a_level_that_the_encoder_refuses_is_outside_the_domain():
    X, y = applicants()
    X, known = X[["job"]], X.job != "d"
    step = encoder("WOE", handle_unknown="error", handle_missing="error").fit(X[known], y[known])
    accepted = Case.of(step, X[known], {"job": ["d"]}).transforms[0].accepted[0]
    assert accepted.has_each(np.array([0, 1, 2, 3, np.nan])).tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cols": ["kids"], "handle_unknown": "error"}, "some numbers in column 'kids'"),
        ({"composite_cols": [("debt", "kids")]}, "mix columns"),
    ],
)
def test_what_cannot_be_tabulated_is_a_black_box(options, cause):
    X, y = applicants()
    X = X[NUMBERS].round()
    model = make_pipeline(encoder("Target", **options), DecisionTreeClassifier()).fit(X, y)
    with pytest.warns(suffice.SufficeWarning, match=cause):
        assert suffice.Explainer(model, X).form == "black box"


@pytest.mark.parametrize("core", CORES)
def test_optimal_binning(core):
    X, y = applicants(gaps=True)
    model = make_pipeline(binning(X), CORES[core]()).fit(X, y)
    assert_same_outputs(model[0], X, unseen={"job": ["new"]})
    assert_exact(model, X, job=["new"], debt=[-9])
    assert set(interface_of(model).levels["job"]) == set("abcd")


def test_a_scorecard_and_its_bands():
    X, y = applicants(gaps=True)
    card = pytest.importorskip("optbinning").Scorecard(binning(X), LogisticRegression())
    with pytest.raises(suffice.InputError, match="Scorecard is not fitted"):
        suffice.Explainer(card, X)
    card.fit(X, y, metric_missing="empirical", metric_special=3)
    assert_exact(card, X, job=["new"], debt=[-9])
    assert_exact(suffice.Bands(card, 0.2), X, job=["new"], debt=[-9])


@pytest.mark.parametrize("core", CORES)
def test_samplers_do_nothing_at_predict_time(core):
    sampler = pytest.importorskip("imblearn.over_sampling").RandomOverSampler
    pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline
    X, y = applicants()
    columns = make_column_transformer((OneHotEncoder(), CATEGORIES), (StandardScaler(), NUMBERS))
    model = pipeline(sampler(random_state=0), columns, sampler(random_state=0), CORES[core]())
    assert_exact(model.fit(X, y), X)


def test_a_newer_release_of_a_nested_step_is_noted(monkeypatch):
    X, y = applicants()
    columns = make_column_transformer((encoder("WOE"), CATEGORIES))
    model = make_pipeline(columns, LogisticRegression()).fit(X, y)
    monkeypatch.setattr("category_encoders.__version__", "99.0.0")
    assert any("category_encoders 99.0.0 is newer" in note for note in untested_notes(model))
