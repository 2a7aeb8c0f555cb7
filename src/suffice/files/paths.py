"""Opens a file that a user names, and limits how much may be read from it."""

import os
from pathlib import Path
from typing import TypeAlias

from suffice.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

_HEAD_BYTES = 4096

MAX_ROWS = 10_000_000
MAX_COLUMNS = 1_000_000
MAX_CELLS = 100_000_000
MAX_TABLE_BYTES = 2**30

_MAX_GROWTH = 200
_ALWAYS_UNPACKED_BYTES = 64 * 2**20


def opening_bytes(path: PathLike, what: str, may_be_empty: bool = False) -> tuple[Path, bytes]:
    """The path of a readable file that should hold `what`, and the bytes that tell its format."""
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"Expected the path of {what}, but got a {type(path).__name__}.")
    file = Path(path)
    try:
        if file.exists() and not file.is_file():
            kind = "folder" if file.is_dir() else "pipe or device"
            raise InputError(f"{quoted(file)} is a {kind}. Name a file that holds {what}.")
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(
            f"Cannot read {quoted(file)}: {error.strerror}. Name a file that holds {what}."
        ) from error
    if not head and not may_be_empty:
        raise InputError(f"{quoted(file)} is empty. Save {what} to it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{quoted(file)} is a Git LFS pointer, not {what}. Run `git lfs pull`.")
    return file, head


def quoted(path: PathLike) -> str:
    from suffice.results.text import printable  # Its imports would slow `suffice --help`.

    return f"'{printable(os.fspath(path))}'"


def check_extent(path: Path, n_rows: int, n_columns: int) -> None:
    """Refuse a table that is too large to be held whole."""
    for count, most, what in (
        (n_rows, MAX_ROWS, "rows"),
        (n_columns, MAX_COLUMNS, "columns"),
        (n_rows * n_columns, MAX_CELLS, "cells"),
    ):
        if count > most:
            raise InputError(
                f"{quoted(path)} has {count:,} {what}, over the limit of {most:,} for a table. "
                "Save a part of it to a file of its own."
            )


def check_unpacked(path: Path, size: int) -> None:
    """Refuse a compressed file of which `size` bytes are out of all proportion to its own."""
    if size > max(_ALWAYS_UNPACKED_BYTES, _MAX_GROWTH * path.stat().st_size):
        raise InputError(
            f"{quoted(path)} unpacks to over {_MAX_GROWTH} times its size, which is the limit. "
            "If it is not damaged, save it again without compression."
        )
