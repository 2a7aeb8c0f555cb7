"""Reads a table from a file, however it was saved, into the columns that a model expects."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.errors import InputError, summary, unknown, warn
from suffice.files import parquet
from suffice.files.body import read_body
from suffice.files.columns import DecimalMarks, Levels, RawColumn, numeric_series
from suffice.files.header import UNNAMED, ReadingOptions, find_table, matched_names
from suffice.files.paths import PathLike, opening_bytes, quoted
from suffice.files.spelling import name_key
from suffice.readers.registry import interface_of

_NOT_FEATURES = frozenset(["target", "label", "class", "y", "outcome", "index", "id"])
_TRIED_ROWS = 4


def read_table(
    path: PathLike,
    model: Any = None,
    *,
    decimal: str | None = None,
    categorical: str | Iterable[str] = (),
    header: bool | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV or TSV file (gzipped or not), a Parquet file or an xlsx workbook.

    The format, encoding, separator, header row and decimal mark are found from the content.

    Parameters
    ----------
    path
        The file.
    model
        The model that the table is for. Its spelling of column names and categories is used,
        and its columns come first, in its order. Dates stay text unless it needs dates.
    decimal
        "." or ",", for a file whose numbers do not show which is the decimal mark.
    categorical
        Columns to read as text, whatever they look like. Only their empty cells are missing.
    header
        Whether a row names the columns, for a file that does not show it. Without one, the
        columns are the model's in its order, or else x0, x1 and so on.
    encoding
        Python's name for the encoding of a text file that is not Unicode or Windows-1252.

    Raises
    ------
    InputError
        If the file cannot be read, or could be read in two ways. The message names the row,
        the column and the cause.
    """
    options = ReadingOptions(decimal, header, encoding)
    file, head = opening_bytes(path, "a table")
    as_text = [categorical] if isinstance(categorical, str) else list(categorical)
    wanted = _Expectations.of(model, as_text)
    if head.startswith(parquet.MAGIC):
        columns, labels, dated = _parquet_columns(file, wanted)
    else:
        columns, labels, dated = _sheet_columns(file, head, wanted, options)
    if not any(map(len, columns.values())):
        raise InputError(f"{quoted(file)} has a header but no rows. Save the table to it again.")
    for name in wanted.names:
        if len(columns[name]) > 1 and columns[name].isna().all():
            warn(f"Column {name!r} of {quoted(file)} has no values, so all are read as missing.")
    table = pd.DataFrame({name: columns[name] for name in dict.fromkeys([*wanted.names, *columns])})
    table = wanted.with_dates(table, dated)
    if wanted.names or not labels.keys() >= columns.keys():
        return table
    return table.set_axis(pd.MultiIndex.from_tuples([labels[name] for name in columns]), axis=1)


def read_images(path: PathLike) -> np.ndarray[Any, Any] | None:
    """The images in a .npy file; None for a file of another format. No pickle is ever loaded."""
    file, head = opening_bytes(path, "a table")
    remedy = "Save one array of numbers with np.save: (images, height, width), with any channels."
    if file.suffix.lower() == ".npz":
        raise InputError(f"{quoted(file)} is an archive of arrays. {remedy}")
    if not head.startswith(np.lib.format.MAGIC_PREFIX):
        return None
    try:
        images = np.asarray(np.load(file, mmap_mode="r", allow_pickle=False))
    except (OSError, OverflowError, SyntaxError, TokenError, TypeError, ValueError) as error:
        raise InputError(f"{quoted(file)} holds no images ({summary(error)}). {remedy}") from None
    if images.ndim not in (3, 4):
        raise InputError(f"{quoted(file)} has the shape {images.shape}. {remedy}")
    return images


class _Columns(NamedTuple):
    values: dict[str, pd.Series[Any]]
    labels: Mapping[str, tuple[Any, ...]]
    """By name, if they have several levels."""
    dated: Mapping[str, RawColumn]
    """Those that the model uses, and that could be read as dates."""


@dataclass(frozen=True)
class _Expectations:
    """What the model and the user expect of a table."""

    as_text: Sequence[str]
    names: Sequence[str] = ()
    width: int | None = None
    levels: Mapping[str | int, Sequence[Any]] = field(default_factory=dict)
    categorical_dtype: bool = False
    call: Callable[[Any], Any] | None = None

    @classmethod
    def of(cls, model: Any, as_text: Sequence[str]) -> _Expectations:
        if model is None:
            return cls(as_text)
        known = interface_of(model)
        names = known.names or ()
        return cls(as_text, names, known.width, known.levels, known.wants_categoricals, known.call)

    def needs(self, name: str) -> bool:
        return not self.names or name in self.names

    def kept(self, found: list[str]) -> list[str]:
        """A model that knows no names takes columns by position, so an index or label must go."""
        features = [name for name in found if name_key(name) not in _NOT_FEATURES]
        return features if not self.names and len(features) == self.width else found

    def levels_by_name(self, found: Sequence[str]) -> dict[str, Levels]:
        known = {
            name: self.levels.get(name, self.levels.get(position))
            for position, name in enumerate(self.names or found)
        }
        return {name: Levels(name, levels) for name, levels in known.items() if levels is not None}

    def text_columns(self, found: Collection[str]) -> set[str]:
        return {column_named(name, found) for name in self.as_text}

    def inferred(self, found: Sequence[str]) -> set[str]:
        """The columns in use whose type only their cells can tell."""
        if self.levels and not self.names:  # Positions are known only once the margins are.
            return set()
        declared = {*self.levels_by_name(found), *self.text_columns(found)}
        return set(self.names or found) - declared

    def categories(self, column: RawColumn, levels: Levels) -> pd.Series[Any]:
        values = column.as_levels(levels) if levels.known else column.as_words()
        if values.isna().all() and any(isinstance(level, str) for level in levels.known):
            values = values.astype(object)  # An encoder of words fails on a column of floats.
        if not self.categorical_dtype:
            return values
        new = set(values.dropna().tolist()) - set(levels.known)
        return values.astype(pd.CategoricalDtype([*levels.known, *sorted(new, key=str)]))

    def with_dates(self, table: pd.DataFrame, dated: Mapping[str, RawColumn]) -> pd.DataFrame:
        """Parses dates if the model fails on them as text. A custom step does not declare that."""
        if self.call is None or not dated or self._takes(table):
            return table
        dates, doubts = {}, []
        for name, column in dated.items():
            try:
                dates[name] = column.as_dates()
            except InputError as error:
                doubts.append(error)
        for names in [*([name] for name in dates), list(dates)]:
            if self._takes(tried := table.assign(**{name: dates[name] for name in names})):
                return tried
        for doubt in doubts:
            raise doubt
        return table  # Something else is at fault, which an explainer will name.

    def _takes(self, table: pd.DataFrame) -> bool:
        assert self.call is not None
        used = table[list(self.names)] if self.names else table
        for row in used.isna().sum(axis=1).nsmallest(_TRIED_ROWS).index:
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                self.call(used.loc[[row]])
                return True
        return False


def column_named(name: str, found: Collection[str]) -> str:
    """The column that a user means, whatever the letter case and the spacing."""
    if name in found:
        return name
    alike = [column for column in found if name_key(column) == name_key(name)]
    if len(alike) != 1:
        raise unknown("column", name, found)
    return alike[0]


def _sheet_columns(
    path: Path, head: bytes, wanted: _Expectations, options: ReadingOptions
) -> _Columns:
    region = find_table(path, head, wanted.names, wanted.levels, options)
    marks = DecimalMarks(region.sheet, options.decimal)
    numbers, raw, lines = read_body(region, wanted.inferred(region.names), marks)
    names = wanted.kept(_without_margins(region.names, raw, wanted)) if lines else []
    if not names:
        return _Columns({}, {}, {})
    levels, as_text = wanted.levels_by_name(names), wanted.text_columns(names)

    inferred = [n for n in names if n in raw and n not in levels and n not in as_text]
    numeric = {name for name in inferred if raw[name].holds_numbers(strict=wanted.needs(name))}
    for name in numeric:
        marks.observe(name, ((lines[row], cell) for row, cell in raw[name].distinct()))

    def read(name: str) -> pd.Series[Any]:
        if name in numbers:
            return numeric_series(numbers[name])
        column = raw[name]
        if name in levels:
            return wanted.categories(column, levels[name])
        if name in as_text:
            return column.as_text() if wanted.needs(name) else column.as_text(str)
        if not wanted.needs(name) and column.holds_codes():
            return column.as_written()
        if name in numeric:
            try:
                return column.as_numbers(marks.of(name))
            except InputError:
                if wanted.needs(name):
                    raise
                return column.as_written()
        if column.holds_booleans():
            return column.as_booleans()
        return column.as_words() if wanted.needs(name) else column.as_written()

    dated = {n: raw[n] for n in inferred if wanted.needs(n) and raw[n].holds_dates()}
    return _Columns({name: read(name) for name in names}, region.labels, dated)


def _without_margins(
    found: Sequence[str], raw: Mapping[str, RawColumn], wanted: _Expectations
) -> list[str]:
    """Drops the columns without a header that are empty or, being first, hold an index."""
    empty = {name for name in raw if name.startswith(UNNAMED) and raw[name].empty}
    names = [name for name in found if name in wanted.names or name not in empty]
    is_index = bool(names) and names[0].startswith(UNNAMED) and names[0] not in wanted.names
    return names[is_index:]


def _parquet_columns(path: Path, wanted: _Expectations) -> _Columns:
    frame = parquet.read_parquet(path)
    found = matched_names(path, [str(name) for name in frame.columns], wanted.names)
    labels = dict(zip(found, frame.columns, strict=True)) if frame.columns.nlevels > 1 else {}
    frame = frame.set_axis(found, axis=1)
    columns = {name: frame[name] for name in wanted.kept(found)}
    levels, as_text = wanted.levels_by_name(list(columns)), wanted.text_columns(columns)

    def raw(name: str) -> RawColumn:
        values = columns[name].astype(object)
        cells = values.where(values.notna(), "").map(str).tolist()
        return RawColumn(name, cells, partial(parquet.parquet_place, path))

    dated: dict[str, RawColumn] = {}
    for name, values in columns.items():
        if known := levels.get(name):
            columns[name] = wanted.categories(raw(name), known)
        elif name in as_text:
            columns[name] = raw(name).as_text()
        elif wanted.call and wanted.needs(name) and values.dtype.kind == "O":
            dated |= {name: column} if (column := raw(name)).holds_dates() else {}
    return _Columns(columns, labels, dated)  # type: ignore[arg-type]
