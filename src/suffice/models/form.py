"""What every form of a model offers, and the form that knows nothing but `predict`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.errors import InputError, SufficeError, option, summary, unknown
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.scalars import plain
from suffice.runtime.threads import blocks
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

MAX_CLASSES = 10_000
_CELLS_PER_CALL = 4_000_000


class ScoresError(InputError):
    """A model gave numbers that cannot be labels."""


class Sums(NamedTuple):
    """The raw scores of a model that adds up trees, or a term for each column."""

    of: Callable[[Floats], Floats]
    """For coded rows, with a column for each score."""
    divisor: float
    """What the model divides them by, as a forest does to average its trees."""
    n_classes: int
    margin: Floats | None
    """Weights of the sum of them that rises from the first class to the last, if two can occur."""


def margin_across(classes: range, n_scores: int) -> Floats | None:
    """`Sums.margin` where each class has a score, and only these classes can occur."""
    each = np.eye(n_scores)
    return each[classes[-1]] - each[classes[0]] if len(classes) > 1 else None


class Form(ABC):
    """A model over coded rows. The defaults are those of one that is known only by `predict`."""

    accepted: Mapping[int, ValueSet]
    """For the columns of which the model refuses some values, those that it takes."""
    tried: Mapping[int, Floats] = MappingProxyType({})
    """For the columns behind code whose shape is only probed, the values at which it was run."""
    opaque = False
    """Whether the model was not read, so that exact questions must enumerate the domain."""
    unbounded = False
    """Whether exact questions range over all numbers by default, or over the data's range."""
    gapless: frozenset[int] = frozenset()
    """The columns in which the model must not be handed a missing value, even to refuse it."""
    partial = False
    """Whether the model gives no number for some rows, as where a Box-Cox inverse is undefined."""
    additive = False
    """Whether the score is, on some scale, the sum of its trees or of a term for each column."""
    content_dtype = "<f8"
    """To what precision a fingerprint digests its `content`."""

    @abstractmethod
    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        """The class of each coded row, as an index into the model's `Classes`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """One of "trees", "linear", "network" and "black box"."""

    @property
    @abstractmethod
    def tested(self) -> Bools:
        """Which columns it may depend on."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What it is, for a reader of a report."""

    @property
    def content(self) -> list[Any] | None:
        """What a fingerprint digests, if more is known of it than its predictions.

        Saved reasons hold the digest, so a model that could be read before must gain nothing.
        """
        return None

    @property
    def separable(self) -> bool:
        """Whether it is `additive` in a term for each column."""
        return False

    @property
    def sums(self) -> Sums | None:
        """Its raw scores, if they are sums whose monotonicity can be decided."""
        return None

    def recut(self, cuts: Floats, black_box: BlackBox) -> Form:
        """For the form of `Bands`: the same model with other cuts, called as `black_box`."""
        return black_box

    def breakpoints(self, column: int) -> Floats | None:
        """If it is a step function of a column, the greatest value of each step but the last."""
        return None

    @property
    def on_inputs(self) -> Form:
        """The form over the model's own columns, `Schema.of_model`: itself, if none is derived."""
        return self

    def tells_apart(self, rows: Floats, rounded: Floats) -> bool:
        """Whether it may treat coded rows otherwise than their rounding to a narrower float."""
        return True


class Classes:
    """The labels of a model. A plain function declares none, so they are learnt as they appear."""

    def __init__(self, labels: Iterable[Any] = (), declared: bool = True) -> None:
        self._indices = {plain(label): index for index, label in enumerate(labels)}
        self.declared = declared and bool(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def labels(self) -> list[Any]:
        return list(self._indices)

    def find(self, label: Any) -> int | None:
        """The index of a label that the user names, perhaps as text on the command line."""
        by_text = {str(known): index for known, index in self._indices.items()}
        found = self._indices.get(label, by_text.get(str(label)))
        if found is None and self.declared:
            raise unknown("class", label, self._indices)
        return found

    def including(self, label: Any) -> Classes:
        """A copy with one more label, which a function has not given so far."""
        return Classes([*self._indices, label], declared=False)

    def encode(self, labels: np.ndarray[Any, Any]) -> Ints:
        positions, distinct = pd.factorize(labels)
        if (positions < 0).any():
            raise InputError("The model predicted a missing value. Return a label for every row.")
        new = [label for label in map(plain, distinct) if label not in self._indices]
        if _look_like_scores(new) or len(self) + len(new) > MAX_CLASSES:
            raise ScoresError(
                f"The model returned scores such as {new[-1]!r}, not class labels. Explain them "
                "with " + option("within") + ", or cut them into classes with Bands."
            )
        for label in new:
            self._indices[label] = len(self._indices)
        return np.array([self._indices[plain(label)] for label in distinct], np.int64)[positions]

    def decode(self, indices: Ints) -> np.ndarray[Any, Any]:
        mixed = len({type(label) for label in self._indices}) > 1
        return np.array(self.labels, dtype=object if mixed else None)[indices]


@dataclass(frozen=True, eq=False)
class BlackBox(Form):
    """The user's own `predict`, on coded rows."""

    call: Callable[[Any], Any]
    schema: Schema
    classes: Classes
    cause: str | None = None
    """Why the model was not read into an exact form, if that was tried."""
    accepted: Mapping[int, ValueSet] = field(default_factory=dict)
    name = "black box"
    opaque = True

    @property
    def tested(self) -> Bools:
        return np.ones(len(self.schema.columns), dtype=np.bool_)

    @property
    def description(self) -> str:
        cause = f": {self.cause.rstrip('.')}" if self.cause else ""
        return f"A black box, known only by its predictions{cause}"

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        labels = np.empty(len(rows), dtype=np.int64)
        for block in blocks(len(rows), max(1, _CELLS_PER_CALL // rows.shape[1])):
            labels[block] = self.classes.encode(self._labels(rows[block]))
        return labels

    def _labels(self, rows: Floats) -> np.ndarray[Any, Any]:
        table = self.schema.decode_for_model(rows)
        try:
            labels = np.asarray(self.call(table))
        except SufficeError:
            raise
        except Exception as error:
            taken = "the data, with its columns and dtypes, and any mix of the values in them"
            if self.schema.images is not None:
                kind = f"{type(table).__name__} of the shape {tuple(table.shape)}"
                taken = f"this {kind}, and gives labels. PyTorch takes the channels first"
            raise InputError(
                f"The model's predict failed ({summary(error)}). Check that it accepts {taken}."
            ) from error
        if labels.shape not in ((len(rows),), (len(rows), 1)):
            raise InputError(
                f"The model's predict returned shape {labels.shape} for {len(rows)} rows. "
                "Make it return one label for each row, not probabilities."
            )
        return labels.ravel()


def _look_like_scores(labels: list[Any]) -> bool:
    return sum(isinstance(label, float) and not label.is_integer() for label in labels) > 10
