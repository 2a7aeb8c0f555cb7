"""A distribution that makes a class rare: the values that are sampled then, and what is said."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from suffice import Explainer, verify
from suffice.questions import SPECS
from suffice.results.notes import note
from suffice.runtime.deadline import Deadline
from suffice.search.valued import finding
from suffice.search.valued.objective import Goal, Objective
from suffice.values import engines
from suffice.values.mix import RareClassValue, class_mix


@cache
def linked():
    """Five columns that rise together. All are high in many rows, but seldom by chance."""
    rng = np.random.default_rng(0)
    level = rng.integers(5, size=(2000, 1))
    data = pd.DataFrame(np.clip(level + rng.integers(-1, 2, (2000, 5)), 0, 4)).add_prefix("f")
    return HistGradientBoostingClassifier(max_iter=25).fit(data, data.sum(axis=1) > 16), data


@pytest.mark.parametrize("kind", ["sufficient", "contrastive"])
def test_trials_of_the_rare_class_give_the_exact_values(kind, monkeypatch):
    query = SPECS[kind].query(Explainer(*linked())._context, delta=0.8, relative=True)
    exact = engines.value_function(query)
    monkeypatch.setattr(engines, "EXACT_ENGINES", [])
    sampled = engines.value_function(query)
    assert isinstance(sampled, RareClassValue)
    assert not exact.sampled
    sets = [frozenset(range(size)) for size in range(6)]
    for members, found in zip(sets, sampled.estimates(sets, 1, 0.01, Deadline()), strict=True):
        assert found.low <= exact(members) <= found.high < found.low + 0.012
        assert sampled(members) == pytest.approx(exact(members), abs=0.012)
    batch, kept = sampled.holdout.draw(3000), frozenset([0, 1])
    toggled = sampled.toggled_tallies(batch, kept, [0, 4], Deadline())
    assert toggled == [sampled.tally(batch, kept ^ {feature}) for feature in (0, 4)]


def test_an_answer_quotes_both_mixes_where_they_differ():
    model, data = linked()
    reason = Explainer(model, data).sufficient(delta=0.8, relative=True)
    (said,) = reason.notes
    own, drawn = (float(said.arguments[key][:-1]) / 100 for key in ("share", "drawn"))
    shuffled = data.apply(np.random.default_rng(0).permutation)
    assert own == pytest.approx(model.predict(data).mean(), abs=0.001)
    assert drawn == pytest.approx(model.predict(shuffled).mean(), abs=0.015)
    assert verify(reason, model, data).ok
    for forged in ({"share": "40.0%"}, {"drawn": "15.0%"}):
        told = replace(reason, notes=(note("class_mix", **said.arguments | forged),))
        assert not verify(told, model, data).ok
    real = Explainer(model, data, distribution="marginal")
    assert class_mix(real._context.redrawn_model).kept
    assert real.sufficient(delta=0.8, relative=True).notes == ()


def test_a_reason_is_no_longer_than_a_run_of_a_ranking():
    class Trap(Objective):
        """Units 0 and 1 do together what 2, 3 and 4 do, and dropping 0 or 1 first costs least."""

        shape, affordable = "monotone", 0

        def __call__(self, members):
            return ({0, 1} <= members or {2, 3, 4} <= members) + 0.01 * sum(members)

    goal = Goal(Trap(), 1.0, np.ones(5), frozenset(range(5)))
    assert finding.find(goal, "shrink", Deadline()).path.members == {2, 3, 4}
    assert finding.find(goal, "shrink", Deadline(), [[1, 0, 2, 3, 4]]).path.members == {0, 1}
