import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice import plot
from suffice.report.style import BLUE
from tests.report import cases

figure = pytest.importorskip("matplotlib.figure")
to_rgba = pytest.importorskip("matplotlib.colors").to_rgba


@pytest.fixture
def ax():
    """Axes that are drawn after the test, since a name taken for a formula fails only then."""
    axes = figure.Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_curve_has_the_tables_values_and_bound(ax):
    table = cases.explainer().curve()
    assert plot.curve(table, ax=ax) is ax
    for line, column in zip(ax.lines, ("value", "bound"), strict=True):
        np.testing.assert_array_equal(line.get_xydata(), table[["size", column]].to_numpy(float))


def test_conditions_are_labelled_with_the_share_that_meets_them(ax):
    table, reason = cases.fitted()[1], cases.explainer().sufficient(cases.first_row())
    assert plot.conditions(reason, table, top=2, ax=ax) is ax
    assert len(names(ax)) == 2
    assert "2 of 3 conditions" in ax.get_xlabel()
    share = (table[cases.HOUSING] != cases.RENT).mean()
    assert f"{share:.0%}" in [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("feature", [cases.INCOME, cases.HOUSING])
def test_a_plan_is_drawn_from_the_row_to_the_values_that_work(ax, feature):
    table, plan = cases.fitted()[1], cases.explainer().recourse(cases.first_row(), only=[feature])
    assert plot.plan(plan, table, ax=ax) is ax
    assert "".join(names(ax)[0].split()).startswith("".join(plan.advice[0].split()[:2]))
    share = table[feature].map(plan.conditions[0].holds).mean()
    assert f"{share:.0%}" in [text.get_text() for text in ax.texts]
    start, goal = (line.get_xdata()[0] for line in ax.lines)
    works = [bar for bar in ax.patches if bar.get_facecolor() == to_rgba(BLUE) and bar.get_height()]
    spans = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in works]
    inside = [any(a - 0.03 <= at <= b + 0.03 for a, b in spans) for at in (start, goal)]
    assert inside == [False, True]


def test_contributions_of_a_notice_and_of_a_change(ax):
    explainer, table = cases.explainer(), cases.fitted()[1]
    reason = explainer.sufficient(cases.first_row(), size=2)
    assert plot.contributions(reason, ax=ax) is ax
    assert [bar.get_width() for bar in ax.patches] == list(reason.contributions.values()) != []
    ax.clear()
    change = explainer.explain_change(table.iloc[1], table.iloc[0])
    plot.contributions(change, top=2, ax=ax)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(change.difference)
    assert names(ax)[1].endswith("other changes")
    with pytest.raises(suffice.InputError, match="size=4"):
        plot.contributions(explainer.sufficient(cases.first_row()))


def test_attribution_of_a_set_and_of_a_batch(ax):
    explainer, row = cases.explainer(), cases.first_row()
    assert plot.attribution(explainer.reasons(row, kind="contrastive"), ax=ax) is ax
    assert [bar.get_width() for bar in ax.patches] == [1 / 3] * 3
    assert cases.HOUSING in names(ax)
    other = plot.attribution(
        [explainer.sufficient(row), explainer.contrastive(row)], ax=figure.Figure().subplots()
    )
    assert [bar.get_width() for bar in other.patches] == [1, 0.5, 0.5]


def test_distances_of_a_comparison(ax):
    weights = {cases.RENT: {cases.INCOME: 1}, "other": {cases.HOUSING: 1}}
    comparison = cases.explainer().compare(cases.fitted()[1][:10], weights)
    assert plot.distances(comparison, ax=ax) is ax
    np.testing.assert_array_equal(ax.images[0].get_array(), comparison.distances)
    assert names(ax) == list(comparison.distances.index)


def image_reason(groups=None):
    table = np.random.default_rng(0).integers(0, 9, (80, 36))
    model = DecisionTreeClassifier().fit(table, table[:, 7] > 4)
    return suffice.Explainer(model, table, groups=groups).sufficient(table[0]), table[0]


@pytest.mark.parametrize(
    ("shape", "groups", "pixels"),
    [
        (None, None, [[1, 1]]),
        ((4, 9), {"patch": ["x7", "x16"]}, [[0, 7], [1, 7]]),
        ((3, 4, 3), None, [[0, 2]]),
    ],
)
def test_the_mask_covers_the_reasons_pixels(ax, shape, groups, pixels):
    reason, row = image_reason(groups)
    assert plot.mask(reason, shape, ax=ax) is ax
    picture, tint = (image.get_array() for image in ax.images)
    np.testing.assert_allclose(picture.ravel() * 8, row)
    assert np.argwhere(~tint.mask).tolist() == pixels


def test_without_axes_a_new_figure_is_made():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    ax = plot.attribution({"a": 0.2, "b": 0.0, "c": 0.7})
    pyplot.close(ax.figure)
    assert names(ax) == ["c", "a"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.curve(pd.DataFrame({"size": [1]})), "Explainer.curve"),
        (lambda: plot.conditions(cases.explainer().sufficient(delta=0.9), None), "without delta"),
        (lambda: plot.conditions(image_reason()[0], cases.fitted()[1]), "lacks the columns 'x7'"),
        (lambda: plot.attribution({"a": 7}), "from 0 to 1"),
        (lambda: plot.attribution({"a": 1}, top=0), "top"),
        (lambda: plot.distances(pd.DataFrame([[1, 2]])), "square"),
        (lambda: plot.mask(image_reason()[0], (5, 5)), "36 columns"),
        (lambda: plot.mask(image_reason()[0], (3, 6, 2)), "shape"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, message):
    with pytest.raises(suffice.InputError, match=message):
        draw()
