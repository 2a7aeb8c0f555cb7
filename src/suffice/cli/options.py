"""The flags of the commands, in groups. Those of a question follow from its spec."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from suffice.questions.reasons.spec import PREFER
from suffice.questions.spec import Limit, Model, Preference, Rows, Spec
from suffice.results.question import (
    TIME_LIMIT,
    Bounds,
    Costs,
    Distances,
    Names,
    Option,
    Question,
    Row,
)
from suffice.runtime import stdout

_READING, _SETTING, _QUESTION, _BATCH = "Reading files", "The explainer", "The question", "Batches"
_BANDS = "Cut-offs"
SECONDS = str(TIME_LIMIT)

# What is typed for an option that Typer cannot read by itself; `Session.read` does the rest.
_TYPED: dict[Any, Any] = {
    Any: str | None,
    Names: list[str] | None,
    Names | None: list[str] | None,
    Bounds: list[str] | None,
    Costs: list[str] | None,
    Distances: str | None,
    Limit: str,
    Preference: list[str] | None,
    Row: str | None,
    Rows: Path | None,
    Model: Path | None,
}


def option(metavar: str, text: str, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def flag(name: str, text: str, panel: str | None = None, then: Any = None) -> Any:
    return typer.Option(name, metavar="", help=text, rich_help_panel=panel, callback=then)


def file(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


Within = Annotated[str | None, option("D", Question.options()["within"].help, _QUESTION)]
TimeLimit = Annotated[str, option("SECONDS", "For each question, or none.", _QUESTION)]
RandomState = Annotated[int, option("N", "The seed of all that is random.", _SETTING)]
Prefer = Annotated[list[str] | None, option(PREFER.metavar, PREFER.help)]
FeatureTitles = Annotated[
    Path | None, option("FILE", "A table of features and the words for them.", _SETTING)
]
Json = Annotated[bool, flag("--json", "Write JSON.")]
Output = Annotated[Path | None, option("FILE", "Write to this file.", None, "--output", "-o")]


@dataclass(frozen=True)
class OutputFlags:
    json: Json = False
    output: Output = None


@dataclass(frozen=True)
class TableFlags:
    data: Annotated[
        Path, file("DATA", "Rows like the model's: CSV, Parquet, xlsx, or .npy images.")
    ]
    decimal: Annotated[
        str | None, option("MARK", "The decimal mark, if the file does not show it.", _READING)
    ] = None
    categorical: Annotated[
        list[str] | None, option("COLUMN", "Read this column as text. Repeatable.", _READING)
    ] = None
    header: Annotated[
        bool | None, flag("--header/--no-header", "Whether a row names the columns.", _READING)
    ] = None
    encoding: Annotated[
        str | None, option("NAME", "If not Unicode or Windows-1252: such as cp1250.", _READING)
    ] = None


@dataclass(frozen=True)
class BandFlags:
    cuts: Annotated[
        str | None, option("NUMBERS", "Decide by cutting the score: 0.2, or 0.1,0.3.", _BANDS)
    ] = None
    labels: Annotated[
        str | None, option("NAMES", "Of the bands, from the lowest: accept,decline.", _BANDS)
    ] = None
    of: Annotated[
        str | None, option("CLASS", "Whose probability is cut. Default: the second of two.", _BANDS)
    ] = None


@dataclass(frozen=True)
class InputFlags:
    model: Annotated[
        Path, file("MODEL", "A .skops, XGBoost, LightGBM, CatBoost, ONNX or .toml file.")
    ]
    table: TableFlags
    bands: BandFlags
    label: Annotated[
        str | None, option("COLUMN", "Drop this column, if the model knows no names.", _READING)
    ] = None
    trust_pickle: Annotated[
        bool, flag("--trust-pickle", "Load a pickle, which can run any code.", _READING)
    ] = False
    settings: Annotated[
        Path | None, option("FILE", "Cut-offs, constraints, titles and more, as TOML.", _READING)
    ] = None


@dataclass(frozen=True)
class ExplainerFlags:
    distribution: Annotated[
        str, option("NAME", "independent, uniform, empirical, marginal or conditional.", _SETTING)
    ] = "independent"
    bins: Annotated[
        str | None, option("N", "For empirical: bins of a numeric column, or none.", _SETTING)
    ] = None
    background: Annotated[
        Path | None, option("FILE", "For marginal: the rows to draw from.", _SETTING)
    ] = None
    marginals: Annotated[
        Path | None, option("FILE", "For independent: probabilities, as JSON.", _SETTING)
    ] = None
    domain: Annotated[
        list[str] | None,
        option("COLUMN=VALUES", "Such as age=18:90 or housing=own,rent. Repeatable.", _SETTING),
    ] = None
    patch: Annotated[
        int | None, option("N", "For images: a feature is N by N pixels.", _SETTING)
    ] = None
    groups: Annotated[
        list[str] | None,
        option("NAME=COLUMNS", "Columns that count as one feature. Repeatable.", _SETTING),
    ] = None
    constraints: Annotated[
        list[str] | None, option("TEST", "Such as 'bill <= limit'. Repeatable.", _SETTING)
    ] = None
    derived: Annotated[
        list[str] | None,
        option("COLUMN=FORMULA", "Such as 'usage=bill / limit'. Repeatable.", _SETTING),
    ] = None
    feature_titles: FeatureTitles = None
    random_state: RandomState = 0
    n_threads: Annotated[int | None, option("N", "Default: all cores.", _SETTING)] = None


@dataclass(frozen=True)
class RowFlags:
    row: Annotated[int | None, option("N", "Explain this row of DATA, counted from 0.")] = None


@dataclass(frozen=True)
class SampleFlags:
    row: Annotated[list[int] | None, option("N", "Study this row of DATA. Repeatable.")] = None
    rows: Annotated[Path | None, option("FILE", "Study the rows of this table.")] = None
    sample: Annotated[int, option("N", "Else study this many rows of DATA, at random.")] = 250


@dataclass(frozen=True)
class BatchFlags(RowFlags):
    rows: Annotated[Path | None, option("FILE", "Explain every row of this table.", _BATCH)] = None
    format: Annotated[
        str | None, option("NAME", "jsonl, csv or parquet. Default: by the name of -o.", _BATCH)
    ] = None
    evidence: Annotated[
        bool, flag("--evidence", "Add conditions to CSV or Parquet; slower.", _BATCH)
    ] = False
    carry: Annotated[
        list[str] | None, option("COLUMNS", "Copy these from each row, such as an ID.", _BATCH)
    ] = None
    n_jobs: Annotated[int, option("N", "Worker processes; -1 for one a core.", _BATCH)] = 1
    scheduler: Annotated[
        str | None, option("ADDRESS", "Use the workers of this Dask scheduler.", _BATCH)
    ] = None
    resume: Annotated[bool, flag("--resume", "Continue the file of -o.", _BATCH)] = False


def row_flags(spec: Spec[Any]) -> type:
    """The group that says which rows a question is about."""
    if spec.row == "none":
        return dataclasses.make_dataclass("NoFlags", [])
    if spec.row == "several":
        return SampleFlags
    return BatchFlags if spec.batch else RowFlags


def question_flags(spec: Spec[Any]) -> type:
    """A group with a flag for each option and argument of a question, and for its time limit."""
    assert spec.command is not None
    # The flags of the cut-offs already have --of.
    flags = [_flag_for(each) for each in spec.declared.values() if each.name != "of"]
    flags.append(("time_limit", TimeLimit, SECONDS))
    if variant := spec.command.variant:
        argument, name = variant.spec.arguments[0], variant.spec.name
        optional = replace(argument, name=name, type=argument.type | None, default=None)
        flags.append(_flag_for(optional))
    if spec.command.csv and spec.command.csv.has_flag:
        flags.append(("csv", Annotated[bool, flag("--csv", "Write CSV.")], False))
    return dataclasses.make_dataclass("QuestionFlags", flags, kw_only=True)


def _flag_for(declared: Option) -> tuple[Any, ...]:
    """As a field of a dataclass: its name, its type and any default."""
    kind, default = declared.type, declared.default
    typed = str if get_origin(kind) is Literal else _TYPED.get(kind, kind)
    name = declared.flag or f"--{declared.name.replace('_', '-')}"
    annotated = Annotated[typed, option(declared.metavar, declared.help, _QUESTION, name)]  # type: ignore[valid-type]
    if default is ...:
        return declared.name, annotated
    if kind == Limit:
        default = str(default)
    return declared.name, annotated, None if default == () else default


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each dataclass parameter as parameters of their own.

    The command runs with standard output reserved for its results.
    """

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def flat(**values: Any) -> None:
        with stdout.reserved():
            _call(command, values | {"output": stdout.redirected(values.get("output"))})

    parameters = _flattened(command)
    if "demo" in inspect.signature(command).parameters:  # That flag stands for the files.
        parameters = [p.replace(default=None) if p.default is p.empty else p for p in parameters]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


def _flattened(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if group := _group(parameter):
            parameters += _flattened(group)
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    return parameters


def _call(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    return function(
        **{
            name: _call(group, values) if (group := _group(parameter)) else values[name]
            for name, parameter in inspect.signature(function).parameters.items()
        }
    )


def _group(parameter: inspect.Parameter) -> Any:
    """The dataclass that a parameter is annotated with, if any."""
    kinds = (parameter.annotation, *get_args(parameter.annotation))
    return next(filter(dataclasses.is_dataclass, kinds), None)
