"""Writes files so that a failure never leaves half of one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from suffice.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. "
            "Name a file in a folder that exists and is writable."
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def is_stream(output: Path) -> bool:
    """A pipe or a device can be written to, but must not be replaced."""
    return output.is_fifo() or output.is_char_device()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
