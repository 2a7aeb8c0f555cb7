"""Headers, separators, encodings and rows that are not data."""

import bz2
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from suffice import InputError, SufficeWarning, read_table
from tests.files.loans import loan_model, loans

TABLE = loans(30)
FEATURES = TABLE.iloc[:, :-1]


@pytest.fixture
def read(tmp_path):
    def read(content, *model, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, *model, **options)

    return read


def numbered(table):
    return table.set_axis([f"x{n}" for n in range(table.shape[1])], axis=1).reset_index(drop=True)


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("first", [0, 3, 5], ids=["full", "no income", "no housing"])
def test_no_row_is_lost_to_a_header(separator, first, read):
    rows = TABLE.iloc[first:]
    gap = "?" if separator == " " else ""
    text = rows.to_csv(sep=separator, header=False, index=False, na_rep=gap)
    assert_frame_equal(read(text), numbered(rows))


def test_words_that_recur_are_data(read):
    assert read("y,n,yes\nn,n,no\ny,y,yes\nn,y,no\n").shape == (4, 3)


@pytest.mark.parametrize("header", ["0,1,target", "2019,2020,kind", "a,b,kind"])
def test_numbers_that_count_up_are_names(header, read):
    assert list(read(f"{header}\n5,7,p\n6,9,q\n").columns) == header.split(",")


@pytest.mark.parametrize("first", ["name,2019,2021", "sample,400.5,401.25"])
def test_a_doubtful_first_row_is_not_guessed(first, read):
    text = f"{first}\nAda,5,7\nBo,6,9\n"
    with pytest.raises(InputError, match=r"line 1.*header=True or header=False"):
        read(text)
    assert list(read(text, header=True).columns) == first.split(",")
    assert read(text, header=False).shape == (3, 3)


def test_a_model_gives_its_names_only_when_told_to(read):
    text = FEATURES.to_csv(header=False, index=False)
    assert_frame_equal(read(text, loan_model(), header=False), FEATURES)
    with pytest.raises(InputError, match=r"no header.*header=False"):
        read(text, loan_model())
    with pytest.raises(InputError, match="6 columns and no header, but the model has 5"):
        read(TABLE.to_csv(header=False, index=False), loan_model(), header=False)


@pytest.mark.parametrize(
    "options", [{"header": 0}, {"encoding": "klingon"}, {"encoding": "hex"}, {"encoding": 8}]
)
def test_bad_options(options, read):
    with pytest.raises(InputError, match=next(iter(options))):
        read("a\n1\n", **options)


@pytest.mark.parametrize(
    "text",
    [
        'a b c\n1.5 20 "x y"\n2.5 30 z\n',
        '  a    b  c  \r\n1.5   20  "x y"\r\n2.5   30  z \r\n',
        'a b\tc\n1.5 20\t"x y"\n2.5 30\tz\n',
        'a b c\n1,5 20 "x y"\n2,5 30 z\n',
        '# a b c\n1.5 20 "x y"\n2.5 30 z\n',
        '"a" "b" "c"\n"1" 1.5 20 "x y"\n"2" 2.5 30 "z"\n',
    ],
    ids=["single", "aligned", "with tabs", "decimal commas", "NumPy", "R"],
)
def test_spaces_as_separators(text, read):
    assert read(text).to_dict("list") == {"a": [1.5, 2.5], "b": [20, 30], "c": ["x y", "z"]}


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("amount\n1 234\n2 345\n", (2, 1)),
        ("full name\nAda King\nBo Li\n", (2, 1)),
        ("a, b\n1, 2\n3, 4\n", (2, 2)),
        ("home address,age\n12 Elm St 4,30\n7 Oak St 9,41\n", (2, 2)),
    ],
)
def test_spaces_inside_cells(text, shape, read):
    assert read(text).shape == shape


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("% a, note\n" * 200 + "\n@RELATION t\n@attribute a real\n@data\n1\n", "ARFF"),
        ('[{"a": 1, "b": 2},\n{"a": 3, "b": 4}]', "JSON"),
        ('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "JSON"),
        ("<table><tr><td>1</td></tr>\n</table>", "HTML"),
        ("+1 1:0.5 3:2\n-1 2:1 3:4\n", "LIBSVM"),
        (bz2.compress(b"a\n1\n"), "bzip2"),
        (lzma.compress(b"a\n1\n"), "xz"),
    ],
    ids=lambda value: value if len(value) < 7 else "",
)
def test_other_formats_are_refused_by_name(content, name, read):
    with pytest.raises(InputError, match=name):
        read(content)


@pytest.mark.parametrize("rule", ["-,-", "---,-----", "\u2014,\u2014", "=======", ":--,--:"])
@pytest.mark.parametrize("position", range(4))
def test_a_row_of_dashes_is_not_data(rule, position, read):
    lines = ["a,b", "1,2", "3,4"]
    lines.insert(position, rule)
    assert read("\n".join(lines)).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_dashes_may_be_values(read):
    assert read("a,b\n+,-\n-,-\n-,+\n").a.tolist() == ["+", "-", "-"]
    assert read("a\n1\n-\n3\n").a.isna().tolist() == [False, True, False]


def test_a_quoted_name_may_end_in_the_separator(read):
    assert read(',"a,",b\n0,1,2\n1,3,4\n').to_dict("list") == {"a,": [1, 3], "b": [2, 4]}


def test_a_long_cell(read):
    assert len(read(f"a,b\n1,{'word ' * 40_000}.\n2,y\n").b[0]) == 200_001


def workbook(cell, calculated=True):
    """Its cell A3 is the given XML."""
    book, plain, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in (["a", "b"], [1, 2], [99, 4]):
        book.active.append(row)
    book.calculation.fullCalcOnLoad = not calculated
    book.save(plain)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="A3" t="n"><v>99</v></c>', cell))
    return changed.getvalue()


@pytest.mark.parametrize(
    ("value", "calculated"), [(b"", True), (b"<v/>", True), (b"<v>0</v>", False)]
)
def test_a_formula_without_its_value_is_refused(value, calculated, read):
    with pytest.raises(InputError, match=r"row 3, column 'a': the formula '=B3\*2' was saved"):
        read(workbook(b'<c r="A3"><f>B3*2</f>%s</c>' % value, calculated))


@pytest.mark.parametrize(
    ("cell", "value"),
    [(b'<c r="A3"><f>B3*0</f><v>0</v></c>', 0), (b'<c r="A3" t="str"><f>""</f><v/></c>', np.nan)],
)
def test_a_formula_gives_its_saved_value(cell, value, read):
    np.testing.assert_equal(read(workbook(cell)).a[1], value)


def test_a_formula_in_a_column_that_is_not_used(read):
    stream = io.BytesIO()
    FEATURES.assign(twice="=A2*2").to_excel(stream, index=False, engine="openpyxl")
    assert_frame_equal(read(stream.getvalue(), loan_model()).iloc[:, :-1], FEATURES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(("word", "n_plain"), [("é", 0), ("€", 0), ("a£", 0), ("Köln", 1000)])
def test_one_accent_anywhere_is_enough(encoding, word, n_plain, read):
    table = read(("n,w\n" + "1,x\n" * n_plain + f"2,{word}\n").encode(encoding))
    assert (list(table.columns), table.w.iloc[-1]) == (["n", "w"], word)


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16-le", "utf-8"])
def test_a_named_encoding(encoding, read):
    assert read("n,w\n1,Łódź\n".encode(encoding), encoding=encoding).w[0] == "Łódź"


def test_a_wrong_encoding(read):
    with pytest.raises(InputError, match="is not text in utf-8"):
        read("n,w\n1,é\n".encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_a_text_column_with_no_values_is_missing_throughout(write, read):
    with pytest.warns(SufficeWarning, match="'city'.*has no values"):
        table = read(write(FEATURES.assign(city=np.nan), index=False), loan_model())
    expected = loan_model().predict(FEATURES.assign(city="elsewhere"))
    assert loan_model().predict(table).tolist() == expected.tolist()
