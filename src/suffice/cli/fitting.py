"""Fits a scikit-learn pipeline, of parts that are read exactly, to a table with a label."""

from __future__ import annotations

import datetime
import json
import re
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from suffice.cli import parsing
from suffice.cli.options import TableFlags
from suffice.cli.session import by_name, check_destination, emit, read_data
from suffice.errors import InputError, listed, unknown, warn
from suffice.files.paths import quoted
from suffice.files.spelling import is_date, name_key
from suffice.files.tables import column_named
from suffice.results.formats.values import save_value
from suffice.results.text import counted, few, level, printable
from suffice.runtime import internals
from suffice.runtime.arrays import Bools
from suffice.runtime.files import is_stream, replacing
from suffice.schema.floats import FLOAT32_MAX

_FEW_ROWS = 20
_KEY = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr))\.?$|[a-z](Id|ID|No)$|(?i:^id[\W_])")
_ROW_NUMBERS = frozenset(["row", "rownumber", "rownum", "rowid", "rownames"])
_HELD_OUT_SHARE = 0.25
_MOST_CATEGORIES = 64
_FEW_CLASSES = 20


def fit_and_save(
    table: TableFlags,
    label: str,
    output: Path,
    kind: str,
    exclude: list[str] | None,
    keep: list[str] | None,
    max_depth: str,
    seed: int,
    as_json: bool,
) -> None:
    classifier = _classifier(kind, parsing.count_or_none("--max-depth", max_depth), seed)
    check_destination(output, table.data)
    if is_stream(output):
        raise InputError(f"{quoted(output)} is a pipe or device. Name a file for the model.")
    data = by_name(read_data(table))
    names = list(data.columns)
    label = column_named(label, names)
    unused = [column_named(name, names) for name in parsing.names(exclude, names)]
    labels = _labels(data[label])
    kept = [column_named(name, names) for name in parsing.names(keep, names)]
    rows = _features(data.drop(columns=[label, *unused]).loc[labels.index], kept)

    held_out = _held_out(labels, seed)
    pipeline = Pipeline([("columns", _encoder(rows, kind)), ("classifier", classifier)])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        pipeline.fit(rows[~held_out], labels[~held_out])
    with replacing(output) as scratch:
        internals.skops_io().dump(pipeline, scratch)

    truth, commonest = labels[held_out], labels[~held_out].mode()[0]
    outcome = {
        "model": kind,
        "label": label,
        "classes": pipeline.classes_.tolist(),
        "features": list(rows.columns),
        "fitted_rows": int((~held_out).sum()),
        "held_out_rows": len(truth),
        "accuracy": pipeline.score(rows[held_out], truth) if len(truth) else None,
        "baseline_accuracy": (truth == commonest).mean() if len(truth) else None,
    }
    emit(json.dumps(save_value(outcome), indent=2) if as_json else _in_words(outcome, output))


def _classifier(kind: str, depth: int | None, seed: int) -> Any:
    if not 0 <= seed < 2**32:
        raise InputError(f"--random-state is {seed}. Give a whole number from 0 to {2**32 - 1}.")
    classifiers = {
        "tree": DecisionTreeClassifier(max_depth=depth),
        "forest": RandomForestClassifier(max_depth=depth),
        # Its own early stopping would fail on a class that has a single row.
        "boosted": HistGradientBoostingClassifier(max_depth=depth, early_stopping=False),
        "network": MLPClassifier((32, 16), alpha=0.1, max_iter=300, tol=1e-3),
    }
    if kind not in classifiers:
        raise unknown("model", kind, classifiers)
    return classifiers[kind].set_params(random_state=seed)


def _labels(column: pd.Series[Any]) -> pd.Series[Any]:
    """The labels that are present, in a type that scikit-learn takes for classes."""
    labels = column.dropna().astype(object).infer_objects()
    if len(labels) < len(column):
        warn(f"Left out {counted(len(column) - len(labels), 'row')} with no {column.name!r}.")
    n_classes = labels.nunique()
    if n_classes < 2:
        raise InputError(
            f"Column {column.name!r} has {'one value' if n_classes else 'no values'}, so there "
            "is nothing to decide. Name a column with at least two classes."
        )
    fractional = labels.dtype.kind == "f" and not (labels % 1 == 0).all()
    if n_classes > _FEW_CLASSES and (fractional or n_classes > len(labels) / 5):
        raise InputError(
            f"Column {column.name!r} has {n_classes:,} values in {len(labels):,} rows, so it "
            "holds amounts or names, not classes. Name a column of classes."
        )
    if labels.dtype.kind == "f" and not fractional:
        return labels.astype(np.int64)
    return labels if labels.dtype.kind in "iub" else labels.map(str)


def _features(data: pd.DataFrame, kept: list[str]) -> pd.DataFrame:
    """The columns that a model can learn from, as numbers or as objects."""
    columns, useless = {}, defaultdict(list)
    for name, values in data.items():
        present = values.dropna()
        if present.empty:
            useless["no values"].append(name)
        elif name not in kept and (cause := _uselessness(present)):
            useless[f"{cause}. To learn from such a column, pass --keep"].append(name)
        elif values.dtype.kind in "iuf":
            _check_finite(present)
            columns[name] = values
        else:
            plain = present.astype(object).map(lambda v: v if isinstance(v, int) else str(v))
            columns[name] = plain.astype(object).reindex(values.index)
    for cause, names in useless.items():
        warn(f"Left out {listed(names)}: {cause}.")
    if not columns:
        raise InputError("No column is left to learn from. Give a table with more than the label.")
    return pd.DataFrame(columns)


def _uselessness(present: pd.Series[Any]) -> str | None:
    """Why a model should not learn from a column, given without its missing values."""
    if all(map(_is_date, present.unique())):
        return "dates, which new rows will not share"
    if present.dtype.kind in "iuf":
        return "row numbers or identifiers" if _numbers_rows(present) else None
    if present.is_unique and len(present) > _FEW_ROWS:
        return "text that differs in every row, like a name"
    return None


def _is_date(value: Any) -> bool:
    return isinstance(value, datetime.date) or is_date(str(value))


def _numbers_rows(values: pd.Series[Any]) -> bool:
    """Distinct whole numbers that count up, in any order, or that are named as a key."""
    if not (values.is_unique and values.abs().max() < 2**64 and (values % 1 == 0).all()):
        return False
    name = str(values.name)
    if _KEY.search(name) or name_key(name) in _ROW_NUMBERS:
        return True
    span = int(values.max()) - int(values.min()) + 1
    # Rows may have been dropped since they were numbered.
    dense = span <= len(values) * (2 if values.is_monotonic_increasing else 1.1)
    return dense and len(values) > _FEW_ROWS


def _check_finite(values: pd.Series[Any]) -> None:
    for row, value in values[values.abs() > FLOAT32_MAX].items():
        raise InputError(
            f"Row {row}, column {values.name!r}: {value} is too large to learn from. "
            "Correct the cell or leave it empty."
        )


def _held_out(labels: pd.Series[Any], seed: int) -> Bools:
    """A share of each class, rounded down, so that the model meets every class."""
    shuffled = labels.sample(frac=1, random_state=seed)
    classes = shuffled.groupby(shuffled)
    chosen = classes.cumcount() + 1 <= classes.transform("size") * _HELD_OUT_SHARE
    return chosen.reindex(labels.index).to_numpy()


def _encoder(rows: pd.DataFrame, kind: str) -> Any:
    worded = [name for name in rows if rows[name].dtype == object]
    # Listed, so that the model also knows the categories that only held-out rows have.
    categories = [
        [*sorted(rows[name].dropna().unique()), *[np.nan] * bool(rows[name].hasnans)]
        for name in worded
    ]
    one_hot = OneHotEncoder(
        categories=categories,
        handle_unknown="ignore",
        max_categories=_MOST_CATEGORIES
        if any(len(c) > _MOST_CATEGORIES for c in categories)
        else None,
        sparse_output=False,
    )
    filled = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    numbers = make_pipeline(filled, StandardScaler()) if kind == "network" else "passthrough"
    numeric = [name for name in rows if name not in worded]
    return ColumnTransformer([("numbers", numbers, numeric), ("categories", one_hot, worded)])


def _in_words(outcome: dict[str, Any], output: Path) -> str:
    classes = few(list(map(level, outcome["classes"])), 8)
    lines = [
        f"Fitted a {outcome['model']} model to {counted(outcome['fitted_rows'], 'row')}: it "
        f"predicts {printable(outcome['label'])} ({classes}) from "
        f"{counted(len(outcome['features']), 'column')}."
    ]
    if outcome["held_out_rows"]:
        lines.append(
            f"Accuracy on {counted(outcome['held_out_rows'], 'held-out row')}: "
            f"{outcome['accuracy']:.1%}, against {outcome['baseline_accuracy']:.1%} for always "
            "guessing the commonest class."
        )
    else:
        lines.append("There were too few rows to hold any out, so its accuracy is unknown.")
    return "\n".join([*lines, f"Saved to {quoted(output)}."])
