"""What the explainer needs of every distribution."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.table import Schema


class Distribution(ABC):
    """A way to redraw features, as the user names it: not yet tied to any data."""

    conditions_on_rows = True
    """Whether what is redrawn may depend on what is kept, so that an unread column can matter."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its name under "name", and its options as plain values, for a saved reason."""

    @abstractmethod
    def fitted(self, data: Floats, domain: Domain) -> FittedDistribution:
        """This distribution on the coded `data`, whose bounded domain is `domain`."""

    def mentioned(self, schema: Schema) -> Mapping[str, Iterable[Any]]:
        """By column, values that it can draw though the data may lack them."""
        return {}


class FittedDistribution(ABC):
    """A distribution over coded rows."""

    def __init__(self, features: Features) -> None:
        self.features = features

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Rows whose decisions a global question is about."""

    @abstractmethod
    def redraw(self, rows: Floats, kept: Iterable[int], rng: np.random.Generator) -> Floats:
        """The rows with every feature outside `kept` drawn anew, given those in it."""


class Interventional(FittedDistribution):
    """Redraws by copying from a donor row that is drawn without regard to the kept values."""

    @abstractmethod
    def donors(self, count: int, rng: np.random.Generator) -> Floats: ...

    def redraw(self, rows: Floats, kept: Iterable[int], rng: np.random.Generator) -> Floats:
        spliced, columns = self.donors(len(rows), rng), self.features.columns_of(kept)
        spliced[:, columns] = rows[:, columns]
        return spliced


def pick(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` of the rows, with replacement."""
    return rows.take(rng.integers(len(rows), size=count), axis=0)
