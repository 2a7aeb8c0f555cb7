"""Opens a file that a user names."""

import os
from pathlib import Path
from typing import TypeAlias

from suffice.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

_HEAD_BYTES = 4096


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
