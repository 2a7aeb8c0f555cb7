import json

import numpy as np
import pandas as pd
import pytest

import suffice
from suffice.distributions.registry import rebuild
from tests.values.brute import DISTRIBUTIONS, Truth, fitted

X = pd.DataFrame({"size": [1, 2, 3] * 2, "colour": ["red", "blue", "red"] * 2})


def is_red(rows):
    return rows.colour == "red"


def value_under(distribution, **options):
    return suffice.Explainer(is_red, X, distribution=distribution, **options).value(["size"]).value


@pytest.mark.parametrize(
    "distribution",
    [
        suffice.Independent({"colour": {"green": 0.5, None: 0.25, "red": 0.25}}),
        suffice.Empirical(bins=2),
        suffice.Marginal(pd.DataFrame({"label": [0], "colour": ["green"], "size": [0.5]})),
        suffice.Marginal([[7, "red"], [8, None]]),
    ],
    ids=repr,
)
def test_a_description_rebuilds_the_distribution(distribution):
    described = json.loads(json.dumps(distribution.describe()))
    assert (
        value_under(rebuild(described)) == value_under(distribution) != value_under("independent")
    )


def test_stated_marginals_may_name_new_values():
    assert value_under(suffice.Independent({"colour": {"green": 0.75, "red": 0.25}})) == 0.625


@pytest.mark.parametrize(
    "distribution", [suffice.Sampler(print), suffice.Marginal(np.ones((30_000, 1)))]
)
def test_what_cannot_be_saved_cannot_be_rebuilt(distribution):
    with pytest.raises(suffice.UnsupportedError, match="Pass the distribution again"):
        rebuild(distribution.describe())


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_redraws_follow_the_law(distribution):
    model, data = fitted(1, "tree")
    context = suffice.Explainer(model, data, distribution=distribution)._context
    drawing, rng = context.fitted, context.rng()
    unseen = pd.Series({"a": 0, "b": 2, "c": 9, "d": 2})
    for row, rows in (
        (None, drawing.draw(20_000, rng)),
        (unseen, np.tile(unseen * 1.0, (20_000, 1))),
    ):
        agreeing = context.predict(drawing.redraw(rows, [0, 1], rng)) == context.predict(rows)
        truth = Truth(model, data, distribution, row=row).value("ab", "sufficient")
        assert agreeing.mean() == pytest.approx(truth, abs=0.015)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: "emperical", "Did you mean 'empirical'"),
        (lambda: print, "Sampler"),
        (lambda: suffice.Independent([1]), "Give a dict"),
        (lambda: suffice.Independent({"size": [1]}), "marginal of 'size'"),
        (lambda: suffice.Independent({"size": {1: 0.5}}), "sum to 0.5"),
        (lambda: suffice.Independent({"size": {1: -1, 2: 2}}), "from 0 to 1"),
        (lambda: suffice.Independent({"size": {1: np.nan}}), "from 0 to 1"),
        (lambda: suffice.Independent({"size": {"big": 1}}), "'size' holds integers"),
        (lambda: suffice.Independent({"sise": {1: 1}}), "Did you mean 'size'"),
        (lambda: suffice.Empirical(bins=1), "at least 2"),
        (lambda: suffice.Empirical(bins=2.5), "whole number"),
        (lambda: suffice.Marginal(X.iloc[:0]), "background is empty"),
        (lambda: suffice.Marginal(X[["size"]]), "background lacks the columns 'colour'"),
        (lambda: suffice.Marginal(np.ones((2, 5))), "background has 5 columns"),
        (lambda: suffice.Marginal("rows.csv"), "not a table"),
        (lambda: suffice.Sampler(3), "not a function"),
        (lambda: suffice.Sampler(lambda rows: rows), "sampler failed"),
        (lambda: suffice.Sampler(lambda *_: None), "sampler's result"),
        (lambda: suffice.Sampler(lambda rows, *_: rows[:1]), "returned 1 rows"),
        (lambda: suffice.Sampler(lambda rows, *_: rows.assign(size=0)), "fixed columns 'size'"),
        (lambda: suffice.Sampler(lambda rows, *_: rows.assign(colour="x")), "column 'colour'"),
    ],
)
def test_bad_distributions_are_refused(build, message):
    with pytest.raises(suffice.InputError, match=message):
        value_under(build())


def test_a_grouped_column_has_no_marginal_of_its_own():
    stated = suffice.Independent({"size": {1: 1}})
    with pytest.raises(suffice.InputError, match="with its group 'both'"):
        suffice.Explainer(is_red, X, distribution=stated, groups={"both": list(X)}).value([])
