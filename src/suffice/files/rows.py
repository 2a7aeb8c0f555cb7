"""Reads the rows of a file one by one, in bounded memory, for columns that are already known."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from suffice.errors import InputError
from suffice.files import parquet
from suffice.files.columns import DecimalMarks, Levels, parse_cell
from suffice.files.header import ReadingOptions, find_table, matched_names
from suffice.files.paths import PathLike, opening_bytes
from suffice.files.spelling import Cell, Mark, spells_missing, tidied
from suffice.files.tables import column_named, read_images
from suffice.runtime.scalars import is_missing
from suffice.schema.containers import check_distinct
from suffice.schema.table import Schema

Row: TypeAlias = dict[str, Any] | InputError
"""Values by column, or why they cannot be read."""


class RowFile(ABC):
    """Rows whose cells are read as the values of a schema's columns."""

    n_rules = 0
    """How many rows of dashes were left out from among the data."""
    _count = 0
    _found: Sequence[str]
    """The names of all its columns."""

    def __init__(self, schema: Schema) -> None:
        self._levels = {
            column.name: Levels(column.name, column.levels)
            for column in schema.columns
            if column.kind == "category"
        }
        self._unread = {column.name for column in schema.columns if column.unread}
        self._booleans = {column.name for column in schema.columns if column.kind == "boolean"}

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    def copied(self, names: Mapping[str, str]) -> Iterator[dict[str, str | None]]:
        """For each row, the cells of these columns as text, each under the name given for it."""
        if not names:
            return itertools.repeat({})
        found = [column_named(name, self._found) for name in names]
        check_distinct(filter(found.__contains__, self._found), "The file of rows")
        cells = self._cells(found)
        return (dict(zip(names.values(), row, strict=True)) for row in cells)

    @abstractmethod
    def _cells(self, names: list[str]) -> Iterator[list[str | None]]: ...

    def _read(self, name: str, cell: Cell, mark: Mark, place: str) -> Any:
        if name in self._unread:
            return math.nan if spells_missing(cell) else tidied(cell)
        if name in self._levels:
            return self._levels[name].read(cell, place)
        if (value := parse_cell(cell, mark)) is not None:
            return value
        expected = "true or false" if name in self._booleans else "a plain number"
        raise InputError(
            f"{place}, column {name!r}: {cell!r} is not {expected}. "
            "Correct the cell or leave it empty."
        )


def open_rows(path: PathLike, schema: Schema, options: ReadingOptions | None = None) -> RowFile:
    """A fault of the whole file is raised here; a fault of one row takes that row's place."""
    file, head = opening_bytes(path, "a table")
    if head.startswith(parquet.MAGIC):
        return _ParquetRows(file, schema)
    if schema.images is not None and (images := read_images(file)) is not None:
        return _ImageRows(images, schema)
    return _SheetRows(file, head, schema, options or ReadingOptions())


class _ImageRows(RowFile):
    _found = ()

    def __init__(self, images: Any, schema: Schema) -> None:
        self._images, self._schema, self._count = images, schema, len(images)

    def __iter__(self) -> Iterator[Row]:
        for image in self._images:
            try:
                yield dict(zip(self._schema.names, self._schema.cells(image), strict=True))
            except InputError as error:
                yield error

    def _cells(self, names: list[str]) -> Iterator[list[str | None]]:
        return itertools.repeat([])


class _SheetRows(RowFile):
    def __init__(self, path: Path, head: bytes, schema: Schema, options: ReadingOptions) -> None:
        super().__init__(schema)
        known = {name: levels.known for name, levels in self._levels.items() if not levels.dated}
        self._region = region = find_table(path, head, schema.names, known, options)
        self._found = region.names
        self._positions = {name: region.names.index(name) for name in schema.names}
        dated = [name for name, levels in self._levels.items() if levels.dated]
        numeric = [name for name in schema.names if name not in self._levels]
        marks = DecimalMarks(region.sheet, options.decimal)
        rules: list[int] = []
        for record in region.body(rules):
            self._count += 1
            if region.fault(record) is None:
                for name in numeric:
                    marks.observe(name, [(record.line, record.cells[self._positions[name]])])
                for name in dated:
                    self._levels[name].order.observe(record.cells[self._positions[name]])
        self.n_rules = len(rules)
        self._marks = {name: marks.of(name) for name in schema.names}

    def __iter__(self) -> Iterator[Row]:
        for record in self._region.body():
            place = self._region.sheet.place(record.line)
            try:
                yield self._region.fault(record) or {
                    name: self._read(name, record.cells[position], self._marks[name], place)
                    for name, position in self._positions.items()
                }
            except InputError as error:
                yield error

    def _cells(self, names: list[str]) -> Iterator[list[str | None]]:
        """In a row that does not line up, no cell can be trusted to be in its column."""
        positions = list(map(self._found.index, names))
        for record in self._region.body():
            aligned = len(record.cells) == len(self._found)
            yield [_as_text(record.cells[at]) if aligned else None for at in positions]


class _ParquetRows(RowFile):
    def __init__(self, path: Path, schema: Schema) -> None:
        self._path = path
        super().__init__(schema)
        with parquet.open_parquet(path) as file:
            self._count = file.metadata.num_rows
            self._found = found = file.schema_arrow.names
        pairs = zip(found, matched_names(path, found, schema.names), strict=True)
        self._names = {stored: name for stored, name in pairs if name in schema.names}

    def __iter__(self) -> Iterator[Row]:
        with parquet.open_parquet(self._path) as file:
            batches = parquet.batches(file, list(self._names))
            for index, stored in enumerate(row for batch in batches for row in batch.to_pylist()):
                place = parquet.parquet_place(self._path, index)
                try:
                    yield {n: self._value(n, stored[key], place) for key, n in self._names.items()}
                except InputError as error:
                    yield error

    def _cells(self, names: list[str]) -> Iterator[list[str | None]]:
        with parquet.open_parquet(self._path) as file:
            for batch in parquet.batches(file, list(dict.fromkeys(names))):
                yield from ([_as_text(row[name]) for name in names] for row in batch.to_pylist())

    def _value(self, name: str, stored: Any, place: str) -> Any:
        if isinstance(stored, str) or (stored is not None and name in self._levels):
            return self._read(name, str(stored), ".", place)
        return stored


def _as_text(cell: Any) -> str | None:
    """A workbook stores a whole number as a float."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return None if is_missing(cell) else str(cell) or None
