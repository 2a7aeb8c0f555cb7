"""Small real models, and tables for them."""

import itertools

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier


def cart(X, y, **options):
    return DecisionTreeClassifier(random_state=0, **options).fit(X, y)


def grid(**columns):
    return pd.DataFrame(list(itertools.product(*columns.values())), columns=list(columns))


def linear(X, coef, intercept):
    model = LogisticRegression().fit(X, np.arange(len(X)) % 2)
    model.coef_, model.intercept_ = np.array([coef], float), np.array([intercept], float)
    return model
