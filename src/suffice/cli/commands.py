"""The commands. Each imports what does its work only when it is run."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import suffice
from suffice.cli.options import (
    SECONDS,
    BatchFlags,
    ExplainerFlags,
    FeatureTitles,
    InputFlags,
    Json,
    OutputFlags,
    Prefer,
    RandomState,
    TableFlags,
    TimeLimit,
    Within,
    file,
    flag,
    option,
    question_flags,
    row_flags,
    with_groups,
)
from suffice.errors import InputError
from suffice.files.paths import quoted
from suffice.questions import SPECS
from suffice.questions.reasons.spec import SUFFICIENT, USUAL_SIZE
from suffice.questions.spec import Spec
from suffice.results.question import TIME_LIMIT
from suffice.runtime.progress import announce

_OF_NOTICES = ("size", "exclude", "only", "within", "method", "confidence")


def application(wanted: str | None = None) -> typer.Typer:
    """The program, with a command for each spec that has one; or only the one that is `wanted`."""
    app = typer.Typer(
        add_completion=False, context_settings={"help_option_names": ["--help", "-h"]}
    )
    app.callback()(overview)
    commands: dict[str, Callable[..., None]] = {
        "demo": demo,
        "compile": compile_kernels,
        "fit": fit,
        "notices": notices,
        **{name.replace("_", "-"): _asking(spec) for name, spec in SPECS.items() if spec.command},
        "report": report,
        "verify": verify,
        "serve": serve,
    }
    for name, command in commands.items():
        if name == wanted or wanted not in commands:
            app.command(name)(with_groups(command))
    return app


def _asking(spec: Spec[Any]) -> Callable[..., None]:
    def command(
        inputs: InputFlags,
        question: Annotated[object, question_flags(spec)],
        setting: ExplainerFlags,
        rows: Annotated[object, row_flags(spec)],
        to: OutputFlags,
    ) -> None:
        from suffice.cli.asking import ask

        ask(spec, inputs, vars(question), setting, rows, to)

    command.__doc__ = spec.command.help if spec.command else None
    return command


def notices(
    inputs: InputFlags,
    question: Annotated[object, question_flags(replace(SUFFICIENT, options=_OF_NOTICES))],
    setting: ExplainerFlags,
    rows: BatchFlags,
    to: OutputFlags,
) -> None:
    """The main reasons for each row's decision, with what each adds: a table of reason codes."""
    from suffice.cli.asking import ask

    if rows.row is None and rows.rows is None:
        raise InputError("Say which rows need notices. Pass --rows FILE, or --row N.")
    if rows.rows and not (rows.format or to.output or to.json):
        rows = replace(rows, format="csv")
    flags = {name: each.default for name, each in SUFFICIENT.declared.items()} | vars(question)
    flags["size"] = USUAL_SIZE if flags["size"] is None else flags["size"]
    ask(SUFFICIENT, inputs, flags, setting, rows, to)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"suffice {suffice.__version__}")
        raise typer.Exit


def overview(
    version: Annotated[bool, flag("--version", "Show the version.", then=_show_version)] = False,
) -> None:
    """Tell why a model decides as it does, with proof. Start with: suffice demo"""


def demo() -> None:
    """Explain two models of a dataset that ships with scikit-learn."""
    from suffice.cli.demo import run_demo

    run_demo()


def compile_kernels(
    n_jobs: Annotated[int, option("N", "Worker processes; -1 for one a core.")] = -1,
) -> None:
    """Build every kernel now, as for an image or a server, so that no question waits for one."""
    from suffice.cli.compiling import compile_all

    compile_all(n_jobs)


def fit(
    table: TableFlags,
    label: Annotated[str, option("COLUMN", "The column to predict.", None, "--label")],
    output: Annotated[Path, option("MODEL", "The .skops file to write.", None, "--output", "-o")],
    model: Annotated[str, option("NAME", "tree, forest, boosted or network.")] = "tree",
    exclude: Annotated[list[str] | None, option("COLUMNS", "Columns not to use.")] = None,
    keep: Annotated[list[str] | None, option("COLUMNS", "Use these, even if like IDs.")] = None,
    max_depth: Annotated[str, option("N", "The depth of each tree, or none.")] = "8",
    random_state: RandomState = 0,
    json: Json = False,
) -> None:
    """Fit a model to a table, to have something to explain."""
    from suffice.cli.fitting import fit_and_save

    fit_and_save(table, label, output, model, exclude, keep, max_depth, random_state, json)


def report(
    inputs: InputFlags,
    setting: ExplainerFlags,
    output: Annotated[Path, option("FILE", "The HTML file to write.", None, "--output", "-o")],
    row: Annotated[list[int] | None, option("N", "Explain this row of DATA. Repeatable.")] = None,
    delta: Annotated[float, option("D", "The probability that global reasons reach.")] = 0.9,
    relative: Annotated[bool, flag("--relative/--absolute", "How to read delta.")] = True,
    prefer: Prefer = None,
    sample: Annotated[int, option("N", "Rows of DATA whose reasons are tallied.")] = 200,
    protected: Annotated[list[str] | None, option("FEATURES", "Test these for fairness.")] = None,
    increasing: Annotated[
        list[str] | None, option("FEATURES", "The score should rise with these.")
    ] = None,
    decreasing: Annotated[
        list[str] | None, option("FEATURES", "It should fall with these.")
    ] = None,
    challenger: Annotated[Path | None, option("FILE", "A second model, cut as MODEL is.")] = None,
    title: Annotated[str | None, option("TEXT", "The heading of the report.")] = None,
    within: Within = None,
    time_limit: TimeLimit = SECONDS,
) -> None:
    """Write a self-contained HTML report on the model and on chosen rows."""
    from suffice.cli import parsing
    from suffice.cli.session import open_session

    session = open_session(inputs, setting, output, challenger)
    session.rows(row or [])  # Refuses a row that DATA lacks, in the words of the command line.
    options: dict[str, Any] = {"delta": delta, "relative": relative, "sample": sample}
    options["prefer"] = session.preference(prefer) or "smallest"
    options["time_limit"] = parsing.seconds(time_limit)
    options["within"] = parsing.distances(within)
    options["recourse"] = session.settings["recourse"]
    named = {"protected": protected, "increasing": increasing, "decreasing": decreasing}
    options |= {key: parsing.names(given, session.names) for key, given in named.items()}
    options["challenger"] = challenger and session.banded(challenger)
    if title is not None:
        options["title"] = title
    explainer = suffice.Explainer(session.model, session.data, **session.explainer_options)
    explainer.report(output, row or [], **options)
    announce(f"Wrote {quoted(output)}.")


def serve(
    inputs: InputFlags,
    setting: ExplainerFlags,
    demo: Annotated[bool, flag("--demo", "Serve a made-up lender's model, with no files.")] = False,
    port: Annotated[int, option("N", "0 takes any that is free.", None, "--port")] = 8000,
    host: Annotated[str, option("ADDRESS", "Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(metavar="SECRET", envvar="SUFFICE_TOKEN", help="What clients must send."),
    ] = None,
    challenger: Annotated[Path | None, option("FILE", "For versus: the second model.")] = None,
    time_limit: Annotated[float, option("SECONDS", "The most for one question.")] = TIME_LIMIT,
    n_workers: Annotated[int, option("N", "Questions that are answered at once.")] = 4,
) -> None:
    """Answer questions over HTTP, and from a page in the browser."""
    from suffice.cli.serving import run_server

    options = {"token": token, "time_limit": time_limit, "n_workers": n_workers}
    run_server(inputs, setting, demo, challenger, (host, port), options)


def verify(
    *,
    reason: Annotated[Path, file("ANSWER", "An answer saved with --json, or a JSON Lines batch.")],
    inputs: InputFlags,
    feature_titles: FeatureTitles = None,
    challenger: Annotated[Path | None, option("FILE", "For versus: the second model.")] = None,
    proof: Annotated[Path | None, option("FILE", "Replay this proof, with no search.")] = None,
    save_proof: Annotated[Path | None, option("FILE", "Write the proof that was replayed.")] = None,
    n_jobs: Annotated[int, option("N", "For a batch: worker processes; -1 for one a core.")] = 1,
    time_limit: TimeLimit = SECONDS,
    to: OutputFlags,
) -> None:
    """Check saved answers against the model and data, without trusting the search."""
    from suffice.cli.asking import verify_file

    verify_file(
        reason, inputs, feature_titles, challenger, proof, save_proof, n_jobs, time_limit, to
    )
