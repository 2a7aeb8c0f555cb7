"""The form of scikit-learn's linear classifiers and perceptrons against their own output."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model as linear
from sklearn import preprocessing as prep
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import suffice
from suffice.models.network import UNSURE
from tests.engines.networks.brute import assert_read_exactly, fit, labelled_rows


def perceptron(**options):
    return MLPClassifier((6, 4), solver="lbfgs", max_iter=30, random_state=0, **options)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (linear.LogisticRegression(), "linear"),
        (linear.LogisticRegression(fit_intercept=False), "linear"),
        (linear.RidgeClassifier(), "linear"),
        (linear.SGDClassifier(random_state=0), "linear"),
        (LinearSVC(), "linear"),
        (LinearDiscriminantAnalysis(), "linear"),
        (perceptron(activation="identity"), "linear"),
        (perceptron(), "network"),
    ],
)
def test_classifiers_are_read_exactly(model, form, n_classes, dtype):
    X, y = labelled_rows(n_classes, dtype)
    fit(model, X, np.array(["low", "high", "middle"])[y])
    assert_read_exactly(model, X, model.predict, form)


def test_sparse_weights_and_linear_kernels_are_read_exactly():
    X, y = labelled_rows(2)
    for model in (
        fit(linear.SGDClassifier(penalty="l1"), X, y).sparsify(),
        fit(SVC(kernel="linear"), X, y),
    ):
        assert_read_exactly(model, X, model.predict, "linear")


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_a_threshold_moves_the_cut(method, pos_label):
    X, y = labelled_rows(2)
    inner = perceptron() if method == "predict_proba" else linear.LogisticRegression()
    model = FixedThresholdClassifier(
        inner, threshold=0.8, pos_label=pos_label, response_method=method
    )
    fit(model, X, y)
    assert_read_exactly(model, X, model.predict, "network" if "proba" in method else "linear")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "steps",
    [
        [prep.StandardScaler(), prep.MinMaxScaler()],
        [prep.RobustScaler()],
        [prep.MinMaxScaler(clip=True)],
        [prep.FunctionTransformer(np.log), prep.StandardScaler()],
        [prep.PowerTransformer()],
        [prep.QuantileTransformer(n_quantiles=20)],
        [prep.KBinsDiscretizer(4, strategy="uniform")],
        [prep.KBinsDiscretizer(4, strategy="uniform", encode="ordinal")],
        [prep.Binarizer(threshold=1000)],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_the_librarys_scores_lie_inside_a_narrow_band(steps, dtype):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(7, 1, 600).astype(dtype),
            "year": rng.normal(2000, 5, 600).astype(dtype),
            "job": rng.choice(["clerk", "smith", "none"], 600),
        }
    )
    y = (X.income > 1000) ^ (X.job == "none")
    X.loc[::7, "income"] = np.nan
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), *steps), ["income"]),
        (prep.StandardScaler(), ["year"]),
        (prep.OneHotEncoder(dtype=dtype), ["job"]),
    )
    model = fit(make_pipeline(columns, linear.LogisticRegression()), X[:100], y[:100])
    context = suffice.Explainer(model, X)._context
    scores, errors = context.form.scores(context.data)
    assert (np.abs(scores[:, 1] - model.decision_function(X)) <= errors[:, 1]).all()
    assert np.median(errors[:, 1]) < 1e4 * np.finfo(dtype).eps


def test_values_that_the_model_refuses_have_no_class():
    X, y = labelled_rows(2)
    X = np.abs(X)
    model = fit(make_pipeline(prep.FunctionTransformer(np.log), perceptron()), X, y)
    explainer, rows = suffice.Explainer(model, X), np.ones((4, 4))
    rows[1:, 0] = 0, -1, np.nan
    assert (explainer._context.form.sure_classes(rows) == UNSURE).tolist() == [0, 1, 1, 1]
    with pytest.raises(suffice.InputError, match="predict failed"):
        explainer.predict(rows[3:])


def curve_and_line():
    curve = prep.FunctionTransformer(np.exp)
    both = make_column_transformer((curve, [0]), ("passthrough", [0, 1, 2, 3]))
    return make_pipeline(both, linear.LogisticRegression())


def of_a_later_release(name):
    """A logistic regression with one more parameter, as scikit-learn might come to have."""

    def __init__(self, margin=0.0):
        linear.LogisticRegression.__init__(self)
        self.margin = margin

    members = {"__init__": __init__, "__module__": "sklearn.linear_model"}
    return type(name, (linear.LogisticRegression,), members)()


def test_an_unknown_parameter_may_stay_at_its_default():
    X, y = labelled_rows(2)
    model = of_a_later_release("LogisticRegression")
    vars(model).update(vars(fit(linear.LogisticRegression(), X, y)))
    assert suffice.Explainer(model, X).form == "linear"
    model.margin = 1.0
    with pytest.warns(suffice.SufficeWarning, match="parameter 'margin'"):
        assert suffice.Explainer(model, X).form == "black box"


def test_an_unknown_linear_class_is_refused():
    X, y = labelled_rows(2)
    model = of_a_later_release("ProbitRegression")
    vars(model).update(vars(fit(linear.LogisticRegression(), X, y)))
    with pytest.warns(suffice.SufficeWarning, match="class 'ProbitRegression'"):
        assert suffice.Explainer(model, X).form == "black box"


class OwnForward(MLPClassifier):
    def _forward_pass_fast(self, X, check_input=True):
        return super()._forward_pass_fast(np.minimum(X, 1e3), check_input)


@pytest.mark.parametrize(
    ("model", "n_classes", "cause"),
    [
        (perceptron(activation="tanh"), 2, "activation 'tanh'"),
        (OwnForward(2, max_iter=2), 2, "_forward_pass_fast of its own"),
        (SVC(), 2, "kernel 'rbf'"),
        (SVC(kernel="linear"), 3, "each pair of classes"),
        (curve_and_line(), 2, "column 'x0' reaches it both"),
    ],
)
def test_what_cannot_be_read_is_a_black_box_that_names_the_cause(model, n_classes, cause):
    X, y = labelled_rows(n_classes)
    with pytest.warns(suffice.SufficeWarning, match=cause):
        assert suffice.Explainer(fit(model, X, y), X).form == "black box"
