import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suffice
from suffice.models import dnf
from tests.values.brute import KINDS, Truth, cube, subsets

ROWS = cube(4)
SKEWED = ROWS.sample(40, replace=True, random_state=0)


@st.composite
def terms(draw):
    """Random terms, each kept only if it disagrees with all those before it."""
    term, kept = st.dictionaries(st.sampled_from(list(ROWS)), st.booleans(), min_size=2), []
    for new in draw(st.lists(term, min_size=4, max_size=12)):
        if all(any(old.get(name, value) != value for name, value in new.items()) for old in kept):
            kept.append(new)
    return kept


@pytest.mark.parametrize("max_nodes", [1, 1000])
@settings(max_examples=8)
@given(terms=terms())
def test_values_of_a_dnf_as_one_tree_or_as_chains(max_nodes, terms):
    model = suffice.OrthogonalDNF(terms)
    expected = [any(t.items() <= row.items() for t in terms) for row in ROWS.to_dict("records")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dnf, "MAX_NODES", max_nodes)
        explainer = suffice.Explainer(model, SKEWED)
    assert explainer._context.form.n_trees == (len(terms) if max_nodes == 1 else 1)
    assert list(model.predict(ROWS)) == list(explainer.predict(ROWS)) == expected
    for row in (None, ROWS.iloc[expected.index(True)], ROWS.iloc[0]):
        truth = Truth(model, SKEWED, "independent", row=row)
        for members in subsets(list(ROWS)):
            for kind in KINDS:
                found = explainer.value(members, row, kind=kind).value
                assert found == pytest.approx(truth.value(members, kind), abs=1e-12)


@pytest.mark.parametrize(("terms", "label"), [([], 0), ([{}], 1)])
def test_constant_dnfs(terms, label):
    explainer = suffice.Explainer(suffice.OrthogonalDNF(terms), ROWS)
    assert set(explainer.predict(ROWS)) == {label}
    assert explainer.sufficient(delta=1).features == ()


def test_any_table_of_truth_values():
    model = suffice.OrthogonalDNF([{"x0": True, "x1": False}])
    table = pl.DataFrame({"x1": [None, True, False], "x0": [1, 1, 0]})
    categories = table.to_pandas().astype("category")
    for rows in (table, categories, np.array([[1, np.nan], [1, 1], [0, 0]])):
        assert list(model.predict(rows)) == list(suffice.Explainer(model, rows).predict(rows))
        assert list(model.predict(rows)) == [1, 0, 0]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([{"x1": True}, {"x1": False, "x2": True}, {"x1": False, "x3": True}], "Terms 1 and 2"),
        ({"x1": True}, "list of dicts"),
        (["x1"], "Term 0"),
        ([{"x1": "yes"}], "'x1' the value 'yes'"),
        ([{"x9": True}], "Unknown column 'x9'"),
        ([{"word": True}], "'word' is not Boolean"),
    ],
)
def test_bad_terms_are_refused(terms, message):
    with pytest.raises(suffice.InputError, match=message):
        suffice.Explainer(suffice.OrthogonalDNF(terms), ROWS.assign(word="no"))
