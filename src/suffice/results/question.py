"""What was asked, and of what. A saved reason keeps both, so that it can be checked later.

Each option is declared once, as a field of `Question`. Its saved form and its flag follow from
the field's type. `suffice --help` reads this module, so it imports no numerical library.
"""

# ruff: noqa: RUF009 (`_declared` makes a field)
import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias, get_args

from suffice.errors import A_ROW, InputError, Message, option, unknown

Kind: TypeAlias = Literal["sufficient", "contrastive"]
Method: TypeAlias = Literal["shrink", "grow", "minimum"]
Unit: TypeAlias = Literal["feature", "split"]
Names: TypeAlias = tuple[str, ...]
Costs: TypeAlias = Mapping[str, float] | None
Row: TypeAlias = Mapping[str, Any] | None
Distances: TypeAlias = tuple[float, float] | None

TIME_LIMIT = 60
"""The default, in seconds. It bears on no answer's truth, so it is no part of a question."""


def names_of(names: Any, what: str) -> Names:
    """One name or several, as a tuple."""
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, Iterable):
        raise InputError(f"{what} is {names!r}. Give a list of feature names.")
    texts = tuple(map(str, names))
    return tuple(sorted(texts)) if isinstance(names, (set, frozenset)) else texts


def at_least_zero(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(what + f" is {value!r}. Give a finite number that is not negative.")
    return float(value)


def _among(*choices: Any) -> Callable[[Any, str], Any]:
    def check(value: Any, what: str) -> Any:
        if value not in choices:
            raise unknown(what, value, choices)
        return value

    return check


def _flag(value: Any, what: str) -> bool:
    return bool(_among(False, True)(value, f"value of {what}"))


def _delta(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise InputError(f"{what} is {value!r}. Give a number above 0 and at most 1, such as 0.95.")
    return float(value)


def _confidence(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise InputError(f"{what} is {value!r}. Give a number between 0 and 1, such as 0.99.")
    return float(value)


def _costs(cost: Any, what: str) -> Costs:
    if not hasattr(cost, "items"):
        raise InputError(f"{what} is a {type(cost).__name__}. Give a dict of feature to cost.")
    return {str(name): at_least_zero(c, f"The cost of {name!r}") for name, c in cost.items()}


def _label(label: Any, what: str) -> Any:
    from suffice.runtime.scalars import is_missing, plain  # It imports NumPy.

    if not isinstance(label, Hashable):
        raise InputError(f"{what} is {label!r}. Name one class, or leave it out for any other.")
    return label if is_missing(label) else plain(label)  # None would mean any other class.


def _distances(given: Any, what: str) -> Distances:
    sides = list(given) if isinstance(given, (tuple, list)) else [given, given]
    numeric = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in sides)
    if len(sides) != 2 or not numeric or not all(side >= 0 for side in sides):
        raise InputError(
            option(what) + f" is {given!r}. Give a distance that is not negative, or a pair of "
            "them: how far the prediction may fall, and how far it may rise."
        )
    if min(sides) == math.inf:
        raise InputError(option(what) + " is infinite on both sides. Make one of them finite.")
    return float(sides[0]), float(sides[1])


def ends_of(prediction: float, within: tuple[float, float]) -> tuple[float, float]:
    """The least and the greatest number that count as the same prediction."""
    return prediction - within[0], prediction + within[1]


def _declared(
    default: Any, check: Callable[[Any, str], Any], metavar: str, text: str, added: bool = False
) -> Any:
    """An option of a question.

    `check` takes a value and the option's name, and gives the value to keep. `metavar` and `text`
    are its help. An option `added` to format 1 is left out of saved reasons and run digests while
    it has its default, so that they stay as they were.
    """
    metadata = {"check": check, "metavar": metavar, "help": text, "added": added}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Question:
    """The options of a question, under the names that `Explainer` gives them."""

    kind: Kind
    row: Row = None
    """Plain values by column, None where missing. No row makes the question global."""
    delta: float | None = _declared(
        None, _delta, "D", "The probability to reach. Default: certainty."
    )
    relative: bool = _declared(
        False, _flag, "", "Delta is a share of the way from no feature to all."
    )
    method: Method = _declared(
        "shrink", _among(*get_args(Method)), "NAME", "shrink, grow or minimum."
    )
    cost: Costs = _declared(None, _costs, "FEATURE=COST", "Others cost 1. Repeatable.")
    exclude: Names = _declared((), names_of, "FEATURES", "Features that the reason may not use.")
    unit: Unit = _declared(
        "feature", _among(*get_args(Unit)), "NAME", "feature, or split for the tests of a tree."
    )
    epsilon: float | None = _declared(
        None, at_least_zero, "E", "Stay within this share of each column's range."
    )
    confidence: float = _declared(0.99, _confidence, "P", "The confidence of sampled values.")
    target: Any = _declared(None, _label, "CLASS", "The class that the row should reach.")
    within: Distances = _declared(
        None, _distances, "D", "For a regressor: how far it may move, or BELOW,ABOVE.", added=True
    )
    """How far below and above the row's own a prediction may lie and still count as the same."""


OPTIONS = {each.name: each for each in fields(Question) if each.metadata}
KEYWORDS = (*OPTIONS, "time_limit")
"""All that can be passed with a question."""


def checked_question(kind: Kind, row: Row, options: Mapping[str, Any]) -> Question:
    """The question that a user's options ask, if they are sound each alone and all together."""
    kind, checked = _among(*get_args(Kind))(kind, "kind"), dict(options)
    for name, declared in OPTIONS.items():
        if options.get(name, declared.default) is not declared.default:
            checked[name] = declared.metadata["check"](options[name], name)
    question = Question(kind, row, **checked)
    _check_together(question)
    return question


def _check_together(question: Question) -> None:
    exact, local = question.delta is None, question.row is not None
    remedy = "Pass " + A_ROW + " and no delta."
    if question.relative and exact:
        delta = Message("a delta", "--delta")
        raise InputError(
            option("relative", True) + " says how to read delta. Pass " + delta + " too."
        )
    if question.epsilon is not None and not (exact and local):
        raise InputError("epsilon confines an exact question about a row. " + remedy)
    if question.unit == "split" and not (exact and local):
        raise InputError(option("unit", "split") + " is for exact questions on a row. " + remedy)
    if question.unit == "split" and question.epsilon is not None:
        unit = option("unit", "feature")
        raise InputError("epsilon ranges over columns, not tests. Use it with " + unit + ".")
    if question.target is not None and not (local and question.kind == "contrastive"):
        raise InputError("target is the class that a row should reach. Ask contrastive(row).")
    if question.within is not None:
        _check_within(question, question.within)


def _check_within(question: Question, within: tuple[float, float]) -> None:
    if question.row is None:
        raise InputError(
            option("within") + " is a distance from one row's prediction. Pass " + A_ROW + "."
        )
    sides = {"below": within[0], "above": within[1]}
    if question.target not in (None, *sides):
        raise InputError(
            option("target") + f" is {question.target!r}. For a regressor, give 'above' or "
            "'below', or leave it out for either."
        )
    if sides.get(question.target) == math.inf:
        raise InputError(
            option("within") + f" is infinite {question.target}, so no prediction lies beyond "
            "it. Make that side finite, or name the other."
        )


@dataclass(frozen=True)
class Banding:
    """How a `Bands` model cuts its score."""

    cuts: tuple[float, ...]
    labels: tuple[Any, ...]
    of: Any = None
    """The class whose probability is cut; None if the model gives one number."""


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
    bands: Banding | None = None
