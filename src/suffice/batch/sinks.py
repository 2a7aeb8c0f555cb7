"""Writes the records of a batch one to a line, so that a file which was cut can be continued."""

import csv
import json
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from suffice.batch.layout import Layout, Record
from suffice.errors import InputError, warn
from suffice.files.csv_lines import csv_line
from suffice.files.parquet import open_parquet
from suffice.files.paths import quoted
from suffice.runtime.extras import require
from suffice.runtime.files import is_stream, replacing
from suffice.runtime.stdout import results

_RUN_PARTS = ("model", "DATA", "question", "file of rows")
"""A record's "run" is a digest of each of these, joined by hyphens."""

_ROWS_PER_GROUP = 4096


class Contents(NamedTuple):
    """What a run writes, and so what it expects of a file that it resumes."""

    layout: Layout
    runs: Sequence[str]
    """The digests that name the run."""
    labels: Sequence[Any]
    """Parquet takes the type of its predictions from these."""


@dataclass
class RecordCount:
    rows: int = 0
    failures: int = 0

    def add(self, record: Record) -> None:
        self.rows += 1
        self.failures += bool(record.get("error"))


@dataclass(frozen=True)
class Sink:
    count: RecordCount
    """The records held so far, those of an earlier run included."""
    store: Callable[[Record], None]

    def write(self, record: Record) -> None:
        self.store(record)
        self.count.add(record)


def open_sink(
    name: str, output: Path | None, contents: Contents, resume: bool
) -> AbstractContextManager[Sink]:
    """For the file format of this name."""
    lines = _csv_lines(contents.layout.types) if name == "csv" else _JSON_LINES
    if output is None or is_stream(output):
        return _stream_sink(output, lines)
    if name == "parquet":
        return _parquet_sink(output, contents, resume)
    return _file_sink(output, lines, contents, resume)


def is_in_format_1(name: str, path: Path) -> bool:
    """Whether a run began this CSV or Parquet file in format 1, whose first column is "format"."""
    if name == "parquet" and path.exists() and not _spool(path).exists():
        with open_parquet(path) as table:
            return bool(table.schema_arrow.names[:1] == ["format"])
    begun, opening = (path, b"format,") if name == "csv" else (_spool(path), b'{"format":1,')
    if not begun.exists():
        return False
    with begun.open("rb") as file:
        return file.read(len(opening)) == opening


def lacks_key(path: Path, key: str) -> bool:
    """Whether a JSON Lines file holds answers, and the first of them has no such key."""
    if not path.is_file():
        return False
    with path.open("rb") as file, suppress(ValueError):  # Resuming names the damage.
        for record in map(_from_json, map(bytes.decode, file)):
            if not record.get("error"):
                return key not in record
    return False


def _spool(path: Path) -> Path:
    """A Parquet file is unreadable until it is closed, so its records wait in this file."""
    return path.with_name(f"{path.name}.partial")


@dataclass(frozen=True)
class _LineFormat:
    header: str
    encode: Callable[[Record], str]
    decode: Callable[[str], Record]
    """Raises ValueError for a line that is not a record."""


def _csv_lines(columns: Collection[str]) -> _LineFormat:
    def encode(record: Record) -> str:
        cells = (record.get(name) for name in columns)
        return csv_line(
            json.dumps(c, ensure_ascii=False) if isinstance(c, list) else c for c in cells
        )

    def decode(line: str) -> Record:
        try:
            record: Record = dict(zip(columns, next(csv.reader([line])), strict=True))
        except csv.Error as error:
            raise ValueError(line) from error
        return record | {"format": int(record["format"]), "row": int(record["row"])}

    names = (name if name.isidentifier() else csv_line([name]) for name in columns)
    return _LineFormat(",".join(names) + "\n", encode, decode)


def _to_json(record: Record) -> str:
    return json.dumps(record, allow_nan=False, separators=(",", ":"))


def _from_json(line: str) -> Record:
    record = json.loads(line)
    if not isinstance(record, dict) or not {"format", "row", "run"} <= record.keys():
        raise ValueError(line)
    return record


_JSON_LINES = _LineFormat("", _to_json, _from_json)


@contextmanager
def _stream_sink(output: Path | None, lines: _LineFormat) -> Iterator[Sink]:
    """Standard output, or a pipe or device."""
    if output is None:
        results().flush()
        yield _line_sink(results().buffer, lines, RecordCount())
        return
    with output.open("wb") as stream:
        yield _line_sink(stream, lines, RecordCount())


@contextmanager
def _file_sink(path: Path, lines: _LineFormat, contents: Contents, resume: bool) -> Iterator[Sink]:
    with path.open("a+b") as file:
        _lock(file, path)
        file.seek(0)
        count, length = _finished(file, path, lines, contents) if resume else (RecordCount(), 0)
        file.truncate(length)
        yield _line_sink(file, lines, count)
        os.fsync(file.fileno())


@contextmanager
def _parquet_sink(path: Path, contents: Contents, resume: bool) -> Iterator[Sink]:
    require("pyarrow.parquet", "spreadsheets", "Writing a Parquet file")
    spool = _spool(path)
    if resume and path.exists() and not spool.exists():
        yield Sink(_finished_parquet(path, contents), lambda record: None)
        return
    with _file_sink(spool, _JSON_LINES, contents, resume) as sink:
        yield sink
        with replacing(path) as scratch:
            _convert(spool, scratch, contents)
    spool.unlink()


def _line_sink(stream: BinaryIO, lines: _LineFormat, count: RecordCount) -> Sink:
    def put(text: str) -> None:
        stream.write(text.encode("utf-8", "backslashreplace"))
        stream.flush()

    if not count.rows:
        put(lines.header)
    return Sink(count, lambda record: put(f"{lines.encode(record)}\n"))


def _lock(file: BinaryIO, path: Path) -> None:
    """The system drops the lock when its process dies, however that happens."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing {quoted(path)}. Wait for it, or name another file."
            ) from None
        except OSError as error:  # Some network file systems have no locks.
            warn(
                f"{quoted(path)} cannot be locked ({error.strerror}), so make sure that no other "
                "run writes to it."
            )


def _finished(
    file: BinaryIO, path: Path, lines: _LineFormat, contents: Contents
) -> tuple[RecordCount, int]:
    """The whole records in a file, and their length. A last line that was cut is left out."""
    opening = lines.header or '{"format":'
    if not opening.encode().startswith(file.read(len(opening.encode()))):
        raise _not_resumable(path, "it is not a batch file in this format, with these columns")
    file.seek(start := len(lines.header.encode()))
    count, length = RecordCount(), 0
    for line in file:
        if not line.endswith(b"\n"):
            break
        try:
            record = lines.decode(line.decode())
        except ValueError:
            raise _not_resumable(path, f"the record of row {count.rows} is damaged") from None
        _check_next(record, count, path, contents)
        count.add(record)
        length += len(line)
    return count, length + start if count.rows else 0


def _finished_parquet(path: Path, contents: Contents) -> RecordCount:
    count, needed = RecordCount(), ["format", "row", "run", "error"]
    with open_parquet(path) as file:
        if not set(needed) <= set(file.schema_arrow.names):
            raise _not_resumable(path, "it is not a batch file")
        for batch in file.iter_batches(_ROWS_PER_GROUP, columns=needed):
            for record in batch.to_pylist():
                _check_next(record, count, path, contents)
                count.add(record)
    return count


def _check_next(record: Record, count: RecordCount, path: Path, contents: Contents) -> None:
    number, runs = contents.layout.format, contents.runs
    if record["format"] != number:
        raise _not_resumable(path, f"it is in format {record['format']}, not {number}")
    if record["run"] not in runs:
        parts = zip(_RUN_PARTS, str(record["run"]).split("-"), runs[0].split("-"), strict=False)
        changed = next((name for name, theirs, ours in parts if theirs != ours), "run")
        raise _not_resumable(path, f"it was written for a different {changed}")
    if record["row"] != count.rows:
        raise _not_resumable(path, f"row {record['row']} stands where row {count.rows} should")


def _not_resumable(path: Path, cause: str) -> InputError:
    return InputError(
        f"Cannot resume {quoted(path)}: {cause}. Repeat the command that began it, or leave "
        "out --resume to start again."
    )


def _convert(spool: Path, target: Path, contents: Contents) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns, labels = contents.layout.types, contents.labels
    plain = {type(label) for label in labels} in ({int}, {bool}, {float})
    types = {
        "integer": pa.int64(),
        "number": pa.float64(),
        "flag": pa.bool_(),
        "names": pa.list_(pa.string()),
        "label": pa.array(labels).type if plain else pa.string(),
    }
    schema = pa.schema({name: types.get(kind, pa.string()) for name, kind in columns.items()})
    as_text = [column.name for column in schema if column.type == pa.string()]
    with spool.open("rb") as lines, pq.ParquetWriter(target, schema) as writer:
        while records := [json.loads(line) for line in islice(lines, _ROWS_PER_GROUP)]:
            for record in records:
                record |= {n: str(record[n]) for n in as_text if record.get(n) is not None}
            writer.write_table(pa.Table.from_pylist(records, schema))
