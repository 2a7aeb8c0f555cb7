"""How real the conditional distribution's rows look, whether it finds a proxy, and what it costs.

Each way of drawing rows is fitted to 70% of the data. Default XGBoost then tries to tell its rows
from the other 30%: an AUC of 0.5 means that it cannot.
"""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse, special, stats
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from xgboost import XGBClassifier

import suffice
from benchmarks.common import load, options, print_table, timed
from suffice.context.context import Context
from suffice.context.validation import open_context
from suffice.distributions.binning import Binning

SETS = ("adult", "default_credit", "german")
ROWS = 5


def boosted():
    return XGBClassifier(n_jobs=1, enable_categorical=True)


def with_categories(X):
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


def coded(X):
    """The table as a distribution gets it."""
    model = DummyClassifier().fit(X, np.arange(len(X)) % 2)
    with warnings.catch_warnings(action="ignore"):  # The model is only a stand-in.
        context = open_context(Context, model, X, "conditional", None, None, 0, 1)
    return context.data, context.bounded_domain


def ours(distribution, data, domain, count, rng):
    return distribution.fitted(data, domain).draw(count, rng)


def copula(data, domain, count, rng):
    """Gaussian, with the data's own marginals. Missing values rank last."""
    ranks = stats.rankdata(np.nan_to_num(data, nan=np.inf), axis=0)
    correlation = np.corrcoef(stats.norm.ppf(ranks / (len(data) + 1)).T)
    correlation = np.nan_to_num(correlation)
    normal = rng.multivariate_normal(np.zeros(data.shape[1]), correlation, count)
    positions = (stats.norm.cdf(normal) * len(data)).astype(int)
    return np.take_along_axis(np.sort(data, axis=0), positions, axis=0)


def latent_classes(data, domain, count, rng):
    """One hidden class for all the columns, fitted by EM on the same kind of bins."""
    size, n_classes = min(64, int(len(data) ** 0.5)), min(128, len(data) // 50)
    bins = [
        Binning(values[:, None], [column.kind != "category"], size)(values[:, None])
        for column, values in zip(domain.schema.columns, data.T, strict=True)
    ]
    marks = sparse.hstack([sparse.eye_array(size, format="csr")[own] for own in bins]).tocsr()
    usual = marks.mean(axis=0)[:, None] + 1e-12
    weights = rng.dirichlet(np.ones(n_classes), len(data))
    for _ in range(60):
        mass = weights.sum(axis=0) + 0.3
        emission = (marks.T @ weights + 0.3 * usual) / mass
        weights = special.softmax(marks @ np.log(emission) + np.log(mass), axis=1)
    classes, drawn = rng.choice(n_classes, count, p=mass / mass.sum()), []
    for values, own, table in zip(data.T, bins, np.split(emission, len(bins)), strict=True):
        chosen = (table.cumsum(axis=0)[:, classes] < rng.random(count)).sum(axis=0)
        sizes = np.bincount(own)
        positions = (sizes.cumsum() - sizes)[chosen] + rng.integers(sizes[chosen])
        drawn.append(values[np.argsort(own)[positions]])
    return np.column_stack(drawn)


WAYS = {
    "independent": partial(ours, suffice.Independent()),
    "Gaussian copula": copula,
    "latent classes": latent_classes,
    "conditional": partial(ours, suffice.Conditional()),
}


def realism(dataset):
    data, domain = coded(with_categories(dataset.X))
    rng = np.random.default_rng(0)
    train, real = np.split(rng.permutation(data), [len(data) * 7 // 10])
    line, folds = {"AUC": dataset.name}, StratifiedKFold(3, shuffle=True, random_state=0)
    for name, way in WAYS.items():
        rows = domain.schema.decode(np.vstack([real, way(train, domain, len(real), rng)]))
        is_drawn = np.repeat([0, 1], len(real))
        line[name] = cross_val_score(boosted(), rows, is_drawn, scoring="roc_auc", cv=folds).mean()
    return line


def proxy(n_pairs):
    """The global value of x2 for `x1 > 0`, among so many pairs that are correlated 0.9."""
    rng = np.random.default_rng(0)
    pairs = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], (5000, n_pairs))
    data, domain = coded(pd.DataFrame(pairs.reshape(5000, -1)).add_prefix("x"))
    line = {"columns": 2 * n_pairs, "true value": 0.5 + np.arcsin(0.81) / np.pi}
    for name, way in WAYS.items():
        rows = way(data, domain, 50_000, rng)
        # Rows that are next to each other in x2 are two draws given nearly the same x2.
        decisions = rows[np.argsort(rows[:, 1]), 0] > 0
        line[name] = (decisions[1:] == decisions[:-1]).mean()
    return line


def cost(dataset, factor):
    """On a sample of the rows, so many times as large as the data."""
    X = with_categories(dataset.X).sample(frac=factor, replace=factor > 1, random_state=0)
    data, domain = coded(X)
    # The last fit is remembered, so each is made on the rows in another order.
    seconds = timed(partial(suffice.Conditional().fitted, data[::-1].copy(), domain))[0]
    tracemalloc.start()
    suffice.Conditional().fitted(data, domain)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    training = timed(partial(boosted().fit, X, dataset.y[X.index]))[0]
    return {
        "data": dataset.name,
        "rows": len(X),
        "fit, s": seconds,
        "peak, MB": peak / 1e6,
        "XGBoost, s": training,
        "fit / XGBoost": seconds / training,
    }


def questions(dataset):
    X = with_categories(dataset.X)
    ex = suffice.Explainer(boosted().fit(X, dataset.y), X, distribution="conditional", n_threads=1)
    ex.value([])  # Fits the distribution, and compiles.

    def median(**asked):
        return np.median(
            [timed(partial(ex.sufficient, X.iloc[i], **asked))[0] for i in range(ROWS)]
        )

    return {
        "median seconds": dataset.name,
        "row, delta=0.95": median(delta=0.95),
        "row, size=4": median(size=4),
        "global, delta=0.9": timed(partial(ex.sufficient, delta=0.9))[0],
        "global, size=4": timed(partial(ex.sufficient, size=4))[0],
    }


if __name__ == "__main__":
    datasets = list(load(options(__doc__).parse_args(), SETS))
    print_table([realism(dataset) for dataset in datasets])
    print_table([proxy(n_pairs) for n_pairs in (1, 10)])
    print_table([cost(datasets[0], factor) for factor in (0.1, 1, 10)])
    print_table([questions(dataset) for dataset in datasets])
