"""Parses the Universal Binary JSON that XGBoost writes; its own parser crashes on a cut file."""

from typing import Any

import numpy as np

_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def parse(content: bytes) -> Any:
    """The document, with typed arrays as NumPy arrays. Raises ValueError if it is malformed."""
    return _Parser(content).value()


class _Parser:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._position = 0

    def value(self) -> Any:
        marker = self._take(1)
        if marker == b"{":
            members = {}
            while not self._skip(b"}"):
                key = self._text()
                members[key] = self.value()
            return members
        if marker == b"[":
            return self._array()
        if marker == b"S":
            return self._text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self._numbers(marker, 1).item()

    def _array(self) -> Any:
        kind = self._take(1) if self._skip(b"$") else None
        if self._skip(b"#"):
            count = self._length()
            return self._numbers(kind, count) if kind else [self.value() for _ in range(count)]
        items = []
        while not self._skip(b"]"):
            items.append(self.value())
        return items

    def _text(self) -> str:
        return self._take(self._length()).decode(errors="replace")

    def _length(self) -> int:
        return int(self._numbers(self._take(1), 1).item())

    def _numbers(self, marker: bytes, count: int) -> np.ndarray[Any, Any]:
        if marker not in _NUMBERS:
            raise ValueError(f"it has the unknown marker {marker!r} near byte {self._position}")
        dtype = np.dtype(_NUMBERS[marker])
        return np.frombuffer(self._take(count * dtype.itemsize), dtype)

    def _skip(self, marker: bytes) -> bool:
        found = self._content.startswith(marker, self._position)
        self._position += found
        return found

    def _take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if count < 0 or self._position > len(self._content):
            raise ValueError("it stops in the middle of a value")
        return self._content[start : self._position]
