"""The entry point: turns whatever happens into an exit status and at most one line."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from suffice.cli.commands import application
from suffice.errors import (
    NoReasonError,
    SufficeError,
    TimeLimitError,
    abridged,
    message_of,
    summary,
)
from suffice.runtime import internals
from suffice.runtime.progress import announce

NO_ANSWER, BAD_INPUT, FAULT, INTERRUPTED, PIPE_CLOSED = 1, 2, 70, 130, 141
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Without `arguments`, it is the whole process."""
    if arguments is None:
        # Importing makes a million objects that never become garbage. Walking them again and
        # again, and once more at the end, would be a quarter of a short command's time.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _run(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return status
    except internals.usage_error() as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "suffice")
        return _fail(f"{error.format_message().rstrip('.')}. See `{command} --help`.", BAD_INPUT)
    except (NoReasonError, TimeLimitError) as error:
        return _fail(message_of(error).for_shell, NO_ANSWER)
    except SufficeError as error:
        return _fail(message_of(error).for_shell, BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        return PIPE_CLOSED
    except Exception as error:
        if os.environ.get("SUFFICE_TRACEBACK"):
            raise
        return _unexpected(error)


def _run(arguments: list[str]) -> int:
    group: Any = typer.main.get_command(application(*arguments[:1]))
    for command in (group, *group.commands.values()):  # Typer would show "<bool>" beside --help.
        command.get_help_option(typer.Context(command, **group.context_settings)).metavar = ""
    try:
        with group.make_context("suffice", _repeated(group, arguments) or ["--help"]) as context:
            group.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return 0


def _repeated(group: Any, arguments: list[str]) -> list[str]:
    """Reads `--row 1 2` as `--row 1 --row 2`, where the files come before the options."""
    command = group.commands.get(arguments[0]) if arguments else None
    if command is None:
        return arguments
    n_files = sum(parameter.param_type_name == "argument" for parameter in command.params)
    if any(argument.startswith("-") for argument in arguments[1 : 1 + n_files]):
        return arguments
    repeatable = {name for option in command.params if option.multiple for name in option.opts}
    spread: list[str] = []
    for argument in arguments:
        if len(spread) > 1 and spread[-2] in repeatable and not argument.startswith("-"):
            spread.append(spread[-2])
        spread.append(argument)
    return spread


def _unexpected(error: Exception) -> int:
    # Compiled code reports Ctrl-C as the cause of another error.
    if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
        return _fail("Interrupted.", INTERRUPTED)
    if isinstance(error, MemoryError):
        return _fail("Out of memory. Use fewer rows, or a smaller model.", FAULT)
    if isinstance(error, OSError):
        _discard_output()
        return _fail(f"Cannot read or write ({summary(error)}). Check the disk.", BAD_INPUT)
    advice = "Run again with SUFFICE_TRACEBACK=1, and report what it prints."
    return _fail(f"Unexpected fault ({summary(error)}). {advice}", FAULT)


def _discard_output() -> None:
    """Python flushes standard output as it exits, and would fail at that again."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    announce(f"suffice: warning: {_one_line(message_of(message).for_shell)}")


def _fail(message: str, status: int) -> int:
    announce(f"suffice: {_one_line(abridged(message))}")
    return status


def _one_line(message: str) -> str:
    from suffice.results.text import printable  # Its imports would slow `suffice --help`.

    return printable(" ".join(line.strip() for line in message.splitlines()))
