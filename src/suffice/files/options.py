"""What a user may state about a table, where its content does not show it."""

from dataclasses import dataclass

from suffice.errors import InputError


@dataclass(frozen=True)
class ReadingOptions:
    """Each is found from the content if it is None."""

    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        # In pandas, header=0 means that there is one, though 0 == False.
        if not isinstance(self.header, bool | None):
            raise InputError(f"header is {self.header!r}. Give True, False or None.")
        try:
            if self.encoding is not None:
                "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"Unknown encoding {self.encoding!r}. Give Python's name for it, such as "
                "'utf-8', 'cp1250' or 'shift_jis'."
            ) from None
