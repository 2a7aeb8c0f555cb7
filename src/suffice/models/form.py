"""What every form of a model offers, and the form that knows nothing but `predict`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from suffice.errors import InputError, SufficeError, summary, unknown
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.threads import blocks
from suffice.schema.table import Schema

MAX_CLASSES = 10_000
_CELLS_PER_CALL = 4_000_000


class Form(Protocol):
    @property
    def name(self) -> str:
        """One of "trees", "linear", "network" and "black box"."""

    @property
    def tested(self) -> Bools:
        """Which columns it may depend on."""

    def tells_apart(self, rows: Floats, rounded: Floats) -> bool:
        """Whether it may treat coded rows otherwise than their rounding to a narrower float."""

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        """The class of each coded row, as an index into the model's `Classes`."""


class Classes:
    """The labels of a model. A plain function declares none, so they are learnt as they appear."""

    def __init__(self, declared: Iterable[Any] = ()) -> None:
        self._indices = {_plain(label): index for index, label in enumerate(declared)}
        self.declared = bool(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def labels(self) -> list[Any]:
        return list(self._indices)

    def index(self, label: Any) -> int:
        """The index of a label that the user names, perhaps as text on the command line."""
        by_text = {str(known): index for known, index in self._indices.items()}
        found = self._indices.get(label, by_text.get(str(label)))
        if found is None and self.declared:
            raise unknown("class", label, self._indices)
        return self._indices.setdefault(label, len(self)) if found is None else found

    def encode(self, labels: np.ndarray[Any, Any]) -> Ints:
        positions, distinct = pd.factorize(labels)
        if (positions < 0).any():
            raise InputError("The model predicted a missing value. Return a label for every row.")
        new = [label for label in map(_plain, distinct) if label not in self._indices]
        if _look_like_scores(new) or len(self) + len(new) > MAX_CLASSES:
            raise InputError(
                f"The model returned scores such as {new[-1]!r}, not class labels. suffice "
                "explains classifiers: pass a function that turns the scores into labels."
            )
        for label in new:
            self._indices[label] = len(self._indices)
        return np.array([self._indices[_plain(label)] for label in distinct], np.int64)[positions]

    def decode(self, indices: Ints) -> np.ndarray[Any, Any]:
        mixed = len({type(label) for label in self._indices}) > 1
        return np.array(self.labels, dtype=object if mixed else None)[indices]


@dataclass(frozen=True, eq=False)
class BlackBox:
    """The user's own `predict`, on coded rows."""

    call: Callable[[Any], Any]
    schema: Schema
    classes: Classes
    cause: str | None = None
    """Why the model was not read into an exact form, if that was tried."""
    name = "black box"

    @property
    def tested(self) -> Bools:
        return np.ones(len(self.schema.columns), dtype=np.bool_)

    def tells_apart(self, rows: Floats, rounded: Floats) -> bool:
        return True

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        labels = np.empty(len(rows), dtype=np.int64)
        for block in blocks(len(rows), max(1, _CELLS_PER_CALL // rows.shape[1])):
            labels[block] = self.classes.encode(self._labels(rows[block]))
        return labels

    def _labels(self, rows: Floats) -> np.ndarray[Any, Any]:
        table = self.schema.decode(rows)
        try:
            labels = np.asarray(self.call(table))
        except SufficeError:
            raise
        except Exception as error:
            raise InputError(
                f"The model's predict failed ({summary(error)}). Check that it accepts the data, "
                "with its columns and dtypes, and any mix of the values in them."
            ) from error
        if labels.shape not in ((len(rows),), (len(rows), 1)):
            raise InputError(
                f"The model's predict returned shape {labels.shape} for {len(rows)} rows. "
                "Make it return one label for each row, not probabilities."
            )
        return labels.ravel()


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


def _look_like_scores(labels: list[Any]) -> bool:
    return sum(isinstance(label, float) and not label.is_integer() for label in labels) > 10
