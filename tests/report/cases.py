"""A small model whose names, categories and labels are full of markup."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import suffice

INCOME = "<script>document.title='run'</script>"
HOUSING = r"$\frac{rent$ & {{ 7*7 }} </style><b>"
LONG = "an_unbroken_name_" * 6
OWN = '"><img src=x onerror="document.title=1">'
RENT = r"$\oops$ rent"
GOOD, BAD = r"<i>$\good$</i>", "</title>bad\u202e"


@cache
def fitted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            INCOME: rng.integers(10, 100, 200) * 1000,
            HOUSING: rng.choice([OWN, RENT, "free"], 200),
            LONG: np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200).round(2)),
        }
    )
    table.iloc[0] = [80_000, OWN, 1.0]
    good = (table[INCOME] > 40_000) & (table[HOUSING] != RENT) & (table[LONG] > -0.5)
    encode = make_column_transformer((OneHotEncoder(), [HOUSING]), remainder="passthrough")
    model = make_pipeline(encode, DecisionTreeClassifier(random_state=0))
    return model.fit(table, np.where(good, GOOD, BAD)), table


@cache
def explainer():
    return suffice.Explainer(*fitted())


def first_row():
    return fitted()[1].iloc[0]
