"""The commands and their options. Each imports what does its work only when it is run."""

from pathlib import Path
from typing import Annotated, Any

import typer

import suffice
from suffice.cli.options import (
    SECONDS,
    BatchFlags,
    ExplainerFlags,
    Features,
    FeatureTitles,
    InputFlags,
    Json,
    Kind,
    OutputFlags,
    Prefer,
    RandomState,
    Row,
    TableFlags,
    TimeLimit,
    Unit,
    Within,
    file,
    flag,
    option,
    question_flags,
    with_groups,
)
from suffice.cli.output import emit_answer, emit_comparison
from suffice.errors import InputError
from suffice.files.paths import quoted
from suffice.runtime.progress import announce

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["--help", "-h"]})


def _show_version(asked: bool) -> None:
    if asked:
        print(f"suffice {suffice.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Tell why a model decides as it does, with proof. Start with: suffice demo"""


@app.command()
@with_groups
def demo() -> None:
    """Explain two models of a dataset that ships with scikit-learn."""
    from suffice.cli.demo import run_demo

    run_demo()


@app.command("compile")
@with_groups
def compile_kernels(
    n_jobs: Annotated[int, option("N", "Worker processes; -1 for one a core.")] = -1,
) -> None:
    """Build every kernel now, as for an image or a server, so that no question waits for one."""
    from suffice.cli.compiling import compile_all

    compile_all(n_jobs)


@app.command()
@with_groups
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


@app.command()
@with_groups
def sufficient(
    *,
    inputs: InputFlags,
    question: Annotated[object, question_flags("sufficient")],
    setting: ExplainerFlags,
    batch: BatchFlags,
    row: Row = None,
    to: OutputFlags,
) -> None:
    """Which features settle the decision: for one row, each row, or the whole model."""
    from suffice.cli.asking import explain

    explain("sufficient", inputs, setting, question, batch, row, to)


@app.command()
@with_groups
def contrastive(
    *,
    inputs: InputFlags,
    question: Annotated[object, question_flags("contrastive")],
    setting: ExplainerFlags,
    batch: BatchFlags,
    row: Row = None,
    to: OutputFlags,
) -> None:
    """Which features would have to change: for one row, each row, or the whole model."""
    from suffice.cli.asking import explain

    explain("contrastive", inputs, setting, question, batch, row, to)


@app.command()
@with_groups
def recourse(
    *,
    inputs: InputFlags,
    question: Annotated[object, question_flags("recourse")],
    setting: ExplainerFlags,
    batch: BatchFlags,
    row: Row = None,
    plans: Annotated[int | None, option("K", "List this many alternatives.")] = None,
    to: OutputFlags,
) -> None:
    """The least change that gets another decision: for one row, or each row."""
    from suffice.cli.asking import explain

    explain("recourse", inputs, setting, question, batch, row, to, plans)


@app.command()
@with_groups
def rule(
    *,
    inputs: InputFlags,
    question: Annotated[object, question_flags("rule")],
    setting: ExplainerFlags,
    batch: BatchFlags,
    row: Row = None,
    to: OutputFlags,
) -> None:
    """Conditions that many real rows share with a row, along with its decision."""
    from suffice.cli.asking import explain

    explain("rule", inputs, setting, question, batch, row, to)


@app.command()
@with_groups
def rules(
    *,
    inputs: InputFlags,
    question: Annotated[object, question_flags("rule", without=("within",))],
    setting: ExplainerFlags,
    limit: Annotated[int, option("N", "The most rules to give.")] = 8,
    coverage: Annotated[float, option("P", "The share of DATA to cover.")] = 0.9,
    to: OutputFlags,
) -> None:
    """A few rules that together sum up the model on real rows."""
    from suffice.cli.session import open_session

    session = open_session(inputs, setting, to.output)
    options = {
        name: x for name, x in session.question(question).items() if name != "size" or x is not None
    }
    emit_answer(session.explainer.rules(limit=limit, coverage=coverage, **options), to)


@app.command()
@with_groups
def reasons(
    *,
    inputs: InputFlags,
    question: Annotated[object, question_flags("contrastive", without=("method", "size"))],
    setting: ExplainerFlags,
    row: Row = None,
    kind: Kind = "sufficient",
    prefer: Prefer = None,
    limit: Annotated[str, option("N", "Stop after this many reasons, or none.")] = "10000",
    to: OutputFlags,
) -> None:
    """List the minimal reasons, or only the preferred ones."""
    from suffice.cli import parsing
    from suffice.cli.session import open_session

    session = open_session(inputs, setting, to.output)
    options = session.question(question)
    options["prefer"] = session.preference(prefer)
    options["limit"] = parsing.count_or_none("--limit", limit)
    chosen = session.row(row)
    emit_answer(session.explainer.reasons(chosen, kind=kind, **options), to)


@app.command()
@with_groups
def dependence(
    *,
    inputs: InputFlags,
    features: Features,
    setting: ExplainerFlags,
    rows: Annotated[Path | None, option("FILE", "The rows to test. Default: DATA.")] = None,
    time_limit: TimeLimit = SECONDS,
    to: OutputFlags,
) -> None:
    """Which decisions would change if only these features did."""
    from suffice.cli.reviewing import show_dependence

    show_dependence(inputs, setting, features, rows, time_limit, to)


@app.command()
@with_groups
def ignores(
    *,
    inputs: InputFlags,
    features: Features,
    setting: ExplainerFlags,
    time_limit: TimeLimit = SECONDS,
    to: OutputFlags,
) -> None:
    """Prove that no decision can depend on these features, or show one that does."""
    from suffice.cli import parsing
    from suffice.cli.reviewing import conclude
    from suffice.cli.session import open_session

    session, seconds = open_session(inputs, setting, to.output), parsing.seconds(time_limit)
    names = parsing.names(features, session.names)
    conclude(session.explainer.ignores(names, time_limit=seconds), to)


@app.command()
@with_groups
def monotone(
    *,
    inputs: InputFlags,
    feature: Annotated[str, option("NAME", "The feature to raise.", None, "--feature")],
    increasing: Annotated[
        bool, flag("--increasing/--decreasing", "Which way the score should go.")
    ] = True,
    setting: ExplainerFlags,
    time_limit: TimeLimit = SECONDS,
    to: OutputFlags,
) -> None:
    """Prove that raising a feature never lowers the score, or show where it does."""
    from suffice.cli.reviewing import check_monotone

    check_monotone(inputs, setting, feature, increasing, time_limit, to)


@app.command()
@with_groups
def compare(
    *,
    inputs: InputFlags,
    setting: ExplainerFlags,
    weights: Annotated[
        list[str] | None, option("NAME", "A weighting scheme. Repeatable. Default: all.")
    ] = None,
    row: Annotated[list[int] | None, option("N", "Study this row of DATA. Repeatable.")] = None,
    rows: Annotated[Path | None, option("FILE", "Study the rows of this table.")] = None,
    sample: Annotated[int, option("N", "Else study this many rows of DATA, at random.")] = 250,
    unit: Unit = "feature",
    within: Within = None,
    time_limit: TimeLimit = SECONDS,
    csv: Annotated[bool, flag("--csv", "Write CSV.")] = False,
    to: OutputFlags,
) -> None:
    """Measure how much the preferred reasons depend on the weighting."""
    from suffice.cli import parsing
    from suffice.cli.session import open_session

    session = open_session(inputs, setting, to.output, rows)
    studied = session.studied(row, rows, sample)
    if csv and to.json:
        raise InputError("--csv and --json are two formats. Pass only one.")
    study = session.explainer.compare(
        studied,
        parsing.names(weights) or None,
        unit=unit,
        within=parsing.distances(within),
        time_limit=parsing.seconds(time_limit),
    )
    emit_comparison(study, to, as_csv=csv)


@app.command()
@with_groups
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
    title: Annotated[str | None, option("TEXT", "The heading of the report.")] = None,
    within: Within = None,
    time_limit: TimeLimit = SECONDS,
) -> None:
    """Write a self-contained HTML report on the model and on chosen rows."""
    from suffice.cli import parsing
    from suffice.cli.session import open_session

    session = open_session(inputs, setting, output)
    session.rows(row or [])  # Refuses a row that DATA lacks, in the words of the command line.
    options: dict[str, Any] = {"delta": delta, "relative": relative, "sample": sample}
    options["prefer"] = session.preference(prefer) or "smallest"
    options["time_limit"] = parsing.seconds(time_limit)
    options["within"] = parsing.distances(within)
    options["recourse"] = session.settings["recourse"]
    named = {"protected": protected, "increasing": increasing, "decreasing": decreasing}
    options |= {key: parsing.names(given, session.names) for key, given in named.items()}
    if title is not None:
        options["title"] = title
    session.explainer.report(output, row or [], **options)
    announce(f"Wrote {quoted(output)}.")


@app.command()
@with_groups
def verify(
    *,
    reason: Annotated[Path, file("ANSWER", "An answer saved with --json, or a JSON Lines batch.")],
    inputs: InputFlags,
    feature_titles: FeatureTitles = None,
    proof: Annotated[Path | None, option("FILE", "Replay this proof, with no search.")] = None,
    save_proof: Annotated[Path | None, option("FILE", "Write the proof that was replayed.")] = None,
    n_jobs: Annotated[int, option("N", "For a batch: worker processes; -1 for one a core.")] = 1,
    time_limit: TimeLimit = SECONDS,
    to: OutputFlags,
) -> None:
    """Check saved answers against the model and data, without trusting the search."""
    from suffice.cli.reviewing import verify_file

    verify_file(reason, inputs, feature_titles, proof, save_proof, n_jobs, time_limit, to)
