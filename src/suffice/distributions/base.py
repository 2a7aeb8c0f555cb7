"""What the explainer needs of every distribution."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from suffice.models.grid import Grid
from suffice.runtime.arrays import Bools, Floats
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
    """A distribution over coded rows. Where it promises nothing, values are sampled."""

    monotone = False
    """Whether a global value never falls as its set grows."""
    modular = False
    """Whether global values are also supermodular, if sufficient, or submodular, if contrastive."""
    background: Floats | None = None
    """If it redraws by copying from one of a list of equally likely rows, that list."""

    def __init__(self, features: Features) -> None:
        self.features = features

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Rows whose decisions a global question is about."""

    @abstractmethod
    def redraw(self, rows: Floats, kept: Iterable[int], rng: np.random.Generator) -> Floats:
        """The rows with every feature outside `kept` drawn anew, given those in it."""

    @property
    def interventional(self) -> Interventional | None:
        """Itself, if what it redraws does not depend on what is kept."""
        return None

    def support(self, feature: int) -> Floats | None:
        """The distinct values that a feature can take, a row for each, if they can be listed."""
        return None

    def informative(self, columns: Bools) -> frozenset[int]:
        """The features whose being kept can change how these columns are drawn, or more."""
        return self.features.all


class Interventional(FittedDistribution):
    """Redraws by copying from a background row, drawn without regard to the kept values."""

    @abstractmethod
    def background_rows(self, count: int, rng: np.random.Generator) -> Floats:
        """A new array of rows, from which the features that are not kept are copied."""

    def redraw(self, rows: Floats, kept: Iterable[int], rng: np.random.Generator) -> Floats:
        spliced, columns = self.background_rows(len(rows), rng), self.features.columns_of(kept)
        spliced[:, columns] = rows[:, columns]
        return spliced

    @property
    def interventional(self) -> Interventional:
        return self

    def in_cells(self, grid: Grid) -> Interventional:
        """The same distribution, drawing the cells of a tree model in place of values."""
        return _InCells(self, grid)


class _InCells(Interventional):
    def __init__(self, fitted: Interventional, grid: Grid) -> None:
        super().__init__(fitted.features)
        self._fitted, self._grid = fitted, grid

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self._grid.cells(self._fitted.draw(count, rng), np.float64)

    def background_rows(self, count: int, rng: np.random.Generator) -> Floats:
        return self._grid.cells(self._fitted.background_rows(count, rng), np.float64)


def pick(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` of the rows, with replacement."""
    return rows.take(rng.integers(len(rows), size=count), axis=0)
