"""Small fitted models on finite domains, and their answers by enumeration."""

import itertools
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)

import suffice
from suffice.models.network import UNSURE
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet


def fit(model, X, y):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y)


def classifier(hidden, seed):
    if not hidden:
        return LogisticRegression(C=10)
    return MLPClassifier(hidden, solver="lbfgs", max_iter=15, random_state=seed)


def every_row():
    """A category, whole numbers, a boolean, and whole numbers of which some are missing."""
    values = {
        "housing": ["free", "own", "rent"],
        "age": range(-3, 4),
        "debts": range(6),
        "urban": [False, True],
        "rooms": [1, 2, 3, 4, None],
    }
    table = pd.DataFrame(itertools.product(*values.values()), columns=list(values))
    return table.astype({"rooms": "Int64"})


def finite_case(seed, hidden, n_classes):
    """A pipeline fitted to noisy labels, and a table that is its whole domain."""
    rng, table = np.random.default_rng(seed), every_row()
    debts = [
        StandardScaler(),
        FunctionTransformer(np.log1p),
        KBinsDiscretizer(3, strategy="uniform", encode="onehot-dense"),
        MinMaxScaler((0, 2), clip=True),
    ][seed % 4]
    columns = make_column_transformer(
        (OneHotEncoder(drop="first" if seed % 2 else None), ["housing"]),
        (StandardScaler(), ["age", "urban"]),
        (debts, ["debts"]),
        (SimpleImputer(add_indicator=bool(seed % 3)), ["rooms"]),
    )
    sample = table[table.debts.between(1, 4)].sample(60, random_state=seed)
    y = np.arange(len(sample)) % n_classes
    model = make_pipeline(columns, classifier(hidden, seed))
    return fit(model, sample, rng.permutation(y)), table


def random_box(rng, rows):
    """Some of each column's values, with neighbouring whole numbers joined into ranges."""
    box = []
    for column in rows.T:
        values = np.unique(column)
        kept = values[rng.random(len(values)) < rng.choice([0.3, 0.8])]
        kept = kept if len(kept) else rng.choice(values, 1)
        spans = [(v, v + (v + 1 in kept)) for v in kept if not np.isnan(v)]
        box.append(ValueSet.joining(spans, bool(np.isnan(kept).any())))
    return tuple(box)


def inside(box, rows):
    return np.all([values.has_each(cells) for values, cells in zip(box, rows.T, strict=True)], 0)


def oracle_of(explainer):
    context = explainer._context
    return context.engine.box_oracle(context.domain, Deadline())


def changes(table, labels, position, target=None):
    """For each row of another class (or of `target`), the names of the columns that differ."""
    codes = np.column_stack([pd.factorize(table[name])[0] for name in table])
    rivals = labels != labels[position] if target is None else labels == target
    differing = np.unique(codes[rivals] != codes[position], axis=0)
    return [frozenset(table.columns[mask]) for mask in differing]


def minimal(sets):
    return {each for each in sets if not any(other < each for other in sets)}


def minimal_sufficient(names, conflicts):
    subsets = (itertools.combinations(names, size) for size in range(len(names) + 1))
    candidates = map(frozenset, itertools.chain.from_iterable(subsets))
    return minimal([kept for kept in candidates if all(kept & each for each in conflicts)])


def labelled_rows(n_classes, dtype=np.float64):
    X = np.random.default_rng(0).normal(size=(120, 4))
    return X.astype(dtype), X[:, :n_classes].argmax(axis=1)


def assert_read_exactly(model, X, predict, form):
    """The form agrees with `predict` on the data and, by bisection, ever nearer the boundary."""
    explainer = suffice.Explainer(model, X)
    assert explainer.form == form
    context, labels = explainer._context, predict(X)
    sure = context.form.sure_classes(context.data) != UNSURE  # Last bits vary with the batch.
    assert (explainer.predict(X) == labels)[sure].all()
    assert sure.mean() > 0.95
    apart = labels != labels[::-1]
    assert apart.any()
    near, far, own = X[apart], X[::-1][apart], labels[apart]
    for step in range(np.finfo(X.dtype).nmant + 2):
        middle = (near + far) / 2
        ours, theirs = context.form.sure_classes(middle.astype(np.float64)), predict(middle)
        sure = ours != UNSURE
        assert (context.classes.decode(ours[sure]) == theirs[sure]).all()
        assert step > 3 or sure.mean() > 0.8
        same = (theirs == own)[:, None]
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    assert X.dtype == np.float32 or not sure.any()
    assert (explainer.predict(middle) == theirs).all()
