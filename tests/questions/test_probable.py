"""Questions at a delta that is certain, tiny or out of reach."""

import pandas as pd
import pytest

import suffice
from suffice import Explainer, OrthogonalDNF, verify
from tests.clock import FakeClock
from tests.values.cases import OR_AND, cube, reals, saved, two_reals

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


def conjunction(n):
    """x0 and ... and x(n-1), each true half of the time. Row 0 is all false, row 1 all true."""
    names = [f"x{i}" for i in range(n)]
    data = pd.DataFrame([[False] * n, [True] * n], columns=names)
    return OrthogonalDNF([dict.fromkeys(names, True)]), data


def test_delta_one_is_the_exact_question_when_every_input_is_possible():
    model, data = conjunction(60)
    assert len(Explainer(model, data).sufficient(data.iloc[0], delta=1).features) == 1


def test_relative_delta_on_a_tiny_scale_is_not_met_by_nothing():
    model, data = conjunction(44)
    assert Explainer(model, data).sufficient(data.iloc[0], delta=0.9, relative=True).features


def test_listing_does_not_blame_time_when_there_is_no_limit():
    data = reals(3)
    assert Explainer(two_reals, data).reasons(delta=1, time_limit=None).stopped == "undecided"


def test_minimum_at_a_delta_that_no_sample_can_show_returns_at_once(clock):
    reason = Explainer(two_reals, reals(20)).sufficient(delta=1, method="minimum", time_limit=0.1)
    assert clock.seconds < 0.01
    assert not any("time limit" in note for note in reason.notes)


def test_curve_warns_of_lone_rows():
    ex = Explainer(two_reals, reals(3), distribution=suffice.Empirical(bins=None))
    with pytest.warns(suffice.SufficeWarning, match="alone"):
        ex.curve()


def test_excluding_everything_names_the_right_remedy():
    ex = Explainer(OrthogonalDNF(OR_AND), cube(3))
    with pytest.raises(suffice.NoReasonError, match="exclude fewer"):
        ex.contrastive(delta=0.2, exclude=["a", "b", "c"])


@pytest.mark.parametrize("terms", [[], [{}]])
def test_constant_dnf(terms):
    model, data = OrthogonalDNF(terms), cube(2)
    ex = Explainer(model, data)
    for row in (None, data.iloc[0]):
        reason = ex.sufficient(row, delta=1, relative=True)
        assert reason.features == ()
        assert verify(saved(reason), model, data).ok
        with pytest.raises(suffice.NoReasonError):
            ex.contrastive(row, delta=0.5, relative=True)
