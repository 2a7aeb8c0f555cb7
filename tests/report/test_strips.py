import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suffice.report.strips import strip_of
from suffice.report.style import percent, whole_ticks
from suffice.results.condition import Condition

NUMBERS = st.one_of(st.floats(-1e30, 1e30), st.integers(-5, 50).map(float))


def check(strip, cells):
    assert strip.share == pytest.approx(np.mean([strip.condition.holds(cell) for cell in cells]))
    for bar in strip.bars:
        assert 0 <= bar.left < bar.left + bar.width <= 1 + 1e-9
        assert 0 < bar.height <= 1
        assert 0 <= bar.met <= 1 + 1e-9


@given(
    st.lists(NUMBERS | st.sampled_from([math.nan, math.inf]), min_size=1), NUMBERS, st.booleans()
)
def test_the_share_of_numbers_is_the_share_that_hold(cells, own, missing):
    condition = Condition("x", ("x",), own, ranges=((-math.inf, own),), missing=missing)
    check(strip_of(condition, pd.DataFrame({"x": cells})), cells)


@given(st.lists(st.sampled_from([*"abcdefghijklmnopqrst", None]), min_size=1, max_size=200))
def test_the_share_of_levels_is_the_share_that_hold(cells):
    condition = Condition("x", ("x",), "a", values=("a", "t"), missing=True)
    strip = strip_of(condition, pd.DataFrame({"x": cells}))
    check(strip, cells)
    assert sum(bar.width * bar.met for bar in strip.bars) == pytest.approx(strip.share)
    assert (strip.marker is not None) == ("a" in cells)


@pytest.mark.parametrize("cells", [[1.0, math.nextafter(1, 2)], [1e30], [0.5], [0.1, 0.1 + 1e-16]])
def test_a_column_with_hardly_any_range(cells):
    condition = Condition("x", ("x",), cells[0], ranges=((cells[0], math.inf),))
    check(strip_of(condition, pd.DataFrame({"x": cells})), cells)


def test_a_group_is_drawn_by_its_combinations():
    condition = Condition("g", ("a", "b"), (1, None), values=((1, None),))
    strip = strip_of(condition, pd.DataFrame({"a": [1, 1, 1, 2], "b": [None, None, None, "x"]}))
    assert [(bar.label, bar.width, bar.met) for bar in strip.bars] == [
        ("1, missing", 0.75, 1),
        ("2, x", 0.25, 0),
    ]
    assert strip.marker == 0.375


def test_a_long_tail_is_folded_and_labelled():
    condition = Condition("x", ("x",), 3, ranges=((0, 5),))
    strip = strip_of(condition, pd.DataFrame({"x": [*range(10)] * 30 + [10**6]}))
    assert strip.ends == ("0", "9 or more")
    assert (strip.bands, strip.marker) == (((0, 0.6),), 0.35)


@pytest.mark.parametrize("whole", [False, True])
def test_a_skewed_column_gets_a_logarithmic_scale(whole):
    cells = np.random.default_rng(0).lognormal(5, 2, 2000).round(0 if whole else 3)
    median = float(np.median(cells))
    condition = Condition("x", ("x",), median, ranges=((0, median),))
    strip = strip_of(condition, pd.DataFrame({"x": cells}))
    check(strip, cells)
    assert 0.3 < strip.marker < 0.7
    places = {label: at for at, label in strip.ticks}
    assert places["100"] < strip.marker < places["1,000"]
    assert strip_of(condition, pd.DataFrame({"x": np.linspace(0, 300)})).ticks is None


def test_percentages_are_never_rounded_to_all_or_nothing():
    assert list(map(percent, [0, 0.001, 0.5, 0.999, 1])) == ["0%", "<1%", "50%", ">99%", "100%"]


def test_ticks_are_round_and_few():
    assert [list(whole_ticks(end, 4)) for end in (3, 7, 784)] == [
        [0, 1, 2, 3],
        [0, 2, 4, 6],
        [0, 200, 400, 600],
    ]
