"""Small random trees and families, and their reasons by exhaustion."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import suffice

seeds = st.integers(0, 10**6)

# A value from every cell that a tree fitted on `random_case`'s data can tell apart.
CELLS = {
    "count": [0, 1, 2, 3],
    "size": [0.0, 1.0, 1.25, 2.0],
    "gappy": [0.0, 1.0, np.nan],
    "colour": ["blue", "green", "red"],
    "flag": [False, True],
}


class Case(NamedTuple):
    model: object
    data: pd.DataFrame
    explainer: suffice.Explainer
    row: pd.Series
    changes: list
    """For each point of the domain, the features on which it differs and its class."""

    @property
    def prediction(self):
        return self.model.predict(self.data.loc[[self.row.name]])[0]

    def reasons(self, kind="sufficient", target=None, exclude=()):
        own = self.prediction
        flips = {c for c, label in self.changes if label != own and target in (None, label)}
        allowed = [name for name in self.explainer.features if name not in exclude]
        return minimal_reasons(kind, allowed, flips)


def random_case(seed):
    """A tree behind a one-hot encoder, with missing values and sometimes groups or a domain."""
    rng = np.random.default_rng(seed)
    drawn = CELLS | {"size": [0.0, 1.0, 2.0]}
    data = pd.DataFrame(
        {
            name: rng.permutation(np.resize(np.array(values), 40)).tolist()
            for name, values in drawn.items()
        }
    )
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["colour"]), remainder="passthrough"
    )
    tree = DecisionTreeClassifier(max_leaf_nodes=int(rng.integers(2, 25)), random_state=seed)
    model = make_pipeline(encoder, tree).fit(data, rng.integers(0, rng.integers(2, 4), len(data)))
    row = data.iloc[int(rng.integers(len(data)))]

    choices = {name: [{name: value} for value in values] for name, values in CELLS.items()}
    domain, groups = {}, {}
    if rng.random() < 0.4:
        domain = {"size": (0.6, 1.4)}
        choices["size"] = [{"size": value} for value in (0.75, 1.25, row["size"])]
    if rng.random() < 0.4:
        groups = {"pair": ["count", "colour"]}
        del choices["count"], choices["colour"]
        choices["pair"] = data[groups["pair"]].drop_duplicates().to_dict("records")
    points = pd.DataFrame(
        [{k: v for part in parts for k, v in part.items()} for parts in product(*choices.values())]
    )[data.columns]
    differs = (points != row) & ~(points.isna() & row.isna())
    owner = np.array(["pair" if name in groups.get("pair", ()) else name for name in data])
    changed = [frozenset(owner[mask].tolist()) for mask in differs.to_numpy(dtype=bool)]
    explainer = suffice.Explainer(model, data, domain=domain, groups=groups)
    changes = list(zip(changed, model.predict(points), strict=True))
    return Case(model, data, explainer, row, changes)


def minimal_reasons(kind, units, flips):
    """The minimal sets of `units` that meet every flip, or that hold one."""
    found = set()
    for size in range(len(units) + 1):
        for members in map(frozenset, combinations(units, size)):
            if kind == "sufficient":
                holds = all(members & flip for flip in flips)
            else:
                holds = any(flip <= members for flip in flips)
            if holds and not any(part <= members for part in found):
                found.add(members)
    return found


def heaviest(sets, weight):
    best = max(map(weight, sets), default=None)
    return {members for members in sets if weight(members) == best}


def as_sets(reasons):
    """The features of the reasons, none of which may come twice."""
    sets = [frozenset(reason.features) for reason in reasons]
    assert len(set(sets)) == len(sets)
    return set(sets)


def boolean_table(width):
    names = [f"x{i}" for i in range(1, width + 1)]
    return pd.DataFrame(list(product([0, 1], repeat=width)), columns=names)


def loan():
    """Refused when x4 and most of x1, x2 and x3 hold; and the row where they all do."""
    data = boolean_table(4)
    refused = (data.x4 == 1) & (data.x1 + data.x2 + data.x3 >= 2)
    tree = DecisionTreeClassifier(random_state=0).fit(data, np.where(refused, "refuse", "grant"))
    return suffice.Explainer(tree, data), data.iloc[-1]


def pairs(n):
    """A rule, a row and the switches without which the row has 2**n reasons: one of each pair."""
    names = [f"{side}{i}" for i in range(n) for side in "ab"]
    data = pd.DataFrame([[True] * 2 * n, [False] * 2 * n], columns=names)
    # A switch picks the one pair that is looked at, which keeps the tree small.
    switches = [f"s{i}" for i in range(n)]
    terms = [
        {**dict.fromkeys(switches[:i], False), switches[i]: True, f"a{i}": False, f"b{i}": False}
        for i in range(n)
    ]
    data = data.assign(**dict.fromkeys(switches, True))
    domain = {name: [False, True] for name in switches}
    explainer = suffice.Explainer(suffice.OrthogonalDNF(terms), data, domain=domain)
    return explainer, data.iloc[0], switches
