"""Answers that are pandas tables too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import pandas as pd

from suffice.results.answer import Answer
from suffice.results.formats.codec import by_name, entry, malformed, sequence
from suffice.results.formats.values import CELL


class TableAnswer(Answer, pd.DataFrame):  # type: ignore[misc]
    """It prints in words. Any part of it is a plain table.

    A subclass lists its attributes in `_metadata`, and defines `_keys` and `_load`.
    """

    def to_dict(self, *orient: Any, **options: Any) -> Any:
        """With no arguments, the answer as strict JSON; else as in pandas."""
        if orient or options:
            return pd.DataFrame.to_dict(self, *orient, **options)
        return super().to_dict()

    def __repr__(self) -> str:
        return str(self)

    def __copy__(self, memo: Any = None) -> Self:
        """pandas would give a plain table."""
        copied = type(self)(self.copy())
        vars(copied).update({name: getattr(self, name) for name in self._metadata})
        return copied

    __deepcopy__ = __copy__
    __setstate__ = pd.DataFrame.__setstate__  # type: ignore[attr-defined]


def load_lines(saved: Mapping[str, Any], key: str, columns: Sequence[str]) -> pd.DataFrame:
    """A table that was saved as an object for each line."""
    lines = sequence(by_name(CELL)).load(entry(saved, "", key), key)
    if any(line.keys() != set(columns) for line in lines):
        raise malformed(key, "does not have the right columns")
    return pd.DataFrame(list(lines), columns=list(columns))
