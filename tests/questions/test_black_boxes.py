"""What a model that cannot be read is still asked: exactly on few columns, and by sampling."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import suffice

pytestmark = pytest.mark.filterwarnings("ignore:The model is treated as a black box")

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "income": RNG.normal(size=120).round(3),
        "debt": RNG.normal(size=120).round(3),
        "sex": RNG.choice(["f", "m"], 120),
        "home": RNG.choice(["own", "rent", "other"], 120),
        "children": RNG.integers(4, size=120),
    }
)
NUMBERS, FINITE = ["income", "debt"], ["sex", "home", "children"]


def rule(rows):
    score = rows.income - rows.debt + (rows.sex == "m") + (rows.home == "own") - rows.children / 3
    return (score > 0.3).to_numpy()


def fitted(last):
    encoder = make_column_transformer(
        (OneHotEncoder(), ["sex", "home"]), remainder=StandardScaler()
    )
    return make_pipeline(encoder, last).fit(X, rule(X))


def flips(row, free):
    """By brute force."""
    points = itertools.product(*(X[name].unique() for name in free))
    rows = pd.DataFrame([row | dict(zip(free, point, strict=True)) for point in points])
    return bool((rule(rows) != rule(pd.DataFrame([row]))).any())


def statuses(reason, model):
    return {claim.name: claim.status for claim in suffice.verify(reason, model, X).claims}


def assert_verifies(reason, model):
    assert set(statuses(suffice.Reason.from_dict(reason.to_dict()), model).values()) == {
        "confirmed"
    }


ROWS = X.head(8).to_dict("records")


@pytest.mark.parametrize("groups", [None, {"family": ["sex", "children"]}])
def test_contrastive_reasons_among_few_free_columns_match_brute_force(groups):
    explainer, sizes = suffice.Explainer(rule, X, groups=groups), set()
    columns = {"home": ["home"], **(groups or {"sex": ["sex"], "children": ["children"]})}
    parts = [set(p) for n in (1, 2, 3) for p in itertools.combinations(columns, n)]
    for row in ROWS:
        working = [p for p in parts if flips(row, [c for name in p for c in columns[name]])]
        listed = explainer.reasons(row, kind="contrastive", exclude=NUMBERS)
        assert {frozenset(reason.features) for reason in listed} == {
            frozenset(p) for p in working if not any(other < p for other in working)
        }
        sizes.add(bool(working))
        if not working:
            with pytest.raises(suffice.NoReasonError):
                explainer.contrastive(row, exclude=NUMBERS)
            continue
        reason = explainer.contrastive(row, exclude=NUMBERS, method="minimum")
        assert (len(reason.features), reason.minimality) == (len(working[0]), "minimum")
        assert rule(reason.counterfactual)[0] != reason.prediction
        assert_verifies(reason, rule)
    assert sizes == {True, False}


def test_sufficient_reasons_and_audits_count_only_the_free_columns():
    explainer, seen = suffice.Explainer(rule, X), set()
    for row in ROWS:
        audit = explainer.audit([*NUMBERS, "home", "children"], row)
        assert audit.sufficient is not flips(row, ["sex"])
        assert_verifies(audit.nearest, rule)
        seen.add(audit.sufficient)
        if not audit.sufficient:
            with pytest.raises(suffice.NoReasonError, match="sex = "):
                explainer.sufficient(row, exclude=["sex"])
            continue
        reason = explainer.sufficient(row, exclude=["sex"])
        assert not flips(row, [name for name in FINITE if name not in reason.features])
        assert_verifies(reason, rule)
    assert seen == {True, False}


def test_a_number_that_cannot_be_enumerated_is_never_called_spare_or_needed():
    explainer = suffice.Explainer(lambda rows: (rows.income > 0).to_numpy(), X)
    reason = explainer.sufficient(ROWS[0], exclude=["sex"])
    assert (reason.features, reason.undecided) == (("income", "debt"), ("debt",))
    assert reason.minimality == "unproven"
    assert [c.ranges for c in reason.conditions] == [((ROWS[0][n],) * 2,) for n in NUMBERS]
    assert explainer.audit(["income"], ROWS[0]).sufficient is None
    for ask in (explainer.sufficient, explainer.contrastive):
        for exclude in ([], ["debt"]):
            with pytest.raises(suffice.UnsupportedError, match="features that are free"):
                ask(ROWS[0], exclude=exclude)


def test_a_batch_records_the_rows_that_one_column_cannot_flip():
    rows = sorted(ROWS, key=lambda row: flips(row, ["sex"]))
    answers = suffice.Explainer(rule, X).batch(
        rows, kind="contrastive", exclude=[*NUMBERS, "home", "children"], errors="record"
    )
    found = [isinstance(answer, suffice.Reason) for answer in answers]
    assert found == [flips(row, ["sex"]) for row in rows]


@pytest.mark.parametrize("last", [SVC(), LogisticRegression(), DecisionTreeClassifier(max_depth=4)])
def test_a_contrastive_reason_with_delta_has_a_counterfactual(last):
    model = fitted(last)
    explainer = suffice.Explainer(model, X)
    reason = explainer.contrastive(ROWS[0], delta=0.2)
    example = reason.counterfactual
    assert model.predict(example)[0] == reason.counterfactual_prediction != reason.prediction
    assert {name for name in X if example[name].iloc[0] != ROWS[0][name]} <= set(reason.features)
    assert "For example, it would predict" in str(reason)
    assert (reason.conditions, reason.witnesses, reason.domain) == (None, None, None)
    (batched,) = explainer.batch(ROWS[:1], kind="contrastive", delta=0.2)
    assert batched.to_dict() == pickle.loads(pickle.dumps(reason)).to_dict()
    assert explainer.sufficient(ROWS[0], delta=0.8).counterfactual is None


def test_the_counterfactual_of_a_sampled_reason_is_checked_but_not_required():
    saved = suffice.Explainer(rule, X).contrastive(ROWS[0], delta=0.2).to_dict()

    def checked(**changes):
        return statuses(suffice.Reason.from_dict(saved | changes), rule)

    assert checked()["counterfactual"] == "confirmed"
    bare = checked(counterfactual=None, counterfactual_prediction=None)
    assert set(bare.values()) == {"confirmed"}
    assert checked(counterfactual=None)["features"] == "refuted"
    kept = next(name for name in NUMBERS if name not in saved["features"])
    stray = saved["counterfactual"][0] | {kept: ROWS[0][kept] + 1e-9}
    for forged in (
        {"counterfactual": [stray]},
        {"counterfactual_prediction": saved["prediction"]},
    ):
        assert checked(**forged)["counterfactual"] == "refuted"
    with pytest.raises(suffice.InputError, match="malformed"):  # It changes nothing.
        checked(counterfactual=[saved["question"]["row"]])


@pytest.mark.parametrize("last", [SVC(), CalibratedClassifierCV(GaussianNB(), cv=3)])
def test_a_sampled_reason_predicts_few_rows_and_none_twice(last):
    data = np.random.default_rng(1).normal(size=(100, 10))
    model = make_pipeline(StandardScaler(), last).fit(data, data[:, :3].sum(axis=1) > 0)
    seen = []

    def counting(rows):
        seen.append(rows.copy())
        return model.predict(rows)

    explainer = suffice.Explainer(counting, data)
    for ask, delta in ((explainer.sufficient, 0.95), (explainer.contrastive, 0.3)):
        seen.clear()
        reason = ask(data[0], delta=delta, time_limit=None)
        rows = np.vstack(seen)
        assert len(rows) < 60_000  # A fifth of what an unsparing search takes.
        assert len(rows) - len(np.unique(rows, axis=0)) <= 1  # The explained row.
        assert reason.minimality != "unproven"
        assert reason.estimate.low >= delta


def warning_of(model):
    with pytest.warns(suffice.SufficeWarning, match="black box") as caught:
        suffice.Explainer(model, X)
    return str(caught[0].message)


def test_the_warning_names_the_part_at_fault():
    message = warning_of(fitted(make_pipeline(PCA(2), RandomForestClassifier(2))))
    assert "PCA" in message
    assert "RandomForestClassifier" not in message
    for last in (SVC(), GaussianNB()):
        message = warning_of(fitted(last))
        assert type(last).__name__ in message
        assert "boosted trees, linear models" in message


def test_a_model_of_text_is_refused_for_that():
    notes = pd.Series(["good and fast", "slow and broken"] * 6, name="note")
    table, y = notes.to_frame(), [1, 0] * 6
    bare = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(notes, y)
    hashed = make_pipeline(HashingVectorizer(n_features=8))
    nested = make_pipeline(hashed, LogisticRegression()).fit(notes, y)
    calibrated = CalibratedClassifierCV(bare, cv=2).fit(notes, y)
    for model, data in ((bare, notes), (bare, table), (nested, table), (calibrated, notes)):
        with pytest.raises(suffice.InputError, match=r"reads text, through its \w+Vectorizer"):
            suffice.Explainer(model, data)


def test_a_table_with_a_column_of_text_is_a_black_box():
    table = pd.DataFrame({"note": ["good and fast", "slow and broken"] * 6, "size": [1, 1, 2] * 4})
    columns = make_column_transformer((TfidfVectorizer(), "note"), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(table, [1, 0] * 6)
    with pytest.warns(UserWarning, match="TfidfVectorizer"):
        explainer = suffice.Explainer(model, table)
    assert explainer.sufficient(table.iloc[0]).features == ("note",)
