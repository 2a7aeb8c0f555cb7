"""The work of the commands that put a question to a model."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import suffice
from suffice.cli import parsing
from suffice.cli.batching import explain_file
from suffice.cli.options import BatchFlags, ExplainerFlags, InputFlags, OutputFlags
from suffice.cli.output import check_destination, emit, emit_answer, named
from suffice.cli.session import Session
from suffice.context.validation import whole_number
from suffice.errors import InputError, option
from suffice.files.csv_lines import csv_line
from suffice.files.paths import quoted
from suffice.results.question import Kind
from suffice.results.reason import read_reason
from suffice.runtime.progress import announce
from suffice.weights.schemes import SCHEMES


def open_session(
    inputs: InputFlags, setting: ExplainerFlags, output: Path | None, other: Path | None = None
) -> Session:
    sources = (inputs.model, inputs.table.data, setting.background, setting.marginals, other)
    check_destination(output, *sources)
    return Session(inputs, setting)


def explain(
    kind: Kind,
    inputs: InputFlags,
    setting: ExplainerFlags,
    question: object,
    batch: BatchFlags,
    row: int | None,
    to: OutputFlags,
) -> None:
    _check_batch(batch, row)
    session = open_session(inputs, setting, to.output, batch.rows)
    options = parsing.question(vars(question), session.names)
    if batch.rows is None:
        chosen = session.row(row)
        emit_answer(getattr(session.explainer, kind)(chosen, **options), to)
    elif explain_file(session, batch.rows, kind, options, batch, to):
        raise typer.Exit(1)


def _check_batch(batch: BatchFlags, row: int | None) -> None:
    if batch.rows is not None and row is not None:
        raise InputError("--row names one row of DATA, and --rows a file of rows. Pass only one.")
    given = [field.name for field in fields(batch) if getattr(batch, field.name) != field.default]
    if batch.rows is None and given:
        raise InputError(option(given[0]) + " is for batches. Pass --rows FILE too.")


def list_reasons(
    kind: str,
    inputs: InputFlags,
    setting: ExplainerFlags,
    question: object,
    row: int | None,
    prefer: list[str] | None,
    limit: str,
    to: OutputFlags,
) -> None:
    session = open_session(inputs, setting, to.output)
    options = parsing.question(vars(question), session.names)
    options["prefer"] = _preference(session, prefer)
    options["limit"] = parsing.count_or_none("--limit", limit)
    chosen = session.row(row)
    emit_answer(session.explainer.reasons(chosen, kind=kind, **options), to)


def studied_rows(
    session: Session, positions: list[int] | None, file: Path | None, sample: int
) -> pd.DataFrame:
    if positions and file is not None:
        raise InputError("--row names rows of DATA, and --rows a file of rows. Pass only one.")
    if file is not None:
        return session.table(file)
    if positions:
        return session.rows(positions)
    rng = np.random.default_rng(
        whole_number(option("random_state"), session.setting.random_state, 0)
    )
    drawn = rng.permutation(len(session.data))[: whole_number("--sample", sample, least=1)]
    return session.rows(sorted(drawn.tolist()))


def compare(
    session: Session,
    rows: pd.DataFrame,
    weights: list[str] | None,
    unit: str,
    time_limit: str,
    as_csv: bool,
    to: OutputFlags,
) -> None:
    if as_csv and to.json:
        raise InputError("--csv and --json are two formats. Pass only one.")
    study = session.explainer.compare(
        rows, parsing.names(weights) or None, unit=unit, time_limit=parsing.seconds(time_limit)
    )
    if not (as_csv or (named(to.output, ".csv") and not to.json)):
        emit_answer(study, to)
        return
    table = study.counts.join(study.distances.add_prefix("distance_to_"))
    cells = table.astype(object).where(table.notna(), None).itertuples(name=None)
    emit("\n".join(map(csv_line, [["weights", *table.columns], *cells])), to.output)


def write_report(
    session: Session, output: Path, positions: list[int], prefer: list[str] | None, **options: Any
) -> None:
    session.rows(positions)
    options["prefer"] = _preference(session, prefer) or "smallest"
    options["time_limit"] = parsing.seconds(options["time_limit"])
    given = {name: value for name, value in options.items() if (name, value) != ("title", None)}
    session.explainer.report(output, positions, **given)
    announce(f"Wrote {quoted(output)}.")


def _preference(session: Session, given: list[str] | None) -> Any:
    return parsing.preference(given, session.names, ["smallest", *SCHEMES])


def check(path: Path, inputs: InputFlags, time_limit: str, to: OutputFlags) -> None:
    session = open_session(inputs, ExplainerFlags(), to.output, path)
    reason, seconds = read_reason(path), parsing.seconds(time_limit)
    verdict = suffice.verify(reason, session.model, session.data, time_limit=seconds)
    emit_answer(verdict, to)
    if not verdict.ok:
        raise typer.Exit(1)
