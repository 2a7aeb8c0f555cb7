"""Every scheme on groups, missing values and models of one class."""

import json

import numpy as np
import pytest

from suffice import Explainer
from tests.clock import FakeClock
from tests.values.cases import (
    CASES,
    case,
    distribution_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


@pytest.mark.parametrize("drawn", ["independent", "empirical", "baseline"])
@pytest.mark.parametrize("name", CASES)
def test_weights_are_finite_and_can_be_compared(name, drawn):
    model, data, options = case(name)
    ex = Explainer(model, data, distribution=distribution_of(drawn, data), **options)
    row = data.iloc[[2]]
    schemes = ["shap", "banzhaf", "lime", "anchors", "explanatory", "random10"]
    schemes += ["importance"] * (name != "function")
    for scheme in schemes:
        assert np.isfinite(ex.weights(scheme, row).to_numpy(float)).all(), scheme
    gain = ex.value(ex.features, row).value - ex.value([], row).value
    assert ex.weights("shap", row).sum() == pytest.approx(gain, abs=1e-9)
    for time_limit in (None, 0):
        study = ex.compare(data.head(2), schemes, time_limit=time_limit)
        assert time_limit == 0 or study.timed_out == 0
        str(study)
        json.dumps(study.to_dict(), allow_nan=False)
