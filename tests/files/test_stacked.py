"""Columns that are a MultiIndex, as pandas writes them."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from pandas.testing import assert_frame_equal
from sklearn.tree import DecisionTreeClassifier

from suffice import Explainer, InputError, read_table
from suffice.files.rows import open_rows

LABELS = {
    "two levels": [("pay", "mean"), ("pay", "max"), ("debt", "sum")],
    "repeated leaves": [("pay", "mean"), ("pay", "max"), ("debt", "mean")],
    "a plain column": [("age", ""), ("pay", "min"), ("pay", "max")],
    "years": [("pay", "2019"), ("pay", "2020"), ("debt", "2019")],
    "one group": [("pay", "min"), ("pay", "mean"), ("pay", "max")],
    "three levels": [("pay", "net", "min"), ("pay", "net", "max"), ("pay", "gross", "min")],
}
VALUES = np.random.default_rng(0).random((20, 3)).round(3)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "no index": lambda frame, path: frame.to_csv(path, index=False),
    "named index": lambda frame, path: frame.rename_axis("id").to_csv(path),
    "named level": lambda frame, path: named_level(frame).to_csv(path),
    "xlsx": lambda frame, path: frame.to_excel(path),
    "xlsx, named": lambda frame, path: named_level(frame).rename_axis("id").to_excel(path),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def named_level(frame):
    return frame.rename_axis([None] * (frame.columns.nlevels - 1) + ["kind"], axis=1)


@pytest.fixture(params=LABELS, scope="module")
def frame(request):
    return pd.DataFrame(VALUES, columns=pd.MultiIndex.from_tuples(LABELS[request.param]))


@pytest.fixture(scope="module")
def explainers(frame):
    catboost = CatBoostClassifier(2, verbose=0, allow_writing_files=False, thread_count=1)
    models = DecisionTreeClassifier(), xgboost.XGBClassifier(n_estimators=2, n_jobs=1), catboost
    return [Explainer(model.fit(frame, 1 * (VALUES[:, 1] > 0.5)), frame) for model in models]


@pytest.mark.parametrize("writer", WRITERS)
def test_every_row_and_column_comes_back(writer, frame, explainers, tmp_path):
    WRITERS[writer](frame, path := tmp_path / "table.xlsx")
    tree, *boosters = (explainer._context.model for explainer in explainers)
    if writer == "no index" and "2019" in frame.columns[0]:  # Its years could be data.
        with pytest.raises(InputError, match="duplicate columns"):
            read_table(path, tree)
    else:
        assert_frame_equal(read_table(path, tree), frame)
        assert_frame_equal(read_table(path).iloc[:, -3:], frame)
    for model in boosters:
        table = read_table(path, model).iloc[:, :3]
        np.testing.assert_array_equal(table, VALUES)
        np.testing.assert_array_equal(model.predict(table), model.predict(frame))
    rows = open_rows(path, explainers[0]._context.schema)
    assert [list(row.values()) for row in rows] == VALUES.tolist()


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        (",Report\n,a,b\n0,1,2\n1,3,4\n", 2),
        (",a,b\nfirst,,\nsecond,3,4\n", 2),
        ("name,a,b\nAda,,\nBo,3,4\nCy,5,6\n", 3),
        ("Export,today\na,b,c\n\n1,2,3\n4,5,6\n", 2),
    ],
)
def test_titles_and_gaps_are_not_levels(text, n_rows, tmp_path):
    (tmp_path / "table").write_text(text)
    table = read_table(tmp_path / "table")
    assert (len(table), {"a", "b"} <= set(table.columns)) == (n_rows, True)


def test_no_row_of_a_plain_table_is_taken_for_a_level(tmp_path):
    """Whatever its gaps and repeats, with or without a header and an index."""
    rng, n_read = np.random.default_rng(0), 0
    for _ in range(400):
        pools = [[1, 2, 3], [0.5, 1.5], ["yes", "no"], [f"name {n}" for n in range(99)]]
        table = pd.DataFrame({name: rng.choice(pools[rng.integers(4)], 12) for name in "abc"})
        table = table.mask((rng.random(table.shape) < 0.4) & (table.index < 3)[:, None])
        table.index = [f"row {n}" for n in range(12)] if rng.integers(2) else table.index
        header, index = rng.integers(2, size=2).astype(bool).tolist()
        table.to_csv(tmp_path / "table", header=header, index=index)
        with suppress(InputError):
            assert read_table(tmp_path / "table").columns.nlevels == 1, table
            n_read += 1
    assert n_read > 300
