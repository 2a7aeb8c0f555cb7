"""What can be learnt of any model without reading its insides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


class UnreadableError(Exception):
    """The model cannot be read exactly. The message names the part at fault."""


@dataclass(frozen=True)
class Interface:
    call: Callable[[Any], Any]
    """From a table in the user's container to a label for each row."""
    names: tuple[str, ...] | None = None
    """The columns that the model was fitted on, in order, if it knows them."""
    width: int | None = None
    classes: tuple[Any, ...] = ()
    """Its labels, in the order in which its form numbers them; empty if it declares none."""
    levels: Mapping[str | int, tuple[Any, ...]] = field(default_factory=dict)
    """The categories that it knows, by column name or, lacking names, by position."""
