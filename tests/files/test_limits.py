"""Tables that declare more than they hold, or that are past a limit."""

import gzip
import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from suffice import InputError, read_table
from suffice.files import paths, sheets

TABLE = pd.DataFrame({"a": range(100), "b": range(100)})


def refused(content, message, folder):
    (folder / "table").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(folder / "table")


def workbook(pattern=b"^$", replacement=b""):
    plain, changed = io.BytesIO(), io.BytesIO()
    TABLE.to_excel(plain, index=False, engine="openpyxl")
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, re.sub(pattern, replacement, old.read(name)))
    return changed.getvalue()


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (b'<row r="101"', b'<row r="1048577"', "row 1,048,577 follows row 100"),
        (b'<row r="50"', b'<row r="7"', "row 7 follows row 49"),
        (b'<c r="B9"', b'<c r="ZZZ9"', "column 18,278 follows column 1"),
        (b'<c r="B', b'<c r="XFD', "spans 1,654,784 cells but holds 202"),
        (b'<c r="B1"', b'<c r="XFD1"', "spans 1,654,784 cells but holds 202"),
    ],
)
def test_impossible_places_in_a_workbook(pattern, replacement, message, tmp_path):
    refused(workbook(pattern, replacement), message, tmp_path)


def test_the_declared_extent_of_a_sheet_is_ignored(tmp_path):
    (tmp_path / "table").write_bytes(workbook(b'ref="A1:B101"', b'ref="A1:XFD1048576"'))
    assert read_table(tmp_path / "table").equals(TABLE)


def test_what_unpacks_out_of_proportion(tmp_path):
    padding = b" " * 2**26
    refused(gzip.compress(b"a\n1\n" + padding), "unpacks to over 200 times", tmp_path)
    stream = io.BytesIO(workbook())
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", padding)
    refused(stream.getvalue(), "unpacks to over 200 times", tmp_path)


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_parquet_file_that_declares_other_rows(everywhere, tmp_path):
    content = TABLE.to_parquet(index=False)
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    # Thrift's spelling of a field that holds 100, and of one that holds 8,000.
    changed = content[footer:].replace(b"\x16\xc8\x01", b"\x16\x80\x7d", -1 if everywhere else 1)
    refused(content[:footer] + changed, "declares 8,000 rows", tmp_path)


def test_a_small_parquet_file_of_too_many_rows(tmp_path):
    content = pd.DataFrame({"a": np.zeros(paths.MAX_ROWS + 1, bool)}).to_parquet()
    refused(content, "10,000,001 rows, over the limit of 10,000,000", tmp_path)


@pytest.mark.parametrize("limit", ["ROWS", "COLUMNS", "CELLS"])
def test_every_format_is_held_to_the_limits(limit, monkeypatch, tmp_path):
    monkeypatch.setattr(paths, f"MAX_{limit}", 1)
    for content in (TABLE.to_csv().encode(), TABLE.to_parquet(), workbook()):
        refused(content, f"{limit.lower()}, over the limit of 1 ", tmp_path)


def test_large_text_needs_its_encoding_named(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "MAX_TABLE_BYTES", 100)
    refused(TABLE.to_csv(index=False).encode(), "over the limit of 100 .*encoding=", tmp_path)
    assert read_table(tmp_path / "table", encoding="utf-8").equals(TABLE)
    refused(TABLE.to_parquet(), "unpacks to over 100 bytes", tmp_path)


def test_the_encoding_of_utf_8_is_found_without_holding_the_file(monkeypatch, tmp_path):
    monkeypatch.setattr(sheets, "_BLOCK", 3)  # Blocks end in the middle of letters.
    monkeypatch.delattr(sheets, "charset_normalizer")
    (tmp_path / "table").write_text("city,age\nKöln,1\n東京,2\n", "utf-8")
    assert read_table(tmp_path / "table").city.tolist() == ["Köln", "東京"]
