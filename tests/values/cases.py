"""Small models and tables of mixed columns, for questions at a delta."""

import itertools
import json

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice


def cube(n):
    return pd.DataFrame(
        list(itertools.product([False, True], repeat=n)), columns=list("abcdef")[:n]
    )


def reals(n, rows=150):
    values = np.random.default_rng(0).normal(size=(rows, n))
    return pd.DataFrame(values, columns=[f"x{i}" for i in range(n)])


def two_reals(rows):
    return (rows["x0"] + 0.3 * rows["x1"] > 0).to_numpy().astype(int)


def saved(reason):
    return json.loads(json.dumps(reason.to_dict(), allow_nan=False))


XOR = [{"a": True, "b": False}, {"a": False, "b": True}]


OR_AND = [{"a": True, "c": True}, {"a": False, "b": True, "c": True}]  # (a or b) and c


def table():
    rng, n = np.random.default_rng(1), 40
    return pd.DataFrame(
        {
            "flag": rng.random(n) < 0.5,
            "n": rng.integers(0, 12, n),
            "x": rng.choice([0.5, 1.5, 2.5, np.nan], n),
            "k": 7,
        }
    )


def case(name):
    data, options = table(), {}
    score = (
        data["flag"].to_numpy(int) + (data["n"] > 5).to_numpy(int) + data["x"].isna().to_numpy(int)
    )
    labels = np.array(["no", "a b", "None", "é"])[score]
    if name == "function":
        data["x"] = pd.Series(["u", "v", None, "w"] * 10, dtype=object)

        def model(rows):
            high = (rows["n"] > 5).to_numpy() & rows["flag"].to_numpy(bool)
            return high ^ rows["x"].isna().to_numpy()

    elif name == "forest":
        model = RandomForestClassifier(3, max_depth=3, random_state=0).fit(data, score - 1)
    else:
        y = np.full(len(data), "only") if name == "one class" else labels
        model = DecisionTreeClassifier(random_state=0).fit(data, y)
        options = {"groups": {"pair": ["flag", "x"]}} if name == "groups" else {}
    return model, data, options


def distribution_of(name, data):
    if name == "baseline":
        return suffice.Marginal(background=data.iloc[[3]])
    return suffice.Empirical(bins=3) if name == "empirical" else name


CASES = ["groups", "function", "forest", "one class"]
