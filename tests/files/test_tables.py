import gzip
import unicodedata

import lightgbm
import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from suffice import Explainer, InputError, SufficeWarning, read_table
from suffice.files.rows import open_rows
from suffice.files.spelling import number
from tests.files.loans import loan_model, loans

pytestmark = pytest.mark.filterwarnings("error::suffice.errors.SufficeWarning")

TABLE = loans(30)
FEATURES = list(TABLE.columns[:-1])
CLEAN = TABLE.to_csv(index=False)


def csv(table=TABLE, **options):
    return table.to_csv(**{"index": False} | options)


def incomes(spell):
    return TABLE.assign(net_income=TABLE.net_income.map(spell, na_action="ignore"))


def german(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


SAME_WITHOUT_A_MODEL = {
    "clean": CLEAN,
    "semicolons": csv(sep=";"),
    "tabs": csv(sep="\t"),
    "bars": csv(sep="|"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands commas": csv(incomes("{:,.2f}".format)),
    "thousands points": csv(incomes(german), sep=";"),
    "thousands spaces": csv(incomes(lambda x: german(x).replace(".", "\u00a0")), sep=";"),
    "accountants' minus": csv(incomes(lambda x: f"({-x})" if x < 0 else str(x))),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "exponents": csv(incomes("{:.8E}".format)),
    "whole numbers with a point": csv(TABLE.astype({"age": float})),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": csv(sep="\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Loans, 2024\n\n" + CLEAN,
    "export details": "sep=;\nExported by;the desk\n;;;;;\n" + csv(sep=";"),
    "group names": "person,,home,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n \n,,,,,\n", 3),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "spaces": csv(sep=";").replace(";", " ; "),
    "index": csv(index=True),
    "row names of R": csv(index=True)[1:],
    "capital booleans": CLEAN.replace("True", "TRUE").replace("False", "false"),
    **{f"missing as {gap}": csv(na_rep=gap) for gap in ("NA", "n/a", "NaN", "null", "?", "#N/A")},
}
SAME_WITH_A_MODEL = SAME_WITHOUT_A_MODEL | {
    "header in words": csv(TABLE.rename(columns=lambda name: name.replace("_", " ").title())),
    "categories in capitals": csv(TABLE.assign(city=TABLE.city.str.upper())),
    "another order": csv(TABLE.iloc[:, ::-1]),
    "a messy unused column": csv(TABLE.assign(note=["1,5", "2.5", "x"] + ["1"] * 27)),
    "missing as a dash": csv(na_rep="-"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def schema():
    return Explainer(loan_model(), loans())._context.schema


@pytest.mark.parametrize("variant", SAME_WITHOUT_A_MODEL)
def test_a_file_reads_as_the_clean_one(variant, saved):
    assert_frame_equal(read_table(saved(SAME_WITHOUT_A_MODEL[variant])), TABLE, check_exact=True)


@pytest.mark.parametrize("variant", SAME_WITH_A_MODEL)
def test_a_model_gets_its_columns_whole_or_row_by_row(variant, saved, schema):
    path = saved(SAME_WITH_A_MODEL[variant])
    assert_frame_equal(
        read_table(path, loan_model()).iloc[:, :5], TABLE[FEATURES], check_exact=True
    )
    rows = open_rows(path, schema)
    assert len(rows) == len(TABLE)
    assert_frame_equal(pd.DataFrame(list(rows)), TABLE[FEATURES], check_dtype=False)


@pytest.mark.parametrize("write", ["to_parquet", "to_excel"])
def test_typed_formats_are_told_by_content(write, tmp_path, schema):
    untidy = TABLE.assign(city=TABLE.city.str.upper()).rename(columns={"age": "Age "})
    getattr(untidy.convert_dtypes(), write)(tmp_path / "table.xlsx")
    path = (tmp_path / "table.xlsx").rename(tmp_path / "table.csv")
    assert_frame_equal(read_table(path, loan_model()), TABLE)
    rows = pd.DataFrame(list(open_rows(path, schema))).fillna(np.nan)
    assert_frame_equal(rows, TABLE[FEATURES], check_dtype=False)


def test_a_workbook_is_searched_for_the_table(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Amounts in euros"]}).to_excel(book, sheet_name="a", index=False)
        TABLE.to_excel(book, sheet_name="b", index=False, startrow=2, startcol=1)
    assert_frame_equal(read_table(path), TABLE)
    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["b"])
    book.save(path)
    with pytest.raises(InputError, match="each of the sheets 'b', 'b Copy'"):
        read_table(path, loan_model())


def with_cell(column, cell):
    table = TABLE.astype({column: object})
    table.loc[7, column] = cell
    return csv(table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("age", "about 40"), "line 9, column 'age': 'about 40' is not a plain number"),
        (with_cell("age", "#DIV/0!"), "line 9, column 'age'"),
        (with_cell("net_income", "12,5"), "line 9, column 'net_income'.*another decimal mark"),
        (csv(incomes("{} kg".format)), "line 2, column 'net_income'"),
        (CLEAN + "Total,1,,,,\n", "line 32: this looks like a row of totals"),
        (CLEAN + "1,2\n", "line 32: expected 6 cells"),
        (CLEAN + "1,2,3,4,5,6,7\n", "line 32: expected 6 cells"),
        (CLEAN + '1,2,"own,4,5,6\n', "line 32: a quoted cell does not end"),
        ('a,b\n"1,234",1\n', "line 2, column 'a': '1,234' could be 1234 or 1.234"),
        ("a;b\n7;1.234\n", "line 2, column 'b': '1.234' could be 1.234 or 1234"),
        ("a,b,a\n1,2,3\n", "duplicate columns: 'a'"),
        ("a,b\n", "no rows"),
        ("\n \n", "no rows"),
        ("", "is empty"),
        (b"\x89PNG\x00\x81\x00", "is not text"),
        (CLEAN.encode("utf-16-le"), "is not text"),
        (gzip.compress(CLEAN.encode())[:-30], "cut short"),
        (TABLE.to_parquet()[:-30], "cut short"),
        (b"PK\x03\x04 and no more", "not an xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "old or password-protected"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_unclear_is_refused_with_its_place(content, message, saved):
    with pytest.raises(InputError, match=message):
        read_table(saved(content))


def test_columns_that_cannot_be_matched_are_named(saved):
    with pytest.raises(InputError, match="lacks the model's columns 'age'"):
        read_table(saved(csv(TABLE.drop(columns="age"))), loan_model())
    twice = TABLE.rename(columns={"age": "Age"}).assign(AGE=1)
    with pytest.raises(InputError, match="'Age', 'AGE' could be the model's 'age'"):
        read_table(saved(csv(twice)), loan_model())


def test_paths_that_are_no_files(tmp_path):
    for path, message in [(tmp_path, "is a folder"), (tmp_path / "x", "No such file"), (3, "int")]:
        with pytest.raises(InputError, match=message):
            read_table(path)


def test_options_settle_what_the_file_does_not(saved):
    path = saved("code;amount\n007;1.234\nNA;2.500\n")
    assert read_table(path, decimal=",").amount.tolist() == [1234, 2500]
    table = read_table(path, decimal=".", categorical="Code")
    assert table.to_dict("list") == {"code": ["007", "NA"], "amount": [1.234, 2.5]}


def test_another_column_shows_the_decimal_mark(saved):
    assert read_table(saved("a;b\n1.234;0,5\n")).iloc[0].tolist() == [1234, 0.5]
    assert read_table(saved("a,b\n1.234,5\n")).a[0] == 1.234


def test_words_among_a_few_numbers_are_categories(saved):
    doors = ["2", "3", "4", "5more"] * 5
    assert read_table(saved("doors\n" + "\n".join(doors))).doors.tolist() == doors


def test_spellings_of_one_category_are_merged_aloud(saved):
    with pytest.warns(SufficeWarning, match="'Male', 'male' are read as one"):
        table = read_table(saved("sex,code\nMale,a\nmale,A\nMale,a\n"))
    assert table.to_dict("list") == {"sex": ["Male"] * 3, "code": ["a", "A", "a"]}


def knowing(levels):
    rows = pd.DataFrame({"kind": levels, "n": range(len(levels))})
    return make_pipeline(OrdinalEncoder(), DecisionTreeClassifier()).fit(rows, rows.n % 2)


@pytest.mark.parametrize(
    ("levels", "cells", "expected"),
    [
        (["EU", "NA", "None"], ["NA", "none", "", "null"], ["NA", "None", None, None]),
        (["EU", "US"], ["NA", "None", "eu", "US"], [None, None, "EU", "US"]),
        ([" a", " b"], ["a", " b"], [" a", " b"]),
        (["007", "010"], ["7", "010"], ["007", "010"]),
        ([1, 2], ["1.0", "2"], [1, 2]),
        ([False, True], ["TRUE", "false"], [True, False]),
        (["Low", "low"], ["low", "Low"], ["low", "Low"]),
    ],
)
def test_categories_are_the_ones_that_the_model_knows(levels, cells, expected, saved):
    table = read_table(saved("kind,n\n" + "".join(f"{c},0\n" for c in cells)), knowing(levels))
    assert [None if pd.isna(value) else value for value in table.kind] == expected


def test_a_doubtful_category_is_not_guessed(saved):
    with pytest.raises(InputError, match="line 2, column 'kind': 'LOW' could be any of"):
        read_table(saved("kind,n\nLOW,0\n"), knowing(["Low", "low"]))
    with pytest.warns(SufficeWarning, match=r"line 2, column 'kind': 'own\.' is read as a new"):
        assert read_table(saved("kind,n\nown.,0\n"), knowing(["own", "rent"])).kind[0] == "own."


def test_total_may_be_a_category(saved):
    table = read_table(saved("kind,n\nPart,0\nTotal,1\n"), knowing(["Part", "Total"]))
    assert table.kind.tolist() == ["Part", "Total"]


def test_a_model_without_names_gets_neither_index_nor_label(saved):
    model = DecisionTreeClassifier().fit([[0, 1], [1, 0]], [0, 1])
    assert read_table(saved(",a,b,target\n0,5,6,1\n"), model).to_numpy().tolist() == [[5, 6]]
    assert read_table(saved("5,6\n7,8\n"), model).to_dict("list") == {"x0": [5, 7], "x1": [6, 8]}


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(n_estimators=3, enable_categorical=True),
        lightgbm.LGBMClassifier(n_estimators=9, min_child_samples=3, verbose=-1),
    ],
    ids=["xgboost", "lightgbm"],
)
def test_boosters_get_their_native_categories(model, saved):
    rows = loans()[["housing", "age"]].astype({"housing": "category"})
    rows = rows.rename(columns={"age": "age in years"})
    model.fit(rows, rows.housing == "rent")
    some = rows[rows.housing != "None"]
    table = read_table(saved(csv(some).upper()), model)
    assert model.predict(table).tolist() == model.predict(some).tolist()


def test_a_bad_row_of_a_stream_spoils_only_itself(saved, schema):
    rows = list(open_rows(saved(with_cell("age", "old") + "1,2\n"), schema))
    faults = {index: str(row) for index, row in enumerate(rows) if isinstance(row, InputError)}
    assert list(faults) == [7, 30]
    assert "line 9, column 'age': 'old'" in faults[7]


@given(st.floats(allow_nan=False), st.integers(-(10**12), 10**12))
def test_numbers_are_read_to_the_last_bit(real, cents):
    assert number(repr(real), ".") == number(repr(real).replace(".", ","), ",") == real
    assert number(f"{cents / 100:,.2f}", ".") == number(german(cents / 100), ",") == cents / 100


@pytest.mark.parametrize("text", ["1_000", "1,23.4", "1.2.3", "2024-01-05", "--1", "2²", "0,123"])
def test_lookalikes_are_not_numbers(text):
    assert number(text, ".") is None


def test_columns_that_the_model_does_not_use_may_share_a_name(saved, schema):
    joined = pd.concat([TABLE, TABLE.decision.str.upper()], axis=1)
    arrow = pyarrow.Table.from_arrays([x for _, x in joined.items()], list(joined.columns))
    pyarrow.parquet.write_table(arrow, stored := saved("", "table.parquet"))
    for path in (saved(csv(joined)), stored):
        table = read_table(path, loan_model())
        assert table["decision.1"].tolist() == TABLE.decision.str.upper().tolist()
        assert_frame_equal(table.iloc[:, :-1], TABLE)
        assert [row["age"] for row in open_rows(path, schema)] == TABLE.age.tolist()
        with pytest.raises(InputError, match="duplicate columns: 'decision'"):
            read_table(path)
    with pytest.raises(InputError, match="duplicate columns: 'age'"):
        read_table(saved(csv(pd.concat([TABLE, TABLE.age], axis=1))), loan_model())


@pytest.mark.parametrize(
    "ids", [["aBc1", "ABc1", " x\u00a0", "e\u0301"], ["007", "7", "1" * 20, "2"]]
)
def test_columns_that_the_model_does_not_use_keep_their_text(ids, saved):
    assert read_table(saved(csv(TABLE[:4].assign(id=ids))), loan_model()).id.tolist() == ids


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("n_rows", [1, 2, 9])
def test_a_first_row_of_the_models_categories_is_data(named, n_rows, saved):
    rows = pd.DataFrame(
        [["red", "small"], *[["blue", "big"], ["green", "mid"]] * 4], columns=["a", "b"]
    )
    model = make_pipeline(OrdinalEncoder(), DecisionTreeClassifier())
    model.fit(rows if named else rows.to_numpy(), rows.a)
    for header in (False, True):
        path = saved(csv(rows[:n_rows], header=header))
        table = read_table(path, model)
        assert table.to_numpy().tolist() == rows[:n_rows].to_numpy().tolist()
        assert len(open_rows(path, Explainer(model, table)._context.schema)) == n_rows
    if named:
        with pytest.raises(InputError, match="no header with the model's columns"):
            read_table(saved(csv(rows[["b", "a"]], header=False)), model)


def test_a_large_table_is_read_to_the_last_bit(saved):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-30, 30, (300, 3)))
    table = table.add_prefix("f")
    for content in (csv(table), csv(table, sep=";", decimal=","), csv(table) + ",,\n"):
        assert_frame_equal(read_table(saved(content)), table, check_exact=True)


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("(3);nil", [-3, None]),
        ("1.000;2,25", [1000, 2.25]),
        ("---;---\n7;8;;", [7, 8]),
        ('"7";" 8"', [7, 8]),
        ("7", "line 152: expected 2 cells"),
        ("7;8;9", "line 152: expected 2 cells"),
        ("7;8" + ";9" * 256, "line 152: expected 2 cells"),
        ("7\r\n7;8;9", "line 152: expected 2 cells"),
        ("7\r;8", "line 152: expected 2 cells"),
        ('"7"7;8', "line 152: a quoted cell"),
        ("7;8\x009", "line 152, column 'b'"),
        ("7;2.25", "line 152, column 'b'.*another decimal mark"),
        ("TOTAL;8", "line 152: this looks like a row of totals"),
    ],
)
def test_a_row_far_below_the_header_is_read_as_carefully(last, expected, saved):
    path = saved("a;b\n" + "1;0,5\n" * 150 + last)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_table(path)
    else:
        table = read_table(path)
        assert table[:-1].to_numpy().tolist() == [[1, 0.5]] * 150
        assert [None if pd.isna(value) else value for value in table.iloc[-1]] == expected
