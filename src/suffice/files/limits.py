"""How large a table may be, and how far a file may grow as it is read."""

from pathlib import Path

from suffice.errors import InputError
from suffice.files.paths import quoted

MAX_ROWS = 10_000_000
MAX_COLUMNS = 1_000_000
MAX_CELLS = 100_000_000
MAX_TABLE_BYTES = 2**30

_MAX_GROWTH = 200
_ALWAYS_UNPACKED_BYTES = 64 * 2**20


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
