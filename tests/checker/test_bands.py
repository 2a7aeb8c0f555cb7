"""The checker's programs for a score that is cut into bands, against brute force."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

import suffice
from tests.checker.cases import VALUES, statuses
from tests.checker.test_exact import KINDS, claiming, programs_only
from tests.engines.banded import VARIANTS, banded


def verified(known, saved):
    with programs_only():
        return statuses(suffice.verify(saved, known.model, known.data))


@pytest.mark.parametrize("name", VARIANTS)
def test_just_the_bands_within_reach_are_confirmed(name):
    known, explainer = banded(name)
    row, names = known.data.iloc[3], ("age", "kids")
    own = known.labels[known.agreeing(row, VALUES)][0]
    saved = claiming(explainer, "contrastive", names, row)
    for target in set(known.model.labels) - {own}:
        saved["question"]["target"] = target
        holds = known.holds("contrastive", names, row, target)
        assert verified(known, saved)["contrastive"] == ("confirmed" if holds else "refuted")


@pytest.mark.parametrize("name", ["tied forest", "regression tree"])
@pytest.mark.parametrize("kind", KINDS)
def test_global_claims_match_brute_force(name, kind):
    (known, explainer), names = banded(name), ("age", "debt", "home")
    status = verified(known, claiming(explainer, kind, names))[kind]
    assert status == ("confirmed" if known.holds(kind, names) else "refuted")


@pytest.mark.parametrize("name", VARIANTS)
def test_every_claim_of_a_least_reason_is_confirmed(name):
    known, explainer = banded(name)
    reason = explainer.sufficient(known.data.iloc[4], method="minimum")
    assert set(verified(known, reason).values()) == {"confirmed"}


def test_scores_far_from_zero_are_told_apart():
    """All 2**20 rows are within the solver's tolerance of the cut, as a share of the score."""
    X = np.random.default_rng(0).integers(2, size=(200, 20))
    model = GradientBoostingRegressor(n_estimators=30, max_depth=1, random_state=0)
    bands = suffice.Bands(model.fit(X, 1e7 + X.sum(axis=1)), [1e7 + 10.01])
    reason = suffice.Explainer(bands, X).sufficient(X[0])
    assert suffice.verify(reason, bands, X).ok
