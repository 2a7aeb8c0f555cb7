"""What was asked, and of what. A saved answer keeps both, so that it can be checked later.

Each option is declared once, as a field of `Question` or of a question's own subclass. Its saved
form and its flag follow from the field's type. `suffice --help` reads this module, so it imports
no numerical library.
"""

# ruff: noqa: RUF009 (`declared` makes a field)
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias, cast, get_args

from suffice._moved import located
from suffice.errors import A_ROW, InputError, Message, option
from suffice.results import option_checks as checks
from suffice.schema.images import Images

if not TYPE_CHECKING:
    __getattr__ = located  # Released pickles look for `Restriction` here.

Kind: TypeAlias = Literal["sufficient", "contrastive"]
Loss: TypeAlias = Literal["flip", "variance", "kl"]
Method: TypeAlias = Literal["shrink", "grow", "minimum"]
Unit: TypeAlias = Literal["feature", "split"]
Names: TypeAlias = tuple[str, ...]
Costs: TypeAlias = Mapping[str, float] | None
Row: TypeAlias = Mapping[str, Any] | None
Distances: TypeAlias = tuple[float, float] | None
Bounds: TypeAlias = Mapping[str, tuple[float, float] | list[Any]] | None
Check: TypeAlias = Callable[[Any, str], Any]
"""Takes a value and the name of its option, and gives the value to keep."""

REASONS: tuple[Kind, ...] = get_args(Kind)

TIME_LIMIT = 60
"""The default, in seconds. It bears on no answer's truth, so it is no part of a question."""

_ASK_EXACT = "Pass " + A_ROW + " and no delta or size."


@dataclass(frozen=True)
class Option:
    """Something that can be passed with a question, and its help on the command line."""

    name: str
    type: Any
    default: Any
    """`...` if it is required."""
    metavar: str
    help: str
    check: Check | None = None
    added: bool = False
    """Whether it came after format 1. Saved answers and run digests then leave it out while it
    has its default, so that they stay as they were."""
    flag: str | None = None
    """Its spelling on the command line, if that does not follow from the name."""

    def checked(self, value: Any) -> Any:
        return value if self.check is None else self.check(value, self.name)

    def merged(self, standing: Any, given: Any) -> Any:
        """Given names and entries add to those of the settings; any other value replaces theirs."""
        if given == self.default:
            return standing
        if self.type == Names:
            return tuple(dict.fromkeys([*standing, *given]))
        return standing | given if isinstance(standing, dict) else given


def declared(default: Any, check: Check, metavar: str, text: str, added: bool = True) -> Any:
    """A field of a question that is an `Option`."""
    metadata = {"check": check, "metavar": metavar, "help": text, "added": added}
    return field(default=default, metadata=metadata)


_original = partial(declared, added=False)


@dataclass(frozen=True)
class Question:
    """The options that questions share, under the names that `Explainer` gives them."""

    kind: str
    row: Row = None
    """Plain values by column, None where missing. No row makes the question global."""
    delta: float | None = _original(
        None, checks.above_zero_to_one, "D", "The probability to reach. Default: certainty."
    )
    relative: bool = _original(
        False, checks.flag, "", "Delta is a share of the gap between no feature and all."
    )
    method: Method = _original(
        "shrink", checks.among(*get_args(Method)), "NAME", "shrink, grow or minimum."
    )
    cost: Costs = _original(None, checks.by_feature, "FEATURE=COST", "Others cost 1. Repeatable.")
    exclude: Names = _original(
        (), checks.names_of, "FEATURES", "Features that the answer may not use."
    )
    unit: Unit = _original(
        "feature", checks.among(*get_args(Unit)), "NAME", "feature, or split for a tree's tests."
    )
    epsilon: float | None = _original(
        None, checks.at_least_zero, "E", "Stay within this share of each column's range."
    )
    confidence: float = _original(
        0.99, checks.between_zero_and_one, "P", "The confidence of sampled values."
    )
    target: Any = _original(None, checks.one_class, "CLASS", "The class that the row should reach.")
    within: Distances = declared(
        None, checks.distances, "D", "For a regressor: how far it may move, or BELOW,ABOVE."
    )
    """How far below and above the row's own a prediction may lie and still count as the same."""
    only: Names | None = declared(
        None, checks.names_of, "FEATURES", "The only features that the answer may use."
    )
    size: int | None = declared(None, checks.at_least_one, "N", "Use at most this many features.")
    loss: Loss = declared(
        "flip", checks.among(*get_args(Loss)), "NAME", "If global: flip, variance or kl."
    )

    shared: ClassVar[Names | None] = None
    """Which of the options above a subclass takes. The others must keep their defaults."""

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Those that a question of this class takes."""
        return {name: each for name, each in cls._declared().items() if cls._takes(name)}

    @classmethod
    def options_typed(cls, kind: Any) -> list[str]:
        """The names of its options of one type."""
        return [name for name, each in cls._declared().items() if each.type is kind]

    @classmethod
    @cache
    def _declared(cls) -> dict[str, Option]:
        declared = (each for each in fields(cls) if each.metadata)
        return {f.name: Option(f.name, f.type, f.default, **f.metadata) for f in declared}

    @classmethod
    def _takes(cls, name: str) -> bool:
        return cls.shared is None or name in cls.shared or name not in Question._declared()

    @classmethod
    def checked(cls, kind: str, row: Row, options: Mapping[str, Any]) -> Self:
        """The question that a user's options ask, if they are sound each alone and all together."""
        every = cls._declared()
        stated = {
            name: each.checked(options[name])
            for name, each in every.items()
            if options.get(name, each.default) is not each.default
        }
        question = cls(kind, row, **{**options, **stated})
        _check_together(question)
        for name, value in stated.items():
            if not cls._takes(name) and value != every[name].default:
                raise InputError(
                    option(name) + f" belongs to other questions, not to {kind}. Leave it out."
                )
        if question.size is not None:
            _check_size(question)
        if question.within is not None:
            _check_within(question, question.within)
        return question

    @classmethod
    def like(cls, other: "Question") -> Self:
        """The same question as this class. In old pickles, `Question` holds every option."""
        values: dict[str, Any] = {f.name: getattr(other, f.name, f.default) for f in fields(cls)}
        return cls(**values)

    @property
    def given(self) -> dict[str, Any]:
        """The value of every option."""
        return {name: getattr(self, name) for name in self._declared()}

    @property
    def is_exact(self) -> bool:
        """Whether it is about every row of the domain, rather than about a distribution."""
        return self.delta is None and self.size is None

    @property
    def seeks_change(self) -> bool:
        """Whether it asks how to change a prediction, rather than what keeps it."""
        return self.kind == "contrastive"

    @property
    def is_restricted(self) -> bool:
        """Whether it keeps some features out of the answer."""
        return bool(self.exclude) or self.only is not None


def reason_kind(kind: Any) -> Kind:
    return cast(Kind, checks.among(*REASONS)(kind, "kind"))


def ends_of(prediction: float, within: tuple[float, float]) -> tuple[float, float]:
    """The least and the greatest number that count as the same prediction."""
    return prediction - within[0], prediction + within[1]


def _check_together(question: Question) -> None:
    exact, local = question.is_exact, question.row is not None
    if question.relative and question.delta is None:
        delta = Message("a delta", "--delta")
        raise InputError(
            option("relative", True) + " says how to read delta. Pass " + delta + " too."
        )
    if question.epsilon is not None and not (exact and local):
        raise InputError("epsilon confines an exact question about a row. " + _ASK_EXACT)
    if question.unit == "split" and not (exact and local):
        raise InputError(
            option("unit", "split") + " is for exact questions on a row. " + _ASK_EXACT
        )
    if question.unit == "split" and question.epsilon is not None:
        unit = option("unit", "feature")
        raise InputError("epsilon ranges over columns, not tests. Use it with " + unit + ".")
    if question.target is not None and not (local and question.seeks_change):
        raise InputError("target is the class that a row should reach. Ask contrastive(row).")
    if question.loss != "flip" and local:
        raise InputError(
            option("loss", question.loss) + " measures a score over all rows. Leave out the row."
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
    images: Images | None = None
    """If each row is an image."""
