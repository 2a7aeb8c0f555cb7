"""The work of --rows: a record for each row of a file."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from suffice.batch import Job, records
from suffice.batch.run import Run, connected
from suffice.batch.sinks import open_sink
from suffice.cli.options import BatchFlags, OutputFlags
from suffice.cli.session import Session, reading_options
from suffice.context.validation import open_context, warn_of_dummies
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, unknown
from suffice.results.question import Kind
from suffice.results.reason import Reason
from suffice.results.text import counted
from suffice.runtime.files import is_stream
from suffice.runtime.progress import announce

_FORMATS = ("jsonl", "csv", "parquet")
_SUFFIXES = {name: name for name in _FORMATS} | {
    "json": "jsonl",
    "ndjson": "jsonl",
    "pq": "parquet",
}


def explain_file(
    session: Session,
    path: Path,
    kind: Kind,
    options: Mapping[str, Any],
    batch: BatchFlags,
    to: OutputFlags,
) -> int:
    """Write a record for each row, and return how many of them are failures."""
    name = _format_name(batch, to.json, to.output)
    context = open_context(Workspace, session.model, session.data, **session.explainer_options)
    warn_of_dummies(context)
    flat = partial(records.flat_record, evidence=batch.evidence)
    job = Job(context, kind, options, Reason.to_dict if name == "jsonl" else flat)
    job.check(batch.n_jobs, batch.scheduler is not None)
    reading = reading_options(session.inputs.table)
    run = Run(job, session.inputs.model, path, reading, batch.evidence)
    labels = context.classes.labels if context.classes.declared else []
    with (
        connected(batch.scheduler) as client,
        open_sink(name, to.output, labels, run.digest, batch.resume) as sink,
    ):
        earlier = sink.count.rows
        run.write(sink, batch.n_jobs, client)
    count = sink.count
    resumed = f" ({earlier:,} by an earlier run)" if earlier else ""
    failed = f"; {count.failures:,} failed, each recorded with its cause" if count.failures else ""
    announce(f"Wrote {counted(count.rows, 'row')}{resumed}{failed}.")
    return count.failures


def _format_name(batch: BatchFlags, as_json: bool, output: Path | None) -> str:
    to_file = output is not None and not is_stream(output)
    suffix = output.suffix.lower().lstrip(".") if output is not None and to_file else "jsonl"
    name = batch.format or ("jsonl" if as_json else _SUFFIXES.get(suffix))
    if name is None:
        raise InputError(
            "The name of -o does not tell its format. End it in .jsonl, .csv or .parquet, "
            "or pass --format."
        )
    if name not in _FORMATS:
        raise unknown("format", name, _FORMATS)
    if as_json and name != "jsonl":
        raise InputError(f"--json and --format {name} are two formats. Pass only one.")
    if not to_file and (batch.resume or name == "parquet"):
        raise InputError(f"{'--resume' if batch.resume else 'Parquet'} needs a file. Pass -o FILE.")
    return name
