"""Time limits, on a clock that only the model's predictions move."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.engines.networks import search
from suffice.models.network import Network
from suffice.runtime.deadline import Deadline, Pace
from tests.clock import FakeClock

pytestmark = pytest.mark.filterwarnings("ignore")

LIMIT = 10
REALS = np.random.default_rng(0).normal(size=(120, 12))
FLAGS = REALS > 0


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch)


def rule(rows):
    return rows[:, :5].sum(axis=1) > rows[:, 5:9].sum(axis=1)


def slow(clock, a_row, a_call=0.0):
    def predict(rows):
        clock.seconds += a_call + a_row * len(rows)
        return rule(rows)

    return predict


def in_time(clock, call):
    """What the call returns within its limit; None if it says that time ran out."""
    start, answer = clock.seconds, None
    with suppress(suffice.TimeLimitError):
        answer = call()
    assert clock.seconds - start <= 1.5 * LIMIT
    return answer


PROBABLE = {
    "local": lambda ex, row, **limit: ex.sufficient(row, delta=0.9, **limit),
    "minimum": lambda ex, _, **limit: ex.sufficient(delta=0.8, method="minimum", **limit),
    "relative": lambda ex, _, **limit: ex.contrastive(delta=0.5, relative=True, **limit),
    "listing": lambda ex, _, **limit: ex.reasons(delta=0.8, **limit),
    "curve": lambda ex, _, **limit: ex.curve(**limit),
    "audit": lambda ex, row, **limit: ex.audit(["x0"], row, **limit),
}


@pytest.mark.parametrize("drawn", ["independent", "marginal", "sampler"])
@pytest.mark.parametrize("question", PROBABLE)
def test_a_slow_model_or_sampler_still_gets_an_answer_in_time(question, drawn, clock):
    def redraw(rows, fixed, rng):
        clock.seconds += 0.01 * len(rows)
        kept = [f"x{column}" in fixed for column in range(rows.shape[1])]
        return np.where(kept, rows, rng.normal(size=rows.shape))

    if drawn == "sampler":
        ex = suffice.Explainer(rule, REALS, distribution=suffice.Sampler(redraw))
    else:
        ex = suffice.Explainer(slow(clock, 0.01), REALS, distribution=drawn)
    assert in_time(clock, lambda: PROBABLE[question](ex, REALS[0], time_limit=LIMIT)) is not None


@pytest.mark.parametrize("scheme", ["shap", "banzhaf", "lime", "anchors"])
def test_weights_that_take_too_long_are_refused_in_time(scheme, clock):
    ex = suffice.Explainer(slow(clock, 0.01), REALS)
    assert in_time(clock, lambda: ex.weights(scheme, REALS[0], time_limit=LIMIT)) is None


def test_a_domain_that_takes_too_long_to_enumerate(clock):
    ex, row = suffice.Explainer(slow(clock, 0.01), FLAGS), FLAGS[0]
    reason = in_time(clock, lambda: ex.sufficient(row, time_limit=LIMIT))
    assert reason.undecided == ex.features
    assert len(in_time(clock, lambda: reason.conditions)) == len(ex.features)
    for ask in (ex.contrastive, ex.count, ex.relevance):
        assert in_time(clock, lambda ask=ask: ask(row, time_limit=LIMIT)) is None
    assert in_time(clock, lambda: ex.compare(FLAGS[:1], ["lime"], time_limit=LIMIT)).timed_out == 1
    assert (
        in_time(clock, lambda: ex.sufficient(row, delta=0.9, time_limit=LIMIT)).estimate.low > 0.9
    )


@pytest.mark.parametrize("data", [REALS, FLAGS], ids=["sampled", "exact"])
def test_a_report_on_many_rows_shares_one_limit(data, clock, tmp_path):
    ex = suffice.Explainer(slow(clock, 0.01), data)
    path = in_time(clock, lambda: ex.report(tmp_path / "r.html", range(20), time_limit=LIMIT))
    assert "Row 19" in path.read_text(encoding="utf-8")


def test_less_time_gives_wider_intervals_that_hold(clock):
    curves = [
        suffice.Explainer(slow(clock, a_row), REALS).curve(time_limit=LIMIT) for a_row in (0.01, 0)
    ]
    hurried, calm = (curve.iloc[0] for curve in curves)
    assert hurried["low"] < calm["low"] < calm["high"] < hurried["high"]


def test_a_verdict_on_a_look_that_was_cut_short_is_true(clock):
    ex = suffice.Explainer(slow(clock, 0.01), REALS)
    reason = ex.contrastive(REALS[0], delta=0.05, time_limit=LIMIT)
    value = ex.value(reason.features, REALS[0], kind="contrastive")
    assert 0.05 <= reason.estimate.low < value.low < value.high < reason.estimate.high


@pytest.mark.parametrize(("a_row", "a_call"), [(1e-5, 0), (0, 0.05)], ids=["rows", "calls"])
def test_a_limit_that_is_not_hit_changes_nothing(a_row, a_call, clock):
    ex = suffice.Explainer(slow(clock, a_row, a_call), REALS)
    limited = ex.sufficient(delta=0.8, time_limit=60)
    assert limited == ex.sufficient(delta=0.8, time_limit=None)


def test_the_cost_of_a_call_is_not_taken_for_that_of_its_rows(clock):
    predict = slow(clock, 0, 0.5)
    assert (
        Pace(lambda count: predict(np.zeros((count, 9)))).fitting(8192, Deadline(60), 0.1) == 8192
    )


def test_pickling_many_probable_reasons_keeps_each_estimate(clock):
    flags = np.random.default_rng(0).random((200, 15)) < 0.5
    ex = suffice.Explainer(slow(clock, 1e-4), flags)
    reasons = ex.reasons(delta=0.7, limit=20, time_limit=LIMIT)
    assert len(reasons) > 10
    restored = pickle.loads(in_time(clock, lambda: pickle.dumps(reasons)))
    assert restored[0].marginal is not None
    assert restored[-1].marginal is None
    assert [reason.estimate for reason in restored] == [reason.estimate for reason in reasons]


@pytest.fixture
def cells(monkeypatch, clock):
    """Counts the cells that networks predict, and charges `price` seconds for each."""
    meter, predict = {"count": 0, "price": 0.0}, Network.predict

    def metered(network, rows, n_threads=1):
        meter["count"] += rows.size
        clock.seconds += meter["price"] * rows.size
        return predict(network, rows, n_threads)

    monkeypatch.setattr(Network, "predict", metered)
    return meter


def wide(columns):
    X = np.random.default_rng(0).normal(size=(200, columns))
    model = RidgeClassifier().fit(X, X.sum(axis=1) > 0)
    return model, X, suffice.Explainer(model, X)


def assert_witnessed(reason, model, row):
    members = [int(name[1:]) for name in reason.features]
    assert members
    assert not reason.undecided
    assert (model.predict(reason.witnesses) != reason.prediction).all()
    assert ((reason.witnesses != row)[:, members] == np.eye(len(members))).all()


def test_witnesses_cost_the_square_of_the_columns(cells):
    columns = 400
    model, X, ex = wide(columns)
    reason = ex.sufficient(X[0], time_limit=None)
    cells["count"] = 0
    assert_witnessed(reason, model, X[0])
    assert (reason.witnesses != X[0]).sum(axis=1).min() > 10
    assert cells["count"] < 60 * columns**2


def test_each_field_of_a_slow_model_comes_in_time(cells, clock):
    model, X, ex = wide(60)
    sufficient, contrastive = (
        ask(X[0], time_limit=LIMIT) for ask in (ex.sufficient, ex.contrastive)
    )
    cells["price"] = 0.002
    in_time(clock, lambda: sufficient.witnesses)
    assert_witnessed(sufficient, model, X[0])
    changed = in_time(clock, lambda: contrastive.counterfactual)
    assert model.predict(changed) == contrastive.counterfactual_prediction != contrastive.prediction


def test_bounding_a_large_network_heeds_the_deadline(clock, monkeypatch):
    model = MLPClassifier((400, 400, 400), max_iter=1, random_state=0).fit(REALS, rule(REALS))
    ex, bound = suffice.Explainer(model, REALS), search.bound_unstable

    def metered(problem, node, work, layer, start, until):
        stop = bound(problem, node, work, layer, start, until)
        clock.seconds += 0.03 * (stop - start)
        return stop

    monkeypatch.setattr(search, "bound_unstable", metered)
    assert in_time(clock, lambda: ex.sufficient(REALS[0], time_limit=LIMIT)).undecided


MODELS = {
    "tree": DecisionTreeClassifier(random_state=0),
    "forest": RandomForestClassifier(5, max_depth=3, random_state=0),
    "linear": RidgeClassifier(),
    "network": MLPClassifier((3,), max_iter=30, random_state=0),
}


@pytest.mark.parametrize("name", MODELS)
def test_what_the_search_proved_is_shown_when_no_time_is_left(name, clock):
    model = MODELS[name].fit(REALS, rule(REALS).astype(int) + (REALS[:, 0] > 1))
    ex = suffice.Explainer(model, REALS)
    sufficient, contrastive = ex.sufficient(REALS[0]), ex.contrastive(REALS[0])
    clock.tick = 1000
    assert_witnessed(sufficient, model, REALS[0])
    assert model.predict(contrastive.counterfactual) != contrastive.prediction
    clock.tick = 1e-5
    for reason in (sufficient, contrastive):
        assert suffice.verify(reason.to_dict(), model, REALS).ok


def test_pickling_many_reasons_shares_one_limit(cells, clock):
    model, X, ex = wide(12)
    row = X[X.sum(axis=1).argmax()]
    reasons = ex.reasons(row, limit=30, time_limit=LIMIT)
    assert len(reasons) > 10
    cells["price"] = 0.01
    restored = pickle.loads(in_time(clock, lambda: pickle.dumps(reasons)))
    assert list(restored.feature_sets()) == list(reasons.feature_sets())
    assert_witnessed(restored[0], model, row)
    assert restored[-1].witnesses is None
    assert "left behind" in restored[-1].notes[0]
