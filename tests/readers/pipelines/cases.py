"""Fitted pipelines on a table with every kind of column, and rows that probe them."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from suffice.readers.pipelines.walk import outputs_of
from suffice.readers.transforms import accepted_values, identity_transforms
from suffice.schema.column import Column
from suffice.schema.containers import open_table
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

NUMBERS = ["income", "ratio", "children", "debt"]
LEVELS = ["city", "job", "note", "grade", "children", "owner"]


def loans(n=240):
    rng = np.random.default_rng(0)

    def with_gaps(values, blank):
        return np.where(rng.random(n) < 0.15, blank, values)

    def words(choices):
        odds = 0.5 ** np.arange(len(choices))
        return rng.choice(list(choices), n, p=odds / odds.sum()).astype(object)

    table = pd.DataFrame(
        {
            "income": rng.lognormal(10, 1, n),
            "ratio": (rng.normal(size=n) / 7).astype(np.float32),
            "children": rng.poisson(1.2, n),
            "debt": with_gaps(np.maximum(0, rng.normal(0, 3, n)), np.nan),
            "owner": rng.random(n) < 0.4,
            "city": pd.Series(words("dbeafc"), dtype="category"),
            "job": pd.Series(with_gaps(words("xyzw"), np.nan), dtype=object),
            "note": pd.Series(with_gaps(words("p?q"), None), dtype=object),
            "grade": pd.Series(rng.choice([10, 20, 35], n), dtype="category"),
            "void": np.nan,
        }
    )
    return table, rng.integers(0, 3, n)


def on(columns, *steps, **options):
    return make_column_transformer((make_pipeline(*steps), columns), **options)


def function(ufunc):
    return FunctionTransformer(ufunc, check_inverse=False)


def mixed(**options):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    words = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="absent"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=options.get("sparse_threshold") == 1),
    )
    parts = [
        ("numbers", numbers, ["debt", "income"]),
        ("words", words, ["job", "city"]),
        ("unused", "drop", ["note", "void"]),
        ("none", StandardScaler(), []),
    ]
    return ColumnTransformer(parts, remainder="passthrough", **options)


def ordinal(**options):
    return OrdinalEncoder(handle_unknown="use_encoded_value", **options)


def pooling(**options):
    return OneHotEncoder(handle_unknown="infrequent_if_exist", **options)


TRANSFORMERS = {
    "mixed": lambda: mixed(sparse_threshold=0),
    "mixed sparse": lambda: mixed(sparse_threshold=1),
    "mixed pandas": lambda: mixed().set_output(transform="pandas"),
    "mixed weighted": lambda: mixed(transformer_weights={"numbers": -0.3, "words": 2}),
    "sparse scaled": lambda: make_pipeline(
        mixed(sparse_threshold=1), StandardScaler(with_mean=False), MaxAbsScaler()
    ),
    "sparse imputed": lambda: make_pipeline(
        make_column_transformer(
            (OneHotEncoder(), ["city"]), ("passthrough", ["debt"]), sparse_threshold=1
        ),
        SimpleImputer(strategy="constant", fill_value=0, add_indicator=True),
    ),
    "selected": lambda: make_pipeline(mixed(), VarianceThreshold(0.1), SelectKBest(k=5)),
    "nested by name": lambda: make_pipeline(
        mixed().set_output(transform="pandas"),
        on(["numbers__income", "remainder__ratio"], MinMaxScaler(), remainder="passthrough"),
    ),
    "union": lambda: on(
        NUMBERS,
        FeatureUnion(
            [("a", RobustScaler()), ("b", "passthrough"), ("c", "drop"), ("d", MissingIndicator())],
            transformer_weights={"b": 0.1},
        ),
    ),
    "union of float32": lambda: on(["ratio"], make_union(StandardScaler(), function(np.abs))),
    "standard": lambda: on(NUMBERS, "passthrough", StandardScaler(copy=False)),
    "standard float32": lambda: on(["ratio"], StandardScaler(), MinMaxScaler((-3, 0.7))),
    "clipped": lambda: on(NUMBERS, MinMaxScaler((0.1, 0.7), clip=True)),
    "yeo-johnson": lambda: on(["ratio", "debt", "children"], PowerTransformer()),
    "box-cox": lambda: on(["income"], PowerTransformer("box-cox")),
    "quantile": lambda: on(NUMBERS, QuantileTransformer(n_quantiles=30)),
    "quantile normal": lambda: on(
        NUMBERS, QuantileTransformer(n_quantiles=30, output_distribution="normal")
    ),
    "log": lambda: on(["income", "children", "debt"], function(np.log1p), StandardScaler()),
    "root falling": lambda: on(["income", "debt"], function(np.sqrt), function(np.negative)),
    "square": lambda: on(["ratio", "debt"], StandardScaler(), function(np.square)),
    "exp": lambda: on(["ratio"], function(np.exp)),
    "binarizer": lambda: on(["ratio", "children"], Binarizer(threshold=0.1)),
    "bins": lambda: on(NUMBERS[:3], KBinsDiscretizer(4, strategy="uniform")),
    "bins float32": lambda: on(
        NUMBERS[:3], KBinsDiscretizer(7, encode="ordinal", strategy="uniform", dtype=np.float32)
    ),
    "one-hot strict": lambda: on(LEVELS, OneHotEncoder(drop="if_binary")),
    "one-hot lenient": lambda: on(LEVELS, OneHotEncoder(handle_unknown="ignore")),
    "one-hot pooled": lambda: on(LEVELS, pooling(min_frequency=40, drop="first")),
    "one-hot capped": lambda: on(LEVELS, OneHotEncoder(max_categories=3, handle_unknown="ignore")),
    "one-hot floats": lambda: on(["debt", "ratio"], function(np.rint), pooling(min_frequency=5)),
    "one-hot unused": lambda: make_pipeline(
        make_column_transformer((OneHotEncoder(), ["children"]), ("passthrough", ["income"])),
        on([-1], "passthrough"),
    ),
    "ordinal strict": lambda: on(LEVELS, OrdinalEncoder()),
    "ordinal pooled": lambda: on(
        LEVELS, ordinal(unknown_value=-1, encoded_missing_value=-2, min_frequency=40)
    ),
    "ordinal then imputed": lambda: on(LEVELS, ordinal(unknown_value=np.nan), SimpleImputer()),
    "target": lambda: on(LEVELS, TargetEncoder(target_type="multiclass")),
    "target as numbers": lambda: on(LEVELS, TargetEncoder(target_type="continuous")),
    "imputed": lambda: on(["void", *NUMBERS, "grade"], SimpleImputer(add_indicator=True)),
    "imputed and kept": lambda: on(["void", "ratio"], SimpleImputer(keep_empty_features=True)),
    "imputed marker": lambda: on(
        ["children"], SimpleImputer(missing_values=1, strategy="median", add_indicator=True)
    ),
    "imputed objects": lambda: on(
        ["job", "note", "children"], SimpleImputer(strategy="most_frequent"), pooling()
    ),
    "imputed none": lambda: on(
        ["note"], SimpleImputer(missing_values=None, strategy="most_frequent"), pooling()
    ),
    "imputed word": lambda: on(
        ["note"], SimpleImputer(missing_values="?", strategy="constant"), pooling()
    ),
}


class Case(NamedTuple):
    transformer: Any
    schema: Schema
    data: np.ndarray
    transforms: list

    @classmethod
    def of(cls, transformer, table, unseen=None):
        frame, container = open_table(table)
        columns = tuple(Column.of(name, frame[name]) for name in frame)
        schema = Schema(columns, container, tuple(frame)).widened(unseen or {})
        data = schema.encode(frame)
        transforms = outputs_of(
            [transformer], identity_transforms(schema), schema.decode(data[:5]), data
        ).transforms
        return cls(transformer, schema, data, [transform.numeric() for transform in transforms])

    def transformed(self, rows):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self.transformer.transform(self.schema.decode(rows))

    def dense(self, rows):
        table = self.transformed(rows)
        return np.asarray(table.toarray() if scipy.sparse.issparse(table) else table, dtype=float)

    def accepted(self, position):
        column = self.schema.columns[position]
        low, high = max(column.extent[0], -FLOAT32_MAX), min(column.extent[1], FLOAT32_MAX)
        values = ValueSet.between(low, high, bool(np.isnan(self.data[:, position]).any()))
        return column.tightened(values & accepted_values(self.transforms).get(position, values))

    def probes(self, rng, edges=None, n=600):
        """Accepted rows of data values, wild values, and values at and beside every edge."""
        rows = np.empty((n, len(self.schema.columns)))
        for position, column in enumerate(self.schema.columns):
            accepted = self.accepted(position)
            marks = [
                top
                for transform in self.transforms
                if transform.column == position
                for top in transform.breaks
            ]
            marks += [*np.ravel(accepted.spans), *(edges or {}).get(position, ())]
            wild = rng.normal(size=20) * 10.0 ** rng.integers(-3, 9, 20)
            pool = np.concatenate(
                [
                    rng.choice(self.data[:, position], 40),
                    column.floor([*wild, *range(8), *marks, *np.nextafter(marks, -np.inf)]),
                    column.ceil(np.nextafter(marks, np.inf)),
                ]
            )
            rows[:, position] = np.resize(rng.permutation(pool[accepted.has_each(pool)]), n)
        return rows


@cache
def case(name):
    table, labels = loans()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        transformer = TRANSFORMERS[name]().fit(table, labels)
    return Case.of(transformer, table, {"city": ["new"], "job": ["new"], "grade": [50]})
