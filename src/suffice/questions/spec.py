"""A spec is all that the rest of the package knows of one question.

The command, the batch, the loading of a saved answer and the choice of its checker all follow from
the spec. `suffice --help` reads the specs, so they import no numerical library: whatever needs one
is named as "module:name", and imported on first use.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from suffice.errors import InputError
from suffice.results.question import TIME_LIMIT, Names, Option, Question

if TYPE_CHECKING:
    from suffice.context.context import C, Context
    from suffice.context.query import Query

A = TypeVar("A")

Lazy: TypeAlias = Any
"""An object, or its name as "module:name"."""

# Types of arguments that the command line reads each in its own way.
Limit: TypeAlias = Annotated[int | None, "a count, or None for no limit"]
Preference: TypeAlias = Annotated[Any, "a scheme, weights or tiers"]
Rows: TypeAlias = Annotated[Any, "a table of rows"]
Model: TypeAlias = Annotated[Any, "a second model"]

FEATURES = Option("features", Names, ..., "NAMES", "Such as sex. Repeatable.")


def resolved(lazy: Lazy) -> Any:
    return pkgutil.resolve_name(lazy) if isinstance(lazy, str) else lazy


@dataclass(frozen=True, kw_only=True)
class Spec(Generic[A]):
    """A question whose answer is of type `A`."""

    name: str
    """That of its command and of its method of `Explainer`."""
    solver: Lazy
    """Takes a `Query` and the `arguments` by name, and gives the answer."""
    row: Literal["none", "optional", "required", "several"]
    """With "several", the solver puts a query to each of `rows` itself. It then takes the context
    in place of a query, and the options as well."""
    question: type[Question] = Question
    """The class that declares, checks and holds the options."""
    options: Names = ()
    """Those of the class that it takes. They say what an answer claims, and are saved with it."""
    arguments: tuple[Option, ...] = ()
    """What else the solver takes."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Where they differ from those declared."""
    kind: str | None = None
    """The `Question.kind`, if not the name: `direct` gives a sufficient reason, for one. An
    argument named "kind" outranks it."""
    needs_classes: bool = True
    """If not, it is about the score alone, and suits a regressor as it is."""
    takes_images: bool = False
    """Whether it can be asked of images, and not only of a table."""
    ask: Lazy = "suffice.context.query:ask"
    """Checks the row and the options, and gives the `Query`."""
    answers: tuple[AnswerType, ...] = ()
    """The kinds of saved answer that it gives. With none, the solver's return type says what."""
    batch: Lazy = None
    """Its `Batching`, if it can be put to many rows."""
    command: Command | None = None

    @cached_property
    def declared(self) -> dict[str, Option]:
        """Its options and then its arguments, by name."""
        shared = self.question.options()
        return {name: shared[name] for name in self.options} | {a.name: a for a in self.arguments}

    def answer(self, context: Context, row: Any = None, /, **given: Any) -> A:
        """`given` holds options, arguments and `time_limit`; any may be left at its default."""
        if self.row == "several":
            context.require_table(self.name)
            return self._solve(context, **self._defaults | given)
        return self.solved(self.query(context, row, **given), given)

    def query(self, context: C, row: Any = None, /, **given: Any) -> Query[C]:
        """The question, checked and tied to a context."""
        from suffice.context.query import about_scores

        if row is None and self.row == "required":
            raise InputError(
                "This question is about one decision. Pass a row, such as data.iloc[0]."
            )
        if not self.takes_images:
            context.require_table(self.name)
        given = self._defaults | given
        kind = self._arguments(given).get("kind", self.kind or self.name)
        if not self.needs_classes:
            return about_scores(context, kind, given["time_limit"])
        for each in self.arguments:
            del given[each.name]
        query: Query[C] = self._ask(context, row, kind, self.question, **given)
        return query

    def solved(self, query: Query[Any], given: Mapping[str, Any]) -> A:
        """The answer to a query, with the arguments among `given`."""
        arguments = self._arguments(given)
        arguments.pop("kind", None)  # It is in the query.
        return self._solve(query, **arguments)

    def batching(self, context: Context, options: Mapping[str, Any], evidence: bool) -> Batching:
        """A table has no words to say which distance was assumed, so it gets a column for it."""
        found: Batching = resolved(self.batch).fitted(context, options, evidence)
        if not context.regressor or options.get("within") is not None or self.ask != Spec.ask:
            return found
        columns = found.columns and (*found.columns, _WITHIN)
        return replace(found, columns=columns, format_1_columns=(*found.format_1_columns, _WITHIN))

    @cached_property
    def _ask(self) -> Any:
        return resolved(self.ask)

    @cached_property
    def _solve(self) -> Callable[..., A]:
        solve: Callable[..., A] = resolved(self.solver)
        return solve

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        declared = {name: each.default for name, each in self.declared.items()}
        return {**declared, "time_limit": TIME_LIMIT, **self.defaults}

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = ((each, given.get(each.name, each.default)) for each in self.arguments)
        return {each.name: each.checked(value) for each, value in values}


class AnswerType(NamedTuple):
    """A kind of answer that can be loaded and verified."""

    kind: str
    """As it stands in the saved answer."""
    type: Lazy
    checker: Lazy
    """Takes the answer, its question put again, and whether its distribution could be rebuilt,
    and gives a `Verdict`."""


@dataclass(frozen=True)
class Command:
    """What the command of a question has beyond a flag for each option and argument."""

    help: str
    is_test: bool = False
    """Whether the answer is true or false, which the exit status then tells."""
    in_settings: bool = False
    """Whether a settings file may state the options, in a section of the question's name."""
    csv: Csv | None = None
    variant: Variant | None = None


class Csv(NamedTuple):
    """An answer as a table, for a file named .csv."""

    table: Callable[[Any], Any]
    first_column: str
    """The name under which the index is written."""
    has_flag: bool = False
    """Whether --csv asks for it too."""


class Variant(NamedTuple):
    """Another question with the same options and one argument, which a flag asks in its place."""

    spec: Spec[Any]
    in_batch: str
    """Why a batch refuses the flag."""


CellType: TypeAlias = Literal[
    "integer", "number", "flag", "text", "names", "label", "value", "conditions", "change"
]
"""A "label" is a class, a "value" is one of any column, and a "change" is a changed row."""


class Column(NamedTuple):
    """One column of a CSV or Parquet batch."""

    name: str
    type: CellType
    cell: Callable[[Any, Query[Any]], Any] | None = None
    """Takes the answer and its query. By default, the answer's attribute of this name."""


@dataclass(frozen=True)
class Batching:
    """How a question is put to many rows."""

    columns: tuple[Column, ...] = ()
    """Of a file of format 2. With none, files are still written in format 1."""
    format_1_columns: tuple[Column, ...] = ()
    """Beyond those that are filled alike for every question."""
    at_once: Callable[[Query[Any], Any], dict[str, Any]] | None = None
    """Fills `columns` for many coded rows in one call, given the query of any row."""
    paired: str | None = None
    """An option that is a second row. A batch takes a table of them, one for each row."""
    earlier: tuple[str, Lazy] | None = None
    """A key that the answers of an earlier solver lack, and that solver. It finishes the files
    that it began, so that no file holds answers of two sorts."""

    def fitted(self, context: Context, options: Mapping[str, Any], evidence: bool) -> Batching:
        """With the columns that these options call for."""
        return self

    def check(self, query: Query[Any]) -> None:
        """Raise what would otherwise fail for every row, given the query of one."""

    def sent(self, answer: Any, evidence: bool) -> Any:
        """What a worker sends back. With `evidence`, it leaves no work for later."""
        return answer

    def received(self, sent: Any, ask: Callable[[Mapping[str, Any]], Query[Any]]) -> Any:
        """The answer again. `ask` gives the query of a saved row, in this process."""
        return sent


def _score(answer: Any, query: Query[Any]) -> Any:
    assert query.row is not None
    return query.context.own_score(query.row) if query.centre is None else query.centre


def _decision(answer: Any, query: Query[Any]) -> str:
    return str(query.context.decision(query.label))


DECISION = (Column("score", "number", _score), Column("decision", "text", _decision))
CHANGE = (Column("counterfactual", "change"), Column("counterfactual_prediction", "label"))
_WITHIN = Column("within", "number", lambda _, query: query.context.usual_distance)
NOTES = Column("notes", "text", lambda answer, _: " ".join(answer.notes) or None)
