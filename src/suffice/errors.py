"""The errors and the warning. Every message names the cause and the remedy."""

from __future__ import annotations

import difflib
import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any


class SufficeError(Exception):
    """Base class of every error that suffice raises on purpose."""


class InputError(SufficeError, ValueError):
    """A model, table, row, file or option cannot be used as given."""


class UnsupportedError(SufficeError):
    """The question is sound, but cannot be answered for this model or domain."""


class NoReasonError(SufficeError):
    """No set of the allowed features answers the question.

    Attributes
    ----------
    best_value
        For a probabilistic question, the best value within reach.
    counterexample
        For an exact sufficient question, a table of one row that agrees with the explained row
        on every allowed feature and is classified otherwise. For the whole model, two such rows.
    answer
        For recourse, a `NoRecourse`, which can be saved and verified.
    """

    def __init__(
        self,
        message: str,
        best_value: float | None = None,
        counterexample: Any = None,
        *,
        answer: Any = None,
    ) -> None:
        super().__init__(message)
        self.best_value = best_value
        self.counterexample = counterexample
        self.answer = answer


class TimeLimitError(SufficeError):
    """Time ran out before the question could be answered.

    Attributes
    ----------
    so_far
        What was established by then, if anything. For `count`, the `ReasonSet` of those found.
        For `relevance`, its dict, in which some features are "undecided".
    """

    def __init__(self, message: str, so_far: Any = None) -> None:
        super().__init__(message)
        self.so_far = so_far


class SufficeWarning(UserWarning):
    """An answer is true, but may not mean what it seems to."""


class Message(str):
    """Text that names options as Python spells them, and holds their command-line spelling too.

    Join its parts with `+`, which keeps both. An f-string keeps only Python's.
    """

    for_shell: str
    for_page: str | None = None
    """What is left of it for a reader who runs nothing, if that has been worded."""

    def __new__(cls, text: str, for_shell: str | None = None) -> Message:
        message = super().__new__(cls, text)
        message.for_shell = text if for_shell is None else for_shell
        return message

    def __add__(self, other: str) -> Message:
        return Message(f"{self}{other}", f"{self.for_shell}{message_of(other).for_shell}")

    def __radd__(self, other: str) -> Message:
        return Message(other) + self


def advised(finding: str, advice: str, for_page: str | None = None) -> Message:
    """A finding and its remedy. A report shows only the finding, or else `for_page`."""
    message = message_of(finding) + (" " if finding else "") + advice
    message.for_page = str(finding if for_page is None else for_page)
    return message


def option(name: str, value: object = ...) -> Message:
    """An option as a part of a message, with its value if one is given."""
    flag = name.replace("_", "-")
    if value is ...:
        return Message(name, f"--{flag}")
    if isinstance(value, bool):
        return Message(f"{name}={value}", f"--{flag}" if value else f"--no-{flag}")
    return Message(f"{name}={value!r}", f"--{flag} {'none' if value is None else repr(value)}")


A_ROW = Message("a row", "--row")


def message_of(said: str | BaseException) -> Message:
    """What some text, an error or a warning says, in both spellings."""
    text = said.args[0] if isinstance(said, BaseException) and said.args else said
    return text if isinstance(text, Message) else Message(str(said))


def warn(message: str) -> None:
    """Issue a `SufficeWarning` that points at the caller's own line."""
    package = os.path.dirname(__file__)
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SufficeWarning, stacklevel=level)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote a few names for a message."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among the known ones, with the likeliest correction."""
    choices = list(known)
    close = difflib.get_close_matches(str(name), [str(choice) for choice in choices], n=1)
    hint = f"Did you mean {close[0]!r}? " if close and close[0] != name else ""
    return InputError(f"Unknown {what} {name!r}. {hint}Choose from {listed(choices, 12)}.")


def abridged(message: str) -> str:
    """Without its middle, if it quotes a very long value between cause and remedy."""
    return message if len(message) <= 1000 else f"{message[:250]} ... {message[-250:]}"


def summary(error: BaseException) -> str:
    """Another library's error in one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300].rstrip('.') if lines else 'no message'}"
