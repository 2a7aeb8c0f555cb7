"""Every engine on a score that is cut into bands, against trying every row."""

import numpy as np
import pytest

from suffice import Bands, Explainer, NoReasonError
from tests.checker.cases import VALUES, case, subsets
from tests.engines.banded import TREES, VARIANTS, banded


def minimal_sets(known, kind, row=None, target=None):
    sets = [set(names) for names in subsets(VALUES) if known.holds(kind, names, row, target)]
    return [one for one in sets if not any(other < one for other in sets)]


def check(ask, expected, **question):
    if not expected:
        with pytest.raises(NoReasonError):
            ask(**question)
        return
    reason, least = ask(**question), ask(method="minimum", **question)
    assert set(reason.features) in expected
    assert reason.minimality != "unproven"
    assert set(least.features) in expected
    assert len(least.features) == min(map(len, expected))


@pytest.mark.parametrize("name", VARIANTS)
def test_local_reasons_match_brute_force(name):
    known, explainer = banded(name)
    row = known.data.iloc[1]
    check(explainer.sufficient, minimal_sets(known, "sufficient", row), row=row)
    own = known.labels[known.agreeing(row, VALUES)][0]
    for target in (None, *(band for band in known.model.labels if band != own)):
        expected = minimal_sets(known, "contrastive", row, target)
        check(explainer.contrastive, expected, row=row, target=target)


@pytest.mark.parametrize("name", TREES[:4])
def test_global_reasons_match_brute_force(name):
    known, explainer = banded(name)
    check(explainer.sufficient, minimal_sets(known, "sufficient"))
    check(explainer.contrastive, minimal_sets(known, "contrastive"))


@pytest.mark.parametrize("name", VARIANTS)
def test_a_probable_reason_is_as_likely_as_it_says(name):
    known, explainer = banded(name)
    row = known.data.iloc[2]
    reason = explainer.sufficient(row, delta=0.6)
    near = known.labels[known.agreeing(row, reason.features)]
    share = np.mean(near == known.labels[known.agreeing(row, VALUES)][0])
    assert share >= 0.6
    assert reason.estimate.low - 1e-9 <= share <= reason.estimate.high + 1e-9


@pytest.mark.parametrize("name", ["boosted", "linear", "network"])
def test_a_row_cannot_leave_the_only_band_within_reach(name):
    known = case(name)
    explainer = Explainer(Bands(known.model, [-1.0, 2.0]), known.data)
    row = known.data.iloc[0]
    assert explainer.sufficient(row).features == ()
    for band in (None, 0, 2):
        check(explainer.contrastive, [], row=row, target=band)
