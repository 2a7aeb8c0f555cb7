"""A small table with every kind of column, and a pipeline fitted on it."""

import functools

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier


def loans(n_rows=120):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "net_income": rng.uniform(-900, 9000, n_rows).round(2),
            "housing": rng.choice(["own", "rent", "None"], n_rows),
            "city": rng.choice(["Zürich", "Köln", "St. Gallen, Ost"], n_rows),
            "insured": rng.random(n_rows) < 0.5,
        }
    )
    score = (table.age > 35) * 1 + (table.net_income > 3000) + (table.housing == "own")
    table["decision"] = np.where(score + table.insured >= 3, "grant", "refuse")
    table.loc[3, "net_income"] = np.nan
    table.loc[5, "housing"] = np.nan
    return table


@functools.cache
def loan_model():
    table = loans()
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["housing", "city"]), remainder="passthrough")
    model = make_pipeline(columns, DecisionTreeClassifier(random_state=0))
    return model.fit(table.drop(columns="decision"), table.decision)
