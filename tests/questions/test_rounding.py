"""A fall among small scores counts, however large the model's other scores are."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from suffice import Explainer, verify
from tests.small import grid

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")

GRID = grid(a=range(6), b=range(3))
MODELS = {
    "tree": DecisionTreeRegressor,
    "forest": lambda: RandomForestRegressor(3, bootstrap=False, max_features=1, random_state=0),
    "boosted": lambda: GradientBoostingRegressor(n_estimators=4, learning_rate=0.9, max_depth=4),
    "xgboost": lambda: XGBRegressor(n_estimators=4, eta=1, reg_lambda=0, base_score=0, n_jobs=1),
    "black box": lambda: KNeighborsRegressor(1),
}


def claimed(check):
    return check.to_dict() | {"holds": True, "counterexample": None, "predictions": []}


@settings(max_examples=30)
@given(st.sampled_from(list(MODELS)), st.sampled_from([0, 0.01, 4]), st.integers(0, 2), st.data())
def test_monotone_is_that_of_brute_force_beside_huge_scores(name, dip, where, data):
    sizes = np.array([10, 10, 50, 1e3, 1e5, data.draw(st.sampled_from([5e6, 1e10]))])
    model = MODELS[name]().fit(GRID, sizes[GRID.a] - dip * ((GRID.a == 1) & (GRID.b == where)))
    scores = model.predict(GRID).reshape(6, 3).astype(float)
    fall = (-np.diff(scores, axis=0) / abs(scores[1:])).max()
    few = GRID.iloc[[0, -1]].assign(b=(where + 1) % 3)  # No real row shows it.
    check = Explainer(model, few, domain={"a": (0, 5), "b": (0, 2)}).monotone("a")
    verdict = verify(claimed(check) | {"cause": None}, model, few)
    if fall > 1e-6:
        assert check.holds is False
        assert verdict.refuted
        assert verify(check, model, few).ok
    elif fall <= 0:
        assert check.holds
        assert verdict.ok


@pytest.mark.parametrize("name", ["tree", "black box"])
def test_a_small_step_down_from_a_large_score_is_no_rounding(name):
    data = pd.DataFrame({"a": range(3)})
    model = MODELS[name]().fit(data, [5_000_000, 5_000_001, 5_000_000])
    check = Explainer(model, data).monotone("a")
    assert check.fall == 1
    assert verify(claimed(check), model, data).refuted


def test_a_linear_fall_is_not_excused_by_one_large_row():
    data = pd.DataFrame({"a": [0, 1, 0.5], "b": [1e9, 0, 5e8]}, dtype="float32")
    model = LinearRegression().fit(data, data.b)
    model.coef_, model.intercept_ = np.float32([-1, 1]), np.float32(0)
    check = Explainer(model, data).monotone("a")
    assert check.holds is False
    assert verify(claimed(check), model, data).refuted
