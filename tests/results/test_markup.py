from itertools import product

import numpy as np

import suffice
from tests.report import cases
from tests.report.pages import Page


def test_a_reason_shows_all_that_it_prints_and_markup_stays_text():
    explainer, row = cases.explainer(), cases.first_row()
    for reason in (
        explainer.sufficient(row),
        explainer.contrastive(row),
        explainer.sufficient(delta=0.9),
    ):
        page = Page(reason._repr_html_())
        assert page.tags <= {"div", "span", "br"}
        assert all(line.strip() in page.text for line in str(reason).splitlines())


def test_a_set_shows_its_features_as_text():
    reasons = cases.explainer().reasons(cases.first_row(), kind="contrastive")
    page = Page(reasons._repr_html_())
    assert page.tags <= {"div", "span", "ol", "li"}
    assert all(text in page.text for text in (reasons.headline, cases.INCOME, cases.HOUSING))


def test_a_long_set_is_cut_short_and_says_so():
    table = np.array(list(product([0, 1], repeat=6)))
    explainer = suffice.Explainer(lambda rows: rows.sum(axis=1) >= 3, table)
    source = explainer.reasons([1] * 6, limit=15)._repr_html_()
    assert source.count("<li>") == 10
    assert "5 more reasons" in source
    assert "cut short" in source


def test_many_names_leave_the_sentence_but_are_all_shown():
    table = np.array(list(product([0, 1], repeat=13)))
    explainer = suffice.Explainer(lambda rows: rows.sum(axis=1) % 2, table)
    text = Page(explainer.sufficient(delta=0.9)._repr_html_()).text
    assert "the 13 features below" in text
    assert " ".join(explainer.features) in text
