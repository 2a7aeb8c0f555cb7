"""Explains every row of a file, reading and writing a few rows at a time."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from suffice.batch import Job, records, sinks, stream_answers
from suffice.cli.options import Batch
from suffice.cli.output import is_stream
from suffice.cli.session import Session, reading_options
from suffice.context.validation import open_context, warn_of_dummies
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, summary, unknown
from suffice.files.rows import open_rows
from suffice.results.formats.values import save_value
from suffice.results.question import Kind
from suffice.results.reason import Reason
from suffice.results.text import counted
from suffice.runtime.extras import require
from suffice.runtime.progress import Progress, announce

_FORMATS = ("jsonl", "csv", "parquet")
_SUFFIXES = {name: name for name in _FORMATS} | {
    "json": "jsonl",
    "ndjson": "jsonl",
    "pq": "parquet",
}
_CONNECTING_SECONDS = 10


def explain_file(
    session: Session,
    path: Path,
    kind: Kind,
    options: Mapping[str, Any],
    batch: Batch,
    as_json: bool,
    output: Path | None,
) -> int:
    """Write a record for each row, and return how many of them are failures."""
    name = _format_name(batch, as_json, output)
    context = open_context(Workspace, session.model, session.data, **session.explainer_options)
    warn_of_dummies(context)
    flat = partial(records.flat_record, evidence=batch.evidence)
    job = Job(context, kind, options, Reason.to_dict if name == "jsonl" else flat)
    job.check(batch.n_jobs, batch.scheduler is not None)
    rows = open_rows(path, context.schema, reading_options(session.inputs.table))
    run = _run_digest(session, job, path, rows.n_rules, batch.evidence)
    with ExitStack() as stack:
        client = stack.enter_context(_connected(batch.scheduler))
        sink = stack.enter_context(_sink(name, output, context, run, batch.resume))
        earlier = sink.tally.rows
        if earlier < len(rows):
            answers = stream_answers(job, rows, batch.n_jobs, client, first=earlier)
            with closing(answers), Progress("Explaining rows", len(rows) - earlier) as progress:
                for position, answer in enumerate(answers, start=earlier):
                    sink.write(records.stamped(answer, position, run))
                    progress.advance()
    tally = sink.tally
    resumed = f" ({earlier:,} by an earlier run)" if earlier else ""
    failed = f"; {tally.failures:,} failed, each recorded with its cause" if tally.failures else ""
    announce(f"Wrote {counted(tally.rows, 'row')}{resumed}{failed}.")
    return tally.failures


def _format_name(batch: Batch, as_json: bool, output: Path | None) -> str:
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


def _sink(
    name: str, output: Path | None, context: Workspace, run: str, resume: bool
) -> AbstractContextManager[sinks.Sink]:
    lines = records.CSV if name == "csv" else records.JSON_LINES
    if output is None or is_stream(output):
        return sinks.stream_sink(output, lines)
    if name == "parquet":
        labels = context.classes.labels if context.classes.declared else []
        return sinks.parquet_sink(output, labels, run, resume)
    return sinks.file_sink(output, lines, run, resume)


def _run_digest(session: Session, job: Job, rows: Path, n_rules: int, evidence: bool) -> str:
    """What a resumed run must share with the first: all but its workers and its time limit."""
    setting = asdict(job.context.setting)
    # A black box is fingerprinted only by its predictions on DATA, which two models can share.
    opaque = job.context.form.opaque
    model = _file_digest(session.inputs.model) if opaque else setting["model_fingerprint"]
    question = {
        **job.options,
        **{name: setting[name] for name in ("distribution", "domain", "groups", "random_state")},
        "exclude": sorted(job.options["exclude"]),
        "kind": job.kind,
        "evidence": evidence,
        "decimal": session.inputs.table.decimal,
        "time_limit": None,
    }
    # Each only where it applies, so that files written without it can be resumed.
    table = session.inputs.table
    reading = {"header": table.header, "encoding": table.encoding, "rules": n_rules or None}
    question |= {name: value for name, value in reading.items() if value is not None}
    asked = hashlib.sha256(json.dumps(save_value(question), sort_keys=True).encode()).hexdigest()
    parts = (model, setting["data_fingerprint"], asked, _file_digest(rows))
    return "-".join(part[:8] for part in parts)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _connected(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    distributed = require("distributed", "dask", "Running on a cluster")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs whole tracebacks.
    try:
        client: AbstractContextManager[Any] = distributed.Client(
            address, timeout=_CONNECTING_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({summary(error)}). Check that it "
            "is running, and give its address as tcp://HOST:PORT."
        ) from error
    return client
