"""The work of the commands that ask a question, whichever it is, and of `verify`.

What only batches or `verify` need is imported there, so that one question does not wait for it.
"""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import typer

import suffice
from suffice.cli import parsing
from suffice.cli.options import (
    BatchFlags,
    ExplainerFlags,
    InputFlags,
    OutputFlags,
    RowFlags,
    SampleFlags,
)
from suffice.cli.session import Session, check_destination, emit, open_session, reading_options
from suffice.errors import InputError, NoReasonError, option, unknown
from suffice.files.csv_lines import csv_line
from suffice.questions.spec import Csv, Spec
from suffice.results.question import Row
from suffice.results.text import counted
from suffice.runtime.files import is_stream
from suffice.runtime.progress import announce

_FORMATS = ("jsonl", "csv", "parquet")
_SUFFIXES = {name: name for name in _FORMATS} | {
    "json": "jsonl",
    "ndjson": "jsonl",
    "pq": "parquet",
}


def ask(
    spec: Spec[Any],
    inputs: InputFlags,
    flags: dict[str, Any],
    setting: ExplainerFlags,
    rows: object,
    to: OutputFlags,
) -> None:
    """`flags` are the question's own, and `rows` is the group that says which rows it is about."""
    command = spec.command
    assert command is not None
    file = getattr(rows, "rows", None)
    _check_rows(spec, rows, flags)
    if (as_csv := flags.get("csv", False)) and to.json:
        raise InputError("--csv and --json are two formats. Pass only one.")
    files = [file, *(given for given in flags.values() if isinstance(given, Path))]
    session, of = open_session(inputs, setting, to.output, *files), inputs.bands.of
    if "of" in spec.declared:
        flags = flags | {"of": of}
        if inputs.bands.cuts is None and not session.settings["bands"]:  # It names no band's class.
            session = replace(session, inputs=replace(inputs, bands=replace(inputs.bands, of=None)))
    options = session.options(spec, flags)

    second_rows = spec.question.options_typed(Row)
    partners = {name: options[name] for name in second_rows if isinstance(options[name], Path)}
    check_destination(to.output, *partners.values())
    if isinstance(rows, BatchFlags) and file is not None:
        _write_batch(session, spec, options, rows, to)
        return
    options |= {name: session.table(path) for name, path in partners.items()}
    if isinstance(rows, SampleFlags):
        options["rows"] = session.studied(rows.row, file, rows.sample)
    if command.variant and (given := flags[command.variant.spec.name]) is not None:
        spec = command.variant.spec
        argument = spec.arguments[0]
        options[argument.name] = replace(argument, name=spec.name).checked(given)
    row = session.row(rows.row) if isinstance(rows, RowFlags) else None
    try:
        answer = spec.answer(session.context, row, **options)
    except NoReasonError as error:
        if error.answer is None:
            raise
        _emit_answer(error.answer, to)  # A proof that there is none is an answer too.
        raise typer.Exit(1) from None
    if command.csv and (as_csv or (_is_named(to.output, ".csv") and not to.json)):
        _emit_table(answer, command.csv, to)
    else:
        (_conclude if command.is_test else _emit_answer)(answer, to)


def _check_rows(spec: Spec[Any], rows: object, flags: Mapping[str, Any]) -> None:
    if not isinstance(rows, RowFlags):
        return
    file = rows.rows if isinstance(rows, BatchFlags) else None
    if file is not None and rows.row is not None:
        raise InputError("--row names one row of DATA, and --rows a file of rows. Pass only one.")
    given = [f.name for f in fields(rows) if f.name != "row" and getattr(rows, f.name) != f.default]
    if file is None and given:
        raise InputError(option(given[0]) + " is for batches. Pass --rows FILE too.")
    if spec.row == "required" and rows.row is None and file is None:
        remedy = "Pass --row N, or --rows FILE." if spec.batch else "Pass --row N."
        raise InputError(f"{spec.name} is about one decision. {remedy}")
    variant = spec.command.variant if spec.command else None
    if variant and file is not None and flags[variant.spec.name] is not None:
        raise InputError(f"{variant.in_batch} Leave out --{variant.spec.name}, or pass --row.")


def _write_batch(
    session: Session,
    spec: Spec[Any],
    options: Mapping[str, Any],
    batch: BatchFlags,
    to: OutputFlags,
) -> None:
    from suffice.batch.run import Run

    assert batch.rows is not None
    count, earlier = Run(
        file_format=_format_name(batch, to),
        context=session.context,
        spec=spec,
        options=options,
        model=session.inputs.model,
        rows=batch.rows,
        reading=reading_options(session.inputs.table),
        output=to.output,
        evidence=batch.evidence,
        carry=parsing.names(batch.carry, session.names),
        resume=batch.resume,
    ).write(batch.n_jobs, batch.scheduler)
    resumed = f" ({earlier:,} by an earlier run)" if earlier else ""
    failed = f"; {count.failures:,} failed, each recorded with its cause" if count.failures else ""
    announce(f"Wrote {counted(count.rows, 'row')}{resumed}{failed}.")
    if count.failures:
        raise typer.Exit(1)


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


def verify_file(
    saved: Path,
    inputs: InputFlags,
    feature_titles: Path | None,
    challenger: Path | None,
    proof: Path | None,
    save_proof: Path | None,
    n_jobs: int,
    time_limit: str,
    to: OutputFlags,
) -> None:
    from suffice.checker.verifying import load_answer
    from suffice.files.stated_models import member_files
    from suffice.verifying import is_batch

    session = open_session(inputs, ExplainerFlags(feature_titles=feature_titles), to.output, saved)
    terms = {"time_limit": parsing.seconds(time_limit), **session.titles}
    check_destination(to.output, proof, challenger)
    check_destination(save_proof, challenger, *member_files(inputs.model))
    check_destination(
        save_proof, saved, inputs.model, inputs.table.data, inputs.settings, feature_titles
    )
    if is_batch(saved):
        if proof or save_proof:
            raise InputError("A proof is for one answer. Leave it out, or save one line by itself.")
        _conclude(
            suffice.verify_batch(saved, session.model, session.data, n_jobs=n_jobs, **terms), to
        )
        return
    terms["challenger"] = challenger and session.banded(challenger)
    verdict = suffice.verify(load_answer(saved), session.model, session.data, proof=proof, **terms)
    if save_proof is not None and verdict.proof is not None:
        verdict.proof.save(save_proof)
    elif save_proof is not None:
        announce("No proof was written: the check needed none, or the model is not made of trees.")
    _conclude(verdict, to)


def _conclude(answer: Any, to: OutputFlags) -> None:
    """The exit status is 0 only for what holds."""
    _emit_answer(answer, to)
    if not answer:
        raise typer.Exit(1)


def _emit_answer(answer: Any, to: OutputFlags) -> None:
    """An answer in words or, if asked for or if the file is named so, as JSON."""
    if to.json or _is_named(to.output, ".json"):
        answer = json.dumps(answer.to_dict(), indent=2, allow_nan=False)
    emit(str(answer), to.output)


def _emit_table(answer: Any, csv: Csv, to: OutputFlags) -> None:
    table = csv.table(answer)
    cells = table.astype(object).where(table.notna(), None).itertuples(name=None)
    emit("\n".join(map(csv_line, [[csv.first_column, *table.columns], *cells])), to.output)


def _is_named(output: Path | None, suffix: str) -> bool:
    return output is not None and output.suffix.lower() == suffix
