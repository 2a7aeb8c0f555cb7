"""What was asked, and of what. A saved reason keeps both, so that it can be checked later."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Kind: TypeAlias = Literal["sufficient", "contrastive"]
Method: TypeAlias = Literal["shrink", "grow", "minimum"]
Unit: TypeAlias = Literal["feature", "split"]


@dataclass(frozen=True)
class Question:
    """The options of a question, under the names that `Explainer` gives them."""

    kind: Kind
    row: Mapping[str, Any] | None = None
    """Plain values by column, None where missing. No row makes the question global."""
    delta: float | None = None
    relative: bool = False
    method: Method = "shrink"
    cost: Mapping[str, float] | None = None
    exclude: tuple[str, ...] = ()
    unit: Unit = "feature"
    epsilon: float | None = None
    confidence: float = 0.99
    target: Any = None


@dataclass(frozen=True)
class Setting:
    """The explainer that answered."""

    form: str
    distribution: Mapping[str, Any]
    """Its name under "name", and its options."""
    domain: Mapping[str, Any]
    """As the user stated it: `(low, high)` or a list of values, by column."""
    groups: Mapping[str, tuple[str, ...]]
    random_state: int
    dtypes: Mapping[str, Any]
    """By column: the name of its dtype or, for a pandas categorical, its levels and order."""
    array: bool
    """Whether the data is an array rather than a table."""
    versions: Mapping[str, str]
    model_fingerprint: str
    data_fingerprint: str
    one_hot: tuple[str, ...] = ()
    """The groups whose columns are the dummies of one category."""
