"""Keeps standard output for results: whatever else is printed goes to standard error."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

_results: ContextVar[TextIO] = ContextVar("results")


def results() -> TextIO:
    """The real standard output."""
    return _results.get(sys.stdout)


@contextmanager
def reserved() -> Iterator[None]:
    """Meanwhile, only what is written to `results()` reaches standard output."""
    with ExitStack() as stack:
        chatter = sys.stderr or stack.enter_context(Path(os.devnull).open("w"))
        stream = sys.stdout
        stream.flush()
        # Compiled code and worker processes write to descriptor 1, whatever sys.stdout is.
        saved = os.dup(1)
        stack.callback(os.close, saved)
        encoding, errors = stream.encoding, stream.errors
        if stream is sys.__stdout__:
            stream = stack.enter_context(
                os.fdopen(saved, "w", encoding=encoding, errors=errors, closefd=False)
            )
        os.dup2(2 if sys.stderr else chatter.fileno(), 1)
        stack.callback(os.dup2, saved, 1)
        stack.callback(_flush_chatter, sys.stdout)
        stack.callback(_results.reset, _results.set(stream))
        stack.enter_context(redirect_stdout(chatter))
        yield


def redirected(output: Path | None) -> Path | None:
    """While `reserved`, /dev/stdout leads to standard error, so the real one needs another name."""
    if output in (Path("/dev/stdout"), Path("/dev/fd/1"), Path("/proc/self/fd/1")):
        with suppress(OSError):
            return Path(f"/dev/fd/{results().fileno()}")
    return output


def _flush_chatter(stream: TextIO) -> None:
    """What waits in a buffer would otherwise come out later, after the results."""
    stream.flush()
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
