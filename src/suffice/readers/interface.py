"""What can be learnt of any model without reading its insides."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from suffice.errors import InputError, listed
from suffice.runtime import internals
from suffice.schema.containers import is_table

_LIBRARIES = (
    "xgboost",
    "lightgbm",
    "catboost",
    "interpret",
    "onnx",
    "onnxruntime",
    "torch",
    "statsmodels",
    "sklearn",
)
_DECIDING = ("predict", "predict_proba", "decision_function", *internals.DECIDING_METHODS)
"""The methods through which the libraries reach a label."""
_ABOUT_NAMES = (
    "X (has feature names|does not have valid feature names), but"
    "|Pandas dataframe X does not contain all feature names"
)


class UnreadableError(Exception):
    """The model cannot be read exactly. The message names the part at fault."""


@dataclass(frozen=True)
class Interface:
    call: Callable[[Any], Any]
    """From a table in the user's container to a label for each row."""
    names: tuple[str, ...] | None = None
    """The columns that the model was fitted on, in order, if it knows them."""
    width: int | None = None
    shape: tuple[int, ...] = field(default=(), kw_only=True)
    """Into which it folds each row, if it states that."""
    classes: tuple[Any, ...] = ()
    """Its labels, in the order in which its form numbers them; empty if it declares none."""
    levels: Mapping[str | int, tuple[Any, ...]] = field(default_factory=dict)
    """The categories that it knows, by column name or by position."""
    wants_categoricals: bool = False
    """Whether the columns of `levels` must reach it with the pandas dtype "category"."""
    respell: Callable[[str], str] = str
    """What its library does to the name of a column when it stores it."""
    score: Callable[[Any], Any] | None = None
    """From a table to one number for each row or, for a classifier, each class's probability."""
    float32: bool = field(default=False, kw_only=True)
    """Whether those are worked out in that precision, though they may be given in a finer one."""
    one_output: bool = False
    """Whether `score` gives one number: a regressor's, or that of a network with one output."""
    regressor: bool = False
    """Whether `call` gives those numbers too, and no labels."""
    probability: bool = False
    """Whether that one number is known to be the probability of the second of its two classes."""
    by_formula: bool = False
    """Whether `names` are only those that its formula picks, from a table that had others too."""
    offset: bool = False
    """Whether it was fitted with an offset on a log link, which the user has not stated."""
    targets: tuple[tuple[Any, ...], ...] = ()
    """If it predicts several, the classes of each; none for a number. Only `Output` takes it."""

    def names_in(self, available: Iterable[Any]) -> tuple[str, ...] | None:
        """`names` as a table with these columns spells them. Absent ones stay as they are."""
        if self.names is None:
            return None
        spellings: dict[str, list[str]] = {}
        for name in map(str, available):
            spellings.setdefault(self.respell(name), []).append(name)
        return tuple(_only(name, spellings.get(name, [name])) for name in self.names)


@dataclass(frozen=True)
class Predict:
    """Calls `predict`, without the warning that only one of model and table names its columns.

    The columns are then matched by position, once, and it is we who keep calling with such tables.
    """

    predict: Callable[[Any], Any]
    named: bool

    def __call__(self, table: Any) -> Any:
        if is_table(table) == self.named:
            return self.predict(table)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _ABOUT_NAMES, UserWarning)
            return self.predict(table)


def _only(stored: str, spellings: list[str]) -> str:
    if len(set(spellings)) > 1:
        raise InputError(
            f"The model's column {stored!r} could be any of {listed(spellings)}. "
            "Drop those that it was not fitted on."
        )
    return spellings[0]


def library_of(model: Any) -> str | None:
    """The library that we know and whose class the model is, or is derived from."""
    packages = {package_of(kind) for kind in type(model).__mro__}
    return next((library for library in _LIBRARIES if library in packages), None)


def is_a(model: Any, *names: str) -> bool:
    """As `isinstance` with the classes of these names, but without importing their library."""
    return any(
        kind.__name__ in names and package_of(kind) in _LIBRARIES for kind in type(model).__mro__
    )


def require_library_predict(model: Any, read_as: type) -> None:
    """Refuse a subclass of `read_as`, or an instance, that decides in a way of its own."""
    added = (kind for kind in type(model).__mro__ if kind not in read_as.__mro__)
    foreign = [vars(kind) for kind in added if package_of(kind) not in _LIBRARIES]
    for members in (*foreign, getattr(model, "__dict__", {})):
        for method in _DECIDING:
            if method in members:
                raise UnreadableError(f"{type(model).__name__} has a {method} of its own")


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def unfitted(model: Any) -> InputError:
    return InputError(f"The {type(model).__name__} is not fitted. Call its fit method first.")


def multi_output(model: Any) -> InputError:
    return InputError(
        f"The {type(model).__name__} predicts several outputs for each row. Explain one at a "
        "time, as in suffice.Output(model, 0)."
    )
