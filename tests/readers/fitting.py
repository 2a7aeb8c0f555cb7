"""Small data sets, small models, and a comparison with the library that owes nothing to ours."""

import warnings
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

from suffice.context.validation import open_context
from suffice.engines.workspace import Workspace
from suffice.errors import SufficeWarning
from suffice.models.splits import LEAF

TOWNS = ["Oslo", "Bern", "Riga", "Kyiv", "Lima", "Doha"]


def numbers(classes=2, rows=240, missing=False, seed=0):
    """Two continuous columns, one of few values with many zeros, and one of small integers."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4)) * [1, 30, 1, 1]
    X[:, 2], X[:, 3] = rng.choice([-1.5, 0, 0, 0.1, 2], rows), rng.integers(0, 7, rows)
    signal = (
        X[:, 0] + X[:, 1] / 40 + (X[:, 2] == 0) + (X[:, 3] % 3 == 1) + rng.normal(size=rows) / 2
    )
    y = np.searchsorted(np.quantile(signal, np.linspace(0, 1, classes + 2)[2:-1]), signal)
    if missing:
        X[:, :2] = np.where(rng.random((rows, 2)) < 0.1 + 0.1 * y[:, None], np.nan, X[:, :2])
    return X, y


def towns(classes=2, levels=TOWNS, ordered=False):
    """`numbers` as a frame whose last column is a category, with its levels out of order."""
    X, y = numbers(classes)
    frame = pd.DataFrame(X[:, :3], columns=["age", "net income", "debt"])
    codes = X[:, 3].astype(int) % len(levels)
    return frame.assign(town=pd.Categorical.from_codes(codes, levels, ordered=ordered)), y


def xgb(**options):
    from xgboost import XGBClassifier

    return XGBClassifier(**{"n_estimators": 6, "max_depth": 3, "n_jobs": 1} | options)


def lgb(**options):
    from lightgbm import LGBMClassifier

    small = {"n_estimators": 6, "num_leaves": 7, "learning_rate": 0.4, "min_child_samples": 5}
    return LGBMClassifier(**small | {"min_data_per_group": 5, "n_jobs": 1, "verbose": -1} | options)


def cat(**options):
    from catboost import CatBoostClassifier

    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return CatBoostClassifier(
        **{"iterations": 6, "depth": 3, "learning_rate": 0.5} | quiet | options
    )


def opened(model, data):
    """The context, with any warning made an error."""
    with warnings.catch_warnings(action="error"):
        if version("lightgbm").startswith("4.6."):  # Behind a pipeline, it warns on any call.
            warnings.filterwarnings("ignore", "X does not have valid feature names, but LGBM")
        return open_context(Workspace, model, data, "independent", None, None, 0, 1)


def black_box_cause(model, data):
    """Why the model is not read, once it is seen to be used as it is, with a warning."""
    with pytest.warns(SufficeWarning, match="black box") as caught:
        context = open_context(Workspace, model, data, "independent", None, None, 0, 1)
    assert context.form.name == "black box"
    assert context.form.cause in str(caught.pop(SufficeWarning).message)
    return context.form.cause


def around(values):
    """The values, their neighbours in both widths, and the points where float32 rounding turns."""
    single = np.float32(values)
    beside = [np.nextafter(single, np.float32(end)).astype(float) for end in (-np.inf, np.inf)]
    marks = np.concatenate([values, single, *beside, *((side + single) / 2 for side in beside)])
    return np.concatenate([marks, np.nextafter(marks, -np.inf), np.nextafter(marks, np.inf)])


def awkward_rows(context, odd=(), count=1500):
    """Rows of the data with half their values redrawn: at random, at thresholds, or from `odd`."""
    rng, splits = np.random.default_rng(1), context.form.splits
    rows = context.data[rng.integers(len(context.data), size=count)]
    for position, column in enumerate(context.schema.columns):
        if column.kind == "category":
            pool = np.append(np.arange(len(column.levels)), [v for v in odd if np.isnan(v)])
        else:
            stated = splits.stated[(splits.column == position) & (np.abs(splits.stated) < 1e30)]
            pool = np.append(around(np.append(stated, [0, 1, 2])), rng.normal(size=30) * 5)
            pool = np.clip(column.floor(pool), *column.extent)
            pool = np.append(pool, column.floor(np.repeat(odd, len(pool) // 20)))
        rows[:, position] = np.where(
            rng.random(count) < 0.5, rng.choice(pool, count), rows[:, position]
        )
    return rows


def assert_read_exactly(model, data, odd=(), predict=None):
    """The model is read as trees that give its own labels on the data and on awkward rows."""
    context = opened(model, data)
    assert context.form.name == "trees"
    rows = np.vstack([context.data, awkward_rows(context, odd)])
    with warnings.catch_warnings(action="ignore"):
        expected = np.ravel((predict or model.predict)(context.schema.decode(rows)))
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(context.classes.decode(context.predict(rows)), expected)
    return context


def plain_leaves(splits, row):
    leaves = []
    for node in splits.roots.tolist():
        while splits.column[node] != LEAF:
            left = splits.left_values(node).has(row[splits.column[node]])
            node = splits.left[node] if left else splits.right[node]
        leaves.append(node)
    return leaves


def plain_scores(trees, rows):
    """The sums of the leaves' values, one addition at a time."""
    vote = trees.vote
    kind = np.float32 if vote.float32 else np.float64
    scores = np.tile(vote.base.astype(kind), (len(rows), 1))
    for row, sums in zip(rows, scores, strict=True):
        for first, leaf in zip(vote.first_score, plain_leaves(trees.splits, row), strict=True):
            sums[first : first + vote.values.shape[1]] += vote.values[leaf].astype(kind)
    return scores


def assert_same_scores(context, raw_scores):
    """To the last bit, which labels alone would hardly ever show."""
    rows = context.data[:60]
    expected = np.reshape(raw_scores(context.schema.decode(rows)), (len(rows), -1))
    np.testing.assert_array_equal(plain_scores(context.form, rows), expected)
