"""The work of the commands that ask about rows: one answer, or a record for each row of a file."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import typer

from suffice.batch import Job
from suffice.batch.flat import FlatLayout
from suffice.batch.run import Run, connected
from suffice.batch.sinks import open_sink
from suffice.cli import parsing
from suffice.cli.options import BatchFlags, ExplainerFlags, InputFlags, OutputFlags
from suffice.cli.output import emit_answer
from suffice.cli.session import Session, open_session, reading_options
from suffice.context.validation import open_context, warn_of_data
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, NoReasonError, option, unknown
from suffice.results.option_checks import at_least_one
from suffice.results.question import REASONS, Asked
from suffice.results.text import counted
from suffice.runtime.files import is_stream
from suffice.runtime.progress import announce

_FORMATS = ("jsonl", "csv", "parquet")
_SUFFIXES = {name: name for name in _FORMATS} | {
    "json": "jsonl",
    "ndjson": "jsonl",
    "pq": "parquet",
}


def explain(
    kind: Asked,
    inputs: InputFlags,
    setting: ExplainerFlags,
    question: object,
    batch: BatchFlags,
    row: int | None,
    to: OutputFlags,
    n_plans: int | None = None,
) -> None:
    _check_batch(batch, row)
    if kind not in REASONS and row is None and batch.rows is None:
        raise InputError(f"{kind} is about one decision. Pass --row N, or --rows FILE.")
    if n_plans is not None and batch.rows is not None:
        raise InputError("A batch gives one plan for each row. Leave out --plans, or pass --row.")
    session = open_session(inputs, setting, to.output, batch.rows)
    options = session.question(question)
    if kind == "recourse":
        options = session.restricted(options)
    if batch.rows is None:
        chosen = session.row(row)
        if n_plans is None:
            _emit(partial(getattr(session.explainer, kind), chosen, **options), to)
        else:
            count = at_least_one(n_plans, "plans")
            _emit(partial(session.explainer.plans, chosen, count, **options), to)
    elif _explain_file(session, kind, options, batch, to):
        raise typer.Exit(1)


def _emit(ask: Callable[[], Any], to: OutputFlags) -> None:
    """That there is no recourse is an answer too, though the exit status tells it apart."""
    try:
        emit_answer(ask(), to)
    except NoReasonError as error:
        if error.answer is None:
            raise
        emit_answer(error.answer, to)
        raise typer.Exit(1) from None


def _check_batch(batch: BatchFlags, row: int | None) -> None:
    if batch.rows is not None and row is not None:
        raise InputError("--row names one row of DATA, and --rows a file of rows. Pass only one.")
    given = [field.name for field in fields(batch) if getattr(batch, field.name) != field.default]
    if batch.rows is None and given:
        raise InputError(option(given[0]) + " is for batches. Pass --rows FILE too.")


def _explain_file(
    session: Session, kind: Asked, options: Mapping[str, Any], batch: BatchFlags, to: OutputFlags
) -> int:
    """Write a record for each of --rows, and return how many of them are failures."""
    assert batch.rows is not None
    name = _format_name(batch, to)
    context = open_context(Workspace, session.model, session.data, **session.explainer_options)
    warn_of_data(context)
    carry = parsing.names(batch.carry, session.names)
    layout = FlatLayout.of(context, kind, options["size"], batch.evidence, carry)
    job = Job(context, kind, options, _saved if name == "jsonl" else layout)
    job.check(batch.n_jobs, batch.scheduler is not None)
    reading = reading_options(session.inputs.table)
    run = Run(job, session.inputs.model, batch.rows, reading, layout)
    labels = context.classes.labels if context.classes.declared else []
    labels = labels if options["within"] is None else [0.0]  # Then predictions are numbers.
    with (
        connected(batch.scheduler) as client,
        open_sink(name, to.output, layout.columns, labels, run.digests, batch.resume) as sink,
    ):
        earlier = sink.count.rows
        run.write(sink, batch.n_jobs, client)
    count = sink.count
    resumed = f" ({earlier:,} by an earlier run)" if earlier else ""
    failed = f"; {count.failures:,} failed, each recorded with its cause" if count.failures else ""
    announce(f"Wrote {counted(count.rows, 'row')}{resumed}{failed}.")
    return count.failures


def _saved(answer: Any, query: object) -> Any:
    return answer.to_dict()


def _format_name(batch: BatchFlags, to: OutputFlags) -> str:
    output = to.output
    to_file = output is not None and not is_stream(output)
    suffix = output.suffix.lower().lstrip(".") if output is not None and to_file else "jsonl"
    name = batch.format or ("jsonl" if to.json else _SUFFIXES.get(suffix))
    if name is None:
        raise InputError(
            "The name of -o does not tell its format. End it in .jsonl, .csv or .parquet, "
            "or pass --format."
        )
    if name not in _FORMATS:
        raise unknown("format", name, _FORMATS)
    if to.json and name != "jsonl":
        raise InputError(f"--json and --format {name} are two formats. Pass only one.")
    if not to_file and (batch.resume or name == "parquet"):
        raise InputError(f"{'--resume' if batch.resume else 'Parquet'} needs a file. Pass -o FILE.")
    return name
