"""Images as rows: each value is a column, and each square of pixels a feature.

`suffice --help` reads this module, so it imports no numerical library.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

MAX_IMAGES = 2_000
"""Of more, a sample is kept. They serve only to check the reading, and as random values."""


@dataclass(frozen=True)
class Images:
    shape: tuple[int, ...]
    """Of one image: its height and width, with any channels before or after them."""
    patch: int
    """The side of a feature, in pixels. Those at the far edges may be smaller."""
    low: float
    high: float
    """Every value ranges from `low` to `high`."""
    count: int
    """How many images the explainer was given."""

    @property
    def channel_axis(self) -> int | None:
        """The end that does not make a square with the middle, or else the shorter or first."""
        if len(self.shape) == 2:
            return None
        first, middle, last = self.shape
        return 2 if middle != last and (first == middle > 1 or last < first) else 0

    @property
    def sides(self) -> tuple[int, ...]:
        """The height and the width."""
        return tuple(n for axis, n in enumerate(self.shape) if axis != self.channel_axis)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Such as "r3c4" for the pixel in row 3 and column 4, or "r3c4.0" for its first channel."""
        name = {None: "r{0}c{1}", 0: "r{1}c{2}.{0}", 2: "r{0}c{1}.{2}"}[self.channel_axis]
        if self.size == math.prod(self.sides):
            name = name.partition(".")[0]
        return tuple(name.format(*at) for at in product(*map(range, self.shape)))

    @cached_property
    def patches(self) -> dict[str, tuple[int, ...]]:
        """The columns of each feature, in reading order, by a name such as "r4-7c0-3"."""
        down, across = ([self._span(at, side) for at in range(side)] for side in self.sides)
        members: dict[str, list[int]] = {}
        for position, at in enumerate(product(*map(range, self.shape))):
            y, x = at[1:] if self.channel_axis == 0 else at[:2]
            members.setdefault(f"r{down[y]}c{across[x]}", []).append(position)
        return {name: tuple(columns) for name, columns in members.items()}

    def _span(self, at: int, side: int) -> str:
        first = at - at % self.patch
        last = min(first + self.patch, side) - 1
        return f"{first}-{last}" if first < last else str(first)
