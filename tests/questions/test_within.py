"""Questions to a regressor, against the model's own numbers at every point of a small grid."""

import itertools
import json
import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import suffice
from suffice import Explainer, InputError, NoReasonError, Reason

NAMES = list("abcd")
GRID = pd.DataFrame(itertools.product(range(3), repeat=4), columns=NAMES)
DOMAIN = {name: [0, 1, 2] for name in NAMES}
SETS = [frozenset(s) for size in range(5) for s in itertools.combinations(NAMES, size)]
DISTANCES = {40: 1.7, 13: (0.3, 2.9), 31: (math.inf, 1.1), 68: (1.1, math.inf)}
"""By the position of the row."""


def formula(rows):
    return (2.13 * rows["a"] + 0.71 * rows["b"] * rows["c"] - 0.37 * rows["d"]).to_numpy()


def whole(rows):
    return (182_000 + 5000 * rows["a"] + 300 * rows["b"]).to_numpy()


MODELS = {
    "black box": lambda: formula,
    "tree": lambda: DecisionTreeRegressor(max_depth=5, random_state=0).fit(GRID, formula(GRID)),
    "trees": lambda: GradientBoostingRegressor(n_estimators=6, learning_rate=0.5).fit(
        GRID, formula(GRID)
    ),
    "linear": lambda: LinearRegression().fit(GRID, formula(GRID)),
}


class Truth:
    def __init__(self, model, position, within):
        self.predict = getattr(model, "predict", model)
        self.row = GRID.iloc[position]
        self.own = self.predict(GRID.iloc[[position]])[0]
        self.below, self.above = within if isinstance(within, tuple) else (within, within)

    def changed(self, rows, target=None):
        numbers = self.predict(rows)
        low, high = numbers < self.own - self.below, numbers > self.own + self.above
        return {None: low | high, "below": low, "above": high}[target]

    def value(self, kept):
        return 1 - self.changed(self.agreeing(kept)).mean()

    def agreeing(self, kept):
        return GRID[(GRID[list(kept)] == self.row[list(kept)]).all(axis=1)]

    def minimal(self, kind, target=None):
        if kind == "sufficient":
            sets = [s for s in SETS if self.value(s) == 1]
        else:
            sets = [s for s in SETS if self.changed(self.agreeing(set(NAMES) - s), target).any()]
        return {s for s in sets if not any(other < s for other in sets)}


@pytest.fixture(scope="module", params=MODELS)
def opened(request):
    model = MODELS[request.param]()
    explainer = Explainer(model, GRID, domain=DOMAIN)
    assert explainer.form == {"tree": "trees"}.get(request.param, request.param)
    return model, explainer


def saved(reason):
    return json.loads(json.dumps(reason.to_dict(), allow_nan=False))


def test_predict_gives_the_numbers(opened):
    model, explainer = opened
    assert np.array_equal(explainer.predict(GRID), getattr(model, "predict", model)(GRID))


@pytest.mark.parametrize(("position", "within"), DISTANCES.items())
def test_exact_answers_are_those_of_brute_force(opened, position, within):
    model, explainer = opened
    truth = Truth(model, position, within)
    row, sets = truth.row, truth.minimal("sufficient")
    for kind in ("sufficient", "contrastive"):
        listed = explainer.reasons(row, kind=kind, within=within)
        assert set(map(frozenset, listed.feature_sets())) == truth.minimal(kind)
        assert explainer.count(row, kind=kind, within=within) == len(listed)
    for method in ("shrink", "grow", "minimum"):
        reason = explainer.sufficient(row, within=within, method=method)
        assert frozenset(reason.features) in sets
    assert len(reason.features) == min(map(len, sets))
    assert reason.prediction == truth.own
    assert truth.changed(reason.witnesses).all()
    assert Reason.from_dict(saved(reason)) == reason
    assert suffice.verify(saved(reason), model, GRID).ok
    relevance = explainer.relevance(row, within=within)
    assert {n for n in NAMES if relevance[n] != "irrelevant"} == frozenset().union(*sets)


@pytest.mark.parametrize("target", [None, "above", "below"])
def test_a_counterfactual_leaves_on_the_side_that_was_asked(opened, target):
    model, explainer = opened
    truth = Truth(model, 40, (0.9, 2.3))
    reason = explainer.contrastive(truth.row, within=(0.9, 2.3), target=target)
    assert frozenset(reason.features) in truth.minimal("contrastive", target)
    assert truth.changed(reason.counterfactual, target).all()
    assert reason.counterfactual_prediction == truth.predict(reason.counterfactual)[0]
    assert suffice.verify(pickle.loads(pickle.dumps(reason)), model, GRID).ok


def test_values_are_those_of_brute_force(opened):
    model, explainer = opened
    truth = Truth(model, 40, 1.7)
    row = truth.row
    assert explainer.value(["a"], row, within=1.7).value == pytest.approx(truth.value({"a"}))
    best = [max(truth.value(s) for s in SETS if len(s) == size) for size in range(5)]
    assert explainer.curve(row, within=1.7)["value"].tolist() == pytest.approx(best)
    reason = explainer.sufficient(row, within=1.7, delta=0.8)
    assert 0.8 <= reason.estimate.value == pytest.approx(truth.value(reason.features))
    assert suffice.verify(saved(reason), model, GRID).ok
    assert explainer.weights("shap", row, within=1.7).sum() == pytest.approx(1 - best[0])
    audit = explainer.audit(["d"], row, within=1.7)
    assert audit.sufficient is False
    assert truth.changed(audit.counterexample).all()
    assert audit.to_dict()["within"] == {"below": 1.7, "above": 1.7}


def test_each_row_of_many_has_its_own_band_and_one_fingerprint(opened):
    model, explainer = opened
    positions = [0, 40, 80]
    reasons = explainer.batch(GRID.iloc[positions], within=1.7)
    truths = [Truth(model, position, 1.7) for position in positions]
    for reason, truth in zip(reasons, truths, strict=True):
        assert reason.prediction == truth.own
        assert frozenset(reason.features) in truth.minimal("sufficient")
        assert truth.changed(reason.witnesses).all()
    assert len({reason.setting.model_fingerprint for reason in reasons}) == 1
    compared = explainer.compare(GRID.iloc[positions], ["random10"], within=1.7)
    counts = [len(truth.minimal("sufficient")) for truth in truths]
    assert compared.counts["mean"].iloc[0] == pytest.approx(np.mean(counts))


def test_the_path_through_a_tree_keeps_its_prediction_exactly():
    model = MODELS["tree"]()
    reason = Explainer(model, GRID).direct(GRID.iloc[40], within=0)
    assert Truth(model, 40, 0).value(reason.features) == 1
    assert "stays at exactly that" in str(reason)
    assert suffice.verify(reason, model, GRID).ok


@pytest.mark.parametrize("model", [whole, DecisionTreeRegressor().fit(GRID, whole(GRID))])
def test_both_ends_count_as_within(model):
    explainer, row, short = Explainer(model, GRID), GRID.iloc[40], 4999.999999
    assert explainer.sufficient(row, within=5000).features == ("b",)
    assert explainer.audit(["b"], row, within=5000).sufficient
    assert not explainer.audit(["b"], row, within=(short, 5000)).sufficient
    assert not explainer.audit(["b"], row, within=(5000, short)).sufficient


def test_a_network_with_one_output_answers_as_classifier_and_as_regressor():
    torch = pytest.importorskip("torch")
    network, data = torch.nn.Linear(2, 1), GRID[["a", "b"]].to_numpy(np.float32)
    network.load_state_dict({"weight": torch.tensor([[4.0, 0.5]]), "bias": torch.tensor([1.0])})
    explainer = Explainer(network.eval(), data)
    reason = explainer.sufficient(data[40], within=1)
    assert (reason.prediction, reason.features, reason.setting.form) == (5.5, ("x0",), "linear")
    assert suffice.verify(reason, network, data).ok
    assert explainer.sufficient(data[40]).features == ()


def test_the_wording():
    explainer, row = Explainer(whole, GRID), GRID.iloc[13]

    def said(question, **options):
        return str(getattr(explainer, question)(row, **options)).splitlines()[0]

    assert said("sufficient", within=5000) == (
        "The model predicts 182,300, and stays within 5,000 of that (177,300 to 187,300), "
        "whatever the rest, when a = 0 (met by 33.3% of rows)."
    )
    assert "at most 400 above that (182,700 or less)" in said("sufficient", within=(math.inf, 400))
    assert "would predict 187,300 (up by more than 400) with a = 1" in said(
        "contrastive", within=400
    )
    assert "which predicts 182,300, stays within 400" in said("sufficient", within=400, delta=0.9)
    assert "of 182,300 by more than 400 in 66.7%" in said("contrastive", within=400, delta=0.5)
    assert "182,300 to stay within 400 of that" in said("reasons", within=400)
    with pytest.raises(NoReasonError, match="prediction down by more than 400"):
        explainer.contrastive(row, within=400, target="below")


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1 / 3, 1e5 / 7, 1e20])
def test_printed_numbers_are_true(scale):
    explainer = Explainer(lambda rows: (formula(rows) + 1 / 7) * scale + 0.0, GRID)
    row, within = GRID.iloc[40], 2.1299999 * scale
    reason = explainer.sufficient(row, within=within)
    ends = re.search(r"\((\S+) to (\S+)\)", str(reason)).groups()
    low, high = (float(end.replace(",", "")) for end in ends)
    assert low <= reason.prediction - within < reason.prediction + within <= high
    assert high - low == pytest.approx(2 * within, rel=1e-3, abs=0)
    text = str(explainer.contrastive(row, within=within, exclude=["b", "c", "d"]))
    numbers = re.findall(r"predicts? (?:about )?(\S+?),? ", text)
    own, other = (float(x.replace(",", "")) for x in numbers)
    assert abs(other - own) > within


@pytest.mark.parametrize(
    "mutate",
    [
        lambda r: r.update(prediction=r["prediction"] + 1e-6),
        lambda r: r.update(counterfactual_prediction=r["counterfactual_prediction"] + 1e-6),
        lambda r: r.update(score=r["prediction"]),
        lambda r: r["question"]["within"].update(above=50),
        lambda r: r["question"].update(target="below"),
    ],
)
def test_a_false_field_is_refuted(mutate):
    reason = saved(Explainer(formula, GRID).contrastive(GRID.iloc[40], within=1.7, target="above"))
    assert suffice.verify(reason, formula, GRID).ok
    mutate(reason)
    assert suffice.verify(reason, formula, GRID).refuted


def test_a_narrower_distance_is_refuted(opened):
    model, explainer = opened
    reason = saved(explainer.sufficient(GRID.iloc[40], within=1.7))
    reason["question"]["within"]["below"] = 0.01
    assert {c.name for c in suffice.verify(reason, model, GRID).refuted} & {
        "sufficient",
        "conditions",
    }


def test_another_regressor_has_another_fingerprint(opened):
    model, explainer = opened
    other = (lambda rows: formula(rows) + rows["a"] // 2) if model is formula else None
    other = other or type(model)(**model.get_params()).fit(GRID, formula(GRID) + GRID["a"] // 2)
    verdict = suffice.verify(explainer.sufficient(GRID.iloc[0], within=1), other, GRID)
    assert "model" in [claim.name for claim in verdict.refuted]


@pytest.mark.parametrize(
    ("place", "value"), [("within", {"below": -1, "above": 1}), ("within", 3), ("prediction", "x")]
)
def test_a_malformed_field_is_refused(place, value):
    reason = saved(Explainer(formula, GRID).sufficient(GRID.iloc[40], within=1.7))
    (reason if place in reason else reason["question"])[place] = value
    with pytest.raises(InputError, match=f"malformed.*{place}"):
        Reason.from_dict(reason)


@pytest.mark.parametrize("size", [None, 2])
def test_with_no_distance_an_answer_states_the_usual_one(size):
    low, high = np.quantile(formula(GRID), [0.1, 0.9])
    assert round((high - low) / 10, 1) == 0.5
    explainer, row = Explainer(formula, GRID), GRID.iloc[13]
    reason = explainer.sufficient(row, size=size)
    assert reason.to_dict() == explainer.sufficient(row, size=size, within=0.5).to_dict()
    assert suffice.verify(reason, formula, GRID).ok
    assert "stays within 0.5 of" in str(reason)


def test_notices_tell_the_distance_that_they_assumed():
    explainer = Explainer(MODELS["linear"](), GRID)
    assumed = explainer.notices(GRID[:5], size=2)
    (distance,) = set(assumed.pop("within"))
    pd.testing.assert_frame_equal(assumed, explainer.notices(GRID[:5], size=2, within=distance))


def test_the_reasons_for_a_log_link_are_factors_that_lead_from_the_base_to_the_prediction():
    rates = np.exp(1 + GRID @ [0.4, -0.3, 0.1, 0])
    model = PoissonRegressor(alpha=0, tol=1e-10).fit(GRID, rates)
    text = str(Explainer(model, GRID).sufficient(GRID.iloc[-1], size=2))
    assert "adds to the prediction:\n  +49.2%  a = 2\n  +10.5%  c = 2\n" in text
    assert "a base of 3.32, and all other features together add -25.9%." in text


@pytest.mark.parametrize(("distribution", "adds_up"), [("marginal", True), ("empirical", False)])
@pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")
def test_the_other_features_make_up_the_difference(distribution, adds_up):
    explainer = Explainer(MODELS["linear"](), GRID, distribution=distribution)
    text = str(explainer.sufficient(GRID.iloc[-1], size=1))
    assert ("a base of 2.47, and all other features together add 1.05." in text) == adds_up
    assert ("a base of" in text) == adds_up


def test_a_change_assumes_no_distance():
    change = Explainer(formula, GRID).explain_change(GRID.iloc[0], GRID.iloc[1])
    assert (change.question.within, change.features) == (None, ("d",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row": None, "within": 1}, "global question.*Bands.*pass a row"),
        ({"within": -1}, "not negative"),
        ({"within": (1, math.nan)}, "not negative"),
        ({"within": (1, 2, 3)}, "or a pair"),
        ({"within": "1"}, "or a pair"),
        ({"within": math.inf}, "both sides"),
        ({"within": 1, "target": "within"}, "'above' or 'below'"),
        ({"within": (1, math.inf), "target": "above"}, "infinite above"),
    ],
)
def test_a_bad_question_names_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        Explainer(formula, GRID).contrastive(**{"row": GRID.iloc[0], **options})


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier().fit(GRID, GRID["a"]),
        lambda rows: rows["a"] > 0,
        suffice.Bands(formula, 1),
    ],
)
def test_a_classifier_takes_no_distance(model):
    with pytest.raises(InputError, match=r"within=.*classifier"):
        Explainer(model, GRID).sufficient(GRID.iloc[0], within=1)
