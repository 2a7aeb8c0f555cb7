"""What was asked, and of what. A saved reason keeps both, so that it can be checked later.

Each option is declared once, as a field of `Question`. Its saved form and its flag follow from
the field's type. `suffice --help` reads this module, so it imports no numerical library.
"""

# ruff: noqa: RUF009 (`_declared` makes a field)
import math
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import partial
from typing import Any, Literal, TypeAlias, cast, get_args

from suffice.errors import A_ROW, InputError, Message, option
from suffice.results import option_checks as checks

Kind: TypeAlias = Literal["sufficient", "contrastive"]
Asked: TypeAlias = Literal["sufficient", "contrastive", "rule", "recourse"]
"""A reason of either kind, a rule or a plan."""
Loss: TypeAlias = Literal["flip", "variance", "kl"]
Method: TypeAlias = Literal["shrink", "grow", "minimum"]
Unit: TypeAlias = Literal["feature", "split"]
Names: TypeAlias = tuple[str, ...]
Costs: TypeAlias = Mapping[str, float] | None
Row: TypeAlias = Mapping[str, Any] | None
Distances: TypeAlias = tuple[float, float] | None
Bounds: TypeAlias = Mapping[str, tuple[float, float] | list[Any]] | None

REASONS: tuple[Asked, ...] = get_args(Kind)
_ALL: tuple[Asked, ...] = get_args(Asked)

TIME_LIMIT = 60
"""The default, in seconds. It bears on no answer's truth, so it is no part of a question."""


def ends_of(prediction: float, within: tuple[float, float]) -> tuple[float, float]:
    """The least and the greatest number that count as the same prediction."""
    return prediction - within[0], prediction + within[1]


def _declared(
    default: Any,
    check: Callable[[Any, str], Any],
    metavar: str,
    text: str,
    kinds: tuple[Asked, ...] = REASONS,
    added: bool = False,
) -> Any:
    """An option of the questions of some `kinds`.

    `check` takes a value and the option's name, and gives the value to keep. `metavar` and `text`
    are its help. An option `added` to format 1 is left out of saved reasons and run digests while
    it has its default, so that they stay as they were.
    """
    metadata = {"check": check, "metavar": metavar, "help": text, "kinds": kinds, "added": added}
    return field(default=default, metadata=metadata)


_added = partial(_declared, added=True)
_of_recourse = partial(_added, kinds=("recourse",))


@dataclass(frozen=True)
class Question:
    """The options of a question, under the names that `Explainer` gives them."""

    kind: Asked
    row: Row = None
    """Plain values by column, None where missing. No row makes the question global."""
    delta: float | None = _declared(
        None, checks.above_zero_to_one, "D", "The probability to reach. Default: certainty."
    )
    relative: bool = _declared(
        False, checks.flag, "", "Delta is a share of the gap between no feature and all."
    )
    method: Method = _declared(
        "shrink", checks.among(*get_args(Method)), "NAME", "shrink, grow or minimum."
    )
    cost: Costs = _declared(None, checks.by_feature, "FEATURE=COST", "Others cost 1. Repeatable.")
    exclude: Names = _declared(
        (), checks.names_of, "FEATURES", "Features that the answer may not use.", _ALL
    )
    unit: Unit = _declared(
        "feature", checks.among(*get_args(Unit)), "NAME", "feature, or split for a tree's tests."
    )
    epsilon: float | None = _declared(
        None, checks.at_least_zero, "E", "Stay within this share of each column's range."
    )
    confidence: float = _declared(
        0.99,
        checks.between_zero_and_one,
        "P",
        "The confidence of sampled values.",
        (*REASONS, "rule"),
    )
    target: Any = _declared(
        None,
        checks.one_class,
        "CLASS",
        "The class that the row should reach.",
        ("contrastive", "recourse"),
    )
    within: Distances = _added(
        None, checks.distances, "D", "For a regressor: how far it may move, or BELOW,ABOVE.", _ALL
    )
    """How far below and above the row's own a prediction may lie and still count as the same."""
    only: Names | None = _added(
        None, checks.names_of, "FEATURES", "The only features that the answer may use.", _ALL
    )
    size: int | None = _added(
        None, checks.at_least_one, "N", "Use at most this many features.", _ALL
    )
    loss: Loss = _added(
        "flip", checks.among(*get_args(Loss)), "NAME", "If global: flip, variance or kl."
    )
    precision: float = _added(
        0.95, checks.above_zero_to_one, "P", "The share of its rows to get right.", ("rule",)
    )
    effort: Costs = _of_recourse(
        None, checks.efforts, "COLUMN=EFFORT", "Of a unit's change. Repeatable."
    )
    increase: Names = _of_recourse((), checks.names_of, "COLUMNS", "These may only rise.")
    decrease: Names = _of_recourse((), checks.names_of, "COLUMNS", "These may only fall.")
    bounds: Bounds = _of_recourse(
        None, checks.stated_values, "COLUMN=VALUES", "Such as term=6:48 or job=a,b. Repeatable."
    )
    margin: float = _of_recourse(
        0.0, checks.at_least_zero, "M", "Changed numbers may be off by this share of their range."
    )
    neighbours: int | None = _of_recourse(
        None,
        checks.at_least_one,
        "N",
        "Keep to the values of the N nearest real rows that pass.",
    )

    @property
    def is_exact(self) -> bool:
        """Whether it is about every row of the domain, rather than about a distribution."""
        return self.kind == "recourse" or (
            self.kind != "rule" and self.delta is None and self.size is None
        )

    @property
    def is_restricted(self) -> bool:
        """Whether it keeps some features out of the answer."""
        return bool(self.exclude) or self.only is not None


OPTIONS = {each.name: each for each in fields(Question) if each.metadata}
KEYWORDS = (*OPTIONS, "time_limit")
"""All that can be passed with a question."""


def options_of(kind: Asked) -> dict[str, Field[Any]]:
    return {name: each for name, each in OPTIONS.items() if kind in each.metadata["kinds"]}


def reason_kind(kind: Any) -> Kind:
    return cast(Kind, checks.among(*REASONS)(kind, "kind"))


def checked_question(kind: Asked, row: Row, options: Mapping[str, Any]) -> Question:
    """The question that a user's options ask, if they are sound each alone and all together."""
    kind, checked = checks.among(*_ALL)(kind, "kind"), dict(options)
    for name, declared in OPTIONS.items():
        if options.get(name, declared.default) is not declared.default:
            checked[name] = declared.metadata["check"](options[name], name)
    question = Question(kind, row, **checked)
    _check_together(question)
    _check_kind(question)
    if question.size is not None and kind in REASONS:
        _check_size(question)
    if question.within is not None:
        _check_within(question, question.within)
    return question


def _check_together(question: Question) -> None:
    exact, local = question.is_exact, question.row is not None
    remedy = "Pass " + A_ROW + " and no delta or size."
    if question.relative and question.delta is None:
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
    if question.target is not None and not (local and "target" in options_of(question.kind)):
        raise InputError("target is the class that a row should reach. Ask contrastive(row).")
    if question.loss != "flip" and local:
        raise InputError(
            option("loss", question.loss) + " measures a score over all rows. Leave out the row."
        )


def _check_kind(question: Question) -> None:
    for name, declared in OPTIONS.items():
        kinds = declared.metadata["kinds"]
        if question.kind not in kinds and getattr(question, name) != declared.default:
            raise InputError(
                option(name) + f" belongs to {' and '.join(kinds)} questions, not to "
                f"{question.kind}. Leave it out."
            )


def _check_size(question: Question) -> None:
    for name in ("delta", "cost"):
        if getattr(question, name) is not None:
            raise InputError(
                option("size")
                + " asks for the best few features, and "
                + option(name)
                + " for the fewest or cheapest that are good enough. Pass only one."
            )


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


Restricting: TypeAlias = Literal[
    "fixed", "increase", "decrease", "bounds", "size", "neighbours", "constraint", "domain", "range"
]


@dataclass(frozen=True)
class Restriction:
    """One of the limits on a plan."""

    kind: Restricting
    name: str | None = None
    """Of its feature or column, or the text of a constraint."""


@dataclass(frozen=True)
class Banding:
    """How a `Bands` model cuts its score."""

    cuts: tuple[float, ...]
    labels: tuple[Any, ...]
    of: Any = None
    """The class whose probability is cut; None if the model gives one number."""


@dataclass(frozen=True)
class Titles:
    """The words to print in place of names. Fields and saved keys keep the names."""

    features: Mapping[str, str]
    classes: Mapping[Any, str]
    ambiguous: Names = ()
    """The titles that could be taken for something else, and so print with the real name."""
    digest: str | None = None
    """Of the titles as the explainer was given them, so that an edit shows."""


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
    titles: Titles | None = None
    constraints: tuple[str, ...] = ()
    """As the user wrote them."""
    derived: tuple[tuple[str, str], ...] = ()
    """Each derived column, with its formula as the user wrote it."""
    typed: bool = False
    """Whether the columns' types bore on how they were read: by an order, dates, decimals or the
    precision of a formula. An answer without it was found with no regard to those."""
    calendars: Mapping[str, str] | None = None
    """For each column of dates, the step between those that it ranges over, such as "day"."""
    by_zero: Mapping[str, Names] | None = None
    """For each derived column that divides by zero in the data, which of "inf", "-inf" and "nan"
    that gives there. Rows that divide by zero in another way lie outside the domain."""
    tested: Names = ()
    """The columns on which a user's own step was tried at only some values. Then nothing that
    rests on the reading of the model is a proof."""
    partial: bool = False
    """Whether the model gives no number for some rows, as beyond the pole of a Box-Cox target."""
    dummies: Names = ()
    """The categories, found among ungrouped columns, whose dummies a change had to keep valid."""
