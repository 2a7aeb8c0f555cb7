"""What a search for all the minimal reasons gives."""

from collections.abc import Callable
from typing import NamedTuple

from suffice.results.reason import Reason
from suffice.search import Subset


class Listed(NamedTuple):
    """Subset-minimal reasons that a search has found."""

    sets: list[Subset]
    complete: bool
    reason: Callable[[Subset], Reason]
    """Builds the answer for one of the sets."""
