"""Plain functions as models: their classes are learnt as they appear."""

import numpy as np
import pandas as pd
import pytest

import suffice
from tests.clock import FakeClock
from tests.small import grid

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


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


def test_naming_a_target_adds_no_class():
    data = grid(a=[0, 1], b=[0, 1])
    explainer = suffice.Explainer(lambda table: table.a & table.b, data)
    with pytest.raises(suffice.NoReasonError):
        explainer.contrastive([0, 0], target="a slip")
    assert explainer.predict(data).dtype.kind == "i"


def test_a_coin_that_is_tossed_only_away_from_the_data_is_refused():
    rng, data = np.random.default_rng(0), pd.DataFrame({"a": [0, 29, 3], "b": [29, 0, 7]})

    def model(rows):
        return np.where(rows.a == rows.b, rng.integers(0, 2, len(rows)), rows.a > rows.b)

    with pytest.raises(suffice.InputError, match="is random"):
        suffice.Explainer(model, data).sufficient(data.iloc[2])


def test_names_may_repeat_among_the_columns_that_are_not_used():
    data = pd.DataFrame({"a": [True, False] * 2, "b": [True, True, False, False]})
    joined = pd.concat([data, data.a.rename("note"), data.b.rename("note")], axis=1)
    model = suffice.OrthogonalDNF([{"a": True}])
    assert model.predict(joined).tolist() == [1, 0, 1, 0]
    explainer = suffice.Explainer(model, data)
    assert explainer.notices(joined, size=1).reason_1.tolist() == ["a"] * 4
    with pytest.raises(suffice.InputError, match="duplicate columns: 'note'"):
        explainer.notices(joined, carry=["note"])
